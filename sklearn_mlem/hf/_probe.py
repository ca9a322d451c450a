"""Finding out how a text model behaves and where it can be read, on a few tokens.

A block's attention and its MLP each end in a linear projection onto the stream. The
input of the one is the heads side by side, and that of the other is the neurons.
Names and shapes only suggest the modules: their outputs must add up to the block's.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, product, starmap
from typing import Any, Literal, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch.utils.hooks import RemovableHandle

from ..exceptions import InputError
from ._checkpoint import (
    OutOfMemory,
    check_finite,
    first_sentence,
    loading,
    model_error,
    running,
)
from ._estimator import Batching, TextRuntime
from ._inputs import Tokens
from ._text_model import TextCheckpoint

Finding = TypeVar("Finding")
# The paths of the last projections of a block's attention and of its MLP.
_Projections = tuple[str, str | None]

_LENGTH = 8
_findings: WeakKeyDictionary[object, dict] = WeakKeyDictionary()
_ATTENTION = re.compile("att(n|ention)", re.IGNORECASE)
_NO_NEURONS = "its MLP is not one layer of neurons"
_N_HEADS = ("n_heads", "num_heads", "num_attention_heads", "num_v_heads")


class Conduct(NamedTuple):
    """What a token's state depends on."""

    causal: bool  # Whether it is free of the later tokens.
    batching: Batching


class BlockMap(NamedTuple):
    """Where a model's layers can be read."""

    # The list whose block k has layer k as its input. Without one, the model must
    # run to the end and report its own hidden states.
    blocks: str | None
    # Where the last layer is: the model's output, or that of its last block.
    last: Literal["model", "block"] = "model"
    # Whether its own hidden states lack the embeddings, and so are off by one.
    shifted: bool = False


class Branch(NamedTuple):
    """The attention or the MLP of one block."""

    # None where no single projection gives the addition, as in a mixture of experts.
    projection: str | None
    # The module whose output joins the stream: the projection, or a norm after it.
    addition: str


class Tap(NamedTuple):
    """A place where states can be read: the input or the output of a module."""

    path: str
    is_input: bool
    scale: float = 1  # by which the model multiplies them on their way to the stream

    def watch(
        self, network: torch.nn.Module, see: Callable[[Any], torch.Tensor | None]
    ) -> RemovableHandle:
        """Show `see` the states whenever they go by, without what comes with them.

        Any states that it returns take their place.
        """

        def before(module: object, args: tuple, kwargs: dict) -> tuple | None:
            if (new := see(args[0] if args else kwargs.get("hidden_states"))) is None:
                return None
            if args:
                return (new, *args[1:]), kwargs
            return args, kwargs | {"hidden_states": new}

        def after(module: object, args: tuple, output: object) -> object:
            if not (isinstance(output, tuple | list) and output):
                return see(output)
            new = see(output[0])
            return None if new is None else type(output)((new, *output[1:]))

        module = network.get_submodule(self.path)
        if self.is_input:
            return module.register_forward_pre_hook(before, with_kwargs=True)
        return module.register_forward_hook(after)


