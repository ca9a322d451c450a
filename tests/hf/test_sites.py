"""Each site equals a plain hook."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from architectures import TEXTS, check_site, encode, small_model
from language_models import assert_close, calls_of

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.analysis import layer_profile
from sklearn_mlem.exceptions import InputError

BERT = "encoder.layer.{}", "attention.output.dense", "output.dense"
# A block, and in it the last projections of the attention and of the MLP.
MODULES = {
    "bert": BERT,
    "roberta": BERT,
    "distilbert": ("transformer.layer.{}", "attention.out_lin", "ffn.lin2"),
    "gpt2": ("h.{}", "attn.c_proj", "mlp.c_proj"),
    "gpt_neox": ("layers.{}", "attention.dense", "mlp.dense_4h_to_h"),
    "llama": ("layers.{}", "self_attn.o_proj", "mlp.down_proj"),
}


def extractor(model, site, **settings):
    return HFActivationExtractor(
        model, site=site, pooling="mean", prepend_bos=False, **settings
    )


@torch.no_grad()
def hooked(model, path):
    """The module's input and output, averaged over each text in a pass of its own."""
    calls = []

    def record(module, args, output):
        calls.append((args[0][0].mean(0), output[0].mean(0)))

    with model[0].get_submodule(path).register_forward_hook(record):
        for text in TEXTS:
            model[0](encode(model, text))
    return [torch.stack(side) for side in zip(*calls, strict=True)]


@pytest.mark.parametrize("model_type", MODULES)
def test_each_site_equals_a_plain_hook(model_type):
    model = small_model(model_type)
    block, attention, mlp = MODULES[model_type]
    read = {
        site: extractor(model, site).transform_layers(TEXTS)
        for site in ("attention", "mlp", "neurons", "heads")
    }
    assert list(read["heads"]) == [(k, h) for k in range(1, 5) for h in range(4)]
    assert read["neurons"].shape[:2] == (len(TEXTS), 4)
    for k in (1, 4):
        neurons, added = hooked(model, f"{block.format(k - 1)}.{mlp}")
        assert_close(read["neurons"][:, k - 1], neurons)
        assert_close(read["mlp"][:, k - 1], added)
        path = f"{block.format(k - 1)}.{attention}"
        heads, added = hooked(model, path)
        assert_close(read["attention"][:, k - 1], added)

        projection = model[0].get_submodule(path).requires_grad_(False)
        weight = projection.weight if model_type == "gpt2" else projection.weight.T
        assert_close(read["heads"][k, 2], heads[:, 16:24] @ weight[16:24])
        bias = 0 if projection.bias is None else projection.bias.numpy()
        assert_close(sum(read["heads"][k, h] for h in range(4)) + bias, added)


@pytest.mark.parametrize("model_type", ["t5", "opt"])
def test_heads_add_up_in_other_families(model_type):
    check_site(small_model(model_type), "heads")


@pytest.mark.parametrize("model_type", ["mixtral", "qwen2_moe"])
def test_a_mixture_of_experts_has_every_site_but_neurons(model_type):
    model = small_model(model_type)
    hidden, attention, mlp = (
        extractor(model, site).transform_layers(TEXTS)
        for site in ("hidden", "attention", "mlp")
    )
    assert_close(hidden[:, :3] + attention[:, :3] + mlp[:, :3], hidden[:, 1:4])
    check_site(model, "heads")
    with pytest.raises(InputError, match="its MLP is not one layer of neurons"):
        extractor(model, "neurons").transform(TEXTS)


def test_a_shared_expert_is_not_taken_for_the_mlp_in_16_bits():
    model = small_model("qwen2_moe")
    # The stream dwarfs what the experts add, as it does deep in a trained model.
    model[0].embed_tokens.weight.data *= 300
    exact = extractor(model, "mlp").transform_layers(TEXTS, [1])
    rounded = extractor(model, "mlp", dtype="bfloat16").transform_layers(TEXTS, [1])
    assert_close(rounded, exact, 0.1)


def test_a_branch_is_read_after_its_own_norm():
    model = small_model("gemma2")
    hidden, attention, mlp = (
        extractor(model, site).transform_layers(TEXTS)
        for site in ("hidden", "attention", "mlp")
    )
    assert_close(hidden[:, :3] + attention[:, :3] + mlp[:, :3], hidden[:, 1:4])
    with pytest.raises(InputError, match="normalises the sum of its heads"):
        extractor(model, "heads").transform_layers(TEXTS)


