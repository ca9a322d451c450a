"""The places inside a block where activations can be read.

A block's attention and its MLP each end in a linear projection onto the stream. The
input of the one is the heads side by side, and that of the other is the neurons.
Names and shapes only suggest the modules: their outputs must add up to the block's.
"""

import math
import re
from itertools import product
from typing import NamedTuple

import torch

from ..exceptions import InputError
from ._probe import Trial, find_blocks
from ._text_model import TextCheckpoint

_ATTENTION = re.compile("att(n|ention)", re.IGNORECASE)
_N_HEADS = ("n_heads", "num_heads", "num_attention_heads", "num_v_heads")
# The paths of the last projections of a block's attention and of its MLP.
_Projections = tuple[str, str | None]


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

    # None where no single projection gives the addition, as in a mixture of experts.
    projection: str | None
    # The module whose output joins the stream: the projection, or a norm after it.
    addition: str


def open_site(checkpoint: TextCheckpoint, name: str) -> Site:
    """Find the shape of a site, without loading any weights."""
    if name == "hidden":
        return Site(name, range(checkpoint.n_layers + 1), checkpoint.n_units)
    site = Site(name, range(1, checkpoint.n_layers + 1), checkpoint.n_units)
    projections = _projections(checkpoint).values()
    if name in ("attention", "mlp"):
        return site
    widths = set()
    for pair in projections:
        if (path := pair[name == "neurons"]) is None:
            raise _no_neurons(checkpoint)
        widths.add(_shape(checkpoint.skeleton.get_submodule(path))[0])
    if len(widths) > 1:
        raise _no_site(checkpoint, f"its blocks differ in their number of {name}")
    if name == "neurons":
        return site._replace(n_units=widths.pop())
    n_heads = checkpoint.size("num_attention_heads")
    # Hybrids and ConvBERT have blocks with other heads than the configuration's.
    stated = {
        getattr(module, attribute, n_heads)
        for path, module in checkpoint.skeleton.named_modules()
        for attribute in _N_HEADS
        if _ATTENTION.search(path) and "cross" not in path
    }
    if widths.pop() % n_heads or stated - {n_heads}:
        reason = f"its attention is not {n_heads} like heads in every block"
        raise _no_site(checkpoint, reason, "site='heads'", instead="attention")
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
                x.float().cpu().reshape(shape)
                if x is not None and x.shape in (shape, shape[1:])
                else None
                for x in calls.get(path, (None, None))
            )
            for path in inside[block]
        }
        both = _additions(states, block, pair, trial.rounding)
        if both is None:
            reason = "its blocks do more than add an attention and an MLP to the stream"
            raise _no_site(trial.checkpoint, reason)
        found.append(both)
    return found


def tap(checkpoint: TextCheckpoint, site: Site, block: tuple[Branch, Branch]) -> str:
    """The path of the module at which a site is read, in one block."""
    branch = block[site.name in ("mlp", "neurons")]
    if site.name == "heads" and branch.addition != branch.projection:
        reason = "it normalises the sum of its heads, so that none adds its own part"
        raise _no_site(checkpoint, reason, "site='heads'", instead="attention")
    if site.name != "neurons":
        return branch.addition
    if branch.projection is None:
        raise _no_neurons(checkpoint)
    return branch.projection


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
    states: dict[str, tuple], block: str, pair: _Projections, tolerance: float
) -> tuple[Branch, Branch] | None:
    """The two modules whose outputs account for a block's change of the stream."""
    before, after = states[block]
    if before is None:
        return None
    outputs = {path: call[1] for path, call in states.items() if call[1] is not None}
    fed = [call for call in states.values() if all(x is not None for x in call)]

    def endings(path: str | None) -> list[Branch]:
        if path is None or path not in outputs:
            return []
        # Gemma 2 and OLMo 2 normalise a branch before they add it.
        norms = (
            p
            for p in outputs
            if "norm" in p.lower()
            and states[p][0] is not None
            and torch.equal(states[p][0], outputs[path])
        )
        return [Branch(path, addition) for addition in (path, *norms)]

    def error(both: tuple[Branch, Branch]) -> float:
        attention, mlp = (outputs[branch.addition] for branch in both)
        errors = [] if after is None else [_gap(after, before, attention, mlp)]
        # BERT normalises the stream after each addition.
        for given, middle in fed:
            if _gap(given, before, attention) <= tolerance:
                errors += [_gap(total, middle, mlp) for total, _ in fed]
        return min(errors, default=math.inf)

    children = [Branch(None, p) for p in outputs if p.rpartition(".")[0] == block]
    # In 16 bits a wrong module can come within rounding, so the closest is taken.
    options = product(endings(pair[0]), endings(pair[1]) + children)
    best = min(options, key=error, default=None)
    return best if best and error(best) <= tolerance else None


def _gap(total: torch.Tensor, *terms: torch.Tensor) -> float:
    """How far the terms are from adding up, relative to their lengths."""
    stacked = torch.stack(terms)
    gaps = (total - stacked.sum(0)).norm(dim=-1) / stacked.norm(dim=-1).sum(0)
    return float(gaps.max())


def _projections(checkpoint: TextCheckpoint) -> dict[str, _Projections]:
    """Each block's last projections onto the stream, in its attention and outside."""
    blocks = find_blocks(checkpoint.skeleton, checkpoint)
    if blocks is None:
        raise _no_site(checkpoint, "it has no block of its own for each layer")
    found = {}
    for k, block in enumerate(checkpoint.skeleton.get_submodule(blocks)):
        last = {
            bool(_ATTENTION.search(name)): f"{blocks}.{k}.{name}"
            for name, module in block.named_modules()
            if _shape(module)[1] == checkpoint.n_units and "cross" not in name
        }
        if True not in last:
            reason = "its blocks have no attention that ends in a linear layer"
            raise _no_site(checkpoint, reason)
        found[f"{blocks}.{k}"] = last[True], last.get(False)
    return found


def _shape(module: torch.nn.Module) -> tuple[int, int]:
    """The widths of a linear layer's input and output; zeros for another module."""
    if isinstance(module, torch.nn.Linear):
        return module.in_features, module.out_features
    # GPT-2's is a class of its own.
    return getattr(module, "nx", 0), getattr(module, "nf", 0)


def _no_neurons(checkpoint: TextCheckpoint) -> InputError:
    reason = "its MLP is not one layer of neurons"
    return _no_site(checkpoint, reason, "site='neurons'", instead="mlp")


def _no_site(
    checkpoint: TextCheckpoint,
    reason: str,
    what: str = "A site inside the block",
    instead: str = "hidden",
) -> InputError:
    return InputError(
        f"{what} cannot be read in {checkpoint.name} ({checkpoint.config.model_type}):"
        f" {reason}. Use site={instead!r}.",
        parameter="site",
    )
