"""Leave out one stimulus, or one group of stimuli, at a time."""

from collections.abc import Iterable
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from .._pairs.design import Design
from .._pairs.mask import members
from .._pairs.pairs import Pairs

# The R_i are kept for the next layer up to this many numbers, and else recomputed.
MAX_KEPT_SIZE = 2**24
# An eigenvalue of the standardised G below this is zero.
TOLERANCE = 1e-10
# A case with this share of what is known of a coefficient may be indispensable.
HEAVY = 0.25


class Replicates(NamedTuple):
    """The least-squares coefficients of one y, with and without each case."""

    beta: np.ndarray
    shifts: np.ndarray
    heavy: dict[int, np.ndarray]  # the R of the cases of high leverage


class Identified:
    """What the pairs with this `gram`, Σ zzᵀ, determine of the coefficients."""

    def __init__(self, gram: np.ndarray) -> None:
        self.gram = gram
        diagonal = self.gram.diagonal()
        self.scale = np.sqrt(np.where(diagonal > 0, diagonal, 1))
        self._scales = np.outer(self.scale, self.scale)
        values, vectors = np.linalg.eigh(self.gram / self._scales)
        kept = values > TOLERANCE
        # The combinations of standardised terms that vanish on every pair.
        self.null = vectors[:, ~kept]
        vectors = vectors[:, kept]
        self.inverse = (vectors / values[kept]) @ vectors.T / self._scales


class Jackknife(Identified):
    """The part of the jackknife that depends on the features alone.

    A *case* is what is left out: a stimulus or, where the design has groups, a group.
    Any stimulus effects in the design stay as they are on all stimuli.
    """

    def __init__(self, design: Design) -> None:
        super().__init__(design.gram(design.stimuli))
        self.design = design
        groups = design.mask.groups
        self.members = None if groups is None else members(groups, design.stimuli)
        self.n_cases = len(self.members or design.stimuli)

    @classmethod
    def of(cls, design: Design) -> "Jackknife":
        """The jackknife that all users of this design share."""
        return design.remember("jackknife", lambda: cls(design))

    @cached_property
    def _kept_grams(self) -> list[tuple[slice, np.ndarray]]:
        return list(self.design.case_grams())

    def grams(self) -> Iterable[tuple[slice, np.ndarray]]:
        """R = Σ zzᵀ over the pairs that each case is in, block by block."""
        small = self.n_cases * self.gram.size <= MAX_KEPT_SIZE
        return self._kept_grams if small else self.design.case_grams()

    def least_squares(self, pairs: Pairs) -> Replicates:
        """β = G⁺b, and how it moves without each case that has a usable pair."""
        sums = pairs.case_sums()
        beta = self.inverse @ sums.sum(axis=0) / 2
        shifts, heavy = [], {}
        for cases, grams in self.grams():
            # (G - R)(β + shift) = b - T, so (G - R) shift = Rβ - T.
            rhs = apply(grams, beta) - sums[cases]
            # trace(G⁺R) bounds the eigenvalues of G⁺R, which lie between 0 and 1.
            leverage = grams.reshape(len(grams), -1) @ self.inverse.ravel()
            shifts.append(self._solve(grams, leverage, rhs, beta)[grams[:, 0, 0] > 0])
            for k in np.flatnonzero(leverage > HEAVY).tolist():
                heavy[cases.start + k] = grams[k].copy()
        return Replicates(beta, np.concatenate(shifts), heavy)

    def rests_on(
        self, heavy: dict[int, np.ndarray], contrast: np.ndarray, n_cases: int
    ) -> bool:
        """Whether some `n_cases` cases hold all that determines `contrast` · β."""
        v = self.inverse @ contrast
        shares = {k: v @ gram @ v / (v @ contrast) for k, gram in heavy.items()}
        standard = contrast / self.scale / np.linalg.norm(contrast / self.scale)
        for cases in combinations([k for k in shares if shares[k] > HEAVY], n_cases):
            if sum(shares[k] for k in cases) < 0.75:
                continue
            parts = [self.members[k] if self.members else np.array([k]) for k in cases]
            left = self.gram - sum(heavy[k] for k in cases)
            left += self.design.gram(np.concatenate(parts))  # which was taken out twice
            values, vectors = np.linalg.eigh(left / self._scales)
            if (abs(standard @ vectors[:, values < TOLERANCE]) > 1e-6).any():
                return True
        return False

    def _solve(
        self, grams: np.ndarray, leverage: np.ndarray, rhs: np.ndarray, beta: np.ndarray
    ) -> np.ndarray:
        if leverage.max() < 0.05:
            # The series (G - R)⁺ = Σ (G⁺R)ᵏ G⁺ is exact within a few products.
            shift = rhs @ self.inverse
            for _ in range(int(np.log(1e-14) / np.log(max(leverage.max(), 1e-14)))):
                shift = (rhs + apply(grams, shift)) @ self.inverse
            return shift

        left, rhs = (self.gram - grams) / self._scales, rhs / self.scale
        shift = np.empty_like(rhs)
        safe = leverage < 0.99
        regular = left[safe] + self.null @ self.null.T
        shift[safe] = np.linalg.solve(regular, rhs[safe, :, None])[..., 0]
        if not safe.all():
            # A level may vanish with its only stimulus; its coefficient is then 0.
            values, vectors = np.linalg.eigh(left[~safe])
            kept = values > TOLERANCE
            moved = apply(vectors.mT, rhs[~safe]) / np.where(kept, values, 1)
            dropped = -apply(vectors.mT, beta * self.scale)
            shift[~safe] = apply(vectors, np.where(kept, moved, dropped))
        return shift / self.scale


def apply(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiply each matrix by its vector."""
    return np.einsum("...ij,...j->...i", matrices, vectors)


def covariance(replicates: np.ndarray) -> np.ndarray:
    """The jackknife's covariance, from a row for each case left out."""
    n_cases = len(replicates)
    centred = replicates - replicates.mean(axis=0)
    return (n_cases - 1) / n_cases * centred.T @ centred
