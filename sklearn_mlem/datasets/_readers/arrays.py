"""Read responses and distances from NumPy's files."""

from collections.abc import Hashable
from math import isqrt
from os import PathLike
from os.path import expanduser
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from ..._distance_matrix import DistanceMatrix
from ...exceptions import InputError


def read_responses(path: str | PathLike[str]) -> np.ndarray | dict[str, np.ndarray]:
    """Read recordings with a row per stimulus, ready for a layer profile.

    Parameters
    ----------
    path : str or path-like
        A ``.npy`` file, which is memory-mapped, or a ``.npz`` file. A lone array
        has shape (n_stimuli,), (n_stimuli, n_units) or (n_stimuli, n_layers,
        n_units). Several arrays are a layer each. Pickles are never loaded.

    Returns
    -------
    responses : ndarray of shape (n_stimuli, n_layers, n_units), or dict
        An array of three dimensions as it is. Otherwise a dict from each array's
        name, which for a ``.npy`` file is the file's, to its responses.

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
    arrays = _load(Path(expanduser(path)))
    for name, array in arrays.items():
        if array.ndim == 3 and len(arrays) == 1:
            return array
        if array.ndim > 2:
            raise InputError(
                f"{path}: {name!r} has shape {array.shape}. Save one array of shape "
                "(n_stimuli, n_layers, n_units), or one of shape (n_stimuli, n_units) "
                "per layer."
            )
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(
            f"{path}: the arrays differ in their number of rows, {lengths}. Save only "
            "responses, each with a row per stimulus."
        )
    return arrays


def read_distances(
    path: str | PathLike[str], *, n_stimuli: int | None = None
) -> dict[Hashable, DistanceMatrix]:
    """Read distance matrices, ready for a layer profile.

    Parameters
    ----------
    path : str or path-like
        A ``.npy`` or ``.npz`` file. Each array is a square matrix, a condensed one
        in the order of :func:`scipy.spatial.distance.pdist`, or a stack of either
        along its first axes. Pickles are never loaded.
    n_stimuli : int, default=None
        The number of stimuli. It is checked, and settles an ambiguous shape: (6, 6)
        is one matrix of 6 stimuli, or six condensed ones of 4.

    Returns
    -------
    distances : dict of :class:`~sklearn_mlem.DistanceMatrix`
        A matrix has its array's name, which for a ``.npy`` file is the file's. A
        lone stack's matrices have the keys 0, 1, ..., and any other stack's have
        ``"name[0]"``, ``"name[1]"``, ....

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
    arrays = _load(Path(expanduser(path)))
    matrices: dict[Hashable, DistanceMatrix] = {}
    for name, array in arrays.items():
        stack = _stack_shape(array, n_stimuli, f"{path}: {name!r}")
        for index in np.ndindex(stack):
            label: Hashable = f"{name}{list(index)}" if index else name
            try:
                matrix = DistanceMatrix(array[index])
            except InputError as error:
                raise InputError(f"{path}: in {label!r}, {error}") from None
            matrices[index[0] if len(arrays) == len(index) == 1 else label] = matrix
    sizes = {len(matrix): label for label, matrix in matrices.items()}
    if len(sizes) > 1:
        found = " and ".join(f"{n} in {label!r}" for n, label in sizes.items())
        raise InputError(
            f"{path}: the matrices differ in their number of stimuli, {found}. Save "
            "only distances between the same stimuli."
        )
    return matrices


def _stack_shape(array: np.ndarray, n_stimuli: int | None, place: str) -> tuple:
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
        )
    if is_square and is_condensed:
        # A stack of condensed matrices is not symmetric by chance.
        if not np.allclose(array, np.swapaxes(array, -1, -2), equal_nan=True):
            raise InputError(
                f"{place} has the ambiguous shape {shape}: square for {last} stimuli "
                f"but not symmetric, or condensed for {n_condensed}. Give n_stimuli=, "
                "or save full square matrices."
            )
    elif is_condensed and n_stimuli is None and shape[:-1] == (shape[0],) * 2:
        raise InputError(
            f"{place} has the ambiguous shape {shape}: {last} square matrices along "
            f"the last axis, or condensed ones for {n_condensed} stimuli. Put the "
            "axis of the matrices first, or give n_stimuli=."
        )
    return shape[:-2] if is_square else shape[:-1]


def _load(path: Path) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray]
    try:
        if path.suffix.lower() == ".npy":
            arrays = {path.stem: np.lib.format.open_memmap(path, mode="r")}
        else:
            with (
                path.open("rb") as file,
                np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
            ):
                arrays = dict(archive)
    except (BadZipFile, EOFError, ValueError, ZlibError) as error:
        raise InputError(
            f"{path} is not a whole .npy or .npz file of numbers ({error}). Save "
            "numeric arrays with numpy.save or numpy.savez; pickles are never loaded."
        ) from None
    if not arrays:
        raise InputError(f"{path} holds no array. Save one with numpy.savez.")
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            found = "no NumPy array"
        elif array.dtype.kind not in "biuf" or not array.ndim or not array.size:
            found = f"of dtype {array.dtype} and shape {array.shape}"
        else:
            continue
        raise InputError(
            f"{path}: {name!r} is {found}. Save only arrays of real numbers, with "
            "numpy.save or numpy.savez."
        )
    return arrays
