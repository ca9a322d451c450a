"""Find the table in a file, and read its columns as texts, numbers or levels."""

import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from statistics import median_high

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from ..._checks import warn
from ..._inputs.labels import SUMMARY, holds_labels, is_summary
from ...exceptions import InputError
from . import formats
from .formats import Row, Unreadable

JSON_LINES = (".jsonl", ".ndjson")
_DELIMITED = (".csv", ".tsv", ".tab", ".txt", "")
_WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
# What pandas, readr and Arrow call a column that had no name.
_UNNAMED = re.compile(r"(Unnamed: [\d.]+|\.\.\.\d+|__index_level_\d+__)?")
_ROWS_TO_SEARCH = 100
# Control characters other than tabs and line breaks, and look-alike spaces.
_UNSEEN = re.compile("[\0-\b\x0e-\x1f\xa0\xad\u200b\u202f\u2060\ufeff]")
_NOTES = re.compile(r"read.?me|notes?|info|about|legend|code.?book|instructions?", re.I)

MISSING_VALUES = ("NA", "N/A", "n/a", "#N/A", "NaN")
NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,3})?", re.ASCII)
# Numbers as a spreadsheet displays them: 1,234.5  1 234  12%  $5  (3)  '7  4.5 ms
_FORMATTED = re.compile(
    r"[-+−(']?[$€£¥]? ?-?\d[\d.,'’\s]*([%$€£¥)]|\s(ms|s|Hz|cm|mm|kg))?-?"
)
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"[-+−]?\d*,\d+")

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Table:
    """Columns of stripped text, with what a message needs to point at a cell.

    A fault in a column is raised by `cells`, so only columns in use are judged.
    """

    path: Path
    columns: dict[str, list[str]]
    row_numbers: list[int]
    delimiter: str | None = None
    # The columns that are known to hold levels, even if those are numbers.
    categorical: Collection[str] = ()
    # What a message calls a row.
    row: str = "row"
    # The unnamed first column that pandas and R write.
    index: list[str] | None = None
    # Whether the file is known to write 4,5 for 4.5.
    decimal_comma: bool = False

    def find(self, name: str) -> str | None:
        """Return the file's spelling of a column's name."""
        return next((c for c in self.columns if name_key(c) == name_key(name)), None)

    def require(self, name: str, remedy: str, parameter: str | None = None) -> str:
        if (column := self.find(name)) is None:
            raise InputError(
                f"{self.path} has no column {name!r}; its columns are "
                f"{list(self.columns)}. {remedy}",
                parameter=parameter,
            )
        return column

    def resolve(self, names: Names, parameter: str) -> list[str]:
        """Return the file's spelling of the columns that a parameter names."""
        remedy = f"Correct {parameter}=."
        found = (self.require(n, remedy, parameter) for n in as_list(names, parameter))
        return list(dict.fromkeys(found))

    def resolve_one(self, name: str | None, parameter: str) -> str | None:
        """Return the file's spelling of the one column, if any, that it names."""
        if not isinstance(name, str | None):
            raise TypeError(f"{parameter} must be a column's name; got {name!r}.")
        return next(iter(self.resolve(name, parameter)), None)

    def locate(self, column: str, index: int) -> str:
        return f"{self.path}, column {column!r}, {self.row} {self.row_numbers[index]}"

    def fault(self, column: str) -> str | None:
        """Say why a column cannot be read, if it cannot."""
        for index, cell in enumerate(self.columns[column]):
            if isinstance(cell, Unreadable):
                return f"{self.locate(column, index)}: {cell}"
        return None

    def cells(self, column: str) -> list[str]:
        if fault := self.fault(column):
            raise InputError(fault)
        return self.columns[column]

    def texts(self, column: str) -> list[str]:
        """Return a column in which every cell must be filled."""
        cells = self.cells(column)
        if "" in cells:
            raise InputError(
                f"{self.locate(column, cells.index(''))}: the cell is empty. Fill it "
                "in, or delete the row."
            )
        return cells


def as_list(names: Names, parameter: str) -> list[str]:
    """The strings that a parameter gives: none, one or several."""
    if names is None:
        return []
    listed = list(names) if is_list_like(names) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(
            f"{parameter} must be a string or a list of strings; got {names!r}."
        )
    return [str(name) for name in listed]


