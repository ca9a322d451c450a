"""How well clusters nest in one order of the features, and in the reverse."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from ..analysis import hierarchy_profile
from ..analysis._tables import check_table, check_unique
from ..exceptions import InputError
from ._canvas import Canvas, Panels, add_grid, panel_title
from ._choices import by_layer
from ._layer_axis import LayerAxis
from ._looks import (
    GREY,
    MARKERS,
    Colors,
    Entry,
    Looks,
    sections,
    styles,
    symbol,
    with_marker,
)
from ._series import MAX_MARKED

_COLUMNS = ["layer", "level", "feature", "nesting"]
Orders = dict[Hashable, tuple[Hashable, ...]]  # each layer's features, outermost first


class NestingDisplay:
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
    >>> data = make_mlem(n_features=2, weights=[20, 200], random_state=0)
    >>> X, y, order = data.features, data.responses, ["feature_1", "feature_0"]
    >>> display = NestingDisplay.from_responses(X, y, order=order, random_state=0)
    >>> display.reverse["feature"].tolist()
    ['feature_0', 'feature_1']
    """

    def __init__(
        self, nesting: pd.DataFrame, *, reverse: pd.DataFrame | None = None
    ) -> None:
        self.nesting = nesting
        self.reverse = reverse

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
        panels = [(self.nesting, _orders(self.nesting, "nesting"), "")]
        layers = LayerAxis(self.nesting["layer"])
        if self.reverse is not None:
            panels.append(
                (self.reverse, _orders(self.reverse, "reverse"), "Reversed: ")
            )
            layers.locate(self.reverse["layer"], "reverse")
            _check_reversed(panels[0][1], panels[1][1])
        ranked = self.nesting.sort_values("level", kind="stable")["feature"].dropna()
        self.features_ = ranked.unique().tolist()
        looks = styles(self.features_, colors)

        series: list[Entry] = [
            (Line2D([], [], **with_marker(look, "")), name)
            for name, look in looks.items()
        ]
        key: list[Entry] = [
            (
                symbol(MARKERS[k % len(MARKERS)], ms=5),
                f"level {k + 1}" + ", outermost" * (not k),
            )
            for k in range(self.nesting["level"].nunique())
        ]
        key.append((Line2D([], [], color=GREY, lw=0.8, ls=":"), "no clusters"))
        size = 5.6 if len(panels) == 1 else 4.4, 3.9 + layers.margin
        canvas = Canvas(
            ax, size, len(panels), legend=sections(series, key), sharey=True
        )
        self.lines_ = []
        for (table, orders, prefix), panel in zip(panels, canvas.axes, strict=True):
            self.lines_.append(_draw_levels(panel, table, orders, looks, layers))
            panel.axhline(0.5, color=GREY, linewidth=0.8, linestyle=":")
            add_grid(panel)
            layers.draw(panel, xlabel)
            order, *others = set(orders.values())
            words = "each layer's own order" if others else " > ".join(map(str, order))
            panel_title(panel, (prefix or "Order: ") + words)
        lowest = min(0.5, *(table["nesting"].min() for table, *_ in panels))
        for panel in canvas.axes:
            panel.set_ylim(lowest - 0.03, 1.03)
        canvas.label_y("Nesting")
        canvas.title(title, above=True)
        self.legend_, self.ax_, self.figure_ = canvas.legend(), canvas.ax, canvas.figure
        return self


def _orders(table: pd.DataFrame, name: str) -> Orders:
    check_table(table, name, _COLUMNS, "hierarchy_profile")
    check_unique(table, name, _COLUMNS[:2])
    if table["nesting"].isna().all():
        message = f"{name} has nothing to draw: every nesting is NaN."
        raise InputError(message, parameter=name)
    rows = table.dropna(subset="feature").sort_values("level", kind="stable")
    return {layer: tuple(own["feature"]) for layer, own in by_layer(rows).items()}


def _check_reversed(forward: Orders, reverse: Orders) -> None:
    for layer, order in reverse.items():
        if order[::-1] != forward.get(layer, ()):
            raise InputError(
                f"At layer {layer}, reverse has the order {list(order)}, which is not "
                f"the reverse of {list(forward.get(layer, ()))}. Give "
                "hierarchy_profile an order for both tables.",
                parameter="reverse",
            )


def _draw_levels(
    ax: Axes, table: pd.DataFrame, orders: Orders, looks: Looks, layers: LayerAxis
) -> list[Line2D]:
    # A nesting depends on the feature and on those outside it, in whatever order.
    found: dict[tuple[frozenset, Hashable], list[Hashable]] = {}
    for layer, order in orders.items():
        for k, name in enumerate(order):
            found.setdefault((frozenset(order[:k]), name), []).append(layer)
    size = 5 if len(layers.x) <= MAX_MARKED else 2
    lines = []
    for (outside, name), where in found.items():
        y = layers.series(table[table["layer"].isin(where)], name)["nesting"]
        look = with_marker(looks[name], MARKERS[len(outside) % len(MARKERS)])
        lines += ax.plot(layers.x, y, markersize=size, linewidth=1.4, **look)
    return lines
