"""A matrix of coloured cells, between two axes of layers."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap, Normalize
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from ._layer_axis import LayerAxis
from ._looks import BLANK

# It stops short of black, on which a filled mark would look hollow.
SEQUENTIAL: Colormap = ListedColormap(colormaps["magma_r"](np.linspace(0, 0.78, 256)))
DIVERGING = colormaps["RdBu_r"]


def to_grid(
    values: pd.Series, x: LayerAxis, at_x: pd.Series, y: LayerAxis, at_y: pd.Series
) -> np.ndarray:
    """The values as an array of shape (len(y), len(x)), NaN where there is none."""
    grid = np.full((len(y.x), len(x.x)), np.nan)
    rows, columns = y.layers.get_indexer(at_y), x.layers.get_indexer(at_x)
    grid[rows, columns] = values.to_numpy(float)
    return grid


def draw_cells(
    ax: Axes,
    values: np.ndarray,
    x: LayerAxis,
    y: LayerAxis,
    norm: Normalize,
    colormap: Colormap,
) -> AxesImage:
    """Draw a grid with its first row on top, and hatch the cells that are NaN."""
    if np.isnan(values).any():
        ax.add_artist(
            Rectangle((0, 0), 1, 1, transform=ax.transAxes, zorder=-1, **BLANK)
        )
    ax.spines[:].set_visible(False)
    extent = (*x.ends, y.ends[1], y.ends[0])
    return ax.imshow(
        values,
        colormap,
        norm,
        aspect="auto",
        interpolation="nearest",
        extent=extent,
        origin="upper",
    )
