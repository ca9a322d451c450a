"""Figures of the analyses' tables, as scikit-learn's Display objects."""

from ._accuracy import PairAccuracyDisplay
from ._clusters import LayerClusterDisplay, UnitClusterDisplay
from ._correlations import FeatureCorrelationDisplay
from ._mds import MDSDisplay
from ._profile import ProfileDisplay
from ._units import TopUnitsDisplay, UnitScoreDisplay

__all__ = [
    "FeatureCorrelationDisplay",
    "LayerClusterDisplay",
    "MDSDisplay",
    "PairAccuracyDisplay",
    "ProfileDisplay",
    "TopUnitsDisplay",
    "UnitClusterDisplay",
    "UnitScoreDisplay",
]
