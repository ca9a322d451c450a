"""The units of a searchlight, and the spheres that they form."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._checks import warn
from ..exceptions import InputError
from .recordings import open_recording
from .responses import as_responses, describe, is_matrix


def as_spheres(
    responses: Any, neighbors: Any, table: pd.DataFrame
) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
    """The units without NaN, the spheres of those, and which spheres lost them all."""
    if is_matrix(responses):
        raise InputError(
            "A searchlight needs the responses of each unit, and not their distances. "
            "For a DistanceMatrix of each sphere, use layer_profile.",
            parameter="responses",
        )
    n_times = 1
    if (recording := open_recording(responses)) and recording.times is not None:
        flat = recording.values.reshape(len(recording.values), -1)
        responses, n_times = describe(flat, recording.description), len(recording.times)
    given = as_responses(responses)
    given.check_rows(table)
    y = given.data
    y = np.asarray(y.astype(float).filled(np.nan) if np.ma.is_masked(y) else y)
    if y.ndim != 2:
        raise InputError(
            f"responses must have shape (n_stimuli, n_units); got {y.shape}. Flatten "
            "the other axes into one, and give neighbors a column for each unit.",
            parameter="responses",
        )
    spheres = _as_matrix(neighbors, y.shape[1] // n_times)
    if n_times > 1:
        spheres = sparse.csr_array(sparse.kron(spheres, np.ones((1, n_times)), "csr"))
    sizes, missing = np.diff(spheres.indptr), pd.isna(y)
    if (kept := ~missing.any(axis=0)).all():
        return as_responses(y).units("searchlight"), spheres, np.zeros(len(sizes), bool)
    if not kept.any():
        raise InputError(
            f"Every unit holds NaN, and row {missing.sum(axis=1).argmax()} has the "
            "most. Remove the stimuli that have no response.",
            parameter="responses",
        )
    warn(
        f"{np.count_nonzero(~kept):,} of the {len(kept):,} voxels or other units hold "
        "NaN, and are left out of every sphere."
    )
    y, spheres = as_responses(y[:, kept]).units("searchlight"), spheres[:, kept]
    return y, spheres, (sizes > 0) & (np.diff(spheres.indptr) == 0)


def _as_matrix(neighbors: Any, n_units: int) -> sparse.csr_array:
    wanted = (
        f"neighbors must be a matrix of shape (n_spheres, {n_units}), with 1 where a "
        f"sphere holds one of the {n_units} units and 0 elsewhere"
    )
    try:
        matrix = sparse.csr_array(neighbors, dtype=float, copy=True)
    except (TypeError, ValueError):
        message = f"{wanted}; got a {type(neighbors).__name__} that is none."
        raise InputError(message, parameter="neighbors") from None
    if matrix.ndim != 2 or matrix.shape[1] != n_units or not matrix.shape[0]:
        raise InputError(f"{wanted}; got shape {matrix.shape}.", parameter="neighbors")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if (odd := matrix.data[matrix.data != 1]).size:
        raise InputError(
            f"{wanted}; got the value {odd[0]:g}. Units have no weights, so pass "
            "neighbors != 0.",
            parameter="neighbors",
        )
    return matrix
