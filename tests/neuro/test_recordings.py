"""MNE's objects are equalised at the door, and whatever needs them raw gets them so."""

import mne
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

from sklearn_mlem import MLEMRegressor
from sklearn_mlem._inputs.recordings import equalising_gains
from sklearn_mlem.analysis import layer_profile, noise_ceiling, searchlight
from sklearn_mlem.exceptions import InputError, InputWarning
from sklearn_mlem.neuro import NoiseNormalizer, crossnobis, read_recording, windows

RNG = np.random.default_rng(0)
RUNS, CONDITIONS = np.divmod(np.arange(48), 8)
X = pd.DataFrame({"face": CONDITIONS % 2 == 0, "size": RNG.normal(size=48)})
NAMES = ["Fz", "Cz", "Pz", "C3", "C4", "Oz"]
SIGNAL = RNG.normal(size=(48, 6, 8))
SIGNAL[:, :2] += 2 * X["face"].to_numpy()[:, None, None]
DATA = SIGNAL * np.array([1, 1, 3, 9, 100, 100])[:, None]
TIMES = [k / 100 for k in range(8)]


@pytest.fixture(autouse=True)
def quiet():
    with mne.use_log_level("error"):
        yield


def make_epochs(data=DATA, kinds="eeg", bads=(), **options):
    info = mne.create_info(NAMES, 100, kinds)
    info["bads"] = list(bads)
    return mne.EpochsArray(data, info, **options)


def equalised(y, axes=(0, -1)):
    spreads = y.std(axis=axes, keepdims=True)
    return y * np.median(spreads) / spreads


def profile(responses, **options):
    return layer_profile(X, responses, cv=2, n_flips=99, random_state=0, **options)


def assert_profile(responses, values, labels=TIMES, **options):
    assert_frame_equal(
        profile(responses, **options), profile(values, axis=2, labels=labels)
    )


def test_no_type_of_channel_decides_the_distances():
    epochs = make_epochs(DATA * 1e-13, ["mag"] * 4 + ["grad"] * 2)
    found = profile(epochs)
    scores = DATA / DATA.std(axis=(0, 2), keepdims=True)
    assert_allclose(found["importance"], profile(scores, axis=2)["importance"], 1e-4)
    assert found.query("feature == 'face'")["importance"].mean() > 0.05
    raw = profile(read_recording(epochs, standardize=False))
    assert raw.query("feature == 'face'")["importance"].mean() < 0.01
    assert_profile(read_recording(make_epochs(), standardize=False), DATA)


def test_units_that_do_not_vary_keep_their_gain():
    y = np.array([[1, 0, 1000, np.nan, 0], [3, 8, 1000.0001, 1, 4]], dtype=np.float32)
    assert_array_equal(equalising_gains(y), np.float32([2, 0.5, 1, 1, 1]), strict=True)


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # from MNE's call of pandas
def test_a_file_of_epochs(tmp_path):
    make_epochs(metadata=X).save(path := tmp_path / "a-epo.fif", fmt="double")
    assert_profile(read_recording(path), equalised(DATA))
    with pytest.raises(InputError, match="another order"):
        layer_profile(X[::-1], read_recording(path))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="not a whole file"):
        read_recording(path)


def test_a_spectrum_gives_a_profile_over_frequencies():
    spectrum = make_epochs(bads=["Oz"]).compute_psd("welch", fmin=1)
    power = equalised(spectrum.get_data(), 0)
    assert power.shape == (48, 5, 4)
    assert_profile(spectrum, power, [12.5, 25, 37.5, 50])
    expected = profile(windows(power, 2), labels=[18.75, 31.25, 43.75])
    assert_frame_equal(profile(windows(spectrum, 2)), expected)


def test_lists_of_evoked_and_of_source_estimates():
    evokeds = [mne.EvokedArray(y, mne.create_info(NAMES, 100, "eeg")) for y in DATA]
    assert_profile(evokeds, equalised(DATA))
    evokeds[7].info["bads"] = ["Oz"]
    assert_profile(evokeds, equalised(DATA[:, :5]))
    vertices = [np.arange(3), np.arange(3)]
    sources = [mne.SourceEstimate(y, vertices, 0, 0.01) for y in DATA]
    assert_profile(sources, equalised(DATA))
    assert list(windows(sources, 0.07)) == [0.03, 0.04]
    evokeds[3].reorder_channels(NAMES[::-1])
    sources[3] = mne.SourceEstimate(DATA[3], [np.arange(2), np.arange(4)], 0, 0.01)
    for odd in evokeds, sources:
        with pytest.raises(InputError, match="Items 0 and 3"):
            profile(odd)


@pytest.mark.parametrize("frequencies", [False, True])
def test_the_adjacency_of_mne(frequencies):
    epochs = make_epochs(bads=["Cz"]).set_montage("easycap-M1")
    neighbors, names = mne.channels.find_ch_adjacency(epochs.info, "eeg")
    assert names == NAMES
    values = DATA
    if frequencies:
        values = np.stack([DATA, 5 * DATA[::-1]], axis=2)
        epochs = mne.time_frequency.EpochsTFRArray(
            epochs.info, values, epochs.times, np.array([10.0, 20])
        )
    good = np.array(NAMES) != "Cz"
    values = equalised(values[:, good])
    spheres = [values[:, row[good] > 0] for row in neighbors.toarray()]
    expected = profile({k: y.reshape(48, -1) for k, y in enumerate(spheres)})
    found = searchlight(X, epochs, neighbors, cv=2, n_flips=99, random_state=0)
    assert_allclose(found["weight"], expected["weight"], atol=1e-9)


