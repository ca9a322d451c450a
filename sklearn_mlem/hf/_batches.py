"""Sorting inputs of any kind into batches."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

# What may share a batch and get its own result: inputs of any lengths, inputs of one
# length, or none.
Batching: TypeAlias = Literal["padded", "equal", "single"]

# Some models change their attention or their positions once a batch is wide enough,
# which no short probe can show. Inputs this long gain little from company anyway.
_NEVER_PADDED = 512


def batches(
    lengths: Sequence[int],
    batch_size: int | str,
    device_type: str,
    cost: float = 1,
    batching: Batching = "padded",
) -> Iterator[list[int]]:
    """Yield indices of inputs of like length, a bounded number of tokens at a time.

    `cost` is the memory that a token takes, in multiples of the usual.
    """
    # Padding is accepted while it costs less than starting another pass would.
    max_tokens, max_padding = (2048, 64) if device_type == "cpu" else (8192, 1024)
    if batching == "single":
        batch_size = 1
    # The longest come first, so that a lack of memory shows at once.
    first, *rest = sorted(range(len(lengths)), key=lambda i: -lengths[i])
    batch, padding = [first], 0
    for index in rest:
        width = lengths[batch[0]]
        padding += width - lengths[index]
        pads = batching == "padded" and width <= _NEVER_PADDED
        full = len(batch) == batch_size or (len(batch) + 1) * width * cost > max_tokens
        if full or padding > max_padding * pads:
            yield batch
            batch, padding = [], 0
        batch.append(index)
    yield batch
