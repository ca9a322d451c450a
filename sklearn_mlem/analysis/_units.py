"""Local against distributed codes: models of single units, and of the best ones."""

from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._checks import check_option
from .._engine.folds import CV, RandomState
from .._engine.plan import Plan
from .._engine.result import group_features, warn_of_confounds
from .._inputs.layers import Layers, LayersLike
from .._inputs.responses import Responses
from .._stats.importance import exact_importances, shared_maps
from ..exceptions import InputError
from ._layers import map_layers, stack_layers
from ._unit_models import UnitModels, outliers

_RESERVED = ("layer", "unit", "score", "outlier")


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
    models = UnitModels(plan)
    stimuli = models.stimuli
    if clash := [name for name in _RESERVED if name in stimuli.names]:
        raise InputError(
            f"The result has a column {clash[0]!r} of its own. Rename that feature."
        )
    columns = group_features(stimuli.names, None)
    warn_of_confounds(stimuli.design, plan.settings.stimulus_effects, columns)
    function = partial(_unit_table, models, conditional)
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

    A test fold of n stimuli and u units takes about n u min(u, 3 n) operations. So the
    time for each stimulus stops growing once n is a third of u.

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
    function = partial(_curve_table, UnitModels(plan), ranking)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    curve = stack_layers(tables, ["n_units"])
    curve["best"] = curve["best"].eq(True)
    return curve


def _unit_table(models: UnitModels, conditional: bool, y: Responses) -> pd.DataFrame:
    design, by_fold = models.design, []
    term_sets = list(np.arange(1, design.n_terms)[:, None])
    for fold in models.folds(y):
        beta, test = models.solve(fold), fold.test
        maps = shared_maps(design, fold.train.gram, term_sets, conditional)
        importances = exact_importances(test, beta, term_sets, maps)
        by_fold.append((np.vstack([test.r2(beta), importances]), test.total))
    scores, *means = models.mean(by_fold)
    columns = {
        "unit": np.arange(len(scores)),
        "score": scores,
        "outlier": outliers(scores),
    }
    return pd.DataFrame(columns | dict(zip(models.stimuli.names, means, strict=True)))


def _curve_table(models: UnitModels, ranking: str, y: Responses) -> pd.DataFrame:
    merit, by_fold = None, []
    if ranking == "all":
        merit = models.mean([models.score(fold) for fold in models.folds(y)])
    for fold in models.folds(y):
        scores = fold.train.r2(models.solve(fold)) if merit is None else merit
        order = np.argsort(-scores, kind="stable")  # NaN comes last
        by_fold.append(models.score(models.running(fold, order)))
    scores = models.mean(by_fold)
    sizes = np.arange(len(scores))
    best = sizes == np.nan_to_num(scores, nan=-np.inf).argmax()
    return pd.DataFrame({"n_units": sizes + 1, "score": scores, "best": best})
