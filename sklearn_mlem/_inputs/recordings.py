"""Open the labelled containers of xarray, rsatoolbox and MNE, without importing any."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from .._checks import warn
from ..exceptions import InputError


@dataclass(frozen=True)
class Description:
    """What a container says of its stimuli."""

    columns: pd.DataFrame  # a row for each stimulus
    names: pd.Index | None = None
    hint: str = ""  # why a table may have another length

    def take(self, rows: np.ndarray) -> Self:
        """The description of these stimuli."""
        names = None if self.names is None else self.names[rows]
        return replace(self, columns=self.columns.iloc[rows], names=names)


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """An array with a row for each stimulus, and what its container said of it.

    The values stay as they were recorded, which is what an estimate of their noise
    needs, and what `numpy.asarray` gives. An analysis multiplies them by the gains.
    """

    values: np.ndarray
    description: Description
    times: np.ndarray | None = None  # of the last axis; a spectrum's are frequencies
    gains: np.ndarray | None = None  # they broadcast against one row
    rate: float | None = None  # samples a second
    channels: pd.Index | None = None  # the names along the second axis
    good: np.ndarray | None = None  # which of MNE's channels of data those are

    @classmethod
    def of(cls, values: np.ndarray, gains: np.ndarray | None, **more: Any) -> Self:
        """A recording that says nothing of its stimuli."""
        description = Description(pd.DataFrame(index=range(len(values))))
        return cls(values, description, gains=gains, **more)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values."""
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"<Recording of shape {self.shape}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        """Some stimuli, as a splitter cuts them. Any other index gives bare values."""
        if isinstance(key, tuple) and len(key) == 2 and key[1] is Ellipsis:
            key = key[0]
        if isinstance(key, tuple) or (rows := np.arange(len(self))[key]).ndim != 1:
            return self.values[key]
        description = self.description.take(rows)
        return replace(self, values=self.values[key], description=description)

    def equalised(self) -> np.ndarray:
        """The values as an analysis sees them."""
        return self.values if self.gains is None else self.values * self.gains

    def layer(self, values: np.ndarray) -> "Recording":
        """Values that were cut or averaged along the last axis, as one flat y."""
        gains = self.gains
        if gains is not None:
            gains = np.broadcast_to(gains, values.shape[1:]).ravel()
        return Recording(values.reshape(len(values), -1), self.description, gains=gains)


def equalising_gains(values: np.ndarray, timed: bool = False) -> np.ndarray:
    """What gives each unit that varies the spread of the median such unit.

    A unit's spread is over the stimuli and, if `timed`, over the last axis too.
    """
    axes = (0, -1) if timed else (0,)
    with np.errstate(invalid="ignore"):  # infinity is refused later, with its row
        spreads = values.std(axes, np.result_type(values, float), keepdims=True)[0].real
    # A unit that differs only by rounding must not be blown up.
    precision = np.finfo(np.result_type(values, np.float32))
    varies = spreads > 4 * precision.eps * abs(
        values[0, ..., :1] if timed else values[0]
    )
    gains = np.ones(spreads.shape, precision.dtype)
    if varies.any():
        gains[varies] = np.median(spreads[varies]) / spreads[varies]
    return gains


def is_epochs(data: object) -> bool:
    """Whether these are MNE's epochs, of signals or of their power."""
    return hasattr(type(data), "get_data") and hasattr(data, "selection")


def is_data_array(data: object) -> bool:
    """Whether this is xarray's DataArray. A DataFrame may have columns so named."""
    return hasattr(type(data), "coords") and not isinstance(data, Mapping)


def _is_trial(data: object) -> bool:
    """Whether this is MNE's Evoked or SourceEstimate, which is of one stimulus."""
    return hasattr(type(data), "crop") and (
        hasattr(data, "nave") or hasattr(data, "vertices")
    )


def open_recording(data: Any, standardize: bool = True) -> Recording | None:
    """The content of a container whose first axis is the stimuli, if it is one."""
    if isinstance(data, Recording):
        return data if standardize else replace(data, gains=None)
    if is_epochs(data):
        return _open_mne([data], standardize)
    first = data[0] if isinstance(data, list | tuple) and data else None
    if is_epochs(first):
        # That is how scikit-learn's splitters cut epochs.
        if all(len(part.selection) == 1 for part in data):
            return _open_mne(data, standardize)
        raise InputError(
            "Got a list of Epochs. Join them with mne.concatenate_epochs or, if each "
            "is a subject's, use analysis.group_profile."
        )
    if _is_trial(first):
        return _open_mne(data, standardize)
    if is_data_array(data) and data.ndim:
        return open_data_array(data)
    if hasattr(data, "obs_descriptors"):  # rsatoolbox's Dataset or TemporalDataset
        values = np.asarray(data.measurements)
        columns = {
            key: list(column)
            for key, column in data.obs_descriptors.items()
            if np.ndim(column) == 1
        }
        times = getattr(data, "time_descriptors", {}).get("time")
        description = Description(pd.DataFrame(columns, range(len(values))))
        return Recording(values, description, times)
    return None


