"""Turn each file format into numbered rows of text, before anything is interpreted."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import pandas as pd

from ...exceptions import InputError

_DELIMITERS = "\t;,|"
_ROWS_TO_SNIFF = 200
_ALL_ZERO = "is stored as 0, like all in its column, so it seems never computed"
_INVISIBLE = "\u200b\u2060\ufeff"


class Row(NamedTuple):
    """A row, with the number that an editor shows beside it."""

    number: int
    cells: list[str]


class Unreadable(str):
    """Stands for a cell with what is wrong with it, in case its column is used."""


def _strip(text: str) -> str:
    return text.strip().strip(_INVISIBLE).strip()


def clean_cell(value: object) -> str:
    """A value as text, without the spaces around it."""
    if isinstance(value, Unreadable):
        return value
    # macOS may store an accent apart from its letter, which tokenizers would see.
    return "" if value is None else unicodedata.normalize("NFC", _strip(str(value)))


def _rows(numbered: Iterable[tuple[int, Iterable[object]]]) -> list[Row]:
    rows = (Row(number, list(map(clean_cell, values))) for number, values in numbered)
    return [row for row in rows if any(row.cells)]


def decode(path: Path, encoding: str) -> str:
    """The text of a file, with plain line endings."""
    remedy = (
        "Give the file's encoding with encoding=: Excel on Windows writes "
        "'cp1252', and 'utf-16' for Unicode text."
    )
    try:
        text = path.read_bytes().decode(encoding)
    except (LookupError, UnicodeError) as error:
        message = f"{path} cannot be decoded as {encoding!r} ({error}). {remedy}"
        raise InputError(message, parameter="encoding") from None
    if (position := text.find("\0")) >= 0:
        line = 1 + text.count("\n", 0, position)
        raise InputError(
            f"{path}, line {line}: there is a null character. If it is a stray one, "
            f"delete it. If not, the file is not {encoding!r} text. {remedy}",
            parameter="encoding",
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def split_rows(path: Path, text: str) -> tuple[list[Row], str]:
    """Return the rows of a file's text, empty ones included, and their delimiter."""
    if hint := re.match(r'"?sep=([^\n"])"?', text):  # Excel's own first line
        text, delimiter = text[hint.end() :], hint[1]
    else:
        delimiter = find_delimiter(path, text) or ","

    # Only strict parsing finds stray quotes, which swallow rows or lose characters.
    # It also refuses harmless spaces after a closing quote, so it runs without them.
    unpadded = re.sub(rf'" +(?=[{re.escape(delimiter)}\n]|\Z)', '"', text)
    quotes = delimiter != "\t" or not _has_bare_quotes(unpadded)
    n_sound = 0
    try:
        for _ in _split(unpadded, delimiter, quotes=quotes, strict=True):
            n_sound += 1
    except csv.Error as error:
        problem = (
            f"a cell's quotes do not pair up ({error}). Enclose such a cell in "
            "quotes, and double the quotes inside it."
        )
        if "field limit" in str(error):
            limit = csv.field_size_limit()
            problem = f"a cell is longer than the limit of {limit:,} characters."
            if max(map(len, text.split("\n"))) <= limit:
                problem += " It runs over many lines: was its quote left open?"
        raise InputError(f"{path}, row {n_sound + 1}: {problem}") from None
    rows = enumerate(_split(text, delimiter, quotes=quotes), start=1)
    return [Row(n, list(map(clean_cell, cells))) for n, cells in rows], delimiter


def find_delimiter(path: Path, text: str) -> str | None:
    """The mark that cuts most of the first rows into equally many cells, if any."""
    # On a tie, a comma within cells is likelier than a tab or a semicolon.
    fits = {mark: _fit(_split(text, mark)) for mark in _DELIMITERS}
    if path.suffix.lower() in (".tsv", ".tab"):
        fits["\t"] = max(fits["\t"], _fit(_split(text, "\t", quotes=False)))
    return max(fits, key=fits.__getitem__) if any(fits.values()) else None


def _split(
    text: str, delimiter: str, *, quotes: bool = True, strict: bool = False
) -> Iterator[list[str]]:
    return csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )


def _has_bare_quotes(text: str) -> bool:
    """Whether a tab-separated file has quotes as text, and not around its cells.

    It does if its lines are whole rows, which would be lost if quotes enclosed cells.
    """
    lines = [line for line in text.split("\n") if "\t" in line]
    if '""' in text or len({line.count("\t") for line in lines}) != 1:
        return False
    if all(line.startswith('"') for line in lines):
        return False
    try:
        return sum(len(row) > 1 for row in _split(text, "\t", strict=True)) < len(lines)
    except csv.Error:
        return True


