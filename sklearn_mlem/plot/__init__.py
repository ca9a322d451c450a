"""Figures of the analyses' tables, as scikit-learn's Display objects."""

from ._accuracy import PairAccuracyDisplay
from ._clusters import LayerClusterDisplay, UnitClusterDisplay
from ._correlations import FeatureCorrelationDisplay
from ._depth import DepthDisplay
from ._distances import DistanceDisplay
from ._heatmap import HeatmapDisplay
from ._mds import MDSDisplay
from ._nesting import NestingDisplay
from ._profile import ProfileDisplay
from ._reading import feature_colors
from ._regions import RegionDisplay
from ._similarity import SimilarityDisplay
from ._time_course import TimeCourseDisplay
from ._units import TopUnitsDisplay, UnitScoreDisplay

__all__ = [
    "DepthDisplay",
    "DistanceDisplay",
    "FeatureCorrelationDisplay",
    "HeatmapDisplay",
    "LayerClusterDisplay",
    "MDSDisplay",
    "NestingDisplay",
    "PairAccuracyDisplay",
    "ProfileDisplay",
    "RegionDisplay",
    "SimilarityDisplay",
    "TimeCourseDisplay",
    "TopUnitsDisplay",
    "UnitClusterDisplay",
    "UnitScoreDisplay",
    "feature_colors",
]
