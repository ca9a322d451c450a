"""How much of each subject's targets a pattern that all subjects share can explain."""

from collections.abc import Sequence

import numpy as np

from .._pairs.effects import solve_effects
from .._pairs.mask import Mask
from .._pairs.moments import NEGLIGIBLE
from .._pairs.pairs import Split

MAX_ALTERNATIONS = 200


def complete_bounds(correlation: np.ndarray) -> tuple[float, float]:
    """The bounds over all pairs, from the correlations of complete subjects."""
    others = 1 - np.eye(len(correlation))
    shared = np.maximum(np.vecdot(others, correlation), 0)
    lower = shared**2 / np.maximum(np.vecdot(others, others @ correlation), 1e-12)
    return lower.mean(), np.linalg.eigvalsh(correlation)[-1] / len(correlation)


def without_effects(t: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A square matrix of targets, less the stimulus effects of its `known` pairs."""
    margins = (t * known).sum(axis=1, keepdims=True)
    effects, _ = solve_effects(Mask().within(known), np.arange(len(t)), margins)
    return (t - effects - effects.T) * known


def patterns(t: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the others for each subject, and the pattern that fits all best.

    Both arguments have a row for each subject and a column for each pair, and each
    row of `t` varies. A pair that no other subject has is predicted at the mean.
    """
    counts = known.sum(axis=1, keepdims=True)
    t = (t - (t * known).sum(axis=1, keepdims=True) / counts) * known
    t /= np.sqrt(np.vecdot(t, t)[:, None] / counts)
    others = (t.sum(axis=0) - t) / np.maximum(known.sum(axis=0) - known, 1)

    # Alternate between the pattern and each subject's scale and offset. Where all
    # have every pair, the first principal component is the answer already.
    shares = known / counts
    weighted = t / np.sqrt(counts)
    scales, offsets = np.linalg.eigh(weighted @ weighted.T)[1][:, -1], 0 * counts[:, 0]
    explained = 0.0
    for _ in range(MAX_ALTERNATIONS):
        best = scales @ (t / counts) - (scales * offsets) @ shares
        best /= np.maximum(scales**2 @ shares, 1e-300)
        means, covariances = shares @ best, t @ best / counts[:, 0]
        variances = shares @ best**2 - means**2
        scales = covariances / np.where(variances > 0, variances, np.inf)
        offsets = -scales * means
        explained, before = np.mean(scales * covariances), explained
        if explained - before < 1e-7:
            break
    return others, best * np.sign(scales.sum() or 1)


def fold_scores(
    t: np.ndarray,
    bounds: np.ndarray,
    known: np.ndarray,
    splits: Sequence[Split],
    pooled: bool,
    effects: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The R² of the two patterns in each fold, and its divisor, as for an MLEM.

    `t`, `known` and each of the two `bounds` are square matrices of one subject. A
    pattern gets its scale and its offset from the training pairs.
    """
    sets = [rows for split in splits for rows in split]
    counts = np.array([np.bincount(rows, minlength=len(t)) for rows in sets], float).T
    values = np.array([*bounds, t]) * known
    margins = values @ counts

    def totals(margins: np.ndarray) -> np.ndarray:
        return (margins * counts).sum(axis=-2) / 2

    n_pairs = totals(known @ counts)
    squares, cross = totals(values**2 @ counts), totals(values[:2] * t @ counts)
    floors = NEGLIGIBLE * squares
    mask = Mask().within(known)
    for k, rows in enumerate(sets if effects else ()):
        own, centred = solve_effects(mask, rows, margins[:, rows, k].T)
        removed = own.T @ centred
        squares[:, k] -= removed.diagonal()
        cross[:, k] -= removed[:2, 2]
    means = totals(margins) / np.maximum(n_pairs, 1)
    squares -= n_pairs * means**2
    cross -= n_pairs * means[:2] * means[2]

    train, test = slice(0, None, 2), slice(1, None, 2)
    spread = np.where(squares > floors, squares, np.inf)
    slopes = cross[:, train] / spread[:2, train]
    slopes[0] = np.maximum(slopes[0], 0)  # others who disagree predict nothing
    shifts = (means[:, test] - means[:, train]) * (not effects)
    errors = squares[2, test] - slopes * (
        2 * cross[:, test] - slopes * squares[:2, test]
    )
    errors += n_pairs[test] * (shifts[2] - slopes * shifts[:2]) ** 2
    total = squares[2, test] + pooled * n_pairs[test] * shifts[2] ** 2
    total = np.where(total > floors[2, test], total, np.nan)
    return (1 - errors / total).T, total
