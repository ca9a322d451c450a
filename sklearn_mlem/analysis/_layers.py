"""Cut responses into layers, and run one function on each."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import chain
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm.auto import tqdm

from .._checks import warn
from .._distance_matrix import DistanceMatrix
from .._pairs.blocks import share_cores
from .._problem import ConstantResponsesError
from .._validation import LengthError, as_numpy, as_rows
from ..exceptions import InputError

Result = TypeVar("Result")


def split_layers(responses: Any, axis: int = 1, labels: Any = None) -> dict[Any, Any]:
    """Each layer's y under its label. The layers of an array are views of it."""
    if isinstance(responses, Mapping):
        keys, layers = list(responses), list(responses.values())
    else:
        layers = _unstack(as_numpy(responses), axis)
        keys = list(range(len(layers)))
    if not layers:
        raise InputError("responses has no layer.")
    if labels is not None:
        keys = pd.Index(labels, tupleize_cols=False).tolist()
        if len(keys) != len(layers) or len(set(keys)) != len(keys):
            raise InputError(
                f"labels must hold a distinct name for each of the {len(layers)} "
                f"layers; got {len(keys)} names, {len(set(keys))} of them distinct."
            )
    return dict(zip(keys, map(as_rows, layers), strict=True))


def _unstack(responses: Any, axis: int) -> list[Any]:
    if hasattr(responses, "pattern_descriptors"):  # a stack from rsatoolbox
        return [DistanceMatrix(responses[k]) for k in range(len(responses))]
    if isinstance(responses, list | tuple) and responses:
        if isinstance(as_rows(responses[0]), DistanceMatrix):
            return list(responses)
        if np.ndim(as_numpy(responses[0])) == 2:
            if len({np.shape(item) for item in responses}) > 1:
                raise InputError(
                    "The arrays in responses have different shapes. Give layers of "
                    "different sizes as a mapping, {label: y}."
                )
            responses = np.stack([as_numpy(item) for item in responses])
    n_axes = getattr(responses, "ndim", 1)
    if n_axes < 3:
        return [responses]
    if n_axes > 3:
        raise InputError(
            "responses must have shape (n_stimuli, n_layers, n_units); got "
            f"{responses.shape}. Flatten the axes of the units into one."
        )
    if not isinstance(axis, Integral) or not -3 <= axis < 3:
        raise InputError(
            f"axis must be one of the three axes of responses; got {axis!r}."
        )
    return list(np.moveaxis(np.asanyarray(responses), axis, 0))


def _run(function: Callable[[Any], Result], label: str, y: Any) -> Result | None:
    try:
        return function(y)
    except ConstantResponsesError:
        return None
    except ValueError as error:
        message = f"{label}{error}"
        if label and isinstance(error, LengthError):
            message += " For a list of layers, or layers on another axis, set axis."
        raise InputError(message) from error


def map_layers(
    function: Callable[[Any], Result],
    layers: Mapping[Any, Any],
    *,
    n_jobs: int | None = None,
    verbose: int = 0,
    name: str = "layer",
) -> dict[Any, Result | None]:
    """Apply `function` to each y, in threads or on the active joblib backend.

    A layer that raises `ConstantResponsesError` gives None, with one warning for all.
    """
    tasks = (
        (function, f"In {name} {label!r}: " if len(layers) > 1 else "", y)
        for label, y in layers.items()
    )
    results: list[Result | None] = []
    with tqdm(total=len(layers), desc="Layers", disable=not verbose) as bar:
        # The first layer that varies does the work on the features, for all others.
        for task in tasks:
            results.append(_run(*task))
            bar.update()
            if results[-1] is not None:
                break
        with share_cores(n_jobs):
            parallel = Parallel(n_jobs, prefer="threads", return_as="generator")
            for result in parallel(delayed(_run)(*task) for task in tasks):
                results.append(result)
                bar.update()

    found = dict(zip(layers, results, strict=True))
    constant = [label for label, result in found.items() if result is None]
    if len(constant) == len(found):
        raise ConstantResponsesError(
            f"The responses are constant in every {name}, so there are no distances to "
            "explain. (So is [CLS] at layer 0.)"
        )
    if constant:
        listed = ", ".join(map(repr, constant[:10])) + ", ..." * (len(constant) > 10)
        warn(f"The responses are constant in {name} {listed}, whose results are NaN.")
    return found


def stack_layers(
    tables: Mapping[Hashable, pd.DataFrame | None], keys: Sequence[str]
) -> pd.DataFrame:
    """One table with a first column `layer`. None gives NaN in all but the `keys`."""
    model = next(table for table in tables.values() if table is not None)
    parts = [model[list(keys)] if table is None else table for table in tables.values()]
    result = pd.concat(parts, ignore_index=True)[model.columns]
    labels = ([label] * len(part) for label, part in zip(tables, parts, strict=True))
    result.insert(0, "layer", list(chain.from_iterable(labels)))
    return result
