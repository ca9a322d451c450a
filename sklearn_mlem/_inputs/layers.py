"""Several y for the same stimuli, each of which is read only when it is needed."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._checks import is_integer
from ..exceptions import InputError
from .responses import Responses, ResponsesLike, as_responses, is_matrix
from .tables import as_numpy

LayersLike = ResponsesLike | Sequence[ResponsesLike] | Mapping[Any, ResponsesLike]


class Layers(Mapping[Hashable, Responses]):
    """Each layer's responses under its label. The layers of an array are views."""

    def __init__(
        self, responses: LayersLike, axis: int = 1, labels: ArrayLike | None = None
    ) -> None:
        if not isinstance(responses, Mapping):
            responses = dict(enumerate(_unstack(as_numpy(responses), axis)))
        if not responses:
            raise InputError("responses has no layer.")
        self._source = responses
        self._keys = dict(zip(name_layers(responses, labels), responses, strict=True))

    def __getitem__(self, label: Hashable) -> Responses:
        return as_responses(self._source[self._keys[label]])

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


def _unstack(responses: Any, axis: int) -> list[ResponsesLike]:
    if hasattr(responses, "pattern_descriptors"):  # a stack from rsatoolbox
        return [responses[k] for k in range(len(responses))]
    if isinstance(responses, list | tuple) and responses:
        if is_matrix(responses[0]):
            return list(responses)
        if np.ndim(as_numpy(responses[0])) == 2:
            if len({np.shape(item) for item in responses}) > 1:
                raise InputError(
                    "The arrays in responses have different shapes. Give layers of "
                    "different sizes as a mapping, {label: y}."
                )
            responses = np.stack([as_numpy(item) for item in responses])
    n_axes = getattr(responses, "ndim", 1)
    if n_axes < 3:
        return [responses]
    if n_axes > 3:
        raise InputError(
            "responses must have shape (n_stimuli, n_layers, n_units); got "
            f"{responses.shape}. Flatten the axes of the units into one."
        )
    if not is_integer(axis) or not -3 <= axis < 3:
        raise InputError(
            f"axis must be one of the three axes of responses; got {axis!r}."
        )
    return list(np.moveaxis(np.asanyarray(responses), axis, 0))
