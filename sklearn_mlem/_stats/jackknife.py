"""Leave out one stimulus or one group at a time, and test coefficients by that."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from .._pairs.design import Design, members
from .._pairs.moments import Moments
from .._pairs.pairs import Pairs
from .importance import TermSet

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

    def __init__(self, design: Design, terms: np.ndarray) -> None:
        self.design, self.terms = design, terms
        super().__init__(self._cut(design.gram(design.stimuli)))
        groups = design.mask.groups
        self.members = None if groups is None else members(groups, design.stimuli)
        self.n_cases = len(self.members or design.stimuli)

    @classmethod
    def of(cls, design: Design, extra: np.ndarray | None = None) -> "Jackknife":
        """The jackknife of the fitted terms and `extra` ones, for all layers."""
        terms = np.arange(design.n_fitted)
        terms = terms if extra is None else np.union1d(terms, extra)
        return design.remember(("jackknife", *terms), lambda: cls(design, terms))

    def _cut(self, grams: np.ndarray) -> np.ndarray:
        if len(self.terms) == self.design.n_terms:
            return grams
        return grams[..., self.terms[:, None], self.terms]

    def grams(self) -> Iterable[tuple[slice, np.ndarray]]:
        """R = Σ zzᵀ of all terms, over the pairs that each case is in, in blocks."""
        design = self.design
        if self.n_cases * design.n_terms**2 > MAX_KEPT_SIZE:
            return design.case_grams()
        return design.remember("case grams", lambda: list(design.case_grams()))

    def least_squares(self, sums: np.ndarray) -> Replicates:
        """β = G⁺b, and how it moves without each case that has a usable pair.

        `sums` has Σ zt over the pairs of each case.
        """
        sums = sums[:, self.terms]
        beta = self.inverse @ sums.sum(axis=0) / 2
        shifts, heavy = [], {}
        for cases, grams in self.grams():
            grams = self._cut(grams)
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
            # The pairs between these cases were taken out twice.
            left += self._cut(self.design.gram(np.concatenate(parts)))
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


def _estimable(known: Identified, terms: np.ndarray) -> np.ndarray:
    """Orthonormal contrasts of the `terms`' coefficients that the pairs determine."""
    null = known.null[terms]
    if not (abs(null) > 1e-6).any():
        return np.eye(len(terms))
    vectors, values, _ = np.linalg.svd(null)
    free = vectors[:, np.count_nonzero(values > 1e-6) :]
    return linalg.qr(known.scale[terms, None] * free, mode="economic")[0]


def estimable(gram: np.ndarray, terms: TermSet) -> int:
    """How many combinations of these terms the pairs tell from those they are given."""
    used = np.r_[terms.own, 0, terms.given]
    known = Identified(gram[np.ix_(used, used)])
    return _estimable(known, np.arange(len(terms.own))).shape[1]


def confounded(
    gram: np.ndarray, n_features: int, term_sets: Sequence[np.ndarray]
) -> list[list[int]]:
    """The collections of sets of terms that no pair can tell apart."""
    known = Identified(gram)
    linked = abs(known.null @ known.null.T) > 1e-6
    found: list[list[int]] = []
    for terms in term_sets:
        if not _estimable(known, terms).size:
            partners = linked[terms].any(axis=0)
            # With interactions, a product belongs to two features; squares decide.
            partners[1 + n_features :] = False
            sets = [k for k, other in enumerate(term_sets) if partners[other].any()]
            if len(sets) > 1 and sets not in found:
                found.append(sets)
    return found


def pvalues(pairs: Pairs, term_sets: Sequence[TermSet]) -> np.ndarray:
    """Test that each set's coefficients are positive; NaN if nothing fixes them."""

    @cache
    def replicate(jackknife: Jackknife) -> tuple[Replicates, np.ndarray]:
        sums = pairs.by_case(pairs.stimulus_cross)
        beta, shifts, _ = replicates = jackknife.least_squares(sums)
        # The floor keeps rounding error from being significant in noise-free data.
        floor = 1e-12 * abs(beta * jackknife.scale).max() / jackknife.scale
        return replicates, covariance(shifts) + np.diag(floor**2)

    result = np.full(len(term_sets), np.nan)
    for k, (terms, given) in enumerate(term_sets):
        jackknife = Jackknife.of(pairs.design, given)
        if (contrasts := _estimable(jackknife, terms)).size:
            directions = _directions(jackknife, terms) @ contrasts @ contrasts.T
            tails = [
                _tail(jackknife, direction, *replicate(jackknife))
                for direction in directions @ np.eye(len(jackknife.terms))[terms]
            ]
            result[k] = min(1, len(tails) * min(tails))
    return result


def _tail(
    jackknife: Jackknife,
    contrast: np.ndarray,
    replicates: Replicates,
    errors: np.ndarray,
) -> float:
    """The one-sided p-value of `contrast` · β."""
    beta, shifts, heavy = replicates
    n_cases = len(shifts)
    if not (variance := contrast @ errors @ contrast) > 0:
        return 1.0
    statistic, degrees = contrast @ beta / np.sqrt(variance), n_cases - 1
    if jackknife.rests_on(heavy, contrast, 1):
        # One case has no spread. This is the t of an estimate that is 0 without it.
        statistic = min(statistic, n_cases / degrees)
    elif jackknife.rests_on(heavy, contrast, 2):
        degrees = 1  # the difference between the two is most of the error
    return special.stdtr(degrees, -statistic)


def _directions(jackknife: Jackknife, terms: np.ndarray) -> np.ndarray:
    """The sums of the `terms`' coefficients that are positive if they matter.

    In a PSD matrix, a feature with any effect has a positive diagonal entry. With
    products, its mean contribution to t is often the more precise, so both are tried.
    """
    squares = terms <= jackknife.design.n_features
    if squares.all():
        return np.ones((1, len(terms)))
    return np.array([squares, jackknife.gram[0, terms] / jackknife.gram[0, 0]])


def free_weights(
    design: Design, moments: Moments, term_sets: Sequence[TermSet], fit_intercept: bool
) -> np.ndarray:
    """The sum of each set's least-squares weights; NaN if nothing fixes it.

    Unlike an MLEM's weights these may be negative, so noise leaves them 0 on average.
    """
    found = []
    for own, given in term_sets:
        terms = np.r_[[0] * fit_intercept, own, given].astype(int)
        known = Identified(moments.gram[np.ix_(terms, terms)])
        contrast = 1.0 * np.isin(terms, own[own <= design.n_features])
        standard = contrast / known.scale
        fixed = (abs(standard @ known.null) < 1e-6 * standard.max()).all()
        value = moments.cross[..., terms] @ (known.inverse @ contrast)
        found.append(value if fixed else np.nan * value)
    return np.array(found).T
