"""Containers that say which stimulus each row is: xarray, rsatoolbox and MNE."""

from types import SimpleNamespace

import mne
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

from sklearn_mlem import ConditionalPermutationImportance, DistanceMatrix, MLEMRegressor
from sklearn_mlem.analysis import layer_profile
from sklearn_mlem.datasets import make_mlem
from sklearn_mlem.exceptions import InputError
from sklearn_mlem.neuro import NoiseNormalizer, crossnobis, read_recording, windows

NAMES = [f"s{k}" for k in range(40)]
DATA = make_mlem(40, n_features=2, random_state=0)
X, Y = DATA.features, DATA.responses[:, :4]
NAMED = X.set_axis(NAMES)
TIMED = Y[..., None] * np.arange(6) + np.random.default_rng(0).normal(size=(40, 4, 6))
SORTED = np.argsort(NAMES)


def profile(features, responses, **options):
    return layer_profile(features, responses, cv=2, random_state=0, **options)


def equalised(y):
    spreads = y.std(axis=(0, 2), keepdims=True)
    return y * np.median(spreads) / spreads


def make_epochs(kinds=("eeg",) * 4, metadata=X):
    info = mne.create_info(6, 100, [*kinds, "stim", "eeg"])
    info["bads"] = ["5"]
    data = np.concatenate([TIMED, 1e3 * TIMED[:, :2]], axis=1)
    return mne.EpochsArray(data, info, tmin=-0.02, metadata=metadata, verbose=False)


