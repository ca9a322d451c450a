"""rotation_control against unit_profile on rotated layers, and the sums it rests on."""

from itertools import islice

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.preprocessing import StandardScaler

from sklearn_mlem import MLEMRegressor
from sklearn_mlem._pairs.units import _gram_norms
from sklearn_mlem.analysis import hierarchy_profile, rotation_control, unit_profile
from sklearn_mlem.analysis._units import rotations
from sklearn_mlem.exceptions import InputError, InputWarning


def figures(X, y, **options):
    units = unit_profile(X, y, random_state=0, **options)
    return units["score"].median(), units["score"].max(), units["outlier"].sum()


@pytest.mark.parametrize(
    ("n_units", "options"),
    [
        (6, {"groups": np.arange(60) // 2}),
        (150, {"estimator": MLEMRegressor(stimulus_effects=True)}),
        (6, {"cv": "pooled"}),
    ],
)
def test_is_unit_profile_on_each_rotation(n_units, options):
    X, y = oracle.make_data(n_stimuli=60, n_units=n_units, kinds=["binary", "levels"])
    dead = np.c_[y, np.ones(60)]
    table = rotation_control(X, dead, n_rotations=3, random_state=0, **options)
    turned = list(islice(rotations(y, 0), 3))
    assert_allclose(pdist(turned[2]), pdist(y))
    null, own = (
        np.array([figures(X, t, **options) for t in turned]),
        figures(X, y, **options),
    )
    assert_allclose(
        table[["observed", "low", "high"]].T, [own, null.min(0), null.max(0)]
    )
    reached = ([-1, 1, 1] * (null - own) >= 0).sum(axis=0)
    assert_allclose(table["pvalue"], (1 + reached) / 4)
    assert table.attrs["confidence"] == 0.5


@pytest.mark.parametrize("direction", [np.eye(300)[0], np.ones(300) / 300**0.5])
def test_wide_rotations_spread_a_direction_as_uniform_ones_do(direction):
    turned = np.array(list(islice(rotations(np.outer([1, -1], direction), 0), 30)))
    assert stats.kstest(turned[:, 0].ravel() * 300**0.5, "norm").statistic < 0.02


def test_tells_a_local_code_from_a_distributed_one():
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(100, 2)), rng.normal(size=(100, 40))
    y[:, 0] += 4 * X[:, 0]
    mixed = y @ stats.ortho_group.rvs(40, random_state=rng)
    scaled = MLEMRegressor(response_transformer=StandardScaler())
    with pytest.warns(InputWarning, match="constant in layer 'flat'"):
        table = rotation_control(
            X,
            {"local": y, "mixed": mixed, "flat": 0 * y},
            n_rotations=20,
            estimator=scaled,
            cv=2,
            random_state=0,
        )
    best = table.query("statistic == 'best_score'").set_index("layer")["pvalue"]
    assert best["local"] < 0.05 < best["mixed"]
    assert np.isnan(best["flat"])


@pytest.mark.parametrize("shape", [(10, 300), (120, 300)])
def test_both_routes_to_the_norms_of_the_first_units(shape):
    y = np.random.default_rng(0).normal(size=shape)
    expected = ((y.T @ y) ** 2).cumsum(axis=0).cumsum(axis=1).diagonal()
    assert_allclose(_gram_norms(y), expected)


def test_hierarchy_refuses_too_large_a_sample():
    X = pd.DataFrame({"odd": np.arange(15_001) % 2 == 1})
    with pytest.raises(InputError, match="limit is 15,000 stimuli in the sample"):
        hierarchy_profile(X, np.arange(15_001.0), max_stimuli=20_000)
