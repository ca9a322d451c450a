"""The models of one y, on all stimuli and on each fold, from either of two producers.

A plain MLEM is solved on sums that its folds share. Anything else, such as a search,
is cloned and fitted on each training set.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed

from .._checks import held_warnings
from .._inputs.groups import Groups
from .._inputs.responses import Responses
from .._inputs.tables import take
from .._pairs.blocks import share_cores
from .._pairs.pairs import Pairs
from ..exceptions import InputError
from .encoding import check_usable
from .fit import Fit
from .folds import Splits
from .problem import Problem
from .samples import Sample, make_samples
from .settings import Settings
from .shells import fit_of, settings_of, with_fit
from .stimuli import Stimuli
from .wrappers import fit_clone, unwrap


@dataclass(frozen=True)
class Fold:
    """A model, the pairs that it was trained on, and pairs that it has not seen."""

    beta: np.ndarray
    alpha: float
    train: Sample
    test: Sample


class Models(Protocol):
    """What every analysis may ask of one y, whatever the estimator."""

    settings: Settings
    stimuli: Stimuli

    @property
    def pairs(self) -> Pairs:
        """The pairs of all stimuli."""

    @property
    def beta(self) -> np.ndarray:
        """The coefficients on all stimuli."""

    def folds(self, both: bool = False) -> Iterator[Fold]:
        """The model of each fold. With `both`, its samples have centred moments too."""

    def estimator(self) -> BaseEstimator:
        """The user's estimator, fitted on all stimuli."""


@dataclass
class SharedModels:
    """Models that are solved on the moments of each fold."""

    template: BaseEstimator  # in a pipeline, all but the MLEM is fitted already
    settings: Settings
    stimuli: Stimuli
    splits: Splits
    y: Responses

    @cached_property
    def problem(self) -> Problem:
        return Problem(self.settings, self.stimuli, self.y)

    @property
    def pairs(self) -> Pairs:
        return self.problem.pairs

    @property
    def beta(self) -> np.ndarray:
        return self.problem.solution[0]

    def folds(self, both: bool = False) -> Iterator[Fold]:
        problem = self.problem
        for train, test in problem.samples(problem.rows, self.splits, both):
            alpha, _ = problem.choose_alpha(train.rows)
            yield Fold(
                problem.solve(train.moments, train.rows, alpha), alpha, train, test
            )

    def estimator(self) -> BaseEstimator:
        fit, table = self.problem.fit(), self.stimuli.table
        if not isinstance(self.template, Pipeline):
            return with_fit(clone(self.template), fit, table)
        *steps, (name, mlem) = self.template.steps
        pipeline = copy.copy(self.template)
        pipeline.steps = [*steps, (name, with_fit(clone(mlem), fit, table))]
        return pipeline


class ClonedModels:
    """Models that scikit-learn fits, one clone for each training set."""

    def __init__(
        self,
        template: BaseEstimator,
        X: ArrayLike,
        groups: Groups,
        splits: Splits,
        n_jobs: int | None,
        y: Responses,
    ) -> None:
        self._template, self._splits, self._n_jobs = template, splits, n_jobs
        self._X, self._y, self._groups = X, y, groups
        # First, so that errors count rows as the user does, and warnings come once.
        self._estimator = fit_clone(template, X, y.data, groups.names)
        mlem, X = unwrap(self._estimator, X)
        fit, table = fit_of(mlem, X)
        self.settings, self.beta = settings_of(mlem), fit.beta
        self.pairs = fit.pairs(table, y, groups.codes, mlem.n_jobs)
        self.stimuli = Stimuli(table, groups, fit.features, self.pairs.design)

    def estimator(self) -> BaseEstimator:
        return self._estimator

    def folds(self, both: bool = False) -> Iterator[Fold]:
        if self._n_jobs is None:
            return (self._fold(k, both) for k in range(len(self._splits)))
        with share_cores(self._n_jobs):
            tasks = (delayed(self._fold)(k, both) for k in range(len(self._splits)))
            return iter(Parallel(self._n_jobs, prefer="threads")(tasks))

    def _fold(self, k: int, both: bool) -> Fold:
        rows, test_rows = self._splits[k]
        with held_warnings():
            X, y = take(self._X, rows), self._y.take(rows).data
            estimator = fit_clone(self._template, X, y, self._groups.take(rows).names)
            fit, train = self._sample(estimator, rows, k, both, held_out=False)
            _, test = self._sample(estimator, test_rows, k, both, held_out=True)
        test = test.around(train) if self._splits.pooled else test
        return Fold(fit.beta, fit.alpha, train, test)

    def _sample(
        self,
        estimator: BaseEstimator,
        rows: np.ndarray,
        k: int,
        both: bool,
        held_out: bool,
    ) -> tuple[Fit, Sample]:
        mlem, X = unwrap(estimator, take(self._X, rows))
        fit, table = fit_of(mlem, X)
        if (names := fit.features.columns.names) != self.stimuli.names:
            raise InputError(
                f"In fold {k} the MLEM gets the features {names}, but on all stimuli "
                f"it gets {self.stimuli.names}. Importances need the same features in "
                "every fold."
            )
        groups = self._groups.take(rows).codes
        pairs = fit.pairs(table, self._y.take(rows), groups, mlem.n_jobs)
        rows = pairs.design.stimuli
        moments = pairs.moments(rows) if held_out else pairs.fitting_moments(rows)
        check_usable(moments.n_pairs, f"Test fold {k}")
        return fit, make_samples(pairs, [rows], [moments], fit.stimulus_effects, both)[
            0
        ]
