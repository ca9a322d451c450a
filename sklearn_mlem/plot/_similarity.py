"""How alike the layers of two systems are, and which features make them so."""

from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..analysis._tables import check_table, check_unique
from ..exceptions import InputError
from ._canvas import Canvas, Panels, add_grid, panel_title, text_width
from ._cells import DIVERGING, SEQUENTIAL, draw_cells, to_grid
from ._choices import choose_features
from ._layer_axis import LayerAxis
from ._looks import (
    BLANK,
    GREY,
    Colors,
    Entry,
    Look,
    count_entries,
    sections,
    styles,
    symbol,
)
from ._reading import interval_words
from ._series import MAX_MARKED, draw_band

_KEYS = ["layer_a", "layer_b"]
_WHOLE = {"similarity": "Similarity", "explained": "Explained by all features"}
_LINES: dict[str, Look] = {
    "similarity": {"color": "black", "marker": "o"},
    "explained": {"color": GREY, "marker": "o", "mfc": "white", "linestyle": "--"},
}
_DOUBT: Look = {"marker": "X", "color": "black", "ms": 5, "mec": "white", "mew": 0.5}


class SimilarityDisplay:
    """The similarity of each two layers of two systems, and the features' shares of it.

    The first matrix is the similarity, with a cross where its interval includes 0.
    If the table has features, the next is what they explain together, on the same
    scale. Then come the shares of single features, which have one scale between them.
    If either system has a single layer, all these are lines in one panel, and the
    interval is a band.

    Parameters
    ----------
    similarity : DataFrame
        From :func:`~sklearn_mlem.analysis.layer_similarity`.
    confidence : float, default=None
        The level of the table's intervals, for the legend. A table knows its own
        until it is saved as a CSV.

    Attributes
    ----------
    features_ : list
        The features whose shares are drawn, in order.
    images_ : list of AxesImage
        The matrices, with the layers of a as rows. Empty if lines are drawn.
    lines_ : list of Line2D
        The lines, in the same order. Empty if matrices are drawn.
    ax_ : Axes, or ndarray of shape (n_panels,)
        The panels.
    legend_ : Legend or None
        The legend, if there is anything to explain.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.plot import SimilarityDisplay
    >>> table = pd.DataFrame({"layer_a": [1, 1, 2, 2], "layer_b": [1, 2, 1, 2]})
    >>> table["similarity"] = [0.9, 0.5, 0.4, 0.8]
    >>> SimilarityDisplay(table).plot().images_[0].get_array().tolist()
    [[0.9, 0.5], [0.4, 0.8]]
    """

    def __init__(
        self, similarity: pd.DataFrame, *, confidence: float | None = None
    ) -> None:
        self.similarity = similarity
        self.confidence = confidence

    def plot(
        self,
        ax: Panels = None,
        *,
        features: Sequence[Hashable] | None = None,
        top: int | None = 4,
        names: tuple[str, str] = ("a", "b"),
        colors: Colors = None,
        title: str | None = None,
    ) -> Self:
        """Draw the similarity and the shares.

        Parameters
        ----------
        ax : Axes or array-like of shape (n_panels,), default=None
            Where to draw. By default, in a new figure.
        features : list, default=None
            The features to draw, in order. By default, the `top` ones.
        top : int or None, default=4
            How many features to draw, ranked by their peak. None is all of them.
        names : pair of str, default=("a", "b")
            What to call the two systems.
        colors : dict, default=None
            The colour of each feature's line, as from :func:`feature_colors`.
        title : str, default=None
            The title.

        Returns
        -------
        display : SimilarityDisplay
            The display, with its artists.
        """
        table = self.similarity
        check_table(table, "similarity", [*_KEYS, "similarity"], "layer_similarity")
        if isinstance(names, str) or len(names) != 2:
            message = f"names must be a name for each of two systems; got {names!r}."
            raise InputError(message, parameter="names")
        if table["similarity"].isna().all():
            message = "similarity has nothing to draw: every similarity is NaN."
            raise InputError(message, parameter="similarity")
        has_shares = {"feature", "share"} <= set(table)
        check_unique(table, "similarity", _KEYS + ["feature"] * has_shares)
        self.features_: list[Hashable] = []
        count = []
        if has_shares or features is not None:
            source = "layer_similarity with features"
            check_table(table, "similarity", ["feature", "share"], source)
            peaks = table.groupby("feature", sort=False, observed=True)["share"].max()
            self.features_ = choose_features(peaks, features, top)
            count = count_entries(len(self.features_), len(peaks))

        self.images_: list[AxesImage] = []
        self.lines_: list[Line2D] = []
        if min(table[_KEYS].nunique()) == 1:
            canvas = self._plot_lines(ax, names, colors, count)
        else:
            canvas = self._plot_matrices(ax, names, count)
        canvas.title(title, above=True)
        self.legend_, self.ax_, self.figure_ = canvas.legend(), canvas.ax, canvas.figure
        return self

    def _grids(
        self, a: LayerAxis, b: LayerAxis
    ) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
        """The columns that all features share, and each one's share, as matrices."""

        def grid(rows: pd.DataFrame, column: str) -> np.ndarray:
            return to_grid(rows[column], b, rows["layer_b"], a, rows["layer_a"])

        table = self.similarity
        whole = {
            k: grid(table, k) for k in (*_WHOLE, "ci_low", "ci_high") if k in table
        }
        rows = (table[table["feature"].isin([name])] for name in self.features_)
        return whole, [grid(own, "share") for own in rows]

    def _plot_matrices(
        self, ax: Panels, names: tuple[str, str], count: list[Entry]
    ) -> Canvas:
        a, b = (LayerAxis(self.similarity[key], cells=True) for key in _KEYS)
        whole, shares = self._grids(a, b)
        norm = Normalize(
            0, np.nanmax([whole[k] for k in _WHOLE if k in whole]).clip(0.01)
        )
        panels = [(_WHOLE[k], whole[k], norm, SEQUENTIAL) for k in _WHOLE if k in whole]
        centred = CenteredNorm(0, np.fmax.reduce(np.abs(shares), None, initial=1e-3))
        for name, share in zip(self.features_, shares, strict=True):
            panels.append((f"Share of {name}", share, centred, DIVERGING))

        key: list[Entry] = []
        doubtful = np.zeros(whole["similarity"].shape, dtype=bool)
        if {"ci_low", "ci_high"} <= set(whole):
            doubtful = (whole["ci_low"] <= 0) & (whole["ci_high"] >= 0)
        words = interval_words(self.similarity, self.confidence)
        if doubtful.any():
            key.append((symbol(**_DOUBT), f"{words}\nincludes 0"))
        if np.isnan(whole["similarity"]).any():
            key.append((Patch(**BLANK), "no result"))
        side = 4.2 if len(panels) == 1 else 3.0
        size = side + 0.8 + (not a.numeric) * text_width(a.layers, 40), side + b.margin
        canvas = Canvas(ax, size, len(panels), legend=sections(count, key))
        for panel, (words, values, scale, colormap) in zip(
            canvas.axes, panels, strict=True
        ):
            image = draw_cells(panel, values, b, a, scale, colormap)
            under = scale is norm and (values < 0).any()
            extend = "min" if under else "neither"
            canvas.figure.colorbar(image, ax=panel, pad=0.03, extend=extend)
            b.tick(panel.xaxis, f"Layer of {names[1]}", most=12)
            a.tick(panel.yaxis, f"Layer of {names[0]}", most=12)
            panel_title(panel, words)
            self.images_.append(image)
        i, j = np.nonzero(doubtful)
        look = _DOUBT | {"ms": np.clip(110 / max(doubtful.shape), 1, 5)}
        canvas.axes[0].plot(b.x[j], a.x[i], linestyle="", **look)
        return canvas

    def _plot_lines(
        self, ax: Panels, names: tuple[str, str], colors: Colors, count: list[Entry]
    ) -> Canvas:
        a, b = (LayerAxis(self.similarity[key]) for key in _KEYS)
        whole, shares = self._grids(a, b)
        layers, (name, other) = (a, names) if len(b.x) == 1 else (b, names[::-1])
        lines = [(_WHOLE[k].lower(), whole[k], _LINES[k]) for k in _WHOLE if k in whole]
        looks = styles(self.features_, colors)
        for (feature, look), share in zip(looks.items(), shares, strict=True):
            lines.append((f"share of {feature}", share, look))
        size = 4 * (len(layers.x) <= MAX_MARKED)
        entries = count + [(Line2D([], [], ms=size, **k), n) for n, _, k in lines]
        if banded := {"ci_low", "ci_high"} <= set(whole):
            words = interval_words(self.similarity, self.confidence)
            entries.append((Patch(color=GREY, alpha=0.25, linewidth=0), words))

        canvas = Canvas(ax, (5.6, 3.7 + layers.margin), legend=entries)
        (panel,) = canvas.axes
        if banded:
            low, high = whole["ci_low"].ravel(), whole["ci_high"].ravel()
            draw_band(panel, layers.x, low, high, "black")
        for _, values, look in lines:
            self.lines_ += panel.plot(layers.x, values.ravel(), ms=size, lw=1.4, **look)
        panel.axhline(0, color=GREY, linewidth=0.8, zorder=1)
        add_grid(panel)
        layers.draw(panel, f"Layer of {name}")
        canvas.label_y(f"Similarity to {other}")
        return canvas
