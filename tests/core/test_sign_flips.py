"""The sign-flip test against its definition, with matrices of stimuli by stimuli."""

import warnings
from itertools import product

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import jackknife_pvalues
from numpy.testing import assert_allclose
from scipy import linalg, sparse, stats
from scipy.spatial.distance import pdist, squareform
from sklearn.preprocessing import SplineTransformer

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    MLEMRegressor,
)
from sklearn_mlem._engine.encoding import Settings, learn_stimuli
from sklearn_mlem._pairs import blocks, distances
from sklearn_mlem._pairs.distances import make_distances
from sklearn_mlem._pairs.pairs import Pairs
from sklearn_mlem._pairs.targets import Power
from sklearn_mlem._stats import flip_design, flip_evidence, flips
from sklearn_mlem.analysis import layer_profile, searchlight
from sklearn_mlem.exceptions import InputError, InputWarning


def columns_of(column, n_knots=0):
    present = column.notna().to_numpy()
    if column.dtype != float:
        return pd.get_dummies(column).to_numpy(float)
    parts = [column.fillna(0).to_numpy()[:, None]]
    if n_knots:
        scores = stats.norm.ppf((column.rank().to_frame() - 0.5) / present.sum())
        spline = SplineTransformer(n_knots).fit(scores[present])
        parts.append(spline.transform(np.nan_to_num(scores)) * present[:, None])
    return np.hstack(parts)


def projector(columns):
    basis = linalg.orth(columns, 1e-9)
    return basis @ basis.T


def explicit_ratios(nuisance, tested, kernel, signs, n_steps):
    """T for each row of `signs`, which has one for each observation."""
    residual = np.eye(len(kernel)) - projector(nuisance)
    hat, kernel = projector(residual @ tested), residual @ kernel @ residual
    free = residual.diagonal() > 1e-9
    v = np.ones(len(kernel))
    for _ in range(n_steps * (kernel.diagonal() > -1e-9).all()):
        v = v * free * kernel.diagonal() / np.where(free, residual**2 @ v, 1)
    a, b = hat * kernel, hat * (residual * v @ residual)
    return np.vecdot(signs @ a, signs) / np.vecdot(signs @ b, signs)


def compare(X, y, groups, explicit, metric="euclidean", conditional=True):
    """Check the first feature's statistic, with two steps toward the variances."""
    features = (stimuli := learn_stimuli(Settings(), X)).design.features
    hypothesis = flip_design.Hypothesis((0,), tuple(range(len(features))))
    with pytest.MonkeyPatch.context() as patch:
        # The plain test: with no tracked nuisance, no curve and no permutations.
        patch.setattr(flip_design, "_candidates", lambda *_: {})
        patch.setattr(flip_evidence, "_skewness", lambda second, third: 0 * third)
        design = flip_design.FlipDesign(
            features, [hypothesis], groups, conditional, 99, 0
        )
        (block,) = design.blocks
        del block.contrasts[1:]
        patch.setattr(flips, "MAX_REFINEMENTS", 1)
        patch.setattr(flips, "BIAS_LEFT", 0)
        pairs = Pairs(stimuli.design, make_distances(y, metric, {}), Power(2))
        found = flips.flip_test(design, pairs)
    signs = np.zeros((len(design.signs), len(X)))
    if block.between:
        signs = design.signs
    else:
        cases = np.repeat(block.cases, np.diff([*block.starts, len(block.rows)]))
        signs[:, block.rows] = design.signs[:, cases]
        signs = signs[:, np.sort(block.rows)]
    ratios = explicit_ratios(*explicit, signs, 2)
    assert_allclose(found.statistics[0, 0], stats.zscore(ratios), atol=1e-7)
    if (n_reaching := np.sum(ratios >= ratios[0] - 1e-9)) > 3:
        assert found.pvalues[0, 0] == n_reaching / len(ratios)


