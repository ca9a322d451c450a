"""Products of the centred targets of several y, summed over each stimulus's pairs.

A centred target has lost its stimulus effects and its mean. For squared Euclidean
distances it is still an inner product, t_ij = dual(u_i) · u_j, so that

    Σ_j t_ij t'_ij = u_i (Σ_j dual(u_j) dual(u'_j)ᵀ) u'_i.

That takes two products of units by units for each two layers, and tiles take one
product of stimuli by stimuli for each layer. Whichever is less work is used.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .blocks import BLOCK_SIZE, blocks, thread_map
from .design import Mask, members
from .distances import MIN_SINGLE_STIMULI, dual
from .pairs import Pairs
from .routes import closed_form
from .targets import factors

MAX_TILE_SIDE = 1024
# Small groups share a tile of about this many stimuli.
PACKED_STIMULI = 64


class Centred:
    """The target of some pairs, less stimulus `effects` and its mean, in `unit`s.

    It holds no copy of the responses, so that many layers can be compared at once.
    """

    def __init__(
        self, pairs: Pairs, margins: np.ndarray, effects: np.ndarray | None
    ) -> None:
        distances, self._rows = pairs.distances, pairs.design.stimuli
        n_entries = 2 * pairs.design.gram(self._rows)[0, 0]
        self._pairs, self.mean = pairs, margins.sum() / n_entries
        self._offsets = np.full(len(self._rows), self.mean / 2)
        self._offsets += 0 if effects is None else effects
        # In tesla, the products would be too small for float32.
        self.unit = abs(margins).sum() / n_entries or 1.0
        self.width = 0  # of its factors, if it has any
        self.dtype: type = np.float64
        if factors(distances, pairs.target):
            single = distances.y.dtype == np.float32 and 1e-28 < self.unit < 1e28
            if single and len(self._rows) >= MIN_SINGLE_STIMULI:
                self.dtype = np.float32
            self._distances, self._origin = distances, distances.origin(self._rows)
            self.width = distances.width + 2

    def lift(self, rows: np.ndarray) -> np.ndarray:
        """The factors u of these stimuli."""
        u = self._distances.lift(rows, self._origin, self.dtype)
        last = (u[:, -1] - self._offsets[rows]) / self.unit
        u *= self.dtype(self.unit**-0.5)
        u[:, -2], u[:, -1] = 1, last
        return u

    def tile(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """The centred target from stimuli i to stimuli j, masked or not."""
        if not self.width:
            t = self._pairs.tile(i, j)
            return (t - self._offsets[i, None] - self._offsets[j]) / self.unit
        u = self.lift(i)
        v = u if np.array_equal(i, j) else self.lift(j)
        t = u[:, :-2] @ v[:, :-2].T
        t *= -2
        t += u[:, -1:] + v[:, -1]
        return t


def case_sums(pairs: Pairs) -> np.ndarray:
    """Σ zt and then Σ t², over the pairs that each case is in."""
    design, rows = pairs.design, pairs.design.stimuli
    if closed_form(pairs) is None or len(rows) < MIN_SINGLE_STIMULI:
        return pairs.by_case(pairs.by_stimulus(rows, squares=True))
    margins = pairs.stimulus_cross[:, 0]
    t = [Centred(pairs, margins, pairs.offsets)]
    products = stimulus_products(t, t, design.mask, len(rows), pairs.n_jobs)
    degrees = design.mask.times(rows, np.ones((len(rows), 1)))[:, 0]
    mean, unit = t[0].mean, t[0].unit
    squares = unit**2 * products.a[:, 0] + mean * (2 * margins - degrees * mean)
    return pairs.by_case(np.column_stack([pairs.stimulus_cross, squares]))


@dataclass
class Products:
    """Σ_j t_ij t'_ij for each stimulus i, within and between two lists of layers."""

    between: np.ndarray  # (n_stimuli, n_a, n_b)
    a: np.ndarray  # (n_stimuli, n_a)
    b: np.ndarray  # (n_stimuli, n_b)

    def add(self, rows: slice | np.ndarray, other: "Products", sign: int = 1) -> None:
        """Add the products of some stimuli, or take them away."""
        self.between[rows] += sign * other.between
        self.a[rows] += sign * other.a
        self.b[rows] += sign * other.b


