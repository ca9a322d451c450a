"""Features as columns of a regression on the stimuli, for the sign-flip test."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from scipy.interpolate import BSpline

from .._pairs.features import Categorical, Feature

# A feature of more levels is tested on `N_CONTRASTS` random contrasts of them.
MAX_LEVELS = 128
N_CONTRASTS = 64
# The knots of a curve, and the degrees of freedom from which it has that many.
KNOTS = ((8, 150), (6, 75), (4, 29))
MAX_CURVE_COLUMNS = 160

# What a column is. A flag marks missing values, and a curve bends a continuous feature.
FLAG, VALUE, CURVE = range(3)


class Regressors(NamedTuple):
    """Centred columns of length 1, with the feature and the role of each."""

    matrix: np.ndarray
    owners: np.ndarray
    roles: np.ndarray


def values_of(feature: Feature) -> np.ndarray:
    """Numbers that are equal where the feature is, and where it is missing."""
    if isinstance(feature, Categorical):
        return feature.codes
    return np.nan_to_num(feature.values, nan=np.inf)


def count_columns(feature: Feature, rows: np.ndarray) -> int:
    """How many columns the feature takes among these rows, without curves."""
    if isinstance(feature, Categorical):
        return int(np.count_nonzero(np.bincount(feature.codes[rows] + 1))) - 1
    return 1 if feature.present[rows].all() else 2


def _curve(values: np.ndarray, n_knots: int) -> np.ndarray:
    """A cubic spline of the ranks' normal scores, without its first column.

    Knots that are even in the ranks themselves miss the tails of a logarithm, and
    with many units that is enough to flag a feature that tracks it.
    """
    scores = special.ndtri((stats.rankdata(values) - 0.5) / len(values))
    scores = (scores - scores.min()) / (np.ptp(scores) or 1)
    knots = np.arange(-3, n_knots + 3) / (n_knots - 1)
    return BSpline.design_matrix(scores, knots, 3).toarray()[:, 1:]


def make_regressors(
    features: Mapping[int, Feature],
    rows: np.ndarray,
    sketched: set[int],
    room: int,
    rng: np.random.Generator,
) -> Regressors:
    """The columns of the `features`; of the `sketched` ones, only random contrasts.

    Curves get as many knots as leave a third of the `room`, the degrees of freedom.
    """
    n_continuous = sum(not isinstance(f, Categorical) for f in features.values())
    n_columns = sum(
        N_CONTRASTS if f in sketched else count_columns(feature, rows)
        for f, feature in features.items()
    )
    spare = min(2 * room / 3 - n_columns, MAX_CURVE_COLUMNS)
    fitting = (
        k for k, least in KNOTS if room >= least and (k + 1) * n_continuous <= spare
    )
    n_knots = next(fitting, 0)
    parts = []
    for f, feature in features.items():
        present = feature.present[rows]
        values = values_of(feature)[rows[present]]
        own = {FLAG: np.ones((len(values), int(not present.all())))}
        if isinstance(feature, Categorical):
            levels, codes = np.unique_inverse(values)
            if f in sketched:
                own[VALUE] = rng.normal(size=(len(levels), N_CONTRASTS))[codes]
            else:
                own[VALUE] = codes[:, None] == np.arange(1, len(levels))
        elif values.size:
            own[VALUE] = values[:, None] - values[0]
            if n_knots:
                own[CURVE] = _curve(values, n_knots)
        parts += [(f, role, present, columns) for role, columns in own.items()]

    widths = [columns.shape[1] for *_, columns in parts]
    matrix = np.zeros((len(rows), sum(widths)), order="F")
    for (*_, present, columns), stop in zip(parts, np.cumsum(widths), strict=True):
        matrix[present, stop - columns.shape[1] : stop] = columns
    sizes = np.linalg.norm(matrix, axis=0)
    matrix -= matrix.mean(axis=0)
    lengths = np.linalg.norm(matrix, axis=0)
    matrix /= np.where(lengths > 1e-10 * sizes, lengths, np.inf)
    owners, roles = np.repeat([part[:2] for part in parts], widths, axis=0).T
    return Regressors(matrix, owners, roles)
