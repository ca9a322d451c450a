"""Where features move the responses, and whether they do so alike in two places."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._checks import check_fraction, warnings_once
from .._engine.folds import RandomState
from .._engine.layers import map_layers, naming
from .._engine.plan import Plan
from .._engine.questions import (
    Asked,
    ItemsLike,
    Question,
    Questions,
)
from .._engine.result import item_columns, long_table, verdict_columns
from .._engine.significance import MIN_GROUPS, groups_as_nuisance
from .._inputs.layers import Layers, LayersLike
from .._inputs.repeats import check_repeats
from .._inputs.responses import Responses, as_responses
from .._inputs.subjects import BySubject, Subjects, SubjectsLike
from .._inputs.tables import as_table, find_column
from .._pairs.design import Categorical, Feature
from .._pairs.routes import make_pairs
from .._pairs.targets import Power
from .._stats import directions
from .._stats.corrections import Tests, across_subjects
from .._stats.flip_design import FlipDesign, Hypothesis
from .._stats.flips import flip_test
from ..exceptions import InputError
from ._subjects import subject_stimuli

MAX_LAYERS, MAX_ACROSS = 500, 30
N_FLIPS = 999

# What `align` takes. Its last axes are the layers of `across`, and the pairs of sides.
Products = tuple[np.ndarray, np.ndarray]


def feature_directions(
    features: ArrayLike, y: ArrayLike, *, groups: ArrayLike | None = None
) -> dict[str, pd.DataFrame]:
    """Give what each level of each feature adds to the response, given the others.

    These are least-squares estimates, so a feature without effect gets noise.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    y : array-like of shape (n_stimuli, n_units)
        The responses of one layer.
    groups : array-like of shape (n_stimuli,), default=None
        Groups, whose means are removed for a feature that varies mostly inside them.

    Returns
    -------
    directions : dict of DataFrame of shape (n_levels, n_units)
        Each feature's levels, which average 0 over the stimuli. A continuous feature
        has one row, its ``"slope"``. A feature that the others determine has NaN.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.analysis import feature_directions
    >>> X = pd.DataFrame({"number": ["one", "many"] * 3})
    >>> feature_directions(X, [[1, 0], [5, 2]] * 3)["number"].round(6)
            0    1
    one  -2.0 -1.0
    many  2.0  1.0
    """
    responses = as_responses(y, standardize=False)
    _, questions = _ask(features, groups, None, 0, {0: responses})
    stimuli, found = questions.stimuli, {}
    responses.check_rows(stimuli.table)
    given = responses.units("feature_directions"), stimuli.groups.codes
    columns, units = stimuli.encoding.columns, getattr(y, "columns", None)
    for f, name in enumerate(stimuli.names):
        question = questions[f]
        fit = directions.fit_directions(
            stimuli.design.features, f, *given, pool=question.pool
        )
        levels, scale = columns.levels[f], np.nan_to_num(columns.spans[f], nan=1)
        index = pd.Index(["slope"] if levels is None else levels, tupleize_cols=False)
        scale = np.nan if question.blank else scale
        found[name] = pd.DataFrame(fit.levels / scale, index, units)
    return found


def _ask(
    features: ArrayLike,
    groups: ArrayLike | None,
    items: ItemsLike,
    random_state: RandomState,
    layers: Mapping[Hashable, Responses],
) -> tuple[int, Questions]:
    """The seed of the flips and the questions, for an analysis without folds."""
    rows, asked = np.arange(len(as_table(features))), Asked(items, True)
    plan = Plan(None, features, groups, [(rows, rows)], random_state, layers, asked)
    assert plan.shared is not None
    return plan.flip_seed, plan.shared


def transfer_profile(
    features: BySubject,
    responses: LayersLike | None = None,
    *,
    subjects: SubjectsLike | None = None,
    across: str | int | None = None,
    groups: BySubject | None = None,
    items: ItemsLike = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    confidence: float = 0.95,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Ask whether each feature has the same code in two places with the same units.

    The *alignment* is the cosine between a feature's :func:`feature_directions` on the
    two sides, with the noise taken out. It is 1 for the same code, 0 for unrelated ones
    and -1 for a reversed one, and being an estimate it may pass 1. Between time points
    it is the temporal generalisation. The test is the jackknife, over the stimuli,
    groups or subjects.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features. With `subjects`, as in :func:`group_profile`, and so is `groups`.
    responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
        The responses, as in :func:`layer_profile`, but no distances; up to 500 layers.
    subjects : list or mapping, default=None
        In place of `responses`, those of each subject, with units of their own.
    across : str or int, default=None
        A column of `features`, with up to 30 levels, every two of which are compared
        in each layer. By default, every two layers are.
    groups, items, axis, labels
        As in :func:`layer_profile`.
    confidence : float, default=0.95
        The level of the intervals.
    n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    transfer : DataFrame
        ``layer_a`` and ``layer_b``, or ``layer``, ``level_a`` and ``level_b``;
        ``feature``; ``alignment``, ``ci_low`` and ``ci_high``, which are NaN unless the
        feature is significant on both sides; and the p-values and ``significant`` of
        :func:`layer_profile`, for an alignment other than 0. Each pair is there in both
        orders and counts as one test. A side is not tested against itself.

    Examples
    --------
    >>> from sklearn_mlem.analysis import transfer_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=1, weights=[40], random_state=0)
    >>> layers = {"early": data.responses, "late": -data.responses}
    >>> transfer_profile(data.features, layers)["alignment"].round(2).tolist()
    [1.0, -1.0, -1.0, 1.0]
    """
    check_fraction("confidence", confidence)
    if (responses is None) == (subjects is None):
        raise InputError("Give either responses or subjects.", parameter="responses")
    if responses is not None:
        each: dict = {None: Layers(responses, axis, labels)}
        stimuli: dict = {None: (features, groups)}
    elif subjects is not None:
        group = Subjects(subjects, axis, labels)
        each = {name: group.of(name) for name in group.names}
        stimuli, shared = subject_stimuli(group, features, groups)
        if items is not None and not shared:
            message = "items needs subjects who share their features and groups."
            raise InputError(message, parameter="items")
    layers = list(next(iter(each.values())))
    tables, codes, sides = _sides({k: v[0] for k, v in stimuli.items()}, across, layers)

    systems: dict = {}
    with warnings_once():
        for name, own in each.items():
            with naming("" if subjects is None else f"For subject {name!r}: "):
                asked = _ask(tables[name], stimuli[name][1], items, random_state, own)
                systems[name] = _System(*asked, own, codes[name], len(sides))
        if subjects is None:
            encoded, found = systems[None].measure(True, n_jobs, verbose)
        else:
            encoded, found = _measure_subjects(systems, n_jobs, verbose)
    keys = {"layer": layers, "level_a": sides, "level_b": sides}
    keys = {"layer_a": sides, "layer_b": sides} if across is None else keys
    columns = _columns(encoded, found, len(sides), confidence)
    table = long_table(keys | {"feature": asked[1].names}, columns)
    table.attrs["confidence"] = confidence
    return table


