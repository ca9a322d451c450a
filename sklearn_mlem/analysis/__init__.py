"""Analyses that return tidy DataFrames."""

from ._correlations import feature_correlations
from ._profile import importance_intervals, layer_profile
from ._subjects import group_profile, noise_ceiling
from ._units import top_units_curve, unit_profile

__all__ = [
    "feature_correlations",
    "group_profile",
    "importance_intervals",
    "layer_profile",
    "noise_ceiling",
    "top_units_curve",
    "unit_profile",
]