def _fit(rows: Iterable[list[str]]) -> int:
    """Count the rows that have the commonest width, unless that width is one cell."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        for row in islice((r for r in rows if any(map(_strip, r))), _ROWS_TO_SNIFF):
            widths[len(row)] += 1
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return widths[width] if width > 1 else 0


def read_records(path: Path, encoding: str) -> dict[int, dict[str, object]]:
    """Return the objects of a JSON Lines file by line number."""

    def distinct(items: list[tuple[str, object]]) -> dict[str, object]:
        if len(record := dict(items)) < len(items):
            [(name, _)] = Counter(name for name, _ in items).most_common(1)
            raise InputError(f"two columns are named {name!r}")
        return record

    decoder = json.JSONDecoder(object_pairs_hook=distinct)
    records = {}
    for number, line in enumerate(decode(path, encoding).split("\n"), start=1):
        if not (line := _strip(line)):
            continue
        try:
            records[number] = decoder.decode(line)
            if not isinstance(records[number], dict):
                raise InputError("it is not an object")
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path}, row {number}: {getattr(error, 'msg', error)}. JSON Lines has "
                "one object on each line, as pandas writes with "
                "to_json(orient='records', lines=True)."
            ) from None
    return records


def read_json_lines(path: Path, encoding: str) -> list[Row]:
    """Return the rows, the keys first."""
    records = read_records(path, encoding)
    names = list(dict.fromkeys(name for record in records.values() for name in record))

    def values(record: dict[str, object]) -> Iterator[object]:
        # Python's json module writes a missing float as NaN.
        return (value if value == value else None for value in map(record.get, names))

    return _rows([(0, names), *((n, values(record)) for n, record in records.items())])


def read_parquet(path: Path, encoding: str) -> tuple[list[Row], list[str]]:
    """Return the rows, the names first, and the columns that are stored as levels."""
    from pyarrow import ArrowException, parquet, types

    with path.open("rb") as file:
        try:
            table = parquet.ParquetFile(file).read()
            values = [column.to_pylist() for column in table.columns]
            described = (table.schema.pandas_metadata or {}).get("columns", [])
        except (ArrowException, OSError, OverflowError, ValueError) as error:
            raise InputError(f"{path} is not a sound Parquet file: {error}") from None
    # Arrow gives back only levels of text as such. pandas notes the others.
    levels = [field.name for field in table.schema if types.is_dictionary(field.type)]
    levels += [c["name"] for c in described if c["pandas_type"] == "categorical"]

    def cell(value: object) -> object:
        if not isinstance(value, bytes):
            return None if pd.isna(value) is True else value
        try:
            return value.decode(encoding)
        except (LookupError, UnicodeError):
            return Unreadable(
                f"the cell holds bytes that are not {encoding!r} text. Give their "
                "encoding with encoding=, or leave the column out."
            )

    rows = zip(*(map(cell, column) for column in values), strict=True)
    return _rows(enumerate([table.column_names, *rows])), list(map(clean_cell, levels))


def read_sheets(path: Path, sheet: str | None) -> dict[str, list[Row]]:
    """Return the rows of the sheet asked for, or of each visible one that has any."""
    from openpyxl import load_workbook

    content = io.BytesIO(path.read_bytes())
    try:
        values = load_workbook(content, data_only=True)
        formulas = load_workbook(content, read_only=True)
    except (BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise InputError(
            f"{path} is not a sound xlsx workbook ({error}). Save it again as xlsx, "
            "without a password."
        ) from None
    pages = [page for page in values.worksheets if page.sheet_state == "visible"]
    if sheet is not None:
        wanted = str(sheet).strip().casefold()
        pages = [p for p in values.worksheets if p.title.strip().casefold() == wanted]
        if not pages:
            message = f"{path} has no sheet {sheet!r}; it has {values.sheetnames}."
            raise InputError(message, parameter="sheet")
    found = {page.title: _sheet_rows(page, formulas[page.title]) for page in pages}
    return {title: rows for title, rows in found.items() if rows}


def _unescape(value: object) -> object:
    """A workbook spells a control character as _x000D_, which openpyxl leaves."""
    if not isinstance(value, str):
        return value
    text = re.sub("_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    return re.sub("\r\n?", "\n", text)


def _sheet_rows(page: Any, formulas: Any) -> list[Row]:
    # With its dimensions, a sheet has every cell up to the last formatted one.
    formulas.reset_dimensions()
    grid: defaultdict[int, dict[int, object]] = defaultdict(dict)
    results: defaultdict[int, dict[int, object]] = defaultdict(dict)
    for cell in (c for cells in formulas.rows for c in cells if c.value is not None):
        saved = page.cell(cell.row, cell.column)
        grid[cell.row][cell.column] = _unescape(saved.value)
        if cell.data_type == "f" and saved.data_type == "n":
            results[cell.column][cell.row] = saved.value
    # A program that cannot calculate stores no result, or 0 for every formula.
    for column, values in results.items():
        all_zero = not any(values.values())
        for row, value in values.items():
            if value is None or all_zero:
                found = "was never saved" if value is None else _ALL_ZERO
                grid[row][column] = Unreadable(
                    f"cell {page.cell(row, column).coordinate} of sheet "
                    f"{page.title!r} has a formula whose result {found}. Recalculate "
                    "the workbook in a spreadsheet program and save it, or store "
                    "plain values."
                )
    # A cell that is merged down its column shows one value for all those rows.
    for merged in page.merged_cells.ranges:
        if (column := merged.min_col) == merged.max_col:
            for row in range(merged.min_row + 1, merged.max_row + 1):
                grid[row][column] = grid[merged.min_row].get(column)
    width = max((column for cells in grid.values() for column in cells), default=0)
    return _rows((row, map(grid[row].get, range(1, width + 1))) for row in sorted(grid))
