"""Open the labelled containers of xarray, rsatoolbox and MNE, without importing any."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..exceptions import InputError


@dataclass(frozen=True)
class Description:
    """What a container says of its stimuli."""

    columns: pd.DataFrame  # a row for each stimulus
    names: pd.Index | None = None
    hint: str = ""  # why a table may have another length
    sensors: tuple[str, ...] = ()  # the kinds of channel

    def take(self, rows: np.ndarray) -> Self:
        """The description of these stimuli."""
        names = None if self.names is None else self.names[rows]
        return replace(self, columns=self.columns.iloc[rows], names=names)


@dataclass(frozen=True)
class Recording:
    """An array, with the description of its stimuli."""

    values: np.ndarray
    description: Description
    times: np.ndarray | None = None  # of the last axis, if that is known to be time


class DescribedLayers(Mapping[Hashable, np.ndarray]):
    """Layers that are plain arrays, of stimuli that share a description."""

    description: Description | None


def is_epochs(data: object) -> bool:
    """Whether these are MNE's epochs, of signals or of their power."""
    return hasattr(type(data), "get_data") and hasattr(data, "selection")


def is_data_array(data: object) -> bool:
    """Whether this is xarray's DataArray. A DataFrame may have columns so named."""
    return hasattr(type(data), "coords") and not isinstance(data, Mapping)


def open_recording(data: Any) -> Recording | None:
    """The content of a container whose first axis is the stimuli, if it is one."""
    if is_epochs(data):
        return _open_epochs([data])
    # That is how scikit-learn's splitters cut epochs.
    if isinstance(data, list) and data and is_epochs(data[0]):
        if all(len(part.selection) == 1 for part in data):
            return _open_epochs(data)
        raise InputError(
            "Got a list of Epochs. Join them with mne.concatenate_epochs or, if each "
            "is a subject's, use analysis.group_profile."
        )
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


def _open_epochs(parts: list[Any]) -> Recording:
    # A trigger channel would give the condition away, and a bad one only adds noise.
    picks, sensors = _good_channels(parts[0])
    # Reading may reject epochs, so their selection and metadata come after it.
    arrays = [part.get_data(picks=picks) for part in parts]
    values = arrays[0] if len(parts) == 1 else np.concatenate(arrays)
    names = pd.Index(np.concatenate([part.selection for part in parts]))
    tables = [part.metadata for part in parts if part.metadata is not None]
    columns = pd.concat(tables) if tables else pd.DataFrame(index=names)
    hint = (
        " If epochs were dropped, drop their rows of X too: call epochs.drop_bad(), "
        "then use epochs.metadata, or X.iloc[epochs.selection]."
    )
    return Recording(values, Description(columns, names, hint, sensors), parts[0].times)


def _good_channels(epochs: Any) -> tuple[list[int], tuple[str, ...]]:
    """The channels of brain data that are not marked as bad, and their kinds."""
    of_brain = set(epochs.get_channel_types(only_data_chs=True))
    channels = zip(epochs.ch_names, epochs.get_channel_types(), strict=True)
    kinds = {
        index: kind
        for index, (name, kind) in enumerate(channels)
        if kind in of_brain and name not in epochs.info["bads"]
    }
    if not kinds:
        raise InputError(
            "The epochs have no good channel of brain data, such as 'eeg' or 'mag'. "
            "Correct them with set_channel_types, or pass epochs.get_data()."
        )
    return list(kinds), tuple(dict.fromkeys(kinds.values()))


def name_times(times: Any) -> list[Hashable]:
    """Times as labels, without the rounding error that makes 0.1 hard to look up."""
    times = np.asarray(times)
    return (times.round(9) + 0.0 if times.dtype.kind == "f" else times).tolist()
