"""Subjects with trials of their own, their weights, clusters and noise ceiling."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import optimize, stats
from scipy.spatial.distance import pdist, squareform

from sklearn_mlem import DistanceMatrix, MLEMRegressor, analysis, neuro
from sklearn_mlem._stats.importance import MIN_PREDICTED
from sklearn_mlem.analysis import group_profile, layer_profile, noise_ceiling
from sklearn_mlem.exceptions import InputError, InputWarning

RNG = np.random.default_rng(0)
ROWS = np.arange(48)
RUNS = ROWS // 8
X = pd.DataFrame({"a": ROWS % 2 == 0, "b": ROWS % 3 == 0, "c": RNG.normal(size=48)})
# Subjects, stimuli, times and units. "a" is encoded at times 1 and 2.
Y = RNG.normal(size=(6, 48, 4, 8))
Y[:, :, 1:3, :4] += X["a"].to_numpy()[:, None, None]
NAMES = pd.Index([f"s{k}" for k in ROWS])


class AllPairs:
    """One fold that trains and tests on all stimuli, however many they are."""

    def split(self, X, y=None, groups=None):
        yield np.arange(len(X)), np.arange(len(X))


def masked(y, lacking):
    square = squareform(pdist(y))
    square[lacking] = square[:, lacking] = np.nan
    np.fill_diagonal(square, 0)
    return DistanceMatrix(square)


@pytest.mark.parametrize(
    ("model", "params"),
    [
        ({}, {}),
        ({"metric": "correlation"}, {"conditional": False, "n_jobs": 2}),
        ({"metric": "cityblock", "stimulus_effects": True}, {"cv": 2}),
        ({"target": "rank"}, {"feature_groups": {"ab": ["a", "b"]}}),
    ],
)
def test_each_subject_gets_the_profile_of_their_own_trials(model, params):
    kept = {"p": RNG.permutation(48)[:44], "q": ROWS}
    params = {"estimator": MLEMRegressor(**model), "random_state": 0, **params}
    tables = {"q": X[["c", "a", "b"]], "p": X.iloc[kept["p"]]}
    subjects = {k: y[rows, :2] for (k, rows), y in zip(kept.items(), Y, strict=False)}
    runs = [RUNS[rows] for rows in kept.values()]
    profile, each = group_profile(
        tables, subjects, groups=runs, return_subjects=True, **params
    )
    assert list(each)[3:] == ["importance", "weight", "z", "score", "raw_weight"]
    for name, rows in kept.items():
        own = each[each["subject"] == name]
        own = own.drop(columns=["subject", "weight", "raw_weight"])
        plain = layer_profile(X.iloc[rows], subjects[name], groups=RUNS[rows], **params)
        assert_frame_equal(own.reset_index(drop=True), plain[own.columns], rtol=1e-8)
    means = each.groupby(["layer", "feature"], sort=False)["importance"].mean()
    assert_allclose(profile["importance"], means)


def test_pooled_and_masked_layers_equal_the_plain_route():
    layers = {"whole": Y[0, :20, 1], "masked": masked(Y[0, :20, 2], [3])}
    params = {"cv": "pooled", "random_state": 0}
    profile = group_profile(X[:20], [layers, layers], **params)
    columns = ["layer", "feature", "importance", "score"]
    plain = layer_profile(X[:20], layers, **params)
    assert_frame_equal(profile[columns], plain[columns], rtol=1e-8)


@pytest.mark.parametrize("effects", [False, True])
@pytest.mark.parametrize("conditional", [False, True])
def test_weights_are_least_squares_on_explicit_pairs(effects, conditional):
    table, y = X[:9], Y[:2, :9, 1]
    model = MLEMRegressor(stimulus_effects=effects)
    subjects = [y[0], masked(y[1], [4])]
    params = {"estimator": model, "conditional": conditional, "return_subjects": True}
    profile, each = group_profile(table, subjects, statistic="weight", **params)
    assert list(profile)[:4] == ["layer", "feature", "weight", "std"]
    i, j = np.triu_indices(9, 1)
    values = table.to_numpy(float)
    z = ((values[i] - values[j]) / np.ptp(values, axis=0)) ** 2
    fixed = np.eye(9)[i] + np.eye(9)[j] if effects else np.ones((len(i), 1))
    for k, used in enumerate([i >= 0, (i != 4) & (j != 4)]):
        t, expected = pdist(y[k]) ** 2, []
        for f in range(3):
            others = np.delete(z, f, axis=1)[:, : 2 * conditional]
            terms = np.column_stack([z[:, f], others, fixed])
            given = np.c_[np.ones(9), np.delete(values, f, axis=1)]
            predicted = given @ np.linalg.lstsq(given, values[:, f])[0]
            if conditional and predicted.var() > MIN_PREDICTED * values[:, f].var():
                terms = np.column_stack([terms, (predicted[i] - predicted[j]) ** 2])
            expected.append(np.linalg.lstsq(terms[used], t[used])[0][0])
        own = each[each["subject"] == k]
        assert_allclose(own["weight"], expected)
        score = model.fit(table, subjects[k]).score(table, subjects[k])
        assert_allclose(own["score"], score, atol=1e-10)
    assert each["weight"].min() < 0


def test_four_conditions_are_enough_for_weights():
    y = RNG.normal(size=(8, 4, 30)) + 2 * X["a"].to_numpy()[:4, None]
    assert group_profile(X[["a"]][:4], y, statistic="weight")["pvalue"][0] == 2**-8


def flagged(features, subjects, **params):
    """The share of the layers, each a study, in which the first feature is found."""
    profile = group_profile(features, subjects, statistic="weight", **params)
    return (profile["pvalue"][:: features.shape[1]] < 0.05).mean()


@pytest.mark.parametrize("n_conditions", [4, 5, 8])
def test_weights_of_noise_are_rarely_significant(n_conditions):
    noise = np.random.default_rng(0).normal(size=(7, n_conditions, 200, 10))
    assert 0.01 < flagged(X[["b"]][:n_conditions], noise) <= 0.075


def test_stimulus_effects_absorb_a_noisier_condition():
    noise = np.random.default_rng(0).normal(size=(7, 8, 60, 30))
    noise[:, 0] *= 1.5
    table = pd.DataFrame({"rare": ROWS[:8] < 2})
    assert flagged(table, noise, estimator=MLEMRegressor(stimulus_effects=False)) > 0.9
    assert flagged(table, noise) < 0.15


def test_a_term_for_the_condition_absorbs_its_repeats():
    rng, shown = np.random.default_rng(0), ROWS % 8
    y = rng.normal(size=(7, 8, 40, 10))[:, shown] + rng.normal(size=(7, 48, 40, 10))
    table = pd.DataFrame({"split": shown < 4, "condition": shown.astype(str)})
    assert flagged(table, y, groups=RUNS) < 0.15
    # Without that column, the table shows that it has seen only two conditions.
    profile = group_profile(table[["split"]], y, groups=RUNS, statistic="weight")
    assert (profile["pvalue"] < 0.05).mean() > 0.9
    assert profile["significant_items"].isna().all()
    assert (profile["n_items"] == 2).all()


def tracking(kind, rng):
    """A table whose first feature has no effect, and what does shift the responses."""
    if kind == "level":
        levels = np.arange(90) % 3
        tracks = (levels == 2) ^ (rng.random(90) < 0.1)
        return pd.DataFrame({"f": tracks, "g": levels.astype(str)}), 2.0 * (levels == 2)
    x = np.exp(rng.normal(size=90))
    tracks = np.log(x) + 0.4 * rng.normal(size=90)
    return pd.DataFrame({"f": tracks, "g": x}), np.log(x)


@pytest.mark.parametrize("kind", ["level", "logarithm"])
def test_a_feature_that_tracks_another_is_rarely_significant(kind):
    rng = np.random.default_rng(0)
    table, shift = tracking(kind, rng)
    y = rng.normal(size=(10, 90, 100, 10))
    y += shift[:, None, None] * rng.normal(size=(10, 1, 100, 10))
    assert flagged(table, y) <= 0.1
    assert flagged(table, y, conditional=False) > 0.9


def test_a_noisier_level_is_rarely_significant():
    table = pd.DataFrame({"f": np.arange(60) < 20})
    noise = np.random.default_rng(0).normal(size=(10, 60, 100, 30))
    noise[:, :20] *= 1.2
    assert flagged(table, noise) <= 0.1


@pytest.mark.parametrize("n_runs", [1, 6])
@pytest.mark.parametrize(("n_marked", "n_conditions"), [(3, 12), (1, 8)])
def test_a_few_faces_or_one_house_are_found(n_marked, n_conditions, n_runs):
    rng, shown = np.random.default_rng(0), np.tile(range(n_conditions), n_runs)
    table = pd.DataFrame({"f": shown < n_marked})
    y = rng.normal(size=(10, len(shown), 10, 30))
    y[:, table["f"]] += 1.5 * rng.normal(size=(10, 1, 10, 30))
    runs = np.arange(len(shown)) // n_conditions if n_runs > 1 else None
    if n_runs > 1:
        table["condition"] = shown.astype(str)
    profile = group_profile(table, y, groups=runs, random_state=0)
    assert profile.query("feature == 'f'")["significant"].all()


def test_a_weight_that_nothing_fixes_is_nan():
    profile = group_profile([X, X.assign(c=1.5)], Y[:2, :, 1], statistic="weight")
    assert profile["n_subjects"].tolist() == [2, 2, 1]
    assert profile["pvalue"].isna().tolist() == [False, False, True]
    twins = [X, X.assign(c=np.where(X["a"], 0.5, 2.5))]
    with pytest.raises(InputError, match=r"subject 1 has .*'a \+ c'.* feature_groups"):
        group_profile(twins, Y[:2, :, 1])


@pytest.mark.parametrize("test", [ROWS, ROWS[30:]])
def test_folds_that_overlap_do_not_reach_the_test(test):
    params = {"adjacency": "line", "random_state": 0}
    profile = group_profile(X, Y, cv=[(ROWS[:40], test)], **params)
    assert profile.notna().all(axis=None)
    expected = group_profile(X, Y, **params).filter(like="pvalue")
    assert_frame_equal(profile.filter(like="pvalue"), expected)


def mne_clusters(each, column="z"):
    """MNE's p-values on the same values, with no link between features."""
    mne = pytest.importorskip("mne")
    sizes = each[["subject", "layer", "feature"]].nunique()
    values = each[column].to_numpy().reshape(sizes)
    links = mne.stats.combine_adjacency(sizes["layer"], np.eye(sizes["feature"]))
    _, clusters, pvalues, _ = mne.stats.permutation_cluster_1samp_test(
        values, n_permutations=2000, tail=1, adjacency=links, rng=0, verbose=False
    )
    result = np.ones(values.shape[1:])
    for cluster, pvalue in zip(clusters, pvalues, strict=True):
        result[cluster] = pvalue
    return result.ravel()


