"""What an MLEM learns before it solves: a design from X, and targets from y."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator

from .._checks import check_option
from .._distance_matrix import DistanceMatrix, roots
from .._inputs.columns import (
    MANY_COLUMNS,
    Columns,
    column_names,
    learn_columns,
    scalings,
    warn_of_suspects,
)
from .._inputs.repeats import Row, text_rows
from .._inputs.responses import MissingResponsesError, Responses, as_responses
from .._inputs.tables import (
    Groups,
    as_numpy,
    as_table,
    check_enough,
    find_column,
)
from .._pairs.blocks import MAX_FEATURES, MAX_INTERACTING_FEATURES, check_limit
from .._pairs.design import (
    Categorical,
    Design,
    Feature,
    Lookup,
    Mask,
    Vector,
    share_between,
)
from .._pairs.distances import LEARNED_METRICS, Distances, Metric
from .._pairs.moments import Moments
from .._pairs.routes import make_design, make_mask
from .._pairs.solvers import solve
from .._pairs.targets import LEARNED_TARGETS, TARGETS, Power, Target, learn_target
from ..exceptions import InputError
from .folds import CV, RandomState

ALPHAS = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3, 1e4)
# With fewer stimuli, their effects would take too much of what the pairs say.
MIN_EFFECTS = 20
# Groups are balanced if they explain under this share of each feature's variance.
BALANCED = 0.02


@dataclass(frozen=True)
class Settings:
    """An MLEM before it has seen any data. The defaults are `MLEMRegressor`'s."""

    alphas: tuple[float | str, ...] = ("auto",)
    tunes: bool = False  # whether `cv` chooses among the alphas
    cv: CV = None
    random_state: RandomState = None
    metric: Metric = "euclidean"
    target: str = "squared"
    interactions: bool = False
    feature_distances: Mapping[str | int, DistanceMatrix] | None = None
    feature_vectors: Mapping[str | int, pd.DataFrame] | None = None
    response_transformer: BaseEstimator | None = None
    fit_intercept: bool = True
    stimulus_effects: bool | str = "auto"
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        for flag in ("fit_intercept", "interactions"):
            check_option(flag, getattr(self, flag), (False, True))
        check_option("stimulus_effects", self.stimulus_effects, ("auto", False, True))
        if self.stimulus_effects not in ("auto", False) and not self.fit_intercept:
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
        for name in ("feature_distances", "feature_vectors"):
            if not isinstance(given := getattr(self, name), Mapping | None):
                raise TypeError(
                    f"{name} must map a column to its table; got "
                    f"{type(given).__name__}."
                )

    def effects(self, n_stimuli: int, unbiased: bool, least: int = MIN_EFFECTS) -> bool:
        """Whether the model has stimulus effects. `unbiased` distances need none."""
        if self.stimulus_effects == "auto":
            return self.fit_intercept and n_stimuli >= least and not unbiased
        return bool(self.stimulus_effects)

    def solve(
        self,
        design: Design,
        moments: Moments,
        rows: np.ndarray,
        alpha: float | str | None = None,
    ) -> np.ndarray:
        """What a fit on `rows` alone would give, in the units of all stimuli."""
        alpha = self.alphas[0] if alpha is None else alpha
        n_fitted = design.n_fitted
        terms, spans = design.terms[: n_fitted - 1], design.spans(rows)[:n_fitted]
        beta = np.zeros(moments.cross.shape)
        fitted = moments.restrict(n_fitted)
        beta[..., :n_fitted] = solve(fitted, terms, alpha, self.fit_intercept, spans)
        return beta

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
    vectors: dict[int, pd.DataFrame] = field(default_factory=dict)  # centred and scaled

    def features(self, table: pd.DataFrame) -> list[Feature]:
        """The features of other stimuli."""
        return self.look_up(table, self.columns.encode(table))

    def design(
        self,
        table: pd.DataFrame,
        groups: np.ndarray | None,
        added: Sequence[Feature] = (),
    ) -> Design:
        """The design of other stimuli, with any features that are `added` to theirs."""
        features = [*self.features(table), *added]
        return make_design(features, self.interactions, make_mask(features, groups))

    def look_up(self, table: pd.DataFrame, features: list[Feature]) -> list[Feature]:
        """The `features`, with distances or vectors for those that have a table."""
        for f, matrix in self.matrices.items():
            labels = matrix.to_frame().index if matrix.labels is None else matrix.labels
            codes = _find_labels(table, f, labels, "feature_distances")
            features[f] = Lookup(codes, len(matrix), matrix.to_numpy())
        for f, vectors in self.vectors.items():
            codes = _find_labels(table, f, vectors.index, "feature_vectors")
            features[f] = Vector(
                vectors.to_numpy()[codes] * (codes >= 0)[:, None], codes >= 0
            )
        return features


def _find_labels(
    table: pd.DataFrame, f: int, labels: pd.Index, parameter: str
) -> np.ndarray:
    """Where each value of column f is among the `labels`; -1 for a missing one."""
    column, name = table.iloc[:, f], column_names(table)[f]
    if pd.api.types.is_numeric_dtype(labels):
        for offset, scale in scalings(table, name):
            labels = (labels - offset) / scale
    codes = labels.get_indexer(column.to_numpy(dtype=object))
    if (unknown := (codes < 0) & column.notna().to_numpy()).any():
        row = unknown.argmax()
        raise InputError(
            f"The feature {name!r} has the value {column.tolist()[row]!r} in row "
            f"{row}, which is not a label of its matrix in {parameter}. A matrix "
            "without labels has 0, 1, 2 and so on.",
            parameter=parameter,
        )
    return codes


