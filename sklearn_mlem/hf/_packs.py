"""Texts that begin alike, as one sequence that holds each prefix once.

A causal model gives a prefix the same states in every text. A pack lists the nodes of
a tree of prefixes. Each node has its own position, and sees its ancestors alone.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

Ids: TypeAlias = tuple[int, ...]


class Pack(NamedTuple):
    """The indices of the texts in a pack, and the number of its nodes."""

    members: list[int]
    size: int


class Places(NamedTuple):
    """Where a batch has its texts: token t of text i is at (rows[i], columns[i, t])."""

    rows: torch.Tensor
    columns: torch.Tensor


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
        size_with = size + len(ids) - _n_shared(previous, ids)
        if size_with > width or len(members) == max_texts:
            yield Pack(members, size)
            members, size_with = [], len(ids)
        members.append(index)
        size, previous = size_with, ids
    yield Pack(members, size)


def pack_inputs(
    packs: Sequence[Sequence[Ids]], device: torch.device
) -> tuple[dict, Places]:
    """Return a float32 decoder's arguments, with a row for each pack of texts."""
    paths = [list(_paths(texts)) for texts in packs]
    width = 1 + max(path[-1] for row in paths for path, _ in row)
    # Padding is a first token that nothing else sees.
    ids = np.full((len(packs), width), packs[0][0][0], np.int64)
    positions = np.zeros_like(ids)
    sees = np.tile(np.eye(width, dtype=bool), (len(packs), 1, 1))
    rows = [row for row, texts in enumerate(packs) for _ in texts]
    texts = [text for pack in packs for text in pack]
    columns = np.zeros((len(texts), max(map(len, texts))), np.int64)
    for i, (path, n_shared) in enumerate(entry for row in paths for entry in row):
        new = path[n_shared:]
        ids[rows[i], new] = texts[i][n_shared:]
        positions[rows[i], new] = range(n_shared, len(path))
        sees[rows[i], new[:, None], path] = new[:, None] >= path
        columns[i, : len(path)] = path
    mask = np.where(sees[:, None], np.float32(0), np.finfo(np.float32).min)
    arrays = {"input_ids": ids, "position_ids": positions, "attention_mask": mask}
    inputs: dict = {k: torch.as_tensor(v, device=device) for k, v in arrays.items()}
    places = Places(torch.tensor(rows), torch.as_tensor(columns))
    return inputs | {"use_cache": False}, places


def _paths(texts: Sequence[Ids]) -> Iterator[tuple[np.ndarray, int]]:
    """Each text's nodes, and how many of them belong to the text before it too."""
    path, size = np.arange(0), 0
    previous: Ids = ()
    for ids in texts:
        n_shared = _n_shared(previous, ids)
        new = np.arange(size, size + len(ids) - n_shared)
        path = np.concatenate([path[:n_shared], new])
        yield path, n_shared
        size, previous = size + len(new), ids


def _n_shared(a: Ids, b: Ids) -> int:
    differences = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))
