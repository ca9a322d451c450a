"""The side of an MLEM that depends on X alone: from a table to a design."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._checks import warn
from .._distance_matrix import DistanceMatrix, roots
from .._inputs.columns import Columns, learn_columns, scalings
from .._inputs.groups import Groups, as_groups
from .._inputs.suspects import warn_of_suspects
from .._inputs.tables import BOTH_FORMS, as_table, check_enough, find_column
from .._pairs.design import Design
from .._pairs.features import Feature, Lookup
from .._pairs.limits import MAX_FEATURES, MAX_INTERACTING_FEATURES, check_limit
from .._pairs.moments import Moments
from .._pairs.routes import make_design, make_mask
from ..exceptions import InputError
from .settings import Settings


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
