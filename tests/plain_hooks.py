"""Interventions in the slow and obvious way: a hook, and a full pass a sentence."""

import re

import numpy as np
import torch

from sklearn_mlem._engine.plan import Plan

# The blocks, what gives the last layer, and the projections of attention and the MLP.
PARTS = {
    "bert": (
        "encoder.layer",
        "encoder.layer.2",
        "attention.output.dense",
        "output.dense",
    ),
    "gpt2": ("h", "ln_f", "attn.c_proj", "mlp.c_proj"),
    "gpt_neox": ("layers", "final_layer_norm", "attention.dense", "mlp.dense_4h_to_h"),
    "llama": ("layers", "norm", "self_attn.o_proj", "mlp.down_proj"),
}


class Hooked:
    """A model, read and edited at one place."""

    def __init__(self, model, site, layer, head=None):
        self.network, self.tokenizer = model
        config, self.head = self.network.config, head
        blocks, last, attention, mlp = PARTS[config.model_type]
        self.masked, self.before = config.model_type == "bert", site == "neurons"
        if site != "hidden":
            part = mlp if site in ("mlp", "neurons") else attention
            path = f"{blocks}.{layer - 1}.{part}"
        elif layer < config.num_hidden_layers:
            path, self.before = f"{blocks}.{layer}", True
        else:
            path = last
        self.module = self.network.base_model.get_submodule(path)

    @torch.no_grad()
    def run(self, texts, words, steps=None):
        """The score of each text, and the response to its word before any step."""
        tokenizer, rows, marks = self.tokenizer, [], []
        start = (
            tokenizer.bos_token_id if tokenizer.bos_token else tokenizer.cls_token_id
        )
        for text, word in zip(texts, words, strict=True):
            own = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
            low, high = re.search(rf"\b{word}\b", text).span()
            marks.append([0, *(a < high and b > low for a, b in own["offset_mapping"])])
            end = [tokenizer.sep_token_id] * self.masked
            rows.append(torch.tensor([start, *own["input_ids"], *end]))
            marks[-1] = torch.tensor(marks[-1] + [0] * self.masked)
        pad = torch.nn.utils.rnn.pad_sequence
        ids, marks = pad(rows, True), pad(marks, True)[..., None]
        real = pad([torch.ones_like(row) for row in rows], True)
        # In a masked model's texts, the verb comes just before the full stop.
        each, verb, fed = torch.arange(len(ids)), real.sum(1) - 3, ids.clone()
        if self.masked:
            fed[each, verb] = tokenizer.mask_token_id
        seen = []

        def edit(states, read):
            seen.append((read * marks).sum(1) / marks.sum(1))
            added = 0 if steps is None else marks * torch.tensor(steps).float()[:, None]
            return states + added

        def after(module, args, output):
            if self.head is None:
                return edit(output, output)
            width = args[0].shape[-1] // self.network.config.num_attention_heads
            own = slice(self.head * width, (self.head + 1) * width)
            return edit(output, args[0][..., own] @ module.weight[:, own].T)

        if self.before:
            hook = self.module.register_forward_pre_hook(
                lambda _, args: (edit(args[0], args[0]), *args[1:])
            )
        else:
            hook = self.module.register_forward_hook(after)
        with hook:
            logp = self.network(fed, attention_mask=real).logits.log_softmax(-1)
        if self.masked:
            return logp[each, verb, ids[each, verb]].numpy(), seen[0].numpy()
        scores = logp[:, :-1].gather(2, ids[:, 1:, None])[..., 0] * real[:, 1:]
        return scores.sum(1).numpy(), seen[0].numpy()

    def margins(self, pairs, word, steps=None):
        good, bad = (
            self.run(pairs[name], pairs[word], steps)[0]
            for name in ("sentence_good", "sentence_bad")
        )
        return good - bad


def plain_steps(y, pairs, features, kind):
    """Each pair's step, for a first feature that is balanced inside each item."""
    plan = Plan(None, pairs[features], pairs["item"], random_state=0)
    values, steps = pairs[features[0]].to_numpy(), np.zeros(y.shape)
    for train, test in plan.splits.rounds()[0]:
        if values.dtype.kind in "if":
            slope = np.polyfit(values[train], y[train], 1)[0]
            factor = 2 if kind == "swap" else 1
            steps[test] = factor * np.outer(values.mean() - values[test], slope)
            continue
        for row in test:
            same = values[train] == values[row]
            goal = y[train][~same] if kind == "swap" else y[train]
            steps[row] = goal.mean(axis=0) - y[train][same].mean(axis=0)
    return steps
