"""What the parameters of an MLEM say, once they are checked."""

from collections.abc import Mapping
from dataclasses import dataclass

from sklearn.base import BaseEstimator

from .._checks import check_option
from .._distance_matrix import DistanceMatrix
from .._pairs.distances import LEARNED_METRICS, Metric
from .._pairs.targets import LEARNED_TARGETS, TARGETS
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

    @property
    def learns_from_y(self) -> bool:
        """Whether each training set gives the pairs another target."""
        return (
            self.response_transformer is not None
            or self.target in LEARNED_TARGETS
            or self.metric in LEARNED_METRICS
        )