def open_data_array(data: Any) -> Recording:
    """The content of a DataArray, with the coordinates of its first dimension."""
    stimuli = data.dims[0]
    columns = {k: v.values for k, v in data.coords.items() if v.dims == (stimuli,)}
    table = pd.DataFrame(columns, range(len(data)))
    return Recording(data.values, Description(table, data.indexes.get(stimuli)))


def _open_mne(parts: Sequence[Any], standardize: bool) -> Recording:
    """Epochs, or an Evoked or a SourceEstimate for each stimulus."""
    first = parts[0]
    timed = hasattr(first, "times")
    for k, part in enumerate(parts):
        if type(part) is not type(first) or not _same_axes(first, part):
            raise InputError(
                f"Items 0 and {k} of the list differ in their type, channels, vertices "
                "or times. Crop, pick or morph them to the same."
            )
    channels = good = None
    if hasattr(first, "vertices"):
        values = np.stack([part.data for part in parts])
        description = Description(pd.DataFrame(index=range(len(parts))))
    else:
        picks, good = _good_channels(parts)
        channels = pd.Index(first.ch_names)[picks]
        read = _read_epochs if is_epochs(first) else _read_evokeds
        values, description = read(parts, picks)
    gains = equalising_gains(values, timed) if standardize else None
    rate = (getattr(first, "sfreq", None) or first.info["sfreq"]) if timed else None
    times = first.times if timed else first.freqs
    return Recording(values, description, times, gains, rate, channels, good)


def _same_axes(a: Any, b: Any) -> bool:
    if hasattr(a, "vertices") and not all(map(np.array_equal, a.vertices, b.vertices)):
        return False
    axes = "ch_names", "times", "freqs"
    return all(np.array_equal(getattr(a, k, 0), getattr(b, k, 0)) for k in axes)


def _read_evokeds(parts: Sequence[Any], picks: list) -> tuple[np.ndarray, Description]:
    columns = pd.DataFrame({"comment": [part.comment for part in parts]})
    return np.stack([part.data[picks] for part in parts]), Description(columns)


def _read_epochs(parts: Sequence[Any], picks: list) -> tuple[np.ndarray, Description]:
    # Reading may reject epochs, so their selection and metadata come after it.
    arrays = [part.get_data(picks=picks) for part in parts if len(part.selection)]
    if not sum(map(len, arrays)):
        raise InputError(
            "The Epochs are empty: none was selected, or all were dropped. "
            "epochs.drop_log says why."
        )
    values = arrays[0] if len(parts) == 1 else np.concatenate(arrays)
    names = pd.Index(np.concatenate([part.selection for part in parts]))
    tables = [part.metadata for part in parts if part.metadata is not None]
    columns = pd.concat(tables) if tables else pd.DataFrame(index=names)
    if "event_id" not in columns:  # it may be all that tells the conditions apart
        columns["event_id"] = np.concatenate([part.events[:, 2] for part in parts])
    hint = (
        " If epochs were dropped, drop their rows of X too: call epochs.drop_bad(), "
        "then use epochs.metadata, or X.iloc[epochs.selection]."
    )
    return values, Description(columns, names, hint)


def _good_channels(parts: Sequence[Any]) -> tuple[list[int], np.ndarray]:
    """The positions of the good channels of brain data, and a mask of them among those.

    A trigger channel would give the condition away, and a bad one only adds noise.
    """
    first, bad = parts[0], {name for part in parts for name in part.info["bads"]}
    kinds = first.get_channel_types(only_data_chs=True)
    of_brain = np.flatnonzero(np.isin(first.get_channel_types(), kinds))
    good = np.array([first.ch_names[k] not in bad for k in of_brain], dtype=bool)
    if not good.any():
        raise InputError(
            "The recording has no good channel of brain data, such as 'eeg' or 'mag'. "
            "Correct them with set_channel_types, or pass epochs.get_data()."
        )
    return of_brain[good].tolist(), good


def units_without_nan(y: np.ndarray) -> np.ndarray:
    """Which units have a response to every stimulus.

    One that has none is outside the brain, as SPM marks it, and needs no word.
    """
    missing = pd.isna(y)
    kept, partly = ~missing.any(axis=0), ~missing.all(axis=0)
    if not kept.any():
        raise InputError(
            f"Every unit holds NaN, and row {missing.sum(axis=1).argmax()} has the "
            "most. Remove the stimuli that have no response.",
            parameter="responses",
        )
    if n_lost := np.count_nonzero(partly & ~kept):
        warn(
            f"{n_lost:,} of the {len(kept):,} voxels or other units hold NaN for some "
            "stimuli, and are left out. To keep them, remove those stimuli."
        )
    return kept


def name_times(times: Any) -> list[Hashable]:
    """Times as labels, without the rounding error that makes 0.1 hard to look up."""
    times = np.asarray(times)
    return (times.round(9) + 0.0 if times.dtype.kind == "f" else times).tolist()
