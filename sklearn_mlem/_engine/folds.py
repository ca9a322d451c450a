"""Folds of stimuli: shuffled by default, and whole groups where there are some."""

from collections.abc import Iterable
from numbers import Integral
from typing import TypeAlias

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator, GroupKFold, KFold, check_cv
from sklearn.utils import check_random_state

from .._checks import check_count, is_integer
from .._inputs.groups import Groups
from .._inputs.tables import MIN_STIMULI
from .._pairs.pairs import Split
from ..exceptions import InputError

RandomState = int | np.random.RandomState | None
CV: TypeAlias = int | BaseCrossValidator | Iterable[Split] | None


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


def make_splits(cv: CV, table: pd.DataFrame, groups: Groups, seed: int) -> list[Split]:
    """The training and test rows of each fold.

    A splitter is used as given, and sees the `groups` as the user gave them.
    """
    rows, codes = np.arange(len(table)), groups.codes
    if cv is None or is_integer(cv):
        splits = _shuffled(cv, len(rows), codes, seed).split(rows, groups=codes)
    elif "Stratified" in type(cv).__name__:
        raise InputError(
            f"{type(cv).__name__} needs classes, and responses have none. To stratify "
            "by a feature, pass cv=list(splitter.split(X, X[feature]))."
        )
    else:
        splits = check_cv(cv).split(table, groups=groups.names)
    splits = list(splits)
    try:
        result = [(rows[train], rows[test]) for train, test in splits]
    except IndexError as error:
        raise InputError(
            f"The splits in cv are not rows of these {len(rows)} stimuli ({error}). A "
            "list of splits fits only the table that it was made for, so give an "
            "estimator that is fitted on folds a number of folds or a splitter.",
            parameter="cv",
        ) from None
    if not result:
        raise InputError(
            "cv gave no fold. A generator of splits can be used only once."
        )
    for k, (train, test) in enumerate(result):
        if len(train) < MIN_STIMULI or len(test) < 2:
            raise InputError(
                f"Fold {k} has {len(train)} training and {len(test)} test stimuli, but "
                f"needs {MIN_STIMULI} to fit and 2 for a usable pair. Use fewer folds.",
                parameter="cv",
            )
        if codes is not None and np.ptp(codes[test]) == 0:
            raise InputError(
                f"Test fold {k} holds a single group, and pairs inside a group are not "
                "scored. Put at least 2 groups in each test fold, as cv=None does.",
                parameter="cv",
            )
    return result


def split_again(
    cv: CV, table: pd.DataFrame, groups: Groups, rows: np.ndarray, seed: int, who: str
) -> list[Split]:
    """Folds inside the `rows` of a table. An error says `who` needs them."""
    try:
        splits = make_splits(cv, table.iloc[rows], groups.take(rows), seed)
    except ValueError as error:
        if len(rows) == len(table):
            raise
        raise InputError(f"{who} {error}", parameter="cv") from error
    return [(rows[train], rows[test]) for train, test in splits]


def _shuffled(
    cv: int | None, n_stimuli: int, groups: np.ndarray | None, seed: int
) -> KFold:
    n_groups = n_stimuli if groups is None else len(np.unique(groups))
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
            f"cv={cv} folds cannot be filled with {size}. Use fewer folds.",
            parameter="cv",
        )
    splitter = KFold if groups is None else GroupKFold
    return splitter(int(cv), shuffle=True, random_state=seed)
