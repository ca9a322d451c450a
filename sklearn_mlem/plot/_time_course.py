"""A group of subjects over time."""

from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from ..analysis._tables import check_table
from ._canvas import Canvas, Panels
from ._ceiling import CEILING, STRIP, ceiling_bounds, ceiling_entries, score_strip
from ._layer_axis import LayerAxis
from ._looks import GREY, Colors, Entry, Look, Looks, sections, styles, with_marker
from ._reading import SIGNIFICANT, THESE_ITEMS, UNTESTED, Reading
from ._series import band_entries, blank_entries, draw_band

_BARS: dict[int, Look] = {
    SIGNIFICANT: {"linewidth": 3.5},
    THESE_ITEMS: {"linewidth": 3.5, "alpha": 0.35},
    UNTESTED: {"linewidth": 1, "linestyle": ":"},
}


class TimeCourseDisplay:
    """A group's profile over time, on a linear axis.

    The band is the standard error of the mean over subjects. Under the curves, a bar
    in each feature's colour spans the times at which it is significant. A significant
    cluster shows an effect somewhere in its span, and not when the effect begins. The
    strip above has the R² and the noise ceiling.

    Parameters
    ----------
    profile : DataFrame
        From :func:`~sklearn_mlem.analysis.group_profile`, with times as layers. For
        a table without ``n_subjects``, such as one subject's ``layer_profile``, the
        band is that of :class:`ProfileDisplay`.
    ceiling : DataFrame, default=None
        From :func:`~sklearn_mlem.analysis.noise_ceiling`, drawn behind R².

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

    def __init__(
        self, profile: pd.DataFrame, *, ceiling: pd.DataFrame | None = None
    ) -> None:
        self.profile = profile
        self.ceiling = ceiling

    def plot(
        self,
        ax: Panels = None,
        *,
        features: Sequence[Hashable] | None = None,
        top: int | None = 4,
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
        significance : float, default=0.05
            The level under which a p-value is significant.
        pvalue : str, default=None
            The column of p-values. By default it is ``"pvalue_cluster"`` if the table
            has it, and otherwise as in :meth:`ProfileDisplay.plot`.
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
        if pvalue is None and "pvalue_cluster" in self.profile:
            pvalue = "pvalue_cluster"
        reading = Reading(
            self.profile, significance=significance, pvalue=pvalue, standard_error=True
        )
        reading.check_one_model()
        self.features_ = names = reading.choose(features, top)
        looks = {k: with_marker(v, "") for k, v in styles(names, colors).items()}
        rows, times = reading.of(names), LayerAxis(reading.rows["layer"])
        ceiling = ceiling_bounds(self.ceiling, times)
        scored = "score" in self.profile and self.profile["score"].notna().any()

        series = reading.count(names)
        series += [(Line2D([], [], **looks[k]), reading.label(k)) for k in names]
        key: list[Entry] = [
            (Line2D([], [], color=GREY, **_BARS[verdict]), words)
            if verdict in _BARS
            else (Line2D([], [], linestyle=""), f"no bar: {words}")
            for verdict, words in reading.verdicts(rows).items()
        ]
        key += band_entries(reading, rows) + blank_entries(rows)
        above: list[Entry] = [(Line2D([], [], c="black", lw=1.2), "R² of the MLEM")]
        above = above * int(scored) + ceiling_entries(ceiling)
        height = 3.7 + 0.08 * len(names) + times.margin + (STRIP + 0.2) * bool(above)
        canvas = Canvas(ax, (6.4, height), legend=sections(above, series, key))
        (ax,) = canvas.axes

        self.lines_ = []
        for name, look in looks.items():
            own = times.series(rows, name)
            draw_band(ax, times.x, own["low"], own["high"], look["color"])
            self.lines_ += ax.plot(times.x, own["value"], linewidth=1.4, **look)
        _draw_origin(ax, times)
        self.bars_ = _draw_bars(ax, rows, looks, times) if reading.pvalue else []
        times.hatch_blanks(ax, rows)
        times.draw(ax, xlabel)
        canvas.label_y(reading.kind.label)

        self.score_ax_ = strip = score_strip(ax) if above else None
        if strip is not None:
            if ceiling is not None:
                strip.fill_between(times.x, ceiling[0], ceiling[1], **CEILING)
            if scored:
                scores = times.align(reading.scores(reading.models[0]), "profile")
                strip.plot(times.x, scores["score"], color="black", linewidth=1.2)
            _draw_origin(strip, times)
        canvas.title(title, strip)
        self.legend_, self.ax_, self.figure_ = canvas.legend(), ax, canvas.figure
        return self


def _draw_origin(ax: Axes, times: LayerAxis) -> None:
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    if times.x[0] < 0 < times.x[-1]:
        ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":", zorder=1)


def _draw_bars(
    ax: Axes, rows: pd.DataFrame, looks: Looks, times: LayerAxis
) -> list[LineCollection]:
    """A lane for each feature, in room that is made for it under the curves."""
    bottom, top = ax.get_ylim()
    pitch = 0.028 * (top - bottom)
    bars = []
    for k, (name, look) in enumerate(looks.items()):
        own = times.series(rows.dropna(subset="value"), name)
        for verdict, stroke in _BARS.items():
            left, right = times.runs(own["verdict"].eq(verdict).to_numpy()).T
            y = np.full(len(left), bottom - k * pitch)
            if verdict == SIGNIFICANT:
                bars.append(ax.hlines(y, left, right, color=look["color"], **stroke))
            elif len(y):
                ax.hlines(y, left, right, color=look["color"], **stroke)
    ax.set_yticks([y for y in ax.get_yticks() if bottom <= y <= top])
    ax.set_ylim(bottom - len(looks) * pitch, top)
    return bars