def stimulus_products(
    a: Sequence[Centred],
    b: Sequence[Centred],
    mask: Mask,
    n_stimuli: int,
    n_jobs: int | None = None,
) -> Products:
    """The products over the pairs of the `mask`. If `b` is `a`, work is shared."""
    rows = np.arange(n_stimuli)
    if mask.tables or not _factoring_pays(a, b, n_stimuli):
        return _by_tiles(a, b, rows, mask, n_jobs)
    # Factors count every pair, so those inside a group are taken away again.
    products = _by_factors(a, b, rows, n_jobs)
    groups = rows if mask.groups is None else mask.groups
    sizes = np.bincount(groups)
    packs = sizes.cumsum() // PACKED_STIMULI
    packs = np.where(sizes > PACKED_STIMULI, n_stimuli + np.arange(len(sizes)), packs)
    for part in members(packs[groups], rows):
        if np.ptp(groups[part]) == 0 and _factoring_pays(a, b, len(part)):
            products.add(part, _by_factors(a, b, part, n_jobs), -1)
        else:
            products.add(part, _by_tiles(a, b, part, Mask(groups), inside=True), -1)
    return products


def _factoring_pays(a: Sequence[Centred], b: Sequence[Centred], n_rows: int) -> bool:
    left, right = (np.array([t.width for t in side], float) for side in (a, b))
    if not (left.all() and right.all()):
        return False
    widths = left if b is a else np.append(left, right)
    by_factors = 4 * left.sum() * right.sum() + 3 * widths @ widths * (b is not a)
    return bool(by_factors < n_rows * widths.sum())


def _by_factors(
    a: Sequence[Centred],
    b: Sequence[Centred],
    rows: np.ndarray,
    n_jobs: int | None,
) -> Products:
    def product(layers: tuple[Centred, Centred]) -> np.ndarray:
        s, t = layers

        def parts() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for part in blocks(len(rows), max(s.width, t.width)):
                yield (u := s.lift(rows[part])), u if t is s else t.lift(rows[part])

        sums = np.zeros((s.width, t.width))
        for u, v in parts():
            sums += u.T @ v
        middle = dual(dual(sums).T).T.astype(np.result_type(s.dtype, t.dtype))
        return np.concatenate([np.vecdot(u @ middle, v) for u, v in parts()])

    def stack(layers: Iterator[tuple[Centred, Centred]]) -> np.ndarray:
        return np.array(list(thread_map(product, layers, n_jobs)), dtype=float).T

    between = stack((s, t) for s in a for t in b).reshape(-1, len(a), len(b))
    if b is a:
        return Products(between, *(between.diagonal(0, 1, 2).copy() for _ in "ab"))
    return Products(between, *(stack((t, t) for t in side) for side in (a, b)))


def _by_tiles(
    a: Sequence[Centred],
    b: Sequence[Centred],
    rows: np.ndarray,
    mask: Mask,
    n_jobs: int | None = None,
    inside: bool = False,
) -> Products:
    """The products within `rows`, over the mask's pairs or those `inside` its gaps."""
    layers, n_rows = (a if b is a else [*a, *b]), len(rows)
    dtype = np.result_type(*(t.dtype for t in layers))
    side = min(MAX_TILE_SIDE, int((24 * BLOCK_SIZE / len(layers)) ** 0.5))
    edges = [slice(k, min(k + side, n_rows)) for k in range(0, n_rows, side)]

    def sums(tiles: np.ndarray) -> Products:
        tiles = tiles.swapaxes(0, 1)
        squares = np.vecdot(tiles, tiles)
        between = tiles[:, : len(a)] @ tiles[:, -len(b) :].mT
        return Products(between, squares[:, : len(a)], squares[:, -len(b) :])

    def run(first: slice, second: slice) -> list[tuple[slice, Products]]:
        i, j = rows[first], rows[second]
        kept = (mask(i[:, None], j) & (i[:, None] != j)) ^ inside
        masked, mirrored = not kept.all(), first != second
        tiles = np.empty((len(layers), len(i), len(j)), dtype)
        turned = np.empty((len(layers) * mirrored, len(j), len(i)), dtype)
        for k, layer in enumerate(layers):
            tile = layer.tile(i, j)
            tiles[k] = tile * kept if masked else tile
            if mirrored:
                turned[k] = tiles[k].T
        return [(first, sums(tiles))] + ([(second, sums(turned))] if mirrored else [])

    shapes = (len(a), len(b)), (len(a),), (len(b),)
    products = Products(*(np.zeros((n_rows, *shape)) for shape in shapes))
    for k, first in enumerate(edges):
        for sides in thread_map(partial(run, first), edges[k:], n_jobs):
            for block, part in sides:
                products.add(block, part)
    return products
