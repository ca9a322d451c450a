"""Precomputed distances that scikit-learn's splitters cut along both axes."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import squareform

from ._checks import check_flag
from ._pairs.blocks import check_square
from .exceptions import InputError

# Float32 rounding, relative to the largest distance.
_TOLERANCE = 1e-5
# A distance from inner products has the root of that error, or more if they are large.
_DIAGONAL_TOLERANCE = 0.03
# How rsatoolbox labels the measures that are squares.
_CROSS_VALIDATED = ("crossnobis", "poisson_cv")
_SQUARED = ("squared euclidean", "squared mahalanobis", *_CROSS_VALIDATED)
_AMBIGUOUS = ("euclidean", "mahalanobis")
_REMEDY = "Pass the responses themselves as y, or use fewer stimuli."


class DistanceMatrix:
    """Distances between stimuli, to be used as ``y`` or as a feature.

    Indexing selects stimuli, so it cuts rows and columns together. That carries
    the matrix through every scikit-learn splitter, which would cut only the rows
    of a plain array.

    Parameters
    ----------
    data : array-like of shape (n_stimuli, n_stimuli) or (n_pairs,)
        A symmetric matrix with a zero diagonal, or its upper triangle in the order
        of :func:`scipy.spatial.distance.pdist`. One triangle of a square matrix is
        enough, if the other is all zeros or all NaN. Otherwise NaN marks a pair to
        leave out, and negative entries are kept. A square DataFrame or DataArray, and
        an rsatoolbox ``RDMs`` that holds one matrix, bring their labels with them.
    labels : array-like of shape (n_stimuli,), default=None
        A distinct name for each stimulus. Rows pair with those of ``X`` by
        position, and it is an error if the index or a column of ``X`` has the labels
        in another order.
    squared : bool, default=None
        Whether the entries are squared distances, as crossnobis distances are. The
        default target then takes them as they are, negative ones included. Whatever
        needs the distances themselves takes their roots, with their signs:
        ``target="linear"``, ``target="minmax"`` and a map. By default, they are
        squared if any is negative, or if rsatoolbox labels them "squared euclidean",
        "squared mahalanobis", "crossnobis" or "poisson_cv". That keeps them from being
        squared again, but ``target="linear"`` still takes them as they are. Its labels
        "euclidean" and "mahalanobis" may mean either, so with them you must say.

    Attributes
    ----------
    labels : pandas.Index of shape (n_stimuli,) or None
        The names of the stimuli, in the order given.
    squared : bool
        Whether the entries are squared distances.

    Examples
    --------
    >>> from sklearn_mlem import DistanceMatrix
    >>> distances = DistanceMatrix([1, 2, 3], labels=["cat", "dog", "car"])
    >>> distances[[0, 2]].to_frame()
         cat  car
    cat  0.0  2.0
    car  2.0  0.0
    """

    # These also serve the pickles of version 0.1, which have neither.
    squared = False
    _declared = False  # whether the user said so, and not just the data
    _guessed = False  # whether only the signs of the entries said so

    def __init__(
        self,
        data: ArrayLike,
        labels: Iterable | None = None,
        *,
        squared: bool | None = None,
    ) -> None:
        numbers, own_names = _unpack(data)
        self._square = _as_square(numbers)
        self._square.flags.writeable = False
        is_rdms = hasattr(data, "pattern_descriptors")
        measure = getattr(data, "dissimilarity_measure", None) if is_rdms else None
        if squared is not None:
            check_flag("squared", squared)
            self.squared, self._declared = bool(squared), True
        elif isinstance(data, DistanceMatrix):
            self.squared, self._declared = data.squared, data._declared  # noqa: SLF001
            self._guessed = data._guessed  # noqa: SLF001
        else:
            self._guessed = measure is None
            self.squared = measure in _SQUARED or self._unbiased
            if measure in _AMBIGUOUS and not self.squared:
                raise InputError(
                    f"rsatoolbox gives the label {measure!r} to squared distances in "
                    "calc_rdm_movie, calc_rdm_unbalanced and its searchlight, and to "
                    "their roots elsewhere. Say which these are: pass DistanceMatrix("
                    "rdm, squared=True), or squared=False, for each matrix.",
                    parameter="squared",
                )
        # Settled now, because a fold may be left with no negative entry.
        inherited = isinstance(data, DistanceMatrix) and is_unbiased(data)
        self._unbiased = inherited or measure in _CROSS_VALIDATED or self._unbiased
        # A fold remembers where it came from, so that its order can be checked too.
        self._source_rows = np.arange(len(self))
        self._source_names = [
            _check_labels(names, len(self))
            for names in (own_names if labels is None else [labels])
        ]
        self.labels = next(iter(self._source_names), None)

    @cached_property
    def _unbiased(self) -> bool:
        """Only cross-validation makes a distance negative, beyond rounding."""
        low = np.fmin.reduce(self._square, axis=None, initial=0)
        high = np.fmax.reduce(self._square, axis=None, initial=0)
        return bool(low < -_TOLERANCE * high)

    @property
    def shape(self) -> tuple[int, int]:
        """``(n_stimuli, n_stimuli)``."""
        return len(self), len(self)

    def __len__(self) -> int:
        return len(self._square)

    def __repr__(self) -> str:
        return f"<DistanceMatrix of {len(self)} stimuli{', squared' * self.squared}>"

    def __getitem__(self, key: Any) -> "DistanceMatrix":
        if isinstance(key, tuple) and len(key) == 2 and key[1] is Ellipsis:
            key = key[0]
        rows = None if isinstance(key, tuple) else np.arange(len(self))[key]
        if rows is None or rows.ndim != 1:
            raise TypeError(
                "A DistanceMatrix is indexed by one slice, mask or list of positions, "
                f"which selects stimuli; got {key!r}. Use to_numpy() to read entries."
            )
        return copy.copy(self)._keep(rows)  # noqa: SLF001

    def _keep(self, rows: np.ndarray) -> "DistanceMatrix":
        self._square = self._square[np.ix_(rows, rows)]
        self._square.flags.writeable = False
        self._source_rows = self._source_rows[rows]
        self.labels = None if self.labels is None else self.labels[rows]
        return self

    def to_numpy(self) -> np.ndarray:
        """Return the read-only square array, of shape (n_stimuli, n_stimuli)."""
        return self._square

    def to_frame(self) -> pd.DataFrame:
        """Return the square matrix as a DataFrame, labelled on both axes."""
        return pd.DataFrame(self._square.copy(), index=self.labels, columns=self.labels)

    def condensed(self) -> np.ndarray:
        """Return the distances of shape (n_pairs,), in the order of ``pdist``."""
        return squareform(self._square, checks=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._square, dtype=dtype, copy=copy)

    def __array_function__(
        self, function: Callable, types: Any, args: Sequence, kwargs: dict
    ) -> Any:
        if function is np.concatenate:
            raise TypeError(
                "DistanceMatrix objects cannot be concatenated, as cross_val_predict "
                "would do: no fold predicts the pairs between two folds. Use "
                "cross_val_score, or call predict on each test fold."
            )
        return function(*_plain(args), **{k: _plain(v) for k, v in kwargs.items()})


def sources(matrix: DistanceMatrix) -> tuple[np.ndarray, list[pd.Index]]:
    """Its rows in the matrix that it was cut from, and each set of that one's names."""
    return matrix._source_rows, matrix._source_names  # noqa: SLF001


