"""Fits and scores against explicit pairs."""

import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from internals import paper
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import pdist, squareform
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_mlem import (
    DistanceMatrix,
    MLEMRegressor,
    MLEMRegressorCV,
    PairwiseFeatureTransformer,
)
from sklearn_mlem._pairs import blocks, factored, targets
from sklearn_mlem.datasets import make_mlem
from sklearn_mlem.metrics import pearson_scorer, spearman_scorer

TRAIN, TEST = np.arange(28), np.arange(28, 40)


def assert_same_fit(model, expected, tolerance=1e-8):
    size = abs(expected.coef_).max() + abs(expected.intercept_)
    assert_allclose(model.coef_, expected.coef_, rtol=0, atol=tolerance * size)
    assert model.intercept_ == pytest.approx(expected.intercept_, abs=tolerance * size)


def test_matches_scikit_learns_positive_ridge():
    X, y = oracle.make_data(missing=0.1)
    z, t = oracle.differences(X) ** 2, pdist(y) ** 2
    expected = Ridge(3.0, positive=True, tol=1e-12).fit(z, t)
    assert_same_fit(paper(3.0).fit(X, y), expected, 1e-5)


@given(
    oracle.seeds,
    oracle.kinds,
    oracle.missing_rates,
    st.sampled_from([1, 5, 60]),
    st.sampled_from([1e-3, 1, 1e3]),
    st.booleans(),
)
def test_closed_form_matches_explicit_pairs(
    seed, kinds, missing, n_units, alpha, fit_intercept
):
    X, y = oracle.make_data(seed, kinds, n_units=n_units, missing=missing)
    model = paper(alpha, fit_intercept=fit_intercept)
    model.fit(X.iloc[TRAIN], y[TRAIN])
    z, t = oracle.differences(X.iloc[TRAIN]) ** 2, pdist(y[TRAIN]) ** 2
    expected = oracle.ridge(z, t, alpha, fit_intercept)
    assert_same_fit(model, expected)
    assert_array_equal(model.metric_matrix_, np.diag(model.coef_))

    z, t = oracle.differences(X.iloc[TEST], X.iloc[TRAIN]) ** 2, pdist(y[TEST]) ** 2
    score = model.score(X.iloc[TEST], y[TEST])
    assert score == pytest.approx(expected.score(z, t), rel=1e-8, abs=1e-8)


@pytest.mark.parametrize("target", ["squared", "linear", "rank", "minmax"])
@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "cosine", "correlation", "cityblock"]
)
def test_every_metric_and_target(metric, target):
    X, y = oracle.make_data(missing=0.1)
    model = paper(metric=metric, target=target).fit(X.iloc[TRAIN], y[TRAIN])
    expected, _, z, t = oracle.held_out(X, y, TRAIN, TEST, None, metric, target)
    assert_same_fit(model, expected)
    score = model.score(X.iloc[TEST], y[TEST])
    assert score == pytest.approx(expected.score(z, t), abs=1e-8)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "chebyshev"])
def test_a_metric_does_not_depend_on_its_tile(metric, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 100)
    X, y = oracle.make_data()
    expected = oracle.ridge(oracle.differences(X) ** 2, pdist(y, metric) ** 2)
    assert_same_fit(paper(metric=metric).fit(X, y), expected)


def test_callable_metric_takes_tiles_to_the_closed_forms_result():
    X, y = oracle.make_data(missing=0.1)
    tiled = MLEMRegressor(metric=lambda a, b: np.linalg.norm(a - b)).fit(X, y)
    assert_same_fit(tiled, MLEMRegressor().fit(X, y))


@pytest.mark.parametrize("block_size", [40, 700])
@pytest.mark.parametrize("dense_levels", [0, 100])
@pytest.mark.parametrize("target", ["squared", "linear", "rank"])
def test_tile_size_basis_and_threads_change_nothing(
    target, dense_levels, block_size, monkeypatch
):
    X, y = oracle.make_data(missing=0.1)
    expected = MLEMRegressor(target=target).fit(X, y)
    score, prediction = expected.score(X, y), expected.predict(X)
    monkeypatch.setattr(blocks, "BLOCK_SIZE", block_size)
    monkeypatch.setattr(factored, "MAX_DENSE_LEVELS", dense_levels)
    model = MLEMRegressor(target=target, n_jobs=2).fit(X, y)
    assert_same_fit(model, expected, 1e-10)
    assert model.score(X, y) == pytest.approx(score, abs=1e-10)
    assert_allclose(model.predict(X), prediction, atol=1e-8)


