"""Whether a feature matters across subjects, and across their items too."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from tqdm.auto import tqdm

from .._checks import check_count, check_flag, check_option, warnings_once
from .._engine.evaluator import Evaluator, WeightsAlone
from .._engine.folds import CV, RandomState, draw_seed
from .._engine.layers import naming, report_empty
from .._engine.plan import Models, Plan
from .._engine.questions import Asked, FeatureGroups
from .._engine.result import Result, item_columns, long_table, verdict_columns
from .._engine.significance import Judge, Significance
from .._inputs.layers import Adjacency, as_edges
from .._inputs.responses import ConstantResponsesError, Responses, is_matrix
from .._inputs.subjects import (
    BySubject,
    Subjects,
    SubjectsLike,
    check_same_stimuli,
    same_columns,
)
from .._inputs.tables import as_numpy, as_table
from .._stats.corrections import Edges, Tests, across_subjects
from .._stats.flip_design import MAX_CASES
from ..exceptions import InputError

# Enough for a subject's z, which is no tail of them.
N_SUBJECT_FLIPS = 199
# The items' flips are kept for every layer, so a searchlight gets fewer of them.
N_ITEM_FLIPS, MAX_KEPT_FLIPS = 999, 2**24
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
    items: BySubject | None = None,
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
    ``z``, all subjects' weights are tested. ``significant`` speaks of new subjects who
    see these stimuli, and ``significant_items`` of new subjects who see new items.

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
    items : array-like of shape (n_stimuli,) or dict, or one for each subject
        As in :func:`layer_profile`. The second test flips each item in all subjects at
        once, so an item must have one label in all. With None, it takes the conditions
        that it can see: those of distance matrices, or the distinct rows of a table
        that repeats them in `groups`, or that has a column for the condition.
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
        adds ``pvalue_cluster``, which is corrected over the whole table too. Items add
        ``pvalue_items``, which is never below ``pvalue``, ``pvalue_items_fdr``,
        ``significant_items`` and ``n_items``. They are missing for a feature that sign
        flips cannot test. A layer with nothing to explain in any subject gives NaN,
        with a warning.
    each : DataFrame of shape (n_subjects * n_layers * n_features, 8)
        Only with ``return_subjects``: ``subject``, ``layer``, ``feature``,
        ``importance``, ``weight``, ``z``, ``score``, and ``raw_weight``, which is the
        weight in the responses as they were recorded, before any equalising.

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
    check_flag("return_subjects", return_subjects)
    layers = Subjects(subjects, axis, labels)
    empty: dict[Hashable, ConstantResponsesError] = {}

    def measure(name: Hashable, evaluator: Evaluator, raw: bool) -> Result | None:
        whose = f"For subject {name!r}: "
        if raw:
            own = layers.of(name).as_recorded()
            return evaluator.varying(own, n_jobs, whose=whose)[0] if own else None
        result, lacking = evaluator.varying(layers.of(name), n_jobs, whose=whose)
        empty.update(lacking)
        if result is None or name == layers.names[-1]:
            with naming(whose * (result is None)):
                report_empty({k: empty[k] for k in layers if k in empty}, len(layers))
        return result

    profile, each = profile_subjects(
        Trials(layers, features, groups, items, layers[next(iter(layers))]),
        list(layers),
        measure,
        as_edges(adjacency, len(layers)),
        return_subjects,
        estimator=estimator,
        cv=cv,
        conditional=conditional,
        feature_groups=feature_groups,
        statistic=statistic,
        n_permutations=n_permutations,
        random_state=random_state,
        verbose=verbose,
    )
    return (profile, each) if return_subjects else profile


class Trials:
    """Each subject's features, groups and items, given `some` responses of theirs."""

    def __init__(
        self,
        subjects: Subjects,
        features: BySubject,
        groups: BySubject | None,
        items: BySubject | None,
        some: Mapping[Hashable, Responses],
    ) -> None:
        self.names = names = subjects.names
        stimuli, shared = subject_stimuli(subjects, features, groups, some)
        self.shared = (own := _own_items(subjects, items)) is None and shared
        self.tables = {name: table for name, (table, _) in stimuli.items()}
        self.groups = {name: runs for name, (_, runs) in stimuli.items()}
        self.items: dict[Hashable, Any]
        self.items = own or dict.fromkeys(names, items)
        # What is flipped. Conditions that the user did not name add no term to a model.
        self.flipped = self.items if items is not None else self._conditions(some)

    def _conditions(self, some: Mapping[Hashable, Responses]) -> dict[Hashable, Any]:
        """The condition of each subject's trials, as far as the data show it."""
        tables = [as_table(table) for table in self.tables.values()]
        has_runs = any(runs is not None for runs in self.groups.values())
        if some and all(is_matrix(y.data) for y in some.values()) and not has_runs:
            if all(y.labels() for y in some.values()):
                return {k: y.labels()[0].own.to_flat_index() for k, y in some.items()}
            if all(map(tables[0].equals, tables)):
                return dict.fromkeys(self.names, np.arange(len(tables[0])))
        # A column of mostly different values, such as a duration, is about the trial.
        repeats = 2 * tables[0].nunique().to_numpy() <= len(tables[0])
        rows = pd.concat([table.loc[:, repeats] for table in tables]).astype(str)
        sizes = rows.nunique(dropna=False)
        codes = pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]
        named = np.count_nonzero(sizes > 1) > 1 and sizes.max() == codes.max() + 1
        each = np.split(codes, np.cumsum([len(table) for table in tables])[:-1])
        recur = repeats.any() and 2 * len(np.unique(each[0])) <= len(each[0])
        found = recur and (has_runs or named)
        return dict(zip(self.names, each, strict=True)) if found else {}


