"""The axis along which layers, times or regions stand."""

import math
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from ..exceptions import InputError
from ._canvas import set_labels, text_width
from ._looks import BLANK, PLAIN


class LayerAxis:
    """Where layers stand: numbers at their value, and names in the order given.

    As the `cells` of a matrix, numbers that are not evenly spaced stand like names.
    """

    def __init__(self, layers: pd.Series, *, cells: bool = False) -> None:
        self.layers = pd.Index(list(layers.unique()), tupleize_cols=False)
        self.numeric = self.layers.dtype.kind in "iuf"
        self.x = np.arange(len(self.layers), dtype=float)
        if self.numeric:
            self.layers = self.layers.sort_values()
            gaps = np.diff(self.layers.to_numpy(float))
            self.numeric = not cells or np.allclose(gaps, gaps[:1], rtol=0.01, atol=0)
        if self.numeric:
            self.x = self.layers.to_numpy(float)
        self.step = np.diff(self.x).min() if len(self.x) > 1 else 1.0
        self.ends = self.x[0] - self.step / 2, self.x[-1] + self.step / 2
        # The inches that slanted names take below a panel.
        self.margin = 0 if self.numeric else 0.7 * text_width(self.layers, 40)

    def locate(self, layers: Iterable[Hashable], name: str) -> np.ndarray:
        """The positions of another table's layers."""
        wanted = pd.Index(list(layers), tupleize_cols=False)
        if self.layers.dtype.kind == wanted.dtype.kind == "f":
            # A time that went through a CSV may have lost its last digit.
            found = self.layers.get_indexer(wanted, "nearest", None, 1e-9 * self.step)
        else:
            found = self.layers.get_indexer(wanted)
        if (found < 0).any():
            raise InputError(
                f"{name} has the layer {wanted.tolist()[found.argmin()]!r}, which is "
                f"not among {self.layers.tolist()}. Give both analyses the same "
                "labels.",
                parameter=name,
            )
        return self.x[found]

    def align(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """A table's row for each layer, in the axis's order; NaN if it has none."""
        return table.set_axis(self.locate(table["layer"], name)).reindex(self.x)

    def series(self, rows: pd.DataFrame, feature: Hashable) -> pd.DataFrame:
        """One feature's row for each layer."""
        return self.align(rows[rows["feature"].isin([feature])], "profile")

    def runs(self, chosen: np.ndarray) -> np.ndarray:
        """The left and right end of each run of chosen layers, of shape (n_runs, 2)."""
        first, after = np.flatnonzero(np.diff(np.pad(chosen, 1))).reshape(-1, 2).T
        return np.c_[self.x[first] - self.step / 2, self.x[after - 1] + self.step / 2]

    def hatch_blanks(self, ax: Axes, rows: pd.DataFrame) -> None:
        """Mark the layers at which no row has a value."""
        scored = self.locate(rows.dropna(subset="value")["layer"], "profile")
        for left, right in self.runs(~np.isin(self.x, scored)):
            ax.axvspan(left, right, **BLANK)

    def draw(self, ax: Axes, label: str) -> None:
        """Tick and label the x axis."""
        ax.set_xlim(self.x[0] - 0.6 * self.step, self.x[-1] + 0.6 * self.step)
        self.tick(ax.xaxis, label)

    def tick(self, axis: Axis, label: str, most: int = 16) -> None:
        """Tick and label either axis, with at `most` so many names."""
        axis.set_label_text(label, **PLAIN)
        whole = self.layers.dtype.kind in "iu"
        if not self.numeric:
            kept = slice(None, None, math.ceil(len(self.x) / most))
            names = [f"{k:g}" if isinstance(k, float) else k for k in self.layers[kept]]
            set_labels(axis, self.x[kept], names)
        elif len(self.x) == 1 or (whole and np.ptp(self.x) < most - 2):
            axis.set_ticks(self.x)
        else:
            axis.set_major_locator(
                MaxNLocator("auto", steps=[1, 2, 5, 10], integer=whole)
            )
