"""scikit-learn's own checks, and what importing the package costs."""

import subprocess
import sys

from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_mlem import (
    ConditionalPermutationImportance,
    MLEMRegressor,
    MLEMRegressorCV,
    PairwiseFeatureTransformer,
)


@parametrize_with_checks(
    [
        PairwiseFeatureTransformer(),
        MLEMRegressor(),
        MLEMRegressorCV(),
        ConditionalPermutationImportance(),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_a_diagonal_analysis_loads_no_heavy_library():
    script = """
import sys
from sklearn_mlem import analysis, datasets
data = datasets.make_mlem()
analysis.layer_profile(data.features, data.responses)
print({"torch", "transformers", "cvxpy", "matplotlib"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == "set()"