CARRIERS = {
    "pandas": lambda y, names: pd.DataFrame(y, names),
    "xarray": lambda y, names: xr.DataArray(y, {"s": names}, ["s", "unit"]),
    "a coordinate": lambda y, names: xr.DataArray(y, {"n": ("s", names)}, ["s", "u"]),
    "rsatoolbox": lambda y, names: SimpleNamespace(
        measurements=y, obs_descriptors={"name": names, "onset": range(40, 0, -1)}
    ),
    "a square": lambda y, names: DistanceMatrix(
        xr.DataArray(np.linalg.norm(y[:, None] - y, axis=2), {"a": names, "b": names})
    ),
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_another_order_is_refused(carrier):
    right, wrong = (
        CARRIERS[carrier](Y[rows], np.array(NAMES)[rows])
        for rows in (slice(None), SORTED)
    )
    model = MLEMRegressor().fit(NAMED, right)
    assert_allclose(model.coef_, MLEMRegressor().fit(X, Y).coef_)
    for call in (
        lambda: MLEMRegressor().fit(NAMED, wrong),
        lambda: model.score(NAMED, wrong),
        lambda: ConditionalPermutationImportance().fit(NAMED, wrong),
        lambda: profile(NAMED, wrong),
        lambda: profile(NAMED, {"a": wrong}),
        lambda: profile(NAMED, [wrong, wrong], axis=0),
        lambda: profile(X, {"a": right, "b": wrong}),
    ):
        with pytest.raises(InputError, match="another order"):
            call()


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_layers_of_a_data_array(axis):
    coordinates = {"s": NAMES, "region": list("abcdef")}
    y = xr.DataArray(TIMED, coordinates, ["s", "unit", "region"])
    order = ["s", "unit"]
    y = y.transpose(*order[:axis], "region", *order[axis:])
    expected = profile(X, TIMED, axis=2, labels=list("abcdef"))
    assert_frame_equal(profile(NAMED, y, axis=axis), expected)
    assert_frame_equal(profile(NAMED, y.to_dataset("region")), expected)
    with pytest.raises(InputError, match="another order"):
        profile(NAMED, y.sortby("s"), axis=axis)


def test_a_column_that_both_sides_have():
    table = pd.DataFrame({"finger": np.arange(40) % 5 + 1})
    y = xr.DataArray(Y, {"finger": ("trial", table["finger"])}, ["trial", "unit"])
    MLEMRegressor().fit(table, y)
    MLEMRegressor().fit(table / 10, y)
    with pytest.raises(InputError, match=r"both have 'finger'.* 2 in X and 1 in y"):
        MLEMRegressor().fit(table, y.sortby("finger"))
    distances = crossnobis(Y, table["finger"], np.arange(40) // 10)
    with pytest.raises(InputError, match="both have 'finger'"):
        MLEMRegressor().fit(pd.DataFrame({"finger": [5, 4, 3, 2, 1]}), distances)
    with pytest.raises(InputError, match="both have 'finger'"):
        crossnobis(y.sortby("finger"), table["finger"], np.arange(40) // 10)


def test_epochs_are_layers_of_their_good_channels():
    epochs = make_epochs()
    times = [-0.02, -0.01, 0.0, 0.01, 0.02, 0.03]
    expected = profile(X, equalised(TIMED), axis=2, labels=times)
    assert_frame_equal(profile(epochs.metadata, epochs), expected)
    assert list(crossnobis(epochs, np.arange(40) % 4, np.arange(40) // 20)) == times
    assert NoiseNormalizer().fit_transform(epochs).shape == TIMED.shape


def test_epochs_are_one_y():
    epochs, flat, cv = make_epochs(), equalised(TIMED).reshape(40, -1), KFold(2)
    scores = cross_val_score(MLEMRegressor(), X, read_recording(epochs), cv=cv)
    assert_allclose(scores, cross_val_score(MLEMRegressor(), X, flat, cv=cv))
    # A splitter cuts the Epochs themselves before they reach the door.
    a, b = ((X[k], equalised(TIMED[k]).reshape(20, -1)) for k in np.s_[:20, 20:])
    expected = MLEMRegressor().fit(*b).score(*a), MLEMRegressor().fit(*a).score(*b)
    assert_allclose(cross_val_score(MLEMRegressor(), X, epochs, cv=cv), expected)
    search = GridSearchCV(MLEMRegressor(), {"alpha": [1]}, cv=cv)
    ours, theirs = (profile(X, {0: y}, estimator=search) for y in (epochs, flat))
    assert_frame_equal(ours, theirs)


@pytest.mark.parametrize("metadata", [X, None])
def test_dropped_and_reordered_epochs(metadata):
    epochs = make_epochs(metadata=metadata).drop([3, 7], verbose=False)
    kept = X.drop([3, 7])
    y = equalised(np.delete(TIMED, [3, 7], 0))
    expected = MLEMRegressor().fit(kept, y.reshape(38, -1))
    for table in X.iloc[epochs.selection], kept.reset_index(drop=True):
        assert_allclose(MLEMRegressor().fit(table, epochs).coef_, expected.coef_)
    for y in epochs, windows(epochs, 0.03):
        with pytest.raises(InputError, match=r"40 rows and y has 38.*selection"):
            profile(X, y)
        with pytest.raises(InputError, match="another order"):
            profile(kept[::-1], y)


def test_metadata_vouches_for_its_own_rows():
    table = pd.DataFrame({"kind": list("abcd") * 10})
    epochs = make_epochs(metadata=table)[SORTED]
    MLEMRegressor().fit(epochs.metadata.reset_index(drop=True), epochs)
    epochs = make_epochs(metadata=table).drop([3], verbose=False)
    with pytest.raises(InputError, match="both have 'kind'"):
        MLEMRegressor().fit(table.drop(20), epochs)


def test_misused_epochs():
    with pytest.raises(InputError, match=r"Pass epochs\.metadata"):
        MLEMRegressor().fit(make_epochs(), Y)
    with pytest.raises(InputError, match="concatenate_epochs"):
        profile(X, [make_epochs(), make_epochs()])
    with pytest.raises(InputError, match="no good channel"):
        profile(X, make_epochs(["misc"] * 4))
    with pytest.raises(InputError, match="Epochs are empty"):
        profile(X, make_epochs().drop(range(40), verbose=False))


@pytest.mark.parametrize("average", [False, True])
def test_windows(average):
    layers = windows(TIMED, 3, 2, times=np.arange(6) / 10, average=average)
    assert list(layers) == [0.1, 0.3]
    part = TIMED[..., 2:5]
    assert_array_equal(layers[0.3], part.mean(2) if average else part.reshape(40, -1))
    of_epochs = windows(make_epochs(), 0.03, 0.02, average=average, standardize=False)
    assert list(of_epochs) == [-0.01, 0.01]
    expected = profile(X, dict(layers), labels=list(of_epochs))
    assert_frame_equal(profile(X, of_epochs), expected)
    of_epochs = windows(make_epochs(), 0.03, 0.02, average=average)
    layers = windows(equalised(TIMED), 3, 2, average=average)
    expected = profile(X, layers, labels=list(of_epochs))
    assert_frame_equal(profile(X, dict(of_epochs)), expected)
    assert list(windows(make_epochs(), 0.05)) == [0, 0.01]


def test_windows_keep_labels_and_copy_nothing():
    y = xr.DataArray(TIMED, {"s": NAMES, "t": range(0, 60, 10)}, ["s", "unit", "t"])
    assert list(windows(y, 5)) == [20, 30]
    with pytest.raises(InputError, match="another order"):
        profile(NAMED, windows(y.sortby("s"), 5))
    huge = np.broadcast_to(1.0, (100, 100, 20_000))
    assert len(windows(huge, 10_000)) == 10_001


@pytest.mark.parametrize(
    ("epochs", "options", "message"),
    [
        (False, {"width": 0.05}, "counts samples"),
        (False, {"width": 7}, "6 samples"),
        (False, {"width": 2, "step": 0}, "step counts samples"),
        (False, {"width": 2, "times": range(4)}, "last axis"),
        (False, {"width": 2, "times": [0, 1, 1, 2, 3, 4]}, "increasing"),
        (True, {"width": 3}, "0.06 seconds"),
        (True, {"width": 0.001}, "at least one sample"),
        (True, {"width": 0.03, "step": 1}, "step is in seconds"),
    ],
)
def test_bad_windows(epochs, options, message):
    with pytest.raises(InputError, match=message):
        windows(make_epochs() if epochs else TIMED, **options)
