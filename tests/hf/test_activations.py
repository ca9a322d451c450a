"""The extractor gives what plain transformers gives for each text alone."""

import copy
import os
from functools import cache

import numpy as np
import pytest
import torch
from language_models import (
    BERT,
    FORTY_WORDS,
    GPT2,
    MINI,
    ROBERTA,
    T5,
    as_tokenized,
    assert_close,
    batches_run,
    calls_of,
    hidden_states,
    n_texts,
    plain,
    pool,
    save,
    tiny,
)

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem._stored import _TESTED

# Further models to check, such as those that are too large to download in every run.
MODELS = [BERT, ROBERTA, GPT2, T5, *os.environ.get("SKLEARN_MLEM_MODELS", "").split()]
TEXTS = [
    "Hi.",
    FORTY_WORDS,
    "Who left?",
    " A café's  naïve owner",
]


@cache
def states_of(name):
    return [hidden_states(plain(name), text) for text in TEXTS]


def expected(name, pooling):
    return np.stack([pool(states, pooling) for states in states_of(name)])


@pytest.mark.filterwarnings("ignore:pooling='cls' takes the first token")
@pytest.mark.parametrize("name", MODELS)
def test_every_layer_and_pooling_whatever_the_batches_and_order(name):
    cases = [
        ("cls", "auto", [0, 2, 3]),
        ("mean", "auto", [3, 1, 0, 2]),
        ("last", 2, [2, 0, 3]),
        ("mean", 1, [3, 0]),
    ]
    for pooling, batch_size, order in cases:
        extractor = as_tokenized(name, pooling=pooling, batch_size=batch_size)
        result = extractor.transform_layers([TEXTS[i] for i in order])
        assert result.dtype == np.float32
        assert_close(result, expected(name, pooling)[order])


@pytest.mark.parametrize("name", MODELS)
def test_no_final_norm_slips_into_an_early_stop(name):
    full = expected(name, "mean")[[0, 3]]
    for layer in (0, 3, -2, -1):
        extractor = as_tokenized(name, layer=layer, pooling="mean")
        assert_close(extractor.transform([TEXTS[0], TEXTS[3]]), full[:, layer])


@pytest.mark.parametrize(
    ("name", "pooling"), [(BERT, "cls"), (ROBERTA, "cls"), (GPT2, "last"), (T5, "mean")]
)
def test_automatic_pooling_follows_the_family(name, pooling):
    extractor = as_tokenized(name, layer=1)
    result = extractor.fit_transform(TEXTS[:1])
    assert extractor.pooling_ == pooling
    assert_close(result, expected(name, pooling)[:1, 1])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", [BERT, GPT2])
def test_the_padding_side_of_a_tokenizer_does_not_matter(name, side):
    network, tokenizer = plain(name)
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.padding_side = side
    # GPT-2 has no embedding for this one.
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    for pooling in ("mean", "last"):
        extractor = as_tokenized((network, tokenizer), pooling=pooling)
        with batches_run() as batches:
            result = extractor.transform_layers(["Hi.", FORTY_WORDS], [0, 2])
        assert len(batches) == 1, "the short text must have been padded"
        assert_close(result, expected(name, pooling)[:2, [0, 2]])


@pytest.mark.parametrize("pooling", ["mean", "last"])
def test_gpt2_end_of_text_in_a_text_is_not_padding(pooling):
    end = "<|endoftext|>"
    # "!" has the id 0, which fills the padding of a model without a token for it.
    texts = [f"One{end}two{end}", f"Who left the door open?{end}", "Hi !"]
    result = as_tokenized(GPT2, pooling=pooling).transform_layers(texts)
    assert_close(result, [pool(hidden_states(plain(GPT2), t), pooling) for t in texts])


