"""What the features miss: columns that were left out, and their combinations."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._engine.encoding import balanced_groups
from .._engine.evaluator import Evaluator
from .._engine.fit import Fold, cross_validate
from .._engine.folds import CV, RandomState
from .._engine.layers import naming
from .._engine.plan import Plan
from .._engine.questions import (
    Asked,
    ItemsLike,
    Question,
    Questions,
    is_finer,
    items_by_question,
    joined_levels,
)
from .._engine.significance import Significance
from .._inputs.columns import learn_columns
from .._inputs.labels import check_order
from .._inputs.layers import Layers, LayersLike
from .._inputs.tables import as_table
from .._pairs.blocks import MAX_FEATURES, check_limit
from .._pairs.design import Design, Feature
from .._pairs.moments import Moments
from .._pairs.routes import make_design
from .._pairs.solvers import solve
from .._stats import directions
from .._stats.importance import TermSet
from .._stats.jackknife import estimable
from ..exceptions import InputError


def residual_profile(
    features: ArrayLike,
    responses: LayersLike,
    candidates: ArrayLike | None = None,
    *,
    cv: CV = None,
    groups: ArrayLike | None = None,
    items: ItemsLike = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Ask what the features miss: another column, or a combination of two of them.

    Each term is added alone to a default MLEM of the features, and tested given them.
    A combination is what two features do together and neither does alone, as in an
    exclusive-or. Features and terms together are limited to 300.

    Parameters
    ----------
    features, responses
        As in :func:`layer_profile`.
    candidates : array-like of shape (n_stimuli, n_candidates), default=None
        Columns that were left out of the features.
    cv, groups, items, axis, labels, n_jobs, random_state, verbose
        As in :func:`layer_profile`. A dict of `items` may name terms too.

    Returns
    -------
    residuals : DataFrame of shape (n_layers * n_terms, n_columns)
        ``layer``; ``term``, which is a candidate or ``"a × b"``; its ``gain`` in
        held-out R², with its ``std`` over the folds; the ``score`` without it; and the
        test's columns, as in :func:`layer_profile`. A term that the features already
        hold has NaN, as has a number combined with over 128 levels.

    Examples
    --------
    >>> from sklearn_mlem.analysis import residual_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=3, weights=[20, 20, 20], random_state=0)
    >>> used, left = data.features.iloc[:, :2], data.features.iloc[:, 2:]
    >>> table = residual_profile(used, data.responses, left, random_state=0)
    >>> table["significant"].tolist()
    [True, False]
    """
    layers, table = Layers(responses, axis, labels), as_table(features)
    names, extra = _candidates(table, candidates)
    known = learn_columns(table)[0].names
    pairs = list(combinations(range(len(known)), 2))
    rows: dict[Hashable, list[int]] = {name: [] for name in names}
    rows |= {f"{known[f]} × {known[g]}": [f, g] for f, g in pairs}
    if not rows or len({*known, *rows}) < len(known) + len(names) + len(pairs):
        raise InputError(
            "It takes two features or a candidate, and candidates must have other "
            f"names than the features and their combinations; got {known} and {names}.",
            parameter="candidates",
        )
    size, what = len(known) + len(rows), "features, candidates and combinations"
    check_limit(size, MAX_FEATURES, what, len(table) * size**2, "Pass fewer features.")

    own = items
    if isinstance(items, Mapping | pd.DataFrame):
        own = {name: items[name] for name in items if name not in rows}
    plan = Plan(None, features, groups, cv, random_state, layers, Asked(own, True))
    assert plan.shared is not None
    given = plan.shared.stimuli.design.features
    extra += [directions.combination(given[f], given[g]) for f, g in pairs]
    plan.shared = _Terms(
        plan.shared, extra, items_by_question(plan.shared.stimuli, rows, items)
    )
    result = _Gains(plan, Significance()).layers(layers, n_jobs, verbose)
    profile = result.table(list(layers)).drop(columns="weight")
    return profile.rename(columns={"feature": "term", "importance": "gain"})


def _candidates(
    table: pd.DataFrame, candidates: ArrayLike | None
) -> tuple[list[str], list[Feature]]:
    if isinstance(candidates, pd.Series):
        candidates = candidates.to_frame()
    if candidates is None or np.shape(candidates)[1:] == (0,):
        return [], []
    with naming("In candidates: "):
        if len(other := as_table(candidates)) != len(table):
            message = f"There are {len(other)} rows, for {len(table)} stimuli."
            raise InputError(message, parameter="candidates")
        if isinstance(candidates, pd.DataFrame):
            check_order(table.index, other.index, other.index, "candidates")
        if not isinstance(other.columns[0], str):
            other = other.add_prefix("candidate")
        columns, features = learn_columns(other)
    return columns.names, features


class _Terms(Questions):
    """A question for each term, given the features of other questions and no term."""

    def __init__(
        self,
        asked: Questions,
        terms: list[Feature],
        items: Mapping[Hashable, np.ndarray | None],
    ) -> None:
        vars(self).update(vars(asked))
        old, n = asked.stimuli.design, asked.stimuli.design.n_features
        features = [*old.features[:n], *terms, *old.features[n : old.n_fitted - 1]]
        design = make_design(features, False, old.mask)
        given = 1 + np.r_[:n, n + len(terms) : len(features)]
        for f, (name, codes) in enumerate(items.items(), n):
            own = TermSet(np.array([1 + f]), given)
            blank = not estimable(design.gram(design.stimuli), own)
            finer = [g for g in old.varying if not blank and is_finer(features, g, [f])]
            pool = [g for g in old.varying if g not in finer]
            pool += [f, *self._item_nuisance(design, features, [f], pool)]
            levels = joined_levels(features, finer, [f])
            self.append(Question(name, (f,), own, blank, tuple(pool), levels, codes))
        self.stimuli = replace(
            asked.stimuli, design=design, balanced=balanced_groups(design)
        )


class _Gains(Evaluator):
    """Measures each question by what its term adds to the model without any of them."""

    def cross_validate(
        self, design: Design, questions: Questions, effects: bool, folds: Iterable[Fold]
    ) -> np.ndarray:
        def fit(train: Moments, own: Sequence[int] | np.ndarray) -> np.ndarray:
            kept = np.array([0, *questions[0].terms.given, *own])
            part = Moments(train.gram[np.ix_(kept, kept)], train.cross[..., kept])
            beta = np.zeros(train.cross.shape)
            beta[..., kept] = solve(part, design.terms[: len(kept) - 1], "auto")
            return beta

        def gains(fold: Fold, k: int) -> np.ndarray:
            scores = [fold.test.r2(fit(fold.train, q.terms.own)) for q in questions]
            return np.array(scores) - fold.test.r2(fold.beta)

        plain = (replace(fold, beta=fit(fold.train, [])) for fold in folds)
        found = cross_validate(self.plan.splits, plain, gains)
        found[1:][[question.blank for question in questions]] = np.nan
        return found
