"""The transformer from texts to activations."""

import os
from collections.abc import Generator, Iterator, Sequence, Sized
from contextlib import closing
from functools import cache, partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED
from tqdm import tqdm

from .._checks import check_flag, is_integer
from ..exceptions import InputError
from ._cache import ActivationCache, Entry, cache_folder
from ._estimator import Device, DType, Model, ModelEstimator, Runtime
from ._inputs import read_stimuli
from ._pooling import Stimulus, locate, resolve_pooling


class HFActivationExtractor(TransformerMixin, ModelEstimator):
    """Turn texts, or words within them, into a Hugging Face model's activations.

    A text's result is that of the model run on it alone, whatever its neighbours.
    Nothing is learned, so `transform` works without `fit`. Read more in
    :ref:`extraction`.

    Parameters
    ----------
    model : str, path or tuple, default="google-bert/bert-base-uncased"
        A name on the hub, a folder, or a loaded ``(model, tokenizer)``. Of an
        encoder-decoder, the encoder is used. A loaded model is never changed.
    layer : int, default=-1
        The index into the model's ``hidden_states``: 0 is the embedding layer, and
        -1 the last, which alone has passed through any final layer norm.
    pooling : {"auto", "cls", "first", "mean", "last"}, default="auto"
        The tokens that stand for a text, or for a word. A text includes its special
        tokens. "auto" is "cls" for an encoder, "last" for a decoder, and "mean" for
        an encoder-decoder and for words.
    revision : str, default=None
        A branch, tag or commit on the hub.
    device : str, default="auto"
        A torch device. "auto" is the first of CUDA, MPS and the CPU that is there,
        or the device that a loaded model is on.
    dtype : {"float32", "bfloat16", "float16"}, default="float32"
        The precision of the model. The result is always float32. The other two
        are slower on a CPU that has no instructions for them.
    batch_size : int or "auto", default="auto"
        The most texts in a batch. Batches are also limited in tokens, and "auto"
        sets no other limit.
    truncate : bool, default=False
        Whether to cut a text that is too long for the model, or to refuse it.
    untrained : bool, default=False
        Whether to use the same architecture and tokenizer with random weights.
    random_state : int, default=0
        The seed of those weights.
    cache : bool, str or path, default=False
        Where to keep every layer of each stimulus, so that it is computed once.
        True is ``$SKLEARN_MLEM_CACHE``, or else ``~/.cache/sklearn_mlem``.
    trust_remote_code : bool, default=False
        Whether to run code that comes with the model.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    pooling_ : str
        The pooling, with "auto" resolved for the rows given to `fit`.
    n_layers_ : int
        The number of blocks, so that layers run from 0 to ``n_layers_``.
    n_units_ : int
        The width of a layer.
    revision_ : str or None
        The commit of a model from the hub.
    device_ : str
        The device, with "auto" resolved.
    cache_folder_ : pathlib.Path or None
        The cache's folder, if it is on.

    Examples
    --------
    >>> from sklearn_mlem.hf import HFActivationExtractor
    >>> extractor = HFActivationExtractor("google-bert/bert-base-uncased", layer=5)
    >>> extractor.transform(["Mary sings.", "Who left?"]).shape  # doctest: +SKIP
    (2, 768)
    >>> extractor.transform_layers([("Mary sings.", "sings")]).shape  # doctest: +SKIP
    (1, 13, 768)
    """

    __metadata_request__transform: ClassVar = {"texts": UNUSED}

    def __init__(
        self,
        model: Model = "google-bert/bert-base-uncased",
        *,
        layer: int = -1,
        pooling: str = "auto",
        revision: str | None = None,
        device: Device = "auto",
        dtype: DType = "float32",
        batch_size: int | str = "auto",
        truncate: bool = False,
        untrained: bool = False,
        random_state: int = 0,
        cache: bool | str | os.PathLike[str] = False,
        trust_remote_code: bool = False,
        verbose: bool = False,
    ):
        self.model = model
        self.layer = layer
        self.pooling = pooling
        self.revision = revision
        self.device = device
        self.dtype = dtype
        self.batch_size = batch_size
        self.truncate = truncate
        self.untrained = untrained
        self.random_state = random_state
        self.cache = cache
        self.trust_remote_code = trust_remote_code
        self.verbose = verbose

    def fit(self, texts: ArrayLike, y: object = None) -> Self:
        """Check the settings and the texts, without loading any weights.

        Parameters
        ----------
        texts : array-like of shape (n_stimuli,) or (n_stimuli, n_fields)
            As in `transform`.
        y : None
            Ignored.

        Returns
        -------
        self : HFActivationExtractor
            The extractor, with the model's facts recorded.
        """
        runtime, pooling, _ = self._prepare(texts)
        _check_layer(self.layer, runtime)
        self.pooling_ = pooling
        self.n_layers_ = runtime.checkpoint.n_layers
        self.n_units_ = runtime.checkpoint.n_units
        self.revision_ = runtime.checkpoint.revision
        self.device_ = str(runtime.device)
        self.cache_folder_ = cache_folder(self.cache)
        return self

    def transform(self, texts: ArrayLike, /) -> np.ndarray:
        """Return the activations at `layer`.

        Parameters
        ----------
        texts : array-like of shape (n_stimuli,) or (n_stimuli, n_fields)
            Texts, or rows that choose part of one: ``(text, word)``,
            ``(text, word, occurrence)`` counting from 0, or ``(text, start, end)``
            in characters. A DataFrame's columns are read in that order.

        Returns
        -------
        responses : ndarray of shape (n_stimuli, n_units)
            In the order of `texts`.
        """
        return self.transform_layers(texts, [self.layer])[:, 0]

    def transform_layers(
        self, texts: ArrayLike, layers: Sequence[int] | None = None
    ) -> np.ndarray:
        """Return the activations at every layer, from one forward pass.

        Parameters
        ----------
        texts : array-like of shape (n_stimuli,) or (n_stimuli, n_fields)
            As in `transform`.
        layers : sequence of int, default=None
            Return only these layers, in this order.

        Returns
        -------
        responses : ndarray of shape (n_stimuli, n_layers + 1, n_units)
            Index 0 of the middle axis is the embedding layer. With `layers`, that
            axis has ``len(layers)`` entries.
        """
        runtime, _, stimuli = self._prepare(texts)
        if layers is None:
            layers = range(runtime.checkpoint.n_layers + 1)
        if not isinstance(layers, Sized) or len(layers) == 0:
            message = f"layers must be a list of layers; got {layers!r}."
            raise InputError(message, parameter="layers")
        layers = [_check_layer(layer, runtime) for layer in layers]
        rows: dict[Stimulus, list[int]] = {}
        for row, stimulus in enumerate(stimuli):
            rows.setdefault(stimulus, []).append(row)
        shape = (len(stimuli), len(layers), runtime.checkpoint.n_units)
        responses = np.empty(shape, np.float32)
        bar = tqdm(desc="Activations", total=len(stimuli), disable=not self.verbose)
        # Closing it gives up the cache's lock if the user interrupts.
        with bar, closing(self._extract(runtime, list(rows), layers)) as results:
            for stimulus, values in results:
                responses[rows[stimulus]] = values
                bar.update(len(rows[stimulus]))
        return responses

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return the names of the units.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        names : ndarray of shape (n_units,)
            "unit0", "unit1" and so on.
        """
        n_units = self._runtime().checkpoint.n_units
        return np.array([f"unit{i}" for i in range(n_units)], dtype=object)

    def _prepare(self, rows: ArrayLike) -> tuple[Runtime, str, list[Stimulus]]:
        texts, spans = read_stimuli(rows)
        check_flag("truncate", self.truncate)
        check_flag("untrained", self.untrained)
        seed = self.random_state
        if self.untrained and not (is_integer(seed) and 0 <= seed < 2**63):
            raise InputError(
                "random_state must be a non-negative integer, so that every clone "
                f"draws the same untrained weights; got {seed!r}.",
                parameter="random_state",
            )
        runtime = self._runtime()
        pooling = resolve_pooling(self.pooling, runtime.checkpoint, spans is not None)
        stimuli = locate(runtime.checkpoint, texts, spans, pooling, bool(self.truncate))
        return runtime, pooling, stimuli

    def _extract(
        self, runtime: Runtime, stimuli: list[Stimulus], layers: list[int]
    ) -> Generator[Entry, None, None]:
        """Yield each stimulus with its layers, in whatever order is quickest."""
        from ._forward import activations
        from ._network import fingerprint, get_network

        checkpoint, device, dtype, batch_size = runtime
        seed = int(self.random_state) if self.untrained else None
        network = cache(partial(get_network, checkpoint, "none", device, dtype, seed))

        def compute(stimuli: list[Stimulus], layers: Sequence[int]) -> Iterator:
            for batch in activations(
                network(), checkpoint, stimuli, layers, batch_size
            ):
                yield from zip(*batch, strict=True)

        folder = cache_folder(self.cache)
        if folder is None:
            yield from compute(stimuli, layers)
            return
        key = fingerprint(checkpoint, device, dtype, seed)
        store = ActivationCache(folder, checkpoint.name, key, checkpoint.n_units)
        every_layer = range(checkpoint.n_layers + 1)
        yield from store.fetch(stimuli, layers, partial(compute, layers=every_layer))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags


def _check_layer(layer: object, runtime: Runtime) -> int:
    """Return the layer as an index from 0."""
    last = runtime.checkpoint.n_layers
    if not is_integer(layer) or not -last - 1 <= layer <= last:
        raise InputError(
            f"layer must be an integer from 0 (the embeddings) to {last} for "
            f"{runtime.checkpoint.name}, or negative to count back; got {layer!r}.",
            parameter="layer",
        )
    return int(layer) % (last + 1)
