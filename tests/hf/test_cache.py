"""The activation cache."""

import copy
import hashlib
import shutil
import subprocess
import sys
import zlib

import numpy as np
import pytest
import transformers
from joblib import Parallel, delayed
from language_models import MINI, assert_close, batches_run, n_texts, save, tiny
from sklearn.model_selection import GridSearchCV, KFold

from sklearn_mlem import HFActivationExtractor, MLEMRegressor
from sklearn_mlem.datasets import make_short_sentences

TEXTS = [f"{i} " + "word " * (i % 7) for i in range(20)]


def run(extractor, texts=TEXTS):
    """All layers, and the number of texts that went through the model."""
    with batches_run() as batches:
        return extractor.transform_layers(texts), n_texts(batches)


def entries(folder):
    return sorted(folder.glob("activations-v1/*/*.bin"))


def test_a_miss_stores_every_layer(tmp_path):
    model = tiny()
    extractor = HFActivationExtractor(model, layer=1, cache=tmp_path)
    one_layer = extractor.transform(TEXTS)
    cached, n_run = run(extractor)
    assert n_run == 0
    np.testing.assert_array_equal(cached[:, 1], one_layer)
    assert_close(cached, run(HFActivationExtractor(model))[0])
    mixed, n_run = run(extractor, [TEXTS[5], "New.", TEXTS[2]])
    assert n_run == 1
    np.testing.assert_array_equal(mixed[[0, 2]], cached[[5, 2]])


def test_a_search_over_layers_runs_each_sentence_once(tmp_path, monkeypatch):
    data = make_short_sentences()
    features, sentences = data.features[::13], data.sentences[::13]
    extractor = HFActivationExtractor(MINI, pooling="cls", cache=tmp_path)
    search = GridSearchCV(
        MLEMRegressor(response_transformer=extractor),
        {"response_transformer__layer": range(1, 13)},
        cv=KFold(5, shuffle=True, random_state=0),
    )
    with batches_run() as batches:
        search.fit(features, sentences)
    assert n_texts(batches) == len(sentences)
    assert len(set(search.cv_results_["mean_test_score"])) == 12

    # With another model in memory, a warm cache still loads no weights.
    HFActivationExtractor(tiny(), untrained=True).transform(["Hi."])
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", None)
    assert run(extractor, sentences)[1] == 0


def test_the_key_covers_all_that_changes_the_result(tmp_path):
    network, tokenizer = model = tiny()
    retokenised = copy.deepcopy(tokenizer)
    retokenised.add_tokens(["or"])
    variants = [
        {},
        {"pooling": "mean"},
        {"pooling": "last"},
        {"dtype": "bfloat16"},
        {"untrained": True, "random_state": 1},
        {"untrained": True, "random_state": 2},
        {"model": tiny(seed=3)},
        {"model": tiny(layer_norm_eps=0.1)},
        {"model": (network, retokenised)},
    ]
    seen = []
    for variant in variants:
        extractor = HFActivationExtractor(model).set_params(**variant)
        fresh, _ = run(extractor, ["A word."])
        assert not any(np.array_equal(fresh, other) for other in seen), variant
        seen.append(fresh)
        for n_expected in (1, 0):
            result, n_run = run(extractor.set_params(cache=tmp_path), ["A word."])
            assert n_run == n_expected, variant
            np.testing.assert_array_equal(result, fresh)


def test_the_key_covers_the_commit(tmp_path, monkeypatch):
    extractor = HFActivationExtractor(MINI, pooling="cls", cache=tmp_path).fit(["Hi."])
    extractor.transform(["Hi."])
    # Another commit's entries are absent, so its weights are asked for.
    monkeypatch.setattr(extractor._runtime().checkpoint, "revision", "0" * 40)
    monkeypatch.setattr("sklearn_mlem.hf._checkpoint.get_network", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        extractor.transform(["Hi."])


@pytest.mark.parametrize("saved", [False, True])
def test_a_model_that_was_trained_further_is_computed_again(tmp_path, saved):
    model = tiny()
    for _ in range(2):
        model[0].encoder.layer[2].output.dense.bias.data[0] += 1
        source = save(model, tmp_path / "model") if saved else model
        result, n_run = run(HFActivationExtractor(source, cache=tmp_path))
        assert n_run == len(TEXTS)
        assert_close(result, run(HFActivationExtractor(model))[0])


def test_a_model_with_hooks_is_refused(tmp_path):
    network, tokenizer = model = tiny()
    # This leaves transformers' own hooks behind, which change nothing.
    network(**tokenizer("Hi.", return_tensors="pt"), output_hidden_states=True)
    extractor = HFActivationExtractor(model, cache=tmp_path)
    extractor.transform(TEXTS)
    network.embeddings.register_forward_hook(lambda module, args, output: output * 0)
    with pytest.raises(ValueError, match=r"has forward hooks.*cache=False"):
        extractor.transform(TEXTS)


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: b"",
        lambda own, other: own[:-1],
        lambda own, other: own[:100] + bytes([own[100] ^ 1]) + own[101:],
        lambda own, other: bytes(len(own)),
        lambda own, other: other,
        lambda own, other: own[68:] + own[:68],
    ],
    ids=["empty", "cut", "one bit", "zeros", "another entry", "layers moved"],
)
def test_a_damaged_entry_is_computed_again(tmp_path, damage):
    extractor = HFActivationExtractor(tiny(), cache=tmp_path)
    sound, _ = run(extractor)
    own, other, *_ = entries(tmp_path)
    own.write_bytes(damage(own.read_bytes(), other.read_bytes()))
    for n_expected in (1, 0):
        result, n_run = run(extractor)
        assert n_run == n_expected
        assert_close(result, sound)


