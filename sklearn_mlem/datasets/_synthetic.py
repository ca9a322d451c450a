"""Synthetic responses whose metric is known exactly."""

from numbers import Integral, Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import helmert
from sklearn.utils import Bunch, check_random_state, check_scalar

from ..exceptions import InputError


def make_mlem(
    n_stimuli: int = 200,
    n_features: int = 5,
    n_units: int = 50,
    *,
    weights: ArrayLike | None = None,
    n_levels: int = 2,
    n_continuous: int = 0,
    noise: float = 1.0,
    random_state: int | np.random.RandomState | None = None,
) -> Bunch:
    """Generate features and responses that follow an MLEM with known weights.

    Over the noise, the expected squared Euclidean distance between two responses
    is exactly ``intercept + sum(coef * delta**2)``. For a categorical feature,
    ``delta`` is 1 where the two stimuli differ. For a continuous one, it is their
    difference divided by the feature's range. Features are drawn independently, and
    are encoded in orthogonal random directions, each spread over all the units.

    Parameters
    ----------
    n_stimuli : int, default=200
        The number of stimuli.
    n_features : int, default=5
        The number of features, continuous ones included.
    n_units : int, default=50
        The number of units. A categorical feature needs ``n_levels - 1`` of them
        and a continuous one needs one.
    weights : array-like of shape (n_features,), default=None
        The non-negative weight of each feature. By default they fall evenly from
        1 to ``1 / n_features``.
    n_levels : int, default=2
        The number of levels of each categorical feature. They are as nearly
        balanced as `n_stimuli` allows.
    n_continuous : int, default=0
        How many of the features, the last ones, are continuous. They are uniform,
        and span exactly 0 to 1.
    noise : float, default=1.0
        The size of the Gaussian noise: the root of its variance summed over the
        units, so that the task's difficulty changes little with `n_units`. The
        intercept is ``2 * noise**2``.
    random_state : int, RandomState instance or None, default=None
        Pass an int for the same data at every call.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        With these attributes:

        features : DataFrame of shape (n_stimuli, n_features)
            Columns ``feature_0``, ``feature_1``, ..., of categories or floats.
        responses : ndarray of shape (n_stimuli, n_units)
            The responses.
        coef : ndarray of shape (n_features,)
            The true weights.
        intercept : float
            The true intercept.

    Examples
    --------
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=3, weights=[2, 1, 0], random_state=0)
    >>> data.features.shape, data.responses.shape
    ((200, 3), (200, 50))
    >>> data.coef, data.intercept
    (array([2., 1., 0.]), 2.0)
    """
    check_scalar(n_stimuli, "n_stimuli", Integral, min_val=2)
    check_scalar(n_features, "n_features", Integral, min_val=1)
    check_scalar(n_units, "n_units", Integral, min_val=1)
    check_scalar(n_levels, "n_levels", Integral, min_val=2, max_val=n_stimuli)
    check_scalar(n_continuous, "n_continuous", Integral, min_val=0, max_val=n_features)
    check_scalar(noise, "noise", Real, min_val=0)
    if not np.isfinite(noise):
        raise InputError(f"noise must be finite; got {noise}.")
    coef = _check_weights(weights, n_features)
    n_categorical = n_features - n_continuous
    n_directions = n_categorical * (n_levels - 1) + n_continuous
    if n_units < n_directions:
        raise InputError(
            f"n_units={n_units} leaves no room for the {n_directions} orthogonal "
            "directions of these features. Raise n_units, or lower n_features or "
            "n_levels."
        )
    # check_random_state(None) would advance NumPy's global state.
    rng = check_random_state(
        np.random.RandomState() if random_state is None else random_state
    )

    # The corners of a regular simplex, all at distance 1 from each other.
    corners = helmert(n_levels).T / np.sqrt(2)
    columns, coordinates = {}, []
    for index, weight in enumerate(coef):
        if index < n_categorical:
            codes = rng.permutation(n_stimuli) % n_levels
            levels = [f"level_{level}" for level in range(n_levels)]
            values, position = pd.Categorical.from_codes(codes, levels), corners[codes]
        else:
            draws = rng.uniform(size=n_stimuli)
            values = position = (draws - draws.min()) / np.ptp(draws)
        columns[f"feature_{index}"] = values
        coordinates.append(np.sqrt(weight) * position)

    directions, _ = np.linalg.qr(rng.standard_normal((n_units, n_directions)))
    responses = np.column_stack(coordinates) @ directions.T
    responses += rng.normal(scale=noise / np.sqrt(n_units), size=responses.shape)
    return Bunch(
        features=pd.DataFrame(columns),
        responses=responses,
        coef=coef,
        intercept=2.0 * noise**2,
    )


def _check_weights(weights: ArrayLike | None, n_features: int) -> np.ndarray:
    if weights is None:
        return np.arange(n_features, 0, -1) / n_features
    coef = np.array(weights, dtype=float)
    if coef.shape != (n_features,):
        raise InputError(
            f"weights has shape {coef.shape}, but n_features={n_features}. Give one "
            "weight per feature, or set n_features to match."
        )
    if not np.all(np.isfinite(coef) & (coef >= 0)):
        raise InputError(f"weights must be finite and non-negative; got {coef}.")
    return coef
