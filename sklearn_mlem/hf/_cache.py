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
from itertools import accumulate
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from filelock import FileLock, Timeout

from ..exceptions import InputError
from ._checkpoint import Checkpoint, get_network, has_users_hooks, package, precisions

VERSION = 1
# What decides the output of a PEFT layer, beside its tensors.
_ADAPTER_STATE = ("active_adapters", "disable_adapters", "merged_adapters", "scaling")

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


def fingerprint(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, seed: int | None
) -> dict[str, object]:
    """Everything about a model that decides its activations, given its input."""
    key: dict[str, object] = {"dtype": str(dtype).removeprefix("torch.")}
    if checkpoint.revision is not None and seed is None:
        # A commit never changes, so a warm cache need not load any weights.
        code = " with its code" * checkpoint.trust_remote_code
        return key | {"weights": f"commit {checkpoint.revision}{code}"}
    if checkpoint.loaded is None or seed is not None:
        if (dtype, seed) not in checkpoint.fingerprints:
            network = get_network(checkpoint, device, dtype, seed=seed)
            checkpoint.fingerprints[dtype, seed] = _digest(network)
        return key | {"weights": checkpoint.fingerprints[dtype, seed]}
    if has_users_hooks(checkpoint.loaded):
        raise InputError(
            "The model has forward hooks, and the cache cannot know what they "
            "change. Pass cache=False, or remove them.",
            parameter="cache",
        )
    trunk = checkpoint.trunk(checkpoint.loaded)
    if set(precisions(checkpoint.loaded, trunk, dtype).values()) - {dtype}:
        key["mixed"] = True
    # It may have been trained since the last call.
    return key | {"weights": _digest(trunk)}


def _digest(model: Any) -> str:
    config = model.config.to_dict()
    for bookkeeping in ("_name_or_path", "transformers_version"):
        config.pop(bookkeeping, None)
    described = [type(model).__module__, type(model).__name__, config]
    described += [
        [name, *(getattr(module, state, None) for state in _ADAPTER_STATE)]
        for name, module in model.named_modules()
        if package(module) == "peft"
    ]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode())
    for name, value in model.state_dict().items():
        # torch's own 8-bit layers save a type, and a tuple of tensors.
        for tensor in value if isinstance(value, tuple) else [value]:
            if isinstance(tensor, torch.Tensor):
                digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
                values = _values(model, name, tensor)
                digest.update(values.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return f"sha256 {digest.hexdigest()}"


def _values(model: torch.nn.Module, name: str, tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_meta:
        return tensor.dequantize() if tensor.is_quantized else tensor
    from accelerate.utils import align_module_device  # which offloaded it

    path, _, leaf = name.rpartition(".")
    with align_module_device(module := model.get_submodule(path), "cpu"):
        return getattr(module, leaf).detach()


def _key(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _checksum(name: str, layer: int, data: bytes) -> bytes:
    # With the name and the layer in it, sound bytes in the wrong place fail too.
    place = zlib.crc32(f"{name}:{layer}".encode())
    return zlib.crc32(data, place).to_bytes(4, "little")


class ActivationCache(Generic[Stimulus]):
    """One model's entries: a file for each stimulus, with every layer in it."""

    def __init__(self, root: Path, name: str, widths: list[int], key: dict):
        label = re.sub(r"[^A-Za-z0-9._-]", "_", Path(name).name)[:60]
        self.folder = root / f"activations-v{VERSION}" / f"{label}-{_key(key)}"
        self.widths = widths
        # Where each layer starts in a file, after the units and checksums before it.
        self.starts = [0, *accumulate(4 * (width + 1) for width in widths)]

    def read(self, stimulus: Stimulus, layers: Sequence[int]) -> Values | None:
        """Return these layers, or None if the entry is absent or damaged."""
        name = _key(stimulus)
        values = []
        try:
            with open(self.folder / f"{name}.bin", "rb") as file:
                for layer in layers:
                    file.seek(self.starts[layer])
                    data = file.read(4 * self.widths[layer])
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
        bundles: Callable[[], dict[Stimulus, int]],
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