@pytest.mark.filterwarnings("ignore:The feature")
@settings(max_examples=50)
@given(
    oracle.seeds,
    st.lists(
        st.sampled_from(["binary", "levels", "continuous"]), min_size=1, max_size=3
    ),
    oracle.missing_rates,
    st.sampled_from([(60, 5), (60, 150), (150, 5)]),
    st.sampled_from(["euclidean", "correlation", "cityblock"]),
    st.sampled_from(["plain", "marginal", "grouped"]),
)
def test_the_statistic_is_its_definition(seed, kinds, missing, shape, metric, kind):
    X, y = oracle.make_data(seed, kinds, *shape, missing)
    groups = np.arange(len(X)) % 7 if kind == "grouped" else None
    rows = X.iloc[:, 0].notna().to_numpy()
    nuisance = [np.ones(rows.sum()) if groups is None else np.eye(7)[groups[rows]]]
    for _, column in X[rows].iloc[:, 1 : 1 if kind == "marginal" else None].items():
        nuisance += [columns_of(column, {60: 4, 150: 6}[len(X)]), column.isna()]
    t = squareform(pdist(y[rows], metric)) ** (1 if metric == "correlation" else 2)
    explicit = np.column_stack(nuisance), columns_of(X[rows].iloc[:, 0]), -t / 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_SIZE", 50 * len(X))
        compare(X, y, groups, explicit, metric, kind != "marginal")


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_a_feature_of_groups_is_tested_on_their_means(metric):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(18), rng.integers(2, 7, 18))
    X = pd.DataFrame({"tested": groups % 3, "outer": groups < 7}).astype(str)
    X["inner"] = rng.random(len(groups)) < 0.5
    y = rng.normal(size=(len(groups), 4)) + 3 * X[["inner"]].to_numpy()
    dummies, inner = np.eye(18)[groups], X[["inner"]].to_numpy(float)
    means = np.linalg.pinv(dummies)
    adjusted = means - means @ inner @ np.linalg.pinv(inner - dummies @ means @ inner)
    kernel = adjusted @ (-(squareform(pdist(y, metric)) ** 2) / 2) @ adjusted.T
    nuisance = means @ np.hstack([columns_of(X["outer"]), inner])
    compare(X, y, groups, (nuisance, means @ columns_of(X["tested"]), kernel), metric)


def test_a_nuisance_of_many_levels_is_projected_out():
    X, y = oracle.make_data(kinds=["binary", "levels"], n_stimuli=600)
    rng = np.random.default_rng(0)
    words = rng.permutation(600) % 150
    X["word"], y = words.astype(str), y + rng.normal(size=(150, 6))[words]
    nuisance = np.hstack([columns_of(X[name]) for name in X.columns[1:]])
    compare(X, y, None, (nuisance, columns_of(X["binary0"]), y @ y.T))
    # The wide feature itself is tested on some of its contrasts.
    table = layer_profile(X.assign(null=np.roll(X["word"], 1)), y, random_state=0)
    assert table["sign_flips"].all()
    assert (table["pvalue"] < 0.01).tolist() == [True, True, True, False]


def test_few_groups_take_all_their_flips():
    rng = np.random.default_rng(0)
    X, groups = pd.DataFrame({"f": np.arange(32) % 2 == 0}), np.arange(32) // 4
    y = rng.normal(size=(32, 3)) + 0.3 * X.to_numpy()
    signs = np.array(list(product([1, -1], repeat=8)))[:, groups]
    ratios = explicit_ratios(np.eye(8)[groups], X.to_numpy(float), y @ y.T, signs, 1)
    expected = np.mean(ratios >= ratios[0] - 1e-9)
    assert 0.01 < expected < 0.9
    assert layer_profile(X, y, groups=groups)["pvalue"].item() == expected
    assert (
        layer_profile(X, y + 9 * X.to_numpy(), groups=groups)["pvalue"].item() == 2**-7
    )


def test_the_fitted_tail_is_close_to_many_flips():
    X, y = oracle.make_data(kinds=["binary"], n_stimuli=60, n_units=20)
    y = y + np.random.default_rng(1).normal(scale=6, size=y.shape)
    fitted, counted = (
        layer_profile(X, y, n_flips=n)["pvalue"].item() for n in (99, 10**5)
    )
    assert 1e-4 < counted < 0.01
    assert counted / 2 < fitted < 2 * counted


def test_a_determined_feature_gets_the_jackknife_with_effects():
    X, y = oracle.make_data(kinds=["levels", "binary"], n_stimuli=80)
    X["coarse"] = X["levels0"] < "l2"
    y = y + 2 * X[["coarse"]].to_numpy()
    table = layer_profile(X, y)
    expected = jackknife_pvalues(X, y, effects=True)
    assert table["sign_flips"].tolist() == [True, True, False]
    assert table["pvalue"][2] == pytest.approx(expected[2])
    assert expected[2] < 0.001
    assert table["pvalue_fwer"][2] == 3 * table["pvalue"][2]
    with pytest.warns(InputWarning, match=r"\['coarse'\] leave nothing to flip"):
        assert np.isnan(layer_profile(X, y, test="signflip")["pvalue"][2])


