"""Stimulus effects: remove the least-squares a_i + a_j from the terms and the target.

The a_i depend on a quantity only through its *margins*, the sums over each stimulus's
pairs. They are taken with a mean of 0 over the pairs, so that every mean is kept, and
the intercept of a fit gives new stimuli the mean effect.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .design import Design, Mask, Result, digest
from .moments import Moments
from .pairs import Pairs
from .routes import make_design, on_design

# The effects of the terms are kept for the next layer up to this many numbers.
MAX_KEPT_SIZE = 2**21


def solve_effects(
    mask: Mask, rows: np.ndarray, margins: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The effects for each column of `margins`, and the margins less their means.

    When all pairs count, this is U-centring (Székely and Rizzo 2014). Otherwise the
    normal equations are solved by conjugate gradients, which need no matrix.
    """
    if not mask and weights is None:
        margins = margins - np.full(len(rows), 1 / len(rows)) @ margins
        return margins / max(len(rows) - 2, 1), margins
    w = np.ones((len(rows), 1)) if weights is None else weights[:, None]
    degrees = w * mask.times(rows, w)
    inverse = 1 / np.where(degrees > 0, degrees, np.inf)
    enough = 1e-26 * (inverse.T @ margins**2)[0]
    margins = margins - degrees * (margins.sum(axis=0) / (degrees.sum() or 1))
    effects, residual = np.zeros_like(margins), margins.copy()
    direction = inverse * residual
    size = np.einsum("ij,ij->j", residual, direction)
    open_ = size > enough
    for _ in range(2 * len(rows)):
        if not open_.any():
            break
        image = degrees * direction + w * mask.times(rows, w * direction)
        curvature = np.einsum("ij,ij->j", direction, image)
        # With two groups, one's effects can rise as the other's fall. Only rounding
        # error points that way.
        open_ &= curvature > 1e-10 * (degrees.T @ direction**2)[0]
        step = size / np.where(open_, curvature, np.inf)
        effects += step * direction
        residual -= step * image
        scaled = inverse * residual
        size, before = np.einsum("ij,ij->j", residual, scaled), size
        open_ &= size > enough
        direction = scaled + size / np.where(open_, before, np.inf) * direction
    return effects, margins


def term_effects(
    design: Design, rows: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The effects of the terms within `rows`, and Σ zzᵀ without them."""

    def compute() -> tuple[np.ndarray, np.ndarray]:
        margins = design.margins(rows, weights)
        effects, margins = solve_effects(design.mask, rows, margins, weights)
        removed = effects.T @ margins
        return effects, design.gram(rows, weights) - (removed + removed.T) / 2

    return _kept(design, "effects", rows, compute) if weights is None else compute()


def _kept(
    design: Design, name: str, rows: np.ndarray, compute: Callable[[], Result]
) -> Result:
    if len(rows) * design.n_terms > MAX_KEPT_SIZE:
        return compute()
    return design.remember((name, digest(rows)), compute)


def remove_effects(
    design: Design,
    rows: np.ndarray,
    moments: Moments,
    margins: np.ndarray,
    weights: np.ndarray | None = None,
) -> Moments:
    """The `moments` of `rows` without stimulus effects, from their target's `margins`.

    With several targets, the margins have a column for each.
    """
    effects, gram = term_effects(design, rows, weights)
    t = margins.reshape(len(rows), -1)
    # The effects have a mean of 0 over the pairs, so the margins' mean drops out.
    cross = moments.cross - (t.T @ effects).reshape(moments.cross.shape)
    if np.isnan(moments.square).all():  # a fit needs none
        return Moments(gram, cross, centred=True)
    own, centred = solve_effects(design.mask, rows, t, weights)
    removed = np.einsum("ij,ij->j", own, centred).reshape(margins.shape[1:])
    return Moments(gram, cross, moments.square - removed, centred=True)


def remove_all_effects(
    design: Design,
    rows: np.ndarray,
    moments: Moments,
    margins: np.ndarray,
    effects: np.ndarray,
) -> Moments:
    """As `remove_effects`, but with `effects` that were fitted once, on all stimuli.

    Over these pairs, Σ x (a_i + a_j) is the inner product of a with the margins of x.
    """

    def margins_of(a: np.ndarray) -> np.ndarray:
        times = partial(design.mask.times, rows)
        return a * times(np.ones((len(rows), 1))) + times(a)

    def of_terms() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        e, z = term_effects(design, design.stimuli)[0][rows], design.margins(rows)
        removed = e.T @ (2 * z - margins_of(e))
        return e, z, design.gram(rows) - (removed + removed.T) / 2

    e, z, gram = _kept(design, "all effects", rows, of_terms)
    a, t = effects[rows], margins.reshape(len(rows), -1)
    left = t - margins_of(a)
    cross = moments.cross - (left.T @ e + a.T @ z).reshape(moments.cross.shape)
    removed = np.einsum("ij,ij->j", a, t + left).reshape(margins.shape[1:])
    return Moments(gram, cross, moments.square - removed)


def centred_moments(
    pairs: Pairs,
    sets: Sequence[np.ndarray],
    moments: Sequence[Moments],
    weights: np.ndarray | None = None,
    once: bool = False,
) -> list[Moments]:
    """The `moments` of each set of rows, without its own stimulus effects.

    With `once`, they are without the effects that all stimuli give.
    """
    design = pairs.design
    if not once:
        remove = partial(remove_effects, design, weights=weights)
        return list(map(remove, sets, moments, pairs.margins(sets, weights)))
    *margins, whole = pairs.margins([*sets, design.stimuli])
    effects, _ = solve_effects(design.mask, design.stimuli, whole[:, None])
    remove = partial(remove_all_effects, design, effects=effects)
    return list(map(remove, sets, moments, margins))


def centred_design(design: Design, rows: np.ndarray) -> Design:
    """A design whose pairs within `rows` have lost their stimulus effects."""

    def compute() -> Design:
        offsets = np.zeros((len(design.stimuli), design.n_terms))
        offsets[rows] = term_effects(design, rows)[0]
        return make_design(design.features, design.interactions, design.mask, offsets)

    whole = np.array_equal(rows, design.stimuli)
    return design.remember("centred", compute) if whole else compute()


def centred_pairs(pairs: Pairs, rows: np.ndarray | None = None) -> Pairs:
    """The pairs within `rows`, by default all, each without its stimulus effects."""
    design = pairs.design
    rows = design.stimuli if rows is None else rows
    offsets = np.zeros(len(design.stimuli))
    margins = pairs.margins([rows])[0][:, None]
    offsets[rows] = solve_effects(design.mask, rows, margins)[0][:, 0]
    return on_design(pairs, centred_design(design, rows), offsets)
