"""Read responses and distances from NumPy's files, MATLAB's, and text."""

import re
from collections import UserDict
from collections.abc import (
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
)
from functools import partial
from math import isqrt
from os import PathLike
from os.path import expanduser
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.io import loadmat
from scipy.io.matlab import MatlabOpaque, MatReadError

from ..._checks import check_flag
from ..._distance_matrix import DistanceMatrix
from ..._inputs.labels import counts, find_rows
from ...exceptions import InputError
from .matrix import Matrix, read_matrix
from .table import Names, as_list

_TEXT = (".csv", ".tsv", ".tab", ".txt")
_BINARY = (".npy", ".npz", ".mat")
# GLMsingle's name for its betas, of shape (x, y, z, n_trials).
_BETAS = "modelmd"
# What SciPy raises for a damaged MAT-file depends on where the damage is.
_DAMAGED = (IndexError, MatReadError, OSError, TypeError, ValueError, ZlibError)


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
        Of GLMsingle's ``.mat`` file, the betas are read. Pickles are never loaded.
        Read more in :ref:`array_files`.
    variables : str or list of str, default=None
        The arrays to read from a ``.npz`` or ``.mat`` file. By default, all.
    header, row_labels : bool, default=None
        Whether the first row and the first column of a text file hold labels. By
        default they do if they are words, or count from 0 or 1.
    names : dict of list of str, default=None
        The ``names`` that :func:`read_stimuli` returns. A text file whose labels are
        one of those columns is put in the table's order. Otherwise stimuli pair by
        position, and labels that show another order are refused.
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
    arrays, _ = _load(path, variables, header, row_labels, names, encoding)
    if _BETAS in arrays and arrays[_BETAS].ndim == 4:
        betas = arrays[_BETAS]
        # Voxels outside the brain are NaN in every trial.
        voxels = {_BETAS: betas[~np.isnan(betas).all(axis=-1)].T}
        arrays = voxels if variables is None else arrays | voxels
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
    squared: bool | None = None,
) -> MutableMapping[Hashable, DistanceMatrix]:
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
        The ``names`` that :func:`read_stimuli` returns. A text file whose labels are
        one of those columns is put in the table's order. Otherwise stimuli pair by
        position, and labels that show another order are refused.
    encoding : str, default="utf-8"
        The encoding of a text file.
    squared : bool, default=None
        Whether the entries are squared distances, as crossnobis distances are.

    Returns
    -------
    distances : mapping of :class:`~sklearn_mlem.DistanceMatrix`
        A matrix has its array's name, which for a ``.npy`` or text file is the
        file's. A lone stack's matrices have the keys 0, 1, ..., and any other stack's
        have ``"name[0]"``, ``"name[1]"``, .... Those of a stack in a ``.npy`` file
        are read when they are used, so the file may be larger than the memory.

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
        path, variables, header, row_labels, names, encoding, square=True
    )

    def read(data: ArrayLike, label: str) -> DistanceMatrix:
        try:
            return DistanceMatrix(data, squared=squared)
        except InputError as error:
            raise InputError(f"{path}: in {label!r}, {error}") from None

    readers = _Matrices()
    for name, array in arrays.items():
        if path.suffix.lower() == ".mat" and _is_stacked_last(array, n_stimuli):
            array = np.moveaxis(array, -1, 0)
        stack = _stack_shape(array, n_stimuli, f"{path}: {name!r}", len(arrays) > 1)
        for index in np.ndindex(stack):
            label = f"{name}{list(index)}" if index else name
            data = _labelled(text) if text and not stack else array[index]
            key = index[0] if len(arrays) == len(index) == 1 else label
            readers[key] = partial(read, data, label)
    if path.suffix.lower() == ".npy" and len(readers) > 1:
        next(iter(readers.values()))  # a fault of the whole stack shows at once
        return readers
    matrices = dict(readers)
    sizes = {len(matrix): label for label, matrix in matrices.items()}
    if len(sizes) > 1:
        found = " and ".join(f"{n} in {label!r}" for n, label in sizes.items())
        raise InputError(
            f"{path}: the matrices differ in their number of stimuli, {found}. Save "
            "only distances between the same stimuli, or name them in variables=.",
            parameter="variables",
        )
    return matrices


