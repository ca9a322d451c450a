"""The transformer from texts to activations."""

import os
from collections.abc import Generator, Sequence, Sized
from functools import cache, partial
from itertools import product
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from .._checks import check_flag, check_option, is_integer
from ..exceptions import InputError
from ._cache import ActivationCache, Entry, cache_folder
from ._collect import collect
from ._estimator import Device, DType, Model, ModelEstimator, Runtime, untrained_seed
from ._inputs import read_stimuli
from ._pooling import Stimulus, check_first_token, locate, resolve_pooling

if TYPE_CHECKING:
    from ._sites import Site

_SITES = ("hidden", "attention", "mlp", "neurons", "heads")


class _Job(NamedTuple):
    """What is to be extracted, once the settings and the texts have been checked."""

    runtime: Runtime
    site: "Site"
    pooling: str
    start_ids: tuple[int, ...]
    stimuli: list[Stimulus]


class HFActivationExtractor(TransformerMixin, ModelEstimator):
    """Turn texts, or words within them, into a Hugging Face model's activations.

    A text's result is that of the model run on it alone, whatever its neighbours.
    Nothing is learned, so `transform` works without `fit`. Read more in
    :ref:`extraction`.

    Parameters
    ----------
    model : str, path or tuple, default="google-bert/bert-base-uncased"
        A name on the hub, a folder, or a loaded ``(model, tokenizer)``. Of an
        encoder-decoder the encoder is used, and of a model such as CLIP the text
        tower. A loaded model is never changed.
    layer : int, default=-1
        Layer k is block k, counted from 1, and -1 is the last. At the "hidden" site,
        0 is the embeddings, and the last layer alone has passed through any final
        layer norm.
    site : {"hidden", "attention", "mlp", "neurons", "heads"}, default="hidden"
        Where to read in a block: its output, what its attention or its MLP adds to
        the stream, the MLP's activations, or what each head adds to the stream.
    head : int, default=None
        With ``site="heads"``, the head that `transform` returns, counted from 0.
    pooling : {"auto", "cls", "first", "mean", "last"}, default="auto"
        The tokens that stand for a text, or for a word. A text includes its special
        tokens. "auto" is "mean" for words. For texts it is "cls" for an encoder that
        has such a token, "last" for a decoder or a text tower, and otherwise "mean".
        It warns if a sentence-transformers checkpoint states another pooling.
    prepend_bos : bool, default=False
        Whether a decoder reads its start token before each text. That token is left
        out of the pooling. Other families of model are not affected.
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
    start_token_ : str or None
        The token that `prepend_bos` puts before each text, if any.
    n_layers_ : int
        The number of blocks.
    layers_ : list of int
        The layers of the site: from 0 to ``n_layers_`` for "hidden", and otherwise
        from 1.
    n_units_ : int
        The width of a layer at the site.
    n_heads_ : int or None
        With ``site="heads"``, the number of heads in a block.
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
    # For an extractor that was pickled before these parameters existed.
    site = "hidden"
    head: int | None = None
    prepend_bos = False

    def __init__(
        self,
        model: Model = "google-bert/bert-base-uncased",
        *,
        layer: int = -1,
        site: str = "hidden",
        head: int | None = None,
        pooling: str = "auto",
        prepend_bos: bool = False,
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
        self.site = site
        self.head = head
        self.pooling = pooling
        self.prepend_bos = prepend_bos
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
        runtime, site, self.pooling_, start_ids, _ = self._prepare(texts)
        _check_layer(self.layer, runtime, site)
        self.start_token_ = runtime.checkpoint.spell(start_ids) or None
        self.n_layers_ = runtime.checkpoint.n_layers
        self.layers_ = list(site.layers)
        self.n_units_ = site.n_units
        self.n_heads_ = site.n_heads if site.name == "heads" else None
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
        job = self._prepare(texts)
        if self.site == "heads" and self.head is None:
            raise InputError(
                f"With site='heads', choose a head from 0 to {job.site.n_heads - 1}, "
                "or get them all from transform_layers.",
                parameter="head",
            )
        rows = job.site.rows(_check_layer(self.layer, job.runtime, job.site))
        return self._responses(job, [rows[self.head or 0]])[:, 0]

    def transform_layers(
        self, texts: ArrayLike, layers: Sequence[int] | None = None
    ) -> np.ndarray | dict[tuple[int, int], np.ndarray]:
        """Return the activations at every layer, from one forward pass.

        Parameters
        ----------
        texts : array-like of shape (n_stimuli,) or (n_stimuli, n_fields)
            As in `transform`.
        layers : sequence of int, default=None
            Return only these layers, in this order.

        Returns
        -------
        responses : ndarray of shape (n_stimuli, len(layers), n_units), or dict
            By default the middle axis runs from the embeddings for the "hidden"
            site, and from block 1 for the others. For "heads", a dict from each
            ``(layer, head)`` to an array of shape (n_stimuli, n_units).
        """
        job = self._prepare(texts)
        site = job.site
        if layers is None:
            layers = site.layers
        if not isinstance(layers, Sized) or len(layers) == 0:
            message = f"layers must be a list of layers; got {layers!r}."
            raise InputError(message, parameter="layers")
        layers = [_check_layer(k, job.runtime, site, "layers") for k in layers]
        responses = self._responses(job, [row for k in layers for row in site.rows(k)])
        if site.name != "heads":
            return responses
        labels = product(layers, range(site.n_heads))
        return dict(zip(labels, responses.swapaxes(0, 1), strict=True))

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
        n_units = self._site(self._runtime()).n_units
        return np.array([f"unit{i}" for i in range(n_units)], dtype=object)

    def _prepare(self, rows: ArrayLike) -> _Job:
        texts, spans = read_stimuli(rows)
        check_flag("truncate", self.truncate)
        check_flag("prepend_bos", self.prepend_bos)
        untrained_seed(self.untrained, self.random_state)
        runtime = self._runtime()
        checkpoint, site = runtime.checkpoint, self._site(runtime)
        pooling = resolve_pooling(self.pooling, checkpoint, spans is not None)
        prepends = self.prepend_bos and checkpoint.family == "decoder"
        start = checkpoint.start_ids() if prepends else ()
        stimuli = locate(checkpoint, texts, spans, pooling, bool(self.truncate), start)
        return _Job(runtime, site, pooling, start, stimuli)

    def _site(self, runtime: Runtime) -> "Site":
        from ._sites import open_site

        check_option("site", self.site, _SITES)
        site, head = open_site(runtime.checkpoint, self.site), self.head
        if head is not None and self.site != "heads":
            message = f"head={head!r} needs site='heads'; got site={self.site!r}."
            raise InputError(message, parameter="head")
        if head is not None and not (is_integer(head) and 0 <= head < site.n_heads):
            raise InputError(
                f"head must be an integer from 0 to {site.n_heads - 1} for "
                f"{runtime.checkpoint.name}; got {head!r}.",
                parameter="head",
            )
        return site

    def _responses(self, job: _Job, rows: list[int]) -> np.ndarray:
        """These rows of the site for each stimulus, (n_stimuli, n_rows, n_units)."""
        extract = partial(self._extract, job.runtime, job.site, rows)
        shape = (len(rows), job.site.n_units)
        responses = collect(job.stimuli, extract, shape, self.verbose)
        if job.runtime.checkpoint.family == "decoder":
            check_first_token(job.runtime.checkpoint.name, job.stimuli, responses)
        return responses

    def _extract(
        self, runtime: Runtime, site: "Site", rows: list[int], stimuli: list[Stimulus]
    ) -> Generator[Entry[Stimulus], None, None]:
        """Yield each stimulus with its rows, in whatever order is quickest."""
        from ._fingerprint import fingerprint
        from ._forward import Reader
        from ._old_entries import trusted_cache

        checkpoint, device, dtype, _ = runtime
        seed = untrained_seed(self.untrained, self.random_state)
        reader = cache(partial(Reader, runtime, site, seed))
        folder = cache_folder(self.cache)
        if folder is None:
            yield from reader().read(stimuli, rows)
            return

        def open_cache(key: dict) -> ActivationCache[Stimulus]:
            return ActivationCache(folder, checkpoint.name, key, site.n_units)

        key = fingerprint(checkpoint, device, dtype, seed)
        if site.name == "hidden":
            store = trusted_cache(open_cache, key, runtime, seed)
        else:
            store = open_cache(key | {"site": site.name})
        decoder = checkpoint.family == "decoder"
        every_row = range(len(site.layers) * site.n_heads)
        yield from store.fetch(
            stimuli,
            rows,
            compute=lambda absent: reader().read(absent, every_row),
            length=lambda stimulus: len(stimulus.ids),
            bundles=lambda: reader().bundles(stimuli) if decoder else {},
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags


def _check_layer(
    layer: object, runtime: Runtime, site: "Site", parameter: str = "layer"
) -> int:
    """Return the layer's own number, for one that may count from the end."""
    first, last = site.layers[0], site.layers[-1]
    if not is_integer(layer) or not (
        first <= layer <= last or first - last - 1 <= layer < 0
    ):
        lowest = (
            f"1 (site={site.name!r} has no layer 0)" if first else "0 (the embeddings)"
        )
        raise InputError(
            f"layer must be an integer from {lowest} to {last} for "
            f"{runtime.checkpoint.name}, or negative to count back; got {layer!r}.",
            parameter=parameter,
        )
    return int(layer) % (last + 1)
