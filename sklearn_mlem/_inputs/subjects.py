"""Several systems that answer to the same stimuli: subjects, or two sides."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..exceptions import InputError
from .labels import Labels, check_order
from .layers import Layers, LayersLike, name_layers, split_layers
from .responses import Responses, is_matrix
from .tables import as_numpy, as_table

SubjectsLike = ArrayLike | Sequence[LayersLike] | Mapping[Any, LayersLike]
# One value for all subjects, or a list or mapping with one for each.
BySubject = ArrayLike | Sequence[ArrayLike] | Mapping[Any, ArrayLike]
Axes = int | tuple[int, int]


class Subjects(Mapping[Hashable, dict[Hashable, Responses]]):
    """For each layer, the y of each subject, which is read only when it is needed."""

    def __init__(
        self, subjects: SubjectsLike, axis: int, labels: ArrayLike | None
    ) -> None:
        if is_matrix(subjects):
            subjects = split_layers(cast(LayersLike, subjects))
        if not isinstance(subjects, Mapping):
            subjects = as_numpy(subjects)
            if not isinstance(subjects, list | tuple | np.ndarray):
                raise TypeError(
                    "subjects must be a list or a mapping, with the responses of each "
                    f"subject; got {type(subjects).__name__}."
                )
            subjects = dict(enumerate(subjects))
        if len(subjects) < 2:
            raise InputError(f"It takes at least 2 subjects; got {len(subjects)}.")
        self._layers = {name: Layers(y, axis) for name, y in subjects.items()}
        self.names: list[Hashable] = list(subjects)
        keys = self._layers[self.names[0]]
        for name, own in self._layers.items():
            if odd := [k for k in (*keys, *own) if k not in keys or k not in own]:
                raise InputError(
                    f"Subjects must have the same layers, but only one of the subjects "
                    f"{self.names[0]!r} and {name!r} has the layer {odd[0]!r}."
                )
        self._keys = dict(zip(name_layers(keys, labels), keys, strict=True))
        # Each subject's layers are checked against those of all the others.
        guesses: dict[bool, str] = {}
        for name, own in self._layers.items():
            own.guesses, own.whose = guesses, f"subject {name!r} in "

    def __getitem__(self, label: Hashable) -> dict[Hashable, Responses]:
        return {name: own[self._keys[label]] for name, own in self._layers.items()}

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def of(self, name: Hashable) -> Layers:
        """The layers of one subject."""
        return self._layers[name].relabelled(self._keys)

    def own(
        self, given: Any, parameter: str, n_axes: int
    ) -> dict[Hashable, Any] | None:
        """Each subject's own value, which has `n_axes`; None if all share one."""
        if isinstance(given, Mapping):
            if odd := [
                k
                for k in (*self.names, *given)
                if k not in given or k not in self.names
            ]:
                raise InputError(
                    f"{parameter} and subjects must have the same keys, one for each "
                    f"subject, but only one of them has {odd[0]!r}.",
                    parameter=parameter,
                )
            return {name: given[name] for name in self.names}
        if not isinstance(given, list | tuple) or not given:
            return None
        if not any(np.ndim(as_numpy(item)) == n_axes for item in given[:2]):
            return None
        if len(given) != len(self.names):
            raise InputError(
                f"{parameter} is a list of {len(given)}, but there are "
                f"{len(self.names)} subjects. Give one for each, or one for all.",
                parameter=parameter,
            )
        return dict(zip(self.names, given, strict=True))


