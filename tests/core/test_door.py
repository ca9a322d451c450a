"""What is settled before any model: twins, marks, labels, copies, items and formats."""

import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import pdist
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    MLEMRegressor,
    MLEMRegressorCV,
    PairwiseFeatureTransformer,
)
from sklearn_mlem.analysis import hierarchy_profile, layer_profile
from sklearn_mlem.exceptions import InputError, InputWarning
from sklearn_mlem.metrics import pearson_scorer

X, Y = oracle.make_data(0, ["binary", "levels", "continuous"], 60, 10)
X.columns = ["number", "case", "length"]
ROWS = np.arange(60)
FOLDS = KFold(3, shuffle=True, random_state=0)
ROUTES = {
    "alone": MLEMRegressor(),
    "transformer": make_pipeline(PairwiseFeatureTransformer(), MLEMRegressor()),
    "cloned": make_pipeline(FunctionTransformer(), MLEMRegressor()),
}


def summary(X, y=Y, estimator=None, groups=None, items=None, **params):
    importance = ConditionalPermutationImportance(estimator, random_state=0, **params)
    return importance.fit(X, y, groups, items).summary()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("number", X["number"].map({"l0": "is", "l1": "are"})),
        ("number", 7.0 * (X["number"] == "l0")),
        ("case", X["case"].str.upper()),
        ("length", 3 - 2 * X["length"]),
    ],
    ids=["renamed", "as a number", "levels", "rescaled"],
)
def test_twins_get_nan_and_one_joint_row(name, twin, route):
    found, expected = (
        summary(X.assign(aux=twin), Y, ROUTES[route], cv=3),
        summary(X, cv=3),
    )
    assert found.index.tolist() == [*X, "aux", f"{name} + aux"]
    blank = found.loc[[name, "aux"], ["importance", "weight", "pvalue", "significant"]]
    assert blank.isna().all(axis=None)
    found = found.drop([name, "aux"]).rename({f"{name} + aux": name}).loc[X.columns]
    assert_allclose(found["importance"], expected["importance"], atol=1e-5)
    assert_allclose(found["weight"], expected["weight"], rtol=1e-5)
    assert found["significant"].all()


def test_twins_keep_their_place_in_a_hierarchy():
    y = Y + 9 * (X[["number"]] == "l0").to_numpy()
    found = hierarchy_profile(X.assign(aux=X["number"]), y, depth=2, random_state=0)
    assert_frame_equal(found, hierarchy_profile(X, y, depth=2, random_state=0))
    assert found["feature"][0] == "number"


@pytest.mark.parametrize("route", ROUTES)
def test_a_feature_that_marks_one_stimulus_is_that_stimulus_effect(route):
    y = Y + 9 * (ROWS == 7)[:, None]
    found = summary(X.assign(odd=ROWS == 7), y, ROUTES[route], cv=3)
    assert found.loc["odd", ["importance", "weight"]].isna().all()
    assert found["significant"].fillna(False).tolist() == [True, True, True, False]
    assert_allclose(found["weight"][:3], summary(X, y, cv=3)["weight"])


@pytest.mark.parametrize("n_stimuli", [2, 3, 4])
def test_under_four_stimuli_are_scored_with_the_mean_effect(n_stimuli):
    model, rows = MLEMRegressor().fit(X[10:], Y[10:]), slice(n_stimuli)
    t = pdist(Y[rows]) ** 2
    predicted = (
        model.intercept_ + oracle.differences(X[rows], X[10:]) ** 2 @ model.coef_
    )
    score = model.score(X[rows], Y[rows])
    if n_stimuli == 2:  # a single pair has no variance
        assert np.isnan(score)
        return
    errors = t - predicted
    if n_stimuli == 4:
        t, predicted = (oracle.without_effects(a, t > 0) for a in (t, predicted))
        errors = t - predicted - np.mean(t - predicted)
    assert score == pytest.approx(1 - np.mean(errors**2) / t.var())
    r = np.corrcoef(t, predicted)[0, 1]
    assert pearson_scorer(model, X[rows], Y[rows]) == pytest.approx(r)


