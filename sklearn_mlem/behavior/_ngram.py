"""An n-gram baseline for sentence scores."""

import unicodedata
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._checks import check_count, check_flag
from ..hf._estimator import StimulusEstimator, require
from ..hf._inputs import read_texts
from ._scorer import ScoredText, SurprisalMixin, word_spans

# No word can be spelled like this, since word_spans splits off the brackets.
_START = "<s>"


class NGramScorer(SurprisalMixin, StimulusEstimator):
    """Score texts with an n-gram model of your own corpus.

    The model is NLTK's, with interpolated Witten-Bell smoothing. Its tokens are words
    and runs of punctuation. All unseen words are one word, which counts as seen
    once. As in ``SentenceScorer(method="causal")``, the first word is scored and the
    end of the text is not.

    Parameters
    ----------
    order : int, default=3
        The length of the longest n-gram.
    lowercase : bool, default=True
        Whether to ignore case.

    Attributes
    ----------
    model_ : nltk.lm.WittenBellInterpolated
        The fitted model.

    Examples
    --------
    >>> from sklearn_mlem.behavior import NGramScorer
    >>> scorer = NGramScorer(order=2).fit(["The dog barks.", "The dogs bark."])
    >>> scorer.score_samples(["The dog barks.", "The dog bark."]).round(2)
    array([-2.57, -4.87])
    """

    def __init__(self, order: int = 3, *, lowercase: bool = True):
        self.order = order
        self.lowercase = lowercase

    def fit(self, texts: ArrayLike, y: object = None) -> Self:
        """Count the n-grams of a corpus.

        Parameters
        ----------
        texts : array-like of shape (n_texts,)
            The corpus, a sentence a row.
        y : None
            Ignored.

        Returns
        -------
        self : NGramScorer
            The fitted scorer.
        """
        check_count("order", self.order)
        check_flag("lowercase", self.lowercase)
        require("behavior", "nltk")
        from nltk.lm import WittenBellInterpolated

        sentences = [self._words(text) for text in read_texts(texts)]
        model = WittenBellInterpolated(self.order)
        model.vocab.update(word for words in sentences for word in words)
        # The start is a context only. Counted as a word, it would take probability
        # from the real ones.
        model.fit(
            (
                words[start:stop]
                for stop in range(2, len(words) + 1)
                for start in range(max(0, stop - self.order), stop)
            )
            for words in sentences
        )
        model.fit([[(model.vocab.unk_label,)]])
        self.model_ = model
        return self

    def _words(self, text: str) -> tuple[str, ...]:
        words = (unicodedata.normalize("NFC", text[a:b]) for a, b in word_spans(text))
        return (_START, *(map(str.lower, words) if self.lowercase else words))

    def _score_tokens(self, texts: list[str], spans: bool) -> list[ScoredText]:
        check_is_fitted(self)
        order = self.model_.order
        scored = []
        for text in texts:
            words = self._words(text)
            probabilities = [
                self.model_.score(words[i], words[max(0, i + 1 - order) : i])
                for i in range(1, len(words))
            ]
            tokens = self.model_.vocab.lookup(words[1:])
            scored.append(ScoredText(tokens, word_spans(text), np.log(probabilities)))
        return scored
