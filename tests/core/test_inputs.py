"""Every ordinary input gives the plain input's result, or a message."""

import copy

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pytest
import torch
from internals import jackknife_pvalues, paper
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import pdist
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    MLEMRegressor,
    MLEMRegressorCV,
    PairwiseFeatureTransformer,
)
from sklearn_mlem._inputs.tables import as_numpy
from sklearn_mlem.analysis import layer_profile

X, Y = oracle.make_data(kinds=["levels", "binary", "continuous"], missing=0.1)
X.columns = ["word", "plural", "length"]
X["plural"] = X["plural"].map({"l0": False, "l1": True})
X["length"] = X["length"].round()
Y = np.round(Y * 10 + 128)  # counts that every dtype below holds exactly
NAMES = [f"s{k}" for k in range(1, 41)]
FOLDS = KFold(3, shuffle=True, random_state=0)
SEARCH = GridSearchCV(MLEMRegressor(), {"alpha": ["auto"]}, cv=KFold(2))


def analyse(X, y, estimator=None):
    """All the numbers of an analysis, by each way in."""
    result = ConditionalPermutationImportance(estimator, cv=FOLDS).fit(X, y)
    profile = layer_profile(X, {0: y}, estimator=estimator, cv=FOLDS)
    numbers = result.summary().to_numpy(), profile.iloc[:, 2:], result.score(X, y)
    return np.concatenate([np.ravel(part).astype(float) for part in numbers])


def read_only(array):
    array = np.array(array)
    array.flags.writeable = False
    return array


def with_none(table):
    return table.astype(object).where(table.notna(), None)


FEATURE_FORMS = {
    "nullable": lambda X: X.astype(
        {"word": "string", "plural": "boolean", "length": "Int64"}
    ),
    "arrow": lambda X: with_none(X).convert_dtypes(dtype_backend="pyarrow"),
    "pd.NA": lambda X: X.astype(object).where(X.notna(), pd.NA),
    "unused levels": lambda X: X.astype(
        {"word": pd.CategoricalDtype(["zz", "l3", "l2", "l1", "l0"])}
    ),
    "objects": lambda X: X.to_numpy(),
    "read-only": read_only,
    "lists": lambda X: with_none(X).to_numpy().tolist(),
    "tuples": lambda X: tuple(with_none(X).itertuples(index=False)),
    "polars": lambda X: pl.DataFrame(with_none(X).to_dict("list")),
    "mixed levels": lambda X: X.assign(
        word=X["word"].map({"l0": "a", "l1": (1, 2), "l2": "b", "l3": b"c"})
    ),
    "repeated index": lambda X: X.set_axis([0] * 40),
}
RESPONSE_FORMS = {
    "uint8": lambda y: y.astype(np.uint8),
    "int16": lambda y: y.astype(np.int16),
    "float16": lambda y: y.astype(np.float16),
    "big-endian": lambda y: y.astype(">f4"),
    "fortran": np.asfortranarray,
    "objects": lambda y: y.astype(object),
    "read-only": read_only,
    "lists": lambda y: y.tolist(),
    "pandas": lambda y: pd.DataFrame(y).astype("Int64"),
    "polars": pl.DataFrame,
    "half": lambda y: torch.tensor(y).half(),
    "bfloat16": lambda y: torch.tensor(y).bfloat16(),
    "gradients": lambda y: torch.tensor(y, requires_grad=True),
    "rows with gradients": lambda y: list(torch.tensor(y, requires_grad=True)),
}


@pytest.mark.parametrize("estimator", [None, SEARCH], ids=["plain", "search"])
@pytest.mark.parametrize("form", FEATURE_FORMS)
def test_forms_of_features(form, estimator):
    features = FEATURE_FORMS[form](X)
    before = copy.deepcopy(features)
    assert_allclose(analyse(features, Y, estimator), analyse(X, Y), atol=1e-10)
    assert_frame_equal(pd.DataFrame(features), pd.DataFrame(before))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
@pytest.mark.parametrize("form", RESPONSE_FORMS)
def test_forms_of_responses(form, metric):
    y, model = RESPONSE_FORMS[form](Y.copy()), MLEMRegressor(metric=metric)
    assert_allclose(analyse(X, y, model), analyse(X, Y, model), atol=1e-10)
    assert (np.array(as_numpy(y)) == Y).all()


