"""Inputs that mislead a plain MLEM, and real effects that a careless cure would erase.

No test here names a setting of the model. Of 200 runs at a true rate of 5%, over 10%
are flagged once in a thousand.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.model_selection import GridSearchCV, KFold

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    HFActivationExtractor,
    MLEMRegressor,
    datasets,
)
from sklearn_mlem.analysis import (
    importance_intervals,
    layer_profile,
    searchlight,
    unit_profile,
)
from sklearn_mlem.exceptions import InputWarning


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def profile(X, y, **options):
    table = layer_profile(pd.DataFrame(X), y, random_state=0, **options)
    return table.set_index("feature")


def flagged(X, y, column="pvalue", **options):
    """The share of layers, each a study with noise of its own, that flag "null"."""
    return (profile(X, y, **options).loc["null", column] < 0.05).mean()


def crossing(**levels):
    return pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(
        index=False
    )


def tracking(kind, rng, n=200):
    """A real feature, one without effect that tracks it, and the real shift."""
    flips = rng.permutation(n) < n // 10
    if kind == "level":
        real = rng.permutation(n) % 4
        return {"real": real.astype(str), "null": (real == 0) ^ flips}, 2.0 * (
            real == 0
        )
    if kind == "logarithm":
        log = rng.normal(size=n)
        return {"real": np.exp(log), "null": log + rng.normal(size=n) / 2}, log
    if kind == "product":
        a, b = rng.permutation(n) % 2 == 0, rng.permutation(n) % 2 == 0
        return {"a": a, "b": b, "null": a ^ b ^ flips}, 1.0 * (a ^ b)
    real = rng.permutation(n) % 20
    marked = (rng.permutation(20) < 10)[real]
    return {"real": real, "null": marked ^ flips}, 2.0 * marked


def test_a_score_of_four_verbs_is_not_credited_with_which_verb_it_is():
    data = datasets.make_short_sentences()
    verbs = np.asarray(data.words["verb_frequency"])
    rows = np.isin(verbs, pd.unique(verbs)[::7])
    X = data.features[["clause_type", "tense", "verb_frequency"]][rows]
    y = HFActivationExtractor(layer=8).transform(np.asarray(data.sentences)[rows])
    plain = profile(X, y).loc["verb_frequency"]
    row = profile(X, y, items={"verb_frequency": verbs[rows]}).loc["verb_frequency"]
    assert row["importance"] < min(0.002, plain["importance"] / 3)
    assert row["significant_items"] is pd.NA


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n_layers", [1, 5])
def test_rounding_is_no_evidence(n_layers, dtype, rng):
    X = crossing(word=range(32), number=[0, 1], negation=["yes", "no"], role=["a", "b"])
    item = X.pop("word").to_numpy()
    y = 30 + rng.normal(size=(32, 2, n_layers, 50)) + np.arange(2)[:, None, None]
    table = profile(X, y.astype(dtype)[item, X["number"]], groups=item)
    assert (table.loc[["negation", "role"], "pvalue"] == 1).all()
    assert table.loc[["number"], "significant"].all()


def test_a_decoder_cannot_know_what_comes_after_a_word(reference):
    pairs = pd.read_csv(reference / "attractors" / "pairs.csv")
    extractor = HFActivationExtractor("openai-community/gpt2", batch_size=7)
    y = extractor.transform_layers(
        list(zip(pairs.iloc[:, 0], pairs["subject"], strict=True))
    )
    with pytest.warns(InputWarning, match="Five units"):  # as GPT-2 is known to have
        table = profile(pairs.filter(like="_number"), y[:, 1:], groups=pairs["item"])
    assert (table.loc["attractor_number", "pvalue"] == 1).all()
    assert table.loc["subject_number", "significant"].all()


# A log-normal feature's largest value can ruin the score of its fold.
@pytest.mark.filterwarnings("ignore:The held-out R² is below")
@pytest.mark.parametrize("kind", ["level", "logarithm"])
def test_a_feature_that_only_tracks_another_has_no_importance(kind, rng):
    rows = []
    for _ in range(30):
        X, shift = tracking(kind, rng)
        y = rng.normal(size=(200, 50)) + shift[:, None]
        rows.append(importance_intervals(pd.DataFrame(X), y, random_state=0).iloc[-1])
    table = pd.DataFrame(rows)
    assert abs(table["importance"].median()) < 0.02
    assert (table["ci_low"] > 0).mean() <= 0.1


def test_with_an_effect_of_its_own_it_keeps_an_importance(rng):
    X, shift = tracking("level", rng)
    y = rng.normal(size=(200, 50))
    y[:, :25] += shift[:, None]
    y[:, 25:] += 2 * X["null"][:, None]
    row = profile(X, y, confidence=0.95).loc["null"]
    assert row["significant"]
    assert row["ci_low"] > 0.02


@pytest.mark.parametrize("kind", ["level", "logarithm", "product", "integers"])
def test_nor_is_it_significant(kind, rng):
    X, shift = tracking(kind, rng)
    assert flagged(X, rng.normal(size=(200, 200, 20)) + shift[:, None, None]) <= 0.1


def test_a_masked_pair_changes_no_verdict(rng):
    X, shift = tracking("level", rng, 80)
    y = rng.normal(size=(80, 12, 200)) + shift[:, None, None]
    masked = np.array([pdist(layer) for layer in y.swapaxes(0, 1)])
    masked[:, 5] = np.nan
    table, whole = profile(X, list(map(DistanceMatrix, masked))), profile(X, y)
    assert table["sign_flips"].all()
    np.testing.assert_allclose(table["z"], whole["z"], atol=0.1)


def test_quiet_neurons_flag_no_rare_level(rng):
    found = []
    for _ in range(40):
        X = {"null": rng.permutation(200) < 10}
        found.append(profile(X, rng.poisson(0.05, (200, 20, 1)))["significant"].any())
    assert np.mean(found) <= 0.1


def test_a_recorded_neuron_knows_nothing_before_the_stimulus(reference):
    data = np.load(reference / "it-spikes" / "counts.npz")
    trials = pd.read_csv(reference / "it-spikes" / "trials.csv").query(
        "session == 1001"
    )
    before = data["s1001"][..., np.flatnonzero(data["times_ms"] < -10)[-20:]]
    found = [
        profile({"null": trials["object"] == name}, y[:, y.any(axis=0), None])
        for y in before.swapaxes(0, 1)
        for name in trials["object"].unique()
    ]
    assert np.mean([table["significant"].any() for table in found]) <= 0.1


@pytest.mark.parametrize("noise", ["counts", "quiet"])
def test_a_rare_level_is_found_in_counts_and_where_it_is_quiet(noise, rng):
    level = rng.permutation(200) < 10
    if noise == "counts":
        y = rng.poisson(np.where(level, 1.5, 0.05)[:, None, None], (200, 100, 1))
    else:
        y = rng.normal(size=(200, 100, 50))
        y[level] = y[level] / 3 + 0.12
    assert flagged({"null": level}, y) > 0.8


@pytest.mark.parametrize("scored", ["sentence", "word"])
def test_groups_and_items_together(scored, rng):
    sentences, words = np.divmod(np.arange(360), 15)
    y = rng.normal(size=(360, 200, 5))
    y += rng.normal(size=(24, 200, 5))[sentences] + rng.normal(size=(15, 200, 5))[words]
    score = rng.normal(size=24)[sentences if scored == "sentence" else words]
    given = {"column": "pvalue_items", "groups": sentences, "items": words}
    assert flagged({"null": score}, y, **given) <= 0.1
    assert flagged({"null": score}, y[:, :20] + score[:, None, None], **given) > 0.8


def test_copies_are_no_new_evidence(rng):
    rows = np.arange(100) % 80
    X, y = {"null": (rng.permutation(80) < 40)[rows]}, rng.normal(size=(80, 200, 128))
    assert flagged(X, y[rows]) <= 0.1


def test_a_u_shaped_effect_is_found(rng):
    x = rng.normal(size=100)
    x = np.append(x, -x)
    assert (
        flagged({"null": x}, rng.normal(size=(200, 20, 20)) + x[:, None, None] ** 2 / 3)
        == 1
    )


def test_an_effect_inside_items_that_differ_greatly_is_found(rng):
    words, x = rng.permutation(200) % 20, rng.permutation(200) < 100
    y = (
        rng.normal(size=(200, 50))
        + 30 * rng.normal(size=(20, 50))[words]
        + x[:, None] / 2
    )
    row = profile({"x": x}, y, items=words).loc["x"]
    assert row["significant"]
    assert row["significant_items"]


@pytest.mark.parametrize(("kind", "bound"), [("rectified", 0.1), ("spiky", 1)])
def test_sparse_noise_gives_units_no_large_importance(kind, bound, rng):
    X = pd.DataFrame(rng.random((100, 3)) < 0.5).add_prefix("x")
    y = rng.normal(size=(100, 300))
    if kind == "rectified":
        y = np.maximum(y - 1.8, 0)
    else:  # three spikes, which may never meet in a test fold, over a faint background
        y *= np.where(rng.random((100, 300)) < 0.03, 1, 1e-3)
    importances = unit_profile(X, y, random_state=0)[X.columns].abs()
    assert importances.max(axis=None) < bound
    assert importances.median(axis=None) < 0.001


def test_twins_get_one_joint_row(rng):
    plural, past = rng.random((2, 80)) < 0.5
    X = {"number": plural, "past": past, "aux": np.where(plural, "are", "is")}
    y = rng.normal(size=(80, 10)) + plural[:, None]
    table, alone = profile(X, y), profile({"number": plural, "past": past}, y)
    assert (
        table.loc[["number", "aux"], ["importance", "significant"]]
        .isna()
        .all(axis=None)
    )
    both = table.loc["number + aux"]
    assert both["significant"]
    assert both["importance"] == pytest.approx(
        alone.loc["number", "importance"], rel=1e-5
    )


@pytest.mark.parametrize("constant", ["same", 1.0])
def test_a_constant_column_changes_nothing(constant, rng):
    X = pd.DataFrame({"face": np.arange(96) % 8 < 2, "size": rng.normal(size=96)})
    y = rng.normal(size=(96, 12)) + X[["face"]].to_numpy()
    given = y, sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(12, 12))
    options = {"groups": np.arange(96) // 8, "random_state": 0}
    table = searchlight(X.assign(flat=constant), *given, **options)
    flat = table["feature"] == "flat"
    assert (
        table.loc[flat, ["importance", "pvalue", "significant"]].isna().all(axis=None)
    )
    expected = searchlight(X, *given, **options)
    pd.testing.assert_frame_equal(table[~flat].reset_index(drop=True), expected)


def test_few_runs_give_the_importance_of_many(rng):
    def study(n_runs):
        runs, x = np.arange(12 * n_runs) // 12, np.arange(12 * n_runs) % 2
        y = rng.normal(size=(len(x), 20)) + rng.normal(size=(n_runs, 20))[runs]
        y[:, 0] += 3 * x
        return profile({"x": x}, y, groups=runs, confidence=0.95).loc["x"]

    truth, few = study(1000)["importance"], pd.DataFrame([study(8) for _ in range(40)])
    assert few["importance"].mean() == pytest.approx(truth, rel=0.15)
    assert ((few["ci_low"] < truth) & (truth < few["ci_high"])).mean() >= 0.9


def test_a_verdict_is_missing_where_no_data_could_have_made_it_true(rng):
    X = {"rare": np.arange(60) < 2, "real": np.arange(60) % 2 == 0}
    y = rng.normal(size=(60, 5)) + 9 * X["real"][:, None]
    table = profile(X, y, items={"real": np.arange(60) % 4})
    assert table["significant"].tolist() == [False, True]
    assert table["significant_items"].isna().all()


# What must not be lost.


def test_minimal_pairs_that_each_vary_one_feature(rng):
    pair, side = np.divmod(np.arange(320), 2)
    X = (rng.random((160, 4)) < 0.5)[pair]
    X[np.arange(320), pair % 4] = side
    y = rng.normal(size=(320, 30)) / 2 + rng.normal(size=(160, 30))[pair] / 2
    y[:, :4] += 4 * X
    table = profile(pd.DataFrame(X).add_prefix("x"), y, groups=pair)
    assert table["significant"].all()
    assert (table["importance"] > 0.25).all()


def test_runs_that_are_mostly_of_one_level(rng):
    runs = np.arange(240) // 20
    x = (runs % 2 == 0) ^ (np.arange(240) % 10 == 0)
    y = rng.normal(size=(240, 20)) + x[:, None]
    row = profile({"x": x}, y, groups=runs).loc["x"]
    assert row["significant"]
    assert row["importance"] == pytest.approx(
        profile({"x": x}, y)["importance"].item(), rel=0.25
    )


def test_three_of_forty_keep_their_importance(rng):
    x = np.arange(40) < 3
    y = rng.normal(size=(40, 20, 50)) + 0.7 * x[:, None, None]
    many = np.arange(4000) < 300
    truth = profile({"x": many}, rng.normal(size=(4000, 50)) + 0.7 * many[:, None])
    found = np.mean(
        [layer_profile(x[:, None], y, random_state=k)["importance"] for k in range(10)]
    )
    assert found == pytest.approx(truth["importance"].item(), rel=0.4)


def test_three_faces_among_twelve_conditions(rng):
    runs, condition = np.divmod(np.arange(96), 12)
    X = {"category": condition.astype(str), "face": condition < 3}
    y = rng.normal(size=(96, 50)) + rng.normal(size=(12, 50))[condition] / 3
    row = profile(X, y + X["face"][:, None], groups=runs).loc["face"]
    assert row["significant"]
    assert row["importance"] > 0.2


def test_one_house_among_eight_categories(rng):
    runs, category = np.divmod(np.arange(96), 8)
    X = {"category": category.astype(str), "house": category == 0}
    y = rng.normal(size=(96, 50)) + X["house"][:, None]
    row = profile(X, y, groups=runs).loc["house"]
    assert row["significant"]
    assert row["importance"] > 0.2


@pytest.mark.parametrize("n_lemmas", [40, 150])
def test_part_of_speech_beside_a_lemma_but_no_random_split_of_it(n_lemmas, rng):
    lemma = np.arange(300) % n_lemmas
    X = {"lemma": lemma.astype(str), "pos": (lemma % 3).astype(str)}
    X["null"] = (rng.random(n_lemmas) < 0.5)[lemma]
    y = rng.normal(size=(300, 200, 6)) + rng.normal(size=(n_lemmas, 200, 6))[lemma]
    y[..., :3] += 3 * np.eye(3)[lemma % 3][:, None]
    table = profile(X, y)
    assert table.loc["pos", "significant"].all()
    assert table.loc["pos", "importance"].mean() > 0.2
    assert (table.loc["null", "pvalue"] < 0.05).mean() <= 0.1


def test_a_feature_that_is_its_own_items(rng):
    word = np.arange(120) % 8
    X, y = (
        {"word": word.astype(str)},
        rng.normal(size=(120, 20)) + np.eye(8, 20)[word] * 4,
    )
    row = profile(X, y, items=word).loc["word"]
    assert row["importance"] == profile(X, y)["importance"].item() > 0.2
    assert row["significant"]
    assert row["significant_items"] is pd.NA


def test_repeated_presentations_to_a_neuron_are_no_copies(rng):
    picture = np.arange(140) % 7
    y = rng.poisson(1 + picture % 3, (12, 140)).T.astype(float)
    for units in (y[:, :1], y):
        table = layer_profile(pd.DataFrame({"picture": picture.astype(str)}), units)
        assert table["significant"].item()
        assert not table.attrs["choices"]["copies_as_groups"]


def test_nine_unbalanced_features_on_sixty_stimuli(rng):
    X = pd.DataFrame(rng.random((60, 9)) < np.linspace(0.2, 0.4, 9)).add_prefix("x")
    y = rng.normal(size=(60, 45)) + 1.5 * X.to_numpy().repeat(5, axis=1)
    table = profile(X, y)
    assert (table["pvalue"] < 0.05).all()
    assert (table["importance"] > 0).all()
    assert table["significant"][X.sum() >= 10].all()


def test_a_search_on_sixteen_stimuli(rng):
    x = np.arange(16)[:, None] % 2
    folds = KFold(4, shuffle=True, random_state=0)
    search = GridSearchCV(MLEMRegressor(), {"alpha": [1e-3, 1e4]}, cv=folds)
    y = rng.normal(size=(16, 20)) + 2 * x
    assert search.fit(x, y).best_score_ > 0.5
    importance = ConditionalPermutationImportance(search, cv=2, random_state=0)
    assert (
        importance.set_params(estimator__cv=2).fit(x, y).summary()["significant"].item()
    )


@pytest.mark.parametrize("size", [1, 4, 8], ids=["identifier", "word", "group"])
def test_a_column_that_no_pair_can_measure_changes_nothing(size):
    rng, rows = np.random.default_rng(0), np.arange(128)
    X = pd.DataFrame({"number": rows // 4 % 2 == 0, "tense": rows % 2 == 0})
    y = rng.normal(size=(128, 20)) + 2 * rng.normal(size=(16, 20))[rows // 8]
    y[:, 0] += 2 * X["number"]
    options = {"groups": rows // 8, "confidence": 0.95, "random_state": 0}
    expected = layer_profile(X, y, **options)
    with pytest.warns(InputWarning, match="The feature 'label' is"):
        found = layer_profile(X.assign(label=(rows // size).astype(str)), y, **options)
    assert np.isnan(found["importance"][2])
    pd.testing.assert_frame_equal(found[:2], expected, atol=1e-5)
