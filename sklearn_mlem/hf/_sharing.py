"""Running texts in packs where that is exact and quicker, and in batches elsewhere."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from ._batches import batches
from ._estimator import Runtime
from ._network import hooks, package
from ._packs import Ids, Pack, Places, fill_packs, pack_inputs
from ._padding import pad
from ._probe import Trial, conduct, probe, same
from ._text_model import TextCheckpoint
from ._tokens import Tokens

# The longest text and the most nodes in a pack, for each class of lengths. A wider pack
# repeats fewer prefixes, but every node pays for attention to all of it.
_SHAPES = ((32, 128), (128, 256), (256, 512), (512, 1024), (1024, 2048))
# The manual's bound on a state's error, relative to its length.
_TOLERANCE = 1e-4


class Batch(NamedTuple):
    """One pass of a model: the indices of its texts, its arguments and its layout."""

    members: list[int]
    inputs: dict
    places: Places


@dataclass(frozen=True, order=True)
class _Shape:
    """The limits of a pack: the tokens in a text, and the nodes in all."""

    depth: int
    width: int

    @torch.no_grad()
    def __call__(self, trial: Trial) -> bool:
        """Whether texts get their own states, in packs that reach both limits.

        A sliding window, or positions that are rescaled in long texts, show only from
        some length on. Whatever counts columns, and not positions, shows only from
        some width on. So a short probe would not do.
        """
        if trial.drift > _TOLERANCE:  # Such rounding would hide a real difference.
            return False
        if len(trial.plain) < 3:  # The examples need three different tokens.
            return False
        packs = self._examples(trial)
        texts = [text for pack in packs for text in pack]
        inputs, (rows, columns) = pack_inputs(packs, trial.device)
        try:
            packed = _hidden_states(trial, inputs)
            for i in (len(packs[0]) - 1, -2, -1):
                alone = _hidden_states(trial, trial.inputs(texts[i]))
                path = columns[i, : len(texts[i])]
                for ours, theirs in zip(packed, alone, strict=True):
                    if not same(ours[rows[i], path], theirs[0], _TOLERANCE):
                        return False
        except Exception:  # It takes no such mask, or no positions.
            return False
        return True

    def _examples(self, trial: Trial) -> list[list[Ids]]:
        """A full pack whose longest text spans it, and a pack with two roots."""
        rng = np.random.default_rng(0)

        def draw(n: int) -> Ids:
            return tuple(rng.choice(trial.plain, n).tolist())

        a, b = trial.plain[:2]
        half, spare = self.depth // 2, self.width - self.depth
        # A branch's first token tells it from its neighbours.
        branches = [
            (a, trial.plain[1 + k % 2], *draw(min(half, spare - done) - 1))
            for k, done in enumerate(range(0, spare, half))
        ]
        longest, middle = (a, a, *draw(self.depth - 2)), (b, a, *draw(half))
        return [[*branches, longest], [branches[0], middle, (b, b, a)]]


def _hidden_states(trial: Trial, inputs: dict) -> Sequence[torch.Tensor]:
    # Projecting on the vocabulary treats each token alone, and takes much memory.
    head = trial.network.get_output_embeddings() if trial.has_logits else None
    if not isinstance(head, torch.nn.Linear):
        head = torch.nn.Identity()
    with head.register_forward_pre_hook(lambda _, args: (args[0][:, :1], *args[1:])):
        output = trial.network(**inputs, return_dict=True, output_hidden_states=True)
    first, *others = output.hidden_states
    return first, *others


def shared_packs(
    runtime: Runtime, texts: Sequence[Tokens], head: str, seed: int | None
) -> list[list[Pack]]:
    """The packs that are worth running, for each class of lengths that has some."""
    checkpoint = runtime.checkpoint
    if checkpoint.family != "decoder" or _has_users_hooks(checkpoint):
        return []
    if probe(conduct, runtime, head, seed) != (True, "padded"):
        return []
    shapes = _shapes(checkpoint)
    classes: dict[_Shape, dict[int, Ids]] = defaultdict(dict)
    for index, text in enumerate(texts):
        shape = next((s for s in shapes if len(text.ids) <= s.depth), None)
        if shape and not any(text.types):
            classes[shape][index] = text.ids

    def saving(pack: Pack) -> float:
        """In tokens. Attention costs a node about size / (4 n_units) of the rest."""
        work = pack.size * (1 + pack.size / (4 * checkpoint.n_units))
        return sum(len(texts[i].ids) for i in pack.members) - work

    found: list[list[Pack]] = []
    for shape in sorted(classes, reverse=True):
        filled = fill_packs(classes[shape], shape.width, runtime.batch_size)
        packs = [pack for pack in filled if saving(pack) > 0]
        # The check runs this many tokens, and only if the packs will repay them.
        repaid = sum(map(saving, packs)) > 2 * (shape.width + shape.depth)
        if repaid and probe(shape, runtime, head, seed):
            found.append(packs)
    return found


def passes(
    runtime: Runtime,
    texts: Sequence[Tokens],
    head: str = "none",
    *,
    seed: int | None = None,
    cost: int = 1,
    kept: int = 0,
) -> Iterator[Batch]:
    """Yield batches that hold each text once.

    `cost` is the memory that a token takes, in multiples of the usual. The caller keeps
    `kept` states in all, which count as tokens where they outnumber them.
    """
    checkpoint, device, _, batch_size = runtime
    classes = shared_packs(runtime, texts, head, seed)
    packed = {i for packs in classes for pack in packs for i in pack.members}
    if rest := [i for i in range(len(texts)) if i not in packed]:
        lengths = [len(texts[i].ids) for i in rest]
        batching = probe(conduct, runtime, head, seed).batching
        each = max(cost, kept // sum(len(text.ids) for text in texts))
        for batch in batches(lengths, batch_size, device.type, each, batching):
            members = [rest[i] for i in batch]
            inputs = pad([texts[i] for i in members], checkpoint, device)
            n, width = inputs["input_ids"].shape
            places = Places(torch.arange(n), torch.arange(width).expand(n, width))
            yield Batch(members, inputs, places)
    for packs in classes:
        sizes = [pack.size for pack in packs]
        most = max(len(pack.members) for pack in packs)
        n_packs = "auto" if isinstance(batch_size, str) else batch_size // most
        each = max(cost, kept * most // (len(texts) * max(sizes)))
        for batch in batches(sizes, n_packs, device.type, each):
            chosen = [packs[i].members for i in batch]
            rows = [[texts[i].ids for i in members] for members in chosen]
            members = [i for members in chosen for i in members]
            yield Batch(members, *pack_inputs(rows, device))


def _shapes(checkpoint: TextCheckpoint) -> list[_Shape]:
    """The shapes, cut down so that no pack is longer than a text may be."""
    limit = checkpoint.stated_limit or -1
    widths = [limit if 0 < limit < width else width for _, width in _SHAPES]
    return [
        _Shape(min(depth, 3 * width // 4), width)
        for (depth, _), width in zip(_SHAPES, widths, strict=True)
        if width >= 8
    ]


def _has_users_hooks(checkpoint: TextCheckpoint) -> bool:
    """A hook may pick tokens by their column, and the check does not run it."""
    model = checkpoint.loaded
    return model is not None and any(package(h) != "transformers" for h in hooks(model))
