"""scikit-learn's own checks, and what importing the package costs."""

import subprocess
import sys

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_mlem import (
    ConditionalPermutationImportance,
    MLEMRegressor,
    MLEMRegressorCV,
    PairwiseFeatureTransformer,
)
from sklearn_mlem.exceptions import InputWarning


@parametrize_with_checks(
    [
        PairwiseFeatureTransformer(),
        MLEMRegressor(),
        MLEMRegressorCV(),
        ConditionalPermutationImportance(random_state=0),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    measures = isinstance(estimator, ConditionalPermutationImportance)
    if measures and check.func.__name__ == "check_regressor_multioutput":
        # It has 10 features for 11 stimuli, so the folds learn nothing that holds.
        with pytest.warns(InputWarning, match="too many features for so few stimuli"):
            check(estimator)
    else:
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
