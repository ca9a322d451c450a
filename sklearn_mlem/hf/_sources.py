"""Rows of images or sounds: where each comes from, and what it holds.

Each source is decoded to check it, and again when its batch runs. Only its
`Content` is kept in between, so that memory does not grow with the stimuli.
"""

import hashlib
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Set, Sized
from contextlib import contextmanager
from functools import lru_cache
from reprlib import repr as brief
from typing import Any, NamedTuple

import numpy as np

from .._inputs.media import kind_of_file
from .._inputs.tables import as_numpy
from ..exceptions import InputError
from ._inputs import RowError
from ._kinds import EXTRACTORS


class Unusable(Exception):
    """What is wrong with a source, in words that follow "it"."""


class Decoded(NamedTuple):
    """Pixels or samples in their one plain form."""

    values: np.ndarray
    rate: int = 0  # of a sound, in hertz
    seconds: float = 0  # that a sound lasts, of which `values` may be the start


class Content(NamedTuple):
    """What is remembered of a source."""

    digest: str
    length: int
    rate: int
    seconds: float


class Source(NamedTuple):
    """A path or an object in memory, and how to decode it."""

    row: int
    value: Any
    decode: Callable[..., Decoded]
    options: tuple[Hashable, ...]

    def inspect(self) -> Content:
        """Check that it can be decoded, and identify it."""
        with self._blamed():
            if not is_path(self.value):
                return _identify(self.decode(self.value, *self.options))
            path = os.path.expanduser(self.value)
            return _inspect_file(path, _checksum(path), self.decode, self.options)

    def load(self, digest: str) -> Decoded:
        """Decode it, provided that it is still what `inspect` saw."""
        with self._blamed():
            value = self.value
            value = os.path.expanduser(value) if is_path(value) else value
            decoded = self.decode(value, *self.options)
            if _identify(decoded).digest != digest:
                raise Unusable("changed while the model was running. Run it again.")
        return decoded

    def error(self, problem: str, remedy: str | None = None) -> RowError:
        """The error that names the row, and the file if there is one."""
        if is_path(self.value):
            problem = f"is {os.fspath(self.value)!r}, which {problem}"
        return RowError(self.row, "stimuli", problem, remedy)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Unusable as problem:
            raise self.error(str(problem)) from problem.__cause__


def is_path(value: object) -> bool:
    """Whether a source is a file."""
    return isinstance(value, str | os.PathLike)


def _identify(decoded: Decoded) -> Content:
    values, rate, seconds = decoded
    digest = hashlib.sha256(f"{list(values.shape)} {rate}".encode())
    digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
    return Content(digest.hexdigest(), len(values), rate, seconds)


def _checksum(path: str) -> bytes:
    if not os.path.isfile(path):
        where = "" if os.path.isabs(path) else f" It was sought in {os.getcwd()!r}."
        raise Unusable(f"is not a file.{where} Correct the path, or remove the row.")
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise Unusable(f"cannot be opened: {error.strerror}.") from error


# Every fold of a search comes back to the same files.
@lru_cache(maxsize=100_000)
def _inspect_file(
    path: str, checksum: bytes, decode: Callable[..., Decoded], options: tuple
) -> Content:
    return _identify(decode(path, *options))


@contextmanager
def decoding(source: object, kind: str, formats: str) -> Iterator[None]:
    """Turn a decoder's errors, which are of many classes, into one with a remedy."""
    try:
        yield
    except (MemoryError, Unusable):
        raise
    except Exception as error:
        remedy = f"Save it again, as {formats}."
        if (other := kind_of_file(source)) and other != kind:
            remedy = f"For {other}, use {EXTRACTORS[other]}."
        cause = str(getattr(error, "error_string", error)).rstrip(".")
        cause = cause.removesuffix(f" {source!r}") if is_path(source) else cause
        raise Unusable(f"cannot be decoded ({cause}). {remedy}") from error


def split_rows(table: Any) -> list[tuple]:
    """The fields of each row. An array of numbers is one field."""
    if is_path(table) or hasattr(table, "getbands"):
        raise TypeError(
            f"stimuli must be a list; got the single stimulus {brief(table)}. Wrap it "
            "in a list."
        )
    if not isinstance(table, Sized) or isinstance(table, Mapping | Set | bytes):
        raise TypeError(
            "stimuli must be a list, array, Series or DataFrame; "
            f"got {type(table).__name__}."
        )
    if len(table) == 0:
        raise InputError("stimuli is empty. Pass at least one.", parameter="stimuli")
    rows = []
    for row in np.asarray(table) if hasattr(table, "head") else as_numpy(table):
        if isinstance(row, np.ndarray) and row.dtype.kind in "OU":
            row = row.ravel().tolist()
        rows.append(
            tuple(map(as_numpy, row if isinstance(row, list | tuple) else [row]))
        )
    return rows
