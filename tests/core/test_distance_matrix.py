"""Precomputed distances as y."""

import pickle
from types import SimpleNamespace

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
from internals import paper
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform
from sklearn import model_selection as ms
from sklearn.pipeline import make_pipeline

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    MLEMRegressor,
    PairwiseFeatureTransformer,
)
from sklearn_mlem.analysis import layer_profile, noise_ceiling

X, Y = oracle.make_data(kinds=["binary", "levels", "continuous"])
NAMES = [f"s{k}" for k in range(1, 41)]


@pytest.mark.parametrize(
    ("form", "labels"),
    [
        (lambda d: d, None),
        (lambda d: d.tolist(), None),
        (lambda d: d[None], None),
        (squareform, None),
        (lambda d: squareform(d)[None], None),
        (lambda d: pd.DataFrame(squareform(d)), None),
        (lambda d: pd.DataFrame(squareform(d), NAMES, NAMES), NAMES),
        (lambda d: pd.DataFrame(squareform(d), NAMES, NAMES)[sorted(NAMES)], NAMES),
        (lambda d: pl.DataFrame(squareform(d), schema=NAMES), NAMES),
        (DistanceMatrix, None),
        (lambda d: DistanceMatrix(d, NAMES), NAMES),
    ],
)
def test_accepted_forms(form, labels):
    matrix = pickle.loads(pickle.dumps(DistanceMatrix(form(pdist(Y)))))
    assert matrix.shape == (len(matrix), 40)
    assert_array_equal(matrix.condensed(), pdist(Y))
    assert (None if matrix.labels is None else matrix.labels.tolist()) == labels


def test_labels_follow_their_stimuli():
    part = DistanceMatrix(pdist(Y), NAMES)[[7, 2, 30]][1:]
    for frame in (part.to_frame(), DistanceMatrix(part).to_frame()):
        assert frame.index.tolist() == frame.columns.tolist() == ["s3", "s31"]
        assert frame.loc["s3", "s31"] == pytest.approx(np.linalg.norm(Y[2] - Y[30]))