def _columns(
    encoded: np.ndarray, found: dict[str, list[Products]], n: int, confidence: float
) -> dict[str, np.ndarray]:
    """The table's columns, from the verdicts on each of n sides and the products."""
    i, j = np.triu_indices(n)
    encoded = encoded.reshape(-1, n, n_rows := len(found["stimuli"]))
    both = (encoded[:, i] * encoded[:, j]).reshape(-1, n_rows)
    aligned = {
        cases: np.stack([directions.align(*own, confidence) for own in rows], axis=-1)
        for cases, rows in found.items()
    }
    aligned["stimuli"][-1][:, i == j] = np.nan
    *estimates, pvalues = aligned["stimuli"].reshape(4, *both.shape)
    if "levels" in aligned:  # as in the test of a feature that joins those of another
        pvalues = np.maximum(
            pvalues, np.nan_to_num(aligned["levels"][-1]).reshape(both.shape)
        )
    pvalues[np.isnan(both)] = np.nan
    shown = np.where(both == 1, estimates, np.nan)
    columns = dict(zip(("alignment", "ci_low", "ci_high"), shown, strict=True))
    columns |= verdict_columns(Tests.alone(pvalues), None)
    columns["significant"] *= both
    if "items" in aligned:
        larger = np.maximum(pvalues, aligned["items"][-1].reshape(both.shape))
        columns |= item_columns(Tests.alone(larger), None, columns["significant"])
    pair = np.empty((n, n), dtype=int)
    pair[i, j] = pair[j, i] = np.arange(len(i))
    return {k: v.reshape(-1, len(i), n_rows)[:, pair] for k, v in columns.items()}


