"""Read one matrix of numbers from a text file, with or without labels."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._inputs.labels import counts, holds_labels, is_summary
from ...exceptions import InputError
from .formats import Row, clean_cell, decode, find_delimiter, split_rows
from .table import MISSING_VALUES, NUMBER, doubt_about_marks, to_number

_MISSING = {"", "nan", *MISSING_VALUES}
# numpy.savetxt writes its header and its footer as comments.
_COMMENT = re.compile(r"^# (.*)", re.MULTILINE)


class Matrix(NamedTuple):
    """The numbers, the labels on either side, and the header of the rows' labels."""

    values: np.ndarray
    rows: list[str] | None
    columns: list[str] | None
    title: str


class _Grid(NamedTuple):
    """The cells of a file, each row's number, and the comments."""

    cells: list[list[str]]
    numbers: list[int]
    delimiter: str | None
    comments: list[str]
    # All but the first row and column, if those are plain numbers. In `cells`, each
    # of their rows then has one cell that stands for them.
    inner: np.ndarray | None = None


def read_matrix(
    path: Path,
    header: bool | None,
    row_labels: bool | None,
    encoding: str,
    square: bool,
) -> Matrix:
    """Read a matrix. Being `square` tells more about its labels."""
    found = _plain_grid(path, encoding) or _grid(path, encoding, square)
    grid, numbers, delimiter, comments, inner = found
    if header is not False and not any(map(_is_word, grid[0][1:])):
        for comment in comments:
            names = list(map(clean_cell, comment.split(delimiter)))
            # A remark may have as many words as there are columns, and names no unit.
            if len(names) == len(grid[0]) > 1 and holds_labels(names[0]):
                grid, numbers, header = [names, *grid], [0, *numbers], True
                break
    top, side = grid[0], [row[0] for row in grid[1:]]
    corner = top[0]
    # pandas and R leave the corner empty, and so does a triangle its whole diagonal.
    both = not corner and bool(side) and len(top) > 1
    if both and square:
        both = bool(grid[1][1]) or (counts(top[1:]) and counts(side))
    elif both:  # or else the first response is missing
        both = not any(NUMBER.fullmatch(c) and not c.isdecimal() for c in side)
    if header is None:
        header = both or _is_header(path, top, side, square)
    body, numbers = grid[header:], numbers[header:]
    first = [row[0] for row in body]
    if all(map(_is_whole, first)):  # numpy.savetxt writes 1 as 1.000e+00
        first = [c if c.isdecimal() else f"{to_number(c):.0f}" for c in first]
    if row_labels is None:
        row_labels = len(top) > 1 and (
            (both and header)
            or _all_words(first)
            or (header and holds_labels(corner) and all(map(str.isdecimal, first)))
            or (len(top) == len(body) + 1 if square else _is_count(path, first))
        )
    cells = [row[row_labels:] for row in body]
    if not cells or not cells[0]:
        raise InputError(f"{path} holds no numbers.")

    def locate(cell: str) -> str:
        row = next(index for index, row in enumerate(cells) if cell in row)
        column = cells[row].index(cell) + row_labels + 1
        return f"{path}, row {numbers[row]}, column {column}: {cell!r}"

    distinct = dict.fromkeys(cell for row in cells for cell in row)
    filled = [cell for cell in distinct if cell not in _MISSING]
    if word := next(filter(_is_word, filled), None):
        if row_labels or word not in first:
            raise InputError(
                f"{locate(word)} is not a number. Besides one row and one column of "
                "labels, the file may hold only numbers."
            )
        raise InputError(
            f"{locate(word)} is not a number. Correct it or, if the first column "
            "names the stimuli, set row_labels=True.",
            parameter="row_labels",
        )
    commas = any("," in cell for cell in filled)
    if commas and (doubt := doubt_about_marks(filled, delimiter, delimiter == ";")):
        raise InputError(f"{locate(doubt[0])} {doubt[1]}")
    values = np.empty((len(cells), len(top) - row_labels))
    for out, row in zip(values, cells, strict=True):
        out[: len(row)] = [np.nan if c in _MISSING else to_number(c) for c in row]
    if inner is not None:
        values[-len(inner) :, -inner.shape[1] :] = inner

    for name, unit in zip(top[:0:-1], values.T[::-1], strict=False):
        if header and not square and holds_labels(name) and not (unit % 1).any():
            raise InputError(
                f"{path}: the column {name!r} seems to hold labels. Move it to the "
                "table of stimuli or, if it holds responses, rename it."
            )
    if not square and is_summary(first[-1:], values):
        raise InputError(
            f"{path}, row {numbers[-1]} is a summary of the rows above. Delete it."
        )
    title = corner if header and row_labels else ""
    columns = top[row_labels:] if header else None
    return Matrix(values, first if row_labels else None, columns, title)


