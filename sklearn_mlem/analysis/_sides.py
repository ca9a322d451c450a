"""The two sides of a comparison, which must answer to the same stimuli."""

from itertools import product

import pandas as pd

from .._inputs.labels import check_order
from .._inputs.responses import Responses
from ..exceptions import InputError

Axes = int | tuple[int, int]


def two_axes(axis: Axes) -> tuple[int, int]:
    """The axis of the layers in a, and in b."""
    if not isinstance(axis, tuple | list):
        return axis, axis
    if len(axis) != 2:
        message = f"axis must be one axis, or one for a and one for b; got {axis!r}."
        raise InputError(message, parameter="axis")
    return axis[0], axis[1]


def check_same_stimuli(a: Responses, b: Responses) -> None:
    """Refuse two sides whose numbers of rows, or whose labels, disagree."""
    if len(a) != len(b):
        raise InputError(
            f"a has {len(a)} stimuli and b has {len(b)}. A comparison needs the "
            "responses to the same stimuli, in the same order. If the first axis of an "
            "array is not the stimuli, set axis."
        )
    ours, theirs = ([labels.own for labels in y.labels()] for y in (a, b))
    if any(i.equals(j) for i, j in product(_names(ours), _names(theirs))):
        return
    for i, j in product(ours, theirs):
        check_order(i, j, j, "b", "a")
    for i, j in product(_names(ours), _names(theirs)):
        first, second = i.tolist(), j.tolist()
        row = next((k for k, name in enumerate(first) if name != second[k]), None)
        if row is not None:
            raise InputError(
                f"a and b are labelled as different stimuli: row {row} is "
                f"{first[row]!r} in a and {second[row]!r} in b. Keep the stimuli that "
                "both have or, to pair the rows by position, drop one side's labels."
            )


def _names(indexes: list[pd.Index]) -> list[pd.Index]:
    """The indexes that do more than count the rows."""
    return [index for index in indexes if not index.equals(pd.RangeIndex(len(index)))]
