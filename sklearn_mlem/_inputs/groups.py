"""What comes with each stimulus beside its features: a group, and a weight."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..exceptions import InputError
from .labels import check_order
from .tables import as_numpy


class Groups(NamedTuple):
    """The group of each stimulus. Both fields are None if there are no groups."""

    names: np.ndarray | None = None  # as the user gave them, for the user's splitter
    codes: np.ndarray | None = None  # from 0, in the order of the names

    def take(self, rows: np.ndarray) -> "Groups":
        """The groups of these stimuli."""
        return Groups(*(None if part is None else part[rows] for part in self))


def as_groups(
    groups: ArrayLike | None,
    index: pd.Index,
    name: str = "groups",
    needed: np.ndarray | bool = True,
) -> Groups:
    """The groups of the stimuli of a table with this `index`.

    A stimulus whose label is not `needed` may lack one, and is then a group by itself.
    """
    if groups is None:
        return Groups()
    parameter = name.partition("[")[0]
    names = np.asarray(as_numpy(groups), dtype=object if type(groups) is list else None)
    if names.shape != (len(index),):
        raise InputError(
            f"{name} must have one value for each of the {len(index)} stimuli; got "
            f"shape {names.shape}.",
            parameter=parameter,
        )
    if isinstance(groups, pd.Series):
        check_order(index, groups.index, groups.index, name)
    codes, levels = pd.factorize(names, sort=True)
    if (lacking := (codes < 0) & needed).any():
        message = f"{name} is missing in row {lacking.argmax()}. Give it a label."
        raise InputError(message, parameter=parameter)
    codes[codes < 0] = len(levels) + np.arange(np.count_nonzero(codes < 0))
    return Groups(np.asarray(as_numpy(groups)), codes)


def check_weights(sample_weight: ArrayLike | None, n_stimuli: int) -> np.ndarray | None:
    """A non-negative weight for each stimulus, or None."""
    if sample_weight is None:
        return None
    weights = np.asarray(as_numpy(sample_weight), dtype=float)
    if weights.shape != (n_stimuli,):
        raise InputError(
            f"sample_weight must have shape ({n_stimuli},); got {weights.shape}."
        )
    if not np.isfinite(weights).all() or weights.min() < 0 or (weights > 0).sum() < 2:
        raise InputError(
            "sample_weight must be finite, not negative, and positive for at least "
            "two stimuli."
        )
    return weights
