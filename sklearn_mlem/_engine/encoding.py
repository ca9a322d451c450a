"""What an MLEM learns before it solves: a design from X, and targets from y."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from .._checks import check_option, warn
from .._distance_matrix import DistanceMatrix, roots
from .._inputs.columns import Columns, learn_columns, scalings, warn_of_suspects
from .._inputs.repeats import Row, text_rows
from .._inputs.responses import MissingResponsesError, Responses, as_responses
from .._inputs.tables import (
    BOTH_FORMS,
    Groups,
    as_groups,
    as_table,
    check_enough,
    find_column,
)
from .._pairs.blocks import MAX_FEATURES, MAX_INTERACTING_FEATURES, check_limit
from .._pairs.design import Design, Feature, Lookup, Mask
from .._pairs.distances import LEARNED_METRICS, Distances, Metric
from .._pairs.moments import Moments
from .._pairs.routes import make_design, make_mask
from .._pairs.solvers import solve
from .._pairs.targets import LEARNED_TARGETS, TARGETS, Power, Target, learn_target
from ..exceptions import InputError
from .folds import CV, RandomState

ALPHAS = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3, 1e4)


@dataclass(frozen=True)
class Settings:
    """An MLEM before it has seen any data. The defaults are `MLEMRegressor`'s."""

    alphas: tuple[float, ...] = (1.0,)
    tunes: bool = False  # whether `cv` chooses among the alphas
    cv: CV = None
    random_state: RandomState = None
    metric: Metric = "euclidean"
    target: str = "squared"
    interactions: bool = False
    feature_distances: Mapping[str | int, DistanceMatrix] | None = None
    response_transformer: BaseEstimator | None = None
    fit_intercept: bool = True
    stimulus_effects: bool = False
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        for flag in ("fit_intercept", "interactions", "stimulus_effects"):
            check_option(flag, getattr(self, flag), (False, True))
        if self.stimulus_effects and not self.fit_intercept:
            raise InputError(
                "Stimulus effects give each stimulus an intercept, so they cannot go "
                "with fit_intercept=False.",
                parameter="stimulus_effects",
            )
        check_option("target", self.target, TARGETS)
        if not isinstance(self.metric, str) and not callable(self.metric):
            raise TypeError(
                f"metric must be a name or a function; got {self.metric!r}."
            )
        if not isinstance(self.feature_distances, Mapping | None):
            raise TypeError(
                "feature_distances must map a column to its DistanceMatrix; got "
                f"{type(self.feature_distances).__name__}."
            )

    def solve(
        self,
        design: Design,
        moments: Moments,
        rows: np.ndarray,
        alpha: float | None = None,
    ) -> np.ndarray:
        """What a fit on `rows` alone would give, in the units of all stimuli."""
        alpha = self.alphas[0] if alpha is None else alpha
        spans = design.spans(rows)
        return solve(moments, design.terms, alpha, self.fit_intercept, spans)

    @property
    def learns_from_y(self) -> bool:
        """Whether each training set gives the pairs another target."""
        return (
            self.response_transformer is not None
            or self.target in LEARNED_TARGETS
            or self.metric in LEARNED_METRICS
        )


@dataclass(frozen=True)
class FeatureEncoding:
    """All that is learned from the training X."""

    columns: Columns
    matrices: dict[int, DistanceMatrix]  # the feature_distances, by position
    interactions: bool

    def features(self, table: pd.DataFrame) -> list[Feature]:
        """The features of other stimuli."""
        return self.look_up(table, self.columns.encode(table))

    def design(self, table: pd.DataFrame, groups: np.ndarray | None) -> Design:
        """The design of other stimuli."""
        features = self.features(table)
        return make_design(features, self.interactions, make_mask(features, groups))

    def look_up(self, table: pd.DataFrame, features: list[Feature]) -> list[Feature]:
        """The `features`, with a table of distances for those that have one."""
        for f, matrix in self.matrices.items():
            column, name = table.iloc[:, f], self.columns.names[f]
            labels = matrix.to_frame().index if matrix.labels is None else matrix.labels
            if pd.api.types.is_numeric_dtype(labels):
                for offset, scale in scalings(table, name):
                    labels = (labels - offset) / scale
            codes = labels.get_indexer(column.to_numpy(dtype=object))
            if (unknown := (codes < 0) & column.notna().to_numpy()).any():
                row = unknown.argmax()
                raise InputError(
                    f"The feature {name!r} has the value {column.tolist()[row]!r} in "
                    f"row {row}, which is not a label of its matrix in "
                    "feature_distances. A matrix without labels has 0, 1, 2 and so on."
                )
            features[f] = Lookup(codes, len(matrix), matrix.to_numpy())
        return features

    def warn_of_penalty(self, moments: Moments, alpha: float) -> None:
        """Warn of a matrix whose entries are so small that alpha decides its weight."""
        for f, matrix in self.matrices.items():
            evidence = moments.n_pairs * moments.covariance[1 + f, 1 + f]
            if 0 < evidence < 4 * min(alpha, 1) and np.nanmax(matrix.to_numpy()) < 1:
                name = self.columns.names[f]
                warn(
                    f"The entries of feature_distances[{name!r}] are so small "
                    "that alpha shrinks its weight and its importance. Scale the "
                    "matrix up, or set alpha=0."
                )


@dataclass(frozen=True)
class Stimuli:
    """A table of features, encoded once for all the responses that share it."""

    table: pd.DataFrame
    groups: Groups
    encoding: FeatureEncoding
    design: Design

    @property
    def names(self) -> list[str]:
        return self.encoding.columns.names


def learn_stimuli(
    settings: Settings, X: ArrayLike, groups: ArrayLike | None = None
) -> Stimuli:
    """Check and encode the training features."""
    table = as_table(X)
    _check_size(len(table), table.shape[1], settings.interactions)
    columns, features = learn_columns(table)
    matrices = {
        find_column(columns.names, key, "feature_distances"): _check_matrix(key, matrix)
        for key, matrix in (settings.feature_distances or {}).items()
    }
    encoding = FeatureEncoding(columns, matrices, settings.interactions)
    features = encoding.look_up(table, features)
    grouping = as_groups(groups, table.index)
    warn_of_suspects(table, columns, features, grouping.codes)
    check_enough(len(table))
    mask = make_mask(features, grouping.codes)
    design = make_design(features, settings.interactions, mask)
    return Stimuli(table, grouping, encoding, design)


def _check_size(n_stimuli: int, n_features: int, interactions: bool) -> None:
    # What grows is the jackknife: a matrix of terms by terms for each stimulus.
    size = n_stimuli * n_features**2
    check_limit(n_features, MAX_FEATURES, "features", size, BOTH_FORMS)
    if interactions:
        check_limit(
            n_features,
            MAX_INTERACTING_FEATURES,
            "features with interactions=True",
            size * (n_features + 1) ** 2 / 4,
            "Choose the features that matter with interactions=False first.",
        )


def _check_matrix(key: str | int, matrix: object) -> DistanceMatrix:
    if not isinstance(matrix, DistanceMatrix):
        raise TypeError(
            f"feature_distances[{key!r}] must be a DistanceMatrix; got "
            f"{type(matrix).__name__}."
        )
    if (matrix.to_numpy() < 0).any():
        raise InputError(
            f"feature_distances[{key!r}] has negative entries, whose sign would be "
            "lost in Δ². Clip them at 0."
        )
    return roots(matrix, to_square=True)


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
