"""Contrasts, depths, similarities, heat maps, nestings and rotations."""

import numpy as np
import pandas as pd
import pytest
from figure_tables import cells, grid, legend, points, span, through_csv, ticks
from numpy.testing import assert_allclose

from sklearn_mlem import plot
from sklearn_mlem.exceptions import InputError


@pytest.fixture
def contrast():
    table = grid(layer=[1, 2], feature=["small", "lost"])
    difference = np.array([0.01, -0.1, 0.2, -0.5])
    table = table.assign(importance_a=0.6 + difference, importance_b=0.6)
    table = table.assign(difference=difference, ci_low=difference - 0.05)
    return table.assign(ci_high=difference + 0.1, pvalue=0, pvalue_fdr=[1, 0, 0, 0])


@pytest.fixture
def similarity():
    table = grid(feature=["noise", "tense"], layer_a=[1, 2, 3], layer_b=["V1", "IT"])
    values = np.tile([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], 2)
    table = table.assign(similarity=values, ci_low=values - 0.15, ci_high=values + 0.1)
    return table.assign(
        share=values * np.repeat([-0.1, 0.5], 6), explained=0.4 * values
    )


def test_a_contrast_has_its_interval_and_a_zero_line(contrast):
    display = plot.ProfileDisplay(through_csv(contrast), confidence=0.95).plot()
    ax = display.ax_
    assert display.features_ == ["lost", "small"]
    assert ax.get_yscale() == "linear"
    assert_allclose(display.lines_[0].get_ydata(), [-0.1, -0.5])
    assert_allclose(span(ax.collections[0], 2), [-0.55, -0.4])
    assert list(ax.lines[-1].get_ydata()) == [0, 0]
    assert points(ax, lambda line: line.get_mfc() == "white") == [(1, 0.01)]
    assert legend(display)[-1] == "95% confidence interval"


def test_a_contrast_of_two_layers_has_a_bar_for_each_feature(contrast):
    ax = plot.ProfileDisplay(contrast[2:]).plot().ax_
    assert ticks(ax.xaxis) == ["lost", "small"]
    ends = [bar.get_segments()[0][:, 1] for bar in ax.collections]
    assert_allclose(ends, [[-0.55, -0.4], [0.15, 0.3]])


def test_models_stand_at_their_relative_depth():
    table = pd.DataFrame({"model": list("aaabb"), "layer": [0, 1, 2, 3, 6]})
    table = table.assign(feature="tense", importance=[1, 2, 3, 4, 5])
    a, b = plot.DepthDisplay(table, depths={"b": 12}).plot().lines_[0]
    assert_allclose(a.get_xydata(), [[0, 1], [0.5, 2], [1, 3]])
    assert_allclose(b.get_xydata(), [[0.25, 4], [0.5, 5]])
    for depths, message in [({"b": 5}, "between 0 and its depth"), ({"c": 5}, "'c'")]:
        with pytest.raises(InputError, match=message):
            plot.DepthDisplay(table, depths=depths).plot()


def test_similarity_and_shares_are_matrices_with_a_as_rows(similarity):
    display = plot.SimilarityDisplay(through_csv(similarity)).plot(
        names=("net", "brain")
    )
    matrix = np.arange(1, 7).reshape(3, 2) / 10
    for image, factor in zip(display.images_, [1, 0.4, 0.5, -0.1], strict=True):
        assert_allclose(cells(image), factor * matrix)
    assert display.ax_[2].get_title() == "Share of tense"
    assert_allclose(
        [image.get_clim() for image in display.images_[2:]], [[-0.3, 0.3]] * 2
    )
    first = display.ax_[0]
    assert (first.get_ylabel(), ticks(first.xaxis)) == ("Layer of net", ["V1", "IT"])
    assert points(first, lambda line: line.get_marker() == "X") == [(0, 1)]


def test_similarity_without_features_or_to_one_layer(similarity):
    plain = similarity[:6].drop(columns=["feature", "share", "explained"])
    assert len(plot.SimilarityDisplay(plain).plot().images_) == 1
    with pytest.raises(InputError, match="layer_similarity with features"):
        plot.SimilarityDisplay(plain).plot(features=["tense"])
    display = plot.SimilarityDisplay(similarity.query("layer_b == 'IT'")).plot(top=1)
    drawn = [line.get_ydata() for line in display.lines_]
    assert_allclose(drawn, np.outer([1, 0.4, 0.5], [0.2, 0.4, 0.6]))
    assert_allclose(span(display.ax_.collections[0], 2), [0.25, 0.5])


def test_a_heat_map_ranks_the_features_and_hides_no_cell():
    table = grid(layer=[2, 1], feature=list("abc"))
    table["importance"] = [0.01, 0.9, np.nan, -0.1, 0.5, 0.2]
    display = plot.HeatmapDisplay(table).plot(log=False)
    assert ticks(display.ax_.yaxis) == ["b", "c", "a"]
    assert_allclose(
        cells(display.images_[0]), [[0.5, 0.9], [0.2, np.nan], [-0.1, 0.01]]
    )
    assert legend(display) == ["no result"]
    (image,) = display.plot().images_
    assert 0 < cells(image)[2, 0] < image.norm.vmin
    assert display.colorbar_.extend == "min"