@pytest.mark.parametrize("model", [MLEMRegressor, MLEMRegressorCV])
@pytest.mark.parametrize(
    ("params", "y", "expected"),
    [
        ({}, Y[:20], True),
        ({}, Y[:19], False),
        ({}, DistanceMatrix(pdist(Y)), True),
        ({}, DistanceMatrix(pdist(Y) ** 2 - 20, squared=True), False),
        ({"fit_intercept": False}, Y, False),
        ({"stimulus_effects": False}, Y, False),
        ({"stimulus_effects": True}, Y[:19], True),
    ],
)
def test_stimulus_effects_says_what_auto_became(model, params, y, expected):
    fitted = model(**params).fit(X[: len(y)], y)
    assert fitted.stimulus_effects_ is expected
    assert pickle.loads(pickle.dumps(fitted)).stimulus_effects_ is expected


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("n_marked", "mark"), [(5, 1), (20, "x"), (20, True)])
def test_one_value_and_blanks_mark_who_has_it(n_marked, mark, route):
    has = ROWS % (60 // n_marked) == 0
    y, column = Y + 4 * has[:, None], [mark if own else None for own in has]
    found = summary(X.assign(tool=column), y, ROUTES[route])
    assert_frame_equal(found, summary(X.assign(tool=has), y))
    assert found.loc["tool", "importance"] > 0.05


def test_a_mark_is_read_alike_in_new_stimuli():
    model = MLEMRegressor().fit(pd.DataFrame({"tool": [1, None] * 2}), [3, 0, 3, 0])
    blanks = pd.DataFrame({"tool": [np.nan] * 2})
    assert_allclose(model.predict(blanks), 0, atol=1e-5)
    distances = model.predict_distances(pd.DataFrame({"tool": [None, None, 1]}))
    assert_allclose(distances[0], [0, 0, 3], atol=0.01)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("label", "how"), [(60, "sum"), ("Mean", "mean")])
def test_a_last_row_of_totals_is_refused(label, how, route):
    table = pd.DataFrame({"a": ROWS % 2, "b": ROWS % 5 + 1.0})
    table = pd.concat([table, table.agg([how]).set_axis([label])])
    with pytest.raises(InputError, match="holds the totals or the means"):
        summary(table, np.vstack([Y, Y[0] + 1]), ROUTES[route])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", ["item", "run", "Subject_ID"])
def test_whole_numbers_under_the_name_of_a_label_are_levels(name, route):
    codes = X["case"].str[1].astype(int).map({0: 40, 1: 2, 2: 7, 3: 11})
    found = summary(
        X.assign(case=codes).rename(columns={"case": name}), Y, ROUTES[route]
    )
    assert_frame_equal(found.rename({name: "case"}), summary(X))


def test_other_numbers_stay_continuous():
    table = pd.DataFrame(
        {"run": ROWS % 4 / 2, "depth": ROWS % 4, "item": ROWS % 4 * 1.0}
    )
    transformer = PairwiseFeatureTransformer().fit(table)
    assert transformer.is_categorical_.tolist() == [False, False, True]


COPIED = np.append(np.arange(45), np.arange(0, 45, 3))
COPIES = X.iloc[COPIED].reset_index(drop=True)
TEXTS = [f"sentence {k}" for k in COPIED]
ENCODER = FunctionTransformer(lambda texts: Y[[int(t.split()[1]) for t in texts]])
FORMS = {
    "texts": TEXTS,
    "array": Y[COPIED],
    "rounded otherwise": Y[COPIED] + 1e-6 * Y[::-1],
    "lists": Y[COPIED].tolist(),
    "frame": pd.DataFrame(Y[COPIED]),
    "tensor": torch.tensor(Y[COPIED], requires_grad=True),
}


@pytest.mark.parametrize("cv", [3, GroupKFold(3)], ids=["shuffled", "splitter"])
@pytest.mark.parametrize("form", FORMS)
def test_copies_are_groups(form, cv):
    y, params = (
        FORMS[form],
        {"response_transformer": ENCODER if form == "texts" else None},
    )
    mlem = MLEMRegressor(**params)
    for model in (
        MLEMRegressorCV(**params),
        ConditionalPermutationImportance(mlem),
        ConditionalPermutationImportance(make_pipeline(FunctionTransformer(), mlem)),
    ):
        model.set_params(cv=cv, random_state=0)
        found, expected = (
            (model.fit(COPIES, y, groups).cv_scores_, model.predict(X))
            for groups in (None, COPIED)
        )
        assert_allclose(found[0], expected[0])
        assert_allclose(found[1], expected[1])


