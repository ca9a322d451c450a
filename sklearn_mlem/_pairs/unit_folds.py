"""Each unit's moments in every fold, from one reading of the responses.

They follow from the sums of a unit's first four powers, which add up over stimuli.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .blocks import blocks
from .closed_form import ClosedFormPairs
from .factored import FactoredDesign
from .moments import Moments
from .pairs import Split, is_partition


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

    def moments(self, design: FactoredDesign, rows: np.ndarray) -> Moments:
        """The moments of each unit over all pairs of these stimuli."""
        counts, first, second, third, fourth = self
        cross = design.pair_sums(second, counts) - design.pair_sums(first, first)
        square = len(rows) * fourth - 4 * first[0] * third + 3 * second[0] ** 2
        return Moments(design.gram(rows), cross, square)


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


def each_unit(pairs: ClosedFormPairs, rows: np.ndarray) -> Moments:
    """The moments of all pairs within `rows`, with an axis for the units."""
    return _read(pairs, rows, pairs.distances.origin(rows)).moments(pairs.design, rows)


def split_units(
    pairs: ClosedFormPairs, splits: Sequence[Split]
) -> list[tuple[Moments, Moments]]:
    """What `each_unit` gives for the training and the test set of each split."""
    design = pairs.design
    if len(splits) < 3 or not is_partition(design.stimuli, splits, len(design.stimuli)):
        return [(each_unit(pairs, a), each_unit(pairs, b)) for a, b in splits]
    origins = [pairs.distances.origin(test) for _, test in splits]
    # The median lies among every training set's values, so a unit that is constant in
    # one of them still gives exact zeros.
    origin, held_out, parts = np.median(origins, axis=0), [], []
    for (_, test), own in zip(splits, origins, strict=True):
        powers = _read(pairs, test, own)
        held_out.append(powers.moments(design, test))
        parts.append(powers.shifted(own - origin))
    others = 1 - np.eye(len(splits))
    sums = [np.tensordot(others, field, 1) for field in zip(*parts, strict=True)]
    return [
        (_Powers(*rest).moments(design, train), test)
        for *rest, (train, _), test in zip(*sums, splits, held_out, strict=True)
    ]
