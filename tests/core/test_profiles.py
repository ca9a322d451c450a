"""Profiles over layers, units and subjects, against one model at a time."""

from itertools import product

import joblib
import numpy as np
import oracle
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from internals import paper
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from threadpoolctl import ThreadpoolController, threadpool_limits

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    MLEMRegressor,
    analysis,
)
from sklearn_mlem._engine import plan
from sklearn_mlem._engine.evaluator import Evaluator
from sklearn_mlem._pairs import products
from sklearn_mlem._pairs.factored import FactoredDesign

X, Y = oracle.make_data(kinds=["binary", "levels", "continuous"], n_units=72)
LAYERS = Y.reshape(40, 12, 6)
SUBJECTS = np.split(LAYERS, 6, axis=1)
FOLDS = KFold(3, shuffle=True, random_state=0)


def single(y, groups=None, **params):
    params = {"cv": FOLDS if groups is None else GroupKFold(3), **params}
    return ConditionalPermutationImportance(**params).fit(X, y, groups)


def test_each_layer_is_one_analysis_on_the_same_folds():
    profile = analysis.layer_profile(X, LAYERS[:, :3], random_state=4, n_jobs=2)
    for layer, rows in profile.groupby("layer"):
        expected = single(LAYERS[:, layer], cv=None, random_state=4)
        columns = ["importance", "std", "weight", "pvalue"]
        assert_frame_equal(
            rows.set_index("feature")[columns], expected.summary()[columns]
        )
        assert_allclose(rows["score"], expected.cv_scores_.mean())
    assert_allclose(profile.pvalue_fdr, stats.false_discovery_control(profile.pvalue))


def test_unseeded_layers_still_share_their_folds():
    scores = analysis.layer_profile(X, {"a": Y, "b": Y})["score"]
    assert scores.nunique() == 1


@pytest.mark.parametrize(
    ("responses", "params"),
    [
        (LAYERS[:, :2].swapaxes(1, 2), {"axis": 2, "labels": ["V1", "IT"]}),
        (LAYERS[:, :2].swapaxes(0, 1), {"axis": 0, "labels": ["V1", "IT"]}),
        (
            [DistanceMatrix(pdist(LAYERS[:, k])) for k in (0, 1)],
            {"labels": ["V1", "IT"]},
        ),
    ],
)
def test_forms_of_layers(responses, params):
    expected = {"V1": LAYERS[:, 0], "IT": LAYERS[:, 1]}
    assert_frame_equal(
        analysis.layer_profile(X, responses, cv=FOLDS, **params),
        analysis.layer_profile(X, expected, cv=FOLDS),
    )


@pytest.mark.parametrize(
    "estimator", [None, GridSearchCV(MLEMRegressor(), {"alpha": [1]}, cv=2)]
)
def test_constant_layers_give_nan_and_one_warning(estimator):
    layers = LAYERS[:, :4].copy()
    layers[:, [0, 2]] = 1
    with pytest.warns(UserWarning, match="constant in layer 0, 2") as caught:
        profile = analysis.layer_profile(X, layers, estimator=estimator, cv=FOLDS)
    assert sum("constant" in str(w.message) for w in caught) == 1
    flipped = profile.pop("sign_flips")
    constant = profile["layer"].isin([0, 2])
    assert profile[constant].iloc[:, 2:].isna().all(axis=None)
    assert flipped.equals(~constant)
    assert profile[~constant].notna().all(axis=None)


def test_an_error_names_its_layer():
    with pytest.raises(ValueError, match="In layer 'bad': y contains NaN"):
        analysis.layer_profile(X, {"good": Y, "bad": np.where(Y > 0, Y, np.nan)})
    with pytest.raises(ValueError, match=r"For a list of layers.*set axis"):
        analysis.layer_profile(X, [Y, Y])