def is_unbiased(matrix: DistanceMatrix) -> bool:
    """Whether the distances are cross-validated, so that noise does not add to them."""
    return matrix._unbiased  # noqa: SLF001


def check_guesses(matrix: DistanceMatrix, name: str, seen: dict[bool, str]) -> None:
    """Refuse a stack in which chance decides which matrices are taken as squared.

    `seen` keeps the name of the first matrix that was taken each way.
    """
    if matrix._guessed:  # noqa: SLF001
        seen.setdefault(matrix.squared, name)
    if len(seen) > 1:
        raise InputError(
            f"The distances of {seen[True]} have negative entries, so they are squared "
            f"already, but those of {seen[False]} have none. If all are, as crossnobis "
            "distances are, make each with DistanceMatrix(..., squared=True).",
            parameter="squared",
        )


def cross_validated(squares: np.ndarray, labels: pd.Index) -> DistanceMatrix:
    """Squared distances that are unbiased, even if none happens to be negative."""
    matrix = DistanceMatrix(squares, labels, squared=True)
    matrix._unbiased = True  # noqa: SLF001
    return matrix


def roots(matrix: DistanceMatrix, *, to_square: bool) -> DistanceMatrix:
    """The distances themselves: signed roots, if the entries are squares.

    ``target="linear"`` is a promised way to fit undeclared squares as they are, so
    those have their roots taken only where the result is going `to_square`.
    """
    if not (matrix.squared and (to_square or matrix._declared)):  # noqa: SLF001
        return matrix
    result, square = copy.copy(matrix), matrix.to_numpy()
    square = np.copysign(np.sqrt(abs(square)), square)
    square.flags.writeable = False
    result._square, result.squared = square, False  # noqa: SLF001
    return result


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return value.to_numpy() if isinstance(value, DistanceMatrix) else value