def same_columns(tables: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """The subjects' own tables, with their columns in the order of the first."""
    result, first = dict(tables), next(iter(tables))
    columns = as_table(tables[first]).columns
    for name, given in tables.items():
        table = as_table(given)
        if odd := columns.symmetric_difference(table.columns, sort=False).tolist():
            raise InputError(
                f"Subjects must have the same features, but only one of the subjects "
                f"{first!r} and {name!r} has the column {odd[0]!r}.",
                parameter="features",
            )
        if not table.columns.equals(columns):
            result[name] = table[columns]
    return result


def check_same_stimuli(subjects: Mapping[Hashable, Responses], remedy: str) -> None:
    """Refuse subjects whose rows cannot be the same stimuli in the same order."""
    first = next(iter(subjects))
    known: list[Labels] = []
    for name, y in subjects.items():
        if len(y) != len(subjects[first]):
            raise InputError(
                f"Subjects must have the same stimuli, but subject {first!r} has "
                f"{len(subjects[first])} and subject {name!r} has {len(y)}. {remedy}"
            )
        if not known:
            known, labelled = y.labels(), name
        for theirs, ours in zip(known, y.labels(), strict=False):
            whose = f"subject {name!r}", f"subject {labelled!r}"
            check_order(theirs.own, ours.own, ours.own, *whose)


def check_same_trials(subjects: Mapping[Hashable, Responses], remedy: str) -> None:
    """Refuse subjects whose metadata show other conditions in the same rows."""
    described = ((name, y.metadata()) for name, y in subjects.items())
    tables = [(name, table) for name, table in described if table.shape[1]]
    for (first, ours), (name, theirs) in product(tables[:1], tables[1:]):
        shared = ours.select_dtypes(exclude=["floating", "datetime"]).columns
        both = {
            column: [table[column].to_numpy().astype(str) for table in (ours, theirs)]
            for column in shared.intersection(theirs.columns)
            if _may_name_conditions(ours[column], theirs[column])
        }
        # The finest column names the condition. Others, such as the subject's answer,
        # may differ although the stimuli are the same.
        finest = max((len(set(a)) for a, _ in both.values()), default=0)
        for column, (a, b) in both.items():
            if len(set(a)) == finest and (wrong := np.flatnonzero(a != b)).size:
                raise InputError(
                    f"The subjects {first!r} and {name!r} have {column!r} in other "
                    f"orders: row {wrong[0]} is {a[wrong[0]]} in one and {b[wrong[0]]} "
                    f"in the other. {remedy} If the stimuli are in one order all the "
                    "same, drop that column."
                )


def _may_name_conditions(a: pd.Series, b: pd.Series) -> bool:
    """Whether two subjects' columns hold the same names, and do not just count."""
    codes, names = pd.factorize(np.concatenate([a, b]).astype(str))
    ours, theirs = np.split(codes, [len(a)])
    if np.array_equal(ours, theirs):
        return bool((np.diff(ours) < 0).any())  # trials and runs only ever go up
    # Whole numbers, such as reaction times, overlap in part without naming anything.
    needed = 0.9 if pd.api.types.is_numeric_dtype(a) else 0.3
    return len(np.intersect1d(ours, theirs)) >= needed * len(names)


def align_stimuli(subjects: Sequence[Responses]) -> list[np.ndarray] | None:
    """Where each subject's stimuli are among all, if labels must and can tell that."""
    if not all(labels := [y.labels() for y in subjects]):
        return None
    own = [found[0].own.to_flat_index() for found in labels]
    matrices = [is_matrix(y.data) for y in subjects]
    # The numbers of rows or of epochs may count trials, and name no stimulus.
    texts = all(pd.api.types.infer_dtype(index) == "string" for index in own)
    named = all(matrices) or (texts and not any(matrices))
    if not named or not all(index.is_unique for index in own):
        return None
    union = own[0].append(own[1:]).unique()
    if len(union) == sum(map(len, own)) or all(map(union.equals, own)):
        return None
    return [union.get_indexer(index) for index in own]


def two_axes(axis: Axes) -> tuple[int, int]:
    """The axis of the layers in a, and in b."""
    if not isinstance(axis, tuple | list):
        return axis, axis
    if len(axis) != 2:
        message = f"axis must be one axis, or one for a and one for b; got {axis!r}."
        raise InputError(message, parameter="axis")
    return axis[0], axis[1]


def check_sides(a: Responses, b: Responses) -> None:
    """Refuse two sides whose numbers of rows, or whose labels, disagree."""
    if len(a) != len(b):
        raise InputError(
            f"a has {len(a)} stimuli and b has {len(b)}. A comparison needs the "
            "responses to the same stimuli, in the same order. If the first axis of an "
            "array is not the stimuli, set axis."
        )
    ours, theirs = ([labels.own for labels in y.labels()] for y in (a, b))
    if any(i.equals(j) for i, j in product(_names(ours), _names(theirs))):
        return
    for i, j in product(ours, theirs):
        check_order(i, j, j, "b", "a")
    for i, j in product(_names(ours), _names(theirs)):
        first, second = i.tolist(), j.tolist()
        row = next((k for k, name in enumerate(first) if name != second[k]), None)
        if row is not None:
            raise InputError(
                f"a and b are labelled as different stimuli: row {row} is "
                f"{first[row]!r} in a and {second[row]!r} in b. Keep the stimuli that "
                "both have or, to pair the rows by position, drop one side's labels."
            )


def _names(indexes: list[pd.Index]) -> list[pd.Index]:
    """The indexes that do more than count the rows."""
    return [index for index in indexes if not index.equals(pd.RangeIndex(len(index)))]
