"""The folds and all other work on X, and the models that a y then gets on them.

A plain MLEM is solved on sums that its folds share. Anything else, such as a search,
is cloned and fitted on each training set.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed

from .._checks import held_warnings
from .._inputs.repeats import check_repeats
from .._inputs.responses import Responses
from .._inputs.tables import Groups, as_groups, as_table, take
from .._pairs.blocks import share_cores
from .._pairs.design import Design
from .._pairs.moments import Moments
from .._pairs.pairs import Pairs
from .._pairs.stacks import Spheres
from ..exceptions import InputError
from .encoding import Settings, Stimuli, check_usable, learn_stimuli
from .fit import Fit, Fold, Problem, Sample, make_samples, whole_moments
from .folds import CV, RandomState, Splits, draw_seed, make_splits
from .wrappers import (
    final_settings,
    fit_clone,
    fit_of,
    seeded,
    settings_of,
    shared_steps,
    unwrap,
    with_fit,
)


class Models(Protocol):
    """What the evaluator asks of one y, or of several that are solved together."""

    settings: Settings
    stimuli: Stimuli

    @property
    def design(self) -> Design:
        """The terms, on the pairs that these responses have."""

    @property
    def whole(self) -> Moments:
        """The moments of all pairs, as the model sees them."""

    @property
    def beta(self) -> np.ndarray:
        """The coefficients on all stimuli."""

    def folds(self) -> Iterator[Fold]:
        """The model of each fold."""

    def each(self) -> Iterable[Pairs]:
        """The pairs of each y, for what cannot be done together."""

    def flipped(self) -> Iterable[Pairs | Spheres]:
        """The responses, in the parts that a sign-flip test takes at once."""


class OneLayer:
    """The models of a single y, whatever the estimator."""

    settings: Settings
    stimuli: Stimuli
    pairs: Pairs

    @property
    def design(self) -> Design:
        return self.pairs.design

    @property
    def whole(self) -> Moments:
        return whole_moments(self.pairs, self.settings.stimulus_effects)

    def each(self) -> list[Pairs]:
        return [self.pairs]

    flipped = each


class SharedModels(OneLayer):
    """Models that are solved on the moments of each fold."""

    def __init__(
        self,
        template: BaseEstimator,  # in a pipeline, all but the MLEM is fitted already
        settings: Settings,
        stimuli: Stimuli,
        splits: Splits,
        y: Responses,
    ) -> None:
        self.template, self.settings, self.stimuli = template, settings, stimuli
        self.problem, self._splits = Problem(settings, stimuli, y), splits
        self.pairs = self.problem.pairs

    @property
    def beta(self) -> np.ndarray:
        return self.problem.solution[0]

    def folds(self) -> Iterator[Fold]:
        problem = self.problem
        for train, test in problem.samples(problem.rows, self._splits):
            alpha, _ = problem.choose_alpha(train.rows)
            beta = self.settings.solve(self.design, train.moments, train.rows, alpha)
            yield Fold(beta, train.moments, test.moments, (train, test))

    def estimator(self) -> BaseEstimator:
        fit, table = self.problem.fit(), self.stimuli.table
        if not isinstance(self.template, Pipeline):
            return with_fit(clone(self.template), fit, table)
        *steps, (name, mlem) = self.template.steps
        pipeline = copy.copy(self.template)
        pipeline.steps = [*steps, (name, with_fit(clone(mlem), fit, table))]
        return pipeline


class ClonedModels(OneLayer):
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

    def folds(self) -> Iterator[Fold]:
        if self._n_jobs is None:
            return (self._fold(k) for k in range(len(self._splits)))
        with share_cores(self._n_jobs):
            tasks = (delayed(self._fold)(k) for k in range(len(self._splits)))
            return iter(Parallel(self._n_jobs, prefer="threads")(tasks))

    def _fold(self, k: int) -> Fold:
        rows, test_rows = self._splits[k]
        with held_warnings():
            X, y = take(self._X, rows), self._y.take(rows).data
            estimator = fit_clone(self._template, X, y, self._groups.take(rows).names)
            fit, train = self._sample(estimator, rows, k, held_out=False)
            _, test = self._sample(estimator, test_rows, k, held_out=True)
        return Fold(fit.beta, train.moments, test.moments, (train, test))

    def _sample(
        self,
        estimator: BaseEstimator,
        rows: np.ndarray,
        k: int,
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
        return fit, make_samples(pairs, [rows], [moments], fit.stimulus_effects)[0]


class Plan:
    """An estimator, stimuli and folds, which wait for responses."""

    def __init__(
        self,
        estimator: BaseEstimator | None,
        X: ArrayLike,
        groups: ArrayLike | None = None,
        cv: CV = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.seed = draw_seed(random_state)
        # Without a seed, p-values must still not change from one call to the next.
        self.flip_seed = 0 if random_state is None else self.seed
        final_settings(estimator)  # refuses what ends in no MLEM, before it is cloned
        estimator = seeded(estimator, self.seed)
        self.settings = settings = final_settings(estimator)
        self.table = as_table(X)
        self.groups = as_groups(groups, self.table.index)
        if self.groups.codes is not None and not self.groups.codes.any():
            raise InputError(
                "All stimuli are in a single group, such as one run, and pairs inside "
                "a group take no part. Give several groups, or leave groups out.",
                parameter="groups",
            )
        self.shared: Stimuli | None = None  # the stimuli, if no fold encodes its own
        if (steps := shared_steps(estimator)) is not None:
            for step in steps:
                X = step.fit_transform(X)
            self.shared = learn_stimuli(settings, X, self.groups.names)
        self.splits = make_splits(
            cv, self.table, self.groups, self.seed, settings.stimulus_effects
        )
        self.splits.warn_if_small()

        self._produce: Callable[[Responses], SharedModels | ClonedModels]
        if self.shared is None:
            X = X if hasattr(X, "columns") or isinstance(X, np.ndarray) else self.table
            given = X, self.groups, self.splits, n_jobs
            self._produce = partial(ClonedModels, estimator, *given)
        else:
            settings = replace(settings, n_jobs=settings.n_jobs or n_jobs)
            shared = settings, self.shared, self.splits
            self._produce = partial(SharedModels, estimator, *shared)

    def models(self, y: Responses) -> SharedModels | ClonedModels:
        """The models of these responses."""
        y.check_rows(self.table)
        check_repeats(y.data, self.groups.codes)
        if self.settings.response_transformer is None:
            y.check_varies()  # a search would bury this among its failed fits
        return self._produce(y)
