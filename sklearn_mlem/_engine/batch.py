"""Many small layers, solved together on the folds of one plan."""

from collections.abc import Hashable
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from .._pairs.moments import Moments
from .._pairs.solvers import solve
from .._pairs.stacks import Stack, is_small
from .._stats.importance import exact_importances, shared_maps
from .result import Measure, Result, group_features, over_folds, warn_of_confounds


class Estimates(NamedTuple):
    """The means over folds. Each field may have a first axis for layers."""

    importance: np.ndarray
    std: np.ndarray
    weight: np.ndarray
    score: np.ndarray  # the same for every feature

    @classmethod
    def of(cls, result: Result) -> Self:
        """The estimates of one layer that took the plain route."""
        mean, std = over_folds(result.importances)
        weights = np.nan * mean if result.weights is None else result.weights
        return cls(mean, std, weights, np.full_like(mean, over_folds(result.scores)[0]))


class Batch:
    """What a `Measure` gives each layer, but for its tests, from a stack's sums."""

    def __init__(self, measure: Measure) -> None:
        self._plan, self._conditional = measure.plan, measure.conditional
        stimuli = self._plan.shared
        assert stimuli is not None
        self.design = design = stimuli.design
        self.columns: dict[Hashable, list[int]]
        self.columns = group_features(stimuli.names, measure.feature_groups)
        effects = self._plan.settings.stimulus_effects
        sets = [design.stimuli, *chain(*self._plan.splits)]
        self.stack = Stack(design, sets, effects)
        warn_of_confounds(design, effects, self.columns)

    @classmethod
    def of(cls, measure: Measure) -> Self | None:
        """The batch, if all layers share one linear problem of few stimuli."""
        plan, settings = measure.plan, measure.plan.settings
        if plan.shared is None or settings.tunes or settings.learns_from_y:
            return None
        design = plan.shared.design
        plain = design.interactions or design.mask.tables
        if plain or not is_small(design, 1 + 2 * len(plan.splits)):
            return None
        return cls(measure)

    def whole(self, sums: np.ndarray) -> Moments:
        """The moments of all pairs."""
        return self.stack.moments(sums, 0)

    def __call__(self, sums: np.ndarray) -> Estimates:
        """The estimates of the layers that have these sums."""
        design, splits = self.design, self._plan.splits
        term_sets = design.term_sets(self.columns.values())
        ratios, totals = [], []
        for k, (rows, _) in enumerate(splits):
            train, test = (self.stack.moments(sums, 2 * k + side) for side in (1, 2))
            if splits.pooled and not test.centred:
                test = Moments(test.gram, test.cross, test.square, around=train)
            beta = self._solve(train, rows)
            maps = shared_maps(design, train.gram, term_sets, self._conditional)
            importances = exact_importances(test, beta, term_sets, maps)
            ratios.append(np.vstack([importances, test.r2(beta)]))
            totals.append(test.total)
        mean, std = over_folds(splits.gather(ratios, totals))
        beta = self._solve(self.whole(sums), design.stimuli)[:, 1:]
        weights = np.array([beta[:, f].sum(axis=1) for f in self.columns.values()])
        scores = np.broadcast_to(mean[-1], weights.shape)
        return Estimates(mean[:-1].T, std[:-1].T, weights.T, scores.T)

    def _solve(self, moments: Moments, rows: np.ndarray) -> np.ndarray:
        design, settings = self.design, self._plan.settings
        how = settings.alphas[0], settings.fit_intercept, design.spans(rows)
        return solve(moments, design.terms, *how)
