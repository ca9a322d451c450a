"""Local against distributed codes: models of single units, and of the best ones."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._checks import check_option
from .._engine.folds import CV, RandomState
from .._engine.models import Fold
from .._engine.plan import Plan
from .._engine.result import (
    group_features,
    over_folds,
    warn_of_confounds,
)
from .._engine.samples import Sample
from .._engine.stimuli import Stimuli
from .._inputs.layers import Layers, LayersLike
from .._inputs.responses import (
    Responses,
)
from .._pairs.moments import Moments
from .._pairs.routes import closed_form
from .._pairs.solvers import solve
from .._pairs.units import unit_moments
from .._stats.importance import exact_importances, shared_maps
from ..exceptions import InputError
from ._layers import map_layers, stack_layers

_RESERVED = ("layer", "unit", "score", "outlier")
_UNSUPPORTED = (
    "Models of single units are solved together, which takes responses and an "
    "MLEMRegressor with the default metric, target, interactions and "
    "feature_distances. For any other estimator, treat each unit as a layer: "
    "layer_profile(features, y[:, :, None], estimator=estimator)."
)


def unit_profile(
    features: ArrayLike,
    responses: LayersLike,
    *,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    conditional: bool = True,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Fit one MLEM to each unit, and measure its held-out score and importances.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    responses : array-like of shape (n_stimuli, [n_layers,] n_units), or mapping
        One layer or several; a mapping holds each layer under its label.
    estimator : estimator, default=None
        An :class:`~sklearn_mlem.MLEMRegressor` with the default ``metric``,
        ``target``, ``interactions`` and ``feature_distances``, alone or behind a
        :class:`~sklearn_mlem.PairwiseFeatureTransformer`.
    cv, groups, axis, labels, conditional, n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    units : DataFrame of shape (n_layers * n_units, 4 + n_features)
        ``layer``; ``unit``; the held-out R², ``score``; ``outlier``, true where the
        score is over 1.5 interquartile ranges above the layer's third quartile; and
        the importance of each feature, under its name. A constant unit gives NaN.

    Examples
    --------
    >>> from sklearn_mlem.analysis import unit_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=3, n_units=20, random_state=0)
    >>> unit_profile(data.features, data.responses, random_state=0).shape
    (20, 7)
    """
    layers = Layers(responses, axis, labels)
    check_option("conditional", conditional, (False, True))
    plan = Plan(estimator, features, groups, cv, random_state)
    stimuli = _check_plain(plan)
    if clash := [name for name in _RESERVED if name in stimuli.names]:
        raise InputError(
            f"The result has a column {clash[0]!r} of its own. Rename that feature."
        )
    columns = group_features(stimuli.names, None)
    warn_of_confounds(stimuli.design, plan.settings.stimulus_effects, columns)
    function = partial(_unit_table, plan, conditional)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    units = stack_layers(tables, ["unit"])
    units["outlier"] = units["outlier"].eq(True)
    return units