def warn_of_unseen(table: Table, column: str) -> None:
    """A no-break space may be meant, as in French, so the text is left as it is."""
    for index, text in enumerate(table.columns[column]):
        if found := _UNSEEN.search(text):
            warn(
                f"{table.locate(column, index)}: the text has the invisible character "
                f"{found[0]!r}, which can change its tokens. Unless you meant it, "
                "replace it throughout the column."
            )
            return


def spelling_key(text: str) -> str:
    """What is left of a text without its case, spacing and letter width."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def name_key(name: str) -> str:
    return re.sub(r"(?<=\w) (?=\w)", "_", spelling_key(name))


def read_table(
    path: Path, encoding: str, sheet: str | None, expected: Sequence[str]
) -> Table:
    """Read a table. The names in `expected` help to find its sheet and header."""
    suffix = path.suffix.lower()
    if path.is_dir() or suffix not in _DELIMITED + _WORKBOOKS + JSON_LINES + _PARQUET:
        raise InputError(
            f"{path} is not a table file of a known kind. Give a file that ends in "
            ".csv, .tsv, .xlsx, .jsonl or .parquet."
        )
    if sheet is not None and suffix not in _WORKBOOKS:
        raise InputError(f"sheet= is for workbooks; {path} is none.", parameter="sheet")
    wanted = {name_key(name) for name in expected}
    delimiter = None
    levels: list[str] = []
    if suffix in JSON_LINES:
        rows = formats.read_json_lines(path, encoding)
    elif suffix in _PARQUET:
        rows, levels = formats.read_parquet(path, encoding)
    elif suffix in _WORKBOOKS:
        # openpyxl warns about styles and extensions, which hold no data.
        with warnings.catch_warnings(action="ignore"):
            sheets = formats.read_sheets(path, sheet)
        rows = _drop_titles(_choose_sheet(path, sheets, wanted), wanted)
    else:
        rows, delimiter = formats.split_rows(path, formats.decode(path, encoding))
        rows = _drop_titles([row for row in rows if any(row.cells)], wanted)
    if len(rows) < 2:
        raise InputError(f"{path} has no data. It needs a header and rows below it.")

    header, *body = rows
    if delimiter is not None and _has_row_names(header, body):
        header = Row(header.number, ["", *header.cells])
    if suffix in _DELIMITED + _WORKBOOKS:
        _check_rows(path, header, body)
    numbers = [row.number for row in body]
    first = [row.cells[0] for row in body]
    index = first if _UNNAMED.fullmatch(header.cells[0]) and all(first) else None
    columns = _columns(path, header, body)
    return Table(path, columns, numbers, delimiter, levels, index=index)


def _names_any(row: Row, wanted: set[str]) -> bool:
    return not wanted.isdisjoint(map(name_key, row.cells))


def _n_filled(row: Row) -> int:
    return len(row.cells) - row.cells.count("")


def _choose_sheet(
    path: Path, sheets: dict[str, list[Row]], wanted: set[str]
) -> list[Row]:
    sheets = {k: v for k, v in sheets.items() if not _NOTES.fullmatch(k)} or sheets
    titles = (
        [
            title
            for title, rows in sheets.items()
            if _names_any(_drop_titles(rows, wanted)[0], wanted)
        ]
        or [title for title, rows in sheets.items() if not _is_prose(rows)]
        or list(sheets)
    )
    if len(titles) > 1:
        problem = f"{path} has several sheets that could hold the table: {titles}."
        raise InputError(f"{problem} Choose one with sheet=.", parameter="sheet")
    return sheets[titles[0]] if titles else []


def _is_prose(rows: list[Row]) -> bool:
    """Whether a sheet is a single column of phrases."""
    n_words = [len(max(row.cells).split()) for row in rows]
    return max(map(_n_filled, rows)) == 1 and median_high(n_words) > 2


def _drop_titles(rows: list[Row], wanted: set[str]) -> list[Row]:
    """Start at the header: the first full row, or a wider one that has a wanted name.

    A full row fills more than half as many cells as most rows do.
    """
    if not rows:
        return rows
    top = rows[:_ROWS_TO_SEARCH]
    typical = median_high(map(_n_filled, top))
    full = [
        index
        for index, row in enumerate(top)
        # Over an index and one column, the header itself fills a single cell.
        if _n_filled(row) > typical / 2 or (typical == 2 and not row.cells[0])
    ]
    first = full[0]
    # No stimulus is wider than its header, so a level cannot pass for a name.
    widest = _width(rows[first]) + _has_row_names(rows[first], rows[first + 1 :])
    for index in full:
        if _names_any(rows[index], wanted) and (
            index == first or _width(rows[index]) > widest
        ):
            return rows[index:]
        widest = max(widest, _width(rows[index]))
    above = (index for index in range(first) if _names_any(rows[index], wanted))
    return rows[next(above, first) :]


def _width(row: Row) -> int:
    return max(index + 1 for index, cell in enumerate(row.cells) if cell)


def _has_row_names(header: Row, body: list[Row]) -> bool:
    """R's write.table gives the row numbers no cell in the header."""
    width = len(header.cells) + 1
    return (
        all(len(row.cells) == width and row.cells[0].isdecimal() for row in body)
        and len({row.cells[0] for row in body}) == len(body)
        and any(row.cells[-1] for row in body)
    )


