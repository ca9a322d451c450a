"""Finding out how a text model behaves, by running it on a few tokens."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch

from ..exceptions import InputError
from ._batches import Batching
from ._checkpoint import first_sentence, loading, model_error
from ._estimator import Runtime
from ._network import OutOfMemory, check_finite, enough_memory, get_network
from ._padding import pad
from ._text_model import TextCheckpoint
from ._tokens import Tokens

Finding = TypeVar("Finding")
# The input and the output of one call of a module.
Call = tuple[torch.Tensor | None, torch.Tensor | None]

_LENGTH = 8
_findings: WeakKeyDictionary[object, dict] = WeakKeyDictionary()


class Conduct(NamedTuple):
    """What a token's state depends on."""

    causal: bool  # Whether it is free of the later tokens.
    batching: Batching


class Layout(NamedTuple):
    """Where a model's layers can be read."""

    # The list whose block k has layer k as its input. Without one, the model must
    # run to the end and report its own hidden states.
    blocks: str | None
    # Where the last layer is: the model's output, or that of its last block.
    last: Literal["model", "block"] = "model"
    # Whether its own hidden states lack the embeddings, and so are off by one.
    shifted: bool = False


class Trial:
    """A copy of a model to experiment on, out of sight of the user's hooks."""

    def __init__(self, runtime: Runtime, head: str, seed: int | None):
        self.checkpoint, self.device, dtype, _ = runtime
        self.network = get_network(
            self.checkpoint, head, self.device, dtype, seed, users_hooks=False
        )
        if head == "seq2seq":
            self.network = self.checkpoint.trunk(self.network)
        self.has_logits = head in ("causal", "masked")
        # A quantized model has a precision of its own.
        dtype = getattr(self.network, "dtype", dtype) if dtype.itemsize == 4 else dtype
        # The most that rounding can change a state between two rows of one batch,
        # and between batches, whose shapes decide the order of the sums.
        self.rounding = max(1e-5, 2 * torch.finfo(dtype).eps)
        self.drift = max(3e-5, 16 * torch.finfo(dtype).eps)
        if torch.get_float32_matmul_precision() != "highest":
            self.drift = max(self.drift, 1e-2)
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
        tokens = [Tokens(ids, (), ()) for ids in texts]
        return pad(tokens, self.checkpoint, self.device, width)

    @torch.no_grad()
    def run(self, inputs: dict) -> Any:
        """The model's output, or an error that names a model which gives none."""
        name = self.checkpoint.name
        with loading(name):
            try:
                with enough_memory():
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

    @contextmanager
    def recording(self, paths: Iterable[str]) -> Iterator[dict[str, Call]]:
        """Collect the input and the output of each of these modules that runs.

        One that runs twice has neither, since a hook cannot tell its calls apart.
        """
        calls: dict[str, Call] = {}
        repeated = set()

        def copy(value: object) -> torch.Tensor | None:
            # The model may go on to change it in place.
            return value.clone() if isinstance(value, torch.Tensor) else None

        def before(path: str, module: object, args: tuple, kwargs: dict) -> None:
            if path in calls:
                repeated.add(path)
            calls[path] = copy(first_input(args, kwargs)), None

        def after(path: str, module: object, args: tuple, output: object) -> None:
            calls[path] = calls[path][0], copy(first_output(output))

        with ExitStack() as stack:
            for path in paths:
                module = self.network.get_submodule(path)
                hook = partial(before, path)
                stack.enter_context(
                    module.register_forward_pre_hook(hook, with_kwargs=True)
                )
                stack.enter_context(module.register_forward_hook(partial(after, path)))
            yield calls
        calls.update(dict.fromkeys(repeated, (None, None)))


def probe(
    question: Callable[[Trial], Finding],
    runtime: Runtime,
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


def layout(trial: Trial) -> Layout:
    """Compare the hidden states that a model reports with what its blocks receive."""
    checkpoint, n = trial.checkpoint, trial.checkpoint.n_layers
    shape = (2, _LENGTH, checkpoint.n_units)
    blocks = find_blocks(trial.network, checkpoint)
    paths = [f"{blocks}.{k}" for k in range(n)] if blocks else []
    with trial.recording(paths) as calls:
        output = trial.run(trial.inputs(trial.text, trial.other))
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
                return Layout(blocks)
            if not fits(states[n]) and fits(given[-1]):
                return Layout(blocks, "block")
        elif (
            fits(received[0])
            and fits(final)
            and match(states[: n - 1], received[1:])
            and not match(states[:1], received[:1])
        ):
            return Layout(blocks, shifted=True)
    if len(states) != n + 1:
        problem = f"gives {len(states)} hidden states for its {n} layers"
    elif not all(map(fits, states)):
        problem = f"has layers that are not {shape[2]} units for each token"
    elif not same(states[0][0, _LENGTH - 1], states[0][1, _LENGTH - 1], trial.rounding):
        problem = "has a first hidden state that already depends on other tokens"
    else:
        return Layout(None)
    raise model_error(checkpoint.name, f"{problem}, so its layers cannot be read.")


def find_blocks(network: torch.nn.Module, checkpoint: TextCheckpoint) -> str | None:
    """The path of the first list that has a module for each layer."""
    for path, module in network.named_modules():
        if (
            isinstance(module, torch.nn.ModuleList)
            and len(module) == checkpoint.n_layers
        ):
            return path
    return None


def first_input(args: tuple, kwargs: dict) -> Any:
    """The states that a module is given."""
    return args[0] if args else kwargs.get("hidden_states")


def first_output(output: object) -> Any:
    """The states that a module gives, without what comes with them."""
    return output[0] if isinstance(output, tuple | list) and output else output


def same(a: torch.Tensor, b: torch.Tensor, tolerance: float) -> bool:
    """Whether each vector of `a` is that of `b`, relative to its length."""
    a, b = a.cpu().double(), b.cpu().double()
    return bool(((a - b).norm(dim=-1) <= tolerance * b.norm(dim=-1)).all())