def _sides(
    given: Mapping[Hashable, ArrayLike], across: str | int | None, layers: list
) -> tuple[dict, dict, list]:
    """Each table without `across`, each stimulus's level of it, and the sides."""
    tables = {name: as_table(table) for name, table in given.items()}
    codes: dict = dict.fromkeys(tables)
    sides, limit, what = layers, MAX_LAYERS, "layers"
    if across is not None:
        columns = next(iter(tables.values())).columns
        column = columns[find_column(list(columns), across, "across")]
        levels = pd.concat([table[column] for table in tables.values()]).factorize()[1]
        sides, limit, what = levels.tolist(), MAX_ACROSS, f"levels of {column!r}"
        codes = {k: levels.get_indexer(table[column]) for k, table in tables.items()}
        tables = {k: table.drop(columns=column) for k, table in tables.items()}
    if not 2 <= len(sides) <= limit:
        raise InputError(
            f"transfer_profile compares from 2 to {limit} {what}; got {len(sides)}. "
            + ("Pass several, or set across." if len(sides) < 2 else "Merge some."),
            parameter="responses" if across is None else "across",
        )
    return tables, codes, sides


class _System:
    """One model or subject. Its sides are the stimuli's `levels`, or its layers."""

    def __init__(
        self,
        seed: int,
        questions: Questions,
        layers: Layers,
        levels: np.ndarray | None,
        n_sides: int,
    ) -> None:
        self.seed, self.questions, self.pairs = (
            seed,
            questions,
            np.triu_indices(n_sides),
        )
        self._layers, self._across = layers, levels is not None
        self._design = design = questions.stimuli.design
        # Each level gets a copy of the features, which is missing at the other levels.
        # The copies are then tested in one design, and so on the same cases.
        self._features = list(design.features)
        if levels is not None:
            kept = (levels == k for k in range(n_sides))
            self._features = [_only(f, own) for own in kept for f in design.features]

    def measure(
        self, alone: bool, n_jobs: int | None, verbose: int
    ) -> tuple[np.ndarray, dict[str, list[Products]]]:
        """Each question's verdicts, if it is `alone`, and its products by cases."""
        questions, encoded = self.questions, np.empty(0)
        flips = self._flips(questions, self._design.mask.groups)

        def read(y: Responses) -> tuple[np.ndarray, list, Tests | None]:
            y.check_rows(questions.stimuli.table)
            units = y.units("transfer_profile")
            check_repeats(y.data, self._design.mask.groups)
            y.check_varies()
            pairs = make_pairs(self._design, y.distances("euclidean", {}), Power(2))
            tests = Tests.of(*flip_test(flips, pairs), False) if alone else None
            return units, list(getattr(y.data, "columns", range(len(units.T)))), tests

        each = map_layers(read, self._layers, n_jobs=n_jobs, verbose=verbose)
        first, *_ = varying = {label: own for label, own in each.items() if own}
        y, units, _ = varying[first]
        if not self._across and (odd := [k for k in varying if varying[k][1] != units]):
            raise InputError(
                f"The layers {first!r} and {odd[0]!r} do not have the same units, so "
                "their directions cannot be compared. Use layer_similarity.",
                parameter="responses",
            )
        if parts := [tests for *_, tests in varying.values() if tests]:
            known = np.array([label in varying for label in each])
            tests = Tests.join(parts, np.where(known, known.cumsum() - 1, -1))
            encoded = tests.verdicts(tests.corrected())

        ys = [own[0] if own else np.broadcast_to(0, y.shape) for own in each.values()]
        found: dict[str, list[Products]] = {"stimuli": []}
        for k, q in enumerate(questions):
            keys = range(k, flips.n_sets, len(questions))
            found["stimuli"].append(self._compare(q, ys, flips, keys))
        if alone and any(q.levels is not None for q in questions):
            found["levels"] = [self._over(q.levels, q, ys) for q in questions]
        if questions.has_items:
            found["items"] = [self._over(q.items, q, ys) for q in questions]
        return encoded, found

    def _flips(
        self, questions: Sequence[Question], cases: np.ndarray | None, *added: Feature
    ) -> FlipDesign:
        n = len(self._features)
        hypotheses = [
            Hypothesis(
                tuple(start + f for f in q.members),
                (*(start + f for f in q.pool), *range(n, n + len(added))),
            )
            for start in range(0, n, len(self._design.features))
            for q in questions
        ]
        features = [*self._features, *added]
        return FlipDesign(features, hypotheses, cases, True, N_FLIPS, self.seed)

    def _over(
        self, cases: np.ndarray | None, q: Question, ys: list[np.ndarray]
    ) -> Products:
        """Over other cases, the groups are a nuisance for what varies inside them."""
        flips = self._flips([q], cases, *groups_as_nuisance(self._design, q.members))
        enough = cases is not None and cases.max() + 1 >= MIN_GROUPS
        return self._compare(q, ys, flips, range(flips.n_sets * enough))

    def _compare(
        self, q: Question, ys: list[np.ndarray], flips: FlipDesign, keys: range
    ) -> Products:
        """The products of a question, which has one of the `keys` for each level."""
        each = {side: directions.scorer_of(flips, k) for side, k in enumerate(keys)}
        scorers = {side: own for side, own in each.items() if own and not q.blank}
        i, j = self.pairs
        dof = np.full((len(ys) if self._across else 1, len(i)), np.nan)
        found = np.full((1 + flips.signs.shape[1], 3, *dof.shape), np.nan)
        if scorers and not self._across:
            own = directions.products([scorers[0]] * len(ys), ys)
            found[:, :, 0], dof[:] = own[:, [i, i, j], [j, i, j]], scorers[0].dof
        elif scorers:
            members, rows = (
                [self._design.features[f] for f in q.members],
                self._design.stimuli,
            )
            columns = np.hstack([directions.columns_of(f, rows) for f in members])
            for k in np.flatnonzero(np.isin(self.pairs, list(scorers)).all(axis=0)):
                a, b = scorers[i[k]], scorers[j[k]]
                maps = directions.common_contrasts(
                    a.contrasts(columns), b.contrasts(columns)
                )
                dof[:, k] = min(a.dof, b.dof)
                for layer, y in enumerate(ys if maps[0].size else ()):
                    own = directions.products([a, b], [y, y], maps)
                    found[:, :, layer, k] = own[:, [0, 0, 1], [1, 0, 1]]
        return found, dof


