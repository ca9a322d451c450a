"""Disentanglement: groups of units that respond to the same features."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances, silhouette_samples

from .._checks import check_count, check_fraction
from .._engine.folds import RandomState, draw_seed
from .._engine.layers import map_layers
from .._pairs.blocks import check_limit
from ..exceptions import InputError
from ._tables import check_table, check_unique

LEFT_OUT = -1
_UNIT_COLUMNS = ["layer", "unit", "score", "outlier"]
_CLUSTER_COLUMNS = [*_UNIT_COLUMNS, "cluster", "silhouette"]
_MAX_UNITS = 100_000
_MAX_KEPT_UNITS = 2800  # up to which the silhouettes share one matrix of distances


def cluster_units(
    units: pd.DataFrame,
    *,
    n_clusters: int | Iterable[int] = range(2, 9),
    min_score: float = 0.01,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Cluster the units of each layer by which features matter to them.

    Each unit's importances are divided by its R², and k-means runs on the result.
    Dividing by an R² near zero turns noise into extreme profiles, which would take
    clusters of their own, so such units are left out.

    Parameters
    ----------
    units : DataFrame of shape (n_layers * n_units, 4 + n_features)
        From :func:`unit_profile`. The limit is 100,000 clustered units in a layer.
    n_clusters : int or sequence of int, default=range(2, 9)
        The numbers of clusters to try. The one with the best mean silhouette is kept.
        A layer with too few distinct units for any of them has one cluster.
    min_score : float, default=0.01
        The least R² of a unit that is clustered.
    n_jobs : int, default=None
        The number of threads, or of workers of a joblib backend, that share layers.
    random_state : int or RandomState, default=None
        Seeds k-means, which keeps the best of ten starts.
    verbose : int, default=0
        Whether to show a progress bar.

    Returns
    -------
    clusters : DataFrame of shape (n_layers * n_units, 6 + n_features)
        The rows of ``units``, with ``cluster``, ``silhouette``, and each importance
        divided by ``score``. Clusters count from 0, by falling mean score. A unit
        that is left out has the cluster -1, and NaN in the columns after it.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import cluster_units, unit_profile
    >>> rng = np.random.default_rng(0)
    >>> X = rng.integers(2, size=(200, 2))
    >>> y = X[:, [0, 0, 1, 1, 1]] * [9, 9, 4, 4, 0] + rng.normal(size=(200, 5))
    >>> units = unit_profile(X, y, random_state=0)
    >>> cluster_units(units, random_state=0)["cluster"].tolist()
    [0, 0, 1, 1, -1]
    """
    check_table(units, "units", _UNIT_COLUMNS, "unit_profile")
    if clash := [name for name in _CLUSTER_COLUMNS[4:] if name in units]:
        raise InputError(
            f"The result has a column {clash[0]!r} of its own. Rename that feature, or "
            "pass the table from unit_profile, and not from cluster_units."
        )
    check_unique(units, "units", ["layer", "unit"])
    candidates = list(n_clusters) if isinstance(n_clusters, Iterable) else [n_clusters]
    for k in candidates or (n_clusters,):
        check_count("n_clusters", k, 2)
    check_fraction("min_score", min_score)

    table = units.reset_index(drop=True)
    scores = table["score"].where(table["score"] >= min_score)
    profiles = importances_of(table, "units").div(scores, axis=0)
    layers = {
        layer: (profiles.loc[rows.index], rows)
        for layer, rows in scores.dropna().groupby(table["layer"], sort=False)
    }
    if not layers:
        raise InputError(
            f"No unit reaches min_score={min_score}; the best R² is "
            f"{table['score'].max():.2g}. There is nothing to cluster."
        )
    size = max(len(rows) for _, rows in layers.values())
    remedy = "The silhouette visits all pairs of units. Raise min_score."
    check_limit(size, _MAX_UNITS, "clustered units in a layer", size**2, remedy)

    function = partial(_cluster, sorted(candidates), draw_seed(random_state))
    # The silhouette would otherwise hold up to 1 GB of distances at once.
    with config_context(working_memory=64, skip_parameter_validation=True):
        found = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    result = table[_UNIT_COLUMNS].join(pd.concat(found.values())).join(profiles)
    result["cluster"] = result["cluster"].fillna(LEFT_OUT).astype(int)
    return result.set_axis(units.index)


