"""How much each feature matters, layer by layer, in one model or in several."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ..analysis import layer_profile
from ..analysis._tables import check_table
from ..exceptions import InputError
from ._canvas import (
    Canvas,
    Display,
    LayerAxis,
    Panels,
    add_baseline,
    layer_name,
    one_or_all,
    set_labels,
    text_width,
)
from ._curves import MAX_MARKED, Curves, add_score_strip
from ._looks import COLORS, OTHER_COLORS, PLAIN, Colors, Looks, sections, styles
from ._reading import DECODING, NESTING, Reading

_STRIP = 0.9  # inches


@dataclass(eq=False, repr=False)
class ProfileDisplay(Display):
    """Features across layers, as in Figures 3A and 3C of Jalouzot et al. (2024).

    Nothing is dropped in silence. A result that is not significant is hollow, or a
    thin line in a long series. One that is significant for these items but not for
    new ones is half filled, and one without a verdict is grey. One that a log axis
    cannot show lies in a grey strip at the bottom, and a layer without a result is
    hatched. The band is the interval from ``ci_low`` to ``ci_high`` if the table has
    one, and otherwise one standard deviation, which is not a confidence interval.

    Parameters
    ----------
    profile : DataFrame
        From :func:`~sklearn_mlem.analysis.layer_profile`, or from
        ``importance_intervals``, ``contrast_profile``, ``group_profile``,
        ``model_profile``, ``average_models``, ``decoding_profile``, ``rsa_profile`` or
        ``rsa_scores``. A ``model`` column gives a panel per model, and a single layer
        puts the features side by side. For ``hierarchy_profile``, prefer
        :class:`NestingDisplay`.
    decoding : DataFrame, default=None
        From :func:`~sklearn_mlem.analysis.decoding_profile`, drawn above.
    confidence : float, default=None
        The level of the table's intervals, for the legend. A table knows its own
        until it is saved as a CSV.

    Attributes
    ----------
    features_ : list
        The features that are drawn, in the legend's order.
    lines_ : ndarray of Line2D, of shape (n_features,) or (n_models, n_features)
        Their lines.
    ax_ : Axes, or ndarray of shape (n_models,)
        The panels.
    score_ax_ : Axes, ndarray of shape (n_models,) or None
        The panels of R².
    decoding_ax_ : Axes, ndarray of shape (n_models,) or None
        The panels of the AUC.
    legend_ : Legend or None
        The legend, if there is anything to explain.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> from sklearn_mlem.analysis import layer_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> from sklearn_mlem.plot import ProfileDisplay
    >>> data = make_mlem(weights=[0, 1, 4, 0, 0], random_state=0)
    >>> layers = {"part": data.responses[:, :10], "whole": data.responses}
    >>> profile = layer_profile(data.features, layers, random_state=0)
    >>> ProfileDisplay(profile).plot(top=2).features_
    ['feature_2', 'feature_1']
    """

    profile: pd.DataFrame
    _: KW_ONLY
    decoding: pd.DataFrame | None = None
    confidence: float | None = None

    @classmethod
    def from_responses(
        cls,
        features: ArrayLike,
        responses: ArrayLike | Mapping,
        *,
        ax: Panels = None,
        **params: Any,
    ) -> Self:
        """Compute a layer profile, and draw it.

        Parameters
        ----------
        features : array-like of shape (n_stimuli, n_features)
            The features.
        responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
            The responses of each layer.
        ax : Axes, default=None
            Where to draw. By default, in a new figure.
        **params : dict
            Passed to :func:`~sklearn_mlem.analysis.layer_profile`.

        Returns
        -------
        display : ProfileDisplay
            The display, whose ``profile`` is the table.
        """
        return cls(layer_profile(features, responses, **params)).plot(ax)

    def plot(
        self,
        ax: Panels = None,
        *,
        features: Sequence[Hashable] | None = None,
        top: int | None = 4,
        include: Sequence[Hashable] | None = None,
        log: bool | None = None,
        significance: float = 0.05,
        pvalue: str | None = None,
        score: bool = False,
        joined: bool = True,
        colors: Colors = None,
        xlabel: str = "Layer",
        ylabel: str | None = None,
        title: str | None = None,
    ) -> Self:
        """Draw the profile.

        Parameters
        ----------
        ax : Axes or array-like of shape (n_models,), default=None
            Where to draw. By default, in a new figure.
        features : list, default=None
            The features to draw, in order. By default, the `top` ones.
        top : int or None, default=4
            How many features to draw, ranked by their peak, which in a contrast
            may be negative. None is all of them.
        include : list, default=None
            Features to draw as well, whatever their rank.
        log : bool, default=None
            Whether the y axis is logarithmic. By default, only for importances.
        significance : float, default=0.05
            The level under which a p-value is significant.
        pvalue : str, default=None
            The column of p-values to judge by. By default, and at the level of 0.05,
            the marks are the table's own ``significant``. See :ref:`marks`.
        score : bool, default=False
            Whether to draw each layer's held-out R² above.
        joined : bool, default=True
            Whether lines join the layers. Regions have no order, and get dots.
        colors : dict, default=None
            The colour of each feature, as from :func:`feature_colors`.
        xlabel : str, default="Layer"
            What the layers are, such as "Time (s)".
        ylabel : str, default=None
            What is measured, such as "Tuned − base". By default, the table's measure.
        title : str, default=None
            The title.

        Returns
        -------
        display : ProfileDisplay
            The display, with its artists.
        """
        reading = Reading(
            self.profile,
            significance=significance,
            pvalue=pvalue,
            confidence=self.confidence,
        )
        kind, models, table = reading.kind, reading.models, reading.rows
        if kind is NESTING:
            _name_mixed_levels(reading)
        self.features_ = names = reading.choose(features, top, include)
        looks = styles(
            names, colors, COLORS if kind.series == "feature" else OTHER_COLORS
        )
        decoding = None if self.decoding is None else _match(self.decoding, models)
        scores = {model: reading.scores(model) for model in models if score}
        log = kind.measure == "importance" if log is None else log
        curves = Curves(reading, names, n_lanes=len(names) * bool(log), joined=joined)

        series, labels = reading.count(names), [reading.label(name) for name in names]
        width, height = (5.6, 3.7) if len(models) == 1 else (4.2, 3.3)
        height += _STRIP * ((decoding is not None) + bool(score))
        if table["layer"].nunique() > 1:
            height += LayerAxis(table["layer"]).margin
            series += curves.names(looks, labels)
        else:
            width = max(width, 0.3 * len(names))
            height += 0.7 * text_width(labels)
        entries = sections(series, curves.key())
        canvas = Canvas(ax, (width, height), len(models), legend=entries, sharey=True)

        lines, of_scores, of_decoding = [], [], []
        for model, panel in zip(models, canvas.axes, strict=True):
            layers = LayerAxis(table.loc[table["model"] == model, "layer"])
            rows = curves.rows[curves.rows["model"] == model]
            if len(layers.x) > 1:
                places = [layers.x] * len(names) if joined else layers.lanes(len(names))
                layers.draw(panel, xlabel)
                layers.hatch_blanks(panel, rows)
            else:  # the features stand side by side
                places = list(np.arange(len(names))[:, None])
                set_labels(panel.xaxis, range(len(names)), labels)
                panel.set_xlim(-0.6, len(names) - 0.4)
                panel.set_xlabel(layer_name(layers.layers[0], xlabel), **PLAIN)
            own = (layers.series(rows, name) for name in names)
            lines.append(
                curves.draw(panel, zip(places, own, looks.values(), strict=True))
            )
            if score:
                strip = add_score_strip(canvas, panel, "Held-out\nR²", 0.7)
                _draw_score(strip, scores[model], layers, self.profile["score"], joined)
                of_scores.append(strip)
            if decoding is not None:
                strip = canvas.add_strip(panel, "Decoding\nAUC")
                _draw_decoding(
                    strip, decoding[decoding["model"] == model], looks, layers
                )
                of_decoding.append(strip)
            if len(models) > 1:
                canvas.name(panel, model)
        canvas.label_y(kind.label if ylabel is None else ylabel)
        if title is None and len(models) == 1 and "model" in self.profile:
            title = models[0]
        self.lines_ = np.array(lines if len(models) > 1 else lines[0])
        self.score_ax_, self.decoding_ax_ = map(one_or_all, (of_scores, of_decoding))
        return self._finish(canvas, title)


@dataclass(eq=False, repr=False)
class DepthDisplay(Display):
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

    profile: pd.DataFrame
    _: KW_ONLY
    depths: Mapping[Hashable, int] | None = None
    confidence: float | None = None

    def plot(
        self,
        ax: Panels = None,
        *,
        features: Sequence[Hashable] | None = None,
        top: int | None = 1,
        include: Sequence[Hashable] | None = None,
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
        include : list, default=None
            Features to draw as well, whatever their rank.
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
        self.features_ = names = reading.choose(features, top, include)
        looks = styles(reading.models, colors, OTHER_COLORS)
        depths = dict(self.depths or {})
        if unknown := [model for model in depths if model not in looks]:
            message = f"depths names {unknown[0]!r}, but the models are {list(looks)}."
            raise InputError(message, parameter="depths")
        models = []  # the rows of each, its layers, their relative depths, and its look
        for model, rows in reading.rows.groupby("model", sort=False, observed=True):
            layers = LayerAxis(rows["layer"])
            x = _relative(layers, model, depths.get(model))
            models.append((rows, layers, x, looks[model]))
        curves = Curves(reading, names, n_lanes=len(looks) * bool(log))

        entries = sections(curves.names(looks, looks), curves.key(blanks=False))
        size = (5.6, 3.9) if len(names) == 1 else (3.8, 3.2)
        canvas = Canvas(ax, size, len(names), legend=entries)
        self.lines_ = np.empty((len(names), len(looks)), dtype=object)
        for i, (name, panel) in enumerate(zip(names, canvas.axes, strict=True)):
            own = ((x, axis.series(rows, name), look) for rows, axis, x, look in models)
            self.lines_[i] = curves.draw(panel, own)
            panel.set(xlim=(-0.04, 1.04), xlabel="Relative depth")
            canvas.name(panel, reading.label(name))
        canvas.label_y(reading.kind.label)
        return self._finish(canvas, title)


def _name_mixed_levels(reading: Reading) -> None:
    """A line for each level, if the levels' features change with the layer."""
    if "level" in reading.table:
        levels = reading.table.loc[reading.rows.index, "level"]
        if reading.rows.groupby(levels)["feature"].nunique().max() > 1:
            reading.rows["feature"] = "level " + levels.astype(str)


