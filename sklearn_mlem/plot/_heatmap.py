"""Grids of coloured cells: features or heads by layers, and layers by layers."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Colormap, ListedColormap, LogNorm, Normalize
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from ..analysis._tables import check_table, check_unique
from ..exceptions import InputError
from ._canvas import (
    Canvas,
    Display,
    LayerAxis,
    Panels,
    add_baseline,
    add_grid,
    count_lines,
    draw_boxes,
    set_labels,
    text_width,
)
from ._curves import MAX_MARKED, draw_band
from ._looks import (
    BAND,
    BLANK,
    GREY,
    Colors,
    Entry,
    Look,
    count_entries,
    line_entry,
    sections,
    styles,
)
from ._reading import (
    NOT_SIGNIFICANT,
    SIGNIFICANT,
    THESE_ITEMS,
    UNTESTED,
    Reading,
    check_values,
    choose_features,
    interval_words,
)

_DECADES = 4
_MAX_ROWS = 200
_MAX_FRAMED = 5
# A (layer, head) or (layer, word) pair as text, in which NumPy's scalars show a type.
_PAIR = re.compile(r"""\((?:np\.\w+\()?(\d+)\)?, *(?:np\.\w+\()?(\d+|'.*'|".*")\)?\)""")
_FRAME: Look = {"facecolor": "none", "edgecolor": "black", "linewidth": 1.6}
_ON_TOP: Look = {"clip_on": False, "zorder": 3}
# Each mark is both black and white, to show on any colour.
_DOT: Look = {"color": "black", "marker": "o", "ls": ""}
MARKS: dict[int, Look] = {
    SIGNIFICANT: _DOT | {"ms": 5, "mec": "white", "mew": 0.7},
    THESE_ITEMS: _DOT | {"ms": 5.5, "fillstyle": "left", "mfcalt": "white"},
    UNTESTED: _DOT | {"marker": "X", "ms": 6, "mec": "white", "mew": 0.6},
}
_STROKES: dict[int, Look] = {
    SIGNIFICANT: {"color": "black", "lw": 1.6},
    THESE_ITEMS: {"color": "black", "lw": 1.6, "linestyle": (0, (2, 2))},
    UNTESTED: {"color": "black", "lw": 1.6, "linestyle": (0, (0.6, 2))},
}
# It stops short of black, on which a filled mark would look hollow.
_SEQUENTIAL: Colormap = ListedColormap(colormaps["magma_r"](np.linspace(0, 0.78, 256)))
_KEYS = ["layer_a", "layer_b"]
_WHOLE = {"similarity": "Similarity", "explained": "Explained by all features"}
_LINES: dict[str, Look] = {
    "similarity": {"color": "black", "marker": "o"},
    "explained": {"color": GREY, "marker": "o", "mfc": "white", "linestyle": "--"},
}
_DOUBT: Look = MARKS[UNTESTED] | {"ms": 5, "mew": 0.5}


class Grid:
    """Cells for the `layer` of each of a table's rows, across, and its `row`, down."""

    def __init__(self, layers: pd.Series, rows: pd.Series) -> None:
        self.x, self.y = LayerAxis(layers, cells=True), LayerAxis(rows, cells=True)
        self.n_x, self.n_y = len(self.x.x), len(self.y.x)
        self.marks = _STROKES if self.n_x > MAX_MARKED else MARKS

    def array(self, rows: pd.DataFrame, column: str = "value") -> np.ndarray:
        """A column as an array of shape (n_y, n_x), NaN where there is no row."""
        values = np.full((self.n_y, self.n_x), np.nan)
        i = self.y.layers.get_indexer(rows["row"])
        j = self.x.layers.get_indexer(rows["layer"])
        values[i, j] = rows[column].to_numpy(float)
        return values

    def draw(self, ax: Axes, values: np.ndarray, norm: Normalize) -> AxesImage:
        """Draw an array with its first row on top, and hatch the cells that are NaN."""
        if np.isnan(values).any():
            ax.add_artist(
                Rectangle((0, 0), 1, 1, transform=ax.transAxes, zorder=-1, **BLANK)
            )
        ax.spines[:].set_visible(False)
        colormap = "RdBu_r" if isinstance(norm, CenteredNorm) else _SEQUENTIAL
        place: Look = {"extent": (*self.x.ends, *self.y.ends[::-1]), "origin": "upper"}
        return ax.imshow(
            values, colormap, norm, aspect="auto", interpolation="nearest", **place
        )

    def mark(self, ax: Axes, rows: pd.DataFrame, marks: dict[int, Look]) -> None:
        """Mark each `verdict`, with a marker in its cell or a line over its run."""
        verdicts = self.array(rows.dropna(subset="value"), "verdict")
        for verdict, mark in marks.items():
            if not (own := verdicts == verdict).any():
                continue
            if "marker" in mark:
                i, j = np.nonzero(own)
                ax.plot(self.x.x[j], self.y.x[i], **mark)
            else:
                lines = zip(self.y.x, own, strict=True)
                runs = [(y, *run) for y, cells in lines for run in self.x.runs(cells)]
                y, left, right = np.transpose(runs)
                ax.hlines(y, left, right, color="white", linewidth=3)
                ax.hlines(y, left, right, **mark)


