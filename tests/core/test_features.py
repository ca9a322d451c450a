"""How two stimuli are compared."""

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given
from internals import paper
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn import config_context
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    MLEMRegressor,
    PairwiseFeatureTransformer,
)
from sklearn_mlem.analysis import feature_correlations

TABLE = pd.DataFrame(
    {
        "word": ["a", "b", None, "a"],
        "plural": [True, False, True, True],
        "person": [1, 2, 3, 1],
        "zipf": [2.0, 4.0, np.nan, 6.0],
    },
    index=list("wxyz"),
)


@given(oracle.seeds, oracle.kinds, oracle.missing_rates)
def test_pairs_of_new_stimuli(seed, kinds, missing):
    X, _ = oracle.make_data(seed, kinds, missing=missing)
    pairs = PairwiseFeatureTransformer().fit(X[:20]).transform_pairs(X[20:])
    assert_allclose(pairs, oracle.differences(X[20:], X[:20]), atol=1e-12)


def test_dtypes_carry_the_decision():
    result = PairwiseFeatureTransformer().fit_transform(TABLE)
    assert result.dtypes.astype(str).tolist() == ["category"] * 2 + ["float64"] * 2
    assert result.index.equals(TABLE.index)
    assert_array_equal(result["zipf"], [0, 0.5, np.nan, 1])


@pytest.mark.parametrize("keys", [["person"], [2], [-2], [False, False, True, False]])
def test_further_categorical_columns(keys):
    transformer = PairwiseFeatureTransformer(categorical_features=keys).fit(TABLE)
    assert transformer.is_categorical_.tolist() == [True, True, True, False]


def test_a_missing_value_as_a_level():
    X = pd.DataFrame({"word": ["a", None, None, "b"]})
    ignored = PairwiseFeatureTransformer().fit(X).transform_pairs(X)
    level = PairwiseFeatureTransformer(missing="level").fit(X).transform_pairs(X)
    assert ignored.ravel().tolist() == [0, 0, 1, 0, 0, 0]
    assert level.ravel().tolist() == [1, 1, 1, 0, 1, 1]
    with pytest.warns(UserWarning, match="continuous feature 'zipf'"):
        PairwiseFeatureTransformer(missing="level").fit(TABLE)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"missing": "error"}, "'word' is missing .* row 2"),
        ({"missing": "drop"}, "missing must be one of"),
        ({"categorical_features": ["tense"]}, "unknown column 'tense'"),
        ({"categorical_features": [True]}, "has length 1"),
    ],
)
def test_bad_settings_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        PairwiseFeatureTransformer(**params).fit(TABLE)


@pytest.mark.parametrize("how", ["set_output", "config"])
def test_polars_output_keeps_numbers_categorical(how):
    X, y = np.arange(24)[:, None] % 4, np.random.default_rng(0).normal(size=(24, 3))
    y += X % 2
    expected = MLEMRegressor().fit(X.astype(str), y).coef_
    model = make_pipeline(
        PairwiseFeatureTransformer(categorical_features="all"), MLEMRegressor()
    )
    if how == "set_output":
        model.set_output(transform="polars").fit(X, y)
    else:
        with config_context(transform_output="polars"):
            model.fit(X, y)
    assert_allclose(model[-1].coef_, expected)


@pytest.mark.parametrize(
    "labels", [list("abcde"), [30, 10, 70, 20, 11], [0.3, 0.1, 0.7, 0.2, 0.11]], ids=str
)
@pytest.mark.parametrize("n_transformers", [0, 1, 2])
def test_feature_distances_are_looked_up(labels, n_transformers):
    rng = np.random.default_rng(0)
    points, codes = rng.normal(size=(5, 2)), rng.permutation(40) % 5
    X, y = oracle.make_data(kinds=["binary"])
    y[:, :2] += points[codes]
    delta = np.column_stack([oracle.differences(X), pdist(points[codes])])
    expected = oracle.ridge(delta**2, pdist(y) ** 2)

    X["word"] = np.array(labels)[codes]
    mlem = paper(feature_distances={"word": DistanceMatrix(pdist(points), labels)})
    steps = [PairwiseFeatureTransformer() for _ in range(n_transformers)]
    model = make_pipeline(*steps, mlem).fit(X, y)
    assert_allclose(mlem.coef_, expected.coef_)
    assert model.score(X, y) == pytest.approx(expected.score(delta**2, pdist(y) ** 2))
    assert model.predict(X).shape == y.shape

    folds = KFold(3, shuffle=True, random_state=0)
    for estimator in (model, make_pipeline(FunctionTransformer(), model)):
        result = ConditionalPermutationImportance(estimator, cv=folds).fit(X, y)
        tests = [pdist(y[test]) ** 2 for _, test in folds.split(X)]
        expected = oracle.weighed(cross_val_score(model, X, y, cv=folds), tests)
        assert_allclose(result.cv_scores_, expected)


def test_a_feature_with_a_label_per_stimulus_predicts_new_stimuli():
    points = np.random.default_rng(0).normal(size=(40, 2))
    y, X = points @ [[1, 2, 0], [2, -1, 0]], pd.DataFrame({"item": range(40)})
    model = MLEMRegressor(0, feature_distances={0: DistanceMatrix(pdist(points))})
    model.fit(X[:30], y[:30])
    assert model.coef_ == pytest.approx([5])
    assert_allclose(model.predict(X[30:]), y[30:], atol=1e-4)


def test_tiny_feature_distances_score_as_any_others():
    X, y = oracle.make_data(kinds=["binary"])
    tiny = {0: DistanceMatrix([0.05], ["l0", "l1"])}
    score = MLEMRegressor(feature_distances=tiny).fit(X, y).score(X, y)
    assert score == pytest.approx(MLEMRegressor().fit(X, y).score(X, y))


@pytest.mark.parametrize(
    ("matrix", "error", "message"),
    [
        (
            DistanceMatrix([1], ["l0", "other"]),
            ValueError,
            "'l1' in row .* not a label",
        ),
        (DistanceMatrix([-1], ["l0", "l1"]), ValueError, "negative entries"),
        (np.zeros((2, 2)), TypeError, "must be a DistanceMatrix"),
    ],
)
def test_bad_feature_distances_are_named(matrix, error, message):
    with pytest.raises(error, match=message):
        MLEMRegressor(feature_distances={0: matrix}).fit(*oracle.make_data())


@given(oracle.seeds, oracle.kinds, oracle.missing_rates)
def test_feature_correlations(seed, kinds, missing):
    X, _ = oracle.make_data(seed, kinds, missing=missing)
    result = feature_correlations(X)
    assert_allclose(result, np.corrcoef(oracle.differences(X).T), atol=1e-10)
    assert result.columns.tolist() == result.index.tolist() == X.columns.tolist()
