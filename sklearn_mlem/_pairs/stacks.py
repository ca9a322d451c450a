"""Moments of many small layers, from one product for all their folds.

With a few hundred stimuli, listing the pairs costs less than the calls that avoid it.
"""

from collections.abc import Sequence

import numpy as np

from .design import Design
from .effects import remove_effects
from .moments import Moments

MAX_STIMULI = 600
MAX_LISTED_NUMBERS = 2**25


def is_small(design: Design, n_sets: int) -> bool:
    """Whether the pairs of this design can be listed for so many sets of stimuli."""
    n_stimuli = len(design.stimuli)
    size = n_stimuli**2 // 2 * (2 * design.n_terms + n_sets)
    return n_stimuli <= MAX_STIMULI and size <= MAX_LISTED_NUMBERS


class Stack:
    """The usable pairs of a design, and the `sets` of stimuli that each lies within."""

    def __init__(
        self, design: Design, sets: Sequence[np.ndarray], effects: bool
    ) -> None:
        self._design, self._sets, self._effects = design, sets, effects
        rows = design.stimuli
        usable = np.triu(design.mask(rows[:, None], rows), 1)
        i, j = np.nonzero(usable)
        self._usable, self._positions = usable | usable.T, np.flatnonzero(usable)
        self._z = design.z(i, j)
        counts = [np.bincount(part, minlength=len(rows)) for part in sets]
        self._counts = np.array(counts, dtype=float).T
        self._within = self._counts[i] * self._counts[j]

    def sums(self, targets: np.ndarray) -> np.ndarray:
        """Reduce targets of shape (n_layers, n_stimuli, n_stimuli) for `moments`.

        The second axis of the result holds Σ zt, Σ t² and any margins, and the last
        one is for the sets.
        """
        t = targets.reshape(len(targets), -1).take(self._positions, axis=1)
        products = np.empty((len(t), len(self._z) + 1, t.shape[1]))
        np.multiply(t[:, None], self._z, out=products[:, :-1])
        np.square(t, out=products[:, -1])
        sums = products.reshape(-1, t.shape[1]) @ self._within
        sums = sums.reshape(len(t), -1, len(self._sets))
        if not self._effects:
            return sums
        margins = np.where(self._usable, targets, 0) @ self._counts
        return np.concatenate([sums, margins], axis=1)

    def moments(self, sums: np.ndarray, k: int) -> Moments:
        """The moments of the pairs within set `k`, with an axis for the layers."""
        design, rows = self._design, self._sets[k]
        cross, square, margins = np.split(sums[..., k], len(self._z) + np.arange(2), 1)
        moments = Moments(design.gram(rows), cross.copy(), square[:, 0].copy())
        if not self._effects:
            return moments
        return remove_effects(design, rows, moments, margins.T[rows])
