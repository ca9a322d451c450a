"""Moments of many targets at once: each unit alone, or the first d units together.

The squared Euclidean distance is a sum over units, and they all share Σ zzᵀ.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from .blocks import blocks
from .closed_form import ClosedFormPairs
from .design import Design
from .effects import remove_effects
from .grouped import inside_pairs
from .moments import Moments
from .unit_folds import each_unit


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
    # Listing the pairs pays only while they are fewer than the pairs of units.
    by_pairs = len(rows) ** 2 < len(order)
    square = _squares_by_pairs(y) if by_pairs else _squares_by_units(y)
    return Moments(units.gram, cross, square)


def _squares_by_pairs(y: np.ndarray) -> np.ndarray:
    i, j = np.triu_indices(len(y), 1)
    t, squares = np.zeros((1, len(i))), []
    for block in blocks(y.shape[1], len(i)):
        t = t[-1] + ((y.T[block, i] - y.T[block, j]) ** 2).cumsum(axis=0)
        squares.append(np.vecdot(t, t))
    return np.concatenate(squares)


def _squares_by_units(y: np.ndarray) -> np.ndarray:
    # For centred units a and b, Σ t_a t_b = n Σ a²b² + Σ a² Σ b² + 2 (Σ ab)².
    y = y - y.mean(axis=0)
    squares = y**2
    totals, steps = squares.sum(axis=0), []
    for new in blocks(y.shape[1], y.shape[1]):
        old = slice(new.stop)
        products = len(y) * squares[:, new].T @ squares[:, old]
        products += np.outer(totals[new], totals[old])
        products += 2 * (y[:, new].T @ y[:, old]) ** 2
        lower = np.tril(products, new.start).sum(axis=1)
        steps.append(2 * lower - products.diagonal(new.start))
    return np.concatenate(steps).cumsum()
