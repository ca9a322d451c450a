"""Whether a feature matters across subjects."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from tqdm.auto import tqdm

from .._checks import check_count, check_flag, check_option, warnings_once
from .._engine.evaluator import Evaluator
from .._engine.folds import CV, RandomState, draw_seed
from .._engine.layers import naming, report_empty
from .._engine.plan import Plan
from .._engine.questions import Asked, FeatureGroups
from .._engine.result import long_table, verdict_columns
from .._engine.significance import Significance
from .._inputs.layers import Adjacency, as_edges
from .._inputs.responses import ConstantResponsesError
from .._inputs.subjects import (
    BySubject,
    Subjects,
    SubjectsLike,
    check_same_stimuli,
    same_columns,
)
from .._inputs.tables import as_table
from .._stats.corrections import across_subjects
from ..exceptions import InputError

# Enough for a subject's z, which is no tail of them.
N_SUBJECT_FLIPS = 199
_OWN_TRIALS = "If each has trials of their own, give a list of tables as features."


def group_profile(
    features: BySubject,
    subjects: SubjectsLike,
    *,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: BySubject | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    conditional: bool = True,
    feature_groups: FeatureGroups = None,
    statistic: str = "importance",
    n_permutations: int = 10_000,
    adjacency: Adjacency = None,
    return_subjects: bool = False,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
    """Test across subjects whether each feature matters, at each time or region.

    Each subject gets models and a sign-flip test of their own. Their ``z`` statistics,
    which uneven noise does not bias, are then tested against zero, one-sided, by
    flipping the signs of whole subjects. Where a subject has too few stimuli for a
    ``z``, all subjects' weights are tested. The result generalises to new subjects who
    see these stimuli.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features), or list or mapping of them
        The features that all subjects share, or a table for each subject, whose trials
        may then differ in number and in order.
    subjects : list or mapping of length n_subjects
        For each subject, what :func:`layer_profile` takes as ``responses``: an array
        of shape (n_stimuli, n_layers, n_units), ``Epochs``, or a mapping or list that
        holds each layer. The number of units may differ between subjects.
    estimator, cv
        As in :func:`layer_profile`.
    groups : array-like of shape (n_stimuli,), or list or mapping of them, default=None
        The run of each trial, for all subjects or for each.
    axis, labels, conditional, feature_groups
        As in :func:`layer_profile`.
    statistic : {"importance", "weight"}, default="importance"
        What to report. A ``"weight"`` is the least-squares coefficient on all pairs,
        which may be negative and is 0 on average without an effect. It needs no folds,
        so 4 conditions are enough. Unless ``cv`` is given, scores and importances are
        then those of an MLEM on the pairs that it was fitted on.
    n_permutations : int, default=10_000
        The number of sign flips to draw. All ``2 ** n_subjects`` are used if they are
        no more, so no p-value is below 0.05 with under five subjects.
    adjacency : "line" or sparse matrix of shape (n_layers, n_layers), default=None
        Which layers are neighbours. It adds a test of clusters: neighbours whose t
        statistics have a one-sided p below 0.05, weighed by the sum of those.
    return_subjects : bool, default=False
        Whether to return each subject's values too.
    n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    profile : DataFrame of shape (n_layers * n_features, n_columns)
        ``layer``; ``feature``; the mean ``importance`` or ``weight``, and its ``std``
        over subjects; ``pvalue``; ``pvalue_fwer``, corrected over the whole table by
        the largest t statistic of each flip; ``pvalue_fdr``; ``significant``; the mean
        R², ``score``; and ``n_subjects``, the number who have a value. ``adjacency``
        adds ``pvalue_cluster``, which is corrected over the whole table too. A layer
        with nothing to explain in any subject gives NaN, with a warning.
    each : DataFrame of shape (n_subjects * n_layers * n_features, 7)
        Only with ``return_subjects``: ``subject``, ``layer``, ``feature``,
        ``importance``, ``weight``, ``z`` and ``score``.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import group_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=2, n_units=80, weights=[40, 0], random_state=0)
    >>> subjects = np.split(data.responses, 8, axis=1)
    >>> profile = group_profile(data.features, subjects, random_state=0)
    >>> profile["significant"].tolist()
    [True, False]
    """
    check_option("statistic", statistic, ("importance", "weight"))
    check_count("n_permutations", n_permutations)
    check_flag("return_subjects", return_subjects)
    layers = Subjects(subjects, axis, labels)
    edges = as_edges(adjacency, len(layers))
    seed, weights = draw_seed(random_state), statistic == "weight"
    cv = list(cv) if isinstance(cv, Iterator) else cv
    stimuli, shared = _stimuli(layers, features, groups)

    empty: dict[Hashable, ConstantResponsesError] = {}
    results, evaluator = [], None
    asked = Asked(None, conditional, feature_groups)
    test = Significance(n_flips=N_SUBJECT_FLIPS, only_z=True)
    with warnings_once():
        for name in tqdm(layers.names, desc="Subjects", disable=not verbose):
            whose = f"For subject {name!r}: "
            if evaluator is None or not shared:
                with naming(whose * (not shared)):
                    plan = _plan(estimator, *stimuli[name], cv, seed, weights, asked)
                    evaluator = Evaluator(plan, test, free_weights=True)
            result, lacking = evaluator.varying(layers.of(name), n_jobs, whose=whose)
            results.append(result)
            empty |= lacking
    report_empty({k: empty[k] for k in layers if k in empty}, len(layers))
    found = [result for result in results if result is not None]
    names = found[0].names
    if odd := [result.names for result in found if result.names != names]:
        raise InputError(
            f"One subject's table has the rows {names} and another's {odd[0]}, because "
            "features repeat each other in only one. Join them with feature_groups."
        )
    # Each has the shape (n_subjects, n_layers, n_features).
    each = {
        "importance": np.array([result.importance for result in found]),
        "weight": np.array([result.values["free_weight"] for result in found]),
        "z": np.array([result.tests["stimuli"].observed for result in found]),
        "score": np.array([result.columns()["score"] for result in found]),
    }
    values, scores = each[statistic], each["score"]
    thin = np.array([result.values["thin"] for result in found]) == 1
    lacks_z = (thin | np.isnan(each["z"])) & ~np.isnan(scores)
    tested = np.where(lacks_z.any(axis=(0, 1)), each["weight"], each["z"])
    rng = np.random.default_rng(seed)
    tests = across_subjects(tested, n_permutations, rng, edges is not None)
    columns = {
        statistic: values.mean(axis=0),
        "std": values.std(axis=0, ddof=1),
        "score": scores.mean(axis=0),
        "n_subjects": np.count_nonzero(~np.isnan(values), axis=0),
        **verdict_columns(tests, edges),
    }
    keys = {"layer": list(layers), "feature": names}
    profile = long_table(keys, columns)
    if not return_subjects:
        return profile
    return profile, long_table({"subject": layers.names, **keys}, each)


def _stimuli(
    layers: Subjects, features: BySubject, groups: BySubject | None
) -> tuple[dict[Hashable, tuple[Any, Any]], bool]:
    """The features and the groups of each subject, and whether all share them."""
    tables, runs = layers.own(features, "features", 2), layers.own(groups, "groups", 1)
    shared = tables is None and runs is None
    if tables is None:
        check_same_stimuli(layers[next(iter(layers))], _OWN_TRIALS)
    tables = same_columns(tables) if tables else dict.fromkeys(layers.names, features)
    runs = runs or dict.fromkeys(layers.names, groups)
    return {name: (tables[name], runs[name]) for name in layers.names}, shared


def _plan(
    estimator: BaseEstimator | None,
    features: ArrayLike,
    groups: ArrayLike | None,
    cv: CV,
    seed: int,
    weights: bool,
    asked: Asked,
) -> Plan:
    if cv is None and weights:
        rows = np.arange(len(as_table(features)))
        cv = [(rows, rows)]
    return Plan(estimator, features, groups, cv, seed, None, asked)
