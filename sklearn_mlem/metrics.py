"""Scorers that correlate predicted and neural distances, as RSA does.

Pass one as ``scoring``. Each takes an MLEM, or a pipeline or search that ends in one.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ._distance_matrix import DistanceMatrix
from ._encoding import check_usable
from ._pairs.blocks import tiles
from ._pairs.limits import check_ranks
from ._pairs.targets import mid_ranks
from ._wrappers import unwrap

__all__ = ["pearson_scorer", "spearman_scorer"]


def pearson_scorer(
    estimator: Any, X: ArrayLike, y: ArrayLike | DistanceMatrix
) -> float:
    """Correlate the predicted target with the true one, over the pairs within ``X``.

    Parameters
    ----------
    estimator : estimator
        The fitted model.
    X : array-like of shape (n_stimuli, n_features)
        The features.
    y : array-like of shape (n_stimuli,) or (n_stimuli, n_units), or DistanceMatrix
        The responses or their distances.

    Returns
    -------
    score : float
        Pearson's r: 0 if the prediction is constant, and NaN if the distances are.

    Examples
    --------
    >>> from sklearn_mlem import MLEMRegressor
    >>> from sklearn_mlem.metrics import pearson_scorer
    >>> X, y = [["a"], ["a"], ["b"], ["b"]], [0, 1, 4, 5]
    >>> round(pearson_scorer(MLEMRegressor().fit(X, y), X, y), 2)
    0.84
    """
    mlem, features = unwrap(estimator, X)
    return float(mlem._moments(features, y).correlation(mlem._beta))


def spearman_scorer(
    estimator: Any, X: ArrayLike, y: ArrayLike | DistanceMatrix
) -> float:
    """Correlate the ranks of predicted and true distances, over the pairs within ``X``.

    Ranks need all pairs at once, so the limit is 15,000 stimuli.

    Parameters
    ----------
    estimator : estimator
        The fitted model.
    X : array-like of shape (n_stimuli, n_features)
        The features.
    y : array-like of shape (n_stimuli,) or (n_stimuli, n_units), or DistanceMatrix
        The responses or their distances.

    Returns
    -------
    score : float
        Spearman's ρ: 0 if the prediction is constant, and NaN if the distances are.

    Examples
    --------
    >>> from sklearn_mlem import MLEMRegressor
    >>> from sklearn_mlem.metrics import spearman_scorer
    >>> X, y = [["a"], ["a"], ["b"], ["b"]], [0, 1, 4, 5]
    >>> round(spearman_scorer(MLEMRegressor().fit(X, y), X, y), 2)
    0.85
    """
    mlem, features = unwrap(estimator, X)
    pairs = mlem._pairs(features, y)
    rows = pairs.design.stimuli
    check_ranks(len(rows), 8, "Use pearson_scorer, or smaller test folds.")
    true, predicted = [], []
    for a, b in tiles(len(rows), pairs.design.n_terms, pairs.distances.width):
        distances = pairs.distances.tile(rows[a], rows[b])
        kept = (rows[a, None] < rows[b]) & ~np.isnan(distances)
        true.append(distances[kept])
        predicted.append(pairs.design.predict(mlem._beta, rows[a, None], rows[b])[kept])
    check_usable(sum(map(len, true)), "The test set")
    ranks = [mid_ranks(np.concatenate(values)) for values in (true, predicted)]
    if np.ptp(ranks[0]) == 0:
        return np.nan
    return float(stats.pearsonr(*ranks).statistic) if np.ptp(ranks[1]) else 0.0
