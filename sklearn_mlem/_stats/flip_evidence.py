"""What responses say to a sign-flip test: the forms A and B of its statistic.

A is linear in K, the inner products of the responses, and B in the variances of their
noise. A large layer is summed over pieces K = Σ left rightᵀ, so nothing of stimuli by
stimuli is formed. Many small ones share tables of what each unit and each variance adds
to every flip.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from .._pairs.blocks import BLOCK_SIZE, blocks, tile_side
from .._pairs.design import digest
from .._pairs.distances import Distances, Euclidean, median_of_three
from .._pairs.pairs import Pairs
from .._pairs.stacks import Spheres
from .._pairs.targets import Power, Target
from .flip_design import Block, Contrast, FlipDesign, span

# Up to this many cases, a sphere's A is smaller than its units' scores of every flip.
MAX_PAIRED_CASES = 32
# What is below this share of the responses' squares may be the rounding of float32.
ROUNDING = 1e-10
# The skewness of the residuals is estimated on about this many observations.
MAX_SKEWED_ROWS = 1024
# With fewer cases, flips may tie with the observed one, which float32 would hide.
MIN_SINGLE_CASES = 32


class Regression:
    """One contrast, in the coordinates of the observations."""

    def __init__(self, design: FlipDesign, block: Block, contrast: Contrast) -> None:
        self.key, self.block, self.seed = contrast.key, block, design.seed
        self.contrast, self.tested = contrast, _times(block.basis, contrast.tested)
        self.shares, self._signs = _dots(self.tested, self.tested), design.signs
        counted = np.add.reduceat(self.shares, block.starts) > 1e-12
        self.n_cases = np.count_nonzero(counted)
        self.scores = block.by_case(self.tested, block.basis)  # of the basis, by case
        # The nuisance is most of the block's basis, so what it leaves is cheaper.
        rest = _times(block.basis, contrast.rest)
        self.leverages = block.leverages - _dots(rest, rest)
        # A sum of so many equal terms is as skewed as the feature's sum of residuals.
        self.n_terms = (self.shares @ np.sqrt(self.shares)) ** -2

    @property
    def signs(self) -> np.ndarray:
        return self._signs[:, self.block.cases]

    def nuisance(self) -> np.ndarray:
        """Its orthonormal columns, which are too large to keep for every contrast."""
        return _times(self.block.basis, self.contrast.nuisance)


def _times(tall: np.ndarray, small: np.ndarray) -> np.ndarray:
    """Their product, stored by columns, as arithmetic on short rows is slow."""
    return np.dot(small.T.astype(tall.dtype), tall.T).T


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The inner product of each row. On short rows, this beats `np.vecdot`."""
    return np.einsum("ij,ij->i", a, b)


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
        """The matrices A and B of one layer, once it has been `flipped`."""


def gather(design: FlipDesign, layers: Pairs | Spheres) -> Iterator[Evidence]:
    """What one layer, or many spheres, say to each contrast of the design."""
    if isinstance(layers, Spheres):
        return _tabulated(design, layers)
    return _summed(design, layers)


