"""Several subjects who saw the same stimuli."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import is_valid_y
from sklearn.base import BaseEstimator

from .._checks import check_count, warn
from .._engine.encoding import check_usable, learn_encoding
from .._engine.folds import CV, RandomState
from .._engine.plan import Plan
from .._engine.result import (
    FeatureGroups,
    Measure,
    Result,
    over_folds,
)
from .._engine.settings import Settings
from .._engine.wrappers import final_settings
from .._inputs.groups import as_groups
from .._inputs.labels import Labels, check_order
from .._inputs.layers import Layers, LayersLike, name_layers, split_layers
from .._inputs.responses import Responses, is_matrix
from .._inputs.tables import as_numpy
from .._pairs.listing import usable_pairs
from .._pairs.mask import Mask
from .._pairs.moments import term_covariance
from .._stats.corrections import false_discovery, sign_flips
from ..exceptions import InputError
from ._layers import Outcome, map_layers, naming, stack_layers, tabulate

SubjectsLike = ArrayLike | Sequence[LayersLike] | Mapping[Any, LayersLike]
Subjects = dict[Hashable, Responses]


def group_profile(
    features: ArrayLike,
    subjects: SubjectsLike,
    *,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    feature_groups: FeatureGroups = None,
    n_permutations: int = 10_000,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Test across subjects whether each feature matters, at each time or region.

    Each subject gets models of their own. Their held-out conditional importances are
    tested against zero, one-sided, by flipping the signs of whole subjects. The
    result generalises to new subjects who see these stimuli, not to new stimuli.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features, which all subjects share.
    subjects : list or mapping of length n_subjects
        For each subject, what :func:`layer_profile` takes as ``responses``: an array
        of shape (n_stimuli, n_layers, n_units), or a mapping or list that holds each
        layer. The number of units may differ between subjects.
    estimator, cv, groups, axis, labels, feature_groups
        As in :func:`layer_profile`.
    n_permutations : int, default=10_000
        The number of sign flips to draw. All ``2 ** n_subjects`` are used if they are
        no more, so no p-value is below 0.05 with under five subjects.
    n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    profile : DataFrame of shape (n_layers * n_features, 8)
        ``layer``; ``feature``; the mean ``importance`` and its ``std`` over subjects;
        ``pvalue``; ``pvalue_fwer``, corrected over the whole table by the largest t
        statistic of each flip; ``pvalue_fdr``; and the mean held-out R², ``score``.
        A layer that is constant in any subject gives NaN, with a warning.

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
    check_count("n_permutations", n_permutations)
    layers = _by_layer(subjects, axis, labels)
    plan = Plan(estimator, features, groups, cv, random_state)
    function = partial(_each, Measure(plan, feature_groups=feature_groups))
    results = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    found = {label: result for label, result in results.items() if result is not None}
    values = np.hstack([_importances(result) for result in found.values()])
    rng = np.random.default_rng(plan.seed)
    pvalues, corrected = sign_flips(values, n_permutations, rng)
    tests = {
        "pvalue": pvalues,
        "pvalue_fwer": corrected,
        "pvalue_fdr": false_discovery(pvalues),
    }
    profile = tabulate(_average, results)
    tested = profile.index[[label in found for label in profile["layer"]]]
    profile = profile.join(pd.DataFrame(tests, index=tested))
    return profile.assign(score=profile.pop("score"))


def noise_ceiling(
    subjects: SubjectsLike,
    *,
    estimator: BaseEstimator | None = None,
    groups: ArrayLike | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Bound the mean ``score`` that the true model of these subjects would reach.

    The lower bound predicts each subject's targets from the mean of the other
    subjects' standardised targets. The upper bound is the most that any one pattern
    of targets can explain, with a scale and an offset for each subject. Both assume
    that subjects share their geometry: weights that differ between subjects can score
    above them. Only the pairs that every subject has are used.

    The bounds are over all pairs. A held-out score is lower, even for the true model,
    because each test fold has a mean distance of its own. With few stimuli in a fold,
    compare the bounds with ``MLEMRegressor().fit(X, y).score(X, y)``.

    Parameters
    ----------
    subjects : list or mapping of length n_subjects
        As in :func:`group_profile`.
    estimator : estimator, default=None
        The model whose ``metric``, ``target`` and ``response_transformer`` to use.
    groups : array-like of shape (n_stimuli,), default=None
        Pairs inside a group are left out, as they are from the scores.
    axis, labels, n_jobs, verbose
        As in :func:`layer_profile`.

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
    layers = _by_layer(subjects, axis, labels)
    function = partial(_ceiling, final_settings(estimator), groups)
    return stack_layers(
        map_layers(function, layers, n_jobs=n_jobs, verbose=verbose), []
    )


def _by_layer(
    subjects: SubjectsLike, axis: int, labels: ArrayLike | None
) -> dict[Hashable, Subjects]:
    """For each layer, the y of each subject."""
    if is_matrix(subjects):
        subjects = split_layers(cast(LayersLike, subjects))
    if not isinstance(subjects, Mapping):
        if not isinstance(subjects := as_numpy(subjects), list | tuple | np.ndarray):
            raise TypeError(
                "subjects must be a list or a mapping, with the responses of each "
                f"subject; got {type(subjects).__name__}."
            )
        subjects = dict(enumerate(subjects))
    if len(subjects) < 2:
        raise InputError(f"It takes at least 2 subjects; got {len(subjects)}.")
    split = {name: Layers(y, axis) for name, y in subjects.items()}
    first, keys = next(iter(split.items()))
    for name, layers in split.items():
        if odd := [
            key for key in (*keys, *layers) if key not in keys or key not in layers
        ]:
            raise InputError(
                f"Subjects must have the same layers, but only one of the subjects "
                f"{first!r} and {name!r} has the layer {odd[0]!r}."
            )
    result = {key: {name: split[name][key] for name in split} for key in keys}
    for layer in result.values():
        _check_same_stimuli(layer)
    return dict(zip(name_layers(result, labels), result.values(), strict=True))


def _check_same_stimuli(subjects: Subjects) -> None:
    first = next(iter(subjects))
    known: list[Labels] = []
    for name, y in subjects.items():
        if len(y) != len(subjects[first]):
            raise InputError(
                f"Subjects must have the same stimuli, but subject {first!r} has "
                f"{len(subjects[first])} and subject {name!r} has {len(y)}."
            )
        known = known or y.labels()
        for theirs, ours in zip(known, y.labels(), strict=False):
            whose = f"subject {name!r}", "another subject"
            check_order(theirs.own, ours.own, ours.own, *whose)


def _each(
    function: Callable[[Responses], Outcome], subjects: Subjects
) -> list[Outcome]:
    """Apply `function` to each subject's y. An error says whose it is."""
    outcomes = []
    for name, y in subjects.items():
        with naming(f"For subject {name!r}: "):
            outcomes.append(function(y))
    return outcomes


