"""The two sides of an MLEM: X into a design, and y into the targets of its pairs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ._checks import check_option, warn
from ._distance_matrix import DistanceMatrix
from ._features import PairwiseFeatureTransformer, scalings
from ._pairs.closed_form import make_pairs
from ._pairs.design import Design
from ._pairs.distances import (
    Distances,
    Metric,
    Precomputed,
    learn_metric,
    make_distances,
)
from ._pairs.factored import make_design
from ._pairs.features import Categorical, Feature, Lookup
from ._pairs.limits import MAX_FEATURES, MAX_INTERACTING_FEATURES, check_limit
from ._pairs.moments import Moments
from ._pairs.pairs import Pairs
from ._pairs.targets import LEARNED_TARGETS, TARGETS, learn_target
from ._repeats import Row, text_rows
from ._validation import BOTH_FORMS, Responses, check_responses, find_column
from .exceptions import InputError

# So many continuous features are more likely to be activations.
_SUSPECT_FEATURES = 128
# With fewer stimuli, a real feature may well be different for each.
_SUSPECT_STIMULI = 8


class FeatureEncoder:
    """A default `PairwiseFeatureTransformer`, with `feature_distances` on top."""

    def __init__(self, feature_distances: Any, interactions: bool) -> None:
        check_option("interactions", interactions, (False, True))
        if not isinstance(feature_distances, Mapping | None):
            raise TypeError(
                "feature_distances must map a column to its DistanceMatrix; got "
                f"{type(feature_distances).__name__}."
            )
        self.feature_distances = feature_distances or {}
        self.interactions = interactions

    def fit(self, table: pd.DataFrame) -> Design:
        """Learn the features of `table`, and return its design."""
        self._check_size(*table.shape)
        self.transformer = PairwiseFeatureTransformer()
        features = self.transformer._fit_encode(table)
        self.names = self.transformer._names
        self.matrices = {
            find_column(self.names, key, "feature_distances"): _check_matrix(
                key, matrix
            )
            for key, matrix in self.feature_distances.items()
        }
        features = self._look_up(table, features)
        self._warn(table, features)
        return make_design(features, self.interactions)

    def features(self, table: pd.DataFrame) -> list[Feature]:
        """The features of other stimuli."""
        table = self.transformer._check(table)
        return self._look_up(table, self.transformer._encode(table))

    def design(self, table: pd.DataFrame) -> Design:
        """The design of other stimuli."""
        return make_design(self.features(table), self.interactions)

    def warn_of_penalty(self, moments: Moments, alpha: float) -> None:
        """Warn of a matrix whose entries are so small that alpha decides its weight."""
        for f, matrix in self.matrices.items():
            evidence = moments.n_pairs * moments.covariance[1 + f, 1 + f]
            if 0 < evidence < 4 * min(alpha, 1) and np.nanmax(matrix.to_numpy()) < 1:
                warn(
                    f"The entries of feature_distances[{self.names[f]!r}] are so small "
                    "that alpha shrinks its weight and its importance. Scale the "
                    "matrix up, or set alpha=0."
                )

    def _check_size(self, n_stimuli: int, n_features: int) -> None:
        # What grows is the jackknife: a matrix of terms by terms for each stimulus.
        size = n_stimuli * n_features**2
        check_limit(n_features, MAX_FEATURES, "features", size, BOTH_FORMS)
        if self.interactions:
            check_limit(
                n_features,
                MAX_INTERACTING_FEATURES,
                "features with interactions=True",
                size * (n_features + 1) ** 2 / 4,
                "Choose the features that matter with interactions=False first.",
            )

    def _look_up(self, table: pd.DataFrame, features: list[Feature]) -> list[Feature]:
        for f, matrix in self.matrices.items():
            column, name = table.iloc[:, f], self.names[f]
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
            features[f] = Lookup(codes, len(matrix), np.nan_to_num(matrix.to_numpy()))
        return features

    def _warn(self, table: pd.DataFrame, features: list[Feature]) -> None:
        if (~self.transformer.is_categorical_).sum() >= _SUSPECT_FEATURES:
            warn(f"X has {len(features)} features; are they activations? {BOTH_FORMS}")
        if len(table) < _SUSPECT_STIMULI:
            return
        for f, (name, feature) in enumerate(zip(self.names, features, strict=True)):
            if isinstance(feature, Lookup):
                continue
            if isinstance(feature, Categorical):
                if feature.n_levels > 0.95 * len(table):
                    every = (
                        "every" if feature.n_levels == len(table) else "nearly every"
                    )
                    warn(
                        f"The feature {name!r} is distinct for {every} stimulus, like "
                        "an identifier, so it explains no distance. Drop it, or give "
                        "its distances in feature_distances."
                    )
                continue
            scale = np.prod([scale for _, scale in scalings(table, name)])
            steps = np.diff(feature.values) * self.transformer.data_range_[f] * scale
            if (abs(steps - 1) < 1e-6).all():
                warn(
                    f"The feature {name!r} only counts the rows. Drop it, unless the "
                    "order of the stimuli is meant to be a feature."
                )


def _check_matrix(key: Any, matrix: Any) -> DistanceMatrix:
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
    return matrix


def take(data: Any, rows: np.ndarray) -> Any:
    """These rows of any container."""
    if isinstance(data, list | tuple):
        return [data[row] for row in rows]
    return data.iloc[rows] if hasattr(data, "iloc") else data[rows]


def as_matrix(y: np.ndarray) -> np.ndarray:
    """Responses with an axis for the units."""
    return y.reshape(len(y), -1)


class ResponseEncoder:
    """All that is learned from the training y: its transformer, metric and target."""

    def __init__(
        self, metric: Metric, target: str, transformer: Any, n_jobs: int | None = None
    ) -> None:
        check_option("target", target, TARGETS)
        if not isinstance(metric, str) and not callable(metric):
            raise TypeError(f"metric must be a name or a function; got {metric!r}.")
        self.metric, self.target_name = metric, target
        self.transformer = transformer
        self.n_jobs = n_jobs
        # Whether each fold has pairs of its own.
        self.learns = (
            transformer is not None
            or target in LEARNED_TARGETS
            or metric in ("seuclidean", "mahalanobis")
        )

    def fit(self, y: Any, rows: np.ndarray) -> Responses:
        """Learn from the `rows` of y, and return all of y, transformed."""
        whole = np.array_equal(rows, np.arange(len(y)))
        self.texts: list[Row] = []  # kept to notice them among held-out stimuli
        if self.transformer is not None:
            training = self._transformer_input(y if whole else take(y, rows))
            self.texts = text_rows(training)
            self.transformer = clone(self.transformer).fit(training)
        responses = self.transform(y)
        self.metric_params = {}
        if self.metric in ("seuclidean", "mahalanobis") and isinstance(
            responses, np.ndarray
        ):
            self.metric_params = learn_metric(as_matrix(responses[rows]), self.metric)
        distances = self.distances(responses)
        if distances.usable is not None:
            usable = distances.usable[np.ix_(rows, rows)]
            check_usable(usable.sum() - len(rows), "The training set")
        self.target = learn_target(self.target_name, distances, rows)
        return responses

    def transform(self, y: Any) -> Responses:
        """y as it enters the distances."""
        if self.transformer is not None:
            y = self.transformer.transform(self._transformer_input(y))
        return check_responses(y)

    def _transformer_input(self, y: Any) -> Any:
        if isinstance(y, DistanceMatrix):
            raise InputError(
                "response_transformer needs responses, but y is a DistanceMatrix."
            )
        if isinstance(y, list | pd.Series | np.ndarray) and np.ndim(y[:1]) == 1:
            one_unit = np.asarray(y[:1]).dtype.kind in "biuf"
            return as_matrix(np.asarray(y)) if one_unit else y
        return y

    def distances(self, responses: Responses) -> Distances:
        """The distances between transformed responses."""
        if isinstance(responses, DistanceMatrix):
            return Precomputed(responses.to_numpy())
        if self.metric == "precomputed":
            raise InputError(
                "For precomputed distances, pass DistanceMatrix(y) as y: a splitter "
                "would cut only the rows of a plain array."
            )
        return make_distances(as_matrix(responses), self.metric, self.metric_params)

    def pairs(self, design: Design, responses: Responses) -> Pairs:
        """The pairs of these stimuli, under the learned target."""
        return make_pairs(design, self.distances(responses), self.target, self.n_jobs)


def check_usable(n_pairs: float, what: str) -> None:
    """Refuse a set of stimuli whose pairs are all masked."""
    if n_pairs <= 0:
        raise InputError(
            f"{what} has no usable pair: each is NaN in the DistanceMatrix, or lies "
            "inside a group. Use fewer folds, or mask fewer pairs."
        )


def warn_about_responses(responses: Responses, target: str) -> None:
    """Warn where y is probably not what it is taken for."""
    if isinstance(responses, DistanceMatrix):
        if target == "squared" and (responses.to_numpy() < 0).any():
            warn(
                "y has negative distances, which target='squared' makes positive. Use "
                "target='linear' for distances that are already squared."
            )
    elif _holds_distances(responses):
        warn(
            "y is square and symmetric with a zero diagonal, or some rows of such a "
            "matrix, but is read as responses. If it holds distances, pass "
            "DistanceMatrix(y)."
        )


def _holds_distances(y: np.ndarray) -> bool:
    if y.ndim == 1 or y.shape[1] < len(y):
        return False
    first = y[:32].astype(float)
    # A splitter leaves the rows of a fold, whose zeros still show their columns.
    is_square = y.shape[1] == len(y)
    columns = np.arange(len(first)) if is_square else abs(first).argmin(axis=1)
    corner = first[:, columns]
    tolerance = 1e-5 * abs(corner).max()
    return bool(
        len(set(columns)) == len(first)
        and abs(corner.diagonal()).max() < tolerance
        and abs(corner - corner.T).max() < tolerance
    )
