"""Read responses and distances from NumPy's files, MATLAB's, and text."""

from collections.abc import Hashable, Mapping, Sequence
from math import isqrt
from os import PathLike
from os.path import expanduser
from pathlib import Path

import numpy as np
import pandas as pd

from ..._checks import check_flag
from ..._distance_matrix import DistanceMatrix
from ...exceptions import InputError
from .archives import read_arrays
from .matrix import Matrix, read_matrix
from .table import Names

_TEXT = (".csv", ".tsv", ".tab", ".txt")


def read_responses(
    path: str | PathLike[str],
    *,
    variables: Names = None,
    header: bool | None = None,
    row_labels: bool | None = None,
    names: Mapping[str, Sequence[str]] | None = None,
    encoding: str = "utf-8",
) -> np.ndarray | dict[str, np.ndarray]:
    """Read recordings with a row per stimulus, ready for a layer profile.

    Parameters
    ----------
    path : str or path-like
        A ``.npy`` file, which is memory-mapped, or a ``.npz``, ``.mat``, ``.csv``,
        ``.tsv`` or ``.txt`` file. A lone array has shape (n_stimuli,), (n_stimuli,
        n_units) or (n_stimuli, n_layers, n_units). Several arrays are a layer each.
        Pickles are never loaded. Read more in :ref:`array_files`.
    variables : str or list of str, default=None
        The arrays to read from a ``.npz`` or ``.mat`` file. By default, all.
    header, row_labels : bool, default=None
        Whether the first row and the first column of a text file hold labels. By
        default they do if they are words, or count from 0 or 1.
    names : dict of list of str, default=None
        The ``names`` that :func:`read_stimuli` returns. Stimuli pair with the table
        by position, so a text file that has them in another order is refused.
    encoding : str, default="utf-8"
        The encoding of a text file.

    Returns
    -------
    responses : ndarray of shape (n_stimuli, n_layers, n_units), or dict
        An array of three dimensions as it is. Otherwise a dict from each array's
        name, which for a ``.npy`` or text file is the file's, to its responses.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> from sklearn_mlem.datasets import read_responses
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "regions.npz")
    ...     np.savez(path, v1=np.ones((20, 8)), it=np.ones((20, 5)))
    ...     responses = read_responses(path)
    >>> {region: y.shape for region, y in responses.items()}
    {'v1': (20, 8), 'it': (20, 5)}
    """
    path = Path(expanduser(path))
    arrays, _ = _load(
        path,
        variables,
        names,
        encoding,
        square=False,
        header=header,
        row_labels=row_labels,
    )
    for name, array in arrays.items():
        if array.ndim == 3 and len(arrays) == 1:
            return array
        if array.ndim > 2:
            raise InputError(
                f"{path}: {name!r} has shape {array.shape}. Save one array of shape "
                "(n_stimuli, n_layers, n_units), or one of shape (n_stimuli, n_units) "
                "per layer, or choose one with variables=.",
                parameter="variables",
            )
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(
            f"{path}: the arrays differ in their number of rows, {lengths}. Save only "
            "responses, each with a row per stimulus, or name them in variables=.",
            parameter="variables",
        )
    return arrays


def read_distances(
    path: str | PathLike[str],
    *,
    n_stimuli: int | None = None,
    variables: Names = None,
    header: bool | None = None,
    row_labels: bool | None = None,
    names: Mapping[str, Sequence[str]] | None = None,
    encoding: str = "utf-8",
) -> dict[Hashable, DistanceMatrix]:
    """Read distance matrices, ready for a layer profile.

    Parameters
    ----------
    path : str or path-like
        A ``.npy``, ``.npz``, ``.mat``, ``.csv``, ``.tsv`` or ``.txt`` file. Each
        array is a square matrix, a condensed one in the order of
        :func:`scipy.spatial.distance.pdist`, or a stack of either along its first
        axes. A ``.mat`` file may stack square matrices along its last axis. Pickles
        are never loaded. Read more in :ref:`array_files`.
    n_stimuli : int, default=None
        The number of stimuli. It is checked, and settles an ambiguous shape: (6, 6)
        is one matrix of 6 stimuli, or six condensed ones of 4.
    variables : str or list of str, default=None
        The arrays to read from a ``.npz`` or ``.mat`` file. By default, all.
    header, row_labels : bool, default=None
        Whether the first row and the first column of a text file hold labels. By
        default they do if they are words, or count from 0 or 1.
    names : dict of list of str, default=None
        The ``names`` that :func:`read_stimuli` returns. Stimuli pair with the table
        by position, so a text file that has them in another order is refused.
    encoding : str, default="utf-8"
        The encoding of a text file.

    Returns
    -------
    distances : dict of :class:`~sklearn_mlem.DistanceMatrix`
        A matrix has its array's name, which for a ``.npy`` or text file is the
        file's. A lone stack's matrices have the keys 0, 1, ..., and any other stack's
        have ``"name[0]"``, ``"name[1]"``, ....

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> from sklearn_mlem.datasets import read_distances
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "rdms.npz")
    ...     np.savez(path, model=1 - np.eye(5), sessions=np.ones((2, 10)))
    ...     distances = read_distances(path)
    >>> {name: len(matrix) for name, matrix in distances.items()}
    {'model': 5, 'sessions[0]': 5, 'sessions[1]': 5}
    """
    path = Path(expanduser(path))
    arrays, text = _load(
        path,
        variables,
        names,
        encoding,
        square=True,
        header=header,
        row_labels=row_labels,
    )
    matrices: dict[Hashable, DistanceMatrix] = {}
    for name, array in arrays.items():
        if path.suffix.lower() == ".mat" and _is_stacked_last(array, n_stimuli):
            array = np.moveaxis(array, -1, 0)
        stack = _stack_shape(array, n_stimuli, f"{path}: {name!r}", len(arrays) > 1)
        for index in np.ndindex(stack):
            label: Hashable = f"{name}{list(index)}" if index else name
            try:
                data = _labelled(text) if text and not stack else array[index]
                matrix = DistanceMatrix(data)
            except InputError as error:
                raise InputError(f"{path}: in {label!r}, {error}") from None
            matrices[index[0] if len(arrays) == len(index) == 1 else label] = matrix
    sizes = {len(matrix): label for label, matrix in matrices.items()}
    if len(sizes) > 1:
        found = " and ".join(f"{n} in {label!r}" for n, label in sizes.items())
        raise InputError(
            f"{path}: the matrices differ in their number of stimuli, {found}. Save "
            "only distances between the same stimuli, or name them in variables=.",
            parameter="variables",
        )
    return matrices


