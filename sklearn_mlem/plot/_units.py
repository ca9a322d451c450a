"""Single units, and the best few, against the whole layer."""

from typing import Self

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, NullFormatter

from ..analysis._tables import check_table, check_unique
from ..exceptions import InputError
from ._canvas import Canvas, Panels, add_strip, draw_boxes
from ._choices import by_layer
from ._layer_axis import LayerAxis
from ._looks import GREY, OTHER_COLORS, Entry, Look, heading, symbol

_UNIT, _LAYER, _BOX = GREY, OTHER_COLORS[0], "0.88"
_WHOLE: Look = {"color": _LAYER, "marker": "o", "markersize": 4}
_BEST: Look = {"color": "black", "marker": "s", "markersize": 4, "ls": "--"}
_ROTATED: Look = {"facecolor": "#EAD9A8", "edgecolor": OTHER_COLORS[1], "lw": 0.6}
_STATISTICS = ["median_score", "best_score", "n_outliers"]
_MAX_LISTED = 13  # layers in a legend


class UnitScoreDisplay:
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

    rotations: pd.DataFrame | None = None  # a pickle from version 0.1 has none

    def __init__(
        self,
        units: pd.DataFrame,
        *,
        profile: pd.DataFrame | None = None,
        curve: pd.DataFrame | None = None,
        rotations: pd.DataFrame | None = None,
    ) -> None:
        self.units = units
        self.profile = profile
        self.curve = curve
        self.rotations = rotations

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

        entries: list[Entry] = [(Line2D([], [], **k), name) for _, k, name in series]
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
        ax.axhline(0, color=GREY, linewidth=0.6, zorder=1)
        ax.set_ylabel("Held-out R²")
        layers.draw(ax, xlabel)

        strip = add_strip(ax, "Outlier\nunits")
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
        canvas.title(title, strip)
        self.ax_, self.outlier_ax_ = ax, strip
        self.legend_, self.figure_ = canvas.legend(), canvas.figure
        return self


class TopUnitsDisplay:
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

    def __init__(self, curve: pd.DataFrame) -> None:
        self.curve = curve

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
        entries: list[Entry] = [heading(xlabel)]
        entries += [
            (Line2D([], [], color=color), layer)
            for k, (layer, color) in enumerate(zip(curves, colors, strict=True))
            if k in listed
        ]
        entries.append(heading(""))
        entries.append((Line2D([], [], **_BEST), "best d* units"))
        entries.append((Line2D([], [], **_WHOLE), "whole layer"))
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
        canvas.title(title)
        self.legend_, self.ax_, self.figure_ = canvas.legend(), canvas.ax, canvas.figure
        return self


def _scored(table: pd.DataFrame, name: str) -> pd.DataFrame:
    if table["score"].isna().all():
        raise InputError(
            f"{name} has nothing to draw: every score is NaN.", parameter=name
        )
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
