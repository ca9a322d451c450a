"""What images and sounds share: their files, their models and their batches.

Each stimulus is decoded to check it, and again when its batch runs. Only its
`Content` is kept in between, so that memory does not grow with the stimuli.
"""

import hashlib
import json
import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
import transformers

from .._inputs.media import kind_of_file
from .._inputs.tables import as_numpy
from .._stored import media_cache
from ._cache import ActivationCache, Entry, fingerprint
from ._checkpoint import (
    Checkpoint,
    check_finite,
    kind_of_model,
    model_error,
    running,
    wrong_model,
)
from ._estimator import Reader, Runtime
from ._inputs import RowError, check_list, name_extractor
from ._probe import Tap, find_blocks


class Unusable(Exception):
    """What is wrong with a stimulus, in words that follow "it"."""

    kind: str | None = None  # of stimuli, if it seems to be of another


class Decoded(NamedTuple):
    """Pixels or samples in their one plain form."""

    values: np.ndarray
    rate: int = 0  # of a sound, in hertz
    seconds: float = 0  # that a sound lasts, of which `values` may be the start


class Content(NamedTuple):
    """What is remembered of an item."""

    digest: str
    length: int
    rate: int
    seconds: float


class MediaItem(NamedTuple):
    """A path or an object in memory, and how to decode it."""

    row: int
    value: Any
    decode: Callable[..., Decoded]
    options: tuple[Hashable, ...]

    def inspect(self, checksum: Callable[[str], bytes]) -> Content:
        """Check that it can be decoded, and identify it."""
        with self._blamed():
            if not is_path(self.value):
                return _identify(self.decode(self.value, *self.options))
            path = os.path.expanduser(self.value)
            return _inspect_file(path, checksum(path), self.decode, self.options)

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
            error = self.error(str(problem))
            if problem.kind:
                name_extractor(error, problem.kind)
            raise error from problem.__cause__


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
        other = None if kind_of_file(source) == kind else kind_of_file(source)
        remedy = f"Save it again, as {formats}."
        if other:
            remedy = f"Have it read with the {other}, by a model of {other}."
        cause = str(getattr(error, "error_string", error)).rstrip(".")
        cause = cause.removesuffix(f" {source!r}") if is_path(source) else cause
        problem = Unusable(f"cannot be decoded ({cause}). {remedy}")
        problem.kind = other
        raise problem from error


def split_rows(table: Any) -> list[tuple]:
    """The fields of each row. An array of numbers is one field."""
    check_list(table, "stimuli")
    rows = []
    for row in np.asarray(table) if hasattr(table, "head") else as_numpy(table):
        if isinstance(row, np.ndarray) and row.dtype.kind in "OU":
            row = row.ravel().tolist()
        rows.append(
            tuple(map(as_numpy, row if isinstance(row, list | tuple) else [row]))
        )
    return rows


class MediaCheckpoint(Checkpoint):
    """A model of images or of sounds, or the part of a larger one that reads them."""

    # What it reads, and the class that loads its preprocessor.
    KIND: ClassVar[str]
    LOADER: ClassVar[str]

    @classmethod
    def check_kind(cls, name: str, config: Any) -> None:
        """Refuse a model of another kind of stimuli."""
        if kind_of_model(config) != cls.KIND:
            raise wrong_model(name, config, cls.KIND)

    @classmethod
    def read_preprocessor(cls, name: str, config: Any, options: dict) -> Any:
        """Load the image processor, or the feature extractor."""
        return getattr(transformers, cls.LOADER).from_pretrained(name, **options)

    def model_class(self, head: str) -> Any:
        """The class that loads the model without a head."""
        if type(self.config) in transformers.MODEL_MAPPING or self.trust_remote_code:
            return transformers.AutoModel
        saved = (self.config.architectures or [""])[0]
        saved = saved if self.loaded is None else type(self.loaded).__name__
        return getattr(transformers, saved, transformers.AutoModel)

    def trunk(self, model: Any) -> Any:
        """The vision tower, the encoder of an encoder-decoder, or the base model."""
        # DINOv3 gives the name of a base model to its blocks alone.
        base = model if hasattr(model, "embeddings") else model.base_model
        if model.config.is_encoder_decoder:
            return base.encoder if hasattr(base, "encoder") else base.get_encoder()
        return getattr(base, "vision_model", base)

    @property
    @abstractmethod
    def ends_in_norm(self) -> bool:
        """Whether some versions of transformers report the last layer after a norm."""

    def hidden_states(self, trunk: Any, inputs: torch.Tensor, **extra: Any) -> list:
        """Every layer of a copy of the trunk, for a batch."""
        # Not every tower takes this as an argument.
        trunk.config.return_dict = True
        run = partial(trunk, inputs, output_hidden_states=True, **extra)
        if not self.ends_in_norm:
            return list(run().hidden_states)
        n, last = trunk.config.num_hidden_layers, list[torch.Tensor]()
        with Tap(f"{find_blocks(trunk, n)}.{n - 1}", False).watch(trunk, last.append):
            return [*run().hidden_states[:-1], *last]


