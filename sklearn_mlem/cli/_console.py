"""What the user reads in the terminal."""

import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

PROGRAM = "sklearn-mlem"

# The library's remedies name its parameters. Here they name the options.
_OPTIONS = {
    r"\w+=\S* \((--[\w-]+)(?: on the command line)?\)": r"\1",
    r"\b(features)= and (ignore)= \(--features, --ignore\)": r"--\1 and --\2",
    r"\btruncate=True": "--truncate",
    r"\btrust_remote_code=True": "--trust-remote-code",
    r"\b(cv|device|method|metric|pooling|target)='?([\w:]+)'?": r"--\1 \2",
    r"feature_groups=\{.*\}": "--feature-group",
    r"Drop it, or give its distances in feature_distances": "Drop it with --ignore",
    r"give a column the category dtype, .*": "name a column in --categorical.",
    # matplotlib warns of each character.
    r"^Glyph \d+ .* missing from font.*": (
        "The figures' font lacks some characters. Set font.family in a matplotlibrc."
    ),
    r"pass DistanceMatrix\(y\)": "give it to --distances",
}


def for_terminal(message: str) -> str:
    """A message of the library on one line, in the command's terms."""
    for parameter, option in _OPTIONS.items():
        message = re.sub(parameter, option, message)
    return re.sub(r"\s*\n\s*", " ", message.strip())


def complain(message: str) -> None:
    """Write a line to standard error, clear of any progress bar."""
    tqdm.write(f"{PROGRAM}: {for_terminal(message)}", file=sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[list[str]]:
    """Show each warning once, as a line, and collect them."""
    seen: list[str] = []

    def show(message: Any, *_: Any, **__: Any) -> None:
        if (text := for_terminal(str(message))) not in seen:
            seen.append(text)
            complain(f"warning: {text}")

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show
        yield seen


def shows_progress() -> bool:
    """Whether to draw progress bars, which would litter a log."""
    return sys.stderr.isatty()


def print_rows(rows: Sequence[Sequence[Any]]) -> None:
    """Print rows in aligned columns."""
    cells = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
