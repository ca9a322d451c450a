"""Tiny random models of real architectures, and checks against plain transformers.

benchmarks/architecture_sweep.py runs these checks on every architecture.
"""

import re

import numpy as np
import torch
import transformers
from language_models import assert_close
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.behavior import SentenceScorer

SPECIAL = {"pad": "<pad>", "bos": "<s>", "eos": "</s>", "unk": "<unk>", "mask": "<m>"}
# The first two differ in their first word alone, and the others in their lengths.
TEXTS = ["a b c d e f", "g b c d e f", "h i j k", "l m n o p q r s t u v w"]

# What each entry of a configuration becomes. The first pattern that fits decides.
_SMALL = {
    r"(.*_)?vocab_size(_per_layer_input)?": 128,
    r"pad_token_id|pad_index": 0,
    r"bos_token_id|decoder_start_token_id": 1,
    r"eos_token_id": 2,
    r"(num_|n_)?(hidden_|encoder_|decoder_)?layers?|depth|num_blocks": 4,
    r"hidden_size|d_model|n_embd|dim|emb_dim|embed_dim|embedding_(size|dim)": 32,
    r"(word_embed_proj|projection)_dim|(attention|true|out|text|audio)_hidden_size": 32,
    r"lru_width|(input|output)_embedding_size|intra_bottleneck_size": 32,
    r".*(intermediate|ffn|ffn_hidden|mlp)_(size|dim)(_mlp)?|d_ff|d_inner|dff": 64,
    r"hidden_dim|n_inner|dim_ff|feed_forward_size": 64,
    r"(mamba_n|mamba_num)_heads|linear_num_(key|value)_heads": 4,
    r"(.*_)?(attention|key_value|kv|query)_heads|(num|n)_heads?": 4,
    r"rotary_dim": 4,
    r"mamba_d_head|mamba_head_dim|qk_head_dim": 16,
    r"(.*_)?head_dim|d_kv|d_head|dim_head|kv_channels|.*_lora_rank": 8,
    r"num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts": 2,
    r"(n_routed|num_local|num|moe_num)_experts": 4,
    r"n_groups?|topk_group|mamba_n_groups|first_k_dense_replace": 1,
    r"(mamba_)?chunk_size|(ssm_)?state_size|mamba_d_state": 8,
    r"hidden_size_per_layer_input": 8,
    r"num_kv_shared_layers": 0,
    r"mamba_d_ssm": 64,
}
# Entries that some configurations leave for a checkpoint to fill.
_NEEDED = r"vocab_size|head_dim|num_key_value_heads|num_experts_per_tok|.*_token_id"
# Rotary positions in three dimensions, for heads of 8 units.
_SECTIONS = {
    "text_config": {
        "rope_parameters": {"rope_theta": 1e4, "mrope_section": [2, 1, 1]},
    }
}
_EXCEPTIONS = {
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "mamba2": {"head_dim": 16},
    "longformer": {"attention_window": 4},
    "led": {"attention_window": 4},
    "xmod": {"default_language": "en_XX"},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * 4},
    "zaya": {"num_experts_per_tok": 1},
    **dict.fromkeys(
        ["qwen2_vl", "qwen2_5_vl", "glm4v", "glm46v", "glm_ocr"], _SECTIONS
    ),
}


def small_tokenizer(template="$A", **special):
    """A tokenizer of single letters, which wraps each text as `template` says."""
    special = {f"{k}_token": v for k, v in (SPECIAL | special).items() if v}
    words = [*SPECIAL.values(), "<|endoftext|>", *"abcdefghijklmnopqrstuvwxyz"]
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.add_special_tokens(words[:6])
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=list(vocabulary.items())[:6]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def _shrink(settings):
    depths = [v for k, v in settings.items() if re.search("layers?$", k)]
    small = {}
    for key, value in settings.items():
        size = next((n for p, n in _SMALL.items() if re.fullmatch(p, key)), None)
        if isinstance(value, dict) and key.endswith(("config", "encoder", "decoder")):
            value = _shrink(value)
        elif isinstance(value, list) and len(value) > 4 and len(value) in depths:
            # One entry for each layer. The rare kind of layer often comes last.
            value = [size] * 4 if size else [*value[:3], value[-1]]
        elif size is not None and (
            (type(value) is int and value) or re.fullmatch(_NEEDED, key)
        ):
            value = size
        small[key] = value
    small.pop("per_layer_config", None)
    return small


