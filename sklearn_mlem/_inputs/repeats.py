"""Find copies of a stimulus, which leak from training folds into the test fold."""

import os
from collections.abc import Sequence
from reprlib import repr as brief

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._checks import warn
from .media import kind_of_file
from .responses import is_matrix
from .tables import Groups, as_groups, as_numpy

Row = tuple[object, ...]  # a text or a path, and whatever chooses a part of it

# A row of fewer distinct values can equal another by chance.
MIN_VALUES = 8
# Fewer distinct rows than this are a simulation without noise, and would fill no folds.
MIN_DISTINCT = 8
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


def groups_or_copies(
    groups: ArrayLike | None, table: pd.DataFrame, y: object
) -> Groups:
    """The user's groups, or else a group for the copies of each stimulus in y.

    Copies are repeats of a text or a file, or rows that are equal in both X and y. The
    same stimulus that is shown to a brain again has noise of its own, and is no copy.
    """
    if groups is not None or y is None:
        return as_groups(groups, table.index)
    codes = None
    if rows := text_rows(y):
        codes = pd.Series(rows).factorize()[0]
    elif (array := _as_floats(y)) is not None and len(array) == len(table):
        codes = _equal_rows(table, array)
    if codes is None or len(codes) != len(table) or codes.max() + 1 == len(codes):
        return Groups()
    return Groups(None, codes)


def _as_floats(y: object) -> np.ndarray | None:
    """y as stimuli by units, if that is what it is. Its faults are named elsewhere."""
    if is_matrix(y):
        return None
    try:
        array = np.asarray(as_numpy(y))
        array = array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError):
        return None
    return array if array.ndim == 2 and array.dtype.kind == "f" else None


def _equal_rows(table: pd.DataFrame, y: np.ndarray) -> np.ndarray | None:
    """A code that rows share if they are equal in X and, up to rounding, in y."""
    if y.shape[1] < MIN_VALUES:
        return None
    sample = y[:, :: max(1, y.shape[1] // 32)].astype(float)
    if not np.isfinite(sample).all():
        return None
    # Counts, or rows of zeros, can be equal by chance.
    fine = np.count_nonzero(np.diff(np.sort(sample)), axis=1) >= MIN_VALUES - 1
    fine &= (sample != sample.round()).any(axis=1)
    cells = pd.util.hash_pandas_object(table, index=False).to_numpy()
    order = np.lexsort((sample @ np.sqrt(np.arange(2, 2 + sample.shape[1])), cells))
    # Batches of other lengths round a network's output differently.
    i, j, tolerance = order[:-1], order[1:], 1e-4 * sample.std(axis=0).max()
    same = (cells[i] == cells[j]) & fine[i]
    same &= (abs(sample[i] - sample[j]) <= tolerance).all(axis=1)
    for k in np.flatnonzero(same):
        same[k] = abs(y[i[k]] - y[j[k]]).max() <= tolerance
    codes = np.append(0, np.cumsum(~same))[order.argsort()]
    return pd.factorize(codes)[0] if codes.max() >= MIN_DISTINCT - 1 else None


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
