"""The side of the pairs that depends on the features alone.

A feature's `differences(i, j)` takes arrays of stimuli that broadcast against each
other. A mask says which pairs count, and a design sums their terms.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Self, TypeVar

import numpy as np
from scipy import sparse

from .blocks import blocks, tiles

Result = TypeVar("Result")


@dataclass(frozen=True)
class Categorical:
    """Δ is 1 between two levels. A code of -1 is a missing value."""

    codes: np.ndarray
    n_levels: int

    @cached_property
    def present(self) -> np.ndarray:
        return self.codes >= 0

    def differences(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        a, b = self.codes[i], self.codes[j]
        return (a != b) & (a >= 0) & (b >= 0)

    def span(self, rows: np.ndarray) -> float:
        """What Δ is divided by in a model trained on `rows`."""
        return 1.0


@dataclass(frozen=True)
class Lookup(Categorical):
    """Δ between two levels is read from a square table, where NaN is unknown."""

    table: np.ndarray

    def differences(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        entries = self.table[self.codes[i], self.codes[j]]
        return np.where(super().differences(i, j), entries, 0.0)

    def squares(self) -> np.ndarray:
        """Δ² between every two levels, with its mean where it is unknown."""
        squares = self.table**2
        return np.nan_to_num(squares, copy=False, nan=np.nanmean(squares))


@dataclass(frozen=True)
class Continuous:
    """Δ is the absolute difference. NaN is a missing value."""

    values: np.ndarray

    @cached_property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.values)

    def differences(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return np.fmax(np.abs(self.values[i] - self.values[j]), 0.0)

    def span(self, rows: np.ndarray) -> float:
        """What Δ is divided by in a model trained on `rows`."""
        values = self.values[rows]
        span = np.fmax.reduce(values) - np.fmin.reduce(values)
        return float(span) if span > 0 else 1.0


@dataclass(frozen=True)
class Items(Categorical):
    """The items of the stimuli. Their term is fitted, but gets no row."""


@dataclass(frozen=True)
class Vector:
    """Δ is the Euclidean distance between two rows of centred `values`."""

    values: np.ndarray  # 0 where the feature is missing
    present: np.ndarray

    def differences(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        squares = np.zeros(np.broadcast_shapes(i.shape, j.shape))
        for column in self.values.T:
            squares += (column[i] - column[j]) ** 2
        return np.sqrt(squares) * (self.present[i] & self.present[j])

    def span(self, rows: np.ndarray) -> float:
        """What Δ is divided by in a model trained on `rows`."""
        x = self.values[rows[self.present[rows]]]
        if len(x) < 2 or (x == x[0]).all():
            return 1.0
        return float(np.sqrt(2 * x.var(axis=0, ddof=1).sum()))


@dataclass(frozen=True)
class Predicted(Vector):
    """What the other features predict of one. Its term is summed, but never fitted."""

    def span(self, rows: np.ndarray) -> float:
        return 1.0


Feature = Categorical | Continuous | Vector


def values_of(feature: Feature) -> np.ndarray:
    """Numbers that are equal where the feature is, and where it is missing."""
    if isinstance(feature, Categorical):
        return feature.codes
    values = feature.values
    if isinstance(feature, Vector):  # unequal rows differ along an irregular direction
        values = (values * np.sqrt(np.arange(2, 2 + values.shape[1]))).sum(axis=1)
    return np.where(feature.present, values, np.inf)


def varies(feature: Feature, groups: np.ndarray | None) -> bool:
    """Whether Δ takes two values among the pairs between `groups`.

    That of an identifier is always 1, as is that of a word which only one group uses.
    """
    values = values_of(feature)[feature.present]
    if (values == values[:1]).all():
        return False
    if type(feature) is not Categorical or not feature.present.all():
        return True
    cases = np.arange(len(values)) if groups is None else groups
    one = np.empty(feature.n_levels, cases.dtype)
    one[values] = cases
    return bool((one[values] != cases).any())


def share_between(feature: Feature, groups: np.ndarray) -> float:
    """The share of a feature's variance that the means of the `groups` explain."""
    present = feature.present
    if ((values := values_of(feature)[present]) == values[:1]).all():
        return 0.0
    groups, n_present = groups[present] + 1, np.count_nonzero(present)
    sizes = np.bincount(groups)
    if isinstance(feature, Lookup):  # n points have a sum of squares of Σ Δ² / n
        held = np.zeros((len(sizes), feature.n_levels))
        np.add.at(held, (groups, feature.codes[present]), 1)
        sums = held @ feature.squares()
        total = sums.sum(axis=0) @ held.sum(axis=0) / n_present
        within = (np.vecdot(sums, held) / np.maximum(sizes, 1)).sum()
        return 1 - within / total if total else 0.0
    if isinstance(feature, Categorical):  # of its one-hot columns, which are not formed
        codes = feature.codes[present]
        cells, counts = np.unique_counts(groups * feature.n_levels + codes)
        common = (np.bincount(codes) ** 2.0).sum() / n_present
        between = (counts**2 / sizes[cells // feature.n_levels]).sum()
        return (between - common) / (n_present - common)
    x = feature.values[present].reshape(n_present, -1)
    x = x - x.mean(axis=0)
    return (sum_by(groups, x).T ** 2 / np.maximum(sizes, 1)).sum() / (x**2).sum()


def count_distinct(codes: np.ndarray) -> int:
    """How many different codes there are, of which -1 may be one."""
    return int(np.count_nonzero(np.bincount(codes + 1)))


def members(groups: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """The stimuli of each group that occurs in `rows`."""
    ordered = rows[np.argsort(groups[rows], kind="stable")]
    starts = np.flatnonzero(np.diff(groups[ordered], prepend=-1))
    return np.split(ordered, starts)[1:]


def sum_by(codes: np.ndarray, values: np.ndarray, n_codes: int = 0) -> np.ndarray:
    """Add up the rows of `values` that have the same code."""
    shape = max(n_codes, codes.max() + 1), len(codes)
    entries = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
    sums = sparse.csc_array(entries, shape) @ values.reshape(len(codes), -1)
    return sums.reshape(shape[0], *values.shape[1:])


@dataclass(frozen=True)
class Mask:
    """Which pairs count. It is false if all do."""

    groups: np.ndarray | None = None  # a code for each stimulus
    # A code for each stimulus, and whether each two codes have a known distance.
    tables: tuple[tuple[np.ndarray, np.ndarray], ...] = ()

    def __bool__(self) -> bool:
        return self.groups is not None or bool(self.tables)

    def __call__(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Whether each pair counts, for stimuli that broadcast against each other."""
        if self.groups is None:
            kept = np.ones(np.broadcast_shapes(i.shape, j.shape), dtype=bool)
        else:
            kept = self.groups[i] != self.groups[j]
        for codes, known in self.tables:
            kept &= known[codes[i], codes[j]]
        return kept

    def within(self, usable: np.ndarray | None) -> Self:
        """This mask, less the pairs that are false in a square matrix of stimuli."""
        if usable is None:
            return self
        return replace(self, tables=(*self.tables, (np.arange(len(usable)), usable)))

    def times(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each of the `rows`, the sum of its partners' rows of `values`."""
        if self.tables:
            sums = np.empty_like(values)
            for block in blocks(len(rows), len(rows)):
                kept = self(rows[block, None], rows)
                np.fill_diagonal(kept[:, block], False)
                sums[block] = kept @ values
            return sums
        if self.groups is None:
            return values.sum(axis=0) - values
        codes = self.groups[rows]
        return values.sum(axis=0) - sum_by(codes, values)[codes]


def digest(array: np.ndarray) -> bytes:
    """A short key for the content of an array."""
    return hashlib.sha256(np.ascontiguousarray(array).data).digest()


def list_terms(n_features: int, interactions: bool) -> np.ndarray:
    """The features (f, g) of every term but the constant: squares, then products."""
    products = combinations(range(n_features), 2) if interactions else ()
    return np.array([*((f, f) for f in range(n_features)), *products])


class Design:
    """The terms z of every pair, summed tile by tile.

    Results are remembered, so that all layers that share a design share the work.
    The user's features come first, then any `Items`, then any that are `Predicted`.
    Only the pairs of the `mask` count. With `offsets` e, of shape (n_stimuli, n_terms),
    the terms are z - e_i - e_j.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        interactions: bool = False,
        mask: Mask | None = None,
        offsets: np.ndarray | None = None,
    ) -> None:
        self.features = features
        self.interactions = interactions
        self.mask = mask or Mask()
        self.offsets = offsets
        self.stimuli = np.arange(len(features[0].present))
        self.n_features = sum(not isinstance(f, Items | Predicted) for f in features)
        added = np.arange(self.n_features, len(features))[:, None].repeat(2, axis=1)
        self.terms = np.vstack([list_terms(self.n_features, interactions), added])
        self.n_terms = 1 + len(self.terms)
        self.n_fitted = self.n_terms - sum(isinstance(f, Predicted) for f in features)
        self.depth = self.n_terms  # numbers held per pair of a tile
        self._memory: dict[Hashable, Any] = {}

    @cached_property
    def varying(self) -> list[int]:
        """The user's features that some pairs can measure. The rest change nothing."""
        own = enumerate(self.features[: self.n_features])
        return [f for f, feature in own if varies(feature, self.mask.groups)]

    def remember(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Compute a function of the features once."""
        if key not in self._memory:
            self._memory[key] = compute()
        return self._memory[key]

    def term_sets(self, feature_sets: Iterable[Sequence[int]]) -> list[np.ndarray]:
        """For each set of features, the terms in which any of them takes part."""
        return [
            1 + np.flatnonzero((self.terms[:, :, None] == features).any(axis=(1, 2)))
            for features in feature_sets
        ]

    def spans(self, rows: np.ndarray) -> np.ndarray:
        """What each term is divided by in a model trained on `rows`."""
        spans = np.array([feature.span(rows) for feature in self.features])
        return np.append(1.0, spans[self.terms].prod(axis=1))

    def z(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """The terms of the pairs (i, j), on a first axis; 0 for a masked pair."""
        deltas = [feature.differences(i, j) for feature in self.features]
        z = np.empty((self.n_terms, *deltas[0].shape))
        z[0] = 1
        for k, (f, g) in enumerate(self.terms, start=1):
            z[k] = deltas[f] * deltas[g]
        if self.offsets is not None:
            z -= np.moveaxis(self.offsets[i] + self.offsets[j], -1, 0)
        if self.mask:
            np.copyto(z, 0.0, where=~self.mask(i, j))
        return z

    def predict(self, beta: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """βᵀz, term by term: BLAS could round two equal pairs differently."""
        total = np.full(np.broadcast_shapes(i.shape, j.shape), beta[0])
        for k in np.flatnonzero(beta[1:]):
            f, g = self.terms[k]
            delta = self.features[f].differences(i, j)
            other = delta if f == g else self.features[g].differences(i, j)
            total += beta[1 + k] * (delta * other)
        if self.offsets is not None:
            total -= self.offsets[i] @ beta + self.offsets[j] @ beta
        return total

    def gram(self, rows: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Σ zzᵀ over the pairs within `rows`."""
        if weights is not None:
            return self._gram(rows, weights)
        return self.remember(digest(rows), lambda: self._gram(rows, None))

    def _gram(self, rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        gram = np.zeros((self.n_terms, self.n_terms))
        for a, b in tiles(len(rows), self.n_terms):
            z = self.z(rows[a, None], rows[b])
            if a == b:
                z = np.triu(z, 1)
            if weights is not None:
                z *= np.sqrt(np.outer(weights[a], weights[b]))
            z = z.reshape(self.n_terms, -1)
            gram += z @ z.T
        return gram

    def margins(
        self, rows: np.ndarray, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Σ_j z for each i in `rows`, over the pairs within them."""
        w = np.ones(len(rows)) if weights is None else weights
        margins = -self.z(rows, rows).T * w[:, None]
        for block in blocks(len(rows), self.n_terms * len(rows)):
            margins[block] += (self.z(rows[block, None], rows) @ w).T
        return margins * w[:, None]

    def stimulus_grams(self, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """R_i = Σ_j zzᵀ for each i in `rows` and all other j, block by block."""
        for block in blocks(len(rows), self.n_terms * len(self.stimuli)):
            z = self.z(rows[block, None], self.stimuli).swapaxes(0, 1)
            z[np.arange(len(z)), :, rows[block]] = 0  # the pair of i with itself
            yield block, z @ z.mT

    def group_grams(self, groups: Sequence[np.ndarray]) -> np.ndarray:
        """Σ R_i over each of these groups of stimuli."""
        owner = np.repeat(np.arange(len(groups)), [len(rows) for rows in groups])
        grams = np.zeros((len(groups), self.n_terms, self.n_terms))
        for block, parts in self.stimulus_grams(np.concatenate(groups)):
            first, last = owner[block][[0, -1]]
            grams[first : last + 1] += sum_by(owner[block] - first, parts)
        return grams

    def case_grams(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Σ zzᵀ over the pairs that each case, a stimulus or a group, is in."""
        if self.mask.groups is None:
            yield from self.stimulus_grams(self.stimuli)
            return
        groups = members(self.mask.groups, self.stimuli)
        for cases in blocks(len(groups), self.n_terms**2):
            yield cases, self.group_grams(groups[cases])

    def project(
        self, t: np.ndarray, i: np.ndarray, j: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Σ zt along each row and along each column of the tile i by j."""
        z = self.z(i[:, None], j)
        return np.einsum("kij,ij->ik", z, t), np.einsum("kij,ij->jk", z, t)
