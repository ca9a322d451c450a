"""One subject's importances or weights, in all layers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._inputs.responses import Responses
from .._pairs.blocks import BLOCK_SIZE
from .._pairs.design import Design
from .._pairs.effects import centred_moments
from .._pairs.moments import Moments
from .._stats.jackknife import Identified
from .batch import Batch, Estimates
from .encoding import learn_encoding
from .result import Measure, group_features, warn_of_score

# Wider responses are read in blocks by the plain route.
MAX_READ_NUMBERS = 8 * BLOCK_SIZE


class Subject:
    """A `Measure` in two steps, so that the small layers can be solved together.

    It gives a value and the score for each feature, as an array (2, n_features). The
    value is the importance or, with `weights`, the unconstrained coefficient.
    """

    def __init__(self, measure: Measure, weights: bool) -> None:
        self._measure, self._weights = measure, weights
        self._batch = Batch.of(measure)
        self.names = None if self._batch is None else list(self._batch.columns)

    def read(self, y: Responses) -> np.ndarray:
        """The values of one layer or else, with a third axis, its sums for `finish`."""
        if (sums := self._sums(y)) is not None:
            return sums
        measure, models = self._measure, self._measure.plan.models(y)
        result = measure.of(models, layer=True)
        self.names, (values, _, _, scores) = result.names, Estimates.of(result)
        if self._weights:
            pairs, rows = models.pairs, models.pairs.design.stimuli
            moments = pairs.fitting_moments(rows)
            if models.settings.stimulus_effects:
                (moments,) = centred_moments(pairs, [rows], [moments])
            columns = group_features(models.stimuli.names, measure.feature_groups)
            values = self._coefficients(pairs.design, moments, list(columns.values()))
        return np.array([values, scores])

    def _sums(self, y: Responses) -> np.ndarray | None:
        if self._batch is None:
            return None
        plan, design = self._measure.plan, self._batch.design
        y.check_rows(plan.table)
        if isinstance(y.data, np.ndarray) and y.data.size <= MAX_READ_NUMBERS:
            # A time point is scattered over its epochs, and is slow to read twice.
            y = replace(y, data=np.require(y.data, requirements="C"))
        y.check_varies()
        if len(y) * np.prod(y.unit_shape or 1) > MAX_READ_NUMBERS:
            return None
        encoded = learn_encoding(plan.settings, y)
        if encoded.distances.usable is not None:
            return None
        distances = encoded.distances.tile(design.stimuli, design.stimuli)
        if np.ptp(first := distances[0, 1:]) <= 1e-6 * abs(first[0]):
            return None  # all distances may be equal, which the plain route reports
        return self._batch.stack.sums(encoded.encoding.target.apply(distances)[None])

    def finish(self, layers: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The values of the layers that `read` gave."""
        values = list(layers)
        waiting = [k for k, layer in enumerate(layers) if layer.ndim == 3]
        if (batch := self._batch) is not None and waiting:
            sums = np.concatenate([layers[k] for k in waiting])
            found, _, _, scores = batch(sums)
            if self._weights:
                columns = list(batch.columns.values())
                found = self._coefficients(batch.design, batch.whole(sums), columns)
            warn_of_score(np.fmin.reduce(scores[:, :1]))
            for k, *own in zip(waiting, found, scores, strict=True):
                values[k] = np.array(own)
        return values

    def _coefficients(
        self, design: Design, moments: Moments, sets: Sequence[list[int]]
    ) -> np.ndarray:
        """The sum of each set's least-squares coefficients; NaN if nothing fixes it."""
        intercept = [0] * self._measure.plan.settings.fit_intercept
        every = np.arange(1, design.n_terms)
        found = []
        for members, own in zip(sets, design.term_sets(sets), strict=True):
            terms = np.r_[intercept, every if self._measure.conditional else own]
            terms = terms.astype(int)
            known = Identified(moments.gram[np.ix_(terms, terms)])
            contrast = 1.0 * np.isin(terms - 1, members)
            standard = contrast / known.scale
            fixed = (abs(standard @ known.null) < 1e-6 * standard.max()).all()
            value = moments.cross[..., terms] @ (known.inverse @ contrast)
            found.append(value if fixed else np.nan * value)
        return np.array(found).T
