"""Read one matrix of numbers from a text file, with or without labels."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...exceptions import InputError
from .formats import Row, read_delimited
from .table import MISSING_VALUES, NUMBER, doubt_about_marks, to_number

_MISSING = {"", "nan", *MISSING_VALUES}


class Matrix(NamedTuple):
    """The numbers, and the labels on either side unless those only count."""

    values: np.ndarray
    rows: list[str] | None
    columns: list[str] | None


def read_matrix(
    path: Path,
    header: bool | None,
    row_labels: bool | None,
    encoding: str,
    square: bool,
) -> Matrix:
    """Read a matrix. Being `square` tells more about its labels."""
    grid, numbers, delimiter = _grid(path, encoding, square)
    top, side = grid[0], [row[0] for row in grid[1:]]
    corner = top[0]
    # pandas and R leave the corner empty, and so does a triangle its whole diagonal.
    both = not corner and bool(side) and len(top) > 1
    if both and square:
        both = bool(grid[1][1]) or (_counts(top[1:]) and _counts(side))
    elif both:  # or else the first response is missing
        both = not any(NUMBER.fullmatch(c) and not c.isdecimal() for c in side)
    if header is None:
        header = both or _is_header(path, top, side, square)
    body, numbers = grid[header:], numbers[header:]
    first = [row[0] for row in body]
    if row_labels is None:
        row_labels = len(top) > 1 and (
            (both and header)
            or _all_words(first)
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
    values = [[np.nan if c in _MISSING else to_number(c) for c in row] for row in cells]
    return Matrix(
        np.array(values),
        first if row_labels and not _counts(first) else None,
        top[row_labels:] if header and not _counts(top[row_labels:]) else None,
    )


def _grid(
    path: Path, encoding: str, square: bool
) -> tuple[list[list[str]], list[int], str]:
    """The cells in rows of one length, each row's number, and the delimiter."""
    rows, delimiter = read_delimited(path, encoding)
    if all(len(row.cells) <= 1 for row in rows):  # numpy.savetxt puts spaces between
        rows = [Row(number, "".join(cells).split()) for number, cells in rows]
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
    return [cells[:width] for cells in grid], [row.number for row in rows], delimiter


def _is_header(path: Path, top: list[str], side: list[str], square: bool) -> bool:
    """Whether the first row holds labels. `side` is the first column below it."""
    named_rows = _all_words(side)
    if square and len(side) + 1 - len(top) == 1 - named_rows:
        return True
    has_corner = _is_word(top[0])
    if (has_corner or not square) and len(top) > 1 and _counts(top[has_corner:]):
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


def _all_words(cells: Sequence[str]) -> bool:
    return any(map(_is_word, cells)) and not any(map(NUMBER.fullmatch, cells))


def _counts(cells: Sequence[str]) -> bool:
    """Whether the cells are 0, 1, 2, ... or 1, 2, 3, ..."""
    numbers = [str(number) for number in range(len(cells) + 1)]
    return list(cells) in (numbers[:-1], numbers[1:])


def _is_count(path: Path, cells: Sequence[str]) -> bool:
    """Whether a first column counts the rows. Other identifiers look like a unit."""
    whole = all(re.fullmatch(r"\d+", cell) for cell in cells)
    if whole and len(set(cells)) == len(cells) > 2 and not _counts(cells):
        raise InputError(
            f"{path}: the first column has a different whole number in each row. Set "
            "row_labels=True if they name the stimuli, or row_labels=False if they "
            "are responses.",
            parameter="row_labels",
        )
    return _counts(cells)
