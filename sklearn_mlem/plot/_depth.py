"""One feature in models of different depths."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from ..analysis._tables import check_table
from ..exceptions import InputError
from ._canvas import Canvas, Panels, add_grid, panel_title
from ._layer_axis import LayerAxis
from ._looks import GREY, OTHER_COLORS, Colors, Entry, sections, styles
from ._reading import Reading
from ._scale import LogScale
from ._series import MAX_MARKED, draw_series, key_entries


class DepthDisplay:
    """A feature in several models, against the relative depth of their layers.

    Each feature has a panel, and each model a line, marked as in
    :class:`ProfileDisplay`. Layer k of a model whose last layer is n stands at k / n,
    so that the embeddings are at 0 and the last layer at 1. Named layers are spread
    evenly, in the table's order.

    Parameters
    ----------
    profile : DataFrame
        From :func:`~sklearn_mlem.analysis.model_profile`, or any profiles stacked
        with a ``model`` column.
    depths : dict, default=None
        The number of each model's last layer. By default it is the last one in the
        table, so give it for any model that was not analysed to its end.
    confidence : float, default=None
        The level of the table's intervals, for the legend. A table knows its own
        until it is saved as a CSV.

    Attributes
    ----------
    features_ : list
        The feature of each panel.
    lines_ : ndarray of Line2D, of shape (n_features, n_models)
        The lines.
    ax_ : Axes, or ndarray of shape (n_features,)
        The panels.
    legend_ : Legend or None
        The legend, if there is anything to explain.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.plot import DepthDisplay
    >>> profile = pd.DataFrame({"model": list("aabbbb"), "layer": [1, 2, 1, 2, 3, 4]})
    >>> profile = profile.assign(feature="tense", importance=[2, 3, 1, 2, 4, 3])
    >>> [line.get_xdata() for line in DepthDisplay(profile).plot().lines_[0]]
    [array([0.5, 1. ]), array([0.25, 0.5 , 0.75, 1.  ])]
    """

    def __init__(
        self,
        profile: pd.DataFrame,
        *,
        depths: Mapping[Hashable, int] | None = None,
        confidence: float | None = None,
    ) -> None:
        self.profile = profile
        self.depths = depths
        self.confidence = confidence

    def plot(
        self,
        ax: Panels = None,
        *,
        features: Sequence[Hashable] | None = None,
        top: int | None = 1,
        log: bool = False,
        significance: float = 0.05,
        pvalue: str | None = None,
        colors: Colors = None,
        title: str | None = None,
    ) -> Self:
        """Draw a panel for each feature, with a scale of its own.

        Parameters
        ----------
        ax : Axes or array-like of shape (n_panels,), default=None
            Where to draw. By default, in a new figure.
        features : list, default=None
            The features to draw, in order. By default, the `top` ones.
        top : int or None, default=1
            How many features to draw, ranked by their peak. None is all of them.
        log : bool, default=False
            Whether the y axes are logarithmic.
        significance : float, default=0.05
            The level under which a p-value is significant.
        pvalue : str, default=None
            The column of p-values, as in :meth:`ProfileDisplay.plot`.
        colors : dict, default=None
            The colour of each model.
        title : str, default=None
            The title.

        Returns
        -------
        display : DepthDisplay
            The display, with its artists.
        """
        check_table(self.profile, "profile", ["model"], "model_profile")
        reading = Reading(
            self.profile,
            significance=significance,
            pvalue=pvalue,
            confidence=self.confidence,
        )
        self.features_ = names = reading.choose(features, top)
        looks, shown = styles(reading.models, colors, OTHER_COLORS), reading.of(names)
        depths = dict(self.depths or {})
        if unknown := [model for model in depths if model not in looks]:
            message = f"depths names {unknown[0]!r}, but the models are {list(looks)}."
            raise InputError(message, parameter="depths")
        models = {}  # the rows of each, its layers, and their relative depths
        for model, rows in reading.rows.groupby("model", sort=False, observed=True):
            layers = LayerAxis(rows["layer"])
            models[model] = rows, layers, _relative(layers, model, depths.get(model))
        dense = max(len(x) for *_, x in models.values()) > MAX_MARKED
        scale = LogScale(shown["value"], shown["high"], len(looks)) if log else None

        series: list[Entry] = [
            (Line2D([], [], ms=5 * (not dense), **look), model)
            for model, look in looks.items()
        ]
        entries = sections(series, key_entries(reading, shown, scale, dense=dense))
        size = (5.6, 3.9) if len(names) == 1 else (3.8, 3.2)
        canvas = Canvas(ax, size, len(names), legend=entries)
        self.lines_ = np.empty((len(names), len(looks)), dtype=object)
        for i, (name, panel) in enumerate(zip(names, canvas.axes, strict=True)):
            for k, (model, (rows, layers, x)) in enumerate(models.items()):
                own, look = layers.series(rows, name), looks[model]
                self.lines_[i, k] = draw_series(
                    panel, x, own, look, scale, k, dense=dense
                )
            if scale is None:
                panel.axhline(reading.kind.chance, color=GREY, linewidth=0.8, zorder=1)
            else:
                scale.draw(panel)
            add_grid(panel)
            panel.set(xlim=(-0.04, 1.04), xlabel="Relative depth")
            panel_title(panel, reading.label(name))
        canvas.label_y(reading.kind.label)
        canvas.title(title, above=True)
        self.legend_, self.ax_, self.figure_ = canvas.legend(), canvas.ax, canvas.figure
        return self


def _relative(layers: LayerAxis, model: Hashable, depth: int | None) -> np.ndarray:
    last = layers.x[-1] if depth is None else depth
    if layers.x[0] < 0 or last < layers.x[-1]:
        raise InputError(
            f"The layers of {model!r} must lie between 0 and its depth, {last:g}; got "
            f"{layers.x[0]:g} to {layers.x[-1]:g}.",
            parameter="profile" if depth is None else "depths",
        )
    return layers.x / (last or 1)
