"""Metric-Learning Encoding Models for scikit-learn."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

__all__ = [
    "ConditionalPermutationImportance",
    "DistanceMatrix",
    "HFActivationExtractor",
    "HFAudioExtractor",
    "HFImageExtractor",
    "MLEMRegressor",
    "MLEMRegressorCV",
    "PairwiseFeatureTransformer",
]

# Each name is imported at its first use, so that the command can answer --help without
# waiting for scikit-learn. A type checker reads the imports below instead.
_HOMES = {
    "ConditionalPermutationImportance": "._importance",
    "DistanceMatrix": "._distance_matrix",
    "HFActivationExtractor": ".hf",
    "HFAudioExtractor": ".hf",
    "HFImageExtractor": ".hf",
    "MLEMRegressor": "._regressor",
    "MLEMRegressorCV": "._regressor",
    "PairwiseFeatureTransformer": "._features",
}
_MODULES = (
    "analysis",
    "behavior",
    "datasets",
    "exceptions",
    "hf",
    "metrics",
    "neuro",
    "plot",
)

if TYPE_CHECKING:
    from ._distance_matrix import DistanceMatrix
    from ._features import PairwiseFeatureTransformer
    from ._importance import ConditionalPermutationImportance
    from ._regressor import MLEMRegressor, MLEMRegressorCV
    from .hf import HFActivationExtractor, HFAudioExtractor, HFImageExtractor
else:

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f".{name}", __name__)
        if name in _HOMES:
            return getattr(import_module(_HOMES[name], __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_MODULES})
