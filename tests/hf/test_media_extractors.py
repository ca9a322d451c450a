"""What the extractors of images and of sounds share with that of texts."""

import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile
import transformers
from media_models import chord, picture, tiny_speech, tiny_vision
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from sklearn_mlem import (
    HFActivationExtractor,
    HFAudioExtractor,
    HFImageExtractor,
    MLEMRegressor,
)
from sklearn_mlem.analysis import layer_profile, model_profile
from sklearn_mlem.exceptions import InputError, InputWarning
from sklearn_mlem.hf._media import MediaReader

FEATURES = pd.DataFrame({"strong": [0, 1] * 12, "other": [0, 0, 1, 1] * 6})


def image(seed, strong=1):
    return picture(seed) // (8 - 7 * strong)


def sound(seed, strong=1):
    return chord(seed, 0.2) / (100 - 99 * strong), 16_000


@pytest.fixture(scope="module", params=["images", "sounds"])
def kind(request, tmp_path_factory):
    """An extractor of a folder, with ways to make and to save a stimulus."""
    folder = tmp_path_factory.mktemp("model")
    images = request.param == "images"
    model = tiny_vision("resnet") if images else tiny_speech("whisper")
    for part in model:
        part.save_pretrained(folder)

    def save(stimulus, stem):
        path = stem.with_suffix(".png" if images else ".wav")
        if images:
            Image.fromarray(stimulus).save(path)
        else:
            soundfile.write(path, *stimulus, "FLOAT")
        return path

    return SimpleNamespace(
        name=request.param,
        extractor=(HFImageExtractor if images else HFAudioExtractor)(folder),
        loaded=model,
        make=image if images else sound,
        save=save,
    )


@pytest.fixture
def batches(monkeypatch):
    """The size of each batch that a model runs."""
    sizes, run = [], MediaReader._run

    def counted(self, inputs, *rest):
        sizes.append(len(inputs))
        return run(self, inputs, *rest)

    monkeypatch.setattr(MediaReader, "_run", counted)
    return sizes


def changed(kind, **settings):
    return clone(kind.extractor).set_params(**settings)


def test_the_cache_goes_by_content(kind, tmp_path, batches):
    cached = changed(kind, cache=tmp_path / "cache")
    a, b = (kind.save(kind.make(i), tmp_path / name) for i, name in enumerate("ab"))
    expected = [changed(kind, layer=k).transform([a, b]) for k in range(3)]
    cached.transform([a, b])
    a.rename(spare := tmp_path / f"c{a.suffix}")
    b.rename(a)
    batches.clear()
    for k in range(3):
        stored = cached.set_params(layer=k).transform([spare, a, kind.make(0)])
        assert_array_equal(stored, expected[k][[0, 1, 0]])
    assert not batches
    kind.save(kind.make(2), a)
    assert_array_equal(cached.transform([a]), kind.extractor.transform([kind.make(2)]))


def test_the_cache_tells_settings_apart(kind, tmp_path):
    model, processor = kind.loaded
    other = pickle.loads(pickle.dumps(processor))
    other.image_mean, other.padding_value = (0.1, 0.2, 0.3), 0.1
    stimuli = [kind.make(0)]
    for settings in [
        {"model": (model, processor)},
        {"model": (model, other)},
        {"pooling": "flatten" if kind.name == "images" else "last"},
        {"untrained": True, "random_state": 1},
    ]:
        expected = changed(kind, **settings).transform(stimuli)
        for _ in ("cold", "warm"):
            cached = changed(kind, cache=tmp_path, **settings)
            assert_array_equal(cached.transform(stimuli), expected)


def test_a_file_that_changes_during_the_run(kind, tmp_path, monkeypatch):
    paths = [kind.save(kind.make(i), tmp_path / str(i)) for i in range(2)]

    def overwrite(*_):
        kind.save(kind.make(9), paths[1])

    with kind.loaded[0].encoder.register_forward_pre_hook(overwrite):
        extractor = changed(kind, model=kind.loaded, batch_size=1)
        with pytest.raises(InputError, match=r"Row 1 .* changed while"):
            extractor.transform(paths)


