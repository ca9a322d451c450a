"""The jackknife's test of a feature's least-squares coefficients."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, special

from .._pairs.pairs import Pairs
from .jackknife import Identified, Jackknife, Replicates, covariance


def _estimable(known: Identified, terms: np.ndarray) -> np.ndarray:
    """Orthonormal contrasts of the `terms`' coefficients that the pairs determine."""
    null = known.null[terms]
    if not (abs(null) > 1e-6).any():
        return np.eye(len(terms))
    vectors, values, _ = np.linalg.svd(null)
    free = vectors[:, np.count_nonzero(values > 1e-6) :]
    return linalg.qr(known.scale[terms, None] * free, mode="economic")[0]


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


def pvalues(pairs: Pairs, term_sets: Sequence[np.ndarray]) -> np.ndarray:
    """Test that the coefficients of each set of terms are positive."""
    jackknife = Jackknife.of(pairs.design)
    beta, shifts, _ = replicates = jackknife.least_squares(pairs)
    # The floor keeps rounding error from being significant in noise-free data.
    floor = 1e-12 * abs(beta * jackknife.scale).max() / jackknife.scale
    errors = covariance(shifts) + np.diag(floor**2)

    result = np.ones(len(term_sets))
    for k, terms in enumerate(term_sets):
        contrasts = _estimable(jackknife, terms)
        if not contrasts.size:
            continue
        directions = _directions(jackknife, terms) @ contrasts @ contrasts.T
        tails = [
            _tail(jackknife, direction, replicates, errors)
            for direction in directions @ np.eye(len(beta))[terms]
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
    squares = terms <= len(jackknife.design.features)
    if squares.all():
        return np.ones((1, len(terms)))
    return np.array([squares, jackknife.gram[0, terms] / jackknife.gram[0, 0]])
