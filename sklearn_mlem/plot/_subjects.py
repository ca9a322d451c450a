"""A group of subjects, over time or region by region."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from ..analysis._tables import check_table, check_unique
from ._canvas import Canvas, Display, LayerAxis, Panels, add_baseline, draw_boxes, wrap
from ._curves import SCORE_STRIP, Curves, add_score_strip, draw_bars
from ._looks import (
    GREY,
    PLAIN,
    Colors,
    Entry,
    Look,
    count_entries,
    line_entry,
    sections,
    styles,
    symbol,
)
from ._reading import (
    SIGNIFICANT,
    UNTESTED,
    Reading,
    check_values,
    choose_features,
    kind_of,
)

_ROOM = SCORE_STRIP + 0.2  # inches, for the strip and the gap under it
_CEILING: Look = {"facecolor": "0.82", "edgecolor": "0.6", "linewidth": 0.5}
_SIGN: Look = {"color": "black", "ls": "", "mew": 0.8}
_SIGNS: dict[int, Look] = {
    SIGNIFICANT: _SIGN | {"marker": (6, 2, 0)},  # an asterisk
    UNTESTED: _SIGN | {"marker": "x"},
}


@dataclass(eq=False, repr=False)
class TimeCourseDisplay(Display):
    """A group's profile over time, on a linear axis.

    The band is the table's confidence interval, or else the standard error of the mean
    over subjects. Under the curves, a bar in each feature's colour spans the times at
    which it is significant. A significant cluster shows an effect somewhere in its
    span, and not when the effect begins. The strip above has the R² and the noise
    ceiling.

    Parameters
    ----------
    profile : DataFrame
        From :func:`~sklearn_mlem.analysis.group_profile`, with times as layers. For
        a table without ``n_subjects``, such as one subject's ``layer_profile``, the
        band is that of :class:`ProfileDisplay`.
    ceiling : DataFrame, default=None
        From :func:`~sklearn_mlem.analysis.noise_ceiling`, drawn behind R².
    confidence : float, default=None
        The level of the table's intervals, for the legend. A table knows its own
        until it is saved as a CSV.

    Attributes
    ----------
    features_ : list
        The features that are drawn, in the legend's order.
    lines_ : list of Line2D
        Their lines.
    bars_ : list of LineCollection
        The significant spans of each, or an empty list if there is no test.
    ax_ : Axes
        The panel.
    score_ax_ : Axes or None
        The strip above it, if there is a score or a ceiling.
    legend_ : Legend or None
        The legend, if there is anything to explain.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import group_profile
    >>> from sklearn_mlem.plot import TimeCourseDisplay
    >>> rng = np.random.default_rng(0)
    >>> X = rng.integers(2, size=(60, 1))
    >>> signal = X[:, :, None] * np.array([[0], [0], [3], [3]])
    >>> subjects = [signal + rng.normal(size=(60, 4, 5)) for _ in range(8)]
    >>> profile = group_profile(X, subjects, labels=[-10, 0, 10, 20], random_state=0)
    >>> display = TimeCourseDisplay(profile).plot(xlabel="Time (ms)")
    >>> display.bars_[0].get_segments()[0][:, 0]
    array([ 5., 25.])
    """

    profile: pd.DataFrame
    _: KW_ONLY
    ceiling: pd.DataFrame | None = None
    confidence: float | None = None

    def plot(
        self,
        ax: Panels = None,
        *,
        features: Sequence[Hashable] | None = None,
        top: int | None = 4,
        include: Sequence[Hashable] | None = None,
        significance: float = 0.05,
        pvalue: str | None = None,
        colors: Colors = None,
        xlabel: str = "Time",
        title: str | None = None,
    ) -> Self:
        """Draw the time course.

        Parameters
        ----------
        ax : Axes, default=None
            Where to draw. By default, in a new figure.
        features : list, default=None
            The features to draw, in order. By default, the `top` ones.
        top : int or None, default=4
            How many features to draw, ranked by their peak. None is all of them.
        include : list, default=None
            Features to draw as well, whatever their rank.
        significance : float, default=0.05
            The level under which a p-value is significant.
        pvalue : str, default=None
            The column of p-values, as in :meth:`ProfileDisplay.plot`.
        colors : dict, default=None
            The colour of each feature, as from :func:`feature_colors`.
        xlabel : str, default="Time"
            What the layers are. Add their unit, as in "Time (ms)".
        title : str, default=None
            The title.

        Returns
        -------
        display : TimeCourseDisplay
            The display, with its artists.
        """
        check_table(self.profile, "profile", ["layer"], "group_profile")
        reading = Reading(
            self.profile,
            significance=significance,
            pvalue=pvalue,
            confidence=self.confidence,
            standard_error=True,
        )
        reading.check_one_model()
        self.features_ = names = reading.choose(features, top, include)
        curves, looks = Curves(reading, names, marks="bars"), styles(names, colors)
        rows, times = curves.rows, LayerAxis(reading.rows["layer"])
        ceiling, above = _ceiling(self.ceiling, times)
        if scored := _has_scores(self.profile):
            above.insert(0, line_entry("R² of the MLEM", {"c": "black", "lw": 1.2}))
        series = reading.count(names) + curves.names(looks, map(reading.label, names))
        height = 3.7 + 0.08 * len(names) + times.margin + _ROOM * bool(above)
        canvas = Canvas(ax, (6.4, height), legend=sections(above, series, curves.key()))
        (ax,) = canvas.axes

        own = ((times.x, times.series(rows, name), looks[name]) for name in names)
        self.lines_ = curves.draw(ax, own)
        self.bars_ = draw_bars(ax, rows, looks, times) if reading.tested else []
        times.hatch_blanks(ax, rows)
        times.draw(ax, xlabel)
        canvas.label_y(reading.kind.label)

        self.score_ax_ = None
        if above:
            self.score_ax_ = strip = add_score_strip(canvas, ax)
            if ceiling is not None:
                strip.fill_between(times.x, ceiling[0], ceiling[1], **_CEILING)
            if scored:
                scores = times.align(reading.scores(reading.models[0]), "profile")
                strip.plot(times.x, scores["score"], color="black", linewidth=1.2)
            add_baseline(strip)
        if times.x[0] < 0 < times.x[-1]:
            for panel in filter(None, [ax, self.score_ax_]):
                panel.axvline(0, color=GREY, linewidth=0.8, linestyle=":", zorder=1)
        return self._finish(canvas, title)


@dataclass(eq=False, repr=False)
class RegionDisplay(Display):
    """Each subject's result in each region, as a dot.

    A black mark gives the mean and its standard error. A subject has the same place
    from left to right in every cloud of dots. The strip above has each subject's
    R² and the noise ceiling.

    Importances share one panel. A weight is in the units of its own feature, so
    weights get a panel for each feature, and are ranked by their mean over their root
    mean square, which has no unit.

    Parameters
    ----------
    subjects : DataFrame
        The second table from :func:`~sklearn_mlem.analysis.group_profile` with
        ``return_subjects=True``, with regions as layers.
    profile : DataFrame, default=None
        The first table. With it, what is significant gets an asterisk.
    ceiling : DataFrame, default=None
        From :func:`~sklearn_mlem.analysis.noise_ceiling`, drawn behind R².

    Attributes
    ----------
    features_ : list
        The features that are drawn, in the legend's order.
    lines_ : list of Line2D
        The dots of each.
    means_ : list of ErrorbarContainer
        The means of each, with their standard errors.
    ax_ : Axes, or ndarray of shape (n_features,)
        The panel, or those of the weights.
    score_ax_ : Axes or None
        The strip above the first, if there is a score or a ceiling.
    legend_ : Legend or None
        The legend, if there is anything to explain.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.plot import RegionDisplay
    >>> subjects = pd.DataFrame({"subject": [1, 2, 1, 2], "feature": "animacy"})
    >>> subjects["layer"], subjects["weight"] = ["V1", "V1", "IT", "IT"], [0, 1, 4, 6]
    >>> RegionDisplay(subjects).plot().means_[0].lines[0].get_ydata().tolist()
    [0.5, 5.0]
    """

    subjects: pd.DataFrame
    _: KW_ONLY
    profile: pd.DataFrame | None = None
    ceiling: pd.DataFrame | None = None

    def plot(
        self,
        ax: Panels = None,
        *,
        features: Sequence[Hashable] | None = None,
        top: int | None = 4,
        include: Sequence[Hashable] | None = None,
        significance: float = 0.05,
        pvalue: str | None = None,
        colors: Colors = None,
        xlabel: str = "Region",
        title: str | None = None,
    ) -> Self:
        """Draw the regions side by side.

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
        significance : float, default=0.05
            The level under which a p-value is significant.
        pvalue : str, default=None
            The column of p-values, as in :meth:`ProfileDisplay.plot`.
        colors : dict, default=None
            The colour of each feature, as from :func:`feature_colors`.
        xlabel : str, default="Region"
            What the layers are.
        title : str, default=None
            The title.

        Returns
        -------
        display : RegionDisplay
            The display, with its artists.
        """
        table, keys = self.subjects, ["subject", "layer", "feature"]
        source = "group_profile with return_subjects=True"
        check_table(table, "subjects", keys, source)
        kind, reading = kind_of(table), None
        if self.profile is not None:
            reading = Reading(self.profile, significance=significance, pvalue=pvalue)
            reading.check_one_model()
            if reading.kind.measure in table:  # the subjects may have several measures
                kind = reading.kind
        check_table(table, "subjects", [kind.measure], source)
        check_unique(table, "subjects", keys)
        regions = LayerAxis(table["layer"], cells=True)
        place, people = pd.factorize(table["subject"])
        table = table.assign(
            value=table[kind.measure].astype(float),
            x=regions.locate(table["layer"], "subjects"),
            shift=((place + 0.5) / len(people) - 0.5) * regions.step,
        )
        check_values(table, "subjects", kind.measure)
        cells = table.groupby(["feature", "x"], sort=False, observed=True)["value"]
        means, apart = cells.mean(), kind.measure == "weight"
        if apart:
            means /= np.hypot(means, cells.std(ddof=0))
        peaks = means.groupby("feature", sort=False, observed=True).max()
        self.features_ = names = choose_features(peaks, features, top, include)
        looks, (ceiling, above) = styles(names, colors), _ceiling(self.ceiling, regions)
        if scored := _has_scores(table):
            above.insert(0, (symbol(".", "black"), "a subject's R²"))

        series = count_entries(len(names), len(peaks))
        series += [(symbol(k["marker"], k["color"], ms=5), n) for n, k in looks.items()]
        key: list[Entry] = [(symbol("+", "black", ms=9), "mean ± 1 SE over subjects")]
        if reading is not None:
            key += reading.key(reading.of(names), _SIGNS)
        n_panels, n_lanes = (len(names), 1) if apart else (1, len(names))
        width = np.clip(1 + len(regions.x) * (0.3 + 0.3 * n_lanes), 4, 24)
        height = max(3.7, 1.7 * n_panels) + regions.margin + _ROOM * bool(above)
        size, entries = (width, height / n_panels), sections(above, series, key)
        canvas = Canvas(ax, size, n_panels, n_columns=1, legend=entries)

        self.lines_, self.means_, lane = [], [], 0.8 / n_lanes
        for k, (name, look) in enumerate(looks.items()):
            panel = canvas.axes[k // n_lanes]
            offset = lane * (k % n_lanes + 0.5 - n_lanes / 2) * regions.step
            own = table[table["feature"].isin([name])]
            x = own["x"] + offset + 0.6 * lane * own["shift"]
            dots: Look = look | {"linestyle": "", "ms": 4, "mew": 0, "alpha": 0.7}
            self.lines_ += panel.plot(x, own["value"], **dots)
            stats = own.groupby("x")["value"].agg(["mean", "sem"])
            x, y, error = stats.index + offset, stats["mean"], stats["sem"]
            self.means_.append(
                panel.errorbar(x, y, error, fmt="k_", ms=10, lw=1.2, zorder=3)
            )
            if reading is not None and reading.tested:
                _draw_signs(panel, regions.series(reading.rows, name), offset)
            label = f"Weight of\n{wrap(name, 18)}" if apart else kind.label
            panel.set_ylabel(label, **PLAIN)
        for panel in canvas.axes:
            _draw_regions(panel, regions, xlabel)
        for panel in canvas.axes[:-1] if canvas.owned else []:
            panel.set_xlabel("")
            panel.tick_params(labelbottom=False)

        self.score_ax_ = None
        if above:
            self.score_ax_ = strip = add_score_strip(canvas, canvas.axes[0])
            if ceiling is not None:
                width = 0.8 * regions.step
                draw_boxes(strip, regions.x, ceiling[0], ceiling[1], width, _CEILING)
            if scored:
                own = table.drop_duplicates(["subject", "layer"])
                strip.plot(own["x"] + 0.5 * own["shift"], own["score"], "k.", ms=4)
            add_baseline(strip)
            strip.autoscale_view(scalex=False)
        return self._finish(canvas, title)


def _ceiling(
    ceiling: pd.DataFrame | None, layers: LayerAxis
) -> tuple[np.ndarray | None, list[Entry]]:
    """The noise ceiling's two bounds at each layer, and its line in the legend."""
    if ceiling is None:
        return None, []
    check_table(ceiling, "ceiling", ["layer", "lower", "upper"], "noise_ceiling")
    check_unique(ceiling, "ceiling", ["layer"])
    bounds = layers.align(ceiling, "ceiling")[["lower", "upper"]].to_numpy(float).T
    return bounds, [(Patch(**_CEILING), "noise ceiling")]


def _has_scores(table: pd.DataFrame) -> bool:
    return "score" in table and table["score"].notna().any()


def _draw_regions(ax: Axes, regions: LayerAxis, label: str) -> None:
    add_baseline(ax)
    ax.margins(y=0.2)
    for x in regions.x[1::2]:
        ax.axvspan(x - regions.step / 2, x + regions.step / 2, fc="0.96", zorder=0)
    ax.set_xlim(regions.ends)
    regions.tick(ax.xaxis, label, most=100)


def _draw_signs(ax: Axes, rows: pd.DataFrame, offset: float) -> None:
    """Mark a feature's verdicts along the top. The rows are indexed by position."""
    for verdict, sign in _SIGNS.items():
        x = rows.index[rows["verdict"].eq(verdict) & rows["value"].notna()] + offset
        if len(x):
            ax.plot(x, [0.95] * len(x), transform=ax.get_xaxis_transform(), **sign)
