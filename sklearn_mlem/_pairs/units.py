"""Moments of many targets at once: each unit alone, or the first d units together.

The squared Euclidean distance is a sum over units, and they all share Σ zzᵀ.
"""

from collections.abc import Callable

import numpy as np

from .blocks import blocks
from .closed_form import ClosedFormPairs
from .moments import Moments
from .pairs import members


def between_groups(
    moments: Callable[[np.ndarray], Moments],
    rows: np.ndarray,
    groups: np.ndarray | None,
) -> Moments:
    """The `moments` of `rows`, less those of each group."""
    total = moments(rows)
    for group in [] if groups is None else members(groups, rows):
        if len(group) > 1:
            total = total - moments(group)
    return total


def unit_moments(pairs: ClosedFormPairs, rows: np.ndarray) -> Moments:
    """The moments of the pairs within `rows`, with an axis for the units."""
    design, distances = pairs.design, pairs.distances
    origin = distances.origin(rows)
    first, second = np.zeros((2, design.n_columns, distances.width))
    counts = np.zeros((design.n_columns, 1))
    third = fourth = np.zeros(distances.width)
    for block in blocks(len(rows), 2 * distances.width):
        y = distances.y[rows[block]] - origin
        squares = y**2
        design.add_level_sums(counts, rows[block], np.ones((len(y), 1)))
        design.add_level_sums(first, rows[block], y)
        design.add_level_sums(second, rows[block], squares)
        third = third + np.einsum("iu,iu->u", squares, y)
        fourth = fourth + np.einsum("iu,iu->u", squares, squares)
    cross = design.pair_sums(second, counts) - design.pair_sums(first, first)
    # The first column of the basis is the constant.
    square = len(rows) * fourth - 4 * first[0] * third + 3 * second[0] ** 2
    return Moments(design.gram(rows), cross, square)


def running_moments(
    pairs: ClosedFormPairs, rows: np.ndarray, order: np.ndarray
) -> Moments:
    """The moments of the pairs within `rows`, for the first d units of `order`."""
    units = unit_moments(pairs, rows)
    y = pairs.distances.y[rows][:, order] - pairs.distances.origin(rows)[order]
    by_pairs = len(rows) < min(len(order) / 8, 2000)
    square = _squares_by_pairs(y) if by_pairs else _squares_by_units(y)
    return Moments(units.gram, units.cross[order].cumsum(axis=0), square)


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
