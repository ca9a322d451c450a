"""Find repeated texts, which leak from the training folds into the test fold."""

from collections.abc import Sequence
from reprlib import repr as brief

import numpy as np

from .._checks import warn

Row = tuple[object, ...]  # a text, and whatever chooses a part of it

_REMEDY = (
    "Copies in different folds inflate the held-out scores. Keep them together by "
    "passing the texts as groups"
)


def text_rows(y: object) -> list[Row]:
    """The rows of y if each begins with a text, and else nothing."""
    first = y
    while not isinstance(first, str):  # responses stop here, before they are copied
        first = np.asarray(first) if hasattr(first, "head") else first
        if not isinstance(first, list | tuple | np.ndarray) or not len(first):
            return []
        first = first[0]
    return [tuple(np.ravel(row).tolist()) for row in np.asarray(y, dtype=object)]


def check_repeats(y: object, groups: np.ndarray | None) -> None:
    """Warn if y has a text twice, other than within one of the `groups`."""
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
        warn(
            f"Repeated texts: row {leaks[0]}, {brief(row[0])}, repeats row "
            f"{first[row]} ({len(leaks)} repeated in all). {_REMEDY}.",
            "groups",
        )


def check_held_out(training: Sequence[Row], y: object) -> None:
    """Warn if y, not being the training set, shares a text with it."""
    seen, rows = set(training), text_rows(y)
    # A fold may hold the same texts as the rest, but not as many times.
    is_training = len(rows) == len(training) and seen == set(rows)
    if not is_training and not seen.isdisjoint(rows):
        # The message never varies, so that Python folds those of a search into one.
        warn(
            "Repeated texts: some of those being scored were also in the training "
            f"set. {_REMEDY}, with cv=GroupKFold(5, shuffle=True)."
        )
