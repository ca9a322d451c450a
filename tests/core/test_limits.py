"""Memory grows with the stimuli, and what would grow faster is refused at once."""

import tracemalloc

import numpy as np
import pytest

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    MLEMRegressor,
    PairwiseFeatureTransformer,
)
from sklearn_mlem.metrics import spearman_scorer

rng = np.random.default_rng(0)
X, Y = rng.integers(3, size=(60_000, 3)), rng.normal(size=(60_000, 2))


@pytest.fixture
def _little_memory():
    """Fail past 100 MB. One number for each pair of X would take 14 GB."""
    tracemalloc.start()
    yield
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100e6


def small():
    return MLEMRegressor().fit(X[:20], Y[:20])


PAST_A_LIMIT = {
    "explicit pairs": lambda: PairwiseFeatureTransformer().fit(X).transform_pairs(X),
    "permutations": lambda: ConditionalPermutationImportance(n_permutations=1).fit(
        X, Y
    ),
    "square": lambda: small().predict_distances(X),
    "matrix": lambda: DistanceMatrix(np.broadcast_to(0.0, (30_000, 30_000))),
    "rank": lambda: MLEMRegressor(target="rank").fit(X, Y),
    "spearman": lambda: spearman_scorer(small(), X, Y),
    "features": lambda: MLEMRegressor().fit(np.ones((500, 301)), Y[:500]),
    "interactions": lambda: MLEMRegressor(interactions=True).fit(
        np.ones((500, 31)), Y[:500]
    ),
}


@pytest.mark.usefixtures("_little_memory")
@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_refused_with_the_memory_and_a_way_round(name):
    with pytest.raises(ValueError, match=r"The limit is .* GB\. \w"):
        PAST_A_LIMIT[name]()


@pytest.mark.usefixtures("_little_memory")
def test_the_analysis_lists_no_pairs():
    result = ConditionalPermutationImportance(random_state=0).fit(X, Y + X[:, :1])
    assert result.pvalues_[0] < 1e-10


@pytest.mark.usefixtures("_little_memory")
def test_many_units_make_no_matrix_of_units():
    y = np.random.default_rng(0).normal(size=(40, 20_000)) + X[:40, :1]
    assert ConditionalPermutationImportance().fit(X[:40], y).cv_scores_.mean() > 0.9
