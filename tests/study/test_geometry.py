"""The nesting of clusters against counted triplets, and maps against known ones."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist, squareform
from sklearn.manifold import smacof

from sklearn_mlem import DistanceMatrix, MLEMRegressor
from sklearn_mlem.analysis import hierarchy_profile, layer_profile, mds_embedding
from sklearn_mlem.datasets import make_mlem


def counted_nesting(codes, distances, groups, level):
    shares = {}
    for i, near, far in permutations(range(len(codes)), 3):
        parents = codes[[i, near, far], :level]
        own, same, other = codes[[i, near, far], level]
        gap = distances[i, far] - distances[i, near]
        if (
            min(own, other) >= 0
            and own == same != other
            and (parents == parents[0]).all()
            and groups[i] not in (groups[near], groups[far])
            and not np.isnan(gap)
        ):
            shares.setdefault(i, []).append((1 + np.sign(gap)) / 2)
    return np.mean([np.mean(v) for v in shares.values()]) if shares else np.nan


@settings(max_examples=10)
@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_nesting_equals_counted_triplets(seed, grouped, masked):
    rng = np.random.default_rng(seed)
    codes = rng.choice([-1, 0, 1, 2], (20, 3), p=[0.1, 0.45, 0.35, 0.1])
    X = pd.DataFrame(codes, columns=list("abc")).mask(codes < 0).astype("category")
    y = codes + rng.integers(3, size=(20, 3))  # whole numbers, so that distances tie
    distances = np.where(masked & (rng.random(190) < 0.2), np.nan, pdist(y))
    groups = np.arange(20) // (1 + grouped)
    table = hierarchy_profile(
        X,
        DistanceMatrix(distances) if masked else 0.1 * y,
        order=X.columns,
        groups=groups,
    )
    square = squareform(distances, checks=False)
    expected = [counted_nesting(codes, square, groups, level) for level in range(3)]
    assert_allclose(table["nesting"], expected)
    assert_allclose(table["hierarchy"], np.nanmin(expected))


def test_only_a_tree_in_the_right_order_scores_one():
    corners = np.repeat(list(product([0, 1], repeat=3)), 10, axis=0)
    X = pd.DataFrame(corners, columns=list("abc")).astype("category")
    noise = np.random.default_rng(0).normal(0, 0.05, corners.shape)
    layers = {"tree": corners * [1, 9, 3] + noise, "cube": corners + noise, "no": noise}
    table = hierarchy_profile(X, layers, random_state=0).set_index("layer")
    assert table.loc["tree", "feature"].tolist() == ["b", "c", "a"]
    found = table.groupby("layer")["hierarchy"].first()
    assert found["tree"] == 1
    assert 0.7 < found["cube"] < 0.85
    assert found["no"] == pytest.approx(0.5, abs=0.03)
    backwards = hierarchy_profile(X, layers["tree"], order=["a", 2, "b"])
    assert backwards["hierarchy"].iloc[0] < 0.7


def test_default_order_is_that_of_the_categorical_importances():
    data = make_mlem(80, 4, weights=[1, 3, 2, 50], n_continuous=1, random_state=0)
    profile = layer_profile(data.features, data.responses, random_state=0)
    ranked = profile[:3].sort_values("importance", ascending=False)["feature"].tolist()
    table = hierarchy_profile(data.features, data.responses, depth=9, random_state=0)
    assert table["feature"].tolist() == ranked


def test_a_feature_that_divides_no_cluster_has_no_nesting():
    data = make_mlem(40, 1, weights=[50], random_state=0)
    X = data.features.assign(copy=data.features["feature_0"], absent=None)
    table = hierarchy_profile(X, data.responses, order=["feature_0", "copy", "absent"])
    assert_allclose(table["nesting"], [1, np.nan, np.nan])
    assert (table["hierarchy"] == 1).all()


def test_nesting_and_maps_share_their_sample():
    data = make_mlem(100, 2, random_state=0)
    options = {"max_stimuli": 30, "random_state": 4}
    rows = mds_embedding(data.responses, **options)["stimulus"]
    assert rows.nunique() == 30
    assert rows.max() > 50
    sampled = hierarchy_profile(data.features, data.responses, order=[0, 1], **options)
    subset = data.features.iloc[rows], data.responses[rows]
    pd.testing.assert_frame_equal(sampled, hierarchy_profile(*subset, order=[0, 1]))


@pytest.mark.parametrize(
    ("columns", "params", "message"),
    [
        (slice(2), {"order": ["tense"]}, "unknown column 'tense'"),
        (slice(2), {"order": [0, "feature_0"]}, "distinct features"),
        (slice(2), {"order": "feature_1"}, "'feature_1' is continuous"),
        (slice(2), {"depth": 0}, "depth must be"),
        (slice(1, 2), {}, "No feature is categorical"),
    ],
)
def test_nesting_refusals(columns, params, message):
    data = make_mlem(30, 2, n_continuous=1, random_state=0)
    with pytest.raises(ValueError, match=message):
        hierarchy_profile(data.features.iloc[:, columns], data.responses, **params)


def test_maps_of_a_plane_are_exact_and_aligned():
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(40, 2))
    layers = {
        "turned": plane @ np.linalg.qr(rng.normal(size=(9, 2)))[0].T,
        "flat": np.ones((40, 3)),
        "tiny": -1e-12 * plane,
        "matrix": DistanceMatrix(pdist(plane)),
    }
    with pytest.warns(UserWarning, match="constant in layer 'flat'"):
        table = mds_embedding(layers)
    maps = table[["x", "y"]].to_numpy().reshape(4, 40, 2)
    assert_allclose(pdist(maps[0]), pdist(plane))
    assert np.isnan(maps[1]).all()
    assert_allclose([1e12 * maps[2], maps[3]], [maps[0]] * 2, atol=1e-8)
    assert table["stress"].max() < 1e-8


def test_stress_is_true_and_as_low_as_from_random_starts():
    y = make_mlem(50, 3, weights=[9, 3, 1], random_state=0).responses
    distances = pdist(y, "cityblock")

    def stress(points):
        return np.linalg.norm(pdist(points) - distances) / np.linalg.norm(distances)

    table = mds_embedding(y, estimator=MLEMRegressor(metric="cityblock"))
    assert_allclose(table["stress"], stress(table[["x", "y"]]))
    points, _ = smacof(squareform(distances), n_init=4, eps=1e-6, random_state=0)
    assert table["stress"].iloc[0] < 1.02 * stress(points)


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        (DistanceMatrix([1, np.nan, 2]), "rows 0 and 2 is NaN"),
        ({"a": np.eye(4), "b": np.eye(5)}, "same stimuli.*4 and 5"),
        (np.eye(2), "at least 3"),
        (np.arange(10_001), "limit is 10,000"),
    ],
)
def test_map_refusals(responses, message):
    with pytest.raises(ValueError, match=message):
        mds_embedding(responses, max_stimuli=20_000)
