"""Moments of the squared Euclidean distance, in a time linear in the stimuli.

With u = (y, 1, |y|²), the target is an inner product, t_ij = dual(u_i) · u_j. So
Σ zt needs only the sums of u per level, and Σ t² only Σ uuᵀ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from .blocks import blocks, thread_map
from .design import Design
from .distances import Distances, Euclidean, dual
from .factored import FactoredDesign, make_design
from .moments import Moments
from .pairs import Pairs, Split
from .targets import Power, Target


def make_pairs(
    design: Design, distances: Distances, target: Target, n_jobs: int | None = None
) -> Pairs:
    """The fastest way to the moments of this target."""
    if distances.usable is not None:
        design = make_design(design.features, design.interactions, distances.usable)
    closed = (
        isinstance(design, FactoredDesign)
        and isinstance(distances, Euclidean)
        and target == Power(2 // distances.power)
    )
    return (ClosedFormPairs if closed else Pairs)(design, distances, target, n_jobs)


@dataclass(frozen=True)
class LevelSums:
    """The sums of u over the stimuli of each level, with y counted from `origin`."""

    origin: np.ndarray
    sums: np.ndarray

    def __add__(self, other: "LevelSums") -> "LevelSums":
        shift = other.origin - self.origin
        y, count = other.sums[:, :-2], other.sums[:, -2]
        sums = self.sums + other.sums
        sums[:, :-2] += np.outer(count, shift)
        sums[:, -1] += 2 * y @ shift + count * (shift @ shift)
        return LevelSums(self.origin, sums)


class ClosedFormPairs(Pairs):
    """Pairs whose sums need no tile."""

    design: FactoredDesign
    distances: Euclidean
    _total: LevelSums | None = None

    def _scan(
        self, rows: np.ndarray, weights: np.ndarray | None = None, outer: bool = False
    ) -> tuple[LevelSums, np.ndarray]:
        """Read the responses once, for their level sums and, if asked, Σ uuᵀ."""
        origin = self.distances.origin(rows)
        width = self.distances.width + 2
        sums = np.zeros((self.design.n_columns, width))
        products = np.zeros(())
        for block in blocks(len(rows), width):
            u = self.distances.lift(rows[block], origin)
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

    def _cross_by_stimulus(self, rows: np.ndarray) -> np.ndarray:
        levels = self.level_sums(rows)
        sums = dual(levels.sums)
        cross = np.empty((len(rows), self.design.n_terms))
        for block in blocks(len(rows), self.distances.width + len(self.design.terms)):
            u = self.distances.lift(rows[block], levels.origin)
            cross[block] = self.design.row_sums(rows[block], u, sums)
        return cross

    def stimulus_squares(self) -> np.ndarray:
        rows = self.design.stimuli
        if len(rows) < self.distances.width:
            return super().stimulus_squares()
        levels, products = self._scan(rows, outer=True)
        squares = np.empty(len(rows))
        for block in blocks(len(rows), len(products)):
            v = dual(self.distances.lift(rows[block], levels.origin))
            squares[block] = np.vecdot(v @ products, v)
        return squares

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
        for k, (train, _) in enumerate(splits):
            rest = reduce(LevelSums.__add__, levels[:k] + levels[k + 1 :])
            training = Moments(self.design.gram(train), self._cross(rest))
            result.append((training, scans[k][0]))
        if self._total is None and np.array_equal(rows, self.design.stimuli):
            self._total = rest + levels[-1]
        return result


def _square(products: np.ndarray) -> float:
    """Σ t² over the pairs, from Σ uuᵀ."""
    yy, (y, qy) = products[:-2, :-2], products[-2:, :-2]
    (count, q), (_, qq) = products[-2:, -2:]
    return count * qq + q**2 + 2 * np.vecdot(yy, yy).sum() - 4 * qy @ y