@dataclass(eq=False, repr=False)
class HeatmapDisplay(Display):
    """A heat map of features by layers, or of each feature's layers by heads or words.

    It stays readable where the lines of :class:`ProfileDisplay` would tangle, from
    about five features up. A significant cell has a dot, which is half filled if it is
    significant for these items but not for new ones. Past 50 layers, lines take the
    place of the dots. A cell without a result is hatched, and one without a verdict
    has a cross.

    Most heads tend to be significant, so their dots are small. Frames pick out up to
    five of a feature's strongest heads, among those that reach half of its peak and
    did not fail the test.

    Parameters
    ----------
    profile : DataFrame
        Any table that :class:`ProfileDisplay` draws. A ``model`` column gives a panel
        per model. If each ``layer`` is a (layer, head) or a (layer, word) pair, or
        such a pair as a CSV gives it back, each feature has a panel of layers by
        heads, or by words in the table's order.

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

    profile: pd.DataFrame

    def plot(
        self,
        ax: Panels = None,
        *,
        features: Sequence[Hashable] | None = None,
        top: int | None = 30,
        include: Sequence[Hashable] | None = None,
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
        include : list, default=None
            Features to draw as well, whatever their rank.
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
        self.features_ = names = reading.choose(features, top, include)
        if len(names) > _MAX_ROWS:
            raise InputError(
                f"The limit is {_MAX_ROWS} features in a figure; got {len(names)}. "
                "Draw a part of them at a time.",
                parameter="top" if features is None else "features",
            )
        labels = [reading.label(name) for name in names]
        rows, part = _split_layers(reading.of(names))
        if log is None:
            log = reading.kind.measure == "importance" and not part
        norm = _scale(reading, rows["value"], log)
        extend = "min" if (rows["value"] < norm.vmin).any() else "neither"
        if log and norm.vmin:
            rows = rows.assign(value=rows["value"].clip(lower=norm.vmin / 2))

        panels = []  # the title, rows and grid of each
        for model, own in rows.groupby("model", sort=False, observed=True):
            if part:
                grid = Grid(own["layer"], own["row"])
                for name, label in zip(names, labels, strict=True):
                    words = f"{model}\n{label}" if reading.models[1:] else label
                    panels.append((words, own[own["feature"].isin([name])], grid))
            else:
                own = own.assign(row=pd.Index(names).get_indexer(own["feature"]))
                grid = Grid(own["layer"], pd.Series(range(len(names))))
                panels.append((model, own, grid))
        n_x, n_y = np.max([(grid.n_x, grid.n_y) for *_, grid in panels], axis=0)
        marks = next(grid.marks for *_, grid in panels if grid.n_x == n_x)
        framed = [_strongest(own, reading) for _, own, _ in panels if part == "Head"]
        if framed and marks is MARKS:
            marks = {k: mark | {"ms": 0.6 * mark["ms"]} for k, mark in marks.items()}
        key = reading.key(rows, marks)
        if any(map(len, framed)):
            key.insert(0, (Patch(**_FRAME), "strongest heads"))
        if any(np.isnan(grid.array(own)).any() for _, own, grid in panels):
            key.append((Patch(**BLANK), "no result"))
        entries = sections(reading.count(names), key)
        if part:
            size = np.clip(0.15 * np.array([n_x, n_y]), 2, 5) + 0.8
            if part == "Word":
                ticks = rows["row"].unique()
                size[0] += text_width(ticks, 40)
                size[1] = max(1.4, (0.12 + 0.15 * count_lines(ticks)) * n_y) + 0.9
        else:
            pitch = 0.12 + 0.15 * count_lines(labels)
            height = max(2.2, pitch * n_y) + 0.8 + panels[0][2].x.margin
            size = np.array([np.clip(0.36 * n_x, 1.5, 7), height])
        n_columns = min(3, len(panels))
        size[0] += (1.3 + (not part) * text_width(labels, 40)) / n_columns
        canvas = Canvas(ax, (size[0], size[1]), len(panels), legend=entries)

        self.images_ = []
        for k, (words, own, grid) in enumerate(panels):
            panel, x, y = canvas.axes[k], grid.x, grid.y
            self.images_.append(grid.draw(panel, grid.array(own), norm))
            if reading.tested:
                grid.mark(panel, own, marks)
            if framed:
                low = y.locate(framed[k]["row"], "profile") - y.step / 2
                at = x.locate(framed[k]["layer"], "profile")
                draw_boxes(panel, at, low, low + y.step, x.step, _FRAME | _ON_TOP)
            x.tick(panel.xaxis, xlabel, most=10 if part else 16)
            if part:
                y.tick(panel.yaxis, part, most=10 if part == "Head" else _MAX_ROWS)
            elif canvas.owned and k % canvas.n_columns:
                panel.set_yticks([])
            else:
                set_labels(panel.yaxis, y.x, labels)
            if words != "":
                canvas.name(panel, words)
        options: Look = {"extend": extend, "format": "%g" if log else None}
        self.colorbar_ = canvas.colorbar(self.images_[0], reading.kind.label, **options)
        return self._finish(canvas, title)


@dataclass(eq=False, repr=False)
class SimilarityDisplay(Display):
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

    similarity: pd.DataFrame
    _: KW_ONLY
    confidence: float | None = None

    def plot(
        self,
        ax: Panels = None,
        *,
        features: Sequence[Hashable] | None = None,
        top: int | None = 4,
        include: Sequence[Hashable] | None = None,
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
        include : list, default=None
            Features to draw as well, whatever their rank.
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
        check_values(table, "similarity", "similarity")
        has_shares = {"feature", "share"} <= set(table)
        check_unique(table, "similarity", _KEYS + ["feature"] * has_shares)
        self.features_: list[Hashable] = []
        count: list[Entry] = []
        if has_shares or features is not None:
            source = "layer_similarity with features"
            check_table(table, "similarity", ["feature", "share"], source)
            peaks = table.groupby("feature", sort=False, observed=True)["share"].max()
            self.features_ = choose_features(peaks, features, top, include)
            count = count_entries(len(self.features_), len(peaks))

        self.images_: list[AxesImage] = []
        self.lines_: list[Line2D] = []
        if min(table[_KEYS].nunique()) == 1:
            canvas = self._plot_lines(ax, names, colors, count)
        else:
            canvas = self._plot_matrices(ax, names, count)
        return self._finish(canvas, title)

    def _arrays(self) -> tuple[Grid, dict[str, np.ndarray], list[np.ndarray]]:
        """The columns that all features share, and each one's share, on their grid."""
        table = self.similarity
        table = table.assign(row=table["layer_a"], layer=table["layer_b"])
        grid = Grid(table["layer"], table["row"])
        columns = table.filter([*_WHOLE, "ci_low", "ci_high"])
        whole = {column: grid.array(table, column) for column in columns}
        rows = (table[table["feature"].isin([name])] for name in self.features_)
        return grid, whole, [grid.array(own, "share") for own in rows]

    def _plot_matrices(
        self, ax: Panels, names: tuple[str, str], count: list[Entry]
    ) -> Canvas:
        grid, whole, shares = self._arrays()
        a, b = grid.y, grid.x
        highest = np.nanmax([whole[k] for k in _WHOLE if k in whole])
        norm = Normalize(0, highest.clip(0.01))
        panels = [(_WHOLE[k], whole[k], norm) for k in _WHOLE if k in whole]
        centred = CenteredNorm(0, np.fmax.reduce(np.abs(shares), None, initial=1e-3))
        for name, share in zip(self.features_, shares, strict=True):
            # In a legend, this remark would take a column of the figure for itself.
            words = "".join(f"\n({text} drawn)" for _, text in count)
            last = name == self.features_[-1]
            panels.append((f"Share of {name}" + words * last, share, centred))

        key: list[Entry] = []
        doubtful = np.zeros(whole["similarity"].shape, dtype=bool)
        if {"ci_low", "ci_high"} <= set(whole):
            doubtful = (whole["ci_low"] <= 0) & (whole["ci_high"] >= 0)
        words = interval_words(self.similarity, self.confidence)
        if doubtful.any():
            key.append(line_entry(f"{words}\nincludes 0", _DOUBT))
        if np.isnan(whole["similarity"]).any():
            key.append((Patch(**BLANK), "no result"))
        side = 4.2 if len(panels) == 1 else 3.0
        size = side + 0.8 + (not a.numeric) * text_width(a.layers, 40), side + b.margin
        canvas = Canvas(ax, size, len(panels), legend=key)
        for panel, (words, values, scale) in zip(canvas.axes, panels, strict=True):
            image = grid.draw(panel, values, scale)
            under = scale is norm and (values < 0).any()
            extend = "min" if under else "neither"
            canvas.figure.colorbar(image, ax=panel, pad=0.03, extend=extend)
            b.tick(panel.xaxis, f"Layer of {names[1]}", most=12)
            a.tick(panel.yaxis, f"Layer of {names[0]}", most=12)
            canvas.name(panel, words)
            self.images_.append(image)
        i, j = np.nonzero(doubtful)
        look = _DOUBT | {"ms": np.clip(110 / max(doubtful.shape), 1, 5)}
        canvas.axes[0].plot(b.x[j], a.x[i], **look)
        return canvas

    def _plot_lines(
        self, ax: Panels, names: tuple[str, str], colors: Colors, count: list[Entry]
    ) -> Canvas:
        a, b = (LayerAxis(self.similarity[key]) for key in _KEYS)
        _, whole, shares = self._arrays()
        layers, (name, other) = (a, names) if len(b.x) == 1 else (b, names[::-1])
        lines = [(_WHOLE[k].lower(), whole[k], _LINES[k]) for k in _WHOLE if k in whole]
        looks = styles(self.features_, colors)
        for (feature, look), share in zip(looks.items(), shares, strict=True):
            lines.append((f"share of {feature}", share, look))
        size = 4 * (len(layers.x) <= MAX_MARKED)
        entries = count + [line_entry(n, k | {"ms": size}) for n, _, k in lines]
        if banded := {"ci_low", "ci_high"} <= set(whole):
            words = interval_words(self.similarity, self.confidence)
            entries.append((Patch(**BAND), words))

        canvas = Canvas(ax, (5.6, 3.7 + layers.margin), legend=entries)
        (panel,) = canvas.axes
        if banded:
            low, high = whole["ci_low"].ravel(), whole["ci_high"].ravel()
            draw_band(panel, layers.x, low, high, "black")
        for _, values, look in lines:
            self.lines_ += panel.plot(layers.x, values.ravel(), ms=size, lw=1.4, **look)
        add_baseline(panel)
        add_grid(panel)
        layers.draw(panel, f"Layer of {name}")
        canvas.label_y(f"Similarity to {other}")
        return canvas


def _split_layers(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The rows with each head or word as a `row` of its layer, and which they are."""
    pairs = [_PAIR.fullmatch(str(layer)) for layer in rows["layer"]]
    if not all(pairs):
        return rows, ""
    layers, parts = zip(*(pair.groups() for pair in pairs if pair), strict=True)
    rows = rows.assign(layer=list(map(int, layers)))
    if all(map(str.isdigit, parts)):
        return rows.assign(row=list(map(int, parts))), "Head"
    # Take off the quotes and the backslashes that a pair's text adds.
    words = [re.sub(r"""^['"]|['"]$|\\(.)""", r"\1", part) for part in parts]
    return rows.assign(row=words), "Word"


def _strongest(rows: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """The few rows of one feature that get a frame."""
    rows = rows[rows["verdict"] != NOT_SIGNIFICANT]
    size = rows["value"] - reading.kind.chance
    size = size.abs() if reading.kind.two_sided else size
    return rows.loc[size[size > size.max() / 2].nlargest(_MAX_FRAMED).index]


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
