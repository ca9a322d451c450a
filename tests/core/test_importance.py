"""Importances against brute-force permutation, and the jackknife against refitting."""

from itertools import permutations

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import jackknife_pvalues, paper
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn import config_context
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    StratifiedKFold,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    MLEMRegressor,
    MLEMRegressorCV,
    PairwiseFeatureTransformer,
)
from sklearn_mlem._pairs import blocks, factored
from sklearn_mlem._stats import jackknife

FOLDS = KFold(3, shuffle=True, random_state=0)


def analyse(X, y, estimator=None, groups=None, **params):
    params = {"cv": FOLDS if groups is None else GroupKFold(3), **params}
    return ConditionalPermutationImportance(estimator, **params).fit(X, y, groups)


def assert_same(result, expected, tolerance=1e-8):
    for name in ("importances_", "cv_scores_", "pvalues_"):
        assert_allclose(getattr(result, name), getattr(expected, name), atol=tolerance)


def assert_brute_force(result, X, y, groups=None, columns=None, **settings):
    """The result is that of the paper's model on explicit pairs."""
    columns = columns or [[f] for f in range(X.shape[1])]
    found, targets = [], []
    for split in result.cv.split(X, groups=groups):
        model, *terms, t = oracle.held_out(X, y, *split, groups, **settings)
        found.append([model.score(terms[1], t)])
        targets.append(t)
        for c in columns:
            given = (
                oracle.with_predictions(z, X, c, rows, kept(groups, rows))
                for z, rows in zip(terms, split, strict=True)
            )
            found[-1].append(oracle.importance(model, *given, t, c, result.conditional))
    scores, *importances = oracle.weighed(np.transpose(found), targets)
    assert_allclose(result.importances_, importances, rtol=1e-7, atol=1e-8)
    assert_allclose(result.cv_scores_, scores, rtol=0, atol=1e-8)


def kept(groups, rows):
    return slice(None) if groups is None else oracle.between(groups[rows])


@settings(max_examples=20)
@given(oracle.seeds, oracle.kinds, oracle.missing_rates, st.booleans(), st.booleans())
def test_importances_match_brute_force(seed, kinds, missing, conditional, grouped):
    X, y = oracle.make_data(seed, kinds, missing=missing)
    groups = np.arange(len(X)) % 13 if grouped else None
    result = analyse(X, y, paper(), groups, conditional=conditional)
    assert_brute_force(result, X, y, groups)


def test_importance_is_the_mean_over_all_720_permutations_of_six_pairs():
    X, y = oracle.make_data(kinds=["binary", "continuous"])
    train, test = np.arange(4, 40), np.arange(4)
    model, z_train, z, t = oracle.held_out(X, y, train, test)
    explained = LinearRegression().fit(z_train[:, :1], z_train[:, 1]).predict(z[:, :1])
    scores = [
        model.score(np.column_stack([z[:, 0], explained + residual]), t)
        for residual in permutations(z[:, 1] - explained)
    ]
    result = analyse(X, y, paper(), cv=[(train, test)])
    assert result.importances_[1, 0] == pytest.approx(scores[0] - np.mean(scores))


@pytest.mark.parametrize("cv", [FOLDS, ShuffleSplit(2, test_size=12, random_state=0)])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"metric": "cosine", "target": "linear"},
        {"metric": "cityblock"},
        {"target": "minmax"},
        {"target": "rank"},
    ],
    ids=str,
)
def test_other_targets_and_splitters(settings, cv):
    X, y = oracle.make_data(missing=0.1)
    result = analyse(X, y, paper(**settings), cv=cv)
    assert_brute_force(result, X, y, **settings)
    distances = pdist(y, settings.get("metric", "euclidean"))
    t = oracle.targets(distances, settings.get("target", "squared"))
    expected = oracle.pvalues(oracle.differences(X) ** 2, t, np.arange(len(X)))
    assert_allclose(jackknife_pvalues(X, y, paper(**settings)), expected)


@settings(max_examples=20)
@given(oracle.seeds, oracle.kinds, oracle.missing_rates, st.sampled_from([None, 7, 30]))
def test_pvalues_match_refitting_without_each_case(seed, kinds, missing, n_groups):
    X, y = oracle.make_data(seed, kinds, missing=missing)
    cases = np.arange(len(X)) % (n_groups or len(X))
    found = jackknife_pvalues(X, y, groups=cases if n_groups else None)
    expected = oracle.pvalues(oracle.differences(X) ** 2, pdist(y) ** 2, cases)
    assert_allclose(found, expected, rtol=1e-6)


