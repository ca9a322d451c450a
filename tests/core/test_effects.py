"""Groups, masks, stimulus effects and pooled folds, against explicit pairs."""

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from internals import default_splits, jackknife_pvalues, paper
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist, squareform
from sklearn import config_context
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    MLEMRegressor,
    MLEMRegressorCV,
    PairwiseFeatureTransformer,
    analysis,
    metrics,
)
from sklearn_mlem._pairs import blocks, grouped
from sklearn_mlem._pairs.design import Mask
from sklearn_mlem._pairs.effects import solve_effects
from sklearn_mlem.exceptions import InputError

N = 40
GROUPS = {
    "none": None,
    "pairs": np.arange(N) // 2,
    "uneven": np.random.default_rng(0).choice(9, N, p=np.arange(1, 10) / 45),
    "two": np.arange(N) // 25,
    "half": np.maximum(np.arange(N), N // 2 - 1),
}
EFFECTS = MLEMRegressor(stimulus_effects=True)
FOLDS = KFold(2, shuffle=True, random_state=0)


def kept_pairs(groups, n_stimuli=N):
    return oracle.between(np.arange(n_stimuli) if groups is None else groups)


def explicit(z, t, kept, effects, weights=None):
    if not effects:
        return z[kept], t[kept]
    return (oracle.without_effects(values, kept, weights) for values in (z, t))


@settings(max_examples=60)
@given(
    oracle.seeds,
    oracle.kinds,
    oracle.missing_rates,
    st.sampled_from(list(GROUPS)),
    st.sampled_from(["closed", "cityblock", "rank", "minmax", "masked"]),
    st.booleans(),
)
def test_fit_and_score_match_explicit_pairs(seed, kinds, missing, name, route, effects):
    X, y = oracle.make_data(seed, kinds, missing=missing)
    rng, groups = np.random.default_rng(seed), GROUPS[name]
    assume(groups is None or not oracle.is_balanced(X, groups, {}))
    kept = kept_pairs(groups)
    metric = "cityblock" if route == "cityblock" else "euclidean"
    target = route if route in ("rank", "minmax") else "squared"
    distances = pdist(y, metric)
    if route == "masked":
        known = rng.random(len(kept)) < 0.6
        kept, y = kept & known, DistanceMatrix(np.where(known, distances, np.nan))
    z, t = (
        oracle.differences(X) ** 2,
        oracle.targets(distances, target, distances[kept]),
    )
    expected = oracle.ridge(*explicit(z, t, kept, effects))

    model = paper(metric=metric, target=target, stimulus_effects=effects)
    model.fit(X, y, groups)
    assert_allclose(model.coef_, expected.coef_, atol=1e-8 * t.mean())
    assert model.intercept_ == pytest.approx(expected.intercept_, rel=1e-8)
    for w in (None, rng.random(N) * (rng.random(N) < 0.9)):
        weights = w if w is None else squareform(np.outer(w, w), checks=False)[kept]
        terms, target = explicit(z, t, kept, effects, weights)
        errors = target - expected.predict(terms)
        errors -= np.average(errors, 0, weights) * effects
        score = r2_score(target, target - errors, sample_weight=weights)
        assert model.score(X, y, w, groups) == pytest.approx(score, abs=1e-8)


@pytest.mark.parametrize("name", ["none", "pairs", "uneven"])
def test_importances_with_effects_match_brute_force(name):
    # The folds cut through the groups, as a user's splitter may.
    X, y = oracle.make_data(kinds=["binary", "levels", "continuous"], missing=0.1)
    groups, splits = GROUPS[name], list(FOLDS.split(X))
    result = ConditionalPermutationImportance(EFFECTS, cv=splits)
    result.fit(X, y, groups)

    def centred(rows, f):
        z = oracle.differences(X.iloc[rows], X) ** 2
        z = oracle.with_predictions(z, X, [f], rows)
        kept = kept_pairs(None if groups is None else groups[rows], len(rows))
        return explicit(z, pdist(y[rows]) ** 2, kept, True)

    for f in range(3):
        importances, scores, targets = [], [], []
        for train, test in splits:
            (z_train, t_train), (z, t) = centred(train, f), centred(test, f)
            model = oracle.ridge(z_train[:, :3], t_train, "auto")
            importances.append(oracle.importance(model, z_train, z, t, [f]))
            scores.append(1 - np.var(t - model.predict(z[:, :3])) / t.var())
            targets.append(t)
        expected = oracle.weighed([importances, scores], targets)
        assert_allclose(
            [result.importances_[f], result.cv_scores_], expected, atol=1e-8
        )


@pytest.mark.parametrize("matrix", [False, True])
@pytest.mark.parametrize("name", ["none", "pairs", "uneven"])
def test_the_jackknife_with_effects_leaves_out_centred_pairs(name, matrix):
    X, y = oracle.make_data(kinds=["binary", "levels", "continuous"], missing=0.1)
    groups = GROUPS[name]
    z, t, kept = oracle.differences(X) ** 2, pdist(y) ** 2, kept_pairs(groups)
    z[kept], t[kept] = explicit(z, t, kept, True)
    expected = oracle.pvalues(z, t, np.arange(N) if groups is None else groups)
    y = DistanceMatrix(pdist(y)) if matrix else y
    found = jackknife_pvalues(X, y, groups=groups, effects=True)
    assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("effects", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1), (4, 1), (4, 7)])
