"""Maps from a neural distance to the target t that is regressed, and back."""

from dataclasses import dataclass

import numpy as np

from .distances import Distances
from .limits import check_ranks
from .listing import tie_starts, usable_pairs
from .mask import Mask

TARGETS = ("squared", "linear", "rank", "minmax")
LEARNED_TARGETS = ("rank", "minmax")

# Ranks are exact up to this many distinct distances, and interpolated beyond.
MAX_QUANTILES = 2**20


@dataclass(frozen=True)
class Power:
    """t = ((d - low) / span) ** exponent, where the exponent is 1 or 2."""

    exponent: int
    low: float = 0.0
    span: float = 1.0

    def apply(self, distances: np.ndarray) -> np.ndarray:
        if (self.low, self.span) != (0, 1):
            return ((distances - self.low) / self.span) ** self.exponent
        # An unbiased estimate of a square can be negative, and its root keeps the sign.
        return distances * abs(distances) if self.exponent == 2 else distances

    def invert(self, t: np.ndarray) -> np.ndarray:
        root = np.sqrt(np.maximum(t, 0)) if self.exponent == 2 else t
        return self.low + self.span * root


@dataclass(frozen=True)
class Rank:
    """t is the quantile of d among the training pairs, from 0 to 1."""

    distances: np.ndarray
    quantiles: np.ndarray

    def apply(self, distances: np.ndarray) -> np.ndarray:
        return np.interp(distances, self.distances, self.quantiles)

    def invert(self, t: np.ndarray) -> np.ndarray:
        return np.interp(t, self.quantiles, self.distances)


Target = Power | Rank


def learn_target(
    name: str, distances: Distances, rows: np.ndarray, mask: Mask
) -> Target:
    """The target called `name`, learned on the pairs within `rows`."""
    if name not in LEARNED_TARGETS:
        return Power(2 if name == "squared" else 1)
    if name == "minmax":
        extremes = [(d.min(), d.max()) for *_, d in usable_pairs(distances, rows, mask)]
        low, high = np.min(extremes), np.max(extremes)
        return Power(2, low, high - low or 1.0)

    check_ranks(len(rows), 4, "Use another target, which streams the pairs.")
    ordered = np.concatenate([d for *_, d in usable_pairs(distances, rows, mask)])
    ordered.sort()
    edges = np.append(tie_starts(ordered), len(ordered))
    kept = np.arange(len(edges) - 1)
    if len(kept) > MAX_QUANTILES:
        ranks = np.linspace(0, len(ordered) - 1, MAX_QUANTILES).astype(int)
        kept = np.unique(np.searchsorted(edges, ranks, side="right") - 1)
    ranks = (edges[kept] + edges[kept + 1] - 1) / 2
    return Rank(ordered[edges[kept]], ranks / max(len(ordered) - 1, 1))
