"""The score that the true model of some subjects would reach."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import is_valid_y, squareform
from sklearn.base import BaseEstimator

from .._checks import warn
from .._engine.encoding import Encoded, Settings, check_usable, learn_encoding
from .._engine.folds import CV, RandomState, Splits, draw_seed, make_splits, over_folds
from .._engine.layers import map_layers, naming, stack_layers
from .._engine.plan import Plan
from .._engine.wrappers import final_settings
from .._inputs.responses import Responses
from .._inputs.subjects import (
    BySubject,
    Subjects,
    SubjectsLike,
    align_stimuli,
    check_same_stimuli,
    check_same_trials,
)
from .._inputs.tables import MIN_STIMULI, Groups, as_groups, as_table
from .._pairs.blocks import MAX_EXPLICIT_NUMBERS, check_explicit
from .._pairs.design import Categorical, Design, Mask, digest
from .._pairs.effects import solve_effects
from .._pairs.moments import NEGLIGIBLE, term_covariance
from .._pairs.pairs import Pairs, Split
from .._pairs.targets import usable_pairs
from ..exceptions import InputError

_UNMATCHED = (
    "To match their stimuli, give each subject a DistanceMatrix with labels, as "
    "neuro.crossnobis makes of trials."
)
MAX_ALTERNATIONS = 200


def noise_ceiling(
    subjects: SubjectsLike,
    *,
    features: ArrayLike | None = None,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: BySubject | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Bound the mean ``score`` that the true model of these subjects would reach.

    The lower bound predicts each subject's targets from the mean of the other
    subjects' standardised targets. The upper bound is the most that any one pattern
    of targets can explain, with a scale and an offset for each subject. Both assume
    that subjects share their geometry: weights that differ between subjects can score
    above them. Each subject is scored on the pairs that they have.

    Parameters
    ----------
    subjects : list or mapping of length n_subjects
        As in :func:`group_profile`. Subjects may lack stimuli: as NaN in a
        :class:`~sklearn_mlem.DistanceMatrix`, or by their labels, if all have labelled
        matrices or all have responses whose rows are named with text.
    features : array-like of shape (n_stimuli, n_features), default=None
        The features that all subjects share. They decide whether :func:`group_profile`
        subtracts the means of the `groups`, and where it removes stimulus effects, so
        give them for a ceiling that is measured just as its ``score`` is.
    estimator : estimator, default=None
        The model whose ``metric``, ``target``, ``response_transformer`` and
        ``stimulus_effects`` to use.
    cv : int, "pooled", splitter or iterable, default=None
        The folds on which to score both patterns, as :func:`group_profile` scores an
        MLEM. Stimuli that are too few for folds are scored on all their pairs, as with
        ``statistic="weight"``. For that at any size, give ``[(rows, rows)]``.
    groups : array-like of shape (n_stimuli,), or list or mapping of them, default=None
        Pairs inside a group are left out, as they are from the scores.
    axis, labels, n_jobs, verbose
        As in :func:`layer_profile`.
    random_state : int or RandomState, default=None
        Seeds the folds. An integer gives those of :func:`group_profile`.

    Returns
    -------
    ceiling : DataFrame of shape (n_layers, 3)
        ``layer``, and the ``lower`` and ``upper`` bound on R².

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import noise_ceiling
    >>> responses = np.random.default_rng(0).normal(size=(20, 5))
    >>> noise_ceiling([responses, 2 * responses]).round(3)
       layer  lower  upper
    0      0    1.0    1.0
    """
    layers = Subjects(subjects, axis, labels)
    own: Any = layers.own(groups, "groups", 1) or dict.fromkeys(layers.names, groups)
    cv = list(cv) if isinstance(cv, Iterator) else cv
    seed, plan = draw_seed(random_state), None
    if features is not None:
        rows = np.arange(len(as_table(features)))
        cv = [(rows, rows)] if cv is None and len(rows) < 2 * MIN_STIMULI else cv
        check_same_stimuli(layers[next(iter(layers))], "Leave features out.")
        if layers.own(groups, "groups", 1):
            raise InputError(
                "With features, give one array of groups for all subjects."
            )
        plan = Plan(estimator, features, own[layers.names[0]], cv, seed)
    function = Ceiling(final_settings(estimator), own, cv, seed, plan)
    return stack_layers(
        map_layers(function, layers, n_jobs=n_jobs, verbose=verbose), []
    )


