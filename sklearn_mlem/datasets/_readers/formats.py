"""Turn each file format into numbered rows of text, before anything is interpreted."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import pandas as pd

from ...exceptions import InputError

_DELIMITERS = "\t;,|"
_ROWS_TO_SNIFF = 200
_INVISIBLE = "\u200b\u2060\ufeff"


class Row(NamedTuple):
    """A row that is not empty, with the number that an editor shows beside it."""

    number: int
    cells: list[str]


def _strip(text: str) -> str:
    return text.strip().strip(_INVISIBLE).strip()


def clean_cell(value: object) -> str:
    """A value as text, without the spaces around it."""
    # macOS may store an accent apart from its letter, which tokenizers would see.
    return "" if value is None else unicodedata.normalize("NFC", _strip(str(value)))


def _rows(numbered: Iterable[tuple[int, Iterable[object]]]) -> list[Row]:
    rows = (Row(number, list(map(clean_cell, values))) for number, values in numbered)
    return [row for row in rows if any(row.cells)]


def _decode(path: Path, encoding: str) -> str:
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
    return text.removeprefix("\ufeff")


def read_delimited(path: Path, encoding: str) -> tuple[list[Row], str]:
    """Return the rows and their delimiter."""
    text = _decode(path, encoding)
    if hint := re.match(r'"?sep=([^\r\n"])"?', text):  # Excel's own first line
        text, delimiter = text[hint.end() :], hint[1]
    else:
        # On a tie, a comma within cells is likelier than a tab or a semicolon.
        fits = {delimiter: _fit(text, delimiter) for delimiter in _DELIMITERS}
        delimiter = max(fits, key=fits.__getitem__) if any(fits.values()) else ","

    # Only strict parsing finds stray quotes, which swallow rows or lose characters.
    # It also refuses harmless spaces after a closing quote, so it runs without them.
    unpadded = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|\Z)', '"', text)
    n_sound = 0
    try:
        for _ in _split(unpadded, delimiter, strict=True):
            n_sound += 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {n_sound + 1}: a cell's quotes do not pair up ({error}). "
            "Enclose such a cell in quotes, and double the quotes inside it."
        ) from None
    return _rows(enumerate(_split(text, delimiter), start=1)), delimiter


def _split(text: str, delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline=None)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _fit(text: str, delimiter: str) -> int:
    """Count the rows that have the commonest width, unless that width is one cell."""
    rows = (row for row in _split(text, delimiter) if any(map(_strip, row)))
    try:
        widths = Counter(map(len, islice(rows, _ROWS_TO_SNIFF)))
    except csv.Error:
        return 0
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
    for number, line in enumerate(io.StringIO(_decode(path, encoding), None), start=1):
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


def read_parquet(path: Path) -> list[Row]:
    """Return the rows, the names first."""
    from pyarrow import ArrowException, parquet

    with path.open("rb") as file:
        try:
            table = parquet.ParquetFile(file).read()
            values = [column.to_pylist() for column in table.columns]
        except (ArrowException, OSError, OverflowError, ValueError) as error:
            raise InputError(f"{path} is not a sound Parquet file: {error}") from None
    columns = [[None if pd.isna(x) is True else x for x in cells] for cells in values]
    return _rows(enumerate([table.column_names, *zip(*columns, strict=True)]))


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
    found = {
        page.title: _sheet_rows(path, page, formulas[page.title]) for page in pages
    }
    return {title: rows for title, rows in found.items() if rows}


def _sheet_rows(path: Path, page: Any, formulas: Any) -> list[Row]:
    # With its dimensions, a sheet has every cell up to the last formatted one.
    formulas.reset_dimensions()
    grid: defaultdict[int, dict[int, object]] = defaultdict(dict)
    for cell in (c for cells in formulas.rows for c in cells if c.value is not None):
        saved = page.cell(cell.row, cell.column)
        if saved.value is not None:
            grid[cell.row][cell.column] = saved.value
        elif cell.data_type == "f" and saved.data_type == "n":
            raise InputError(
                f"{path}: cell {cell.coordinate} of sheet {page.title!r} has a "
                "formula whose result was never saved. Open the workbook in a "
                "spreadsheet program and save it, or store the cell as text."
            )
    # A cell that is merged down its column shows one value for all those rows.
    for merged in page.merged_cells.ranges:
        if (column := merged.min_col) == merged.max_col:
            for row in range(merged.min_row + 1, merged.max_row + 1):
                grid[row][column] = grid[merged.min_row].get(column)
    width = max((column for cells in grid.values() for column in cells), default=0)
    return _rows((row, map(grid[row].get, range(1, width + 1))) for row in sorted(grid))
