"""Moments of many targets at once: each unit alone, or the first d units together.

The squared Euclidean distance is a sum over units, and they all share Σ zzᵀ. A unit's
moments follow from the sums of its first four powers, which add up over stimuli.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .blocks import blocks
from .closed_form import ClosedFormPairs
from .design import Design
from .effects import term_effects
from .factored import FactoredDesign
from .grouped import inside_pairs
from .moments import Moments
from .pairs import Split, is_partition

UNITS_AT_ONCE = 128


class _Powers(NamedTuple):
    """Sums over some stimuli, with each unit counted from an origin."""

    counts: np.ndarray  # Σ 1 for each level, of shape (n_columns, 1)
    first: np.ndarray  # Σ y for each level, of shape (n_columns, n_units)
    second: np.ndarray  # Σ y², likewise
    third: np.ndarray  # Σ y³, of shape (n_units,)
    fourth: np.ndarray

    def shifted(self, by: np.ndarray) -> "_Powers":
        """The sums of y + `by`. The first level is the constant."""
        n, s1, s2, s3 = self.counts[0], self.first[0], self.second[0], self.third
        first = self.first + self.counts * by
        return _Powers(
            self.counts,
            first,
            self.second + by * (self.first + first),
            s3 + by * (3 * s2 + by * (3 * s1 + by * n)),
            self.fourth + by * (4 * s3 + by * (6 * s2 + by * (4 * s1 + by * n))),
        )

    def moments(
        self, design: FactoredDesign, rows: np.ndarray, effects: bool
    ) -> Moments:
        """The moments of each unit over all pairs of these stimuli.

        A stimulus's effect is n / (n - 2) times its centred square, less their mean. So
        the `effects` too follow from these sums.
        """
        n = len(rows)
        counts, first, second, _, fourth = self.shifted(-self.first[0] / n)
        along = design.along(counts[:, 0])
        cross = (squares := second.T @ along) - design.pair_sums(first, first)
        square, mean = n * fourth + 3 * second[0] ** 2, second[0] / n
        if not effects:
            return Moments(design.gram(rows), cross, square)
        scale = n / max(n - 2, 1)
        cross -= scale * (squares - mean[:, None] * (counts.T @ along))
        square -= scale * n * (fourth - n * mean**2)
        return Moments(term_effects(design, rows)[1], cross, square, centred=True)


def _read(pairs: ClosedFormPairs, rows: np.ndarray, origin: np.ndarray) -> _Powers:
    design, distances = pairs.design, pairs.distances
    first, second = np.zeros((2, design.n_columns, distances.width))
    counts = np.zeros((design.n_columns, 1))
    third, fourth = np.zeros((2, distances.width))
    for block in blocks(len(rows), 8 * distances.width):
        y = distances.y[rows[block]].astype(float, copy=False)
        y -= origin
        squares = y**2
        design.add_level_sums(counts, rows[block], np.ones((len(y), 1)))
        design.add_level_sums(first, rows[block], y)
        design.add_level_sums(second, rows[block], squares)
        third += np.einsum("iu,iu->u", squares, y)
        fourth += np.einsum("iu,iu->u", squares, squares)
    return _Powers(counts, first, second, third, fourth)


def each_unit(
    pairs: ClosedFormPairs, rows: np.ndarray, effects: bool = False
) -> Moments:
    """The moments of all pairs within `rows`, by unit, perhaps without `effects`."""
    powers = _read(pairs, rows, pairs.distances.origin(rows))
    return powers.moments(pairs.design, rows, effects)


def split_units(
    pairs: ClosedFormPairs, splits: Sequence[Split], effects: bool = False
) -> list[tuple[Moments, Moments]]:
    """What `each_unit` gives for the training and the test set of each split."""
    design = pairs.design
    if len(splits) < 3 or not is_partition(design.stimuli, splits, len(design.stimuli)):
        return [
            (each_unit(pairs, a, effects), each_unit(pairs, b, effects))
            for a, b in splits
        ]
    origins = [pairs.distances.origin(test) for _, test in splits]
    # The median lies among every training set's values, so a unit that is constant in
    # one of them still gives exact zeros.
    origin, held_out, parts = np.median(origins, axis=0), [], []
    for (_, test), own in zip(splits, origins, strict=True):
        powers = _read(pairs, test, own)
        held_out.append(powers.moments(design, test, effects))
        parts.append(powers.shifted(own - origin))
    others = 1 - np.eye(len(splits))
    sums = [np.tensordot(others, field, 1) for field in zip(*parts, strict=True)]
    return [
        (_Powers(*rest).moments(design, train, effects), test)
        for *rest, (train, _), test in zip(*sums, splits, held_out, strict=True)
    ]


def unit_moments(
    design: Design,
    whole: ClosedFormPairs,
    rows: np.ndarray,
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
        sums = partial(running_units, whole, order)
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
    return moments


def unit_margins(
    design: Design, whole: ClosedFormPairs, rows: np.ndarray
) -> np.ndarray:
    """Σ_j t for each of the `rows` and each unit, over the pairs within them."""
    y = whole.distances.y[rows] - whole.distances.origin(rows)
    if not design.mask:  # around their mean, the products cancel
        y -= y.mean(axis=0)
        np.square(y, out=y)
        y += y.mean(axis=0)
        return np.multiply(y, len(y), out=y)
    times = partial(design.mask.times, rows)
    return y**2 * times(np.ones((len(y), 1))) - 2 * y * times(y) + times(y**2)


def running_units(
    pairs: ClosedFormPairs, order: np.ndarray, rows: np.ndarray, effects: bool = False
) -> Moments:
    """As `each_unit`, but entry d is for the first d + 1 units of the `order`."""
    units, n = each_unit(pairs, rows, effects), len(rows)
    y = (
        pairs.distances.y[rows].take(order, axis=1)
        - pairs.distances.origin(rows)[order]
    )
    # For centred units a and b, Σ t_a t_b = n Σ a²b² + Σ a² Σ b² + 2 (Σ ab)².
    y -= y.mean(axis=0)
    norms = (y**2).cumsum(axis=1)
    fourth, total = n * np.einsum("iu,iu->u", norms, norms), norms.sum(axis=0) ** 2
    square = fourth + total + 2 * _gram_norms(y)
    square -= effects * n / max(n - 2, 1) * (fourth - total)
    return replace(units, cross=units.cross[order].cumsum(axis=0), square=square)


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
