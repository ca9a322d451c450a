from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from sklearn.utils.estimator_checks import check_estimator

from sklearn_mlem.exceptions import InputError, InputWarning
from sklearn_mlem.neuro import NoiseNormalizer, crossnobis

CONDITIONS, RUNS = np.tile(list("dbca"), 4), np.repeat([7, 3, 5, 1], 4)
Y = np.random.default_rng(0).normal(size=(16, 3))


def slow_crossnobis(y, conditions, runs, precision):
    mean = {
        (c, r): y[(conditions == c) & (runs == r)].mean(axis=0)
        for c, r in zip(conditions, runs, strict=True)
    }
    for a, b in combinations(pd.unique(conditions), 2):
        shared = [r for r in set(runs) if (a, r) in mean and (b, r) in mean]
        deltas = [mean[a, r] - mean[b, r] for r in shared]
        yield np.mean([m @ precision @ n for m, n in permutations(deltas, 2)]) / len(
            y.T
        )


@pytest.mark.parametrize("seed", range(5))
def test_unequal_trials_and_lacking_conditions(seed):
    rng = np.random.default_rng(seed)
    conditions, runs = rng.integers(5, size=80), rng.integers(8, size=80)
    assert (pd.crosstab(conditions, runs) == 0).any(axis=None)
    y = rng.normal(size=(80, 4))
    precision = np.cov(rng.normal(size=(4, 9)))
    expected = list(slow_crossnobis(y, conditions, runs, precision))
    baselines = 1e6 * runs[:, None]
    distances = crossnobis(y + baselines, conditions, runs, precision=precision)
    assert_allclose(distances.condensed(), expected, atol=1e-7)
    assert distances.squared
    assert distances.labels.tolist() == pd.unique(conditions).tolist()


def test_noise_adds_nothing_on_average():
    rng = np.random.default_rng(0)
    conditions, runs = rng.integers(3, size=40), rng.integers(5, size=40)
    patterns = rng.normal(size=(3, 20_000)) * [[0], [0], [1]]
    noise = rng.normal(size=(40, 20_000)) * (1 + 2 * (conditions[:, None] == 0))
    distances = crossnobis(patterns[conditions] + noise, conditions, runs).to_frame()
    assert_allclose(distances.loc[0, [1, 2]], [0, 1], atol=0.05)


def test_layers():
    one = crossnobis(Y, CONDITIONS, RUNS).condensed()
    stack = crossnobis(np.stack([Y, 2 * Y], 2), CONDITIONS, RUNS, axis=2, labels=[5, 6])
    assert_allclose(stack[6].condensed(), 4 * one)
    precision = {"v1": 3 * np.eye(3), "it": np.eye(1)}
    layers = {"v1": Y, "it": Y[:, 0]}
    regions = crossnobis(layers, CONDITIONS, RUNS, precision=precision)
    assert_allclose(regions["v1"].condensed(), 3 * one)


def test_a_condition_in_one_run():
    with pytest.warns(InputWarning, match=r"'e' and 'b'.*4 such pairs"):
        distances = crossnobis(Y, ["e", *CONDITIONS[1:]], RUNS)
    assert np.isnan(distances.condensed()).tolist() == [True] * 4 + [False] * 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": [1] * 16}, "all trials are in the run 1"),
        ({"runs": CONDITIONS}, "No two conditions are together"),
        ({"runs": RUNS[1:]}, "one label for each of the 16"),
        ({"conditions": [None, *CONDITIONS[1:]]}, "missing in row 0"),
        ({"conditions": ["a"] * 16}, "two conditions"),
        ({"precision": np.eye(2)}, r"shape \(3, 3\)"),
        ({"precision": np.tri(3)}, "symmetric"),
        ({"precision": {"v1": np.eye(3)}}, "no matrix for the layer"),
        ({"responses": {0: Y, 1: Y[1:]}}, "same trials"),
        ({"responses": Y * np.nan}, "NaN in row 0"),
    ],
)
def test_faults_are_named(options, message):
    with pytest.raises(InputError, match=message):
        crossnobis(**{"responses": Y, "conditions": CONDITIONS, "runs": RUNS} | options)


def test_fingers_match_rsatoolbox(reference):
    with np.load(reference / "fingers" / "fingers.npz") as data:
        distances = crossnobis(data["y0"], data["finger0"], data["run0"])
    expected = [0.22705, 0.36679, 0.34844, 0.37091, 0.09966]
    expected += [0.19806, 0.27245, 0.0773, 0.173, 0.0527]
    assert_allclose(distances.condensed(), expected, atol=5e-6)


