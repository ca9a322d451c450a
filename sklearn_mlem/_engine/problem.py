"""One X and one y under an MLEM's settings: the fit, and the folds that share sums."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._inputs.responses import Responses
from .._pairs.closed_form import make_pairs
from .._pairs.design import digest
from .._pairs.moments import Moments
from .._pairs.pairs import Pairs, Split
from .._pairs.predictor import learn_predictor
from .._pairs.solvers import solve
from .encoding import Encoded, check_usable, learn_encoding
from .fit import Fit
from .folds import draw_seed, split_again
from .settings import Settings
from .stimuli import Stimuli


@dataclass(frozen=True)
class Sample:
    """The pairs within some stimuli, and their moments."""

    pairs: Pairs
    rows: np.ndarray
    groups: np.ndarray | None  # indexed as `pairs` is
    moments: Moments


class Problem:
    """Stimuli with their responses."""

    def __init__(self, settings: Settings, stimuli: Stimuli, y: Responses) -> None:
        y.check_rows(stimuli.table)
        self.settings, self.stimuli, self.y = settings, stimuli, y
        self.rows = stimuli.design.stimuli
        self.encoded = learn_encoding(settings, y)
        self.pairs = self._pairs(self.encoded)
        self._moments: dict[tuple, list[tuple[Moments, Moments]]] = {}

    def _pairs(self, encoded: Encoded) -> Pairs:
        design, target = self.stimuli.design, encoded.encoding.target
        return make_pairs(design, encoded.distances, target, self.settings.n_jobs)

    def samples(
        self, rows: np.ndarray, splits: Sequence[Split]
    ) -> Iterator[tuple[Sample, Sample]]:
        """The two sides of each split of `rows`, with nothing learned from its test."""
        pairs, groups = self.pairs, self.stimuli.groups.codes
        # A refitted MLEMRegressorCV mostly asks for the outer folds again.
        key = tuple(digest(part) for split in splits for part in split)
        if not self.settings.learns_from_y and key not in self._moments:
            self._moments[key] = pairs.split(rows, splits)
        for k, (train, test) in enumerate(splits):
            if self.settings.learns_from_y:
                pairs = self._pairs(learn_encoding(self.settings, self.y, train))
                training, held_out = pairs.fitting_moments(train), pairs.moments(test)
            else:
                training, held_out = self._moments[key][k]
            held_out = pairs.between(held_out, test, groups)
            check_usable(training.n_pairs, f"Training fold {k}")
            check_usable(held_out.n_pairs, f"Test fold {k}")
            yield (
                Sample(pairs, train, groups, training),
                Sample(pairs, test, groups, held_out),
            )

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
        who = "MLEMRegressorCV cannot split a training fold again."
        splits = split_again(
            settings.cv, stimuli.table, stimuli.groups, rows, seed, who
        )
        scores = []
        for train, test in self.samples(rows, splits):
            betas = [self.solve(train.moments, train.rows, a) for a in settings.alphas]
            scores.append(test.moments.r2(np.array(betas)))
        # A fold that scores NaN does so for every alpha.
        return settings.alphas[np.nansum(scores, axis=0).argmax()], np.transpose(scores)

    @cached_property
    def solution(self) -> tuple[np.ndarray, float, np.ndarray | None]:
        """The coefficients on all stimuli, then what `choose_alpha` gives there."""
        alpha, scores = self.choose_alpha(self.rows)
        moments = self.pairs.fitting_moments(self.rows)
        self.stimuli.encoding.warn_of_penalty(moments, alpha)
        return self.solve(moments, self.rows, alpha), alpha, scores

    def fit(self) -> Fit:
        """The model of all stimuli."""
        beta, alpha, scores = self.solution
        y, predictor = self.encoded.responses, None
        if y.unit_shape is not None:
            predictor = learn_predictor(self.pairs, y.units("predict"), alpha)
        encodings = self.stimuli.encoding, self.encoded.encoding
        return Fit(*encodings, beta, alpha, scores, y.unit_shape, predictor)
