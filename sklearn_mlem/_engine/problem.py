"""One X and one y under an MLEM's settings: the fit, and the folds that share sums."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, count

import numpy as np

from .._inputs.responses import Responses
from .._pairs.design import digest
from .._pairs.effects import centred_moments
from .._pairs.moments import Moments
from .._pairs.pairs import Pairs, Split
from .._pairs.predictor import learn_predictor
from .._pairs.routes import make_pairs
from .._pairs.solvers import solve
from .encoding import Encoded, check_usable, learn_encoding
from .fit import Fit
from .folds import Splits, draw_seed, split_again
from .samples import Sample, make_samples
from .settings import Settings
from .stimuli import Stimuli


class Problem:
    """Stimuli with their responses."""

    def __init__(self, settings: Settings, stimuli: Stimuli, y: Responses) -> None:
        y.check_rows(stimuli.table)
        self.settings, self.stimuli, self.y = settings, stimuli, y
        self.rows = stimuli.design.stimuli
        self.encoded = learn_encoding(settings, y, mask=stimuli.design.mask)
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
            mask = self.stimuli.design.mask
            for train, test in splits:
                pairs = self._pairs(learn_encoding(self.settings, self.y, train, mask))
                moments = pairs.fitting_moments(train), pairs.moments(test)
                yield pairs, [(train, test)], [moments]
            return
        # A refitted MLEMRegressorCV mostly asks for the outer folds again.
        key = tuple(digest(part) for split in splits for part in split)
        if key not in self._moments:
            self._moments[key] = self.pairs.split(rows, splits)
        yield self.pairs, splits, self._moments[key]

    def samples(
        self, rows: np.ndarray, splits: Splits, both: bool = False
    ) -> Iterator[tuple[Sample, Sample]]:
        """The two sides of each split of `rows`, with nothing learned from its test."""
        effects, numbers = self.settings.stimulus_effects, count()
        batches = (batch for one in splits.rounds() for batch in self._split(rows, one))
        for pairs, sets, moments in batches:
            for training, held_out in moments:
                check_usable(training.n_pairs, f"Training fold {(k := next(numbers))}")
                check_usable(held_out.n_pairs, f"Test fold {k}")
            flat = [*chain(*sets)], [*chain(*moments)]
            samples = make_samples(pairs, *flat, effects, both)
            for train, test in zip(samples[::2], samples[1::2], strict=True):
                yield train, test.around(train) if splits.pooled else test

    def solve(self, moments: Moments, rows: np.ndarray, alpha: float) -> np.ndarray:
        """What a fit on `rows` alone would give, in the units of all stimuli."""
        design, fit_intercept = self.stimuli.design, self.settings.fit_intercept
        return solve(moments, design.terms, alpha, fit_intercept, design.spans(rows))

    def choose_alpha(self, rows: np.ndarray) -> tuple[float, np.ndarray | None]:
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
            settings.stimulus_effects,
        )
        by_fold, totals = [], []
        for train, test in self.samples(rows, splits):
            betas = [self.solve(train.moments, train.rows, a) for a in settings.alphas]
            by_fold.append(test.moments.r2(np.array(betas)))
            totals.append(test.moments.total)
        scores = splits.gather(by_fold, totals)
        # A fold that scores NaN does so for every alpha.
        return settings.alphas[np.nansum(scores, axis=1).argmax()], scores

    @cached_property
    def solution(self) -> tuple[np.ndarray, float, np.ndarray | None]:
        """The coefficients on all stimuli, then what `choose_alpha` gives there."""
        alpha, scores = self.choose_alpha(self.rows)
        moments = self.pairs.fitting_moments(self.rows)
        if self.settings.stimulus_effects:
            (moments,) = centred_moments(self.pairs, [self.rows], [moments])
        self.stimuli.encoding.warn_of_penalty(moments, alpha)
        return self.solve(moments, self.rows, alpha), alpha, scores

    def fit(self) -> Fit:
        """The model of all stimuli."""
        beta, alpha, scores = self.solution
        y, predictor = self.encoded.responses, None
        effects = self.settings.stimulus_effects
        if y.unit_shape is not None:
            predictor = learn_predictor(self.pairs, y.units("predict"), alpha, effects)
        encodings = self.stimuli.encoding, self.encoded.encoding
        return Fit(*encodings, beta, alpha, scores, y.unit_shape, predictor, effects)