def _learn_vectors(table: pd.DataFrame, f: int, given: ArrayLike) -> pd.DataFrame:
    """Column f's vectors, scaled so that its pairs have a mean Δ² of 1."""
    vectors, where = (
        pd.DataFrame(as_numpy(given)),
        f"feature_vectors[{table.columns[f]!r}]",
    )
    if (repeated := vectors.index.duplicated()).any():
        message = f"{where} has two rows for {vectors.index[repeated][0]!r}. Keep one."
        raise InputError(message, parameter="feature_vectors")
    if (text := vectors.select_dtypes(exclude=["number", "bool"]).columns).size:
        raise InputError(
            f"{where} must hold numbers, and have the feature's values as its index; "
            f"its column {text[0]!r} holds something else.",
            parameter="feature_vectors",
        )
    vectors = vectors.astype(float)
    if (broken := ~np.isfinite(vectors.to_numpy()).all(axis=1)).any():
        message = (
            f"{where} has NaN or infinity in the row {vectors.index[broken][0]!r}."
        )
        raise InputError(message, parameter="feature_vectors")
    codes = _find_labels(table, f, vectors.index, "feature_vectors")
    counts = np.bincount(codes[codes >= 0], minlength=len(vectors))
    vectors -= counts @ vectors.to_numpy() / max(counts.sum(), 1)
    mean = 2 * counts @ np.vecdot(*[vectors.to_numpy()] * 2) / max(counts.sum() - 1, 1)
    return vectors / (np.sqrt(mean) or 1)


def balanced_groups(design: Design) -> np.ndarray | None:
    """The groups, if their means can be subtracted without touching a feature."""
    if (groups := design.mask.groups) is None:
        return None
    features = [design.features[f] for f in design.varying]
    flags = (Categorical(1 * f.present, 2) for f in features)
    shares = (share_between(feature, groups) for feature in (*features, *flags))
    return groups if all(share < BALANCED for share in shares) else None


@dataclass(frozen=True)
class Stimuli:
    """A table of features, encoded once for all the responses that share it."""

    table: pd.DataFrame
    groups: Groups
    encoding: FeatureEncoding
    design: Design
    balanced: np.ndarray | None  # the groups, if their means are to be subtracted

    @property
    def names(self) -> list[str]:
        return self.encoding.columns.names

    def encode(
        self, settings: Settings, y: Responses, rows: np.ndarray | None = None
    ) -> "Encoded":
        """The responses to these stimuli, with what their `rows`, or all, teach."""
        return learn_encoding(settings, y, rows, self.design.mask, self.balanced)


def learn_stimuli(
    settings: Settings, X: ArrayLike, groups: Groups | None = None
) -> Stimuli:
    """Check and encode the training features."""
    table = as_table(X)
    _check_size(len(table), table.shape[1], settings.interactions)
    columns, features = learn_columns(table)
    matrices = {
        find_column(columns.names, key, "feature_distances"): _check_matrix(key, matrix)
        for key, matrix in (settings.feature_distances or {}).items()
    }
    vectors = {
        (f := find_column(columns.names, key, "feature_vectors")): _learn_vectors(
            table, f, own
        )
        for key, own in (settings.feature_vectors or {}).items()
    }
    if both := matrices.keys() & vectors.keys():
        raise InputError(
            f"The feature {columns.names[min(both)]!r} is in both feature_distances "
            "and feature_vectors. Keep one."
        )
    encoding = FeatureEncoding(columns, matrices, settings.interactions, vectors)
    features = encoding.look_up(table, features)
    grouping = groups or Groups()
    warn_of_suspects(table, columns, features, grouping.codes)
    check_enough(len(table))
    mask = make_mask(features, grouping.codes)
    design = make_design(features, settings.interactions, mask)
    return Stimuli(table, grouping, encoding, design, balanced_groups(design))


def _check_size(n_stimuli: int, n_features: int, interactions: bool) -> None:
    # What grows is the jackknife: a matrix of terms by terms for each stimulus.
    size = n_stimuli * n_features**2
    check_limit(n_features, MAX_FEATURES, "features", size, MANY_COLUMNS)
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
    centres: bool = False  # whether the means of balanced groups are subtracted


@dataclass(frozen=True)
class Encoded:
    """Responses as they enter the pairs, with the encoding that made them so."""

    encoding: ResponseEncoding
    responses: Responses
    distances: Distances


def encode(
    encoding: ResponseEncoding, y: Responses, balanced: np.ndarray | None
) -> Encoded:
    """Encode other responses as the training ones were."""
    y = _transform(encoding.transformer, y)
    source = y.for_target(isinstance(t := encoding.target, Power) and t.exponent == 2)
    distances = source.distances(encoding.metric, encoding.metric_params)
    if encoding.centres and balanced is not None:
        distances = distances.between(balanced)
    return Encoded(encoding, y, distances)


def learn_encoding(
    settings: Settings,
    y: Responses,
    rows: np.ndarray | None = None,
    mask: Mask | None = None,
    balanced: np.ndarray | None = None,
) -> Encoded:
    """Learn from the `rows` of y, by default all, and encode all of y.

    A target is learned on the pairs of the `mask`, once the means of any `balanced`
    groups are subtracted.
    """
    whole = rows is None
    rows = np.arange(len(y)) if rows is None else rows
    transformer, texts = settings.response_transformer, []
    if transformer is not None:
        training = y.take(rows).for_transformer()
        texts = text_rows(training)
        if not isinstance(transformer, FrozenEstimator):  # whose fit demands a y
            transformer = clone(transformer).fit(training)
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
    centres = balanced is not None
    if balanced is not None:
        distances = distances.between(balanced)
    target = learn_target(settings.target, distances, rows, mask)
    encoding = ResponseEncoding(
        transformer, settings.metric, params, target, texts, centres
    )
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
