"""Sentence scores and surprisal tables, from the probabilities of tokens."""

import math
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from itertools import compress
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import UNUSED

from .._checks import check_option
from ..exceptions import InputError
from ..hf._estimator import Device, DType, Model, ModelEstimator, TextRuntime
from ..hf._inputs import Span, letter, read_texts


class ScoredText(NamedTuple):
    """A text's tokens, with their places in it and their log-probabilities."""

    tokens: Sequence[str]
    spans: Sequence[Span]
    logp: np.ndarray


def word_spans(text: str) -> list[Span]:
    """Find the words, with inner hyphens and apostrophes, and runs of punctuation."""
    word = f"{letter()}+"
    pattern = rf"{word}(?:['’-]{word})*|[^\w\s]+"
    return [match.span() for match in re.finditer(pattern, text)]


class SurprisalMixin(ABC):
    """The methods that every scorer has."""

    # scikit-learn takes any argument that is not named X or y for metadata.
    __metadata_request__fit: ClassVar = {"texts": UNUSED}

    @abstractmethod
    def _score_tokens(self, texts: list[str], spans: bool) -> list[ScoredText]:
        """Score every token of each text. Their spans may be left out if unasked."""

    def score_samples(self, texts: ArrayLike) -> np.ndarray:
        """Return each text's summed log-probability.

        Parameters
        ----------
        texts : array-like of shape (n_texts,)
            The texts, which are scored exactly as written.

        Returns
        -------
        logp : ndarray of shape (n_texts,)
            In natural logarithms.
        """
        scored = self._score_tokens(read_texts(texts), spans=False)
        return np.array([math.fsum(text.logp) for text in scored])

    def token_surprisals(self, texts: ArrayLike) -> pd.DataFrame:
        """Return the surprisal of each token: minus its log-probability, in nats.

        Parameters
        ----------
        texts : array-like of shape (n_texts,)
            The texts.

        Returns
        -------
        table : DataFrame of shape (n_tokens, 7)
            `row` in `texts`, `text`, `position` in the text, `token`, its `start`
            and `end` in characters, and `surprisal`.
        """
        texts = read_texts(texts)
        return pd.DataFrame(
            [
                (row, texts[row], position, token, *span, -logp)
                for row, scored in enumerate(self._score_tokens(texts, spans=True))
                for position, (token, span, logp) in enumerate(
                    zip(*scored, strict=True)
                )
            ],
            columns=["row", "text", "position", "token", "start", "end", "surprisal"],
        )

    def word_surprisals(self, texts: ArrayLike) -> pd.DataFrame:
        """Return the surprisal of each word: the sum over its tokens, in nats.

        Punctuation has rows of its own, and the rows are the same for every scorer.
        A token counts towards the first word that ends after the token starts. A
        word that is left without any, because the tokenizer dropped it or joined it
        to the one before, has NaN.

        Parameters
        ----------
        texts : array-like of shape (n_texts,)
            The texts.

        Returns
        -------
        table : DataFrame of shape (n_words, 8)
            `row` in `texts`, `text`, `position` in the text, `word`, its `start` and
            `end` in characters, `n_tokens` and `surprisal`.
        """
        texts = read_texts(texts)
        rows = []
        for row, scored in enumerate(self._score_tokens(texts, spans=True)):
            text, words = texts[row], word_spans(texts[row])
            ends = [end for _, end in words[:-1]]
            owners = [bisect_right(ends, start) for start, _ in scored.spans]
            counts = np.bincount(owners, minlength=len(words))
            sums = np.bincount(owners, -scored.logp, minlength=len(words))
            sums[counts == 0] = np.nan
            rows += [
                (row, text, i, text[start:end], start, end, counts[i], sums[i])
                for i, (start, end) in enumerate(words)
            ]
        columns = ["row", "text", "position", "word", "start", "end", "n_tokens"]
        return pd.DataFrame(rows, columns=[*columns, "surprisal"])


