"""Whether a layer's units are any more telling than random directions in it."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import fft, stats
from sklearn.base import BaseEstimator

from .._checks import check_count
from .._engine.folds import CV, RandomState
from .._engine.plan import Plan
from .._inputs.layers import Layers, LayersLike
from .._inputs.responses import Responses
from ._layers import map_layers, stack_layers
from ._unit_models import UnitModels, outliers

# The way in which a local code moves each statistic.
_SIGNS = {"median_score": -1, "best_score": 1, "n_outliers": 1}
# Up to this many units, a rotation is drawn uniformly and applied as a matrix.
_MAX_DENSE_UNITS = 128


def rotation_control(
    features: ArrayLike,
    responses: LayersLike,
    *,
    n_rotations: int = 39,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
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
    cv, groups, axis, labels, n_jobs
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
    models = UnitModels(Plan(estimator, features, groups, cv, random_state))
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
    observed: list = []
    rotated: list[list] = [[] for _ in range(n_rotations)]
    varies = None
    for units, rounds in models.units(y):
        observed += map(models.score, models.split(units, rounds))
        if varies is None:
            varies = (units != units[0]).any(axis=0)
        turns = islice(rotations(units[:, varies], models.plan.seed), n_rotations)
        for by_fold, turned in zip(rotated, turns, strict=True):
            by_fold += map(models.score, models.split(turned, rounds))
    own, *others = (_statistics(models.mean(folds)) for folds in (observed, *rotated))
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
    return np.array([np.median(scores), scores.max(), outliers(scores).sum()])
