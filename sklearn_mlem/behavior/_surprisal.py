"""Sentence scores and surprisal tables, from any model's token probabilities."""

import math
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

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
