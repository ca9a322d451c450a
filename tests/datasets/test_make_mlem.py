import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.linear_model import Ridge

from sklearn_mlem.datasets import make_mlem


def explicit_pairs(data):
    deltas = [
        pdist(column.cat.codes.to_numpy()[:, None], "hamming")
        if column.dtype == "category"
        else pdist(column.to_numpy()[:, None]) / np.ptp(column)
        for _, column in data.features.items()
    ]
    return np.column_stack(deltas) ** 2, pdist(data.responses, "sqeuclidean")


@given(
    weights=st.lists(st.floats(0, 10), min_size=3, max_size=3),
    n_levels=st.integers(2, 5),
    n_continuous=st.integers(0, 3),
    random_state=st.integers(0, 100),
)
def test_every_noiseless_distance_is_exact(**options):
    data = make_mlem(17, 3, 12, noise=0, **options)
    z, t = explicit_pairs(data)
    assert_array_equal(data.coef, options["weights"])
    assert_allclose(t, data.intercept + z @ data.coef, atol=1e-10)


def test_ridge_on_explicit_pairs_recovers_the_truth():
    data = make_mlem(
        500,
        4,
        weights=[3, 0, 1, 2],
        n_levels=3,
        n_continuous=1,
        noise=0.5,
        random_state=0,
    )
    ridge = Ridge(alpha=1e-6, positive=True).fit(*explicit_pairs(data))
    assert_allclose(ridge.coef_, data.coef, atol=0.1)
    assert ridge.intercept_ == pytest.approx(data.intercept, abs=0.02)


def test_layout_and_seeding():
    first, second = (make_mlem(n_continuous=2, random_state=1) for _ in range(2))
    pd.testing.assert_frame_equal(first.features, second.features)
    assert_array_equal(first.responses, second.responses)
    assert list(map(str, first.features.dtypes)) == ["category"] * 3 + ["float64"] * 2
    assert first.features["feature_0"].value_counts().tolist() == [100, 100]


def test_global_random_state_is_untouched():
    before = np.random.get_state()  # noqa: NPY002
    make_mlem()
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_units": 4}, "n_units=4.*5 orthogonal"),
        ({"weights": [1, 2]}, "n_features=5"),
        ({"weights": [1, 1, 1, 1, -1]}, "non-negative"),
        ({"n_continuous": 6}, "n_continuous"),
        ({"n_levels": 1}, "n_levels"),
        ({"noise": np.nan}, "noise"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        make_mlem(**options)
