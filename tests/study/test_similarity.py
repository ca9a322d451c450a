"""layer_similarity against explicit pairs, and against planted truths."""

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist, squareform
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

from sklearn_mlem import DistanceMatrix, MLEMRegressor
from sklearn_mlem._pairs import products
from sklearn_mlem.analysis import _similarity, layer_similarity
from sklearn_mlem.exceptions import InputError, InputWarning


def debiased_cka(a, b):
    """From the unbiased HSIC of Song et al. (2012)."""

    def hsic(k, m):
        n, k, m = len(k), k - np.diag(k.diagonal()), m - np.diag(m.diagonal())
        ends = k.sum() * m.sum() / (n - 1) / (n - 2) - 2 * k.sum(0) @ m.sum(0) / (n - 2)
        return np.vdot(k, m) + ends

    k, m = (y @ y.T for y in (a.astype(float), b.astype(float)))
    return hsic(k, m) / np.sqrt(hsic(k, k) * hsic(m, m))


def explicit(s, t, kept):
    return np.corrcoef(*(oracle.without_effects(v, kept) for v in (s, t)))[0, 1]


def sides(n_stimuli=40, n_units=6, seed=0):
    X, a = oracle.make_data(seed, n_stimuli=n_stimuli, n_units=n_units, missing=0.1)
    rng = np.random.default_rng(seed + 1)
    return X, a, a @ rng.normal(size=(n_units, 3)) + rng.normal(size=(n_stimuli, 3))


@pytest.fixture(params=["tiles", "factors"])
def route(request, monkeypatch):
    pays = products._factoring_pays
    forced = 10**9 if request.param == "factors" else 0
    monkeypatch.setattr(products, "_factoring_pays", lambda a, b, _: pays(a, b, forced))
    monkeypatch.setattr(products, "MAX_TILE_SIDE", 16)
    monkeypatch.setattr(products, "PACKED_STIMULI", 8)


@pytest.mark.usefixtures("route")
def test_is_debiased_cka_with_the_jackknife_of_refits():
    _, a, b = sides()
    ours, theirs = {"x": a, "y": 1e-13 * a[:, :2]}, {1: b + 50, 2: b**2, 3: b[:, :1]}
    table = layer_similarity(ours, theirs, confidence=0.9, n_jobs=2)
    assert [*table] == ["layer_a", "layer_b", "similarity", "ci_low", "ci_high"]
    assert (len(table), table.attrs["confidence"]) == (6, 0.9)
    for _, (i, j, *found) in table.iterrows():
        y = [own - own.mean(0) for own in (ours[i], theirs[j])]
        refits = [debiased_cka(*(np.delete(v, k, 0) for v in y)) for k in range(40)]
        margin = stats.t.ppf(0.95, 39) * np.sqrt(39 * np.arctanh(refits).var())
        ends = np.arctanh(debiased_cka(*y)) + np.array([0, -margin, margin])
        assert_allclose(found, np.tanh(ends), atol=1e-10)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("size", [1, 3, 12])
@pytest.mark.parametrize("interactions", [False, True])
def test_shares_are_those_of_explicit_regressions(size, interactions):
    X, a, b = sides()
    X, groups = X.iloc[:, [0, 1, 3]], np.random.default_rng(0).permutation(40) // size
    kept, delta = oracle.between(groups), oracle.differences(X)
    z = oracle.with_products(delta) if interactions else delta**2
    z, s, t = (
        (v := oracle.without_effects(given, kept)) - v.mean(axis=0)
        for given in (z, pdist(a) ** 2, pdist(b) ** 2)
    )

    def left(columns):
        r, q = (
            v - z[:, columns] @ np.linalg.lstsq(z[:, columns], v)[0] for v in (s, t)
        )
        return r @ q / np.sqrt((s @ s) * (t @ t))

    table = layer_similarity(
        a,
        b,
        X,
        groups=groups if size > 1 else None,
        estimator=MLEMRegressor(interactions=interactions),
        feature_groups={"both": [0, 1]},
    )
    full = left(slice(None))
    others = [[2], [0, 1, 3] if interactions else [0, 1]]
    assert table["feature"].tolist() == ["both", "continuous3"]
    assert_allclose(table["similarity"], np.corrcoef(s, t)[0, 1], atol=1e-9)
    assert_allclose(table["explained"], table["similarity"] - full, atol=1e-9)
    assert_allclose(table["share"], [left(c) - full for c in others], atol=1e-9)


