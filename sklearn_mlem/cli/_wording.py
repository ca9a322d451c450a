"""Lists, counts and runs of layers, as a sentence has them."""

from collections.abc import Iterable
from itertools import groupby

import pandas as pd


def count(number: int, noun: str, plural: str | None = None) -> str:
    """As in "1 layer" and "7,680 stimuli"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(items: Iterable[object], limit: int = 6) -> str:
    """As in "a, b and c", or "a, b and 5 more"."""
    words = [str(item) for item in items]
    if len(words) > limit:
        words[limit - 1 :] = [f"{len(words) - limit + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def runs(layers: Iterable[object]) -> str:
    """As in "1-4, 7 and 8". Layers that are names are listed as they are."""
    layers = list(layers)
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


def span(values: pd.Series, spec: str = ".2f") -> str:
    """As in "0.35 to 0.87", or one number if both ends read alike."""
    return " to ".join(
        dict.fromkeys(f"{x:{spec}}" for x in (values.min(), values.max()))
    )
