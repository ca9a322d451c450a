"""Figures of the analyses' tables, as scikit-learn's Display objects."""

import sys

from ._accuracy import PairAccuracyDisplay
from ._geometry import MDSDisplay, NestingDisplay
from ._heatmap import HeatmapDisplay, SimilarityDisplay
from ._matrices import DistanceDisplay, FeatureCorrelationDisplay
from ._profile import DepthDisplay, ProfileDisplay
from ._reading import feature_colors
from ._subjects import RegionDisplay, TimeCourseDisplay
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

# A stored pickle names the module that its Display was in, and finds the class here.
for _module in (
    *("clusters", "correlations", "depth", "distances", "mds"),
    *("nesting", "regions", "similarity", "time_course"),
):
    sys.modules[f"{__name__}._{_module}"] = sys.modules[__name__]