class Ceiling:
    """The bounds of one layer, on the folds and the pairs of any `plan`."""

    def __init__(
        self,
        settings: Settings,
        groups: Mapping[Hashable, Any],
        cv: CV,
        seed: int,
        plan: Plan | None,
    ) -> None:
        self._plan = plan
        self._balanced = plan.shared.stimuli.balanced if plan and plan.shared else None
        self._settings, self._groups, self._cv, self._seed = settings, groups, cv, seed
        self._splits: dict[Hashable, Splits] = {}

    def __call__(self, subjects: dict[Hashable, Responses]) -> pd.DataFrame:
        places = align_stimuli(list(subjects.values()))
        if places is None:
            check_same_stimuli(subjects, _UNMATCHED)
            check_same_trials(subjects, _UNMATCHED)
        sources, groups = [], []
        for name, y in subjects.items():
            with naming(f"For subject {name!r}: "):
                if self._plan is not None:
                    y.check_rows(self._plan.table)
                groups.append(_own_groups(self._groups[name], y, places is not None))
                sources.append(_encode(self._settings, y, self._balanced))
        same = len({g.codes is not None and digest(g.codes) for g in groups}) == 1
        unbiased = any(own.unbiased for own in subjects.values())
        effects = self._settings.effects(min(map(len, subjects.values())), unbiased)
        # With very many stimuli, a held-out score is the one over all pairs.
        large = math.comb(len(y), 2) * _numbers_per_pair(sources) > MAX_EXPLICIT_NUMBERS
        if self._cv is None and large and places is None and same:
            lower, upper = _streamed(sources, Mask(groups[0].codes), effects)
        else:
            places = places or [np.arange(len(y))] * len(sources)
            lower, upper = self._listed(sources, groups, places, effects)
        return pd.DataFrame({"lower": [lower], "upper": [upper]})

    def _listed(
        self,
        sources: list[Encoded],
        groups: list[Groups],
        places: list[np.ndarray],
        effects: bool,
    ) -> tuple[float, float]:
        n_stimuli = 1 + max(place.max() for place in places)
        remedy = "Leave cv at None, and give all subjects the same stimuli."
        check_explicit(n_stimuli, _numbers_per_pair(sources), remedy)
        targets = np.zeros((len(sources), n_stimuli, n_stimuli))
        known = np.zeros(targets.shape, dtype=bool)
        for k, (source, place) in enumerate(zip(sources, places, strict=True)):
            rows = np.arange(len(place))
            t = source.encoding.target.apply(source.distances.tile(rows, rows))
            usable = Mask(groups[k].codes)(rows[:, None], rows) & ~np.isnan(t)
            np.fill_diagonal(usable, False)
            t = np.where(usable, t, 0)
            t = without_effects(t, usable) if effects else t
            if (
                not usable.any()
                or t[usable].var() <= NEGLIGIBLE * t[usable].mean() ** 2
            ):
                return np.nan, np.nan
            targets[k][np.ix_(place, place)], known[k][np.ix_(place, place)] = t, usable
        i, j = np.triu_indices(n_stimuli, 1)
        others, best = patterns(targets[:, i, j], known[:, i, j])
        scores = []
        for k, place in enumerate(places):
            squares = targets[k], squareform(others[k]), squareform(best), known[k]
            t, *bounds, usable = (square[np.ix_(place, place)] for square in squares)
            splits = self._folds(len(place), groups[k])
            how = splits, splits.n_rounds > 1, effects and not splits.once
            scores.append(
                splits.gather(*fold_scores(t, np.array(bounds), usable, *how))
            )
        lower, upper = np.mean([over_folds(own)[0] for own in scores], axis=0)
        return lower, upper

    def _folds(self, n_stimuli: int, groups: Groups) -> Splits:
        if self._plan is not None:
            return self._plan.splits
        rows = np.arange(n_stimuli)
        few_groups = groups.codes is not None and groups.codes.max() < 3
        if self._cv is None and (n_stimuli < 2 * MIN_STIMULI or few_groups):
            return Splits([(rows, rows)])
        key = n_stimuli, groups.codes is not None and digest(groups.codes)
        if key not in self._splits:
            how = groups, self._seed
            self._splits[key] = make_splits(self._cv, pd.DataFrame(index=rows), *how)
        return self._splits[key]


