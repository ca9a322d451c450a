"""Read the named arrays of NumPy's and MATLAB's files."""

import re
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
from scipy import sparse
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from ...exceptions import InputError
from .table import Names, as_list


def read_arrays(path: Path, variables: Names) -> dict[str, np.ndarray]:
    """Return the arrays that `variables` names, or all of them."""
    arrays = _read_matlab(path) if path.suffix.lower() == ".mat" else _read_numpy(path)
    if variables is not None:
        # "rdms.RDM" stands for that field of every element of a struct array.
        stems = {name: re.sub(r"\[[\d, ]+\]", "", name) for name in arrays}
        chosen: dict[str, np.ndarray] = {}
        for wanted in as_list(variables, "variables"):
            found = {k: arrays[k] for k in arrays if wanted in (k, stems[k])}
            if not found:
                raise InputError(
                    f"{path} has no array {wanted!r}. Set variables= to some of "
                    f"{list(dict.fromkeys(stems.values()))}.",
                    parameter="variables",
                )
            chosen |= found
        arrays = chosen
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


def _read_numpy(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix.lower() == ".npy":
            return {path.stem: np.lib.format.open_memmap(path, mode="r")}
        with (
            path.open("rb") as file,
            np.lib.npyio.NpzFile(file, allow_pickle=False) as archive,
        ):
            return dict(archive)
    except (BadZipFile, EOFError, ValueError, ZlibError) as error:
        raise InputError(
            f"{path} is not a whole .npy or .npz file of numbers ({error}). Save "
            "numeric arrays with numpy.save or numpy.savez, or give a file that ends "
            "in .mat or .csv; pickles are never loaded."
        ) from None


def _read_matlab(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        try:
            content = loadmat(file)
        except (
            IndexError,
            MatReadError,
            NotImplementedError,
            OSError,
            TypeError,
            ValueError,
            ZlibError,
        ) as error:
            raise InputError(
                f"{path} is not a whole MAT-file of version 7 or lower ({error}). In "
                "MATLAB, save it again with save(filename, '-v7')."
            ) from None
    return dict(
        item
        for name, value in content.items()
        if not name.startswith("__")
        for item in _numeric_parts(name, value)
    )


def _numeric_parts(name: str, value: object) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays inside cells and structs. Texts and lone numbers are no data."""
    if sparse.issparse(value):
        value = sparse.csr_array(value).toarray()
    if not isinstance(value, np.ndarray):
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