def _measure_subjects(
    systems: Mapping[Any, _System], n_jobs: int | None, verbose: int
) -> tuple[np.ndarray, dict[str, list[Products]]]:
    """What `measure` gives, with the subjects as the cases."""
    first, each = next(iter(systems.values())), []
    found: dict[str, list[Products]] = {}
    for name, system in systems.items():
        with naming(f"For subject {name!r}: "):
            if system.questions.names != first.questions.names:
                raise InputError(
                    "Features repeat each other in only some subjects. Drop one."
                )
            _, own = system.measure(False, n_jobs, verbose)
        each.append(np.array([products[0] for products, _ in own["stimuli"]]))
        if "items" in own:  # a sum of products is that of all units side by side
            for (total, _), (part, _) in zip(
                found.get("items", ()), own["items"], strict=False
            ):
                total += part
            found.setdefault("items", own["items"])
    values = np.stack(each, axis=1)
    found["stimuli"] = [directions.over_subjects(own) for own in values]
    # A side has a code if the subjects' products of it with itself are positive.
    squares = np.nan_to_num(values[:, :, 0][..., np.equal(*first.pairs)])
    squares = np.moveaxis(squares.reshape(*values.shape[:2], -1), 0, -1)
    tests = across_subjects(squares, N_FLIPS, np.random.default_rng(first.seed), False)
    return tests.verdicts(tests.corrected()), found


def _only(feature: Feature, kept: np.ndarray) -> Feature:
    if isinstance(feature, Categorical):
        return replace(feature, codes=np.where(kept, feature.codes, -1))
    return replace(feature, values=np.where(kept, feature.values.T, np.nan).T)
