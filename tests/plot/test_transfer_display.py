"""The matrices of alignments."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_mlem.analysis import transfer_profile
from sklearn_mlem.exceptions import InputError
from sklearn_mlem.plot import TransferDisplay


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((120, 2)) < 0.5, columns=["none", "$a^$"])
    gains = np.array([0, 1, -1])[:, None]
    return X, rng.normal(size=(120, 3, 8)) + X[["$a^$"]].to_numpy()[..., None] * gains


def test_layers_are_drawn_with_their_stored_verdicts(study):
    table = transfer_profile(*study)
    saved = pd.read_csv(io.StringIO(table.to_csv(index=False)))
    display = TransferDisplay(saved).plot()
    display.figure_.canvas.draw()
    assert display.features_ == ["$a^$", "none"]
    expected = table.query("feature != 'none'")["alignment"].to_numpy().reshape(3, 3)
    assert_allclose(display.images_[0].get_array().filled(np.nan), expected)
    (dots,) = display.ax_[0].lines
    assert dots.get_xydata().tolist() == [[2, 1], [1, 2]]
    assert not display.ax_[1].lines
    part = TransferDisplay(table).plot(layers=[1, 2], top=1)
    assert_allclose(part.images_[0].get_array(), expected[1:, 1:])


def test_levels_have_a_panel_for_each_layer(study):
    table = transfer_profile(*study, across="none")
    display = TransferDisplay(table).plot(layers=[2, 1])
    assert [ax.get_title() for ax in display.ax_] == ["$a^$\nLayer 2", "$a^$\nLayer 1"]
    expected = table.query("layer == 2")["alignment"].to_numpy().reshape(2, 2)
    assert_allclose(display.images_[0].get_array(), expected)
    with pytest.raises(InputError, match="no column 'level_b'"):
        TransferDisplay(table.drop(columns="level_b")).plot()
