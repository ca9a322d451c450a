"""Single units, the best few, and clusters of them."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Self

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.patches import Patch, StepPatch
from matplotlib.ticker import MaxNLocator, NullFormatter

from ..analysis._clusters import LEFT_OUT, cluster_means, importances_of
from ..analysis._tables import check_table, check_unique
from ._canvas import (
    Canvas,
    Display,
    LayerAxis,
    Panels,
    add_baseline,
    draw_boxes,
    layer_name,
    write_centred,
)
from ._looks import (
    GREY,
    OTHER_COLORS,
    PALE,
    Colors,
    Entry,
    Look,
    heading,
    line_entry,
    note,
    sections,
    styles,
    symbol,
)
from ._reading import by_layer, check_values, choose

_UNIT, _LAYER, _BOX = GREY, OTHER_COLORS[0], "0.88"
_WHOLE: Look = {"color": _LAYER, "marker": "o", "markersize": 4}
_BEST: Look = {"color": "black", "marker": "s", "markersize": 4, "ls": "--"}
_ROTATED: Look = {"facecolor": "#EAD9A8", "edgecolor": OTHER_COLORS[1], "lw": 0.6}
_STATISTICS = ["median_score", "best_score", "n_outliers"]
_MAX_LISTED = 13  # layers in a legend
_HATCHES = {"-": "", "--": "///", ":": "...", "-.": "xxx"}


@dataclass(eq=False, repr=False)
class UnitScoreDisplay(Display):
    """The R² of single units beside that of the whole layer.

    This is Figure 4 of Jalouzot et al. (2024). A box spans the middle half of a
    layer's units, and its whiskers all the units that are not outliers. The strip
    above counts the outliers. With `rotations`, gold bands show where the median, the
    best unit and that count fall when the layer is rotated at random.

    Parameters
    ----------
    units : DataFrame
        From :func:`~sklearn_mlem.analysis.unit_profile`.
    profile : DataFrame, default=None
        From :func:`~sklearn_mlem.analysis.layer_profile`, for the whole layer's R².
    curve : DataFrame, default=None
        From :func:`~sklearn_mlem.analysis.top_units_curve`, for the best units' R².
    rotations : DataFrame, default=None
        From :func:`~sklearn_mlem.analysis.rotation_control`, for all the layers or
        for some.

    Attributes
    ----------
    boxes_ : dict of list
        The artists of the boxes, as :meth:`matplotlib.axes.Axes.bxp` returns them.
    bars_ : BarContainer
        The counts of outliers.
    lines_ : list of Line2D
        The lines of ``profile`` and of ``curve``, for those that were given.
    bands_ : dict of PolyCollection
        The bands of ``rotations``, by statistic.
    ax_ : Axes
        The panel.
    outlier_ax_ : Axes
        The strip above it.
    legend_ : Legend
        The legend.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> from sklearn_mlem.analysis import unit_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> from sklearn_mlem.plot import UnitScoreDisplay
    >>> data = make_mlem(random_state=0)
    >>> units = unit_profile(data.features, data.responses, random_state=0)
    >>> len(UnitScoreDisplay(units).plot().boxes_["boxes"])
    1
    """

    units: pd.DataFrame
    _: KW_ONLY
    profile: pd.DataFrame | None = None
    curve: pd.DataFrame | None = None
    rotations: pd.DataFrame | None = None

    def plot(
        self, ax: Panels = None, *, xlabel: str = "Layer", title: str | None = None
    ) -> Self:
        """Draw a box for each layer.

        Parameters
        ----------
        ax : Axes, default=None
            Where to draw. By default, in a new figure.
        xlabel : str, default="Layer"
            What the layers are.
        title : str, default=None
            The title.

        Returns
        -------
        display : UnitScoreDisplay
            The display, with its artists.
        """
        units = self.units
        columns = ["layer", "unit", "score", "outlier"]
        check_table(units, "units", columns, "unit_profile")
        check_unique(units, "units", ["layer", "unit"])
        layers = LayerAxis(units["layer"])
        boxes = {k: _box(rows) for k, rows in by_layer(_scored(units, "units")).items()}
        x = layers.locate(boxes, "units")
        series = []
        if self.profile is not None:
            check_table(self.profile, "profile", ["layer", "score"], "layer_profile")
            scores = self.profile[["layer", "score"]].drop_duplicates()
            check_unique(scores, "profile", ["layer"])
            series.append((layers.align(scores, "profile"), _WHOLE, "whole layer"))
        if self.curve is not None:
            best = _best_rows(self.curve)
            series.append((layers.align(best, "curve"), _BEST, "best d* units"))

        entries = [line_entry(name, look) for _, look, name in series]
        entries.append((Patch(facecolor=_BOX, edgecolor=_UNIT), "single units"))
        entries.append((symbol("x", _UNIT, markersize=4), "outlier unit"))
        bands = {} if self.rotations is None else _bands(self.rotations, layers)
        if bands:
            words = "median, best unit and outliers after random rotations"
            entries.append((Patch(**_ROTATED), words))
        size = np.clip(0.2 * len(x), 5.6, 12), 4.6 + layers.margin
        canvas = Canvas(ax, size, legend=entries)
        (ax,) = canvas.axes
        self.boxes_ = ax.bxp(
            list(boxes.values()),
            x,
            widths=0.6 * layers.step,
            patch_artist=True,
            manage_ticks=False,
            showcaps=False,
            boxprops={"facecolor": _BOX, "edgecolor": _UNIT},
            whiskerprops={"color": _UNIT},
            medianprops={"color": _UNIT, "linewidth": 2},
            flierprops={"marker": "x", "markersize": 3.5, "mec": _UNIT, "mew": 0.6},
        )
        self.lines_ = [ax.plot(layers.x, t["score"], **k)[0] for t, k, _ in series]
        add_baseline(ax)
        ax.set_ylabel("Held-out R²")
        layers.draw(ax, xlabel)

        strip = canvas.add_strip(ax, "Outlier\nunits")
        counts = [len(box["fliers"]) for box in boxes.values()]
        self.bars_ = strip.bar(x, counts, 0.4 * layers.step, color=_UNIT)
        self.bands_ = {}
        for statistic, (low, high) in bands.items():
            panel = strip if statistic == "n_outliers" else ax
            look = _ROTATED | {"zorder": 0.9}
            band = draw_boxes(panel, layers.x, low, high, 0.9 * layers.step, look)
            self.bands_[statistic] = band
        ax.autoscale_view(scalex=False)
        strip.set_ylim(0, 1.05 * max(1, strip.dataLim.y1))
        strip.yaxis.set_major_locator(MaxNLocator(3, integer=True))
        self.outlier_ax_ = strip
        return self._finish(canvas, title)


@dataclass(eq=False, repr=False)
class TopUnitsDisplay(Display):
    """R² against the number of best units, and its peak in each layer.

    This is Figure D.1 of Jalouzot et al. (2024).

    Parameters
    ----------
    curve : DataFrame
        From :func:`~sklearn_mlem.analysis.top_units_curve`.

    Attributes
    ----------
    lines_ : list of Line2D
        The curve of each layer that has one.
    ax_ : ndarray of Axes, of shape (3,)
        The panels of the curves, of the best R², and of the number of units at it.
    legend_ : Legend
        The legend.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> from sklearn_mlem.analysis import top_units_curve
    >>> from sklearn_mlem.datasets import make_mlem
    >>> from sklearn_mlem.plot import TopUnitsDisplay
    >>> data = make_mlem(n_units=20, random_state=0)
    >>> curve = top_units_curve(data.features, data.responses, random_state=0)
    >>> len(TopUnitsDisplay(curve).plot().lines_[0].get_xdata())
    20
    """

    curve: pd.DataFrame

    def plot(
        self, ax: Panels = None, *, xlabel: str = "Layer", title: str | None = None
    ) -> Self:
        """Draw the three panels.

        Parameters
        ----------
        ax : array-like of Axes, of shape (3,), default=None
            Where to draw. By default, in a new figure.
        xlabel : str, default="Layer"
            What the layers are.
        title : str, default=None
            The title.

        Returns
        -------
        display : TopUnitsDisplay
            The display, with its artists.
        """
        best = _best_rows(self.curve)
        layers = LayerAxis(self.curve["layer"])
        table = _scored(self.curve, "curve").sort_values("n_units", kind="stable")
        found = by_layer(table)
        curves = {layer: found[layer] for layer in layers.layers if layer in found}
        colors = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(curves)))
        listed = np.unique(np.linspace(0, len(curves) - 1, _MAX_LISTED).round())
        pairs = zip(curves, colors, strict=True)
        named = [line_entry(layer, {"color": color}) for layer, color in pairs]
        key = [line_entry("best d* units", _BEST), line_entry("whole layer", _WHOLE)]
        entries = sections([heading(xlabel), *(named[int(k)] for k in listed)], key)
        canvas = Canvas(ax, (3.3, 3.4 + layers.margin), 3, legend=entries)
        left, middle, right = canvas.axes

        self.lines_ = []
        for rows, color in zip(curves.values(), colors, strict=True):
            self.lines_ += left.plot(rows["n_units"], rows["score"], c=color, lw=1.2)
            peak = rows[rows["best"]]
            left.plot(peak["n_units"], peak["score"], "s", color=color, ms=4, zorder=3)
        left.set(xscale="log", xlabel="Number of best units, d", ylabel="Held-out R²")
        best = layers.align(best, "curve")
        whole = layers.align(table.drop_duplicates("layer", keep="last"), "curve")
        middle.plot(layers.x, best["score"], **_BEST)
        middle.plot(layers.x, whole["score"], **_WHOLE)
        middle.set(ylim=left.get_ylim(), ylabel="Held-out R²")
        right.plot(layers.x, best["n_units"], **_BEST)
        right.set(yscale="log", ylabel="Best number of units, d*")
        right.set_ylim(0.8, 1.25 * table["n_units"].max())
        for axis in (left.xaxis, right.yaxis):
            axis.set_major_formatter("{x:,g}")
            axis.set_minor_formatter(NullFormatter())
        layers.draw(middle, xlabel)
        layers.draw(right, xlabel)
        return self._finish(canvas, title)


@dataclass(eq=False, repr=False)
class UnitClusterDisplay(Display):
    """The importances of every unit in one layer's clusters.

    This is Figure 5 of Jalouzot et al. (2024). Each cluster has a panel with a scale
    of its own, under the name of the feature that leads it. Each unit is a stack of
    its positive importances, not divided by its R². Units stand in order of falling R².

    Parameters
    ----------
    clusters : DataFrame
        From :func:`~sklearn_mlem.analysis.cluster_units`.

    Attributes
    ----------
    layer_ : object
        The layer that is drawn.
    features_ : list
        The features that have a colour of their own, in the legend's order.
    lines_ : list of Line2D
        The R² of each cluster's units.
    ax_ : Axes, or ndarray of shape (n_clusters,)
        The panels.
    legend_ : Legend
        The legend.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import cluster_units, unit_profile
    >>> from sklearn_mlem.plot import UnitClusterDisplay
    >>> rng = np.random.default_rng(0)
    >>> X = rng.integers(2, size=(200, 2))
    >>> y = 5 * X[:, [0, 0, 1, 1]] + rng.normal(size=(200, 4))
    >>> clusters = cluster_units(unit_profile(X, y, random_state=0), random_state=0)
    >>> UnitClusterDisplay(clusters).plot().ax_.shape
    (2,)
    """

    clusters: pd.DataFrame

    def plot(
        self,
        ax: Panels = None,
        *,
        layer: Hashable = None,
        features: Sequence[Hashable] | None = None,
        colors: Colors = None,
        title: str | None = None,
    ) -> Self:
        """Draw a panel for each cluster.

        Parameters
        ----------
        ax : array-like of Axes, of shape (n_clusters,), default=None
            Where to draw. By default, in a new figure.
        layer : object, default=None
            The layer. By default, the first of those whose clusters are led by the
            most different features.
        features : list, default=None
            The features to colour, in order. By default, those that lead a cluster in
            any layer. The others are summed, in grey.
        colors : dict, default=None
            The colour of each feature, as from :func:`feature_colors`.
        title : str, default=None
            The title. By default, the layer.

        Returns
        -------
        display : UnitClusterDisplay
            The display, with its artists.
        """
        summary, means = cluster_means(self.clusters)
        self.features_ = names = _coloured(summary, means, features)
        leaders = means.idxmax(axis=1).groupby(summary["layer"], sort=False).nunique()
        if layer is None:
            layer = leaders.index.tolist()[leaders.argmax()]
        (self.layer_,) = choose("layer", [layer], leaders.index.tolist())
        units = by_layer(self.clusters)[layer].sort_values("score", ascending=False)
        kept = units["cluster"] != LEFT_OUT
        groups = units[kept].groupby("cluster")

        looks, entries = _fills(names, colors, means.shape[1])
        entries += [heading(""), line_entry("held-out R²", {"color": "black"})]
        if not kept.all():
            count = f"{(~kept).sum():,} of {len(units):,}"
            entries.append(note(f"{count} units are left out for a low R²"))
        if len(groups) > 1:
            entries.append(note("Each panel has its own scale"))
        canvas = Canvas(ax, (2.9, 2.5), len(groups), n_columns=4, legend=entries)
        self.lines_ = []
        for (cluster, rows), panel in zip(groups, canvas.axes, strict=True):
            normalised = importances_of(rows, "clusters")
            edges = np.arange(len(rows) + 1) + 0.5
            stack = _stack(normalised.mul(rows["score"], axis=0), names)
            for (low, high), look in zip(stack, looks, strict=False):
                # `Axes.stairs` would walk each step of the outline to find its limits.
                panel.add_artist(StepPatch(high, edges, baseline=low, **look))
            line = "k.-" if len(rows) < 20 else "k-"
            self.lines_ += panel.plot(edges[1:] - 0.5, rows["score"], line, lw=1.2)
            size = f"{len(rows):,} unit" + "s" * (len(rows) > 1)
            leader = normalised.mean().idxmax()
            canvas.name(panel, f"Cluster {cluster}: {size}\n{leader}")
            top = 1.05 * max(stack[-1][1].max(), rows["score"].max())
            panel.set(xlim=edges[[0, -1]], ylim=(0, top), xlabel="Units, by falling R²")
            panel.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        canvas.label_y("Importance")
        return self._finish(canvas, layer_name(layer) if title is None else title)


@dataclass(eq=False, repr=False)
class LayerClusterDisplay(Display):
    """The mean profile of each cluster of units, layer by layer.

    This is Figure E.1 of Jalouzot et al. (2024). Each cluster is a stack of its
    positive mean normalised importances, as shares of their sum, with its number of
    units underneath.

    Parameters
    ----------
    clusters : DataFrame
        From :func:`~sklearn_mlem.analysis.cluster_units`.

    Attributes
    ----------
    features_ : list
        The features that have a colour of their own, in the legend's order.
    ax_ : Axes, or ndarray of shape (n_layers,)
        The panels.
    legend_ : Legend
        The legend.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import cluster_units, unit_profile
    >>> from sklearn_mlem.plot import LayerClusterDisplay
    >>> rng = np.random.default_rng(0)
    >>> X = rng.integers(2, size=(200, 2))
    >>> y = 5 * X[:, None, [0, 0, 1, 1]] + rng.normal(size=(200, 3, 4))
    >>> clusters = cluster_units(unit_profile(X, y, random_state=0), random_state=0)
    >>> LayerClusterDisplay(clusters).plot().ax_.shape
    (3,)
    """

    clusters: pd.DataFrame

    def plot(
        self,
        ax: Panels = None,
        *,
        layers: Sequence[Hashable] | None = None,
        features: Sequence[Hashable] | None = None,
        colors: Colors = None,
        title: str | None = None,
    ) -> Self:
        """Draw a panel for each layer.

        Parameters
        ----------
        ax : array-like of Axes, of shape (n_layers,), default=None
            Where to draw. By default, in a new figure.
        layers : list, default=None
            The layers to draw, at most 100. By default, all.
        features : list, default=None
            The features to colour, in order. By default, those that lead a cluster in
            any layer. The others are summed, in grey.
        colors : dict, default=None
            The colour of each feature, as from :func:`feature_colors`.
        title : str, default=None
            The title.

        Returns
        -------
        display : LayerClusterDisplay
            The display, with its artists.
        """
        summary, means = cluster_means(self.clusters)
        self.features_ = names = _coloured(summary, means, features)
        layers = choose("layers", layers, self.clusters["layer"].unique().tolist())
        found = by_layer(summary)
        shares = means.div(means.clip(lower=0).sum(axis=1), axis=0)
        n_slots = max(len(found.get(layer, [0])) for layer in layers)
        looks, entries = _fills(names, colors, means.shape[1])
        size = max(2.0, 0.3 * n_slots), 1.9
        canvas = Canvas(ax, size, len(layers), n_columns=4, legend=entries, sharey=True)
        for layer, panel in zip(layers, canvas.axes, strict=True):
            rows = found.get(layer, summary[:0])
            x = np.arange(len(rows))
            stack = _stack(shares.loc[rows.index], names)
            for (low, high), look in zip(stack, looks, strict=False):
                draw_boxes(panel, x, low, high, 0.8, look)
            panel.set_xticks(x, [f"{n:,}" for n in rows["n_units"]], fontsize="x-small")
            panel.set(xlim=(-0.6, n_slots - 0.4), ylim=(0, 1), yticks=[0, 0.5, 1])
            canvas.name(panel, layer_name(layer))
            if rows.empty:
                write_centred(panel, "no unit was clustered")
        for panel in canvas.axes[-canvas.n_columns :]:
            panel.set_xlabel("Units in the cluster")
        canvas.label_y("Share of importance")
        return self._finish(canvas, title)


def _scored(table: pd.DataFrame, name: str) -> pd.DataFrame:
    check_values(table, name, "score")
    return table.dropna(subset="score")


def _best_rows(curve: pd.DataFrame) -> pd.DataFrame:
    columns = ["layer", "n_units", "score", "best"]
    check_table(curve, "curve", columns, "top_units_curve")
    check_unique(curve, "curve", columns[:2])
    return curve[curve["best"]]


def _bands(rotations: pd.DataFrame, layers: LayerAxis) -> dict[str, np.ndarray]:
    """The low and the high end of each statistic's band, at each layer."""
    columns = ["layer", "statistic", "low", "high"]
    check_table(rotations, "rotations", columns, "rotation_control")
    check_unique(rotations, "rotations", columns[:2])
    return {
        statistic: layers.align(rows, "rotations")[columns[2:]].to_numpy(float).T
        for statistic, rows in rotations.groupby("statistic", observed=True)
        if statistic in _STATISTICS
    }


