"""Sliding windows of time, as layers."""

from collections.abc import Hashable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import check_flag, is_integer
from .._inputs.recordings import (
    Description,
    Recording,
    is_data_array,
    name_times,
    open_recording,
)
from .._inputs.tables import as_numpy
from ..exceptions import InputError


def windows(
    responses: Any,
    width: float,
    step: float | None = None,
    *,
    times: ArrayLike | None = None,
    average: bool = False,
    standardize: bool = True,
) -> Mapping[Hashable, Any]:
    """Cut responses into sliding windows of time, to be analysed as layers.

    A window is made only when it is read, so overlapping ones take no memory.

    Parameters
    ----------
    responses : array-like of shape (n_stimuli, n_units, n_times), or Epochs
        The responses, with time on the last axis. Of MNE's ``Epochs``, the channels
        of brain data that are not marked as bad are used.
    width : int or float
        The length of a window: in samples for an array, and in seconds for
        ``Epochs``, where it is rounded to whole samples.
    step : int or float, default=None
        The time from one window to the next, in the unit of `width`. By default, one
        sample. Samples after the last whole window are left out.
    times : array-like of shape (n_times,), default=None
        The time of each sample, which only labels the windows. By default, the times
        that `responses` carries, or else 0, 1, 2 and so on.
    average : bool, default=False
        Whether a window holds each unit's mean over its samples. By default, each
        sample of each unit is a column, so the pattern in time counts too.
    standardize : bool, default=True
        Whether the channels of MNE's objects are equalised, as
        :func:`read_recording` describes. Arrays are taken as they are.

    Returns
    -------
    layers : mapping of array-like of shape (n_stimuli, n_columns)
        Each window under the time of its centre. If `responses` has labels, a window
        is a recording, like those of :func:`read_recording`, and keeps them.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.neuro import windows
    >>> counts = np.ones((40, 6, 9))  # trials, neurons, bins of 10 ms
    >>> layers = windows(counts, 5, step=2, times=np.arange(5, 95, 10))
    >>> {time: y.shape for time, y in layers.items()}
    {25.0: (40, 30), 45.0: (40, 30), 65.0: (40, 30)}
    """
    check_flag("average", average)
    check_flag("standardize", standardize)
    recording = open_recording(responses, standardize)
    values = recording.values if recording else np.asanyarray(as_numpy(responses))
    if values.ndim < 2 or not values.size:
        raise InputError(
            "responses must have shape (n_stimuli, n_units, n_times); got "
            f"{values.shape}.",
            parameter="responses",
        )
    own = recording.times if recording else None
    if is_data_array(responses):
        own = responses.get_index(responses.dims[-1])
    times = _check_times(own if times is None else times, values.shape[-1])

    rate = recording.rate if recording else None
    n_samples = _samples("width", width, rate)
    if n_samples > len(times):
        length = f"{len(times) / rate:g} seconds" if rate else f"{len(times)} samples"
        raise InputError(
            f"width={width!r} is longer than the responses, whose last axis has "
            f"{length}.",
            parameter="width",
        )
    stride = 1 if step is None else _samples("step", step, rate)
    if rate and stride >= len(times):
        raise InputError(
            f"For Epochs, step is in seconds, and they last {len(times) / rate:g}; "
            f"got {step!r}.",
            parameter="step",
        )
    starts = np.arange(0, len(times) - n_samples + 1, stride)
    centres = name_times((times[starts] + times[starts + n_samples - 1]) / 2)
    spans = {
        centre: slice(start, start + n_samples)
        for centre, start in zip(centres, starts, strict=True)
    }
    if recording is None:
        return _Windows(values, spans, average, None, None)
    return _Windows(values, spans, average, recording.description, recording.gains)


class _Windows(Mapping[Hashable, Any]):
    _gains: np.ndarray | None = None  # for the pickles of version 0.2

    def __init__(
        self,
        values: np.ndarray,
        spans: dict[Hashable, slice],
        average: bool,
        description: Description | None,
        gains: np.ndarray | None,
    ) -> None:
        self._values, self._spans, self._average = values, spans, average
        self.description, self._gains = description, gains

    def __getitem__(self, time: Hashable) -> np.ndarray | Recording:
        window, gains = self._values[..., self._spans[time]], self._gains
        if gains is not None and gains.shape[-1] > 1:  # those of a spectrum
            gains = gains[..., self._spans[time]]
            gains = 1 / (1 / gains).mean(-1, keepdims=True) if self._average else gains
        window = window.mean(axis=-1, keepdims=True) if self._average else window
        if self.description is None:
            return window.reshape(len(window), -1)
        return Recording(window, self.description, gains=gains).layer(window)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)

    def __repr__(self) -> str:
        times = list(self)
        return f"<{len(times)} windows, centred from {times[0]} to {times[-1]}>"


def _check_times(times: ArrayLike | None, n_times: int) -> np.ndarray:
    times = np.arange(n_times) if times is None else np.asarray(times)
    if times.shape != (n_times,):
        raise InputError(
            f"times has shape {times.shape}, but the last axis of responses, which "
            f"must be time, has {n_times} samples.",
            parameter="times",
        )
    if times.dtype.kind not in "iuf" or not (times[1:] > times[:-1]).all():
        raise InputError(
            "The times must be increasing numbers, and the last axis of responses "
            f"must be time; got {times[:3].tolist()} first.",
            parameter="times",
        )
    return times.astype(float)


def _samples(name: str, value: float, rate: float | None) -> int:
    """A length in samples. With a sampling `rate`, it is given in seconds."""
    if rate is None:
        if not is_integer(value) or value < 1:
            raise InputError(
                f"For an array, {name} counts samples, from 1 up; got {value!r}. Only "
                "MNE's Epochs take seconds.",
                parameter=name,
            )
        return int(value)
    if not isinstance(value, Real) or not 0.5 < value * rate < np.inf:
        raise InputError(
            f"For Epochs, {name} is in seconds, and at least one sample, which is "
            f"{1 / rate:g}; got {value!r}.",
            parameter=name,
        )
    return round(value * rate)
