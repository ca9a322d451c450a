"""The directions along which features move the responses, and their products."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from .._pairs.blocks import blocks
from .._pairs.design import Categorical, Feature, Vector, share_between, sum_by
from .flip_design import (
    MAX_LEVELS,
    TOLERANCE,
    Block,
    FlipDesign,
    make_regressors,
    span,
)
from .flip_evidence import ROUNDING

MIN_CASES = 3


class Directions(NamedTuple):
    """A feature's directions, and what no feature explains."""

    levels: np.ndarray  # (n_levels, n_units), or one row for a continuous feature
    residuals: np.ndarray  # (n_rows, n_units)


def columns_of(feature: Feature, rows: np.ndarray) -> np.ndarray:
    """A column for each level, or else the values; 0 where the feature is missing."""
    if isinstance(feature, Categorical):
        return 1.0 * (feature.codes[rows, None] == np.arange(feature.n_levels))
    return np.nan_to_num(feature.values[rows].reshape(len(rows), -1))


def fit_directions(
    features: Sequence[Feature],
    f: int,
    y: np.ndarray,
    groups: np.ndarray | None = None,
    rows: np.ndarray | None = None,
    pool: Iterable[int] | None = None,
) -> Directions:
    """What each level of feature f adds to y, given the `pool`, by default all others.

    It is the least-squares fit on the `rows`, and the levels average 0 over them. A
    level that they lack gets NaN, as do all levels if the pool determines the feature.
    """
    rows = np.arange(len(y)) if rows is None else rows
    feature, y = features[f], y[rows].astype(float)
    pool = range(len(features)) if pool is None else pool
    others = {g: features[g] for g in pool if g != f}
    others[f] = Categorical(1 * feature.present, 2)
    own = columns_of(feature, rows)
    # On columns of length 1, the shortest solution is centred over the stimuli.
    lengths = np.linalg.norm(own, axis=0)
    own /= np.where(lengths > 0, lengths, np.inf)

    # The groups' means are a nuisance for a feature that varies mostly inside them.
    cells = np.zeros(len(rows), dtype=int)
    if groups is not None and share_between(feature, groups) < 0.5:
        cells = np.unique_inverse(groups[rows]).inverse_indices
    room, rng = len(rows) - cells.max() - 1, np.random.default_rng(0)
    nuisance = make_regressors(others, rows, set(), room, rng).matrix
    sizes = np.bincount(cells)[cells, None]
    nuisance, own, y = (m - sum_by(cells, m)[cells] / sizes for m in (nuisance, own, y))
    basis = span(nuisance)[0]
    left, values, right = span(own - basis @ (basis.T @ own))
    along = left.T @ y
    known = (lengths > 0) & (values.size > 0)
    levels = right.T / values @ along / np.where(known, lengths, np.nan)[:, None]
    return Directions(levels, y - basis @ (basis.T @ y) - left @ along)


def combination(a: Feature, b: Feature) -> Feature:
    """What two features say together, and neither says alone."""
    present = a.present & b.present
    rows, nothing = np.flatnonzero(present), Categorical(0 * present, 1)
    if np.prod([getattr(f, "n_levels", 1) for f in (a, b)]) > MAX_LEVELS:
        if not (isinstance(a, Categorical) and isinstance(b, Categorical)):
            return nothing
        # Among so many cells, nearly all contrasts belong to the combination.
        cells = np.where(present, a.codes * b.n_levels + b.codes, -1)
        levels, codes = np.unique_inverse(np.append(-1, cells))
        return Categorical(codes[1:] - 1, len(levels) - 1) if rows.size else nothing
    if not rows.size:
        return nothing
    p, q = columns_of(a, rows), columns_of(b, rows)
    product = (p[:, :, None] * q[:, None]).reshape(len(rows), -1)
    alone = span(np.c_[np.ones(len(rows)), p, q])[0]
    left, sizes, _ = span(product - alone @ (alone.T @ product))
    if not sizes.size:
        return nothing
    values = np.zeros((len(present), len(sizes)))
    # Rounding keeps the stimuli of one cell equal.
    values[rows] = (left * sizes / sizes[0] * len(rows) ** 0.5).round(9)
    return Vector(values, present)


