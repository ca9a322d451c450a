"""Running a model, and pooling each layer as it goes by."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
import torch

from ..exceptions import InputError
from ._checkpoint import Checkpoint, model_error
from ._network import check_finite, pad
from ._pooling import Stimulus
from ._tokens import Tokens, batches

# The architectures in which the tests show that hidden_states[k] is the input of
# block k. Any other takes a full pass and reports its own hidden states.
STOPS_EARLY = frozenset(
    {"bert", "camembert", "distilbert", "electra", "mpnet", "roberta", "xlm-roberta"}
    | {"bloom", "gemma", "gemma2", "gpt2", "gpt_neo", "gpt_neox", "llama", "mistral"}
    | {"olmo2", "opt", "phi3", "qwen2", "qwen3"}
    | {"bart", "mbart", "mt5", "t5"}
)


class _DeepEnough(Exception):
    """Ends a forward pass once the last layer that is wanted has been seen."""


def activations(
    network: torch.nn.Module,
    checkpoint: Checkpoint,
    stimuli: Sequence[Stimulus],
    layers: Sequence[int],
    batch_size: int | str,
) -> Iterator[tuple[list[Stimulus], np.ndarray]]:
    """Yield batches of stimuli with their activations, (n, n_layers, n_units)."""
    by_text: dict[tuple, list[Stimulus]] = {}
    for stimulus in stimuli:
        by_text.setdefault((stimulus.ids, stimulus.types), []).append(stimulus)
    texts = list(by_text.values())
    lengths = [len(text[0].ids) for text in texts]
    device = next(network.parameters()).device
    for batch in batches(lengths, batch_size, device.type):
        chosen = [texts[i] for i in batch]
        tokens = [Tokens(text[0].ids, text[0].types, ()) for text in chosen]
        ranges = [
            (row, s.start, s.stop) for row, text in enumerate(chosen) for s in text
        ]
        pooled = _run(
            network,
            checkpoint,
            pad(tokens, checkpoint, device),
            torch.tensor(ranges),
            layers,
        )
        check_finite(pooled, checkpoint)
        yield [stimulus for text in chosen for stimulus in text], pooled.numpy()


@torch.no_grad()
def _run(
    network: torch.nn.Module,
    checkpoint: Checkpoint,
    inputs: dict,
    ranges: torch.Tensor,
    layers: Sequence[int],
) -> torch.Tensor:
    pooled: dict[int, torch.Tensor] = {}

    def keep(layer: int, states: torch.Tensor) -> None:
        if states.shape[-1] != checkpoint.n_units:
            raise InputError(
                f"Layer {layer} of {checkpoint.name} has {states.shape[-1]} units and "
                f"the model {checkpoint.n_units}. Ask for another, with cache=False.",
                parameter="layer",
            )
        pooled[layer] = _mean_over(states, ranges)

    def before_block(layer: int, block: object, args: tuple, kwargs: dict) -> None:
        keep(layer, args[0] if args else kwargs["hidden_states"])
        if layer == max(layers):
            raise _DeepEnough

    inputs = {**inputs, "return_dict": True}
    if checkpoint.family == "decoder":
        inputs["use_cache"] = False
    blocks = _blocks(network, checkpoint)
    if blocks is None:
        states = network(**inputs, output_hidden_states=True).hidden_states
        if len(states) != checkpoint.n_layers + 1:
            problem = f"gives {len(states)} states for {checkpoint.n_layers} layers."
            raise model_error(checkpoint.name, f"{problem} Use one with one for each.")
        for layer in layers:
            keep(layer, states[layer])
    else:
        with ExitStack() as hooks, suppress(_DeepEnough):
            for layer in set(layers) - {checkpoint.n_layers}:
                hooks.enter_context(
                    blocks[layer].register_forward_pre_hook(
                        partial(before_block, layer), with_kwargs=True
                    )
                )
            # Only the last layer, which has had any final norm, needs a whole pass.
            output = network(**inputs, output_hidden_states=False)
            keep(checkpoint.n_layers, output.last_hidden_state)
    return torch.stack([pooled[layer].cpu() for layer in layers], dim=1)


def _blocks(
    network: torch.nn.Module, checkpoint: Checkpoint
) -> torch.nn.ModuleList | None:
    if checkpoint.config.model_type in STOPS_EARLY:
        for module in network.modules():
            if isinstance(module, torch.nn.ModuleList):
                return module if len(module) == checkpoint.n_layers else None
    return None


def _mean_over(states: torch.Tensor, ranges: torch.Tensor) -> torch.Tensor:
    """Average states[row, start:stop] in float32, for each (row, start, stop)."""
    steps = torch.arange(int((ranges[:, 2] - ranges[:, 1]).max()), device=states.device)
    rows, starts, stops = ranges.to(states.device).split(1, dim=1)
    positions = starts + steps
    picked = states[rows, torch.minimum(positions, stops - 1)].float()
    picked[positions >= stops] = 0
    return picked.sum(dim=1) / (stops - starts)