def test_whitened_epochs_keep_their_axes_and_are_not_equalised():
    noise = NoiseNormalizer().fit(make_epochs(), conditions=CONDITIONS)
    expected = NoiseNormalizer().fit(DATA, conditions=CONDITIONS).transform(DATA)
    white = noise.transform(make_epochs())
    assert_allclose(white, expected)
    assert_allclose(white[:, :, 3], expected[:, :, 3])
    assert_profile(white, expected)
    assert list(windows(white, 0.07)) == [0.03, 0.04]
    with pytest.raises(InputError, match="another order"):
        layer_profile(X[::-1], white)


def test_channels_are_whitened_by_name():
    noise = NoiseNormalizer().fit(make_epochs(bads=["Fz"]))
    expected = NoiseNormalizer().fit_transform(DATA[:, 1:])
    assert_allclose(noise.transform(make_epochs().pick(NAMES[::-1])), expected)
    with pytest.raises(InputError, match=r"bad or absent.*'Oz'"):
        noise.transform(make_epochs(bads=["Oz"]))


class Whiten(TransformerMixin, BaseEstimator):
    """A transformer that was fitted on the values as they were recorded."""

    def fit(self, y):
        return self

    def transform(self, y):
        return NoiseNormalizer().fit(DATA).transform(y)


@pytest.mark.parametrize("search", [False, True])
def test_a_response_transformer_gets_what_was_recorded(search):
    model = MLEMRegressor(response_transformer=Whiten())
    model = GridSearchCV(model, {"alpha": [1]}, cv=2) if search else model
    found = profile(make_epochs(DATA[..., :1]), estimator=model)
    assert_allclose(found["weight"], profile(DATA[..., 0], estimator=model)["weight"])


def test_crossnobis_equalises_unless_it_has_a_precision():
    def last(responses, **options):
        layers = crossnobis(responses, CONDITIONS, RUNS, axis=2, **options)
        return list(layers.values())[-1].condensed()

    epochs = make_epochs()
    precision = NoiseNormalizer().fit(epochs, conditions=CONDITIONS).precision_
    for y in epochs, windows(epochs, 0.01):
        assert_allclose(last(y), last(equalised(DATA)))
        assert_allclose(last(y, standardize=False), last(DATA))
        assert_allclose(last(y, precision=precision), last(DATA, precision=precision))


def test_equalising_leaves_crossnobis_unbiased():
    noise = np.random.default_rng(1).standard_t(3, size=(6, 20_000, 1))
    epochs = mne.EpochsArray(noise, mne.create_info(20_000, 100, "eeg"))
    distance = crossnobis(epochs, [0, 1] * 3, [0, 0, 1, 1, 2, 2])[0].condensed()
    assert abs(distance) < 0.05  # the squared distance between the means is about 1


def test_the_ceiling_refuses_trials_in_other_orders():
    order = np.random.default_rng(2).permutation(48)
    trials = pd.DataFrame({"trial": range(48), "block": np.arange(48) // 4})
    words = np.array(list("abcdefgh"))[CONDITIONS]
    ours = trials.assign(word=words, image=order, correct=order > 9, subject="a")
    same = ours.assign(correct=order < 38, subject="b")
    epochs = [make_epochs(metadata=table) for table in (ours, same)]
    assert_allclose(noise_ceiling(epochs)["lower"], 1)
    for column in "word", "image":
        first = ours[["trial", "block", column]]
        second = first.assign(**{column: first[column].to_numpy()[order]})
        with pytest.raises(InputError, match=f"'{column}' in other orders"):
            noise_ceiling([make_epochs(metadata=table) for table in (first, second)])
    events = [np.c_[:48, [0] * 48, c + 1] for c in (CONDITIONS, CONDITIONS[order])]
    with pytest.raises(InputError, match="'event_id' in other orders"):
        noise_ceiling([make_epochs(events=own) for own in events])


def test_five_units_that_hold_most_of_the_variance():
    y = np.random.default_rng(0).normal(size=(48, 100))
    y[:, 10:13] *= 30
    with pytest.warns(InputWarning, match="Five units hold over half") as caught:
        profile({"a": y, "b": 2 * y})
    assert len(caught) == 1
    with pytest.warns(InputWarning, match="Five units hold over half"):
        MLEMRegressor().fit(X, y)
    for options in (
        {"response_transformer": StandardScaler()},
        {"response_transformer": PCA(30)},
        {"metric": "seuclidean"},
    ):
        MLEMRegressor(**options).fit(X, y)
    few, mild = y[:, :20], y[:, 20:45] * np.r_[[1] * 20, [2.3] * 5]
    for harmless in few, np.c_[few, np.zeros((48, 80))], mild:
        MLEMRegressor().fit(X, harmless)
