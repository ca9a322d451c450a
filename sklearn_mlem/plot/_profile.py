"""How much each feature matters, layer by layer."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from .._checks import check_fraction
from ..analysis import layer_profile
from ..analysis._tables import check_table
from ..exceptions import InputError
from ._canvas import (
    Canvas,
    LayerAxis,
    Panels,
    add_strip,
    panel_title,
    set_labels,
    text_width,
)
from ._choices import choose_features
from ._kinds import DECODING, Kind, kind_of
from ._looks import GREY, PLAIN, Entry, Look, heading, style, symbol
from ._scale import LogScale

_PVALUES = {"pvalue_fwer": "FWER", "pvalue_fdr": "FDR", "pvalue": "uncorrected"}
_MAX_MARKED = 50  # past this many layers, markers would merge
_BLANK: Look = {"facecolor": "none", "edgecolor": "0.8", "hatch": "///", "lw": 0}


class ProfileDisplay:
    """The importance of features across layers: Figures 3A, 3C and B.2 to B.4.

    Nothing is dropped in silence. A result that is not significant is hollow, or a
    thin line in a long series. One that a log axis cannot show lies in a grey strip
    at the bottom, and a layer without a result is hatched. The band is the interval
    from ``ci_low`` to ``ci_high`` if the table has one, and otherwise one standard
    deviation, which is not a confidence interval.

    Parameters
    ----------
    profile : DataFrame
        From :func:`~sklearn_mlem.analysis.layer_profile`, or from
        ``importance_intervals``, ``group_profile``, ``model_profile``,
        ``average_models``, ``decoding_profile``, ``rsa_profile``, ``rsa_scores`` or
        ``hierarchy_profile``. A ``model`` column gives a panel per model, and a
        single layer puts the features side by side.
    decoding : DataFrame, default=None
        From :func:`~sklearn_mlem.analysis.decoding_profile`, drawn above.

    Attributes
    ----------
    features_ : list
        The features that are drawn, in the legend's order.
    lines_ : ndarray of Line2D, of shape (n_features,) or (n_models, n_features)
        Their lines.
    ax_ : Axes, or ndarray of shape (n_models,)
        The panels.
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

    def __init__(
        self, profile: pd.DataFrame, *, decoding: pd.DataFrame | None = None
    ) -> None:
        self.profile = profile
        self.decoding = decoding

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
        log: bool | None = None,
        significance: float = 0.05,
        xlabel: str = "Layer",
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
            How many features to draw, ranked by their peak. None is all of them.
        log : bool, default=None
            Whether the y axis is logarithmic. By default, only for importances.
        significance : float, default=0.05
            The level for ``pvalue_fdr``, or for ``pvalue_fwer`` in a group's profile.
        xlabel : str, default="Layer"
            What the layers are, such as "Time (s)".
        title : str, default=None
            The title.

        Returns
        -------
        display : ProfileDisplay
            The display, with its artists.
        """
        check_fraction("significance", significance)
        check_table(self.profile, "profile", ["layer"], "layer_profile")
        kind = kind_of(self.profile)
        table = _tidy(self.profile, kind, significance)
        peaks = table.groupby("feature", sort=False)["value"].max()
        self.features_ = names = choose_features(peaks, features, top)
        shown = table[table["feature"].isin(names)]
        models = table["model"].unique().tolist()
        decoding = None if self.decoding is None else _match(self.decoding, models)
        scale = None
        if kind.measure == "importance" if log is None else log:
            scale = LogScale(shown["value"], shown["high"], len(names))

        entries = _series_entries(self.profile, names, table["feature"].nunique())
        entries += _key_entries(self.profile, kind, shown, scale, significance)
        width, height = (5.6, 3.7) if len(models) == 1 else (4.2, 3.3)
        height += 0.9 * (decoding is not None)
        if table["layer"].nunique() > 1:
            height += LayerAxis(table["layer"]).margin
        else:
            width = max(width, 0.3 * len(names))
            height += 0.7 * text_width(names)
        canvas = Canvas(ax, (width, height), len(models), legend=entries, sharey=True)

        lines, strips = [], []
        for model, panel in zip(models, canvas.axes, strict=True):
            layers = LayerAxis(table.loc[table["model"] == model, "layer"])
            rows = shown[shown["model"] == model]
            lines.append(_draw_panel(panel, rows, names, layers, scale, xlabel))
            if scale is None:
                panel.axhline(kind.chance, color=GREY, linewidth=0.6, zorder=1)
            if decoding is not None:
                rows = decoding[decoding["model"] == model]
                strips.append(_draw_decoding(panel, rows, names, layers))
            if len(models) > 1:
                panel_title(strips[-1] if strips else panel, model)
        if scale is not None:
            for panel in canvas.axes:
                scale.draw(panel)
        canvas.label_y(kind.label)
        if title is None and len(models) == 1 and "model" in self.profile:
            title = models[0]
        canvas.title(title, strips[0] if strips else None)

        self.lines_ = np.array(lines if len(models) > 1 else lines[0])
        self.decoding_ax_ = np.array(strips) if strips[1:] else next(iter(strips), None)
        self.legend_, self.ax_, self.figure_ = canvas.legend(), canvas.ax, canvas.figure
        return self


def _tidy(profile: pd.DataFrame, kind: Kind, significance: float) -> pd.DataFrame:
    """Any kind of profile in one set of columns."""
    measure, series = kind.measure, kind.series
    check_table(profile, "profile", [series, measure], "layer_profile")
    profile = profile.reset_index(drop=True)
    value = profile[measure].astype(float)
    if value.isna().all():
        message = f"profile has nothing to draw: every {measure} is NaN."
        raise InputError(message, parameter="profile")
    names = profile[series].astype(object)
    if measure == "nesting" and profile.groupby("level")[series].nunique().max() > 1:
        names = "level " + profile["level"].astype(str)
    pvalue = next((profile[p] for p in kind.pvalues if p in profile), 0 * value)
    table = profile[["layer"]].assign(feature=names, value=value)
    table["model"] = profile.get("model", "")
    table["low"] = profile.get("ci_low", value - profile.get("std", np.nan))
    table["high"] = profile.get("ci_high", value + profile.get("std", np.nan))
    table["significant"] = pvalue.astype(float) < significance
    table = table.dropna(subset="feature")
    if (repeated := table.duplicated(["model", "layer", "feature"])).any():
        row = table[repeated].iloc[0]
        raise InputError(
            f"profile has two rows for {row['feature']!r} at layer {row['layer']}. "
            "Tell several profiles apart with a 'model' column.",
            parameter="profile",
        )
    return table


def _match(decoding: pd.DataFrame, models: list[Hashable]) -> pd.DataFrame:
    """The decoding table, with the model of each row."""
    check_table(decoding, "decoding", ["layer", "feature", "auc"], "decoding_profile")
    table = _tidy(decoding, DECODING, 0.05)
    found = table["model"].unique().tolist()
    if len(found) == len(models) == 1 and "" in (*found, *models):
        return table.assign(model=models[0])
    if not set(found) <= set(models):
        raise InputError(
            f"decoding is of the models {found}, but profile is of {models}. Give both "
            "tables the same 'model' column.",
            parameter="decoding",
        )
    return table


def _series_entries(
    profile: pd.DataFrame, names: list[Hashable], total: int
) -> list[Entry]:
    entries: list[Entry] = []
    if len(names) < total:
        entries.append(heading(f"{len(names)} of {total} features"))
    if (n_layers := profile["layer"].nunique()) > 1:
        for k, name in enumerate(names):
            line = Line2D([], [], markersize=5 * (n_layers <= _MAX_MARKED), **style(k))
            entries.append((line, name))
    return entries


def _key_entries(
    profile: pd.DataFrame,
    kind: Kind,
    shown: pd.DataFrame,
    scale: LogScale | None,
    level: float,
) -> list[Entry]:
    """What the marks mean, for those that occur."""
    entries: list[Entry] = []
    if (shown["value"].notna() & ~shown["significant"]).any():
        correction = next(_PVALUES[name] for name in kind.pvalues if name in profile)
        mark = symbol("o", markerfacecolor="white", markersize=5)
        if shown["layer"].nunique() > _MAX_MARKED:
            mark = Line2D([], [], color=GREY, linewidth=0.6)
        entries.append((mark, f"not significant\n({correction} p ≥ {level:g})"))
    if scale is not None and scale.has_strip:
        what = "too small for the axis" if scale.cuts_positives else "zero or negative"
        entries.append((symbol("v", markersize=5), what))
    if shown["high"].notna().any():
        band = f"± 1 SD over {kind.spread}"
        if "ci_high" in profile:
            band = "confidence interval"
            if "confidence" in profile.attrs:
                band = f"{100 * profile.attrs['confidence']:g}% {band}"
            band += "\nover models" * (kind.spread == "models")
        entries.append((Patch(color=GREY, alpha=0.25, linewidth=0), band))
    if not shown.groupby(["model", "layer"], sort=False)["value"].count().all():
        entries.append((Patch(**_BLANK), "no result"))
    return [heading(""), *entries] if entries else []


def _series(rows: pd.DataFrame, name: Hashable, layers: LayerAxis) -> pd.DataFrame:
    return layers.align(rows[rows["feature"] == name], "decoding")


def _draw_panel(
    ax: Axes,
    rows: pd.DataFrame,
    names: list[Hashable],
    layers: LayerAxis,
    scale: LogScale | None,
    xlabel: str,
) -> list[Line2D]:
    alone = len(layers.x) == 1
    lines = []
    for k, name in enumerate(names):
        at = np.array([k]) if alone else layers.x
        lines.append(_draw_series(ax, at, _series(rows, name, layers), k, scale))
    if alone:
        set_labels(ax.xaxis, range(len(names)), names)
        ax.set_xlim(-0.6, len(names) - 0.4)
        ax.set_xlabel(f"{xlabel} {layers.layers[0]}", **PLAIN)
    else:
        layers.draw(ax, xlabel)
        scored = layers.locate(rows.dropna(subset="value")["layer"], "profile")
        for x in np.setdiff1d(layers.x, scored):
            ax.axvspan(x - layers.step / 2, x + layers.step / 2, **_BLANK)
    ax.grid(axis="y", color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)
    return lines


def _draw_series(
    ax: Axes, x: np.ndarray, rows: pd.DataFrame, k: int, scale: LogScale | None
) -> Line2D:
    look = style(k)
    color, marker = look["color"], look.pop("marker")
    y, low, high = rows[["value", "low", "high"]].to_numpy(float).T
    significant = rows["significant"].eq(True).to_numpy()
    under = np.zeros(len(x), dtype=bool)
    if scale is not None:
        under = y < scale.floor
        y = np.where(under, scale.lane(k), y)
        low, high = np.maximum([low, high], scale.floor)
    if len(x) == 1:
        ax.vlines(x, low, high, color=color, alpha=0.35, linewidth=9)
    else:
        ax.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)

    if len(x) > _MAX_MARKED:
        (line,) = ax.plot(x, y, linewidth=0.6, **look)
        # Points, too: a lone significant layer has no segment.
        ax.plot(x, np.where(significant, y, np.nan), lw=2, marker=".", ms=2.5, **look)
        ax.plot(x[under], y[under], "v", color=color, markersize=2)
        return line
    (line,) = ax.plot(x, y, linewidth=1.4, **look)
    for shape, where in ((marker, ~under), ("v", under)):
        for face, kept in (color, where & significant), ("white", where & ~significant):
            if kept.any():
                ax.plot(x[kept], y[kept], shape, color=color, mfc=face, ms=5, zorder=3)
    return line


def _draw_decoding(
    ax: Axes, rows: pd.DataFrame, names: list[Hashable], layers: LayerAxis
) -> Axes:
    strip = add_strip(ax, "Decoding\nAUC")
    for k, name in enumerate(names):
        auc = _series(rows, name, layers)["value"].to_numpy(float)
        # Side by side, or features at ceiling would hide each other.
        x = layers.x + 0.6 * layers.step * ((k + 0.5) / len(names) - 0.5)
        size = 3.5 * (len(x) <= _MAX_MARKED)
        strip.plot(x if len(x) > 1 else [k], auc, lw=0.8, markersize=size, **style(k))
    strip.axhline(0.5, color=GREY, linewidth=0.6)
    lowest = np.fmin(0.5, rows.loc[rows["feature"].isin(names), "value"].min())
    strip.set(ylim=(lowest - 0.06, 1.08), yticks=[0.5, 0.75, 1])
    return strip
