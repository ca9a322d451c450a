"""The sign-flip test: does a feature shift the responses, given the other features?

Its statistic is T(s) = sᵀAs / sᵀBs, where s holds a sign for each case. There are two
routes to those forms, and `_judge` is the one test on them.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from .._pairs.blocks import blocks
from .._pairs.distances import Precomputed
from .._pairs.pairs import Pairs
from .._pairs.stacks import Spheres
from .._pairs.targets import Power
from .flip_design import FlipDesign
from .flip_evidence import Evidence, gather

# A p-value that rests on so few flips is taken from a fitted tail instead.
MAX_RARE_FLIPS = 3
# The variances are refined until about this share of their bias is left.
BIAS_LEFT = 3e-3
MAX_REFINEMENTS = 8
N_FILLINGS = 30


class Flipped(NamedTuple):
    """The outcome by layer and set of features; NaN where there is nothing to flip."""

    pvalues: np.ndarray
    floors: np.ndarray  # the lowest p-values that any responses could have given
    statistics: np.ndarray  # with a last axis for the flips, the observed one first


def lowest_pvalue(n_cases: int | np.integer) -> float:
    """The chance of the observed signs, or of their opposite, among all flips."""
    return 2.0 ** (1 - int(n_cases))


def flip_test(design: FlipDesign, layers: Pairs | Spheres) -> Flipped:
    """Test each of the design's sets of features, in one layer or in many spheres."""
    found: list[list[Flipped]] = [[] for _ in range(design.n_sets)]
    shape = len(layers) if isinstance(layers, Spheres) else 1, design.n_sets
    for evidence in gather(design, layers):
        found[evidence.regression.key].append(_judge(evidence, design.exhaustive))
    pvalues, floors = np.full((2, *shape), np.nan)
    statistics = np.full((*shape, len(design.signs)), np.nan)
    for key, ways in enumerate(found):
        if ways:
            best = ways[0] if len(ways) == 1 else _best_of(ways)
            pvalues[:, key], floors[:, key], statistics[:, key] = best
    return Flipped(pvalues, floors, statistics)


def _best_of(ways: list[Flipped]) -> Flipped:
    """Bonferroni's rule, for a feature that is tested in several ways."""
    pvalues, floors, statistics = map(np.array, zip(*ways, strict=True))
    # A way with too few cases would only divide the level.
    kept = floors <= 0.025
    kept[floors[:, 0].argmin()] = True
    lowest = (p.min(axis=0, where=kept, initial=1) for p in (pvalues, floors))
    pvalue, floor = (np.minimum(1, kept.sum(axis=0) * p) for p in lowest)
    largest = statistics.max(axis=0, where=kept[..., None], initial=-np.inf)
    return Flipped(pvalue, floor, _standardise(largest, np.isfinite(largest))[1])


def _judge(evidence: Evidence, exhaustive: bool) -> Flipped:
    """Each layer's p-value, and the standardised T of every flip."""
    regression, variances = evidence.regression, _variances(evidence)
    above, below, scores, traces = evidence.flipped(variances)
    # Rounding is no evidence, but T is a ratio, which cannot tell it from a signal.
    left = scores > np.maximum(
        evidence.rounding * regression.shares.sum(), 1e-9 * traces
    )
    # A flip can turn the feature into a nuisance, which leaves 0 / 0.
    defined = below > 1e-9 * traces[:, None]
    defined &= (left & defined[:, 0])[:, None]
    ratios = np.divide(above, below, out=np.zeros_like(above), where=defined)
    observed = ratios[:, 0].copy()
    reaching, statistics = _standardise(ratios, defined)
    pvalues = np.where(reaching, reaching / np.maximum(defined.sum(axis=1), 1), 1)
    rare = (reaching > 0) & (reaching <= MAX_RARE_FLIPS) & (not exhaustive)
    for k in np.flatnonzero(rare).tolist():
        a, b = evidence.forms(k, variances[k])
        pvalues[k] = pearson_tail(a - observed[k] * b)

    # Flips need symmetric residuals. Skewness counts if it is beyond chance, and if the
    # feature has too few stimuli on one side for their sum to average it out.
    least = max(48 / len(regression.shares), 0.01 * regression.n_terms)
    if (skewed := np.flatnonzero(left & (evidence.skewness > least))).size:
        ratios = _permuted(evidence, skewed)
        reaching, statistics[skewed] = _standardise(ratios, np.isfinite(ratios))
        shares = np.where(reaching, reaching / ratios.shape[1], 1)
        pvalues[skewed] = np.maximum(pvalues[skewed], shares)
    floors = np.full(len(pvalues), lowest_pvalue(regression.n_cases))
    return Flipped(np.maximum(pvalues, floors), floors, statistics)


