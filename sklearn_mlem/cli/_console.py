"""What the user reads in the terminal."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..exceptions import InputError, InputWarning

PROGRAM = "sklearn-mlem"

# The option that stands for a parameter of the library, where their names differ.
_OPTIONS = {
    "categorical_features": "categorical",
    "conditional": "marginal",
    "feature_distances": "ignore",
    "feature_groups": "feature_group",
    "response_transformer": "standardize",
    "revision": "model",
}
_FONT = "The figures' font lacks some characters. Set font.family in a matplotlibrc."


def explain(problem: BaseException, args: Namespace) -> str:
    """The message on one line, then the option that stands for its parameter."""
    message = " ".join(filter(None, map(str.strip, str(problem).splitlines())))
    if isinstance(problem, InputError | InputWarning) and problem.parameter:
        option = _OPTIONS.get(problem.parameter, problem.parameter)
        if option in args:
            message += f" See --{option.replace('_', '-')}."
    return message


def complain(message: str) -> None:
    """Write a line to standard error, clear of any progress bar."""
    from tqdm import tqdm  # which --help need not wait for

    tqdm.write(f"{PROGRAM}: {message}", file=sys.stderr)


@contextmanager
def plain_warnings(args: Namespace) -> Iterator[list[str]]:
    """Show each warning once, as a line, and collect them."""
    seen: list[str] = []

    def show(message: Warning | str, *_: object, **__: object) -> None:
        text = message if isinstance(message, str) else explain(message, args)
        if text.startswith("Glyph "):  # matplotlib warns of each character
            text = _FONT
        if text not in seen:
            seen.append(text)
            complain(f"warning: {text}")

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show
        yield seen


def shows_progress() -> bool:
    """Whether to draw progress bars, which would litter a log."""
    return sys.stderr.isatty()


def print_rows(rows: Sequence[Sequence[object]]) -> None:
    """Print rows in aligned columns."""
    cells = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
