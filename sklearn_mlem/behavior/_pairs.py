"""Forced choice between the two sentences of minimal pairs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
from scipy.stats import norm

from .._checks import check_fraction, check_option
from ..hf._inputs import RowError, read_texts
from ._tables import check_table, summarise

_SENTENCES = ("sentence_good", "sentence_bad")
# Equal probabilities that were reached by different routes differ by rounding.
_TIE = 1e-9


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
    correct = pd.arrays.BooleanArray(margin > _TIE, mask=np.isnan(margin))
    return pairs.assign(logp_good=good, logp_bad=bad, correct=correct)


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


def pair_accuracy(
    scored: pd.DataFrame,
    by: str | Sequence[str] | None = None,
    *,
    ties: str = "wrong",
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Return the share of pairs whose good sentence is preferred, with an interval.

    Parameters
    ----------
    scored : DataFrame of shape (n_pairs, n_columns)
        From :func:`score_pairs` or :func:`masked_agreement`. A pair is left out if
        `logp_good` or `logp_bad` is NaN.
    by : str or list of str, default=None
        The columns to group by, such as BLiMP's "UID" (the paradigm) or
        "linguistics_term" (the phenomenon). None gives one row for all pairs.
    ties : {"wrong", "half"}, default="wrong"
        The credit for a pair whose log-probabilities are within 1e-9 of each other:
        none, or the half that guessing would earn.
    confidence : float, default=0.95
        The level of the Wilson interval, which takes the pairs to be independent.

    Returns
    -------
    table : DataFrame of shape (n_groups, n_keys + 6)
        The groups in order of appearance, with the `by` columns, `accuracy`,
        `ci_low`, `ci_high`, `n_pairs` (those scored, ties included), `n_ties` and
        `n_left_out`. A group with no scored pair has NaN.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.behavior import pair_accuracy
    >>> scored = pd.DataFrame({"logp_good": [-1, -1, -2, None], "logp_bad": -2})
    >>> pair_accuracy(scored).round(2)
       accuracy  ci_low  ci_high  n_pairs  n_ties  n_left_out
    0      0.67    0.21     0.94        3       1           1
    """
    check_table(scored, "scored", ["logp_good", "logp_bad"])
    check_option("ties", ties, ("wrong", "half"))
    check_fraction("confidence", confidence)

    def summary(group: pd.DataFrame) -> dict:
        margins = (group["logp_good"] - group["logp_bad"]).dropna()
        n, n_ties = len(margins), int((margins.abs() <= _TIE).sum())
        credit = (margins > _TIE).sum() + (n_ties / 2 if ties == "half" else 0)
        accuracy = credit / n if n else np.nan
        low, high = _wilson(accuracy, n, confidence) if n else (np.nan, np.nan)
        return {
            "accuracy": accuracy,
            "ci_low": low,
            "ci_high": high,
            "n_pairs": n,
            "n_ties": n_ties,
            "n_left_out": len(group) - n,
        }

    return summarise(scored, "scored", by, summary)


def _wilson(share: float, n: int, confidence: float) -> tuple[float, float]:
    # SciPy's takes whole counts only, and a tie may count for half.
    k = norm.isf((1 - confidence) / 2) ** 2 / n
    centre = (share + k / 2) / (1 + k)
    radius = np.sqrt(k * share * (1 - share) + k**2 / 4) / (1 + k)
    return np.clip(centre - radius, 0, share), np.clip(centre + radius, share, 1)
