"""Find repeated texts or files, which leak from training folds into the test fold."""

import os
from collections.abc import Sequence
from reprlib import repr as brief

import numpy as np

from .._checks import warn
from .media import kind_of_file

Row = tuple[object, ...]  # a text or a path, and whatever chooses a part of it

_REMEDY = (
    "Copies in different folds inflate the held-out scores. Keep them together by "
    "passing the {} as groups"
)


def text_rows(y: object) -> list[Row]:
    """The rows of y if each begins with a text or a path, and else nothing."""
    first = y
    # Responses stop here, before they are copied.
    while not isinstance(first, str | os.PathLike):
        first = np.asarray(first) if hasattr(first, "head") else first
        if not isinstance(first, list | tuple | np.ndarray) or not len(first):
            return []
        first = first[0]
    rows = y if isinstance(y, list | tuple) else np.asarray(y, dtype=object)
    return [_row(row) for row in rows]


def _row(row: object) -> Row:
    if isinstance(row, np.ndarray) and row.dtype.kind in "OU":
        row = row.ravel().tolist()
    return tuple(map(_field, row if isinstance(row, list | tuple) else [row]))


def _field(value: object) -> object:
    if isinstance(value, str | os.PathLike):
        return str(value)
    # Pixels or samples may stand among paths, and are neither compared nor kept.
    return value if np.isscalar(value) else object()


def _noun(row: Row) -> str:
    return "files" if kind_of_file(row[0]) else "texts"


def check_repeats(y: object, groups: np.ndarray | None) -> None:
    """Warn if y has a text or a file twice, other than within one of the `groups`."""
    rows = text_rows(y)
    if groups is not None and len(groups) != len(rows):
        return
    first: dict[Row, int] = {}
    leaks = [
        i
        for i, row in enumerate(rows)
        if (j := first.setdefault(row, i)) != i
        and (groups is None or groups[i] != groups[j])
    ]
    if leaks:
        row = rows[leaks[0]]
        noun = _noun(row)
        shown = repr(row[0]) if noun == "files" else brief(row[0])
        warn(
            f"Repeated {noun}: row {leaks[0]}, {shown}, repeats row {first[row]} "
            f"({len(leaks)} repeated in all). {_REMEDY.format(noun)}.",
            "groups",
        )


def check_held_out(training: Sequence[Row], y: object) -> None:
    """Warn if y, not being the training set, shares a text or a file with it."""
    seen, rows = set(training), text_rows(y)
    # A fold may hold the same texts as the rest, but not as many times.
    is_training = len(rows) == len(training) and seen == set(rows)
    if not is_training and not seen.isdisjoint(rows):
        # The message never varies, so that Python folds those of a search into one.
        noun = _noun(rows[0])
        warn(
            f"Repeated {noun}: some of those being scored were also in the training "
            f"set. {_REMEDY.format(noun)}, with cv=GroupKFold(5, shuffle=True)."
        )
