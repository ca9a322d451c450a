"""Confidence intervals for importances, and for their differences."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from .._pairs.design import Design, sum_by
from .._pairs.pairs import Pairs
from .importance import residual_maps
from .jackknife import Jackknife, apply

# The directions in which the edge of a contrast's ellipse is visited.
ANGLES = np.linspace(0, 2 * np.pi, 720, endpoint=False)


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
    return np.where(np.isinf(roots), np.nan, roots)


def intervals(
    importances: np.ndarray, moves: np.ndarray, n_cases: int, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """The ends of an interval around the `importances`, from their `deviations`."""
    quantile = special.stdtrit(n_cases - 1, (1 + confidence) / 2)
    margin = quantile * np.linalg.norm(moves[:-1], axis=0)
    centre = np.sqrt(np.maximum(importances, 0))
    low = np.maximum(centre - margin, 0) ** 2
    return np.minimum(low, importances), (centre + margin) ** 2


def used_cases(design: Design) -> np.ndarray:
    """Whether each case has a usable pair, and so a row in `root_replicates`."""
    rows, groups = design.stimuli, design.mask.groups
    degrees = design.mask.times(rows, np.ones((len(rows), 1)))[:, 0]
    return (degrees if groups is None else sum_by(groups, degrees)) > 0


def deviations(
    importances: np.ndarray, roots: np.ndarray, used: np.ndarray
) -> np.ndarray:
    """Rows whose sums of products are the covariances of the importances' roots.

    There is one for every case, which is 0 if it has no usable pair. The jackknife is
    of the fit on all stimuli, and knows nothing of the noise that folds add. So a last
    row holds how far the held-out roots lie from that fit's.
    """
    rows, mean = np.zeros((len(used) + 1, roots.shape[1])), roots.mean(axis=0)
    rows[:-1][used] = (roots - mean) * np.sqrt(1 - 1 / len(roots))
    rows[-1] = np.sqrt(np.maximum(importances, 0)) - np.maximum(mean, 0)
    return rows


def contrasts(
    importances: np.ndarray, moves: np.ndarray, n_cases: int, confidence: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ends of an interval for each a - b, and a two-sided p-value.

    `importances` has the shape (2, n_names), and `moves` holds their two `deviations`.
    The test is Student's on the difference of the roots. The interval is the range of
    a - b over the roots' confidence ellipse, so it leaves 0 out where the test rejects.
    """
    roots = np.sqrt(np.maximum(importances, 0))
    apart, together = moves[0] - moves[1], (moves[0] + moves[1]) / 2
    gap, error = roots[0] - roots[1], np.linalg.norm(apart, axis=0)
    # Responses that differ in their units alone have roots that differ by rounding.
    error = np.maximum(error, 1e-6)
    pvalues = 2 * special.stdtr(n_cases - 1, -abs(gap) / error)

    # The roots' mean moves partly with their gap, and partly by itself.
    along = np.einsum("ij,ij->j", together, apart) / error
    across = np.sqrt(np.maximum((together**2).sum(axis=0) - along**2, 0))
    quantile = special.stdtrit(n_cases - 1, (1 + confidence) / 2)
    cos, sin = quantile * np.cos(ANGLES)[:, None], quantile * np.sin(ANGLES)[:, None]
    mean, half = (
        roots.mean(axis=0) + along * cos + across * sin,
        (gap + error * cos) / 2,
    )
    edge = np.maximum(mean + half, 0) ** 2 - np.maximum(mean - half, 0) ** 2
    difference = importances[0] - importances[1]  # a negative one has no root
    low, high = edge.min(axis=0), edge.max(axis=0)
    return np.minimum(low, difference), np.maximum(high, difference), pvalues