def _is_stacked_last(array: np.ndarray, n_stimuli: int | None) -> bool:
    """Whether an array is (n, n, n_matrices), as MATLAB's users stack them."""
    if array.ndim != 3 or array.shape[0] != array.shape[1]:
        return False
    if array.shape[1] == array.shape[2]:  # the diagonals tell
        return not np.nan_to_num(array.diagonal(axis1=0, axis2=1)).any()
    return n_stimuli in (None, len(array))


def _stack_shape(
    array: np.ndarray, n_stimuli: int | None, place: str, has_others: bool
) -> tuple[int, ...]:
    """Return the shape of the axes that come before each matrix."""
    shape, last = array.shape, array.shape[-1]
    n_condensed = (1 + isqrt(1 + 8 * last)) // 2
    is_square = shape[-2:] == (last, last) and n_stimuli in (None, last)
    is_condensed = (
        last > 1
        and n_condensed * (n_condensed - 1) == 2 * last
        and n_stimuli in (None, n_condensed)
    )
    if not is_square and not is_condensed:
        size = "n stimuli" if n_stimuli is None else f"n = {n_stimuli} stimuli"
        raise InputError(
            f"{place} has shape {shape}, but distances between {size} end in (n, n) "
            "or in n(n-1)/2. In a stack, put the axis of the matrices first."
            + " Name the arrays that hold distances in variables=."
            * has_others,
            parameter="variables" if has_others else None,
        )
    if is_square and is_condensed:
        # A stack of condensed matrices is neither symmetric nor a triangle by chance.
        filled = np.nan_to_num(array)
        full = np.triu(filled).any() and np.tril(filled).any()
        if full and not np.allclose(filled, np.swapaxes(filled, -1, -2)):
            raise InputError(
                f"{place} has the ambiguous shape {shape}: square for {last} stimuli "
                f"but not symmetric, or condensed for {n_condensed}. Give n_stimuli=, "
                "or save full square matrices.",
                parameter="n_stimuli",
            )
    elif is_condensed and n_stimuli is None and shape[:-1] == (shape[0],) * 2:
        raise InputError(
            f"{place} has the ambiguous shape {shape}: {last} square matrices along "
            f"the last axis, or condensed ones for {n_condensed} stimuli. Put the "
            "axis of the matrices first, or give n_stimuli=.",
            parameter="n_stimuli",
        )
    return shape[:-2] if is_square else shape[:-1]


def _load(
    path: Path,
    variables: Names,
    names: Mapping[str, Sequence[str]] | None,
    encoding: str,
    *,
    square: bool,
    **labels: bool | None,
) -> tuple[dict[str, np.ndarray], Matrix | None]:
    """Return the arrays by name, and a text file's matrix with its labels."""
    is_text = path.suffix.lower() in _TEXT
    given = {name: value for name, value in labels.items() if value is not None}
    for name, value in given.items():
        check_flag(name, value)
    for name in ["variables"] * (variables is not None) if is_text else given:
        raise InputError(f"{name}= does not apply to {path}.", parameter=name)
    if not is_text:
        return read_arrays(path, variables), None
    matrix = read_matrix(path, square=square, encoding=encoding, **labels)
    if stimuli := matrix.rows or (matrix.columns if square else None):
        _check_order(path, stimuli, names or {})
    values = matrix.values
    if square and 1 in values.shape:
        return {path.stem: values.ravel()}, None
    return {path.stem: values}, matrix


def _check_order(
    path: Path, labels: list[str], names: Mapping[str, Sequence[str]]
) -> None:
    alike = {k: list(v) for k, v in names.items() if sorted(v) == sorted(labels)}
    if not alike or labels in alike.values():
        return
    column, cells = next(iter(alike.items()))
    index = next(index for index, cell in enumerate(cells) if cell != labels[index])
    raise InputError(
        f"{path} has {labels[index]!r} as stimulus {index + 1}, where the table's "
        f"column {column!r} has {cells[index]!r}. Put both files in one order."
    )


def _labelled(matrix: Matrix) -> pd.DataFrame:
    """Labels that repeat, such as categories, name no stimulus."""
    rows, columns = (
        labels if labels and len(set(labels)) == len(labels) else None
        for labels in (matrix.rows, matrix.columns)
    )
    return pd.DataFrame(matrix.values, index=rows or columns, columns=columns or rows)
