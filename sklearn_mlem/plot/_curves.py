"""The one way to draw a profile: lines, their bands, and the marks of their test."""

import math
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from ._canvas import Canvas, LayerAxis, add_baseline, add_grid
from ._looks import BAND, BLANK, Entry, Look, Looks, line_entry, symbol
from ._reading import NOT_SIGNIFICANT, SIGNIFICANT, THESE_ITEMS, UNTESTED, Reading

MAX_MARKED = 50  # past this many layers, markers would merge
SCORE_STRIP = 1.1  # inches
_MAX_DECADES = 7
_DOT: Look = {"marker": "o", "ls": "", "ms": 5}
# Three ways to show a verdict: on each point, over a thin line, or under the curves.
_MARKS: dict[str, dict[int, Look]] = {
    "markers": {
        SIGNIFICANT: _DOT,
        THESE_ITEMS: _DOT | {"ms": 7, "fillstyle": "left", "mfcalt": "white"},
        NOT_SIGNIFICANT: _DOT | {"mfc": "white"},
        UNTESTED: _DOT | {"mfc": "0.8", "mec": "0.6"},
    },
    "strokes": {
        SIGNIFICANT: {"lw": 2, "marker": ".", "ms": 2.5},  # a lone layer has no segment
        THESE_ITEMS: {"lw": 4, "marker": "", "alpha": 0.35, "solid_capstyle": "round"},
        NOT_SIGNIFICANT: {"lw": 0.6, "marker": ""},
        UNTESTED: {"lw": 1.2, "marker": "", "color": "0.7"},
    },
    "bars": {
        SIGNIFICANT: {"linewidth": 3.5},
        THESE_ITEMS: {"linewidth": 3.5, "alpha": 0.35},
        UNTESTED: {"linewidth": 1, "linestyle": ":"},
    },
}
Curve = tuple[np.ndarray, pd.DataFrame, Look]  # x, a reading's row at each, the look


class Curves:
    """Some features of a reading as lines, on one scale in every panel.

    With `n_lanes`, the scale is logarithmic, and has room under its floor for so many
    curves. `marks` is "markers", "strokes" or "bars"; by default, what fits the layers.
    """

    def __init__(
        self,
        reading: Reading,
        features: list[Hashable],
        *,
        n_lanes: int = 0,
        marks: str | None = None,
        joined: bool = True,
    ) -> None:
        self.joined, marks = joined, marks if joined else "markers"
        self.reading, self.rows = reading, reading.of(features)
        layers = reading.rows.groupby("model", observed=True)["layer"].nunique()
        self.marks = marks or ("markers" if layers.max() <= MAX_MARKED else "strokes")
        self.scale = _LogScale(self.rows, n_lanes) if n_lanes else None

    def names(self, looks: Looks, labels: Iterable[object]) -> list[Entry]:
        """The legend's line for each curve."""
        size = {"ms": 5 * (self.marks == "markers")}
        named = zip(labels, looks.values(), strict=True)
        return [line_entry(label, look | size) for label, look in named]

    def key(self, *, blanks: bool = True) -> list[Entry]:
        """What the marks, the band and the hatched `blanks` mean, if they occur."""
        entries = self.reading.key(self.rows, _MARKS[self.marks], "no bar")
        if self.scale is not None and self.scale.has_strip:
            cut = self.scale.cuts_positives
            what = "too small for the axis" if cut else "zero or negative"
            entries.append((symbol("v", markersize=5), what))
        if self.rows["high"].notna().any():
            entries.append((Patch(**BAND), self.reading.band))
        layers = self.rows.groupby(["model", "layer"], sort=False, observed=True)
        if blanks and not layers["value"].count().all():
            entries.append((Patch(**BLANK), "no result"))
        return entries

    def draw(self, ax: Axes, curves: Iterable[Curve]) -> list[Line2D]:
        """Draw one panel's curves and its y axis."""
        lines = [self._draw_one(ax, *curve, lane) for lane, curve in enumerate(curves)]
        add_grid(ax)
        if self.scale is None:
            add_baseline(ax, self.reading.kind.chance)
        else:
            self.scale.draw(ax)
        return lines

    def _draw_one(
        self, ax: Axes, x: np.ndarray, rows: pd.DataFrame, look: Look, lane: int
    ) -> Line2D:
        color, under = look["color"], np.zeros(len(x), dtype=bool)
        y, low, high = rows[["value", "low", "high"]].to_numpy(float).T
        if self.scale is not None:
            under = y < self.scale.floor
            y = np.where(under, self.scale.lane(lane), y)
            low, high = np.maximum([low, high], self.scale.floor)
        if self.joined:
            draw_band(ax, x, low, high, color)
        else:
            ax.vlines(x, low, high, color=color, linewidth=4, alpha=0.3)

        strokes = self.marks == "strokes"
        bare: Look = look | {"marker": ""} | ({} if self.joined else {"linestyle": ""})
        (line,) = ax.plot(x, y, linewidth=0.6 if strokes else 1.4, **bare)
        for verdict, mark in _MARKS[self.marks].items():
            own = rows["verdict"].eq(verdict).to_numpy() & ~np.isnan(y)
            if self.marks == "markers":
                dots: Look = mark | ({"ms": 2} if len(x) > MAX_MARKED else {})
                for shape, kept in (look["marker"], own & ~under), ("v", own & under):
                    if kept.any():
                        dots["marker"] = shape
                        ax.plot(x[kept], y[kept], color=color, zorder=3, **dots)
            elif strokes and own.any() and verdict != NOT_SIGNIFICANT:
                ax.plot(x, np.where(own, y, np.nan), **look | mark)
        if strokes and under.any():
            ax.plot(x[under], y[under], "v", color=color, markersize=2)
        return line


