"""From any sound to one channel, by the rules in doc/media.rst, and on to responses."""

import math
import re
from collections.abc import Iterator
from functools import cached_property
from numbers import Real
from reprlib import repr as brief
from typing import Any, Self

import numpy as np
import soundfile
import torch
from scipy.signal import resample_poly

from .._checks import check_flag, check_option
from ._checkpoint import model_error
from ._estimator import Runtime
from ._inputs import RowError
from ._media import (
    Clip,
    Content,
    Decoded,
    MediaCheckpoint,
    MediaItem,
    MediaReader,
    Pick,
    Unusable,
    decoding,
    is_path,
    split_rows,
)

Seconds = tuple[float, float]

_FORMS = "a path, (path, start, end), (samples, rate) or (samples, rate, start, end)"
_RATES = 1_000, 768_000
# Synthetic sound may overshoot 1. Integers that were cast to floats go far beyond.
_LOUDEST = 16
# wav2vec 2.0 has no limit of its own, but its time grows with the square of the
# length, and its first convolution alone gives 6.6 MB a second.
_MAX_SECONDS = 120
# A last word may end this long after its recording: a few of an aligner's frames.
_SLACK = 0.1
# The seconds that are heard around a part of a recording that is too long.
_CONTEXT = 30
# How libsndfile reports a header that promises more bytes than the file has.
_PROMISE = re.compile(
    r"(?:data|SSND|Data Size|Riff size|riff) *: (\d+) \(should be (\d+)"
)
# A program that writes to a pipe cannot know the size, and states one of over this.
_UNKNOWN_SIZE = 0x7F000000


class AudioCheckpoint(MediaCheckpoint):
    """wav2vec 2.0 and its kin, or Whisper's encoder. Lengths are in samples."""

    PREPROCESSOR = ("feature_extractor", "SequenceFeatureExtractor")
    KIND, LOADER = "sounds", "AutoFeatureExtractor"

    @classmethod
    def check_kind(cls, name: str, config: Any) -> None:
        """Also refuse a model of sounds whose frames cannot be placed in time."""
        super().check_kind(name, config)
        # SEW squeezes the frames of its convolutions once more.
        plain = hasattr(config, "conv_stride") and not hasattr(config, "squeeze_factor")
        if not plain and config.model_type != "whisper":
            raise model_error(
                name,
                "is built like neither wav2vec 2.0 nor Whisper, so the times of its "
                "frames are not known. Pass its activations as responses.",
            )

    @property
    def ends_in_norm(self) -> bool:
        """Whether a model like wav2vec 2.0 has a layer norm after its last block."""
        stable = getattr(self.config, "do_stable_layer_norm", False)
        return stable or self.config.model_type == "wav2vec2-conformer"

    @property
    def rate(self) -> int:
        """The samples in a second."""
        return self.preprocessor.sampling_rate

    @cached_property
    def window(self) -> int | None:
        """The length to which Whisper pads every recording."""
        is_whisper = self.config.model_type == "whisper"
        return self.preprocessor.n_samples if is_whisper else None

    @property
    def max_seconds(self) -> float:
        """The longest recording that is read."""
        return self.window / self.rate if self.window else _MAX_SECONDS

    @cached_property
    def hop(self) -> int:
        """The step from one frame to the next."""
        if self.window:
            return self.window // self.config.max_source_positions
        return math.prod(self.config.conv_stride)

    @cached_property
    def shortest(self) -> int:
        """The samples that the first frame needs. Frame 0 lies at half of them."""
        if self.window:
            return 1  # Whisper's frames are centred on multiples of the hop.
        kernels, strides = self.config.conv_kernel, self.config.conv_stride
        return 1 + sum((k - 1) * math.prod(strides[:i]) for i, k in enumerate(kernels))

    def n_frames(self, length: int) -> int:
        """The frames of a recording, without those of any padding."""
        return (length - self.shortest) // self.hop + 1