def test_haxby_matches_rsatoolbox(reference):
    trials = pd.read_csv(reference / "haxby" / "betas.csv")
    with np.load(reference / "haxby" / "glm.npz") as glm:
        noise = NoiseNormalizer(dof=glm["dof"]).fit(glm["residuals"])
        betas = glm["betas"]
    for y, precision in (betas, noise.precision_), (noise.transform(betas), None):
        result = crossnobis(y, trials["category"], trials["run"], precision=precision)
        found = result.condensed().mean(), result.to_frame().loc["face", "house"]
        assert_allclose(found, [0.022193, 0.031695], atol=5e-7)


@pytest.mark.parametrize("shape", [(40, 6), (8, 30)])
def test_whitening_gives_mahalanobis_distances(shape):
    rng, (n, n_units) = np.random.default_rng(0), shape
    noise = rng.normal(size=shape) + rng.normal(size=(n, 1))
    noise *= np.logspace(-13, -5, n_units)
    model = NoiseNormalizer().fit(noise)

    z = (noise - noise.mean(axis=0)) / noise.std(axis=0, ddof=1)
    correlation, apart = np.corrcoef(z.T), ~np.eye(n_units, dtype=bool)
    variance = n / (n - 1) ** 2 * ((z**2).T @ z**2 / (n - 1) - correlation**2)
    shrinkage = variance[apart].sum() / (correlation[apart] ** 2).sum()
    assert 0 < shrinkage < 1
    assert model.shrinkage_ == pytest.approx(shrinkage)
    inverse = np.linalg.inv(correlation * (1 - shrinkage * apart))
    assert_allclose(model.precision_, inverse / np.outer(model.scale_, model.scale_))
    y = rng.normal(size=(5, n_units))
    white = model.transform(y * noise.std(axis=0, ddof=1))
    assert_allclose(pdist(white), pdist(y, "mahalanobis", VI=inverse))


def test_noise_from_trials_with_times():
    rng = np.random.default_rng(0)
    conditions, scales = np.arange(60) // 2, np.array([[1], [10], [100]])
    signal = 1e3 * rng.normal(size=(30, 3, 200))[conditions]
    noise = (rng.normal(size=(60, 3, 200)) + rng.normal(size=(60, 1, 200))) * scales
    model = NoiseNormalizer().fit(signal + noise, conditions=conditions)
    white = np.moveaxis(model.transform(noise), 1, 0).reshape(3, -1)
    assert_allclose(np.cov(white), np.eye(3), atol=0.05)


def test_a_unit_without_noise():
    with pytest.warns(InputWarning, match="Unit 3 has no noise"):
        model = NoiseNormalizer().fit(np.c_[Y, np.full(16, 0.1)])
    expected = np.c_[NoiseNormalizer().fit_transform(Y), np.zeros(16)]
    assert_allclose(model.transform(np.c_[Y, Y[:, 0]]), expected)


@pytest.mark.parametrize(
    ("options", "conditions", "message"),
    [
        ({"shrinkage": 2}, None, "from 0 to 1"),
        ({"shrinkage": 0}, None, "no inverse"),
        ({"dof": 4}, None, "at most the 3 rows"),
        ({}, [1, 2, 3], "between repeats"),
    ],
)
def test_bad_noise(options, conditions, message):
    with pytest.raises(InputError, match=message):
        NoiseNormalizer(**options).fit(Y.T, conditions=conditions)


def test_the_normalizer_is_a_transformer():
    check_estimator(NoiseNormalizer(), on_skip=None)


def test_subjects_with_other_sequences_can_have_one_order():
    rng = np.random.default_rng(0)
    y, shown, runs = (
        rng.normal(size=(12, 5)),
        np.tile(list("abcd"), 3),
        np.arange(12) // 4,
    )
    expected, rows = crossnobis(y, shown, runs).to_frame(), rng.permutation(12)
    found = crossnobis(y[rows], shown[rows], runs[rows], order=list("dbac"))
    pd.testing.assert_frame_equal(found.to_frame(), expected.loc[[*"dbac"], [*"dbac"]])
    for order, odd in ("abc", "d"), ("abcde", "e"), ("abcdb", "b"):
        with pytest.raises(InputError, match=f"each condition once, but see '{odd}'"):
            crossnobis(y, shown, runs, order=list(order))
