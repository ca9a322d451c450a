"""A logarithmic axis with a place for the values that it cannot show."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

_MAX_DECADES = 7


class LogScale:
    """Whole decades, above a strip in which each of `n_series` has its own lane."""

    def __init__(self, values: pd.Series, highs: pd.Series, n_series: int) -> None:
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
