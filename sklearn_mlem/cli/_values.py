"""How the text of an option becomes its value. Nothing here is slow to import."""

import csv
import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from os.path import expanduser
from pathlib import Path


def names(text: str) -> list[str]:
    """Split at commas. As in CSV, double quotes protect those inside a name."""
    cells = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    if not (found := [cell.strip() for cell in cells if cell.strip()]):
        raise ArgumentTypeError(f"expected a name, got {text!r}")
    return found


def feature_group(text: str) -> tuple[str, list[str]]:
    """A group's name, and its columns."""
    name, _, columns = text.partition("=")
    if not name.strip() or not columns:
        raise ArgumentTypeError(f"expected NAME=COLUMN,COLUMN, got {text!r}")
    return name.strip(), names(columns)


def items(text: str) -> tuple[str | None, str]:
    """A feature, which is None for all of them, and the column of its items."""
    feature, equals, column = map(str.strip, text.rpartition("="))
    if not column or (equals and not feature):
        raise ArgumentTypeError(f"expected FEATURE=COLUMN or COLUMN, got {text!r}")
    return feature or None, column


def integer(minimum: int, maximum: int = 2**31 - 1) -> Callable[[str], int]:
    """A whole number in a range."""

    def integer(text: str) -> int:
        if not minimum <= (number := int(text)) <= maximum:
            raise ArgumentTypeError(f"must be from {minimum} to {maximum}, got {text}")
        return number

    return integer


def between(low: float, high: float = math.inf) -> Callable[[str], float]:
    """A number strictly inside a range."""

    def number(text: str) -> float:
        if not low < (value := float(text)) < high:
            limits = f"above {low:g}" + f" and below {high:g}" * (high < math.inf)
            raise ArgumentTypeError(f"must be {limits}, got {text}")
        return value

    return number


def folds(text: str) -> int | str:
    """A number of folds, or "pooled"."""
    if text != "pooled" and not (text.isdecimal() and int(text) > 1):
        raise ArgumentTypeError(f"must be from 2 up, or pooled, got {text!r}")
    return text if text == "pooled" else int(text)


def jobs(text: str) -> int:
    """A number of threads."""
    if text != "-1" and not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f"must be a positive integer or -1, got {text!r}")
    return int(text)


def batch_size(text: str) -> int | str:
    """A number of stimuli, or "auto"."""
    if text != "auto" and not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f"must be a positive integer or auto, got {text!r}")
    return text if text == "auto" else int(text)


def path(text: str) -> Path:
    """A file or a folder."""
    if not text:  # an unset shell variable, which Path would take for "."
        raise ArgumentTypeError("the path is empty")
    return Path(expanduser(text))