def test_clusters_are_those_of_mne():
    params = {"adjacency": "line", "return_subjects": True, "random_state": 0}
    profile, each = group_profile(X, Y, **params)
    assert_allclose(profile["pvalue_cluster"], mne_clusters(each))
    found = profile.query("pvalue_cluster < 0.05")
    assert found[["layer", "feature"]].to_numpy().tolist() == [[1, "a"], [2, "a"]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"subjects": [Y[0], Y[1, 1:]]}, "give a list of tables as features"),
        ({"features": [X, X, X]}, "list of 3, but there are 2 subjects"),
        ({"features": {0: X, "one": X}}, "only one of them has 1"),
        ({"features": [X, X[["a", "b"]]]}, "has the column 'c'"),
        ({"features": [X, X[1:]]}, "For subject 1: X and y have inconsistent"),
        ({"groups": [RUNS, 0 * RUNS]}, "For subject 1: .* such as one run"),
        ({"subjects": [Y[0], Y[1, :, :3]]}, "same layers"),
        ({"statistic": "t"}, "statistic must be"),
    ],
)
def test_subjects_that_do_not_fit_are_named(given, message):
    with pytest.raises(InputError, match=message):
        group_profile(**{"features": X, "subjects": Y[:2], **given})


def test_a_layer_that_one_subject_lacks_gives_nan():
    y = Y[:3].copy()
    y[1, :, 0] = np.nan
    with pytest.warns(InputWarning, match="missing in layer 0"):
        profile = group_profile(X, y, adjacency="line", random_state=0)
    assert profile["n_subjects"].tolist() == [2] * 3 + [3] * 9
    assert profile["pvalue_cluster"].isna().tolist() == [True] * 3 + [False] * 9