def draw_bars(
    ax: Axes, rows: pd.DataFrame, looks: Looks, times: LayerAxis
) -> list[LineCollection]:
    """A lane for each feature, in room that is made for it under the curves."""
    bottom, top = ax.get_ylim()
    pitch = 0.028 * (top - bottom)
    bars = []
    for k, (name, look) in enumerate(looks.items()):
        own = times.series(rows.dropna(subset="value"), name)
        for verdict, stroke in _MARKS["bars"].items():
            left, right = times.runs(own["verdict"].eq(verdict).to_numpy()).T
            y = np.full(len(left), bottom - k * pitch)
            if verdict == SIGNIFICANT:
                bars.append(ax.hlines(y, left, right, color=look["color"], **stroke))
            elif len(y):
                ax.hlines(y, left, right, color=look["color"], **stroke)
    ax.set_yticks([y for y in ax.get_yticks() if bottom <= y <= top])
    ax.set_ylim(bottom - len(looks) * pitch, top)
    return bars


def draw_band(
    ax: Axes, x: np.ndarray, low: ArrayLike, high: ArrayLike, color: ColorType
) -> None:
    """Shade from low to high, with a bar where a layer has no neighbour to join."""
    low, high = np.asarray(low, float), np.asarray(high, float)
    known = np.pad(~np.isnan(low + high), 1)
    lone = known[1:-1] & ~known[:-2] & ~known[2:]
    if (known[1:-1] & ~lone).any():
        ax.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
    if lone.any():
        width = 9 if len(x) <= MAX_MARKED else 2
        ax.vlines(x[lone], low[lone], high[lone], color=color, alpha=0.3, lw=width)


def add_score_strip(
    canvas: Canvas, ax: Axes, label: str = "R²", height: float = SCORE_STRIP
) -> Axes:
    """An empty strip for R², on top of `ax`."""
    strip = canvas.add_strip(ax, label, height)
    strip.locator_params("y", nbins=round(4 * height), steps=[1, 2, 4, 5, 10])
    add_grid(strip)
    return strip


class _LogScale:
    """Whole decades, above a strip in which each of `n_series` has its own lane."""

    def __init__(self, rows: pd.DataFrame, n_series: int) -> None:
        values, highs = rows["value"], rows["high"]
        positive = values[values > 0]
        lowest, highest = positive.agg(["min", "max"]) if len(positive) else (0.1, 1)
        self.top = 1.5 * np.fmax(highest, highs.max())
        last = math.floor(math.log10(self.top))
        first = max(math.floor(math.log10(lowest / 1.2)), last - _MAX_DECADES)
        self.decades = range(first, last + 1)
        self.floor = 10.0**first
        self.cuts_positives = lowest < self.floor
        self.has_strip = bool((values < self.floor).any())
        self._n_series = n_series
        self._height = (self.top / self.floor) ** 0.13  # a ratio, like all heights here

    def lane(self, k: int) -> float:
        """Where series k stands when it is under the floor."""
        return self.floor / self._height ** (0.15 + 0.7 * (k + 0.5) / self._n_series)

    def draw(self, ax: Axes) -> None:
        """Scale and tick the y axis."""
        ax.set_yscale("log")
        steps = (1, 2, 5) if len(self.decades) < 3 else (1,)
        heights = (step * 10.0**k for k in self.decades for step in steps)
        ticks = {height: f"{height:g}" for height in heights if height <= self.top}
        bottom = self.floor
        if self.has_strip:
            bottom /= self._height
            ax.axhspan(bottom, self.floor, color="0.93", linewidth=0, zorder=0)
            ticks[bottom * self._height**0.4] = "less" if self.cuts_positives else "≤ 0"
        ax.set_yticks(list(ticks), ticks.values())
        ax.yaxis.set_minor_locator(NullLocator())
        ax.set_ylim(bottom, self.top)
