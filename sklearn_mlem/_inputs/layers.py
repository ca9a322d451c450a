"""Several y for the same stimuli, each of which is read only when it is needed."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._checks import is_integer
from ..exceptions import InputError
from .labels import check_order
from .recordings import (
    DescribedLayers,
    is_data_array,
    name_times,
    open_data_array,
    open_recording,
)
from .responses import Responses, ResponsesLike, as_responses, describe, is_matrix
from .tables import as_numpy

LayersLike = ResponsesLike | Sequence[ResponsesLike] | Mapping[Any, ResponsesLike]


class Layers(Mapping[Hashable, Responses]):
    """Each layer's responses under its label. The layers of an array are views."""

    def __init__(
        self, responses: LayersLike, axis: int = 1, labels: ArrayLike | None = None
    ) -> None:
        self.stacked = True  # False for a single y, which is then the only layer
        if not isinstance(responses, Mapping):
            if (layers := _unstack(as_numpy(responses), axis)) is None:
                layers, self.stacked = {0: responses}, False
            responses = layers
        if not responses:
            raise InputError("responses has no layer.")
        self._source = responses
        self._keys = dict(zip(name_layers(responses, labels), responses, strict=True))
        self._first: tuple[Hashable, pd.Index] | None = None  # the first labels read

    def __getitem__(self, label: Hashable) -> Responses:
        given = self._source[self._keys[label]]
        if isinstance(self._source, DescribedLayers):
            return describe(np.asanyarray(given), self._source.description)
        y = as_responses(given)
        # X may have no labels to show that two layers disagree.
        for own, *_ in y.labels()[:1]:
            self._first = first, known = self._first or (label, own)
            if len(known) == len(own):
                check_order(known, own, own, f"layer {label!r}", f"layer {first!r}")
        return y

    def __contains__(self, label: object) -> bool:
        return label in self._keys

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def split_layers(
    responses: LayersLike, axis: int = 1, labels: ArrayLike | None = None
) -> dict[Any, Any]:
    """Each layer's y as it was given, under its label."""
    return {label: y.data for label, y in Layers(responses, axis, labels).items()}


def name_layers(layers: Mapping, labels: ArrayLike | None) -> list[Hashable]:
    """The user's `labels` for these layers, or else their keys."""
    if labels is None:
        return list(layers)
    names = pd.Index(labels, tupleize_cols=False).tolist()
    if len(names) != len(layers) or len(set(names)) != len(names):
        raise InputError(
            f"labels must hold a distinct name for each of the {len(layers)} "
            f"layers; got {len(names)} names, {len(set(names))} of them distinct.",
            parameter="labels",
        )
    return names


def _unstack(responses: Any, axis: int) -> dict[Hashable, Any] | None:
    """The layers under their own labels, or None for a single y."""
    if hasattr(responses, "pattern_descriptors"):  # a stack from rsatoolbox
        return {k: responses[k] for k in range(len(responses))}
    if is_data_array(responses):
        return _unstack_data_array(responses, axis)
    if recording := open_recording(responses):
        if recording.times is None:
            return None
        layers = np.moveaxis(recording.values, -1, 0)
        return {
            time: describe(y.reshape(len(y), -1), recording.description)
            for time, y in zip(name_times(recording.times), layers, strict=True)
        }
    if isinstance(responses, list | tuple) and responses:
        first = as_numpy(responses[0])
        # Stacking layers would lose their labels.
        labelled = isinstance(first, pd.DataFrame) or is_data_array(first)
        is_layer = labelled and first.ndim == 2 and axis in (0, -3)
        if is_layer or is_matrix(first) or hasattr(first, "obs_descriptors"):
            return dict(enumerate(responses))
        if np.ndim(first) == 2:
            if len({np.shape(item) for item in responses}) > 1:
                raise InputError(
                    "The arrays in responses have different shapes. Give layers of "
                    "different sizes as a mapping, {label: y}."
                )
            responses = np.stack([as_numpy(item) for item in responses])
    if not _has_layers(responses, axis):
        return None
    return dict(enumerate(np.moveaxis(np.asanyarray(responses), axis, 0)))


def _unstack_data_array(responses: Any, axis: int) -> dict[Hashable, Any] | None:
    if not _has_layers(responses, axis):
        return None
    dimension = responses.dims[axis]
    recording = open_data_array(responses.transpose(..., dimension))
    names = responses.get_index(dimension)
    keys = name_times(names) if names.dtype.kind == "f" else names.tolist()
    return {
        key: describe(recording.values[..., k], recording.description)
        for k, key in enumerate(keys if names.is_unique else range(len(keys)))
    }


def _has_layers(responses: Any, axis: int) -> bool:
    n_axes = getattr(responses, "ndim", 1)
    if n_axes > 3:
        raise InputError(
            "responses must have shape (n_stimuli, n_layers, n_units); got "
            f"{responses.shape}. Flatten the axes of the units into one."
        )
    if n_axes == 3 and not (is_integer(axis) and -3 <= axis < 3):
        raise InputError(
            f"axis must be one of the three axes of responses; got {axis!r}."
        )
    return n_axes == 3