def _importances(results: list[Result]) -> np.ndarray:
    """The importances, of shape (n_subjects, n_features)."""
    return over_folds(np.array([result.importances for result in results]))[0]


def _average(results: list[Result]) -> pd.DataFrame:
    columns = {
        "feature": results[0].names,
        "importance": _importances(results).mean(axis=0),
        "std": _importances(results).std(axis=0, ddof=1),
        "score": over_folds(np.array([result.scores for result in results]))[0].mean(),
    }
    return pd.DataFrame(columns)


def _ceiling(
    settings: Settings, groups: ArrayLike | None, subjects: Subjects
) -> pd.DataFrame:
    sources = _each(partial(learn_encoding, settings), subjects)
    for y in (source.responses for source in sources):
        if y.unit_shape == () and is_valid_y(y.units("noise_ceiling")[:, 0]):
            warn(
                f"Each subject's y is read as one unit's responses to {len(y)} "
                "stimuli. If it holds distances, pass DistanceMatrix(y)."
            )
    rows = np.arange(len(y))
    codes = as_groups(
        None if groups is None else np.asarray(groups), pd.Index(rows)
    ).codes
    gram = np.zeros((1 + len(sources),) * 2)
    for *_, pieces in usable_pairs([s.distances for s in sources], rows, Mask(codes)):
        t = np.ones((len(gram), pieces.shape[1]))
        for k, source in enumerate(sources):
            t[1 + k] = source.encoding.target.apply(pieces[k])
        gram += t @ t.T
    check_usable(gram[0, 0], "What the subjects share")
    covariance = term_covariance(gram)[1:, 1:]
    if not (spread := np.sqrt(covariance.diagonal())).all():
        return pd.DataFrame({"lower": [np.nan], "upper": [np.nan]})
    correlation = covariance / np.outer(spread, spread)
    others = 1 - np.eye(len(correlation))
    shared = np.maximum(np.vecdot(others, correlation), 0)
    lower = shared**2 / np.maximum(np.vecdot(others, others @ correlation), 1e-12)
    upper = np.linalg.eigvalsh(correlation)[-1] / len(correlation)
    return pd.DataFrame({"lower": [lower.mean()], "upper": [upper]})