def test_a_tensor_of_features():
    features = X[["length"]].to_numpy()
    tensor = torch.tensor(features, requires_grad=True).half()
    assert_allclose(analyse(tensor, Y), analyse(features, Y))


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
@pytest.mark.parametrize(("mean", "spread"), [(1e4, 1), (0, 1e-13)])
def test_float32_far_from_one_agrees_with_float64_pairs(mean, spread, metric):
    features, y = oracle.make_data()
    y = (mean + spread * y).astype(np.float32)
    model = paper(metric=metric)
    result = ConditionalPermutationImportance(model, cv=FOLDS).fit(features, y)
    z, t = oracle.differences(features) ** 2, pdist(y.astype(float), metric) ** 2
    expected = oracle.ridge(z, t)
    assert_allclose(result.estimator_.coef_, expected.coef_, rtol=1e-8)
    assert result.score(features, y) == pytest.approx(expected.score(z, t), rel=1e-8)
    pvalues = oracle.pvalues(z, t, np.arange(40))
    assert_allclose(jackknife_pvalues(features, y, model), pvalues, rtol=1e-6)


@pytest.mark.parametrize(
    "labelled",
    [
        lambda names: pd.DataFrame(Y, index=names),
        lambda names: DistanceMatrix(pdist(Y), names),
    ],
    ids=["frame", "distances"],
)
def test_labels_in_another_order_are_refused(labelled):
    features = X.set_axis(NAMES)
    assert_allclose(analyse(features, labelled(NAMES)), analyse(X, Y), atol=1e-10)
    y = labelled(sorted(NAMES))
    message = "row 1 is 's2' in X and 's10' in y"
    with pytest.raises(ValueError, match=message):
        MLEMRegressor().fit(features, y)
    with pytest.raises(ValueError, match=message):
        MLEMRegressor().fit(X, Y).score(features, y)
    with pytest.raises(ValueError, match="same names in another order"):
        cross_val_score(MLEMRegressor(), features, y, cv=FOLDS, error_score="raise")


def test_integer_labels_in_another_order_are_noticed_inside_folds():
    shuffled = pd.DataFrame(Y).sample(frac=1, random_state=0)
    with pytest.warns(UserWarning, match="overlap in another order"):
        cross_val_score(MLEMRegressor(), X, shuffled, cv=FOLDS)
    # A filtered table beside fresh responses is in order.
    cross_val_score(MLEMRegressor(), X[2:], pd.DataFrame(Y[2:]), cv=FOLDS)


def test_parallel_responses_have_equal_cosine_distances():
    y = np.outer(Y[:, 0] / 7, [0.3, 1.1, 2.9])
    for target in ("squared", "linear"):
        model = MLEMRegressor(metric="cosine", target=target).fit(X, y)
        assert np.isnan(model.score(X, y))


def test_mahalanobis_over_volts_and_tesla():
    model = MLEMRegressor(metric="mahalanobis")
    expected = model.fit(X, Y).coef_
    assert_allclose(model.fit(X, Y * np.repeat([1e-13, 1e-5], 3)).coef_, expected)


def test_columns_in_another_order_are_aligned():
    model = MLEMRegressor().fit(X, Y)
    assert model.score(X[X.columns[::-1]], Y) == model.score(X, Y)
    with pytest.raises(ValueError, match="length"):
        model.score(X.drop(columns="length"), Y)


def test_levels_that_only_the_test_fold_has_differ_from_each_other():
    model = MLEMRegressor(alpha=0).fit([["a"], ["a"], ["b"], ["b"]], [0, 0, 2, 2])
    distances = model.predict_distances([["a"], ["c"], ["c"], ["d"]])
    assert_allclose(distances[1], [2, 0, 0, 2], atol=1e-7)
    assert_allclose(model.predict([["c"]]), [1])


@pytest.mark.parametrize("value", ["a", 3.3, np.nan, None])
@pytest.mark.parametrize("target", ["squared", "linear"])
def test_a_constant_or_absent_feature_weighs_nothing(value, target):
    analysis = ConditionalPermutationImportance(MLEMRegressor(target=target), cv=FOLDS)
    expected = analysis.fit(X, Y).summary()
    summary = analysis.fit(X.assign(flat=value), Y).summary()
    assert summary.loc["flat", ["importance", "weight", "pvalue"]].isna().all()
    assert analysis.estimator_.coef_[-1] == 0
    assert_frame_equal(summary[:3], expected)


