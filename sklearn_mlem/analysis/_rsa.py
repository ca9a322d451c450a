"""Representational similarity analysis, plain and reweighted, on the MLEM's folds."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._checks import check_option
from .._evaluation import Evaluation, over_folds
from .._folds import RandomState, make_splits
from .._pairs.blocks import tiles
from .._pairs.design import Design
from .._pairs.limits import check_ranks
from .._pairs.moments import Moments
from .._pairs.targets import mid_ranks
from .._problem import Fold
from .._regressor import ALPHAS
from ..exceptions import InputError
from ._baseline import plain_evaluation
from ._layers import map_layers, split_layers, stack_layers

_METHODS = ["RSA", "FR-RSA", "MLEM"]


def rsa_profile(
    features: ArrayLike,
    responses: Any,
    *,
    correlation: str = "pearson",
    estimator: Any = None,
    cv: Any = None,
    groups: ArrayLike | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Correlate each feature's pair differences with the neural distances.

    This is classic RSA (Kriegeskorte et al. 2008), one feature at a time, on the test
    folds of :func:`layer_profile`. A feature that is not encoded still scores if it
    goes together with one that is.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
        The responses, as in :func:`layer_profile`.
    correlation : {"pearson", "spearman"}, default="pearson"
        Pearson's is that of Δ² with the estimator's target, which is by default the
        squared distance. Spearman's ranks the pairs of each test fold, which is
        slower, and takes at most 15,000 stimuli in a fold.
    estimator : estimator, default=None
        An MLEM, alone or behind a :class:`~sklearn_mlem.PairwiseFeatureTransformer`,
        that says how features and responses are compared.
    cv, groups, axis, labels, n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    profile : DataFrame of shape (n_layers * n_features, 4)
        ``layer``; ``feature``; the mean ``correlation``, which is 0 in a fold where
        the feature does not vary; and its ``std`` over the folds.

    Examples
    --------
    >>> from sklearn_mlem.analysis import rsa_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=2, weights=[20, 0], random_state=0)
    >>> profile = rsa_profile(data.features, data.responses, random_state=0)
    >>> (profile["correlation"] > 0.9).tolist()
    [True, False]
    """
    layers = split_layers(responses, axis, labels)
    evaluation, stimuli = plain_evaluation(
        estimator, features, groups, cv, random_state
    )
    _check_correlation(correlation, evaluation)
    function = partial(_by_feature, evaluation, correlation, stimuli.encoder.names)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    return stack_layers(tables, ["feature"])


