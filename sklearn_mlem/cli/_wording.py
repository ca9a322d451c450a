"""Lists, counts and runs of layers, as a sentence has them."""

from collections.abc import Iterable
from itertools import groupby

import pandas as pd

from .._checks import listing
from ..exceptions import InputError


def sentences(*parts: object) -> str:
    """Join the parts that are text, so that `condition and "Text."` can be one."""
    return " ".join(part for part in parts if part and isinstance(part, str))


def best_row(table: pd.DataFrame, column: str) -> pd.Series:
    """The row with the highest value, whose cells keep their types."""
    if table[column].isna().all():
        raise InputError(f"No {column} could be computed from these stimuli.")
    return table.iloc[[table[column].argmax()]].astype(object).iloc[0]


def share(n: int, total: int, noun: str) -> str:
    """As in "no layer", "3 of 12 layers" and "both layers"."""
    if n == 0:
        return f"no {noun}"
    if total == 1:
        return f"the one {noun}"
    if n < total:
        return f"{n:,} of {total:,} {noun}s"
    return f"both {noun}s" if total == 2 else f"all {total:,} {noun}s"


def count(number: int, noun: str, plural: str | None = None) -> str:
    """As in "1 layer" and "7,680 stimuli"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def runs(layers: Iterable[object], times: list | None = None) -> str:
    """As in "1-4, 7 and 8", or among `times`, "0.1 to 0.3". Names are just listed."""
    layers = list(layers)
    if times is not None:
        found = groupby(times, set(layers).__contains__)
        return listing(span(pd.Series(list(run)), "g") for held, run in found if held)
    numbers = sorted(layer for layer in layers if isinstance(layer, int))
    if len(numbers) < len(layers):
        return listing(layers)
    parts: list[object] = []
    for _, run in groupby(enumerate(numbers), lambda item: item[1] - item[0]):
        members = [layer for _, layer in run]
        parts += [f"{members[0]}-{members[-1]}"] if len(members) > 2 else members
    return listing(parts)


def named_layers(layers: Iterable[object]) -> str:
    """As in "layer 5" and "layers 1-4"."""
    layers = list(dict.fromkeys(layers))
    return f"layer{'s' * (len(layers) > 1)} {runs(layers)}"


def span(values: pd.Series, spec: str = "z.2f") -> str:
    """As in "0.35 to 0.87", or one number if both ends read alike."""
    return " to ".join(
        dict.fromkeys(f"{x:{spec}}" for x in (values.min(), values.max()))
    )
