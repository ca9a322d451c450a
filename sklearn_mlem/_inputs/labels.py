"""Refuse rows whose labels say that they are not the stimuli of X."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .._checks import warn
from ..exceptions import InputError


class Labels(NamedTuple):
    """One way in which responses name their stimuli."""

    own: pd.Index
    known: pd.Index  # those of the whole set, if these stimuli were cut from one
    rows: np.ndarray | None = None  # where they were in it


def check_labels(table: pd.DataFrame, labels: Labels) -> None:
    """Refuse a table whose index, or a column of names, is not in the order of y."""
    own, known, rows = labels
    check_column(table, own)
    if not pd.api.types.is_numeric_dtype(table.index) and table.index.equals(own):
        return
    numbers = pd.api.types.is_numeric_dtype(known)
    if numbers and rows is not None and np.array_equal(table.index, rows):
        # A fold of a default index, which is checked as a whole.
        check_order(pd.RangeIndex(len(known)), known, known)
        return
    check_order(table.index, own, known)
    if not numbers:
        for name, column in table.select_dtypes(exclude=["number", "bool"]).items():
            if column.isin(known).all() and column.is_unique:
                check_order(pd.Index(column), own, known, other=f"X[{name!r}]")


def check_column(table: pd.DataFrame, values: pd.Index) -> None:
    """Refuse a column that y has too, with the same values, but in other rows."""
    if values.name is None or values.name not in list(table.columns):
        return
    ours, theirs = table[values.name].to_numpy(object), values.to_numpy(object)
    known = np.flatnonzero(~pd.isna(ours) & ~pd.isna(theirs))
    ours, theirs = ours[known], theirs[known]
    # With other values, the column was recoded and says nothing about the order.
    if (wrong := ours != theirs).any() and set(ours) == set(theirs):
        first = wrong.argmax()
        raise InputError(
            f"X and y both have {values.name!r}, in another order: row {known[first]} "
            f"is {ours[first]!r} in X and {theirs[first]!r} in y. Put them in one "
            "order or, to pair the rows by position, pass y without its labels."
        )


def check_order(
    index: pd.Index,
    labels: pd.Index,
    known: pd.Index,
    name: str = "y",
    other: str = "X",
) -> None:
    """Refuse an index that holds the `known` names, but not as `labels` has them."""
    if index.equals(labels):
        return
    ours, theirs = index.to_flat_index(), labels.to_flat_index()
    shared = ours.isin(known.to_flat_index())
    # Two ranges of integers can overlap without naming the same stimuli.
    if shared.all() or not pd.api.types.is_numeric_dtype(ours):
        wrong = shared & (ours.to_numpy(object) != theirs.to_numpy(object))
        if wrong.any():
            row = wrong.argmax()
            raise InputError(
                f"The labels of {other} and of {name} have the same names in another "
                f"order: row {row} is {ours.tolist()[row]!r} in {other} and "
                f"{theirs.tolist()[row]!r} in {name}. Put them in one order, as "
                "X.loc[labels] does, or drop the labels to pair the rows by position."
            )
    elif shared.mean() > 0.5 and _cut_from_other_orders(ours, theirs):
        warn(
            f"The integer labels of {other} and of {name} overlap in another order, "
            "but their rows are paired by position. Put them in one order, or drop "
            "the labels."
        )


def _cut_from_other_orders(*indexes: pd.Index) -> bool:
    """Whether two indexes look like one fold of tables that were ordered otherwise."""
    if any(index.equals(pd.RangeIndex(len(index))) for index in indexes):
        return False
    return not np.array_equal(*(index.argsort() for index in indexes))
