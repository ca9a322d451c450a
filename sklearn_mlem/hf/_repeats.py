"""Finding repeated texts, which leak from the training folds into the test fold.

Whatever sees the texts first speaks of them, and nothing after it does: an estimator
that makes folds, an MLEM that is scored in someone else's folds, or the extractor.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import zip_longest
from reprlib import repr as brief
from typing import Any

import numpy as np

from ._inputs import Span, read_stimuli

Row = tuple[str, Span | None]
Warn = Callable[[str], None]

_REMEDY = (
    "Copies in different folds inflate the held-out scores. Keep them together by "
    "passing the texts as groups"
)
_handled = ContextVar("handled", default=False)


@contextmanager
def repeats_handled() -> Iterator[None]:
    """Keep the checks below quiet, for a caller that makes its own."""
    token = _handled.set(True)
    try:
        yield
    finally:
        _handled.reset(token)


def text_rows(y: Any) -> list[Row]:
    """Return each text with the span chosen in it; nothing if y is not texts."""
    if not isinstance(y, list | tuple | np.ndarray) and not hasattr(y, "head"):
        return []
    try:
        read_stimuli(y[:1])  # Responses fail here, before they are copied.
        texts, spans = read_stimuli(y)
    except (IndexError, TypeError, ValueError):
        return []
    return list(zip_longest(texts, spans or ()))


def check_repeats(y: Any, groups: np.ndarray | None, warn: Warn) -> None:
    """Warn if y has a text twice, other than within one of the `groups`."""
    rows = [] if _handled.get() else text_rows(y)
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
            f"{first[row]} ({len(leaks)} repeated in all). {_REMEDY}."
        )


def check_held_out(training: Sequence[Row], y: Any, warn: Warn) -> None:
    """Warn if y, not being the training set, shares a text with it."""
    if not training or _handled.get():
        return
    seen, rows = set(training), text_rows(y)
    # A fold may hold the same texts as the rest, but not as many times.
    is_training = len(rows) == len(training) and seen == set(rows)
    if not is_training and not seen.isdisjoint(rows):
        # The message never varies, so that Python folds those of a search into one.
        warn(
            "Repeated texts: some of those being scored were also in the training "
            f"set. {_REMEDY}, with cv=GroupKFold(5, shuffle=True)."
        )
