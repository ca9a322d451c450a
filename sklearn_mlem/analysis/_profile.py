"""The importance of each feature, layer by layer or sphere by sphere."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._checks import check_fraction, warn
from .._engine.evaluator import Evaluator
from .._engine.folds import CV, RandomState
from .._engine.layers import list_some
from .._engine.plan import Plan
from .._engine.questions import Asked, FeatureGroups, ItemsLike
from .._engine.significance import Significance
from .._inputs.layers import (
    Adjacency,
    Layers,
    LayersLike,
    as_edges,
    as_spheres,
    name_layers,
)
from .._inputs.tables import as_table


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
    items: ItemsLike = None,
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
        An integer means that many shuffled folds. None is five, or fewer when a fold
        would hold under 4 stimuli or 2 groups, repeated until about 200 stimuli have
        been held out. ``"pooled"`` is 20 such rounds, each of which is one "split".
    groups : array-like of shape (n_stimuli,), default=None
        Stimuli that are not independent, such as those of one run. Folds and the test
        take whole groups, and pairs inside a group take no part. If every group has
        the same mix of features, each one's mean response is subtracted. With None,
        copies of a stimulus are groups.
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
        the jackknife: with many masked pairs, ``feature_distances`` or
        ``interactions``, and for a feature that several others determine.
        ``"signflip"`` refuses to.
    n_flips : int, default=999
        The number of sign flips to draw. All layers share them.
    items : array-like of shape (n_stimuli,) or dict, default=None
        The word or the condition that each stimulus uses, for all features or under the
        name of each. No feature is then credited with the likeness of an item to
        itself, and a second test speaks of new items.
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
        Read ``importance``, the drop in held-out R², and ``significant``, the verdict,
        for each ``layer`` and ``feature``. With ``items``, ``significant_items`` says
        whether that holds for new items too. A verdict is corrected for the whole
        table, and is missing where no data could have made it true. :ref:`columns`
        explains the other columns, and ``attrs["choices"]`` says what each "auto"
        became.

        Features that no pair tells apart get NaN, and one more row, such as
        ``"number + aux"``, that measures them together. A constant feature gives NaN.
        So does a layer with nothing to explain, with a warning.

    Examples
    --------
    >>> from sklearn_mlem.analysis import layer_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=2, weights=[20, 0], random_state=0)
    >>> layers = {"all": data.responses, "five": data.responses[:, :5]}
    >>> profile = layer_profile(data.features, layers, random_state=0)
    >>> profile.query("significant")["layer"].tolist()
    ['all', 'five']
    """
    layers = Layers(responses, axis, labels)
    edges = as_edges(adjacency, len(layers))
    asked = Asked(items, conditional, feature_groups)
    plan = Plan(estimator, features, groups, cv, random_state, layers, asked)
    how = Significance(test, n_flips, edges is not None)
    evaluator = Evaluator(plan, how, confidence)
    profile = evaluator.layers(layers, n_jobs, verbose).table(list(layers), edges)
    if confidence is not None:
        profile.attrs["confidence"] = confidence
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
    items: ItemsLike = None,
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
    estimator, cv, groups, axis, labels, conditional, feature_groups, items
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
    asked = Asked(items, conditional, feature_groups)
    plan = Plan(estimator, features, groups, cv, random_state, layers, asked)
    evaluator = Evaluator(plan, confidence=confidence)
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
    items: ItemsLike = None,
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
    estimator, cv
        As in :func:`layer_profile`.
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
    Spheres are solved one by one, at the speed of :func:`layer_profile`, past 2,000
    stimuli, and for an estimator that is a search or that learns from the responses.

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
    >>> profile.query("significant")["layer"].tolist()
    [4, 5, 6]
    """
    table = as_table(features)
    y, spheres, lost = as_spheres(responses, neighbors, table)
    names = name_layers(dict.fromkeys(range(spheres.shape[0])), labels)
    edges = as_edges(adjacency, len(names))
    asked = Asked(items, conditional, feature_groups)
    plan = Plan(estimator, features, groups, cv, random_state, None, asked)
    how = Significance(test, n_flips, edges is not None)
    evaluator = Evaluator(plan, how)
    result = evaluator.spheres(y, spheres, n_jobs, verbose)
    if (empty := np.isnan(result.score) & ~lost).any():
        warn(
            f"{empty.sum():,} of the spheres give NaN, because they have no unit, "
            "their responses are constant, or the metric is undefined on them: "
            f"{list_some([names[k] for k in np.flatnonzero(empty)])}."
        )
    return result.table(names, edges)