def _plain_grid(path: Path, encoding: str) -> _Grid | None:
    """Let NumPy parse a file that has plain numbers beyond its first row and column.

    That is many times faster than `_grid`, which reads the others and words the errors.
    """
    cells: list[list[str]] = []
    numbers, comments = [], []

    def data(lines: Iterator[str]) -> Iterator[str]:
        for number, line in enumerate(lines, start=1):
            if comment := _COMMENT.match(line := line.removeprefix("\ufeff")):
                comments.append(comment[1])
            elif not line.isspace():
                numbers.append(number)
                yield line

    def beyond_first_cell(line: str) -> str:
        if not (match := first_cell.match(line)):
            raise ValueError
        cells.append([clean_cell(match[1] or match[2]), "0"])
        return line[match.end() :]

    try:
        with path.open(encoding=encoding) as file:
            lines = data(file)
            head = list(islice(lines, 10))
            delimiter = find_delimiter(path, "".join(head))
            mark = re.escape(delimiter or " ")
            first_cell = re.compile(rf' *(?:"([^"]*)"|([^"{mark}]*)){mark}(?=.*\S)')
            if len(head) < 3 or "\0" in head[0]:
                return None
            rows = map(beyond_first_cell, chain(head[1:], lines))
            inner = np.loadtxt(rows, delimiter=delimiter, comments=None, ndmin=2)
            top = split_rows(path, f"sep={delimiter or ' '}{head[0]}")[0][0].cells
    except (LookupError, ValueError):
        return None
    if len(top) == inner.shape[1] > 1:  # R's write.table has no corner
        top = ["", *top]
    edges = chain(top, (first for first, _ in cells))
    has_commas = any("," in cell and NUMBER.fullmatch(cell) for cell in edges)
    if len(top) != inner.shape[1] + 1 or has_commas or np.isinf(inner).any():
        return None
    return _Grid([top, *cells], numbers, delimiter, comments, inner)


def _grid(path: Path, encoding: str, square: bool) -> _Grid:
    """Cut any file into cells, in rows of one length."""
    text = decode(path, encoding)
    delimiter: str | None
    rows, delimiter = split_rows(path, _COMMENT.sub("", text))
    if all(len(row.cells) <= 1 for row in rows):  # numpy.savetxt puts spaces between
        rows = [Row(number, "".join(cells).split()) for number, cells in rows]
        delimiter = None
    rows = [row for row in rows if row.cells]
    width = max((len(row.cells) for row in rows), default=0)
    # A triangle without its diagonal has an empty row and an empty column of its own.
    is_triangle = square and 0 < len(rows) == width and not rows[0].cells[0]
    if not is_triangle:
        rows = [row for row in rows if any(row.cells)]
    if not rows:
        raise InputError(f"{path} holds no numbers.")
    grid = [row.cells for row in rows]
    # R's write.table gives the row labels no cell in the header.
    if width > 2 and len(grid[0]) == width - 1 and {*map(len, grid[1:])} == {width}:
        grid[0] = ["", *grid[0]]
    for number, cells in zip((row.number for row in rows), grid, strict=True):
        if len(cells) < width and not square:
            raise InputError(
                f"{path}, row {number} has {len(cells)} cells, where another has "
                f"{width}. Give every row a cell for each unit, and nothing else."
            )
        cells += [""] * (width - len(cells))
    while not is_triangle and not any(cells[width - 1] for cells in grid):
        width -= 1
    grid, numbers = [cells[:width] for cells in grid], [row.number for row in rows]
    return _Grid(grid, numbers, delimiter, _COMMENT.findall(text))


def _is_header(path: Path, top: list[str], side: list[str], square: bool) -> bool:
    """Whether the first row holds labels. `side` is the first column below it."""
    named_rows = _all_words(side)
    if square and len(side) + 1 - len(top) == 1 - named_rows:
        return True
    has_corner = _is_word(top[0])
    if (has_corner or not square) and len(top) > 1 and counts(top[has_corner:]):
        return True
    word = next(filter(_is_word, top[named_rows:]), None)
    if word and top[0] and any(map(NUMBER.fullmatch, top)):
        raise InputError(
            f"{path}: the first row has {word!r} among numbers. Correct it or, if "
            "that row holds labels, set header=True.",
            parameter="header",
        )
    return word is not None


def _is_word(cell: str) -> bool:
    return cell not in _MISSING and not NUMBER.fullmatch(cell)


def _is_whole(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and to_number(cell).is_integer()


def _all_words(cells: Sequence[str]) -> bool:
    return any(map(_is_word, cells)) and not any(map(NUMBER.fullmatch, cells))


def _is_count(path: Path, cells: Sequence[str]) -> bool:
    """Whether a first column counts the rows. Other identifiers look like a unit."""
    whole = all(re.fullmatch(r"\d+", cell) for cell in cells)
    if whole and len(set(cells)) == len(cells) > 2 and not counts(cells):
        raise InputError(
            f"{path}: the first column has a different whole number in each row. Set "
            "row_labels=True if they name the stimuli, or row_labels=False if they "
            "are responses.",
            parameter="row_labels",
        )
    return counts(cells)
