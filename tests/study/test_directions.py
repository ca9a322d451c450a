"""Directions, their alignment between places, and what the features miss."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from sklearn_mlem._inputs.columns import learn_columns
from sklearn_mlem._stats.directions import fit_directions


def test_directions_are_the_least_squares_fit():
    rng = np.random.default_rng(0)
    a, groups = rng.integers(3, size=60), np.arange(60) % 6
    b = rng.random(60) < 0.2 + 0.3 * a
    _, features = learn_columns(pd.DataFrame({"b": b, "a": np.sort(a).astype(str)}))
    a, y, rows = np.sort(a), rng.normal(size=(60, 4)), np.flatnonzero(groups)
    found = fit_directions(features, 1, y, groups, rows)

    X = np.c_[a[:, None] == [1, 2], b, groups[:, None] == np.arange(1, 6)][rows] * 1.0
    beta = np.linalg.lstsq(X, y[rows])[0]
    assert_allclose(found.levels[1:] - found.levels[0], beta[:2])
    assert_allclose(found.levels[a[rows]].mean(axis=0), 0, atol=1e-12)
    assert_allclose(found.residuals, y[rows] - X @ beta)
    assert np.isnan(fit_directions(features, 1, y, rows=np.flatnonzero(a)).levels[0, 0])
    assert np.isnan(fit_directions([features[0]] * 2, 0, y).levels).all()
