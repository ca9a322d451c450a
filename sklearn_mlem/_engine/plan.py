"""The folds, and all other work on X, which the responses of every layer share."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._inputs.groups import as_groups
from .._inputs.repeats import check_repeats
from .._inputs.responses import Responses
from .._inputs.tables import as_table
from ..exceptions import InputError
from .folds import CV, RandomState, draw_seed, make_splits
from .models import ClonedModels, Models, SharedModels
from .stimuli import Stimuli, learn_stimuli
from .wrappers import final_settings, seeded, shared_steps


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

        self._produce: Callable[[Responses], Models]
        if self.shared is None:
            X = X if hasattr(X, "columns") or isinstance(X, np.ndarray) else self.table
            given = X, self.groups, self.splits, n_jobs
            self._produce = partial(ClonedModels, estimator, *given)
        else:
            settings = replace(settings, n_jobs=settings.n_jobs or n_jobs)
            shared = settings, self.shared, self.splits
            self._produce = partial(SharedModels, estimator, *shared)

    def models(self, y: Responses) -> Models:
        """The models of these responses."""
        y.check_rows(self.table)
        check_repeats(y.data, self.groups.codes)
        if self.settings.response_transformer is None:
            y.check_varies()  # a search would bury this among its failed fits
        return self._produce(y)