def test_a_heat_map_of_a_contrast_is_centred_on_zero(contrast):
    assert plot.HeatmapDisplay(contrast).plot().images_[0].get_clim() == (-0.5, 0.5)


@pytest.mark.parametrize("number", [int, np.int64])
@pytest.mark.parametrize("read", [pd.DataFrame.copy, through_csv])
def test_heads_are_a_grid_for_each_feature(number, read):
    table = grid(feature=["tense", "case"], k=[10, 9], head=range(3))
    layer = [(number(k), number(head)) for _, k, head in table.to_numpy()]
    table = table[["feature"]].assign(layer=layer, importance=np.arange(12.0))
    table = read(table.assign(pvalue_fdr=[1] * 8 + [0.01] + [1] * 3))
    display = plot.HeatmapDisplay(table).plot()
    assert [panel.get_title() for panel in display.ax_] == ["case", "tense"]
    assert_allclose(cells(display.images_[0]), [[9, 6], [10, 7], [11, 8]])
    assert points(display.ax_[0], lambda line: True) == [(10, 2)]
    line = plot.ProfileDisplay(table).plot(log=False).lines_[0]
    assert_allclose(line.get_ydata(), np.arange(6, 12))


@pytest.mark.parametrize("text", [str, np.str_])
@pytest.mark.parametrize("read", [pd.DataFrame.copy, through_csv])
def test_words_are_rows_in_the_order_of_the_table(text, read):
    words = ["verb", "the noun's (1, 2)", r"$\a$", "7"]
    layer = [(k, text(word)) for k in (2, 1) for word in words]
    table = pd.DataFrame({"layer": layer, "feature": "a", "importance": range(8)})
    display = plot.HeatmapDisplay(read(table)).plot()
    display.figure_.draw_without_rendering()
    assert (display.ax_.get_ylabel(), ticks(display.ax_.yaxis)) == ("Word", words)
    assert_allclose(cells(display.images_[0]), [[4, 0], [5, 1], [6, 2], [7, 3]])


def test_the_strongest_heads_that_did_not_fail_the_test_are_framed():
    layer = [(k, head) for k in range(4) for head in range(4)]
    table = pd.DataFrame({"layer": layer, "feature": "a", "importance": 0.01})
    table.loc[[1, 6, 11, 12], "importance"] = 0.9, 0.6, 0.3, 2
    display = plot.HeatmapDisplay(table.assign(significant=table.index != 12)).plot()
    frames = [path.get_extents() for path in display.ax_.collections[0].get_paths()]
    assert_allclose([box.get_points().mean(axis=0) for box in frames], [[0, 1], [1, 2]])
    assert legend(display)[0] == "strongest heads"


def test_a_count_of_shares_takes_no_legend(similarity):
    display = plot.SimilarityDisplay(similarity.assign(ci_low=0.05)).plot(top=1)
    assert display.legend_ is None
    assert "1 of 2 features" in display.ax_[-1].get_title().replace("\n", " ")


def test_a_long_heat_map_has_lines_where_it_is_significant():
    table = pd.DataFrame({"layer": range(60), "feature": "a", "importance": 0.1})
    table["pvalue_fdr"] = np.where(table["layer"].between(10, 19), 0.01, 1)
    (segment,) = plot.HeatmapDisplay(table).plot().ax_.collections[-1].get_segments()
    assert_allclose(segment[:, 0], [9.5, 19.5])


def nesting(*orders):
    table = grid(layer=range(len(orders)), level=[1, 2])
    table["feature"] = list("".join(orders))
    return table.assign(nesting=0.5 + np.arange(len(table)) / 20)


def test_a_line_of_nesting_follows_one_feature_at_one_level():
    (lines,) = plot.NestingDisplay(nesting("ab", "ab", "ac")).plot().lines_
    expected = [[0.5, 0.6, 0.7], [0.55, 0.65, np.nan], [np.nan, np.nan, 0.75]]
    assert_allclose([line.get_ydata() for line in lines], expected)


def test_the_reversed_order_stands_beside_the_order():
    forward = nesting("ab", "ab")
    display = plot.NestingDisplay(forward, reverse=nesting("ba", "ba")).plot()
    assert [ax.get_title() for ax in display.ax_] == ["Order: a > b", "Reversed: b > a"]
    left, right = ([line.get_color() for line in lines] for lines in display.lines_)
    assert left == right[::-1]
    with pytest.raises(InputError, match="not the reverse"):
        plot.NestingDisplay(forward, reverse=forward).plot()


def test_rotations_are_bands_at_their_own_layers():
    units = grid(layer=[1, 2], unit=range(5)).assign(score=0.1, outlier=False)
    rotations = grid(layer=[2], statistic=["median_score", "best_score", "n_outliers"])
    rotations = rotations.assign(observed=0.1, low=[0.05, 0.5, 3], high=[0.2, 0.8, 7])
    display = plot.UnitScoreDisplay(units, rotations=through_csv(rotations)).plot()
    for row in rotations.itertuples():
        band = display.bands_[row.statistic]
        (box,) = (path.get_extents() for path in band.get_paths())
        assert_allclose([box.intervalx.mean(), *box.intervaly], [2, row.low, row.high])
        assert band.axes.get_ylim()[1] > row.high
    assert display.bands_["n_outliers"].axes is display.outlier_ax_
