"""The sign-flip test: does a feature shift the responses, given the other features?

Its statistic is T(s) = sᵀAs / sᵀBs, where s holds a sign for each case. A is linear in
K, the inner products of the responses, and B in the variances of their noise. There
are two routes to those forms, and `_judge` is the one test on them. A large layer is
summed over pieces K = Σ left rightᵀ, so nothing of stimuli by stimuli is formed. Many
small ones share tables of what each unit and each variance adds to every flip.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg, special

from .._pairs.blocks import BLOCK_SIZE, blocks, tile_side
from .._pairs.distances import Distances, Euclidean, Precomputed
from .._pairs.pairs import Pairs
from .._pairs.stacks import Spheres
from .._pairs.targets import Power, Target
from .flip_design import Block, Contrast, FlipDesign

# A p-value that rests on so few flips is taken from a fitted tail instead.
MAX_RARE_FLIPS = 3
# The variances are refined until about this share of their bias is left.
BIAS_LEFT = 3e-3
MAX_REFINEMENTS = 8
# Up to this many cases, a sphere's A is smaller than its units' scores of every flip.
MAX_PAIRED_CASES = 32
# What is below this share of the responses' squares may be the rounding of float32.
ROUNDING = 1e-10
# The skewness of the residuals is estimated on about this many observations.
MAX_SKEWED_ROWS = 1024
N_FILLINGS = 30


class Flipped(NamedTuple):
    """The outcome by layer and set of features; NaN where there is nothing to flip."""

    pvalues: np.ndarray
    floors: np.ndarray  # the lowest p-values that any responses could have given
    statistics: np.ndarray  # with a last axis for the flips, the observed one first


def lowest_pvalue(n_cases: int | np.integer) -> float:
    """The chance of the observed signs, or of their opposite, among all flips."""
    return 2.0 ** (1 - int(n_cases))


def flip_test(design: FlipDesign, layers: Pairs | Spheres) -> Flipped:
    """Test each of the design's sets of features, in one layer or in many spheres."""
    found: list[list[Flipped]] = [[] for _ in range(design.n_sets)]
    if isinstance(layers, Spheres):
        shape, answers = (len(layers), design.n_sets), _tabulated(design, layers)
    else:
        shape, answers = (1, design.n_sets), _summed(design, layers)
    for evidence in answers:
        found[evidence.regression.key].append(_judge(evidence, design.exhaustive))
    pvalues, floors = np.full((2, *shape), np.nan)
    statistics = np.full((*shape, len(design.signs)), np.nan)
    for key, ways in enumerate(found):
        if ways:
            best = ways[0] if len(ways) == 1 else _best_of(ways)
            pvalues[:, key], floors[:, key], statistics[:, key] = best
    return Flipped(pvalues, floors, statistics)


def _best_of(ways: list[Flipped]) -> Flipped:
    """Bonferroni's rule, for a feature that is tested in several ways."""
    pvalues, floors, statistics = map(np.array, zip(*ways, strict=True))
    # A way with too few cases would only divide the level.
    kept = floors <= 0.025
    kept[floors[:, 0].argmin()] = True
    lowest = (p.min(axis=0, where=kept, initial=1) for p in (pvalues, floors))
    pvalue, floor = (np.minimum(1, kept.sum(axis=0) * p) for p in lowest)
    largest = statistics.max(axis=0, where=kept[..., None], initial=-np.inf)
    return Flipped(pvalue, floor, _standardise(largest, np.isfinite(largest))[1])


class Regression:
    """One contrast, in the coordinates of the observations."""

    def __init__(self, design: FlipDesign, block: Block, contrast: Contrast) -> None:
        self.key, self.block = contrast.key, block
        self.signs, self.seed = design.signs[:, block.cases], design.seed
        self.contrast, self.tested = contrast, block.basis @ contrast.tested
        self.shares = _dots(self.tested, self.tested)
        counted = np.add.reduceat(self.shares, block.starts) > 1e-12
        self.floor = lowest_pvalue(np.count_nonzero(counted))
        # The nuisance is most of the block's basis, so what it leaves is cheaper.
        self.rest = block.basis @ contrast.rest
        self.leverages = block.leverages - _dots(self.rest, self.rest)

    @cached_property
    def nuisance(self) -> np.ndarray:
        return self.block.basis @ self.contrast.nuisance