def test_work_on_the_features_is_done_once(monkeypatch):
    calls = []

    def counted(method):
        return lambda *args: calls.append(method) or method(*args)

    for name in ("__init__", "_gram", "stimulus_grams"):
        method = getattr(FactoredDesign, name)
        monkeypatch.setattr(FactoredDesign, name, counted(method))
    analysis.layer_profile(X, LAYERS[:, :1], cv=FOLDS)
    one = len(calls)
    analysis.layer_profile(X, LAYERS, cv=FOLDS)
    assert len(calls) == 2 * one > 0


@pytest.mark.parametrize("conditional", [True, False])
def test_intervals_match_refitting_without_each_stimulus(conditional):
    y, rows = LAYERS[:, 0], np.arange(40)
    table = analysis.importance_intervals(
        X, y, estimator=paper(), cv=FOLDS, conditional=conditional
    )
    z, t = oracle.differences(X) ** 2, pdist(y) ** 2
    residuals = z.copy()
    for f in range(3 * conditional):
        others = np.delete(oracle.with_predictions(z, X, [f], rows), f, axis=1)
        residuals[:, f] -= LinearRegression().fit(others, z[:, f]).predict(others)
    i, j = np.triu_indices(40, 1)
    factors = []  # of the importance, 2 Cov(u, u + r) / Var(t)
    for kept in ((i != k) & (j != k) for k in rows):
        model = LinearRegression().fit(z[kept], t[kept])
        u, r = model.coef_ * residuals[kept], t[kept] - model.predict(z[kept])
        root = np.sign(model.coef_) * np.sqrt(2 * u.var(axis=0) / t[kept].var())
        factors.append([root, root * (1 + r @ u / len(r) / u.var(axis=0))])
    a, b = np.maximum(np.mean(factors, axis=0), 0)
    roots = np.einsum("kif,if->kf", factors, [b, a] / (a + b))
    offset = (a - b) ** 2 / 4
    centre = np.sqrt(table["importance"] + offset)
    # How far the held-out root lies from that of the whole fit is an error too.
    variance = 39 * np.var(roots, axis=0) + (centre - (a + b) / 2) ** 2
    margin = stats.t.ppf(0.975, 39) * np.sqrt(variance)
    assert_allclose(table["ci_high"], (centre + margin) ** 2 - offset)
    low = np.maximum(np.maximum(centre - margin, 0) ** 2 - offset, 0)
    assert_allclose(table["ci_low"], low)


@pytest.mark.parametrize("n_units", [3, 200], ids=["factors", "tiles"])
@pytest.mark.parametrize("groups", [None, np.arange(120) % 11])
@pytest.mark.parametrize("effects", [True, False])
@pytest.mark.parametrize(("dtype", "atol"), [(float, 1e-9), (np.float32, 1e-5)])
def test_intervals_of_large_sets_equal_those_of_small_ones(
    monkeypatch, n_units, groups, effects, dtype, atol
):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(120, 2))
    y = 100 + rng.normal(size=(120, n_units)) + features @ rng.random((2, n_units))
    model = MLEMRegressor(stimulus_effects=effects)

    def bounds():
        return analysis.importance_intervals(
            features, y.astype(dtype), estimator=model, groups=groups, random_state=0
        )[["ci_low", "ci_high"]]

    expected = bounds()
    monkeypatch.setattr(products, "MIN_SINGLE_STIMULI", 100)
    assert_allclose(bounds(), expected, rtol=0, atol=atol)


@pytest.mark.parametrize("groups", [None, np.arange(40) % 9], ids=["plain", "grouped"])
def test_unit_profile_is_one_mlem_per_unit(groups):
    y = Y[:, :8].copy()
    y[:, 0] = 50 * (X["binary0"] == "l0") + y[:, 0]
    cv = FOLDS if groups is None else GroupKFold(3)
    units = analysis.unit_profile(X, y, cv=cv, groups=groups)
    for unit in range(8):
        expected = single(y[:, unit], groups)
        assert units.loc[unit, "score"] == pytest.approx(expected.cv_scores_.mean())
        found = units.loc[unit, X.columns].astype(float)
        assert_allclose(found, expected.importances_mean_, atol=1e-9)
    threshold = units["score"].quantile(0.75) + 1.5 * stats.iqr(units["score"])
    assert units["outlier"].tolist() == (units["score"] > threshold).tolist()