def test_noise_free_responses_flag_only_their_features():
    X, _ = oracle.make_data(kinds=["binary", "levels"])
    y = np.outer(X["binary0"] == "l0", [0.1, 0.7, 3.0]) + 1e3
    pvalues = layer_profile(X, y)["pvalue"]
    assert pvalues[0] < 1e-4
    assert pvalues[1] == 1


def test_items_are_the_same_test_with_them_as_groups():
    X, y = oracle.make_data(kinds=["binary", "levels", "continuous"], missing=0.1)
    words = np.where(X["binary0"].isna(), None, np.arange(40) % 10)
    other = np.arange(40) // 5
    items = {"binary0": words, "levels1": other}
    table = layer_profile(X, y, items=items, groups=np.arange(40) // 2)
    expected = layer_profile(X, y, groups=other)["pvalue"][1]
    assert table["pvalue_items"][1] == pytest.approx(expected)
    assert table["n_items"][:2].tolist() == [10, 8]
    assert table.iloc[2, -3:].isna().all()
    summary = ConditionalPermutationImportance().fit(X, y, items=other).summary()
    assert_allclose(
        summary["pvalue_items"], layer_profile(X, y, groups=other)["pvalue"]
    )
    grouped = layer_profile(
        X, y, items=dict.fromkeys(X, other), feature_groups={"g": [0, 1]}
    )
    assert grouped["n_items"].tolist() == [8, 8]


def test_corrections_over_layers():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((80, 2)) < 0.5, columns=["weak", "null"])
    y = rng.normal(size=(80, 30, 10))
    y[:, 10:20] += 0.32 * X["weak"].to_numpy()[:, None, None]
    table = layer_profile(X, y, adjacency="line", cv=2, random_state=0)
    assert (table["pvalue_fwer"] >= table["pvalue"]).all()
    single, cluster = (table[table[f"pvalue_{k}"] < 0.05] for k in ("fwer", "cluster"))
    assert len(cluster) > len(single)
    assert set(cluster["feature"]) == {"weak"}
    assert cluster["layer"].between(9, 20).all()
    line = sparse.eye_array(30, k=1)
    again = layer_profile(X, y, adjacency=line, cv=2, random_state=0)
    pd.testing.assert_frame_equal(again, table)
    # Copies of a layer share their flips, so they cost nothing.
    one, copies = (layer_profile(X, y[:, [12] * k], cv=2) for k in (1, 5))
    assert_allclose(copies["pvalue_fwer"], np.tile(one["pvalue_fwer"], 5))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"test": "wald"}, "test must be one of"),
        ({"n_flips": 5}, "n_flips must be"),
        ({"adjacency": np.eye(3)}, "for each of the 1 layers"),
        ({"items": {"nope": range(40)}}, "unknown feature 'nope'"),
        ({"items": range(39)}, "items must have one value for each"),
        ({"items": {"binary0": [None] + [1] * 39}}, r"items\['binary0'\] is missing"),
        (
            {"test": "signflip", "estimator": MLEMRegressor(interactions=True)},
            "do not apply with interactions",
        ),
    ],
)
def test_refusals(params, message):
    with pytest.raises(InputError, match=message):
        layer_profile(*oracle.make_data(kinds=["binary", "levels"]), **params)


def test_masked_pairs_take_the_jackknife():
    X, y = oracle.make_data(kinds=["binary", "levels"])
    masked = DistanceMatrix(np.where(np.arange(780) % 7, pdist(y), np.nan))
    table = layer_profile(X, [DistanceMatrix(pdist(y)), masked])
    assert table["sign_flips"].tolist() == [True, True, False, False]
    assert (table["pvalue_fwer"] < 0.05).all()
    assert_allclose(table["pvalue"][:2], layer_profile(X, y)["pvalue"])


def large_layer(noise):
    """Two features with an effect, and two without, of which one marks whole groups."""
    rng, n = np.random.default_rng(0), distances.MIN_SINGLE_STIMULI
    groups = np.arange(n) // 32
    X = pd.DataFrame(
        {
            "levels": rng.choice([*"abc"], n),
            "number": rng.normal(size=n),
            "null": rng.random(n) < 0.3,
            "of_groups": groups % 2 == 0,
        }
    )
    y = np.c_[pd.get_dummies(X["levels"]), X["number"]] @ rng.normal(size=(4, 20))
    return X, y + 50 + noise * rng.normal(size=y.shape), groups


