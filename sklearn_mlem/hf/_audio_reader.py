"""From sounds to the input of a speech model, and from its frames to responses."""

from typing import Any

import numpy as np
import torch
from scipy.signal import resample_poly

from .._checks import check_flag, check_option
from ._media_model import AudioCheckpoint
from ._media_reader import Clip, MediaReader, Pick
from ._samples import Span, sound_sources
from ._sources import Content, Source, is_path

_POOLINGS = ("auto", "mean", "first", "last")
# Aligners round their times, so a last word may end this long after its recording.
_SLACK = 0.02


class AudioReader(MediaReader):
    """Sounds that have been checked, with the frames that stand for each."""

    checkpoint: AudioCheckpoint

    def __init__(
        self, checkpoint: AudioCheckpoint, stimuli: Any, pooling: str, truncate: bool
    ):
        check_option("pooling", pooling, _POOLINGS)
        check_flag("truncate", truncate)
        self.checkpoint, self.clips, self.sources = checkpoint, [], {}
        self.pooling = "mean" if pooling == "auto" else pooling
        config = checkpoint.config
        self.widths = [config.hidden_size] * (config.num_hidden_layers + 1)
        self.cost = 1 / checkpoint.hop
        self.lengths: dict[str, int] = {}  # in samples, at the model's rate
        seen: dict[tuple, Content] = {}
        for source, span in sound_sources(stimuli, checkpoint.max_seconds):
            value = source.value
            name = (value if is_path(value) else id(value), *source.options)
            if name not in seen:
                seen[name] = self._admit(source, truncate)
            self.clips.append(self._clip(source, seen[name], span))

    def _admit(self, source: Source, truncate: bool) -> Content:
        checkpoint, content = self.checkpoint, source.inspect()
        if content.seconds > checkpoint.max_seconds and not truncate:
            raise source.error(
                f"lasts {content.seconds:g} s, and the limit for {checkpoint.name} is "
                f"{checkpoint.max_seconds:g} s. Cut it into shorter recordings, or "
                "pass truncate=True to read only its start.",
                "truncate",
            )
        length = -(-content.length * checkpoint.rate // content.rate)  # rounded up
        if length < checkpoint.shortest:
            raise source.error(
                f"lasts {content.seconds:.3g} s, and {checkpoint.name} needs "
                f"{checkpoint.shortest / checkpoint.rate:g} s for one frame. Pick it "
                "from a longer recording, with a start and an end."
            )
        self.sources.setdefault(content.digest, source)
        self.lengths[content.digest] = length
        return content

    def _clip(self, source: Source, content: Content, span: Span | None) -> Clip:
        n_frames = self.checkpoint.n_frames(self.lengths[content.digest])
        start, stop = 0, n_frames
        if span is not None:
            self._check_span(source, content, span)
            start, stop = self._frames(span, n_frames)
        start = stop - 1 if self.pooling == "last" else start
        stop = start + 1 if self.pooling == "first" else stop
        return Clip(content.digest, start, stop)

    def _check_span(self, source: Source, content: Content, span: Span) -> None:
        (start, end), kept = span, content.length / content.rate
        if 0 <= start < min(end, kept) and end <= kept + _SLACK:
            return
        problem = f"has no span from {start:g} to {end:g} s."
        if 0 <= start < end <= content.seconds + _SLACK and kept < content.seconds:
            raise source.error(
                f"{problem} It is truncated at {kept:g} s: cut it into shorter "
                "recordings instead."
            )
        raise source.error(
            f"{problem} Choose 0 <= start < end <= {kept:g}, in seconds."
        )

    def _frames(self, span: Span, n_frames: int) -> tuple[int, int]:
        """The frames whose centres lie in the span, or else the one nearest to it."""
        checkpoint = self.checkpoint
        # In whole samples from frame 0, so that 0.1 + 0.2 picks what 0.3 does.
        ends = [round(t * checkpoint.rate) - checkpoint.shortest // 2 for t in span]
        start, stop = (min(max(-(-t // checkpoint.hop), 0), n_frames) for t in ends)
        if start == stop:
            start = min(max(round(sum(ends) / 2 / checkpoint.hop), 0), n_frames - 1)
            stop = start + 1
        return start, stop

    def key(self) -> dict[str, object]:
        """The preprocessing. The pooling is in each clip's frames."""
        return {"sounds": self.checkpoint.preprocessing()}

    def length(self, clip: Clip) -> int:
        """The samples that the model reads."""
        return self.checkpoint.window or self.lengths[clip.digest]

    def preprocess(self, digest: str) -> np.ndarray:
        """The normalised samples, or Whisper's spectrogram."""
        samples, rate, _ = self.sources[digest].load(digest)
        processor, wanted = self.checkpoint.preprocessor, self.checkpoint.rate
        samples = resample_poly(samples, wanted, rate)
        output = processor(samples, sampling_rate=wanted, return_tensors="np")
        return output[processor.model_input_names[0]][0]

    def pool(self, states: torch.Tensor, picks: list[Pick]) -> torch.Tensor:
        """Average each clip's frames."""
        parts = (states[row, clip.start : clip.stop] for row, clip in picks)
        return torch.stack([part.mean(dim=0, dtype=torch.float32) for part in parts])