@pytest.mark.parametrize("values", [["a", "b"], [0.1, 0.7]])
def test_a_feature_that_is_constant_inside_a_fold(values):
    features = X.assign(early=np.repeat(values, [5, 35]))
    result = ConditionalPermutationImportance(cv=KFold(4)).fit(features, Y)
    assert result.importances_[-1, 0] == 0
    assert np.isfinite(result.summary().to_numpy(float)).all()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (NAMES, "'odd' is distinct for every stimulus"),
        ([*NAMES[1:], None], "'odd' is distinct for (nearly )?every stimulus"),
        (range(1, 41), "'odd' only counts the rows"),
        ([1, 2, "n/a", 4] * 10, "'odd' mixes numbers with text .*row 2"),
    ],
)
@pytest.mark.parametrize(
    "model",
    [
        MLEMRegressor(),
        make_pipeline(PairwiseFeatureTransformer(), MLEMRegressor()),
        ConditionalPermutationImportance(SEARCH, cv=FOLDS),
    ],
    ids=["alone", "pipeline", "importance"],
)
def test_suspect_columns_are_named(model, column, message):
    with pytest.warns(UserWarning, match=message):
        model.fit(X.assign(odd=column), Y)


def test_groups_or_folds_that_divide_repeated_texts_are_warned_of():
    texts = [f"sentence number {k % 20} of {k % 4}0" for k in range(40)]
    dense = FunctionTransformer(lambda counts: counts.toarray())
    encoder = make_pipeline(HashingVectorizer(n_features=16), dense)
    mlem = MLEMRegressor(response_transformer=encoder)
    cloned = make_pipeline(FunctionTransformer(), mlem)
    for model in (
        ConditionalPermutationImportance(mlem, cv=3),
        ConditionalPermutationImportance(cloned, cv=3),
        MLEMRegressorCV(response_transformer=encoder, cv=3),
    ):
        with pytest.warns(UserWarning, match="Repeated texts.*groups") as caught:
            model.fit(X, texts, groups=np.arange(40) // 2)
        assert sum("Repeated" in str(w.message) for w in caught) == 1
        model.fit(X, texts, groups=texts)
    with pytest.warns(UserWarning, match="Repeated texts.*groups"):
        cross_val_score(mlem, X, texts, cv=FOLDS)
    cross_val_score(mlem, X, texts, cv=GroupKFold(3), groups=texts)


@pytest.mark.parametrize("target", ["squared", "linear", "rank", "minmax"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_identical_rows_give_neither_nan_nor_a_warning(metric, target):
    features, y = pd.concat([X, X]), np.tile(Y / 7, (2, 1))
    model = MLEMRegressor(metric=metric, target=target)
    assert np.isfinite(analyse(features, y, model)).all()


def replace(row, value):
    y = Y.copy()
    y[row] = value
    return y


@pytest.mark.parametrize(
    ("features", "y", "metric", "message"),
    [
        (X, Y[1:], "euclidean", "40 and 39 stimuli"),
        (X, replace((7, 2), np.nan), "euclidean", "NaN in row 7"),
        (X, replace((7, 2), -np.inf), "euclidean", "infinity in row 7"),
        (X, np.ones_like(Y), "euclidean", "constant"),
        (X, replace(33, 0), "cosine", "Row 33 of y is all zeros"),
        (X, replace(33, 4), "correlation", "Row 33 of y is constant"),
        (X, Y[:, :, None], "euclidean", "layer_profile"),
        (X, Y, "precomputed", "DistanceMatrix"),
        (X, Y, "nope", "'nope'"),
        (X, NAMES, "euclidean", "response_transformer=extractor"),
        (NAMES, Y, "euclidean", "response_transformer=extractor"),
        (X.assign(length=np.inf), Y, "euclidean", "'length' contains infinity"),
        (X.set_axis(list("aab"), axis=1), Y, "euclidean", "two columns named 'a'"),
        (X.assign(day=pd.Timestamp(0)), Y, "euclidean", "'day' has datetime"),
        (X[:3], Y[:3], "euclidean", "at least 4 stimuli"),
    ],
)
def test_bad_data_is_named(features, y, metric, message):
    model = MLEMRegressor(metric=metric)
    for estimator in (model, ConditionalPermutationImportance(model)):
        with pytest.raises(ValueError, match=message):
            estimator.fit(features, y)


def test_four_stimuli_fit_but_do_not_fill_folds():
    model = MLEMRegressor().fit(X[:4], Y[:4])
    assert model.predict(X[:1]).shape == (1, 6)
    assert model.predict_distances(X[:1]).tolist() == [[0]]
    with pytest.raises(ValueError, match="at least 6 stimuli"):
        MLEMRegressorCV().fit(X[:5], Y[:5])


def test_activations_as_features_show_both_right_forms():
    activations = np.random.default_rng(0).normal(size=(40, 768))
    forms = r"fit\(features, extractor.*response_transformer=extractor"
    with pytest.raises(ValueError, match=forms):
        MLEMRegressor().fit(activations, X)
    with pytest.warns(UserWarning, match=forms):
        MLEMRegressor().fit(activations[:, :128], Y)
