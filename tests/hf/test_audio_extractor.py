"""Sounds: the plain model's result, over the frames that are real or chosen."""

import numpy as np
import pandas as pd
import pytest
import soundfile
import transformers
from media_models import chord, sound_states, tiny_speech
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import resample_poly

from sklearn_mlem import HFAudioExtractor
from sklearn_mlem.exceptions import InputError
from sklearn_mlem.hf._sounds import AudioReader

RATE = 16_000
SOUND = chord(0)


@pytest.fixture(scope="module")
def whisper():
    """It does not normalise the level, so a wrong scale shows."""
    return HFAudioExtractor(tiny_speech("whisper"))


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("wav2vec2", {}),
        ("wav2vec2", {"feat_extract_norm": "layer", "do_stable_layer_norm": True}),
        ("hubert", {}),
        ("wavlm", {}),
        ("whisper", {}),
    ],
)
def test_each_sound_gets_what_it_gets_alone(model_type, settings, tmp_path):
    model = tiny_speech(model_type, **settings)
    for part in model:
        part.save_pretrained(tmp_path)
    # Some have one length, and some only as many frames.
    lengths = [8000, 8000, 8001, 400, 719, 720, 32_000]
    sounds = [chord(seed, n / RATE) for seed, n in enumerate(lengths)]
    alone = [sound_states(*model, sound) for sound in sounds]
    for pooling, expected in {
        "auto": [states.mean(axis=1) for states in alone],
        "first": [states[:, 0] for states in alone],
        "last": [states[:, -1] for states in alone],
    }.items():
        extractor = HFAudioExtractor(tmp_path, pooling=pooling)
        layers = extractor.transform_layers([(sound, RATE) for sound in sounds])
        assert_allclose(layers, expected, atol=2e-5)


def test_a_checkpoint_without_the_embedding_of_masked_frames(tmp_path):
    model, processor = tiny_speech()
    expected = sound_states(model, processor, SOUND)[-1].mean(axis=0)
    del model.masked_spec_embed
    for part in (model, processor):
        part.save_pretrained(tmp_path)
    responses = HFAudioExtractor(tmp_path).transform([(SOUND, RATE)])
    assert_allclose(responses[0], expected, atol=1e-5)


@pytest.mark.parametrize(("model_type", "first"), [("wav2vec2", 200), ("whisper", 0)])
def test_parts_of_a_recording_share_one_pass(model_type, first, tmp_path):
    model, passes = tiny_speech(model_type), []
    states = sound_states(*model, SOUND)
    model[0].encoder.register_forward_pre_hook(lambda *_: passes.append(1))
    soundfile.write(path := tmp_path / "a.wav", SOUND, RATE, "FLOAT")
    centres = (first + 320 * np.arange(states.shape[1])) / RATE
    spans = [
        (0, 0.5),
        (0.1, 0.3),
        (0.3, 0.51),
        (0.3, 0.58),
        (0.205, 0.209),
        (0.499, 0.5),
        (0, 0.001),
    ]
    expected = []
    for start, end in spans:
        inside = np.flatnonzero((start <= centres) & (centres < end))
        nearest = [abs(centres - (start + end) / 2).argmin()]
        expected.append(states[:, inside if len(inside) else nearest].mean(axis=1))
    extractor = HFAudioExtractor(model, batch_size=1)
    table = pd.DataFrame([(path, *span) for span in spans])
    assert_allclose(extractor.transform_layers(table), expected, atol=1e-5)
    assert len(passes) == 1
    rows = [(SOUND, RATE, 0.1, 0.1 + 0.2), path]
    assert_allclose(extractor.transform_layers(rows), expected[1::-1], atol=1e-5)


@pytest.mark.parametrize("model_type", ["wav2vec2", "whisper"])
def test_a_span_lies_where_its_sound_is(model_type):
    # Layer 0 sees only nearby samples, once nothing is normalised over time.
    settings = {"feat_extract_norm": "layer", "num_conv_pos_embeddings": 1}
    model = tiny_speech(model_type, **settings if model_type == "wav2vec2" else {})
    model[1].do_normalize = False
    sound, changed = chord(0, 1.5), chord(0, 1.5)
    changed[16_000:16_320] *= 0.5
    starts = np.arange(74) / 50
    before, after = (
        HFAudioExtractor(model, layer=0).transform(
            [(samples, RATE, start, start + 0.02) for start in starts]
        )
        for samples in (sound, changed)
    )
    assert starts[abs(after - before).sum(axis=1).argmax()] == 1.0


