"""The default model against explicit pairs, on every route, and its invariances."""

import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import default_splits
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Bunch

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    MLEMRegressor,
    MLEMRegressorCV,
    PairwiseFeatureTransformer,
    analysis,
)
from sklearn_mlem._pairs import stacks
from sklearn_mlem.analysis import searchlight
from sklearn_mlem.exceptions import InputError

N = 72
ROWS = np.arange(N)
RUNS, WORDS = ROWS // 12, ROWS % 12
VECTORS = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)), [*"abcdefghijkl"])


def folds(groups=None, n_splits=3, n_stimuli=N):
    splitter = KFold if groups is None else GroupKFold
    splitter = splitter(n_splits, shuffle=True, random_state=0)
    return list(splitter.split(np.arange(n_stimuli), groups=groups))


def assert_explicit(result, expected):
    assert_allclose(result.cv_scores_, expected.scores, rtol=0, atol=1e-8)
    assert_allclose(result.importances_, expected.importances, rtol=0, atol=1e-8)


def data(missing=0.0, n_stimuli=N):
    return oracle.make_data(
        0, ["binary", "levels", "continuous"], n_stimuli, 4, missing
    )


def responses(X, *labels):
    """Responses to every feature, and to each of the `labels`."""
    rng = np.random.default_rng(1)
    columns = [oracle.columns_of(column) for _, column in X.items()]
    columns = np.hstack([*columns, *(np.eye(own.max() + 1)[own] for own in labels)])
    return columns @ rng.normal(size=(columns.shape[1], 4)) + rng.normal(size=(N, 4))


