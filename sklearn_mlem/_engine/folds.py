"""Folds of stimuli: shuffled by default, and whole groups where there are some."""

import math
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator, GroupKFold, KFold, check_cv
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import get_routing_for_object

from .._checks import check_count, check_option, is_integer, warn
from .._inputs.tables import MIN_STIMULI, Groups
from .._pairs.design import Feature, share_between, values_of
from .._pairs.pairs import Split
from ..exceptions import InputError

RandomState = int | np.random.RandomState | None
CV: TypeAlias = int | str | BaseCrossValidator | Iterable[Split] | None

MAX_ROUNDS = 20
# The default folds are repeated until about this many stimuli have been held out.
N_HELD_OUT = 180
# A fold that is centred by itself needs two stimuli of a level, which takes this many.
MIN_MARKED = 6


class Splits(list[Split]):
    """The training and test rows of each fold, in rounds that divide the stimuli."""

    def __init__(
        self,
        splits: Iterable[Split],
        n_rounds: int = 1,
        by_round: bool = False,
        once: bool = False,
    ) -> None:
        super().__init__(splits)
        self.n_rounds, self.by_round = n_rounds, by_round
        self.once = once  # whether stimulus effects are removed once, on all stimuli

    def rounds(self) -> list[list[Split]]:
        """The folds of each round."""
        size = len(self) // self.n_rounds
        return [self[k : k + size] for k in range(0, len(self), size)]

    def within(self, rows: np.ndarray) -> "Splits":
        """These folds of some `rows`, as folds of the whole table."""
        splits = ((rows[train], rows[test]) for train, test in self)
        return Splits(splits, self.n_rounds, self.by_round, self.once)

    def gather(self, ratios: ArrayLike, totals: ArrayLike) -> np.ndarray:
        """A value for each fold, or each round, on the last axis.

        Each fold's ratio is weighed by its denominator, the total. So their mean is the
        sum of the numerators over that of the totals, which no small one blows up.
        """
        ratios, totals = (np.moveaxis(np.array(a), 0, -1) for a in (ratios, totals))
        values = ratios * (totals / over_folds(totals)[0][..., None])
        if not self.by_round:
            return values
        n_scored = np.sum(~np.isnan(totals), axis=-1, keepdims=True)
        sums = np.nansum(values.reshape(*values.shape[:-1], self.n_rounds, -1), axis=-1)
        return sums * self.n_rounds / np.where(n_scored, n_scored, np.nan)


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
    cv: CV,
    table: pd.DataFrame,
    groups: Groups,
    seed: int,
    features: Sequence[Feature] = (),
) -> Splits:
    """The training and test rows of each fold.

    A splitter is used as given, and sees the `groups` as the user gave them.
    """
    rows, codes, n_rounds = np.arange(len(table)), groups.codes, 1
    splits: Iterable[Split]
    if isinstance(cv, str):
        check_option("cv", cv, ("pooled",))
    if isinstance(cv, str) or cv is None:
        n_rounds = min(MAX_ROUNDS, math.ceil(N_HELD_OUT / len(rows)))
        n_rounds = MAX_ROUNDS if cv else n_rounds
        splits = _repeated(len(rows), codes, n_rounds, seed)
    elif is_integer(cv):
        splits = _shuffled(cv, len(rows), codes, seed).split(rows, groups=codes)
    elif "Stratified" in type(cv).__name__:
        raise InputError(
            f"{type(cv).__name__} needs classes, and responses have none. To stratify "
            "by a feature, pass cv=list(splitter.split(X, X[feature]))."
        )
    else:
        splitter, names = check_cv(cv), groups.names
        if names is None and get_routing_for_object(cv).consumes("split", ["groups"]):
            names = codes  # those of any copies
        splits = splitter.split(table, groups=names)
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
    if groups.names is None and codes is not None:
        _warn_of_divided_copies(result, codes)
    once = _too_thin([test for _, test in result], codes, features)
    return Splits(result, n_rounds, isinstance(cv, str), once)


def _warn_of_divided_copies(splits: Sequence[Split], copies: np.ndarray) -> None:
    for k, (train, test) in enumerate(splits):
        unseen = np.setdiff1d(test, train)
        if (leaks := unseen[np.isin(copies[unseen], copies[train])]).size:
            warn(
                f"Test fold {k} of cv holds row {leaks[0]}, a copy of a stimulus in "
                "its training set, which inflates the held-out scores. Leave cv at "
                "None, or use GroupKFold: both keep copies together.",
                "cv",
            )
            return


def _too_thin(
    tests: Sequence[np.ndarray], groups: np.ndarray | None, features: Sequence[Feature]
) -> bool:
    """Whether test folds that lost their own stimulus effects would lose a feature."""
    if min(map(len, tests)) < MIN_STIMULI:
        return True
    fewest = min(len(t if groups is None else np.unique(groups[t])) for t in tests)
    for feature in features:
        cases = np.flatnonzero(feature.present)
        between = 0 if groups is None else share_between(feature, groups)
        # Two groups' own effects absorb all that the feature does between them.
        if between > 0.5 and fewest < MIN_STIMULI:
            return True
        if groups is not None and between > 1 - 1e-9:  # a group is then as one stimulus
            cases = cases[np.unique(groups[cases], return_index=True)[1]]
        counts = np.unique_counts(values_of(feature)[cases]).counts
        if len(counts) == 2 and 1 < counts.min() < MIN_MARKED:
            return True
    return False


def split_again(
    cv: CV,
    table: pd.DataFrame,
    groups: Groups,
    rows: np.ndarray,
    seed: int,
    features: Sequence[Feature],
) -> Splits:
    """Folds inside the `rows` of a table. MLEMRegressorCV chooses alpha on them."""
    try:
        splits = make_splits(cv, table.iloc[rows], groups.take(rows), seed)
    except ValueError as error:
        if len(rows) == len(table):
            raise
        message = f"MLEMRegressorCV cannot split a training fold again. {error}"
        raise InputError(message, parameter="cv") from error
    splits = splits.within(rows)
    splits.once = _too_thin([test for _, test in splits], groups.codes, features)
    return splits


def _repeated(
    n_stimuli: int, groups: np.ndarray | None, n_rounds: int, seed: int
) -> Iterator[Split]:
    """Rounds of up to five shuffled folds, each of two groups or more."""
    n_groups = n_stimuli if groups is None else len(np.unique(groups))
    # Under eight stimuli, only folds of two leave enough to train on.
    size = MIN_STIMULI if n_stimuli >= 2 * MIN_STIMULI else 2
    n_folds = min(5, n_stimuli // size, n_groups // 2)
    if n_folds < 2 or n_stimuli < MIN_STIMULI + 2:
        grouped = groups is not None
        raise InputError(
            f"Cross-validation needs at least {MIN_STIMULI + 2} stimuli"
            + " in 4 groups" * grouped
            + f"; got n_samples={n_stimuli} stimuli"
            + f" in {n_groups} groups" * grouped
            + ".",
            parameter="cv",
        )
    state = np.random.RandomState(seed)
    splitter = _shuffled(n_folds, n_stimuli, groups, state)
    for _ in range(n_rounds):  # each goes on drawing from the same state
        yield from splitter.split(np.arange(n_stimuli), groups=groups)


def _shuffled(
    cv: int, n_stimuli: int, groups: np.ndarray | None, seed: RandomState
) -> KFold:
    n_groups = n_stimuli if groups is None else len(np.unique(groups))
    size = f"n_samples={n_stimuli} stimuli"
    if groups is not None:
        size += f" in {n_groups} groups"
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