EMPTY = {
    "no distance": DistanceMatrix(np.full(48 * 47 // 2, np.nan)),
    "no number": np.full((48, 8), np.nan),
    "no unit": np.empty((48, 0)),
    "constant": np.ones((48, 8)),
}


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("layer_profile", {"confidence": 0.9}),
        ("importance_intervals", {}),
        ("rsa_profile", {}),
        ("decoding_profile", {}),
        ("unit_profile", {}),
        ("top_units_curve", {}),
        ("contrast_profile", {"b": Y[1, :, 1]}),
        ("group_profile", {"statistic": "weight"}),
    ],
)
def test_an_empty_layer_never_stops_a_profile(name, params):
    layers = {**EMPTY, "full": Y[0, :, 1]}
    if name == "group_profile":
        layers = {"p": layers, "q": layers}
    with pytest.warns(InputWarning, match="'constant' and missing in .*'no unit'"):
        table = getattr(analysis, name)(X[["a", "b"]], layers, **params)
    measured = table.select_dtypes(float).drop(columns="importance_b", errors="ignore")
    assert measured[table["layer"] != "full"].isna().all(axis=None)
    assert measured[table["layer"] == "full"].notna().any(axis=None)


def test_a_region_without_voxels_goes_through_crossnobis_and_the_ceiling():
    regions = {"lacking": EMPTY["no unit"], "full": Y[0, :, 1]}
    with pytest.warns(InputWarning, match="missing in layer 'lacking'"):
        distances = neuro.crossnobis(regions, ROWS % 8, RUNS)
    whole = neuro.crossnobis(dict.fromkeys(regions, Y[1, :, 1]), ROWS % 8, RUNS)
    with pytest.warns(InputWarning, match="missing in layer 'lacking'"):
        ceiling = noise_ceiling([distances, whole])
    assert ceiling["upper"].isna().tolist() == [True, False]


