"""Directions, their alignment between places, and what the features miss."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sklearn_mlem import DistanceMatrix, HFActivationExtractor
from sklearn_mlem._inputs.columns import learn_columns
from sklearn_mlem._stats.directions import fit_directions
from sklearn_mlem.analysis import (
    feature_directions,
    layer_profile,
    residual_profile,
    transfer_profile,
)
from sklearn_mlem.exceptions import InputError, InputWarning

ESTIMATES = ["alignment", "ci_low", "ci_high", "pvalue"]


def crossed(n_groups=12):
    """Every level of a with every level of b, in each group."""
    rows = product(range(n_groups), "xyz", [False, True])
    table = pd.DataFrame(rows, columns=["group", "a", "b"])
    return table[["a", "b"]], table["group"].to_numpy()


def planted(X, cosine, noise, rng, n_units=12):
    """Two layers, in which each level of a has directions with this cosine."""
    first, other = np.split(np.linalg.qr(rng.normal(size=(n_units, 6)))[0].T, 2)
    codes = np.stack([first, cosine * first + np.sqrt(1 - cosine**2) * other], axis=1)
    y = codes[X["a"].factorize(sort=True)[0]]
    return y + noise * rng.normal(size=y.shape)


def row(table, feature="a"):
    """The first pair of two different sides."""
    return table[table["feature"] == feature].iloc[1]


def explicit_product(a, b):
    """The mean product of two different cases' scores."""
    grams = np.einsum("cij,dij->cd", a, b)
    return grams[~np.eye(len(a), dtype=bool)].mean()


def test_directions_are_the_least_squares_fit():
    rng = np.random.default_rng(0)
    a, groups = rng.integers(3, size=60), np.arange(60) % 6
    b = rng.random(60) < 0.2 + 0.3 * a
    _, features = learn_columns(pd.DataFrame({"b": b, "a": np.sort(a).astype(str)}))
    a, y, rows = np.sort(a), rng.normal(size=(60, 4)), np.flatnonzero(groups)
    found = fit_directions(features, 1, y, groups, rows)

    X = np.c_[a[:, None] == [1, 2], b, groups[:, None] == np.arange(1, 6)][rows] * 1.0
    beta = np.linalg.lstsq(X, y[rows])[0]
    assert_allclose(found.levels[1:] - found.levels[0], beta[:2])
    assert_allclose(found.levels[a[rows]].mean(axis=0), 0, atol=1e-12)
    assert_allclose(found.residuals, y[rows] - X @ beta)
    assert np.isnan(fit_directions(features, 1, y, rows=np.flatnonzero(a)).levels[0, 0])
    assert np.isnan(fit_directions([features[0]] * 2, 0, y).levels).all()


def test_directions_have_the_names_and_units_of_the_data():
    rng = np.random.default_rng(0)
    word = rng.integers(6, size=90)
    X = pd.DataFrame({"word": word.astype(str), "big": word < 2, "one": "same"})
    X["length"] = np.where(np.arange(90) < 9, np.nan, 40 * rng.random(90))
    y = pd.DataFrame({"u": 3.0 * X["big"], "v": X["length"].fillna(7) / 2})
    found = feature_directions(X, y)
    assert_allclose(found["length"].loc["slope", ["u", "v"]], [0, 0.5], atol=1e-9)
    assert_allclose(found["big"].loc[True] - found["big"].loc[False], [3, 0], atol=1e-9)
    assert_allclose(found["word"], 0, atol=1e-9)
    assert found["one"].isna().all(axis=None)


@pytest.mark.parametrize("across", [False, True])
def test_transfer_is_the_explicit_product_and_jackknife(across):
    (X, groups), rng = crossed(), np.random.default_rng(0)
    y = planted(X, 0.5, 0.3, rng) + rng.normal(size=(12, 2, 12))[groups]
    y += X[["b"]].to_numpy()[..., None] * rng.normal(size=(2, 12))
    if across:
        both = pd.concat([X.assign(side=0), X.assign(side=1)], ignore_index=True)
        given = {"across": "side", "groups": np.tile(groups, 2)}
        found = transfer_profile(both, np.vstack([y[:, 0], y[:, 1]]), **given)
    else:
        found = transfer_profile(X, y, groups=groups)

    means = y.reshape(12, 3, 2, 2, 12).mean(axis=2)
    a, b = np.moveaxis(means - means.mean(axis=1, keepdims=True), 2, 0)

    def products(kept):
        pairs = (a, b), (a, a), (b, b)
        return [explicit_product(p[kept], q[kept]) for p, q in pairs]

    ab, aa, bb = products(slice(None))
    left_out = np.array([products(np.arange(12) != c) for c in range(12)])
    covariance = 11 * np.cov(left_out.T, bias=True)
    alignment = ab / np.sqrt(aa * bb)
    gradient = alignment * np.array([1 / ab, -0.5 / aa, -0.5 / bb])
    half = stats.t.ppf(0.975, 11) * np.sqrt(gradient @ covariance @ gradient)
    pvalue = 2 * stats.t.sf(ab / np.sqrt(covariance[0, 0]), 11)
    expected = [alignment, alignment - half, alignment + half, pvalue]
    assert_allclose(row(found)[ESTIMATES].astype(float), expected)
    assert row(found)["pvalue_fwer"] == pytest.approx(2 * pvalue)


