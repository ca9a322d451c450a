"""The sign-flip test: does a feature shift the responses, given the other features?

With K the inner products of the responses, all that is needed is linear in K. It is
summed over pieces K = Σ left rightᵀ, so nothing of stimuli by stimuli is formed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from .._pairs.blocks import BLOCK_SIZE, blocks, tile_side
from .._pairs.distances import Distances, Euclidean
from .._pairs.moments import NEGLIGIBLE
from .._pairs.targets import Power, Target
from .flip_design import Block, Contrast, FlipDesign

# A p-value that rests on so few flips is taken from a fitted tail instead.
MAX_RARE_FLIPS = 3
# The variances are refined until about this share of their bias is left.
BIAS_LEFT = 3e-3
MAX_REFINEMENTS = 8


class Flipped(NamedTuple):
    """The outcome for each set of features; NaN where there is nothing to flip."""

    pvalues: np.ndarray
    statistics: np.ndarray  # (n_sets, n_flips), standardised; the observed one first


class Sums:
    """What a block needs of K: its diagonal, K times the basis, and H ∘ K by cases."""

    def __init__(self, block: Block) -> None:
        self.block = block
        bases = [contrast.tested for contrast in block.contrasts]
        self._tested = block.basis @ np.hstack(bases)
        self._edges = np.cumsum([basis.shape[1] for basis in bases])[:-1]
        self.width = len(block.cases) * self._tested.shape[1]
        self.diagonal = np.zeros(len(block.basis))
        self.times = np.zeros(block.basis.shape)
        self.raw = np.zeros((len(bases), len(block.cases), len(block.cases)))

    def _scores(self, y: np.ndarray) -> list[np.ndarray]:
        parts = np.split(self.block.by_case(self._tested, y), self._edges, axis=1)
        return [part.reshape(len(part), -1) for part in parts]

    def add(self, left: np.ndarray, right: np.ndarray | None = None) -> None:
        """Add left rightᵀ to K, or left leftᵀ. Their rows are the block's."""
        left = self.block.observe(left)
        other = left if right is None else self.block.observe(right)
        self.diagonal += np.vecdot(left, other)
        self.times += left @ (other.T @ self.block.basis)
        scores = self._scores(left)
        others = scores if right is None else self._scores(other)
        for raw, a, b in zip(self.raw, scores, others, strict=True):
            raw += a @ b.T


def lowest_pvalue(n_cases: int | np.integer) -> float:
    """The chance of the observed signs, or of their opposite, among all flips."""
    return 2.0 ** (1 - int(n_cases))


def flip_test(design: FlipDesign, distances: Distances, target: Target) -> Flipped:
    """Test each of the design's sets of features."""
    found: list[list[tuple[float, float, np.ndarray]]]
    found = [[] for _ in range(design.n_sets)]
    for sums in _sum(design.blocks, distances, target):
        signs = design.signs[:, sums.block.cases]
        for contrast, raw in zip(sums.block.contrasts, sums.raw, strict=True):
            a, b, floor = quadratic_forms(sums, contrast, raw)
            pvalue, statistics = _judge(a, b, signs, design.exhaustive)
            found[contrast.key].append((floor, max(pvalue, floor), statistics))
    pvalues = np.full(design.n_sets, np.nan)
    statistics = np.full((design.n_sets, len(design.signs)), np.nan)
    for key, ways in enumerate(found):
        if ways:
            # A second way with too few cases would only halve the level.
            lowest = min(floor for floor, *_ in ways)
            ways = [way for way in ways if way[0] <= max(lowest, 0.025)]
            pvalues[key] = min(1, len(ways) * min(way[1] for way in ways))
            statistics[key] = np.max([way[2] for way in ways], axis=0)
    return Flipped(pvalues, statistics)


