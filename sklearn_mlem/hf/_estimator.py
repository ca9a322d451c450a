"""How a model is run, and the one extractor under texts, images and sounds.

This module is imported without torch, and imports the others when they are used.
"""

import copy
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence, Sized
from contextlib import closing
from functools import cached_property, partial
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    Self,
    TypeAlias,
    TypeVar,
)

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED
from tqdm import tqdm

from .._checks import check_count, check_flag, is_integer
from ..exceptions import InputError

if TYPE_CHECKING:
    import torch

    from ._cache import ActivationCache, Entry
    from ._checkpoint import Checkpoint
    from ._text_model import TextCheckpoint

Model: TypeAlias = str | os.PathLike[str] | tuple[object, object]
Device: TypeAlias = "str | torch.device"
DType: TypeAlias = "str | torch.dtype"
Kind = TypeVar("Kind", bound="Checkpoint")
# What may share a batch and get its own result: inputs of any lengths, inputs of one
# length, or none.
Batching: TypeAlias = Literal["padded", "equal", "single"]

# Some models change their attention or their positions once a batch is wide enough,
# which no short probe can show. Inputs this long gain little from company anyway.
_NEVER_PADDED = 512


def require(extra: str, *modules: str) -> None:
    """Import `modules`, or fail with the command that installs them."""
    for module in modules:
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            raise ImportError(
                f"This needs {error.name or module}, which is not installed. "
                f'Run: pip install "sklearn-mlem[{extra}]"'
            ) from error


class Runtime(NamedTuple, Generic[Kind]):
    """A model, and how it is to be run."""

    checkpoint: Kind
    device: "torch.device"
    dtype: "torch.dtype"
    batch_size: int | str

    def network(
        self, head: str = "none", seed: int | None = None, users_hooks: bool = True
    ) -> Any:
        """The model with this head, ready to run and to be hooked."""
        from ._checkpoint import get_network

        return get_network(*self[:3], head, seed, users_hooks)

    def batches(
        self, lengths: Sequence[int], cost: float = 1, batching: Batching = "padded"
    ) -> Iterator[list[int]]:
        """Yield indices of inputs of like length, a bounded number of tokens at a time.

        `cost` is the memory that a token takes, in multiples of the usual.
        """
        # Padding is accepted while it costs less than starting another pass would.
        budget, max_padding = (2048, 64) if self.device.type == "cpu" else (8192, 1024)
        batch_size = 1 if batching == "single" else self.batch_size
        # The longest come first, so that a lack of memory shows at once.
        first, *rest = sorted(range(len(lengths)), key=lambda i: -lengths[i])
        batch, padding = [first], 0
        for index in rest:
            width = lengths[batch[0]]
            padding += width - lengths[index]
            pads = batching == "padded" and width <= _NEVER_PADDED
            full = len(batch) == batch_size or (len(batch) + 1) * width * cost > budget
            if full or padding > max_padding * pads:
                yield batch
                batch, padding = [], 0
            batch.append(index)
        yield batch


TextRuntime: TypeAlias = Runtime["TextCheckpoint"]


def open_runtime(
    model: Model,
    revision: str | None = None,
    device: Device = "auto",
    dtype: DType = "float32",
    batch_size: int | str = "auto",
    trust_remote_code: bool = False,
    kind: "type[Checkpoint] | None" = None,
) -> Runtime:
    """Check the settings and find a model, by default of text, without its weights."""
    require("hf", "torch", "transformers")
    from ._checkpoint import resolve_device, resolve_dtype
    from ._text_model import TextCheckpoint

    if batch_size != "auto":
        check_count("batch_size", batch_size)
    check_flag("trust_remote_code", trust_remote_code)
    dtype = resolve_dtype(dtype)
    checkpoint = (kind or TextCheckpoint).open(model, revision, bool(trust_remote_code))
    return Runtime(checkpoint, resolve_device(device, checkpoint), dtype, batch_size)


