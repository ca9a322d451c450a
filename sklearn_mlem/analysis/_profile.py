"""The importance of each feature, layer by layer."""

from collections.abc import Hashable, Mapping
from functools import partial

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._checks import check_fraction, warn
from .._engine.columns import verdict_columns
from .._engine.folds import CV, RandomState
from .._engine.plan import Plan
from .._engine.result import FeatureGroups, Measure, Result, over_folds, warn_of_fragile
from .._engine.significance import Items, Significance
from .._inputs.adjacency import Adjacency, as_edges
from .._inputs.layers import Layers, LayersLike
from .._stats.corrections import Edges
from .._stats.flips import lowest_pvalue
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
    test : {"auto", "signflip", "jackknife"}, default="auto"
        ``"signflip"`` asks whether a feature shifts the responses, given the other
        features. ``"jackknife"`` asks whether its weight is positive, which is right
        only where the MLEM fits well. ``"auto"`` flips signs wherever that applies, and
        else uses the jackknife on the model with stimulus effects: with masked pairs,
        ``feature_distances`` or ``interactions``, and for a feature that the others
        determine.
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
    if confidence is not None:
        check_fraction("confidence", confidence)
    plan = Plan(estimator, features, groups, cv, random_state)
    how = Significance(test, n_flips, items)
    roots = confidence is not None
    measure = Measure(plan, conditional, feature_groups, test=how, roots=roots)
    results = map_layers(measure, layers, n_jobs=n_jobs, verbose=verbose)
    warn_of_fragile(results.values())
    profile = profile_table(results, edges, confidence)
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


def profile_table(
    results: Mapping[Hashable, Result | None],
    edges: Edges | None = None,
    confidence: float | None = None,
) -> pd.DataFrame:
    """The table of `layer_profile`."""
    profile = tabulate(_profile, results)
    verdicts = [None if found is None else found.verdict for found in results.values()]
    tests = verdict_columns(verdicts, edges)
    for position, name in enumerate(("pvalue", "pvalue_fdr"), start=5):
        profile.insert(position, name, tests.pop(name))
    profile = profile.assign(**tests)
    if confidence is not None:
        ends = tabulate(partial(_intervals, confidence), results)
        profile = profile.join(ends[["ci_low", "ci_high"]])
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
    warn_of_fragile(results.values())
    table = tabulate(partial(_intervals, confidence), results)
    table.attrs["confidence"] = confidence
    return table


def _profile(result: Result) -> pd.DataFrame:
    mean, std = over_folds(result.importances)
    columns = {
        "feature": result.names,
        "importance": mean,
        "std": std,
        "weight": result.weights,
        "score": over_folds(result.scores)[0],
    }
    return pd.DataFrame(columns)


def _intervals(confidence: float, result: Result) -> pd.DataFrame:
    assert result.roots is not None
    mean, _ = over_folds(result.importances)
    low, high = intervals(mean, result.roots, confidence)
    columns = {"importance": mean, "ci_low": low, "ci_high": high}
    return pd.DataFrame({"feature": result.names, **columns})
