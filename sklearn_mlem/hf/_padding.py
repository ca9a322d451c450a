"""Tokenised texts as the input of a model."""

from collections.abc import Sequence

import torch

from ._text_model import TextCheckpoint
from ._tokens import Tokens


def pad(
    texts: Sequence[Tokens],
    checkpoint: TextCheckpoint,
    device: torch.device,
    width: int | None = None,
) -> dict:
    """Return a model's arguments, padded on the right so that no position shifts."""
    size = width or max(len(text.ids) for text in texts)

    def stack(rows: list[tuple[int, ...]], filler: int) -> torch.Tensor:
        padded = [row + (filler,) * (size - len(row)) for row in rows]
        return torch.tensor(padded, device=device)

    # The mask comes from the lengths: the filler may also be a token of the text. A
    # padding token that was added to the tokenizer may have no embedding.
    filler = getattr(checkpoint.text_config, "pad_token_id", None) or 0
    filler *= 0 <= filler < checkpoint.n_embeddings
    inputs: dict = {
        "input_ids": stack([text.ids for text in texts], filler),
        "attention_mask": stack([(1,) * len(text.ids) for text in texts], 0),
    }
    if any(any(text.types) for text in texts):
        inputs["token_type_ids"] = stack([text.types for text in texts], 0)
    if checkpoint.family == "decoder":
        inputs["use_cache"] = False
    return inputs
