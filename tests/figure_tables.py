"""Tables of each analysis's shape, with known numbers, and ways to read a figure."""

import io

import numpy as np
import pandas as pd


def grid(**columns):
    """A row for each combination, with the last column changing fastest."""
    index = pd.MultiIndex.from_product(columns.values(), names=list(columns))
    return index.to_frame(index=False)


def through_csv(table):
    return pd.read_csv(io.StringIO(table.to_csv(index=False)))


def legend(display):
    texts = (text.get_text().replace("\n", " ") for text in display.legend_.texts)
    return [text.strip() for text in texts if text]


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def cells(image):
    return np.ma.filled(image.get_array(), np.nan)


def points(ax, condition):
    """The (x, y) of the lone markers that meet the condition."""
    lines = [line for line in ax.lines if line.get_linestyle() == "None"]
    return sorted(tuple(xy) for k in lines if condition(k) for xy in k.get_xydata())


def span(band, x):
    """The bottom and the top of a filled band, at x."""
    vertices = np.concatenate([path.vertices for path in band.get_paths()])
    y = vertices[np.isclose(vertices[:, 0], x), 1]
    return y.min(), y.max()