def _match(decoding: pd.DataFrame, models: list[Hashable]) -> pd.DataFrame:
    """The decoding table, with the model of each row."""
    check_table(decoding, "decoding", ["layer", "feature", "auc"], "decoding_profile")
    reading = Reading(decoding, "decoding", kind=DECODING)
    found = reading.models
    if len(found) == len(models) == 1 and "" in (*found, *models):
        return reading.rows.assign(model=models[0])
    if not set(found) <= set(models):
        raise InputError(
            f"decoding is of the models {found}, but profile is of {models}. Give both "
            "tables the same 'model' column.",
            parameter="decoding",
        )
    return reading.rows


def _draw_score(
    strip: Axes,
    scores: pd.DataFrame,
    layers: LayerAxis,
    of_all_models: pd.Series,
    joined: bool,
) -> None:
    y = layers.align(scores, "profile")["score"].to_numpy(float)
    if len(y) > 1:
        line = "k.-" if len(y) <= MAX_MARKED else "k-"
        strip.plot(layers.x, y, line if joined else "k.", lw=1)
    else:
        strip.axhline(y[0], color="black", linewidth=1)
    add_baseline(strip)
    strip.update_datalim([(0, end) for end in of_all_models.dropna()], updatex=False)
    strip.margins(y=0.12)


def _draw_decoding(
    strip: Axes, rows: pd.DataFrame, looks: Looks, layers: LayerAxis
) -> None:
    places = layers.lanes(len(looks))  # or features at ceiling would hide each other
    for k, (name, look) in enumerate(looks.items()):
        auc = layers.align(rows[rows["feature"] == name], "decoding")["value"]
        x = places[k] if len(layers.x) > 1 else [k]
        strip.plot(x, auc, lw=0.8, markersize=3.5 * (len(x) <= MAX_MARKED), **look)
    add_baseline(strip, 0.5)
    lowest = np.fmin(0.5, rows.loc[rows["feature"].isin(looks), "value"].min())
    strip.set(ylim=(lowest - 0.06, 1.08), yticks=[0.5, 0.75, 1])


def _relative(layers: LayerAxis, model: Hashable, depth: int | None) -> np.ndarray:
    last = layers.x[-1] if depth is None else depth
    if layers.x[0] < 0 or last < layers.x[-1]:
        raise InputError(
            f"The layers of {model!r} must lie between 0 and its depth, {last:g}; got "
            f"{layers.x[0]:g} to {layers.x[-1]:g}.",
            parameter="profile" if depth is None else "depths",
        )
    return layers.x / (last or 1)
