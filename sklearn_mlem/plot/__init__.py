"""Figures of the analyses' tables, as scikit-learn's Display objects."""

from ._accuracy import PairAccuracyDisplay
from ._correlations import FeatureCorrelationDisplay
from ._profile import ProfileDisplay

__all__ = [
    "FeatureCorrelationDisplay",
    "PairAccuracyDisplay",
    "ProfileDisplay",
]