def test_equal_distances_and_pairs_inside_groups_leave_nothing_to_explain():
    inside = np.where(RUNS[:, None] == RUNS, abs(ROWS[:, None] - ROWS), np.nan)
    layers = {0: np.eye(48, 50), 1: DistanceMatrix(inside), 2: Y[0, :, 1]}
    for function, y in (layer_profile, layers), (group_profile, [layers, layers]):
        with pytest.warns(InputWarning, match="in layer 0 and missing in layer 1"):
            profile = function(X, y, groups=RUNS)
        assert profile["pvalue"].isna().tolist() == [True] * 6 + [False] * 3


def test_one_unit_has_no_correlations():
    layers, model = (
        {0: Y[0, :, 0, :1], 1: Y[0, :, 1]},
        MLEMRegressor(metric="correlation"),
    )
    with pytest.warns(InputWarning, match="missing in layer 0"):
        profile = layer_profile(X, layers, estimator=model)
    assert profile["score"].isna().tolist() == [True] * 3 + [False] * 3


def test_the_ceiling_of_subjects_who_each_lack_other_stimuli():
    y, lacking = Y[:4, :12, 1] + 2 * Y[4, :12, 0], np.arange(12).reshape(4, 3)
    matrices = [masked(*own) for own in zip(y, lacking, strict=True)]
    lower, upper = noise_ceiling(matrices, cv=AllPairs()).loc[0, ["lower", "upper"]]
    t = np.array([matrix.condensed() ** 2 for matrix in matrices])
    t, known = stats.zscore(t, axis=1, nan_policy="omit"), ~np.isnan(t)

    def explained(patterns):
        pairs = zip(t, patterns, known, strict=True)
        return np.mean([np.corrcoef(a[k], b[k])[0, 1] ** 2 for a, b, k in pairs])

    others = [np.nanmean(np.delete(t, k, axis=0), axis=0) for k in range(4)]
    assert lower == pytest.approx(explained(others))
    start = np.nanmean(t, axis=0)
    best = optimize.minimize(lambda x: -explained([x] * 4), start, method="L-BFGS-B")
    assert upper == pytest.approx(-best.fun, abs=1e-5)

    # The same stimuli by their labels, each subject in an order of their own.
    kept = [RNG.permutation(np.delete(ROWS[:12], own)) for own in lacking]
    frames = [pd.DataFrame(a[k], NAMES[k]) for a, k in zip(y, kept, strict=True)]
    for named in frames, [DistanceMatrix(pdist(f), f.index) for f in frames]:
        assert_allclose(noise_ceiling(named, cv=AllPairs()).loc[0], [0, lower, upper])
    with pytest.raises(InputError, match="DistanceMatrix with labels"):
        noise_ceiling([pd.DataFrame(y[0]), pd.DataFrame(y[1, :9])])