def test_ranks_are_interpolated_closely_when_they_are_many(monkeypatch):
    X, y = oracle.make_data(n_stimuli=100)
    expected = paper(target="rank").fit(X, y)
    monkeypatch.setattr(targets, "MAX_QUANTILES", 500)
    assert_same_fit(paper(target="rank").fit(X, y), expected, 1e-4)


@pytest.mark.parametrize("n_units", [3, 60])
@pytest.mark.parametrize("target", ["squared", "linear"])
def test_a_pair_weighs_the_product_of_its_weights(target, n_units):
    X, y = oracle.make_data(n_units=n_units, missing=0.1)
    weights = np.random.default_rng(0).uniform(size=len(X))
    weights[3] = 0
    model = paper(target=target).fit(X, y)
    predicted = model.intercept_ + oracle.differences(X) ** 2 @ model.coef_
    t = oracle.targets(pdist(y), target)
    expected = r2_score(t, predicted, sample_weight=pdist(weights[:, None], np.dot))
    assert model.score(X, y, weights) == pytest.approx(expected, abs=1e-10)


@given(oracle.seeds, oracle.kinds, st.sampled_from([1e-13, 1e9]))
def test_row_order_level_names_and_units_change_nothing(seed, kinds, unit):
    X, y = oracle.make_data(seed, kinds, missing=0.1)
    expected = MLEMRegressor().fit(X, y)
    order = np.random.default_rng(seed).permutation(len(X))
    renamed = X.map(lambda v: v[::-1] if isinstance(v, str) else 1e6 - 2 * v)
    model = MLEMRegressor().fit(renamed.iloc[order].to_numpy(), unit * y[order])
    size = expected.coef_.max() + abs(expected.intercept_)
    assert_allclose(model.coef_ / unit**2, expected.coef_, atol=1e-7 * size)


def test_recovers_known_weights():
    data = make_mlem(3000, 4, weights=[3, 1, 0, 2], n_continuous=1, random_state=0)
    model = MLEMRegressor().fit(data.features, data.responses)
    assert_allclose(model.coef_, data.coef, atol=0.15)
    assert model.intercept_ == pytest.approx(data.intercept, abs=0.1)


@pytest.mark.parametrize("target", ["squared", "linear", "rank", "minmax"])
def test_predict_distances_undoes_the_target(target):
    X, y = oracle.make_data(kinds=["binary", "levels"])
    model = MLEMRegressor(target=target).fit(X, y)
    predicted = model.intercept_ + oracle.differences(X) ** 2 @ model.coef_
    distances = squareform(model.predict_distances(X))
    assert_allclose(oracle.targets(distances, target, pdist(y)), predicted, atol=1e-9)


@pytest.mark.parametrize("target", ["squared", "rank"])
def test_predict_is_a_ridge_with_a_penalty_per_feature(target):
    X, y = oracle.make_data(kinds=["binary", "levels", "continuous"])
    variances = MLEMRegressor().fit(X.iloc[TRAIN], y[TRAIN])
    *categorical, continuous = variances.coef_ / variances.intercept_
    x = X.iloc[:, -1] / np.ptp(X.iloc[TRAIN, -1])
    columns = [pd.get_dummies(X.iloc[:, f]) * r**0.5 for f, r in enumerate(categorical)]
    scaled = np.column_stack([*columns, x * (2 * continuous) ** 0.5])
    expected = Ridge(1.0).fit(scaled[TRAIN], y[TRAIN]).predict(scaled[TEST])
    model = MLEMRegressor(target=target).fit(X.iloc[TRAIN], y[TRAIN])
    assert_allclose(model.predict(X.iloc[TEST]), expected, atol=1e-8)
    copy = pickle.loads(pickle.dumps(model))
    assert_allclose(copy.predict(X.iloc[TEST[:1]]), expected[:1], atol=1e-8)