class _Matrices(UserDict):
    """A dict whose values are read anew each time, so that none stays in memory."""

    def __getitem__(self, key: Hashable) -> DistanceMatrix:
        value = super().__getitem__(key)
        return value() if callable(value) else value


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
        filled = np.nan_to_num(array[(0,) * (array.ndim - 2)])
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
    header: bool | None,
    row_labels: bool | None,
    names: Mapping[str, Sequence[str]] | None,
    encoding: str,
    square: bool = False,
) -> tuple[dict[str, np.ndarray], Matrix | None]:
    """Return the arrays by name, and a text file's matrix with its labels."""
    is_text = path.suffix.lower() in _TEXT
    if not is_text and path.suffix.lower() not in _BINARY:
        raise InputError(
            f"{path} is not a file of numbers of a known kind. Give one that ends in "
            ".npy, .npz, .mat, .csv, .tsv or .txt; pickles are never loaded."
        )
    labels = {"header": header, "row_labels": row_labels}
    given = {name: value for name, value in labels.items() if value is not None}
    for name, value in given.items():
        check_flag(name, value)
    for name in ["variables"] * (variables is not None) if is_text else given:
        raise InputError(f"{name}= does not apply to {path}.", parameter=name)
    if not is_text:
        return _read_arrays(path, variables), None
    matrix = read_matrix(path, header, row_labels, encoding, square)
    values, rows, columns, title = matrix
    if square and 1 in values.shape:
        return {path.stem: values.ravel()}, None
    stimuli = rows or (columns if square else None)
    order = find_rows(stimuli, title, names or {}, str(path)) if stimuli else None
    if stimuli and order is not None:
        rows = [stimuli[row] for row in order]
        if square and values.shape == (len(order),) * 2:
            # The columns may have an order of their own, or be a triangle's.
            values = DistanceMatrix(_labelled(matrix))[order].to_numpy()
            columns = rows
        else:
            values = values[order]
    return {path.stem: values}, Matrix(values, rows, columns, title)


def _labelled(matrix: Matrix) -> pd.DataFrame:
    """Labels that only count, or repeat as categories do, name no stimulus."""
    rows, columns = (
        labels if labels and pd.Index(labels).is_unique and not counts(labels) else None
        for labels in (matrix.rows, matrix.columns)
    )
    return pd.DataFrame(matrix.values, index=rows or columns, columns=columns or rows)


def _read_arrays(path: Path, variables: Names) -> dict[str, np.ndarray]:
    """Return the arrays that `variables` names, or all of them."""
    if path.suffix.lower() == ".mat":
        content = _read_matlab(path)
        arrays = {name: content[name] for name in _choose(path, content, variables)}
    else:
        arrays = _read_numpy(path, variables)
    if not arrays:
        raise InputError(f"{path} holds no array of numbers.")
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            kind = "no NumPy array"
        elif array.dtype.kind not in "biuf" or not array.ndim or not array.size:
            kind = f"of dtype {array.dtype} and shape {array.shape}"
        else:
            continue
        raise InputError(
            f"{path}: {name!r} is {kind}. Save only arrays of real numbers, or name "
            "those to read in variables=.",
            parameter="variables",
        )
    return arrays


def _choose(path: Path, names: Iterable[str], variables: Names) -> list[str]:
    if variables is None:
        return list(names)
    # "rdms.RDM" stands for that field of every element of a struct array.
    stems = {name: re.sub(r"\[[\d, ]+\]", "", name) for name in names}
    chosen = []
    for wanted in as_list(variables, "variables"):
        if not (found := [name for name in stems if wanted in (name, stems[name])]):
            raise InputError(
                f"{path} has no array {wanted!r}. Set variables= to some of "
                f"{list(dict.fromkeys(stems.values()))}.",
                parameter="variables",
            )
        chosen += found
    return chosen


def _read_numpy(path: Path, variables: Names) -> dict[str, np.ndarray]:
    arrays, name = {}, None
    try:
        if path.suffix.lower() == ".npy":
            _choose(path, [path.stem], variables)
            return {path.stem: np.lib.format.open_memmap(path, mode="r")}
        with (
            path.open("rb") as file,
            np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
        ):
            for name in _choose(path, archive, variables):
                arrays[name] = archive[name]
        return arrays
    except InputError:
        raise
    except (BadZipFile, EOFError, ValueError, ZlibError) as error:
        if name and "allow_pickle" in str(error):
            raise InputError(
                f"{path}: {name!r} holds Python objects, and pickles are never loaded. "
                "Name the arrays of numbers in variables=.",
                parameter="variables",
            ) from None
        raise InputError(
            f"{path} is not a whole .npy or .npz file of numbers ({error}). Save "
            "numeric arrays with numpy.save or numpy.savez, or give a file that ends "
            "in .mat or .csv; pickles are never loaded."
        ) from None


def _read_matlab(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        try:
            content = loadmat(file)
        except (*_DAMAGED, NotImplementedError) as error:
            raise InputError(
                f"{path} is not a whole MAT-file of version 7 or lower ({error}). In "
                "MATLAB, save it again with save(filename, '-v7')."
            ) from None
    names = (name for name in content if not name.startswith("__"))
    return dict(part for name in names for part in _numeric_parts(name, content[name]))


def _numeric_parts(name: str, value: object) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays inside cells and structs. Texts and lone numbers are no data."""
    if sparse.issparse(value):
        value = sparse.csr_array(value).toarray()
    # Of a string, a table or any other object, SciPy gives only a reference.
    if not isinstance(value, np.ndarray) or isinstance(value, MatlabOpaque):
        return
    if value.dtype.kind in "OV":
        elements = value.squeeze()
        for index in np.ndindex(elements.shape):
            label, element = f"{name}{list(index)}" if index else name, elements[index]
            if not value.dtype.names:
                yield from _numeric_parts(label, element)
            for field in value.dtype.names or ():
                yield from _numeric_parts(f"{label}.{field}", element[field])
    elif value.dtype.kind in "biufc" and value.size > 1:
        # MATLAB has no vectors, only rows and columns.
        yield name, value.ravel() if value.ndim == 2 and 1 in value.shape else value
