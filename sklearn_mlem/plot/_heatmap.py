"""Many features at once, or every attention head, as the colours of a grid."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm, Normalize
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..exceptions import InputError
from ._canvas import Canvas, Panels, count_lines, panel_title, set_labels, text_width
from ._cells import DIVERGING, SEQUENTIAL, draw_cells, to_grid
from ._layer_axis import LayerAxis
from ._looks import BLANK, Entry, Look, sections, symbol
from ._reading import NOT_SIGNIFICANT, SIGNIFICANT, THESE_ITEMS, UNTESTED, Reading
from ._series import MAX_MARKED

_DECADES = 4
_MAX_ROWS = 200
# A (layer, head) pair as text, in which NumPy's integers show their type.
_HEAD = re.compile(r"\((?:np\.\w+\()?(\d+)\)?, *(?:np\.\w+\()?(\d+)\)?\)")
# Each mark is both black and white, to show on any colour.
_MARKS: dict[int, Look] = {
    SIGNIFICANT: {"marker": "o", "ms": 5, "mec": "white", "mew": 0.7},
    THESE_ITEMS: {"marker": "o", "ms": 5.5, "fillstyle": "left", "mfcalt": "white"},
    UNTESTED: {"marker": "X", "ms": 6, "mec": "white", "mew": 0.6},
}
_STROKES: dict[int, Look] = {
    SIGNIFICANT: {"lw": 1.6},
    THESE_ITEMS: {"lw": 1.6, "linestyle": (0, (2, 2))},
    UNTESTED: {"lw": 1.6, "linestyle": (0, (0.6, 2))},
}


class HeatmapDisplay:
    """A heat map of features by layers, or of each feature's layers by heads.

    It stays readable where the lines of :class:`ProfileDisplay` would tangle, from
    about five features up. A significant cell has a dot, which is half filled if it is
    significant for these items but not for new ones. Past 50 layers, lines take the
    place of the dots. A cell without a result is hatched.

    Parameters
    ----------
    profile : DataFrame
        Any table that :class:`ProfileDisplay` draws. A ``model`` column gives a panel
        per model. If each ``layer`` is a (layer, head) pair, or such a pair as a CSV
        gives it back, each feature has a panel of layers by heads.

    Attributes
    ----------
    features_ : list
        The features that are drawn, in order.
    images_ : list of AxesImage
        The cells of each panel. On a log scale, what is under the scale is raised to
        half its lowest value.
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
    >>> from sklearn_mlem.analysis import layer_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> from sklearn_mlem.plot import HeatmapDisplay
    >>> data = make_mlem(random_state=0)
    >>> layers = {"part": data.responses[:, :10], "whole": data.responses}
    >>> profile = layer_profile(data.features, layers, random_state=0)
    >>> HeatmapDisplay(profile).plot().images_[0].get_array().shape
    (5, 2)
    """

    def __init__(self, profile: pd.DataFrame) -> None:
        self.profile = profile

    def plot(
        self,
        ax: Panels = None,
        *,
        features: Sequence[Hashable] | None = None,
        top: int | None = 30,
        log: bool | None = None,
        significance: float = 0.05,
        pvalue: str | None = None,
        xlabel: str = "Layer",
        title: str | None = None,
    ) -> Self:
        """Draw the heat map.

        Parameters
        ----------
        ax : Axes or array-like of shape (n_panels,), default=None
            Where to draw. By default, in a new figure.
        features : list, default=None
            The features to draw, in order. By default, the `top` ones.
        top : int or None, default=30
            How many features to draw, ranked by their peak. None is all of them.
        log : bool, default=None
            Whether the colours are on a log scale, which spans at most four powers of
            ten. By default, only for the importances of whole layers.
        significance : float, default=0.05
            The level under which a p-value is significant.
        pvalue : str, default=None
            The column of p-values, as in :meth:`ProfileDisplay.plot`.
        xlabel : str, default="Layer"
            What the layers are, such as "Time (s)".
        title : str, default=None
            The title.

        Returns
        -------
        display : HeatmapDisplay
            The display, with its artists.
        """
        reading = Reading(self.profile, significance=significance, pvalue=pvalue)
        self.features_ = names = reading.choose(features, top)
        if len(names) > _MAX_ROWS:
            raise InputError(
                f"The limit is {_MAX_ROWS} features in a figure; got {len(names)}. "
                "Draw a part of them at a time.",
                parameter="top" if features is None else "features",
            )
        labels = [reading.label(name) for name in names]
        rows, of_heads = _split_heads(reading.of(names))
        if log is None:
            log = reading.kind.measure == "importance" and not of_heads
        norm = _scale(reading, rows["value"], log)
        extend = "min" if (rows["value"] < norm.vmin).any() else "neither"
        if log and norm.vmin:
            rows = rows.assign(value=rows["value"].clip(lower=norm.vmin / 2))

        panels = []  # the title, rows, x axis and y axis of each
        for model, own in rows.groupby("model", sort=False, observed=True):
            x = LayerAxis(own["layer"], cells=True)
            if of_heads:
                y = LayerAxis(own["row"], cells=True)
                for name, label in zip(names, labels, strict=True):
                    words = f"{model}\n{label}" if reading.models[1:] else label
                    panels.append((words, own[own["feature"].isin([name])], x, y))
            else:
                own = own.assign(row=pd.Index(names).get_indexer(own["feature"]))
                panels.append((model, own, x, LayerAxis(pd.Series(range(len(names))))))
        n_x = max(len(x.x) for _, _, x, _ in panels)
        n_y = max(len(y.x) for _, _, _, y in panels)
        dense = n_x > MAX_MARKED
        blank = any(
            own["value"].count() < len(x.x) * len(y.x) for _, own, x, y in panels
        )
        entries = sections(reading.count(names), _key(reading, rows, dense, blank))
        if of_heads:
            size = np.clip(0.15 * np.array([n_x, n_y]), 2, 5) + 0.8
        else:
            pitch = 0.12 + 0.15 * count_lines(labels)
            height = max(2.2, pitch * n_y) + 0.8 + panels[0][2].margin
            size = np.array([np.clip(0.36 * n_x, 1.5, 7), height])
        n_columns = min(3, len(panels))
        size[0] += (1.3 + (not of_heads) * text_width(labels, 40)) / n_columns
        canvas = Canvas(ax, (size[0], size[1]), len(panels), legend=entries)

        self.images_ = []
        for k, (words, own, x, y) in enumerate(panels):
            panel = canvas.axes[k]
            self.images_.append(_draw_panel(panel, own, x, y, norm))
            if reading.pvalue is not None:
                _draw_marks(panel, own, x, y, dense)
            x.tick(panel.xaxis, xlabel, most=10 if of_heads else 16)
            if of_heads:
                y.tick(panel.yaxis, "Head", most=10)
            elif canvas.owned and k % canvas.n_columns:
                panel.set_yticks([])
            else:
                set_labels(panel.yaxis, y.x, labels)
            if words != "":
                panel_title(panel, words)
        options: Look = {"extend": extend, "format": "%g" if log else None}
        self.colorbar_ = canvas.colorbar(self.images_[0], reading.kind.label, **options)
        canvas.title(title, above=panels[0][0] != "")
        self.legend_, self.ax_, self.figure_ = canvas.legend(), canvas.ax, canvas.figure
        return self


def _split_heads(rows: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    """The rows with each head as a `row` of its layer, if the layers are heads."""
    pairs = [_HEAD.fullmatch(str(layer)) for layer in rows["layer"]]
    if not all(pairs):
        return rows, False
    layer, head = np.array([pair.groups() for pair in pairs if pair], dtype=int).T
    return rows.assign(layer=layer, row=head), True


def _scale(reading: Reading, values: pd.Series, log: bool) -> Normalize:
    highest = values.max() if values.max() > 0 else 1.0
    if log:
        lowest = np.fmin(values[values > 0].min(), highest / 10)
        floor = max(
            math.floor(math.log10(lowest)), round(math.log10(highest)) - _DECADES
        )
        return LogNorm(10.0**floor, highest)
    chance = reading.kind.chance
    if reading.kind.measure == "importance":
        return Normalize(0, highest)
    if chance:  # an AUC or a nesting, which ends at 1
        return Normalize(chance, 1)
    return CenteredNorm(0, np.fmax(values.abs().max(), 0) or 1)


def _draw_panel(
    ax: Axes, rows: pd.DataFrame, x: LayerAxis, y: LayerAxis, norm: Normalize
) -> AxesImage:
    values = to_grid(rows["value"], x, rows["layer"], y, rows["row"])
    colormap = DIVERGING if isinstance(norm, CenteredNorm) else SEQUENTIAL
    return draw_cells(ax, values, x, y, norm, colormap)


def _draw_marks(
    ax: Axes, rows: pd.DataFrame, x: LayerAxis, y: LayerAxis, dense: bool
) -> None:
    rows = rows.dropna(subset="value")
    verdicts = to_grid(rows["verdict"], x, rows["layer"], y, rows["row"])
    for verdict in _MARKS:
        if not (own := verdicts == verdict).any():
            continue
        if dense:
            runs = [
                (at, *run) for at, k in zip(y.x, own, strict=True) for run in x.runs(k)
            ]
            at, left, right = np.transpose(runs)
            ax.hlines(at, left, right, color="white", linewidth=3)
            ax.hlines(at, left, right, color="black", **_STROKES[verdict])
        else:
            i, j = np.nonzero(own)
            ax.plot(x.x[j], y.x[i], color="black", linestyle="", **_MARKS[verdict])


def _key(reading: Reading, rows: pd.DataFrame, dense: bool, blank: bool) -> list[Entry]:
    entries: list[Entry] = []
    for verdict, words in reading.verdicts(rows).items():
        if verdict == NOT_SIGNIFICANT:
            entries.append((Line2D([], [], linestyle=""), f"no mark: {words}"))
        elif dense:
            entries.append((Line2D([], [], color="black", **_STROKES[verdict]), words))
        else:
            entries.append((symbol(color="black", **_MARKS[verdict]), words))
    return [*entries, (Patch(**BLANK), "no result")] if blank else entries
