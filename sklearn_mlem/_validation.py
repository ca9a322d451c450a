"""Turn what users pass as X and y into a table and an array, or say what is wrong."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from ._checks import warn
from ._distance_matrix import DistanceMatrix
from ._pairs.blocks import blocks
from .exceptions import InputError

MIN_STIMULI = 4

BOTH_FORMS = (
    "In an MLEM, X holds the features of the stimuli and y the neural responses. "
    "Write MLEMRegressor().fit(features, extractor.fit_transform(sentences)), or "
    "MLEMRegressor(response_transformer=extractor).fit(features, sentences)."
)


Responses = np.ndarray | DistanceMatrix


class LengthError(InputError):
    """X and y are not of the same stimuli."""


def as_numpy(data: Any) -> Any:
    """Unwrap torch tensors, without importing torch. Anything else passes."""
    if isinstance(data, list | tuple) and data and hasattr(data[0], "detach"):
        return [as_numpy(item) for item in data]
    if not hasattr(data, "detach"):
        return data
    data = data.detach().cpu()
    half = data.is_floating_point() and data.element_size() < 4
    return (data.float() if half else data).numpy()


def as_rows(y: Any) -> Any:
    """y as something that has a length and can be cut into folds; texts stay texts."""
    if hasattr(y, "pattern_descriptors"):  # rsatoolbox's RDMs
        return DistanceMatrix(y)
    y = as_numpy(y)
    if y is None or hasattr(y, "__len__"):
        return y
    return np.atleast_1d(np.asarray(y))


def as_table(X: Any) -> pd.DataFrame:
    """X as a DataFrame, with the type of each column as it was."""
    if isinstance(X, pd.DataFrame):
        table = X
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


def find_column(names: Sequence[str], key: Any, parameter: str) -> int:
    """The position of the column that `key` names or counts."""
    if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
        return int(key) % len(names)
    if isinstance(key, str) and key in names:
        return list(names).index(key)
    raise InputError(
        f"{parameter} has the unknown column {key!r}. The columns are {list(names)}."
    )


def check_responses(y: Any) -> Responses:
    """y as finite numbers of shape (n,) or (n, n_units), not copied if it can be."""
    if isinstance(y, DistanceMatrix):
        return y
    if sparse.issparse(y):
        raise TypeError("Sparse responses are not supported. Use y.toarray().")
    if np.ma.is_masked(y):
        y = y.astype(float).filled(np.nan)
    y = np.asarray(as_numpy(y))
    if y.dtype.kind == "c":
        raise InputError("Complex data not supported. Use np.abs(y) or np.real(y).")
    if y.dtype.kind not in "biuf":
        missing = pd.isna(y)
        texts = (v for v in y[~missing] if not isinstance(v, Real | np.bool_))
        if (text := next(texts, None)) is not None:
            raise InputError(f"y must hold numbers; got {text!r}. {BOTH_FORMS}")
        y = np.where(missing, np.nan, y).astype(float)
    if y.ndim not in (1, 2) or y.size == 0:
        raise InputError(
            f"y must have shape (n_stimuli,) or (n_stimuli, n_units); got {y.shape}. "
            "For several layers or time points, use analysis.layer_profile."
        )
    for block in blocks(len(y), y[0].size):
        if not (finite := np.isfinite(y[block])).all():
            row, *unit = np.argwhere(~finite)[0]
            kind = "NaN" if np.isnan(y[block][row, *unit]) else "infinity"
            raise InputError(
                f"y contains {kind} in row {block.start + row}. Remove or impute that "
                "stimulus or unit, or mask its pairs in a DistanceMatrix."
            )
    return y


def is_constant(y: Responses) -> bool:
    """Whether all responses are the same, up to their own precision."""
    if isinstance(y, DistanceMatrix):
        distances = y.condensed()
        return np.fmin.reduce(distances) == np.fmax.reduce(distances)
    precision = 2 * min(np.finfo(y.dtype).eps, 1e-6) if y.dtype.kind == "f" else 0
    first = y[0].astype(float)
    parts = [slice(2), *blocks(len(y), first.size)]  # the second row mostly decides
    return all((abs(y[part] - first) <= precision * abs(first)).all() for part in parts)


def check_rows(table: pd.DataFrame, y: Any) -> None:
    """Refuse a y whose rows are not those of the table, or too few of them."""
    if y is None:
        raise InputError("An MLEM requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        raise TypeError("y must have a row for each stimulus; got one string.")
    n_rows = len(y) if isinstance(y, Sequence) else getattr(y, "shape", [len(table)])[0]
    if n_rows != len(table):
        condensed = n_rows == len(table) * (len(table) - 1) // 2
        raise LengthError(
            f"X and y have inconsistent numbers of samples: {len(table)} and {n_rows} "
            "stimuli. Both need one row for each stimulus."
            + (" If y holds distances, wrap it in DistanceMatrix." if condensed else "")
        )
    if isinstance(y, pd.Series | pd.DataFrame):
        _check_names(table, y.index, y.index)
    elif isinstance(y, DistanceMatrix):
        named = [(names[y._source_rows], names) for names in y._source_names]
        positional = np.array_equal(table.index, y._source_rows)
        for labels, names in named:
            if positional and pd.api.types.is_numeric_dtype(names):
                # A fold of a default index, which is checked as a whole.
                check_order(pd.RangeIndex(len(names)), names, names)
            else:
                _check_names(table, labels, names)


def _check_names(table: pd.DataFrame, labels: pd.Index, known: pd.Index) -> None:
    """Refuse a table whose index, or a column of names, is not in the order of y."""
    if not pd.api.types.is_numeric_dtype(table.index) and table.index.equals(labels):
        return
    check_order(table.index, labels, known)
    if not pd.api.types.is_numeric_dtype(known):
        for name, column in table.select_dtypes(exclude=["number", "bool"]).items():
            if column.isin(known).all() and column.is_unique:
                check_order(pd.Index(column), labels, known, other=f"X[{name!r}]")


def check_order(
    index: pd.Index, labels: pd.Index, known: Any, name: str = "y", other: str = "X"
) -> None:
    """Refuse an index that holds the `known` names, but not as `labels` has them."""
    if index.equals(labels):
        return
    ours, theirs = index.to_flat_index(), labels.to_flat_index()
    shared = ours.isin(known.to_flat_index())
    # Two ranges of integers can overlap without naming the same stimuli.
    if shared.all() or not pd.api.types.is_numeric_dtype(ours):
        wrong = shared & (ours.to_numpy(object) != theirs.to_numpy(object))
        if wrong.any():
            row = wrong.argmax()
            raise InputError(
                f"The labels of {other} and of {name} have the same names in another "
                f"order: row {row} is {ours.tolist()[row]!r} in {other} and "
                f"{theirs.tolist()[row]!r} in {name}. Put them in one order, as "
                "X.loc[labels] does, or drop the labels to pair the rows by position."
            )
    elif shared.mean() > 0.5 and _cut_from_other_orders(ours, theirs):
        warn(
            f"The integer labels of {other} and of {name} overlap in another order, "
            "but their rows are paired by position. Put them in one order, or drop "
            "the labels."
        )


def _cut_from_other_orders(*indexes: pd.Index) -> bool:
    """Whether two indexes look like one fold of tables that were ordered otherwise."""
    if any(index.equals(pd.RangeIndex(len(index))) for index in indexes):
        return False
    return not np.array_equal(*(index.argsort() for index in indexes))


def check_enough(n_stimuli: int, minimum: int = MIN_STIMULI, task: str = "fit") -> None:
    """Refuse too few stimuli."""
    if n_stimuli < minimum:
        raise InputError(
            f"It takes at least {minimum} stimuli to {task} an MLEM; got "
            f"n_samples={n_stimuli}."
        )


def check_weights(sample_weight: Any, n_stimuli: int) -> np.ndarray | None:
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
