"""Confidence intervals for importances."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from .._pairs.pairs import Pairs
from .importance import residual_maps
from .jackknife import Jackknife, apply, covariance


def root_replicates(
    pairs: Pairs,
    term_sets: Sequence[np.ndarray],
    conditional: bool,
) -> np.ndarray:
    """The signed root of each least-squares importance, without each case in turn.

    Least squares leaves Cov(u, r) = 0, so the importance is 2 Var(u) / Var(t). The
    conditional models stay fixed: they minimise Var(u), so refitting them would
    change it to second order only.
    """
    jackknife = Jackknife.of(pairs.design)
    maps = residual_maps(jackknife.gram, term_sets, conditional)
    beta, shifts, _ = jackknife.least_squares(pairs)
    sums = pairs.case_sums(squares=True)
    rest = sums.sum(axis=0) / 2 - sums
    roots = np.empty((len(shifts), len(term_sets)))
    done = slice(0, 0)
    for cases, grams in jackknife.grams():
        used = grams[:, 0, 0] > 0
        done = slice(done.stop, done.stop + used.sum())
        left, betas = jackknife.gram - grams[used], beta + shifts[done]
        n_pairs = left[:, 0, 0]
        mean, second = rest[cases][used][:, [0, -1]].T / n_pairs
        for k, (terms, residual) in enumerate(zip(term_sets, maps, strict=True)):
            u = betas[:, terms] @ residual
            moment = apply(left, u) / n_pairs[:, None]
            variance = np.maximum(np.vecdot(u, moment) - moment[:, 0] ** 2, 0)
            sign = np.sign(betas[:, terms].sum(axis=1))
            with np.errstate(divide="ignore", invalid="ignore"):  # equal distances
                roots[done, k] = sign * np.sqrt(2 * variance / (second - mean**2))
    return roots


def intervals(
    importances: np.ndarray, roots: np.ndarray, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper ends of an interval around each of the `importances`."""
    quantile = special.stdtrit(len(roots) - 1, (1 + confidence) / 2)
    margin = quantile * np.sqrt(covariance(roots).diagonal())
    centre = np.sqrt(np.maximum(importances, 0))
    low = np.maximum(centre - margin, 0) ** 2
    return np.minimum(low, importances), (centre + margin) ** 2