def test_integers_and_channels(whisper, tmp_path):
    whole = (SOUND * 2**15).astype(np.int16)
    plain, apart = whole / 2**15, chord(1).round(2) // 2**-10 * 2**-10
    stereo = np.c_[plain + apart, plain - apart]
    rows = [(whole, RATE), (whole.astype(np.int32) << 16, RATE), (stereo, 16e3)]
    for name, samples, subtype in [
        ("a.wav", whole, "PCM_16"),
        ("b.flac", whole, "PCM_24"),
        ("c.wav", stereo, "FLOAT"),
    ]:
        soundfile.write(tmp_path / name, samples, RATE, subtype)
        rows += [tmp_path / name, soundfile.read(tmp_path / name)]
    *responses, expected, louder = whisper.transform(
        [*rows, (plain, RATE), (2 * plain, RATE)]
    )
    assert_array_equal(responses, [expected] * len(rows))
    assert (louder != expected).all()
    byte = (whole >> 8) + 128
    rows = [(byte.astype(np.uint8), RATE), (byte / 128 - 1, RATE)]
    assert_array_equal(*whisper.transform(rows))


@pytest.mark.parametrize("rate", [11_025, 44_100, 48_000])
def test_other_rates(rate, tmp_path):
    extractor, sound = HFAudioExtractor(tiny_speech()), chord(0, rate=rate)
    soundfile.write(path := tmp_path / "a.wav", sound, rate, "FLOAT")
    rule = resample_poly(sound, RATE, rate)
    rows = [path, (rule, RATE), (SOUND, RATE), (sound, RATE)]
    ours, by_rule, native, misread = extractor.transform(rows)
    assert_allclose(ours, by_rule, atol=1e-5)
    assert abs(ours - native).max() < abs(misread - native).max() / 20


def test_the_limit(whisper, tmp_path):
    sound = chord(0, 2.5, 8000)
    soundfile.write(path := tmp_path / "long.wav", sound, 8000, "FLOAT")
    for row in (path, (sound, 8000)):
        with pytest.raises(InputError, match=r"lasts 2.5 s.* is 2 s.*truncate=True"):
            whisper.fit([row])
    cutting = HFAudioExtractor(whisper.model, truncate=True)
    assert_array_equal(
        cutting.transform([path]), whisper.transform([(sound[:16_000], 8000)])
    )
    with pytest.raises(InputError, match=r"1.9 to 2.2 s. It is truncated at 2 s"):
        cutting.transform([(path, 1.9, 2.2)])
    with pytest.raises(InputError, match="is 120 s"):
        HFAudioExtractor(tiny_speech()).fit([(np.zeros(121 * 8000), 8000)])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (SOUND, r"must be a path, .*\(samples, rate\)"),
        ((RATE, SOUND), "must be a path"),
        (("a.wav", 0.1, np.nan), "must be a path"),
        (None, "must be a path"),
        ((SOUND, 44.1), "has the rate 44.1"),
        ((np.array([SOUND, SOUND]), RATE), r"has the shape \(2, 8000\)"),
        ((SOUND[:0], RATE), "has no samples"),
        ((SOUND[:399], RATE), r"lasts 0.0249 s, .* needs 0.025 s"),
        ((SOUND * 2**15, RATE), "has a sample of size"),
        ((SOUND * np.nan, RATE), "has a sample of size nan"),
        (((SOUND * 2**15).astype(np.int64), RATE), "has int64 samples"),
        (((SOUND * 2**15).astype(np.int32), RATE), "has int32 samples that all fit"),
        ((SOUND, RATE, 100, 200), "has no span from 100 to 200 s.* 0.5, in seconds"),
        ((SOUND, RATE, 0.2, 0.2), "has no span"),
        ((SOUND, RATE, -0.1, 0.2), "has no span"),
        ((SOUND, RATE, 0.4, 0.61), "has no span"),
        ("absent.wav", "is 'absent.wav', which is not a file"),
    ],
)
def test_bad_sounds(row, message):
    with pytest.raises(InputError, match=f"Row 1 of stimuli {message}"):
        HFAudioExtractor(tiny_speech()).fit([(SOUND, RATE), row])


