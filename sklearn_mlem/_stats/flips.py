"""The sign-flip test: does a feature shift the responses, given the other features?

Its statistic is T(s) = sᵀAs / sᵀBs, where s holds a sign for each case. A is linear in
K, the inner products of the responses, and B in the variances of their noise. There
are two routes to those forms, and `_judge` is the one test on them. A large layer is
summed over pieces K = Σ left rightᵀ, so nothing of stimuli by stimuli is formed. Many
small ones share tables of what each unit and each variance adds to every flip.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from .._pairs.blocks import BLOCK_SIZE, blocks, tile_side
from .._pairs.distances import Distances, Euclidean
from .._pairs.moments import NEGLIGIBLE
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
        found[evidence.question.key].append(_judge(evidence, design.exhaustive))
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
    kept = floors <= np.maximum(floors.min(axis=0), 0.025)
    lowest = (p.min(axis=0, where=kept, initial=1) for p in (pvalues, floors))
    pvalue, floor = (np.minimum(1, kept.sum(axis=0) * p) for p in lowest)
    largest = statistics.max(axis=0, where=kept[..., None], initial=-np.inf)
    return Flipped(pvalue, floor, largest)


class Question:
    """One contrast, in the coordinates of the observations."""

    def __init__(self, design: FlipDesign, block: Block, contrast: Contrast) -> None:
        self.key, self.block = contrast.key, block
        self.signs = design.signs[:, block.cases]
        self.nuisance = block.basis @ contrast.nuisance
        self.tested = block.basis @ contrast.tested
        self.shares = np.vecdot(self.tested, self.tested)
        counted = np.add.reduceat(self.shares, block.starts) > 1e-12
        self.floor = lowest_pvalue(np.count_nonzero(counted))


class Evidence(Protocol):
    """What some layers say to a question. Every array has a first axis for them."""

    residuals: np.ndarray  # the diagonal of R K R, where R projects the nuisance out
    rounding: np.ndarray  # the size of one that is mere rounding error

    @property
    def question(self) -> Question: ...

    def implied(self, variances: np.ndarray) -> np.ndarray:
        """The diagonal of R diag(v) R."""

    def flipped(self, variances: np.ndarray) -> tuple[np.ndarray, ...]:
        """sᵀAs and sᵀBs for every flip, and the trace of B."""

    def forms(self, layer: int, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrices A and B of one layer."""


def _judge(evidence: Evidence, exhaustive: bool) -> Flipped:
    """Each layer's p-value, and the standardised T of every flip."""
    question, variances = evidence.question, _variances(evidence)
    above, below, traces = evidence.flipped(variances)
    shares = question.shares / question.shares.sum()
    left = abs(evidence.residuals) @ shares > evidence.rounding
    # A flip can turn the feature into a nuisance, which leaves 0 / 0.
    defined = below > 1e-9 * traces[:, None]
    defined &= (left & defined[:, 0])[:, None]

    ratios = np.divide(above, below, out=np.zeros_like(above), where=defined)
    observed, largest = ratios[:, 0].copy(), abs(ratios).max(axis=1)
    counts = np.maximum(defined.sum(axis=1), 1)
    ratios -= (ratios.sum(axis=1) / counts)[:, None]
    ratios *= defined
    spread = np.sqrt(np.vecdot(ratios, ratios) / counts)
    varies = spread > 1e-9 * largest
    ratios *= (1 / np.where(varies, spread, np.inf))[:, None]
    reaching = ((ratios >= ratios[:, :1] - 1e-7) & defined).sum(axis=1)
    pvalues = np.where(varies, reaching / counts, 1)
    for k in np.flatnonzero(varies & (reaching <= MAX_RARE_FLIPS) & (not exhaustive)):
        a, b = evidence.forms(int(k), variances[k])
        pvalues[k] = pearson_tail(a - observed[k] * b)
    floors = np.where(left, question.floor, 1)
    return Flipped(np.maximum(pvalues, floors), floors, ratios)


def _variances(evidence: Evidence) -> np.ndarray:
    """The v for which R diag(v) R has the diagonal of R K R.

    The first guess lends each observation some of the others' noise, and with many
    units that small bias is significant. Each step multiplies it by the leverage.
    """
    question, rounding = evidence.question, evidence.rounding[:, None]
    leverages = np.vecdot(question.nuisance, question.nuisance)
    slack = 1 - question.block.centring - leverages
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


