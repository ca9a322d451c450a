"""One type for y, which is cut by rows, knows its labels and gives distances."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from .._checks import warn
from .._distance_matrix import DistanceMatrix, is_unbiased, roots, sources
from .._pairs.blocks import BLOCK_SIZE, blocks
from .._pairs.distances import (
    Distances,
    Metric,
    Precomputed,
    learn_metric,
    make_distances,
)
from ..exceptions import InputError
from .labels import Labels, check_column, check_labels
from .recordings import Description, Recording, open_recording
from .tables import BOTH_FORMS, as_numpy, take

ResponsesLike = ArrayLike | DistanceMatrix

# Among so few, five ordinary units can hold most of the variance.
_FEW_UNITS = 20


class LengthError(InputError):
    """X and y are not of the same stimuli."""


class ConstantResponsesError(InputError):
    """No two stimuli are further apart than any others."""


class MissingResponsesError(ConstantResponsesError):
    """No two stimuli have a distance."""


@dataclass(frozen=True)
class Responses(ABC):
    """The responses to some stimuli, or the distances between them."""

    data: Any  # as the user gave it, which is what the user's estimators get

    def __len__(self) -> int:
        return self.data.shape[0] if hasattr(self.data, "shape") else len(self.data)

    @property
    def size(self) -> int:
        """About how many numbers they hold."""
        return int(np.prod(getattr(self.data, "shape", len(self))))

    def in_memory(self) -> Self:
        """A time point is scattered over its epochs, and is slow to read twice."""
        if isinstance(self.data, np.ndarray) and self.size <= 8 * BLOCK_SIZE:
            return replace(self, data=np.require(self.data, requirements="C"))
        return self

    def take(self, rows: np.ndarray) -> Self:
        """The responses to these stimuli."""
        whole = np.array_equal(rows, np.arange(len(self)))
        return self if whole else type(self)(take(self.data, rows))

    def check_rows(self, table: pd.DataFrame) -> None:
        """Refuse a table whose rows are not these stimuli."""
        if len(self) != len(table):
            condensed = len(self) == len(table) * (len(table) - 1) // 2
            raise LengthError(
                f"X and y have inconsistent numbers of samples: {len(table)} and "
                f"{len(self)} stimuli. Both need one row for each stimulus."
                + " If y holds distances, wrap it in DistanceMatrix."
                * condensed
            )
        for labels in self.labels():
            check_labels(table, labels)

    def check_varies(self) -> None:
        """Refuse responses that are all the same."""
        if self._is_constant():
            raise ConstantResponsesError(
                "The responses in y are constant, so their distances are all equal and "
                "there is nothing to explain. (So is [CLS] at layer 0.)"
            )

    @property
    def unit_shape(self) -> tuple[int, ...] | None:
        """The shape of one stimulus's response; None if only distances are known."""
        return None

    @property
    def unbiased(self) -> bool:
        """Whether these are cross-validated distances, which noise does not inflate."""
        return False

    def units(self, purpose: str) -> np.ndarray:
        """The array of stimuli by units, which `purpose` needs."""
        raise InputError(f"{purpose} needs responses, but y is a DistanceMatrix.")

    def for_transformer(self) -> object:
        """What a response_transformer is given."""
        return self.units("response_transformer")

    def metadata(self) -> pd.DataFrame:
        """What the container of the responses said of each stimulus."""
        return pd.DataFrame()

    def learn_metric(self, metric: Metric, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The parameters that the metric takes from the training stimuli."""
        return {}

    def for_target(self, squares: bool) -> Self:
        """What a target takes, according to whether it `squares` the distances."""
        return self

    def warn_of_misreading(self, target: str) -> None:  # noqa: B027
        """Warn where y is probably not what it is taken for."""

    @abstractmethod
    def labels(self) -> list[Labels]:
        """Each way in which the stimuli are named."""

    @abstractmethod
    def distances(self, metric: Metric, params: dict[str, np.ndarray]) -> Distances:
        """The distances between the stimuli."""

    @abstractmethod
    def _is_constant(self) -> bool: ...


class _Rows(Responses):
    """A row for each stimulus: numbers, or whatever a transformer makes numbers of."""

    @cached_property
    def _numbers(self) -> np.ndarray:
        return _as_numbers(self.data)

    @property
    def unit_shape(self) -> tuple[int, ...]:
        return self._numbers.shape[1:]

    def units(self, purpose: str = "") -> np.ndarray:
        return self._numbers.reshape(len(self), -1)

    def for_transformer(self) -> object:
        y = self.data
        if isinstance(y, list) and y and isinstance(y[0], list | tuple):
            return y  # rows such as (samples, rate) make no array
        flat = isinstance(y, list | pd.Series | np.ndarray) and np.ndim(y[:1]) == 1
        one_unit = flat and np.asarray(y[:1]).dtype.kind in "biuf"
        return np.asarray(y)[:, None] if one_unit else y

    def labels(self) -> list[Labels]:
        named = isinstance(self.data, pd.Series | pd.DataFrame)
        return [Labels(self.data.index, self.data.index)] if named else []

    def learn_metric(self, metric: Metric, rows: np.ndarray) -> dict[str, np.ndarray]:
        params = learn_metric(self.units(), rows, metric)
        # A metric that learns the units' scales evens them out.
        if not params and len(rows) == len(self) and _has_dominant_units(self.units()):
            warn(
                "Five units hold over half of the variance of the responses, so the "
                "distances describe little else. If that is an accident of their "
                "scale, weigh all units alike with response_transformer="
                "StandardScaler().",
                "response_transformer",
            )
        return params

    def distances(self, metric: Metric, params: dict[str, np.ndarray]) -> Distances:
        if metric == "precomputed":
            raise InputError(
                "For precomputed distances, pass DistanceMatrix(y) as y: a splitter "
                "would cut only the rows of a plain array.",
                parameter="distances",
            )
        y = self.units()
        if metric == "correlation" and all((row == row[0]).all() for row in y):
            raise MissingResponsesError(
                "Every row of y is constant, as with a single unit, so the correlation "
                "distance is undefined. Choose another metric.",
                parameter="metric",
            )
        return make_distances(y, metric, params)

    def warn_of_misreading(self, target: str) -> None:
        if _holds_distances(self.units()):
            warn(
                "y is square and symmetric with a zero diagonal, or some rows of such "
                "a matrix, but is read as responses. If it holds distances, pass "
                "DistanceMatrix(y).",
                "distances",
            )

    def _is_constant(self) -> bool:
        y = self.units()
        precision = 2 * min(np.finfo(y.dtype).eps, 1e-6) if y.dtype.kind == "f" else 0
        first = y[0].astype(float)
        parts = [slice(2), *blocks(len(y), first.size)]  # the second row mostly decides
        return all((abs(y[p] - first) <= precision * abs(first)).all() for p in parts)


@dataclass(frozen=True)
class _Described(_Rows):
    """An array out of a container that described its stimuli."""

    description: Description

    def take(self, rows: np.ndarray) -> Self:
        data = self.data[rows]
        return replace(self, data=data, description=self.description.take(rows))

    def metadata(self) -> pd.DataFrame:
        return self.description.columns

    def check_rows(self, table: pd.DataFrame) -> None:
        columns = self.description.columns
        if len(self) != len(table):
            raise LengthError(
                f"X has {len(table)} rows and y has {len(self)}. Both need one for "
                f"each stimulus.{self.description.hint}"
            )
        # Features that y itself holds, row for row, need no labels to vouch for them.
        if set(table.columns) <= set(columns.columns):
            ours, theirs = (t.reset_index(drop=True) for t in (table, columns))
            if ours.equals(theirs[table.columns]):
                return
        for name in columns.columns.intersection(table.columns):
            check_column(table, pd.Index(columns[name]))
        for labels in self.labels():
            check_labels(table, labels)

    def labels(self) -> list[Labels]:
        names, columns = self.description.names, self.description.columns
        found = [] if names is None else [names]
        # Numbers, such as onsets, may be all different and yet name nothing.
        for _, column in columns.items():
            if pd.api.types.infer_dtype(column.to_numpy()) == "string":
                found += [pd.Index(column)] * column.is_unique
        return [Labels(index, index) for index in found]


class _Equalised(_Described):
    """A recording whose units count with their gains."""

    data: Recording

    @cached_property
    def _numbers(self) -> np.ndarray:
        return _as_numbers(self.data.equalised())

    def for_transformer(self) -> object:
        """The values as recorded, on which a frozen transformer will have been fit."""
        return self.data.values


class _Matrix(Responses):
    """Distances that the user computed."""

    data: DistanceMatrix

    @property
    def unbiased(self) -> bool:
        return is_unbiased(self.data)

    def labels(self) -> list[Labels]:
        rows, names = sources(self.data)
        return [Labels(known[rows], known, rows) for known in names]

    def distances(self, metric: Metric, params: dict[str, np.ndarray]) -> Distances:
        return Precomputed(self.data.to_numpy())

    def for_target(self, squares: bool) -> Self:
        return type(self)(roots(self.data, to_square=squares))

    def _is_constant(self) -> bool:
        distances = self.data.condensed()
        if np.isnan(distances).all():
            raise MissingResponsesError("y has no usable pair: every distance is NaN.")
        return np.fmin.reduce(distances) == np.fmax.reduce(distances)


def is_matrix(y: object) -> bool:
    """Whether y holds distances: a DistanceMatrix, or rsatoolbox's RDMs."""
    return isinstance(y, DistanceMatrix) or hasattr(y, "pattern_descriptors")


def as_responses(y: Any, standardize: bool = True) -> Responses:
    """What the user passed as y. Numbers are checked when they are first read."""
    if isinstance(y, _Equalised) and not standardize:
        return _Described(y.data.values, y.description)
    if isinstance(y, Responses):
        return y
    if y is None:
        raise InputError("An MLEM requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        raise TypeError("y must have a row for each stimulus; got one string.")
    if is_matrix(y):
        return _Matrix(y if type(y) is DistanceMatrix else DistanceMatrix(y))
    if (recording := open_recording(y, standardize)) is not None:
        if recording.times is not None:  # each channel at each time is a unit
            recording = recording.layer(recording.values)
        if recording.gains is None:
            return _Described(recording.values, recording.description)
        # A user's estimator passes y on to an MLEM, where the labels are not wanted.
        bare = Recording.of(recording.values, recording.gains)
        return _Equalised(bare, recording.description)
    y = as_numpy(y)
    return _Rows(y if hasattr(y, "__len__") else np.atleast_1d(np.asarray(y)))


def _as_numbers(y: Any) -> np.ndarray:
    """y as finite numbers of shape (n,) or (n, n_units), not copied if it can be."""
    if sparse.issparse(y):
        raise TypeError("Sparse responses are not supported. Use y.toarray().")
    if np.ma.is_masked(y):
        y = y.astype(float).filled(np.nan)
    y = np.asarray(as_numpy(y))
    if y.dtype.kind == "c":
        raise InputError("Complex data not supported. Use np.abs(y) or np.real(y).")
    if y.dtype.kind not in "biuf":
        missing = pd.isna(y)
        texts = (v for v in y[~missing] if not isinstance(v, Real | np.bool_))
        if (text := next(texts, None)) is not None:
            raise InputError(f"y must hold numbers; got {text!r}. {BOTH_FORMS}")
        y = np.where(missing, np.nan, y).astype(float)
    if y.ndim not in (1, 2) or y.size == 0:
        raise (MissingResponsesError if y.ndim == 2 and len(y) else InputError)(
            f"y must have shape (n_stimuli,) or (n_stimuli, n_units); got {y.shape}. "
            "For several layers or time points, use analysis.layer_profile."
        )
    for block in blocks(len(y), y[0].size):
        if not (finite := np.isfinite(y[block])).all():
            row, *unit = np.argwhere(~finite)[0]
            if not block.start and not finite.any() and np.isnan(y).all():
                message = "y contains NaN in row 0, and in every other row and unit."
                raise MissingResponsesError(message)
            kind = "NaN" if np.isnan(y[block][row, *unit]) else "infinity"
            raise InputError(
                f"y contains {kind} in row {block.start + row}. Remove or impute that "
                "stimulus or unit, or mask its pairs in a DistanceMatrix."
            )
    return y


def _has_dominant_units(y: np.ndarray) -> bool:
    """Whether five of many units hold most of the variance, and dwarf the others."""
    if y.shape[1] <= _FEW_UNITS:
        return False
    for step in len(y) // 64 + 1, 1:  # a few rows mostly decide
        rows = y[::step]
        parts = blocks(y.shape[1], len(rows))
        variances = np.concatenate([rows[:, p].var(axis=0, dtype=float) for p in parts])
        rest, top = np.split(np.sort(variances[variances > 0]), [-5])
        if len(rest) + len(top) <= _FEW_UNITS:
            return False
        if top.sum() <= rest.sum() or top.mean() <= 10 * rest.mean():
            return False
    # Principal components come in order, and turn the responses without changing them.
    return bool((np.diff(variances[:_FEW_UNITS]) > 0).any())


def _holds_distances(y: np.ndarray) -> bool:
    if y.shape[1] < len(y):
        return False
    first = y[:32].astype(float)
    # A splitter leaves the rows of a fold, whose zeros still show their columns.
    is_square = y.shape[1] == len(y)
    columns = np.arange(len(first)) if is_square else abs(first).argmin(axis=1)
    corner = first[:, columns]
    tolerance = 1e-5 * abs(corner).max()
    return bool(
        len(set(columns)) == len(first)
        and abs(corner.diagonal()).max() < tolerance
        and abs(corner - corner.T).max() < tolerance
    )