@pytest.mark.parametrize("scale", [1, 1e-15, 1e17])
@pytest.mark.parametrize("cases", [None, "groups", "items"])
def test_float32_gives_the_test_of_float64(cases, scale):
    X, y, groups = large_layer(10)
    single = (scale * y).astype(np.float32)
    assert (distances.precision_of(single) is np.float32) == (scale == 1)
    given = {cases: groups // (8 if cases == "items" else 1)} if cases else {}
    found, exact = (
        layer_profile(X, own, random_state=0, **given).filter(regex="^(z|pvalue)")
        for own in (single, single.astype(float))
    )
    assert_allclose(found, exact, rtol=1e-4)


def test_the_rounding_of_a_large_float32_layer_is_no_evidence():
    X, y, _ = large_layer(0)
    table = layer_profile(X, (y - 50).astype(np.float32), random_state=0)
    assert table["significant"].tolist() == [True, True, False, False]
    assert table["pvalue"][2:].tolist() == [1, 1]


def test_a_block_in_two_parts_is_the_same_test(monkeypatch):
    rng = np.random.default_rng(0)
    a, b = rng.integers(5, size=(2, 400))
    tracks = (a == b) ^ (rng.random(400) < 0.2)
    X = pd.DataFrame({"a": a, "b": b, "tracks": tracks, "free": rng.random(400) < 0.5})
    X, y = X.astype(str), rng.normal(size=(400, 6))
    features = learn_stimuli(Settings(), X).design.features
    hypotheses = [flip_design.Hypothesis((f,), (0, 1, 2, 3)) for f in range(4)]
    assert (
        len(flip_design.FlipDesign(features, hypotheses, None, True, 99, 0).blocks) == 2
    )
    parted = layer_profile(X, y, random_state=0)
    monkeypatch.setattr(flip_design.Block, "parts", lambda block: [block])
    assert_allclose(parted["z"], layer_profile(X, y, random_state=0)["z"], atol=1e-9)


@pytest.mark.parametrize("smallest", [1, 1e-3, 1e-6, 1e-9, 0])
def test_the_span_of_tall_columns_is_that_of_their_svd(smallest):
    rng = np.random.default_rng(0)
    left, right = (linalg.orth(rng.normal(size=(n, 4))) for n in (500, 4))
    values = np.array([3, 2, 1, smallest])
    basis, found, axes = flip_design.span(matrix := left * values @ right)
    assert_allclose(np.sort(found), np.sort(values[values > 1e-7]), rtol=1e-8)
    assert_allclose(basis.T @ basis, np.eye(len(found)), atol=1e-12)
    assert_allclose(basis * found @ axes, matrix, atol=1e-9)


def test_rounding_does_not_choose_among_a_vectors_equal_components():
    rng, words = np.random.default_rng(0), np.arange(400) % 40
    X, y, found = pd.DataFrame({"word": words}), rng.normal(size=(400, 5)), []
    for vectors in np.eye(40), linalg.orth(rng.normal(size=(40, 40))):
        model = MLEMRegressor(feature_vectors={"word": pd.DataFrame(vectors)})
        found.append(layer_profile(X, y, estimator=model, random_state=0)["z"])
    assert_allclose(*found, atol=1e-5)


def test_a_constant_unit_or_a_first_row_that_is_far_out_hides_nothing():
    X, y, _ = large_layer(10)
    faint = np.c_[1e-24 * y, np.ones(len(y))].astype(np.float32)
    layers = {"plain": y, "faint": faint}
    z = layer_profile(X, layers, random_state=0)["z"].to_numpy()
    assert_allclose(z[:4], z[4:], atol=1e-3)
    y[0] += 1e6
    single = y.astype(np.float32)
    layers = {"single": single, "double": single.astype(float)}
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # of its R²
        z = layer_profile(X, layers, random_state=0)["z"].to_numpy()
    assert_allclose(z[:4], z[4:], atol=1e-3)


def test_a_sphere_sees_past_a_first_row_that_is_far_out():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"real": rng.random(96) < 0.5, "first": np.arange(96) == 0})
    y = rng.normal(size=(96, 10)) + X.to_numpy() @ [[1], [1e6]]
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # of its R²
        layer = layer_profile(X, y, random_state=0)
        sphere = searchlight(X, y, np.ones((1, 10)), random_state=0)
    assert sphere["significant"][0]
    assert sphere["z"][0] == pytest.approx(layer["z"][0])
