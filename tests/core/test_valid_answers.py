"""Planted truths and real data on which a wrong rule gives a wrong answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, KFold

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    HFActivationExtractor,
    MLEMRegressor,
    datasets,
)
from sklearn_mlem.analysis import layer_profile
from sklearn_mlem.exceptions import InputWarning

EFFECTS = MLEMRegressor(stimulus_effects=True)


def summary(X, y, estimator=None, groups=None, items=None, **params):
    importance = ConditionalPermutationImportance(estimator, random_state=0, **params)
    return importance.fit(pd.DataFrame(X), y, groups, items).summary()


def share_flagged(X, y, column="pvalue", **options):
    """The share of y's layers, each a study of its own, that flag the last feature."""
    half = np.arange(len(y)) < len(y) // 2
    cv = [(np.flatnonzero(half), np.flatnonzero(~half))]
    table = layer_profile(pd.DataFrame(X), y, cv=cv, n_flips=199, **options)
    return np.mean(table.groupby("layer")[column].last() < 0.05)


def test_a_feature_that_varies_inside_items():
    rng = np.random.default_rng(0)
    item, plural = np.arange(80) // 2, np.arange(80) % 2 == 1
    y = rng.normal(size=(40, 50))[item] + 0.2 * plural[:, None]
    y += rng.normal(scale=0.05, size=y.shape)
    result = summary({"plural": plural}, y, groups=item).iloc[0]
    assert result["weight"] == pytest.approx(2, abs=0.1)
    assert result["pvalue"] < 1e-6


def test_fingers_are_told_apart_in_every_subject(reference):
    data, weights = np.load(reference / "fingers" / "fingers.npz"), []
    for s in range(7):
        X, y = {"finger": pd.Categorical(data[f"finger{s}"])}, data[f"y{s}"]
        result = summary(X, y, MLEMRegressor(0), data[f"run{s}"]).iloc[0]
        assert result["pvalue"] < 0.05
        weights.append(result["weight"] / y.shape[1])
    # The mean of rsatoolbox's crossnobis distances.
    assert weights[0] == pytest.approx(0.2186, abs=5e-5)


