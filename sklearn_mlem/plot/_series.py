"""One feature's line, with its band and the marks of its test."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from ._looks import BLANK, GREY, Entry, Look, symbol, with_marker
from ._reading import NOT_SIGNIFICANT, SIGNIFICANT, THESE_ITEMS, UNTESTED, Reading
from ._scale import LogScale

MAX_MARKED = 50  # past this many layers, markers would merge
FILLS: dict[int, Look] = {
    SIGNIFICANT: {"ms": 5},
    THESE_ITEMS: {"ms": 7, "fillstyle": "left", "mfcalt": "white"},
    NOT_SIGNIFICANT: {"ms": 5, "mfc": "white"},
    UNTESTED: {"ms": 5, "mfc": "0.8", "mec": "0.6"},
}
# In a long series, these lie over a thin line.
_STROKES: dict[int, Look] = {
    SIGNIFICANT: {"lw": 2, "marker": ".", "ms": 2.5},  # a lone layer has no segment
    THESE_ITEMS: {"lw": 4, "marker": "", "alpha": 0.35, "solid_capstyle": "round"},
    NOT_SIGNIFICANT: {"lw": 0.6, "marker": ""},
    UNTESTED: {"lw": 1.2, "marker": "", "color": "0.7"},
}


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


def draw_series(
    ax: Axes,
    x: np.ndarray,
    rows: pd.DataFrame,
    look: Look,
    scale: LogScale | None = None,
    lane: int = 0,
    *,
    dense: bool = False,
) -> Line2D:
    """Draw a reading's rows at x. A `dense` series has strokes for markers."""
    color = look["color"]
    y, low, high, verdicts = rows[["value", "low", "high", "verdict"]].to_numpy(float).T
    under = np.zeros(len(x), dtype=bool)
    if scale is not None:
        under = y < scale.floor
        y = np.where(under, scale.lane(lane), y)
        low, high = np.maximum([low, high], scale.floor)
    draw_band(ax, x, low, high, color)

    (line,) = ax.plot(x, y, lw=0.6 if dense else 1.4, **with_marker(look, ""))
    for verdict, fill in FILLS.items():
        own = (verdicts == verdict) & ~np.isnan(y)
        if not dense:
            for shape, kept in (look["marker"], own & ~under), ("v", own & under):
                if kept.any():
                    ax.plot(x[kept], y[kept], shape, c=color, zorder=3, **fill)
        elif own.any() and verdict != NOT_SIGNIFICANT:
            ax.plot(x, np.where(own, y, np.nan), **look | _STROKES[verdict])
    if dense and under.any():
        ax.plot(x[under], y[under], "v", color=color, markersize=2)
    return line


def key_entries(
    reading: Reading, rows: pd.DataFrame, scale: LogScale | None, *, dense: bool
) -> list[Entry]:
    """What the marks of `draw_series` mean, for those that occur."""
    entries: list[Entry] = []
    for verdict, words in reading.verdicts(rows).items():
        stroke: Look = {"color": GREY} | _STROKES[verdict]
        mark = Line2D([], [], **stroke) if dense else symbol("o", **FILLS[verdict])
        entries.append((mark, words))
    if scale is not None and scale.has_strip:
        what = "too small for the axis" if scale.cuts_positives else "zero or negative"
        entries.append((symbol("v", markersize=5), what))
    return entries + band_entries(reading, rows)


def band_entries(reading: Reading, rows: pd.DataFrame) -> list[Entry]:
    """The legend's line for the band, if there is one."""
    band = Patch(color=GREY, alpha=0.25, linewidth=0)
    return [(band, reading.band)] if rows["high"].notna().any() else []


def blank_entries(rows: pd.DataFrame) -> list[Entry]:
    """The legend's line for layers that have no result, if there are any."""
    layers = rows.groupby(["model", "layer"], sort=False, observed=True)
    return [] if layers["value"].count().all() else [(Patch(**BLANK), "no result")]
