"""Moments of many small layers or spheres, from one product for all their folds.

With a few hundred stimuli, listing the pairs costs less than the calls that avoid it.
"""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from scipy import sparse

from .blocks import BLOCK_SIZE
from .design import Design
from .distances import EUCLIDEAN_POWERS, Euclidean, Metric, dual
from .factored import FactoredDesign
from .grouped import GroupedDesign
from .moments import Moments
from .routes import closed_form, make_pairs
from .targets import Power
from .units import unit_margins, unit_moments

# The numbers in a stack of distances that stays in the processor's nearest caches.
CACHED_SIZE = 40_000
MAX_SPHERES = 2048
MAX_STIMULI = 600
# Between these sizes, spheres are faster summed by units than by their listed pairs.
ADDED_STIMULI = range(200, 2001)
MAX_LISTED_NUMBERS = 2**25


def runs_of_spheres(sizes: np.ndarray, n_stimuli: int) -> Iterator[slice]:
    """Consecutive spheres whose responses, padded to the largest, fill one block."""
    start = 0
    while start < len(sizes):
        widths = np.maximum.accumulate(sizes[start : start + MAX_SPHERES])
        filled = n_stimuli * widths * np.arange(1, len(widths) + 1)
        stop = start + max(1, int(np.count_nonzero(filled <= BLOCK_SIZE)))
        yield slice(start, stop)
        start = stop


def sphere_units(neighbors: sparse.csr_array) -> list[np.ndarray]:
    """The units of each sphere."""
    return np.split(neighbors.indices, neighbors.indptr[1:-1])