def test_twins_of_units_get_a_joint_column_that_clusters_use():
    plain = analysis.unit_profile(X, Y, cv=FOLDS)
    units = analysis.unit_profile(X.assign(twin=X["binary0"], flat=1), Y, cv=FOLDS)
    assert units[["binary0", "twin", "flat"]].isna().all(axis=None)
    assert_allclose(units["binary0 + twin"], plain["binary0"], atol=1e-4)
    found, expected = (
        analysis.summarize_clusters(analysis.cluster_units(own, random_state=0))
        for own in (units, plain)
    )
    expected["feature"] = expected["feature"].replace("binary0", "binary0 + twin")
    assert_frame_equal(found, expected, rtol=1e-3)


def test_a_dead_unit_is_nan_and_no_outlier():
    units = analysis.unit_profile(X, Y * (np.arange(72) > 0), cv=FOLDS)
    assert units["score"].isna().tolist() == [True] + [False] * 71
    assert not units.loc[0, "outlier"]


@pytest.mark.parametrize("n_units", [6, 120])  # Σ t² by units, and by pairs
@pytest.mark.parametrize("ranking", ["train", "all"])
def test_top_units_curve_is_one_mlem_per_size(ranking, n_units):
    features, y = oracle.make_data(kinds=["binary", "continuous"], n_units=n_units)
    given = {"estimator": paper(), "cv": FOLDS}
    curve = analysis.top_units_curve(features, y, ranking=ranking, **given)
    overall = analysis.unit_profile(features, y, **given)["score"].to_numpy()
    sizes, scores, totals = [1, 4, n_units], [], []
    for train, test in FOLDS.split(y):
        z = oracle.differences(features.iloc[train]) ** 2
        targets = [pdist(unit[:, None]) ** 2 for unit in y[train].T]
        merit = np.array([oracle.ridge(z, t).score(z, t) for t in targets])
        order = np.argsort(-(merit if ranking == "train" else overall))
        scores.append(
            [
                cross_val_score(paper(), features, y[:, order[:d]], cv=[(train, test)])[
                    0
                ]
                for d in sizes
            ]
        )
        held_out = (pdist(y[test][:, order[:d]]) ** 2 for d in sizes)
        totals.append([len(t) * t.var() for t in held_out])
    expected = np.average(scores, axis=0, weights=totals)
    assert_allclose(curve.set_index("n_units")["score"][sizes], expected)
    assert curve["best"].idxmax() == curve["score"].idxmax()


def test_units_of_another_target_are_refused_with_a_way_round():
    with pytest.raises(ValueError, match="treat each unit as a layer"):
        analysis.unit_profile(X, Y, estimator=MLEMRegressor(target="rank"))


def test_group_profile_matches_every_sign_flip():
    noise = np.random.default_rng(0).normal(scale=3, size=(6, 40, 2, 6))
    subjects = SUBJECTS + noise
    profile, each = analysis.group_profile(X, subjects, cv=FOLDS, return_subjects=True)
    own = [analysis.layer_profile(X, y, cv=FOLDS)["importance"] for y in subjects]
    assert_allclose(profile["importance"], np.mean(own, axis=0))
    values = each["z"].to_numpy().reshape(6, -1)
    signs = np.array(list(product([1, -1], repeat=6)))
    t = stats.ttest_1samp(signs[:, :, None] * values, 0, axis=1).statistic
    assert_allclose(profile["pvalue"], (t >= t[0] - 1e-9).mean(axis=0))
    largest = t.max(axis=1, keepdims=True)
    assert_allclose(profile["pvalue_fwer"], (largest >= t[0] - 1e-9).mean(axis=0))


def test_group_profile_takes_distance_matrices():
    matrices = {
        f"sub-{k}": [DistanceMatrix(pdist(y[:, time])) for time in (0, 1)]
        for k, y in enumerate(SUBJECTS)
    }
    found = analysis.group_profile(X, matrices, cv=FOLDS)
    expected = analysis.group_profile(X, SUBJECTS, cv=FOLDS)
    assert_frame_equal(found[expected.columns], expected)
    # The rows of a matrix are conditions, and so items.
    assert found["n_items"].eq(len(X)).all()


