"""Maps of the stimuli, and how their clusters nest."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba_array
from matplotlib.markers import MarkerStyle
from numpy.typing import ArrayLike

from .._checks import check_count
from .._inputs.tables import as_table
from ..analysis import hierarchy_profile
from ..analysis._tables import check_table, check_unique
from ..exceptions import InputError
from ._canvas import Canvas, Display, LayerAxis, Panels, layer_name, write_centred
from ._curves import Curve, Curves
from ._looks import (
    GREY,
    MARKERS,
    OTHER_COLORS,
    Colors,
    Entry,
    Looks,
    heading,
    line_entry,
    note,
    sections,
    styles,
    symbol,
)
from ._reading import NESTING, Reading, by_layer, choose, choose_features

_HUES = to_rgba_array(list(OTHER_COLORS))[:, :3]
_NEUTRAL = np.full(3, 0.45)
_MAX_SHADES = 10
_SHAPES = [
    m.get_path().transformed(m.get_transform()) for m in map(MarkerStyle, MARKERS)
]
Orders = dict[Hashable, tuple[Hashable, ...]]  # each layer's features, outermost first


@dataclass(eq=False, repr=False)
class MDSDisplay(Display):
    """The stimuli in a plane, marked by their features.

    These are Figures 3B, 3D and C.1 of Jalouzot et al. (2024). The legend says so if
    the map shows a sample. Each panel gives its stress, which is 0 for a map that
    keeps every distance.

    Parameters
    ----------
    embedding : DataFrame
        From :func:`~sklearn_mlem.analysis.mds_embedding`.
    features : array-like of shape (n_stimuli,) or (n_stimuli, n_marked)
        One to three features of all the stimuli, the most important first. They set
        the colour, the shade and the marker; with fewer than three, the last sets the
        marker too. There are 6 colours, 10 shades and 8 markers. With more values than
        that, numbers are cut at their quartiles, and the rarest levels share a mark.
    profile : DataFrame, default=None
        From :func:`~sklearn_mlem.analysis.layer_profile`. With it, `features` may hold
        any number of features, and the marks go to the three that are the most
        important, on average, in the layers that are drawn.

    Attributes
    ----------
    layers_ : list
        The layers that are drawn.
    features_ : list
        The features that are marked, the most important first.
    scatters_ : list of list of PathCollection
        For each panel, the points of each level of the first feature.
    ax_ : Axes, or ndarray of shape (n_layers,)
        The panels.
    legend_ : Legend
        The legend.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> from sklearn_mlem.analysis import mds_embedding
    >>> from sklearn_mlem.datasets import make_mlem
    >>> from sklearn_mlem.plot import MDSDisplay
    >>> data = make_mlem(n_features=3, weights=[90, 30, 10], random_state=0)
    >>> display = MDSDisplay(mds_embedding(data.responses), data.features).plot()
    >>> [len(points.get_offsets()) for points in display.scatters_[0]]
    [100, 100]
    """

    embedding: pd.DataFrame
    features: ArrayLike
    _: KW_ONLY
    profile: pd.DataFrame | None = None

    def plot(
        self,
        ax: Panels = None,
        *,
        layers: Sequence[Hashable] | None = None,
        top: int | None = None,
        title: str | None = None,
    ) -> Self:
        """Draw a map for each layer.

        Parameters
        ----------
        ax : Axes or array-like of shape (n_layers,), default=None
            Where to draw. By default, in a new figure.
        layers : list, default=None
            The layers to draw, at most 100. By default, all.
        top : int, default=None
            Draw only so many of those layers: the ones with the lowest stress.
        title : str, default=None
            The title.

        Returns
        -------
        display : MDSDisplay
            The display, with its artists.
        """
        columns = ["layer", "stimulus", "x", "y", "stress", "n_stimuli"]
        check_table(self.embedding, "embedding", columns, "mds_embedding")
        check_unique(self.embedding, "embedding", columns[:2])
        maps = by_layer(self.embedding)
        layers = choose("layers", layers, list(maps))
        if top is not None:
            check_count("top", top)
            kept = np.argsort([maps[k]["stress"].mean() for k in layers], kind="stable")
            layers = [layers[k] for k in sorted(kept[:top])]
        table = _check_features(self.features, self.embedding["n_stimuli"].iloc[0])
        if self.profile is not None:
            table = table[_leading(self.profile, layers, table)]
        if table.shape[1] > 3:
            raise InputError(
                f"A map can be marked by 3 features; got {table.shape[1]}. Pass "
                "features[[first, second, third]], or a profile to choose them from.",
                parameter="features",
            )
        self.layers_, self.features_ = layers, table.columns.tolist()
        levels, markers, colors, entries = _marks(table)
        if (n_shown := max(len(maps[layer]) for layer in layers)) < len(table):
            count = f"{n_shown:,} of {len(table):,}"
            entries.append(note(f"A random sample:\n{count} stimuli"))

        side = 4.8 if len(layers) == 1 else 3.2 if len(layers) <= 6 else 2.5
        n_columns = 3 if len(layers) in (5, 6, 9) else 4
        canvas = Canvas(
            ax, (side, side), len(layers), n_columns=n_columns, legend=entries
        )
        size = np.clip(600 * side**2 / n_shown, 5, 36)
        self.scatters_ = []
        for layer, panel in zip(layers, canvas.axes, strict=True):
            # In table order, the last level would cover the others.
            points = maps[layer].dropna(subset="x").sample(frac=1, random_state=0)
            rows = points["stimulus"].to_numpy(int)
            x, y = points[["x", "y"]].to_numpy(float).T
            scatters = []
            for k in np.unique(levels[rows]):
                own = levels[rows] == k
                dots = panel.scatter(x[own], y[own], size, colors[rows[own]], lw=0)
                dots.set_paths([_SHAPES[shape] for shape in markers[rows[own]]])
                scatters.append(dots)
            self.scatters_.append(scatters)
            if points.empty:
                write_centred(panel, "no result")
            stress = f" (stress {points['stress'].mean():.2f})" * (not points.empty)
            canvas.name(panel, layer_name(layer) + stress)
            panel.set(xticks=[], yticks=[])
            panel.set_aspect("equal", adjustable="datalim")
            panel.spines[:].set(visible=True, color="0.8")
        return self._finish(canvas, title)


@dataclass(eq=False, repr=False)
class NestingDisplay(Display):
    """How well each feature's clusters nest inside those of the features before it.

    The colour gives the feature, and the marker its level. A line joins two layers only
    if the feature is measured inside the same clusters at both. Clusters form a tree
    if every level is high in one order, and some level is low in the reverse.

    Parameters
    ----------
    nesting : DataFrame
        From :func:`~sklearn_mlem.analysis.hierarchy_profile`.
    reverse : DataFrame, default=None
        The same with the ``order`` reversed, drawn in a second panel.

    Attributes
    ----------
    features_ : list
        The features, in the legend's order.
    lines_ : list of list of Line2D
        The lines of each panel.
    ax_ : Axes, or ndarray of shape (2,)
        The panels.
    legend_ : Legend or None
        The legend, if there is anything to explain.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> from sklearn_mlem.datasets import make_mlem
    >>> from sklearn_mlem.plot import NestingDisplay
    >>> data = make_mlem(n_features=2, weights=[1, 4], random_state=0)
    >>> X, y, order = data.features, data.responses, ["feature_1", "feature_0"]
    >>> display = NestingDisplay.from_responses(X, y, order=order, random_state=0)
    >>> display.reverse["feature"].tolist()
    ['feature_0', 'feature_1']
    """

    nesting: pd.DataFrame
    _: KW_ONLY
    reverse: pd.DataFrame | None = None

    @classmethod
    def from_responses(
        cls,
        features: ArrayLike,
        responses: ArrayLike | Mapping,
        *,
        order: Sequence[str | int],
        ax: Panels = None,
        colors: Colors = None,
        **params: Any,
    ) -> Self:
        """Compute the nesting in an order and in its reverse, and draw both.

        Parameters
        ----------
        features : array-like of shape (n_stimuli, n_features)
            The features.
        responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
            The responses of each layer.
        order : list
            Two or more features, outermost first.
        ax : array-like of Axes, of shape (2,), default=None
            Where to draw. By default, in a new figure.
        colors : dict, default=None
            The colour of each feature, as from :func:`feature_colors`.
        **params : dict
            Passed to :func:`~sklearn_mlem.analysis.hierarchy_profile`.

        Returns
        -------
        display : NestingDisplay
            The display, whose ``nesting`` and ``reverse`` are the tables.
        """
        if isinstance(order, str) or len(order) < 2:
            message = f"order must list two or more features; got {order!r}."
            raise InputError(message, parameter="order")
        nesting, reverse = (
            hierarchy_profile(features, responses, order=levels, **params)
            for levels in (list(order), list(order)[::-1])
        )
        return cls(nesting, reverse=reverse).plot(ax, colors=colors)

    def plot(
        self,
        ax: Panels = None,
        *,
        colors: Colors = None,
        xlabel: str = "Layer",
        title: str | None = None,
    ) -> Self:
        """Draw a panel for each order.

        Parameters
        ----------
        ax : Axes or array-like of shape (n_panels,), default=None
            Where to draw. By default, in a new figure.
        colors : dict, default=None
            The colour of each feature, as from :func:`feature_colors`.
        xlabel : str, default="Layer"
            What the layers are.
        title : str, default=None
            The title.

        Returns
        -------
        display : NestingDisplay
            The display, with its artists.
        """
        panels = {"Order": _read_nesting(self.nesting, "nesting")}
        layers = LayerAxis(self.nesting["layer"])
        if self.reverse is not None:
            panels["Reversed"] = _read_nesting(self.reverse, "reverse")
            layers.locate(self.reverse["layer"], "reverse")
            _check_reversed(panels["Order"][1], panels["Reversed"][1])
        ranked = self.nesting.sort_values("level", kind="stable")["feature"].dropna()
        self.features_ = ranked.unique().tolist()
        looks = styles(self.features_, colors)

        series = [line_entry(k, look | {"marker": ""}) for k, look in looks.items()]
        key: list[Entry] = [
            (symbol(_marker(k), ms=5), f"level {k + 1}" + ", outermost" * (not k))
            for k in range(self.nesting["level"].nunique())
        ]
        key.append(line_entry("no clusters", {"color": GREY, "lw": 0.8}))
        size = 5.6 if len(panels) == 1 else 4.4, 3.9 + layers.margin
        entries = sections(series, key)
        canvas = Canvas(ax, size, len(panels), legend=entries, sharey=True)
        lowest = min(0.5, *(k.rows["value"].min() for k, _ in panels.values()))
        self.lines_ = []
        for name, panel in zip(panels, canvas.axes, strict=True):
            reading, orders = panels[name]
            curves = Curves(reading, self.features_, marks="markers")
            self.lines_.append(
                curves.draw(panel, _nests(reading, orders, looks, layers))
            )
            layers.draw(panel, xlabel)
            panel.set_ylim(lowest - 0.03, 1.03)
            order, *others = set(orders.values())
            words = "each layer's own order" if others else " > ".join(map(str, order))
            canvas.name(panel, f"{name}: {words}")
        canvas.label_y(NESTING.label)
        return self._finish(canvas, title)


def _check_features(features: ArrayLike, n_stimuli: int) -> pd.DataFrame:
    one = not hasattr(features, "columns") and np.ndim(features) == 1
    table = pd.Series(features).to_frame() if one else as_table(features)
    if len(table) != n_stimuli:
        raise InputError(
            f"features must have a row for each of the {n_stimuli} stimuli, sampled or "
            f"not; got {len(table)}.",
            parameter="features",
        )
    return table


def _leading(
    profile: pd.DataFrame, layers: list[Hashable], table: pd.DataFrame
) -> list[Hashable]:
    """The three most important features at these layers, among those that vary."""
    reading = Reading(profile)
    reading.check_one_model()
    rows = reading.of(table.columns[table.nunique() > 1].tolist())
    rows = rows[rows["layer"].isin(layers)]
    if rows.empty:
        message = f"profile has no row for any of the features at the layers {layers}."
        raise InputError(message, parameter="profile")
    means = rows.groupby("feature", sort=False)["value"].mean()
    return choose_features(means, None, 3)


def _levels(column: pd.Series, most: int) -> tuple[np.ndarray, list[Hashable]]:
    """A code under `most` for each stimulus, and the name of each code."""
    room = most - column.hasnans
    if column.nunique() > room and pd.api.types.is_numeric_dtype(column):
        edges = np.unique(np.quantile(column.dropna().astype(float), np.arange(5) / 4))
        bins = [f"{low:.4g} to {high:.4g}" for low, high in pairwise(edges)]
        column = pd.cut(
            column.astype(float), edges, include_lowest=True, labels=bins, ordered=False
        )
    values = pd.Categorical(column).remove_unused_categories()
    codes, names = values.codes.astype(int), values.categories.tolist()
    if len(names) > room:
        counts = np.bincount(codes[codes >= 0])
        kept = np.sort(np.argsort(-counts, kind="stable")[: room - 1])
        position = np.full(len(names), len(kept))
        position[kept] = np.arange(len(kept))
        codes = np.where(codes < 0, -1, position[codes])
        names = [*(names[k] for k in kept), f"({len(names) - len(kept)} others)"]
    if column.hasnans:
        return np.where(codes < 0, len(names), codes), [*names, "(missing)"]
    return codes, names


def _shade(colors: np.ndarray, codes: np.ndarray, n_levels: int) -> np.ndarray:
    """Mix the first levels with black, and the last with white."""
    darkest, lightest = (-0.3, 0.55) if n_levels < 4 else (-0.6, 0.7)
    amount = np.linspace(darkest, lightest, n_levels)[codes, None]
    return colors * (1 - abs(amount)) + np.maximum(amount, 0)


def _marks(
    table: pd.DataFrame,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[Entry]]:
    """Each stimulus's level of the first feature, marker and colour, and the legend."""
    titles = table.columns.tolist()
    levels, names = _levels(table.iloc[:, 0], len(_HUES))
    colors, markers = _HUES[levels], levels
    entries: list[Entry] = [heading(titles[0])]
    for k, name in enumerate(names):
        entries.append(
            (symbol("s" if titles[1:] else MARKERS[k], OTHER_COLORS[k]), name)
        )
    if titles[1:]:
        codes, names = _levels(table.iloc[:, 1], _MAX_SHADES)
        colors = _shade(colors, codes, len(names))
        greys = _shade(_NEUTRAL, np.arange(len(names)), len(names))
        entries.append(heading(titles[1]))
        # Shades of many levels are hard to tell apart, so a free marker repeats them.
        markers = codes % len(MARKERS)
        for k, name in enumerate(names):
            shape = "s" if titles[2:] else _marker(k)
            entries.append((symbol(shape, tuple(greys[k])), name))
    if titles[2:]:
        markers, names = _levels(table.iloc[:, 2], len(MARKERS))
        entries.append(heading(titles[2]))
        entries += [(symbol(MARKERS[k], mfc="white"), n) for k, n in enumerate(names)]
    return levels, markers, colors, entries


