"""The three kinds of feature, and how each compares two stimuli.

`differences(i, j)` takes arrays of stimuli that broadcast against each other.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Categorical:
    """Δ is 1 between two levels. A code of -1 is a missing value."""

    codes: np.ndarray
    n_levels: int

    @property
    def present(self) -> np.ndarray:
        return self.codes >= 0

    def differences(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        a, b = self.codes[i], self.codes[j]
        return (a != b) & (a >= 0) & (b >= 0)

    def span(self, rows: np.ndarray) -> float:
        """What Δ is divided by in a model trained on `rows`."""
        return 1.0


@dataclass(frozen=True)
class Lookup(Categorical):
    """Δ between two levels is read from a square table, where NaN is unknown."""

    table: np.ndarray

    def differences(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        entries = self.table[self.codes[i], self.codes[j]]
        return np.where(super().differences(i, j), entries, 0.0)


@dataclass(frozen=True)
class Continuous:
    """Δ is the absolute difference. NaN is a missing value."""

    values: np.ndarray

    @property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.values)

    def differences(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return np.fmax(np.abs(self.values[i] - self.values[j]), 0.0)

    def span(self, rows: np.ndarray) -> float:
        """What Δ is divided by in a model trained on `rows`."""
        values = self.values[rows]
        span = np.fmax.reduce(values) - np.fmin.reduce(values)
        return float(span) if span > 0 else 1.0


Feature = Categorical | Continuous
