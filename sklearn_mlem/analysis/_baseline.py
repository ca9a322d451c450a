"""What the analyses that stand beside an MLEM take from it: folds and distances."""

from typing import Any

import numpy as np

from .._encoding import ResponseEncoder, warn_about_responses
from .._evaluation import Evaluation
from .._folds import RandomState
from .._pairs.distances import Distances
from .._problem import Stimuli, check_varies
from .._regressor import BaseMLEM


def plain_evaluation(
    estimator: Any, features: Any, groups: Any, cv: Any, random_state: RandomState
) -> tuple[Evaluation, Stimuli]:
    """The folds of `layer_profile`, and the features as its MLEM sees them."""
    evaluation = Evaluation(
        estimator, features, groups, cv=cv, random_state=random_state
    )
    if evaluation.stimuli is None:
        raise TypeError(
            "estimator must be an MLEM, alone or behind a PairwiseFeatureTransformer; "
            f"got {estimator!r}. To tune alpha, use MLEMRegressorCV."
        )
    return evaluation, evaluation.stimuli


def neural_distances(mlem: BaseMLEM, y: Any) -> Distances:
    """The distances that an MLEM would explain, before any target."""
    encoder = ResponseEncoder(mlem.metric, "linear", mlem.response_transformer)
    responses = encoder.fit(y, np.arange(len(y)))
    check_varies(responses)
    warn_about_responses(responses, "linear")
    return encoder.distances(responses)


def subsample(n_stimuli: int, max_stimuli: int, seed: int) -> np.ndarray:
    """At most `max_stimuli` rows, drawn at random and kept in order."""
    return np.sort(np.random.default_rng(seed).permutation(n_stimuli)[:max_stimuli])
