"""Which features and layers of a table a figure shows."""

from typing import Any

import numpy as np
import pandas as pd

from .._checks import check_count
from ..exceptions import InputError


def choose(name: str, wanted: Any, known: list[Any]) -> list[Any]:
    """What the user asked for, which must be among the `known`. None is all."""
    if wanted is None:
        return known
    if isinstance(wanted, str) or not np.iterable(wanted):
        wanted = [wanted]
    wanted = list(dict.fromkeys(wanted))
    if not wanted or any(item not in known for item in wanted):
        raise InputError(f"{name} must be among {known}; got {wanted}.")
    return wanted


def choose_features(peaks: pd.Series, features: Any, top: int | None) -> list[Any]:
    """The features asked for, or else the `top` ones by their peak."""
    if features is not None:
        return choose("features", features, peaks.index.tolist())
    if top is not None:
        check_count("top", top)
    return peaks.sort_values(ascending=False, kind="stable").index[:top].tolist()


def by_layer(table: pd.DataFrame) -> dict[Any, pd.DataFrame]:
    """The rows of each layer, in order of appearance."""
    return dict(iter(table.groupby("layer", sort=False, observed=True)))
