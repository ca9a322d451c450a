"""Models that break a convention are read rightly, or refused by name."""

import json
import pickle

import numpy as np
import pytest
import torch
import transformers
from architectures import (
    TEXTS,
    check_layers,
    check_scores,
    encode,
    plain_layers,
    plain_scores,
    small_model,
    small_tokenizer,
)
from language_models import GPT2, T5, assert_close, plain, save
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.behavior import SentenceScorer
from sklearn_mlem.datasets import make_short_sentences
from sklearn_mlem.exceptions import InputError, InputWarning


def mean_layers(model, **settings):
    extractor = HFActivationExtractor(model, pooling="mean", **settings)
    return extractor.transform_layers(TEXTS)


@pytest.mark.parametrize(
    ("model_type", "task", "method"),
    [
        ("mamba", "CausalLM", "causal"),  # Its hidden states lack the embeddings.
        ("rwkv", "CausalLM", "causal"),  # It rescales its own weights.
        ("llava", "ImageTextToText", "causal"),  # A decoder inside a larger model.
        ("fnet", "MaskedLM", "pll"),  # It ignores the mask.
        ("convbert", "MaskedLM", "pll"),  # It convolves over the padding.
        ("xlnet", "CausalLM", None),  # Its blocks have the batch second.
        ("clip", "ZeroShotImageClassification", None),  # Two towers.
        ("marian", "Seq2SeqLM", None),  # It does not save its positions.
    ],
)
def test_layers_and_scores_are_those_of_each_text_alone(
    model_type, task, method, tmp_path
):
    model = small_model(model_type, f"AutoModelFor{task}")
    expected = plain_layers(model)
    check_layers(model, expected)
    if model_type != "rwkv":  # It has run, and would save the rescaled weights.
        check_layers(save(model, tmp_path), expected)
    if method:
        check_scores(model, method, plain_scores(model, method))


def test_layer_0_of_mamba_is_its_embeddings():
    model = small_model("mamba")
    embedded = model[0].embeddings(encode(model, TEXTS[0]))[0].mean(0).detach()
    assert_close(mean_layers(model)[0, 0], embedded)


@pytest.mark.parametrize("model_type", ["mamba", "fnet"])
def test_what_the_release_cached_wrongly_is_not_read(model_type, tmp_path, monkeypatch):
    model = small_model(model_type)
    with monkeypatch.context() as patch:
        # Entries under the release's key, which hold other numbers.
        patch.setattr("sklearn_mlem._stored._TESTED", {model_type})
        patch.setattr("sklearn_mlem.hf._texts._mean_over", zeros)
        assert not mean_layers(model, cache=tmp_path).any()
    for _ in range(2):
        assert_close(mean_layers(model, cache=tmp_path), mean_layers(model))


def test_what_the_release_cached_rightly_is_kept(tmp_path, monkeypatch):
    model = small_model("falcon")
    with monkeypatch.context() as patch:
        patch.setattr("sklearn_mlem._stored._TESTED", {"falcon"})
        patch.setattr("sklearn_mlem.hf._texts._mean_over", zeros)
        mean_layers(model, cache=tmp_path)
    assert not mean_layers(model, cache=tmp_path).any()


def zeros(states, ranges, places):
    return torch.zeros(len(ranges), states.shape[-1])


def test_a_model_that_sees_the_future_is_not_scored_as_causal():
    xlnet = small_model("xlnet", "AutoModelForCausalLM")
    for method in ("auto", "causal"):
        with pytest.raises(InputError, match=r"needs a \w+ language model.*XLNet"):
            SentenceScorer(xlnet, method).fit()

    # Nothing in this one's configuration gives it away.
    model = small_model("gpt2", "AutoModelForCausalLM")
    mlp = model[0].transformer.h[0].mlp
    mlp.forward = lambda states: states.flip(1)
    with pytest.raises(InputError, match="sees the tokens after the one it predicts"):
        SentenceScorer(model).score_samples(TEXTS)


