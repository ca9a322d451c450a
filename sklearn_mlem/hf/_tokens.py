"""Tokenising texts."""

import threading
from collections.abc import Sequence
from reprlib import repr as brief
from typing import TYPE_CHECKING, Any, NamedTuple

from ._inputs import RowError, Span

if TYPE_CHECKING:
    from ._text_model import TextCheckpoint

# A tokenizer keeps its truncation as state, and clones in threads share a tokenizer.
_tokenizer_lock = threading.Lock()


class Tokens(NamedTuple):
    """One tokenised text. Every tuple has an entry per token."""

    ids: tuple[int, ...]
    types: tuple[int, ...]
    # Whether the token stands for part of the text, or was added by the tokenizer.
    in_text: tuple[bool, ...]
    # Both are empty when the tokenizer gives no offsets.
    offsets: tuple[Span, ...] = ()
    words: tuple[int | None, ...] = ()
    truncated: bool = False

    def after(self, start: tuple[int, ...]) -> "Tokens":
        """The same text with the tokens `start` before it."""
        n = len(start)
        return Tokens(
            start + self.ids,
            (0,) * n + self.types,
            (False,) * n + self.in_text,
            self.offsets and ((0, 0),) * n + self.offsets,
            self.words and (None,) * n + self.words,
            self.truncated,
        )


def encode(
    tokenizer: Any,
    texts: Sequence[str],
    special_tokens: bool = True,
    max_length: int | None = None,
) -> Any:
    """Call the tokenizer, without padding."""
    with _tokenizer_lock:
        return tokenizer(
            list(texts),
            add_special_tokens=special_tokens,
            truncation=max_length is not None,
            max_length=max_length,
            return_attention_mask=False,
            return_special_tokens_mask=True,
            return_offsets_mapping=tokenizer.is_fast,
            verbose=False,
        )


def tokenize(
    checkpoint: "TextCheckpoint",
    texts: Sequence[str],
    *,
    name: str = "texts",
    special_tokens: bool = True,
    truncate: bool = False,
    remedy: str = "Shorten it.",
    reserve: int = 0,
) -> list[Tokens]:
    """Tokenise each text, refusing one that is empty or too long.

    `reserve` is the number of tokens that the caller will add.
    """
    tokenizer, fast = checkpoint.tokenizer, checkpoint.tokenizer.is_fast
    encoded = encode(tokenizer, texts, special_tokens)
    lengths = [len(ids) + reserve for ids in encoded["input_ids"]]
    limit = checkpoint.limit(max(lengths))
    if truncate and limit is not None:
        encoded = encode(tokenizer, texts, special_tokens, limit - reserve)
    n_embeddings = checkpoint.n_embeddings
    result = []
    for row, ids in enumerate(encoded["input_ids"]):
        cut = limit is not None and lengths[row] > limit
        if cut and not truncate:
            raise RowError(
                row,
                name,
                f"has {lengths[row]} tokens, and the limit of {checkpoint.name} is "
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
        if max(ids) >= n_embeddings:
            token = checkpoint.spell((max(ids),))
            problem = f"has the token {token!r}, which has no embedding in"
            raise RowError(row, name, f"{problem} {checkpoint.name}.", "model")
        types = encoded.get("token_type_ids")
        result.append(
            Tokens(
                tuple(ids),
                tuple(types[row]) if types else (0,) * len(ids),
                in_text,
                tuple(encoded["offset_mapping"][row]) if fast else (),
                tuple(encoded.word_ids(row)) if fast else (),
                cut,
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
