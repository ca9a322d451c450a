"""Closed forms for the pairs between groups: all pairs, less those inside a group."""

from collections.abc import Iterator, Sequence

import numpy as np

from .blocks import blocks
from .closed_form import ClosedFormPairs
from .design import Design, Mask, members, sum_by
from .factored import FactoredDesign
from .moments import Moments
from .pairs import Pairs, Split

# The pairs of groups up to this size are listed, which is cheaper than a call for each.
MAX_LISTED_STIMULI = 32
# Small groups share a tile of about this many stimuli.
PACKED_STIMULI = 64


def inside_pairs(
    groups: np.ndarray, width: int
) -> tuple[Iterator[tuple[np.ndarray, np.ndarray]], list[np.ndarray]]:
    """The pairs inside the small `groups`, in pieces, and the members of the others.

    Both are positions in `groups`. A pair takes `width` numbers.
    """
    sizes, order = np.bincount(groups)[groups], np.argsort(groups, kind="stable")

    def pieces() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for size in np.unique(sizes[(sizes > 1) & (sizes <= MAX_LISTED_STIMULI)]):
            table = order[sizes[order] == size].reshape(-1, size)
            i, j = (table[:, side].ravel() for side in np.triu_indices(size, 1))
            yield from ((i[block], j[block]) for block in blocks(len(i), width))

    return pieces(), members(groups, np.flatnonzero(sizes > MAX_LISTED_STIMULI))


