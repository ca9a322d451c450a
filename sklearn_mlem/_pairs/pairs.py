"""Moments of any target, from tiles of pairs that stream through bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from .blocks import Result, thread_map, tiles
from .design import Design
from .distances import Distances
from .moments import Moments
from .targets import Target

Split = tuple[np.ndarray, np.ndarray]


def members(groups: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """The stimuli of each group that occurs in `rows`."""
    ordered = rows[np.argsort(groups[rows], kind="stable")]
    return np.split(ordered, 1 + np.flatnonzero(np.diff(groups[ordered])))


def between_groups(
    moments: Callable[[np.ndarray], Moments],
    rows: np.ndarray,
    groups: np.ndarray | None,
    total: Moments | None = None,
) -> Moments:
    """The `moments` of `rows`, if not known as `total`, less those of each group."""
    total = moments(rows) if total is None else total
    for group in [] if groups is None else members(groups, rows):
        if len(group) > 1:
            total = total - moments(group)
    return total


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
