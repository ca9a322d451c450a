"""RSA and feature-reweighted RSA against SciPy and ridge on explicit pairs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import paper
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_mlem import DistanceMatrix, MLEMRegressor, PairwiseFeatureTransformer
from sklearn_mlem._pairs import blocks
from sklearn_mlem.analysis import (
    decoding_profile,
    hierarchy_profile,
    layer_profile,
    rsa_profile,
    rsa_scores,
)
from sklearn_mlem.datasets import make_mlem
from sklearn_mlem.metrics import pearson_scorer, spearman_scorer

CORRELATE = {"pearson": stats.pearsonr, "spearman": stats.spearmanr}


def explicit(X, y, train, rows, groups=None):
    """Δ² and the squared distance of the pairs within `rows`, between groups."""
    z = PairwiseFeatureTransformer().fit(X.iloc[train]).transform_pairs(X.iloc[rows])
    t = pdist(y[rows], "sqeuclidean")
    kept = slice(None) if groups is None else pdist(groups[rows, None]) > 0
    return z[kept] ** 2, t[kept]


def shuffled(n_splits, rows, groups, seed):
    splitter = KFold if groups is None else GroupKFold
    splits = splitter(n_splits, shuffle=True, random_state=seed).split(
        rows, groups=None if groups is None else groups[rows]
    )
    return [(rows[train], rows[test]) for train, test in splits]


def problem(seed, grouped):
    data = make_mlem(
        60, 4, 12, weights=[2, 0, 0.5, 1], n_levels=3, n_continuous=1, random_state=seed
    )
    X = data.features.mask(np.random.default_rng(seed).random((60, 4)) < 0.1)
    return X, data.responses, np.arange(60) // 2 if grouped else None


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from(list(CORRELATE)), st.booleans())
def test_profile_equals_scipy(seed, correlation, grouped):
    X, y, groups = problem(seed, grouped)
    expected = []
    for train, test in shuffled(3, np.arange(60), groups, seed):
        z, t = explicit(X, y, train, test, groups)
        expected.append([CORRELATE[correlation](column, t)[0] for column in z.T])
    table = rsa_profile(
        X,
        y,
        correlation=correlation,
        estimator=paper(),
        cv=3,
        groups=groups,
        random_state=seed,
    )
    assert_allclose(table["correlation"], np.mean(expected, axis=0), atol=1e-9)
    assert_allclose(table["std"], np.std(expected, axis=0), atol=1e-9)


@pytest.mark.parametrize(
    ("correlation", "grouped"), [("pearson", True), ("spearman", False)]
)
def test_scores_equal_nested_ridge_on_explicit_pairs(correlation, grouped):
    X, y, groups = problem(3, grouped)

    def ridge(train, alpha):
        z, t = explicit(X, y, train, train, groups)
        return make_pipeline(StandardScaler(), Ridge(alpha * len(t))).fit(z, t)

    def inner_score(rows, alpha):
        total = 0
        for train, test in shuffled(5, rows, groups, 0):
            z, t = explicit(X, y, train, test, groups)
            total += stats.pearsonr(ridge(train, alpha).predict(z), t)[0]
        return total

    expected, negatives = [], []
    for train, test in shuffled(2, np.arange(60), groups, 0):
        alphas = np.logspace(-4, 4, 9)
        best = ridge(train, alphas[np.argmax([inner_score(train, a) for a in alphas])])
        mlem = Ridge(positive=True, tol=1e-12).fit(
            *explicit(X, y, train, train, groups)
        )
        z, t = explicit(X, y, train, test, groups)
        predictions = np.round([z.sum(axis=1), best.predict(z), mlem.predict(z)], 12)
        expected.append([CORRELATE[correlation](p, t)[0] for p in predictions])
        negatives.append((best[-1].coef_ < 0).sum())
    table = rsa_scores(
        X,
        y,
        correlation=correlation,
        estimator=paper(),
        cv=2,
        groups=groups,
        random_state=0,
    )
    assert table["method"].tolist() == ["RSA", "FR-RSA", "MLEM"]
    assert_allclose(table["correlation"], np.mean(expected, axis=0), atol=1e-6)
    assert table["n_negative"].tolist() == [0, np.mean(negatives), 0]


@pytest.mark.parametrize(
    ("correlation", "scorer"),
    [("pearson", pearson_scorer), ("spearman", spearman_scorer)],
)
@pytest.mark.parametrize("params", [{"target": "minmax"}, {"interactions": True}])
def test_mlem_row_equals_cross_val_score(correlation, scorer, params):
    X, y, _ = problem(0, False)
    model, cv = MLEMRegressor(**params), KFold(2, shuffle=True, random_state=0)
    table = rsa_scores(X, y, correlation=correlation, estimator=model, cv=cv)
    expected = cross_val_score(model, X, y, cv=cv, scoring=scorer).mean()
    assert table["correlation"].iloc[2] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("correlation", list(CORRELATE))
def test_masked_pairs_in_small_tiles(correlation, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 300)
    X, y, _ = problem(0, False)
    distances = pdist(y)
    distances[::7] = np.nan
    matrix, train, test = (
        DistanceMatrix(distances),
        np.arange(30),
        np.arange(59, 29, -1),
    )
    z, t = explicit(X, y, train, test)
    kept = ~np.isnan(matrix[test].condensed())
    table = rsa_profile(
        X, matrix, correlation=correlation, estimator=paper(), cv=[(train, test)]
    )
    expected = [CORRELATE[correlation](column, t[kept])[0] for column in z[kept].T]
    assert_allclose(table["correlation"], expected)


def test_a_bystander_fools_rsa_but_not_the_mlem():
    data = make_mlem(300, 1, 20, weights=[2], random_state=0)
    codes = data.features["feature_0"].cat.codes
    flipped = np.random.default_rng(0).random(300) < 0.1
    X = pd.DataFrame({"cause": codes, "bystander": codes ^ flipped}).astype("category")
    assert rsa_profile(X, data.responses, random_state=0)["correlation"].min() > 0.3
    profile = layer_profile(X, data.responses, random_state=0)
    assert (profile["pvalue"] < 0.05).tolist() == [True, False]


@pytest.mark.parametrize("correlation", list(CORRELATE))
def test_constant_features_correlate_zero(correlation):
    X, y = pd.DataFrame({"same": ["a"] * 30}), np.arange(30.0) ** 2
    for analysis in (rsa_profile, rsa_scores):
        assert (analysis(X, y, correlation=correlation)["correlation"] == 0).all()


def test_refusals():
    X, y, _ = problem(0, False)
    with pytest.raises(ValueError, match="correlation must be one of"):
        rsa_profile(X, y, correlation="kendall")
    with pytest.raises(ValueError, match=r"inside each training set.*at least 6"):
        rsa_scores(X[:8], y[:8])
    large = pd.DataFrame({"a": ["u", "v"] * 16_000})
    with pytest.raises(ValueError, match="limit is 15,000"):
        rsa_profile(large, np.arange(32_000), correlation="spearman", cv=2)


@pytest.mark.parametrize(
    "analysis", [rsa_profile, rsa_scores, decoding_profile, hierarchy_profile]
)
def test_baselines_take_what_a_profile_takes(analysis):
    X, y, _ = problem(0, False)
    search = GridSearchCV(MLEMRegressor(), {"alpha": ["auto"]}, cv=2)
    pipeline = make_pipeline(FunctionTransformer(), search)
    cloned = analysis(X, y, estimator=pipeline, random_state=0)
    pd.testing.assert_frame_equal(cloned, analysis(X, y, random_state=0))
