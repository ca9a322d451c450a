"""The decoding baseline against scikit-learn's own classifier."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge, RidgeClassifierCV, RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_mlem import DistanceMatrix, MLEMRegressor, PairwiseFeatureTransformer
from sklearn_mlem._pairs import blocks
from sklearn_mlem.analysis import _decoding, decoding_profile
from sklearn_mlem.datasets import make_mlem

ALPHAS = np.logspace(-4, 4, 9)


def folds(n, n_splits=3, seed=0):
    return list(KFold(n_splits, shuffle=True, random_state=seed).split(np.arange(n)))


def slow_aucs(column, y, splits, *steps):
    """One pipeline for each fold, scored level by level or pair by pair."""
    present, aucs = column.notna().to_numpy(), []
    for train, test in splits:
        train, test = train[present[train]], test[present[test]]
        true = column.iloc[test].to_numpy()
        if column.dtype == float:
            model = make_pipeline(*steps, StandardScaler(), RidgeCV(ALPHAS))
            predicted = model.fit(y[train], column.iloc[train]).predict(y[test])
            agree = [
                (true[i] > true[j]) == (predicted[i] > predicted[j])
                for i, j in combinations(range(len(test)), 2)
                if true[i] != true[j]
            ]
            aucs.append(np.mean(agree))
            continue
        model = make_pipeline(*steps, StandardScaler(), RidgeClassifierCV(ALPHAS))
        model.fit(y[train], column.iloc[train].astype(str))
        scores, true = model.decision_function(y[test]), true.astype(str)
        scores = np.c_[-scores, scores] if scores.ndim == 1 else scores
        levels = [(k, c) for k, c in enumerate(model.classes_) if c in true]
        aucs.append(
            np.mean([roc_auc_score(true == c, scores[:, k]) for k, c in levels])
        )
    return aucs


@settings(max_examples=10)
@given(
    seed=st.integers(0, 1000),
    n_units=st.sampled_from([8, 30, 120]),
    n_levels=st.integers(2, 4),
    missing=st.booleans(),
)
def test_equals_scaler_and_ridge_classifier(seed, n_units, n_levels, missing):
    data = make_mlem(
        75, 3, n_units, n_levels=n_levels, n_continuous=1, noise=3, random_state=seed
    )
    rng = np.random.default_rng(seed)
    X = data.features.assign(feature_2=data.features["feature_2"].round(1))
    X = X.mask(rng.random(X.shape) < 0.15 * missing)
    y = data.responses * rng.uniform(0.1, 10, n_units) + 5
    splits = folds(75, seed=seed)
    table = decoding_profile(X, y, cv=splits)
    expected = np.array([slow_aucs(X[name], y, splits) for name in X])
    assert table["feature"].tolist() == X.columns.tolist()
    assert_allclose(table["auc"], expected.mean(axis=1), atol=1e-9)
    assert_allclose(table["std"], expected.std(axis=1), atol=1e-9)


@pytest.mark.parametrize("grouped", [False, True])
def test_shared_sums_and_small_blocks_change_nothing(grouped, monkeypatch):
    data = make_mlem(90, 4, 12, n_levels=3, n_continuous=1, noise=3, random_state=0)
    X, y = data.features, 1e6 + data.responses
    options = {"groups": np.arange(90) // 3 if grouped else None, "random_state": 0}
    together = decoding_profile(X, y, **options)
    monkeypatch.setattr(_decoding, "_MAX_SHARED_NUMBERS", 0)
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 100)
    pd.testing.assert_frame_equal(decoding_profile(X, y, **options), together)


def test_groups_choose_the_penalty_on_whole_groups():
    data = make_mlem(30, 1, 25, noise=3, random_state=1)
    groups = np.repeat(np.arange(30), 3)
    noise = np.random.default_rng(0).normal(0, 0.01, (90, 25))
    X, y = data.features.iloc[groups], data.responses[groups] + noise
    target = X["feature_0"].cat.codes.to_numpy()
    splits, aucs = list(GroupKFold(3).split(y, groups=groups)), []
    for train, test in splits:
        scaled = StandardScaler().fit(y[train]).transform(y)
        search = GridSearchCV(
            Ridge(),
            {"alpha": ALPHAS},
            cv=GroupKFold(3),
            scoring=lambda model, a, b: -((model.predict(a) - b) ** 2).sum(),
        ).fit(scaled[train], target[train], groups=groups[train])
        aucs.append(roc_auc_score(target[test], search.predict(scaled[test])))
    grouped = decoding_profile(X, y, cv=splits, groups=groups)["auc"].item()
    assert grouped == pytest.approx(np.mean(aucs))
    assert grouped != pytest.approx(decoding_profile(X, y, cv=splits)["auc"].item())


def test_estimator_lends_its_feature_kinds_and_response_transformer():
    data = make_mlem(90, 2, 20, n_levels=3, noise=2, random_state=0)
    codes = data.features.apply(lambda column: column.cat.codes)
    # Not PCA: on whitened units, scikit-learn 1.6's RidgeClassifierCV is inexact.
    kernel = Nystroem(n_components=12, random_state=0)
    estimator = make_pipeline(
        PairwiseFeatureTransformer(categorical_features="all"),
        MLEMRegressor(response_transformer=kernel),
    )
    table = decoding_profile(codes, data.responses, estimator=estimator, cv=folds(90))
    for name, auc in zip(codes, table["auc"], strict=True):
        slow = slow_aucs(data.features[name], data.responses, folds(90), kernel)
        assert auc == pytest.approx(np.mean(slow))


def test_units_of_y_and_constant_units_change_nothing():
    data = make_mlem(60, 2, 10, noise=3, random_state=0)
    y = data.responses
    layers = {"plain": y, "tesla": 1e-13 * y, "padded": np.c_[y, np.full(60, 0.1)]}
    aucs = decoding_profile(data.features, layers, random_state=0)["auc"].to_numpy()
    assert_allclose(aucs, np.tile(aucs[:2], 3))


def test_what_cannot_be_decoded_is_nan():
    data = make_mlem(40, 1, 5, random_state=0)
    X = data.features.assign(same="a", absent=pd.Categorical([None] * 40))
    with pytest.warns(UserWarning, match="constant in layer 'flat'"):
        table = decoding_profile(X, {"flat": np.ones((40, 3)), "y": data.responses})
    assert table["auc"].notna().tolist() == [False] * 3 + [True, False, False]


def test_responses_that_are_constant_where_a_feature_is_present_score_chance():
    X = pd.DataFrame({"a": ["u", "v", None, None] * 10, "b": [0.0, 1, None, None] * 10})
    y = np.where(X["a"].isna(), np.arange(40), 0)
    assert decoding_profile(X, y, cv=2, random_state=0)["auc"].tolist() == [0.5, 0.5]


def test_refusals():
    data = make_mlem(40, 2, 5, random_state=0)
    with pytest.raises(ValueError, match="needs responses"):
        decoding_profile(data.features, DistanceMatrix(np.arange(780.0)))
    with pytest.raises(ValueError, match="40 and 39"):
        decoding_profile(data.features, data.responses[1:])
    with pytest.raises(ValueError, match="NaN in row 0"):
        decoding_profile(data.features, data.responses * np.nan)
    with pytest.raises(TypeError, match="must be an MLEM"):
        decoding_profile(data.features, data.responses, estimator=RidgeClassifierCV())
    words = pd.DataFrame({"word": pd.Categorical(np.arange(12_000) // 2)})
    with pytest.raises(ValueError, match=r"limit.*levels of 'word'"):
        decoding_profile(words, np.arange(12_000))


def test_a_large_float32_layer_gets_the_penalties_of_float64():
    data = make_mlem(3000, 3, 200, weights=[0.3, 0.03, 0], random_state=0)
    spectrum = np.geomspace(1, 1e-4, 200)[:, None]  # so that the penalty matters
    mixing = spectrum * np.random.default_rng(0).normal(size=(200, 200))
    single = (data.responses @ mixing).astype(np.float32)
    layers = {"single": single, "double": single.astype(float)}
    aucs = decoding_profile(data.features, layers, random_state=0)["auc"].to_numpy()
    assert_allclose(aucs[:3], aucs[3:], atol=1e-6)
