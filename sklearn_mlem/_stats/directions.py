"""The directions along which features move the responses, and their products."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .._pairs.design import Categorical, Feature, share_between, sum_by
from .flip_design import _span, make_regressors


class Directions(NamedTuple):
    """A feature's directions, and what no feature explains."""

    levels: np.ndarray  # (n_levels, n_units), or one row for a continuous feature
    residuals: np.ndarray  # (n_rows, n_units)


def fit_directions(
    features: Sequence[Feature],
    f: int,
    y: np.ndarray,
    groups: np.ndarray | None = None,
    rows: np.ndarray | None = None,
    pool: Iterable[int] | None = None,
) -> Directions:
    """What each level of feature f adds to y, given the `pool`, by default all others.

    It is the least-squares fit on the `rows`, and the levels average 0 over them. A
    level that they lack gets NaN, as do all levels if the pool determines the feature.
    """
    rows = np.arange(len(y)) if rows is None else rows
    feature, y = features[f], y[rows].astype(float)
    pool = range(len(features)) if pool is None else pool
    others = {g: features[g] for g in pool if g != f}
    others[f] = Categorical(1 * feature.present, 2)
    present = feature.present[rows, None]
    if isinstance(feature, Categorical):
        own = 1.0 * (feature.codes[rows, None] == np.arange(feature.n_levels))
    else:
        own = np.where(present, feature.values[rows].reshape(len(rows), -1), 0)
    # On columns of length 1, the shortest solution is centred over the stimuli.
    lengths = np.linalg.norm(own, axis=0)
    own /= np.where(lengths > 0, lengths, np.inf)

    # The groups' means are a nuisance for a feature that varies mostly inside them.
    cells = np.zeros(len(rows), dtype=int)
    if groups is not None and share_between(feature, groups) < 0.5:
        cells = np.unique_inverse(groups[rows]).inverse_indices
    room, rng = len(rows) - cells.max() - 1, np.random.default_rng(0)
    nuisance = make_regressors(others, rows, set(), room, rng).matrix
    nuisance, own, y = (
        part - (sum_by(cells, part) / np.bincount(cells)[:, None])[cells]
        for part in (nuisance, own, y)
    )
    basis = _span(nuisance)[0]
    left, values, right = _span(own - basis @ (basis.T @ own))
    along = left.T @ y
    known = (lengths > 0) & (values.size > 0)
    levels = right.T / values @ along / np.where(known, lengths, np.nan)[:, None]
    return Directions(levels, y - basis @ (basis.T @ y) - left @ along)