def test_rsatoolbox_brings_its_labels():
    rdms = SimpleNamespace(
        dissimilarities=pdist(Y)[None],
        pattern_descriptors={
            "index": range(40),
            "file": [f"{name}.png" for name in sorted(NAMES)],
            "conds": sorted(NAMES),
        },
    )
    assert DistanceMatrix(rdms).labels[1] == "s10.png"
    assert_allclose(MLEMRegressor().fit(X, rdms).coef_, MLEMRegressor().fit(X, Y).coef_)
    with pytest.raises(ValueError, match="same names in another order"):
        MLEMRegressor().fit(X.set_axis(NAMES), rdms)
    model = MLEMRegressor(feature_distances={"name": DistanceMatrix(pdist(Y), NAMES)})
    with pytest.raises(ValueError, match=r"'s2' in X\['name'\] and 's10' in y"):
        model.fit(X.assign(name=NAMES), rdms)
    with pytest.raises(ValueError, match="same names in another order"):
        noise_ceiling(
            [{"V1": rdms}, {"V1": pd.DataFrame(Y, DistanceMatrix(rdms).labels[::-1])}]
        )
    assert layer_profile(X, [rdms, rdms])["layer"].tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    "cv",
    [
        ms.KFold(3, shuffle=True, random_state=0),
        ms.ShuffleSplit(2, test_size=10, random_state=0),
        ms.GroupKFold(2),
        ms.TimeSeriesSplit(2),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_every_splitter_cuts_both_axes(cv):
    groups = np.arange(40) % 8 if isinstance(cv, ms.GroupKFold) else None
    model = make_pipeline(PairwiseFeatureTransformer(), MLEMRegressor())
    search = ms.GridSearchCV(model, {"mlemregressor__alpha": [1, 1e3]}, cv=cv)
    expected = search.fit(X, Y, groups=groups).cv_results_["mean_test_score"]
    search.fit(X.set_axis(NAMES), DistanceMatrix(pdist(Y), NAMES), groups=groups)
    assert_allclose(search.cv_results_["mean_test_score"], expected)


def test_train_test_split_and_predict():
    labelled, y = X.set_axis(NAMES), DistanceMatrix(pdist(Y), NAMES)
    X_train, X_test, y_train, y_test = ms.train_test_split(labelled, y, random_state=0)
    model = MLEMRegressor().fit(X_train, y_train)
    predicted = model.predict(X_test)
    assert list(predicted.labels) == list(y_test.labels) == list(X_test.index)
    assert_array_equal(predicted.to_numpy(), model.predict_distances(X_test))


@pytest.mark.parametrize("target", ["linear", "rank", "minmax"])
def test_masked_pairs_are_left_out_and_negative_ones_kept(target):
    distances = pdist(Y) - 5
    kept = np.random.default_rng(0).random(len(distances)) > 0.3
    z, t = oracle.differences(X)[kept] ** 2, oracle.targets(distances[kept], target)
    expected = oracle.ridge(z, t)
    y = DistanceMatrix(np.where(kept, distances, np.nan), squared=False)
    model = paper(target=target).fit(X, y)
    assert_allclose(model.coef_, expected.coef_)
    assert model.score(X, y) == pytest.approx(expected.score(z, t))


def test_cross_val_predict_is_refused():
    with pytest.raises(TypeError, match="cross_val_predict"):
        ms.cross_val_predict(MLEMRegressor(), X, DistanceMatrix(pdist(Y)), cv=2)


def test_a_plain_square_of_distances_warns():
    with pytest.warns(UserWarning, match=r"DistanceMatrix\(y\)"):
        MLEMRegressor().fit(X, squareform(pdist(Y)))
    with pytest.warns(UserWarning, match=r"DistanceMatrix\(y\)"):
        ms.cross_val_score(MLEMRegressor(), X, squareform(pdist(Y)))
    for plain in (pdist(Y), squareform(pdist(Y))):
        with pytest.warns(UserWarning, match=r"DistanceMatrix\(y\)"):
            noise_ceiling([plain, plain])
    with pytest.raises(ValueError, match="wrap it in DistanceMatrix"):
        MLEMRegressor().fit(X, pdist(Y))


def test_a_fold_with_no_usable_pair():
    square = squareform(pdist(Y))
    square[:20, :20] = np.nan
    analysis = ConditionalPermutationImportance(cv=[(range(20, 40), range(20))])
    with pytest.raises(ValueError, match="Test fold 0 has no usable pair"):
        analysis.fit(X, DistanceMatrix(square))
    with pytest.raises(ValueError, match="no usable pair"):
        MLEMRegressor().fit(X[:20], DistanceMatrix(square)[:20])


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        ([[0, 1], [2, 0]], None, r"symmetric, but entry \(0, 1\) is 1"),
        ([[0, 1, 2], [np.nan, 0, 3], [2, 3, 0]], None, "symmetric"),
        ([[1, 0.5], [0.5, 1]], None, "zero diagonal.*similarity"),
        ([1, 2, 3, 4], None, "3 stimuli have 3 pairs, and 4 have 6"),
        (np.zeros((2, 3)), None, r"shape \(2, 3\)"),
        ([np.inf], None, "infinity"),
        ([1], ["a"], "1 labels for 2 stimuli"),
        ([1], ["a", "a"], "'a' is repeated"),
    ],
)
def test_bad_matrices_are_named(data, labels, message):
    with pytest.raises(ValueError, match=message):
        DistanceMatrix(data, labels)


def test_the_matrix_is_its_own_copy():
    square = squareform(pdist(Y))
    matrix = DistanceMatrix(square)
    square[0, 1] = -1
    assert_array_equal(matrix.condensed(), pdist(Y))
    with pytest.raises(TypeError, match="to_numpy"):
        matrix[0, 1]
