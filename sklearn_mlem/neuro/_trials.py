"""The labels that come with each trial."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._inputs.tables import as_numpy
from ..exceptions import InputError


def code_trials(
    values: ArrayLike, n_trials: int, parameter: str
) -> tuple[np.ndarray, pd.Index]:
    """Each trial's code, and the labels in their order of first appearance."""
    array = np.asarray(as_numpy(values), dtype=object)
    if array.shape != (n_trials,):
        raise InputError(
            f"{parameter} must have one label for each of the {n_trials} trials; got "
            f"shape {array.shape}.",
            parameter=parameter,
        )
    codes, labels = pd.factorize(array)
    if (codes < 0).any():
        raise InputError(
            f"{parameter} is missing in row {codes.argmin()}. Label the trial.",
            parameter=parameter,
        )
    return codes, pd.Index(list(labels), name=getattr(values, "name", None))


def means(y: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The mean of the rows of each code that occurs, in the order of the codes."""
    return pd.DataFrame(y, dtype=float).groupby(codes).mean().to_numpy()