def test_batches_and_the_bar(kind, batches, capsys):
    stimuli = [kind.make(i % 5) for i in range(7)]
    whole = kind.extractor.transform(stimuli)
    assert not capsys.readouterr().err
    parts = changed(kind, batch_size=2, verbose=True).transform(stimuli)
    assert batches == [5, 2, 2, 1]
    assert "7/7" in capsys.readouterr().err
    assert_allclose(parts, whole, atol=1e-5)


def test_untrained_weights_and_precision(kind):
    stimuli = [kind.make(0)]
    one, again, two = (
        changed(kind, untrained=True, random_state=seed).transform(stimuli)
        for seed in (1, 1, 2)
    )
    assert_array_equal(one, again)
    assert not np.allclose(one, two, atol=0.01)
    exact = kind.extractor.transform(stimuli)
    rough = changed(kind, dtype="bfloat16").transform(stimuli)
    assert rough.dtype == np.float32
    assert 0 < np.linalg.norm(rough - exact) < 0.05 * np.linalg.norm(exact)


def test_loaded_models_and_pickles(kind):
    stimuli, (model, processor) = [kind.make(0), kind.make(1)], kind.loaded
    expected = kind.extractor.transform(stimuli)
    # As in CLIPProcessor and WhisperProcessor.
    bundle = SimpleNamespace(image_processor=processor, feature_extractor=processor)
    responses = changed(kind, model=(model.train(), bundle)).transform(stimuli)
    assert model.training
    model.eval()
    assert_allclose(responses, expected, atol=1e-6)
    copy = pickle.loads(pickle.dumps(changed(kind).fit(stimuli)))
    table = copy.set_output(transform="pandas").transform(stimuli)
    assert_array_equal(table.to_numpy(), expected)


def test_from_stimuli_to_a_profile(kind):
    stimuli = [kind.make(*row) for row in enumerate(FEATURES["strong"])]
    models = {"a": kind.extractor, "b": changed(kind, untrained=True)}
    profile = model_profile(FEATURES, stimuli, models, random_state=0)
    layers = kind.extractor.transform_layers(stimuli, [1, 2])
    expected = layer_profile(FEATURES, layers, labels=[1, 2], random_state=0)
    ours = profile.query("model == 'a'").drop(columns="model")
    pd.testing.assert_frame_equal(ours, expected)
    assert set(profile.groupby("model")["importance"].idxmax() % 2) == {0}

    inside = MLEMRegressor(response_transformer=kind.extractor)
    responses = kind.extractor.transform(stimuli)
    assert_allclose(
        cross_val_score(inside, FEATURES, stimuli, cv=2),
        cross_val_score(MLEMRegressor(), FEATURES, responses, cv=2),
        atol=1e-4,
    )


@pytest.mark.parametrize("form", [str, lambda path: path])
def test_repeated_files(kind, form, tmp_path):
    paths = [form(kind.save(kind.make(i), tmp_path / str(i))) for i in range(23)]
    paths.append(paths[4])
    profile = partial(
        model_profile, FEATURES, paths, [kind.extractor], layers=[1], random_state=0
    )
    pd.testing.assert_frame_equal(profile(), profile(groups=[*range(23), 4]))
    message = r"Repeated files: row 23, .*4\.\w+', repeats"
    with pytest.warns(InputWarning, match=message):
        profile(groups=range(24))


def test_the_wrong_extractor_names_the_right_one(kind, tmp_path):
    right, stimulus = type(kind.extractor), kind.make(0)
    path = kind.save(stimulus, tmp_path / "a")
    transformers.BertConfig().save_pretrained(tmp_path)
    forms = [[path], [str(path)], pd.DataFrame([str(path)]), [stimulus]]
    for stimuli in forms + [[Image.new("L", (2, 2))]] * (kind.name == "images"):
        with pytest.raises(InputError, match=f"use {right.__name__}") as caught:
            HFActivationExtractor(tmp_path).transform(stimuli)
        # The message itself is for users of the command too.
        assert str(caught.value).startswith(f"These stimuli are {kind.name}")
        assert "Extractor" not in str(caught.value)
    with pytest.raises(InputError, match=r"reads text.*\n.*use HFActivationExtractor"):
        right(tmp_path).transform([path])
    for wrong in {HFActivationExtractor, HFAudioExtractor, HFImageExtractor} - {right}:
        with pytest.raises(InputError, match=f"use {right.__name__}") as caught:
            wrong(kind.extractor.model).transform(["Hi."])
        assert "Extractor" not in str(caught.value)
