"""The figure of what is represented, beside what is used."""

import io
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from sklearn_mlem.exceptions import InputError
from sklearn_mlem.plot import InterventionDisplay

WORDS = ["verb", r"$\noun$"]


def make_table(**keys):
    keys = {"layer": [0, 1, 2], **keys, "word": WORDS}
    table = pd.DataFrame(product(*keys.values()), columns=list(keys))
    rank = np.arange(len(table), dtype=float)
    table = table.assign(feature="number", importance=rank / 10, effect=rank[::-1])
    table = table.assign(represented=rank > 3, significant=rank < 1)
    table.loc[1, "importance"] = np.nan
    return table


def dots(ax):
    return [tuple(xy) for line in ax.lines for xy in line.get_xydata().tolist()]


def test_each_map_has_its_own_values_and_verdicts():
    table = pd.read_csv(io.StringIO(make_table().to_csv(index=False)))
    display = InterventionDisplay(table).plot(title="$x")
    display.figure_.canvas.draw()
    left, right = (image.get_array().filled(np.nan) for image in display.images_)
    np.testing.assert_array_equal(left, [[0, 0.2, 0.4], [np.nan, 0.3, 0.5]])
    np.testing.assert_array_equal(right, [[5, 3, 1], [4, 2, 0]])
    assert [dots(ax) for ax in display.ax_] == [[(2, 0), (2, 1)], [(0, 0)]]
    assert [text.get_text() for text in display.ax_[0].get_yticklabels()] == WORDS
    assert [(bar.vmin, bar.vmax) for bar in display.colorbars_] == [(0, 0.5), (0, 5)]


def test_each_word_has_its_maps_of_heads():
    table, (_, axes) = make_table(head=[0, 1]), plt.subplots(2, 2)
    display = InterventionDisplay(table).plot(axes)
    display.figure_.canvas.draw()
    assert display.ax_[3].get_title() == f"Used at {WORDS[1]}"
    assert display.images_[3].get_array().tolist() == [[10, 6, 2], [8, 4, 0]]


def test_a_negative_effect_is_not_hidden():
    table = make_table().assign(effect=lambda table: table["effect"] - 4)
    bar = InterventionDisplay(table).plot().colorbars_[1]
    assert (bar.vmin, bar.vmax) == (-4, 4)


def test_other_tables_are_refused():
    table = make_table()
    for wrong, message in [
        (table.drop(columns="effect"), "intervention_profile"),
        (pd.concat([table, table]), "two rows"),
        (pd.concat([table, table.assign(feature="case")]), "one at a time"),
    ]:
        with pytest.raises(InputError, match=message):
            InterventionDisplay(wrong).plot()
