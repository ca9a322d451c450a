"""The one loop over layers, which gathers their errors and warnings."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import TypeVar

import pandas as pd
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from .._checks import held_warnings, warn, warnings_once
from .._inputs.responses import (
    ConstantResponsesError,
    LengthError,
    MissingResponsesError,
)
from .._pairs.blocks import share_cores
from ..exceptions import InputWarning

Key = TypeVar("Key")
Layer = TypeVar("Layer")
Outcome = TypeVar("Outcome")


def list_some(labels: Sequence[Hashable]) -> str:
    """The first few `labels`, for a message."""
    return ", ".join(map(repr, labels[:10])) + ", ..." * (len(labels) > 10)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Begin an error's message with the `place` that it is about."""
    try:
        yield
    except ValueError as error:
        error.args = (f"{place}{error}",)
        raise


def place_of(label: Hashable, n_layers: int, name: str = "layer") -> str:
    """How a message about this layer begins."""
    return f"In {name} {label!r}: " * (n_layers > 1)


def attempt(
    function: Callable[[Layer], Outcome], place: str, y: Layer
) -> Outcome | ConstantResponsesError:
    """The outcome of one layer, or why it is empty. Errors begin with its `place`."""
    with naming(place):
        try:
            return function(y)
        except ConstantResponsesError as error:
            # A new error, without the frames that hold y.
            return type(error)(f"{place}{error}")
        except LengthError as error:
            hint = " For a list of layers, or layers on another axis, set axis."
            raise LengthError(f"{error}{hint * place.startswith('In')}") from None


def _holding(
    function: Callable[[Layer], Outcome], task: Layer
) -> tuple[Outcome, list[InputWarning]]:
    with held_warnings() as held:
        return function(task), held


def run_layers(
    function: Callable[[Layer], dict[Key, Outcome]],
    tasks: Iterator[Layer],
    n_jobs: int | None,
) -> dict[Key, Outcome]:
    """Join what the tasks give, in threads or on the active joblib backend.

    A warning that several of them give comes once.
    """
    outcomes = []
    # The first layer that varies does the work on the features, for all others. With
    # one worker the rest follow in this loop, as joblib's overhead shows on small ones.
    for task in tasks:
        outcomes.append(_holding(function, task))
        found = outcomes[-1][0].values()
        varies = not all(isinstance(own, ConstantResponsesError) for own in found)
        if varies and effective_n_jobs(n_jobs) > 1:
            with share_cores(n_jobs):
                rest = (delayed(_holding)(function, task) for task in tasks)
                outcomes += Parallel(n_jobs, prefer="threads")(rest)
    with warnings_once() as held:
        held += [warning for _, given in outcomes for warning in given]
    return {key: own for found, _ in outcomes for key, own in found.items()}


def report_empty(
    empty: Mapping[Hashable, ConstantResponsesError], n_layers: int, name: str = "layer"
) -> None:
    """Warn once of the layers with nothing to explain, or refuse if that is all."""
    missing = [k for k, why in empty.items() if isinstance(why, MissingResponsesError)]
    states = {"constant": [k for k in empty if k not in missing], "missing": missing}
    if len(empty) == n_layers:
        raise ConstantResponsesError(
            f"The responses are {' or '.join(filter(states.get, states))} in every "
            f"{name}, so there are no distances to explain. "
            + (str(empty[missing[0]]) if missing else "(So is [CLS] at layer 0.)")
        )
    if empty:
        parts = (f"{k} in {name} {list_some(v)}" for k, v in states.items() if v)
        warn(f"The responses are {' and '.join(parts)}, whose results are NaN.")


def _labelled(
    function: Callable[[Layer], Outcome], task: tuple[Hashable, str, Layer]
) -> dict[Hashable, Outcome | ConstantResponsesError]:
    return {task[0]: attempt(function, *task[1:])}


def map_layers(
    function: Callable[[Layer], Outcome],
    layers: Mapping[Hashable, Layer],
    *,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> dict[Hashable, Outcome | None]:
    """Apply `function` to each layer. One with nothing to explain gives None."""
    tasks = (
        (label, place_of(label, len(layers)), layers[label])
        for label in tqdm(layers, desc="Layers", disable=not verbose)
    )
    found = run_layers(partial(_labelled, function), tasks, n_jobs)
    empty = {k: v for k, v in found.items() if isinstance(v, ConstantResponsesError)}
    report_empty(empty, len(layers))
    return {
        label: None if isinstance(outcome, ConstantResponsesError) else outcome
        for label, outcome in found.items()
    }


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
