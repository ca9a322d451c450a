"""One X and one y under an MLEM's settings: the fit, and the folds that share sums."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain, count
from typing import Any, Self

import numpy as np
import pandas as pd

from .._inputs.columns import Columns
from .._inputs.responses import Responses
from .._inputs.tables import check_enough
from .._pairs.blocks import blocks, check_square
from .._pairs.design import Design, Feature, digest
from .._pairs.effects import centred_moments, centred_pairs
from .._pairs.moments import Moments
from .._pairs.pairs import Pairs, Split
from .._pairs.predictor import ResponsePredictor, learn_predictor
from .._pairs.routes import make_pairs
from .._pairs.targets import Power, Rank
from .._stored import State
from ..exceptions import InputError
from .encoding import (
    Encoded,
    FeatureEncoding,
    ResponseEncoding,
    Settings,
    Stimuli,
    balanced_groups,
    check_usable,
    encode,
)
from .folds import Splits, draw_seed, split_again


@dataclass(frozen=True)
class Fit:
    """All that an MLEM has learned."""

    features: FeatureEncoding
    responses: ResponseEncoding
    beta: np.ndarray  # the intercept, then the coefficient of each term
    alpha: float | str
    cv_scores: np.ndarray | None  # of each alpha, if it was chosen
    unit_shape: tuple[int, ...] | None  # None after distances, as is the predictor
    predictor: ResponsePredictor | None
    stimulus_effects: bool = False

    def pairs(
        self,
        table: pd.DataFrame,
        y: Responses,
        groups: np.ndarray | None,
        n_jobs: int | None,
        added: Sequence[Feature] = (),
    ) -> Pairs:
        """The pairs of other stimuli, as this model sees them."""
        design = self.features.design(table, groups, added)
        y.check_rows(table)
        encoded = encode(self.responses, y, balanced_groups(design))
        check_enough(len(table), 2, "score")
        shapes = encoded.responses.unit_shape, self.unit_shape
        sizes = [int(np.prod(shape)) for shape in shapes if shape is not None]
        if len(set(sizes)) > 1:
            raise InputError("y has {} units, but had {} in fit.".format(*sizes))
        return make_pairs(design, encoded.distances, self.responses.target, n_jobs)

    def distances(self, table: pd.DataFrame) -> np.ndarray:
        """The predicted distance between every two stimuli."""
        check_square(len(table), "Predict for a part of the stimuli at a time.")
        design = Design(self.features.features(table), self.features.interactions)
        rows = design.stimuli
        distances = np.empty((len(rows), len(rows)))
        for block in blocks(len(rows), len(rows)):
            t = design.predict(self.beta, rows[block, None], rows)
            distances[block] = self.responses.target.invert(t)
        np.fill_diagonal(distances, 0)
        return distances


@dataclass(frozen=True)
class Sample:
    """The pairs within some stimuli, and their moments."""

    pairs: Pairs
    rows: np.ndarray
    moments: Moments  # as the model sees them
    centred_on: np.ndarray | None = None  # the stimuli whose effects were removed

    def listed(self) -> Pairs:
        """The pairs as the model sees them, for what must visit each."""
        if self.centred_on is None:
            return self.pairs
        return centred_pairs(self.pairs, self.centred_on)


def make_samples(
    pairs: Pairs,
    sets: Sequence[np.ndarray],
    moments: Sequence[Moments],
    effects: bool,
    once: bool = False,
) -> list[Sample]:
    """Samples from each set's plain `moments`, for a model that may have `effects`."""
    if not effects:
        return [Sample(pairs, *sample) for sample in zip(sets, moments, strict=True)]
    moments = centred_moments(pairs, sets, moments, once=once)
    return [
        Sample(pairs, rows, own, pairs.design.stimuli if once else rows)
        for rows, own in zip(sets, moments, strict=True)
    ]


@dataclass(frozen=True)
class Fold:
    """A model, the moments that it was trained on, and those of held-out pairs.

    All three may have a first axis, for targets that are solved together.
    """

    beta: np.ndarray
    train: Moments
    test: Moments
    samples: tuple[Sample, ...] = ()  # both sides, if there is a single target

    def as_scored(self, splits: Splits) -> Self:
        """This fold, around the training means if it is one of many small ones."""
        if self.test.centred or splits.n_rounds == 1:
            return self
        return replace(self, test=replace(self.test, around=self.train))


def to_plain(fit: Fit) -> State:
    """The fit as a pickle holds it, with a dict in place of each private class."""
    features, responses = _fields(fit.features), _fields(fit.responses)
    return _fields(fit) | {
        "features": features | {"columns": _fields(fit.features.columns)},
        "responses": responses | {"target": _fields(fit.responses.target)},
        "predictor": fit.predictor and _fields(fit.predictor),
    }


def from_plain(state: State) -> Fit:
    """Undo `to_plain`."""
    features, responses = state["features"], state["responses"]
    columns, target = Columns(**features["columns"]), responses["target"]
    target = (Power if "exponent" in target else Rank)(**target)
    rebuilt: State = {
        "features": FeatureEncoding(**features | {"columns": columns}),
        "responses": ResponseEncoding(**responses | {"target": target}),
        "predictor": state["predictor"] and ResponsePredictor(**state["predictor"]),
    }
    return Fit(**state | rebuilt)