@pytest.mark.parametrize(
    ("effects", "params"),
    [
        (False, {"cv": 3, "groups": RUNS[:48]}),
        (False, {"cv": "pooled"}),
        (True, {"cv": "pooled", "groups": RUNS}),
        (True, {"cv": [(ROWS, ROWS)]}),
    ],
)
def test_the_lower_bound_is_the_score_of_the_other_subject(effects, params):
    y = Y[:2, :, 1] + Y[2, :, 0]
    model = MLEMRegressor(alpha=0, stimulus_effects=effects)
    ceiling = noise_ceiling(y, estimator=model, random_state=0, **params)
    scores = []
    for own, other in y, y[::-1]:
        model.set_params(feature_distances={"s": DistanceMatrix(pdist(other), NAMES)})
        table = pd.DataFrame({"s": NAMES})
        given = {"estimator": model, "statistic": "weight", "random_state": 0}
        scores.append(group_profile(table, [own, own], **given, **params)["score"][0])
    assert ceiling["lower"][0] == pytest.approx(np.mean(scores))
    assert ceiling["lower"][0] < ceiling["upper"][0] < 1


def test_many_stimuli_get_the_ceiling_of_the_pairs_that_all_have(monkeypatch):
    expected = noise_ceiling(Y[:2, 2:, 1], cv=AllPairs())
    alike = [masked(y, [0, 1]) for y in Y[:2, :, 1]]
    assert_frame_equal(noise_ceiling(alike, cv=AllPairs()), expected)
    monkeypatch.setattr(analysis._ceiling, "MAX_EXPLICIT_NUMBERS", 1000)
    with pytest.warns(InputWarning, match="pairs that all subjects have"):
        ceiling = noise_ceiling([masked(Y[k, :, 1], [k]) for k in range(2)])
    assert_frame_equal(ceiling, expected)


@pytest.mark.parametrize("features", [None, X[["a"]]])
def test_streamed_pairs_give_the_ceiling_of_one_fold_of_all(features, monkeypatch):
    params = {"groups": RUNS, "features": features}
    listed = noise_ceiling(Y, cv=AllPairs(), **params)
    monkeypatch.setattr(analysis._ceiling, "MAX_EXPLICIT_NUMBERS", 1000)
    assert_frame_equal(listed, noise_ceiling(Y, **params), rtol=1e-9)


def test_the_ceiling_of_balanced_runs_ignores_their_means_as_the_score_does():
    shifted = Y + 3 * RNG.normal(size=(6, 6, 4, 8))[:, RUNS]
    params = {"groups": RUNS, "features": X[["a"]], "random_state": 0}
    assert_frame_equal(noise_ceiling(shifted, **params), noise_ceiling(Y, **params))


def test_the_ceiling_refuses_reordered_groups():
    frames, runs = [pd.DataFrame(y, NAMES) for y in Y[:2, :, 1]], pd.Series(RUNS, NAMES)
    expected = noise_ceiling(Y[:2, :, 1], groups=RUNS, random_state=0)
    assert_frame_equal(noise_ceiling(frames, groups=runs, random_state=0), expected)
    for subjects, groups in (frames, runs), (Y[:2], pd.Series(RUNS)):
        with pytest.raises(InputError, match="another order"):
            noise_ceiling(subjects, groups=groups[::-1])


def test_the_ceiling_aligns_groups_with_subjects_in_their_own_orders():
    frames = [pd.DataFrame(y, NAMES) for y in Y[:2, :, 1]]
    frames[1] = frames[1].iloc[np.random.default_rng(0).permutation(48)]
    ceiling = noise_ceiling(frames, groups=pd.Series(RUNS, NAMES)[::-1], random_state=0)
    expected = noise_ceiling(Y[:2, :, 1], groups=RUNS, random_state=0)
    assert_frame_equal(ceiling, expected, rtol=1e-9)
    with pytest.raises(InputError, match=r"of subject 0 and of subject 1 .* order"):
        group_profile(X, frames)


