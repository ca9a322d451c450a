"""Matrices that are already squared, half filled, or rounded."""

import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform

from sklearn_mlem import DistanceMatrix, MLEMRegressor
from sklearn_mlem._inputs.responses import as_responses
from sklearn_mlem.analysis import (
    group_profile,
    layer_profile,
    mds_embedding,
    noise_ceiling,
)
from sklearn_mlem.datasets import make_mlem, read_distances
from sklearn_mlem.exceptions import InputError
from sklearn_mlem.neuro import crossnobis

DATA = make_mlem(30, n_features=3, random_state=0)
X, Y = DATA.features, DATA.responses
SQUARES = pdist(Y) ** 2 - np.quantile(pdist(Y) ** 2, 0.2)
ROOTS = np.sign(SQUARES) * np.sqrt(abs(SQUARES))


def fit(y, target="squared"):
    return MLEMRegressor(alpha=1, target=target).fit(X, y)


def rdms(measure, values=SQUARES):
    return SimpleNamespace(
        dissimilarities=values[None],
        pattern_descriptors={},
        dissimilarity_measure=measure,
    )


@pytest.mark.parametrize(
    "y",
    [
        DistanceMatrix(SQUARES, squared=True),
        DistanceMatrix(SQUARES),  # since some are negative
        rdms("squared euclidean"),
    ],
)
def test_squares_are_not_squared_again(y):
    z = oracle.differences(X) ** 2
    expected, model = oracle.ridge(z, SQUARES), fit(y)
    assert_allclose(model.coef_, expected.coef_)
    assert model.score(X, y) == pytest.approx(expected.score(z, SQUARES))
    roots = DistanceMatrix(ROOTS, squared=False)
    assert_allclose(fit(y, "minmax").coef_, fit(roots, "minmax").coef_)
    assert_allclose(fit(y, "rank").coef_, fit(DistanceMatrix(SQUARES), "rank").coef_)


def test_the_linear_target():
    as_they_are = fit(DistanceMatrix(SQUARES), "linear").coef_
    assert_array_equal(fit(rdms("crossnobis"), "linear").coef_, as_they_are)
    declared = fit(DistanceMatrix(SQUARES, squared=True), "linear").coef_
    assert_allclose(declared, fit(DistanceMatrix(ROOTS), "linear").coef_)
    assert not np.allclose(declared, as_they_are)


def test_squares_stand_for_their_responses_everywhere():
    y = DistanceMatrix(pdist(Y) ** 2, squared=True)
    assert fit(Y).score(X, y) == pytest.approx(fit(y).score(X, Y))
    assert_allclose(fit(y).predict_distances(X), fit(Y).predict_distances(X))
    ours, theirs = (layer_profile(X, r, random_state=0) for r in (y, Y))
    assert_allclose(ours["importance"], theirs["importance"])
    assert_allclose(mds_embedding(y)["stress"], mds_embedding(Y)["stress"], rtol=1e-5)
    words = pd.DataFrame({"word": np.arange(30) % 30})
    model = MLEMRegressor(alpha=0, feature_distances={"word": y}).fit(words, Y)
    assert model.coef_ == pytest.approx([1])


def test_rounding_below_zero_does_not_make_squares():
    distances = pdist(Y)
    distances[0] = -1e-7  # as 1 - r can be, for two copies
    assert not DistanceMatrix(distances).squared
    assert not as_responses(DistanceMatrix(distances)).unbiased


