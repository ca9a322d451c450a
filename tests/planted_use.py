"""A language model in which what is represented and what is used are both known."""

from functools import cache

import numpy as np
import pandas as pd
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from sklearn_mlem.behavior import intervention_profile

N_NOUNS, N_UNITS = 256, 32


@cache
def _model():
    words = ["<s>", "is", "are", *(f"n{k}" for k in range(N_NOUNS))]
    tokenizer = Tokenizer(models.WordLevel({w: k for k, w in enumerate(words)}, "<s>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    config = transformers.LlamaConfig(
        vocab_size=len(words),
        hidden_size=N_UNITS,
        intermediate_size=1,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    network = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    for weight in network.model.layers.parameters():
        weight.zero_()
    network.model.norm = torch.nn.Identity()
    return network, transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>"
    )


def planted(seed, represented, used, n_groups=32, inside=True, **settings):
    """The profile of a noun whose first unit is ±`represented`, plus noise.

    The choice of the verb gives that unit the weight `used`, and always reads the
    others. Number varies `inside` the groups of four nouns, or else between them.
    """
    (network, _), rng = _model(), np.random.default_rng(seed)
    rows = np.arange(4 * n_groups)
    plural = (rows if inside else rows // 4) % 2
    states = rng.normal(size=(3 + N_NOUNS, N_UNITS))
    states[3 + rows, 0] += represented * (2 * plural - 1)
    weights = np.zeros_like(states)
    weights[2] = np.r_[used, rng.normal(size=N_UNITS - 1) / np.sqrt(N_UNITS)]
    network.model.embed_tokens.weight[:] = torch.tensor(states)
    network.lm_head.weight[:] = torch.tensor(weights)
    pairs = pd.DataFrame({"noun": [f"n{k}" for k in rows], "plural": plural == 1})
    pairs["sentence_good"] = pairs["noun"] + np.where(plural, " are", " is")
    pairs["sentence_bad"] = pairs["noun"] + np.where(plural, " is", " are")
    settings |= {"groups": rows // 4, "layers": [0], "random_state": seed}
    return intervention_profile(_model(), pairs, "plural", "noun", **settings)