def test_bad_files(whisper, tmp_path):
    soundfile.write(cut := tmp_path / "cut.flac", chord(0, 1.5), RATE)
    cut.write_bytes(cut.read_bytes()[:-3000])
    (page := tmp_path / "page.wav").write_text("<html>")
    for path in (cut, page):
        message = f"Row 1 .*{path.name}', which cannot be decoded"
        with pytest.raises(InputError, match=message):
            whisper.fit([(SOUND, RATE), path])


def test_a_model_whose_frames_have_no_known_times(tmp_path):
    for config in (transformers.ASTConfig(), transformers.SEWConfig()):
        config.save_pretrained(folder := tmp_path / config.model_type)
        with pytest.raises(InputError, match=r"neither wav2vec 2\.0 nor Whisper"):
            HFAudioExtractor(folder).fit([(SOUND, RATE)])


@pytest.mark.parametrize("rate", [16_000, 8000])
def test_a_part_of_a_long_recording_is_heard_in_a_window(rate, tmp_path):
    model, passes = tiny_speech("whisper"), []  # Its limit is 2 seconds.
    extractor, sound = HFAudioExtractor(model), chord(0, 6.5, rate)
    soundfile.write(path := tmp_path / "long.flac", sound, rate)
    sound = soundfile.read(path)[0]
    # Each span, after the start of its window.
    parts = [
        (0, 0.1, 0.3),
        (2, 2.7, 2.9),
        (2, 3.1, 3.4),
        (3, 3.6, 3.8),
        (4.5, 6.2, 6.55),
        (2.5, 2.6, 4.4),
    ]
    cut = [
        (sound[int(at * rate) : int((at + 2) * rate)], rate, a - at, b - at)
        for at, a, b in parts
    ]
    expected = extractor.transform_layers(cut)
    model[0].encoder.register_forward_pre_hook(lambda _, x: passes.append(len(x[0])))
    for recording in ([path], [sound, rate]):
        rows = [(*recording, start, end) for _, start, end in parts]
        assert_allclose(extractor.transform_layers(rows), expected, atol=1e-5)
    assert sum(passes) == 2 * 5
    with pytest.raises(InputError, match=r"has a span of 2.5 s, .* is 2 s"):
        extractor.fit([(path, 1, 3.5)])
    with pytest.raises(InputError, match=r"has no span from 6.4 to 6.7 s.* <= 6.5,"):
        extractor.fit([(path, 6.4, 6.7)])


def test_the_window_of_wav2vec_lasts_30_seconds():
    extractor = HFAudioExtractor(tiny_speech())
    sound = np.random.default_rng(0).uniform(-1, 1, 121 * 1000)
    heard = extractor.transform([(sound, 1000, 61, 61.5)])
    assert_array_equal(
        heard, extractor.transform([(sound[45_000:75_000], 1000, 16, 16.5)])
    )


@pytest.mark.parametrize("kind", ["WAV", "AIFF", "RF64", "W64", "AU"])
def test_a_file_that_is_cut_short(whisper, kind, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", SOUND, RATE, format=kind)
    whisper.fit([path])
    path.write_bytes(path.read_bytes()[:4800])
    with pytest.raises(
        InputError, match=r"is cut short: it has 4,\d+ of the 16,\d+ bytes"
    ):
        whisper.fit([path])


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000, 16_044])
def test_a_whole_file_whose_header_is_loose_about_its_size(whisper, size, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", SOUND, RATE)
    expected, data = whisper.transform([path]), path.read_bytes()
    assert data[36:40] == b"data"
    path.write_bytes(data[:40] + size.to_bytes(4, "little") + data[44:])
    assert_array_equal(whisper.transform([path]), expected)


def test_entries_that_may_hold_a_normalised_last_layer_are_not_served(
    tmp_path, monkeypatch
):
    model = tiny_speech(do_stable_layer_norm=True)
    extractor = HFAudioExtractor(model, cache=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("sklearn_mlem._stored._was_misread", lambda *_: False)
        patch.setattr(AudioReader, "pool", lambda _, states, picks: states[:, 0] * 0)
        assert not extractor.transform([(SOUND, RATE)]).any()
    expected = sound_states(*model, SOUND)[-1].mean(axis=0)
    assert_allclose(extractor.transform([(SOUND, RATE)])[0], expected, atol=1e-5)
