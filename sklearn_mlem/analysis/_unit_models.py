"""An MLEM for each unit, all solved together: what the analyses of units share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .._engine.encoding import check_usable, learn_encoding
from .._engine.plan import Plan
from .._engine.result import over_folds
from .._inputs.responses import Responses
from .._pairs.closed_form import ClosedFormPairs
from .._pairs.distances import Euclidean
from .._pairs.moments import Moments
from .._pairs.pairs import Split
from .._pairs.routes import closed_form, make_pairs
from .._pairs.solvers import solve
from .._pairs.targets import Power
from .._pairs.unit_folds import split_units
from .._pairs.units import unit_moments
from ..exceptions import InputError

_UNSUPPORTED = (
    "Models of single units are solved together, which takes responses and an "
    "MLEMRegressor with the default metric, target, interactions and "
    "feature_distances. For any other estimator, treat each unit as a layer: "
    "layer_profile(features, y[:, :, None], estimator=estimator)."
)
# The sums of more folds than this are not held together.
_MAX_SHARED_FOLDS = 20


@dataclass(frozen=True)
class UnitFold:
    """One split, with the moments of each unit on both of its sides."""

    split: Split
    train: Moments
    test: Moments
    pairs: ClosedFormPairs


class UnitModels:
    """A plan whose estimator lets the units be solved together."""

    def __init__(self, plan: Plan) -> None:
        if plan.shared is None or plan.settings.tunes:
            raise TypeError(_UNSUPPORTED)
        if plan.settings.interactions or plan.settings.metric != "euclidean":
            raise InputError(_UNSUPPORTED)
        self.plan, self.stimuli, self.design = plan, plan.shared, plan.shared.design
        self._effects = plan.settings.stimulus_effects

    def units(self, y: Responses) -> Iterator[tuple[np.ndarray, list[list[Split]]]]:
        """The stimuli by units, with the rounds of splits that see them so."""
        plan, design = self.plan, self.design
        if (whole := closed_form(plan.models(y).pairs)) is None:
            raise InputError(_UNSUPPORTED)
        for k, (train, test) in enumerate(plan.splits):
            check_usable(design.gram(train)[0, 0], f"Training fold {k}")
            check_usable(design.gram(test)[0, 0], f"Test fold {k}")
        if not plan.settings.learns_from_y:
            yield whole.distances.y, plan.splits.rounds()
            return
        for train, test in plan.splits:
            encoded = learn_encoding(plan.settings, y, train, design.mask)
            yield encoded.responses.units("A model of units"), [[(train, test)]]

    def folds(self, y: Responses) -> Iterator[UnitFold]:
        """The folds of these responses."""
        for units, rounds in self.units(y):
            yield from self.split(units, rounds)

    def split(
        self, units: np.ndarray, rounds: Sequence[list[Split]]
    ) -> Iterator[UnitFold]:
        """The folds of what `units` gave, or of any other array of that length."""
        pairs = closed_form(make_pairs(self.design, Euclidean(units), Power(2)))
        assert pairs is not None
        for splits in rounds:
            many = len(splits) > _MAX_SHARED_FOLDS
            for batch in [[split] for split in splits] if many else [splits]:
                for split, totals in zip(batch, split_units(pairs, batch), strict=True):
                    train, test = (
                        unit_moments(
                            self.design, pairs, rows, self._effects, total=total
                        )
                        for rows, total in zip(split, totals, strict=True)
                    )
                    yield UnitFold(split, train, self._held_out(test, train), pairs)

    def running(self, fold: UnitFold, order: np.ndarray) -> UnitFold:
        """The fold for the first d units of an `order` together, for every d."""
        train = Moments(fold.train.gram, fold.train.cross[order].cumsum(axis=0))
        test = unit_moments(
            self.design, fold.pairs, fold.split[1], self._effects, order
        )
        return replace(fold, train=train, test=self._held_out(test, train))

    def _held_out(self, test: Moments, train: Moments) -> Moments:
        around = self.plan.splits.pooled and not self._effects
        return replace(test, around=train) if around else test

    def solve(self, fold: UnitFold) -> np.ndarray:
        """The coefficients of each of the fold's targets."""
        settings, design = self.plan.settings, self.design
        given = settings.alphas[0], settings.fit_intercept, design.spans(fold.split[0])
        return solve(fold.train, design.terms, *given)

    def score(self, fold: UnitFold) -> tuple[np.ndarray, np.ndarray]:
        """The held-out R² of each target, and its divisor."""
        return fold.test.r2(self.solve(fold)), fold.test.total

    def mean(self, by_fold: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """The mean over the folds of some ratios, each with its divisor."""
        return over_folds(self.plan.splits.gather(*zip(*by_fold, strict=True)))[0]


def outliers(scores: np.ndarray) -> np.ndarray:
    """Whether each score is over 1.5 interquartile ranges above the third quartile."""
    low, high = pd.Series(scores).quantile([0.25, 0.75])
    return scores > high + 1.5 * (high - low)
