"""Whether a feature matters across subjects."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from tqdm.auto import tqdm

from .._checks import check_count, check_flag, check_option, warn, warnings_once
from .._engine.folds import CV, RandomState, draw_seed
from .._engine.plan import Plan
from .._engine.result import FeatureGroups, Measure
from .._engine.subject import Subject
from .._inputs.adjacency import Adjacency, as_edges
from .._inputs.responses import ConstantResponsesError
from .._inputs.subjects import (
    BySubject,
    Subjects,
    SubjectsLike,
    check_same_stimuli,
    same_columns,
)
from .._inputs.tables import as_table
from .._stats.corrections import false_discovery, sign_flips
from ._layers import list_some, naming, report_empty, run_layers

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

    Each subject gets models of their own. Their held-out importances, or their weights,
    are tested against zero, one-sided, by flipping the signs of whole subjects. The
    result generalises to new subjects who see these stimuli, not to new stimuli.

    If trials repeat conditions, add the condition as a feature, or reduce them with
    :func:`~sklearn_mlem.neuro.crossnobis`. Otherwise every feature of the conditions
    is credited with the likeness of their repeats (:ref:`brains`).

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
        As in :func:`layer_profile`. Importances are tested only if no stimulus is on
        both sides of a fold.
    groups : array-like of shape (n_stimuli,), or list or mapping of them, default=None
        The run of each trial, for all subjects or for each.
    axis, labels, conditional, feature_groups
        As in :func:`layer_profile`.
    statistic : {"importance", "weight"}, default="importance"
        What to test. A ``"weight"`` is the least-squares coefficient on all pairs,
        which may be negative and is 0 on average without an effect. It needs no folds,
        so 4 conditions are enough. Unless ``cv`` is given, the ``score`` is then that
        of an MLEM on the pairs that it was fitted on.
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
        the largest t statistic of each flip; ``pvalue_fdr``; the mean R², ``score``;
        and ``n_subjects``, the number who have a value. ``adjacency`` adds
        ``pvalue_cluster``, which is corrected over the whole table too. A layer with
        nothing to explain in any subject gives NaN, with a warning.
    each : DataFrame of shape (n_subjects * n_layers * n_features, 5)
        Only with ``return_subjects``: ``subject``, ``layer``, ``feature``,
        ``importance`` or ``weight``, and ``score``.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import group_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=2, n_units=80, weights=[40, 0], random_state=0)
    >>> subjects = np.split(data.responses, 8, axis=1)
    >>> profile = group_profile(data.features, subjects, random_state=0)
    >>> (profile["pvalue_fwer"] < 0.05).tolist()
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
    each, overlap, subject = [], False, None
    with warnings_once():
        for name in tqdm(layers.names, desc="Subjects", disable=not verbose):
            whose = f"For subject {name!r}: "
            if subject is None or not shared:
                with naming(whose * (not shared)):
                    plan = _plan(estimator, *stimuli[name], cv, seed, weights)
                    measure = Measure(plan, conditional, feature_groups)
                    subject = Subject(measure, weights)
                overlap |= any(np.isin(*split).any() for split in plan.splits)
            found, lacking = _profile(subject, layers, name, whose, n_jobs)
            each.append(found)
            empty |= lacking
            if found:
                names = subject.names
    report_empty({k: empty[k] for k in layers if k in empty}, len(layers))
    assert names is not None
    nothing = np.full((2, len(names)), np.nan)
    # Both have shape (n_subjects, n_layers, n_features).
    values, scores = np.moveaxis(
        np.array([[found.get(k, nothing) for k in layers] for found in each]), 2, 0
    )
    _warn_of_gaps(values, scores, names)
    if overlap and not weights:
        warn(
            "Some stimuli are in both the training and the test set of a fold, so "
            "even a feature without effect has a positive importance, and the p-values "
            "are NaN. To test a model fitted on all stimuli, use statistic='weight'.",
            "cv",
        )
    tested = values + (np.nan if overlap and not weights else 0)
    tests = sign_flips(tested, n_permutations, np.random.default_rng(seed), edges)
    columns = {
        statistic: values.mean(axis=0),
        "std": values.std(axis=0, ddof=1),
        "pvalue": tests[0],
        "pvalue_fwer": tests[1],
        "pvalue_fdr": false_discovery(tests[0].ravel()),
        "score": scores.mean(axis=0),
        "n_subjects": np.count_nonzero(~np.isnan(values), axis=0),
    }
    if edges is not None:
        columns["pvalue_cluster"] = tests[2]
    keys = {"layer": list(layers), "feature": names}
    profile = _long_table(keys, columns)
    if not return_subjects:
        return profile
    own = {statistic: values, "score": scores}
    return profile, _long_table({"subject": layers.names, **keys}, own)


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
) -> Plan:
    if cv is not None or not weights:
        return Plan(estimator, features, groups, cv, seed)
    rows = np.arange(len(as_table(features)))
    with warnings_once() as held:
        plan = Plan(estimator, features, groups, [(rows, rows)], seed)
        # No stimulus is held out, so there is no test fold that could be too small.
        held[:] = [warning for warning in held if warning.parameter != "cv"]
    return plan


def _profile(
    subject: Subject, layers: Subjects, name: Hashable, whose: str, n_jobs: int | None
) -> tuple[dict[Hashable, np.ndarray], dict[Hashable, ConstantResponsesError]]:
    """One subject's values in each layer, and why the other layers have none."""
    tasks = (
        (f"In layer {label!r}: " * (len(layers) > 1) + whose, layers.read(name, label))
        for label in layers
    )
    outcomes = dict(zip(layers, run_layers(subject.read, tasks, n_jobs), strict=True))
    found = {k: v for k, v in outcomes.items() if isinstance(v, np.ndarray)}
    empty = {k: v for k, v in outcomes.items() if not isinstance(v, np.ndarray)}
    return dict(zip(found, subject.finish(list(found.values())), strict=True)), empty


def _warn_of_gaps(
    values: np.ndarray, scores: np.ndarray, names: list[Hashable]
) -> None:
    if (open_ := (np.isnan(values) & ~np.isnan(scores)).any(axis=(0, 1))).any():
        warn(
            f"The weights of {list_some([names[k] for k in np.flatnonzero(open_)])} "
            "are NaN, because in some subject the feature is constant, or is "
            "determined by the others or by the stimulus effects."
        )


def _long_table(
    keys: dict[str, list[Hashable]], columns: dict[str, np.ndarray]
) -> pd.DataFrame:
    """A row for each entry of arrays that have an axis for each of the `keys`."""
    places = np.indices([len(labels) for labels in keys.values()])
    named = {
        name: [labels[k] for k in place.flat]
        for (name, labels), place in zip(keys.items(), places, strict=True)
    }
    return pd.DataFrame(named | {k: values.ravel() for k, values in columns.items()})
