"""Figures of the analyses' tables, as scikit-learn's Display objects."""

from .._stored import answer_for_moved_modules
from ._accuracy import PairAccuracyDisplay
from ._geometry import MDSDisplay, NestingDisplay
from ._heatmap import HeatmapDisplay, SimilarityDisplay
from ._interventions import InterventionDisplay
from ._matrices import DistanceDisplay, FeatureCorrelationDisplay
from ._profile import DepthDisplay, ProfileDisplay
from ._reading import feature_colors
from ._subjects import RegionDisplay, TimeCourseDisplay
from ._theories import TheoryDisplay
from ._transfer import TransferDisplay
from ._units import (
    LayerClusterDisplay,
    TopUnitsDisplay,
    UnitClusterDisplay,
    UnitScoreDisplay,
)

__all__ = [
    "DepthDisplay",
    "DistanceDisplay",
    "FeatureCorrelationDisplay",
    "HeatmapDisplay",
    "InterventionDisplay",
    "LayerClusterDisplay",
    "MDSDisplay",
    "NestingDisplay",
    "PairAccuracyDisplay",
    "ProfileDisplay",
    "RegionDisplay",
    "SimilarityDisplay",
    "TheoryDisplay",
    "TimeCourseDisplay",
    "TopUnitsDisplay",
    "TransferDisplay",
    "UnitClusterDisplay",
    "UnitScoreDisplay",
    "feature_colors",
]

answer_for_moved_modules(__name__)