def _check_rows(path: Path, header: Row, body: list[Row]) -> None:
    """Refuse rows that would pass for stimuli: second headers, notes and cut rows."""
    width = _width(header)
    # Some programs leave out the empty cells that end a row. Beside rows that keep
    # theirs, or alone among whole rows, a short row has more likely lost a cell.
    n_short = sum(len(row.cells) < width for row in body)
    must_be_whole = n_short == 1 or any(
        len(row.cells) >= width and not row.cells[width - 1] for row in body
    )
    if _is_summary(body):
        raise InputError(
            f"{path}, row {body[-1].number}: {next(filter(None, body[-1].cells))!r} "
            "looks like a summary of the rows above. Delete the row."
        )
    for previous, row in zip([header, *body], body, strict=False):
        place = f"{path}, row {row.number}"
        if width > 1 and row.cells == header.cells:
            raise InputError(f"{place}: the header comes again. Delete this row.")
        is_short = len(row.cells) < width
        stands_apart = row.number > previous.number + 1
        if _n_filled(row) == 1 and width > 2 and (is_short or stands_apart):
            raise InputError(
                f"{place}: {max(row.cells)!r} stands alone, like a note. Delete the "
                "row, or fill in its other cells."
            )
        if is_short and must_be_whole:
            raise InputError(
                f"{place} has {len(row.cells)} cells where the header has {width}. "
                "Add the missing cells, even if they are empty."
            )


def _is_summary(body: list[Row]) -> bool:
    """Whether the last row holds totals, or is named so and is emptier than others."""
    *others, last = map(_n_filled, body)
    cells = body[-1].cells
    if SUMMARY.fullmatch(cells[0]) and last < max(others, default=0):
        return True
    numeric = [index for index, cell in enumerate(cells) if NUMBER.fullmatch(cell)]
    texts = (
        row.cells[i] if i < len(row.cells) else "" for row in body for i in numeric
    )
    numbers = [to_number(text) if NUMBER.fullmatch(text) else np.nan for text in texts]
    return is_summary(cells, np.reshape(numbers, (len(body), len(numeric))))


def _columns(path: Path, header: Row, body: list[Row]) -> dict[str, list[str]]:
    filled = {i for row in [header, *body] for i, cell in enumerate(row.cells) if cell}
    columns: dict[str, list[str]] = {}
    positions: dict[str, int] = {}
    for position in sorted(filled):
        name, *cells = (
            row.cells[position] if position < len(row.cells) else ""
            for row in [header, *body]
        )
        if isinstance(name, Unreadable):
            columns[f"column {position + 1}"] = [name] * len(cells)
        elif not _UNNAMED.fullmatch(name):
            if (first := positions.setdefault(name_key(name), position)) != position:
                fault = Unreadable(
                    f"in the header, columns {first + 1} and {position + 1} have one "
                    f"name, {header.cells[first]!r} and {name!r}. Rename one."
                )
                name, cells = header.cells[first], [fault] * len(cells)
            columns[name] = cells
        elif any(cells) and not ((name or not columns) and _is_index(cells)):
            problem = (
                f"is in column {position + 1}, which has no name in the header (row "
                f"{header.number}). Name the column, or put quotes around any cell "
                "that holds the delimiter."
            )
            for row, cell in zip(body, cells, strict=True):
                # A stray delimiter has moved the cells of every column after it.
                if cell and len(row.cells) > len(header.cells):
                    raise InputError(f"{path}, row {row.number}: {cell!r} {problem}")
            faults: list[str] = [c and Unreadable(f"{c!r} {problem}") for c in cells]
            columns.setdefault(f"column {position + 1}", faults)
    return columns


