"""Local against distributed codes: single units, the best ones, and rotated ones."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import fft, stats
from sklearn.base import BaseEstimator

from .._checks import check_count, check_option
from .._engine.batches import UnitFold, UnitModels
from .._engine.evaluator import Evaluator
from .._engine.fit import Fold, cross_validate
from .._engine.folds import CV, RandomState, over_folds
from .._engine.layers import map_layers, stack_layers
from .._engine.plan import Plan
from .._engine.questions import Asked, ItemsLike
from .._inputs.layers import Layers, LayersLike
from .._inputs.responses import Responses
from ..exceptions import InputError

_RESERVED = ("layer", "unit", "score", "outlier")
# The way in which a local code moves each statistic.
_SIGNS = {"median_score": -1, "best_score": 1, "n_outliers": 1}
# Up to this many units, a rotation is drawn uniformly and applied as a matrix.
_MAX_DENSE_UNITS = 128


def unit_profile(
    features: ArrayLike,
    responses: LayersLike,
    *,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    items: ItemsLike = None,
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
    cv, groups, items, axis, labels, conditional, n_jobs, random_state, verbose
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
    asked = Asked(items, conditional)
    plan = Plan(estimator, features, groups, cv, random_state, layers, asked)
    models = UnitModels(plan)
    if clash := [name for name in _RESERVED if name in models.questions.names]:
        raise InputError(
            f"The result has a column {clash[0]!r} of its own. Rename that feature."
        )
    function = partial(_unit_table, Evaluator(plan), models)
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
    items: ItemsLike = None,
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
    cv, groups, items, axis, labels, n_jobs, random_state, verbose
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
    plan = Plan(estimator, features, groups, cv, random_state, layers, Asked(items))
    function = partial(_curve_table, UnitModels(plan), ranking)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    curve = stack_layers(tables, ["n_units"])
    curve["best"] = curve["best"].eq(True)
    return curve


def _unit_table(evaluator: Evaluator, models: UnitModels, y: Responses) -> pd.DataFrame:
    folds = (units.fold for units in models.folds(y))
    given = models.design, models.questions, models.effects, folds
    scores, *means = over_folds(evaluator.cross_validate(*given))[0]
    columns = {
        "unit": np.arange(len(scores)),
        "score": scores,
        "outlier": _outliers(scores),
    }
    return pd.DataFrame(columns | dict(zip(models.questions.names, means, strict=True)))


def _curve_table(models: UnitModels, ranking: str, y: Responses) -> pd.DataFrame:
    merit = None
    if ranking == "all":
        merit = _scores(models, (units.fold for units in models.folds(y)))

    def ranked(units: UnitFold) -> Fold:
        scores = units.fold.train.r2(units.fold.beta) if merit is None else merit
        return models.running(units, np.argsort(-scores, kind="stable"))  # NaN last

    scores = _scores(models, map(ranked, models.folds(y)))
    sizes = np.arange(len(scores))
    best = sizes == np.nan_to_num(scores, nan=-np.inf).argmax()
    return pd.DataFrame({"n_units": sizes + 1, "score": scores, "best": best})


def rotation_control(
    features: ArrayLike,
    responses: LayersLike,
    *,
    n_rotations: int = 39,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    items: ItemsLike = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Set the figures of :func:`unit_profile` against those of rotated layers.

    A rotation keeps every distance, and so the whole layer's MLEM, but makes each unit
    a random mixture of all. If the real units score no differently from such mixtures,
    nothing shows that a feature is coded locally. Constant units are left out, and a
    ``response_transformer`` comes before the rotation.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    responses : array-like of shape (n_stimuli, [n_layers,] n_units), or mapping
        One layer or several; a mapping holds each layer under its label.
    n_rotations : int, default=39
        The number of rotations. No p-value is below 1 / (n_rotations + 1), so it takes
        20 to get under 0.05, and 39 for a band of 95%.
    estimator : estimator, default=None
        As in :func:`unit_profile`.
    cv, groups, items, axis, labels, n_jobs
        As in :func:`layer_profile`.
    random_state : int or RandomState, default=None
        Seeds the folds and the rotations.
    verbose : int, default=0
        Whether to show a progress bar.

    Returns
    -------
    control : DataFrame of shape (n_layers * 3, 6)
        ``layer``; ``statistic``, which is the units' ``"median_score"``, their
        ``"best_score"`` or ``"n_outliers"``; its ``observed`` value; ``low`` and
        ``high``, between which a further rotation falls with the chance in
        ``attrs["confidence"]``; and a one-sided, uncorrected ``pvalue``. That is small
        if the real units have a lower median, a better best unit or more outliers than
        rotated ones, as a local code does.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import rotation_control
    >>> rng = np.random.default_rng(0)
    >>> X, y = rng.integers(2, size=(100, 2)), rng.normal(size=(100, 30))
    >>> y[:, 0] += 5 * X[:, 0]
    >>> control = rotation_control(X, y, random_state=0)
    >>> float(control.set_index("statistic").loc["best_score", "pvalue"])
    0.025
    """
    check_count("n_rotations", n_rotations, 2)
    layers = Layers(responses, axis, labels)
    models = UnitModels(
        Plan(estimator, features, groups, cv, random_state, layers, Asked(items))
    )
    rank = max(1, (n_rotations + 1) // 40)  # of each end of the band
    function = partial(_layer_table, models, n_rotations, rank)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    control = stack_layers(tables, ["statistic"])
    control.attrs["confidence"] = (n_rotations + 1 - 2 * rank) / (n_rotations + 1)
    return control


def rotations(y: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """The centred responses under one random rotation after another.

    In a wide layer, a rotation shuffles and flips the coordinates of a cosine basis,
    which takes d log d operations for each stimulus and not d². These rotations form a
    group, as a test by ranks requires, and weigh the units as uniform ones do.
    """
    rng, n_units = np.random.default_rng([seed, 1]), y.shape[1]
    y = (y - y.mean(axis=0, dtype=float)).astype(np.result_type(y, np.float32))
    while n_units <= _MAX_DENSE_UNITS:
        yield y @ stats.ortho_group.rvs(n_units, random_state=rng).astype(y.dtype)
    signs = np.array([-1, 1], y.dtype)
    # Without the first signs, what all units share would be a single cosine.
    spectrum = fft.dct(y * rng.choice(signs, n_units), norm="ortho")
    while True:
        shuffled = spectrum.take(rng.permutation(n_units), axis=1)
        shuffled *= rng.choice(signs, n_units)
        yield fft.idct(shuffled, norm="ortho", overwrite_x=True)


def _layer_table(
    models: UnitModels, n_rotations: int, rank: int, y: Responses
) -> pd.DataFrame:
    parts = list(models.units(y))
    varies = (parts[0][0] != parts[0][0][0]).any(axis=0)
    # Each part's units, and then the same rotations of them.
    turns = [chain([y], rotations(y[:, varies], models.plan.seed)) for y, _ in parts]
    found = []
    for _ in range(1 + n_rotations):
        folds = (
            units.fold
            for turn, (_, rounds) in zip(turns, parts, strict=True)
            for units in models.split(next(turn), rounds)
        )
        found.append(_statistics(_scores(models, folds)))
    own, *others = found
    null = np.sort(others, axis=0)
    # A tie, up to rounding, counts for the rotations.
    reached = (list(_SIGNS.values()) * (null - own) > -1e-6).sum(axis=0)
    columns = {
        "statistic": list(_SIGNS),
        "observed": own,
        "low": null[rank - 1],
        "high": null[-rank],
        "pvalue": np.where(np.isnan(own), np.nan, (1 + reached) / (1 + n_rotations)),
    }
    return pd.DataFrame(columns)


def _statistics(scores: np.ndarray) -> np.ndarray:
    if not (scores := scores[~np.isnan(scores)]).size:
        return np.full(len(_SIGNS), np.nan)
    return np.array([np.median(scores), scores.max(), _outliers(scores).sum()])


def _scores(models: UnitModels, folds: Iterable[Fold]) -> np.ndarray:
    return over_folds(cross_validate(models.plan.splits, folds)[0])[0]


def _outliers(scores: np.ndarray) -> np.ndarray:
    """Whether each score is over 1.5 interquartile ranges above the third quartile."""
    low, high = pd.Series(scores).quantile([0.25, 0.75])
    return scores > high + 1.5 * (high - low)
