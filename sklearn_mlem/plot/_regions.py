"""Each subject of a group, region by region."""

from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.typing import MarkerType

from ..analysis._tables import check_table, check_unique
from ..exceptions import InputError
from ._canvas import Canvas, Panels, draw_boxes
from ._ceiling import CEILING, STRIP, ceiling_bounds, ceiling_entries, score_strip
from ._choices import choose_features
from ._kinds import kind_of
from ._layer_axis import LayerAxis
from ._looks import GREY, Colors, Entry, Look, count_entries, sections, styles, symbol
from ._reading import SIGNIFICANT, UNTESTED, Reading

_ASTERISK: MarkerType = 6, 2, 0
_SIGNS: dict[int, MarkerType] = {SIGNIFICANT: _ASTERISK, UNTESTED: "x"}


class RegionDisplay:
    """Each subject's result in each region, as a dot.

    A black mark gives the mean and its standard error. A subject has the same place
    from left to right in every cloud of dots. The strip above has each subject's
    R² and the noise ceiling.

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
    >>> import pandas as pd
    >>> from sklearn_mlem.plot import RegionDisplay
    >>> subjects = pd.DataFrame({"subject": [1, 2, 1, 2], "feature": "animacy"})
    >>> subjects["layer"], subjects["weight"] = ["V1", "V1", "IT", "IT"], [0, 1, 4, 6]
    >>> RegionDisplay(subjects).plot().means_[0].lines[0].get_ydata().tolist()
    [0.5, 5.0]
    """

    def __init__(
        self,
        subjects: pd.DataFrame,
        *,
        profile: pd.DataFrame | None = None,
        ceiling: pd.DataFrame | None = None,
    ) -> None:
        self.subjects = subjects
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
        xlabel: str = "Region",
        title: str | None = None,
    ) -> Self:
        """Draw the regions side by side.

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
        kind = kind_of(table)
        check_table(table, "subjects", [kind.measure], source)
        check_unique(table, "subjects", keys)
        regions = LayerAxis(table["layer"], cells=True)
        place, people = pd.factorize(table["subject"])
        table = table.assign(
            value=table[kind.measure].astype(float),
            x=regions.locate(table["layer"], "subjects"),
            shift=((place + 0.5) / len(people) - 0.5) * regions.step,
        )
        if table["value"].isna().all():
            message = f"subjects has nothing to draw: every {kind.measure} is NaN."
            raise InputError(message, parameter="subjects")
        cells = table.groupby(["feature", "x"], sort=False, observed=True)["value"]
        peaks = cells.mean().groupby("feature", sort=False, observed=True).max()
        self.features_ = names = choose_features(peaks, features, top)
        looks, ceiling = styles(names, colors), ceiling_bounds(self.ceiling, regions)
        scored = "score" in table and table["score"].notna().any()

        series = count_entries(len(names), len(peaks))
        series += [(symbol(k["marker"], k["color"], ms=5), n) for n, k in looks.items()]
        key: list[Entry] = [(symbol("+", "black", ms=9), "mean ± 1 SE over subjects")]
        tests = None
        if self.profile is not None:
            reading = Reading(self.profile, significance=significance, pvalue=pvalue)
            reading.check_one_model()
            tests = reading.of(names) if reading.pvalue else None
            for verdict, words in reading.verdicts(reading.of(names)).items():
                sign = Line2D([], [], c="black", ls="", marker=_SIGNS.get(verdict, ""))
                key.append((sign, words if verdict in _SIGNS else f"no mark: {words}"))
        above: list[Entry] = [(symbol(".", "black"), "a subject's R²")] * int(scored)
        above += ceiling_entries(ceiling)
        width = np.clip(1 + len(regions.x) * (0.3 + 0.3 * len(names)), 4, 24)
        size = width, 3.7 + regions.margin + (STRIP + 0.2) * bool(above)
        canvas = Canvas(ax, size, legend=sections(above, series, key))
        (ax,) = canvas.axes

        self.lines_, self.means_, lane = [], [], 0.8 / len(names)
        for k, (name, look) in enumerate(looks.items()):
            offset = lane * (k + 0.5 - len(names) / 2) * regions.step
            own = table[table["feature"].isin([name])]
            x = own["x"] + offset + 0.6 * lane * own["shift"]
            dots: Look = look | {"linestyle": "", "ms": 4, "mew": 0, "alpha": 0.7}
            self.lines_ += ax.plot(x, own["value"], **dots)
            stats = own.groupby("x")["value"].agg(["mean", "sem"])
            x, y, error = stats.index + offset, stats["mean"], stats["sem"]
            self.means_.append(
                ax.errorbar(x, y, error, fmt="k_", ms=10, lw=1.2, zorder=3)
            )
            if tests is not None:
                _draw_signs(ax, regions.series(tests, name), offset)
        ax.axhline(0, color=GREY, linewidth=0.8, zorder=1)
        ax.margins(y=0.1)
        for x in regions.x[1::2]:
            ax.axvspan(x - regions.step / 2, x + regions.step / 2, fc="0.96", zorder=0)
        ax.set_xlim(regions.ends)
        regions.tick(ax.xaxis, xlabel, most=100)
        canvas.label_y(kind.label)

        self.score_ax_ = strip = score_strip(ax) if above else None
        if strip is not None:
            if ceiling is not None:
                width = 0.8 * regions.step
                draw_boxes(strip, regions.x, ceiling[0], ceiling[1], width, CEILING)
            if scored:
                own = table.drop_duplicates(["subject", "layer"])
                strip.plot(own["x"] + 0.5 * own["shift"], own["score"], "k.", ms=4)
            strip.axhline(0, color=GREY, linewidth=0.8, zorder=1)
            strip.autoscale_view(scalex=False)
        canvas.title(title, strip)
        self.legend_, self.ax_, self.figure_ = canvas.legend(), ax, canvas.figure
        return self


def _draw_signs(ax: Axes, rows: pd.DataFrame, offset: float) -> None:
    """Mark a feature's verdicts along the top. The rows are indexed by position."""
    for verdict, sign in _SIGNS.items():
        x = rows.index[rows["verdict"].eq(verdict) & rows["value"].notna()] + offset
        look: Look = {"marker": sign, "transform": ax.get_xaxis_transform()}
        if len(x):
            ax.plot(x, np.full(len(x), 0.97), c="black", ls="", mew=0.8, **look)