def _unpack(data: Any) -> tuple[Any, list[Any]]:
    """The numbers of a labelled container, and each way that it names its stimuli."""
    if isinstance(data, DistanceMatrix):
        rows, names = sources(data)
        return data.to_numpy(), [known[rows] for known in names]
    if hasattr(data, "pattern_descriptors"):  # rsatoolbox, which may sort conditions
        return data.dissimilarities, [
            pd.Index(list(values), name=key, tupleize_cols=False)
            for key, values in data.pattern_descriptors.items()
            if key != "index" and len(set(map(str, values))) == len(values)
            if np.ndim(values) == 1
        ]
    if hasattr(data, "to_pandas") and getattr(data, "ndim", 2) == 2:
        data = data.to_pandas()  # from polars, Arrow or xarray
    if isinstance(data, pd.DataFrame):
        if data.index.is_unique and set(data.columns) == set(data.index):
            data = data[data.index]
        axes = [a for a in data.axes if not a.equals(pd.RangeIndex(len(a)))]
        return data.to_numpy(na_value=np.nan), axes[:1]
    return data.detach().cpu().double() if hasattr(data, "detach") else data, []


def _as_square(data: Any) -> np.ndarray:
    mask = np.ma.getmask(data)
    data = np.asarray(data)
    if data.dtype.kind == "c":
        raise InputError("A DistanceMatrix cannot hold complex numbers.")
    if mask.any():
        data = np.where(mask, np.nan, data)
    if data.ndim > 1 and len(data) == 1 and data.shape != (1, 1):
        data = data[0]  # rsatoolbox keeps an axis for the matrices
    if data.ndim == 1:
        n_stimuli = (1 + math.isqrt(1 + 8 * len(data))) // 2
        if (n_pairs := math.comb(n_stimuli, 2)) != len(data):
            raise InputError(
                f"A condensed DistanceMatrix has length n(n-1)/2; got {len(data)}. "
                f"{n_stimuli} stimuli have {n_pairs} pairs, and {n_stimuli + 1} have "
                f"{n_pairs + n_stimuli}. Mark a missing pair with NaN."
            )
    elif data.ndim != 2 or data.shape[0] != data.shape[1]:
        raise InputError(
            "A DistanceMatrix takes one square matrix or one condensed vector; got "
            f"shape {data.shape}. For several matrices, make one from each."
        )
    check_square(n_stimuli if data.ndim == 1 else len(data), _REMEDY)
    data = data.astype(float, copy=False)
    if np.isinf(data).any():
        raise InputError(
            "The distances contain infinity. Mark a missing pair with NaN."
        )
    return squareform(data) if data.ndim == 1 else _symmetrise(data)


def _symmetrise(data: np.ndarray) -> np.ndarray:
    largest = np.fmax.reduce(abs(data), axis=None, initial=0)
    diagonal = np.nan_to_num(abs(data.diagonal()))
    if (nonzero := diagonal > _DIAGONAL_TOLERANCE * largest).any():
        i = nonzero.argmax()
        raise InputError(
            f"A DistanceMatrix has a zero diagonal, but entry ({i}, {i}) is "
            f"{data[i, i]:g}. If this is a similarity, convert it first, for example "
            "to 1 - r for a correlation."
        )
    data = _mirror(data)
    differs = abs(data - data.T) > _TOLERANCE * largest
    # The diagonal shows how much rounding there is in the squares.
    if rounding := diagonal.max(initial=0) ** 2:
        differs &= abs(data - data.T) * (abs(data) + abs(data.T)) > 4 * rounding
    differs |= np.isnan(data) != np.isnan(data.T)
    if differs.any():
        i, j = np.unravel_index(differs.argmax(), differs.shape)
        raise InputError(
            f"A DistanceMatrix is symmetric, but entry ({i}, {j}) is {data[i, j]:g} "
            f"and ({j}, {i}) is {data[j, i]:g}. If both triangles hold distances, "
            "average the matrix with its transpose. If only one does, set all of the "
            "other to NaN."
        )
    square = (data + data.T) / 2
    np.fill_diagonal(square, 0)
    return square


def _mirror(data: np.ndarray) -> np.ndarray:
    """Fill a triangle that is all NaN, or else all zeros, from the other one."""
    lower = np.tri(len(data), k=-1, dtype=bool)
    for empty in np.isnan(data), data == 0:
        for side in lower, lower.T:
            if empty.all(where=side):
                return np.where(side, data.T, data)
    return data


def _check_labels(names: Iterable, n_stimuli: int) -> pd.Index:
    labels = pd.Index(list(names))
    if labels.nlevels == 1:
        labels.name = getattr(names, "name", None)
    if len(labels) != n_stimuli:
        raise InputError(f"Got {len(labels)} labels for {n_stimuli} stimuli.")
    if not labels.is_unique:
        repeated = labels[labels.duplicated()][0]
        raise InputError(f"The labels must be distinct, but {repeated!r} is repeated.")
    return labels