def test_large_and_small_groups_take_any_route(sizes, effects, monkeypatch):
    X, y = oracle.make_data(missing=0.1, n_units=3)
    model, groups = MLEMRegressor(stimulus_effects=effects), GROUPS["uneven"]
    given = {"estimator": model, "groups": groups, "cv": 2, "random_state": 0}

    def profile(y):
        return analysis.layer_profile(X, y, confidence=0.9, **given)

    expected, units = (
        profile(DistanceMatrix(pdist(y))),
        analysis.unit_profile(X, y, **given),
    )
    monkeypatch.setattr(grouped, "MAX_LISTED_STIMULI", sizes[0])
    monkeypatch.setattr(grouped, "PACKED_STIMULI", sizes[1])
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 200)
    pd.testing.assert_frame_equal(profile(y), expected, rtol=1e-7)
    pd.testing.assert_frame_equal(analysis.unit_profile(X, y, **given), units)


@pytest.mark.parametrize(
    ("effects", "name", "cv"),
    [
        (True, "none", 2),
        (True, "pairs", 2),
        (False, "uneven", 2),
        (False, "none", "pooled"),
    ],
)
def test_unit_models_are_one_mlem_each(effects, name, cv):
    X, y = oracle.make_data(kinds=["binary", "continuous"], n_units=2)
    model = MLEMRegressor(stimulus_effects=effects)
    given = {"estimator": model, "groups": GROUPS[name], "cv": cv, "random_state": 0}
    units = analysis.unit_profile(X, y, **given)
    each = analysis.layer_profile(X, {0: y[:, 0], 1: y[:, 1], 2: y}, **given)
    assert_allclose(
        units[X.columns].to_numpy().ravel(), each["importance"][:4], atol=1e-9
    )
    curve = analysis.top_units_curve(X, y, ranking="all", **given)
    assert_allclose(curve["score"], [each["score"][:4].max(), each["score"][4]])


def test_correlations_with_effects_are_those_of_centred_pairs():
    X, y = oracle.make_data(kinds=["binary", "continuous"], missing=0.1)
    groups = GROUPS["pairs"]
    z, t = explicit(oracle.differences(X) ** 2, pdist(y) ** 2, kept_pairs(groups), True)
    model = MLEMRegressor(stimulus_effects=True).fit(X, y, groups)
    whole = {"estimator": EFFECTS, "groups": groups, "cv": [(np.arange(N),) * 2]}
    for name, correlate in (("pearson", stats.pearsonr), ("spearman", stats.spearmanr)):
        score = getattr(metrics, f"{name}_scorer")(model, X, y, groups)
        assert score == pytest.approx(correlate(z @ model.coef_, t)[0], abs=1e-6)
        table = analysis.rsa_profile(X, y, correlation=name, **whole)
        assert table["correlation"][1] == pytest.approx(correlate(z[:, 1], t)[0])
    delta = oracle.without_effects(oracle.differences(X), kept_pairs(None))
    table = analysis.feature_correlations(X, estimator=EFFECTS)
    assert_allclose(table, np.corrcoef(delta.T))


