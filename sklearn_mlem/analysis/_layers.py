"""Run one function on each layer, and stack the tables."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TypeVar

import pandas as pd
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from .._checks import (
    held_warnings,
    warn,
    warnings_once,
)
from .._inputs.responses import (
    ConstantResponsesError,
    LengthError,
    MissingResponsesError,
)
from .._pairs.blocks import share_cores
from ..exceptions import InputWarning

Layer = TypeVar("Layer")
Outcome = TypeVar("Outcome")


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Begin an error's message with the `place` that it is about."""
    try:
        yield
    except ValueError as error:
        error.args = (f"{place}{error}",)
        raise


def list_some(labels: Sequence[Hashable]) -> str:
    """The first few `labels`, for a message."""
    return ", ".join(map(repr, labels[:10])) + ", ..." * (len(labels) > 10)


def _run(
    function: Callable[[Layer], Outcome], place: str, y: Layer
) -> tuple[Outcome | ConstantResponsesError, list[InputWarning]]:
    with held_warnings() as held, naming(place):
        try:
            return function(y), held
        except ConstantResponsesError as error:
            # A new error, without the frames that hold y.
            return type(error)(f"{place}{error}"), held
        except LengthError as error:
            hint = " For a list of layers, or layers on another axis, set axis."
            raise LengthError(f"{error}{hint * place.startswith('In')}") from None


def run_layers(
    function: Callable[[Layer], Outcome],
    tasks: Iterator[tuple[str, Layer]],
    n_jobs: int | None,
) -> list[Outcome | ConstantResponsesError]:
    """The outcome of each layer, or why it is empty. Errors begin with its place."""
    # The first layer that varies does the work on the features, for all others.
    outcomes = []
    for task in tasks:
        outcomes.append(_run(function, *task))
        if not isinstance(outcomes[-1][0], ConstantResponsesError):
            break
    if effective_n_jobs(n_jobs) == 1:  # joblib's overhead shows on small layers
        outcomes += [_run(function, *task) for task in tasks]
    else:
        with share_cores(n_jobs):
            rest = (delayed(_run)(function, *task) for task in tasks)
            outcomes += Parallel(n_jobs, prefer="threads")(rest)
    with warnings_once() as held:
        held += [warning for _, given in outcomes for warning in given]
    return [outcome for outcome, _ in outcomes]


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


def map_layers(
    function: Callable[[Layer], Outcome],
    layers: Mapping[Hashable, Layer],
    *,
    n_jobs: int | None = None,
    verbose: int = 0,
    name: str = "layer",
) -> dict[Hashable, Outcome | None]:
    """Apply `function` to each layer, in threads or on the active joblib backend.

    A layer that raises `ConstantResponsesError` gives None, with one warning for all.
    A warning that several layers give comes once.
    """
    tasks = (
        (f"In {name} {label!r}: " * (len(layers) > 1), layers[label])
        for label in tqdm(layers, desc="Layers", disable=not verbose)
    )
    found = dict(zip(layers, run_layers(function, tasks, n_jobs), strict=True))
    empty = {k: v for k, v in found.items() if isinstance(v, ConstantResponsesError)}
    report_empty(empty, len(layers), name)
    return {
        label: None if isinstance(outcome, ConstantResponsesError) else outcome
        for label, outcome in found.items()
    }


def tabulate(
    function: Callable[[Layer], pd.DataFrame],
    layers: Mapping[Hashable, Layer | None],
    keys: Sequence[str] = ("feature",),
) -> pd.DataFrame:
    """Stack the table that `function` makes of each layer that is not None."""
    tables = {k: None if v is None else function(v) for k, v in layers.items()}
    return stack_layers(tables, keys)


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