def small_model(model_type, model_class="AutoModel", template="$A", **settings):
    """Four layers of 32 units with random weights, and `small_tokenizer`."""
    usual = transformers.AutoConfig.for_model(model_type)
    small = _shrink(usual.to_dict())
    for key, value in (_EXCEPTIONS.get(model_type, {}) | settings).items():
        small[key] = small[key] | value if isinstance(value, dict) else value
    config = type(usual).from_dict(small)
    loader = getattr(transformers, model_class)
    build = getattr(loader, "from_config", loader)
    with torch.device("meta"):
        if build(config).num_parameters() > 3e7:
            raise MemoryError("It is still large.")
    torch.manual_seed(0)
    network = build(config).float().eval()
    # Biases start at zero and attention starts flat, which would hide mistakes.
    for weight in network.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    return network, small_tokenizer(template)


def encode(model, text):
    return model[1](text, return_tensors="pt")["input_ids"]


def alone(network, ids):
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    return inputs | ({"use_cache": False} if hasattr(network, "generate") else {})


@torch.no_grad()
def plain_layers(model):
    """Each text's mean state in each layer, from a pass of its own."""
    network = model[0]
    if network.config.is_encoder_decoder:
        network = network.get_encoder()
    elif not hasattr(network, "generate"):
        network = getattr(network, "text_model", network)
    outputs = []
    for text in TEXTS:
        ids = encode(model, text)
        states = network(**alone(network, ids), output_hidden_states=True).hidden_states
        outputs.append([state[0, : ids.shape[1]] for state in states])
    # Mamba's first state has been through a block, and so knows of the first word.
    if not torch.allclose(outputs[0][0][2], outputs[1][0][2], atol=1e-5):
        n_layers = network.config.num_hidden_layers
        for text, states in zip(TEXTS, outputs, strict=True):
            embedded = network.get_input_embeddings()(encode(model, text))[0]
            states[:] = [embedded, *states[: n_layers - 1], states[-1]]
    return np.array([[state.mean(0).numpy() for state in row] for row in outputs])


def check_layers(model, expected):
    extractor = HFActivationExtractor(model, pooling="mean", layer=2, prepend_bos=False)
    assert_close(extractor.transform_layers(TEXTS), expected)
    assert_close(extractor.transform(TEXTS), expected[:, 2])


def check_site(model, site):
    """A site is the same in any batch, and the heads add up but for a bias."""

    def read(site, **settings):
        extractor = HFActivationExtractor(model, pooling="mean", site=site, **settings)
        return extractor.transform_layers(TEXTS)

    if site != "heads":
        assert_close(read(site), read(site, batch_size=1))
        return
    bias = read("attention")
    for (layer, _), head in read("heads").items():
        bias[:, layer - 1] -= head
    np.testing.assert_allclose(bias, bias[[0] * len(TEXTS)], atol=1e-4)


@torch.no_grad()
def plain_scores(model, method, start=(1,)):
    """Each text's score, from one pass for each token, which is not in the input."""
    network, tokenizer = model
    scores = np.zeros(len(TEXTS))
    for row, text in enumerate(TEXTS):
        ids = tokenizer(text, add_special_tokens=False)["input_ids"]
        for at, target in enumerate(ids):
            if method == "causal":
                given, at = [*start, *ids[:at]], -1
            else:
                given = [*ids[:at], tokenizer.mask_token_id, *ids[at + 1 :]]
            given = torch.tensor([given])
            logits = network(**alone(network, given)).logits
            scores[row] += logits[0, at].log_softmax(-1)[target].item()
    return scores


def check_scores(model, method, expected):
    scores = SentenceScorer(model, method).score_samples(TEXTS)
    np.testing.assert_allclose(scores, expected, rtol=1e-4)