class GroupedDesign(Design):
    """The pairs of a factored design that lie between groups."""

    def __init__(self, whole: FactoredDesign, groups: np.ndarray) -> None:
        super().__init__(
            whole.features, whole.interactions, Mask(groups), whole.offsets
        )
        self.whole, self.groups = whole, groups
        self.depth = whole.depth

    def _gram(self, rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        total = self.whole.gram(rows, weights)
        gram = total.copy()
        small, large = inside_pairs(self.groups[rows], self.n_terms)
        for a, b in small:
            z = self.whole.z(rows[a], rows[b])
            gram -= z @ (z if weights is None else z * weights[a] * weights[b]).T
        for part in large:
            gram -= self.whole.gram(rows[part], _take(weights, part))
        # A term that is 0 between groups cancels only up to rounding.
        varies = gram.diagonal() > 1e-13 * total.diagonal()
        return gram * np.outer(varies, varies)

    def margins(
        self, rows: np.ndarray, weights: np.ndarray | None = None
    ) -> np.ndarray:
        margins = self.whole.margins(rows, weights)
        if weights is None and self.holds_whole_groups(rows):
            every = self.remember("inside", lambda: self._inside(self.stimuli, None))
            return margins - every[rows]
        return margins - self._inside(rows, weights)

    def _inside(self, rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Σ_j z for each of the `rows`, with those of its group."""
        margins = np.zeros((len(rows), self.n_terms))
        small, large = inside_pairs(self.groups[rows], self.n_terms)
        for a, b in small:
            z = self.whole.z(rows[a], rows[b])
            z = (z if weights is None else z * weights[a] * weights[b]).T.copy()
            margins += sum_by(a, z, len(rows)) + sum_by(b, z, len(rows))
        for part in large:
            margins[part] = self.whole.margins(rows[part], _take(weights, part))
        return margins

    def holds_whole_groups(self, rows: np.ndarray) -> bool:
        """Whether the `rows` have each stimulus of their groups, and only once."""
        counts = np.bincount(rows, minlength=len(self.groups))
        return np.array_equal(counts, np.bincount(self.groups, counts)[self.groups] > 0)

    def group_grams(self, groups: Sequence[np.ndarray]) -> np.ndarray:
        grams, rows = self.whole.group_grams(groups), np.concatenate(groups)
        owner = np.repeat(np.arange(len(groups)), [len(part) for part in groups])
        small, large = inside_pairs(owner, self.n_terms**2)
        for a, b in small:
            z = self.whole.z(rows[a], rows[b]).T
            seen, codes = np.unique_inverse(owner[a])
            grams[seen] -= 2 * sum_by(codes, z[:, None] * z[..., None])
        for part in large:
            grams[owner[part[0]]] -= 2 * self.whole.gram(rows[part])
        return grams

    def project(
        self, t: np.ndarray, i: np.ndarray, j: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.whole.project(t, i, j)  # t is 0 inside groups


class _InsidePairs(Pairs):
    """The pairs that a grouped design leaves out, in tiles."""

    design: GroupedDesign

    def tile(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        t = self.t(self.distances.tile(i, j), i[:, None], j)
        return np.where(self.design.mask(i[:, None], j), 0, t)


class GroupedPairs(Pairs):
    """The pairs between groups, in a time linear in the stimuli."""

    design: GroupedDesign

    def __init__(self, design: GroupedDesign, whole: ClosedFormPairs) -> None:
        given = whole.distances, whole.target, whole.n_jobs, whole.offsets
        super().__init__(design, *given)
        self.whole, self._tiled = whole, _InsidePairs(design, *given)
        self._all_inside = np.empty((0, 0))

    def _compute_inside(
        self, rows: np.ndarray, weights: np.ndarray | None, squares: bool
    ) -> np.ndarray:
        groups = self.design.groups[rows]
        sizes = np.bincount(groups)
        large = sizes > 6 * PACKED_STIMULI
        packs = (sizes * (sizes > 1)).cumsum() // PACKED_STIMULI
        sums = np.zeros((len(rows), self.design.n_terms + squares))
        for source, owners, chosen in (
            (self._tiled, packs[groups], (sizes > 1) & ~large),
            (self.whole, groups, large),
        ):
            for part in members(owners, np.flatnonzero(chosen[groups])):
                own = _take(weights, part)
                sums[part] = source.by_stimulus(rows[part], own, squares)
        return sums

    def _inside(
        self, rows: np.ndarray, weights: np.ndarray | None, squares: bool
    ) -> np.ndarray:
        """Σ zt, and Σ t² if asked, for each of the `rows` with those of its group."""
        if weights is not None or not self.design.holds_whole_groups(rows):
            return self._compute_inside(rows, weights, squares)
        # In a large group, the squares cost more than all the rest.
        sums, width = self._all_inside, self.design.n_terms + squares
        if sums.shape[1] < width:
            sums = self._compute_inside(self.design.stimuli, None, squares)
            self._all_inside = sums
        return sums[rows, :width]

    def _between(
        self, total: Moments, rows: np.ndarray, weights: np.ndarray | None = None
    ) -> Moments:
        sums = self._inside(rows, weights, True).sum(axis=0) / 2
        gram = self.design.gram(rows, weights)
        return Moments(gram, total.cross - sums[:-1], total.square - sums[-1])

    def by_stimulus(
        self, rows: np.ndarray, weights: np.ndarray | None = None, squares: bool = False
    ) -> np.ndarray:
        sums = self.whole.by_stimulus(rows, weights, squares)
        return sums - self._inside(rows, weights, squares)

    def margins(
        self, sets: Sequence[np.ndarray], weights: np.ndarray | None = None
    ) -> list[np.ndarray]:
        totals = zip(sets, self.whole.margins(sets, weights), strict=True)
        return [
            total - self._inside(rows, weights, False)[:, 0] for rows, total in totals
        ]

    def fitting_moments(self, rows: np.ndarray) -> Moments:
        return self._between(self.whole.fitting_moments(rows), rows)

    def moments(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Moments:
        return self._between(self.whole.moments(rows, weights), rows, weights)

    def split(
        self, rows: np.ndarray, splits: Sequence[Split]
    ) -> list[tuple[Moments, Moments]]:
        totals = zip(self.whole.split(rows, splits), splits, strict=True)
        return [(self._between(a, i), self._between(b, j)) for (a, b), (i, j) in totals]


def _take(weights: np.ndarray | None, part: np.ndarray) -> np.ndarray | None:
    return None if weights is None else weights[part]
