"""Moments of many targets at once: each unit alone, or the first d units together.

The squared Euclidean distance is a sum over units, and they all share Σ zzᵀ.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from .closed_form import ClosedFormPairs
from .design import Design
from .effects import remove_effects
from .grouped import inside_pairs
from .moments import Moments
from .unit_folds import each_unit

UNITS_AT_ONCE = 128


def unit_moments(
    design: Design,
    whole: ClosedFormPairs,
    rows: np.ndarray,
    effects: bool,
    order: np.ndarray | None = None,
    total: Moments | None = None,
) -> Moments:
    """The moments of the `design`'s pairs within `rows`, with an axis for the units.

    With an `order`, entry d is for its first d + 1 units together. `whole` has the
    closed forms of all pairs, and `total` their moments if they are known already.
    """

    def combine(by_unit: np.ndarray) -> np.ndarray:
        return by_unit if order is None else by_unit[:, order].cumsum(axis=1)

    sums: Callable[[np.ndarray], Moments] = partial(each_unit, whole)
    if order is not None:
        sums = partial(_running, whole, order)
    y, moments = whole.distances.y, total or sums(rows)
    if design.mask.groups is not None:
        small, large = inside_pairs(design.mask.groups[rows], y.shape[1])
        for a, b in small:
            z = whole.design.z(rows[a], rows[b])
            t = combine(np.subtract(y[rows[a]], y[rows[b]], dtype=float) ** 2)
            moments -= Moments(z @ z.T, t.T @ z.T, np.einsum("pu,pu->u", t, t))
        for part in large:
            moments -= sums(rows[part])
        moments = Moments(design.gram(rows), moments.cross, moments.square)
    if not effects:
        return moments
    y, times = y[rows] - whole.distances.origin(rows), partial(design.mask.times, rows)
    margins = y**2 * times(np.ones((len(y), 1))) - 2 * y * times(y) + times(y**2)
    return remove_effects(design, rows, moments, combine(margins))


def _running(pairs: ClosedFormPairs, order: np.ndarray, rows: np.ndarray) -> Moments:
    units = each_unit(pairs, rows)
    cross = units.cross[order].cumsum(axis=0)
    y = pairs.distances.y[rows][:, order] - pairs.distances.origin(rows)[order]
    # For centred units a and b, Σ t_a t_b = n Σ a²b² + Σ a² Σ b² + 2 (Σ ab)².
    y -= y.mean(axis=0)
    norms = (y**2).cumsum(axis=1)
    square = len(y) * np.einsum("iu,iu->u", norms, norms) + norms.sum(axis=0) ** 2
    return Moments(units.gram, cross, square + 2 * _gram_norms(y))


def _gram_norms(y: np.ndarray) -> np.ndarray:
    """Σ (a · b)² over every two of the first d units, for every d.

    Where stimuli are much fewer than units, earlier units are met through their matrix
    of stimuli by stimuli, which is then less work than the linear route.
    """
    n_stimuli, n_units = y.shape
    gram = np.zeros((n_stimuli,) * 2) if 3 * n_stimuli < n_units else None
    steps = []
    for start in range(0, n_units, UNITS_AT_ONCE):
        new = y[:, start : start + UNITS_AT_ONCE]
        if gram is None:
            products = new.T @ y[:, :start]
            earlier = np.vecdot(products, products)
        else:
            earlier = np.einsum("iu,iu->u", gram @ new, new)
            gram += new @ new.T
        own = (new.T @ new) ** 2
        steps.append(2 * (earlier + np.tril(own).sum(axis=1)) - own.diagonal())
    return np.concatenate(steps).cumsum()
