"""Ratings, against Krippendorff's definition of alpha."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from sklearn_mlem.behavior import rating_summary


def random_ratings(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 4, (12, 1)) + rng.choice([0, 0, 1, 4, np.nan], (12, 3))
    values[0, 1:] = np.nan  # An item that was rated once at most.
    items, raters = np.indices(values.shape).reshape(2, -1)
    return pd.DataFrame({"item": items, "rater": raters, "rating": values.ravel()})


def alpha_by_definition(ratings, level):
    units = [list(unit) for _, unit in ratings.dropna().groupby("item")["rating"]]
    units = [unit for unit in units if len(unit) > 1]
    values = np.concatenate(units)

    def distance(a, b):
        if level == "ordinal":
            between = ((values >= min(a, b)) & (values <= max(a, b))).sum()
            return (between - ((values == a).sum() + (values == b).sum()) / 2) ** 2
        return (a - b) ** 2 if level == "interval" else a != b

    def disagreement(unit):
        return sum(distance(*pair) for pair in permutations(unit, 2)) / (len(unit) - 1)

    return 1 - sum(map(disagreement, units)) / disagreement(values)


@pytest.mark.parametrize("level", ["interval", "ordinal", "nominal"])
def test_each_group_with_gaps(level):
    groups = {name: random_ratings(seed) for seed, name in enumerate("zyx")}
    ratings = pd.concat(part.assign(model=name) for name, part in groups.items())
    table = rating_summary(ratings, by="model", level=level).set_index("model")
    assert list(table.index) == list(groups)
    for name, part in groups.items():
        values = part["rating"].dropna().to_numpy()
        np.testing.assert_allclose(
            table.loc[name, ["mean", "std", "alpha", "n_ratings"]].astype(float),
            [
                values.mean(),
                values.std(ddof=1),
                alpha_by_definition(part, level),
                len(values),
            ],
        )


@pytest.mark.parametrize(("item", "rating"), [([1, 1], [3, 3]), ([1, 2], [3, 4])])
def test_alpha_is_undefined_without_variation_or_overlap(item, rating):
    ratings = pd.DataFrame({"item": item, "rater": ["a", "b"], "rating": rating})
    assert np.isnan(rating_summary(ratings)["alpha"].item())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((2, "b", "4,5"), "Row 1 of ratings has '4,5' in 'rating'"),
        ((2, "b", np.inf), "Row 1 of ratings has inf"),
        ((None, "b", 4), "Row 1 of ratings has nan in 'item'"),
        ((1, "a", 4), "Rater 'a' rated item 1 more than once"),
    ],
)
def test_bad_ratings(row, message):
    ratings = pd.DataFrame([(1, "a", 3), row], columns=["item", "rater", "rating"])
    with pytest.raises(ValueError, match=message):
        rating_summary(ratings)
