"""The transformer from texts to activations."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import UNUSED

from .._stored import upgrade_extractor
from ..exceptions import InputError
from ._estimator import Device, DType, Extractor, Model
from ._inputs import RowError, read_stimuli, read_words

if TYPE_CHECKING:
    from ._texts import TextReader


class HFActivationExtractor(Extractor):
    """Turn texts, or words within them, into a Hugging Face model's activations.

    Each stimulus is a text, or a row that chooses part of one: ``(text, word)``,
    ``(text, word, occurrence)`` counting from 0, or ``(text, start, end)`` in
    characters. A DataFrame's columns are read in that order. A text's result is that
    of the model run on it alone, whatever its neighbours. Nothing is learned, so
    `transform` works without `fit`. Read more in :ref:`extraction`.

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
        tokens. "auto" is "mean" for words. For texts it is the pooling that a
        sentence-transformers checkpoint states, or else "cls" for an encoder that has
        such a token, "last" for a decoder or a text tower, and otherwise "mean".
    prepend_bos : bool or "auto", default="auto"
        Whether a decoder reads its start token before each text. That token is left
        out of the pooling. "auto" gives it to every decoder that has one, except a
        sentence-transformers checkpoint. Other families of model are not affected.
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
    prepend_bos_ : bool
        Whether a start token is put before each text, with "auto" resolved.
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

    __metadata_request__fit: ClassVar = {"texts": UNUSED}
    __metadata_request__transform: ClassVar = {"texts": UNUSED}
    _follows_checkpoint = True  # False in some pickles

    def __init__(
        self,
        model: Model = "google-bert/bert-base-uncased",
        *,
        layer: int = -1,
        site: str = "hidden",
        head: int | None = None,
        pooling: str = "auto",
        prepend_bos: bool | str = "auto",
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
        self._record(reader := self._prepare(texts))
        self.prepend_bos_ = bool(reader.start)
        self.start_token_ = reader.checkpoint.spell(reader.start) or None
        self.n_heads_ = reader.n_heads
        return self

    def transform(self, texts: ArrayLike, /) -> np.ndarray:
        """Return the activations at `layer`.

        Parameters
        ----------
        texts : array-like of shape (n_stimuli,) or (n_stimuli, n_fields)
            One row for each stimulus, in a form that the class describes.

        Returns
        -------
        responses : ndarray of shape (n_stimuli, n_units)
            In the order of `texts`.
        """
        reader = self._prepare(texts)
        if reader.n_heads and self.head is None:
            raise InputError(
                f"With site='heads', choose a head from 0 to {reader.n_heads - 1}, "
                "or get them all from transform_layers.",
                parameter="head",
            )
        return self._responses(reader, [reader.rows(self.layer)[self.head or 0]])

    def transform_layers(
        self,
        texts: ArrayLike,
        layers: Sequence[int] | None = None,
        *,
        words: pd.DataFrame | Mapping | None = None,
    ) -> np.ndarray | dict[tuple, np.ndarray]:
        """Return the activations at every layer, from one forward pass.

        Parameters
        ----------
        texts : array-like of shape (n_stimuli,) or (n_stimuli, n_fields)
            As in `transform`.
        layers : sequence of int, default=None
            Return only these layers, in this order.
        words : DataFrame or dict of columns, default=None
            Several places to read in each of the `texts`, which are then plain texts.
            Each column has, for each text, a word, ``(word, occurrence)`` or
            ``(start, end)``.

        Returns
        -------
        responses : ndarray of shape (n_stimuli, len(layers), n_units), or dict
            By default the middle axis runs from the embeddings for the "hidden"
            site, and from block 1 for the others. For "heads", a dict from each
            ``(layer, head)`` to an array of shape (n_stimuli, n_units). With
            `words`, a dict from each ``(layer, word)``, or ``(layer, head, word)``,
            where the word is the name of its column.
        """
        if words is None:
            return super().transform_layers(texts, layers)
        stimuli, names = read_words(texts, words), list(words)
        n_texts = len(stimuli[0]) // len(names)
        try:
            reader = self._reader().admit(stimuli)
        except RowError as error:
            row, name, problem = error.args
            raise RowError(row % n_texts, name, problem, error.parameter) from None
        return {
            (*(label if reader.n_heads else [label]), name): responses
            for label, stacked in self._layers(reader, layers, keyed=True).items()
            for name, responses in zip(
                names, np.split(stacked, len(names)), strict=True
            )
        }

    def _reader(self) -> "TextReader":
        seed, runtime = self._seed(), self._runtime()
        from ._texts import TextReader

        tokens = self.pooling, self.prepend_bos, self.truncate, self._follows_checkpoint
        return TextReader(runtime, seed, self.site, self.head, *tokens)

    def _prepare(self, stimuli: Any) -> "TextReader":
        rows = read_stimuli(stimuli)  # before any download
        return self._reader().admit(rows)

    def __setstate__(self, state: dict) -> None:
        super().__setstate__(upgrade_extractor(state))