KILLED_RUN = """
import os, sys, torch
from sklearn_mlem import HFActivationExtractor

HFActivationExtractor(sys.argv[1]).transform(["Probed before any batch is counted."])

def stall(module, args, batches=[]):
    if getattr(module, "num_embeddings", 0) > 30_000:
        if sum(batches) >= 10:
            print(sum(batches), flush=True)
            sys.stdin.read()
        batches.append(len(args[0]))

torch.nn.modules.module.register_module_forward_pre_hook(stall)
HFActivationExtractor(sys.argv[1], cache=sys.argv[2]).transform(sys.argv[3:])
"""


def test_a_killed_run_resumes(tmp_path):
    folder = save(tiny(), tmp_path / "model")
    command = [sys.executable, "-c", KILLED_RUN, folder, tmp_path, *TEXTS]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as job:
        # It is now inside a batch, and holds a lock.
        n_finished = int(job.stdout.readline())
        job.kill()
    assert 0 < len(entries(tmp_path)) == n_finished < len(TEXTS)
    resumed, n_run = run(HFActivationExtractor(folder, cache=tmp_path))
    assert n_run == len(TEXTS) - n_finished
    unbroken, _ = run(HFActivationExtractor(folder, cache=tmp_path / "another"))
    np.testing.assert_array_equal(resumed, unbroken)


def test_a_failed_write_leaves_no_entry_and_no_lock_held(tmp_path, monkeypatch):
    def full(*paths):
        raise OSError("No space left on device")

    extractor = HFActivationExtractor(tiny(), cache=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("os.replace", full)
        with pytest.raises(OSError, match="No space"):
            extractor.transform(TEXTS)
    assert {path.suffix for path in tmp_path.glob("*/*/*")} <= {".lock"}
    assert run(extractor)[1] == len(TEXTS)


def test_parallel_workers_share_the_work(tmp_path):
    model = tiny()
    extractor = HFActivationExtractor(model, cache=tmp_path, batch_size=1)
    with batches_run() as batches:
        results = Parallel(4, prefer="threads")(
            delayed(extractor.transform_layers)(TEXTS) for _ in range(4)
        )
    assert n_texts(batches) == len(TEXTS)
    assert_close(np.stack(results), [run(HFActivationExtractor(model))[0]] * 4)


def test_the_default_folder_and_clearing_it(tmp_path, monkeypatch):
    extractor = HFActivationExtractor(tiny(), cache=True)
    for variable in ("SKLEARN_MLEM_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    for variable, folder in [
        ("HOME", tmp_path / ".cache" / "sklearn_mlem"),
        ("XDG_CACHE_HOME", tmp_path / "sklearn_mlem"),
        ("SKLEARN_MLEM_CACHE", tmp_path),
    ]:
        monkeypatch.setenv(variable, str(tmp_path))
        assert extractor.fit(TEXTS).cache_folder_ == folder
    extractor.transform(TEXTS)
    shutil.rmtree(tmp_path / "activations-v1")
    assert run(extractor)[1] == len(TEXTS)


def test_version_1_is_read_and_written_as_documented(tmp_path):
    def key(text):
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def encode(values):
        rows = [row.astype("<f4").tobytes() for row in values]
        sums = [zlib.crc32(f"{name}:{k}".encode() + row) for k, row in enumerate(rows)]
        return b"".join(
            row + crc.to_bytes(4, "little") for row, crc in zip(rows, sums, strict=True)
        )

    extractor = HFActivationExtractor(MINI, pooling="cls", cache=tmp_path).fit(["Hi."])
    model = key(f'{{"dtype":"float32","weights":"commit {extractor.revision_}"}}')
    name = key("[[101,7632,1012,102],[0,0,0,0],0,1]")
    path = tmp_path / "activations-v1" / f"all-MiniLM-L12-v2-{model}" / f"{name}.bin"
    computed = extractor.transform_layers(["Hi."])[0]
    assert path.read_bytes() == encode(computed)
    stored = np.arange(13 * 384).reshape(13, 384)
    path.write_bytes(encode(stored))
    np.testing.assert_array_equal(extractor.transform_layers(["Hi."])[0], stored)
