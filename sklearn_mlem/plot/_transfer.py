"""The alignment of each feature's code between every two layers or levels."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.colors import CenteredNorm
from matplotlib.patches import Patch

from ..analysis._tables import check_table, check_unique
from ._canvas import Canvas, Display, Panels, layer_name, text_width
from ._heatmap import MARKS, Grid
from ._looks import BLANK
from ._reading import Kind, Reading, choose, choose_features

_ALIGNMENT = Kind("alignment")


@dataclass(eq=False, repr=False)
class TransferDisplay(Display):
    """A matrix for each feature, of its alignment between every two layers or levels.

    A cell has a dot if its alignment is significant, and is hatched unless the feature
    is significant on both sides.

    Parameters
    ----------
    transfer : DataFrame
        From :func:`~sklearn_mlem.analysis.transfer_profile`.

    Attributes
    ----------
    features_ : list
        The features that are drawn, in order.
    images_ : list of AxesImage
        The matrices. With ``across``, each feature has one for each layer.
    colorbar_ : Colorbar
        The scale that all panels share.
    ax_ : Axes, or ndarray of shape (n_panels,)
        The panels.
    legend_ : Legend or None
        The legend, if there is anything to explain.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> from sklearn_mlem.analysis import transfer_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> from sklearn_mlem.plot import TransferDisplay
    >>> data = make_mlem(n_features=1, weights=[40], random_state=0)
    >>> table = transfer_profile(data.features, {0: data.responses, 1: -data.responses})
    >>> TransferDisplay(table).plot().images_[0].get_array().shape
    (2, 2)
    """

    transfer: pd.DataFrame

    def plot(
        self,
        ax: Panels = None,
        *,
        features: Sequence[Hashable] | None = None,
        top: int | None = 6,
        layers: Sequence[Hashable] | None = None,
        xlabel: str = "Layer",
        title: str | None = None,
    ) -> Self:
        """Draw the matrices.

        Parameters
        ----------
        ax : Axes or array-like of shape (n_panels,), default=None
            Where to draw. By default, in a new figure.
        features : list, default=None
            The features to draw, in order. By default, the `top` ones.
        top : int or None, default=6
            How many features to draw, from those with the most cells. None is all.
        layers : list, default=None
            The layers to draw. By default, all.
        xlabel : str, default="Layer"
            What the layers are, such as "Time (s)".
        title : str, default=None
            The title.

        Returns
        -------
        display : TransferDisplay
            The display, with its artists.
        """
        table, source = self.transfer, "transfer_profile"
        check_table(table, "transfer", ["feature", "alignment"], source)
        across = "level_a" in table
        keys = ["layer", "level_a", "level_b"] if across else ["layer_a", "layer_b"]
        check_table(table, "transfer", keys, source)
        check_unique(table, "transfer", [*keys, "feature"])
        layers = choose("layers", layers, table[keys[0]].unique().tolist())
        table = table[table[keys[: 2 - across]].isin(layers).all(axis=1)]
        a, b = (table[key] for key in keys[-2:])
        cells = table.assign(row=a, layer=b, panel=table["layer"] if across else 0)
        reading = Reading(cells, "transfer", kind=_ALIGNMENT, keys=["row", "panel"])
        n_cells = reading.rows.groupby("feature", sort=False)["value"].count()
        self.features_ = choose_features(n_cells, features, top)
        rows = reading.of(self.features_)
        # A side is aligned with itself, which needs no mark.
        rows = rows.assign(verdict=rows["verdict"].mask(rows["row"] == rows["layer"]))

        grid = Grid(b, a)
        x, y, size = grid.x, grid.y, np.clip(80 / grid.n_x, 0.8, 5)
        marks = {k: mark | {"ms": size, "mew": size / 8} for k, mark in MARKS.items()}
        key = reading.count(self.features_) + reading.key(rows, MARKS)
        if rows["value"].isna().any():
            key.append((Patch(**BLANK), "not shown to be\nencoded on both sides"))
        panels = [(f, k) for f in self.features_ for k in (layers if across else [0])]
        width = 3.1 + (not y.numeric) * text_width(y.layers, 40)
        room = width + 1 / min(3, len(panels)), 3.1 + x.margin
        canvas = Canvas(ax, room, len(panels), legend=key)
        self.images_ = []
        for panel, (name, layer) in zip(canvas.axes, panels, strict=True):
            own = rows[rows["feature"].isin([name]) & rows["panel"].isin([layer])]
            self.images_.append(grid.draw(panel, grid.array(own), CenteredNorm(0, 1)))
            if reading.tested:
                grid.mark(panel, own, marks)
            x.tick(panel.xaxis, "" if across else xlabel, most=30 if across else 12)
            y.tick(panel.yaxis, "" if across else xlabel, most=30 if across else 12)
            place = f"\n{layer_name(layer, xlabel)}" * (across and len(layers) > 1)
            canvas.name(panel, f"{name}{place}")
        self.colorbar_ = canvas.colorbar(self.images_[0], "Alignment")
        return self._finish(canvas, title)