def test_the_ceiling_refuses_epochs_in_their_own_orders():
    mne = pytest.importorskip("mne")
    trials = pd.DataFrame({"run": RUNS, "word": NAMES[ROWS % 8], "onset": ROWS})
    info = mne.create_info(4, 100, "eeg")
    first, same, other = (
        mne.EpochsArray(y[..., :2], info, metadata=table, verbose=False)
        for y, table in zip(
            Y, [trials, trials, trials.assign(word=NAMES[-ROWS % 8])], strict=False
        )
    )
    assert noise_ceiling([first, same]).notna().all(axis=None)
    with pytest.raises(InputError, match="0 and 2 have 'word' in other"):
        noise_ceiling([first, same, other])


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_fingers_follow_natural_statistics(reference, scale):
    with np.load(reference / "fingers/fingers.npz") as data:
        subjects = [
            neuro.crossnobis(*(data[f"{key}{s}"] for key in ("y", "finger", "run")))
            for s in range(7)
        ]
        fingers = subjects[0].labels
        usage = DistanceMatrix(
            scale * data["model_naturalstats"], fingers, squared=True
        )
    model = MLEMRegressor(feature_distances={"finger": usage})
    tables = [pd.DataFrame({"finger": own.labels}) for own in subjects]
    profile = group_profile(tables, subjects, estimator=model, statistic="weight")
    assert profile["pvalue"][0] == 2**-7
    assert profile["score"][0] == pytest.approx(0.727, abs=5e-4)
    assert profile["score"][0] < noise_ceiling(subjects)["upper"][0]


@pytest.fixture
def spikes(reference):
    """Each recording's trials, and the roots of its counts in windows of 50 ms."""
    trials = pd.read_csv(reference / "it-spikes/trials.csv").groupby("session")
    with np.load(reference / "it-spikes/counts.npz") as data:
        cut = {"times": data["times_ms"], "average": True}
        return [
            (own, {k: np.sqrt(5 * y) for k, y in layers.items() if -60 < k < 200})
            for session, own in trials
            for layers in [neuro.windows(data[f"s{session}"], 5, 2, **cut)]
        ]


def test_objects_reach_inferotemporal_cortex_after_a_tenth_of_a_second(spikes):
    tables = [own[["object", "position"]] for own, _ in spikes]
    params = {"adjacency": "line", "return_subjects": True, "random_state": 0}
    profile, each = group_profile(tables, [y for _, y in spikes], **params)
    onsets = profile.query("pvalue_cluster < 0.05").groupby("feature")["layer"].min()
    assert 85 <= onsets["object"] <= 125
    assert onsets["position"] > 0
    scores = profile.groupby("layer")["score"].first()
    assert scores.loc[:0].abs().max() < 0.002
    assert scores.loc[100:].min() > 0
    found = analysis.latencies(each).features.set_index("feature").loc["object"]
    assert 85 < found["onset_low"] < found["onset"] < found["onset_high"] < 135
    assert 100 < found["onset"] < 125
    theirs = mne_clusters(each)
    assert ((profile["pvalue_cluster"] < 0.05) == (theirs < 0.05)).all()
    assert_allclose(profile["pvalue_cluster"], theirs, atol=0.04)


def test_pooled_folds_keep_the_peak_of_few_conditions(spikes):
    means = [
        {k: pd.DataFrame(y).groupby(keys).mean().to_numpy() for k, y in layers.items()}
        for own, layers in spikes
        for keys in [[own["object"].to_numpy(), own["position"].to_numpy()]]
    ]
    joined = {k: np.hstack([own[k] for own in means]) for k in means[0]}
    halves = [{k: y[:, half::2] for k, y in joined.items()} for half in (0, 1)]
    table = spikes[0][0].groupby(["object", "position"]).size().index.to_frame(False)

    def peak(cv, seed):
        profile = group_profile(table, halves, cv=cv, random_state=seed)
        own = profile.query("feature == 'object'")
        return own["layer"][own["importance"].idxmax()]

    assert np.ptp([peak("pooled", seed) for seed in range(4)]) <= 20
    assert np.ptp([peak(5, seed) for seed in range(4)]) > 20
