"""The terminal: errors, warnings, tables and Ctrl-C. Nothing here is slow to import."""

import re
import shlex
import signal
import sys
import textwrap
import threading
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ..exceptions import InputError, InputWarning

PROGRAM = "sklearn-mlem"

# The option that stands for a parameter of the library, where their names differ.
_OPTIONS = {
    "at": "word_column",
    "cache": "no_cache",
    "categorical_features": "categorical",
    "conditional": "marginal",
    "conditions": "by",
    "feature_distances": "ignore",
    "feature_groups": "feature_group",
    "images": "responses",
    "names": "region_names",
    "response_transformer": "standardize",
    "revision": "model",
}
# What the library says to a programmer, and what stands for it here.
_PHRASES = {
    r"DistanceMatrix\(y, squared=True\)": "--squared",
    r"make each with DistanceMatrix\(\.\.\., squared=True\)": "add --squared",
    r"DistanceMatrix\(y\)": "the file as --distances",
    r"wrap it in DistanceMatrix": "give it as --distances",
    r"DistanceMatrix": "distance matrix",
    r"MLEMRegressorCV": "--paper",
    r"an MLEM with(?= --)": "a run with",
    r"feature_groups=\{.*\}": "--feature-group",
    r"feature_vectors\[('.*?')\]": r"the --feature-vectors of \1",
    r"response_transformer=StandardScaler\(\)": "--standardize",
    r"with response_transformer=PCA\(\.\.\.\)": "by saving their principal components",
    r"revision='(.*?)'": r"@\1",
    r"n_samples=(\d+)": r"\1",
    r"y(?= contains | has no | must (have|hold) )": "the file",
    r"distances in y": "distances",
    r"surface_searchlight, with the surface's mesh": "--mesh",
    r"SentenceScorer a start_token": "--start-token",
}
# A keyword, with any literal as its value. A quotation matches first, and is left as it
# is, since it may be the user's own text.
_KEYWORD = re.compile(
    r"""(?<!\S)(?:'[^']*'|"[^"]*"|"""
    r"(\w+)=('[^']*'|True|False|\d+(?:\.\d+)?|)(?=[.,:;]?(?:\s|$)))"
)
_FONT = "The figures' font lacks some characters. Set font.family in a matplotlibrc."


def flag(name: str) -> str:
    """An option as the user types it."""
    return "a file" if name == "file" else f"--{name.replace('_', '-')}"


def explain(problem: BaseException, args: Namespace) -> str:
    """The message on one line, with options in place of the library's names."""
    if isinstance(problem, OSError) and problem.strerror:
        return f"{problem.filename}: " * bool(problem.filename) + f"{problem.strerror}."
    message = " ".join(filter(None, map(str.strip, str(problem).splitlines())))
    if isinstance(problem, MemoryError):
        remedies = ["a smaller --batch-size"] * bool(getattr(args, "model", None))
        remedies += ["fewer --layers"] * ("layers" in args) + ["fewer stimuli"]
        cause = f" ({message.rstrip('.')})" if message else ""
        return f"Out of memory{cause}. Try {' or '.join(remedies)}."
    message = _KEYWORD.sub(lambda found: _as_option(found, args), message)
    for phrase, words in _PHRASES.items():
        message = re.sub(rf"(?<!\S){phrase}(?![_/'-]\w|\.\w)", words, message)
    if isinstance(problem, InputError | InputWarning) and problem.parameter:
        option = _OPTIONS.get(problem.parameter, problem.parameter)
        if option in args and flag(option) not in message:
            message += f" See {flag(option)}."
    return message


def _as_option(keyword: re.Match[str], args: Namespace) -> str:
    """As in "--cv pooled" for "cv='pooled'", if the command has that option."""
    name, value = keyword.groups()
    if (name := "by" if name == "conditions" else name) not in vars(args):
        return keyword[0]
    if value in ("", "True", "False"):
        return flag("no_" * (value == "False") + name)
    return f"{flag(name)} " + shlex.quote(value.strip("'"))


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


@contextmanager
def waiting(what: str) -> Iterator[None]:
    """Show a clock while a step that has no bar of its own takes its time."""
    from tqdm import tqdm

    done, form = threading.Event(), "{desc} [{elapsed}]"
    hidden = not shows_progress()
    with tqdm(desc=what, bar_format=form, delay=2, leave=False, disable=hidden) as bar:

        def tick() -> None:
            while not done.wait(1):
                bar.update()

        (clock := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            clock.join()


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


@contextmanager
def on_ctrl_c(handler: Callable[..., None] | signal.Handlers) -> Iterator[None]:
    """Let this handler answer Ctrl-C."""
    # No other thread is interrupted, and nor is a job in the background of a script.
    main = threading.current_thread() is threading.main_thread()
    if not main or not callable(earlier := signal.getsignal(signal.SIGINT)):
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)


@contextmanager
def interruptible() -> Iterator[None]:
    """Make Ctrl-C a KeyboardInterrupt, whatever a library turns it into.

    One that is stopped in the middle of its import raises an ImportError or worse.
    """
    pressed = False

    def stop(*_: object) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    try:
        with on_ctrl_c(stop):
            yield
    except Exception as error:
        if pressed:
            raise KeyboardInterrupt from error
        raise
