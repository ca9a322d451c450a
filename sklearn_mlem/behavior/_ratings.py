"""A summary of ratings, with the raters' agreement."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._checks import check_option
from ..exceptions import InputError
from ..hf._install import require
from ._tables import check_table, summarise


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

    return summarise(ratings.assign(**{rating: numbers}), "ratings", by, summary)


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
