"""The importance of each feature, layer by layer."""

from functools import partial

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._checks import check_fraction
from .._engine.folds import CV, RandomState
from .._engine.plan import Plan
from .._engine.result import (
    FeatureGroups,
    Measure,
    Result,
    over_folds,
)
from .._inputs.layers import Layers, LayersLike
from .._stats.corrections import false_discovery
from .._stats.intervals import intervals
from ._layers import map_layers, tabulate


def layer_profile(
    features: ArrayLike,
    responses: LayersLike,
    *,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    conditional: bool = True,
    feature_groups: FeatureGroups = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Measure and test the importance of each feature in each layer.

    A "layer" is any set of units: a time point or a brain region serves as well.
    Each gets what :class:`~sklearn_mlem.ConditionalPermutationImportance` would give,
    on the same folds. Work that depends on the features alone is done once.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
        The responses. A mapping holds each layer's ``y`` under its label, and a list
        may hold a :class:`~sklearn_mlem.DistanceMatrix` for each layer. A single
        ``y`` is layer 0.
    estimator : estimator, default=None
        An MLEM, or a pipeline or a search that ends in one. None is a default
        :class:`~sklearn_mlem.MLEMRegressor`.
    cv : int, splitter or iterable, default=None
        An integer or None means shuffled folds; None is 5 of them.
    groups : array-like of shape (n_stimuli,), default=None
        Stimuli that are not independent, and are left out together.
    axis : int, default=1
        The axis of the layers in an array. MNE's epochs have time on axis 2.
    labels : array-like of shape (n_layers,), default=None
        The names of the layers. None is their positions, or the mapping's keys.
    conditional : bool, default=True
        Whether to permute only what the other features do not predict.
    feature_groups : dict of list, default=None
        Columns to permute and test together, under a name.
    n_jobs : int, default=None
        The number of threads, or of workers of a joblib backend, that share layers.
    random_state : int or RandomState, default=None
        Seeds the folds. An integer gives every analysis the same ones.
    verbose : int, default=0
        Whether to show a progress bar.

    Returns
    -------
    profile : DataFrame of shape (n_layers * n_features, 8)
        ``layer``; ``feature``; ``importance`` and its ``std`` over the folds;
        ``weight``; ``pvalue``; ``pvalue_fdr``, adjusted over the whole table; and the
        layer's held-out R², ``score``. A constant layer gives NaN, with a warning.

    Examples
    --------
    >>> from sklearn_mlem.analysis import layer_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=2, weights=[20, 0], random_state=0)
    >>> layers = {"all": data.responses, "five": data.responses[:, :5]}
    >>> profile = layer_profile(data.features, layers, random_state=0)
    >>> profile.query("pvalue_fdr < 0.05")["layer"].tolist()
    ['all', 'five']
    """
    layers = Layers(responses, axis, labels)
    plan = Plan(estimator, features, groups, cv, random_state)
    measure = Measure(plan, conditional, feature_groups, tests=True)
    return profile_layers(measure, layers, n_jobs, verbose)


def profile_layers(
    measure: Measure, layers: Layers, n_jobs: int | None, verbose: int = 0
) -> pd.DataFrame:
    """The table of `layer_profile`."""
    results = map_layers(measure, layers, n_jobs=n_jobs, verbose=verbose)
    profile = tabulate(_profile, results)
    profile.insert(6, "pvalue_fdr", false_discovery(profile["pvalue"].to_numpy()))
    return profile


def importance_intervals(
    features: ArrayLike,
    responses: LayersLike,
    *,
    confidence: float = 0.95,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    conditional: bool = True,
    feature_groups: FeatureGroups = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Give each importance a confidence interval, from the jackknife over stimuli.

    The interval is for the importance in the population that the stimuli come from.
    It is symmetric around the square root of the importance, which is close to
    linear in the weight. The intervals are not corrected for their number.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
        The responses, as in :func:`layer_profile`.
    confidence : float, default=0.95
        The level of the intervals.
    estimator, cv, groups, axis, labels, conditional, feature_groups
        As in :func:`layer_profile`.
    n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    intervals : DataFrame of shape (n_layers * n_features, 5)
        ``layer``, ``feature``, ``importance``, ``ci_low`` and ``ci_high``.

    Examples
    --------
    >>> from sklearn_mlem.analysis import importance_intervals
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=2, weights=[20, 0], random_state=0)
    >>> table = importance_intervals(data.features, data.responses, random_state=0)
    >>> (table["ci_low"] > 0).tolist()
    [True, False]
    """
    check_fraction("confidence", confidence)
    layers = Layers(responses, axis, labels)
    plan = Plan(estimator, features, groups, cv, random_state)
    measure = Measure(plan, conditional, feature_groups, roots=True)
    results = map_layers(measure, layers, n_jobs=n_jobs, verbose=verbose)
    return tabulate(partial(_intervals, confidence), results)


def _profile(result: Result) -> pd.DataFrame:
    mean, std = over_folds(result.importances)
    columns = {
        "feature": result.names,
        "importance": mean,
        "std": std,
        "weight": result.weights,
        "pvalue": result.pvalues,
        "score": over_folds(result.scores)[0],
    }
    return pd.DataFrame(columns)


def _intervals(confidence: float, result: Result) -> pd.DataFrame:
    assert result.roots is not None
    mean, _ = over_folds(result.importances)
    low, high = intervals(mean, result.roots, confidence)
    columns = {"importance": mean, "ci_low": low, "ci_high": high}
    return pd.DataFrame({"feature": result.names, **columns})
