"""A fitted MLEM, and what it says of other stimuli."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._inputs.responses import Responses
from .._inputs.tables import MIN_STIMULI, check_enough
from .._pairs.blocks import blocks
from .._pairs.design import Design
from .._pairs.limits import check_square
from .._pairs.pairs import Pairs
from .._pairs.predictor import ResponsePredictor
from .._pairs.routes import make_pairs
from ..exceptions import InputError
from .encoding import ResponseEncoding, encode
from .stimuli import FeatureEncoding


@dataclass(frozen=True)
class Fit:
    """All that an MLEM has learned."""

    features: FeatureEncoding
    responses: ResponseEncoding
    beta: np.ndarray  # the intercept, then the coefficient of each term
    alpha: float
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
    ) -> Pairs:
        """The pairs of other stimuli, as this model sees them."""
        design = self.features.design(table, groups)
        y.check_rows(table)
        encoded = encode(self.responses, y)
        check_enough(len(table), MIN_STIMULI if self.stimulus_effects else 2, "score")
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
