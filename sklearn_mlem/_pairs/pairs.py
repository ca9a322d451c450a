"""Moments of any target, from tiles of pairs that stream through bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from .blocks import Result, thread_map, tile_side, tiles
from .design import Design
from .distances import Distances
from .moments import Moments
from .targets import Target

Split = tuple[np.ndarray, np.ndarray]

# Groups up to this size share a tile, which is cheaper than a call for each.
MAX_PACKED_STIMULI = 64


def members(groups: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """The stimuli of each group that occurs in `rows`."""
    ordered = rows[np.argsort(groups[rows], kind="stable")]
    starts = np.flatnonzero(np.diff(groups[ordered], prepend=-1))
    return np.split(ordered, starts)[1:]


def _is_partition(rows: np.ndarray, splits: Sequence[Split], n_stimuli: int) -> bool:
    """Whether the test sets divide `rows`, and each training set is the rest."""

    def count(*parts: np.ndarray) -> np.ndarray:
        return np.bincount(np.concatenate(parts), minlength=n_stimuli)

    covers = [*splits, [test for _, test in splits]]
    expected = count(rows)
    return all(np.array_equal(count(*parts), expected) for parts in covers)


class Pairs:
    """The terms and the target of every pair of stimuli."""

    def __init__(
        self,
        design: Design,
        distances: Distances,
        target: Target,
        n_jobs: int | None = None,
    ) -> None:
        self.design = design
        self.distances = distances
        self.target = target
        self.n_jobs = n_jobs

    def _map_tiles(
        self, function: Callable[[np.ndarray, slice, slice], Result], rows: np.ndarray
    ) -> Iterator[Result]:
        """Apply `function` to tiles of t in which each usable pair stands once."""

        def run(tile: tuple[slice, slice]) -> Result:
            a, b = tile
            t = self.target.apply(self.distances.tile(rows[a], rows[b]))
            if self.distances.usable is not None:
                t[np.isnan(t)] = 0
            return function(np.triu(t, 1) if a == b else t, a, b)

        squares = tiles(len(rows), self.design.depth, self.distances.width)
        return thread_map(run, squares, self.n_jobs)

    def _cross_by_stimulus(self, rows: np.ndarray) -> np.ndarray:
        def project(t: np.ndarray, a: slice, b: slice) -> zip:
            return zip((a, b), self.design.project(t, rows[a], rows[b]), strict=True)

        cross = np.zeros((len(rows), self.design.n_terms))
        for sides in self._map_tiles(project, rows):
            for block, sums in sides:
                cross[block] += sums
        return cross

    @cached_property
    def stimulus_cross(self) -> np.ndarray:
        """T_i = Σ_j zt for each stimulus i."""
        return self._cross_by_stimulus(self.design.stimuli)

    def stimulus_squares(self) -> np.ndarray:
        """Σ_j t² for each stimulus i."""

        def margins(t: np.ndarray, a: slice, b: slice) -> list:
            return [(a, np.vecdot(t, t)), (b, np.einsum("ij,ij->j", t, t))]

        squares = np.zeros(len(self.design.stimuli))
        for sides in self._map_tiles(margins, self.design.stimuli):
            for block, sums in sides:
                squares[block] += sums
        return squares

    def fitting_moments(self, rows: np.ndarray) -> Moments:
        """The moments of the pairs within `rows`, without Σ t²."""
        whole = np.array_equal(rows, self.design.stimuli)
        cross = self.stimulus_cross if whole else self._cross_by_stimulus(rows)
        return Moments(self.design.gram(rows), cross.sum(axis=0) / 2)

    def moments(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Moments:
        """The moments of the pairs within `rows`, each weighing w_i w_j."""

        def sums(t: np.ndarray, a: slice, b: slice) -> np.ndarray:
            weighted = t if weights is None else t * np.outer(weights[a], weights[b])
            cross, _ = self.design.project(weighted, rows[a], rows[b])
            return np.append(cross.sum(axis=0), np.vdot(weighted, t))

        total = np.sum(list(self._map_tiles(sums, rows)), axis=0)
        return Moments(self.design.gram(rows, weights), total[:-1], total[-1])

    def inside(self, groups: Sequence[np.ndarray]) -> np.ndarray:
        """Σ zt, then Σ t², over the pairs inside each of these groups of stimuli."""
        sums = np.zeros((len(groups), self.design.n_terms + 1))
        sizes = np.array([len(rows) for rows in groups])
        limit = min(MAX_PACKED_STIMULI, tile_side(1, 2 * self.distances.width))
        for k in np.flatnonzero(sizes > limit).tolist():
            moments = self.moments(groups[k])
            sums[k] = np.append(moments.cross, moments.square)
        small = np.flatnonzero((sizes > 1) & (sizes <= limit))
        for pack in members(sizes[small].cumsum() // limit, np.arange(len(small))):
            rows = np.concatenate([groups[k] for k in small[pack]])
            owner = np.repeat(small[pack], sizes[small[pack]])
            a, b = np.nonzero(np.triu(owner[:, None] == owner, 1))
            t = np.nan_to_num(self.target.apply(self.distances.tile(rows, rows)[a, b]))
            products = np.vstack([self.design.z(rows[a], rows[b]), t]) * t
            np.add.at(sums, owner[a], products.T)
        return sums

    def between(
        self, total: Moments, rows: np.ndarray, groups: np.ndarray | None
    ) -> Moments:
        """The moments of `rows`, which are `total`, less those inside each group."""
        if groups is None:
            return total
        parts = members(groups, rows)
        sums = self.inside(parts).sum(axis=0)
        return total - Moments(self.design.gram_inside(parts), sums[:-1], sums[-1])

    def split(
        self, rows: np.ndarray, splits: Sequence[Split]
    ) -> list[tuple[Moments, Moments]]:
        """The training and test moments of each split of `rows`."""
        if _is_partition(rows, splits, len(self.design.stimuli)):
            return self._split_partition(rows, splits)
        return [(self.fitting_moments(a), self.moments(b)) for a, b in splits]

    def _split_partition(
        self, rows: np.ndarray, splits: Sequence[Split]
    ) -> list[tuple[Moments, Moments]]:
        if np.array_equal(rows, self.design.stimuli):
            cross = self.stimulus_cross
        else:
            cross = np.zeros((len(self.design.stimuli), self.design.n_terms))
            np.add.at(cross, rows, self._cross_by_stimulus(rows))
        total = cross.sum(axis=0) / 2
        result = []
        for train, test in splits:
            held_out = self.moments(test)
            # The test stimuli's sums count the pairs inside the test set twice.
            rest = total - cross[np.unique(test)].sum(axis=0) + held_out.cross
            if (abs(rest) < 1e-5 * abs(total)).any():  # too few digits are left
                result.append((self.fitting_moments(train), held_out))
            else:
                result.append((Moments(self.design.gram(train), rest), held_out))
        return result