class Trial:
    """A copy of a model to experiment on, out of sight of the user's hooks."""

    def __init__(self, runtime: TextRuntime, head: str, seed: int | None):
        self.checkpoint, self.device, dtype, _ = runtime
        self.network = runtime.network(head, seed, users_hooks=False)
        if head == "seq2seq":
            self.network = self.checkpoint.trunk(self.network)
        self.has_logits = head in ("causal", "masked")
        # A quantized model has a precision of its own.
        dtype = getattr(self.network, "dtype", dtype) if dtype.itemsize == 4 else dtype
        # The most that rounding can change a state between two rows of one batch,
        # and between batches, whose shapes decide the order of the sums.
        self.rounding = max(1e-5, 2 * torch.finfo(dtype).eps)
        self.drift = max(3e-5, 16 * torch.finfo(dtype).eps)
        # Two texts that differ in their middle tokens alone.
        tokenizer = self.checkpoint.tokenizer
        size = min(len(tokenizer), self.checkpoint.n_embeddings)
        special = set(tokenizer.all_special_ids)
        self.plain = [i for i in range(size // 3, size)[:500] if i not in special]
        ids = (self.plain * _LENGTH)[: _LENGTH + 3]
        self.text = tuple(ids[:_LENGTH])
        self.other = (*ids[:3], *ids[_LENGTH:], *ids[6:_LENGTH])

    def inputs(self, *texts: tuple[int, ...], width: int | None = None) -> dict:
        """The model's arguments for these token ids."""
        return self.checkpoint.pad([Tokens(ids) for ids in texts], self.device, width)

    def run(self, inputs: dict) -> Any:
        """The model's output, or an error that names a model which gives none."""
        name = self.checkpoint.name
        with loading(name):
            try:
                with running():
                    return self.network(
                        **inputs,
                        return_dict=True,
                        output_hidden_states=not self.has_logits,
                    )
            except (MemoryError, OutOfMemory):
                raise
            except Exception as error:
                problem = f"cannot be run on text alone: {first_sentence(error)}"
                raise model_error(name, problem) from error

    def last_states(self, inputs: dict) -> torch.Tensor:
        """The logits or the last layer, at the tokens of the text."""
        output = self.run(inputs)
        states = getattr(output, "logits", None)
        if not self.has_logits:
            states = getattr(output, "last_hidden_state", None)
            if states is None:
                states = (getattr(output, "hidden_states", None) or [None])[-1]
        if states is None or states.shape[:2] != inputs["input_ids"].shape:
            kind = "prediction" if self.has_logits else "state"
            raise model_error(self.checkpoint.name, f"gives no {kind} for each token.")
        # Some heads rule tokens out with minus infinity.
        states = states[:, :_LENGTH].float().nan_to_num(torch.nan, torch.inf, 0)
        check_finite(states, self.checkpoint)
        return states

    def record(
        self, paths: Iterable[str], inputs: dict
    ) -> tuple[Any, dict[str, tuple]]:
        """Run, and also give the input and output of each of these modules that runs.

        One that runs twice has neither, since a hook cannot tell its calls apart.
        """
        seen: dict[str, list] = {}

        def see(path: str, value: object) -> None:
            # The model may go on to change it in place.
            copy = value.clone() if isinstance(value, torch.Tensor) else None
            seen.setdefault(path, []).append(copy)

        with ExitStack() as hooks:
            for tap in starmap(Tap, product(paths, (True, False))):
                hooks.enter_context(tap.watch(self.network, partial(see, tap.path)))
            output = self.run(inputs)
        return output, {
            p: (*v,) if len(v) == 2 else (None, None) for p, v in seen.items()
        }


def probe(
    question: Callable[[Trial], Finding],
    runtime: TextRuntime,
    head: str = "none",
    seed: int | None = None,
) -> Finding:
    """Put a question to a model, once for as long as the model lives."""
    checkpoint = runtime.checkpoint
    key: tuple = (question, head, runtime.device, runtime.dtype, seed)
    if checkpoint.loaded is None:
        known = _findings.setdefault(checkpoint, {})
    else:
        known = _findings.setdefault(checkpoint.loaded, {})
        key += (str(vars(checkpoint.text_config)),)
    if key not in known:
        known[key] = question(Trial(runtime, head, seed))
    return known[key]


def conduct(trial: Trial) -> Conduct:
    """Whether later tokens, padding or the other rows of a batch change a state."""
    text, other = trial.text, trial.other
    (alone,) = trial.last_states(trial.inputs(text))
    first, second = trial.last_states(trial.inputs(text, other))
    # In 16 bits a weak effect passes for rounding, so it is also set beside the effect
    # of the same tokens on those that follow them.
    change = (first - second).norm(dim=-1) / second.norm(dim=-1)
    causal = bool(change[:3].max() <= min(trial.drift, change[6:].max() / 4))
    if not same(first, alone, trial.drift):
        return Conduct(causal, "single")
    # A second filler shows a leak that is smaller than the drift between batches.
    inputs = trial.inputs(text, text, width=2 * _LENGTH + 1)
    inputs["input_ids"][1, _LENGTH:] = other[3]
    try:
        first, second = trial.last_states(inputs)
    except OutOfMemory:
        raise
    except InputError:  # it takes no padding, or not so many tokens
        return Conduct(causal, "equal")
    tight = same(first, alone, trial.drift) and same(first, second, trial.rounding)
    return Conduct(causal, "padded" if tight else "equal")


def layout(trial: Trial) -> BlockMap:
    """Compare the hidden states that a model reports with what its blocks receive."""
    checkpoint, n = trial.checkpoint, trial.checkpoint.n_layers
    shape = (2, _LENGTH, checkpoint.n_units)
    blocks = find_blocks(trial.network, n)
    paths = [f"{blocks}.{k}" for k in range(n)] if blocks else []
    output, calls = trial.record(paths, trial.inputs(trial.text, trial.other))
    states = list(getattr(output, "hidden_states", None) or ())
    final = getattr(output, "last_hidden_state", None)

    def fits(state: object) -> bool:
        # Some models pad a text further, on the right.
        return isinstance(state, torch.Tensor) and state[:, :_LENGTH].shape == shape

    def match(these: Sequence, those: Sequence) -> bool:
        return len(these) == len(those) and all(
            fits(a) and fits(b) and same(a[:, :_LENGTH], b[:, :_LENGTH], 1e-6)
            for a, b in zip(these, those, strict=True)
        )

    if paths and len(calls) == n:
        received, given = zip(*(calls[path] for path in paths), strict=True)
        if len(states) == n + 1 and match(states[:n], received):
            if match(states[n:], [final]):
                return BlockMap(blocks)
            if not fits(states[n]) and fits(given[-1]):
                return BlockMap(blocks, "block")
        elif (
            fits(received[0])
            and fits(final)
            and match(states[: n - 1], received[1:])
            and not match(states[:1], received[:1])
        ):
            return BlockMap(blocks, shifted=True)
    if len(states) != n + 1:
        problem = f"gives {len(states)} hidden states for its {n} layers"
    elif not all(map(fits, states)):
        problem = f"has layers that are not {shape[2]} units for each token"
    elif not same(states[0][0, _LENGTH - 1], states[0][1, _LENGTH - 1], trial.rounding):
        problem = "has a first hidden state that already depends on other tokens"
    else:
        return BlockMap(None)
    raise model_error(checkpoint.name, f"{problem}, so its layers cannot be read.")


def find_blocks(network: torch.nn.Module, n_layers: int) -> str | None:
    """The path of the first list that has a module for each layer."""
    for path, module in network.named_modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == n_layers:
            return path
    return None


def same(a: torch.Tensor, b: torch.Tensor, tolerance: float) -> bool:
    """Whether each vector of `a` is that of `b`, relative to its length."""
    a, b = a.cpu().double(), b.cpu().double()
    return bool(((a - b).norm(dim=-1) <= tolerance * b.norm(dim=-1)).all())


def site_shape(checkpoint: TextCheckpoint, name: str) -> tuple[int, int | None]:
    """The units at a site and, if it is "heads", their number. No weights are read."""
    projections = () if name == "hidden" else _projections(checkpoint).values()
    if name not in ("neurons", "heads"):
        return checkpoint.n_units, None
    widths = set()
    for pair in projections:
        if (path := pair[name == "neurons"]) is None:
            raise _no_site(checkpoint, _NO_NEURONS, "neurons")
        widths.add(_shape(checkpoint.skeleton.get_submodule(path))[0])
    if len(widths) > 1:
        raise _no_site(checkpoint, f"its blocks differ in their number of {name}")
    if name == "neurons":
        return widths.pop(), None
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
        raise _no_site(checkpoint, reason, "heads")
    return checkpoint.n_units, n_heads


def find_taps(runtime: TextRuntime, site: str, seed: int | None) -> dict[int, Tap]:
    """Where each layer of a site is read. Any others come from the model's output."""
    checkpoint, n = runtime.checkpoint, runtime.checkpoint.n_layers
    if site == "hidden":
        blocks, last, _ = probe(layout, runtime, seed=seed)
        taps = {k: Tap(f"{blocks}.{k}", True) for k in range(n) if blocks}
        return taps | ({n: Tap(f"{blocks}.{n - 1}", False)} if last == "block" else {})
    taps = {}
    for k, block in enumerate(probe(branches, runtime, seed=seed), start=1):
        projection, addition = block[site in ("mlp", "neurons")]
        if site == "heads" and addition != projection:
            why = "it normalises the sum of its heads, so that none adds its own part"
            raise _no_site(checkpoint, why, "heads")
        if site in ("attention", "mlp"):
            taps[k] = Tap(addition, False, checkpoint.branch_scale)
        elif projection is None:
            raise _no_site(checkpoint, _NO_NEURONS, "neurons")
        else:
            scale = checkpoint.branch_scale if site == "heads" else 1
            taps[k] = Tap(projection, True, scale)
    return taps


def branches(trial: Trial) -> list[tuple[Branch, Branch]]:
    """Each block's attention and MLP, checked to be all that it adds to the stream."""
    projections = _projections(trial.checkpoint)
    modules = [path for path, _ in trial.network.named_modules()]
    inside = {
        b: [p for p in modules if f"{p}.".startswith(f"{b}.")] for b in projections
    }
    _, calls = trial.record(chain(*inside.values()), trial.inputs(trial.text))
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
        both = _additions(states, block, pair, trial)
        if both is None:
            reason = "its blocks do more than add an attention and an MLP to the stream"
            raise _no_site(trial.checkpoint, reason)
        found.append(both)
    return found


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
    states: dict[str, tuple], block: str, pair: _Projections, trial: Trial
) -> tuple[Branch, Branch] | None:
    """The two modules whose outputs account for a block's change of the stream."""
    tolerance, scale = trial.rounding, trial.checkpoint.branch_scale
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
        attention, mlp = (scale * outputs[branch.addition] for branch in both)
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
    blocks = find_blocks(checkpoint.skeleton, checkpoint.n_layers)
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


def _no_site(checkpoint: TextCheckpoint, reason: str, site: str = "") -> InputError:
    what = f"site={site!r}" if site else "A site inside the block"
    instead = {"heads": "attention", "neurons": "mlp"}.get(site, "hidden")
    return InputError(
        f"{what} cannot be read in {checkpoint.name} ({checkpoint.config.model_type}):"
        f" {reason}. Use site={instead!r}.",
        parameter="site",
    )