def test_folds_of_the_user_that_divide_copies_are_warned_of():
    with pytest.warns(InputWarning, match="a copy of a stimulus in its training set"):
        summary(COPIES, Y[COPIED], cv=FOLDS)
    summary(COPIES, Y[COPIED], cv=[(ROWS, ROWS)])


@pytest.mark.parametrize(
    ("features", "y", "expected"),
    [
        (COPIES, Y[COPIED], True),
        (COPIES, {"first": Y, "last": Y[COPIED]}, True),
        (COPIES, {"first": Y[COPIED], "last": Y}, False),
        (X, Y[COPIED], False),  # the features differ
        (COPIES, Y, False),  # each presentation has its own noise
        (COPIES, np.round(100 * Y[COPIED]), False),  # counts
        (COPIES, np.round(100 * Y[COPIED]).astype(int), False),
        (COPIES, Y * (COPIED % 3 > 0)[:, None], False),  # rows of zeros
        (COPIES, Y[COPIED, :2], False),  # too narrow
    ],
)
def test_what_counts_as_a_copy(features, y, expected):
    profile = layer_profile(features, y, random_state=0)
    assert profile.attrs["choices"]["copies_as_groups"] == expected


def test_a_frozen_transformer_is_not_fitted_again():
    pca = PCA(3).fit(Y[:20])
    model = MLEMRegressor(response_transformer=FrozenEstimator(pca))
    expected = MLEMRegressor().fit(X, reduced := pca.transform(Y))
    assert_allclose(model.fit(X, Y).coef_, expected.coef_)
    assert model.score(X, Y) == pytest.approx(expected.score(X, reduced))
    assert_frame_equal(summary(X, Y, model), summary(X, reduced))
    assert pca.n_samples_ == 20


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_items_by_feature_are_cut_into_scikit_learns_folds(form, routing):
    table = X.set_axis(ROWS[::-1] + 100)
    words = pd.Series(ROWS % 10, table.index)
    with config_context(enable_metadata_routing=routing):
        found = cross_validate(
            ConditionalPermutationImportance(random_state=0),
            table,
            Y,
            cv=FOLDS,
            params={"items": form({"number": words})},
            return_estimator=True,
        )
    for fitted, (train, _) in zip(found["estimator"], FOLDS.split(X), strict=True):
        expected = summary(X.iloc[train], Y[train], items={"number": train % 10})
        assert_frame_equal(fitted.summary(), expected)


@pytest.mark.parametrize(
    ("features", "words"), [(X, ROWS % 10), (X.to_numpy(), pd.Series(ROWS % 10))]
)
def test_items_whose_rows_a_fold_cannot_find_are_refused(features, words):
    params = {"params": {"items": {"x0": words}}, "error_score": "raise"}
    with pytest.raises(InputError, match=r"give it pd.DataFrame\(items\)"):
        cross_validate(ConditionalPermutationImportance(), features, Y, **params)


def test_pickles_are_of_format_3():
    fitted = ConditionalPermutationImportance().fit(X, Y, items=ROWS % 10)
    for estimator in (fitted, fitted.estimator_, PairwiseFeatureTransformer()):
        assert estimator.__getstate__()["_format"] == 3
    loaded = pickle.loads(pickle.dumps(fitted))
    assert_frame_equal(loaded.summary(), fitted.summary())
    assert loaded.score(X, Y) == fitted.score(X, Y)


def test_a_stored_jackknife_loads_as_auto():
    state = ConditionalPermutationImportance(test="jackknife").__getstate__()
    loaded = ConditionalPermutationImportance.__new__(ConditionalPermutationImportance)
    loaded.__setstate__(state | {"_format": 2})
    assert loaded.test == "auto"
    assert loaded.fit(X, Y).summary()["significant"].all()