HEADS = {"num_key_value_heads": 2, "head_dim": 8}
SETTINGS = {
    **dict.fromkeys(["gemma", "gemma2", "llama", "mistral", "qwen2", "qwen3"], HEADS),
    **{name: {"encoder_layers": 3, "decoder_layers": 1} for name in ("bart", "mbart")},
    **{name: {"num_decoder_layers": 1} for name in ("mt5", "t5")},
    "gpt_neo": {"attention_types": [[["global"], 3]], "num_layers": 3},
    "albert": {"embedding_size": 8},
    "electra": {"embedding_size": 8},
}


@pytest.mark.parametrize("model_type", [*sorted(_TESTED), "albert", "falcon"])
def test_architectures(model_type):
    model = tiny(model_type, **SETTINGS.get(model_type, {}))
    full = np.stack([pool(hidden_states(model, text), "mean") for text in TEXTS])
    extractor = as_tokenized(model, pooling="mean")
    assert_close(extractor.transform_layers(TEXTS), full)

    def is_linear(module):
        return type(module).__name__.endswith(("Linear", "Conv1D"))

    work = []
    for layer in (1, 2, 3):
        with calls_of(is_linear) as calls:
            assert_close(
                extractor.transform_layers(TEXTS, [layer])[:, 0], full[:, layer]
            )
        work.append(len(calls))
    assert (work[0] < work[1] < work[2]) == (model_type != "albert")  # one shared block


def test_layers_come_in_the_order_asked_for():
    extractor = as_tokenized(tiny())
    every = extractor.transform_layers(TEXTS)
    chosen = extractor.transform_layers(TEXTS, np.array([2, 0, -1, 2]))
    np.testing.assert_array_equal(chosen, every[:, [2, 0, 3, 2]])


def test_a_repeated_text_is_computed_once():
    extractor = as_tokenized(tiny())
    with batches_run() as batches:
        result = extractor.transform(["Hi.", "Who left?", "Hi.", "HI."])
    assert n_texts(batches) == 2
    np.testing.assert_array_equal(result[[2, 3]], result[[0, 0]])


@pytest.mark.parametrize("batch_size", ["auto", 7])
def test_batches_are_bounded_and_hold_little_padding(batch_size):
    lengths = np.random.default_rng(0).integers(3, 41, 300)
    texts = [f"{i} " + "word " * n for i, n in enumerate(lengths)]
    texts += [f"{i} " + "word " * 400 for i in range(12)]
    with batches_run() as batches:
        as_tokenized(tiny(), batch_size=batch_size, device="cpu").transform(texts)
    assert n_texts(batches) == len(texts)
    assert max(batch.numel() for batch in batches) <= 2048
    assert (max(map(len, batches)) <= 7) == (batch_size == 7)
    padding = sum((batch == 0).sum() for batch in batches)
    assert padding < 0.1 * sum(batch.numel() for batch in batches)


def test_a_loaded_model_is_handed_back_as_it_came():
    network, tokenizer = model = tiny(auto_class="AutoModelForMaskedLM")
    in_evaluation = [pool(hidden_states(model, text), "cls") for text in TEXTS]
    network.train()
    network.bert.encoder.layer[1].eval()

    def state():
        return [
            (m.training, len(m._forward_hooks), len(m._forward_pre_hooks))
            for m in network.modules()
        ] + [(p.dtype, p.requires_grad, p.sum().item()) for p in network.parameters()]

    before = state(), network.config.to_dict(), tokenizer.padding_side
    extractor = as_tokenized(model)
    first = extractor.transform_layers(TEXTS)
    assert_close(first, in_evaluation)
    np.testing.assert_array_equal(first, extractor.transform_layers(TEXTS))
    extractor.set_params(dtype="bfloat16", layer=1).transform(TEXTS)
    extractor.set_params(untrained=True).transform(TEXTS)
    assert (state(), network.config.to_dict(), tokenizer.padding_side) == before
    assert torch.is_grad_enabled()


