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
from .distances import Euclidean, dual
from .effects import solve_effects
from .pairs import Pairs
from .targets import Power

# From this many stimuli, float32 responses are multiplied in float32. The rounding is
# then as small as that of the responses themselves, and averages out over the pairs.
MIN_SINGLE_STIMULI = 2048
MAX_TILE_SIDE = 512
# Small groups share a tile of about this many stimuli.
PACKED_STIMULI = 64


class Centred:
    """The target of some pairs, less its stimulus effects and its mean, in `unit`s."""

    def __init__(self, pairs: Pairs, margins: np.ndarray) -> None:
        design, distances = pairs.design, pairs.distances
        rows, self._pairs = design.stimuli, pairs
        n_entries = 2 * design.gram(rows)[0, 0]
        effects = solve_effects(design.mask, rows, margins[:, None])[0][:, 0]
        self._offsets = effects + margins.sum() / n_entries / 2
        # In tesla, the products would be too small for float32.
        self.unit = abs(margins).sum() / n_entries or 1.0
        self.lifted: np.ndarray | None = None
        if isinstance(distances, Euclidean) and pairs.target == Power(
            2 // distances.power
        ):
            self.lifted = self._lift(distances, rows)

    def _lift(self, distances: Euclidean, rows: np.ndarray) -> np.ndarray:
        single = distances.y.dtype == np.float32 and len(rows) >= MIN_SINGLE_STIMULI
        shape, origin = (len(rows), distances.width + 2), distances.origin(rows)
        lifted = np.empty(shape, np.float32 if single else float)
        scale = np.append(np.full(distances.width, self.unit**-0.5), [1, 1 / self.unit])
        for block in blocks(len(rows), 8 * shape[1]):
            u = distances.lift(rows[block], origin)
            u[:, -1] -= self._offsets[block]
            np.multiply(u, scale, out=lifted[block])
        return lifted

    def tile(self, i: slice | np.ndarray, j: slice | np.ndarray) -> np.ndarray:
        """The centred target from stimuli i to stimuli j, masked or not."""
        if self.lifted is not None:
            return dual(self.lifted[i]) @ self.lifted[j].T
        rows, offsets = self._pairs.design.stimuli, self._offsets
        t = self._pairs.tile(rows[i], rows[j])
        return (t - offsets[i, None] - offsets[j]) / self.unit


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
    products = _by_factors(a, b, slice(None), n_jobs)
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
    factors = [[t.lifted for t in side if t.lifted is not None] for side in (a, b)]
    if sum(map(len, factors)) < len(a) + len(b):
        return False
    left, right = (np.array([u.shape[1] for u in side], float) for side in factors)
    widths = left if b is a else np.append(left, right)
    by_factors = 4 * left.sum() * right.sum() + 3 * widths @ widths
    return bool(by_factors < n_rows * widths.sum())


def _by_factors(
    a: Sequence[Centred],
    b: Sequence[Centred],
    rows: slice | np.ndarray,
    n_jobs: int | None,
) -> Products:
    def product(layers: tuple[Centred, Centred]) -> np.ndarray:
        u, v = (t.lifted[rows] for t in layers if t.lifted is not None)
        parts = blocks(len(u), max(u.shape[1], v.shape[1]))
        sums = np.zeros((u.shape[1], v.shape[1]))
        for part in parts:
            sums += u[part].T @ v[part]
        middle = dual(dual(sums).T).T.astype(np.result_type(u, v))
        return np.concatenate([np.vecdot(u[part] @ middle, v[part]) for part in parts])

    def stack(layers: Iterator[tuple[Centred, Centred]]) -> np.ndarray:
        return np.array(list(thread_map(product, layers, n_jobs)), dtype=float).T

    between = stack((s, t) for s in a for t in b).reshape(-1, len(a), len(b))
    own = stack((t, t) for t in a)
    return Products(between, own, own.copy() if b is a else stack((t, t) for t in b))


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
    dtype = np.result_type(*(float if t.lifted is None else t.lifted for t in layers))
    side = min(MAX_TILE_SIDE, int((8 * BLOCK_SIZE / len(layers)) ** 0.5))
    edges = [slice(k, min(k + side, n_rows)) for k in range(0, n_rows, side)]
    whole = rows[-1] == n_rows - 1 and (np.diff(rows) == 1).all()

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
            tile = layer.tile(first, second) if whole else layer.tile(i, j)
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
