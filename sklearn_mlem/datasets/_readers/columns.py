"""Decide whether a column of text holds numbers or levels, or say what is in doubt."""

import re
from collections.abc import Collection, Iterable
from decimal import Decimal

import numpy as np
import pandas as pd

from ..._checks import warn
from ...exceptions import InputError
from .table import Table, spelling_key

MISSING_VALUES = ("NA", "N/A", "n/a", "#N/A", "NaN")
NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,3})?", re.ASCII)
# Numbers as a spreadsheet displays them: 1,234.5  1 234  12%  $5  (3)  '7  4.5 ms
_FORMATTED = re.compile(
    r"[-+−(']?[$€£¥]? ?-?\d[\d.,'’\s]*([%$€£¥)]|\s(ms|s|Hz|cm|mm|kg))?-?"
)
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"[-+−]?\d*,\d+")


def read_feature(
    table: Table,
    column: str,
    *,
    missing: Collection[str],
    categorical: bool,
    named: bool,
    decimal_comma: bool,
) -> pd.Categorical | np.ndarray:
    """Return a column as floats or as categories.

    `named` says that the user asked for this very column to be categorical, and so
    vouches for its levels. `decimal_comma` says that the file writes 4,5 for 4.5.
    """
    cells = table.cells(column)
    first = _first_cells(cells, missing)
    words = [cell for cell in first if not NUMBER.fullmatch(cell)]

    levels: dict[str, object]
    numeric = bool(first) and not words
    if numeric and not categorical:
        numbers = _numbers(table, column, first, decimal_comma)
        return np.array([numbers.get(cell, np.nan) for cell in cells])
    if numeric and not _has_codes(first, table.delimiter, decimal_comma):
        numbers = {cell: to_number(cell) for cell in first}
        whole = all(number.is_integer() for number in numbers.values())
        levels = {cell: int(x) if whole else x for cell, x in numbers.items()}
    elif all(cell.casefold() in ("true", "false") for cell in first):
        levels = {cell: cell.casefold() == "true" for cell in first}
    else:
        if not categorical:
            _check_not_numeric(table, column, first, words)
        _check_spellings(table, column, missing, named)
        levels = {cell: cell for cell in first}
    return pd.Categorical(
        [levels.get(cell) for cell in cells],
        categories=list(dict.fromkeys(levels.values())),
    )


def read_numbers(table: Table, column: str, decimal_comma: bool) -> np.ndarray:
    """Return a column in which every cell must be a number."""
    cells = table.texts(column)
    first = _first_cells(cells)
    for cell, index in first.items():
        if not NUMBER.fullmatch(cell):
            place = table.locate(column, index)
            raise InputError(f"{place}: {cell!r} is not a plain number. Correct it.")
    numbers = _numbers(table, column, first, decimal_comma)
    return np.array([numbers[cell] for cell in cells])


def uses_decimal_commas(table: Table, columns: Iterable[str]) -> bool:
    """Whether columns have 4,5 for 4.5. Only semicolons make 4,500 proof of it."""
    return any(
        table.delimiter == ";" or not _THOUSANDS.fullmatch(cell)
        for column in columns
        for cell in filter(_DECIMAL_COMMA.fullmatch, table.columns[column])
    )


def _first_cells(cells: list[str], missing: Collection[str] = ()) -> dict[str, int]:
    """Each distinct value with the index of its first cell."""
    first: dict[str, int] = {}
    for index, cell in enumerate(cells):
        if cell not in missing:
            first.setdefault(cell, index)
    return first


def _has_codes(
    cells: Collection[str], delimiter: str | None, decimal_comma: bool
) -> bool:
    """Whether a float would lose some label's identity: 007, 1.10 beside 1.1."""
    zeros = r"^\+|[.,]0+$" if delimiter == ";" else r"^\+|\.0+$"
    spellings = {re.sub(zeros, "", cell) for cell in cells}
    return (
        len(set(map(to_number, cells))) < len(spellings)
        or any(re.fullmatch(r"0\d.*|\d{16,}", cell) for cell in cells)
        or doubt_about_marks(cells, delimiter, decimal_comma) is not None
    )


