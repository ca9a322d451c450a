"""A searchlight gives each sphere what layer_profile gives its units."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import optimize, sparse
from scipy.spatial.distance import pdist

from sklearn_mlem import DistanceMatrix, MLEMRegressor
from sklearn_mlem._engine import evaluator
from sklearn_mlem._pairs import stacks
from sklearn_mlem._pairs.solvers import pivot
from sklearn_mlem.analysis import layer_profile, searchlight
from sklearn_mlem.exceptions import InputError, InputWarning
from sklearn_mlem.neuro import volume_searchlight

RNG = np.random.default_rng(0)
RUNS, CONDITIONS = np.divmod(np.arange(96), 8)
X = pd.DataFrame(
    {
        "face": CONDITIONS < 2,
        "kind": np.array(list("abcabcab"))[CONDITIONS],
        "size": np.where(RNG.random(96) < 0.1, np.nan, RNG.normal(size=96)),
    }
)
Y = 100 + RNG.normal(size=(96, 12)) * RNG.uniform(0.5, 2, size=(96, 1))
Y[:, :3] += np.outer(X["face"], [3, -2, 1])
NEIGHBORS = sparse.csr_array(abs(np.arange(0, 12, 2)[:, None] - np.arange(12)) <= 2)


def layers(y, neighbors=NEIGHBORS):
    return {k: y[:, row > 0] for k, row in enumerate(neighbors.toarray())}


def assert_same(table, expected):
    assert_frame_equal(table, expected, rtol=1e-7, atol=1e-10)


@pytest.fixture
def plain_calls(monkeypatch):
    """The spheres that were read one by one. So are all of `layer_profile`'s layers."""
    calls, read = [], evaluator.Evaluator._read_sphere
    monkeypatch.setattr(
        evaluator.Evaluator,
        "_read_sphere",
        lambda *given: calls.append(1) or read(*given),
    )
    monkeypatch.setattr(stacks, "MAX_SPHERES", 4)
    monkeypatch.setattr(evaluator, "MIN_STACKED_LAYERS", np.inf)
    return calls