class StimulusEstimator(BaseEstimator):
    """Base of the estimators whose X is a list of stimuli."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        return tags


class ModelEstimator(StimulusEstimator):
    """Base of the estimators that run a model and learn nothing."""

    model: Model
    revision: str | None
    device: Device
    dtype: DType
    batch_size: int | str
    trust_remote_code: bool
    verbose: bool

    def _runtime(self, kind: "type[Checkpoint] | None" = None) -> Runtime:
        settings = self.revision, self.device, self.dtype, self.batch_size
        return open_runtime(self.model, *settings, self.trust_remote_code, kind)

    def __sklearn_clone__(self) -> Self:
        # clone would copy the weights of a loaded model.
        bare = copy.copy(self).set_params(model=None)
        return BaseEstimator.__sklearn_clone__(bare).set_params(model=self.model)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class Reader(ABC, Generic[Kind]):
    """What an extractor needs to know about one kind of stimuli.

    A stimulus has a *row* of units for each layer, or for each head of each layer.
    """

    pooling: str
    stimuli: list  # as the cache names them, one for each that was admitted
    layers: range
    widths: list[int]  # of every row
    n_heads: int | None = None  # if the rows are heads
    lowest = "0"  # how a message describes the first layer
    max_bytes = math.inf  # of the responses

    def __init__(self, runtime: Runtime[Kind], seed: int | None):
        self.runtime, self.checkpoint, self.seed = runtime, runtime.checkpoint, seed

    @abstractmethod
    def admit(self, stimuli: Any) -> Self:
        """Check the user's stimuli, without loading any weights."""

    @abstractmethod
    def read(self, stimuli: list, rows: Sequence[int]) -> "Iterator[Entry]":
        """Yield each stimulus with these rows, in whatever order is quickest."""

    @abstractmethod
    def length(self, stimulus: Any) -> int:
        """The size of its input to the model."""

    @abstractmethod
    def open_cache(self, folder: Path) -> "ActivationCache":
        """The entries of this model, with these settings."""

    def admit_blank(self) -> Self:
        """Settle `widths` without the user's stimuli."""
        return self

    def bundles(self, stimuli: list) -> dict:
        """A number for each stimulus that is best read with those of that number."""
        return {}

    @cached_property
    def network(self) -> Any:
        """The model, which a warm cache never loads."""
        return self.runtime.network(seed=self.seed)

    def layer(self, layer: object, parameter: str = "layer") -> int:
        """The layer's own number, for one that may count from the end."""
        if not is_integer(layer) or not (
            layer in self.layers or -len(self.layers) <= layer < 0
        ):
            raise InputError(
                f"layer must be an integer from {self.lowest} to {self.layers[-1]} for "
                f"{self.checkpoint.name}, or negative to count back; got {layer!r}.",
                parameter=parameter,
            )
        return int(layer) % self.layers.stop

    def choose(self, layers: Sequence[int] | None) -> list[int]:
        """The own numbers of the user's layers. None is all."""
        layers = self.layers if layers is None else layers
        if not isinstance(layers, Sized) or len(layers) == 0:
            message = f"layers must be a list of layers; got {layers!r}."
            raise InputError(message, parameter="layers")
        return [self.layer(k, "layers") for k in layers]

    def rows(self, layer: object) -> range:
        """The rows of a layer, among those of all layers."""
        each = self.n_heads or 1
        start = self.layers.index(self.layer(layer)) * each
        return range(start, start + each)


