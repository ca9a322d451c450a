"""The shape of the cloud of stimuli: maps of it, and how its clusters nest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import eigh, orthogonal_procrustes
from scipy.spatial.distance import pdist, squareform
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.manifold import smacof

from .._checks import check_count
from .._engine.encoding import Settings, Stimuli, learn_encoding
from .._engine.evaluator import Evaluator
from .._engine.folds import CV, RandomState, draw_seed
from .._engine.layers import map_layers, stack_layers
from .._engine.plan import Plan
from .._engine.questions import Asked, ItemsLike
from .._engine.wrappers import final_settings, seeded
from .._inputs.layers import Layers, LayersLike
from .._inputs.responses import ConstantResponsesError, Responses
from .._inputs.tables import find_column
from .._pairs.blocks import MAX_RANKED_STIMULI, blocks, check_limit
from .._pairs.design import Categorical, members
from .._pairs.distances import Distances
from ..exceptions import InputError

_MAX_STIMULI = 10_000
Order = Sequence[str | int] | None


def mds_embedding(
    responses: LayersLike,
    *,
    max_stimuli: int = 1000,
    estimator: BaseEstimator | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Place the stimuli in a plane, so as to keep each layer's neural distances.

    This is metric MDS (Kruskal 1964), started from the classical solution. Each map
    is turned or mirrored to match the one before it.

    Parameters
    ----------
    responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
        The responses, as in :func:`layer_profile`. Negative distances count as 0,
        and none may be NaN.
    max_stimuli : int, default=1000
        With more stimuli, all layers show one random sample of this size. The limit
        is 10,000.
    estimator : estimator, default=None
        The MLEM whose ``metric`` and ``response_transformer`` to use.
    axis, labels, n_jobs, verbose
        As in :func:`layer_profile`.
    random_state : int or RandomState, default=None
        Seeds the sample.

    Returns
    -------
    embedding : DataFrame of shape (n_layers * n_sampled, 6)
        ``layer``; ``stimulus``, its position among all ``n_stimuli``; ``x``; ``y``;
        the layer's ``stress``, which is the root of the squared errors of the
        distances over the squared distances, and 0 for a faithful map; and
        ``n_stimuli``. A constant layer gives NaN, with a warning.

    Examples
    --------
    >>> from sklearn_mlem.analysis import mds_embedding
    >>> from sklearn_mlem.datasets import make_mlem
    >>> responses = make_mlem(random_state=0).responses
    >>> mds_embedding(responses, max_stimuli=50, random_state=0).shape
    (50, 6)
    """
    check_count("max_stimuli", max_stimuli, 3)
    layers = Layers(responses, axis, labels)
    n_stimuli, *others = dict.fromkeys(map(len, layers.values()))
    if others or n_stimuli < 3:
        raise InputError(
            "All layers must hold the same stimuli, and at least 3; got "
            f"{' and '.join(map(str, [n_stimuli, *others]))}."
        )
    seed = draw_seed(random_state)
    rows = subsample(n_stimuli, max_stimuli, seed)
    size, remedy = len(rows), "Lower max_stimuli."
    check_limit(size, _MAX_STIMULI, "stimuli in a map", 8 * size**2, remedy)

    function = partial(_embed, final_settings(seeded(estimator, seed)), rows)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    for before, table in pairwise(t for t in tables.values() if t is not None):
        points = table[["x", "y"]].to_numpy()
        rotation, _ = orthogonal_procrustes(points, before[["x", "y"]])
        table[["x", "y"]] = points @ rotation
    return stack_layers(tables, ["stimulus"]).assign(n_stimuli=n_stimuli)


def _embed(settings: Settings, rows: np.ndarray, y: Responses) -> pd.DataFrame:
    tile = neural_distances(settings, y).tile(rows, rows)
    if np.isnan(tile).any():
        i, j = rows[np.argwhere(np.isnan(tile))[0]]
        raise InputError(
            f"A map needs every distance, but that of rows {i} and {j} is NaN."
        )
    distances = np.maximum(squareform(tile, checks=False), 0)
    if not (scale := np.sqrt(np.mean(distances**2))):
        raise ConstantResponsesError
    # On one scale, SMACOF stops at the same point whatever the units of y.
    distances /= scale
    square = squareform(distances)
    points, _ = smacof(
        square, init=_classical(square), n_init=1, eps=1e-5, normalized_stress=False
    )
    points = points - points.mean(axis=0)
    stress = np.sqrt(np.mean((pdist(points) - distances) ** 2))
    x, y = scale * points.T
    return pd.DataFrame({"stimulus": rows, "x": x, "y": y, "stress": stress})


