"""An MLEM in each of many small, overlapping sets of units."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from .._checks import held_warnings, warn, warnings_once
from .._engine.batch import Estimates
from .._engine.folds import CV, MIN_STEADY_STIMULI, RandomState
from .._engine.plan import Plan
from .._engine.result import LOW_SCORE, FeatureGroups, Measure, Result, warn_of_score
from .._engine.significance import Items, Significance
from .._engine.spheres import Run, Searchlight, measure_sphere, units_of
from .._inputs.adjacency import Adjacency, as_edges
from .._inputs.layers import name_layers
from .._inputs.neighbors import as_spheres
from .._inputs.responses import ConstantResponsesError
from .._inputs.tables import as_table
from .._pairs.blocks import share_cores
from .._pairs.spheres import runs_of_spheres
from .._stats.corrections import Edges, false_discovery
from .._stats.extremes import Extremes
from ..exceptions import InputWarning
from ._layers import list_some

# Five folds of fewer stimuli are too small to be scored one by one.
MIN_UNPOOLED_STIMULI = 5 * MIN_STEADY_STIMULI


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
    how = Significance(test, n_flips, items)
    measure = Measure(plan, conditional, feature_groups, test=how)
    with held_warnings() as held:
        first = _first_result(measure, y, spheres)
        function = Searchlight(measure, first, edges is not None)
    tasks = (delayed(function)(*part) for part in _parts(y, spheres, verbose))
    with share_cores(n_jobs):
        runs = Parallel(n_jobs, prefer="threads")(tasks)
    profile = _tabulate(runs, names, first, edges)
    _warn([*held, *(w for run in runs for w in run.warnings)], profile["score"])
    if (empty := np.concatenate([run.empty for run in runs]) & ~lost).any():
        warn(
            f"{empty.sum():,} of the spheres give NaN, because they have no unit, "
            "their responses are constant, or the metric is undefined on them: "
            f"{list_some([names[k] for k in np.flatnonzero(empty)])}."
        )
    return profile


def _first_result(measure: Measure, y: np.ndarray, spheres: sparse.csr_array) -> Result:
    """One sphere by the plain route, which checks all that the spheres share."""
    for k in range(spheres.shape[0]):
        if (result := measure_sphere(measure, y[:, units_of(spheres, k)])) is not None:
            return result
    raise ConstantResponsesError(
        "No sphere has distances to explain: each has no unit, or constant responses, "
        "or a stimulus on which the metric is undefined, as the correlation is for one "
        "that is equal in all units."
    )


def _parts(
    y: np.ndarray, spheres: sparse.csr_array, verbose: int
) -> Iterator[tuple[np.ndarray, sparse.csr_array]]:
    """Runs of spheres, each with only the units that it needs."""
    with tqdm(total=spheres.shape[0], desc="Spheres", disable=not verbose) as progress:
        for run in runs_of_spheres(np.diff(spheres.indptr), len(y)):
            part = spheres[run]
            units = np.unique(part.indices)
            yield y[:, units], part[:, units]
            progress.update(part.shape[0])


def _tabulate(
    runs: list[Run], names: list[Hashable], first: Result, edges: Edges | None
) -> pd.DataFrame:
    assert first.verdict is not None
    found = Estimates(*np.concatenate([run.estimates for run in runs], axis=1))
    pvalues = np.concatenate([run.pvalues for run in runs])
    extremes = Extremes.join([run.extremes for run in runs])
    columns: dict[str, Any] = {
        "importance": found.importance,
        "std": found.std,
        "weight": found.weight,
        "pvalue": pvalues,
        "pvalue_fdr": false_discovery(pvalues.ravel()),
        "score": found.score,
        "sign_flips": ~np.isnan(extremes.observed),
        "pvalue_fwer": extremes.correct(pvalues),
    }
    if edges is not None:
        columns["pvalue_cluster"] = extremes.correct(pvalues, edges)
    if first.verdict.n_items is not None:
        by_items = np.concatenate([run.item_pvalues for run in runs])
        empty = np.concatenate([run.empty for run in runs])
        columns["pvalue_items"] = by_items
        columns["pvalue_items_fdr"] = false_discovery(by_items.ravel())
        columns["n_items"] = np.where(empty[:, None], np.nan, first.verdict.n_items)
    keys = {
        "layer": [name for name in names for _ in first.names],
        "feature": first.names * len(names),
    }
    return pd.DataFrame(keys | {k: values.ravel() for k, values in columns.items()})


def _warn(warnings: list[InputWarning], scores: pd.Series) -> None:
    """Give each warning once. Some sphere will score badly, so the median counts."""
    with warnings_once() as held:
        held += [warning for warning in warnings if str(warning) != LOW_SCORE]
        warn_of_score(np.array([scores.median()]))
