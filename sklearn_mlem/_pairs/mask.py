"""The pairs that count: those between groups, whose distances are all known."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from .blocks import blocks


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