def _classical(distances: np.ndarray) -> np.ndarray:
    """Torgerson's scaling: the two main axes of the doubly centred squares."""
    inner = -(distances**2) / 2
    inner -= inner.mean(axis=0)
    inner -= inner.mean(axis=1, keepdims=True)
    values, vectors = eigh(inner, subset_by_index=(len(inner) - 2, len(inner) - 1))
    return (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1].copy()


def hierarchy_profile(
    features: ArrayLike,
    responses: LayersLike,
    *,
    order: Order = None,
    depth: int = 3,
    max_stimuli: int = 1000,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    items: ItemsLike = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Measure how well each feature's clusters nest inside those of the ones before.

    Take a stimulus and two others that agree with it on all features before level k.
    One also agrees with it on the feature of level k, and one does not. The nesting
    is the chance that the first is the nearer, averaged over stimuli. It is 0.5 if
    the feature does not cluster, and 1 at every level only if the clusters form a
    tree in this order, with no overlap. Three equally strong binary features, which
    form a cube and no tree, reach about 0.8 in any order: to tell the two apart,
    compare with the reversed ``order``.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features. Only categorical ones form clusters. Stimuli for which one is
        missing are left out of its level, and are a cluster for the levels below.
    responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
        The responses, as in :func:`layer_profile`.
    order : list, default=None
        The features of the levels, outermost first, by name or position. By default,
        each layer has its own: its most important ones in :func:`layer_profile`.
        They are then chosen on the same stimuli, so a nesting just over 0.5 is no
        evidence of a cluster.
    depth : int, default=3
        The number of levels, if there is no ``order`` and there are enough features.
    max_stimuli : int, default=1000
        With more stimuli, distances are those of a random sample of this size. Time
        grows with its square, and a sample of over 15,000 is refused.
    estimator : estimator, default=None
        An MLEM, or a pipeline or a search that ends in one.
    cv, groups, items, axis, labels, n_jobs, random_state, verbose
        As in :func:`layer_profile`. No stimulus is compared with its own group.

    Returns
    -------
    profile : DataFrame of shape (n_layers * depth, 5)
        ``layer``; ``level``, from 1; ``feature``; ``nesting``, which is NaN if the
        feature divides no cluster of the level above; and ``hierarchy``, the lowest
        nesting of the layer.

    Examples
    --------
    >>> from sklearn_mlem.analysis import hierarchy_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=2, n_units=100, weights=[20, 200], random_state=0)
    >>> hierarchy_profile(data.features, data.responses, random_state=0)
       layer  level    feature  nesting  hierarchy
    0      0      1  feature_1      1.0        1.0
    1      0      2  feature_0      1.0        1.0
    """
    check_count("depth", depth)
    check_count("max_stimuli", max_stimuli, 3)
    layers = Layers(responses, axis, labels)
    plan = Plan(
        estimator, features, groups, cv, random_state, layers, Asked(items, True)
    )
    rows = subsample(len(plan.table), max_stimuli, plan.seed)
    if len(rows) > MAX_RANKED_STIMULI:
        raise InputError(
            f"The limit is {MAX_RANKED_STIMULI:,} stimuli in the sample, all of whose "
            f"pairs are ranked; got {len(rows):,}. Lower max_stimuli.",
            parameter="max_stimuli",
        )
    if plan.shared is not None:
        _levels(plan.shared.stimuli, order)
    function = partial(_layer_table, plan, order, depth, rows)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    return stack_layers(tables, ["level"] if order is None else ["level", "feature"])


_DECLARE = (
    "Only categories form clusters: give a column the category dtype, or list it in a "
    "PairwiseFeatureTransformer's categorical_features."
)


def _levels(stimuli: Stimuli, order: Order) -> dict[str, np.ndarray]:
    """The codes of the features in `order`; without one, of all categorical ones."""
    features = dict(zip(stimuli.names, stimuli.design.features, strict=False))
    codes = {k: f.codes for k, f in features.items() if isinstance(f, Categorical)}
    if not codes:
        message = f"No feature is categorical. {_DECLARE}"
        raise InputError(message, parameter="categorical_features")
    if order is None:
        return codes
    keys = [order] if isinstance(order, str) or not np.iterable(order) else order
    chosen = [stimuli.names[find_column(stimuli.names, key, "order")] for key in keys]
    if not chosen or len(set(chosen)) < len(chosen):
        raise InputError(f"order must list distinct features; got {order!r}.")
    if continuous := [name for name in chosen if name not in codes]:
        raise InputError(f"The feature {continuous[0]!r} is continuous. {_DECLARE}")
    return {name: codes[name] for name in chosen}


def _layer_table(
    plan: Plan, given: Order, depth: int, rows: np.ndarray, y: Responses
) -> pd.DataFrame:
    models = plan.models(y)
    order = list(codes := _levels(models.stimuli, given))
    if given is None:
        result = Evaluator(plan)(models)
        names = models.stimuli.names
        importances = np.full(len(names), np.nan)
        for question, value in zip(models.questions, result.importance[0], strict=True):
            if not question.blank:  # a joint row speaks for the first of its twins
                own = [f for f in question.members if names[f] in codes]
                importances[own[:1]] = value
        ranked = pd.Series(importances, names)[order]
        order = list(ranked.sort_values(ascending=False, kind="stable").index[:depth])
    distances = neural_distances(models.settings, y)
    parents = np.zeros(len(y), dtype=int)
    groups = np.arange(len(y)) if plan.groups.codes is None else plan.groups.codes
    nesting = []
    for name in order:
        level = codes[name]
        shares = [
            share
            for cluster in members(parents, rows[level[rows] >= 0])
            for share in _shares(distances, cluster, level, groups)
        ]
        nesting.append(np.mean(shares) if shares else np.nan)
        parents = np.unique(np.c_[parents, level], axis=0, return_inverse=True)[
            1
        ].ravel()
    columns = {"level": 1 + np.arange(len(order)), "feature": order, "nesting": nesting}
    return pd.DataFrame(columns).assign(hierarchy=pd.Series(nesting).min())


def _shares(
    distances: Distances, cluster: np.ndarray, level: np.ndarray, groups: np.ndarray
) -> list[float]:
    """For each stimulus, how often one of its own level is nearer than another."""
    shares = []
    for block in blocks(len(cluster), max(len(cluster), 1)):
        anchors = cluster[block]
        tile = distances.tile(anchors, cluster)
        usable = (groups[anchors, None] != groups[cluster]) & ~np.isnan(tile)
        others = usable & (level[anchors, None] != level[cluster])
        n_others = others.sum(axis=1)
        n_pairs = n_others * (usable.sum(axis=1) - n_others)
        ranks = rankdata(np.where(usable, _round(tile), np.inf), axis=1)
        # Mann and Whitney's U, in which a tie counts for half.
        wins = (ranks * others).sum(axis=1) - n_others * (n_others + 1) / 2
        shares += (wins[n_pairs > 0] / n_pairs[n_pairs > 0]).tolist()
    return shares


def _round(distances: np.ndarray) -> np.ndarray:
    """Drop the last bits, so that distances that are equal also tie."""
    mantissa, exponent = np.frexp(distances)
    return np.ldexp(np.round(mantissa * 2**32), exponent)


def neural_distances(settings: Settings, y: Responses) -> Distances:
    """The distances that an MLEM would explain, before any target."""
    return learn_encoding(replace(settings, target="linear"), y).distances


def subsample(n_stimuli: int, max_stimuli: int, seed: int) -> np.ndarray:
    """At most `max_stimuli` rows, drawn at random and kept in order."""
    return np.sort(np.random.default_rng(seed).permutation(n_stimuli)[:max_stimuli])