@pytest.mark.parametrize("scoring", [None, metrics.pearson_scorer])
def test_a_search_fits_and_scores_between_groups(scoring):
    X, y = oracle.make_data()
    groups, cv = GROUPS["pairs"], GroupKFold(2)
    pipeline = make_pipeline(PairwiseFeatureTransformer(), paper())
    search = GridSearchCV(
        pipeline, {"mlemregressor__alpha": [1]}, scoring=scoring, cv=cv
    )
    found = ConditionalPermutationImportance(search, cv=2).fit(X, y, groups).estimator_
    expected = []
    for split in cv.split(X, groups=groups):
        model, _, z, t = oracle.held_out(X, y, *split, groups)
        r = stats.pearsonr(model.predict(z), t)[0]
        expected.append(r if scoring else model.score(z, t))
    assert found.best_score_ == pytest.approx(np.mean(expected))
    assert_allclose(found.best_estimator_[-1].coef_, paper().fit(X, y, groups).coef_)
    with config_context(enable_metadata_routing=True):
        params = {"cv": cv, "scoring": scoring, "params": {"groups": groups}}
        assert_allclose(cross_val_score(pipeline, X, y, **params), expected)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_pooled_folds_add_up_sums_around_the_training_means(fit_intercept):
    X, y = oracle.make_data(kinds=["binary", "continuous"], n_stimuli=13)
    errors = total = rise = 0
    for train, test in default_splits(X, cv="pooled"):
        _, known, z, t = oracle.held_out(X, y, train, test)
        model = oracle.ridge(known, seen := pdist(y[train]) ** 2, 1, fit_intercept)
        r = t - model.predict(z)
        errors, total = errors + r @ r, total + ((t - seen.mean()) ** 2).sum()
        given = oracle.with_predictions(known, X, [0], train)[:, 1:]
        imputer = LinearRegression().fit(given, known[:, 0])
        explained = imputer.predict(oracle.with_predictions(z, X, [0], test)[:, 1:])
        u = model.coef_[0] * (z[:, 0] - explained)
        rise += 2 * u @ (u + r - np.mean(seen - model.predict(known)))
    model = paper(fit_intercept=fit_intercept)
    result = ConditionalPermutationImportance(model, cv="pooled", random_state=0).fit(
        X, y
    )
    assert result.cv_scores_.mean() == pytest.approx(1 - errors / total)
    assert result.importances_mean_[0] == pytest.approx(rise / total)
    tuned = MLEMRegressorCV(
        [1.0], cv="pooled", random_state=0, fit_intercept=fit_intercept
    )
    assert_allclose(tuned.fit(X, y).cv_scores_[0], result.cv_scores_)


def test_unknown_feature_distances_leave_their_pairs_out():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(N, 3))
    y = 3 * points + rng.normal(size=(N, 3))
    known = rng.random(780) > 0.4
    matrix = DistanceMatrix(np.where(known, pdist(points), np.nan))
    model = paper(feature_distances={0: matrix}).fit(np.arange(N)[:, None], y)
    expected = oracle.ridge(pdist(points)[known, None] ** 2, pdist(y)[known] ** 2)
    assert model.coef_ == pytest.approx(expected.coef_)
    predicted = model.predict_distances(np.arange(N)[:, None])
    assert (np.isnan(squareform(predicted, checks=False)) == ~known).all()
    assert np.isfinite(model.predict(np.arange(N)[:, None])).all()


@pytest.mark.parametrize(
    ("params", "n_stimuli", "message"),
    [
        ({"cv": "pooled"}, 5, "at least 6 stimuli"),
        ({"cv": "polled"}, 40, "cv must be one of 'pooled'"),
        (
            {"estimator": MLEMRegressor(stimulus_effects=True, fit_intercept=False)},
            40,
            "fit_intercept=False",
        ),
    ],
)
def test_refusals(params, n_stimuli, message):
    X, y = oracle.make_data(kinds=["binary"], n_stimuli=n_stimuli)
    with pytest.raises(InputError, match=message):
        ConditionalPermutationImportance(**params).fit(X, y)


def test_rounding_error_that_no_effects_explain_ends_the_solver():
    groups = np.arange(N) % 2
    # Between two groups, the two sums of margins are equal but for rounding.
    margins = np.where(groups, 1e-17, -1e-17)[:, None]
    effects, _ = solve_effects(Mask(groups), np.arange(N), margins)
    assert_allclose(effects, 0, atol=1e-15)