def doubt_about_marks(
    numbers: Collection[str], delimiter: str | None, decimal_comma: bool
) -> tuple[str, str] | None:
    """Return a number whose comma or point could mean two things, and the reason."""
    commas = [cell for cell in numbers if "," in cell]
    points = [cell for cell in numbers if "." in cell]
    if commas and points:
        return commas[0], (
            f"has a comma, but {points[0]!r} has a point. Use one decimal mark, and "
            "no thousands separator."
        )
    # Decimals are either all padded or never: 1.200 beside 35 is neither.
    half_padded = len(points) < len(numbers) and any(c.endswith("0") for c in points)
    foreign = points if decimal_comma else commas or (points if half_padded else [])
    if foreign and all(map(_THOUSANDS.fullmatch, foreign)):
        return foreign[0], (
            "may have a decimal mark or a thousands separator. Save the numbers "
            "without thousands separators, and with one decimal mark throughout the "
            "file."
        )
    # Only semicolons show that a comma is the file's decimal mark.
    seen: dict[float, str] = {}
    for cell in commas if delimiter != ";" else ():
        if (other := seen.setdefault(to_number(cell), cell)) != cell:
            return cell, (
                f"would be the same number as {other!r}. Spell them alike or, if they "
                "are labels, name the column in categorical=."
            )
    return None


def _numbers(
    table: Table, column: str, first: dict[str, int], decimal_comma: bool
) -> dict[str, float]:
    if doubt := doubt_about_marks(first, table.delimiter, decimal_comma):
        cell, reason = doubt
        raise InputError(
            f"{table.locate(column, first[cell])}: {cell!r} {reason}",
            parameter="categorical" if "categorical=" in reason else None,
        )
    return {cell: to_number(cell) for cell in first}


def to_number(cell: str) -> float:
    """The value of a number with either decimal mark."""
    return float(_plain(cell))


def _plain(number: str) -> str:
    return number.replace(",", ".").replace("−", "-")


def _check_not_numeric(
    table: Table, column: str, first: dict[str, int], words: list[str]
) -> None:
    """Refuse a column of numbers that a few cells would turn into categories."""
    cells = [cell for cell in table.columns[column] if cell in first]
    numeric = {c for c in first if NUMBER.fullmatch(c) or _FORMATTED.fullmatch(c)}
    one_word_among_many = len(words) == 1 and len(numeric) > 2
    if one_word_among_many or 2 * sum(c in numeric for c in cells) > len(cells):
        raise InputError(
            f"{table.locate(column, first[words[0]])}: {words[0]!r} is not a plain "
            "number, in a column of numbers. Correct it, list it in missing_values=, "
            "or name the column in categorical=.",
            parameter="categorical",
        )


def _level_key(cell: str) -> str | Decimal:
    if NUMBER.fullmatch(cell):
        return Decimal(_plain(cell))
    return re.sub(r"(?<=\w)\.$", "", spelling_key(cell))


def find_misspelling(
    table: Table, column: str, missing: Collection[str] = ("",)
) -> str | None:
    """Describe the first two levels that look like one, if there are any."""
    first = _first_cells(table.columns[column], missing)
    seen: dict[str | Decimal, str] = {}
    for cell, index in first.items():
        if (other := seen.setdefault(_level_key(cell), cell)) != cell:
            return (
                f"{table.locate(column, index)}: {cell!r} differs from {other!r} in "
                f"{table.row} {table.row_numbers[first[other]]} only in case, spacing, "
                "padding or a full stop."
            )
    return None


def _check_spellings(
    table: Table, column: str, missing: Collection[str], named: bool
) -> None:
    problem = find_misspelling(table, column, missing)
    if problem and not named:
        raise InputError(
            f"{problem} Spell them alike or, if they are two levels, name the column "
            "in categorical=.",
            parameter="categorical",
        )
    if problem:
        warn(f"{problem} They count as two levels.")
