"""Terms that factor into a part for each stimulus, so that no pair is visited.

An *atom* is a function of a pair, u_i v_j if i and j have the same level and else 0.
Each term is a signed sum of atoms. With p = 1 where a value is present:

- categorical: Δ = p_i p_j - [same level], and a product of two Δ expands likewise;
- continuous: Δ² = p_i (px²)_j - 2 (px)_i (px)_j + (px²)_i p_j;
- vector: the same, with a middle atom for each of its coordinates.

The *basis* has a column for each level of each atom. Summing an atom over j is
then summing a column, whatever i is.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .blocks import blocks
from .design import Categorical, Continuous, Design, Feature

# BLAS beats a sparse product up to about this many levels per atom.
MAX_DENSE_LEVELS = 16
MAX_DENSE_SIZE = 2**26

Matrix = Any  # a NumPy array or a SciPy sparse one, which has no types


class _Atom(NamedTuple):
    values: np.ndarray  # u, for each stimulus
    mirror: Hashable  # the name of the atom whose u is this one's v
    codes: np.ndarray | int = 0
    n_levels: int = 1


def centre(feature: Continuous) -> float:
    """The value to expand Δ² around. The median keeps outliers from costing digits."""
    values = feature.values[feature.present]
    return float(np.median(values)) if values.size else 0.0


def _expand(
    features: Sequence[Any], term: Sequence[int]
) -> Iterator[tuple[Hashable, float, _Atom]]:
    """The name, sign and content of each atom of the product of the `term`'s Δ."""
    present = np.logical_and.reduce([features[f].present for f in term])
    if not isinstance(feature := features[f := term[0]], Categorical):
        x = feature.values
        if isinstance(feature, Continuous):
            x = np.where(present, x - centre(feature), 0.0)[:, None]
        yield (f, "1"), 1, _Atom(present, (f, "x²"))
        for k, column in enumerate(x.T):
            yield (f, "x", k), -2, _Atom(column, (f, "x", k))
        yield (f, "x²"), 1, _Atom(np.vecdot(x, x), (f, "1"))
        return
    incomplete = {f for f in term if not features[f].present.all()}
    for size in range(len(term) + 1):
        for same in combinations(term, size):
            codes: np.ndarray | int = 0
            n_levels = 1
            for f in same:
                codes = codes * features[f].n_levels + np.maximum(features[f].codes, 0)
                n_levels *= max(features[f].n_levels, 1)
            if size == 2:
                levels, codes = np.unique(codes, return_inverse=True)
                n_levels = len(levels)
            name = same, frozenset(incomplete.difference(same))
            yield name, (-1) ** size, _Atom(present, name, codes, n_levels)