def test_a_users_hooks_take_effect():
    model = tiny()
    intact = as_tokenized(model).transform(TEXTS[:1])
    lesioned = model[0].encoder.layer[0].intermediate
    lesioned.register_forward_hook(lambda module, args, output: output * 50)
    result = as_tokenized(model).transform(TEXTS[:1])
    assert_close(result[0], hidden_states(model, TEXTS[0])[-1, 0])
    assert not np.allclose(result, intact, atol=1e-3)


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_a_folder_is_read_again_after_it_is_saved_over(tmp_path, weights):
    for seed in (0, 1):
        model = tiny(seed=seed)
        save(model, tmp_path)
        if weights == "pytorch_model.bin":
            (tmp_path / "model.safetensors").unlink()
            torch.save(model[0].state_dict(), tmp_path / weights)
        result = as_tokenized(tmp_path).transform_layers(["Hi."])
        assert_close(result[0], hidden_states(model, "Hi.")[:, 0])


def test_untrained_weights_follow_their_own_seed():
    def untrained(model, seed):
        extractor = as_tokenized(model, untrained=True, random_state=seed)
        return extractor.transform_layers(TEXTS[:3])

    trained = tiny(seed=1)
    generator = torch.get_rng_state()
    first, other, again = (untrained(trained, seed) for seed in (5, 6, 5))
    assert torch.equal(generator, torch.get_rng_state())
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other, atol=0.1)
    assert_close(first[0], hidden_states(tiny(seed=5), TEXTS[0])[:, 0])


def test_an_untrained_model_from_the_hub_keeps_none_of_its_weights():
    result = as_tokenized(MINI, pooling="cls", untrained=True).transform_layers(["Hi."])
    trained = hidden_states(plain(MINI), "Hi.")[:, 0]
    assert result[0].shape == trained.shape
    assert abs(np.corrcoef(result.ravel(), trained.ravel())[0, 1]) < 0.2


@pytest.mark.parametrize(("dtype", "rtol"), [("bfloat16", 5e-2), (torch.float16, 1e-2)])
def test_low_precision_is_used_and_close(dtype, rtol):
    extractor = as_tokenized(MINI, pooling="mean", dtype=dtype)
    result = extractor.transform_layers(TEXTS[:1])
    exact = expected(MINI, "mean")[:1]
    assert result.dtype == np.float32
    assert_close(result, exact, rtol)
    assert not np.allclose(result, exact, atol=1e-4)


def test_the_automatic_device_agrees_with_the_cpu():
    extractor = as_tokenized(MINI, pooling="cls").fit(TEXTS)
    available = {"cuda": torch.cuda, "mps": torch.backends.mps, "cpu": torch.cpu}
    assert extractor.device_ == next(
        k for k, v in available.items() if v.is_available()
    )
    # transformers loads the oracle on the CPU.
    assert_close(extractor.transform_layers(TEXTS), expected(MINI, "cls"))


def test_truncation_keeps_the_special_tokens():
    model = tiny()
    extractor = as_tokenized(model, pooling="mean", truncate=True)
    result = extractor.transform_layers(["word " * 600, "Hi."])
    kept = ["word " * 510, "Hi."]
    assert_close(result, [pool(hidden_states(model, text), "mean") for text in kept])


def test_gpt2_reads_its_start_token_by_default():
    extractor = HFActivationExtractor(GPT2, pooling="mean").fit(["Hi there."])
    assert extractor.start_token_ == "<|endoftext|>"
    states = hidden_states(plain(GPT2), "<|endoftext|>Hi there.")
    assert_close(extractor.transform_layers(["Hi there."])[0], states[:, 1:].mean(1))


def test_a_sentence_transformer_from_the_hub_is_pooled_as_it_states():
    extractor = HFActivationExtractor(MINI).fit(TEXTS)
    assert extractor.pooling_ == "mean"
    assert_close(extractor.transform_layers(TEXTS), expected(MINI, "mean"))
