"""Analyses that return tidy DataFrames."""

from ._ceiling import noise_ceiling
from ._clusters import cluster_units, summarize_clusters
from ._contrast import contrast_profile
from ._decoding import decoding_profile
from ._directions import feature_directions, transfer_profile
from ._geometry import hierarchy_profile, mds_embedding
from ._groups import group_contrast, latencies
from ._models import average_models, model_profile
from ._profile import importance_intervals, layer_profile, searchlight
from ._residuals import residual_profile
from ._rsa import feature_correlations, rsa_profile, rsa_scores
from ._similarity import layer_similarity
from ._subjects import group_profile
from ._theories import compare_theories
from ._units import rotation_control, top_units_curve, unit_profile

__all__ = [
    "average_models",
    "cluster_units",
    "compare_theories",
    "contrast_profile",
    "decoding_profile",
    "feature_correlations",
    "feature_directions",
    "group_contrast",
    "group_profile",
    "hierarchy_profile",
    "importance_intervals",
    "latencies",
    "layer_profile",
    "layer_similarity",
    "mds_embedding",
    "model_profile",
    "noise_ceiling",
    "residual_profile",
    "rotation_control",
    "rsa_profile",
    "rsa_scores",
    "searchlight",
    "summarize_clusters",
    "top_units_curve",
    "transfer_profile",
    "unit_profile",
]
