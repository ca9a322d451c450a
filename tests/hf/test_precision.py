"""Results do not depend on what a program has set in torch, or on a model's kernel."""

import pytest
import torch
from architectures import TEXTS, small_model
from language_models import assert_close
from media_models import picture, tiny_vision
from numpy.testing import assert_array_equal

from sklearn_mlem import HFActivationExtractor, HFImageExtractor
from sklearn_mlem.behavior import SentenceScorer

MATMUL, CONV = torch.backends.cuda.matmul, torch.backends.cudnn.conv


@pytest.mark.parametrize("setting", [MATMUL, torch.backends])
def test_tf32_is_off_while_a_model_runs(setting):
    expected = HFActivationExtractor(small_model("gpt2")).transform(TEXTS)
    model, resnet, seen = (
        small_model("gpt2", "AutoModelForCausalLM"),
        tiny_vision("resnet"),
        [],
    )
    for module in (model[0].transformer, resnet[0]):
        module.register_forward_pre_hook(
            lambda *_: seen.append((MATMUL.fp32_precision, CONV.fp32_precision))
        )
    setting.fp32_precision = "tf32"
    try:
        assert_array_equal(
            HFActivationExtractor(small_model("gpt2")).transform(TEXTS), expected
        )
        HFActivationExtractor(model).transform(TEXTS)
        SentenceScorer(model).score_samples(TEXTS)
        HFImageExtractor(resnet).transform([picture(0)])
        assert seen == [("ieee", "ieee")] * 3
        assert (MATMUL.fp32_precision, CONV.fp32_precision) == ("tf32", "tf32")
    finally:
        setting.fp32_precision = "none"
    assert MATMUL.fp32_precision == "none"


def test_untrained_weights_are_drawn_on_the_cpu_whatever_the_default_device():
    first, second = (
        HFActivationExtractor(small_model("bert"), untrained=True)._reader()
        for _ in "ab"
    )
    with torch.device("meta"):
        weights = first.network.state_dict()
    torch.testing.assert_close(weights, second.network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("settings", [{}, {"site": "mlp"}, {"untrained": True}])
def test_a_model_that_was_loaded_for_flash_attention(settings):
    network, _ = model = small_model("llama")
    network.bfloat16()
    expected = HFActivationExtractor(model, **settings).transform_layers(TEXTS)
    network.config._attn_implementation = "flash_attention_2"
    assert_close(
        HFActivationExtractor(model, **settings).transform_layers(TEXTS), expected
    )
    assert network.config._attn_implementation == "flash_attention_2"
