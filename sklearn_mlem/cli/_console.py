"""What the user reads in the terminal."""

import sys
import textwrap
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..exceptions import InputError, InputWarning

PROGRAM = "sklearn-mlem"

# The option that stands for a parameter of the library, where their names differ.
_OPTIONS = {
    "cache": "no_cache",
    "categorical_features": "categorical",
    "conditional": "marginal",
    "conditions": "by",
    "feature_distances": "ignore",
    "feature_groups": "feature_group",
    "images": "responses",
    "response_transformer": "standardize",
    "revision": "model",
}
_FONT = "The figures' font lacks some characters. Set font.family in a matplotlibrc."


def flag(name: str) -> str:
    """An option as the user types it."""
    return "a file" if name == "file" else f"--{name.replace('_', '-')}"


def explain(problem: BaseException, args: Namespace) -> str:
    """The message on one line, then the option that stands for its parameter."""
    message = " ".join(filter(None, map(str.strip, str(problem).splitlines())))
    if isinstance(problem, InputError | InputWarning) and problem.parameter:
        option = _OPTIONS.get(problem.parameter, problem.parameter)
        if option in args:
            message += f" See {flag(option)}."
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


def print_paragraph(text: str) -> None:
    """Print sentences after an empty line. A log keeps them on one line."""
    if sys.stdout.isatty():
        text = textwrap.fill(text, 88, break_long_words=False, break_on_hyphens=False)
    print(f"\n{text}")


def print_rows(rows: Sequence[Sequence[object]]) -> None:
    """Print rows in aligned columns."""
    cells = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
