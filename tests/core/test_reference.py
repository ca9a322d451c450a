"""Figures from other people's data: the paper's sentences, and human IT cortex."""

import numpy as np
import oracle
import pandas as pd
import pytest
from internals import default_splits, paper
from numpy.testing import assert_allclose

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    HFActivationExtractor,
)
from sklearn_mlem.analysis import layer_profile


@pytest.fixture(scope="module")
def sentences(reference):
    table = pd.read_csv(reference / "short-sentences" / "stimuli.csv")
    layers = HFActivationExtractor().transform_layers(table.pop("sentence"))
    return table.astype("category"), {k: layers[:, k] for k in range(1, 13)}


def test_scores_over_all_pairs(sentences):
    X, layers = sentences
    scores = [paper().fit(X, layers[k]).score(X, layers[k]) for k in (1, 5, 11)]
    assert_allclose(scores, [0.8699, 0.3888, 0.5034], atol=5e-5)
    effects = paper(stimulus_effects=True)
    scores = [effects.fit(X, layers[k]).score(X, layers[k]) for k in (1, 5)]
    assert_allclose(scores, [0.9091, 0.6392], atol=5e-5)
    full = paper(interactions=True).fit(X, layers[5])
    assert full.score(X, layers[5]) == pytest.approx(0.410, abs=5e-4)
    assert np.linalg.eigvalsh(full.metric_matrix_).min() > -1e-12


def test_clause_type_leads_and_tense_peaks_at_layer_5(sentences):
    profile = layer_profile(*sentences, random_state=0)
    table = profile.pivot(index="layer", columns="feature", values="importance")
    assert set(table.idxmax(axis=1)) == {"sentence_GROUP"}
    assert table["sentence_TENSE"].idxmax() == 5


def test_the_default_importances_at_layer_5_equal_explicit_pairs(sentences):
    X, y = sentences[0], sentences[1][5].astype(float)
    result = ConditionalPermutationImportance(random_state=0).fit(X, y)
    found = result.summary()["importance"]
    named = found[["sentence_GROUP", "subj_TYPE", "sentence_TENSE"]]
    assert_allclose(named, [0.59, 0.066, 0.20], rtol=0.05)
    expected = oracle.analysis(X, y, default_splits(X))
    assert_allclose(result.importances_, expected.importances, rtol=0, atol=1e-8)
    assert_allclose(result.cv_scores_, expected.scores, rtol=0, atol=1e-8)


def test_the_published_importances(sentences, reference):
    X, layers = sentences
    published = pd.read_csv(reference / "short-sentences" / "published.csv")
    everything = [(np.arange(len(X)),) * 2]  # the authors' folds are of pairs
    profile = layer_profile(
        X,
        layers,
        estimator=paper(target="minmax"),
        cv=everything,
        conditional=False,
    ).merge(published, on=["layer", "feature"])
    assert len(profile) == len(published)
    assert_allclose(profile["score"], profile["r2"], atol=1e-3)
    expected = profile["mse_increase"] * (1 - profile["r2"]) / profile["mse"]
    assert abs(profile["importance"] / expected - 1)[expected > 0.01].median() < 0.05


def test_animacy_in_human_it(reference):
    labels = pd.read_csv(reference / "objects-92" / "labels.csv")
    y = DistanceMatrix(np.load(reference / "objects-92" / "rdms.npz")["human_it"])
    X = labels[["animate", "human", "face", "body", "natObj", "rand24", "rand48"]]
    analysis = ConditionalPermutationImportance(paper(target="linear"))
    significant = analysis.fit(X, y).summary()["pvalue"] < 0.05
    assert analysis.score(X, y) == pytest.approx(0.349, abs=5e-4)
    assert significant[["animate", "rand24", "rand48"]].tolist() == [True, False, False]
    summary = analysis.fit(X.join(labels["inanim"]), y).summary()
    assert summary.loc[["animate", "inanim"], "pvalue"].isna().all()
    assert summary.loc["animate + inanim", "pvalue"] < 0.05