class Evidence(Protocol):
    """What some layers say to a regression. Every array has a first axis for them."""

    residuals: np.ndarray  # the diagonal of R K R, where R projects the nuisance out
    rounding: np.ndarray  # the size of one that is mere rounding error
    skewness: np.ndarray  # as `_skewness` defines it

    @property
    def regression(self) -> Regression: ...

    def implied(self, variances: np.ndarray) -> np.ndarray:
        """The diagonal of R diag(v) R."""

    def flipped(self, variances: np.ndarray) -> tuple[np.ndarray, ...]:
        """sᵀAs and sᵀBs for every flip, and the traces of A and of B."""

    def projected(self, layers: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """|wᵀRy|² in these layers, for each row w of the `weights`."""

    def forms(self, layer: int, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrices A and B of one layer."""


def _judge(evidence: Evidence, exhaustive: bool) -> Flipped:
    """Each layer's p-value, and the standardised T of every flip."""
    regression, variances = evidence.regression, _variances(evidence)
    above, below, scores, traces = evidence.flipped(variances)
    # Rounding is no evidence, but T is a ratio, which cannot tell it from a signal.
    left = scores > np.maximum(
        evidence.rounding * regression.shares.sum(), 1e-9 * traces
    )
    # A flip can turn the feature into a nuisance, which leaves 0 / 0.
    defined = below > 1e-9 * traces[:, None]
    defined &= (left & defined[:, 0])[:, None]
    ratios = np.divide(above, below, out=np.zeros_like(above), where=defined)
    observed = ratios[:, 0].copy()
    reaching, statistics = _standardise(ratios, defined)
    pvalues = np.where(reaching, reaching / np.maximum(defined.sum(axis=1), 1), 1)
    rare = (reaching > 0) & (reaching <= MAX_RARE_FLIPS) & (not exhaustive)
    for k in np.flatnonzero(rare).tolist():
        a, b = evidence.forms(k, variances[k])
        pvalues[k] = pearson_tail(a - observed[k] * b)

    # Flips need symmetric residuals. Skewness counts if it is beyond chance, and if the
    # feature has too few stimuli on one side for their sum to average it out.
    least = max(48 / len(regression.shares), 0.01 / np.sum(regression.shares**1.5) ** 2)
    if (skewed := np.flatnonzero(left & (evidence.skewness > least))).size:
        ratios = _permuted(evidence, skewed)
        reaching, statistics[skewed] = _standardise(ratios, np.isfinite(ratios))
        shares = np.where(reaching, reaching / ratios.shape[1], 1)
        pvalues[skewed] = np.maximum(pvalues[skewed], shares)
    floors = np.full(len(pvalues), regression.floor)
    return Flipped(np.maximum(pvalues, floors), floors, statistics)


def _standardise(ratios: np.ndarray, defined: np.ndarray) -> tuple[np.ndarray, ...]:
    """How many of each row's draws reach the first, and their z-scores, in place.

    Both are 0 for a row that does not vary.
    """
    counts, largest = np.maximum(defined.sum(axis=1), 1), abs(ratios).max(axis=1)
    ratios -= (ratios.sum(axis=1) / counts)[:, None]
    ratios *= defined
    spread = np.sqrt(np.vecdot(ratios, ratios) / counts)
    varies = spread > 1e-9 * largest
    ratios *= (1 / np.where(varies, spread, np.inf))[:, None]
    return varies * ((ratios >= ratios[:, :1] - 1e-7) & defined).sum(axis=1), ratios


def _skewness(second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """The skewness of an inner product of two residuals, from sums of squared moments.

    For one unit it is the square of that unit's skewness, and many units divide it by
    the root of their number. So it is large only where few units carry skewed noise.
    """
    return third / np.where(second > 0, second, np.inf) ** 1.5


def _unit_moments(block: Block, y: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The squares of each unit's second and third moments, given all the features.

    `inside` holds the coordinates of the observations `y` in the block's basis.
    """
    rows = slice(None, None, 1 + len(y) // MAX_SKEWED_ROWS)
    residuals = block.basis[rows] @ -inside
    residuals += y[rows]
    second = np.einsum("ij,ij->j", residuals, residuals) / len(residuals)
    third = np.einsum("ij,ij,ij->j", residuals, residuals, residuals) / len(residuals)
    third *= second > ROUNDING * (inside**2).sum(axis=0) / len(y)
    return np.array([second, third]) ** 2


def _permuted(evidence: Evidence, layers: np.ndarray) -> np.ndarray:
    """T when the feature is permuted within the cells, for as many draws as flips."""
    regression = evidence.regression
    rng = np.random.default_rng(regression.seed)
    cells, (n_rows, width) = regression.block.cells, regression.tested.shape
    ratios = np.empty((len(layers), len(regression.signs)))
    for draws in blocks(len(regression.signs), n_rows * width):
        order = (cells + rng.random((draws.stop - draws.start, n_rows))).argsort()
        if not draws.start:
            order[0] = np.arange(n_rows)
        weights = regression.tested[order].mT.reshape(-1, n_rows)
        # Part of a permuted feature falls into the nuisance, and explains nothing.
        below = 1 - ((weights @ regression.nuisance) ** 2).sum(axis=1)
        above = evidence.projected(layers, weights).reshape(len(layers), -1, width)
        ratios[:, draws] = above.sum(axis=2) / (
            below.reshape(-1, width).sum(axis=1) + 1e-9
        )
    return ratios


def _variances(evidence: Evidence) -> np.ndarray:
    """The v for which R diag(v) R has the diagonal of R K R.

    The first guess lends each observation some of the others' noise, and with many
    units that small bias is significant. Each step multiplies it by the leverage.
    """
    regression, rounding = evidence.regression, evidence.rounding[:, None]
    leverages = regression.leverages
    slack = 1 - regression.block.centring - leverages
    free = slack > 1e-9
    residuals = np.maximum(evidence.residuals, rounding) * free
    variances, bias = residuals / np.where(free, slack, 1), 1.0
    for _ in range(MAX_REFINEMENTS):
        if (bias := bias * leverages[free].max()) < BIAS_LEFT:
            break
        implied = evidence.implied(variances)
        variances *= residuals / np.where(implied > 0, implied, np.inf)
    # Distances that are not Euclidean can give a negative square, and so no variance.
    variances[(evidence.residuals[:, free] < -rounding).any(axis=1)] = 1
    return variances


def pearson_tail(c: np.ndarray) -> float:
    """The chance that sᵀCs ≥ 0, from its first three moments (Winkler et al. 2016)."""
    mean, c = c.trace(), c - np.diag(c.diagonal())
    spread = np.sqrt(2 * (c**2).sum())
    c /= spread
    # A tail that is lighter than the normal one is not trusted.
    shape = 4 / max(8 * (c @ c * c).sum(), 1e-2) ** 2
    return special.gammaincc(shape, max(shape - np.sqrt(shape) * mean / spread, 0))


def filled(pairs: Pairs, regressors: np.ndarray) -> Pairs:
    """The pairs of a matrix, with each masked one as the `regressors` predict it.

    That pair is then no evidence either way. The diagonal is filled in too on the way,
    because its zeros lack the noise that every other entry has.
    """
    rows = pairs.design.stimuli
    t = pairs.target.apply(pairs.distances.tile(rows, rows))
    np.fill_diagonal(t, np.nan)
    i, j = np.nonzero(np.isnan(t))
    t[i, j] = np.nanmean(t)
    basis = linalg.orth(np.column_stack([np.ones(len(t)), regressors]), 1e-7)
    for _ in range(N_FILLINGS):
        half = t @ basis
        half -= basis @ (basis.T @ half / 2)  # t - R t R is half Bᵀ plus its transpose
        t[i, j] = np.vecdot(half[i], basis[j]) + np.vecdot(basis[i], half[j])
    np.fill_diagonal(t, 0)
    return Pairs(pairs.design, Precomputed(t), Power(1))


# The route of one large layer.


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
        self.size = 0.0  # the mean square of a response, before any centring
        self.moments = np.zeros(2)  # the sum of the `_unit_moments`

    def _scores(self, y: np.ndarray) -> list[np.ndarray]:
        parts = np.split(self.block.by_case(self._tested, y), self._edges, axis=1)
        return [part.reshape(len(part), -1) for part in parts]

    def add(self, left: np.ndarray, right: np.ndarray | None = None) -> None:
        """Add left rightᵀ to K, or left leftᵀ. Their rows are the block's."""
        self.size += np.einsum("ij,ij->", left, left if right is None else right) / len(
            left
        )
        left = self.block.observe(left)
        other = left if right is None else self.block.observe(right)
        inside = self.block.basis.T @ other
        if right is None:
            self.moments += _unit_moments(self.block, left, inside).sum(axis=1)
        self.diagonal += np.vecdot(left, other)
        self.times += left @ inside.T
        scores = self._scores(left)
        others = scores if right is None else self._scores(other)
        for raw, a, b in zip(self.raw, scores, others, strict=True):
            raw += a @ b.T


def _sum(parts: list[Block], distances: Distances, target: Target) -> Iterator[Sums]:
    if isinstance(distances, Euclidean):
        if distances.width <= 2 * len(distances.y):
            for sums in map(Sums, parts):
                for columns in _columns(distances, sums.block, sums.width):
                    sums.add(columns)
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
    for sums in every:
        block = sums.block
        for y in map(block.observe, _columns(distances, block)):
            sums.moments += _unit_moments(block, y, block.basis.T @ y).sum(axis=1)
        yield sums


def _columns(
    distances: Distances, block: Block, height: int = 0
) -> Iterator[np.ndarray]:
    """The responses to a block's stimuli, some units at a time, if they are known."""
    if isinstance(distances, Euclidean):
        for units in _pieces(distances.width, max(len(block.rows), height)):
            yield distances.columns(block.rows, units)


def _pieces(n_columns: int, height: int, most: int = BLOCK_SIZE) -> list[slice]:
    # Under 16 columns, a piece would not fill the lines of the processor's cache.
    return blocks(n_columns, min(max(height, BLOCK_SIZE // most), BLOCK_SIZE // 16))


def _summed(design: FlipDesign, pairs: Pairs) -> Iterator[Evidence]:
    distances = pairs.distances.raw or pairs.distances
    for sums in _sum(design.blocks, distances, pairs.target):
        noise = _Residuals(sums.block.basis, sums.diagonal, sums.times)
        for contrast, raw in zip(sums.block.contrasts, sums.raw, strict=True):
            regression = Regression(design, sums.block, contrast)
            yield _Summed(regression, sums, noise, raw, distances)


class _Residuals:
    """The diagonal of R K R for any nuisance within a basis, from K times the basis."""

    def __init__(
        self, basis: np.ndarray, diagonal: np.ndarray, times: np.ndarray
    ) -> None:
        self.inside = basis.T @ times
        # What the whole basis leaves of K B and of the diagonal serves all contrasts.
        mixed = basis @ -self.inside
        mixed += times
        self._mixed = mixed
        self._least = diagonal - _dots(mixed, basis) - _dots(times, basis)

    def diagonal(self, regression: Regression) -> np.ndarray:
        """R adds the regression's `rest` back to what the whole basis leaves."""
        axes, rest = regression.contrast.rest, regression.rest
        added = 2 * (self._mixed @ axes) + rest @ (axes.T @ self.inside @ axes)
        return self._least + _dots(rest, added)


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The inner product of each row. On short rows, this beats `np.vecdot`."""
    return np.einsum("ij,ij->i", a, b)


class _Summed:
    """The evidence of one layer, from its block's `sums` and its own H ∘ K, `raw`."""

    def __init__(
        self,
        regression: Regression,
        sums: Sums,
        noise: _Residuals,
        raw: np.ndarray,
        distances: Distances,
    ) -> None:
        self.regression, self._distances, block = regression, distances, sums.block
        self.residuals = noise.diagonal(regression)[None]
        self.rounding = np.array([ROUNDING * abs(sums.size)])
        self.skewness = _skewness(*sums.moments[:, None])
        nuisance = regression.contrast.nuisance
        outer = block.by_case(regression.tested, block.basis)
        self._outer = outer @ (nuisance @ nuisance.T)
        inner = block.by_case(regression.tested, sums.times)
        self._a = self._residual_form(raw, inner, noise.inside)

    def _residual_form(
        self, raw: np.ndarray, inner: np.ndarray, inside: np.ndarray
    ) -> np.ndarray:
        """H ∘ (R K R) by cases, from H ∘ K and from K B, where B is the block's basis.

        `inner` holds the scores of K B, and `inside` is Bᵀ K B.
        """
        inner = (inner - self._outer @ inside / 2).reshape(len(raw), -1)
        half = inner @ self._outer.reshape(len(raw), -1).T
        return (raw + raw.T) / 2 - half - half.T

    def implied(self, variances: np.ndarray) -> np.ndarray:
        block = self.regression.block
        noise = _Residuals(block.basis, *block.noise(variances[0]))
        return noise.diagonal(self.regression)[None]

    def flipped(self, variances: np.ndarray) -> tuple[np.ndarray, ...]:
        (a, b), signs = self.forms(0, variances[0]), self.regression.signs
        above, below = np.vecdot(signs @ a, signs), np.vecdot(signs @ b, signs)
        return above[None], below[None], abs(a).trace()[None], b.trace()[None]

    def projected(self, layers: np.ndarray, weights: np.ndarray) -> np.ndarray:
        block, nuisance = self.regression.block, self.regression.nuisance
        weights = weights - weights @ nuisance @ nuisance.T
        pieces = map(block.observe, _columns(self._distances, block, len(weights)))
        return np.sum([((weights @ y) ** 2).sum(axis=1) for y in pieces], axis=0)[None]

    def forms(self, layer: int, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        regression, block = self.regression, self.regression.block
        own = np.add.reduceat(variances * regression.shares, block.starts)
        inner = block.by_case(variances[:, None] * regression.tested, block.basis)
        scaled = np.sqrt(variances)[:, None] * block.basis
        return self._a, self._residual_form(np.diag(own), inner, scaled.T @ scaled)


# The route of many small layers. With G the map from the observations to the cases'
# scores, A sums the outer products of G y over a sphere's units, and B those of G's own
# columns, weighted by the variances.


class _Tables(Regression):
    """A regression, with what each observation's variance adds to each sum."""

    def __init__(self, design: FlipDesign, block: Block, contrast: Contrast) -> None:
        super().__init__(design, block, contrast)
        nuisance, signs = self.nuisance, self.signs
        projection = block.centre(np.eye(len(nuisance)) - nuisance @ nuisance.T)
        self.spill, self.map = projection**2, block.by_case(self.tested, projection)
        self.below = _flipped_squares(self.map, signs)
        self.traces = (self.map**2).sum(axis=(0, 1))
        self.products = None
        if len(block.cases) <= MAX_PAIRED_CASES:
            self.pairs = i, j = np.triu_indices(len(block.cases))
            self.products = (signs[:, i] * signs[:, j] * (1 + (i < j))).T


def _tabulated(design: FlipDesign, spheres: Spheres) -> Iterator[Evidence]:
    for block in design.blocks:
        if not block.tables:
            block.tables = [_Tables(design, block, c) for c in block.contrasts]
        columns = spheres.columns[block.rows]
        y = block.observe(columns)
        sizes = spheres.members @ ((columns - columns[0]) ** 2).mean(axis=0)
        moments = spheres.members @ _unit_moments(block, y, block.basis.T @ y).T
        for regression in block.tables:
            yield _Tabulated(regression, spheres, y, sizes, _skewness(*moments.T))


class _Tabulated:
    """The evidence of spheres, from the observations `y` of their columns."""

    def __init__(
        self,
        regression: _Tables,
        spheres: Spheres,
        y: np.ndarray,
        sizes: np.ndarray,
        skewness: np.ndarray,
    ) -> None:
        self.regression, self._spheres = regression, spheres
        self.rounding, self.skewness = ROUNDING * sizes, skewness
        self._y = y = y - regression.nuisance @ (regression.nuisance.T @ y)
        self.residuals = spheres.members @ (y**2).T
        self._scores = regression.block.by_case(regression.tested, y)

    def projected(self, layers: np.ndarray, weights: np.ndarray) -> np.ndarray:
        members = self._spheres.members[layers]
        units = np.unique(members.indices)
        return members[:, units] @ ((weights @ self._y[:, units]) ** 2).T

    def implied(self, variances: np.ndarray) -> np.ndarray:
        return variances @ self.regression.spill

    def flipped(self, variances: np.ndarray) -> tuple[np.ndarray, ...]:
        regression, spheres, scores = self.regression, self._spheres, self._scores
        if regression.products is None:
            above = np.empty((len(spheres), len(regression.signs)))
            for flips in blocks(len(regression.signs), scores.shape[2]):
                squares = _flipped_squares(scores, regression.signs[flips])
                above[:, flips] = spheres.members @ squares
        else:
            grams = _grams(scores, spheres.index)
            above = grams[:, *regression.pairs] @ regression.products
        traces = spheres.members @ (scores**2).sum(axis=(0, 1))
        return (
            above,
            variances @ regression.below,
            traces,
            variances @ regression.traces,
        )

    def forms(self, layer: int, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = self._scores[..., self._spheres.index[layer]], self.regression.map
        a, g = (part.reshape(len(part), -1) for part in own)
        return a @ a.T, g * np.tile(variances, self._scores.shape[1]) @ g.T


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