def test_one_layer_and_one_head():
    model = small_model("gpt2")
    heads = extractor(model, "heads").transform_layers(TEXTS, [-1, 2])
    assert list(heads) == [(k, h) for k in (4, 2) for h in range(4)]
    one = extractor(model, "heads", layer=2, head=3).fit(TEXTS)
    assert (one.layers_, one.n_heads_, one.n_units_) == ([1, 2, 3, 4], 4, 32)
    assert_close(one.transform(TEXTS), heads[2, 3])
    neurons = extractor(model, "neurons", layer=-4).set_output(transform="pandas")
    table = neurons.fit_transform(TEXTS)
    assert table.shape[1] == neurons.n_units_ == 128
    assert_close(table.to_numpy(), neurons.transform_layers(TEXTS)[:, 0])


def test_the_heads_are_layers_of_a_profile():
    texts = [f"{a} {b} {c}" for a in "ab" for b in "cdef" for c in "ghij"]
    features = pd.DataFrame({"first": [text[0] for text in texts]})
    heads = extractor(small_model("gpt2"), "heads").transform_layers(texts, [2])
    profile = layer_profile(features, heads, cv=2, random_state=0)
    assert profile["layer"].tolist() == [(2, 0), (2, 1), (2, 2), (2, 3)]


def test_each_site_has_entries_of_its_own(tmp_path):
    model = small_model("bert")
    for site in ("hidden", "attention", "mlp", "neurons", "heads"):
        head = 1 if site == "heads" else None
        fresh = extractor(model, site, layer=3, head=head).transform(TEXTS)
        cached = extractor(model, site, layer=1, head=head and 0, cache=tmp_path)
        cached.transform(TEXTS)
        with calls_of(lambda module: hasattr(module, "num_embeddings")) as calls:
            assert_close(cached.set_params(layer=3, head=head).transform(TEXTS), fresh)
        assert not calls


@pytest.mark.parametrize(
    ("model_type", "settings", "parameter", "message"),
    [
        ("bert", {"site": "residual"}, "site", "site must be one of"),
        ("bert", {"site": "mlp", "layer": 0}, "layer", "has no layer 0"),
        ("bert", {"site": "mlp", "layer": -5}, "layer", "got -5"),
        ("bert", {"site": "heads"}, "head", "choose a head from 0 to 3"),
        ("bert", {"site": "heads", "head": 4}, "head", "from 0 to 3"),
        ("bert", {"head": 0}, "head", "needs site='heads'"),
        ("mamba", {"site": "mlp"}, "site", r"\(mamba\).*have no attention"),
        ("convbert", {"site": "heads"}, "site", "not 4 like heads in every block"),
        ("albert", {"site": "mlp"}, "site", "no block of its own for each layer"),
    ],
)
def test_refusals(model_type, settings, parameter, message):
    with pytest.raises(InputError, match=message) as caught:
        HFActivationExtractor(small_model(model_type), **settings).transform(TEXTS)
    assert caught.value.parameter == parameter


def test_a_hybrid_with_two_numbers_of_heads_is_refused():
    settings = {"linear_num_value_heads": 8, "linear_value_head_dim": 4}
    with pytest.raises(InputError, match="not 4 like heads in every block"):
        extractor(small_model("qwen3_next", **settings), "heads").fit(TEXTS)


def test_a_block_that_scales_its_branches_unstated_is_refused():
    model = small_model("granite", residual_multiplier=0.5)
    model[0].config.residual_multiplier = 1.0  # The blocks keep their own.
    with pytest.raises(InputError, match="do more than add an attention and an MLP"):
        extractor(model, "mlp").transform(TEXTS)


def test_a_pickle_without_the_parameters_reads_as_it_did():
    current = HFActivationExtractor(small_model("gpt2"), prepend_bos=False)
    old = pickle.loads(pickle.dumps(current))
    del old.site, old.head, old.prepend_bos
    old = pickle.loads(pickle.dumps(old))
    assert old.get_params() | {"model": 0} == current.get_params() | {"model": 0}
    np.testing.assert_array_equal(old.transform(TEXTS), current.transform(TEXTS))


def test_granite_adds_a_fraction_of_each_branch():
    model = small_model("granite", residual_multiplier=0.22)
    hidden, attention, mlp, neurons, heads = (
        extractor(model, site).transform_layers(TEXTS)
        for site in ("hidden", "attention", "mlp", "neurons", "heads")
    )
    assert_close(hidden[:, :3] + attention[:, :3] + mlp[:, :3], hidden[:, 1:4])
    assert_close(sum(heads[2, h] for h in range(4)), attention[:, 1])
    given, added = hooked(model, "layers.1.mlp.down_proj")
    assert_close(neurons[:, 1], given)
    assert_close(mlp[:, 1], 0.22 * added)
