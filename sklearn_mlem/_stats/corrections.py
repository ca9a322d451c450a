"""Corrections for many tests, and the test across subjects."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from .._pairs.blocks import blocks


def false_discovery(pvalues: ArrayLike) -> np.ndarray:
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
