"""Activations on disk. doc/extraction.rst describes the format.

Every release must go on reading version 1. A change to the names or the bytes below
needs a new version, in a folder of its own.
"""

import hashlib
import json
import math
import os
import re
import uuid
import zlib
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from ..exceptions import InputError

VERSION = 1

# Whatever decides a stimulus's activations, in a form that JSON can write.
Stimulus = TypeVar("Stimulus", bound=Hashable)
# The units of each layer. In a list, the layers may differ in width.
Values = np.ndarray | list[np.ndarray]
Entry = tuple[Stimulus, Values]


def cache_folder(cache: object) -> Path | None:
    """Return the folder that the `cache` parameter stands for, if any."""
    if cache is None or isinstance(cache, bool | np.bool_):
        if not cache:
            return None
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        cache = os.environ.get("SKLEARN_MLEM_CACHE") or Path(home, "sklearn_mlem")
    if not isinstance(cache, str | os.PathLike) or cache == "":
        raise TypeError(f"cache must be True, False or a folder; got {cache!r}.")
    folder = Path(cache).expanduser().absolute()
    if any(path.is_file() for path in (folder, *folder.parents)):
        message = f"cache must be a folder; {str(folder)!r} leads to a file."
        raise InputError(message, parameter="cache")
    return folder


def _key(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _checksum(name: str, layer: int, data: bytes) -> bytes:
    # With the name and the layer in it, sound bytes in the wrong place fail too.
    return zlib.crc32(data, zlib.crc32(f"{name}:{layer}".encode())).to_bytes(
        4, "little"
    )


class ActivationCache(Generic[Stimulus]):
    """One model's entries: a file for each stimulus, with every layer in it."""

    def __init__(
        self, root: Path, name: str, fingerprint: dict, n_units: int | Sequence[int]
    ):
        label = re.sub(r"[^A-Za-z0-9._-]", "_", Path(name).name)[:60]
        self.folder = root / f"activations-v{VERSION}" / f"{label}-{_key(fingerprint)}"
        self.n_units = n_units

    def _place(self, layer: int) -> tuple[int, int]:
        """Where a layer starts in a file, and its size without the checksum."""
        if isinstance(self.n_units, Sequence):
            return 4 * (sum(self.n_units[:layer]) + layer), 4 * self.n_units[layer]
        return 4 * (self.n_units + 1) * layer, 4 * self.n_units

    def read(self, stimulus: Stimulus, layers: Sequence[int]) -> Values | None:
        """Return these layers, or None if the entry is absent or damaged."""
        name = _key(stimulus)
        values = []
        try:
            with open(self.folder / f"{name}.bin", "rb") as file:
                for layer in layers:
                    start, size = self._place(layer)
                    file.seek(start)
                    data = file.read(size)
                    if file.read(4) != _checksum(name, layer, data):
                        return None
                    values.append(np.frombuffer(data, "<f4"))
        except OSError:
            return None
        return values

    def write(self, stimulus: Stimulus, values: Values) -> None:
        """Store all layers in one atomic step."""
        name = _key(stimulus)
        draft = self.folder / f"{uuid.uuid4().hex}.tmp"
        try:
            with open(draft, "wb") as file:
                for layer, row in enumerate(values):
                    data = row.astype("<f4").tobytes()
                    file.write(data + _checksum(name, layer, data))
            os.replace(draft, self.folder / f"{name}.bin")
        finally:
            draft.unlink(missing_ok=True)

    def fetch(
        self,
        stimuli: Sequence[Stimulus],
        layers: Sequence[int],
        compute: Callable[[list[Stimulus]], Iterator[Entry[Stimulus]]],
        length: Callable[[Stimulus], int],
        bundles: Callable[[], dict[Stimulus, int]] = dict,
    ) -> Iterator[Entry[Stimulus]]:
        """Yield each stimulus with its `layers`, computing and storing the absent.

        `compute` gives every layer, and is given stimuli of like `length`, or those to
        which `bundles` gives one number.
        """
        absent = yield from self._stored(stimuli, layers)
        if not absent:
            return
        with closing(self._claim(absent, length, bundles())) as groups:
            for group in groups:
                # Another worker may have done them in the meantime.
                if still_absent := (yield from self._stored(group, layers)):
                    for stimulus, values in compute(still_absent):
                        with self._writing():
                            self.write(stimulus, values)
                        yield stimulus, [values[layer] for layer in layers]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Say that it is the cache which is full, or closed to writing."""
        try:
            yield
        except OSError as error:
            message = (
                f"The cache of activations in {self.folder.parents[1]} cannot be "
                f"written: {error.strerror or error}. What it holds is kept. Make room "
                "there, set SKLEARN_MLEM_CACHE to another folder, or use no cache."
            )
            failure = type(error)(message)
            failure.errno = error.errno
            raise failure from error

    def _stored(
        self, stimuli: Sequence[Stimulus], layers: Sequence[int]
    ) -> Generator[Entry[Stimulus], None, list[Stimulus]]:
        """Yield the entries that are there, and return the other stimuli."""
        absent = []
        for stimulus in stimuli:
            values = self.read(stimulus, layers)
            if values is None:
                absent.append(stimulus)
            else:
                yield stimulus, values
        return absent

    def _claim(
        self,
        stimuli: Sequence[Stimulus],
        length: Callable[[Stimulus], int],
        bundles: dict[Stimulus, int],
    ) -> Generator[list[Stimulus], None, None]:
        """Yield the stimuli by bundle or by length, each group while holding its lock.

        Workers that want the same stimuli thus share the work: each passes over the
        groups that are taken, and finds them stored when it comes back.
        """
        # It comes with torch, and this module is imported without.
        from filelock import FileLock, Timeout

        groups = defaultdict(list)
        for stimulus in stimuli:
            # Lengths within 10% of each other, which batch well.
            group = int(math.log(length(stimulus), 1.1))
            if stimulus in bundles:
                group = -1 - bundles[stimulus]
            groups[group].append(stimulus)
        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=True)
        for timeout in (0, -1):
            for group in sorted(groups, reverse=True):
                with self._writing():
                    try:
                        lock = FileLock(self.folder / f"{group}.lock").acquire(timeout)
                    except Timeout:
                        continue
                with lock:
                    yield groups.pop(group)
