"""Decide whether a column of text holds numbers or levels, or say what is in doubt."""

import re
from collections.abc import Collection
from decimal import Decimal

import numpy as np
import pandas as pd

from ..._checks import warn
from ...exceptions import InputError
from .table import Table, spelling_key

_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,3})?", re.ASCII)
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
    cells = table.columns[column]
    # Each distinct value with the index of its first cell.
    first: dict[str, int] = {}
    for index, cell in enumerate(cells):
        if cell not in missing:
            first.setdefault(cell, index)
    words = [cell for cell in first if not _NUMBER.fullmatch(cell)]

    levels: dict[str, object]
    if first and not words and not (categorical and _has_codes(first)):
        numbers = _numbers(table, column, first, decimal_comma)
        if not categorical:
            return np.array([numbers.get(cell, np.nan) for cell in cells])
        whole = all(number.is_integer() for number in numbers.values())
        levels = {cell: int(x) if whole else x for cell, x in numbers.items()}
    elif all(cell.casefold() in ("true", "false") for cell in first):
        levels = {cell: cell.casefold() == "true" for cell in first}
    else:
        if not categorical:
            _check_not_numeric(table, column, first, words)
        _check_spellings(table, column, first, named)
        levels = {cell: cell for cell in first}
    return pd.Categorical(
        [levels.get(cell) for cell in cells],
        categories=list(dict.fromkeys(levels.values())),
    )


def uses_decimal_commas(table: Table) -> bool:
    """Whether the file writes 4,5 for 4.5. Only semicolons make 4,500 proof of it."""
    return any(
        table.delimiter == ";" or not _THOUSANDS.fullmatch(cell)
        for cells in table.columns.values()
        for cell in filter(_DECIMAL_COMMA.fullmatch, cells)
    )


def _has_codes(cells: Collection[str]) -> bool:
    """Whether a float would lose some label's identity: 007, 1.10 beside 1.1."""
    stems = {cell.rstrip("0") for cell in cells if re.search(r"\.\d*[1-9]0+$", cell)}
    return any(
        re.match(r"0\d", cell) or (len(cell) > 15 and cell.isdecimal()) or cell in stems
        for cell in cells
    )


def _numbers(
    table: Table, column: str, first: dict[str, int], decimal_comma: bool
) -> dict[str, float]:
    commas = [cell for cell in first if "," in cell]
    points = [cell for cell in first if "." in cell]
    if commas and points:
        raise InputError(
            f"{table.locate(column, first[commas[0]])}: {commas[0]!r} has a comma, but "
            f"{points[0]!r} in row {table.row_numbers[first[points[0]]]} has a point. "
            "Use one decimal mark, and no thousands separator."
        )
    # Decimals are either all padded or never: 1.200 beside 35 is neither.
    half_padded = len(points) < len(first) and any(c.endswith("0") for c in points)
    foreign = points if decimal_comma else commas or (points if half_padded else [])
    if foreign and all(map(_THOUSANDS.fullmatch, foreign)):
        raise InputError(
            f"{table.locate(column, first[foreign[0]])}: {foreign[0]!r} may have a "
            "decimal mark or a thousands separator. Save the numbers without "
            "thousands separators, and with one decimal mark throughout the file."
        )
    return {cell: float(_plain(cell)) for cell in first}


def _plain(number: str) -> str:
    return number.replace(",", ".").replace("−", "-")


def _check_not_numeric(
    table: Table, column: str, first: dict[str, int], words: list[str]
) -> None:
    """Refuse a column of numbers that a few cells would turn into categories."""
    cells = [cell for cell in table.columns[column] if cell in first]
    numeric = {c for c in first if _NUMBER.fullmatch(c) or _FORMATTED.fullmatch(c)}
    one_word_among_many = len(words) == 1 and len(numeric) > 2
    if one_word_among_many or 2 * sum(c in numeric for c in cells) > len(cells):
        raise InputError(
            f"{table.locate(column, first[words[0]])}: {words[0]!r} is not a plain "
            "number, in a column of numbers. Correct it, list it in missing_values=, "
            "or name the column in categorical=.",
            parameter="categorical",
        )


def _level_key(cell: str) -> str | Decimal:
    if _NUMBER.fullmatch(cell):
        return Decimal(_plain(cell))
    return re.sub(r"(?<=\w)\.$", "", spelling_key(cell))


def _check_spellings(
    table: Table, column: str, first: dict[str, int], named: bool
) -> None:
    seen: dict[str | Decimal, str] = {}
    for cell, index in first.items():
        if (other := seen.setdefault(_level_key(cell), cell)) == cell:
            continue
        problem = (
            f"{table.locate(column, index)}: {cell!r} differs from {other!r} in row "
            f"{table.row_numbers[first[other]]} only in case, spacing, padding or a "
            "full stop."
        )
        if not named:
            remedy = "if they are two levels, name the column in categorical=."
            message = f"{problem} Spell them alike or, {remedy}"
            raise InputError(message, parameter="categorical")
        warn(f"{problem} They count as two levels.")
        return
