"""Checking a user's table, and summarising it by group."""

from collections.abc import Callable, Sequence

import pandas as pd

from ..exceptions import InputError


def check_table(table: object, name: str, columns: Sequence[str]) -> None:
    """Refuse anything but a DataFrame with some rows and these columns."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"{name} must be a pandas DataFrame; got {type(table).__name__}."
        )
    for column in columns:
        if list(table.columns).count(column) != 1:
            raise InputError(
                f"{name} must have one column named {column!r}; "
                f"its columns are {list(table.columns)}.",
                parameter=name,
            )
    if table.empty:
        raise InputError(f"{name} has no rows.", parameter=name)


def summarise(
    table: pd.DataFrame,
    name: str,
    by: str | Sequence[str] | None,
    summary: Callable[[pd.DataFrame], dict],
) -> pd.DataFrame:
    """Return a row for each group, in order of appearance: its keys, its summary."""
    keys = [] if by is None else [by] if isinstance(by, str) else list(by)
    if not keys:
        return pd.DataFrame([summary(table)])
    check_table(table, name, keys)
    groups = table.reset_index(drop=True).groupby(
        keys, sort=False, dropna=False, observed=True
    )
    return pd.DataFrame(
        dict(zip(keys, key, strict=True)) | summary(group) for key, group in groups
    )
