"""Clusters of units against planted ones, and against k-means run by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score

from sklearn_mlem.analysis import (
    _clusters,
    cluster_units,
    summarize_clusters,
    unit_profile,
)

NAMES = ["tense", "number", "person"]


@pytest.fixture(scope="module")
def units():
    """Layer "b" has units for three features, and "a" for two; the rest are noise."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(2, size=(400, 3)), columns=NAMES)
    tuned = np.repeat(X.to_numpy() * [3, 8, 5], [10, 6, 8], axis=1)
    layers = {
        "b": np.c_[tuned, np.zeros((400, 5))] + rng.normal(size=(400, 29)),
        "a": tuned[:, :16] + rng.normal(size=(400, 16)),
        "noise": rng.normal(size=(400, 4)),
    }
    return unit_profile(X.astype("category"), layers, random_state=0)


def test_finds_planted_clusters_and_leaves_noise_out(units):
    clusters = cluster_units(units, random_state=0)
    expected = np.repeat([2, 0, 1, -1, 1, 0, -1], [10, 6, 8, 5, 10, 6, 4])
    assert clusters["cluster"].tolist() == expected.tolist()
    kept = expected >= 0
    assert clusters.loc[~kept, ["silhouette", *NAMES]].isna().all(axis=None)
    normalised = units[NAMES].div(units["score"], axis=0)
    assert_allclose(clusters.loc[kept, NAMES], normalised[kept])

    summary = summarize_clusters(clusters)
    assert summary["layer"].tolist() == list("bbbaa")
    assert summary["feature"].tolist() == [
        "number",
        "person",
        "tense",
        "number",
        "tense",
    ]
    assert summary["n_units"].tolist() == [6, 8, 10, 6, 10]
    assert_allclose(summary["importance"].iloc[2], normalised["tense"][:10].mean())
    assert (summary["dominance"] > 100).all()


@pytest.mark.parametrize(("seed", "most_kept"), [(0, 60), (1, 60), (2, 0)])
def test_equals_k_means_with_the_best_silhouette(seed, most_kept, monkeypatch):
    monkeypatch.setattr(_clusters, "_MAX_KEPT_UNITS", most_kept)
    rng = np.random.default_rng(seed)
    profiles, scores = rng.dirichlet([0.5] * 3, 60), rng.uniform(0.05, 0.9, 60)
    table = pd.DataFrame(profiles * scores[:, None], columns=NAMES)
    table = table.assign(layer=0, unit=range(60), score=scores, outlier=False)
    candidates = [
        KMeans(k, n_init=10, random_state=seed).fit_predict(profiles) for k in (2, 4, 6)
    ]
    best = max(candidates, key=lambda labels: silhouette_score(profiles, labels))
    clusters = cluster_units(table, n_clusters=[2, 4, 6], random_state=seed)
    assert adjusted_rand_score(clusters["cluster"], best) == 1
    assert_allclose(clusters["silhouette"].mean(), silhouette_score(profiles, best))


def test_dominance_is_the_ratio_to_the_next_feature():
    table = pd.DataFrame({"a": [1.0, -0.1], "b": [0.25, 2], "c": [0.1, -0.2]}).assign(
        layer=0, unit=[0, 1], score=0.5, outlier=False, cluster=[0, 1], silhouette=0
    )
    assert summarize_clusters(table)["dominance"].tolist() == [4, np.inf]


def test_too_few_distinct_units_are_one_cluster(units):
    copies = units.iloc[[0] * 5].assign(unit=range(5))
    for table in (units[:1], units[:2], copies):
        clusters = cluster_units(table)
        assert (clusters["cluster"] == 0).all()
        assert clusters["silhouette"].isna().all()


def test_keeps_rows_and_input_whatever_n_jobs(units):
    table = units[::-1].set_axis([7] * len(units))
    before = table.copy()
    clusters = cluster_units(table, n_clusters=2, random_state=0)
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_frame_equal(clusters.iloc[:, :4], table.iloc[:, :4])
    threaded = cluster_units(table, n_clusters=2, n_jobs=2, random_state=0)
    pd.testing.assert_frame_equal(clusters, threaded)
    assert clusters["cluster"].max() == 1


@pytest.mark.parametrize(
    ("change", "params", "message"),
    [
        (lambda t: t.drop(columns="score"), {}, "no column 'score'"),
        (lambda t: t.assign(cluster=1.0), {}, "column 'cluster' of its own"),
        (lambda t: t.assign(model="bert"), {}, r"added; got \['model'\]"),
        (lambda t: pd.concat([t, t]), {}, "two rows for"),
        (lambda t: t.query("layer == 'noise'"), {}, "No unit reaches min_score"),
        (lambda t: t, {"min_score": 0}, "min_score must lie"),
        (lambda t: t, {"n_clusters": 1}, "n_clusters must be"),
        (lambda t: t, {"n_clusters": []}, "n_clusters must be"),
        (lambda t: t.iloc[[0] * 100_001].assign(unit=range(100_001)), {}, "The limit"),
    ],
)
def test_refusals(units, change, params, message):
    with pytest.raises(ValueError, match=message):
        cluster_units(change(units), **params)