def _own_groups(groups: Any, y: Responses, aligned: bool) -> Groups:
    """The groups of one subject's stimuli, whose labels must agree with theirs."""
    labels = [found.own for found in y.labels()]
    index = labels[0] if labels else pd.RangeIndex(len(y))
    if isinstance(groups, pd.Series):
        if aligned and groups.index.is_unique and index.isin(groups.index).all():
            groups = groups.loc[index]
        elif any(map(groups.index.equals, labels)):
            index = groups.index
    return as_groups(groups, index)


def _encode(settings: Settings, y: Responses, balanced: np.ndarray | None) -> Encoded:
    if settings.response_transformer is None:
        y.check_varies()
    y = (source := learn_encoding(settings, y, balanced=balanced)).responses
    if y.unit_shape == () and is_valid_y(y.units("noise_ceiling")[:, 0]):
        warn(
            f"Each subject's y is read as one unit's responses to {len(y)} "
            "stimuli. If it holds distances, pass DistanceMatrix(y)."
        )
    return source


def _numbers_per_pair(sources: list[Encoded]) -> int:
    """What it takes to score each subject on their own pairs."""
    return 8 * len(sources) + 20


def _streamed(sources: list[Encoded], mask: Mask, effects: bool) -> tuple[float, float]:
    """The bounds over the pairs that all subjects have, which need not be stored."""
    rows = np.arange(len(sources[0].responses))
    masks = {(u := s.distances.usable) is not None and digest(u): u for s in sources}
    for usable in masks.values():
        mask = mask.within(usable)
    if len(masks) > 1:
        warn(
            "The subjects lack different pairs, and there are too many to score each "
            "on their own. The ceiling is over the pairs that all subjects have."
        )
    design = Design([Categorical(0 * rows, 1)], mask=mask)
    each = [Pairs(design, s.distances, s.encoding.target) for s in sources]
    for pairs in each if effects else ():
        pairs.offsets = solve_effects(mask, rows, pairs.margins([rows])[0][:, None])[0][
            :, 0
        ]
    gram = np.zeros((1 + len(sources),) * 2)
    for i, j, pieces in usable_pairs([s.distances for s in sources], rows, mask):
        t = np.array(
            [
                np.ones(len(i)),
                *(p.t(d, i, j) for p, d in zip(each, pieces, strict=True)),
            ]
        )
        gram += t @ t.T
    check_usable(gram[0, 0], "What the subjects share")
    covariance = term_covariance(gram)[1:, 1:]
    if not (spread := np.sqrt(covariance.diagonal())).all():
        return np.nan, np.nan
    return complete_bounds(covariance / np.outer(spread, spread))


def complete_bounds(correlation: np.ndarray) -> tuple[float, float]:
    """The bounds over all pairs, from the correlations of complete subjects."""
    others = 1 - np.eye(len(correlation))
    shared = np.maximum(np.vecdot(others, correlation), 0)
    lower = shared**2 / np.maximum(np.vecdot(others, others @ correlation), 1e-12)
    return lower.mean(), np.linalg.eigvalsh(correlation)[-1] / len(correlation)


