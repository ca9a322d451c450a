"""Several y for the same stimuli: layers, spheres, and which are neighbours."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from mmap import mmap
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from .._checks import check_option, is_integer
from .._distance_matrix import check_guesses
from .._stats.corrections import Edges
from ..exceptions import InputError
from .labels import check_order
from .recordings import (
    Recording,
    is_data_array,
    name_times,
    open_data_array,
    open_recording,
    units_without_nan,
)
from .responses import Responses, ResponsesLike, as_responses, is_matrix
from .tables import as_numpy

LayersLike = ResponsesLike | Sequence[ResponsesLike] | Mapping[Any, ResponsesLike]
Adjacency = str | ArrayLike | None


class Layers(Mapping[Hashable, Responses]):
    """Each layer's responses under its label. The layers of an array are views."""

    def __init__(
        self,
        responses: LayersLike,
        axis: int = 1,
        labels: ArrayLike | None = None,
        standardize: bool = True,
    ) -> None:
        self._standardize = standardize
        self.guesses: dict[bool, str] = {}  # see check_guesses
        self.whose = ""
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
        y = as_responses(self._source[self._keys[label]], self._standardize)
        if is_matrix(y.data):
            check_guesses(y.data, f"{self.whose}layer {label!r}", self.guesses)
        # X may have no labels to show that two layers disagree.
        for own, *_ in y.labels()[:1]:
            self._first = first, known = self._first or (label, own)
            if len(known) == len(own):
                check_order(known, own, own, f"layer {label!r}", f"layer {first!r}")
        return y

    def keeps(self, label: Hashable, y: np.ndarray) -> bool:
        """Whether this y of a layer is mapped from a file, or is the caller's array."""
        root: Any = y
        while isinstance(root, np.ndarray):
            root = root.base
        own = self._source[self._keys[label]] if type(self._source) is dict else None
        given = isinstance(own, np.ndarray) and np.may_share_memory(own, y)
        return given or isinstance(root, mmap)

    def relabelled(self, labels: Mapping[Hashable, Hashable]) -> Self:
        """These layers, under new labels that map to their present ones."""
        other = copy(self)
        vars(other)["_keys"] = {new: self._keys[old] for new, old in labels.items()}
        return other

    def as_recorded(self) -> Self | None:
        """These layers without their gains, or None if the first has none."""
        other = copy(self)
        vars(other)["_standardize"] = False
        return other if isinstance(self[next(iter(self))].data, Recording) else None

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
    if (recording := open_recording(responses)) is not None:
        return None if recording.times is None else _unstack_times(recording)
    if isinstance(responses, list | tuple) and responses:
        first = as_numpy(responses[0])
        # Stacking layers would lose their labels.
        labelled = isinstance(first, pd.DataFrame) or is_data_array(first)
        is_layer = labelled and first.ndim == 2 and axis in (0, -3)
        is_layer = is_layer or isinstance(first, Recording)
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


def _unstack_times(recording: Recording) -> dict[Hashable, Any]:
    layers = {}
    for k, time in enumerate(name_times(recording.times)):
        own = recording
        if own.gains is not None and own.gains.shape[-1] > 1:  # those of a spectrum
            own = replace(own, gains=own.gains[..., [k]])
        layers[time] = own.layer(recording.values[..., k : k + 1])
    return layers


