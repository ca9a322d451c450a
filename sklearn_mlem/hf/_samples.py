"""Any sound as one channel of floats, by the rules in doc/media.rst."""

import math
from numbers import Real
from reprlib import repr as brief
from typing import Any

import numpy as np
import soundfile

from ._inputs import RowError
from ._sources import Decoded, Source, Unusable, decoding, is_path, split_rows

Span = tuple[float, float]

_FORMS = "a path, (path, start, end), (samples, rate) or (samples, rate, start, end)"
_RATES = 1_000, 768_000
# Synthetic sound may overshoot 1. Integers that were cast to floats go far beyond.
_LOUDEST = 16


def sound_sources(stimuli: Any, limit: float) -> list[tuple[Source, Span | None]]:
    """Each row's recording, which is yet to be decoded, and its span if any."""
    sources = []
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
        sources.append((Source(i, sound, decode_sound, (int(rate), limit)), span))
    return sources


def decode_sound(source: Any, rate: int, limit: float) -> Decoded:
    """At most the first `limit` seconds, at the source's own rate."""
    if is_path(source):
        with (
            decoding(source, "sounds", "WAV or FLAC"),
            soundfile.SoundFile(source) as file,
        ):
            rate, length = file.samplerate, file.frames
            samples = file.read(int(limit * rate), dtype="float32")
        # The header of a compressed file may promise more than there is.
        length = length if len(samples) == int(limit * rate) else len(samples)
    else:
        if source.ndim not in (1, 2) or source.shape[1:] > source.shape[:1]:
            raise Unusable(
                f"has the shape {source.shape}. A sound is (n_samples,) or "
                "(n_samples, n_channels): transpose it if the channels come first."
            )
        length, samples = len(source), _floats(source[: int(limit * rate)])
    if not samples.size:
        raise Unusable("has no samples. Remove the row.")
    if not (peak := np.abs(samples).max()) <= _LOUDEST:
        raise Unusable(
            f"has a sample of size {peak:.6g}. Give finite floats from -1 to 1, or "
            "keep integers in their own type, such as int16."
        )
    mono = samples.mean(axis=1) if samples.ndim == 2 else samples
    return Decoded(mono, rate, length / rate)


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