def subject_stimuli(
    layers: Subjects,
    features: BySubject,
    groups: BySubject | None,
    some: Mapping[Hashable, Responses] | None = None,
) -> tuple[dict[Hashable, tuple[Any, Any]], bool]:
    """The features and the groups of each subject, and whether all share them."""
    tables, runs = layers.own(features, "features", 2), layers.own(groups, "groups", 1)
    shared = tables is None and runs is None
    if tables is None and (
        some := layers[next(iter(layers))] if some is None else some
    ):
        check_same_stimuli(some, _OWN_TRIALS)
    tables = same_columns(tables) if tables else dict.fromkeys(layers.names, features)
    runs = runs or dict.fromkeys(layers.names, groups)
    return {name: (tables[name], runs[name]) for name in layers.names}, shared


def _own_items(subjects: Subjects, items: Any) -> dict[Hashable, Any] | None:
    """Each subject's items. A mapping may hold those of features instead."""
    if isinstance(items, Mapping) and not any(name in items for name in subjects.names):
        return None
    by_feature = isinstance(items, list | tuple) and any(
        isinstance(own, Mapping | pd.DataFrame) for own in items[:1]
    )
    if by_feature and len(items) == len(subjects.names):
        return dict(zip(subjects.names, items, strict=True))
    return subjects.own(items, "items", 1)