@pytest.mark.parametrize("transformer", [StandardScaler(), PCA(2)])
def test_response_transformer_learns_from_training_rows_alone(transformer):
    X, y = oracle.make_data()
    model = paper(response_transformer=transformer).fit(X.iloc[TRAIN], y[TRAIN])
    assert not hasattr(transformer, "n_features_in_")
    transformed = model.response_transformer_.transform(y)
    assert_allclose(model.response_transformer_.mean_, y[TRAIN].mean(axis=0))
    expected, _, z, t = oracle.held_out(X, transformed, TRAIN, TEST)
    assert model.score(X.iloc[TEST], y[TEST]) == pytest.approx(expected.score(z, t))
    assert model.predict(X).shape == transformed.shape


@pytest.mark.parametrize(
    "settings",
    [{}, {"target": "minmax"}, {"response_transformer": StandardScaler()}],
    ids=["default", "minmax", "scaled"],
)
def test_cv_adds_up_the_folds_of_a_grid_search(settings):
    X, y = oracle.make_data(n_stimuli=30, missing=0.1)
    folds = KFold(3, shuffle=True, random_state=0)
    model = MLEMRegressorCV(cv=folds, **settings).fit(X, y)
    grid = {"alpha": np.logspace(-4, 4, 9)}
    search = GridSearchCV(MLEMRegressor(**settings), grid, cv=folds).fit(X, y)
    scores = [search.cv_results_[f"split{k}_test_score"] for k in range(3)]
    tests = []
    for train, test in folds.split(X):
        scaled = y / y[train].std(axis=0) if "response_transformer" in settings else y
        target = settings.get("target", "squared")
        t = oracle.held_out(X, scaled, train, test, target=target)[-1]
        tests.append(oracle.without_effects(t, np.ones(len(t), dtype=bool)))
    expected = oracle.weighed(np.transpose(scores), tests)
    assert_allclose(model.cv_scores_, expected, atol=1e-9)
    best = grid["alpha"][expected.mean(axis=1).argmax()]
    assert model.alpha_ == pytest.approx(best)
    assert_same_fit(model, MLEMRegressor(best, **settings).fit(X, y))


def test_cv_leaves_pairs_inside_a_group_out_of_its_scores():
    X, y = oracle.make_data()
    groups = np.arange(len(X)) % 8
    model = MLEMRegressorCV([1.0], cv=GroupKFold(2), stimulus_effects=False)
    splits = GroupKFold(2).split(X, groups=groups)
    folds = [oracle.held_out(X, y, *split, groups) for split in splits]
    scores = [expected.score(z, t) for expected, _, z, t in folds]
    expected = oracle.weighed(scores, [t for *_, t in folds])
    assert_allclose(model.fit(X, y, groups).cv_scores_[0], expected)


def test_nested_search_in_parallel():
    X, y = oracle.make_data(kinds=["binary", "levels"])
    pipeline = make_pipeline(PairwiseFeatureTransformer(), MLEMRegressor())
    folds = KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(pipeline, {"mlemregressor__alpha": [1, 1e4]}, cv=folds)
    expected = cross_val_score(MLEMRegressorCV([1, 1e4], cv=folds), X, y, cv=folds)
    assert_allclose(cross_val_score(search, X, y, cv=folds, n_jobs=2), expected)


@pytest.mark.parametrize("masked", [False, True])
def test_scorers_match_scipy(masked):
    X, y = oracle.make_data(kinds=["binary", "levels", "continuous"])
    distances = pdist(y).round(1)
    kept = np.arange(len(distances)) % 7 >= masked
    y = DistanceMatrix(np.where(kept, distances, np.nan))
    model = make_pipeline(PairwiseFeatureTransformer(), paper()).fit(X, y)
    predicted = (oracle.differences(X) ** 2 @ model[-1].coef_)[kept]
    t = distances[kept] ** 2
    assert pearson_scorer(model, X, y) == pytest.approx(stats.pearsonr(t, predicted)[0])
    expected = stats.spearmanr(t, predicted)[0]
    assert spearman_scorer(model, X, y) == pytest.approx(expected)


@pytest.mark.parametrize("scorer", [pearson_scorer, spearman_scorer])
def test_scorers_of_a_constant_prediction_or_target(scorer):
    X, y = [["a"]] * 4, [0, 1, 4, 5]
    model = MLEMRegressor().fit(X, y)
    assert scorer(model, X, y) == 0
    assert np.isnan(scorer(model, X, np.ones(4)))
