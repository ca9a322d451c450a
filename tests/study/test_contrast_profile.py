"""contrast_profile against layer_profile's importances, and against planted truths."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist, squareform

from sklearn_mlem import DistanceMatrix, MLEMRegressor
from sklearn_mlem._stats.intervals import Errors, contrasts, intervals
from sklearn_mlem.analysis import contrast_profile, importance_intervals
from sklearn_mlem.exceptions import InputError, InputWarning

NUMBERS = ["difference", "ci_low", "ci_high", "pvalue"]


def draw(n_stimuli=80, seed=0, correlation=0.5):
    """x0 matters more in a and x1 in b, while x2 and x3 matter equally."""
    rng = np.random.default_rng(seed)
    X, (a, b) = rng.integers(2, size=(n_stimuli, 4)), rng.normal(size=(2, n_stimuli, 4))
    b = correlation * a + np.sqrt(1 - correlation**2) * b
    return X, a + X * [3, 1, 2, 1], b + X * [1, 3, 2, 1]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"groups": np.arange(80) // 2, "conditional": False},
        {"estimator": MLEMRegressor(stimulus_effects=True), "cv": "pooled"},
        {"feature_groups": {"rest": [2, 3]}},
    ],
)
def test_has_each_sides_importances_and_finds_the_difference(options):
    X, a, b = draw()
    table = contrast_profile(X, a, b, random_state=0, **options)
    for column, y in (("importance_a", a), ("importance_b", b)):
        own = importance_intervals(X, y, random_state=0, **options)
        assert_allclose(table[column], own["importance"])
    assert table.query("pvalue_fdr < 0.05")["feature"].tolist() == ["x0", "x1"]
    assert table.query("ci_low > 0")["feature"].tolist() == ["x0"]
    turned = contrast_profile(X, 1e-9 * b, a, random_state=0, **options)
    mirrored = turned[["difference", "ci_high", "ci_low", "pvalue"]] * [-1, -1, -1, 1]
    assert_allclose(mirrored, table[NUMBERS], atol=1e-8)


def test_equal_importances_are_seldom_flagged_and_intervals_cover():
    truth = contrast_profile(*draw(50_000, 999), random_state=0)["difference"]
    runs = pd.concat(
        contrast_profile(*draw(100, seed), cv=3, random_state=seed).assign(truth=truth)
        for seed in range(60)
    )
    flagged = (runs["pvalue"] < 0.05).groupby(level=0).mean()
    assert flagged[[0, 1]].min() > 0.9
    assert flagged[[2, 3]].mean() <= 0.075
    assert runs.eval("ci_low <= truth <= ci_high").mean() >= 0.92


def test_pairing_narrows_the_interval():
    tables = (contrast_profile(*draw(400, 0, r), random_state=0) for r in (0, 0.95))
    apart, together = (table.eval("ci_high - ci_low")[2] for table in tables)
    assert together < 0.75 * apart


def test_the_interval_leaves_out_zero_where_the_test_rejects():
    rng = np.random.default_rng(0)
    importances, moves = rng.random((2, 500)), 0.03 * rng.normal(size=(2, 20, 500))
    offsets = np.zeros((2, 500))
    low, high, pvalues = contrasts(importances, Errors(moves, offsets, 20), 0.9)
    assert 0.1 < (pvalues < 0.1).mean() < 0.9
    assert ((low > 0) | (high < 0)).tolist() == (pvalues < 0.1).tolist()
    # Against a side that is known to be 0, it is the importance's own interval.
    own = intervals(importances[0], Errors(moves[0], offsets[0], 20), 0.9)
    alone = Errors(moves * [[[1]], [[0]]], offsets, 20)
    found = contrasts(importances * [[1], [0]], alone, 0.9)[:2]
    assert_allclose(found, own, atol=1e-9)


def test_a_side_does_not_differ_from_itself():
    X, a, _ = draw()
    for b in (7 * a, DistanceMatrix(pdist(a) ** 2, squared=True)):
        table = contrast_profile(X, a, b, random_state=0)
        assert table["pvalue"].min() > 0.999
        assert_allclose(table[NUMBERS[:3]], 0, atol=1e-5)


def test_masks_that_leave_different_cases_stay_paired():
    X, a, _ = draw()
    sides = []
    for row in (0, 79):
        square = squareform(pdist(a))
        square[row] = square[:, row] = np.nan
        square[row, row] = 0
        sides.append(DistanceMatrix(square))
    table = contrast_profile(X, *sides, random_state=0)
    own = importance_intervals(X, a, random_state=0)
    # Cases that were shifted by one would give √2 times a side's own width.
    assert table.eval("ci_high - ci_low")[0] < 0.5 * own.eval("ci_high - ci_low")[0]


def test_layers_are_matched_by_label_or_with_a_single_y():
    X, a, b = draw()
    one = contrast_profile(X, a, b, random_state=0, confidence=0.8)
    assert one.attrs["confidence"] == 0.8
    for ours, theirs, labels in (
        ({"p": b, "q": a}, {"q": b, "p": a}, None),
        (np.stack([b, a], 1), b, ["p", "q"]),
        (a, {"p": a, "q": b}, None),
        ({"q": a}, {"other": b}, None),
    ):
        table = contrast_profile(
            X, ours, theirs, labels=labels, random_state=0, confidence=0.8
        )
        assert_allclose(table.query("layer == 'q'")[NUMBERS], one[NUMBERS])
    with pytest.warns(InputWarning, match="constant in a's layer 0"):
        table = contrast_profile(X, {0: 0 * a, 1: a}, b, random_state=0)
    assert table.query("layer == 0")[[*NUMBERS, "pvalue_fdr"]].isna().all(axis=None)
    assert table["importance_b"].notna().all()


def test_refusals():
    X, a, b = draw()
    names = np.array([f"s{k}" for k in range(80)])
    for ours, theirs, message in (
        (a, b[1:], "a has 80 stimuli and b has 79"),
        ({1: a, 2: a}, {1: b, 3: b}, "only a has layer 2"),
        (pd.DataFrame(a, names), pd.DataFrame(b, names[::-1]), "another order"),
        (pd.DataFrame(a, names), pd.DataFrame(b, names + "x"), "different stimuli"),
        (a, np.nan * b, "In b: .* missing in every layer.* y contains NaN"),
    ):
        with pytest.raises(InputError, match=message):
            contrast_profile(X, ours, theirs)
