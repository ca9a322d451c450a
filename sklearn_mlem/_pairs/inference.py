"""p-values for features, with the stimulus as the unit of evidence."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, special, stats

from .blocks import blocks
from .jackknife import Jackknife, covariance
from .pairs import Pairs


def _estimable(jackknife: Jackknife, terms: np.ndarray) -> np.ndarray:
    """Orthonormal contrasts of the `terms`' coefficients that the pairs determine."""
    null = jackknife.null[terms]
    if not (abs(null) > 1e-6).any():
        return np.eye(len(terms))
    vectors, values, _ = np.linalg.svd(null)
    free = vectors[:, np.count_nonzero(values > 1e-6) :]
    return linalg.qr(jackknife.scale[terms, None] * free, mode="economic")[0]


def confounded(
    jackknife: Jackknife, term_sets: Sequence[np.ndarray]
) -> list[list[int]]:
    """The collections of sets of terms that no pair can tell apart."""
    linked = abs(jackknife.null @ jackknife.null.T) > 1e-6
    found: list[list[int]] = []
    for terms in term_sets:
        if not _estimable(jackknife, terms).size:
            partners = linked[terms].any(axis=0)
            # With interactions, a product belongs to two features; squares decide.
            partners[1 + len(jackknife.design.features) :] = False
            sets = [k for k, other in enumerate(term_sets) if partners[other].any()]
            if len(sets) > 1 and sets not in found:
                found.append(sets)
    return found


def pvalues(
    pairs: Pairs,
    term_sets: Sequence[np.ndarray],
    fitted: np.ndarray,
    groups: np.ndarray | None,
) -> np.ndarray:
    """Test each set of terms. p is 1 where its `fitted` coefficients are all 0."""
    jackknife = Jackknife.of(pairs.design, groups)
    beta, shifts = jackknife.least_squares(pairs)
    n_cases = len(shifts)
    # The floor keeps rounding error from being significant in noise-free data.
    floor = 1e-12 * abs(beta * jackknife.scale).max() / jackknife.scale
    errors = covariance(shifts) + np.diag(floor**2)

    result = np.ones(len(term_sets))
    for k, terms in enumerate(term_sets):
        contrasts = _estimable(jackknife, terms)
        if not fitted[terms].any() or not contrasts.size:
            continue
        block = errors[terms][:, terms]
        if pairs.design.interactions:
            estimate, block = beta[terms] @ contrasts, contrasts.T @ block @ contrasts
            result[k] = _hotelling(estimate, block, n_cases)
        else:
            total = contrasts @ contrasts.sum(axis=0)  # the sum, as far as it is known
            if (variance := total @ block @ total) > 0:
                statistic = total @ beta[terms] / np.sqrt(variance)
                result[k] = special.stdtr(n_cases - 1, -statistic)
    return result


def _hotelling(estimate: np.ndarray, errors: np.ndarray, n_cases: int) -> float:
    """The p-value of the joint test that all of `estimate` is 0."""
    size = len(estimate)
    scale = np.sqrt(errors.diagonal())
    if n_cases <= size or not scale.all():
        return 1.0
    inverse = np.linalg.pinv(errors / np.outer(scale, scale), hermitian=True)
    wald = (estimate / scale) @ inverse @ (estimate / scale)
    statistic = wald * (n_cases - size) / (size * (n_cases - 1))
    return special.fdtrc(size, n_cases - size, statistic)


def false_discovery(pvalues: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's adjustment, over the p-values that are not NaN."""
    adjusted = np.array(pvalues, dtype=float)
    if (known := ~np.isnan(adjusted)).any():
        adjusted[known] = stats.false_discovery_control(adjusted[known])
    return adjusted


def sign_flips(
    values: np.ndarray, n_permutations: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Test that each column's mean is positive: alone, and by the largest statistic."""
    n_subjects, n_tests = values.shape
    if 2**n_subjects <= n_permutations:
        bits = np.arange(2**n_subjects)[:, None] >> np.arange(n_subjects) & 1
    else:
        bits = rng.integers(2, size=(1 + n_permutations, n_subjects))
        bits[0] = 0  # what was observed counts as a flip
    # No flip changes Σ x², so Σ x / |x| orders the flips as Student's t does.
    norms = np.linalg.norm(values, axis=0)
    known = ~np.isnan(norms)
    scaled = np.nan_to_num(values / np.where(norms > 0, norms, np.inf)) * known
    observed = scaled.sum(axis=0) - 1e-12
    alone, largest = np.zeros((2, n_tests))
    for block in blocks(len(bits), n_tests):
        flipped = (1.0 - 2 * bits[block]) @ scaled
        alone += (flipped >= observed).sum(axis=0)
        largest += (flipped.max(axis=1, keepdims=True) >= observed).sum(axis=0)
    alone, largest = np.where(known, [alone, largest], np.nan) / len(bits)
    return alone, largest
