"""The correlation of two centred targets, its interval, and the features' shares."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from .._pairs.moments import term_covariance
from .importance import residual_maps
from .jackknife import TOLERANCE

# Without one of fewer cases than this, centring leaves nothing to correlate.
MIN_CASES = 5


def correlations(
    between: np.ndarray, a: np.ndarray, b: np.ndarray, confidence: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The correlation of each two layers, and the ends of its interval.

    The arguments hold the sums of products over each case's pairs, with shapes
    (n_cases, n_a, n_b), (n_cases, n_a) and (n_cases, n_b). The interval is the
    jackknife's, on Fisher's scale.
    """
    sums, n_cases = (between, a[:, :, None], b[:, None]), len(between)
    totals = [own.sum(axis=0) / 2 for own in sums]
    centre = _correlate(*totals)
    if n_cases < MIN_CASES:
        return centre, centre * np.nan, centre * np.nan
    # Centring the others anew takes another 1 / (n - 3) of a stimulus's sum with it.
    factor = (n_cases - 2) / (n_cases - 3)
    rest = (total - factor * own for total, own in zip(totals, sums, strict=True))
    error = np.sqrt((n_cases - 1) * _fisher(_correlate(*rest)).var(axis=0))
    margin = special.stdtrit(n_cases - 1, (1 + confidence) / 2) * error
    low, high = np.tanh(_fisher(centre) - margin), np.tanh(_fisher(centre) + margin)
    return centre, np.minimum(low, centre), np.maximum(high, centre)


def _correlate(between: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = (np.sqrt(np.where(own > 0, own, np.nan)) for own in (a, b))
    return np.clip(between / a / b, -1, 1)


def _fisher(correlation: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(correlation, -1 + 1e-12, 1 - 1e-12))


def shares(
    gram: np.ndarray, a: np.ndarray, b: np.ndarray, term_sets: Sequence[np.ndarray]
) -> np.ndarray:
    """How far the residuals' covariance falls when each set of terms joins the others.

    `a` and `b` hold Cov(z, t) for each layer. The result has the shape
    (n_a, n_b, n_sets). By Frisch and Waugh's theorem, the fall is the covariance of the
    two targets' regressions on the set's own residual.
    """
    covariance, falls = term_covariance(gram), []
    spread = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    maps = residual_maps(gram, term_sets, True)
    for terms, residual in zip(term_sets, maps, strict=True):
        residual = residual / spread[terms, None]
        values, vectors = np.linalg.eigh(residual @ covariance @ residual.T)
        kept = values > TOLERANCE
        whiten = residual.T @ vectors[:, kept] / np.sqrt(values[kept])
        falls.append((a @ whiten) @ (b @ whiten).T)
    return np.stack(falls, axis=-1)
