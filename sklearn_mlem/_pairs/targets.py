"""From neural distances to the target t that is regressed, and back.

Ranks and extremes are no sums, so they are learned from pairs that are listed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from .blocks import check_ranks, tiles
from .design import Mask
from .distances import Distances, Euclidean

TARGETS = ("squared", "linear", "rank", "minmax")
LEARNED_TARGETS = ("rank", "minmax")

# Ranks are exact up to this many distinct distances, and interpolated beyond.
MAX_QUANTILES = 2**20


def usable_pairs(
    distances: Distances | Sequence[Distances],
    rows: np.ndarray,
    mask: Mask,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The two stimuli and the distance of each usable pair within `rows`, in pieces.

    Several sources give a row of distances each, for the pairs that all of them have.
    """
    sources = [distances] if isinstance(distances, Distances) else distances
    for a, b in tiles(len(rows), len(sources), max(s.width for s in sources)):
        i, j = rows[a], rows[b]
        tile = np.array([source.tile(i, j) for source in sources])
        kept = ~np.isnan(tile).any(axis=0) & mask(i[:, None], j)
        first, second = np.nonzero(np.triu(kept, 1) if a == b else kept)
        if first.size:
            values = tile[:, first, second]
            yield i[first], j[second], values if sources is distances else values[0]


def tie_starts(ordered: np.ndarray) -> np.ndarray:
    """Where each run of sorted distances that are equal up to rounding begins."""
    gaps = np.diff(ordered) > 1e-12 * np.abs(ordered[1:])
    return np.flatnonzero(np.append(True, gaps))


def mid_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 0, shared among values that are equal up to rounding."""
    order = values.argsort()
    edges = np.append(tie_starts(values[order]), len(values))
    ranks = np.empty(len(values))
    ranks[order] = np.repeat((edges[:-1] + edges[1:] - 1) / 2, np.diff(edges))
    return ranks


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


def factors(distances: Distances, target: Target) -> TypeGuard[Euclidean]:
    """Whether the target is a squared Euclidean distance, and so an inner product."""
    return isinstance(distances, Euclidean) and target == Power(2 // distances.power)
