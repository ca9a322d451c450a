"""The importance of each feature, layer by layer or sphere by sphere."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._checks import check_fraction, warn
from .._engine.evaluator import Evaluator
from .._engine.folds import CV, MIN_STEADY_STIMULI, RandomState
from .._engine.layers import list_some
from .._engine.plan import Plan
from .._engine.result import FeatureGroups
from .._engine.significance import Items, Significance
from .._inputs.layers import (
    Adjacency,
    Layers,
    LayersLike,
    as_edges,
    as_spheres,
    name_layers,
)
from .._inputs.tables import as_table
from .._stats.flips import lowest_pvalue

# Five folds of fewer stimuli are too small to be scored one by one.
MIN_UNPOOLED_STIMULI = 5 * MIN_STEADY_STIMULI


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
    test: str = "auto",
    n_flips: int = 999,
    items: Items = None,
    adjacency: Adjacency = None,
    confidence: float | None = None,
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
    cv : int, "pooled", splitter or iterable, default=None
        An integer or None means shuffled folds; None is 5 of them. ``"pooled"`` adds
        up 20 rounds of folds, and is for designs of under 50 stimuli.
    groups : array-like of shape (n_stimuli,), default=None
        Stimuli that are not independent, such as those of one run. Folds and the test
        take whole groups, and pairs inside a group take no part.
    axis : int, default=1
        The axis of the layers in an array. MNE's epochs have time on axis 2.
    labels : array-like of shape (n_layers,), default=None
        The names of the layers. None is their positions, or the mapping's keys.
    conditional : bool, default=True
        Whether to permute only what the other features do not predict.
    feature_groups : dict of list, default=None
        Columns to permute and test together, under a name.
    test : {"auto", "signflip"}, default="auto"
        The sign-flip test asks whether a feature shifts the responses, given the other
        features. Where it does not apply, ``"auto"`` tests the feature's weight with
        the jackknife: with masked pairs, ``feature_distances`` or ``interactions``, and
        for a feature that the others determine. ``"signflip"`` refuses to.
    n_flips : int, default=999
        The number of sign flips to draw. All layers share them.
    items : array-like of shape (n_stimuli,) or dict, default=None
        The word or the condition that each stimulus uses, for all features or under the
        name of each. It adds a second test, which speaks of new items and not just of
        new stimuli made from these items.
    adjacency : "line" or sparse matrix of shape (n_layers, n_layers), default=None
        Which layers are neighbours; in a ``"line"``, each is next to the following
        one. It adds a test of clusters of neighbouring layers.
    confidence : float, default=None
        A level, such as 0.95, at which to add the :func:`importance_intervals`.
    n_jobs : int, default=None
        The number of threads, or of workers of a joblib backend, that share layers.
    random_state : int or RandomState, default=None
        Seeds the folds and the flips. An integer gives every analysis the same ones.
    verbose : int, default=0
        Whether to show a progress bar.

    Returns
    -------
    profile : DataFrame of shape (n_layers * n_features, n_columns)
        ``layer``; ``feature``; ``importance`` and its ``std`` over the folds;
        ``weight``; ``pvalue``; ``pvalue_fdr``, adjusted over the whole table; the
        layer's held-out R², ``score``; ``sign_flips``, which says whether that was the
        test; and ``pvalue_fwer``, corrected for any false positive in the whole table.
        ``adjacency`` adds ``pvalue_cluster``, which is about the cluster that a row
        lies in, and not about its edges. ``items`` adds ``pvalue_items``,
        ``pvalue_items_fdr`` and ``n_items``. ``confidence`` adds ``ci_low`` and
        ``ci_high``. A layer with nothing to explain gives NaN, with a warning.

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
    edges = as_edges(adjacency, len(layers))
    plan = Plan(estimator, features, groups, cv, random_state)
    how = Significance(test, n_flips, items, edges is not None)
    evaluator = Evaluator(plan, conditional, feature_groups, how, confidence)
    profile = evaluator.layers(layers, n_jobs, verbose).table(list(layers), edges)
    if confidence is not None:
        profile.attrs["confidence"] = confidence
    allow_for_few_groups(profile, plan)
    return profile


def allow_for_few_groups(profile: pd.DataFrame, plan: Plan) -> None:
    """Prefer `pvalue_fwer` where no lone effect could pass the false discovery rate."""
    if plan.groups.codes is None or not profile["sign_flips"].any():
        return
    n_groups = plan.groups.codes.max() + 1
    floor = lowest_pvalue(n_groups)
    if floor * profile["pvalue"].count() < 0.05:
        return
    profile.attrs["pvalue"] = "pvalue_fwer"
    if ((profile["pvalue_fwer"] < 0.05) & (profile["pvalue_fdr"] >= 0.05)).any():
        warn(
            f"With {n_groups} groups no p-value is below {floor:.2g}, so pvalue_fdr "
            "misses even strong effects in a table of this size. Read pvalue_fwer, as "
            "the figures do."
        )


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
    evaluator = Evaluator(plan, conditional, feature_groups, confidence=confidence)
    table = evaluator.layers(layers, n_jobs, verbose).table(list(layers))
    table = table.drop(columns=["std", "score"])
    table.attrs["confidence"] = confidence
    return table


def searchlight(
    features: ArrayLike,
    responses: ArrayLike,
    neighbors: ArrayLike,
    *,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    conditional: bool = True,
    feature_groups: FeatureGroups = None,
    test: str = "auto",
    n_flips: int = 999,
    items: Items = None,
    adjacency: Adjacency = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Measure and test each feature in each neighbourhood of voxels or sensors.

    A *sphere* is any set of units. Each gets what :func:`layer_profile` would give on
    its units, but the spheres are solved together, which is many times faster. For
    NIfTI images, :func:`sklearn_mlem.neuro.volume_searchlight` makes the spheres.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    responses : array-like of shape (n_stimuli, n_units), or Epochs
        The responses. A unit that holds NaN is left out of every sphere, with a
        warning. Of MNE's ``Epochs``, the units are the good channels, each with all
        its times.
    neighbors : sparse matrix of shape (n_spheres, n_units)
        1 where a sphere holds a unit, and 0 elsewhere.
    estimator : estimator, default=None
        As in :func:`layer_profile`. Correlation distance and stimulus effects are
        ``MLEMRegressor(metric="correlation", stimulus_effects=True)``.
    cv : int, "pooled", splitter or iterable, default=None
        As in :func:`layer_profile`, but None is ``"pooled"`` with under 50 stimuli.
    groups : array-like of shape (n_stimuli,), default=None
        The run of each trial. Folds and the test take whole runs, and pairs inside a
        run take no part.
    labels : array-like of shape (n_spheres,), default=None
        The names of the spheres. None is their positions.
    conditional, feature_groups, test, n_flips
        As in :func:`layer_profile`.
    items : array-like of shape (n_stimuli,) or dict, default=None
        The condition of each trial. It adds a test that speaks of new conditions.
    adjacency : "line" or sparse matrix of shape (n_spheres, n_spheres), default=None
        Which spheres are next to each other. It adds a test of clusters.
    n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    profile : DataFrame of shape (n_spheres * n_features, n_columns)
        The table of :func:`layer_profile`, with a sphere as each ``layer``.
        ``pvalue_fwer`` is corrected over all spheres and features. A sphere with
        nothing to explain, or whose distances are undefined, gives NaN.

    Notes
    -----
    Spheres are solved one by one, at the speed of :func:`layer_profile`, past 600
    stimuli, when a feature is tested by the jackknife, and for an estimator that is a
    search, learns from the responses, or has a metric other than the Euclidean, cosine
    and correlation distances.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy import sparse
    >>> from sklearn_mlem.analysis import searchlight
    >>> X = np.arange(60)[:, None] % 2
    >>> y = np.random.default_rng(0).normal(size=(60, 12))
    >>> y[:, [5]] += 3 * X
    >>> neighbors = sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(12, 12))
    >>> profile = searchlight(X, y, neighbors, random_state=0)
    >>> profile.query("pvalue_fwer < 0.05")["layer"].tolist()
    [4, 5, 6]
    """
    table = as_table(features)
    y, spheres, lost = as_spheres(responses, neighbors, table)
    names = name_layers(dict.fromkeys(range(spheres.shape[0])), labels)
    edges = as_edges(adjacency, len(names))
    cv = "pooled" if cv is None and len(table) < MIN_UNPOOLED_STIMULI else cv
    plan = Plan(estimator, features, groups, cv, random_state)
    how = Significance(test, n_flips, items, edges is not None)
    evaluator = Evaluator(plan, conditional, feature_groups, how)
    result = evaluator.spheres(y, spheres, n_jobs, verbose)
    if (empty := np.isnan(result.values["weight"][:, 0]) & ~lost).any():
        warn(
            f"{empty.sum():,} of the spheres give NaN, because they have no unit, "
            "their responses are constant, or the metric is undefined on them: "
            f"{list_some([names[k] for k in np.flatnonzero(empty)])}."
        )
    profile = result.table(names, edges)
    allow_for_few_groups(profile, plan)
    return profile