def _sum(parts: list[Block], distances: Distances, target: Target) -> Iterator[Sums]:
    if isinstance(distances, Euclidean):
        if distances.width <= 2 * len(distances.y):
            for sums in map(Sums, parts):
                rows = sums.block.rows
                for units in _pieces(distances.width, max(len(rows), sums.width)):
                    sums.add(distances.columns(rows, units))
                yield sums
            return
        target = Power(2 // distances.power)  # the stimuli are fewer than the units
    if not parts:
        return
    # Centring turns -t / 2 into K, and each piece of t serves every block.
    every, rows = list(map(Sums, parts)), np.unique(np.hstack([p.rows for p in parts]))
    side = tile_side(1, distances.width)
    for piece in _pieces(len(rows), max(len(rows), *(s.width for s in every)), side):
        tiles = (
            distances.tile(rows[k : k + side], rows[piece])
            for k in range(0, len(rows), side)
        )
        t = target.apply(np.vstack(list(tiles)))
        for sums in every:
            own = sums.block.rows
            sides = t[np.searchsorted(rows, own)] / -2, own[:, None] == rows[piece]
            sums.add(*(side - side.mean(axis=0) for side in sides))
    yield from every


def _pieces(n_columns: int, height: int, most: int = BLOCK_SIZE) -> list[slice]:
    # Under 16 columns, a piece would not fill the lines of the processor's cache.
    return blocks(n_columns, min(max(height, BLOCK_SIZE // most), BLOCK_SIZE // 16))


def quadratic_forms(
    sums: Sums, contrast: Contrast, raw: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The matrices A and B of the cases, and the lowest p that they can give."""
    block = sums.block
    nuisance, tested = block.basis @ contrast.nuisance, block.basis @ contrast.tested
    times, shares = sums.times @ contrast.nuisance, np.vecdot(tested, tested)
    residuals = _diagonal(nuisance, sums.diagonal, times)
    rounding = NEGLIGIBLE * abs(sums.diagonal).mean()
    if abs(residuals) @ shares <= rounding * shares.sum():
        return np.zeros_like(raw), np.eye(len(raw)), 1.0
    variances = _variances(block, nuisance, residuals, rounding)

    def projected(raw: np.ndarray, times: np.ndarray) -> np.ndarray:
        """H ∘ (R K R) by cases, from H ∘ K and from K times the nuisance."""
        inner = block.by_case(tested, times)
        inner -= outer @ (nuisance.T @ times / 2)
        half = inner.reshape(len(raw), -1) @ outer.reshape(len(raw), -1).T
        return (raw + raw.T) / 2 - half - half.T

    outer = block.by_case(tested, nuisance)
    own = np.diag(np.add.reduceat(variances * shares, block.starts))
    n_cases = np.count_nonzero(np.add.reduceat(shares, block.starts) > 1e-12)
    a, b = projected(raw, times), projected(own, variances[:, None] * nuisance)
    return a, b, lowest_pvalue(n_cases)


def _diagonal(basis: np.ndarray, diagonal: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The diagonal of R K R, from K's and K `basis`, where R projects that out."""
    halves = basis @ (basis.T @ times / 2)
    halves -= times
    return diagonal + 2 * np.einsum("ij,ij->i", halves, basis)


def _variances(
    block: Block, nuisance: np.ndarray, residuals: np.ndarray, rounding: float
) -> np.ndarray:
    """The v for which R diag(v) R has the diagonal of R K R, the `residuals`.

    The first guess lends each observation some of the others' noise, and with many
    units that small bias is significant. Each step multiplies it by the leverage.
    """
    leverages = np.vecdot(nuisance, nuisance)
    slack = 1 - block.centring - leverages
    free = slack > 1e-9
    if (residuals[free] < -rounding).any():  # the distances are not Euclidean
        return np.ones(len(residuals))
    residuals = np.maximum(residuals, rounding) * free
    variances, bias = residuals / np.where(free, slack, 1), 1.0
    for _ in range(MAX_REFINEMENTS):
        if (bias := bias * leverages[free].max()) < BIAS_LEFT:
            break
        implied = _diagonal(nuisance, *block.noise(variances, nuisance))
        variances *= residuals / np.where(implied > 0, implied, np.inf)
    return variances


def _judge(
    a: np.ndarray, b: np.ndarray, signs: np.ndarray, exhaustive: bool
) -> tuple[float, np.ndarray]:
    """The p-value of T = sᵀAs / sᵀBs, and the standardised T of every flip."""
    above, below = np.vecdot(signs @ a, signs), np.vecdot(signs @ b, signs)
    # A flip can turn the feature into a nuisance, which leaves 0 / 0.
    defined = below > 1e-9 * b.trace()
    ratios, statistics = above[defined] / below[defined], np.zeros(len(signs))
    if not defined[0] or ratios.std() <= 1e-9 * abs(ratios).max():
        return 1.0, statistics
    statistics[defined] = (ratios - ratios.mean()) / ratios.std()
    n_reaching = np.count_nonzero(statistics[defined] >= statistics[0] - 1e-7)
    if exhaustive or n_reaching > MAX_RARE_FLIPS:
        return n_reaching / len(ratios), statistics
    return float(pearson_tail(a - ratios[0] * b)), statistics


def pearson_tail(c: np.ndarray) -> np.ndarray:
    """The chance that sᵀCs ≥ 0, from its first three moments (Winkler et al. 2016)."""
    mean = np.trace(c, axis1=-2, axis2=-1)
    c = c * (1 - np.eye(c.shape[-1]))
    spread = np.sqrt(2 * (c**2).sum(axis=(-2, -1)))
    c /= spread[..., None, None]
    # A tail that is lighter than the normal one is not trusted.
    skewness = np.maximum(8 * (c @ c * c).sum(axis=(-2, -1)), 1e-2)
    shape = 4 / skewness**2
    return special.gammaincc(
        shape, np.maximum(shape - np.sqrt(shape) * mean / spread, 0)
    )
