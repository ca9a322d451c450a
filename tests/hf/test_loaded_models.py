"""Models as people hold them: adapted, compiled, offloaded, or in fewer bits."""

import errno

import numpy as np
import peft
import pytest
import torch
import transformers
from architectures import TEXTS, plain_layers, plain_scores, small_model
from language_models import assert_close, calls_of, probing, save

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.behavior import SentenceScorer
from sklearn_mlem.exceptions import InputError


def llama():
    return small_model("llama", "AutoModelForCausalLM")


def mean_layers(model, **settings):
    extractor = HFActivationExtractor(
        model, pooling="mean", prepend_bos=False, **settings
    )
    return extractor.transform_layers(TEXTS)


def assert_agrees(model, rtol=1e-4, **settings):
    assert_close(mean_layers(model, **settings), plain_layers(model), rtol)
    scores = SentenceScorer(model).score_samples(TEXTS)
    np.testing.assert_allclose(scores, plain_scores(model, "causal"), rtol=rtol)


def lora():
    return peft.LoraConfig(target_modules=["o_proj"], init_lora_weights=False)


@pytest.mark.filterwarnings("ignore:Already found a `peft_config`")
def test_the_cache_follows_the_active_adapter(tmp_path):
    network, _ = model = llama()
    network.add_adapter(lora(), "a")
    network.add_adapter(lora(), "b")
    seen = []
    for change in (
        lambda: network.set_adapter("a"),
        lambda: network.set_adapter("b"),
        network.disable_adapters,
    ):
        change()
        result = mean_layers(model, cache=tmp_path)
        assert_close(result, plain_layers(model))
        assert not any(np.allclose(result, other, atol=1e-2) for other in seen)
        seen.append(result)


def test_a_peft_model(tmp_path):
    network, tokenizer = llama()
    model = peft.get_peft_model(network, lora()).eval(), tokenizer
    assert_agrees(model, cache=tmp_path)
    with model[0].disable_adapter():
        assert_close(mean_layers(model, cache=tmp_path), plain_layers(llama()))
    heads = mean_layers(model, site="heads")
    attention = mean_layers(model, site="attention")
    assert_close(sum(heads[1, head] for head in range(4)), attention[:, 0])


def test_an_adapter_that_changes_the_input_is_refused():
    network, tokenizer = llama()
    prompt = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(InputError, match="PromptTuningConfig, that changes its input"):
        mean_layers((peft.get_peft_model(network, prompt), tokenizer))


@pytest.mark.parametrize("how", ["model", "method", "in place"])
def test_a_compiled_model(how):
    network, tokenizer = llama()
    if how == "model":
        network = torch.compile(network, backend="eager")
    elif how == "method":
        network.model.forward = torch.compile(network.model.forward, backend="eager")
    else:
        network.model.compile(backend="eager")
    assert_close(mean_layers((network, tokenizer)), plain_layers(llama()))


def test_an_offloaded_model(tmp_path):
    original = llama()
    places = {f"model.layers.{k}": "disk" for k in range(4)} | dict.fromkeys(
        ["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu"
    )
    network = transformers.AutoModelForCausalLM.from_pretrained(
        save(original, tmp_path / "model"),
        device_map=places,
        offload_folder=tmp_path / "offloaded",
    )
    model = network, original[1]
    assert any(weight.is_meta for weight in network.parameters())
    assert_agrees(model, cache=tmp_path)
    for layer in (1, 2):  # A pass that stops early must leave the weights in order.
        result = HFActivationExtractor(model, layer=layer).transform(TEXTS)
        expected = HFActivationExtractor(original, layer=layer).transform(TEXTS)
        assert_close(result, expected)
    heads = mean_layers(model, site="heads")
    assert_close(heads[2, 1], mean_layers(original, site="heads")[2, 1])


@pytest.mark.filterwarnings("ignore:MatMul8bitLt")
def test_a_model_in_8_bits(tmp_path):
    original = llama()
    network = transformers.AutoModelForCausalLM.from_pretrained(
        save(original, tmp_path / "model"),
        quantization_config=transformers.BitsAndBytesConfig(load_in_8bit=True),
        device_map="cpu",
    )
    model = network, original[1]
    assert any(weight.dtype == torch.int8 for weight in network.parameters())
    assert_agrees(model, rtol=1e-3, cache=tmp_path)
    assert_close(mean_layers(save(model, tmp_path / "8")), plain_layers(model), 1e-3)


def test_float16_keeps_the_modules_that_t5_needs_in_float32(tmp_path):
    model = small_model("t5")
    # As in the trained models, the MLP's output is past the range of float16.
    for block in model[0].encoder.block:
        block.layer[1].DenseReluDense.wo.weight.data *= 1e5
    from_folder = mean_layers(save(model, tmp_path), dtype="float16")
    np.testing.assert_array_equal(mean_layers(model, dtype="float16"), from_folder)
    assert_close(from_folder, plain_layers(model), 1e-2)


def test_a_bfloat16_model_runs_in_float32_without_a_copy():
    network, _ = model = llama()
    # Rotary frequencies stay in float32 in a model that is loaded in bfloat16.
    for weight in network.parameters():
        weight.data = weight.data.bfloat16()
    own = {weight.data_ptr() for weight in network.parameters()}
    held = []

    def record(module):
        if isinstance(module, torch.nn.Linear):
            held.extend(weight.data_ptr() for weight in module.parameters())

    with calls_of(record):
        result = mean_layers(model)
    assert held
    assert set(held) <= own
    assert network.dtype == torch.bfloat16
    network.float()
    assert_close(result, plain_layers(model))


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("MPS backend out of memory"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    ],
)
@pytest.mark.parametrize("in_probe", [False, True])
def test_running_out_of_memory_names_the_batch_size(error, in_probe):
    def fail(module, args):
        if probing() == in_probe:
            raise error

    model = llama()
    for run in (
        HFActivationExtractor(model).transform,
        SentenceScorer(model).score_samples,
    ):
        with (
            torch.nn.modules.module.register_module_forward_pre_hook(fail),
            pytest.raises(InputError, match="Lower batch_size") as caught,
        ):
            run(TEXTS)
        assert caught.value.parameter == "batch_size"


def test_a_full_cache_says_where_it_is_and_what_to_do(tmp_path, monkeypatch):
    def full(*paths):
        raise OSError(errno.EFBIG, "File too large")

    monkeypatch.setattr("os.replace", full)
    with pytest.raises(OSError, match=r"cache .*File too large.*Make room") as caught:
        mean_layers(llama(), cache=tmp_path)
    assert str(tmp_path) in str(caught.value)
    assert caught.value.errno == errno.EFBIG