def _unstack_data_array(responses: Any, axis: int) -> dict[Hashable, Any] | None:
    if not _has_layers(responses, axis):
        return None
    dimension = responses.dims[axis]
    recording = open_data_array(responses.transpose(..., dimension))
    names = responses.get_index(dimension)
    keys = name_times(names) if names.dtype.kind == "f" else names.tolist()
    return {
        key: recording.layer(recording.values[..., k])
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


def as_edges(adjacency: Adjacency, n_layers: int) -> Edges | None:
    """The links of a "line" of layers, or of a square matrix; None for None."""
    if adjacency is None:
        return None
    if isinstance(adjacency, str):
        check_option("adjacency", adjacency, ("line",))
        return np.arange(n_layers - 1), np.arange(1, n_layers)
    if (shape := np.shape(adjacency)) != (n_layers, n_layers):
        raise InputError(
            f"adjacency must be 'line', or have a row and a column for each of the "
            f"{n_layers} layers; got shape {shape}.",
            parameter="adjacency",
        )
    linked = sparse.csr_array(adjacency) != 0
    return sparse.triu(linked + linked.T, 1).nonzero()


@dataclass(frozen=True)
class LazySpheres:
    """A sparse matrix of spheres by units, whose rows are made when they are read.

    All the spheres of a brain would take gigabytes. No unit of theirs may hold NaN.
    """

    rows: Callable[[slice], sparse.csr_array]
    sizes: np.ndarray  # there is a sphere around each unit

    @property
    def shape(self) -> tuple[int, int]:
        """``(n_spheres, n_units)``."""
        return len(self.sizes), len(self.sizes)

    @property
    def indptr(self) -> np.ndarray:
        """Where each row would start, as in a CSR matrix."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    def __getitem__(self, run: slice) -> sparse.csr_array:
        return self.rows(run)


def as_spheres(
    responses: Any, neighbors: Any, table: pd.DataFrame
) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
    """The units without NaN, the spheres of those, and which spheres lost them all."""
    if is_matrix(responses):
        raise InputError(
            "A searchlight needs the responses of each unit, and not their distances. "
            "For a DistanceMatrix of each sphere, use layer_profile.",
            parameter="responses",
        )
    recording = open_recording(responses)
    given = as_responses(responses if recording is None else recording)
    given.check_rows(table)
    y: Any = given.data
    y = y.equalised() if isinstance(y, Recording) else y
    y = np.asarray(y.astype(float).filled(np.nan) if np.ma.is_masked(y) else y)
    if y.ndim != 2:
        raise InputError(
            f"responses must have shape (n_stimuli, n_units); got {y.shape}. Flatten "
            "the other axes into one, and give neighbors a column for each unit.",
            parameter="responses",
        )
    if isinstance(neighbors, LazySpheres):
        spheres: Any = neighbors
    elif recording is not None and recording.times is not None:
        spheres = _spheres_of_channels(neighbors, recording)
    else:
        spheres = _as_matrix(neighbors, [y.shape[1]])
    sizes = np.diff(spheres.indptr)
    if (kept := units_without_nan(y)).all():
        return as_responses(y).units("searchlight"), spheres, np.zeros(len(sizes), bool)
    y, spheres = as_responses(y[:, kept]).units("searchlight"), spheres[:, kept]
    return y, spheres, (sizes > 0) & (np.diff(spheres.indptr) == 0)


def _spheres_of_channels(neighbors: Any, recording: Recording) -> sparse.csr_array:
    """Spheres in which each channel brings all its times, and all its frequencies.

    MNE's adjacency has the bad channels too, and may have each at each frequency.
    """
    good = np.ones(recording.shape[1], bool)
    masks = good, good if recording.good is None else recording.good
    widths = 1, math.prod(recording.shape[2:-1])
    layouts = [np.repeat(mask, width) for width in widths for mask in masks]
    matrix = _as_matrix(neighbors, list(map(len, layouts)))
    matrix = matrix[:, next(kept for kept in layouts if len(kept) == matrix.shape[1])]
    ones = np.ones((1, recording.values[0].size // matrix.shape[1]))
    return sparse.csr_array(sparse.kron(matrix, ones, "csr"))


def _as_matrix(neighbors: Any, widths: list[int]) -> sparse.csr_array:
    n_units = widths[0]
    wanted = (
        f"neighbors must be a matrix of shape (n_spheres, {n_units}), with 1 where a "
        f"sphere holds one of the {n_units} units and 0 elsewhere"
    )
    try:
        matrix = sparse.csr_array(neighbors, dtype=float, copy=True)
    except (TypeError, ValueError):
        message = f"{wanted}; got a {type(neighbors).__name__} that is none."
        raise InputError(message, parameter="neighbors") from None
    if matrix.ndim != 2 or matrix.shape[1] not in widths or not matrix.shape[0]:
        raise InputError(f"{wanted}; got shape {matrix.shape}.", parameter="neighbors")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if (odd := matrix.data[matrix.data != 1]).size:
        raise InputError(
            f"{wanted}; got the value {odd[0]:g}. Units have no weights, so pass "
            "neighbors != 0.",
            parameter="neighbors",
        )
    return matrix