def test_pvalues_of_many_stimuli_which_take_a_series_for_the_inverse():
    X, y = oracle.make_data(kinds=["binary", "levels"], n_stimuli=150, n_units=2)
    y += np.random.default_rng(0).normal(scale=1, size=y.shape)
    expected = oracle.pvalues(oracle.differences(X), pdist(y) ** 2, np.arange(150))
    assert_allclose(jackknife_pvalues(X, y), expected, rtol=1e-8)


def test_a_level_of_one_stimulus_is_not_significant_however_far_it_lies():
    X, y = oracle.make_data(kinds=["binary"])
    X["rare"] = ["yes"] + ["no"] * 39
    y[0] += 20
    found = jackknife_pvalues(X, y)
    expected = oracle.pvalues(oracle.differences(X), pdist(y) ** 2, np.arange(40))
    assert_allclose(found, expected, rtol=1e-6)
    assert found[1] > 0.1


@pytest.mark.parametrize("dtype", [bool, float])
def test_a_level_of_two_stimuli_has_one_degree_of_freedom(dtype):
    X, y = oracle.make_data(kinds=["binary"])
    X["rare"] = (np.arange(40) < 2).astype(dtype)
    y[:2] += 5
    beta, errors = oracle.jackknife(oracle.differences(X), pdist(y) ** 2, np.arange(40))
    expected = stats.t.sf(beta / np.sqrt(errors.diagonal()), [39, 1])
    assert_allclose(jackknife_pvalues(X, y), expected)


