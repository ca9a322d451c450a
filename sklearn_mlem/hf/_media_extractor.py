"""What the extractors of images and of sounds have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence, Sized
from contextlib import closing
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from .._checks import is_integer
from ..exceptions import InputError
from ._cache import ActivationCache, Entry, cache_folder
from ._collect import collect
from ._estimator import ModelHolder, open_model, untrained_seed
from ._install import require

if TYPE_CHECKING:
    import torch

    from ._media_model import MediaCheckpoint
    from ._media_reader import Clip, MediaReader

# Ten gigabytes, which a few thousand flattened images reach.
_MAX_NUMBERS = 2_500_000_000


class _Job(NamedTuple):
    """What is to be extracted, once the settings and the stimuli have been checked."""

    reader: "MediaReader"
    device: "torch.device"
    dtype: "torch.dtype"
    seed: int | None


class MediaExtractor(TransformerMixin, ModelHolder, ABC):
    """Base of the transformers from images or sounds to activations."""

    # scikit-learn takes any argument that is not named X or y for metadata.
    __metadata_request__fit: ClassVar = {"stimuli": UNUSED}
    __metadata_request__transform: ClassVar = {"stimuli": UNUSED}

    layer: int
    untrained: bool
    random_state: int
    cache: bool | str | os.PathLike[str]
    verbose: bool

    @abstractmethod
    def _kind(self) -> type["MediaCheckpoint"]:
        """The class of the checkpoint."""

    @abstractmethod
    def _reader(self, checkpoint: Any, stimuli: Any) -> "MediaReader":
        """Check the stimuli."""

    @abstractmethod
    def _blank(self, checkpoint: Any) -> object:
        """A stimulus that the model takes."""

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
        reader, device, _, _ = self._prepare(stimuli)
        self.n_units_ = reader.widths[_check_layer(self.layer, reader)]
        self.pooling_ = reader.pooling
        self.n_layers_ = len(reader.widths) - 1
        self.layers_ = list(range(len(reader.widths)))
        self.revision_ = reader.checkpoint.revision
        self.device_ = str(device)
        self.cache_folder_ = cache_folder(self.cache)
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
        job = self._prepare(stimuli)
        return self._responses(job, [_check_layer(self.layer, job.reader)])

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
        job = self._prepare(stimuli)
        widths = job.reader.widths
        if layers is None:
            layers = range(len(widths))
        if not isinstance(layers, Sized) or len(layers) == 0:
            message = f"layers must be a list of layers; got {layers!r}."
            raise InputError(message, parameter="layers")
        layers = [_check_layer(k, job.reader, "layers") for k in layers]
        responses = self._responses(job, layers)
        if len(set(widths)) == 1:
            return responses.reshape(len(responses), len(layers), -1)
        ends = np.cumsum([widths[k] for k in layers])
        return dict(zip(layers, np.split(responses, ends[:-1], axis=1), strict=True))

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
        checkpoint, _, _ = self._open()
        reader = self._reader(checkpoint, [self._blank(checkpoint)])
        n_units = reader.widths[_check_layer(self.layer, reader)]
        return np.array([f"unit{i}" for i in range(n_units)], dtype=object)

    def _open(self) -> tuple["MediaCheckpoint", "torch.device", "torch.dtype"]:
        require("media", "torch", "transformers")
        kind = self._kind()
        return open_model(
            kind,
            kind.unpack(self.model),
            self.revision,
            self.device,
            self.dtype,
            self.batch_size,
            self.trust_remote_code,
        )

    def _prepare(self, stimuli: Any) -> _Job:
        seed = untrained_seed(self.untrained, self.random_state)
        checkpoint, device, dtype = self._open()
        return _Job(self._reader(checkpoint, stimuli), device, dtype, seed)

    def _responses(self, job: _Job, layers: list[int]) -> np.ndarray:
        """The layers side by side, (n_stimuli, the sum of their widths)."""
        clips, width = job.reader.clips, sum(job.reader.widths[k] for k in layers)
        if len(clips) * width > _MAX_NUMBERS:
            raise InputError(
                f"The responses would take {4 * len(clips) * width / 1e9:,.1f} GB, and "
                f"the limit is {4 * _MAX_NUMBERS / 1e9:g} GB. Ask for fewer layers or "
                "fewer stimuli at a time, or use pooling='mean'.",
                parameter="layers",
            )
        return collect(
            clips, partial(self._extract, job, layers), (width,), self.verbose
        )

    def _extract(
        self, job: _Job, layers: list[int], clips: list["Clip"]
    ) -> Generator[Entry["Clip"], None, None]:
        """Yield each clip with its layers end to end, in whatever order is quickest."""
        from ._fingerprint import fingerprint
        from ._network import get_network

        reader, device, dtype, seed = job
        checkpoint = reader.checkpoint
        network = cache(partial(get_network, checkpoint, "none", device, dtype, seed))

        def compute(clips: list["Clip"], layers: Sequence[int]) -> Any:
            return reader.read(network(), device, self.batch_size, clips, layers)

        if (folder := cache_folder(self.cache)) is None:
            entries = compute(clips, layers)
        else:
            key = fingerprint(checkpoint, device, dtype, seed) | reader.key()
            store: ActivationCache[Clip] = ActivationCache(
                folder, checkpoint.name, key, reader.widths
            )
            compute_all = partial(compute, layers=range(len(reader.widths)))
            entries = store.fetch(clips, layers, compute_all, reader.length)
        with closing(entries):
            for clip, values in entries:
                yield clip, np.concatenate(values)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.transformer_tags.preserves_dtype = []
        return tags


def _check_layer(layer: object, reader: "MediaReader", parameter: str = "layer") -> int:
    """Return the layer's own number, for one that may count from the end."""
    n_states = len(reader.widths)
    if not is_integer(layer) or not -n_states <= layer < n_states:
        raise InputError(
            f"layer must be an integer from 0 to {n_states - 1} for "
            f"{reader.checkpoint.name}, or negative to count back; got {layer!r}.",
            parameter=parameter,
        )
    return int(layer) % n_states
