"""Running a model of images or of sounds, a batch at a time."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ._batches import batches
from ._checkpoint import model_error
from ._media_model import MediaCheckpoint
from ._network import check_finite, enough_memory
from ._sources import Source


class Clip(NamedTuple):
    """A stimulus by its content, and for a sound the frames that are averaged."""

    digest: str
    start: int = 0
    stop: int = 0


# A clip, after the row that its input has in a batch.
Pick = tuple[int, Clip]


class MediaReader(ABC):
    """Stimuli that have been checked, and the way from them to pooled states."""

    checkpoint: MediaCheckpoint
    pooling: str
    widths: list[int]  # of every layer, once it is pooled
    clips: list[Clip]  # one for each row
    sources: dict[str, Source]  # under their digests
    cost: float  # the tokens that one unit of `length` is worth

    @abstractmethod
    def key(self) -> dict[str, object]:
        """What decides a clip's activations, besides the weights."""

    @abstractmethod
    def length(self, clip: Clip) -> int:
        """The size of its input. Only inputs of one size share a batch."""

    @abstractmethod
    def preprocess(self, digest: str) -> np.ndarray:
        """The model's input for one source, without an axis for the batch."""

    @abstractmethod
    def pool(self, states: torch.Tensor, picks: list[Pick]) -> torch.Tensor:
        """One layer's responses in float32, (n_picks, n_units)."""

    def read(
        self,
        network: Any,
        device: torch.device,
        batch_size: int | str,
        clips: Sequence[Clip],
        layers: Sequence[int],
    ) -> Iterator[tuple[Clip, list[np.ndarray]]]:
        """Yield each clip with these layers. The clips of a source share its pass."""
        by_source = defaultdict(list)
        for clip in clips:
            by_source[clip.digest].append(clip)
        groups = list(by_source.values())
        lengths = [self.length(group[0]) for group in groups]
        # Nothing is ever padded to fit its neighbours, as that can change its result.
        for batch in batches(lengths, batch_size, device.type, self.cost, "equal"):
            by_shape = defaultdict(list)
            for group in (groups[i] for i in batch):
                values = self.preprocess(group[0].digest)
                by_shape[values.shape].append((values, group))
            for alike in by_shape.values():
                inputs = np.stack([values for values, _ in alike])
                picks = [(i, c) for i, (_, group) in enumerate(alike) for c in group]
                pooled = self._run(network, device, inputs, picks, layers)
                for i, (_, clip) in enumerate(picks):
                    yield clip, [layer[i] for layer in pooled]

    @torch.no_grad()
    @enough_memory()
    def _run(
        self,
        network: Any,
        device: torch.device,
        inputs: np.ndarray,
        picks: list[Pick],
        layers: Sequence[int],
    ) -> list[np.ndarray]:
        batch = torch.from_numpy(inputs).to(device, next(network.parameters()).dtype)
        output = network(batch, output_hidden_states=True, return_dict=True)
        if len(states := output.hidden_states) != len(self.widths):
            raise model_error(
                self.checkpoint.name,
                f"gave {len(states)} hidden states, where its configuration implies "
                f"{len(self.widths)}. Make the configuration match the model.",
            )
        pooled = [self.pool(states[k], picks).cpu() for k in layers]
        for values in pooled:
            check_finite(values, self.checkpoint)
        return [values.numpy() for values in pooled]
