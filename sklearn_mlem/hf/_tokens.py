"""Tokenising texts, and sorting them into batches."""

import threading
from collections.abc import Iterator, Sequence
from reprlib import repr as brief
from typing import TYPE_CHECKING, NamedTuple

from ._inputs import RowError, Span

if TYPE_CHECKING:
    from ._checkpoint import Checkpoint

# A tokenizer keeps its truncation as state, and clones in threads share a tokenizer.
_tokenizer_lock = threading.Lock()


class Tokens(NamedTuple):
    """One tokenised text. Every field has an entry per token."""

    ids: tuple[int, ...]
    types: tuple[int, ...]
    # Whether the token stands for part of the text, or was added by the tokenizer.
    in_text: tuple[bool, ...]
    # Both are empty when the tokenizer gives no offsets.
    offsets: tuple[Span, ...] = ()
    words: tuple[int | None, ...] = ()


def tokenize(
    checkpoint: "Checkpoint",
    texts: Sequence[str],
    *,
    name: str = "texts",
    special_tokens: bool = True,
    truncate: bool = False,
    remedy: str = "Shorten it.",
) -> list[Tokens]:
    """Tokenise each text, refusing one that is empty or too long."""
    tokenizer = checkpoint.tokenizer
    limit = checkpoint.max_tokens
    truncate = truncate and limit is not None
    fast = tokenizer.is_fast
    with _tokenizer_lock:
        encoded = tokenizer(
            list(texts),
            add_special_tokens=special_tokens,
            truncation=truncate,
            max_length=limit if truncate else None,
            return_attention_mask=False,
            return_special_tokens_mask=True,
            return_offsets_mapping=fast,
            verbose=False,
        )
    result = []
    for row, ids in enumerate(encoded["input_ids"]):
        if limit is not None and len(ids) > limit:
            raise RowError(
                row,
                name,
                f"has {len(ids)} tokens, and the limit of {checkpoint.name} is "
                f"{limit}. {remedy}",
                "truncate" if "truncate" in remedy else None,
            )
        in_text = tuple(not added for added in encoded["special_tokens_mask"][row])
        if not any(in_text):
            raise RowError(
                row,
                name,
                f"is {brief(texts[row])}, which is empty to the tokenizer of "
                f"{checkpoint.name}. Remove it or fill it in.",
            )
        types = encoded.get("token_type_ids")
        result.append(
            Tokens(
                tuple(ids),
                tuple(types[row]) if types else (0,) * len(ids),
                in_text,
                tuple(encoded["offset_mapping"][row]) if fast else (),
                tuple(encoded.word_ids(row)) if fast else (),
            )
        )
    return result


def overlapping(tokens: Tokens, span: Span) -> list[int]:
    """The positions of the tokens that share a character with `span`."""
    return [
        position
        for position, (start, end) in enumerate(tokens.offsets)
        if tokens.in_text[position] and start < span[1] and end > span[0]
    ]


def batches(
    lengths: Sequence[int], batch_size: int | str, device_type: str, cost: int = 1
) -> Iterator[list[int]]:
    """Yield indices of texts of like length, a bounded number of tokens at a time.

    `cost` is the memory that a token takes, in multiples of the usual.
    """
    # Padding is accepted while it costs less than starting another pass would.
    max_tokens, max_padding = (2048, 64) if device_type == "cpu" else (8192, 1024)
    # The longest come first, so that a lack of memory shows at once.
    first, *rest = sorted(range(len(lengths)), key=lambda i: -lengths[i])
    batch, padding = [first], 0
    for index in rest:
        width = lengths[batch[0]]
        padding += width - lengths[index]
        full = len(batch) == batch_size or (len(batch) + 1) * width * cost > max_tokens
        if full or padding > max_padding:
            yield batch
            batch, padding = [], 0
        batch.append(index)
    yield batch
