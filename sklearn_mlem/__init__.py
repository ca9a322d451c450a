"""Metric-Learning Encoding Models for scikit-learn."""

from ._distance_matrix import DistanceMatrix
from ._features import PairwiseFeatureTransformer
from ._importance import ConditionalPermutationImportance
from ._regressor import MLEMRegressor, MLEMRegressorCV
from .hf import HFActivationExtractor

__version__ = "0.1.0"

__all__ = [
    "ConditionalPermutationImportance",
    "DistanceMatrix",
    "HFActivationExtractor",
    "MLEMRegressor",
    "MLEMRegressorCV",
    "PairwiseFeatureTransformer",
]