class FactoredDesign(Design):
    """A design whose sums take a time linear in the number of stimuli."""

    def __init__(
        self,
        features: Sequence[Feature],
        interactions: bool = False,
        offsets: np.ndarray | None = None,
    ) -> None:
        super().__init__(features, interactions, offsets=offsets)
        self.depth = 1
        one: Hashable = (), frozenset()
        atoms = {one: _Atom(np.ones(len(self.stimuli)), one)}
        signs: dict[tuple[int, Hashable], float] = {(0, one): 1}
        for k, term in enumerate(self.terms.tolist(), start=1):
            for name, sign, atom in _expand(features, sorted(set(term))):
                atoms.setdefault(name, atom)
                signs[k, name] = sign
            if offsets is not None:
                atoms[k, "e"] = _Atom(offsets[:, k], (k, "e'"))
                atoms[k, "e'"] = _Atom(atoms[one].values, (k, "e"))
                signs[k, (k, "e")] = signs[k, (k, "e'")] = -1

        self._index = {name: s for s, name in enumerate(atoms)}
        self._mix = np.zeros((len(atoms), self.n_terms))
        for (k, name), sign in signs.items():
            self._mix[self._index[name], k] = sign
        self._edges = np.cumsum([0, *(atom.n_levels for atom in atoms.values())])
        self.n_columns = int(self._edges[-1])
        self._mirror = np.concatenate(
            [self._columns_of(atom.mirror) for atom in atoms.values()]
        )
        self._build_basis(list(atoms.values()))

    def _build_basis(self, atoms: Sequence[_Atom]) -> None:
        n_stimuli, n_atoms = shape = len(self.stimuli), len(atoms)
        self._values = np.empty(shape)
        self._columns = np.empty(shape, dtype=np.int32)
        for s, atom in enumerate(atoms):
            self._values[:, s] = atom.values
            self._columns[:, s] = self._edges[s] + atom.codes
        starts = np.arange(0, n_stimuli * n_atoms + 1, n_atoms)
        self.basis: Matrix = sparse.csr_array(
            (self._values.ravel(), self._columns.ravel(), starts),
            shape=(n_stimuli, self.n_columns),
        )
        self.is_dense = (
            self.n_columns <= MAX_DENSE_LEVELS * n_atoms
            and self.n_columns * max(n_stimuli, 8 * self.n_columns) <= MAX_DENSE_SIZE
        )
        # Sums the columns of each atom.
        self._gather: Matrix = sparse.csr_array(
            (np.ones(self.n_columns), np.arange(self.n_columns), self._edges)
        )
        if self.is_dense:
            self.basis, self._gather = self.basis.toarray(), self._gather.toarray()

    def _columns_of(self, name: Hashable) -> np.ndarray:
        s = self._index[name]
        return np.arange(self._edges[s], self._edges[s + 1])

    def columns_of(self, f: int) -> np.ndarray:
        """The columns of the basis that hold feature f's one-hot levels or values."""
        if isinstance(feature := self.features[f], Categorical):
            return self._columns_of(((f,), frozenset()))
        return self._columns_of((f, "x", 0)) + np.arange(feature.values[0].size)

    def _counts(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Matrix:
        """How often each two levels occur together."""
        counts: Matrix = 0
        for block in self._blocks(rows):
            basis = self.basis[rows[block]]
            weighted = basis if weights is None else basis * weights[block, None]
            counts = basis.T @ weighted + counts
        return counts

    def _blocks(self, rows: np.ndarray) -> list[slice]:
        """Parts of `rows` whose basis is small enough to be copied."""
        return (
            blocks(len(rows), self.n_columns // 8 + 1)
            if self.is_dense
            else [slice(None)]
        )

    @cached_property
    def counts(self) -> Matrix:
        """How often each two levels occur together, over all stimuli."""
        counts = self._counts(self.stimuli)
        return counts if self.is_dense else counts.tocsr().sorted_indices()

    def _gram(self, rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        counts = self._counts(rows, weights)
        products = counts * counts[self._mirror][:, self._mirror]
        atoms = self._gather @ products @ self._gather.T
        atoms = atoms if self.is_dense else atoms.toarray()
        gram = self._mix.T @ atoms @ self._mix
        # A feature that is constant here cancels only up to rounding.
        magnitude = np.vecdot(abs(self._mix.T), abs(self._mix.T) @ abs(atoms))
        varies = gram.diagonal() > 1e-13 * magnitude
        gram *= np.outer(varies, varies)
        own = self.own(rows) if weights is None else self.own(rows) * weights[:, None]
        first = slice(own.shape[1])
        gram[first, first] -= own.T @ own
        return gram / 2

    def own(self, rows: np.ndarray) -> np.ndarray:
        """The first terms of each stimulus with itself, which the atoms count.

        Without offsets, all but the constant are 0.
        """
        if self.offsets is None:
            return np.ones((len(rows), 1))
        return self.z(rows, rows).T

    def margins(
        self, rows: np.ndarray, weights: np.ndarray | None = None
    ) -> np.ndarray:
        w = np.ones(len(rows)) if weights is None else weights
        own, parts = self.own(rows), self._blocks(rows)
        sums = np.sum([w[part] @ self.basis[rows[part]] for part in parts], axis=0)
        mix = self.along(sums)
        margins = np.vstack([self.basis[rows[part]] @ mix for part in parts])
        margins[:, : own.shape[1]] -= own * w[:, None]
        return margins if weights is None else margins * w[:, None]

    def along(self, sums: np.ndarray) -> np.ndarray:
        """What each column of i's basis adds to Σ_j z_ij w_j, given w's level sums."""
        return sums[self._mirror, None] * (self._gather.T @ self._mix)

    def stimulus_grams(self, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        n_atoms = len(self._mix)
        for block in blocks(len(rows), 8 * n_atoms**2):
            values = self._values[rows[block]]
            columns = self._mirror[self._columns[rows[block]]]
            flat = self.n_columns * columns[:, :, None] + columns[:, None, :]
            if self.is_dense:
                atoms = self.counts.take(flat)
            else:
                atoms = self.counts[np.divmod(flat.ravel(), self.n_columns)]
                atoms = atoms.reshape(flat.shape)
            if not (values == 1).all():
                atoms *= values[:, :, None]
                atoms *= values[:, None, :]
            grams = self._mix.T @ atoms @ self._mix
            own = self.own(rows[block])
            grams[:, : own.shape[1], : own.shape[1]] -= own[:, None] * own[..., None]
            yield block, grams

    def add_level_sums(self, sums: np.ndarray, rows: np.ndarray, u: np.ndarray) -> None:
        """Add the rows of `u` to the `sums` of the levels that they have."""
        if self.is_dense:
            sums += self.basis[rows].T @ u
        else:
            seen = np.unique(self._columns[rows])
            sums[seen] += self.basis[rows][:, seen].T @ u

    def pair_sums(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Σ_ij z_ij a_i b_j, for each column of the level sums of a and of b."""
        return (self._gather @ (left * right[self._mirror])).T @ self._mix

    def row_sums(self, rows: np.ndarray, u: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Σ_j z_ij (u_i · v_j) for each i in `rows`, from the level sums of v."""
        columns = self._mirror[self._columns[rows]]
        if self.is_dense:
            atoms = np.take_along_axis(u @ sums.T, columns, axis=1)
        else:
            atoms = np.column_stack([np.vecdot(u, sums[c]) for c in columns.T])
        return (atoms * self._values[rows]) @ self._mix

    def project(
        self, t: np.ndarray, i: np.ndarray, j: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._project(t, i, j), self._project(t.T, j, i)

    def _project(self, t: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        basis, columns = self.basis[j], self._mirror[self._columns[i]]
        if not self.is_dense:
            seen, inverse = np.unique(columns, return_inverse=True)
            basis, columns = basis[:, seen], inverse.reshape(columns.shape)
        atoms = np.take_along_axis(t @ basis, columns, axis=1)
        return (atoms * self._values[i]) @ self._mix
