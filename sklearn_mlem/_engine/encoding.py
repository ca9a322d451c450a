"""The side of an MLEM that depends on y: from responses to the targets of pairs."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator, clone

from .._inputs.repeats import Row, text_rows
from .._inputs.responses import MissingResponsesError, Responses, as_responses
from .._pairs.distances import Distances, Metric
from .._pairs.mask import Mask
from .._pairs.targets import Power, Target, learn_target
from ..exceptions import InputError
from .settings import Settings


@dataclass(frozen=True)
class ResponseEncoding:
    """All that is learned from the training y."""

    transformer: BaseEstimator | None
    metric: Metric
    metric_params: dict[str, np.ndarray]
    target: Target
    texts: list[Row]  # kept to notice them among held-out stimuli


@dataclass(frozen=True)
class Encoded:
    """Responses as they enter the pairs, with the encoding that made them so."""

    encoding: ResponseEncoding
    responses: Responses
    distances: Distances


def encode(encoding: ResponseEncoding, y: Responses) -> Encoded:
    """Encode other responses as the training ones were."""
    y = _transform(encoding.transformer, y)
    source = y.for_target(isinstance(t := encoding.target, Power) and t.exponent == 2)
    distances = source.distances(encoding.metric, encoding.metric_params)
    return Encoded(encoding, y, distances)


def learn_encoding(
    settings: Settings,
    y: Responses,
    rows: np.ndarray | None = None,
    mask: Mask | None = None,
) -> Encoded:
    """Learn from the `rows` of y, by default all, and encode all of y.

    A target is learned on the pairs of the `mask`.
    """
    whole = rows is None
    rows = np.arange(len(y)) if rows is None else rows
    transformer, texts = settings.response_transformer, []
    if transformer is not None:
        training = y.take(rows).for_transformer()
        transformer, texts = clone(transformer).fit(training), text_rows(training)
    y = _transform(transformer, y)
    params = y.learn_metric(settings.metric, rows)
    source = y.for_target(settings.target in ("squared", "minmax"))
    distances = source.distances(settings.metric, params)
    mask = (mask or Mask()).within(distances.usable)
    if mask:
        n_pairs = mask.times(rows, np.ones((len(rows), 1))).sum()
        error = MissingResponsesError if whole else InputError
        check_usable(n_pairs, "The training set", error)
    if whole:
        y.check_varies()
        y.warn_of_misreading(settings.target)
    target = learn_target(settings.target, distances, rows, mask)
    encoding = ResponseEncoding(transformer, settings.metric, params, target, texts)
    return Encoded(encoding, y, distances)


def _transform(transformer: BaseEstimator | None, y: Responses) -> Responses:
    if transformer is None:
        return y
    transformed = as_responses(transformer.transform(y.for_transformer()))
    if len(transformed) != len(y):
        raise InputError(
            f"response_transformer gave {len(transformed)} rows for {len(y)} stimuli."
        )
    return transformed


def check_usable(
    n_pairs: float, what: str, error: type[InputError] = InputError
) -> None:
    """Refuse a set of stimuli whose pairs are all masked."""
    if n_pairs <= 0:
        raise error(
            f"{what} has no usable pair: each is NaN in a DistanceMatrix, or lies "
            "inside a group. Use fewer folds, or mask fewer pairs."
        )
