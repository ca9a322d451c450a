"""Which tokens stand for a stimulus.

Every pooling is the mean over a range of tokens, often a range of one.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.linalg import norm

from .._checks import check_option, warn
from ..exceptions import InputError
from ._inputs import RowError, Span
from ._tokens import Tokens, overlapping, tokenize

if TYPE_CHECKING:
    from ._text_model import TextCheckpoint


class Stimulus(NamedTuple):
    """A model's input, and the range of its tokens to average."""

    ids: tuple[int, ...]
    types: tuple[int, ...]
    start: int
    stop: int


def resolve_pooling(pooling: str, checkpoint: "TextCheckpoint", words: bool) -> str:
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
    if checkpoint.family != "encoder":
        pooling = "last" if checkpoint.family == "decoder" else "mean"
    elif checkpoint.tokenizer.cls_token is not None:
        pooling = "cls"
    else:
        # The text towers of CLIP and its kin are trained through their last token.
        tower = checkpoint.text_config.base_config_key == "text_config"
        pooling = "last" if tower else "mean"
    # Following it would change the results of programs that rely on the family's.
    stated = checkpoint.stated_pooling
    if stated and stated != pooling:
        offered = stated in ("cls", "mean", "last")
        remedy = (
            f"Pass pooling={stated!r} to follow it" if offered else "Name a pooling"
        )
        warn(
            f"{checkpoint.name} was trained with {stated!r} pooling, and "
            f"pooling='auto' takes {pooling!r}. {remedy}.",
            "pooling",
        )
    return pooling


def locate(
    checkpoint: "TextCheckpoint",
    texts: list[str],
    spans: list[Span] | None,
    pooling: str,
    truncate: bool,
    start_ids: tuple[int, ...],
) -> list[Stimulus]:
    """Tokenise the texts, and find the tokens to pool in each.

    Each text is to begin with `start_ids`, which are not pooled.
    """
    if spans is not None:
        checkpoint.require_offsets("Choosing words")
    elif pooling in ("cls", "first") and checkpoint.family == "decoder":
        warn(
            f"pooling={pooling!r} takes the first token, which in a decoder such as "
            f"{checkpoint.name} sees none of the others. Use 'last' or 'mean'.",
            parameter="pooling",
        )
    remedy = "Shorten it, or pass truncate=True."
    added = () if start_ids and start_ids == checkpoint.prefix else start_ids
    tokenized = tokenize(
        checkpoint, texts, truncate=truncate, remedy=remedy, reserve=len(added)
    )
    cls_id = checkpoint.tokenizer.cls_token_id if pooling == "cls" else None
    stimuli = []
    for row, tokens in enumerate(tokenized):
        tokens = tokens.after(added)
        start, stop = len(start_ids), len(tokens.ids)
        if spans is not None:
            start, stop = _word_range(tokens, spans[row], row)
        if pooling == "last":
            start = stop - 1
        elif pooling != "mean":
            # XLNet puts its classification token at the end.
            if tokens.ids[-1] == cls_id and not tokens.in_text[-1]:
                start = stop - 1
            # A tokenizer may give the space before a word a token of its own.
            while (
                pooling == "first"
                and start < stop - 1
                and _is_space(checkpoint, tokens.ids[start])
            ):
                start += 1
            stop = start + 1
        stimuli.append(Stimulus(tokens.ids, tokens.types, start, stop))
    return stimuli


def check_first_token(
    name: str, stimuli: Sequence[Stimulus], responses: np.ndarray
) -> None:
    """Warn if a decoder's huge first token decides the distances in some layer.

    A response is w times the first token's state plus 1 - w times the mean of the
    others. Regressing on w finds both, even in responses that come from the cache.
    """
    step = len(stimuli) // 1000 + 1
    sample = np.random.default_rng(0).permutation(len(stimuli))[::step]
    share = np.array([(s.start == 0) / s.stop for s in stimuli])[sample]
    if len(sample) < 10 or np.ptp(share) == 0:
        return
    centred = share - share.mean()
    ratios = [0.0]
    for row in range(responses.shape[1]):
        values = responses[sample, row].astype(np.float64)
        slope = centred @ values / (centred @ centred)
        others = values.mean(axis=0) - slope * share.mean()
        if share.var() * (slope @ slope) > 0.5 * values.var(axis=0).sum():
            ratios.append(float(norm(others + slope) / norm(others)))
    if max(ratios) > 5:
        warn(
            f"In {name}, the state of a text's first token is far larger than the "
            "others, so the distances mostly measure how much of each stimulus that "
            "token makes up. Pass prepend_bos=True to keep it out of the pooling.",
            "prepend_bos",
        )


def _is_space(checkpoint: "TextCheckpoint", token: int) -> bool:
    return not checkpoint.spell((token,)).strip("▁Ġ ")


def _word_range(tokens: Tokens, span: Span, row: int) -> tuple[int, int]:
    kept = [o for o, real in zip(tokens.offsets, tokens.in_text, strict=True) if real]
    if tokens.truncated and (span[0] < kept[0][0] or span[1] > kept[-1][1]):
        problem = f"chooses characters {span}, which truncation cuts off."
        raise RowError(row, "texts", f"{problem} Shorten the text around them.")
    positions = overlapping(tokens, span)
    if not positions:
        problem = f"chooses characters {span}, which the tokenizer drops."
        raise RowError(row, "texts", f"{problem} Choose others.")
    return positions[0], positions[-1] + 1