def case(name):
    """Data to which one rule applies, with the package's settings and the oracle."""
    rng, (X, y) = np.random.default_rng(2), data(0.1 * (name == "missing"))
    model, given, rules, cv = {}, {}, {}, None
    if name == "groups":
        given = rules = {"groups": ROWS // 3}
    elif name == "balanced runs":
        X = pd.DataFrame(
            {"a": WORDS < 5, "b": (WORDS % 3).astype(str), "c": WORDS**0.5}
        )
        y, given = responses(X, RUNS), {"groups": RUNS}
        rules = given
    elif name == "items":
        X["frequency"] = rng.normal(size=12)[WORDS]
        y, given = responses(X[["frequency"]], WORDS) + y, {"items": WORDS}
        rules = {"items": [WORDS]}
    elif name == "rare level":
        X["rare"] = np.isin(ROWS, [3, 30, 31, 70])
        y, rules = y + 3 * X[["rare"]].to_numpy(), {"once": True}
    elif name == "rare level, repeated":
        X["rare"] = np.where(np.isin(ROWS, [3, 30, 31, 70]), "yes", "no")
        y, rules, cv = (
            y + 3 * (X[["rare"]] == "yes").to_numpy(),
            {"once": True},
            "default",
        )
    elif name == "few groups":
        X["kind"], given = RUNS % 2 == 0, {"groups": RUNS}
        rules = given | {"once": True}
    elif name == "vectors":
        X["word"] = VECTORS.index[rng.permutation(WORDS)].where(ROWS % 11 > 0)
        y = y + 2 * oracle.columns_of(X["word"], VECTORS) @ rng.normal(size=(3, 4))
        model = {"feature_vectors": {"word": VECTORS}}
        rules = {"vectors": {"word": VECTORS}}
    elif name == "few stimuli":
        X, y, cv = X[["binary0", "levels1"]][:18], y[:18], "default"
    elif name == "no intercept":
        model, rules, cv = {"fit_intercept": False}, {"fit_intercept": False}, "default"
    splits = folds(given.get("groups"))
    if cv:
        splits, rules = default_splits(X), rules | {"repeated": True}
    params = {"estimator": MLEMRegressor(**model), "cv": None if cv else splits}
    return Bunch(
        X=X,
        y=y,
        given=given,
        params=params | {"random_state": 0},
        explicit=lambda y, **more: oracle.analysis(X, y, splits, **rules | more),
    )


CASES = [
    "plain",
    "missing",
    "groups",
    "balanced runs",
    "items",
    "rare level",
    "rare level, repeated",
    "few groups",
    "vectors",
    "few stimuli",
    "no intercept",
]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("route", ["array", "matrix", "search", "imputer"])
def test_one_layer_equals_explicit_pairs(route, name):
    own = case(name)
    y, params = DistanceMatrix(pdist(own.y)) if route == "matrix" else own.y, own.params
    if route == "search":
        cv = GroupKFold(2) if "groups" in own.given else KFold(2)
        search = GridSearchCV(params["estimator"], {"alpha": ["auto"]}, cv=cv)
        params |= {"estimator": search}
    elif route == "imputer":
        params |= {"imputer": LinearRegression()}
    result = ConditionalPermutationImportance(**params).fit(own.X, y, **own.given)
    rules = {"once": True} if route == "imputer" else {}
    assert_explicit(result, own.explicit(own.y, **rules))


@pytest.mark.parametrize("name", CASES)
def test_spheres_that_are_summed_by_units_equal_listed_ones(name, monkeypatch):
    own, members = case(name), np.triu(np.ones((4, 4)))
    listed = searchlight(own.X, own.y, members, **own.params, **own.given)
    monkeypatch.setattr(stacks, "ADDED_STIMULI", range(1000))
    monkeypatch.setattr(stacks.Stack, "sums", None)
    added = searchlight(own.X, own.y, members, **own.params, **own.given)
    pd.testing.assert_frame_equal(added, listed, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_batches_spheres_and_units_equal_explicit_pairs(name):
    own = case(name)
    members = np.vstack([np.eye(4, dtype=bool), np.ones(4, dtype=bool)])
    layers = {k: own.y[:, units] for k, units in enumerate(members)}
    expected = [own.explicit(y) for y in layers.values()]
    scores = np.array([found.scores.mean() for found in expected])
    importances = np.array([found.importances.mean(axis=1) for found in expected])

    given = own.params | own.given
    batch = analysis.layer_profile(own.X, layers, **given)
    assert_allclose(batch["importance"], importances.ravel(), atol=1e-8)
    assert_allclose(batch["score"], scores.repeat(own.X.shape[1]), atol=1e-8)
    spheres = analysis.searchlight(own.X, own.y, members, **given)
    assert_frame_equal(spheres, batch, rtol=1e-7, atol=1e-9)
    assert spheres.attrs == batch.attrs
    units = analysis.unit_profile(own.X, own.y, **given)
    assert_allclose(units[own.X.columns], importances[:4], atol=1e-8)
    assert_allclose(units["score"], scores[:4], atol=1e-8)
    curve = analysis.top_units_curve(own.X, own.y, ranking="all", **given)
    assert_allclose(curve["score"][[0, 3]], [scores[:4].max(), scores[4]], atol=1e-8)


@pytest.mark.parametrize("name", CASES)
def test_drawn_permutations_approach_explicit_pairs(name):
    own = case(name)
    drawn = ConditionalPermutationImportance(n_permutations=200, **own.params)
    drawn.fit(own.X, own.y, **own.given)
    expected = own.explicit(own.y).importances.mean(axis=1)
    assert_allclose(drawn.importances_mean_, expected, atol=0.01)


@pytest.mark.parametrize("name", CASES)
def test_the_choices_are_recorded(name):
    own = case(name)
    profile = analysis.layer_profile(own.X, own.y, **own.params, **own.given)
    choices = profile.attrs["choices"]
    assert choices["stimulus_effects"] == (name not in ("few stimuli", "no intercept"))
    assert choices["group_means_subtracted"] == (name == "balanced runs")
    assert choices["effects_removed_once"] == name.startswith(("rare", "few groups"))
    assert not choices["copies_as_groups"]


@settings(max_examples=15)
@given(oracle.seeds, oracle.kinds, oracle.missing_rates, st.booleans(), st.booleans())
def test_any_features_equal_explicit_pairs(seed, kinds, missing, conditional, grouped):
    X, y = oracle.make_data(seed, kinds, 100, missing=missing)
    groups = np.arange(100) % 23 if grouped else None
    splits = folds(groups, n_stimuli=100)
    result = ConditionalPermutationImportance(cv=splits, conditional=conditional)
    expected = oracle.analysis(X, y, splits, groups=groups, conditional=conditional)
    assert_explicit(result.fit(X, y, groups), expected)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_each_member_of_a_feature_group_is_predicted_from_the_rest(missing):
    X, y = oracle.make_data(0, ["binary", "levels", "levels", "skewed"], N, 4, missing)
    groups = {"both": ["skewed3", "binary0"]}
    result = ConditionalPermutationImportance(cv=folds(), feature_groups=groups)
    expected = oracle.analysis(X, y, folds(), sets=[[0, 3], [1], [2]])
    assert_explicit(result.fit(X, y), expected)


def test_a_partly_missing_feature_is_predicted_from_a_single_other():
    X, y = data()
    X = X[["binary0"]].assign(copy=(X["binary0"] == "l0") ^ (ROWS % 7 == 0))
    X["copy"] = X["copy"].astype(object).where(ROWS % 4 > 0)
    result = ConditionalPermutationImportance(cv=folds()).fit(X, y)
    assert_explicit(result, oracle.analysis(X, y, folds()))


def test_a_finer_feature_is_a_term_and_predicts_nothing():
    X, y = data()
    X["category"], X["house"] = (ROWS % 6).astype(str), ROWS % 6 == 0
    y = y + responses(X[["category", "house"]])
    result = ConditionalPermutationImportance(cv=folds()).fit(X, y)
    assert_explicit(result, oracle.analysis(X, y, folds()))


@pytest.mark.parametrize("name", ["plain", "vectors"])
@pytest.mark.parametrize("effects", [False, True])
def test_a_number_for_alpha_is_in_the_training_sets_units(effects, name):
    own, paper = case(name), {"alpha": 30, "stimulus_effects": effects}
    model = own.params["estimator"].set_params(**paper)
    vectors = model.feature_vectors
    expected = oracle.analysis(own.X, own.y, folds(), vectors=vectors, **paper)
    for estimator in (model, make_pipeline(FunctionTransformer(), model)):
        result = ConditionalPermutationImportance(estimator, cv=folds())
        assert_explicit(result.fit(own.X, own.y), expected)


def test_folds_too_small_for_their_own_effects_lose_those_of_all_stimuli():
    X, y = data()
    splits = folds(n_splits=24)
    result = ConditionalPermutationImportance(cv=splits).fit(X, y)
    assert_explicit(result, oracle.analysis(X, y, splits, once=True))


def test_the_choice_of_alpha_adds_up_its_folds():
    X, y = data()
    model = MLEMRegressorCV([0.1, 300], cv=folds()).fit(X, y)
    expected = [oracle.analysis(X, y, folds(), alpha=a).scores for a in (0.1, 300)]
    assert_allclose(model.cv_scores_, expected, atol=1e-8)


@given(oracle.seeds, oracle.kinds, oracle.missing_rates, st.sampled_from([19, 20, 40]))
def test_the_default_fit_equals_explicit_pairs(seed, kinds, missing, n_stimuli):
    X, y = oracle.make_data(seed, kinds, n_stimuli, missing=missing)
    z, t = oracle.differences(X) ** 2, pdist(y) ** 2
    if n_stimuli >= 20:
        z, t = (oracle.without_effects(a, np.ones(len(t), bool)) for a in (z, t))
    expected, model = oracle.ridge(z, t, "auto"), MLEMRegressor().fit(X, y)
    assert model.stimulus_effects_ == (n_stimuli >= 20)
    assert_allclose(model.coef_, expected.coef_, atol=1e-8 * t.mean())
    assert model.intercept_ == pytest.approx(expected.intercept_, abs=1e-8 * t.mean())
    assert model.score(X, y) == pytest.approx(expected.score(z, t), abs=1e-8)


@pytest.mark.parametrize("matrix", [False, True])
def test_a_fit_and_a_score_ignore_the_means_of_balanced_groups(matrix):
    own = case("balanced runs")
    centred = own.y - pd.DataFrame(own.y).groupby(RUNS).transform("mean").to_numpy()
    kept = oracle.between(RUNS)
    z, t = oracle.differences(own.X) ** 2, pdist(centred) ** 2
    z, t = (oracle.without_effects(values, kept) for values in (z, t))
    expected = oracle.ridge(z, t, "auto")
    y = own.y + 50 * RUNS[:, None]
    y = DistanceMatrix(pdist(y)) if matrix else y
    model = MLEMRegressor().fit(own.X, y, RUNS)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-8)
    assert model.score(own.X, y, groups=RUNS) == pytest.approx(expected.score(z, t))


def test_means_that_a_metric_cannot_subtract_are_not_said_to_be():
    own, model = case("balanced runs"), MLEMRegressor(metric="cityblock")
    profile = analysis.layer_profile(own.X, own.y, groups=RUNS, estimator=model)
    assert not profile.attrs["choices"]["group_means_subtracted"]


def test_runs_that_a_table_of_distances_tells_apart_keep_their_means():
    # Each stimulus has its own label, whose one-hot columns the runs hardly explain.
    rng, runs = np.random.default_rng(0), np.arange(300) // 50
    points = 3 * rng.normal(size=(6, 2))[runs] + rng.normal(size=(300, 2))
    model = MLEMRegressor(feature_distances={0: DistanceMatrix(pdist(points))})
    y = points + 0.1 * rng.normal(size=(300, 2))
    X = np.arange(300)[:, None]
    assert model.fit(X, y, runs).coef_ == pytest.approx([1], abs=0.02)


def test_each_distinct_set_of_items_is_one_term():
    X, y = data()
    nouns = np.random.default_rng(0).permutation(N) % 9
    y = y + responses(X[["binary0"]], WORDS, nouns)
    items = {
        "binary0": WORDS,
        "levels1": [f"w{k}" for k in -WORDS],
        "continuous2": nouns,
    }
    result = ConditionalPermutationImportance(cv=folds()).fit(X, y, items=items)
    assert_explicit(result, oracle.analysis(X, y, folds(), items=[WORDS, nouns]))
    assert result.estimator_.coef_.shape == (3,)
    assert np.isfinite(result.score(X, y))


@pytest.mark.parametrize("kind", ["levels", "a number of two values", "groups"])
def test_items_that_the_model_has_already_add_no_term(kind):
    X, y = data()
    X["binary0"], groups = 1.0 * (X["binary0"] == "l0"), None
    items = X["levels1"] if kind == "levels" else X["binary0"]
    if kind == "groups":
        groups, items = ROWS // 4, ROWS // 2
    importance = ConditionalPermutationImportance(cv=folds(groups))
    expected = importance.fit(X, y, groups).importances_
    assert_allclose(importance.fit(X, y, groups, items).importances_, expected)


def test_rsa_scores_give_every_method_the_term_of_items():
    own = case("items")
    found = analysis.rsa_scores(own.X, own.y, items=WORDS, **own.params)
    words = own.X.assign(word=WORDS.astype(str))
    assert_frame_equal(found, analysis.rsa_scores(words, own.y, **own.params))


def with_vectors(vectors=VECTORS, **params):
    return MLEMRegressor(feature_vectors={"word": vectors}, **params)


@pytest.mark.parametrize("width", [1, 3, 40])
def test_vectors_fit_score_and_predict(width):
    own, train, test = case("vectors"), ROWS[:50], ROWS[50:]
    vectors = pd.DataFrame(
        np.random.default_rng(0).normal(size=(12, width)), VECTORS.index
    )
    X, y = own.X[["word"]], own.y
    model = with_vectors(1e3 * vectors + 5, stimulus_effects=False).fit(X[:50], y[:50])
    points = vectors.reindex(X["word"]).to_numpy()
    points = points / np.sqrt(np.nanmean(pdist(points[train]) ** 2))
    z_train, z = (oracle.squared_distances(points[r])[:, None] for r in (train, test))
    expected = oracle.ridge(z_train, pdist(y[train]) ** 2, "auto")
    assert_allclose(
        [*model.coef_, model.intercept_], [*expected.coef_, expected.intercept_]
    )

    centred = np.nan_to_num(points - np.nanmean(points[train], axis=0))
    ridge = Ridge(expected.intercept_ / (2 * expected.coef_[0]))
    ridge.fit(centred[train], y[train])
    for fitted in (model, pickle.loads(pickle.dumps(model))):
        score = expected.score(z, pdist(y[test]) ** 2)
        assert fitted.score(X[50:], y[test]) == pytest.approx(score, abs=1e-8)
        distances = squareform(fitted.predict_distances(X[50:]))
        assert_allclose(distances**2, expected.predict(z))
        assert_allclose(fitted.predict(X[50:]), ridge.predict(centred[test]), atol=1e-8)


@pytest.mark.parametrize("interactions", [False, True])
def test_vectors_and_their_table_of_distances_are_one_feature(interactions):
    own = case("vectors")
    X = own.X[["binary0", "levels1", "word"]]
    table = {"word": DistanceMatrix(pdist(VECTORS), VECTORS.index)}
    models = with_vectors(), MLEMRegressor(feature_distances=table)
    first, second = (
        ConditionalPermutationImportance(
            model.set_params(interactions=interactions), cv=folds()
        ).fit(X, own.y)
        for model in models
    )
    # The table's twelve labels also predict the other features, as levels.
    tolerance = 1e-4 if interactions else 1e-8
    assert_allclose(first.cv_scores_, second.cv_scores_, atol=tolerance)
    assert_allclose(first.importances_[2], second.importances_[2], atol=tolerance)


def test_vectors_of_numbers_are_found_behind_a_transformer():
    X, y = data()
    X["word"], vectors = 10 * WORDS + 3, VECTORS.set_axis(10 * np.arange(12) + 3)
    y = y + VECTORS.to_numpy()[WORDS, :1]
    pipeline = make_pipeline(PairwiseFeatureTransformer(), with_vectors(vectors))
    assert_allclose(pipeline.fit(X, y)[-1].coef_, with_vectors(vectors).fit(X, y).coef_)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"feature_vectors": {"word": VECTORS[1:]}}, "'a' in row .* not a label"),
        ({"feature_vectors": {"word": pd.concat([VECTORS] * 2)}}, "two rows for 'a'"),
        ({"feature_vectors": {"word": VECTORS.reset_index()}}, "must hold numbers"),
        ({"feature_vectors": {"word": VECTORS.mask(VECTORS > 1)}}, "NaN or infinity"),
        ({"feature_vectors": {"verb": VECTORS}}, "unknown column 'verb'"),
        (
            {
                "feature_vectors": {"word": VECTORS},
                "feature_distances": {3: DistanceMatrix(pdist(VECTORS), VECTORS.index)},
            },
            "'word' is in both",
        ),
    ],
)
def test_bad_vectors_are_named(params, message):
    own = case("vectors")
    with pytest.raises(InputError, match=message):
        MLEMRegressor(**params).fit(own.X, own.y)
    with pytest.raises(TypeError, match="must map a column"):
        MLEMRegressor(feature_vectors=VECTORS).fit(own.X, own.y)


