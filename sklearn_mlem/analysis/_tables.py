"""Check the tables that one analysis hands to another, or to a Display."""

from collections.abc import Sequence

import pandas as pd

from ..exceptions import InputError


def check_table(table: object, name: str, columns: Sequence[str], source: str) -> None:
    """Refuse what is not a table with these `columns`, as `source` returns."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"{name} must be the DataFrame from {source}; got {type(table).__name__}."
        )
    if missing := [column for column in columns if column not in table]:
        raise InputError(
            f"{name} has no column {missing[0]!r}; it has {table.columns.tolist()}. "
            f"Pass the table from {source}."
        )
    if table.empty:
        raise InputError(f"{name} has no rows.")


def check_unique(table: pd.DataFrame, name: str, keys: list[str]) -> None:
    """Refuse a table in which two rows have the same `keys`."""
    if (repeated := table.duplicated(keys)).any():
        row = table.loc[repeated, keys].iloc[:1].to_dict("records")[0]
        raise InputError(f"{name} has two rows for {row}. Pass one analysis at a time.")