def test_subjects_add_up_their_products_and_are_the_cases():
    (X, groups), rng = crossed(), np.random.default_rng(0)
    subjects = [planted(X, 0.5, 0.5, rng, n_units) for n_units in range(8, 16)]
    each = []
    for y in subjects:
        means = y.reshape(12, 3, 2, 2, -1).mean(axis=2)
        a, b = np.moveaxis(means - means.mean(axis=1, keepdims=True), 2, 0)
        each.append([explicit_product(*pair) for pair in ((a, b), (a, a), (b, b))])
    ab, aa, bb = np.transpose(each)
    found = transfer_profile(X, subjects=subjects, groups=groups, items=groups // 2)
    expected = ab.sum() / np.sqrt(aa.sum() * bb.sum())
    assert row(found)["alignment"] == pytest.approx(expected)
    assert row(found)["pvalue"] == pytest.approx(stats.ttest_1samp(ab, 0).pvalue)
    assert np.isnan(row(found, "b")["alignment"])
    joined = transfer_profile(X, np.dstack(subjects), groups=groups, items=groups // 2)
    larger = max(row(found)["pvalue"], row(joined)["pvalue_items"])
    assert row(found)["pvalue_items"] == pytest.approx(larger)


def test_noise_that_two_layers_share_is_no_common_code():
    rng, found = np.random.default_rng(0), []
    for _ in range(8):
        X = pd.DataFrame(rng.random((60, 8)) < 0.5).add_prefix("other")
        X["a"] = rng.choice(list("xyz"), 60)
        y = planted(X, 0.5, 0, rng, 300) + 0.2 * rng.normal(size=(60, 1, 300))
        found.append(row(transfer_profile(X, y))["alignment"])
    assert np.mean(found) == pytest.approx(0.5, abs=0.02)


def test_levels_are_compared_on_the_contrasts_that_both_have():
    rng = np.random.default_rng(0)
    a = np.r_[rng.choice(3, 60, p=[0.6, 0.2, 0.2]), rng.choice([1, 2, 3], 90)]
    X = pd.DataFrame({"a": a.astype(str), "side": np.arange(150) < 60})
    y = rng.normal(size=(4, 5))[a] * (1 + X[["side"]].to_numpy())
    assert row(transfer_profile(X, y, across="side"))["alignment"] == pytest.approx(1)


def test_a_code_of_single_items_does_not_hold_for_new_ones():
    rng, items = np.random.default_rng(0), np.arange(200) % 20
    X = pd.DataFrame({"a": items < 10, "b": items % 2 == 0})
    y = rng.normal(size=(20, 1, 30))[items] + 0.3 * rng.normal(size=(200, 2, 30))
    y += 2 * X[["b"]].to_numpy()[..., None]
    found = transfer_profile(X, y, items=items).iloc[2:4]
    assert found["significant"].tolist() == [True, True]
    assert found["significant_items"].tolist() == [False, True]
    found = transfer_profile(X.assign(word=items.astype(str)), y).iloc[3:5]
    assert found["significant"].tolist() == [False, True]


def test_what_cannot_be_shown_is_missing():
    (X, groups), rng = crossed(), np.random.default_rng(0)
    y = planted(X, 0, 0, rng)
    layers = {"p": y[:, 0], "q": y[:, 1], "noise": rng.normal(size=(72, 12))}
    with pytest.warns(InputWarning, match="constant in layer 'flat'"):
        found = transfer_profile(X.assign(c=1), layers | {"flat": 0 * y[:, 0]})
    assert found.query("feature != 'a'")["alignment"].isna().all()
    own = found.query("feature == 'a' and layer_a == 'p'")
    assert_allclose(own["alignment"], [1, 0, np.nan, np.nan], atol=1e-9)
    assert own["significant"].tolist() == [pd.NA, False, False, pd.NA]
    few = transfer_profile(X, planted(X, 1, 0.1, rng), groups=groups // 3)
    assert few["significant"].isna().all()


def test_bad_input_is_refused():
    (X, _), y = crossed(), np.random.default_rng(0).normal(size=(72, 2, 5))
    distances = DistanceMatrix(abs(y[:, 0, :1] - y[:, 0, 0]))
    for call, message in [
        (lambda: transfer_profile(X), "either responses or subjects"),
        (lambda: transfer_profile(X, y[:, 0]), "set across"),
        (lambda: transfer_profile(X, y, across="c"), "unknown column"),
        (lambda: transfer_profile(X, {0: y[:, 0], 1: y[:, 1, 1:]}), "same units"),
        (lambda: transfer_profile(X, [distances] * 2), "needs responses"),
        (lambda: feature_directions(X, y[1:, 0]), "inconsistent numbers"),
        (lambda: residual_profile(X[["a"]], y), "two features or a candidate"),
        (lambda: residual_profile(X, y, X), "other names"),
        (lambda: residual_profile(X, y, X[1:]), "71 rows"),
        (lambda: residual_profile(X, y, X[::-1].add_prefix("c")), "order"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_an_exclusive_or_and_a_left_out_column_are_found():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((120, 5)) < 0.5, columns=["a", "b", "c", "left", "no"])
    causes = np.c_[X["a"], X["c"], X["a"] ^ X["b"], X["left"]]
    y = causes @ rng.normal(size=(4, 15)) + rng.normal(size=(120, 15))
    used, rest = X[["a", "b", "c"]], X[["left", "no"]].assign(copy=X["c"])
    found = residual_profile(used, y, rest, random_state=0).set_index("term")
    assert found.loc[["left", "a × b"], "significant"].all()
    assert found.query("gain > 0.01").index.tolist() == ["left", "a × b"]
    assert found.loc["copy", ["gain", "pvalue", "significant"]].isna().all()

    def score(features):
        return layer_profile(features, y, random_state=0)["score"][0]

    assert_allclose(found["score"], score(used))
    for term, column in {"left": X["left"], "a × b": X["a"] ^ X["b"]}.items():
        gain = score(used.assign(added=column)) - score(used)
        tolerance = 1e-6 if term == "left" else 0.02  # less what a and b predict of it
        assert found.loc[term, "gain"] == pytest.approx(gain, abs=tolerance)


def test_combinations_of_numbers_and_of_missing_values_in_many_layers():
    (X, groups), rng = crossed(20), np.random.default_rng(0)
    X = X.assign(x=np.where(rng.random(120) < 0.1, np.nan, rng.normal(size=120)))
    cause = (X["x"].fillna(0) * (X["b"] - 0.5)).to_numpy()
    y = rng.normal(size=(120, 5, 8))
    y[:, 3] += 2 * cause[:, None]
    given = {"groups": groups, "items": np.arange(120) // 12, "random_state": 0}
    found = residual_profile(X, y, **given)
    assert found.query("significant")[["layer", "term"]].values.tolist() == [
        [3, "b × x"]
    ]
    alone = residual_profile(X, y[:, 3], **given)
    columns = ["gain", "score", "pvalue", "pvalue_items"]
    assert_allclose(found.query("layer == 3")[columns], alone[columns], atol=1e-7)


def test_the_code_of_objects_in_it_outlasts_its_window(reference):
    trials = pd.read_csv(reference / "it-spikes" / "trials.csv")
    counts = np.load(reference / "it-spikes" / "counts.npz")
    times, features, subjects = counts["times_ms"], {}, {}
    for session, own in trials.groupby("session"):
        features[session], y = own[["object", "position"]], counts[f"s{session}"]
        windows = {t: (times >= t) & (times < t + 100) for t in (-200, 100, 200, 400)}
        subjects[session] = {t: y[..., k].sum(-1) ** 0.5 for t, k in windows.items()}
    found = transfer_profile(features, subjects=subjects)
    own = found.query("feature == 'object' and layer_a == 100")
    assert_allclose(own["alignment"], [np.nan, 1, 0.89, 0.77], atol=0.02)
    assert own["significant"].tolist() == [False, pd.NA, True, True]


def test_gpt2_comes_to_code_number_alike_at_the_subject_and_the_attractor(reference):
    pairs = pd.read_csv(reference / "attractors" / "pairs.csv")
    texts, words = pairs["sentence_good"], pairs[["subject", "attractor"]]
    extractor = HFActivationExtractor("openai-community/gpt2", prepend_bos=True)
    layers = extractor.fit(texts).transform_layers(texts, [9, 11], words=words)
    features = pairs[["subject_number", "attractor_number"]]
    found = transfer_profile(features, layers, groups=pairs["item"])
    found = found.set_index(["layer_a", "layer_b", "feature"])
    for layer, expected in {9: 0.07, 11: 0.49}.items():
        sides = (layer, "subject"), (layer, "attractor")
        alignment = found.loc[(*sides, "subject_number"), "alignment"]
        assert alignment == pytest.approx(expected, abs=0.01)
        # The attractor comes later, so the subject has only rounding of its number.
        assert found.loc[(*sides, "attractor_number"), "pvalue"] == 1


def test_subjects_may_have_their_own_trials_and_lack_a_level():
    rng, features, subjects = np.random.default_rng(0), [], []
    for k in range(9):
        X = pd.DataFrame({"a": rng.choice(list("xyz"), 90), "x": rng.normal(size=90)})
        X["side"] = np.resize(["left", "right", "up"][: 2 + (k > 0)], 90)
        y = planted(X, 0.5, 0.1, rng)[np.arange(90), 1 * (X["side"] == "up")]
        features.append(X)
        subjects.append(y + X[["x"]].to_numpy() * rng.normal(size=12))
    found = transfer_profile(features, subjects=subjects, across="side")
    assert_allclose(found["alignment"][:6], [1, 1, 1, 1, 0.5, 1], atol=0.03)
    assert found["significant"][2:6].all()
