"""Run one function on each layer, and stack the tables."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TypeVar

import pandas as pd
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
) -> tuple[Outcome | None, list[InputWarning]]:
    with held_warnings() as held, naming(place):
        try:
            return function(y), held
        except ConstantResponsesError:
            return None, held
        except LengthError as error:
            hint = " For a list of layers, or layers on another axis, set axis."
            raise LengthError(f"{error}{hint * bool(place)}") from None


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
        (function, f"In {name} {label!r}: " * (len(layers) > 1), layers[label])
        for label in tqdm(layers, desc="Layers", disable=not verbose)
    )
    # The first layer that varies does the work on the features, for all others.
    outcomes = []
    for task in tasks:
        outcomes.append(_run(*task))
        if outcomes[-1][0] is not None:
            break
    with share_cores(n_jobs):
        outcomes += Parallel(n_jobs, prefer="threads")(delayed(_run)(*t) for t in tasks)
    with warnings_once() as held:
        held += [warning for _, given in outcomes for warning in given]

    found = {label: result for label, (result, _) in zip(layers, outcomes, strict=True)}
    constant = [label for label, result in found.items() if result is None]
    if len(constant) == len(found):
        raise ConstantResponsesError(
            f"The responses are constant in every {name}, so there are no distances to "
            "explain. (So is [CLS] at layer 0.)"
        )
    if constant:
        listed = list_some(constant)
        warn(f"The responses are constant in {name} {listed}, whose results are NaN.")
    return found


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
