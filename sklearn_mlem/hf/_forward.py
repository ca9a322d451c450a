"""Running a text model, and pooling each layer as it goes by."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
import torch

from .._checks import warn
from ._estimator import Runtime
from ._network import check_finite, enough_memory, get_network
from ._packs import Places
from ._pooling import Stimulus
from ._probe import conduct, first_input, first_output, layout, probe
from ._sharing import Batch, passes, shared_packs
from ._sites import Site, branches, split_heads, tap
from ._tokens import Tokens

# Packs that one worker takes at a time when it fills a cache.
_PACKS_IN_A_BUNDLE = 64
# The most states that are gathered at once to be averaged.
_STATES_AT_ONCE = 8192


class _DeepEnough(Exception):
    """Ends a forward pass once the last layer that is wanted has been seen."""


class Reader:
    """A model that is ready to have one site read."""

    def __init__(self, runtime: Runtime, site: Site, seed: int | None):
        self.runtime, self.site, self.seed = runtime, site, seed
        checkpoint, device, dtype, _ = runtime
        self.conduct = probe(conduct, runtime, seed=seed)
        # For each layer, the module to hook and whether to read its input. Other
        # layers come from the model's output.
        self.taps: dict[int, tuple[str, bool]] = {}
        if site.name != "hidden":
            inputs = site.name in ("neurons", "heads")
            for k, block in enumerate(probe(branches, runtime, seed=seed), start=1):
                self.taps[k] = tap(checkpoint, site, block), inputs
        elif (found := probe(layout, runtime, seed=seed)).blocks:
            *inner, last = site.layers
            self.taps = {k: (f"{found.blocks}.{k}", True) for k in inner}
            if found.last == "block":
                self.taps[last] = f"{found.blocks}.{last - 1}", False
        self.network = get_network(checkpoint, "none", device, dtype, seed)

    def bundles(self, stimuli: Sequence[Stimulus]) -> dict[Stimulus, int]:
        """A number for each stimulus that is best read with those of that number."""
        texts, tokens = _by_text(stimuli)
        classes = shared_packs(self.runtime, tokens, "none", self.seed)
        packs = (pack for packs in classes for pack in packs)
        return {
            stimulus: k // _PACKS_IN_A_BUNDLE
            for k, pack in enumerate(packs)
            for i in pack.members
            for stimulus in texts[i]
        }

    def read(
        self, stimuli: Sequence[Stimulus], rows: Sequence[int]
    ) -> Iterator[tuple[Stimulus, np.ndarray]]:
        """Yield each stimulus with these rows of the site, (n_rows, n_units)."""
        checkpoint = self.runtime.checkpoint
        texts, tokens = _by_text(stimuli)
        unforeseen = self.conduct.causal and checkpoint.family != "decoder"
        if unforeseen and all(stimulus.stop == 1 for stimulus in stimuli):
            warn(
                f"In {checkpoint.name} the first token sees none of the others, and it "
                "is the only one pooled. Use pooling='last' or 'mean'.",
                "pooling",
            )
        places = [divmod(row, self.site.n_heads) for row in rows]
        places = [(self.site.layers[index], head) for index, head in places]
        kept = self.site.n_heads * len(stimuli)
        for batch in passes(self.runtime, tokens, seed=self.seed, kept=kept):
            chosen = [texts[i] for i in batch.members]
            ranges = [
                (i, s.start, s.stop) for i, text in enumerate(chosen) for s in text
            ]
            pooled = self._run(batch, torch.tensor(ranges), {k for k, _ in places})
            values = torch.stack([pooled[k][:, head] for k, head in places], dim=1)
            check_finite(values, checkpoint)
            done = (stimulus for text in chosen for stimulus in text)
            yield from zip(done, values.numpy(), strict=True)

    @torch.no_grad()
    @enough_memory()
    def _run(
        self, batch: Batch, ranges: torch.Tensor, layers: set[int]
    ) -> dict[int, torch.Tensor]:
        """Each layer's pooled states, (n_ranges, n_heads, n_units), on the CPU."""
        pooled: dict[int, torch.Tensor] = {}

        def keep(layer: int, module: torch.nn.Module, states: torch.Tensor) -> None:
            # OPT's MLP works on one long list of tokens.
            states = states.reshape(
                len(batch.inputs["input_ids"]), -1, states.shape[-1]
            )
            means = _mean_over(states, ranges, batch.places)
            if self.site.name == "heads":
                # The projection is linear, so it can follow the mean.
                means = split_heads(module, means.to(states.dtype), self.site.n_heads)
            pooled[layer] = means.reshape(len(ranges), self.site.n_heads, -1)
            if len(pooled) == len(layers):
                raise _DeepEnough

        def before(k: int, module: torch.nn.Module, args: tuple, kwargs: dict) -> None:
            keep(k, module, first_input(args, kwargs))

        def after(k: int, module: torch.nn.Module, args: tuple, output: object) -> None:
            keep(k, module, first_output(output))

        with ExitStack() as hooks, suppress(_DeepEnough):
            for layer in layers & self.taps.keys():
                path, reads_input = self.taps[layer]
                module = self.network.get_submodule(path)
                hooks.enter_context(
                    module.register_forward_pre_hook(
                        partial(before, layer), with_kwargs=True
                    )
                    if reads_input
                    else module.register_forward_hook(partial(after, layer))
                )
            output = self.network(
                **batch.inputs,
                return_dict=True,
                output_hidden_states=not self.taps,
            )
            # Only the last layer, which has had any final norm, needs a whole pass.
            for k in layers - self.taps.keys():
                states = (
                    output.last_hidden_state if self.taps else output.hidden_states[k]
                )
                keep(k, self.network, states)
        return {layer: means.cpu() for layer, means in pooled.items()}


def _by_text(stimuli: Sequence[Stimulus]) -> tuple[list[list[Stimulus]], list[Tokens]]:
    """The stimuli of each distinct text, and its tokens."""
    texts: dict[tuple, list[Stimulus]] = {}
    for stimulus in stimuli:
        texts.setdefault((stimulus.ids, stimulus.types), []).append(stimulus)
    return list(texts.values()), [Tokens(ids, types, ()) for ids, types in texts]


def _mean_over(
    states: torch.Tensor, ranges: torch.Tensor, places: Places
) -> torch.Tensor:
    """Average a text's states from start to stop, for each (text, start, stop)."""
    steps = torch.arange(int((ranges[:, 2] - ranges[:, 1]).max()))
    means = []
    for part in ranges.split(max(1, _STATES_AT_ONCE // len(steps))):
        texts, starts, stops = part.split(1, dim=1)
        positions = starts + steps
        columns = places.columns[texts, torch.minimum(positions, stops - 1)]
        picked = states[places.rows[texts], columns].float()
        picked[positions >= stops] = 0
        means.append(picked.sum(dim=1) / (stops - starts).to(states.device))
    return torch.cat(means)