class Extractor(TransformerMixin, ModelEstimator, ABC):
    """Base of the transformers from stimuli to activations."""

    layer: int
    untrained: bool
    random_state: int
    cache: bool | str | os.PathLike[str]

    @abstractmethod
    def _reader(self) -> Reader:
        """Check the settings, and find the model."""

    def transform_layers(
        self, stimuli: Any, layers: Sequence[int] | None = None
    ) -> Any:
        """Return the activations at every layer, from one forward pass.

        Parameters
        ----------
        stimuli : array-like of length n_stimuli
            As in `transform`.
        layers : sequence of int, default=None
            Return only these layers, in this order.

        Returns
        -------
        responses : ndarray of shape (n_stimuli, len(layers), n_units), or dict
            By default the middle axis runs from layer 0. If the model's layers
            differ in width, a dict from each layer to an array of shape
            (n_stimuli, n_units).
        """
        return self._layers(self._prepare(stimuli), layers)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return the names of the units at `layer`.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        names : ndarray of shape (n_units,)
            "unit0", "unit1" and so on.
        """
        reader = self._reader().admit_blank()
        n_units = reader.widths[reader.rows(self.layer)[0]]
        return np.array([f"unit{i}" for i in range(n_units)], dtype=object)

    def _prepare(self, stimuli: Any) -> Reader:
        return self._reader().admit(stimuli)

    def _seed(self) -> int | None:
        """The seed of the untrained weights, or None for the trained ones."""
        check_flag("untrained", self.untrained)
        if not self.untrained:
            return None
        if not (is_integer(self.random_state) and 0 <= self.random_state < 2**63):
            raise InputError(
                "random_state must be a non-negative integer, so that every clone "
                f"draws the same untrained weights; got {self.random_state!r}.",
                parameter="random_state",
            )
        return int(self.random_state)

    def _record(self, reader: Reader) -> None:
        from ._cache import cache_folder

        self.n_units_ = reader.widths[reader.rows(self.layer)[0]]
        self.pooling_ = reader.pooling
        self.n_layers_ = reader.layers[-1]
        self.layers_ = list(reader.layers)
        self.revision_ = reader.checkpoint.revision
        self.device_ = str(reader.runtime.device)
        self.cache_folder_ = cache_folder(self.cache)

    def _layers(
        self, reader: Reader, layers: Sequence[int] | None, keyed: bool = False
    ) -> Any:
        """The layers as one array or, if `keyed` or they do not fit in one, a dict."""
        layers = reader.choose(layers)
        rows = [row for k in layers for row in reader.rows(k)]
        responses = self._responses(reader, rows)
        if not (keyed or reader.n_heads) and len(set(reader.widths)) == 1:
            return responses.reshape(len(responses), len(layers), -1)
        labels = product(layers, range(reader.n_heads)) if reader.n_heads else layers
        ends = np.cumsum([reader.widths[row] for row in rows])
        return dict(zip(labels, np.split(responses, ends[:-1], axis=1), strict=True))

    def _responses(self, reader: Reader, rows: Sequence[int]) -> np.ndarray:
        """These rows side by side, with each distinct stimulus extracted once."""
        shape = len(reader.stimuli), sum(reader.widths[row] for row in rows)
        if (size := 4 * math.prod(shape)) > reader.max_bytes:
            raise InputError(
                f"The responses would take {size / 1e9:,.1f} GB, and the limit is "
                f"{reader.max_bytes / 1e9:g} GB. Ask for fewer layers or fewer stimuli "
                "at a time, or use pooling='mean'.",
                parameter="layers",
            )
        places: dict[object, list[int]] = {}
        for place, stimulus in enumerate(reader.stimuli):
            places.setdefault(stimulus, []).append(place)
        responses = np.empty(shape, np.float32)
        bar = tqdm(desc="Activations", total=shape[0], disable=not self.verbose)
        # Closing it gives up the cache's lock if the user interrupts.
        with bar, closing(self._extract(reader, list(places), rows)) as entries:
            for stimulus, values in entries:
                responses[places[stimulus]] = np.concatenate(values)
                bar.update(len(places[stimulus]))
        return responses

    def _extract(
        self, reader: Reader, stimuli: list, rows: Sequence[int]
    ) -> "Generator[Entry, None, None]":
        from ._cache import cache_folder

        if (folder := cache_folder(self.cache)) is None:
            yield from reader.read(stimuli, rows)
            return
        compute = partial(reader.read, rows=range(len(reader.widths)))
        bundles = partial(reader.bundles, stimuli)
        store = reader.open_cache(folder)
        yield from store.fetch(stimuli, rows, compute, reader.length, bundles)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags


class MediaExtractor(Extractor):
    """An extractor whose methods take `stimuli`, where that of texts takes `texts`."""

    # scikit-learn takes any argument that is not named X or y for metadata.
    __metadata_request__fit: ClassVar = {"stimuli": UNUSED}
    __metadata_request__transform: ClassVar = {"stimuli": UNUSED}

    def fit(self, stimuli: Any, y: object = None) -> Self:
        """Check the settings and every stimulus, without loading any weights.

        Parameters
        ----------
        stimuli : array-like of length n_stimuli
            As in `transform`.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The extractor, with the model's facts recorded.
        """
        self._record(self._prepare(stimuli))
        return self

    def transform(self, stimuli: Any, /) -> np.ndarray:
        """Return the activations at `layer`.

        Parameters
        ----------
        stimuli : array-like of length n_stimuli
            One row for each stimulus, in a form that the class describes.

        Returns
        -------
        responses : ndarray of shape (n_stimuli, n_units)
            In the order of `stimuli`.
        """
        reader = self._prepare(stimuli)
        return self._responses(reader, reader.rows(self.layer))
