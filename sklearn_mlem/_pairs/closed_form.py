"""Moments of the squared Euclidean distance, in a time linear in the stimuli.

With u = (y, 1, |y|²), the target is an inner product, t_ij = dual(u_i) · u_j. So
Σ zt needs only the sums of u per level, and Σ t² only Σ uuᵀ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from .blocks import blocks, thread_map
from .design import digest
from .distances import Euclidean, dual
from .factored import FactoredDesign
from .moments import Moments
from .pairs import Pairs, Split


@dataclass(frozen=True)
class LevelSums:
    """The sums of u over the stimuli of each level, with y counted from `origin`."""

    origin: np.ndarray
    sums: np.ndarray

    def around(self, origin: np.ndarray) -> np.ndarray:
        """The sums with y counted from another `origin`."""
        shift, sums = self.origin - origin, self.sums.copy()
        y, count = self.sums[:, :-2], self.sums[:, -2]
        sums[:, :-2] += np.outer(count, shift)
        sums[:, -1] += 2 * y @ shift + count * (shift @ shift)
        return sums

    def __add__(self, other: "LevelSums") -> "LevelSums":
        return LevelSums(self.origin, self.sums + other.around(self.origin))


class ClosedFormPairs(Pairs):
    """Pairs whose sums need no tile."""

    design: FactoredDesign
    distances: Euclidean
    _total: LevelSums | None = None
    _whole_margins: np.ndarray | None = None

    @cached_property
    def _totals(self) -> dict[bytes, LevelSums]:
        """The sum of u over each side of the folds that have been read."""
        return {}

    def _lift(self, rows: np.ndarray, origin: np.ndarray) -> np.ndarray:
        return self.distances.lift(rows, origin)

    def _scan(
        self, rows: np.ndarray, weights: np.ndarray | None = None, outer: bool = False
    ) -> tuple[LevelSums, np.ndarray]:
        """Read the responses once, for their level sums and, if asked, Σ uuᵀ."""
        origin = self.distances.origin(rows)
        width = self.distances.width + 2
        sums = np.zeros((self.design.n_columns, width))
        products = np.zeros(())
        for block in blocks(len(rows), width):
            u = self._lift(rows[block], origin)
            weighted = u if weights is None else u * weights[block, None]
            self.design.add_level_sums(sums, rows[block], weighted)
            if outer:
                products = products + u.T @ weighted if block.start else u.T @ weighted
        return LevelSums(origin, sums), products

    def level_sums(self, rows: np.ndarray) -> LevelSums:
        """The level sums of `rows`; those of all stimuli are kept."""
        if not np.array_equal(rows, self.design.stimuli):
            return self._scan(rows)[0]
        if self._total is None:
            self._total = self._scan(rows)[0]
        return self._total

    def _cross(self, levels: LevelSums) -> np.ndarray:
        return self.design.pair_sums(dual(levels.sums), levels.sums).sum(axis=0) / 2

    def by_stimulus(
        self, rows: np.ndarray, weights: np.ndarray | None = None, squares: bool = False
    ) -> np.ndarray:
        if squares and len(rows) < self.distances.width:
            return super().by_stimulus(rows, weights, squares)
        if squares or weights is not None:
            levels, products = self._scan(rows, weights, outer=squares)
        else:
            levels = self.level_sums(rows)
        n_terms, duals = self.design.n_terms, dual(levels.sums)
        sums = np.empty((len(rows), n_terms + squares))
        for block in blocks(len(rows), self.distances.width + n_terms):
            u = self._lift(rows[block], levels.origin)
            sums[block, :n_terms] = self.design.row_sums(rows[block], u, duals)
            if squares:
                v = dual(u)
                sums[block, -1] = np.vecdot(v @ products, v)
        if self.offsets is not None:  # a stimulus is no longer at 0 from itself
            t = -2 * self.offsets[rows]
            own = np.column_stack([self.design.own(rows), t])
            sums -= t[:, None] * own[:, : sums.shape[1]]
        return sums if weights is None else sums * weights[:, None]

    def margins(
        self, sets: Sequence[np.ndarray], weights: np.ndarray | None = None
    ) -> list[np.ndarray]:
        stimuli = self.design.stimuli
        if weights is not None:
            return self._margins(sets, weights)
        # A fit on all stimuli follows most folds, and shares their reading of y.
        if self._whole_margins is None and sum(map(len, sets)) >= len(stimuli):
            *margins, self._whole_margins = self._margins([*sets, stimuli])
            return margins
        if self._whole_margins is not None and np.array_equal(sets[0], stimuli):
            return [self._whole_margins, *(self._margins(sets[1:]) if sets[1:] else ())]
        return self._margins(sets)

    def _margins(
        self, sets: Sequence[np.ndarray], weights: np.ndarray | None = None
    ) -> list[np.ndarray]:
        origin, totals = self.distances.origin(sets[0]), []
        for rows in sets:
            known = self._totals.get(digest(rows)) if weights is None else None
            if weights is None and np.array_equal(rows, self.design.stimuli):
                known = self.level_sums(rows)
            levels = known or self._scan(rows, weights)[0]
            totals.append(levels.around(origin)[0])
        duals, n_stimuli = dual(np.array(totals)), len(self.design.stimuli)
        used = np.flatnonzero(np.bincount(np.concatenate(sets), minlength=n_stimuli))
        margins = np.empty((n_stimuli, len(sets)))
        for block in blocks(len(used), 8 * self.distances.width):
            margins[used[block]] = self._lift(used[block], origin) @ duals.T
        w = 1 if weights is None else weights
        return [w * margins[rows, k] for k, rows in enumerate(sets)]

    def fitting_moments(self, rows: np.ndarray) -> Moments:
        return Moments(self.design.gram(rows), self._cross(self.level_sums(rows)))

    def _moments(
        self, rows: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[Moments, LevelSums]:
        if len(rows) >= self.distances.width:
            levels, products = self._scan(rows, weights, outer=True)
            square = _square(products)
        else:  # stimuli by stimuli is smaller than units by units
            levels, _ = self._scan(rows, weights)
            w = np.ones(len(rows)) if weights is None else weights
            square = sum(self._map_tiles(lambda t, a, b: w[a] @ t**2 @ w[b], rows))
        gram = self.design.gram(rows, weights)
        return Moments(gram, self._cross(levels), square), levels

    def moments(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Moments:
        return self._moments(rows, weights)[0]

    def _split_partition(
        self, rows: np.ndarray, splits: Sequence[Split]
    ) -> list[tuple[Moments, Moments]]:
        # Level sums add up, so one reading of each test set serves every fold.
        tests = [test for _, test in splits]
        scans = list(thread_map(self._moments, tests, self.n_jobs))
        levels = [sums for _, sums in scans]
        result = []
        for k, (train, test) in enumerate(splits):
            rest = reduce(LevelSums.__add__, levels[:k] + levels[k + 1 :])
            training = Moments(self.design.gram(train), self._cross(rest))
            result.append((training, scans[k][0]))
            for side, sums in ((train, rest), (test, levels[k])):
                # The first column of the basis is the constant.
                self._totals[digest(side)] = LevelSums(
                    sums.origin, sums.sums[:1].copy()
                )
        if self._total is None and np.array_equal(rows, self.design.stimuli):
            self._total = rest + levels[-1]
        return result


class ShiftedPairs(ClosedFormPairs):
    """Closed forms with offsets, which only the unweighted `by_stimulus` has."""

    offsets: np.ndarray
    fitting_moments, moments = Pairs.fitting_moments, Pairs.moments
    margins = Pairs.margins

    def _lift(self, rows: np.ndarray, origin: np.ndarray) -> np.ndarray:
        lifted = super()._lift(rows, origin)
        lifted[:, -1] -= self.offsets[rows]
        return lifted


def _square(products: np.ndarray) -> float:
    """Σ t² over the pairs, from Σ uuᵀ."""
    yy, (y, qy) = products[:-2, :-2], products[-2:, :-2]
    (count, q), (_, qq) = products[-2:, -2:]
    return count * qq + q**2 + 2 * np.vecdot(yy, yy).sum() - 4 * qy @ y