def _box(units: pd.DataFrame) -> Look:
    scores, outlier = units["score"], units["outlier"]
    q1, median, q3 = scores.quantile([0.25, 0.5, 0.75])
    whiskers = {"whislo": scores.min(), "whishi": max(q3, scores[~outlier].max())}
    return {"q1": q1, "med": median, "q3": q3, "fliers": scores[outlier], **whiskers}


def _coloured(
    summary: pd.DataFrame, means: pd.DataFrame, features: object
) -> list[Hashable]:
    """The features asked for, or else the leading ones, by the units that they lead."""
    if features is not None:
        return choose("features", features, means.columns.tolist())
    n_led = summary["n_units"].groupby(means.idxmax(axis=1), sort=False).sum()
    return n_led.sort_values(ascending=False, kind="stable").index.tolist()


def _fills(
    names: list[Hashable], colors: Colors, n_features: int
) -> tuple[list[Look], list[Entry]]:
    """The look of each feature, then of the rest, and their lines in the legend."""
    looks: list[Look] = [
        {"facecolor": look["color"], "hatch": _HATCHES[look["linestyle"]]}
        for look in styles(names, colors).values()
    ]
    labels = list(names)
    if n_others := n_features - len(names):
        looks.append({"facecolor": PALE})
        labels.append(f"{n_others} other feature" + "s" * (n_others > 1))
    looks = [look | {"edgecolor": "white", "linewidth": 0} for look in looks]
    return looks, [(Patch(**k), name) for k, name in zip(looks, labels, strict=True)]


def _stack(importances: pd.DataFrame, names: list[Hashable]) -> list[tuple]:
    """The bottom and top of each named feature's share, then of the others' sum."""
    positive = importances.clip(lower=0)
    others = positive.drop(columns=names).sum(axis=1)
    edges = np.c_[np.zeros(len(positive)), positive[names], others].cumsum(axis=1)
    return list(pairwise(edges.T))
