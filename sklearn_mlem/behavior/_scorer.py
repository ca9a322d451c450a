"""Sentence probabilities under a Hugging Face language model."""

from itertools import compress
from typing import Self

from .._checks import check_option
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
        - "causal": the chain rule. A beginning-of-text token is put first, so that
          the first word is scored, and no end-of-text token is added.
        - "pll": pseudo-log-likelihood, each token masked in turn (Salazar et al.
          2020). The tokenizer's special tokens are present but not scored.
        - "pll_l2r": the same, with the later tokens of the word masked too (Kauf
          and Ivanova 2023).
        - "auto": "causal" for a decoder, and "pll_l2r" for an encoder.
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

    def __init__(
        self,
        model: Model,
        method: str = "auto",
        *,
        revision: str | None = None,
        device: Device = "auto",
        dtype: DType = "float32",
        batch_size: int | str = "auto",
        trust_remote_code: bool = False,
        verbose: bool = False,
    ):
        self.model = model
        self.method = method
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
        runtime, self.method_ = self._prepare()
        self.revision_ = runtime.checkpoint.revision
        return self

    def _prepare(self) -> tuple[Runtime, str]:
        check_option("method", self.method, ("auto", "causal", "pll", "pll_l2r"))
        runtime = self._runtime()
        checkpoint, method = runtime.checkpoint, self.method
        if method == "auto":
            method = "pll_l2r" if checkpoint.family == "encoder" else "causal"
        head = "causal" if method == "causal" else "masked"
        checkpoint.require_head(head, f"method={method!r}")
        if method == "pll_l2r":
            checkpoint.require_offsets("method='pll_l2r'")
        return runtime, method

    def _score_tokens(self, texts: list[str], spans: bool) -> list[ScoredText]:
        runtime, method = self._prepare()
        from ..hf._language import token_log_probabilities

        checkpoint = runtime.checkpoint
        if spans:
            checkpoint.require_offsets("A table of surprisals")
        tokenized = tokenize(checkpoint, texts, special_tokens=method != "causal")
        scores = token_log_probabilities(runtime, tokenized, method, self.verbose)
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