def top_units_curve(
    features: ArrayLike,
    responses: LayersLike,
    *,
    ranking: str = "train",
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Score an MLEM on the best d units, for every d.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    responses : array-like of shape (n_stimuli, [n_layers,] n_units), or mapping
        One layer or several; a mapping holds each layer under its label.
    ranking : {"train", "all"}, default="train"
        ``"train"`` ranks the units anew by their R² in each training fold. ``"all"``
        ranks them by the score of :func:`unit_profile`, as the paper does; that has
        seen the test folds, so the curve is optimistic.
    estimator : estimator, default=None
        As in :func:`unit_profile`.
    cv, groups, axis, labels, n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    curve : DataFrame of shape (n_layers * n_units, 4)
        ``layer``; ``n_units``, which is d; the held-out R², ``score``; and ``best``,
        true in the row of each layer's highest score, d*.

    Examples
    --------
    >>> from sklearn_mlem.analysis import top_units_curve
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_units=20, random_state=0)
    >>> curve = top_units_curve(data.features, data.responses, random_state=0)
    >>> len(curve), len(curve.query("best"))
    (20, 1)
    """
    check_option("ranking", ranking, ("train", "all"))
    layers = Layers(responses, axis, labels)
    plan = Plan(estimator, features, groups, cv, random_state)
    _check_plain(plan)
    function = partial(_curve_table, plan, ranking)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    curve = stack_layers(tables, ["n_units"])
    curve["best"] = curve["best"].eq(True)
    return curve


def _check_plain(plan: Plan) -> Stimuli:
    if plan.shared is None or plan.settings.tunes:
        raise TypeError(_UNSUPPORTED)
    if plan.settings.interactions or plan.settings.metric != "euclidean":
        raise InputError(_UNSUPPORTED)
    return plan.shared


def _moments(sample: Sample, order: np.ndarray | None = None) -> Moments:
    """The sample's moments for each unit, or for the first d units of an `order`."""
    if (whole := closed_form(sample.pairs)) is None:
        raise InputError(_UNSUPPORTED)
    design, effects = sample.pairs.design, sample.moments.centred
    return unit_moments(design, whole, sample.rows, effects, order)


def _held_out(fold: Fold, train: Moments, order: np.ndarray | None = None) -> Moments:
    test = _moments(fold.test, order)
    return test if fold.test.moments.around is None else replace(test, around=train)


def _solve(plan: Plan, fold: Fold, moments: Moments) -> np.ndarray:
    settings, design = plan.settings, fold.train.pairs.design
    spans = design.spans(fold.train.rows)
    return solve(
        moments, design.terms, settings.alphas[0], settings.fit_intercept, spans
    )


def _fit_units(
    plan: Plan, conditional: bool, y: Responses
) -> tuple[np.ndarray, np.ndarray]:
    """The score of each unit, and its importances, of shape (n_features, n_units)."""
    values, totals = [], []
    for fold in plan.models(y).folds():
        test = _held_out(fold, train := _moments(fold.train))
        beta, design = _solve(plan, fold, train), fold.train.pairs.design
        term_sets = list(np.arange(1, design.n_terms)[:, None])
        maps = shared_maps(design, train.gram, term_sets, conditional)
        values.append([test.r2(beta), *exact_importances(test, beta, term_sets, maps)])
        totals.append(test.total)
    means, _ = over_folds(plan.splits.gather(values, totals))
    return means[0], means[1:]


def _unit_table(plan: Plan, conditional: bool, y: Responses) -> pd.DataFrame:
    scores, importances = _fit_units(plan, conditional, y)
    low, high = pd.Series(scores).quantile([0.25, 0.75])
    columns = {
        "unit": np.arange(len(scores)),
        "score": scores,
        "outlier": scores > high + 1.5 * (high - low),
    }
    return pd.DataFrame(
        columns | dict(zip(_check_plain(plan).names, importances, strict=True))
    )


def _curve_table(plan: Plan, ranking: str, y: Responses) -> pd.DataFrame:
    merit = _fit_units(plan, True, y)[0] if ranking == "all" else None
    curves, totals = [], []
    for fold in plan.models(y).folds():
        units = _moments(fold.train)
        scores = units.r2(_solve(plan, fold, units)) if merit is None else merit
        order = np.argsort(-scores, kind="stable")  # NaN comes last
        train = Moments(units.gram, units.cross[order].cumsum(axis=0))
        test = _held_out(fold, train, order)
        curves.append(test.r2(_solve(plan, fold, train)))
        totals.append(test.total)
    scores, _ = over_folds(plan.splits.gather(curves, totals))
    sizes = np.arange(len(scores))
    best = sizes == np.nan_to_num(scores, nan=-np.inf).argmax()
    return pd.DataFrame({"n_units": sizes + 1, "score": scores, "best": best})
