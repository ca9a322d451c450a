"""Summaries by group: the accuracy on minimal pairs, and ratings."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy.stats import norm

from .._checks import check_fraction, check_option
from ..exceptions import InputError
from ..hf._estimator import require

# Equal probabilities that were reached by different routes differ by rounding.
TIE = 1e-9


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
        n, n_ties = len(margins), int((margins.abs() <= TIE).sum())
        credit = (margins > TIE).sum() + (n_ties / 2 if ties == "half" else 0)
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

    return _summarise(scored, "scored", by, summary)


def _wilson(share: float, n: int, confidence: float) -> tuple[float, float]:
    # SciPy's takes whole counts only, and a tie may count for half.
    k = norm.isf((1 - confidence) / 2) ** 2 / n
    centre = (share + k / 2) / (1 + k)
    radius = np.sqrt(k * share * (1 - share) + k**2 / 4) / (1 + k)
    return np.clip(centre - radius, 0, share), np.clip(centre + radius, share, 1)


def rating_summary(
    ratings: pd.DataFrame,
    by: str | Sequence[str] | None = None,
    *,
    item: str = "item",
    rater: str = "rater",
    rating: str = "rating",
    level: str = "interval",
) -> pd.DataFrame:
    """Return the mean and spread of ratings, and Krippendorff's alpha.

    Parameters
    ----------
    ratings : DataFrame of shape (n_ratings, n_columns)
        A row for each rating. Raters may skip items, and NaN is a skipped one.
    by : str or list of str, default=None
        The columns to group by, such as the model or the question asked.
    item, rater, rating : str, default="item", "rater", "rating"
        The columns that say what was rated, by whom, and with what number.
    level : {"interval", "ordinal", "nominal"}, default="interval"
        The scale of the ratings, for alpha.

    Returns
    -------
    table : DataFrame of shape (n_groups, n_keys + 6)
        The `by` columns, the `mean` and sample `std` of all ratings, `alpha`,
        `n_items`, `n_raters` and `n_ratings`. Alpha rests on the items that were
        rated twice or more, and is NaN if their ratings do not vary.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.behavior import rating_summary
    >>> ratings = pd.DataFrame(
    ...     {"item": [1, 1, 2, 2], "rater": list("abab"), "rating": [1, 2, 4, 5]}
    ... )
    >>> rating_summary(ratings).round(2)
       mean   std  alpha  n_items  n_raters  n_ratings
    0   3.0  1.83   0.85        2         2          4
    """
    check_table(ratings, "ratings", [item, rater, rating])
    check_option("level", level, ("interval", "ordinal", "nominal"))
    require("behavior", "nltk")
    rated = ratings[rating].notna().to_numpy()
    numbers = pd.to_numeric(ratings[rating], errors="coerce").astype(float)
    for column, valid, wanted in [
        (rating, np.isfinite(numbers), "a number"),
        (item, ratings[item].notna(), "a label"),
        (rater, ratings[rater].notna(), "a label"),
    ]:
        if (faulty := rated & ~valid.to_numpy()).any():
            row = faulty.argmax()
            raise InputError(
                f"Row {row} of ratings has {ratings[column].tolist()[row]!r} in "
                f"{column!r}. Give it {wanted}.",
                parameter="ratings",
            )

    def summary(group: pd.DataFrame) -> dict:
        group = group.dropna(subset=[rating])
        if (repeated := group.duplicated([rater, item])).any():
            who, what = group.loc[repeated, [rater, item]].to_numpy().tolist()[0]
            raise InputError(
                f"Rater {who!r} rated item {what!r} more than once. Keep one rating, "
                "or pass the column that tells them apart as by.",
                parameter="by",
            )
        return {
            "mean": group[rating].mean(),
            "std": group[rating].std(),
            "alpha": _alpha(group[rater], group[item], group[rating], level),
            "n_items": group[item].nunique(),
            "n_raters": group[rater].nunique(),
            "n_ratings": len(group),
        }

    return _summarise(ratings.assign(**{rating: numbers}), "ratings", by, summary)


def _alpha(raters: pd.Series, items: pd.Series, values: pd.Series, level: str) -> float:
    from nltk.metrics import AnnotationTask, binary_distance, interval_distance

    shared = items.duplicated(keep=False).to_numpy()
    raters, items, values = raters[shared], items[shared], values[shared]
    # Alpha is 0 / 0 here, which NLTK reports as perfect agreement.
    if values.nunique() < 2:
        return np.nan
    if level == "ordinal":
        # The ordinal distance is the interval distance between mid-ranks.
        values = values.rank()
    distance = binary_distance if level == "nominal" else interval_distance
    # NLTK sorts the labels, which may be of mixed types.
    data = zip(raters.factorize()[0], items.factorize()[0], values, strict=True)
    return AnnotationTask(data, distance).alpha()


def check_table(table: object, name: str, columns: Sequence[str]) -> None:
    """Refuse anything but a DataFrame with some rows and these columns."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"{name} must be a pandas DataFrame; got {type(table).__name__}."
        )
    for column in columns:
        if list(table.columns).count(column) != 1:
            raise InputError(
                f"{name} must have one column named {column!r}; "
                f"its columns are {list(table.columns)}.",
                parameter=name,
            )
    if table.empty:
        raise InputError(f"{name} has no rows.", parameter=name)


def _summarise(
    table: pd.DataFrame,
    name: str,
    by: str | Sequence[str] | None,
    summary: Callable[[pd.DataFrame], dict],
) -> pd.DataFrame:
    """Return a row for each group, in order of appearance: its keys, its summary."""
    keys = [] if by is None else [by] if isinstance(by, str) else list(by)
    if not keys:
        return pd.DataFrame([summary(table)])
    check_table(table, name, keys)
    groups = table.reset_index(drop=True).groupby(
        keys, sort=False, dropna=False, observed=True
    )
    return pd.DataFrame(
        dict(zip(keys, key, strict=True)) | summary(group) for key, group in groups
    )
