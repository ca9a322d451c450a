"""Forced choice in minimal pairs: between whole sentences, or at a masked word."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from .._checks import check_flag
from ..hf._estimator import Device, DType, Model, open_runtime
from ..hf._inputs import Query, RowError, Span, Tokens, n_shared, read_texts
from ._scorer import word_spans
from ._summaries import TIE, check_table

_SENTENCES = ("sentence_good", "sentence_bad")
_FINISHED = re.compile(r"""[.!?…。！？؟।]["'”’»)\]\s]*$""")
# Scripts without spaces between their words, as Unicode names their characters.
_CHINESE_OR_JAPANESE = ("CJK", "HIRAGANA", "KATAKANA")
_UNSPACED = (*_CHINESE_OR_JAPANESE, "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


def score_pairs(scorer: object, pairs: pd.DataFrame) -> pd.DataFrame:
    """Score both sentences of each minimal pair, as in BLiMP (Warstadt et al. 2020).

    Parameters
    ----------
    scorer : SentenceScorer or fitted NGramScorer
        Or anything else with ``score_samples(texts)``.
    pairs : DataFrame of shape (n_pairs, n_columns)
        With `sentence_good` and `sentence_bad`.

    Returns
    -------
    scored : DataFrame of shape (n_pairs, n_columns + 3)
        `pairs` with `logp_good`, `logp_bad` and `correct`, which is whether the good
        sentence is the more probable. It is False for a tie.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.behavior import NGramScorer, score_pairs
    >>> pairs = pd.DataFrame({"sentence_good": ["He is"], "sentence_bad": ["He are"]})
    >>> scorer = NGramScorer().fit(["He is here", "They are here"])
    >>> score_pairs(scorer, pairs)["correct"].tolist()
    [True]
    """
    if not hasattr(scorer, "score_samples"):
        raise TypeError(
            f"scorer must have a score_samples method; got {type(scorer).__name__}. "
            "For a language model, pass SentenceScorer(model)."
        )
    texts = read_pairs(pairs)
    # In one call, two sentences with the same tokens tie exactly.
    with rows_of(pairs):
        good, bad = np.reshape(scorer.score_samples(texts), (2, len(pairs)))
    return with_scores(pairs, good, bad)


def masked_agreement(
    model: Model,
    pairs: pd.DataFrame,
    *,
    full_stop: bool = True,
    revision: str | None = None,
    device: Device = "auto",
    dtype: DType = "float32",
    batch_size: int | str = "auto",
    trust_remote_code: bool = False,
    verbose: bool = False,
) -> pd.DataFrame:
    """Mask the word on which a pair differs, and compare its forms (Goldberg 2019).

    In a script without spaces, such as Chinese or Japanese, the word is the token
    that holds the characters which differ.

    Parameters
    ----------
    model : str, path or tuple
        A masked language model, as in :class:`SentenceScorer`.
    pairs : DataFrame of shape (n_pairs, n_columns)
        With `sentence_good` and `sentence_bad`.
    full_stop : bool, default=True
        Whether to end a sentence that has no final punctuation with a full stop.
        Without one, the model expects a mask at the end to be punctuation.
    revision, device, dtype, batch_size, trust_remote_code, verbose
        As in :class:`SentenceScorer`.

    Returns
    -------
    scored : DataFrame of shape (n_pairs, n_columns + 4)
        `pairs` with `logp_good` and `logp_bad`, the two forms' log-probabilities at
        the mask, `correct` and `status`. Pairs that cannot be scored stay in the
        table with missing values, and :func:`pair_accuracy` counts them. The status
        is "kept", "not_single_token" (a form is split, or unknown to the tokenizer)
        or "not_one_word" (the sentences do not differ in exactly one word).

    Examples
    --------
    >>> from sklearn_mlem.behavior import masked_agreement, pair_accuracy
    >>> from sklearn_mlem.datasets import make_agreement_pairs
    >>> scored = masked_agreement(
    ...     "google-bert/bert-base-uncased", make_agreement_pairs()
    ... )  # doctest: +SKIP
    >>> table = pair_accuracy(scored, by="condition")  # doctest: +SKIP
    """
    texts = read_pairs(pairs)
    check_flag("full_stop", full_stop)
    if full_stop:
        texts = list(map(finish, texts))
    runtime = open_runtime(
        model, revision, device, dtype, batch_size, trust_remote_code
    )
    from ..hf._language import answer

    checkpoint = runtime.checkpoint
    checkpoint.require_head("masked", "masked_agreement")
    checkpoint.require_offsets("masked_agreement")
    with rows_of(pairs):
        tokens = checkpoint.tokenize(texts)

    n, status, queries = len(pairs), [], {}
    for row in range(n):
        query = mask_pair(texts[row::n], tokens[row::n], checkpoint.tokenizer)
        status.append(query if isinstance(query, str) else "kept")
        if isinstance(query, Query):
            queries[row] = query

    logp = np.full((n, 2), np.nan)
    # Pairs that are the same but for the masked word come together, to share a pass.
    if kept := sorted(queries, key=lambda row: queries[row].tokens.ids):
        asked = (queries[row] for row in kept)
        values = answer(runtime, "masked", asked, 2 * len(kept), verbose)
        logp[kept] = values.reshape(-1, 2)
    return with_scores(pairs, *logp.T).assign(status=status)


def read_pairs(pairs: pd.DataFrame) -> list[str]:
    """Return the good sentences followed by the bad ones."""
    check_table(pairs, "pairs", _SENTENCES)
    return [text for name in _SENTENCES for text in read_texts(pairs[name], name)]


@contextmanager
def rows_of(pairs: pd.DataFrame) -> Iterator[None]:
    """Make an error about `read_pairs`' list name the table's row and column."""
    try:
        yield
    except RowError as error:
        index, _, problem = error.args
        column, row = divmod(index, len(pairs))
        raise RowError(row, _SENTENCES[column], problem, "pairs") from None


def with_scores(pairs: pd.DataFrame, good: np.ndarray, bad: np.ndarray) -> pd.DataFrame:
    """Return `pairs` with both log-probabilities and the outcome."""
    margin = good - bad
    correct = pd.arrays.BooleanArray(margin > TIE, mask=np.isnan(margin))
    return pairs.assign(logp_good=good, logp_bad=bad, correct=correct)


def mask_pair(texts: list[str], tokens: list[Tokens], tokenizer: Any) -> Query | str:
    """The query for both forms at the token on which a pair differs, or why none."""
    if (spans := _differing_word(*texts)) is None:
        return "not_one_word"
    good, bad = tokens
    # The forms are taken in their sentences, where a token may start with a space.
    at = good.overlapping(spans[0])
    if len(at) != 1 or bad.overlapping(spans[1]) != at:
        return "not_single_token"
    masked, other = (own.masked(at, tokenizer.mask_token_id) for own in tokens)
    forms = [own.ids[at[0]] for own in tokens]
    if masked.ids != other.ids or tokenizer.unk_token_id in forms:
        return "not_single_token"
    return Query(masked, at * 2, forms)


def finish(text: str) -> str:
    """The text, with a full stop unless it ends in punctuation."""
    if _FINISHED.search(text):
        return text
    text = text.rstrip()
    return text + ("。" if _in_script(text[-1], _CHINESE_OR_JAPANESE) else ".")


def _in_script(text: str, scripts: tuple[str, ...]) -> bool:
    return any(unicodedata.name(letter, "").startswith(scripts) for letter in text)


def _differing_word(good: str, bad: str) -> tuple[Span, Span] | None:
    """The word's span in each sentence, if they differ in that one alone."""
    words_good, words_bad = word_spans(good), word_spans(bad)
    if len(words_good) != len(words_bad):
        return None
    differing = [
        (a, b)
        for a, b in zip(words_good, words_bad, strict=True)
        if good[slice(*a)] != bad[slice(*b)]
    ]
    if len(differing) != 1:
        return None
    ((a, b),) = differing
    forms = [good[slice(*a)], bad[slice(*b)]]
    head = n_shared(*forms)
    tail = n_shared(*(form[head:][::-1] for form in forms))
    if _in_script("".join(form[head : len(form) - tail] for form in forms), _UNSPACED):
        return (a[0] + head, a[1] - tail), (b[0] + head, b[1] - tail)
    return a, b