@pytest.mark.parametrize(
    ("subjects", "message"),
    [
        ([Y], "at least 2 subjects"),
        ([Y, Y * np.nan], "For subject 1: y contains NaN"),
        ([Y, Y[1:]], "subject 1 has 39"),
        ([LAYERS, LAYERS[:, :11]], "has the layer 11"),
        ([pd.DataFrame(Y), pd.DataFrame(Y)[::-1]], "another order"),
    ],
)
def test_subjects_that_differ_are_named(subjects, message):
    with pytest.raises(ValueError, match=message):
        analysis.group_profile(X, subjects)


def test_noise_ceiling_matches_explicit_pairs_and_bounds_a_shared_pattern():
    rng = np.random.default_rng(0)
    subjects = [k * (Y + rng.normal(scale=3, size=Y.shape)) for k in range(1, 7)]
    ceiling = analysis.noise_ceiling(
        subjects, estimator=paper(), cv=[(np.arange(40),) * 2]
    )
    lower, upper = ceiling.loc[0, ["lower", "upper"]]
    t = stats.zscore([pdist(y) ** 2 for y in subjects], axis=1)
    others = [stats.pearsonr(own, t.sum(axis=0) - own)[0] ** 2 for own in t]
    assert lower == pytest.approx(np.mean(others))
    assert upper == pytest.approx(np.linalg.norm(t, 2) ** 2 / t.size)
    true = np.mean([stats.pearsonr(own, pdist(Y) ** 2)[0] ** 2 for own in t])
    assert lower < true < upper


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
def test_a_dask_cluster_gives_the_same_and_gets_slices():
    whole = LAYERS.nbytes

    class OwnSlice(TransformerMixin, BaseEstimator):
        def fit(self, y):
            return self

        def transform(self, y):
            from distributed import get_worker

            try:
                get_worker().n_calls = getattr(get_worker(), "n_calls", 0) + 1
            except ValueError:  # the first layer runs at home
                return y
            # y is a view of the message that brought it: half of LAYERS at most.
            assert memoryview(y if y.base is None else y.base).nbytes < 0.6 * whole
            return y

    params = {"cv": FOLDS, "estimator": MLEMRegressor(response_transformer=OwnSlice())}
    runs = [(analysis.layer_profile, LAYERS), (analysis.group_profile, SUBJECTS)]
    expected = [function(X, y, cv=FOLDS) for function, y in runs]
    cluster = LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client, joblib.parallel_config("dask"):
        for (function, y), table in zip(runs, expected, strict=True):
            assert_frame_equal(function(X, y, n_jobs=-1, **params), table)
        calls = client.run(lambda dask_worker: dask_worker.n_calls)
    assert sum(calls.values()) > 0


@pytest.mark.parametrize(("most", "expected"), [(np.inf, 1), (0, 2)])
def test_light_layers_take_one_thread_and_give_the_others_back(
    monkeypatch, most, expected
):
    def threads():
        libraries = ThreadpoolController().select(user_api="blas").info()
        return [library["num_threads"] for library in libraries]

    def evaluate(*args, real=Evaluator._evaluate):
        seen.update(threads())
        return real(*args)

    def run(k):
        return ConditionalPermutationImportance(random_state=k).fit(X, Y)

    if not threads():
        pytest.skip("The threads of this BLAS cannot be set.")
    seen = set()
    monkeypatch.setattr(Evaluator, "_evaluate", evaluate)
    monkeypatch.setattr(plan, "MAX_LIGHT_PRODUCTS", most)
    with threadpool_limits(2, "blas"):
        before = threads()  # a solver's own BLAS may never take more than one
        run(0)
        assert max(seen) == expected
        joblib.Parallel(3, prefer="threads")(map(joblib.delayed(run), range(6)))
        assert threads() == before
