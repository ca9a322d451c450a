"""Moments of any target, from tiles of pairs that stream through bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from .blocks import Result, thread_map, tiles
from .design import Design, sum_by
from .distances import Distances
from .moments import Moments
from .targets import Target, mid_ranks, usable_pairs

Split = tuple[np.ndarray, np.ndarray]


def is_partition(rows: np.ndarray, splits: Sequence[Split], n_stimuli: int) -> bool:
    """Whether the test sets divide `rows`, and each training set is the rest."""

    def count(*parts: np.ndarray) -> np.ndarray:
        return np.bincount(np.concatenate(parts), minlength=n_stimuli)

    covers = [*splits, [test for _, test in splits]]
    expected = count(rows)
    return all(np.array_equal(count(*parts), expected) for parts in covers)


class Pairs:
    """The terms and the target of every pair of stimuli.

    With `offsets` a, the target is t - a_i - a_j. A pair weighs w_i w_j in any sum that
    takes `weights`.
    """

    def __init__(
        self,
        design: Design,
        distances: Distances,
        target: Target,
        n_jobs: int | None = None,
        offsets: np.ndarray | None = None,
    ) -> None:
        self.design = design
        self.distances = distances
        self.target = target
        self.n_jobs = n_jobs
        self.offsets = offsets

    def t(self, distances: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """The target of the pairs (i, j), which have these `distances`."""
        t = self.target.apply(distances)
        return t if self.offsets is None else t - self.offsets[i] - self.offsets[j]

    def tile(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """The target from stimuli i to stimuli j; 0 for a masked pair."""
        t = self.t(self.distances.tile(i, j), i[:, None], j)
        return (
            np.where(self.design.mask(i[:, None], j), t, 0) if self.design.mask else t
        )

    def _map_tiles(
        self, function: Callable[[np.ndarray, slice, slice], Result], rows: np.ndarray
    ) -> Iterator[Result]:
        """Apply `function` to tiles of t in which each usable pair stands once."""

        def run(tile: tuple[slice, slice]) -> Result:
            a, b = tile
            t = self.tile(rows[a], rows[b])
            return function(np.triu(t, 1) if a == b else t, a, b)

        squares = tiles(len(rows), self.design.depth, self.distances.width)
        return thread_map(run, squares, self.n_jobs)

    def by_stimulus(
        self, rows: np.ndarray, weights: np.ndarray | None = None, squares: bool = False
    ) -> np.ndarray:
        """Σ_j zt, and Σ_j t² if asked, for each i over the pairs within `rows`."""

        def project(t: np.ndarray, a: slice, b: slice) -> list:
            wt = t if weights is None else t * np.outer(weights[a], weights[b])
            left, right = self.design.project(wt, rows[a], rows[b])
            if squares:
                left = np.column_stack([left, np.vecdot(wt, t)])
                right = np.column_stack([right, np.einsum("ij,ij->j", wt, t)])
            return [(a, left), (b, right)]

        sums = np.zeros((len(rows), self.design.n_terms + squares))
        for sides in self._map_tiles(project, rows):
            for block, part in sides:
                sums[block] += part
        return sums

    @cached_property
    def stimulus_cross(self) -> np.ndarray:
        """T_i = Σ_j zt for each stimulus i."""
        return self.by_stimulus(self.design.stimuli)

    def by_case(self, sums: np.ndarray) -> np.ndarray:
        """The stimuli's `sums` for each case, which is a stimulus or a group."""
        groups = self.design.mask.groups
        if groups is None:
            return sums
        return sum_by(np.unique_inverse(groups).inverse_indices, sums)

    def margins(
        self, sets: Sequence[np.ndarray], weights: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Σ_j t for each i, within each set of rows, from one visit of the pairs."""
        n_stimuli = len(self.design.stimuli)
        if weights is None and all(
            np.array_equal(s, self.design.stimuli) for s in sets
        ):
            return [self.stimulus_cross[:, 0]] * len(sets)  # which a fit has summed
        counts = [np.bincount(rows, weights, n_stimuli) for rows in sets]
        values = np.array(counts, dtype=float).T
        used, margins = np.flatnonzero(values.any(axis=1)), np.zeros_like(values)

        def sides(t: np.ndarray, a: slice, b: slice) -> list:
            i, j = used[a], used[b]
            return [(i, t @ values[j]), (j, t.T @ values[i])]

        for parts in self._map_tiles(sides, used):
            for stimuli, part in parts:
                margins[stimuli] += part
        w = 1 if weights is None else weights
        return [w * margins[rows, k] for k, rows in enumerate(sets)]

    def fitting_moments(self, rows: np.ndarray) -> Moments:
        """The moments of the pairs within `rows`, without Σ t²."""
        whole = np.array_equal(rows, self.design.stimuli)
        cross = self.stimulus_cross if whole else self.by_stimulus(rows)
        return Moments(self.design.gram(rows), cross.sum(axis=0) / 2)

    def moments(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Moments:
        """The moments of the pairs within `rows`."""
        total = self.by_stimulus(rows, weights, squares=True).sum(axis=0) / 2
        return Moments(self.design.gram(rows, weights), total[:-1], total[-1])

    def split(
        self, rows: np.ndarray, splits: Sequence[Split]
    ) -> list[tuple[Moments, Moments]]:
        """The training and test moments of each split of `rows`."""
        if is_partition(rows, splits, len(self.design.stimuli)):
            return self._split_partition(rows, splits)
        return [(self.fitting_moments(a), self.moments(b)) for a, b in splits]

    def _split_partition(
        self, rows: np.ndarray, splits: Sequence[Split]
    ) -> list[tuple[Moments, Moments]]:
        if np.array_equal(rows, self.design.stimuli):
            cross = self.stimulus_cross
        else:
            cross = np.zeros((len(self.design.stimuli), self.design.n_terms))
            np.add.at(cross, rows, self.by_stimulus(rows))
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


def spearman(pairs: Pairs, betas: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Spearman's ρ of the distances within `rows` with each prediction βᵀz.

    It is 0 for a constant prediction, and NaN if the distances are constant.
    """

    def standardise(pieces: list[np.ndarray]) -> np.ndarray:
        ranks = mid_ranks(np.concatenate(pieces))
        ranks -= ranks.mean()
        return ranks / (np.linalg.norm(ranks) or 1.0)

    design = pairs.design
    pieces = list(usable_pairs(pairs.distances, rows, design.mask))
    shifted = pairs.offsets is not None
    true = standardise([pairs.t(d, i, j) if shifted else d for i, j, d in pieces])
    if not true.any():
        return np.full(len(betas), np.nan)
    predictions = ([design.predict(b, i, j) for i, j, _ in pieces] for b in betas)
    return np.array([true @ standardise(predicted) for predicted in predictions])