def _standardise(ratios: np.ndarray, defined: np.ndarray) -> tuple[np.ndarray, ...]:
    """How many of each row's draws reach the first, and their z-scores, in place.

    Both are 0 for a row that does not vary.
    """
    counts, largest = np.maximum(defined.sum(axis=1), 1), abs(ratios).max(axis=1)
    ratios -= (ratios.sum(axis=1) / counts)[:, None]
    ratios *= defined
    spread = np.sqrt(np.vecdot(ratios, ratios) / counts)
    varies = spread > 1e-9 * largest
    ratios *= (1 / np.where(varies, spread, np.inf))[:, None]
    return varies * ((ratios >= ratios[:, :1] - 1e-7) & defined).sum(axis=1), ratios


def _permuted(evidence: Evidence, layers: np.ndarray) -> np.ndarray:
    """T when the feature is permuted within the cells, for as many draws as flips."""
    regression = evidence.regression
    rng = np.random.default_rng(regression.seed)
    cells, (n_rows, width) = regression.block.cells, regression.tested.shape
    ratios, nuisance = (
        np.empty((len(layers), len(regression.signs))),
        regression.nuisance(),
    )
    for draws in blocks(ratios.shape[1], n_rows * width):
        order = (cells + rng.random((draws.stop - draws.start, n_rows))).argsort()
        if not draws.start:
            order[0] = np.arange(n_rows)
        weights = regression.tested[order].mT.reshape(-1, n_rows)
        # Part of a permuted feature falls into the nuisance, and explains nothing.
        below = 1 - ((weights @ nuisance) ** 2).sum(axis=1)
        above = evidence.projected(layers, weights).reshape(len(layers), -1, width)
        ratios[:, draws] = above.sum(axis=2) / (
            below.reshape(-1, width).sum(axis=1) + 1e-9
        )
    return ratios


def _variances(evidence: Evidence) -> np.ndarray:
    """The v for which R diag(v) R has the diagonal of R K R.

    The first guess lends each observation some of the others' noise, and with many
    units that small bias is significant. Each step multiplies it by the leverage.
    """
    regression, rounding = evidence.regression, evidence.rounding[:, None]
    leverages = regression.leverages
    slack = 1 - regression.block.centring - leverages
    free = slack > 1e-9
    residuals = np.maximum(evidence.residuals, rounding) * free
    variances, bias = residuals / np.where(free, slack, 1), 1.0
    for _ in range(MAX_REFINEMENTS):
        if (bias := bias * leverages[free].max()) < BIAS_LEFT:
            break
        implied = evidence.implied(variances)
        variances *= residuals / np.where(implied > 0, implied, np.inf)
    # Distances that are not Euclidean can give a negative square, and so no variance.
    variances[(evidence.residuals[:, free] < -rounding).any(axis=1)] = 1
    return variances


def pearson_tail(c: np.ndarray) -> float:
    """The chance that sᵀCs ≥ 0, from its first three moments (Winkler et al. 2016)."""
    mean, c = c.trace(), c - np.diag(c.diagonal())
    spread = np.sqrt(2 * (c**2).sum())
    c /= spread
    # A tail that is lighter than the normal one is not trusted.
    shape = 4 / max(8 * (c @ c * c).sum(), 1e-2) ** 2
    return special.gammaincc(shape, max(shape - np.sqrt(shape) * mean / spread, 0))


def filled(pairs: Pairs, regressors: np.ndarray) -> Pairs:
    """The pairs of a matrix, with each masked one as the `regressors` predict it.

    That pair is then no evidence either way. The diagonal is filled in too on the way,
    because its zeros lack the noise that every other entry has.
    """
    rows = pairs.design.stimuli
    t = pairs.target.apply(pairs.distances.tile(rows, rows))
    np.fill_diagonal(t, np.nan)
    i, j = np.nonzero(np.isnan(t))
    t[i, j] = np.nanmean(t)
    basis = linalg.orth(np.column_stack([np.ones(len(t)), regressors]), 1e-7)
    for _ in range(N_FILLINGS):
        half = t @ basis
        half -= basis @ (basis.T @ half / 2)  # t - R t R is half Bᵀ plus its transpose
        t[i, j] = np.vecdot(half[i], basis[j]) + np.vecdot(basis[i], half[j])
    np.fill_diagonal(t, 0)
    return Pairs(pairs.design, Precomputed(t), Power(1))