def _fields(instance: Any) -> State:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def whole_moments(pairs: Pairs, effects: bool) -> Moments:
    """What a fit on all stimuli needs."""
    rows = pairs.design.stimuli
    return make_samples(pairs, [rows], [pairs.fitting_moments(rows)], effects)[
        0
    ].moments


def cross_validate(
    splits: Splits,
    folds: Iterable[Fold],
    measure: Callable[[Fold, int], Iterable[np.ndarray]] = lambda fold, k: (),
) -> np.ndarray:
    """The held-out R², and then any other shares of variance, with the folds last.

    This is the one place where folds become scores and importances.
    """
    ratios, totals = [], []
    for k, fold in enumerate(folds):
        fold = fold.as_scored(splits)
        ratios.append([fold.test.r2(fold.beta), *measure(fold, k)])
        totals.append(fold.test.total)
    return splits.gather(ratios, totals)


class Problem:
    """Stimuli with their responses."""

    def __init__(self, settings: Settings, stimuli: Stimuli, y: Responses) -> None:
        y.check_rows(stimuli.table)
        self.settings, self.stimuli, self.y = settings, stimuli, y
        self.rows = stimuli.design.stimuli
        self.effects = settings.effects(len(self.rows), y.unbiased)
        self.encoded = stimuli.encode(settings, y)
        self.pairs = self._pairs(self.encoded)
        self._moments: dict[tuple, list[tuple[Moments, Moments]]] = {}

    def _pairs(self, encoded: Encoded) -> Pairs:
        design, target = self.stimuli.design, encoded.encoding.target
        return make_pairs(design, encoded.distances, target, self.settings.n_jobs)

    def _split(
        self, rows: np.ndarray, splits: Sequence[Split]
    ) -> Iterator[tuple[Pairs, Sequence[Split], list[tuple[Moments, Moments]]]]:
        """The moments of the splits of one round, in batches that share their pairs."""
        if self.settings.learns_from_y:
            for train, test in splits:
                pairs = self._pairs(self.stimuli.encode(self.settings, self.y, train))
                moments = pairs.fitting_moments(train), pairs.moments(test)
                yield pairs, [(train, test)], [moments]
            return
        # A refitted MLEMRegressorCV mostly asks for the outer folds again.
        key = tuple(digest(part) for split in splits for part in split)
        if key not in self._moments:
            self._moments[key] = self.pairs.split(rows, splits)
        yield self.pairs, splits, self._moments[key]

    def samples(
        self, rows: np.ndarray, splits: Splits
    ) -> Iterator[tuple[Sample, Sample]]:
        """The two sides of each split of `rows`, with nothing learned from its test."""
        numbers = count()
        batches = (batch for one in splits.rounds() for batch in self._split(rows, one))
        for pairs, sets, moments in batches:
            for training, held_out in moments:
                check_usable(training.n_pairs, f"Training fold {(k := next(numbers))}")
                check_usable(held_out.n_pairs, f"Test fold {k}")
            flat = [*chain(*sets)], [*chain(*moments)]
            samples = make_samples(pairs, *flat, self.effects, splits.once)
            yield from zip(samples[::2], samples[1::2], strict=True)

    def choose_alpha(self, rows: np.ndarray) -> tuple[float | str, np.ndarray | None]:
        """The penalty of a model trained on `rows`, and any scores that chose it."""
        settings, stimuli = self.settings, self.stimuli
        if not settings.tunes:
            return settings.alphas[0], None
        seed = draw_seed(settings.random_state)
        splits = split_again(
            settings.cv,
            stimuli.table,
            stimuli.groups,
            rows,
            seed,
            stimuli.design.features[: stimuli.design.n_features],
        )
        folds = []
        for train, test in self.samples(rows, splits):
            given = stimuli.design, train.moments, train.rows
            betas = [settings.solve(*given, alpha) for alpha in settings.alphas]
            folds.append(Fold(np.array(betas), train.moments, test.moments))
        (scores,) = cross_validate(splits, folds)
        # A fold that scores NaN does so for every alpha.
        return settings.alphas[np.nansum(scores, axis=1).argmax()], scores

    @cached_property
    def solution(self) -> tuple[np.ndarray, float | str, np.ndarray | None]:
        """The coefficients on all stimuli, then what `choose_alpha` gives there."""
        alpha, scores = self.choose_alpha(self.rows)
        beta = self.settings.solve(self.stimuli.design, self.whole, self.rows, alpha)
        return beta, alpha, scores

    @cached_property
    def whole(self) -> Moments:
        """The moments of all pairs, as the model sees them."""
        return whole_moments(self.pairs, self.effects)

    def fit(self) -> Fit:
        """The model of all stimuli."""
        beta, alpha, scores = self.solution
        y, predictor = self.encoded.responses, None
        design, effects = self.pairs.design, self.effects
        # New stimuli have no items, so those terms join the intercept at their mean.
        n_own = design.n_terms - (len(design.features) - design.n_features)
        mean = beta[n_own:] @ self.whole.gram[0, n_own:] / self.whole.n_pairs
        beta = np.append(beta[0] + mean, beta[1:n_own])
        if y.unit_shape is not None:
            predictor = learn_predictor(self.pairs, y.units("predict"), alpha, effects)
        encodings = self.stimuli.encoding, self.encoded.encoding
        return Fit(*encodings, beta, alpha, scores, y.unit_shape, predictor, effects)