@pytest.mark.parametrize(
    ("model_type", "model_class", "pooling"),
    [
        ("llava", "AutoModel", "last"),
        ("clip", "AutoModel", "last"),
        ("clip_text_model", "CLIPTextModel", "last"),
        ("t5", "T5EncoderModel", "mean"),
    ],
)
def test_automatic_pooling_of_a_part(model_type, model_class, pooling):
    extractor = HFActivationExtractor(small_model(model_type, model_class))
    assert extractor.fit(TEXTS).pooling_ == pooling


def test_a_saved_encoder_of_t5(tmp_path):
    model = small_model("t5", "T5EncoderModel")
    check_layers(save(model, tmp_path), plain_layers(model))


def test_a_last_layer_that_is_projected_to_fewer_units(tmp_path):
    # As in OPT-350m.
    settings = {"word_embed_proj_dim": 16, "do_layer_norm_before": False}
    network, _ = model = small_model("opt", **settings)
    result = mean_layers(model, cache=tmp_path, prepend_bos=False)
    assert result.shape == (4, 5, 32)
    with torch.no_grad():
        projected = network.decoder.project_out(torch.tensor(result[0, -1]))
        output = network(encode(model, TEXTS[0]), output_hidden_states=True)
    assert_close(projected.numpy(), output.last_hidden_state[0].mean(0))
    assert_close(result[0, :4], torch.cat(output.hidden_states[:4]).mean(1))


def test_layers_of_unlike_lengths_are_refused_by_name():
    config = transformers.FunnelConfig(
        vocab_size=128, block_sizes=[1, 1], d_model=32, n_head=4, d_head=8, d_inner=64
    )
    model = transformers.FunnelModel(config), small_tokenizer()
    with pytest.raises(InputError, match=r"'FunnelModel'.*layers cannot be read"):
        mean_layers(model)


@pytest.mark.parametrize(
    ("model_type", "settings", "kept"),
    [("gpt2", {"n_positions": 10}, 10), ("t5", {}, 12)],
)
def test_truncation_where_the_tokenizer_states_no_limit(model_type, settings, kept):
    model = small_model(model_type, **settings)
    extractor = HFActivationExtractor(model, pooling="mean", truncate=True)
    cut = " ".join(TEXTS[3].split()[:kept])
    assert_close(*extractor.transform([TEXTS[3], cut]))


@pytest.mark.parametrize("template", ["$A", "<s> $A"])
@pytest.mark.parametrize("pooling", ["mean", "last"])
def test_the_start_token_is_read_once_and_not_pooled(template, pooling, tmp_path):
    network, _ = model = small_model("gpt2", template=template)
    ids = torch.tensor([[1, *model[1](TEXTS[2], add_special_tokens=False).input_ids]])
    states = torch.cat(network(ids, output_hidden_states=True).hidden_states).detach()
    extractor = HFActivationExtractor(model, pooling=pooling, cache=tmp_path)
    clone(extractor).set_params(prepend_bos=False).transform(TEXTS)
    assert extractor.fit(TEXTS).prepend_bos_
    assert extractor.start_token_ == "<s>"
    expected = states[:, 1:].mean(1) if pooling == "mean" else states[:, -1]
    assert_close(extractor.transform_layers(TEXTS)[2], expected)
    assert_close(extractor.transform_layers([(TEXTS[2], "h")])[0], states[:, 1])


def test_the_start_token_counts_toward_the_limit():
    model = small_model("gpt2", n_positions=12)
    extractor = HFActivationExtractor(model, prepend_bos=True)
    with pytest.raises(InputError, match=r"has 13 tokens.* is 12"):
        extractor.transform(TEXTS)
    cut = extractor.set_params(truncate=True).transform([TEXTS[3], TEXTS[3][:-2]])
    assert_close(*cut)


