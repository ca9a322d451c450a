"""Sentence probabilities under a Hugging Face language model."""

from itertools import compress
from typing import Self

from .._checks import check_option
from ..exceptions import InputError
from ..hf._estimator import Device, DType, Model, ModelEstimator, Runtime
from ..hf._tokens import tokenize
from ._surprisal import ScoredText, SurprisalMixin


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

    def _prepare(self) -> tuple[Runtime, str, tuple[int, ...]]:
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
        tokenized = tokenize(
            checkpoint, texts, special_tokens=not start, reserve=len(start[1:])
        )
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