class AudioReader(MediaReader[AudioCheckpoint]):
    """Reads recordings, or parts of them."""

    def __init__(
        self, runtime: Runtime, seed: int | None, pooling: str, truncate: bool
    ):
        super().__init__(runtime, seed)
        check_option("pooling", pooling, ("auto", "mean", "first", "last"))
        check_flag("truncate", truncate)
        self.pooling, self.truncate = "mean" if pooling == "auto" else pooling, truncate
        self.layers = range(self.checkpoint.config.num_hidden_layers + 1)
        self.widths = [self.checkpoint.config.hidden_size] * len(self.layers)
        self.cost = 1 / self.checkpoint.hop
        self.lengths: dict[str, int] = {}  # in samples, at the model's rate
        self.seen: dict[tuple, Content] = {}

    def admit(self, stimuli: Any) -> Self:
        """Check each recording, and find the frames that stand for each row."""
        checkpoint = self.checkpoint
        for item, span in _recordings(stimuli, checkpoint.max_seconds):
            content = self._inspect(item)
            is_long = content.seconds > checkpoint.max_seconds and not self.truncate
            if span is not None:
                self._check_span(item, content, span)
            if is_long:
                item, span = self._in_context(item, content, span)
                content = self._inspect(item)
            self.stimuli.append(self._clip(content, span))
        return self

    def _in_context(
        self, item: MediaItem, content: Content, span: Seconds | None
    ) -> tuple[MediaItem, Seconds]:
        """The window of a long recording in which a part is heard, and its times there.

        Windows overlap by half, so that the parts in the middle of one share its pass.
        """
        limit, name = self.checkpoint.max_seconds, self.checkpoint.name
        if span is None:
            raise item.error(
                f"lasts {content.seconds:g} s, and the limit for {name} is {limit:g} "
                "s. Give parts of it, with a start and an end, or pass truncate=True "
                "to read only its start.",
                "truncate",
            )
        start, end = span[0], min(span[1], content.seconds)
        if end - start > limit:
            raise item.error(
                f"has a span of {end - start:g} s, and the limit for {name} is "
                f"{limit:g} s. Choose shorter spans."
            )
        size = min(limit, _CONTEXT)
        offset = (round((start + end) / size) - 1) * size / 2
        # A long part has a window of its own.
        if start < offset or end > offset + size:
            size = max(size, end - start)
            offset = (start + end - size) / 2
        offset = max(0, min(offset, content.seconds - size))
        first = round(offset * content.rate)
        window = item._replace(options=(item.options[0], size, first))
        return window, (start - first / content.rate, end - first / content.rate)

    def _inspect(self, item: MediaItem) -> Content:
        name = (item.value if is_path(item.value) else id(item.value), *item.options)
        if name in self.seen:
            return self.seen[name]
        checkpoint = self.checkpoint
        self.seen[name] = content = item.inspect(self.checksum)
        length = -(-content.length * checkpoint.rate // content.rate)  # rounded up
        if length < checkpoint.shortest:
            raise item.error(
                f"lasts {content.seconds:.3g} s, and {checkpoint.name} needs "
                f"{checkpoint.shortest / checkpoint.rate:g} s for one frame. Pick it "
                "from a longer recording, with a start and an end."
            )
        self.items.setdefault(content.digest, item)
        self.lengths[content.digest] = length
        return content

    def _clip(self, content: Content, span: Seconds | None) -> Clip:
        n_frames = self.checkpoint.n_frames(self.lengths[content.digest])
        start, stop = 0, n_frames
        if span is not None:
            start, stop = self._frames(span, n_frames)
        start = stop - 1 if self.pooling == "last" else start
        stop = start + 1 if self.pooling == "first" else stop
        return Clip(content.digest, start, stop)

    def _check_span(self, item: MediaItem, content: Content, span: Seconds) -> None:
        start, end = span
        kept = content.length / content.rate if self.truncate else content.seconds
        if 0 <= start < min(end, kept) and end <= kept + _SLACK:
            return
        problem = f"has no span from {start:g} to {end:g} s."
        if 0 <= start < end <= content.seconds + _SLACK and kept < content.seconds:
            raise item.error(
                f"{problem} It is truncated at {kept:g} s. Leave truncate off, and "
                "each span is heard in its own context.",
                "truncate",
            )
        raise item.error(f"{problem} Choose 0 <= start < end <= {kept:g}, in seconds.")

    def _frames(self, span: Seconds, n_frames: int) -> tuple[int, int]:
        """The frames whose centres lie in the span, or else the one nearest to it."""
        checkpoint = self.checkpoint
        # In whole samples from frame 0, so that 0.1 + 0.2 picks what 0.3 does.
        ends = [round(t * checkpoint.rate) - checkpoint.shortest // 2 for t in span]
        start, stop = (min(max(-(-t // checkpoint.hop), 0), n_frames) for t in ends)
        if start == stop:
            start = min(max(round(sum(ends) / 2 / checkpoint.hop), 0), n_frames - 1)
            stop = start + 1
        return start, stop

    def length(self, stimulus: Clip) -> int:
        """The samples that the model reads."""
        return self.checkpoint.window or self.lengths[stimulus.digest]

    def preprocess(self, digest: str) -> np.ndarray:
        """The normalised samples, or Whisper's spectrogram."""
        samples, rate, _ = self.items[digest].load(digest)
        processor, wanted = self.checkpoint.preprocessor, self.checkpoint.rate
        samples = resample_poly(samples, wanted, rate)
        output = processor(samples, sampling_rate=wanted, return_tensors="np")
        return output[processor.model_input_names[0]][0]

    def pool(self, states: torch.Tensor, picks: list[Pick]) -> torch.Tensor:
        """Average each clip's frames."""
        parts = (states[row, clip.start : clip.stop] for row, clip in picks)
        return torch.stack([part.mean(dim=0, dtype=torch.float32) for part in parts])


def _recordings(
    stimuli: Any, limit: float
) -> Iterator[tuple[MediaItem, Seconds | None]]:
    """Each row's recording, which is yet to be decoded, and its span if any."""
    for i, row in enumerate(split_rows(stimuli)):
        sound, numbers = row[0] if row else None, list(row[1:])
        is_array = isinstance(sound, np.ndarray)
        if (
            not (is_array or is_path(sound))
            or len(numbers) - is_array not in (0, 2)
            or not all(isinstance(n, Real) and math.isfinite(n) for n in numbers)
        ):
            given = brief(row[0] if len(row) == 1 else row)
            raise RowError(i, "stimuli", f"must be {_FORMS}; got {given}.")
        rate = numbers.pop(0) if is_array else 0
        if is_array and not (_RATES[0] <= rate <= _RATES[1] and rate == int(rate)):
            problem = f"has the rate {rate}. Give whole hertz, such as 16000."
            raise RowError(i, "stimuli", problem)
        span = (float(numbers[0]), float(numbers[1])) if numbers else None
        yield MediaItem(i, sound, decode_sound, (int(rate), limit)), span


def decode_sound(source: Any, rate: int, limit: float, first: int = 0) -> Decoded:
    """At most `limit` seconds from the sample `first` on, at the source's own rate."""
    if is_path(source):
        with (
            decoding(source, "sounds", "WAV or FLAC"),
            soundfile.SoundFile(source) as file,
        ):
            _check_whole(file)
            rate, length = file.samplerate, file.frames - first
            if first:
                file.seek(first)
            samples = file.read(int(limit * rate), dtype="float32")
        # The header of a compressed file may promise more than there is.
        length = length if len(samples) == int(limit * rate) else len(samples)
    else:
        if source.ndim not in (1, 2) or source.shape[1:] > source.shape[:1]:
            raise Unusable(
                f"has the shape {source.shape}. A sound is (n_samples,) or "
                "(n_samples, n_channels): transpose it if the channels come first."
            )
        length = len(source) - first
        samples = _floats(source[first : first + int(limit * rate)])
    if not samples.size:
        raise Unusable("has no samples. Remove the row.")
    if not (peak := np.abs(samples).max()) <= _LOUDEST:
        raise Unusable(
            f"has a sample of size {peak:.6g}. Give finite floats from -1 to 1, or "
            "keep integers in their own type, such as int16."
        )
    mono = samples.mean(axis=1) if samples.ndim == 2 else samples
    return Decoded(mono, rate, length / rate)


def _check_whole(file: soundfile.SoundFile) -> None:
    for stated, found in _PROMISE.findall(file.extra_info):
        # Some writers count their own header, of a few dozen bytes.
        if int(found) + 64 < int(stated) < _UNKNOWN_SIZE:
            raise Unusable(
                f"is cut short: it has {int(found):,} of the {int(stated):,} bytes "
                "that its header states. Copy or download it again."
            )


def _floats(samples: np.ndarray) -> np.ndarray:
    kind, bits = samples.dtype.kind, 8 * samples.itemsize
    if kind == "f":
        return samples.astype(np.float32)
    if (kind, bits) not in [("u", 8), ("i", 8), ("i", 16), ("i", 32)]:
        raise Unusable(
            f"has {samples.dtype} samples, whose full scale is not known. Give floats "
            "from -1 to 1, or int16, int32 or uint8."
        )
    scaled = samples.astype(np.float32) / 2 ** (bits - 1) - (kind == "u")
    if bits == 32 and 0 < np.abs(scaled).max(initial=0) <= 2**-16:
        raise Unusable(
            "has int32 samples that all fit in 16 bits, so it would be silent. Convert "
            "them to int16, or to floats from -1 to 1."
        )
    return scaled