def test_which_distances_are_unbiased():
    far = crossnobis(np.tile(Y, (2, 1)), np.arange(60) % 30, np.arange(60) // 30)
    assert far.condensed().min() > 0
    one_negative = DistanceMatrix(np.r_[-1, pdist(Y)[1:]])
    labelled = [rdms(name, abs(SQUARES)) for name in ("crossnobis", "poisson_cv")]
    for y in far, one_negative, *map(DistanceMatrix, labelled):
        fold = y[2:]
        assert fold.squared
        for copy in fold, DistanceMatrix(fold), pickle.loads(pickle.dumps(fold)):
            responses = as_responses(copy).take(np.arange(5))
            assert responses.unbiased
            assert responses.for_target(squares=True).unbiased
    for y in Y, DistanceMatrix(pdist(Y), squared=True):
        assert not as_responses(y).unbiased
    for y, expected in (far, False), (one_negative, True):
        del y._unbiased  # as a release pickled it
        assert as_responses(pickle.loads(pickle.dumps(y))).unbiased is expected


@pytest.mark.parametrize("measure", ["euclidean", "mahalanobis"])
def test_labels_that_may_mean_either(measure):
    with pytest.raises(InputError, match="squared=True"):
        fit(rdms(measure, pdist(Y) ** 2))
    for squared in False, True:
        y = DistanceMatrix(rdms(measure, pdist(Y) ** (1 + squared)), squared=squared)
        assert_allclose(fit(y).coef_, fit(Y).coef_)


def test_chance_does_not_decide_which_of_several_are_squared():
    some, none = DistanceMatrix(SQUARES), DistanceMatrix(abs(SQUARES))
    with pytest.raises(InputError, match=r"layer 1 have negative.*layer 0 have none"):
        layer_profile(X, [none, some])
    for call in noise_ceiling, partial(group_profile, X):
        with pytest.raises(InputError, match="subject 1 in layer 0 have none"):
            call([some, none])
    for squared in False, True:
        said = DistanceMatrix(none, squared=squared)
        assert noise_ceiling([some, said]).notna().all(axis=None)


def test_the_flag_travels():
    matrix = DistanceMatrix(SQUARES, squared=True)
    for copy in matrix[:5], DistanceMatrix(matrix), pickle.loads(pickle.dumps(matrix)):
        assert copy.squared
    assert not DistanceMatrix(rdms("crossnobis"), squared=False).squared
    for measure in "squared euclidean (ranks)", "correlation", None:
        assert not DistanceMatrix(rdms(measure, abs(SQUARES))).squared
    del matrix.squared, matrix._declared  # as version 0.1 pickled it
    assert pickle.loads(pickle.dumps(matrix)).squared is False
    with pytest.raises(TypeError, match="squared must be True or False"):
        DistanceMatrix(SQUARES, squared="no")


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("diagonal", [0, np.nan])
@pytest.mark.parametrize("empty", [0, np.nan])
def test_one_triangle_is_enough(tmp_path, lower, diagonal, empty):
    square = squareform(pdist(Y[:6]))
    half = np.where(np.tri(6, dtype=bool), empty, square)
    np.fill_diagonal(half, diagonal)
    half = half.T if lower else half
    assert_array_equal(DistanceMatrix(half).to_numpy(), square)
    frame = pd.DataFrame(half, list("abcdef"), list("abcdef"))
    for labels in True, False:
        frame.to_csv(tmp_path / "d.csv", index=labels, header=labels)
        assert_array_equal(read_distances(tmp_path / "d.csv")["d"].to_numpy(), square)


def test_a_triangle_of_similarities_is_refused():
    with pytest.raises(InputError, match="similarity"):
        DistanceMatrix(np.triu(np.corrcoef(Y)))


@pytest.mark.parametrize("offset", [0, 30])
def test_rounding_in_float32(offset):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).normal(offset, size=(60, 100)).astype(np.float32)
    x[1] = x[0]
    rounded = torch.cdist(torch.tensor(x), torch.tensor(x))
    assert rounded.diagonal().max() > 1e-4 * rounded.max()
    assert_allclose(DistanceMatrix(rounded).condensed()[1:], pdist(x)[1:], rtol=1e-3)
    rounded[2, 3] *= 1.2
    with pytest.raises(InputError, match="symmetric"):
        DistanceMatrix(rounded)
