"""Profiles of several models, and their mean."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import KFold

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.analysis import average_models, layer_profile, model_profile
from sklearn_mlem.datasets import make_short_sentences

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def stimuli():
    data = make_short_sentences()
    rows = np.random.default_rng(0).permutation(len(data.sentences))[:40]
    features = data.features.iloc[rows][["clause_type", "tense"]]
    return features, np.asarray(data.sentences)[rows].tolist()


def test_equals_a_layer_profile_of_each_model_on_one_set_of_folds(stimuli):
    features, sentences = stimuli
    untrained = HFActivationExtractor(MODEL, untrained=True, random_state=3)
    cv = KFold(3, shuffle=True, random_state=0)
    # A generator gives its folds once, so both models must have shared them.
    table = model_profile(
        features, sentences, [MODEL, untrained], cv=cv.split(features)
    )
    assert table["model"].unique().tolist() == [MODEL, f"{MODEL} (untrained, seed 3)"]
    assert not hasattr(untrained, "n_layers_")
    extractors = HFActivationExtractor(MODEL), untrained
    for (_, rows), extractor in zip(table.groupby("model"), extractors, strict=True):
        responses = extractor.transform_layers(sentences)[:, 1:]
        expected = layer_profile(features, responses, cv=cv, labels=range(1, 7))
        pd.testing.assert_frame_equal(rows.iloc[:, 1:].reset_index(drop=True), expected)


def test_a_mapping_names_the_models_and_layers_count_back(stimuli):
    table = model_profile(*stimuli, {"a": MODEL, "b": MODEL}, layers=[-1, 2])
    assert table["model"].tolist() == ["a"] * 4 + ["b"] * 4
    assert table["layer"].tolist() == [6, 6, 2, 2] * 2
    assert_allclose(table["importance"][:4], table["importance"][4:])


def test_heads_keep_their_labels(stimuli):
    features, sentences = stimuli
    heads = HFActivationExtractor(MODEL, site="heads")
    table = model_profile(*stimuli, [heads], layers=[-1], random_state=0)
    responses = heads.transform_layers(sentences, [6])
    expected = layer_profile(features, responses, random_state=0)
    pd.testing.assert_frame_equal(table.drop(columns="model"), expected)
    with pytest.raises(ValueError, match="layers 1 to 6"):
        model_profile(*stimuli, [heads], layers=[0])


@pytest.mark.parametrize(
    ("models", "params", "error", "message"),
    [
        (MODEL, {}, TypeError, "list or a mapping"),
        ([], {}, ValueError, "empty"),
        ([MODEL, MODEL], {}, ValueError, "Two models have the label"),
        ([(object(), object())], {}, TypeError, "loaded models as a mapping"),
        ([MODEL], {"layers": [7]}, ValueError, "layers 0 to 6"),
        ([MODEL], {"layers": 3}, ValueError, "list of layers"),
        ([MODEL], {"cv": 1}, ValueError, "cv must be"),
    ],
)
def test_refuses_before_any_model_runs(
    stimuli, monkeypatch, models, params, error, message
):
    monkeypatch.delattr(HFActivationExtractor, "transform_layers")
    with pytest.raises(error, match=message):
        model_profile(*stimuli, models, **params)


@pytest.fixture
def profile():
    index = pd.MultiIndex.from_product(
        [list("wxyz"), [10, 2], ["tense", "number"]],
        names=["model", "layer", "feature"],
    )
    values = np.random.default_rng(0).random((16, 2))
    return pd.DataFrame(values, index, ["importance", "score"]).reset_index()


def test_average_equals_students_interval(profile):
    profile.loc[0, ["importance", "score"]] = np.nan
    average = average_models(profile, confidence=0.9)
    values = profile["importance"].to_numpy().reshape(4, 4)
    interval = stats.ttest_1samp(values, 0, nan_policy="omit").confidence_interval(0.9)
    assert average["layer"].tolist() == [10, 10, 2, 2]
    assert average["feature"].tolist() == ["tense", "number"] * 2
    assert average["n_models"].tolist() == [3, 4, 4, 4]
    assert_allclose(average["importance"], np.nanmean(values, axis=0))
    assert_allclose(average[["ci_low", "ci_high"]].T, interval)


def test_average_refusals(profile):
    for table, message in [
        (profile[:4], "at least 2 models"),
        (profile[:-2], "Only 3 of the 4 models have layer 2"),
        (profile.assign(model="one"), "two rows for"),
        (profile.drop(columns="model"), "no column 'model'"),
    ]:
        with pytest.raises(ValueError, match=message):
            average_models(table)
    with pytest.raises(ValueError, match="confidence must lie"):
        average_models(profile, confidence=95)
