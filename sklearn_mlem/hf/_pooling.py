"""Which tokens stand for a stimulus.

Every pooling is the mean over a range of tokens, often a range of one.
"""

from typing import TYPE_CHECKING, NamedTuple

from .._checks import check_option, warn
from ..exceptions import InputError
from ._inputs import RowError, Span
from ._tokens import Tokens, overlapping, tokenize

if TYPE_CHECKING:
    from ._checkpoint import Checkpoint


class Stimulus(NamedTuple):
    """A model's input, and the range of its tokens to average."""

    ids: tuple[int, ...]
    types: tuple[int, ...]
    start: int
    stop: int


def resolve_pooling(pooling: str, checkpoint: "Checkpoint", words: bool) -> str:
    """Return the pooling to use for whole texts, or for `words` within them."""
    check_option("pooling", pooling, ("auto", "cls", "first", "mean", "last"))
    if words:
        if pooling == "cls":
            raise InputError(
                "pooling='cls' stands for a whole text, and these rows choose words. "
                "Use 'mean', 'first' or 'last'.",
                parameter="pooling",
            )
        return "mean" if pooling == "auto" else pooling
    if pooling != "auto":
        return pooling
    if checkpoint.family == "decoder":
        return "last"
    has_cls = checkpoint.tokenizer.cls_token is not None
    return "cls" if checkpoint.family == "encoder" and has_cls else "mean"


def locate(
    checkpoint: "Checkpoint",
    texts: list[str],
    spans: list[Span] | None,
    pooling: str,
    truncate: bool,
) -> list[Stimulus]:
    """Tokenise the texts, and find the tokens to pool in each."""
    if spans is not None:
        checkpoint.require_offsets("Choosing words")
    elif pooling in ("cls", "first") and checkpoint.family == "decoder":
        warn(
            f"pooling={pooling!r} takes the first token, which in a decoder such as "
            f"{checkpoint.name} sees none of the others. Use 'last' or 'mean'.",
            parameter="pooling",
        )
    remedy = "Shorten it, or pass truncate=True."
    tokenized = tokenize(checkpoint, texts, truncate=truncate, remedy=remedy)
    cls_id = checkpoint.tokenizer.cls_token_id if pooling == "cls" else None
    stimuli = []
    for row, tokens in enumerate(tokenized):
        start, stop = 0, len(tokens.ids)
        if spans is not None:
            full = truncate and stop == checkpoint.max_tokens
            start, stop = _word_range(tokens, spans[row], row, full)
        if pooling == "last":
            start = stop - 1
        elif pooling != "mean":
            # XLNet puts its classification token at the end.
            if tokens.ids[-1] == cls_id and not tokens.in_text[-1]:
                start = stop - 1
            stop = start + 1
        stimuli.append(Stimulus(tokens.ids, tokens.types, start, stop))
    return stimuli


def _word_range(tokens: Tokens, span: Span, row: int, full: bool) -> tuple[int, int]:
    kept = [o for o, real in zip(tokens.offsets, tokens.in_text, strict=True) if real]
    if full and (span[0] < kept[0][0] or span[1] > kept[-1][1]):
        problem = f"chooses characters {span}, which truncation cuts off."
        raise RowError(row, "texts", f"{problem} Shorten the text around them.")
    positions = overlapping(tokens, span)
    if not positions:
        problem = f"chooses characters {span}, which the tokenizer drops."
        raise RowError(row, "texts", f"{problem} Choose others.")
    return positions[0], positions[-1] + 1