@pytest.mark.parametrize("groups", [None, np.arange(40) // 2], ids=["plain", "grouped"])
def test_a_copy_of_a_real_feature_that_one_or_two_stimuli_break(groups):
    X, y = oracle.make_data(kinds=["binary"])
    real = (X["binary0"] == "l0").to_numpy()
    cases = np.arange(40) if groups is None else groups
    for broken, degrees in [([0], None), ([0, 2], 1), ([0, 2, 4], cases.max())]:
        X["copy"] = real ^ np.isin(range(40), broken)
        moved = y + 1.5 * X[["copy"]].to_numpy()
        z, t = oracle.differences(X), pdist(moved) ** 2
        beta, errors = oracle.jackknife(z, t, cases)
        statistic = beta[1] / np.sqrt(errors[1, 1])
        pvalue = jackknife_pvalues(X, moved, groups=groups)[1]
        if degrees is None:
            assert pvalue > 0.15
        else:
            assert pvalue == pytest.approx(stats.t.sf(statistic, degrees))


def test_masked_pairs_take_no_part_in_the_test():
    X, y = oracle.make_data()
    known, rows = np.random.default_rng(0).random(780) > 0.3, np.arange(40)
    result = analyse(X, DistanceMatrix(np.where(known, pdist(y), np.nan)))
    expected = []
    for f in range(5):
        z = oracle.with_predictions(oracle.differences(X) ** 2, X, [f], rows)
        t = pdist(y) ** 2
        z[known], t[known] = (
            oracle.without_effects(values, known) for values in (z, t)
        )
        expected.append(oracle.pvalues(z, t, rows, known)[f])
    assert_allclose(result.pvalues_, expected, rtol=1e-5)


@pytest.mark.parametrize("groups", [None, np.arange(40) % 9], ids=["plain", "grouped"])
@pytest.mark.parametrize("dense_levels", [0, 100])
def test_tiles_blocks_and_basis_change_nothing(dense_levels, groups, monkeypatch):
    X, y = oracle.make_data(missing=0.1)
    expected = analyse(X, y, groups=groups)
    pvalues = jackknife_pvalues(X, y, groups=groups)
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 150)
    monkeypatch.setattr(factored, "MAX_DENSE_LEVELS", dense_levels)
    monkeypatch.setattr(jackknife, "MAX_KEPT_SIZE", 0)
    assert_same(analyse(X, y, groups=groups), expected)
    assert_allclose(jackknife_pvalues(X, y, groups=groups), pvalues)
    assert_same(analyse(X, DistanceMatrix(pdist(y)), groups=groups), expected)


def test_feature_groups_come_first_and_test_their_sum():
    X, y = oracle.make_data()
    result = analyse(
        X, y, paper(), feature_groups={"z": ["skewed4", 0], "a": ["levels1"]}
    )
    summary = result.summary()
    assert summary.index.tolist() == ["z", "a", "many2", "continuous3"]
    assert_brute_force(result, X, y, columns=[[0, 4], [1], [2], [3]])
    assert summary.loc["z", "weight"] == result.estimator_.coef_[[0, 4]].sum()
    z, total = oracle.differences(X) ** 2, np.array([1, 0, 0, 0, 1])
    beta, errors = oracle.jackknife(z, pdist(y) ** 2, np.arange(40))
    expected = stats.t.sf(total @ beta / np.sqrt(total @ errors @ total), 39)
    assert jackknife_pvalues(X, y, sets=[[0, 4]])[0] == pytest.approx(expected)
    assert_allclose(summary.pvalue_fdr, stats.false_discovery_control(summary.pvalue))
    assert_allclose(summary["std"], result.importances_.std(axis=1))


def test_a_group_of_twins_is_measured_as_one_of_them():
    X, y = oracle.make_data(kinds=["binary", "levels"], n_stimuli=80)
    twins = X.assign(twin=X["binary0"] == "l0")
    grouped = analyse(twins, y, feature_groups={"both": ["binary0", "twin"]})
    assert_same(grouped, analyse(X, y), 1e-5)
    assert grouped.pvalues_[0] < 1e-3


def test_drawn_permutations_approach_the_exact_mean():
    X, y = oracle.make_data(kinds=["binary", "continuous"], n_stimuli=60)
    exact, drawn = analyse(X, y), analyse(X, y, n_permutations=500, random_state=0)
    assert_allclose(drawn.importances_, exact.importances_, atol=0.02)
    assert (drawn.importances_ != exact.importances_).all()


def test_a_linear_imputer_gives_the_exact_result():
    X, y = oracle.make_data(missing=0.1)
    groups = np.arange(40) % 9
    imputed = analyse(X, y, paper(), groups, imputer=LinearRegression())
    assert_same(imputed, analyse(X, y, paper(), groups))


@pytest.mark.parametrize("model", [None, paper()], ids=["default", "paper"])
def test_a_tree_imputer_removes_what_a_line_cannot(model):
    x = np.tile([0.0, 1.0, 2.0], 20)
    X = np.column_stack([x, x % 2])  # the second differs where the first differs by 1
    y = x % 2 + np.random.default_rng(0).normal(scale=0.1, size=60)
    assert analyse(X, y, model).importances_mean_[1] > 1
    tree = analyse(X, y, model, imputer=DecisionTreeRegressor(), n_permutations=5)
    assert tree.importances_mean_[1] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("groups", [None, np.arange(40) % 12], ids=["plain", "grouped"])
@pytest.mark.parametrize(
    "mlem",
    [
        MLEMRegressor(),
        MLEMRegressor(response_transformer=StandardScaler()),
        MLEMRegressorCV([1e-2, 10, 1e3], cv=2, random_state=0),
        MLEMRegressorCV(cv=2, random_state=0, stimulus_effects=True, target="rank"),
    ],
    ids=["default", "scaled", "cv", "effects"],
)
def test_shared_moments_match_fitting_a_clone_on_each_fold(mlem, groups):
    X, y = oracle.make_data(missing=0.1)
    shared, cloned = (
        analyse(X, y, make_pipeline(step, mlem), groups, n_jobs=2)
        for step in (PairwiseFeatureTransformer(), FunctionTransformer())
    )
    assert_same(shared, cloned)
    assert_allclose(shared.predict(X), cloned.predict(X))
    assert shared.score(X, y) == pytest.approx(cloned.score(X, y))
    assert not hasattr(mlem, "coef_")


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("inner", ["search", "cv"])
def test_groups_reach_the_inner_splitter(inner, routing):
    X, y = oracle.make_data()
    seen = []

    class Recording(GroupKFold):
        def split(self, X, y=None, groups=None):
            seen.append(set(groups))
            return super().split(X, y, groups)

    if inner == "search":
        mlem = GridSearchCV(MLEMRegressor(), {"alpha": [1, 10]}, cv=Recording(2))
    else:
        mlem = MLEMRegressorCV(cv=Recording(2))
    groups = [f"item{k % 12}" for k in range(40)]
    with config_context(enable_metadata_routing=routing):
        result = analyse(
            X, y, make_pipeline(PairwiseFeatureTransformer(), mlem), groups
        )
    assert sorted(map(len, seen)) == [8, 8, 8, 12]
    assert result.score(X, y, np.ones(40)) == pytest.approx(result.score(X, y))


def test_default_folds_are_shuffled():
    X, y = oracle.make_data(kinds=["binary"], n_stimuli=200)
    order = X["binary0"].argsort().to_numpy()
    X, y = X.iloc[order], y[order]
    expected = analyse(X, y, cv=KFold(5, shuffle=True, random_state=3))
    assert_same(analyse(X, y, cv=None, random_state=3), expected)
    assert_same(analyse(X, y, cv=5, random_state=3), expected)


@pytest.mark.parametrize(
    ("n_stimuli", "n_groups", "n_splits"),
    [(8, None, 2 * 20), (19, None, 4 * 10), (40, 7, 3 * 5), (100, None, 5 * 2)],
)
def test_default_folds_are_fewer_and_repeated_for_few_stimuli(
    n_stimuli, n_groups, n_splits
):
    X, y = oracle.make_data(kinds=["binary"], n_stimuli=n_stimuli)
    groups = n_groups and np.arange(n_stimuli) % n_groups
    result = analyse(X, y, groups=groups, cv=None, random_state=0)
    assert result.cv_scores_.shape == (n_splits,)


def test_a_fold_of_equal_distances_scores_nan_and_the_others_count():
    X, y = oracle.make_data(kinds=["binary"], n_stimuli=30)
    y[:10] = y[0]
    result = analyse(X, y, cv=KFold(3))
    assert np.isnan(result.cv_scores_).tolist() == [True, False, False]
    assert result.importances_mean_[0] == result.importances_[0, 1:].mean()


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"n_permutations": 3},
        {"estimator": MLEMRegressorCV(target="linear")},
        {"estimator": MLEMRegressorCV(cv=KFold(2, shuffle=True))},
    ],
    ids=["exact", "drawn", "nested", "unseeded splitter"],
)
def test_a_seed_fixes_the_result_for_any_n_jobs(params):
    X, y = oracle.make_data()
    before = np.random.get_state()  # noqa: NPY002
    one, two, _ = (
        analyse(X, y, cv=2, n_jobs=n_jobs, random_state=seed, **params)
        for n_jobs, seed in [(1, 5), (2, 5), (1, None)]
    )
    assert_frame_equal(one.summary(), two.summary(), check_exact=True)
    after = np.random.get_state()  # noqa: NPY002
    assert_array_equal(before[1], after[1])
    assert before[2] == after[2]


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"estimator": Ridge()}, TypeError, "must be an MLEM"),
        ({"feature_groups": {"g": ["nope"]}}, ValueError, "unknown column 'nope'"),
        ({"feature_groups": {"g": []}}, ValueError, "has no column"),
        ({"feature_groups": {"many2": [0]}}, ValueError, "name of a column"),
        ({"feature_groups": [[0, 1]]}, TypeError, "must map a name"),
        ({"n_permutations": 0}, ValueError, "n_permutations must be"),
        ({"imputer": Ridge(), "conditional": False}, ValueError, "conditional=True"),
        ({"cv": StratifiedKFold()}, ValueError, "To stratify by a feature"),
        ({"estimator": MLEMRegressorCV(cv=30)}, ValueError, "a training fold again"),
        ({"cv": 41}, ValueError, "cannot be filled"),
        ({"cv": 40}, ValueError, "2 for a usable pair"),
        ({"groups": np.arange(40) % 3}, ValueError, "holds a single group"),
        ({"groups": np.arange(40) % 3, "cv": None}, ValueError, "in 4 groups"),
        ({"groups": np.arange(39)}, ValueError, "each of the 40 stimuli"),
        ({"groups": [None, *range(39)]}, ValueError, "missing in row 0"),
    ],
)
def test_bad_settings_are_named(params, error, message):
    with pytest.raises(error, match=message):
        analyse(*oracle.make_data(), **params)


@pytest.mark.parametrize("scaled", [False, True])
def test_a_list_of_splits_cannot_split_a_fold(scaled):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 2)), rng.normal(size=(40, 3))
    model = MLEMRegressorCV(cv=list(KFold(3).split(X)))
    model = make_pipeline(StandardScaler(), model) if scaled else model
    with pytest.raises(ValueError, match="list of splits fits only the table"):
        ConditionalPermutationImportance(model).fit(X, y)