def _marker(level: int) -> str:
    return MARKERS[level % len(MARKERS)]


def _read_nesting(table: pd.DataFrame, name: str) -> tuple[Reading, Orders]:
    columns = ["layer", "level", "feature", "nesting"]
    check_table(table, name, columns, "hierarchy_profile")
    check_unique(table, name, columns[:2])
    rows = table.dropna(subset="feature").sort_values("level", kind="stable")
    orders = {layer: tuple(own["feature"]) for layer, own in by_layer(rows).items()}
    return Reading(table[columns], name), orders


def _check_reversed(forward: Orders, reverse: Orders) -> None:
    for layer, order in reverse.items():
        if order[::-1] != forward.get(layer, ()):
            raise InputError(
                f"At layer {layer}, reverse has the order {list(order)}, which is not "
                f"the reverse of {list(forward.get(layer, ()))}. Give "
                "hierarchy_profile an order for both tables.",
                parameter="reverse",
            )


def _nests(
    reading: Reading, orders: Orders, looks: Looks, layers: LayerAxis
) -> Iterator[Curve]:
    # A nesting depends on the feature and on those outside it, in whatever order.
    found: dict[tuple[frozenset, Hashable], list[Hashable]] = {}
    for layer, order in orders.items():
        for k, name in enumerate(order):
            found.setdefault((frozenset(order[:k]), name), []).append(layer)
    for (outside, name), where in found.items():
        rows = layers.series(reading.rows[reading.rows["layer"].isin(where)], name)
        yield layers.x, rows, looks[name] | {"marker": _marker(len(outside))}