def _summed(design: FlipDesign, pairs: Pairs) -> Iterator[Evidence]:
    for sums in _sum(design.blocks, pairs.distances, pairs.target):
        for contrast, raw in zip(sums.block.contrasts, sums.raw, strict=True):
            question = Question(design, sums.block, contrast)
            yield _Summed(question, sums.diagonal, sums.times @ contrast.nuisance, raw)


class _Summed:
    """The evidence of one layer, from K's `diagonal`, K `times` the nuisance, H ∘ K."""

    def __init__(
        self,
        question: Question,
        diagonal: np.ndarray,
        times: np.ndarray,
        raw: np.ndarray,
    ) -> None:
        self.question = question
        self.residuals = _diagonal(question.nuisance, diagonal, times)[None]
        self.rounding = NEGLIGIBLE * abs(diagonal).mean(keepdims=True)
        self._outer = question.block.by_case(question.tested, question.nuisance)
        self._a = self._projected(raw, times)

    def _projected(self, raw: np.ndarray, times: np.ndarray) -> np.ndarray:
        """H ∘ (R K R) by cases. With R = I − NNᵀ, it needs only H ∘ K and K N."""
        question, outer = self.question, self._outer
        inner = question.block.by_case(question.tested, times)
        inner -= outer @ (question.nuisance.T @ times / 2)
        half = inner.reshape(len(raw), -1) @ outer.reshape(len(raw), -1).T
        return (raw + raw.T) / 2 - half - half.T

    def implied(self, variances: np.ndarray) -> np.ndarray:
        block, nuisance = self.question.block, self.question.nuisance
        return _diagonal(nuisance, *block.noise(variances[0], nuisance))[None]

    def flipped(self, variances: np.ndarray) -> tuple[np.ndarray, ...]:
        (a, b), signs = self.forms(0, variances[0]), self.question.signs
        found = np.vecdot(signs @ a, signs), np.vecdot(signs @ b, signs), b.trace()
        return tuple(values[None] for values in found)

    def forms(self, layer: int, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        question = self.question
        own = np.add.reduceat(variances * question.shares, question.block.starts)
        times = variances[:, None] * question.nuisance
        return self._a, self._projected(np.diag(own), times)


def _diagonal(basis: np.ndarray, diagonal: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The diagonal of R K R, from K's and K `basis`, where R projects that out."""
    halves = basis @ (basis.T @ times / 2)
    halves -= times
    return diagonal + 2 * np.einsum("ij,ij->i", halves, basis)


# The route of many small layers. With G the map from the observations to the cases'
# scores, A sums the outer products of G y over a sphere's units, and B those of G's own
# columns, weighted by the variances.


class _Tables(Question):
    """A question, with what each observation's variance adds to each sum."""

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
        y = block.observe(spheres.columns[block.rows])
        for question in block.tables:
            yield _Tabulated(question, spheres, y)


class _Tabulated:
    """The evidence of spheres, from the observations `y` of their columns."""

    def __init__(self, question: _Tables, spheres: Spheres, y: np.ndarray) -> None:
        self.question, self._spheres = question, spheres
        self.rounding = NEGLIGIBLE * (spheres.members @ (y**2).mean(axis=0))
        y = y - question.nuisance @ (question.nuisance.T @ y)
        self.residuals = spheres.members @ (y**2).T
        self._scores = question.block.by_case(question.tested, y)

    def implied(self, variances: np.ndarray) -> np.ndarray:
        return variances @ self.question.spill

    def flipped(self, variances: np.ndarray) -> tuple[np.ndarray, ...]:
        question, spheres, scores = self.question, self._spheres, self._scores
        if question.products is None:
            above = np.empty((len(spheres), len(question.signs)))
            for flips in blocks(len(question.signs), scores.shape[2]):
                squares = _flipped_squares(scores, question.signs[flips])
                above[:, flips] = spheres.members @ squares
        else:
            grams = _grams(scores, spheres.index)
            above = grams[:, *question.pairs] @ question.products
        return above, variances @ question.below, variances @ question.traces

    def forms(self, layer: int, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = self._scores[..., self._spheres.index[layer]], self.question.map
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