def test_a_feature_takes_a_share_only_if_both_sides_encode_it():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(2, size=(600, 3)), columns=["both", "a", "b"])
    a, b = (
        rng.normal(size=(600, 10)) + X[["both", own]].to_numpy() @ (3 * np.eye(2, 10))
        for own in "ab"
    )
    table = layer_similarity(a, b, X).set_index("feature")
    # A feature adds 9 / 4 to the variance of its unit, and only one of them covaries.
    truth, both = 2.25**2 / (2 * 3.25**2 + 8), table.loc["both"]
    assert 0.1 < both["ci_low"] < truth < both["ci_high"]
    assert both["share"] > 0.95 * both["similarity"]
    assert abs(table.loc[["a", "b"], "share"]).max() < 0.01


def test_single_precision_keeps_eight_digits(monkeypatch):
    monkeypatch.setattr(products, "_factoring_pays", lambda *_: False)
    _, a, b = sides(products.MIN_SINGLE_STIMULI, 30)
    a, b = (1e-13 * (a + 20)).astype("float32"), b.astype("float32")
    found = layer_similarity(a, b)["similarity"].item()
    assert abs(found - debiased_cka(a - a.mean(0, float), b)) < 1e-8


def test_matrices_count_the_pairs_that_both_sides_have():
    _, a, b = sides(20)
    s, t = squareform(pdist(a)), squareform(pdist(b) ** 2 - 1)
    holed = s.copy()
    holed[0, 1:] = holed[1:, 0] = t[3, 7] = t[7, 3] = np.nan
    ours = {"holed": DistanceMatrix(holed), "whole": DistanceMatrix(s), "units": a}
    table = layer_similarity(ours, DistanceMatrix(t, squared=True))
    for found, own in zip(table["similarity"], (holed, s, s), strict=True):
        u, v = (squareform(m, checks=False) for m in (own**2, t))
        assert_allclose(found, explicit(u, v, ~np.isnan(u + v)))
    assert table.notna().all(axis=None)


@pytest.mark.parametrize("metric", ["cosine", "cityblock"])
@pytest.mark.parametrize("target", ["squared", "linear", "rank"])
def test_takes_the_estimators_distances(metric, target):
    _, a, b = sides(20)
    mlem = MLEMRegressor(
        metric=metric, target=target, response_transformer=StandardScaler()
    )
    s, t = (oracle.targets(pdist(stats.zscore(y), metric), target) for y in (a, b))
    found = layer_similarity(a, b, estimator=mlem)["similarity"].item()
    assert_allclose(found, explicit(s, t, np.ones(190, bool)))


@pytest.mark.usefixtures("route")
def test_batches_axes_and_a_system_with_itself(monkeypatch):
    X, a, _ = sides()
    y = a.reshape(40, 3, 2)
    whole = layer_similarity(y, y, X)
    assert_allclose(whole.query("layer_a == layer_b")["similarity"], 1)
    monkeypatch.setattr(_similarity, "_MAX_LAYERS", 2)
    pd.testing.assert_frame_equal(layer_similarity(y, y.mT, X, axis=(1, 2)), whole)


def test_layers_without_a_geometry_give_nan():
    X, a, b = sides()
    with pytest.warns(InputWarning, match="constant in a's layer 'flat'"):
        table = layer_similarity({"flat": 0 * a, "apart": np.eye(40), "a": a}, b, X)
    known = table.set_index("layer_a").drop(columns=["layer_b", "feature"]).notna()
    assert known.loc["a"].all(axis=None)
    assert not known.drop("a").any(axis=None)


def test_refusals():
    X, a, b = sides()
    names = [f"s{k}" for k in range(41)]
    named = pd.DataFrame(a, names[:-1])
    for other, message in (
        (b[1:], "a has 40 stimuli and b has 39"),
        (pd.DataFrame(b, names[:-1])[::-1], "another order"),
        (DistanceMatrix(pdist(b), labels=names[-2::-1]), "another order"),
        (pd.DataFrame(b, [*names[:-2], "s40"]), "row 39 is 's39' in a and 's40' in b"),
        (np.nan * b, "missing in every layer of b"),
        (0 * b, "constant in every layer of b"),
    ):
        with pytest.raises(InputError, match=message):
            layer_similarity(named, other)
    with pytest.raises(InputError, match="no usable pair"):
        layer_similarity(a, b, groups=np.zeros(40))
    with pytest.raises(InputError, match="features, which is None"):
        layer_similarity(a, b, feature_groups={"x": [0]})
    with pytest.raises(TypeError, match="fits no estimator"):
        layer_similarity(a, b, X, estimator=GridSearchCV(MLEMRegressor(), {}))
