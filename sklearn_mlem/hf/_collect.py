"""Gathering the activations of stimuli of any kind into one array."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing

import numpy as np
from tqdm import tqdm

from ._cache import Entry, Stimulus


def collect(
    stimuli: Sequence[Stimulus],
    extract: Callable[[list[Stimulus]], Generator[Entry[Stimulus], None, None]],
    shape: tuple[int, ...],
    verbose: bool,
) -> np.ndarray:
    """Return (n_stimuli, *shape), extracting each distinct stimulus once."""
    rows: dict[Stimulus, list[int]] = {}
    for row, stimulus in enumerate(stimuli):
        rows.setdefault(stimulus, []).append(row)
    responses = np.empty((len(stimuli), *shape), np.float32)
    bar = tqdm(desc="Activations", total=len(stimuli), disable=not verbose)
    # Closing it gives up the cache's lock if the user interrupts.
    with bar, closing(extract(list(rows))) as results:
        for stimulus, values in results:
            responses[rows[stimulus]] = values
            bar.update(len(rows[stimulus]))
    return responses
