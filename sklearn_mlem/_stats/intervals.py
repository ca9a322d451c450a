"""Confidence intervals for importances, and for their differences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from .._pairs.design import Design, sum_by
from .._pairs.pairs import Pairs
from .._pairs.products import case_sums
from .importance import TermSet, shared_maps
from .jackknife import Jackknife, apply

# The directions in which the edge of a contrast's ellipse is visited.
ANGLES = np.linspace(0, 2 * np.pi, 720, endpoint=False)


class Errors(NamedTuple):
    """How the importances of one layer would vary with other stimuli.

    An importance plus its `offset` has a root that is close to linear in the weight.
    The sums of products of the rows of `moves` are the covariances of those roots.
    """

    # A row for each case, which is 0 if it has no usable pair. The jackknife is of the
    # fit on all stimuli, and knows nothing of the noise that folds add. So a last row
    # holds how far the held-out roots lie from that fit's.
    moves: np.ndarray
    offsets: np.ndarray
    n_cases: int


def jackknife_errors(
    pairs: Pairs, term_sets: Sequence[TermSet], importances: np.ndarray
) -> Errors:
    """The errors of the held-out `importances`, from leaving out each case in turn."""
    a, b = _factors(pairs, term_sets)
    # With m = (a + b) / 2 and h = (a - b) / 2, the importance a b is m² - h². To first
    # order, its root with the offset h² moves as the mean of a and b in these shares.
    high_a, high_b = (np.maximum(factor.mean(axis=0), 0) for factor in (a, b))
    share = (high_a + 1e-12) / (high_a + high_b + 2e-12)
    roots, offsets = share * b + (1 - share) * a, (high_a - high_b) ** 2 / 4
    offsets = offsets.round(20)  # a contrast takes ratios, even of rounding errors
    used = used_cases(pairs.design)
    moves = np.zeros((len(used) + 1, len(term_sets)))
    moves[:-1][used] = (roots - roots.mean(axis=0)) * np.sqrt(1 - 1 / len(roots))
    moves[-1] = np.sqrt(np.maximum(importances, 0) + offsets) - (high_a + high_b) / 2
    return Errors(moves, offsets, len(roots))


def _factors(pairs: Pairs, term_sets: Sequence[TermSet]) -> np.ndarray:
    """Two factors of each least-squares importance, without each case in turn.

    The first is the signed root of 2 Var(u) / Var(t). The second equals it unless a
    term that is not fitted leaves some Cov(u, r). The conditional models stay fixed:
    they minimise Var(u), so refitting them would change that to second order only.
    """
    design = pairs.design
    jackknife, gram = Jackknife.of(design), design.gram(design.stimuli)
    maps, sums = shared_maps(design, gram, term_sets), case_sums(pairs)
    beta, shifts, _ = jackknife.least_squares(sums)
    betas = np.pad(beta + shifts, ((0, 0), (0, design.n_terms - design.n_fitted)))
    rest, done = sums.sum(axis=0) / 2 - sums, slice(0, 0)
    factors = np.empty((2, len(shifts), len(term_sets)))
    for cases, grams in jackknife.grams():
        used = grams[:, 0, 0] > 0
        done = slice(done.stop, done.stop + used.sum())
        left = gram - grams[used]
        of_t, left = rest[cases][used] / left[:, :1, 0], left / left[:, :1, :1]
        of_r = of_t[:, :-1] - apply(left, betas[done])  # the mean of z r
        own = [betas[done, terms.own] for terms in term_sets]
        u = np.stack([w @ residual for w, residual in zip(own, maps, strict=True)], 1)
        moment, sign = u @ left, np.sign([w.sum(axis=1) for w in own]).T
        variance = np.maximum(np.vecdot(u, moment) - moment[..., 0] ** 2, 0)
        gain = np.vecdot(u, of_r[:, None]) / np.where(variance > 0, variance, np.inf)
        with np.errstate(divide="ignore", invalid="ignore"):  # equal distances
            a = sign * np.sqrt(2 * variance / (of_t[:, -1:] - of_t[:, :1] ** 2))
            factors[:, done] = a, a * (1 + gain)
    return np.where(np.isinf(factors), np.nan, factors)


def intervals(
    importances: np.ndarray, errors: Errors, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper ends of an interval around each of the `importances`."""
    quantile = special.stdtrit(errors.n_cases - 1, (1 + confidence) / 2)
    margin = quantile * np.linalg.norm(errors.moves, axis=0)
    centre = np.sqrt(np.maximum(importances, 0) + errors.offsets)
    low = np.maximum(np.maximum(centre - margin, 0) ** 2 - errors.offsets, 0)
    return np.minimum(low, importances), (centre + margin) ** 2 - errors.offsets


def used_cases(design: Design) -> np.ndarray:
    """Whether each case has a usable pair, and so a replicate."""
    rows, groups = design.stimuli, design.mask.groups
    degrees = design.mask.times(rows, np.ones((len(rows), 1)))[:, 0]
    return (degrees if groups is None else sum_by(groups, degrees)) > 0


def contrasts(
    importances: np.ndarray, errors: Errors, confidence: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ends of an interval for each a - b, and a two-sided p-value.

    `importances` and their `errors` have a first axis for the two sides.
    The test is Student's on the difference of the roots. The interval is the range of
    a - b over the roots' confidence ellipse, so it leaves 0 out where the test rejects.
    """
    # The roots can be compared once both sides have the same offset.
    squares, n_cases = np.maximum(importances, 0), np.min(errors.n_cases)
    roots = np.sqrt(squares + errors.offsets.max(axis=0))
    slopes = (np.sqrt(squares + errors.offsets) + 1e-12) / (roots + 1e-12)
    moves = errors.moves * slopes[:, None]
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