def _skewness(second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """The skewness of an inner product of two residuals, from sums of squared moments.

    For one unit it is the square of that unit's skewness, and many units divide it by
    the root of their number. So it is large only where few units carry skewed noise.
    """
    return third / np.where(second > 0, second, np.inf) ** 1.5


def _unit_moments(residuals: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The squares of each unit's second and third moments, given all the features.

    `inside` holds the coordinates of what the block's basis took from the observations.
    """
    some = residuals[:: 1 + len(residuals) // MAX_SKEWED_ROWS].astype(float, copy=False)
    second = np.einsum("ij,ij->j", some, some) / len(some)
    third = np.einsum("ij,ij,ij->j", some, some, some) / len(some)
    third *= second > ROUNDING * (inside**2).sum(axis=0) / len(residuals)
    return np.array([second, third]) ** 2


# The route of one large layer.


class _Layout:
    """The regressions of a block, and the `axes` of all that any nuisance leaves."""

    def __init__(self, design: FlipDesign, block: Block) -> None:
        self.block = block
        self.regressions = [Regression(design, block, c) for c in block.contrasts]
        self.axes = span(np.hstack([c.rest for c in block.contrasts]))[0]
        self.rests = [self.axes.T @ c.rest for c in block.contrasts]
        self.rest_scores = [own.scores @ own.contrast.rest for own in self.regressions]
        fewest = min(regression.n_cases for regression in self.regressions)
        self.least_dtype = np.float32 if fewest >= MIN_SINGLE_CASES else np.float64


class _Split(NamedTuple):
    """Observations y = E + B c, where B is a block's basis."""

    residuals: np.ndarray  # E
    inside: np.ndarray  # c
    scores: list[np.ndarray]  # of R y, by case, for each regression


class _Sums:
    """What a block needs of K, in a form that subtracts no large number from another.

    A regression's R y is E, with that part of B c which is not its nuisance. So float32
    is enough for responses that have no more digits.
    """

    def __init__(self, layout: _Layout, dtype: type = np.float64) -> None:
        self.layout, self.block = layout, layout.block
        self.dtype = np.result_type(dtype, layout.least_dtype)
        n_rows, n_cases = len(self.block.basis), len(self.block.cases)
        tested = [regression.tested.T for regression in layout.regressions]
        self._tested = np.vstack(tested, dtype=self.dtype).T
        self.width, n_axes = n_cases * self._tested.shape[1], layout.axes.shape[1]
        # The diagonal of E Eᵀ, then E cᵀ and c cᵀ with c along the layout's axes.
        self._least = np.zeros(n_rows)
        self._mixed = np.zeros((n_rows, n_axes), self.dtype, order="F")
        self._inside = np.zeros((n_axes, n_axes))
        self.a = np.zeros((len(layout.regressions), n_cases, n_cases))
        self.size = 0.0  # the mean square of a response, before any centring
        self.moments = np.zeros(2)  # the sum of the `_unit_moments`

    def basis(self) -> np.ndarray:
        return self.block.basis.astype(self.dtype, copy=False)

    def split(self, y: np.ndarray) -> _Split:
        """The parts of some columns, whose rows are the block's."""
        y, basis = self.block.observe(y).astype(self.dtype, copy=False), self.basis()
        inside = basis.T @ y
        residuals = basis @ inside
        np.subtract(y, residuals, out=residuals)
        every, scores = self.block.by_case(self._tested, residuals), []
        rests = zip(self.block.contrasts, self.layout.rest_scores, strict=True)
        for contrast, by_case in rests:
            n_cases, width, n_axes = by_case.shape
            own, every = every[:, :width].reshape(n_cases, -1), every[:, width:]
            sides = by_case.reshape(-1, n_axes), contrast.rest.T @ inside
            scores.append(own + np.matmul(*sides, dtype=self.dtype).reshape(own.shape))
        return _Split(residuals, inside, scores)

    def add(self, left: _Split, right: _Split) -> None:
        """Add left rightᵀ to K."""
        first, second = (side.inside.T @ self.layout.axes for side in (left, right))
        self._least += np.vecdot(left.residuals, right.residuals)
        self._mixed += _times(left.residuals, second)
        self._inside += first.T @ second
        for a, ours, theirs in zip(self.a, left.scores, right.scores, strict=True):
            a += ours @ theirs.T

    def residuals(self, k: int, basis: np.ndarray) -> np.ndarray:
        """The diagonal of R K R, for regression k."""
        axes = self.layout.rests[k]
        rest = _times(basis, self.block.contrasts[k].rest)
        added = _times(rest, axes.T @ self._inside @ axes)
        added += _times(self._mixed, 2 * axes)
        return self._least + _dots(rest, added)


def _sum_units(layouts: list[_Layout], distances: Euclidean) -> Iterator[_Sums]:
    """Blocks that have their stimuli in the same order share one reading of them."""
    shared = defaultdict(list)
    for layout in layouts:
        shared[digest(layout.block.rows)].append(layout)
    for own in shared.values():
        every = [_Sums(layout, distances.precision) for layout in own]
        for y in _columns(distances, own[0].block, max(sums.width for sums in every)):
            size = np.vecdot(y, y).mean(dtype=float)
            for sums in every:
                sums.add(parts := sums.split(y), parts)
                sums.moments += _unit_moments(parts.residuals, parts.inside).sum(axis=1)
                sums.size += size
        yield from every


def _sum_tiles(
    layouts: list[_Layout], distances: Distances, target: Target
) -> Iterator[_Sums]:
    """Centring turns -t / 2 into K, and each piece of t serves every block."""
    if not (every := list(map(_Sums, layouts))):
        return
    rows = np.unique(np.hstack([sums.block.rows for sums in every]))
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
            left, right = (side - side.mean(axis=0) for side in sides)
            sums.size += np.vecdot(left, right).mean()
            sums.add(sums.split(left), sums.split(right))
    for sums in every:
        for y in map(sums.block.observe, _columns(distances, sums.block)):
            sums.moments += _block_moments(sums.block, y).sum(axis=1)
        yield sums


def _block_moments(block: Block, y: np.ndarray) -> np.ndarray:
    inside = block.basis.T @ y
    return _unit_moments(y - block.basis @ inside, inside)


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
    layouts = design.prepare(_Layout)
    if not isinstance(distances, Euclidean):
        every = _sum_tiles(layouts, distances, pairs.target)
    elif distances.width > 2 * len(distances.y):
        every = _sum_tiles(layouts, distances, Power(2 // distances.power))
    else:
        every = _sum_units(layouts, distances)
    for sums in every:
        basis = sums.basis()
        yield from (_Summed(sums, k, basis, distances) for k in range(len(sums.a)))


class _Summed:
    """The evidence of one layer for regression k. `basis` has the sums' precision."""

    def __init__(
        self, sums: _Sums, k: int, basis: np.ndarray, distances: Distances
    ) -> None:
        self.regression, self._distances = sums.layout.regressions[k], distances
        self.residuals = sums.residuals(k, basis)[None]
        self.rounding = np.array([ROUNDING * abs(sums.size)])
        self.skewness = _skewness(*sums.moments[:, None])
        self._a, self._basis = (sums.a[k] + sums.a[k].T) / 2, basis
        nuisance = self.regression.contrast.nuisance
        self._projection = nuisance @ nuisance.T  # in the coordinates of the basis

    def implied(self, variances: np.ndarray) -> np.ndarray:
        basis, projection = self._basis, self._projection
        block, (v,) = self.regression.block, variances
        scaled = np.sqrt(v).astype(basis.dtype)[:, None] * basis
        moved = _times(basis, projection @ (scaled.T @ scaled) @ projection)
        implied = v * (1 - 2 * (block.centring + self.regression.leverages))
        if block.cells[-1]:  # centring moves noise between the stimuli of a cell
            implied += np.bincount(block.cells, v)[block.cells] * block.centring**2
            sums = np.add.reduceat(v.astype(basis.dtype)[:, None] * basis, block.firsts)
            means = sums / block.sizes[:, None] @ (2 * projection)
            moved += means.T.astype(basis.dtype).repeat(block.sizes, axis=1).T
        return (implied + _dots(moved, basis))[None]

    def flipped(self, variances: np.ndarray) -> tuple[np.ndarray, ...]:
        self._b = b = self._noise(variances[0])
        a, signs = self._a, self.regression.signs
        above, below = np.vecdot(signs @ a, signs), np.vecdot(signs @ b, signs)
        return above[None], below[None], abs(a).trace()[None], b.trace()[None]

    def projected(self, layers: np.ndarray, weights: np.ndarray) -> np.ndarray:
        block, nuisance = self.regression.block, self.regression.nuisance()
        weights = weights - weights @ nuisance @ nuisance.T
        pieces = map(block.observe, _columns(self._distances, block, len(weights)))
        return np.sum([((weights @ y) ** 2).sum(axis=1) for y in pieces], axis=0)[None]

    def forms(self, layer: int, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._a, self._b

    def _noise(self, variances: np.ndarray) -> np.ndarray:
        """The matrix B."""
        regression, block = self.regression, self.regression.block
        own = np.add.reduceat(variances * regression.shares, block.starts)
        roots = np.sqrt(variances)[:, None]
        scaled = roots * block.basis
        outer = regression.scores.reshape(-1, scaled.shape[1]) @ self._projection
        inner = block.by_case(roots * regression.tested, scaled).reshape(outer.shape)
        inner -= outer @ (scaled.T @ scaled / 2)
        half = inner.reshape(len(own), -1) @ outer.reshape(len(own), -1).T
        return np.diag(own) - half - half.T


# The route of many small layers. With G the map from the observations to the cases'
# scores, A sums the outer products of G y over a sphere's units, and B those of G's own
# columns, weighted by the variances.


class _Tables(Regression):
    """A regression, with what each observation's variance adds to each sum."""

    def __init__(self, design: FlipDesign, block: Block, contrast: Contrast) -> None:
        super().__init__(design, block, contrast)
        self.columns = nuisance = self.nuisance()
        signs = self.signs
        projection = block.centre(np.eye(len(nuisance)) - nuisance @ nuisance.T)
        self.spill, self.map = projection**2, block.by_case(self.tested, projection)
        self.below = _flipped_squares(self.map, signs)
        self.traces = (self.map**2).sum(axis=(0, 1))
        self.products = None
        if len(block.cases) <= MAX_PAIRED_CASES:
            self.pairs = i, j = np.triu_indices(len(block.cases))
            self.products = (signs[:, i] * signs[:, j] * (1 + (i < j))).T


def _tables(design: FlipDesign, block: Block) -> list[_Tables]:
    return [_Tables(design, block, contrast) for contrast in block.contrasts]


def _tabulated(design: FlipDesign, spheres: Spheres) -> Iterator[Evidence]:
    for block, tables in zip(design.blocks, design.prepare(_tables), strict=True):
        columns = spheres.columns[block.rows]
        y = block.observe(columns)
        sizes = spheres.members @ ((columns - median_of_three(columns)) ** 2).mean(
            axis=0
        )
        moments = spheres.members @ _block_moments(block, y).T
        for regression in tables:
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
        self._y = y = y - regression.columns @ (regression.columns.T @ y)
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
            above = np.empty((len(spheres), len(signs := regression.signs)))
            for flips in blocks(len(signs), scores.shape[2]):
                squares = _flipped_squares(scores, signs[flips])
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
