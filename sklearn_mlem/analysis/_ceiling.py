"""The score that the true model of some subjects would reach."""

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import is_valid_y, squareform
from sklearn.base import BaseEstimator

from .._checks import warn
from .._engine.encoding import Encoded, check_usable, learn_encoding
from .._engine.folds import CV, RandomState, Splits, draw_seed, make_splits
from .._engine.result import over_folds
from .._engine.settings import Settings
from .._engine.wrappers import final_settings
from .._inputs.groups import Groups, as_groups
from .._inputs.responses import Responses
from .._inputs.subjects import (
    BySubject,
    Subjects,
    SubjectsLike,
    align_stimuli,
    check_same_stimuli,
    warn_of_own_orders,
)
from .._pairs.design import digest
from .._pairs.limits import MAX_EXPLICIT_NUMBERS, check_explicit
from .._pairs.listing import usable_pairs
from .._pairs.mask import Mask
from .._pairs.moments import NEGLIGIBLE, term_covariance
from .._stats.ceiling import complete_bounds, fold_scores, patterns, without_effects
from ._layers import map_layers, naming, stack_layers

_UNMATCHED = (
    "To match their stimuli, give each subject a DistanceMatrix with labels, as "
    "neuro.crossnobis makes of trials."
)


def noise_ceiling(
    subjects: SubjectsLike,
    *,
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
    estimator : estimator, default=None
        The model whose ``metric``, ``target``, ``response_transformer`` and
        ``stimulus_effects`` to use.
    cv : int, "pooled", splitter or iterable, default=None
        The folds on which to score both patterns, as :func:`group_profile` scores an
        MLEM; its default is 5 of them. None is no folds: the bounds are then over all
        pairs, like the score of ``statistic="weight"``. A held-out score is lower than
        that, even for the true model.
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
    own = layers.own(groups, "groups", 1) or dict.fromkeys(layers.names, groups)
    cv = list(cv) if isinstance(cv, Iterator) else cv
    function = _Ceiling(final_settings(estimator), own, cv, draw_seed(random_state))
    return stack_layers(
        map_layers(function, layers, n_jobs=n_jobs, verbose=verbose), []
    )


class _Ceiling:
    def __init__(
        self, settings: Settings, groups: Mapping[Hashable, Any], cv: CV, seed: int
    ) -> None:
        self._settings, self._groups, self._cv, self._seed = settings, groups, cv, seed
        self._splits: dict[Hashable, Splits] = {}

    def __call__(self, subjects: dict[Hashable, Responses]) -> pd.DataFrame:
        places = align_stimuli(list(subjects.values()))
        if places is None:
            check_same_stimuli(subjects, _UNMATCHED)
            warn_of_own_orders(subjects, _UNMATCHED)
        sources, groups = [], []
        for name, y in subjects.items():
            with naming(f"For subject {name!r}: "):
                groups.append(_own_groups(self._groups[name], y, places is not None))
                sources.append(_encode(self._settings, y))
        same = len({g.codes is not None and digest(g.codes) for g in groups}) == 1
        plain = self._cv is None and not self._settings.stimulus_effects
        if places is None and same and plain and _take_shared_pairs(sources):
            lower, upper = _streamed(sources, Mask(groups[0].codes))
        else:
            places = places or [np.arange(len(y))] * len(sources)
            lower, upper = self._listed(sources, groups, places)
        return pd.DataFrame({"lower": [lower], "upper": [upper]})

    def _listed(
        self, sources: list[Encoded], groups: list[Groups], places: list[np.ndarray]
    ) -> tuple[float, float]:
        n_stimuli = 1 + max(place.max() for place in places)
        remedy = "Leave cv at None, and give all subjects the same stimuli."
        check_explicit(n_stimuli, _numbers_per_pair(sources), remedy)
        effects = self._settings.stimulus_effects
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
            how = splits, splits.pooled, effects
            scores.append(
                splits.gather(*fold_scores(t, np.array(bounds), usable, *how))
            )
        lower, upper = np.mean([over_folds(own)[0] for own in scores], axis=0)
        return lower, upper

    def _folds(self, n_stimuli: int, groups: Groups) -> Splits:
        rows = np.arange(n_stimuli)
        if self._cv is None:
            return Splits([(rows, rows)])
        key = n_stimuli, groups.codes is not None and digest(groups.codes)
        if key not in self._splits:
            how = groups, self._seed, self._settings.stimulus_effects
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


def _encode(settings: Settings, y: Responses) -> Encoded:
    if settings.response_transformer is None:
        y.check_varies()
    y = (source := learn_encoding(settings, y)).responses
    if y.unit_shape == () and is_valid_y(y.units("noise_ceiling")[:, 0]):
        warn(
            f"Each subject's y is read as one unit's responses to {len(y)} "
            "stimuli. If it holds distances, pass DistanceMatrix(y)."
        )
    return source


def _numbers_per_pair(sources: list[Encoded]) -> int:
    """What it takes to score each subject on their own pairs."""
    return 8 * len(sources) + 20


def _take_shared_pairs(sources: list[Encoded]) -> bool:
    """Whether the subjects have the same pairs, or too many to keep each one's own."""
    masks = [source.distances.usable for source in sources]
    if len({mask is not None and digest(mask) for mask in masks}) == 1:
        return True
    n_pairs = math.comb(len(sources[0].responses), 2)
    if too_many := n_pairs * _numbers_per_pair(sources) > MAX_EXPLICIT_NUMBERS:
        warn(
            "The subjects lack different pairs, and there are too many to score each "
            "on their own. The ceiling is over the pairs that all subjects have."
        )
    return too_many


def _streamed(sources: list[Encoded], mask: Mask) -> tuple[float, float]:
    """The bounds of subjects who have the same pairs, which need not be stored."""
    rows = np.arange(len(sources[0].responses))
    gram = np.zeros((1 + len(sources),) * 2)
    for *_, pieces in usable_pairs([s.distances for s in sources], rows, mask):
        t = np.ones((len(gram), pieces.shape[1]))
        for k, source in enumerate(sources):
            t[1 + k] = source.encoding.target.apply(pieces[k])
        gram += t @ t.T
    check_usable(gram[0, 0], "What the subjects share")
    covariance = term_covariance(gram)[1:, 1:]
    if not (spread := np.sqrt(covariance.diagonal())).all():
        return np.nan, np.nan
    return complete_bounds(covariance / np.outer(spread, spread))