def test_prepend_bos_leaves_an_encoder_alone():
    model = small_model("bert", template="<s> $A </s>")
    assert_close(mean_layers(model, prepend_bos=True), plain_layers(model))


def test_the_distances_of_gpt2_do_not_measure_length_by_default():
    texts = make_short_sentences().sentences[::25]
    share = np.array([[1 / len(ids)] for ids in plain(GPT2)[1](list(texts)).input_ids])

    def explained(**settings):
        extractor = HFActivationExtractor(
            plain(GPT2), layer=3, pooling="mean", **settings
        )
        y = extractor.transform(texts)
        return r2_score(
            y,
            LinearRegression().fit(share, y).predict(share),
            multioutput="variance_weighted",
        )

    assert explained(prepend_bos=False) > 0.9
    assert explained() < 0.3


def test_a_decoder_without_a_start_token():
    network, _ = small_model("gpt2", bos_token_id=99, eos_token_id=99)
    vocabulary = {letter: 6 + i for i, letter in enumerate("abc")}
    bare = Tokenizer(WordLevel(vocabulary, "a"))
    model = network, transformers.PreTrainedTokenizerFast(tokenizer_object=bare)
    with pytest.warns(InputWarning, match="no token that begins or ends a text"):
        assert not HFActivationExtractor(model).fit(["b"]).prepend_bos_
    with pytest.raises(InputError, match="turn prepend_bos off"):
        HFActivationExtractor(model, prepend_bos=True).fit(["b"])


def test_the_first_token_of_a_word_is_not_a_bare_space():
    network, tokenizer = plain(T5)
    assert tokenizer.tokenize("The zebra")[1:3] == ["▁", "ze"]
    extractor = HFActivationExtractor(plain(T5), layer=0, pooling="first")
    expected = network.shared.weight[tokenizer.convert_tokens_to_ids(["ze"])].detach()
    assert_close(extractor.transform([("The zebra", "zebra")]), expected)
    assert_close(extractor.transform(["zebra"]), expected)


def stating(settings, folder, model_type="bert"):
    """A folder as sentence-transformers saves it."""
    model = small_model(model_type)[0], small_tokenizer("<s> $A", cls="<s>")
    (save(model, folder) / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(settings))
    return model


@pytest.mark.parametrize("model_type", ["bert", "gpt2"])
def test_the_pooling_that_a_checkpoint_states_is_used(model_type, tmp_path):
    model = stating({"pooling_mode_mean_tokens": True}, tmp_path, model_type)
    extractor = HFActivationExtractor(tmp_path).fit(TEXTS)
    assert (extractor.pooling_, extractor.prepend_bos_) == ("mean", False)
    for same in (extractor, pickle.loads(pickle.dumps(extractor))):
        assert_close(same.transform_layers(TEXTS), plain_layers(model))


def test_a_stored_extractor_keeps_the_pooling_that_it_was_fitted_with(tmp_path):
    stating({"pooling_mode": "mean"}, tmp_path)
    old = HFActivationExtractor(tmp_path, pooling="cls", prepend_bos=False).fit(TEXTS)
    expected = old.transform(TEXTS)
    del old.set_params(pooling="auto").prepend_bos_
    assert_close(pickle.loads(pickle.dumps(old)).transform(TEXTS), expected)


def test_a_stated_pooling_that_is_not_offered(tmp_path):
    stating({"pooling_mode": "max"}, tmp_path)
    with pytest.warns(InputWarning, match="'max' pooling.*'cls' is taken"):
        result = HFActivationExtractor(tmp_path).transform(TEXTS)
    assert_close(
        result, HFActivationExtractor(tmp_path, pooling="cls").transform(TEXTS)
    )


def test_a_first_token_that_sees_nothing_is_found_by_running_the_model():
    extractor = HFActivationExtractor(small_model("clip"), pooling="first")
    with pytest.warns(InputWarning, match="first token sees none of the others"):
        extractor.transform(TEXTS)
