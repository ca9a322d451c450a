"""The places inside a block where activations can be read.

A block's attention and its MLP each end in a linear projection onto the stream. The
input of the one is the heads side by side, and that of the other is the neurons.
"""

import re
from typing import NamedTuple

import torch

from ..exceptions import InputError
from ._probe import Call, Trial, find_blocks, same
from ._text_model import TextCheckpoint


class Site(NamedTuple):
    """A site, and the shape of what is read there.

    Each layer has `n_heads` rows of `n_units`. Only "heads" has more than one.
    """

    name: str
    layers: range
    n_units: int
    n_heads: int = 1

    def rows(self, layer: int) -> range:
        """The rows of a layer, among those of all layers."""
        start = self.layers.index(layer) * self.n_heads
        return range(start, start + self.n_heads)


class Branch(NamedTuple):
    """The attention or the MLP of one block."""

    projection: str
    # The module whose output joins the stream: the projection, or a norm after it.
    addition: str


def open_site(checkpoint: TextCheckpoint, name: str) -> Site:
    """Find the shape of a site, without loading any weights."""
    if name == "hidden":
        return Site(name, range(checkpoint.n_layers + 1), checkpoint.n_units)
    site = Site(name, range(1, checkpoint.n_layers + 1), checkpoint.n_units)
    widths = {
        _shape(checkpoint.skeleton.get_submodule(pair[name == "neurons"]))[0]
        for pair in _projections(checkpoint).values()
    }
    if name in ("attention", "mlp"):
        return site
    if len(widths) > 1:
        raise _no_site(checkpoint, f"its blocks differ in their number of {name}")
    if name == "neurons":
        return site._replace(n_units=widths.pop())
    n_heads = checkpoint.size("num_attention_heads")
    if widths.pop() % n_heads:
        raise _no_site(checkpoint, "its attention is not made of heads of one width")
    return site._replace(n_heads=n_heads)


def branches(trial: Trial) -> list[tuple[Branch, Branch]]:
    """Each block's attention and MLP, checked to be all that it adds to the stream."""
    projections = _projections(trial.checkpoint)
    inside = {
        block: [
            name
            for name, _ in trial.network.get_submodule(block).named_modules(
                prefix=block
            )
        ]
        for block in projections
    }
    with trial.recording(p for paths in inside.values() for p in paths) as calls:
        trial.run(trial.inputs(trial.text))
    shape = (1, len(trial.text), trial.checkpoint.n_units)
    found = []
    for block, pair in projections.items():
        # OPT's MLP works on one long list of tokens.
        states = {
            path: tuple(
                x.float().reshape(shape)
                if x is not None and x.shape in (shape, shape[1:])
                else None
                for x in calls.get(path, (None, None))
            )
            for path in inside[block]
        }
        additions = _additions(states, block, pair, trial.drift)
        if additions is None:
            reason = "its blocks do more than add an attention and an MLP to the stream"
            raise _no_site(trial.checkpoint, reason)
        found.append((Branch(pair[0], additions[0]), Branch(pair[1], additions[1])))
    return found


def tap(checkpoint: TextCheckpoint, site: Site, block: tuple[Branch, Branch]) -> str:
    """The path of the module at which a site is read, in one block."""
    branch = block[site.name in ("mlp", "neurons")]
    if site.name == "heads" and branch.addition != branch.projection:
        reason = "it normalises the sum of its heads, so that none adds its own part"
        raise _no_site(checkpoint, reason, "site='heads'")
    return branch.projection if site.name == "neurons" else branch.addition


def split_heads(
    projection: torch.nn.Module, heads: torch.Tensor, n_heads: int
) -> torch.Tensor:
    """Project each head alone: from (n, width) to (n, n_heads, n_units)."""
    width = heads.shape[1]
    owner = torch.arange(width, device=heads.device) // (width // n_heads)
    # Running the module, and not its matrix, brings in adapters and offloaded
    # weights. The last row keeps no head, and so gives the bias.
    keeps = owner == torch.arange(n_heads + 1, device=heads.device)[:, None]
    projected = projection.forward(heads[:, None] * keeps).float()
    return projected[:, :-1] - projected[:, -1:]


def _additions(
    states: dict[str, tuple], block: str, pair: tuple[str, str], tolerance: float
) -> tuple[str, str] | None:
    """The two modules whose outputs account for a block's change of the stream."""
    before, after = states[block]
    if before is None or any(states[path][1] is None for path in pair):
        return None

    def fed(value: torch.Tensor, tolerance: float) -> dict[str, Call]:
        return {
            path: (given, output)
            for path, (given, output) in states.items()
            if given is not None
            and output is not None
            and same(given, value, tolerance)
        }

    # Gemma 2 and OLMo 2 normalise a branch before they add it.
    options = [
        [path, *(p for p in fed(states[path][1], 0) if "norm" in p.lower())]
        for path in pair
    ]
    for first in options[0]:
        for second in options[1]:
            attention, mlp = states[first][1], states[second][1]
            if after is not None and same(before + attention + mlp, after, tolerance):
                return first, second
            # BERT normalises the stream after each addition.
            middles = fed(before + attention, tolerance).values()
            if any(fed(middle + mlp, tolerance) for _, middle in middles):
                return first, second
    return None


def _projections(checkpoint: TextCheckpoint) -> dict[str, tuple[str, str]]:
    """Each block's last projections onto the stream, in its attention and outside."""
    blocks = find_blocks(checkpoint.skeleton, checkpoint)
    if blocks is None:
        raise _no_site(checkpoint, "it has no block of its own for each layer")
    found = {}
    for k, block in enumerate(checkpoint.skeleton.get_submodule(blocks)):
        last = {
            bool(re.search("att(n|ention)", name.lower())): f"{blocks}.{k}.{name}"
            for name, module in block.named_modules()
            if _shape(module)[1] == checkpoint.n_units and "cross" not in name
        }
        if len(last) < 2:
            raise _no_site(checkpoint, "its blocks are not an attention and one MLP")
        found[f"{blocks}.{k}"] = last[True], last[False]
    return found


def _shape(module: torch.nn.Module) -> tuple[int, int]:
    """The widths of a linear layer's input and output; zeros for another module."""
    if isinstance(module, torch.nn.Linear):
        return module.in_features, module.out_features
    # GPT-2's is a class of its own.
    return getattr(module, "nx", 0), getattr(module, "nf", 0)


def _no_site(
    checkpoint: TextCheckpoint, reason: str, what: str = "A site inside the block"
) -> InputError:
    return InputError(
        f"{what} cannot be read in {checkpoint.name} ({checkpoint.config.model_type}):"
        f" {reason}. Use site='hidden'.",
        parameter="site",
    )