def _is_index(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) or all(map(str.isdecimal, cells))


def read_feature(
    table: Table, column: str, missing: Collection[str], categorical: bool, named: bool
) -> pd.Categorical | np.ndarray:
    """Return a column as floats or as categories.

    `named` says that the user asked for this very column to be categorical, and so
    vouches for its levels.
    """
    cells = table.cells(column)
    first = _first_cells(cells, missing)
    words = [cell for cell in first if not NUMBER.fullmatch(cell)]

    levels: dict[str, object]
    numeric = bool(first) and not words
    if numeric and holds_labels(column):
        categorical |= all(to_number(cell).is_integer() for cell in first)
    if numeric and not categorical:
        return _numbers(table, column, first)
    if numeric and not _has_codes(table, first):
        numbers = {cell: to_number(cell) for cell in first}
        whole = all(number.is_integer() for number in numbers.values())
        levels = {cell: int(x) if whole else x for cell, x in numbers.items()}
    elif all(cell.casefold() in ("true", "false") for cell in first):
        levels = {cell: cell.casefold() == "true" for cell in first}
    else:
        if not categorical:
            _check_not_numeric(table, column, first, words)
        problem = find_misspelling(table, column, missing)
        if problem and not named:
            raise InputError(
                f"{problem} Spell them alike or, if they are two levels, name the "
                "column in categorical=.",
                parameter="categorical",
            )
        if problem:
            warn(f"{problem} They count as two levels.")
        levels = {cell: cell for cell in first}
    return pd.Categorical(
        [levels.get(cell) for cell in cells],
        categories=list(dict.fromkeys(levels.values())),
    )


def read_numbers(table: Table, column: str) -> np.ndarray:
    """Return a column in which every cell must be a number."""
    first = _first_cells(table.texts(column))
    for cell, index in first.items():
        if not NUMBER.fullmatch(cell):
            place = table.locate(column, index)
            raise InputError(f"{place}: {cell!r} is not a plain number. Correct it.")
    return _numbers(table, column, first)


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


def _has_codes(table: Table, cells: Collection[str]) -> bool:
    """Whether a float would lose some label's identity: 007, 1.10 beside 1.1."""
    zeros = r"^\+|[.,]0+$" if table.delimiter == ";" else r"^\+|\.0+$"
    spellings = {re.sub(zeros, "", cell) for cell in cells}
    return (
        len(set(map(to_number, cells))) < len(spellings)
        or any(re.fullmatch(r"0\d.*|\d{16,}", cell) for cell in cells)
        or doubt_about_marks(cells, table.delimiter, table.decimal_comma) is not None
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
    seen: dict[str, str] = {}  # not by float, under which -0,0 and 0,0 would clash
    for cell in commas if delimiter != ";" else ():
        if (other := seen.setdefault(str(to_number(cell)), cell)) != cell:
            return cell, (
                f"would be the same number as {other!r}. Spell them alike or, if they "
                "are labels, name the column in categorical=."
            )
    return None


def _numbers(table: Table, column: str, first: dict[str, int]) -> np.ndarray:
    """The column's values, with NaN for a cell that is not in `first`."""
    if doubt := doubt_about_marks(first, table.delimiter, table.decimal_comma):
        cell, reason = doubt
        raise InputError(
            f"{table.locate(column, first[cell])}: {cell!r} {reason}",
            parameter="categorical" if "categorical=" in reason else None,
        )
    numbers = {cell: to_number(cell) for cell in first}
    return np.array([numbers.get(cell, np.nan) for cell in table.columns[column]])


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
    first = _first_cells(table.cells(column), missing)
    seen: dict[str | Decimal, str] = {}
    for cell, index in first.items():
        if (other := seen.setdefault(_level_key(cell), cell)) != cell:
            return (
                f"{table.locate(column, index)}: {cell!r} differs from {other!r} in "
                f"{table.row} {table.row_numbers[first[other]]} only in case, spacing, "
                "padding or a full stop."
            )
    return None
