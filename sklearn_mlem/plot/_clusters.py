"""Clusters of units, and the features that lead them."""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, StepPatch
from matplotlib.ticker import MaxNLocator

from ..analysis._clusters import LEFT_OUT, cluster_means, importances_of
from ._canvas import Canvas, Panels, draw_boxes, panel_title, write_centred
from ._choices import by_layer, choose
from ._looks import PALE, Colors, Entry, Look, heading, note, styles

_HATCHES = {"-": "", "--": "///", ":": "...", "-.": "xxx"}


class UnitClusterDisplay:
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

    def __init__(self, clusters: pd.DataFrame) -> None:
        self.clusters = clusters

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
        entries += [heading(""), (Line2D([], [], color="black"), "held-out R²")]
        if not kept.all():
            count = f"{(~kept).sum():,} of {len(units):,}"
            entries.append(note(f"{count} units are left out for a low R²"))
        if len(groups) > 1:
            entries.append(note("Each panel has its own scale"))
        canvas = Canvas(ax, (2.9, 2.5), len(groups), n_columns=4, legend=entries)
        self.lines_ = []
        for (cluster, rows), panel in zip(groups, canvas.axes, strict=True):
            importances = importances_of(rows, "clusters").mul(rows["score"], axis=0)
            edges = np.arange(len(rows) + 1) + 0.5
            stack = _stack(importances, names)
            for (low, high), look in zip(stack, looks, strict=False):
                # `Axes.stairs` would walk each step of the outline to find its limits.
                panel.add_artist(StepPatch(high, edges, baseline=low, **look))
            line = "k.-" if len(rows) < 20 else "k-"
            self.lines_ += panel.plot(edges[1:] - 0.5, rows["score"], line, lw=1.2)
            size = f"{len(rows):,} unit" + "s" * (len(rows) > 1)
            leader = importances_of(rows, "clusters").mean().idxmax()
            panel_title(panel, f"Cluster {cluster}: {size}\n{leader}")
            top = 1.05 * max(stack[-1][1].max(), rows["score"].max())
            panel.set(xlim=edges[[0, -1]], ylim=(0, top), xlabel="Units, by falling R²")
            panel.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        canvas.label_y("Importance")
        canvas.title(f"Layer {layer}" if title is None else title, above=True)
        self.legend_, self.ax_, self.figure_ = canvas.legend(), canvas.ax, canvas.figure
        return self


class LayerClusterDisplay:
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

    def __init__(self, clusters: pd.DataFrame) -> None:
        self.clusters = clusters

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
            panel_title(panel, f"Layer {layer}")
            if rows.empty:
                write_centred(panel, "no unit was clustered")
        for panel in canvas.axes[-canvas.n_columns :]:
            panel.set_xlabel("Units in the cluster")
        canvas.label_y("Share of importance")
        canvas.title(title, above=True)
        self.legend_, self.ax_, self.figure_ = canvas.legend(), canvas.ax, canvas.figure
        return self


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