class Scorer:
    """Turns responses into a feature's effect, and each case's share of its error."""

    def __init__(self, block: Block, key: int, n_cases: int) -> None:
        line, *curve = (own for own in block.contrasts if own.key == key)
        last, self._block = [line, *curve][-1], block
        self.tested = block.basis @ line.tested
        self._fitted = block.basis @ np.hstack([last.nuisance, last.tested])
        # The fit takes a part of each case's error. Without it given back, the noise
        # that two sides share would count as a common code.
        shares = np.add.reduceat((self.tested**2).sum(axis=1), block.starts)
        taken = (block.by_case(self.tested, self._fitted) ** 2).sum(axis=(1, 2))
        free = shares - taken > 1e-10
        self.weights = np.zeros(n_cases)
        self.weights[block.cases[free]] = shares[free] / shares[free].sum()
        # The cases count as fewer if some of them carry most of the feature.
        self.dof = max(1 / (float(self.weights @ self.weights) or 1) - 1, 1)
        squares = self.weights[block.cases] * shares.sum()
        self._scales = np.sqrt(squares / np.where(free, shares - taken, np.inf))

    def contrasts(self, feature_columns: np.ndarray) -> np.ndarray:
        """The effect that each column would have as a unit's response."""
        return self.tested.T @ self._block.observe(feature_columns[self._block.rows])

    def __call__(self, y: np.ndarray) -> np.ndarray:
        """The effect and then the errors: (1 + n_cases, n_contrasts, n_units)."""
        block, y = self._block, y[self._block.rows].astype(float)
        y = block.observe(y - y.mean(axis=0))
        scores = np.zeros((1 + len(self.weights), self.tested.shape[1], y.shape[1]))
        scores[0] = self.tested.T @ y
        errors = block.by_case(self.tested, y - self._fitted @ (self._fitted.T @ y))
        scores[1 + block.cases] = self._scales[:, None, None] * errors
        # A unit that the feature leaves alone still has scores, from rounding.
        return scores * ((scores**2).sum(axis=(0, 1)) > ROUNDING * (y**2).mean(axis=0))


def scorer_of(design: FlipDesign, key: int) -> Scorer | None:
    """That of the way to test a hypothesis that has the most cases, if enough."""
    ways = (b for b in design.blocks if any(own.key == key for own in b.contrasts))
    scorers = (Scorer(block, key, design.signs.shape[1]) for block in ways)
    usable = (own for own in scorers if np.count_nonzero(own.weights) >= MIN_CASES)
    return max(usable, key=lambda own: np.count_nonzero(own.weights), default=None)


def common_contrasts(a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
    """Maps from two sides' effects to the contrasts that both can estimate.

    The parallel sum of their Gram matrices weighs each by the less precise side.
    """
    scale = max(abs(a).max(), abs(b).max())
    a, b = a / scale, b / scale
    between = a @ np.linalg.pinv(a.T @ a + b.T @ b, 1e-10) @ b.T
    values, vectors = np.linalg.eigh(a.T @ between @ b)
    root = (vectors * np.sqrt(abs(values))).T[values > TOLERANCE]
    return [root @ np.linalg.pinv(side, TOLERANCE) for side in (a, b)]


def products(
    scorers: Sequence[Scorer],
    ys: Sequence[np.ndarray],
    maps: Sequence[np.ndarray] | None = None,
) -> np.ndarray:
    """Σ_{c≠d} ⟨S_c, S_d⟩ for each two sides, then how each case moves it.

    The shape is (1 + n_cases, n_sides, n_sides). The squares of the moves add up to
    the jackknife's variance, which they are exactly if all cases have one design.
    """
    weights = np.transpose([scorer.weights for scorer in scorers])
    effects, errors = np.zeros((2, 1 + len(weights), len(ys), len(ys)))
    # A product for each case is slow on thin slices, so these are 16 blocks large.
    height = max(len(ys[0]), len(ys) * len(weights) * scorers[0].tested.shape[1] // 16)
    for units in blocks(ys[0].shape[1], height):
        each = [scorer(y[:, units]) for scorer, y in zip(scorers, ys, strict=True)]
        each = each if maps is None else list(map(np.matmul, maps, each))
        scores = np.stack([own.reshape(len(own), -1) for own in each], axis=1)
        effects += scores @ scores[0].T
        errors += scores @ scores.mT
    n = np.count_nonzero(weights, axis=0).min()
    found = effects + effects.mT - 2 * np.sqrt(n * (n - 1)) / (n - 2) * errors
    found[0] = effects[0] - errors[1:].sum(axis=0)
    found[1:] -= (weights[:, None] + weights[..., None]) / 2 * found[1:].sum(axis=0)
    return found


def align(found: np.ndarray, dof: np.ndarray, confidence: float) -> np.ndarray:
    """The alignment, its interval, and the two-sided p-value of the product.

    `found` is as in `products`, with a second axis for ab, aa and bb.
    """
    (ab, aa, bb), moves = found[0], found[1:]
    aa, bb = np.where((aa > 0) & (bb > 0), [aa, bb], np.nan)
    scale = np.sqrt(aa * bb)
    ratio = moves[:, 0] - ab / 2 * (moves[:, 1] / aa + moves[:, 2] / bb)
    half = stats.t.ppf((1 + confidence) / 2, dof) * np.linalg.norm(ratio, axis=0)
    # Rounding is no evidence.
    error = np.fmax(np.linalg.norm(moves[:, 0], axis=0), TOLERANCE * scale)
    pvalues = 2 * stats.t.sf(abs(ab) / np.where(error > 0, error, np.inf), dof)
    return np.array([ab / scale, (ab - half) / scale, (ab + half) / scale, pvalues])


def over_subjects(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What `align` takes, from the products of each subject who has them."""
    n, total = np.isfinite(values[:, 0]).sum(axis=0), np.nansum(values, axis=0)
    n = np.where(n >= MIN_CASES, n, np.nan)
    moves = np.nan_to_num(values - total / n) * np.sqrt(n / (n - 1))
    return np.concatenate([total[None], moves]), n - 1
