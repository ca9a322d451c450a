"""Pairs one by one, for what no sum can give: ranks, and drawn permutations."""

from collections.abc import Iterator, Sequence

import numpy as np

from .blocks import tiles
from .distances import Distances
from .mask import Mask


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