@pytest.mark.parametrize(
    ("model", "params"),
    [
        ({}, {"adjacency": "line"}),
        ({}, {"groups": RUNS, "items": CONDITIONS, "adjacency": "line"}),
        ({}, {"groups": RUNS // 2, "items": {"face": CONDITIONS}, "n_jobs": 2}),
        ({}, {"groups": CONDITIONS, "conditional": False}),
        # Here "face" varies inside a few groups only, and is tested in two ways.
        ({}, {"groups": np.where(RUNS < 7, RUNS, 10 + np.arange(96) // 2)}),
        ({}, {"feature_groups": {"both": ["face", "size"]}, "n_flips": 99}),
        ({"metric": "correlation", "stimulus_effects": True}, {"groups": RUNS}),
        ({"metric": "cosine", "target": "linear", "alpha": 0}, {"cv": 3}),
        ({"target": "linear"}, {"groups": RUNS}),
        ({"stimulus_effects": True}, {"cv": [(np.arange(60), np.arange(50, 96))]}),
    ],
)
def test_spheres_solved_together_equal_layers(model, params, plain_calls):
    params = {"estimator": MLEMRegressor(**model), "random_state": 0, **params}
    table = searchlight(X, Y, NEIGHBORS, **params)
    assert not plain_calls
    assert_same(table, layer_profile(X, layers(Y), **params))
    assert table["pvalue"].nunique() > 5


def test_spheres_without_an_intercept_equal_layers_and_are_warned_of(plain_calls):
    model = MLEMRegressor(target="linear", fit_intercept=False)
    params = {"estimator": model, "groups": RUNS, "random_state": 0}
    with pytest.warns(InputWarning, match="far worse than no model"):
        table = searchlight(X, Y, NEIGHBORS, **params)
    assert not plain_calls
    with pytest.warns(InputWarning, match="far worse than no model"):
        assert_same(table, layer_profile(X, layers(Y), **params))


def test_spheres_solved_together_fall_back_on_the_jackknife(plain_calls):
    features, params = (
        X.assign(b=X["kind"] < "b", c=X["kind"] > "b"),
        {"random_state": 0},
    )
    features = features.drop(columns="kind").assign(a=features["kind"] == "b")
    table = searchlight(features, Y, NEIGHBORS, **params)
    assert not plain_calls
    assert table["sign_flips"][:5].tolist() == [True, True, False, False, False]
    assert_same(table, layer_profile(features, layers(Y), **params))


@pytest.mark.parametrize("kind", ["narrow", "wide", "matrix", "cityblock"])
def test_small_layers_solved_together_equal_single_ones(kind, monkeypatch):
    given = layers(Y) | {"constant": Y * 0}
    if kind == "wide":
        given[1] = np.tile(Y, 20)
    elif kind == "matrix":
        given[2] = DistanceMatrix(pdist(Y))
    model = MLEMRegressor(metric=kind if kind == "cityblock" else "euclidean")
    params = {"groups": RUNS, "items": CONDITIONS, "adjacency": "line"}
    params |= {"estimator": model, "confidence": 0.9, "random_state": 0}
    with pytest.warns(InputWarning, match="constant in layer 'constant'"):
        together = layer_profile(X, given, **params)
    monkeypatch.setattr(evaluator, "MIN_STACKED_LAYERS", np.inf)
    with pytest.warns(InputWarning, match="constant in layer 'constant'"):
        assert_same(together, layer_profile(X, given, **params))


@pytest.mark.parametrize("effects", [False, True])
def test_a_small_design_repeats_its_folds(effects, plain_calls):
    params = {"estimator": MLEMRegressor(stimulus_effects=effects), "random_state": 0}
    table = searchlight(X[:32], Y[:32], NEIGHBORS[:2], **params)
    assert not plain_calls
    assert table.attrs["choices"]["n_rounds"] == 6
    expected = layer_profile(X[:32], layers(Y[:32], NEIGHBORS[:2]), **params)
    assert_same(table, expected)


@pytest.mark.parametrize(
    ("features", "params"),
    [
        (X, {"estimator": MLEMRegressor(target="rank")}),
        (X, {"estimator": MLEMRegressor(metric="cityblock")}),
    ],
)
def test_other_models_take_the_plain_route(features, params, plain_calls):
    params = {"adjacency": "line", "random_state": 0, **params}
    table = searchlight(features, Y, NEIGHBORS[:3], **params)
    assert len(plain_calls) == 3
    assert_same(table, layer_profile(features, layers(Y, NEIGHBORS[:3]), **params))


@pytest.mark.parametrize("n_terms", [1, 3, 12])
def test_pivoting_equals_scipy(n_terms):
    rng = np.random.default_rng(n_terms)
    matrix = np.eye(n_terms) + rng.uniform(size=(n_terms, n_terms))
    targets = np.vstack([rng.normal(size=(200, n_terms)), np.zeros(n_terms)])
    found = pivot(matrix, targets)
    solved = ~np.isnan(found[:, 0])
    assert solved.mean() > 0.9
    expected = [optimize.nnls(matrix, b)[0] for b in targets[solved]]
    assert_allclose(found[solved], expected, atol=1e-10)
    assert np.isnan(pivot(np.ones((2, 2)), rng.normal(size=(50, 2)))).all()


def test_nan_units_are_left_out_with_one_warning():
    y = Y.copy()
    y[5, :3] = np.nan
    with pytest.warns(InputWarning, match="3 of the 12 voxels") as caught:
        table = searchlight(X, y, NEIGHBORS, random_state=0)
    assert len(caught) == 1
    assert (
        table[:3].drop(columns=["layer", "feature", "sign_flips"]).isna().all(axis=None)
    )
    expected = searchlight(
        X, Y[:, 3:], NEIGHBORS[1:, 3:], labels=range(1, 6), random_state=0
    )
    assert_same(table[3:].reset_index(drop=True), expected)


@pytest.mark.parametrize(("metric", "n_empty"), [("euclidean", 2), ("correlation", 3)])
def test_empty_spheres_give_nan(metric, n_empty):
    y = np.column_stack([Y, np.ones((96, 2))])
    units = [[12, 13], [], [0], [0, 1, 2, 3]]
    neighbors = np.array([np.isin(np.arange(14), own) for own in units])
    model = MLEMRegressor(metric=metric)
    with pytest.warns(InputWarning, match=f"{n_empty} of the spheres give NaN"):
        table = searchlight(X, y, neighbors, estimator=model, adjacency="line")
    for column in ("importance", "pvalue", "pvalue_fwer", "pvalue_cluster"):
        assert table[column].isna().tolist() == (table["layer"] < n_empty).tolist()
    with pytest.raises(InputError, match="No sphere has distances"):
        searchlight(X, y, neighbors[:n_empty], estimator=model)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"neighbors": NEIGHBORS.T}, r"shape \(n_spheres, 12\).*got shape \(12, 6\)"),
        ({"neighbors": NEIGHBORS * 0.5}, "no weights"),
        ({"neighbors": [[0, 1], [2]]}, "must be a matrix"),
        ({"responses": pd.DataFrame(Y)[::-1]}, "another order"),
        ({"responses": Y[1:]}, "96 and 95"),
        ({"responses": Y.reshape(96, 4, 3)}, "Flatten"),
        ({"responses": np.where(RUNS[:, None] == 1, np.nan, Y)}, "row 8 has the most"),
        ({"responses": DistanceMatrix(1 - np.eye(96))}, "not their distances"),
        ({"groups": np.zeros(96)}, "single group, such as one run"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(InputError, match=message):
        searchlight(**{"features": X, "responses": Y, "neighbors": NEIGHBORS, **given})


def test_a_channel_of_epochs_brings_all_its_times():
    mne = pytest.importorskip("mne")
    data = Y.reshape(96, 4, 3)
    epochs = mne.EpochsArray(data, mne.create_info(4, 100, "eeg"), verbose=False)
    table = searchlight(X, epochs, [[1, 1, 0, 0], [0, 0, 1, 1]], random_state=0)
    spreads = data.std(axis=(0, 2)).repeat(3)
    y = Y * np.median(spreads) / spreads
    assert_same(table, layer_profile(X, {0: y[:, :6], 1: y[:, 6:]}, random_state=0))


def volume(values, size=3.0):
    return nibabel.Nifti1Image(values.astype(float), np.diag([size, size, size, 1]))


def test_maps_hold_the_table_and_skip_a_nan_voxel():
    betas, inside = Y.T.reshape(3, 2, 2, 96).copy(), np.ones((3, 2, 2))
    params = {"groups": RUNS, "adjacency": "faces", "random_state": 0}
    betas[1, 0, 1, 7] = np.nan
    with pytest.warns(InputWarning, match="1 of the 12 voxels") as caught:
        result = volume_searchlight(X, volume(betas), volume(inside), 3, **params)
    assert len(caught) == 1
    inside[1, 0, 1] = 0
    expected = volume_searchlight(X, volume(betas), volume(inside), 3, **params)
    assert set(result.maps) > {"importance", "weight", "pvalue_fwer", "pvalue_cluster"}
    for column, maps in result.maps.items():
        for feature, rows in result.table.groupby("feature"):
            values = maps[feature].get_fdata()
            assert_allclose(values, expected.maps[column][feature].get_fdata())
            assert_allclose(values[*result.voxels[rows["layer"]].T], rows[column])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"radius": 0.008}, "not in metres"),
        ({"mask": volume(np.ones((3, 2, 1)))}, "mask has shape"),
        ({"mask": volume(np.ones((3, 2, 2)), 2)}, "different affines"),
        ({"features": X[1:]}, "96 volumes, but the features have 95"),
        ({"adjacency": "line"}, "'faces'"),
    ],
)
def test_bad_images_are_named(given, message):
    images, mask = volume(Y.T.reshape(3, 2, 2, 96)), volume(np.ones((3, 2, 2)))
    good = {"features": X, "images": images, "mask": mask, "radius": 3}
    with pytest.raises(InputError, match=message):
        volume_searchlight(**good | given)


def test_houses_peak_where_rsa_puts_them(reference):
    trials = pd.read_csv(reference / "haxby/betas.csv")
    features = trials.select_dtypes(bool)
    params = {"groups": trials["run"], "random_state": 0}
    files = reference / "haxby/betas.nii.gz", reference / "haxby/mask.nii.gz"
    result = volume_searchlight(features, *files, 8, standardize=False, **params)
    house = result.maps["importance"]["house"].get_fdata()
    peak = np.unravel_index(np.nanargmax(house), house.shape)
    assert abs(np.subtract(peak, (13, 14, 0))).max() <= 1
    assert result.maps["pvalue_fwer"]["house"].get_fdata()[peak] < 0.05

    image = nibabel.load(files[0])
    away = (result.voxels - peak) @ image.affine[:3, :3].T
    y = image.get_fdata()[*result.voxels[np.linalg.norm(away, axis=1) <= 8].T].T
    rows = result.table[result.table["layer"] == abs(away).sum(axis=1).argmin()]
    columns = ["importance", "std", "weight", "pvalue", "score"]
    assert_allclose(
        rows[columns], layer_profile(features, y, **params)[columns], 1e-6, 1e-10
    )