def summarize_clusters(clusters: pd.DataFrame) -> pd.DataFrame:
    """Name the feature that leads each cluster of units, and say by how much.

    Parameters
    ----------
    clusters : DataFrame of shape (n_layers * n_units, 6 + n_features)
        From :func:`cluster_units`.

    Returns
    -------
    summary : DataFrame of shape (n_clusters, 7)
        ``layer``; ``cluster``; ``n_units``; their mean ``score``; the ``feature``
        with the highest mean normalised ``importance``; and its ``dominance``, which
        is that importance over the next feature's, and infinite if no other is
        positive. Units that were left out have no row.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import cluster_units, summarize_clusters
    >>> from sklearn_mlem.analysis import unit_profile
    >>> rng = np.random.default_rng(0)
    >>> X = rng.integers(2, size=(200, 2))
    >>> y = X[:, [0, 0, 1, 1]] * [9, 9, 4, 4] + rng.normal(size=(200, 4))
    >>> clusters = cluster_units(unit_profile(X, y, random_state=0), random_state=0)
    >>> summarize_clusters(clusters)[["n_units", "feature"]]
       n_units feature
    0        2      x0
    1        2      x1
    """
    summary, means = cluster_means(clusters)
    ordered = np.sort(np.c_[np.zeros(len(means)), means], axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        dominance = ordered[:, -1] / np.maximum(ordered[:, -2], 0)
    return summary.assign(
        feature=means.idxmax(axis=1), importance=means.max(axis=1), dominance=dominance
    )


def importances_of(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """The columns of a table of units that are features."""
    importances = table.drop(columns=_CLUSTER_COLUMNS, errors="ignore")
    others = importances.select_dtypes(exclude="number").columns.tolist()
    if others or importances.columns.empty:
        raise InputError(
            f"{name} must have a column of importances for each feature, and no "
            f"column that was added; got {others or table.columns.tolist()}."
        )
    # Features that are constant, or that a joint column measures, have no importance.
    return importances.dropna(axis=1, how="all")


def cluster_means(clusters: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The size and mean score of each cluster, and its mean importances."""
    check_table(clusters, "clusters", _CLUSTER_COLUMNS, "cluster_units")
    check_unique(clusters, "clusters", ["layer", "unit"])
    kept = clusters[clusters["cluster"] != LEFT_OUT]
    if kept.empty:
        raise InputError("clusters holds only units that were left out.")
    keys = [pd.factorize(kept["layer"])[0], kept["cluster"].to_numpy()]
    summary = kept.groupby(keys).agg(
        layer=("layer", "first"),
        cluster=("cluster", "first"),
        n_units=("unit", "size"),
        score=("score", "mean"),
    )
    means = importances_of(kept, "clusters").groupby(keys).mean()
    return summary.reset_index(drop=True), means.reset_index(drop=True)


def _cluster(
    candidates: list[int], seed: int, layer: tuple[pd.DataFrame, pd.Series]
) -> pd.DataFrame:
    profiles, scores = layer
    X = profiles.to_numpy(float)
    # Profiles that differ by rounding alone are one point to k-means.
    most = min(len(np.unique(X.round(6), axis=0)), len(X) - 1)
    labels, silhouettes, best = np.zeros(len(X), int), np.full(len(X), np.nan), -np.inf
    kept = len(X) <= _MAX_KEPT_UNITS
    points, metric = (
        (pairwise_distances(X), "precomputed") if kept else (X, "euclidean")
    )
    for k in (k for k in candidates if k <= most):
        found = KMeans(k, n_init=10, random_state=seed).fit_predict(X)
        if (widths := silhouette_samples(points, found, metric=metric)).mean() > best:
            labels, silhouettes, best = found, widths, widths.mean()
    ranks = scores.groupby(labels).mean().rank(method="first", ascending=False) - 1
    columns = {"cluster": ranks[labels].to_numpy(), "silhouette": silhouettes}
    return pd.DataFrame(columns, index=scores.index)
