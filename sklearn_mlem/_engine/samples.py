"""The pairs within a set of stimuli, as a model is fitted or scored on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._pairs.effects import centred_moments, centred_pairs
from .._pairs.moments import Moments
from .._pairs.pairs import Pairs


@dataclass(frozen=True)
class Sample:
    """The pairs within some stimuli, and their moments."""

    pairs: Pairs
    rows: np.ndarray
    moments: Moments  # as the model sees them
    centred: Moments | None = None  # without stimulus effects, if they were asked for

    def listed(self) -> Pairs:
        """The pairs as the model sees them, for what must visit each."""
        return (
            centred_pairs(self.pairs, self.rows) if self.moments.centred else self.pairs
        )

    def around(self, train: Self) -> Self:
        """This test sample, measured around the means of its training sample."""
        if self.moments.centred:
            return self
        return replace(self, moments=replace(self.moments, around=train.moments))


def make_samples(
    pairs: Pairs,
    sets: Sequence[np.ndarray],
    moments: Sequence[Moments],
    effects: bool,
    both: bool = False,
) -> list[Sample]:
    """Samples from each set's plain `moments`, for a model that may have `effects`.

    With `both`, a model without them gets the centred moments beside its own.
    """
    if not (effects or both):
        return [Sample(pairs, *sample) for sample in zip(sets, moments, strict=True)]
    centred = centred_moments(pairs, sets, moments)
    parts = zip(sets, centred if effects else moments, centred, strict=True)
    return [Sample(pairs, *sample) for sample in parts]
