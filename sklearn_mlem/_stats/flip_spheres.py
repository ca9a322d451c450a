"""The sign-flip test of `flips.py`, for many spheres at once.

Both of its matrices are weighted sums of outer products. With G the map from the
observations to the cases' scores, A sums those of G y over a sphere's units, and B
those of G's own columns, weighted by the variances.
"""

import numpy as np

from .._pairs.blocks import blocks
from .._pairs.moments import NEGLIGIBLE
from .._pairs.spheres import Spheres
from .flip_design import Block, Contrast, FlipDesign
from .flips import (
    BIAS_LEFT,
    MAX_RARE_FLIPS,
    MAX_REFINEMENTS,
    Flipped,
    lowest_pvalue,
    pearson_tail,
)

# Up to this many cases, a sphere's A is smaller than its units' scores of every flip.
MAX_PAIRED_CASES = 32


class _Question:
    """All of one contrast that does not depend on the responses."""

    def __init__(self, design: FlipDesign, block: Block, contrast: Contrast) -> None:
        self.key, self._block = contrast.key, block
        self._exhaustive, self._signs = design.exhaustive, design.signs[:, block.cases]
        self._nuisance = nuisance = block.basis @ contrast.nuisance
        self._tested = block.basis @ contrast.tested
        self._shares = np.vecdot(self._tested, self._tested)
        counted = np.add.reduceat(self._shares, block.starts) > 1e-12
        self._floor = lowest_pvalue(np.count_nonzero(counted))

        projection = block.centre(np.eye(len(nuisance)) - nuisance @ nuisance.T)
        self._spill = projection**2  # from the variances to the diagonal that they give
        self._map = block.by_case(self._tested, projection)
        self._below = _flipped_squares(self._map, self._signs)
        self._traces = (self._map**2).sum(axis=(0, 1))
        self._products = None
        if len(block.cases) <= MAX_PAIRED_CASES:
            self._pairs = i, j = np.triu_indices(len(block.cases))
            self._products = (self._signs[:, i] * self._signs[:, j] * (1 + (i < j))).T

    def __call__(
        self, spheres: Spheres, y: np.ndarray, rounding: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each sphere's lowest possible p, its p, and the statistics of its flips."""
        y = y - self._nuisance @ (self._nuisance.T @ y)
        residuals = spheres.members @ (y**2).T
        scores = self._block.by_case(self._tested, y)
        variances = self._variances(residuals, rounding)
        if self._products is None:
            above = np.empty((len(spheres), len(self._signs)))
            for flips in blocks(len(self._signs), y.shape[1]):
                squares = _flipped_squares(scores, self._signs[flips])
                above[:, flips] = spheres.members @ squares
        else:
            above = _grams(scores, spheres.index)[:, *self._pairs] @ self._products
        below = variances @ self._below
        defined = below > 1e-9 * (variances @ self._traces)[:, None]
        left = residuals @ self._shares > rounding * self._shares.sum()
        defined &= (left & defined[:, 0])[:, None]

        ratios = np.divide(above, below, out=np.zeros_like(above), where=defined)
        observed, counts = ratios[:, 0].copy(), np.maximum(defined.sum(axis=1), 1)
        largest = ratios.max(axis=1)
        ratios -= (ratios.sum(axis=1) / counts)[:, None]
        ratios *= defined
        spread = np.sqrt(np.vecdot(ratios, ratios) / counts)
        varies = spread > 1e-9 * largest
        ratios *= (1 / np.where(varies, spread, np.inf))[:, None]
        reaching = ((ratios >= ratios[:, :1] - 1e-7) & defined).sum(axis=1)
        pvalues = np.where(varies, reaching / counts, 1)
        if not self._exhaustive:
            rare = np.flatnonzero(varies & (reaching <= MAX_RARE_FLIPS))
            flat = self._map.reshape(len(self._map), -1)
            for block in blocks(len(rare), flat.size):
                own = rare[block]
                weights = np.tile(variances[own], self._map.shape[1])[:, None]
                b = observed[own, None, None] * (flat * weights @ flat.T)
                pvalues[own] = pearson_tail(_grams(scores, spheres.index[own]) - b)
        floors = np.where(left, self._floor, 1)
        return floors, np.maximum(pvalues, floors), ratios

    def _variances(self, residuals: np.ndarray, rounding: np.ndarray) -> np.ndarray:
        """What `flips._variances` gives for each row of `residuals`."""
        leverages = np.vecdot(self._nuisance, self._nuisance)
        slack = 1 - self._block.centring - leverages
        free = slack > 1e-9
        residuals = np.maximum(residuals, rounding[:, None]) * free
        variances, bias = residuals / np.where(free, slack, 1), 1.0
        for _ in range(MAX_REFINEMENTS):
            if (bias := bias * leverages[free].max()) < BIAS_LEFT:
                break
            implied = variances @ self._spill
            variances *= residuals / np.where(implied > 0, implied, np.inf)
        return variances


def _flipped_squares(scores: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """|Σ s score|² over the cases, for each column of the scores and each flip."""
    total = np.zeros((scores.shape[2], len(signs)))
    for part in scores.swapaxes(0, 1):
        flipped = part.T @ signs.T
        total += np.square(flipped, out=flipped)
    return total


def _grams(scores: np.ndarray, index: np.ndarray) -> np.ndarray:
    """The matrix A of each sphere, whose columns of the scores are a row of `index`."""
    grams = np.zeros((len(index), len(scores), len(scores)))
    for part in scores.swapaxes(0, 1):
        own = np.ascontiguousarray(part.T)[index]
        grams += own.mT @ own
    return grams


class SphereFlips:
    """The tests of a design, in which every set of features has something to flip."""

    def __init__(self, design: FlipDesign) -> None:
        self._shape = design.n_sets, len(design.signs)
        self._blocks = [
            (block, [_Question(design, block, c) for c in block.contrasts])
            for block in design.blocks
        ]

    def __call__(self, spheres: Spheres) -> Flipped:
        """What `flip_test` gives, with a first axis for the spheres."""
        found: list[list[tuple[np.ndarray, ...]]] = [[] for _ in range(self._shape[0])]
        for block, questions in self._blocks:
            y = block.observe(spheres.columns[block.rows])
            rounding = NEGLIGIBLE * (spheres.members @ (y**2).mean(axis=0))
            for question in questions:
                found[question.key].append(question(spheres, y, rounding))
        pvalues = np.empty((len(spheres), self._shape[0]))
        statistics = np.empty((len(spheres), *self._shape))
        for key, ways in enumerate(found):
            if len(ways) == 1:
                _, pvalues[:, key], statistics[:, key] = ways[0]
                continue
            floors, each, flips = map(np.array, zip(*ways, strict=True))
            kept = floors <= np.maximum(floors.min(axis=0), 0.025)
            best = each.min(axis=0, where=kept, initial=1)
            pvalues[:, key] = np.minimum(1, kept.sum(axis=0) * best)
            statistics[:, key] = flips.max(0, where=kept[..., None], initial=-np.inf)
        return Flipped(pvalues, statistics)
