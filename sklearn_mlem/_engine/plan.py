"""The folds and all other work on X, and the models that a y then gets on them.

A plain MLEM is solved on sums that its folds share. Anything else, such as a search,
is cloned and fitted on each training set.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed

from .._checks import held_warnings
from .._inputs.repeats import check_repeats, groups_or_copies
from .._inputs.responses import Responses
from .._inputs.tables import as_table, take
from .._pairs.blocks import blas_threads, share_cores
from .._pairs.design import Categorical, Design
from .._pairs.moments import Moments
from .._pairs.pairs import Pairs
from .._pairs.routes import closed_form
from .._pairs.stacks import Spheres
from ..exceptions import InputError
from .encoding import Settings, Stimuli, balanced_groups, check_usable, learn_stimuli
from .fit import Fit, Fold, Problem, make_samples, whole_moments
from .folds import CV, RandomState, Splits, draw_seed, make_splits
from .questions import Asked, Questions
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

# The multiplications that one core does in about half a second.
MAX_LIGHT_PRODUCTS = 2e10


class Models(Protocol):
    """What the evaluator asks of one y, or of several that are solved together."""

    settings: Settings
    questions: Questions
    unbiased: bool  # whether the distances are cross-validated
    effects: bool
    is_light: bool  # whether all products are too small to gain from threads

    @property
    def design(self) -> Design:
        """The terms, on the pairs that these responses have."""

    def whole(self, effects: bool) -> Moments:
        """The moments of all pairs."""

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
    questions: Questions
    pairs: Pairs
    unbiased: bool
    effects: bool
    is_light = False

    @property
    def stimuli(self) -> Stimuli:
        return self.questions.stimuli

    @property
    def design(self) -> Design:
        return self.pairs.design

    def whole(self, effects: bool) -> Moments:
        return whole_moments(self.pairs, effects)

    def each(self) -> list[Pairs]:
        return [self.pairs]

    flipped = each


class SharedModels(OneLayer):
    """Models that are solved on the moments of each fold."""

    def __init__(
        self,
        template: BaseEstimator,  # in a pipeline, all but the MLEM is fitted already
        settings: Settings,
        questions: Questions,
        splits: Splits,
        y: Responses,
    ) -> None:
        self.template, self.settings, self.questions = template, settings, questions
        self.problem, self._splits = Problem(settings, self.stimuli, y), splits
        self.pairs, self.effects = self.problem.pairs, self.problem.effects
        self.unbiased, n, width = y.unbiased, len(y), self.pairs.distances.width
        depth = n if closed_form(self.pairs) is None else min(n, width)
        self.is_light = n * width * depth < MAX_LIGHT_PRODUCTS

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
    """Models that scikit-learn fits, one clone for each training set.

    A clone chooses the features' encoding and the penalty. Its weights are then solved
    again, because it knows nothing of the terms that the questions add.
    """

    def __init__(self, plan: "Plan", y: Responses) -> None:
        self._plan, self._y, self.unbiased = plan, y, y.unbiased
        # First, so that errors count rows as the user does, and warnings come once.
        self._estimator = fit_clone(plan.estimator, plan.X, y.data, plan.groups.labels)
        mlem, X = unwrap(self._estimator, plan.X)
        fit, table = fit_of(mlem, X)
        self.settings, self.effects = settings_of(mlem), fit.stimulus_effects
        design = fit.features.design(table, plan.groups.codes)
        stimuli = Stimuli(
            table, plan.groups, fit.features, design, balanced_groups(design)
        )
        self.questions = Questions(stimuli, plan.asked)
        self.pairs = self._pairs(fit, table, mlem.n_jobs)
        whole = self.whole(self.effects)
        self.beta = self.settings.solve(self.design, whole, design.stimuli, fit.alpha)

    def estimator(self) -> BaseEstimator:
        return self._estimator

    def folds(self) -> Iterator[Fold]:
        n_jobs, numbers = self._plan.n_jobs, range(len(self._plan.splits))
        if n_jobs is None:
            return map(self._fold, numbers)
        with share_cores(n_jobs):
            tasks = (delayed(self._fold)(k) for k in numbers)
            return iter(Parallel(n_jobs, prefer="threads")(tasks))

    def _pairs(self, fit: Fit, table: pd.DataFrame, n_jobs: int | None) -> Pairs:
        """The pairs of all stimuli, as a fit sees them."""
        centres = self.stimuli.balanced is not None
        fit = replace(fit, responses=replace(fit.responses, centres=centres))
        groups, added = self._plan.groups.codes, self.questions.added
        return fit.pairs(table, self._y, groups, n_jobs, added)

    def _fold(self, k: int) -> Fold:
        plan, y = self._plan, self._y
        rows, held_out = split = plan.splits[k]
        with held_warnings():
            given = take(plan.X, rows), y.take(rows).data, plan.groups.take(rows).labels
            mlem, X = unwrap(fit_clone(plan.estimator, *given), plan.X)
            fit, table = fit_of(mlem, X)
            if (names := fit.features.columns.names) != self.stimuli.names:
                raise InputError(
                    f"In fold {k} the MLEM gets the features {names}, but on all "
                    f"stimuli it gets {self.stimuli.names}. Importances need the same "
                    "features in every fold."
                )
            pairs, settings = self._pairs(fit, table, mlem.n_jobs), settings_of(mlem)
        moments = pairs.fitting_moments(rows), pairs.moments(held_out)
        check_usable(moments[1].n_pairs, f"Test fold {k}")
        effects = settings.effects(len(y), y.unbiased)
        train, test = make_samples(pairs, split, moments, effects, plan.splits.once)
        beta = settings.solve(pairs.design, train.moments, rows, fit.alpha)
        return Fold(beta, train.moments, test.moments, (train, test))


class Plan:
    """An estimator, stimuli, folds and questions, which wait for responses.

    Without `groups`, any copies among the responses that are `seen` become groups.
    """

    @blas_threads(1)
    def __init__(
        self,
        estimator: BaseEstimator | None,
        X: ArrayLike,
        groups: ArrayLike | None = None,
        cv: CV = None,
        random_state: RandomState = None,
        seen: Mapping[Any, Responses] | None = None,
        asked: Asked | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.seed, self.n_jobs = draw_seed(random_state), n_jobs
        # Without a seed, p-values must still not change from one call to the next.
        self.flip_seed = 0 if random_state is None else self.seed
        final_settings(estimator)  # refuses what ends in no MLEM, before it is cloned
        self.estimator = estimator = seeded(estimator, self.seed)
        settings, self.asked = final_settings(estimator), asked or Asked()
        self.settings = replace(settings, n_jobs=settings.n_jobs or n_jobs)
        self.table = as_table(X)
        self.X = X if hasattr(X, "columns") or isinstance(X, np.ndarray) else self.table
        # The last layer has seen the most of a stimulus, so its copies hold for all.
        last = seen[list(seen)[-1]].data if seen and groups is None else None
        self.groups = groups_or_copies(groups, self.table, last)
        if self.groups.codes is not None and not self.groups.codes.any():
            raise InputError(
                "All stimuli are in a single group, such as one run, and pairs inside "
                "a group take no part. Give several groups, or leave groups out.",
                parameter="groups",
            )
        self.shared: Questions | None = None  # unless each fold encodes its own X
        if (steps := shared_steps(estimator)) is not None:
            for step in steps:
                X = step.fit_transform(X)
            stimuli = learn_stimuli(settings, X, self.groups)
            self.shared = Questions(stimuli, self.asked)
            features = [stimuli.design.features[f] for f in stimuli.design.varying]
        else:
            codes = (column.factorize()[0] for _, column in self.table.items())
            codes = (
                own if own.max() else own + 1 for own in codes
            )  # a mark or a blank
            features = [Categorical(own, own.max() + 1) for own in codes]
        self.splits = make_splits(cv, self.table, self.groups, self.seed, features)

    def models(self, y: Responses) -> SharedModels | ClonedModels:
        """The models of these responses."""
        y.check_rows(self.table)
        check_repeats(y.data, self.groups.codes)
        if self.settings.response_transformer is None:
            y.check_varies()  # a search would bury this among its failed fits
        if self.shared is None:
            return ClonedModels(self, y)
        return SharedModels(self.estimator, self.settings, self.shared, self.splits, y)