class SentenceScorer(SurprisalMixin, ModelEstimator):
    """Score texts with a causal or a masked language model.

    Nothing is learned, so every method works without `fit`. Read more in
    :ref:`behavior`.

    Parameters
    ----------
    model : str, path or tuple
        A name on the hub, a folder, or a loaded ``(model, tokenizer)`` with its
        language-model head.
    method : {"auto", "causal", "pll", "pll_l2r"}, default="auto"
        - "causal": the chain rule. A start token is put first, so that the first word
          is scored, and no end-of-text token is added.
        - "pll": pseudo-log-likelihood, each token masked in turn (Salazar et al.
          2020). The tokenizer's special tokens are present but not scored.
        - "pll_l2r": the same, with the later tokens of the word masked too (Kauf
          and Ivanova 2023).
        - "auto": "causal" for a decoder, and "pll_l2r" for an encoder.
    start_token : str, default=None
        The token that the "causal" method scores each text after. By default it is
        what the tokenizer itself puts before a text, or else the token that
        separates documents.
    revision : str, default=None
        A branch, tag or commit on the hub.
    device : str, default="auto"
        A torch device, as in :class:`~sklearn_mlem.HFActivationExtractor`.
    dtype : {"float32", "bfloat16", "float16"}, default="float32"
        The precision of the model.
    batch_size : int or "auto", default="auto"
        The most texts, or masked copies, in a batch, which is also limited in tokens.
    trust_remote_code : bool, default=False
        Whether to run code that comes with the model.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    method_ : str
        The method, with "auto" resolved.
    start_token_ : str or None
        The start token of the "causal" method.
    revision_ : str or None
        The commit of a model from the hub.

    Examples
    --------
    >>> from sklearn_mlem.behavior import SentenceScorer
    >>> scorer = SentenceScorer("openai-community/gpt2")
    >>> good, bad = scorer.score_samples(["He sings.", "He sing."])  # doctest: +SKIP
    >>> print(good > bad)  # doctest: +SKIP
    True
    """

    # For a scorer that was pickled before this parameter existed.
    start_token: str | None = None

    def __init__(
        self,
        model: Model,
        method: str = "auto",
        *,
        start_token: str | None = None,
        revision: str | None = None,
        device: Device = "auto",
        dtype: DType = "float32",
        batch_size: int | str = "auto",
        trust_remote_code: bool = False,
        verbose: bool = False,
    ):
        self.model = model
        self.method = method
        self.start_token = start_token
        self.revision = revision
        self.device = device
        self.dtype = dtype
        self.batch_size = batch_size
        self.trust_remote_code = trust_remote_code
        self.verbose = verbose

    def fit(self, texts: object = None, y: object = None) -> Self:
        """Check the settings, without loading any weights.

        Parameters
        ----------
        texts : array-like of shape (n_texts,), default=None
            Ignored.
        y : None
            Ignored.

        Returns
        -------
        self : SentenceScorer
            The scorer, with its method recorded.
        """
        runtime, self.method_, start = self._prepare()
        self.start_token_ = runtime.checkpoint.spell(start) or None
        self.revision_ = runtime.checkpoint.revision
        return self

    def _prepare(self) -> tuple[TextRuntime, str, tuple[int, ...]]:
        check_option("method", self.method, ("auto", "causal", "pll", "pll_l2r"))
        runtime = self._runtime()
        checkpoint, method = runtime.checkpoint, self.method
        if method == "auto":
            method = "pll_l2r" if checkpoint.family == "encoder" else "causal"
        head = "causal" if method == "causal" else "masked"
        checkpoint.require_head(head, f"method={method!r}")
        if method == "pll_l2r":
            checkpoint.require_offsets("method='pll_l2r'")
        if method == "causal":
            return runtime, method, checkpoint.start_ids(self.start_token)
        if self.start_token is not None:
            message = f"start_token is for method='causal'; the method is {method!r}."
            raise InputError(message, parameter="start_token")
        return runtime, method, ()

    def _score_tokens(self, texts: list[str], spans: bool) -> list[ScoredText]:
        runtime, method, start = self._prepare()
        from ..hf._language import token_log_probabilities

        checkpoint = runtime.checkpoint
        if spans:
            checkpoint.require_offsets("A table of surprisals")
        # The last token is not fed in, which makes room for one start token.
        tokenized = checkpoint.tokenize(
            texts, special_tokens=not start, reserve=len(start[1:])
        )
        checkpoint.check_known(texts, tokenized)
        scores = token_log_probabilities(
            runtime, tokenized, method, self.verbose, start
        )
        if not spans:
            return [ScoredText((), (), logp) for logp in scores]
        return [
            ScoredText(
                checkpoint.tokenizer.convert_ids_to_tokens(
                    list(compress(tokens.ids, tokens.in_text))
                ),
                list(compress(tokens.offsets, tokens.in_text)),
                logp,
            )
            for tokens, logp in zip(tokenized, scores, strict=True)
        ]
