"""Scorers that correlate predicted and neural distances, as RSA does.

Pass one as ``scoring``. Each takes an MLEM, or a pipeline or search that ends in one.
"""

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest

from ._distance_matrix import DistanceMatrix
from ._engine.encoding import check_usable
from ._engine.wrappers import scored_moments, scored_pairs
from ._inputs.tables import MIN_STIMULI
from ._pairs.blocks import check_ranks
from ._pairs.effects import centred_pairs
from ._pairs.pairs import spearman

__all__ = ["pearson_scorer", "spearman_scorer"]


def pearson_scorer(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike | DistanceMatrix,
    groups: ArrayLike | None = None,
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
    groups : array-like of shape (n_stimuli,), default=None
        Pairs inside a group are left out.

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
    beta, moments = scored_moments(estimator, X, y, groups=groups)
    return float(moments.correlation(beta))


def spearman_scorer(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike | DistanceMatrix,
    groups: ArrayLike | None = None,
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
    groups : array-like of shape (n_stimuli,), default=None
        Pairs inside a group are left out.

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
    fit, pairs = scored_pairs(estimator, X, y, groups)
    rows = pairs.design.stimuli
    check_ranks(len(rows), 8, "Use pearson_scorer, or smaller test folds.")
    check_usable(pairs.design.gram(rows)[0, 0], "The test set")
    if fit.stimulus_effects and len(rows) >= MIN_STIMULI:
        pairs = centred_pairs(pairs)
    return float(spearman(pairs, fit.beta[None], rows)[0])


def _request_groups() -> MetadataRequest:
    request = MetadataRequest(owner=__name__)
    request.score.add_request(param="groups", alias=True)
    return request


# With metadata routing, a search then gives these scorers the groups of each fold.
for _scorer in (pearson_scorer, spearman_scorer):
    vars(_scorer)["get_metadata_routing"] = _request_groups