class Spheres:
    """Responses whose squared distances are a power of the `metric` in each sphere.

    `columns` has a row for each stimulus. `members` marks the columns of each sphere,
    and `index` lists them, padded with the last one, which is 0. Spheres share their
    columns unless the metric scales each sphere's rows.
    """

    def __init__(
        self, y: np.ndarray, neighbors: sparse.csr_array, metric: Metric
    ) -> None:
        self._y, self._neighbors, self._metric = y, neighbors, metric
        sizes, starts = np.diff(neighbors.indptr), neighbors.indptr[:-1]
        if metric in ("cosine", "correlation"):
            positions = np.arange(neighbors.nnz)
            columns = y[:, neighbors.indices].astype(float)
            if metric == "correlation":
                means = np.add.reduceat(columns, starts, axis=1) / sizes
                columns -= means.repeat(sizes, axis=1)
            norms = np.sqrt(2 * np.add.reduceat(columns**2, starts, axis=1))
            columns /= np.where(norms > 0, norms, np.inf).repeat(sizes, axis=1)
        else:
            units, positions = np.unique_inverse(neighbors.indices)
            columns = y[:, units].astype(float)
        self.columns = np.zeros((len(y), columns.shape[1] + 1))
        np.subtract(columns, columns.mean(axis=0), out=self.columns[:, :-1])
        entries = np.ones(len(positions)), positions, neighbors.indptr
        self.members = sparse.csr_array(entries, (len(sizes), columns.shape[1] + 1))
        self.index = np.full((len(sizes), sizes.max()), columns.shape[1])
        self.index[np.arange(sizes.max()) < sizes[:, None]] = positions

    @classmethod
    def of(cls, layers: Sequence[np.ndarray], metric: Metric) -> Self:
        """Spheres that are whole layers, and share no unit."""
        edges = np.cumsum([0, *(y.shape[1] for y in layers)])
        neighbors = sparse.csr_array((np.ones(edges[-1]), np.arange(edges[-1]), edges))
        return cls(np.hstack(layers), neighbors, metric)

    def __len__(self) -> int:
        return len(self.index)

    def each(self) -> Iterator[Euclidean]:
        """The distances of one sphere after another."""
        for units in sphere_units(self._neighbors):
            yield Euclidean(self._y[:, units], self._metric)

    def targets(
        self, exponent: int, rows: slice | np.ndarray = slice(None)
    ) -> Iterator[np.ndarray]:
        """This power of the distances within `rows`, in stacks of a few spheres."""
        units, power = (
            self.columns[rows].T.copy(),
            exponent * EUCLIDEAN_POWERS[self._metric] / 2,
        )
        n_stimuli = units.shape[1]
        step = max(1, CACHED_SIZE // n_stimuli // max(n_stimuli, self.index.shape[1]))
        for start in range(0, len(self), step):
            y = units[self.index[start : start + step]].mT
            lifted = np.ones((len(y), n_stimuli, y.shape[2] + 2))
            lifted[..., :-2] = y
            lifted[..., -1] = norms = np.einsum("sij,sij->si", y, y)
            duals = dual(lifted.reshape(-1, lifted.shape[2])).reshape(lifted.shape)
            squares = duals @ lifted.mT
            if power < 1:  # a root would magnify what rounding leaves of a zero
                squares[squares < 1e-14 * (norms[:, None] + norms[..., None])] = 0
            yield squares if power == 1 else squares**power


def added_moments(
    design: Design, spheres: Spheres, exponent: int, rows: np.ndarray, squares: bool
) -> tuple[Moments, np.ndarray]:
    """What `Stack.moments` gives, for a target that is a sum over a sphere's units.

    Spheres overlap, so each unit's sums serve many. Only Σ t² needs their pairs.
    """
    whole = closed_form(make_pairs(design, Euclidean(spheres.columns), Power(2)))
    assert whole is not None
    units, square = unit_moments(design, whole, rows), np.full(len(spheres), np.nan)
    if squares:
        kept = np.triu(design.mask(rows[:, None], rows), 1).ravel() * 1.0
        tiles = (t.reshape(len(t), -1) for t in spheres.targets(exponent, rows))
        square = np.concatenate([np.square(t, out=t) @ kept for t in tiles])
    margins = spheres.members @ unit_margins(design, whole, rows).T
    return Moments(units.gram, spheres.members @ units.cross, square), margins.T


def adds_up(design: Design, metric: Metric, exponent: int) -> bool:
    """Whether `added_moments` serves this design and this power of the metric."""
    factored = isinstance(design, FactoredDesign | GroupedDesign)
    pays = len(design.stimuli) in ADDED_STIMULI
    return factored and pays and EUCLIDEAN_POWERS.get(metric) == 2 / exponent


def is_small(design: Design, n_sets: int) -> bool:
    """Whether the pairs of this design can be listed for so many sets of stimuli."""
    n_stimuli = len(design.stimuli)
    size = n_stimuli**2 // 2 * (2 * design.n_terms + n_sets)
    return n_stimuli <= MAX_STIMULI and size <= MAX_LISTED_NUMBERS


class Stack:
    """The usable pairs of a design, and the `sets` of stimuli that each lies within."""

    def __init__(self, design: Design, sets: Sequence[np.ndarray]) -> None:
        self._design, self._sets = design, sets
        rows = design.stimuli
        usable = np.triu(design.mask(rows[:, None], rows), 1)
        counts = [np.bincount(part, minlength=len(rows)) for part in sets]
        self._counts = np.array(counts, dtype=float).T
        # Pairs that are in the same sets, as those of two runs are, are added up first.
        cells = np.unique(self._counts, axis=0, return_inverse=True)[1].ravel()
        i, j = np.nonzero(usable)
        kinds = np.minimum(cells[i], cells[j]) * len(rows) + np.maximum(
            cells[i], cells[j]
        )
        self._starts = None
        if 8 * len(np.unique(kinds)) < len(kinds):
            order = kinds.argsort(kind="stable")
            i, j = i[order], j[order]
            self._starts = np.flatnonzero(np.diff(kinds[order], prepend=-1))
        self._usable, self._positions = usable | usable.T, i * len(rows) + j
        self._z = design.z(i, j)
        kept = slice(None) if self._starts is None else self._starts
        self._within = self._counts[i[kept]] * self._counts[j[kept]]

    def sums(self, targets: np.ndarray) -> np.ndarray:
        """Reduce targets of shape (n_layers, n_stimuli, n_stimuli) for `moments`.

        The second axis of the result holds Σ zt, Σ t² and the margins, and the last
        one is for the sets.
        """
        t = targets.reshape(len(targets), -1).take(self._positions, axis=1)
        products = np.empty((len(t), len(self._z) + 1, t.shape[1]))
        np.multiply(t[:, None], self._z, out=products[:, :-1])
        np.square(t, out=products[:, -1])
        if self._starts is not None:
            products = np.add.reduceat(products, self._starts, axis=2)
        sums = products.reshape(-1, len(self._within)) @ self._within
        sums = sums.reshape(len(t), -1, len(self._sets))
        margins = np.where(self._usable, targets, 0) @ self._counts
        return np.concatenate([sums, margins], axis=1)

    def moments(
        self, sums: np.ndarray, k: int, squares: bool
    ) -> tuple[Moments, np.ndarray]:
        """The moments and the margins of set `k`, with an axis for the layers."""
        rows = self._sets[k]
        cross, square, margins = np.split(sums[..., k], len(self._z) + np.arange(2), 1)
        total = square[:, 0].copy() if squares else np.nan
        return Moments(self._design.gram(rows), cross.copy(), total), margins.T[rows]