def profile_subjects(
    trials: Trials,
    labels: Sequence[Hashable],
    measure: Callable[[Hashable, Evaluator, bool], Result | None],
    edges: Edges | None,
    return_subjects: bool,
    *,
    estimator: BaseEstimator | None,
    cv: CV,
    conditional: bool,
    feature_groups: FeatureGroups,
    statistic: str,
    n_permutations: int,
    random_state: RandomState,
    verbose: int,
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The group's table and, if asked, the subjects', from one subject at a time.

    The last argument of `measure` asks for the responses as they were recorded, and it
    then gives None if they were not equalised.
    """
    check_option("statistic", statistic, ("importance", "weight"))
    check_count("n_permutations", n_permutations)
    seed, cv = draw_seed(random_state), list(cv) if isinstance(cv, Iterator) else cv
    n_tests = len(labels) * as_table(trials.tables[trials.names[0]]).shape[1]
    n_flips = int(np.clip(MAX_KEPT_FLIPS // n_tests, N_SUBJECT_FLIPS, N_ITEM_FLIPS))
    items, evaluator = _Items(n_flips, seed), None
    found, names = defaultdict(list), None
    with warnings_once():
        for name in tqdm(trials.names, desc="Subjects", disable=not verbose):
            if evaluator is None or not trials.shared:
                table, runs = trials.tables[name], trials.groups[name]
                rows = np.arange(len(as_table(table)))
                folds = [(rows, rows)] if cv is None and statistic == "weight" else cv
                asked = Asked(trials.items[name], conditional, feature_groups)
                with naming(f"For subject {name!r}: " * (not trials.shared)):
                    plan = Plan(estimator, table, runs, folds, seed, None, asked)
                test = items.test(trials.flipped.get(name))
                evaluator = Evaluator(plan, test, free_weights=True)
            result = cast(Result, measure(name, evaluator, False))
            if result.names != (names := names or result.names):
                raise InputError(
                    f"The first subject's table has the rows {names}, and subject "
                    f"{name!r} has {result.names}, because features repeat each other "
                    "in only one. Join them with feature_groups."
                )
            items.add(result)
            found["importance"].append(result.importance)
            found["weight"].append(result.values["free_weight"])
            found["z"].append(result.tests["stimuli"].observed)
            found["score"].append(result.columns()["score"])
            if return_subjects:
                raw = measure(name, WeightsAlone(evaluator.plan), True) or result
                found["raw_weight"].append(raw.values["free_weight"])
            found["thin"].append(result.values["thin"] == 1)
    # Each has the shape (n_subjects, n_layers, n_features).
    each = {key: np.array(own) for key, own in found.items()}
    lacks_z = (each.pop("thin") | np.isnan(each["z"])) & ~np.isnan(each["score"])
    tested = np.where(lacks_z.any(axis=(0, 1)), each["weight"], each["z"])
    rng, values = np.random.default_rng(seed), each[statistic]
    tests = across_subjects(tested, n_permutations, rng, edges is not None)
    columns = {
        statistic: values.mean(axis=0),
        "std": values.std(axis=0, ddof=1),
        "score": each["score"].mean(axis=0),
        "n_subjects": np.count_nonzero(~np.isnan(values), axis=0),
        **verdict_columns(tests, edges),
    }
    if np.ndim(items.counts):
        over_items = items.tests(tests, edges is not None)
        columns |= item_columns(over_items, edges, columns["significant"])
        columns["n_items"] = items.counts
    keys = {"layer": labels, "feature": result.names}
    profile = long_table(keys, columns)
    profile.attrs["choices"] = result.choices
    keys = {"subject": trials.names, **keys}
    return profile, long_table(keys, each) if return_subjects else None


class _Items:
    """The test over items, which adds up each flip's statistic over the subjects.

    That is valid because an item has the same signs in every subject, whatever trials
    they have. So what subjects share of an item stays in the null distribution.
    """

    def __init__(self, n_flips: int, seed: int) -> None:
        shape = 1 + n_flips, MAX_CASES
        self._signs = np.random.default_rng([seed, 1]).choice([1.0, -1.0], shape)
        self._signs[0] = 1  # what was observed comes first
        self._numbers: dict[Hashable, int] = {}
        self._sums: Any = 0
        self._floors: Any = np.nan
        self.counts: Any = np.nan  # the most that any subject has

    def test(self, items: Any) -> "_SubjectTest":
        """The test of a subject with these items, which the plan has checked."""
        if isinstance(items, Mapping | pd.DataFrame):
            numbers = {k: self._number(v) for k, v in items.items() if v is not None}
        else:
            numbers = {} if items is None else {None: self._number(items)}
        return _SubjectTest("auto", N_SUBJECT_FLIPS, False, True, numbers, self._signs)

    def _number(self, items: ArrayLike) -> np.ndarray:
        codes, labels = pd.factorize(np.asarray(as_numpy(items), dtype=object))
        known = [self._numbers.setdefault(k, len(self._numbers)) for k in labels]
        return np.array([*known, -1])[codes]

    def add(self, result: Result) -> None:
        """Take in one more subject."""
        if "item_flips" in result.values:
            self._sums += result.values.pop("item_flips")
            self._floors = np.fmin(self._floors, result.values["item_floors"])
            self.counts = np.fmax(self.counts, result.values["n_items"])

    def tests(self, subjects: Tests, clusters: bool) -> Tests:
        """The tests, with the p-value that it takes to pass that of `subjects` too."""
        z = self._sums
        z -= z.mean(axis=2, keepdims=True)
        spread = np.sqrt(np.vecdot(z, z) / z.shape[2])
        z /= np.where(spread > 0, spread, np.inf)[..., None]
        pvalues = (z >= z[..., :1] - 1e-7).mean(axis=2) + 0 * spread
        floors = np.maximum(self._floors, subjects.floors)
        pvalues = np.max([pvalues, floors, subjects.pvalues], axis=0)
        # The statistics of a few items are bounded, and no match for those of many.
        families = pd.factorize(np.fmax.reduce(self.counts))[0]
        return Tests.of(pvalues, floors, z, clusters, families=families)


@dataclass(frozen=True, eq=False)
class _SubjectTest(Significance):
    """One subject's z, and their statistic under each flip of the items."""

    # The items' numbers in the study, by feature, or under None for all features.
    numbers: Mapping[Hashable, np.ndarray] = field(default_factory=dict)
    signs: np.ndarray = field(default_factory=lambda: np.empty(0))

    def __call__(
        self, models: Models, seed: int
    ) -> tuple[dict[str, Tests], dict[str, np.ndarray]]:
        tests, values = super().__call__(models, seed)
        if not self.numbers:
            return tests, values
        questions, cases = models.questions, {}
        counts = np.full(values["thin"].shape, np.nan)
        for k, question in enumerate(questions):
            keys = None, question.name, questions.stimuli.names[question.members[0]]
            if not question.blank and (
                None in self.numbers or question.items is not None
            ):
                cases[k] = own = next(
                    self.numbers[j] for j in keys if j in self.numbers
                )
                counts[:, k] = len(np.unique(own[own >= 0]))
        found = Judge(Significance(only_z=True), models, seed, self.signs)(cases)
        flips = np.broadcast_to(found.statistics, (*counts.shape, len(self.signs)))
        added = {"item_flips": flips, "item_floors": found.floors, "n_items": counts}
        return tests, values | added
