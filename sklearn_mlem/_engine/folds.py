"""Folds of stimuli: shuffled by default, and whole groups where there are some."""

from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator, GroupKFold, KFold, check_cv
from sklearn.utils import check_random_state

from .._checks import check_count, check_option, is_integer, warn
from .._inputs.tables import MIN_STIMULI, Groups
from .._pairs.pairs import Split
from ..exceptions import InputError

RandomState = int | np.random.RandomState | None
CV: TypeAlias = int | str | BaseCrossValidator | Iterable[Split] | None

N_REPEATS = 20
# The variance of fewer stimuli is mostly noise, and so is every ratio to it.
MIN_STEADY_STIMULI = 10


class Splits(list[Split]):
    """The training and test rows of each fold. Pooled folds come in rounds."""

    def __init__(self, splits: Iterable[Split], pooled: bool = False) -> None:
        super().__init__(splits)
        self.pooled = pooled

    def rounds(self) -> list[list[Split]]:
        """The folds of each round."""
        size = len(self) // N_REPEATS if self.pooled else len(self)
        return [self[k : k + size] for k in range(0, len(self), size)]

    def gather(self, ratios: ArrayLike, totals: ArrayLike) -> np.ndarray:
        """The `ratios` of each fold, with the folds moved to the last axis.

        Pooled folds give a value for each round instead, whose mean is the sum of all
        numerators over the sum of all denominators, the `totals`.
        """
        ratios, totals = (np.moveaxis(np.array(a), 0, -1) for a in (ratios, totals))
        if not self.pooled:
            return ratios
        total = np.nansum(totals, axis=-1, keepdims=True) / N_REPEATS
        sums = (ratios * totals).reshape(*ratios.shape[:-1], N_REPEATS, -1)
        return np.nansum(sums, axis=-1) / np.where(total > 0, total, np.nan)

    def warn_if_small(self) -> None:
        """Warn of test folds whose scores depend on the seed."""
        if not self.pooled and min(len(test) for _, test in self) < MIN_STEADY_STIMULI:
            warn(
                f"A test fold holds under {MIN_STEADY_STIMULI} stimuli, so its R² and "
                "importances are mostly noise, or NaN. Use cv='pooled', which adds up "
                "many folds before it divides.",
                "cv",
            )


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


def make_splits(
    cv: CV, table: pd.DataFrame, groups: Groups, seed: int, effects: bool = False
) -> Splits:
    """The training and test rows of each fold.

    A splitter is used as given, and sees the `groups` as the user gave them. With
    stimulus `effects`, a test fold must be large enough to be centred by itself.
    """
    rows, codes = np.arange(len(table)), groups.codes
    splits: Iterable[Split]
    smallest = MIN_STIMULI if effects else 2
    if isinstance(cv, str):
        check_option("cv", cv, ("pooled",))
        splits = _pooled(len(rows), codes, smallest, seed)
    elif cv is None or is_integer(cv):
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
        if len(train) < MIN_STIMULI or len(test) < smallest:
            use = "to remove stimulus effects" if effects else "for a usable pair"
            raise InputError(
                f"Fold {k} has {len(train)} training and {len(test)} test stimuli, but "
                f"needs {MIN_STIMULI} to fit and {smallest} {use}. Use fewer folds.",
                parameter="cv",
            )
        if codes is not None and np.ptp(codes[test]) == 0:
            raise InputError(
                f"Test fold {k} holds a single group, and pairs inside a group are not "
                "scored. Put at least 2 groups in each test fold, as cv=None does.",
                parameter="cv",
            )
    return Splits(result, isinstance(cv, str))


def split_again(
    cv: CV,
    table: pd.DataFrame,
    groups: Groups,
    rows: np.ndarray,
    seed: int,
    effects: bool,
) -> Splits:
    """Folds inside the `rows` of a table. MLEMRegressorCV chooses alpha on them."""
    try:
        splits = make_splits(cv, table.iloc[rows], groups.take(rows), seed, effects)
    except ValueError as error:
        if len(rows) == len(table):
            raise
        message = f"MLEMRegressorCV cannot split a training fold again. {error}"
        raise InputError(message, parameter="cv") from error
    return Splits(((rows[train], rows[test]) for train, test in splits), splits.pooled)


def _pooled(
    n_stimuli: int, groups: np.ndarray | None, smallest: int, seed: int
) -> Iterator[Split]:
    """Rounds of up to five shuffled folds, each of two groups or more."""
    rows = np.arange(n_stimuli)
    levels, codes = np.unique_inverse(rows if groups is None else groups)
    # Even the smallest groups must fill a test fold.
    filling = np.searchsorted(np.sort(np.bincount(codes)).cumsum(), smallest) + 1
    n_folds = min(5, len(levels) // max(2, int(filling)))
    if n_folds < 2 or n_stimuli < MIN_STIMULI + smallest:
        grouped = groups is not None
        raise InputError(
            f"cv='pooled' needs at least {MIN_STIMULI + smallest} stimuli"
            + " in 4 groups" * grouped
            + f"; got n_samples={n_stimuli} stimuli"
            + f" in {len(levels)} groups" * grouped
            + ".",
            parameter="cv",
        )
    rng = np.random.default_rng(seed)
    for _ in range(N_REPEATS):
        folds = rng.permutation(len(levels))[codes] % n_folds
        yield from ((rows[folds != k], rows[folds == k]) for k in range(n_folds))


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


def over_folds(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation over the last axis, without the NaN folds."""
    scored = ~np.isnan(values)
    count = np.where(scored.any(axis=-1), scored.sum(axis=-1), np.nan)
    mean = np.nansum(values, axis=-1) / count
    return mean, np.sqrt(np.nansum((values - mean[..., None]) ** 2, axis=-1) / count)
