"""X as a table, and what comes with each stimulus beside it: a group and a weight."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from ..exceptions import InputError
from .labels import check_order
from .recordings import is_epochs

MIN_STIMULI = 4

BOTH_FORMS = (
    "In an MLEM, X holds the features of the stimuli and y the neural responses. "
    "Write MLEMRegressor().fit(features, extractor.fit_transform(sentences)), or "
    "MLEMRegressor(response_transformer=extractor).fit(features, sentences)."
)


def as_numpy(data: Any) -> Any:
    """Unwrap torch tensors, without importing torch. Anything else passes."""
    if isinstance(data, list | tuple) and data and hasattr(data[0], "detach"):
        return [as_numpy(item) for item in data]
    if not hasattr(data, "detach"):
        return data
    data = data.detach().cpu()
    half = data.is_floating_point() and data.element_size() < 4
    return (data.float() if half else data).numpy()


def take(data: Any, rows: np.ndarray) -> Any:
    """These rows of any container."""
    if isinstance(data, list | tuple):
        return [data[row] for row in rows]
    return data.iloc[rows] if hasattr(data, "iloc") else data[rows]


def as_table(X: Any) -> pd.DataFrame:
    """X as a DataFrame, with the type of each column as it was."""
    if isinstance(X, pd.DataFrame):
        table = X
    elif is_epochs(X):
        raise InputError(
            "X must be a table of features, and the epochs are the responses. Pass "
            "epochs.metadata, or some of its columns, and then the epochs."
        )
    elif hasattr(X, "columns") and hasattr(X, "to_pandas"):
        table = X.to_pandas()
    else:
        if sparse.issparse(X):
            raise TypeError("Sparse features are not supported. Use X.toarray().")
        # NumPy would turn the numbers of a mixed list into strings.
        array = np.asarray(as_numpy(X), dtype=object if isinstance(X, list) else None)
        if array.ndim == 1 and array.size and isinstance(array[0], str):
            raise InputError(
                "X must be a table with a column per feature; got one list of texts. "
                + BOTH_FORMS
            )
        array = check_array(array, dtype=None, ensure_all_finite=False, input_name="X")
        table = pd.DataFrame(array)
        if np.ma.is_masked(X):
            table = table.mask(X.mask)
    if 0 in table.shape:
        raise InputError(
            f"X has shape {table.shape}; it needs a stimulus and a feature."
        )
    if not table.columns.is_unique:
        repeated = table.columns[table.columns.duplicated()][0]
        raise InputError(f"X has two columns named {repeated!r}. Rename or drop one.")
    return table


def find_column(names: Sequence[str], key: object, parameter: str) -> int:
    """The position of the column that `key` names or counts."""
    if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
        return int(key) % len(names)
    if isinstance(key, str) and key in names:
        return list(names).index(key)
    raise InputError(
        f"{parameter} has the unknown column {key!r}. The columns are {list(names)}.",
        parameter=parameter,
    )


def check_enough(n_stimuli: int, minimum: int = MIN_STIMULI, task: str = "fit") -> None:
    """Refuse too few stimuli."""
    if n_stimuli < minimum:
        raise InputError(
            f"It takes at least {minimum} stimuli to {task} an MLEM; got "
            f"n_samples={n_stimuli}."
        )


class Groups(NamedTuple):
    """The group of each stimulus, if any. Groups of copies have codes and no names."""

    names: np.ndarray | None = None  # as the user gave them, for the user's splitter
    codes: np.ndarray | None = None  # from 0, in the order of the names

    @property
    def labels(self) -> np.ndarray | None:
        """What an estimator is given as its groups."""
        return self.codes if self.names is None else self.names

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

    A stimulus whose label is not `needed` may lack one, and then has the code -1.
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
    codes, _ = pd.factorize(names, sort=True)
    if (lacking := (codes < 0) & needed).any():
        message = f"{name} is missing in row {lacking.argmax()}. Give it a label."
        raise InputError(message, parameter=parameter)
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