# Of 200 runs at a true rate of 5%, between 1% and 10% are flagged 998 times in 1,000.
@pytest.mark.parametrize("kind", ["noisier", "outlying", "logarithm", "words"])
def test_false_positives(kind):
    rng, n, options = np.random.default_rng(0), 120, {}
    y, real = rng.normal(size=(n, 200, 50)), rng.permutation(n) % 4
    if kind == "noisier":
        null = rng.permutation(n) < n // 5
        y[null] *= 1.1
    elif kind == "outlying":
        null = (real == 0) ^ (rng.permutation(n) < n // 10)
        y[real == 0] += 2
    elif kind == "logarithm":
        null = (log := rng.normal(size=n)) + rng.normal(size=n) / 2
        y += log[:, None, None]
    else:
        words = rng.permutation(n) % 24
        null, options = words % 2 == 0, {"items": words, "column": "pvalue_items"}
        y += rng.normal(size=(24, 200, 50))[words]
    X = {"real": np.exp(log) if kind == "logarithm" else real.astype(str), "null": null}
    assert 0.01 <= share_flagged(X, y, **options) <= 0.1
    if kind == "words":  # New sentences of these words do differ.
        assert share_flagged(X, y[:, :10]) == 1


def test_a_weak_effect_is_found():
    rng = np.random.default_rng(0)
    X = {"weak": rng.permutation(200) < 100}
    y = rng.normal(size=(200, 100, 50)) + 0.11 * X["weak"][:, None, None]
    assert share_flagged(X, y) > 0.7


def test_a_quieter_level_hides_its_shift_from_the_papers_model_only():
    rng = np.random.default_rng(0)
    level = rng.permutation(160) < 32
    y = rng.normal(size=(160, 50)) * np.where(level, 0.6, 1)[:, None]
    y[level] += 0.5
    table = layer_profile(
        pd.DataFrame({"level": level}),
        np.stack([y, -y], 1),
        estimator=MLEMRegressor(1, stimulus_effects=False),
    )
    assert (table["weight"] == 0).all()
    assert (table["pvalue"] < 1e-6).all()
    weight = summary({"level": level}, y)["weight"].item()
    assert weight == pytest.approx(50 * 0.5**2, rel=0.2)


@pytest.mark.filterwarnings("error")
def test_a_clean_design_draws_no_warning():
    data = datasets.make_mlem(random_state=0)
    layer_profile(data.features, data.responses, random_state=0)


def test_gender_shuffled_within_subject_type():
    # A subject type that lies far off is what made the shuffled feature significant.
    X, rng = datasets.make_short_sentences().features.copy(), np.random.default_rng(0)
    types, genders = X["subject_type"], X["subject_gender"].to_numpy(object)
    for rows in X.groupby(types, observed=True).indices.values():
        genders[rows] = rng.permutation(genders[rows])
    X = X[["subject_type", "tense"]].assign(gender=genders)
    y = rng.normal(size=(len(X), 100, 10))
    y += np.array([0, 1, 4])[types.cat.codes, None, None]
    y[types == "pronoun"] /= 2
    assert share_flagged(X, y) <= 0.11


def test_animacy_is_significant_where_other_features_determine_it(reference):
    labels = pd.read_csv(reference / "objects-92" / "labels.csv").astype(bool)
    y = DistanceMatrix(np.load(reference / "objects-92" / "rdms.npz")["human_it"])
    result = summary(labels[["animate", "face", "body", "human", "rand48"]], y)
    assert result["sign_flips"].tolist() == [False, False, False, True, True]
    assert result.loc["animate", "pvalue_fwer"] < 1e-6
    assert result.loc["rand48", "pvalue"] > 0.05


def test_part_of_speech_matters_in_a_treebank_and_shuffled_number_does_not(reference):
    path = reference / "treebank" / "en_pud-first-300.conllu"
    data, rng = datasets.read_conllu(path, punctuation=False), np.random.default_rng(0)
    y = HFActivationExtractor(layer=2).transform(data.stimuli)
    X = data.features[["part_of_speech", "position", "length", "Number"]]
    number = X["Number"].to_numpy(object)
    for rows in X.groupby("part_of_speech", observed=True).indices.values():
        number[rows] = rng.permutation(number[rows])
    lemmas = data.words["Number"]
    result = summary(X.assign(Number=number), y, EFFECTS, data.groups, lemmas)
    real, null = result.loc["part_of_speech"], result.loc["Number"]
    assert real["importance"] > 0.1
    assert max(real["pvalue"], real["pvalue_items"]) < 0.001
    assert null["importance"] < 0.001
    assert null["pvalue"] > 0.05


def test_repeated_folds_steady_a_small_design():
    data = datasets.make_mlem(21, 2, 20, weights=[0.5, 0.2], random_state=0)

    def spread(cv):
        runs = [
            layer_profile(data.features, data.responses, cv=cv, random_state=k)
            for k in range(16)
        ]
        return np.std([run["importance"][0] for run in runs])

    assert max(spread(None), spread("pooled")) < spread(5) / 2


def test_a_stray_value_is_named():
    data = datasets.make_mlem(100, 2, n_continuous=1, random_state=0)
    X = data.features.set_axis(["real", "rating"], axis=1)
    X.loc[17, "rating"] = -99
    with (
        pytest.warns(InputWarning, match="R² is below -1"),
        pytest.warns(InputWarning, match="'rating' has the value -99 in row 17"),
    ):
        summary(X, data.responses)


def test_groups_that_hide_a_feature_or_are_too_few_are_named():
    rng, groups = np.random.default_rng(0), np.arange(80) // 20
    X = {"run": groups.astype(str), "real": np.arange(80) % 2 == 0}
    with (
        pytest.warns(InputWarning, match="'run' is equal only inside groups"),
        pytest.warns(InputWarning, match="With 4 groups no p-value is below 0.125"),
    ):
        result = summary(X, rng.normal(size=80) + 9 * X["real"], groups=groups)
    assert_allclose(result["pvalue"], [np.nan, 0.125])
    assert result["significant"].isna().all()


def test_the_score_is_over_pairs_whatever_a_search_scores():
    data = datasets.make_mlem(60, 2, random_state=0)
    X, y = data.features, data.responses
    search = GridSearchCV(MLEMRegressor(), {"alpha": [1]}, scoring="r2", cv=KFold(2))
    importance = ConditionalPermutationImportance(search).fit(X, y)
    expected = MLEMRegressor(1).fit(X, y).score(X, y)
    assert_allclose([importance.score(X, y, w) for w in (None, np.ones(60))], expected)
