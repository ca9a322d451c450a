"""Local against distributed codes: models of single units, and of the best ones."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._checks import check_option, warn
from .._evaluation import Evaluation, confounds, over_folds
from .._folds import RandomState
from .._pairs.closed_form import ClosedFormPairs
from .._pairs.moments import Moments
from .._pairs.permutation import exact_importances
from .._pairs.units import between_groups, running_moments, unit_moments
from .._problem import Fold
from .._regressor import MLEMRegressor
from ..exceptions import InputError
from ._layers import map_layers, split_layers, stack_layers

_RESERVED = ("layer", "unit", "score", "outlier")
_UNSUPPORTED = (
    "Models of single units are solved together, which takes responses and an "
    "MLEMRegressor with the default metric, target, interactions and "
    "feature_distances. For any other estimator, treat each unit as a layer: "
    "layer_profile(features, y[:, :, None], estimator=estimator)."
)


def unit_profile(
    features: ArrayLike,
    responses: Any,
    *,
    estimator: Any = None,
    cv: Any = None,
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
    layers = split_layers(responses, axis, labels)
    evaluation = _evaluation(estimator, features, groups, cv, random_state, conditional)
    if clash := [name for name in _RESERVED if name in evaluation.columns]:
        raise InputError(
            f"The result has a column {clash[0]!r} of its own. Rename that feature."
        )
    assert evaluation.stimuli is not None
    design, columns = evaluation.stimuli.design, evaluation.columns
    term_sets = design.term_sets(columns.values())
    for message in confounds(design, evaluation.codes, term_sets, list(columns)):
        warn(message)
    function = partial(_unit_table, evaluation)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    units = stack_layers(tables, ["unit"])
    units["outlier"] = units["outlier"].eq(True)
    return units


def top_units_curve(
    features: ArrayLike,
    responses: Any,
    *,
    ranking: str = "train",
    estimator: Any = None,
    cv: Any = None,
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
    layers = split_layers(responses, axis, labels)
    evaluation = _evaluation(estimator, features, groups, cv, random_state)
    function = partial(_curve_table, evaluation, ranking)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    curve = stack_layers(tables, ["n_units"])
    curve["best"] = curve["best"].eq(True)
    return curve


def _evaluation(
    estimator: Any,
    features: Any,
    groups: Any,
    cv: Any,
    random_state: RandomState,
    conditional: bool = True,
) -> Evaluation:
    evaluation = Evaluation(
        estimator,
        features,
        groups,
        cv=cv,
        conditional=conditional,
        random_state=random_state,
    )
    if evaluation.stimuli is None or type(evaluation.mlem) is not MLEMRegressor:
        raise TypeError(_UNSUPPORTED)
    if evaluation.mlem.interactions or evaluation.mlem.metric != "euclidean":
        raise InputError(_UNSUPPORTED)
    return evaluation


def _folds(evaluation: Evaluation, y: Any) -> Iterator[tuple[Fold, Any]]:
    problem = evaluation.problem(y)
    if not isinstance(problem.pairs, ClosedFormPairs):
        raise InputError(_UNSUPPORTED)
    for fold in problem.folds(problem.rows, evaluation.splits, evaluation.codes):
        yield fold, fold.pairs


def _solve(evaluation: Evaluation, fold: Fold, train: Moments) -> np.ndarray:
    mlem = evaluation.mlem
    return mlem._solve(
        train, fold.pairs.design, fold.train_rows, mlem._check_alphas()[0]
    )


def _fit_units(evaluation: Evaluation, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The score of each unit, and its importances, of shape (n_features, n_units)."""
    scores, importances = [], []
    for fold, pairs in _folds(evaluation, y):
        train = unit_moments(pairs, fold.train_rows)
        moments = partial(unit_moments, pairs)
        test = between_groups(moments, fold.test_rows, evaluation.codes)
        beta = _solve(evaluation, fold, train)
        term_sets = pairs.design.term_sets(evaluation.columns.values())
        maps = evaluation.residual_maps(pairs.design, train.gram, term_sets)
        scores.append(test.r2(beta))
        importances.append(exact_importances(test, beta, term_sets, maps))
    return over_folds(np.stack(scores, -1))[0], over_folds(np.stack(importances, -1))[0]


def _unit_table(evaluation: Evaluation, y: Any) -> pd.DataFrame:
    scores, importances = _fit_units(evaluation, y)
    low, high = pd.Series(scores).quantile([0.25, 0.75])
    columns = {
        "unit": np.arange(len(scores)),
        "score": scores,
        "outlier": scores > high + 1.5 * (high - low),
    }
    return pd.DataFrame(
        columns | dict(zip(evaluation.columns, importances, strict=True))
    )


def _curve_table(evaluation: Evaluation, ranking: str, y: Any) -> pd.DataFrame:
    merit = _fit_units(evaluation, y)[0] if ranking == "all" else None
    curves = []
    for fold, pairs in _folds(evaluation, y):
        units = unit_moments(pairs, fold.train_rows)
        scores = units.r2(_solve(evaluation, fold, units)) if merit is None else merit
        order = np.argsort(-scores, kind="stable")  # NaN comes last
        train = Moments(units.gram, units.cross[order].cumsum(axis=0))
        moments = partial(running_moments, pairs, order=order)
        test = between_groups(moments, fold.test_rows, evaluation.codes)
        curves.append(test.r2(_solve(evaluation, fold, train)))
    scores, _ = over_folds(np.transpose(curves))
    sizes = np.arange(len(scores))
    best = sizes == np.nan_to_num(scores, nan=-np.inf).argmax()
    return pd.DataFrame({"n_units": sizes + 1, "score": scores, "best": best})
