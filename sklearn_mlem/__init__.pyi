from . import analysis as analysis
from . import behavior as behavior
from . import datasets as datasets
from . import exceptions as exceptions
from . import hf as hf
from . import metrics as metrics
from . import neuro as neuro
from . import plot as plot
from ._distance_matrix import DistanceMatrix as DistanceMatrix
from ._features import PairwiseFeatureTransformer as PairwiseFeatureTransformer
from ._importance import (
    ConditionalPermutationImportance as ConditionalPermutationImportance,
)
from ._regressor import MLEMRegressor as MLEMRegressor
from ._regressor import MLEMRegressorCV as MLEMRegressorCV
from .hf import HFActivationExtractor as HFActivationExtractor
from .hf import HFAudioExtractor as HFAudioExtractor
from .hf import HFImageExtractor as HFImageExtractor

__version__: str
