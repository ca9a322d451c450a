"""Which features and layers of a table a figure shows."""

from collections.abc import Hashable, Iterable

import pandas as pd

from .._checks import check_count
from ..exceptions import InputError


def choose(name: str, wanted: object, known: list[Hashable]) -> list[Hashable]:
    """What the user asked for, which must be among the `known`. None is all."""
    if wanted is None:
        return known
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        wanted = [wanted]
    items = list(dict.fromkeys(wanted))
    if not items or any(item not in known for item in items):
        raise InputError(f"{name} must be among {known}; got {items}.", parameter=name)
    return items


def choose_features(
    peaks: pd.Series, features: object, top: int | None
) -> list[Hashable]:
    """The features asked for, or else the `top` ones by their peak."""
    if features is not None:
        return choose("features", features, peaks.index.tolist())
    if top is not None:
        check_count("top", top)
    return peaks.sort_values(ascending=False, kind="stable").index[:top].tolist()


def by_layer(table: pd.DataFrame) -> dict[Hashable, pd.DataFrame]:
    """The rows of each layer, in order of appearance."""
    return dict(iter(table.groupby("layer", sort=False, observed=True)))