def without_effects(t: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A square matrix of targets, less the stimulus effects of its `known` pairs."""
    margins = (t * known).sum(axis=1, keepdims=True)
    effects, _ = solve_effects(Mask().within(known), np.arange(len(t)), margins)
    return (t - effects - effects.T) * known


def patterns(t: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the others for each subject, and the pattern that fits all best.

    Both arguments have a row for each subject and a column for each pair, and each
    row of `t` varies. A pair that no other subject has is predicted at the mean.
    """
    counts = known.sum(axis=1, keepdims=True)
    t = (t - (t * known).sum(axis=1, keepdims=True) / counts) * known
    t /= np.sqrt(np.vecdot(t, t)[:, None] / counts)
    others = (t.sum(axis=0) - t) / np.maximum(known.sum(axis=0) - known, 1)

    # Alternate between the pattern and each subject's scale and offset. Where all
    # have every pair, the first principal component is the answer already.
    shares = known / counts
    weighted = t / np.sqrt(counts)
    scales, offsets = np.linalg.eigh(weighted @ weighted.T)[1][:, -1], 0 * counts[:, 0]
    explained = 0.0
    for _ in range(MAX_ALTERNATIONS):
        best = scales @ (t / counts) - (scales * offsets) @ shares
        best /= np.maximum(scales**2 @ shares, 1e-300)
        means, covariances = shares @ best, t @ best / counts[:, 0]
        variances = shares @ best**2 - means**2
        scales = covariances / np.where(variances > 0, variances, np.inf)
        offsets = -scales * means
        explained, before = np.mean(scales * covariances), explained
        if explained - before < 1e-7:
            break
    return others, best * np.sign(scales.sum() or 1)


def fold_scores(
    t: np.ndarray,
    bounds: np.ndarray,
    known: np.ndarray,
    splits: Sequence[Split],
    pooled: bool,
    effects: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The R² of the two patterns in each fold, and its divisor, as for an MLEM.

    `t`, `known` and each of the two `bounds` are square matrices of one subject. A
    pattern gets its scale and its offset from the training pairs.
    """
    sets = [rows for split in splits for rows in split]
    counts = np.array([np.bincount(rows, minlength=len(t)) for rows in sets], float).T
    values = np.array([*bounds, t]) * known
    margins = values @ counts

    def totals(margins: np.ndarray) -> np.ndarray:
        return (margins * counts).sum(axis=-2) / 2

    n_pairs = totals(known @ counts)
    squares, cross = totals(values**2 @ counts), totals(values[:2] * t @ counts)
    floors = NEGLIGIBLE * squares
    mask = Mask().within(known)
    for k, rows in enumerate(sets if effects else ()):
        own, centred = solve_effects(mask, rows, margins[:, rows, k].T)
        removed = own.T @ centred
        squares[:, k] -= removed.diagonal()
        cross[:, k] -= removed[:2, 2]
    means = totals(margins) / np.maximum(n_pairs, 1)
    squares -= n_pairs * means**2
    cross -= n_pairs * means[:2] * means[2]

    train, test = slice(0, None, 2), slice(1, None, 2)
    spread = np.where(squares > floors, squares, np.inf)
    slopes = cross[:, train] / spread[:2, train]
    slopes[0] = np.maximum(slopes[0], 0)  # others who disagree predict nothing
    shifts = (means[:, test] - means[:, train]) * (not effects)
    errors = squares[2, test] - slopes * (
        2 * cross[:, test] - slopes * squares[:2, test]
    )
    errors += n_pairs[test] * (shifts[2] - slopes * shifts[:2]) ** 2
    total = squares[2, test] + pooled * n_pairs[test] * shifts[2] ** 2
    total = np.where(total > floors[2, test], total, np.nan)
    return (1 - errors / total).T, total
