"""Running texts in packs where that is exact and quicker, and in batches elsewhere.

A causal model gives a prefix the same states in every text. A pack is one sequence
that lists the nodes of a tree of prefixes. Each node has its own position, and sees
its ancestors alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

from ._checkpoint import has_users_hooks, running
from ._estimator import TextRuntime
from ._inputs import Tokens, n_shared
from ._probe import Trial, conduct, probe, same
from ._text_model import TextCheckpoint

Ids: TypeAlias = tuple[int, ...]

# The longest text and the most nodes in a pack, for each class of lengths. A wider pack
# repeats fewer prefixes, but every node pays for attention to all of it.
_SHAPES = ((32, 128), (128, 256), (256, 512), (512, 1024), (1024, 2048))
# The manual's bound on a state's error, relative to its length.
_TOLERANCE = 1e-4


class Pack(NamedTuple):
    """The indices of the texts in a pack, and the number of its nodes."""

    members: list[int]
    size: int


class ForwardPass(NamedTuple):
    """One run of a model. Token t of its text i is at (rows[i], columns[i, t])."""

    members: list[int]  # the indices of its texts
    inputs: dict
    rows: torch.Tensor
    columns: torch.Tensor


def passes(
    runtime: TextRuntime,
    texts: Sequence[Tokens],
    head: str = "none",
    seed: int | None = None,
    kept: int = 0,
) -> Iterator[ForwardPass]:
    """Yield batches that hold each text once. Equal texts share their place.

    The caller keeps `kept` states in all, which count as tokens where they outnumber
    them.
    """
    checkpoint, device, _, batch_size = runtime
    copies = copies_of(texts)
    texts = list(copies)
    # A causal model's logits, a vocabulary for every token, outweigh its states.
    cost = 1 + checkpoint.n_embeddings // 2**15 if head == "causal" else 1

    def with_copies(
        chosen: list[int], inputs: dict, rows: torch.Tensor, columns: torch.Tensor
    ) -> ForwardPass:
        indices = [copies[texts[i]] for i in chosen]
        places = [place for place, own in enumerate(indices) for _ in own]
        return ForwardPass(list(chain(*indices)), inputs, rows[places], columns[places])

    classes = shared_packs(runtime, texts, head, seed)
    packed = {i for packs in classes for pack in packs for i in pack.members}
    if rest := [i for i in range(len(texts)) if i not in packed]:
        lengths = [len(texts[i].ids) for i in rest]
        batching = probe(conduct, runtime, head, seed).batching
        each = max(cost, kept // sum(len(text.ids) for text in texts))
        for batch in runtime.batches(lengths, each, batching):
            members = [rest[i] for i in batch]
            inputs = checkpoint.pad([texts[i] for i in members], device)
            n, width = inputs["input_ids"].shape
            columns = torch.arange(width).expand(n, width)
            yield with_copies(members, inputs, torch.arange(n), columns)
    for packs in classes:
        sizes = [pack.size for pack in packs]
        most = max(len(pack.members) for pack in packs)
        n_packs = "auto" if isinstance(batch_size, str) else batch_size // most
        each = max(cost, kept * most // (len(texts) * max(sizes)))
        for batch in runtime._replace(batch_size=n_packs).batches(sizes, each):
            chosen = [packs[i].members for i in batch]
            rows = [[texts[i].ids for i in members] for members in chosen]
            yield with_copies(list(chain(*chosen)), *pack_inputs(rows, device))


def copies_of(texts: Sequence[Tokens]) -> dict[Tokens, list[int]]:
    """Each distinct input to a model, with the indices of the texts that give it."""
    copies: dict[Tokens, list[int]] = {}
    for i, text in enumerate(texts):
        copies.setdefault(Tokens(text.ids, text.types), []).append(i)
    return copies


def shared_packs(
    runtime: TextRuntime, texts: Sequence[Tokens], head: str, seed: int | None
) -> list[list[Pack]]:
    """The packs that are worth running, for each class of lengths that has some."""
    checkpoint = runtime.checkpoint
    # A hook may pick tokens by their column, and the check does not run it.
    if checkpoint.family != "decoder" or has_users_hooks(checkpoint.loaded):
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


def fill_packs(
    texts: dict[int, Ids], width: int, max_texts: int | str
) -> Iterator[Pack]:
    """Deal the texts into packs of at most `width` nodes."""
    members: list[int] = []
    size = 0
    previous: Ids = ()
    # In this order, no earlier text shares more with a text than the last one does.
    for index in sorted(texts, key=texts.__getitem__):
        ids = texts[index]
        size_with = size + len(ids) - n_shared(previous, ids)
        if size_with > width or len(members) == max_texts:
            yield Pack(members, size)
            members, size_with = [], len(ids)
        members.append(index)
        size, previous = size_with, ids
    yield Pack(members, size)


def pack_inputs(
    packs: Sequence[Sequence[Ids]], device: torch.device
) -> tuple[dict, torch.Tensor, torch.Tensor]:
    """Return a float32 decoder's arguments, a row a pack, and where each text is."""
    paths = [list(_paths(texts)) for texts in packs]
    width = 1 + max(path[-1] for row in paths for path, _ in row)
    # Padding is a first token that nothing else sees.
    ids = np.full((len(packs), width), packs[0][0][0], np.int64)
    positions = np.zeros_like(ids)
    sees = np.tile(np.eye(width, dtype=bool), (len(packs), 1, 1))
    rows = [row for row, texts in enumerate(packs) for _ in texts]
    texts = [text for pack in packs for text in pack]
    columns = np.zeros((len(texts), max(map(len, texts))), np.int64)
    for i, (path, n_old) in enumerate(entry for row in paths for entry in row):
        new = path[n_old:]
        ids[rows[i], new] = texts[i][n_old:]
        positions[rows[i], new] = range(n_old, len(path))
        sees[rows[i], new[:, None], path] = new[:, None] >= path
        columns[i, : len(path)] = path
    mask = np.where(sees[:, None], np.float32(0), np.finfo(np.float32).min)
    arrays = {"input_ids": ids, "position_ids": positions, "attention_mask": mask}
    inputs: dict = {k: torch.as_tensor(v, device=device) for k, v in arrays.items()}
    return inputs | {"use_cache": False}, torch.tensor(rows), torch.as_tensor(columns)


def _paths(texts: Sequence[Ids]) -> Iterator[tuple[np.ndarray, int]]:
    """Each text's nodes, and how many of them belong to the text before it too."""
    path, size = np.arange(0), 0
    previous: Ids = ()
    for ids in texts:
        n_old = n_shared(previous, ids)
        new = np.arange(size, size + len(ids) - n_old)
        path = np.concatenate([path[:n_old], new])
        yield path, n_old
        size, previous = size + len(new), ids


@dataclass(frozen=True, order=True)
class _Shape:
    """The limits of a pack: the tokens in a text, and the nodes in all."""

    depth: int
    width: int

    @running()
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
        inputs, rows, columns = pack_inputs(packs, trial.device)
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


def _shapes(checkpoint: TextCheckpoint) -> list[_Shape]:
    """The shapes, cut down so that no pack is longer than a text may be."""
    limit = checkpoint.stated_limit or -1
    widths = [limit if 0 < limit < width else width for _, width in _SHAPES]
    return [
        _Shape(min(depth, 3 * width // 4), width)
        for (depth, _), width in zip(_SHAPES, widths, strict=True)
        if width >= 8
    ]