MEASURES = ["importance", "std", "score", "ci_low", "ci_high"]


def profile(own, X=None, y=None, **params):
    X, y = own.X if X is None else X, own.y if y is None else y
    return analysis.layer_profile(
        X, y, confidence=0.9, **own.params | own.given | params
    )


@pytest.mark.parametrize("name", ["missing", "balanced runs", "items", "rare level"])
def test_row_order_changes_no_measure(name):
    own, order = case(name), np.random.default_rng(0).permutation(N)
    given = {key: labels[order] for key, labels in own.given.items()}
    cv = [tuple(order.argsort()[rows] for rows in split) for split in own.params["cv"]]
    X = own.X.iloc[order].reset_index(drop=True)
    found = profile(own, X, own.y[order], cv=cv, **given)
    assert_allclose(found[MEASURES], profile(own)[MEASURES], atol=1e-8)


@pytest.mark.parametrize("name", [name for name in CASES if name != "vectors"])
@pytest.mark.parametrize("unit", [1e-13, 1e9])
def test_level_names_and_units_change_nothing(unit, name):
    own = case(name)
    X = own.X.map(lambda v: f"{-ord(v[-1]) % 7}{v}" if isinstance(v, str) else v)
    for column in own.X.select_dtypes(float):
        X[column] = (3 - X[column]) / unit
    found = profile(own, X, unit * own.y)
    found["weight"] /= unit**2
    assert_frame_equal(found, profile(own), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@pytest.mark.parametrize("parameter", ["feature_distances", "feature_vectors"])
def test_the_units_of_a_features_table_change_nothing(parameter, unit):
    own = case("vectors")

    def measured(vectors):
        if parameter == "feature_distances":
            vectors = DistanceMatrix(pdist(vectors), vectors.index)
        model = MLEMRegressor(**{parameter: {"word": vectors}})
        return profile(own, estimator=model).drop(columns="weight")

    assert_frame_equal(
        measured(unit * VECTORS), measured(VECTORS), rtol=1e-6, atol=1e-8
    )


@pytest.mark.parametrize("name", CASES)
def test_a_constant_column_changes_nothing_else(name):
    own = case(name)
    X = own.X.assign(number=2.5, absent=np.nan)
    X.insert(0, "text", "same")
    found = profile(own, X).set_index("feature")
    added = found.loc[["text", "number", "absent"]]
    assert (
        added[["importance", "weight", "pvalue", "significant"]].isna().all(axis=None)
    )
    expected = profile(own).set_index("feature")
    assert_frame_equal(found.drop(added.index), expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", ["balanced runs", "items", "rare level, repeated"])
def test_n_jobs_changes_nothing(name):
    own = case(name)
    layers = {k: own.y[:, k:] for k in range(3)}
    one, two = (profile(own, y=layers, n_jobs=n_jobs) for n_jobs in (None, 2))
    assert_frame_equal(one, two, check_exact=True)
    cloned = make_pipeline(FunctionTransformer(), MLEMRegressor())
    one, two = (
        ConditionalPermutationImportance(
            **own.params | {"estimator": cloned, "n_jobs": n_jobs}
        ).fit(own.X, own.y, **own.given)
        for n_jobs in (None, 2)
    )
    assert_array_equal(one.importances_, two.importances_)
