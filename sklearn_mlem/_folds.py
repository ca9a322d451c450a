"""Folds of stimuli: shuffled by default, and whole groups where there are some."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold, check_cv
from sklearn.utils import check_random_state

from ._checks import check_count
from ._pairs.pairs import Split
from ._validation import MIN_STIMULI, as_numpy, check_order
from .exceptions import InputError

RandomState = int | np.random.RandomState | None


def draw_seed(random_state: RandomState) -> int:
    """An integer seed. None draws fresh entropy, and leaves NumPy's state alone."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    if isinstance(random_state, Integral):
        check_count("random_state", random_state, 0)
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))


def encode_groups(groups: Any, index: pd.Index) -> np.ndarray | None:
    """An integer for the group of each stimulus, in the order of the groups' names."""
    if groups is None:
        return None
    values = np.asarray(
        as_numpy(groups), dtype=object if type(groups) is list else None
    )
    if values.shape != (len(index),):
        raise InputError(
            f"groups must have one value for each of the {len(index)} stimuli; got "
            f"shape {values.shape}."
        )
    if isinstance(groups, pd.Series):
        check_order(index, groups.index, groups.index, "groups")
    codes, _ = pd.factorize(values, sort=True)
    if (codes < 0).any():
        raise InputError(f"groups is missing in row {codes.argmin()}. Give it a group.")
    return codes


def make_splits(cv: Any, table: pd.DataFrame, groups: Any, seed: int) -> list[Split]:
    """The training and test rows of each fold.

    A splitter is used as given, and sees the `groups` as the user gave them.
    """
    rows = np.arange(len(table))
    codes = encode_groups(groups, table.index)
    if cv is None or isinstance(cv, Integral):
        splits = _shuffled(cv, len(rows), codes, seed).split(rows, groups=codes)
    elif "Stratified" in type(cv).__name__:
        raise InputError(
            f"{type(cv).__name__} needs classes, and responses have none. To stratify "
            "by a feature, pass cv=list(splitter.split(X, X[feature]))."
        )
    else:
        splits = check_cv(cv).split(table, groups=groups)
    result = [(rows[train], rows[test]) for train, test in splits]
    if not result:
        raise InputError(
            "cv gave no fold. A generator of splits can be used only once."
        )
    for k, (train, test) in enumerate(result):
        if len(train) < MIN_STIMULI or len(test) < 2:
            raise InputError(
                f"Fold {k} has {len(train)} training and {len(test)} test stimuli, but "
                f"needs {MIN_STIMULI} to fit and 2 for a usable pair. Use fewer folds."
            )
        if codes is not None and np.ptp(codes[test]) == 0:
            raise InputError(
                f"Test fold {k} holds a single group, and pairs inside a group are not "
                "scored. Put at least 2 groups in each test fold, as cv=None does."
            )
    return result


def _shuffled(cv: Any, n_stimuli: int, groups: np.ndarray | None, seed: int) -> Any:
    n_groups = n_stimuli if groups is None else groups.max() + 1
    size = f"n_samples={n_stimuli} stimuli"
    if groups is not None:
        size += f" in {n_groups} groups"
    if cv is None:
        cv = min(5, n_stimuli // MIN_STIMULI, n_groups // 2)
        if cv < 2:
            needed = f"{2 * MIN_STIMULI} stimuli" + " in 4 groups" * (
                groups is not None
            )
            raise InputError(f"Cross-validation needs at least {needed}; got {size}.")
    check_count("cv", cv, 2)
    if cv > n_groups:
        raise InputError(
            f"cv={cv} folds cannot be filled with {size}. Use fewer folds."
        )
    splitter = KFold if groups is None else GroupKFold
    return splitter(int(cv), shuffle=True, random_state=seed)
