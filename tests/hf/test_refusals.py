"""Input that the extractor must refuse, with the cause."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import transformers
from language_models import BERT, GPT2, ROBERTA, T5, batches_run, save, tiny

from sklearn_mlem import HFActivationExtractor


@pytest.mark.parametrize(
    ("name", "n_words", "limit"),
    [(BERT, 600, 512), (ROBERTA, 600, 512), (T5, 600, 512), (GPT2, 1100, 1024)],
)
def test_a_long_text_is_refused_before_any_work(name, n_words, limit):
    message = rf"Row 1 of texts has \d+ tokens.* is {limit}\. .*truncate=True"
    with batches_run() as batches, pytest.raises(ValueError, match=message):
        HFActivationExtractor(name).transform(["Hi.", "word " * n_words])
    assert not batches


def test_the_limit_allows_for_positions_that_start_late():
    model = tiny("roberta", max_position_embeddings=12, pad_token_id=1)
    extractor = HFActivationExtractor(model)
    assert extractor.transform(["word " * 8]).shape == (1, 16)
    with pytest.raises(ValueError, match=r"has 11 tokens.* is 10\."):
        extractor.transform(["word " * 9])


@pytest.mark.parametrize("method", ["fit", "transform", "transform_layers"])
@pytest.mark.parametrize(
    ("texts", "error", "message"),
    [
        (["Hi.", None], ValueError, "Row 1 of texts is None"),
        (pd.Series(["Hi.", np.nan], index=[5, 6]), ValueError, "Row 1 of texts is nan"),
        (["Hi.", ""], ValueError, "Row 1 of texts is empty"),
        (["Hi.", " \n"], ValueError, "Row 1 of texts is empty"),
        (["Hi.", "\u200b"], ValueError, "Row 1 .* empty to the tokenizer"),
        (["Hi.", ("a cat", "cat")], ValueError, "Row 1 of texts has 2 fields"),
        (np.zeros((2, 768)), ValueError, "got 768 columns"),
        ([], ValueError, "texts is empty"),
        ("Hi.", TypeError, "single string 'Hi.'"),
        ({"Hi.", "Bye."}, TypeError, "got set"),
        (None, TypeError, "got NoneType"),
    ],
)
def test_bad_texts(method, texts, error, message):
    with pytest.raises(error, match=message):
        getattr(HFActivationExtractor(BERT), method)(texts)


@pytest.mark.parametrize("method", ["fit", "transform"])
@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"layer": 13}, ValueError, "layer must be .* to 12 .* got 13"),
        ({"layer": -14}, ValueError, "got -14"),
        ({"layer": 1.0}, ValueError, "got 1.0"),
        ({"layer": [1, 2]}, ValueError, r"got \[1, 2\]"),
        ({"pooling": "max"}, ValueError, "pooling must be one of"),
        ({"dtype": "int8"}, ValueError, "dtype must be one of"),
        ({"device": "abacus"}, ValueError, "device='abacus' is not available"),
        ({"device": "cuda:99"}, ValueError, "device='cuda:99' is not available"),
        ({"batch_size": 0}, ValueError, "batch_size must be"),
        ({"truncate": "False"}, TypeError, "truncate must be True or False"),
        ({"trust_remote_code": "no"}, TypeError, "trust_remote_code must be True"),
        ({"untrained": True, "random_state": None}, ValueError, "random_state must"),
        ({"cache": 3}, TypeError, "cache must be"),
        ({"cache": __file__}, ValueError, "leads to a file"),
        ({"revision": 3}, TypeError, "revision must be"),
        ({"model": "./no/such/folder"}, ValueError, "neither a folder nor"),
        ({"model": None}, TypeError, r"the pair \(model, tokenizer\)"),
    ],
)
def test_bad_settings(method, settings, error, message):
    with pytest.raises(error, match=message):
        getattr(HFActivationExtractor(**settings), method)(["Hi."])


@pytest.mark.parametrize("layers", [[], 3])
def test_bad_layers(layers):
    with pytest.raises(ValueError, match="layers must be a list"):
        HFActivationExtractor().transform_layers(["Hi."], layers)


def test_a_revision_is_for_the_hub():
    with pytest.raises(ValueError, match="on the hub only"):
        HFActivationExtractor(tiny(), revision="main").fit(["Hi."])


def test_the_first_token_of_a_decoder_gets_a_warning():
    with pytest.warns(UserWarning, match="sees none of the others"):
        HFActivationExtractor(GPT2, pooling="cls").fit(["Hi."])


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_an_incomplete_folder(tmp_path):
    def refused(message):
        with pytest.raises(ValueError, match=message):
            HFActivationExtractor(tmp_path).transform(["Hi."])

    network, tokenizer = tiny()
    refused("has no config.json")
    network.save_pretrained(tmp_path)
    refused("has no tokenizer")
    tokenizer.save_pretrained(tmp_path)
    edit_config(tmp_path, num_hidden_layers=4)
    refused(r"such as encoder\.layer\.3.* would be random")
    (tmp_path / "model.safetensors").write_bytes(b"half a download")
    refused("cannot be loaded")


def test_models_of_images_and_sound(tmp_path):
    transformers.ViTConfig().save_pretrained(tmp_path)
    speech = tiny("wav2vec2", conv_dim=[4] * 7, num_conv_pos_embedding_groups=2)
    for model in (tmp_path, speech):
        with pytest.raises(ValueError, match="does not read text"):
            HFActivationExtractor(model).transform(["Hi."])


def test_a_model_that_overflows():
    model = tiny()
    model[0].embeddings.LayerNorm.weight.data *= 1e6
    with pytest.raises(ValueError, match="gave NaN or infinity"):
        HFActivationExtractor(model, dtype="float16").transform(["Hi."])


def test_code_that_comes_with_a_model_runs_only_on_request(tmp_path, monkeypatch):
    modules = tmp_path / "modules"
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", modules)
    monkeypatch.setattr(sys, "path", [str(modules), *sys.path])
    folder, trace = save(tiny(), tmp_path / "custom"), tmp_path / "ran"
    (folder / "custom.py").write_text(
        "from transformers import BertConfig, BertModel\n"
        f"open({str(trace)!r}, 'w').close()\n"
        "class Config(BertConfig):\n    model_type = 'custom'\n"
        "class Model(BertModel):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    edit_config(folder, model_type="custom", auto_map=classes)
    extractor = HFActivationExtractor(folder)
    with pytest.raises(ValueError, match="pass trust_remote_code=True"):
        extractor.transform(["Hi."])
    assert not trace.exists()
    extractor.set_params(trust_remote_code=True)
    assert extractor.transform(["Hi."]).shape == (1, 16)
    assert trace.exists()


def test_without_torch_the_error_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r'pip install "sklearn-mlem\[hf\]"'):
        HFActivationExtractor().transform(["Hi."])