Medium = TypeVar("Medium", bound=MediaCheckpoint)


class Clip(NamedTuple):
    """A stimulus by its content, and for a sound the frames that are averaged."""

    digest: str
    start: int = 0
    stop: int = 0


# A clip, after the row that its input has in a batch.
Pick = tuple[int, Clip]


class MediaReader(Reader[Medium]):
    """The way from images or sounds to pooled states."""

    max_bytes = 1e10  # which a few thousand flattened images reach
    cost: float  # the tokens that one unit of `length` is worth

    def __init__(self, runtime: Runtime[Medium], seed: int | None):
        super().__init__(runtime, seed)
        self.stimuli: list[Clip] = []
        self.items: dict[str, MediaItem] = {}  # under their digests
        self.checksum = cache(_checksum)  # A file is read once for all of its rows.

    @abstractmethod
    def preprocess(self, digest: str) -> np.ndarray:
        """The model's input for one item, without an axis for the batch."""

    @abstractmethod
    def pool(self, states: torch.Tensor, picks: list[Pick]) -> torch.Tensor:
        """One layer's responses in float32, (n_picks, n_units)."""

    def key(self) -> dict[str, object]:
        """What decides a clip's activations, besides weights and preprocessing."""
        return {}

    def open_cache(self, folder: Path) -> ActivationCache:
        """The entries of these weights, with this preprocessing."""
        checkpoint, preprocessor = self.checkpoint, self.checkpoint.preprocessor
        settings = json.loads(preprocessor.to_json_string())
        settings.pop("processor_class", None)
        own = {"class": type(preprocessor).__name__, "settings": settings}
        key = fingerprint(*self.runtime[:3], self.seed) | {checkpoint.KIND: own}
        under = partial(ActivationCache, folder, checkpoint.name, self.widths)
        return media_cache(
            under, key | self.key(), checkpoint, self.runtime.device.type
        )

    def read(self, stimuli: list[Clip], rows: Sequence[int]) -> Iterator[Entry[Clip]]:
        """Yield each clip with these layers. The clips of an item share its pass."""
        by_item = defaultdict(list)
        for clip in stimuli:
            by_item[clip.digest].append(clip)
        groups = list(by_item.values())
        lengths = [self.length(group[0]) for group in groups]
        # Nothing is ever padded to fit its neighbours, as that can change its result.
        for batch in self.runtime.batches(lengths, self.cost, "equal"):
            by_shape = defaultdict(list)
            for group in (groups[i] for i in batch):
                values = self.preprocess(group[0].digest)
                by_shape[values.shape].append((values, group))
            for alike in by_shape.values():
                inputs = np.stack([values for values, _ in alike])
                picks = [(i, c) for i, (_, group) in enumerate(alike) for c in group]
                pooled = self._run(inputs, picks, rows)
                for i, (_, clip) in enumerate(picks):
                    yield clip, [layer[i] for layer in pooled]

    @running()
    def _run(
        self, inputs: np.ndarray, picks: list[Pick], layers: Sequence[int]
    ) -> list[np.ndarray]:
        network, device = self.network, self.runtime.device
        batch = torch.from_numpy(inputs).to(device, next(network.parameters()).dtype)
        states = self.checkpoint.hidden_states(network, batch)
        if len(states) != len(self.widths):
            raise model_error(
                self.checkpoint.name,
                f"gave {len(states)} hidden states, where its configuration implies "
                f"{len(self.widths)}. Make the configuration match the model.",
            )
        pooled = [self.pool(states[k], picks).cpu() for k in layers]
        for values in pooled:
            check_finite(values, self.checkpoint)
        return [values.numpy() for values in pooled]
