"""Adding steps to the states of chosen tokens, and scoring what follows.

A token that is edited counts as another token, so texts are packed on their common
prefix up to the first edit in which they differ. Each batch runs once as it is. An
edited pass then replays what the blocks below the edit gave.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from ..exceptions import InputError
from ._checkpoint import OutOfMemory, model_error, running
from ._estimator import TextRuntime
from ._inputs import Query, Tokens
from ._language import check_head, read_targets
from ._packs import passes
from ._probe import Tap, Trial, find_taps, layout, probe, same
from ._text_model import TextCheckpoint


class Edit(NamedTuple):
    """A query, the tokens to change in it, and the number of the step that they get."""

    query: Query
    positions: Sequence[int]
    step: int


def edited_scores(
    runtime: TextRuntime,
    head: str,
    site: str,
    edits: Sequence[Edit],
    places: Sequence[tuple[int, np.ndarray]],
    verbose: bool,
) -> np.ndarray:
    """Each query's summed log-probability: as it is, and then edited at each place.

    A place is a layer of the site, and its steps of shape (n_steps, n_units).
    """
    checkpoint, inner = runtime.checkpoint, site != "hidden"
    blocks, stream = probe(_stream, runtime)
    taps = find_taps(runtime, site, None) if inner else stream
    if site == "heads":  # whose responses are read after the projection
        taps = {k: tap._replace(is_input=False) for k, tap in taps.items()}
    check_head(runtime, head)
    failed = probe(_Check(blocks, tuple(stream.values())), runtime, head)
    if failed is not None:
        why = f"its predictions depend on more than the states of layer {failed}"
        raise _not_editable(checkpoint, why)
    network, size = runtime.network(head), checkpoint.n_embeddings
    trunk = checkpoint.trunk(network)
    replay = _Replay(trunk.get_submodule(blocks))

    # An edited token has the number of its step written above the vocabulary's ids.
    texts = []
    for query, positions, step in edits:
        ids = enumerate(query.tokens.ids)
        marked = tuple(own + size * (1 + step) * (k in positions) for k, own in ids)
        texts.append(Tokens(marked, query.tokens.types))

    found = np.zeros((1 + len(places), len(edits)))
    with tqdm(desc="Interventions", total=found.size, disable=not verbose) as bar:
        for batch in passes(runtime, texts, head):
            numbers = batch.inputs["input_ids"].cpu().numpy() // size - 1
            batch.inputs["input_ids"] %= size
            queries = [edits[i].query for i in batch.members]
            values = [read_targets(runtime, network, batch, queries)]
            bar.update(len(queries))
            for layer, steps in places:
                added = torch.from_numpy(steps[numbers] * (numbers >= 0)[..., None])
                with replay.below(layer - inner), _adding(trunk, taps[layer], added):
                    values.append(read_targets(runtime, network, batch, queries))
                bar.update(len(queries))
            logp = torch.stack(values).double().numpy()
            starts = np.cumsum([0, *(len(query.targets) for query in queries[:-1])])
            found[:, batch.members] = np.add.reduceat(logp, starts, axis=1)
    return found


class _Replay:
    """Makes blocks keep what they give in a plain pass, to give it again."""

    def __init__(self, blocks: Sequence[Any]):
        self.outputs: dict[int, Any] = {}
        self.first: int | None = None  # the lowest block that runs, if it is replaying
        for k, block in enumerate(blocks):
            block.forward = partial(self._forward, k, block.forward)

    def _forward(self, k: int, forward: Callable, *args: Any, **kwargs: Any) -> object:
        if self.first is None:
            self.outputs[k] = forward(*args, **kwargs)
        elif k >= self.first:
            return forward(*args, **kwargs)
        # The model may go on to change it in place.
        if isinstance(output := self.outputs[k], tuple | list):
            return type(output)((output[0].clone(), *output[1:]))
        return output.clone()

    @contextmanager
    def below(self, first: int) -> Iterator[None]:
        """Let the blocks before the `first` give what they did in the plain pass."""
        self.first = first
        yield
        self.first = None


def _adding(trunk: torch.nn.Module, tap: Tap, steps: torch.Tensor) -> Any:
    """Add `steps`, (n_rows, n_tokens, n_units), to the states that pass a tap."""

    def add(states: torch.Tensor) -> torch.Tensor:
        # OPT's MLP works on one long list of tokens, and some models pad further.
        edited = states.reshape(len(steps), -1, states.shape[-1]).clone()
        edited[:, : steps.shape[1]] += (steps / tap.scale).to(states)
        return edited.reshape(states.shape)

    return tap.watch(trunk, add)


def _stream(trial: Trial) -> tuple[str, dict[int, Tap]]:
    """The path of the blocks, and where each hidden layer can be changed."""
    checkpoint, n = trial.checkpoint, trial.checkpoint.n_layers
    blocks, last, _ = layout(trial)
    if blocks is None:
        raise _not_editable(checkpoint, "it has no block for each layer")
    paths = [f"{blocks}.{n - 1}"]
    if last == "model":  # Its last layer comes out of a final norm, if there is one.
        modules = dict(trial.network.named_modules())
        paths += [p for p in modules if p and not p.startswith(f"{blocks}.")]
        output, calls = trial.record(paths, trial.inputs(trial.text))
        final = output.last_hidden_state
        given = {p: call[1] for p, call in calls.items() if call[1] is not None}
        paths = [p for p in given if torch.equal(given[p][:, : final.shape[1]], final)]
    if not paths:
        raise _not_editable(checkpoint, "none of its modules gives its last layer")
    taps = {k: Tap(f"{blocks}.{k}", True) for k in range(n)}
    return blocks, taps | {n: Tap(paths[-1], False)}


@dataclass(frozen=True)
class _Check:
    """The step from one text's states to another's must give the other's predictions.

    That fails where a block hands on anything beside the stream, such as its keys.
    An edit would miss that part, and a replay would lose it.
    """

    blocks: str
    taps: tuple[Tap, ...]

    @running()
    def __call__(self, trial: Trial) -> int | None:
        """The lowest layer at which it fails, if any."""
        trunk, n = trial.checkpoint.trunk(trial.network), len(self.taps) - 1
        replay = _Replay(trunk.get_submodule(self.blocks))
        inputs = trial.inputs(trial.text, trial.other)
        states: dict[int, torch.Tensor] = {}

        def see(layer: int, seen: torch.Tensor) -> None:
            states[layer] = seen.clone()

        with ExitStack() as hooks:
            for k in {0, n // 2, n - 1, n}:
                hooks.enter_context(self.taps[k].watch(trunk, partial(see, k)))
            expected = trial.last_states(inputs).flip(0)
        for k, own in sorted(states.items()):
            try:
                with replay.below(k), _adding(trunk, self.taps[k], own.flip(0) - own):
                    if not same(trial.last_states(inputs), expected, 4 * trial.drift):
                        return k
            except OutOfMemory:
                raise
            except InputError:  # a block lacks what a replayed one should have stored
                return k
        return None


def _not_editable(checkpoint: TextCheckpoint, reason: str) -> InputError:
    return model_error(
        checkpoint.name,
        f"({checkpoint.config.model_type}) cannot be edited: {reason}. Choose another "
        "model, or measure what this one represents with layer_profile.",
    )