def rsa_scores(
    features: ArrayLike,
    responses: Any,
    *,
    correlation: str = "pearson",
    estimator: Any = None,
    cv: Any = None,
    groups: ArrayLike | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Compare RSA, feature-reweighted RSA and the MLEM on the same held-out pairs.

    Each predicts the target from a weighted sum of the features' Δ². RSA gives all
    features the same weight. FR-RSA (Kaniuth and Hebart 2022) learns the weights by
    ridge regression on the standardised Δ², with no constraint on their sign. Its
    penalty, from 1e-4 to 1e4 for each pair, is the one with the best Pearson
    correlation on folds inside the training set.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
        The responses, as in :func:`layer_profile`.
    correlation : {"pearson", "spearman"}, default="pearson"
        How predictions are scored, as in :func:`rsa_profile`.
    estimator : estimator, default=None
        The MLEM, alone or behind a :class:`~sklearn_mlem.PairwiseFeatureTransformer`.
        The other two methods share its target, but not its interactions.
    cv, groups, axis, labels, n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    scores : DataFrame of shape (n_layers * 3, 5)
        ``layer``; ``method``, which is "RSA", "FR-RSA" or "MLEM"; the mean held-out
        ``correlation``; its ``std`` over the folds; and ``n_negative``, the mean
        number of features with a negative weight, which no metric can have.

    Examples
    --------
    >>> from sklearn_mlem.analysis import rsa_scores
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(weights=[20, 1, 0, 0, 0], random_state=0)
    >>> scores = rsa_scores(data.features, data.responses, random_state=0)
    >>> scores.query("correlation > 0.9")["method"].tolist()
    ['FR-RSA', 'MLEM']
    """
    layers = split_layers(responses, axis, labels)
    evaluation, stimuli = plain_evaluation(
        estimator, features, groups, cv, random_state
    )
    _check_correlation(correlation, evaluation)
    function = partial(_by_method, evaluation, correlation, len(stimuli.encoder.names))
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    return stack_layers(tables, ["method"])


def _check_correlation(correlation: str, evaluation: Evaluation) -> None:
    check_option("correlation", correlation, ("pearson", "spearman"))
    if correlation == "spearman":
        largest = max(len(test) for _, test in evaluation.splits)
        check_ranks(largest, 8, "Use correlation='pearson', or more folds.")


def _by_feature(
    evaluation: Evaluation, correlation: str, names: list[Any], y: Any
) -> pd.DataFrame:
    problem = evaluation.problem(y)
    betas = np.eye(len(names), problem.pairs.design.n_terms, k=1)
    folds = problem.folds(problem.rows, evaluation.splits, evaluation.codes)
    values = [_correlate(fold, betas, correlation, evaluation.codes) for fold in folds]
    mean, std = over_folds(np.transpose(values))
    return pd.DataFrame({"feature": names, "correlation": mean, "std": std})


def _by_method(
    evaluation: Evaluation, correlation: str, n_features: int, y: Any
) -> pd.DataFrame:
    problem, mlem = evaluation.problem(y), evaluation.mlem
    squares = slice(1, 1 + n_features)
    values, negatives = [], []
    for fold in problem.folds(problem.rows, evaluation.splits, evaluation.codes):
        design, rows = fold.pairs.design, fold.train_rows
        betas = np.zeros((len(_METHODS), design.n_terms))
        betas[0, squares] = 1 / design.spans(rows)[squares]
        best = np.nansum(list(_inner_scores(evaluation, fold, n_features)), 0).argmax()
        betas[1] = _ridge_path(fold.train, n_features)[best]
        alpha = mlem._choose_alpha(problem, rows, evaluation.groups)
        betas[2] = mlem._solve(fold.train, design, rows, alpha)
        values.append(_correlate(fold, betas, correlation, evaluation.codes))
        negatives.append((betas[:, squares] < 0).sum(axis=1))
    mean, std = over_folds(np.transpose(values))
    columns = {"correlation": mean, "std": std, "n_negative": np.mean(negatives, 0)}
    return pd.DataFrame({"method": _METHODS, **columns})


def _ridge_path(train: Moments, n_features: int) -> np.ndarray:
    """The weights of ridge on the standardised squares, for each penalty."""
    active = np.flatnonzero(train.covariance.diagonal()[: 1 + n_features] > 0)
    covariance = train.covariance[np.ix_(active, active)]
    penalties = np.multiply.outer(ALPHAS, np.diag(covariance.diagonal()))
    betas = np.zeros((len(ALPHAS), len(train.gram)))
    betas[:, active] = np.linalg.solve(
        covariance + penalties, train.cross_covariance[active]
    )
    return betas


def _inner_scores(
    evaluation: Evaluation, fold: Fold, n_features: int
) -> Iterator[np.ndarray]:
    """How each penalty does on each fold inside the training set."""
    rows, codes = fold.train_rows, evaluation.codes
    groups = None if codes is None else codes[rows]
    try:
        inner = make_splits(None, evaluation.table.iloc[rows], groups, evaluation.seed)
    except ValueError as error:
        raise InputError(
            f"FR-RSA chooses its penalty on folds inside each training set. {error}"
        ) from None
    splits = [(rows[train], rows[test]) for train, test in inner]
    for (train, test), (_, held_out) in zip(
        fold.pairs.split(rows, splits), splits, strict=True
    ):
        test = fold.pairs.between(test, held_out, codes)
        usable = train.n_pairs > 0 and test.n_pairs > 0
        yield (
            test.correlation(_ridge_path(train, n_features))
            if usable
            else np.zeros(len(ALPHAS))
        )


def _correlate(
    fold: Fold, betas: np.ndarray, correlation: str, groups: np.ndarray | None
) -> np.ndarray:
    """The correlation of each row's prediction with the held-out target."""
    if correlation == "pearson":
        return fold.test.correlation(betas)
    if np.isnan(fold.test.variance):
        return np.full(len(betas), np.nan)
    design, distances, rows = fold.pairs.design, fold.pairs.distances, fold.test_rows
    pieces = []
    for a, b in tiles(len(rows), design.n_terms, distances.width):
        tile = distances.tile(rows[a], rows[b])
        kept = ~np.isnan(tile) if a != b else np.triu(~np.isnan(tile), 1)
        if groups is not None:
            kept &= groups[rows[a], None] != groups[rows[b]]
        i, j = np.nonzero(kept)
        pieces.append((rows[a][i], rows[b][j], tile[kept]))
    true = _unit_ranks([values for *_, values in pieces])
    return np.array(
        [
            true @ _unit_ranks([_predict(design, beta, i, j) for i, j, _ in pieces])
            for beta in betas
        ]
    )


def _predict(
    design: Design, beta: np.ndarray, i: np.ndarray, j: np.ndarray
) -> np.ndarray:
    """βᵀz without the intercept, from only the terms that have a weight."""
    total = np.zeros(len(i))
    for k in np.flatnonzero(beta[1:]):
        f, g = design.terms[k]
        delta = design.features[f].differences(i, j)
        other = delta if f == g else design.features[g].differences(i, j)
        total += beta[1 + k] * delta * other
    return total


def _unit_ranks(pieces: list[np.ndarray]) -> np.ndarray:
    """Centred ranks of unit length, or zeros if all values are equal."""
    ranks = mid_ranks(np.concatenate(pieces))
    ranks -= ranks.mean()
    return ranks / (np.linalg.norm(ranks) or 1.0)
