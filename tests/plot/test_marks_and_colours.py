"""Marks follow the p-values, and a feature keeps its colour from figure to figure."""

import pickle

import numpy as np
import pandas as pd
import pytest
from figure_tables import grid, legend, points, span, through_csv
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose

from sklearn_mlem import plot
from sklearn_mlem.exceptions import InputError

NO_VERDICT = "no verdict: no test, or too few cases"


@pytest.fixture
def profile():
    """Tense is significant where its importance is 0, and not where it is large."""
    return grid(layer=[1, 2, 3], feature=["tense", "verb"]).assign(
        importance=[0, 0.2, 0.9, 0.3, 0.5, 0.4],
        std=0.01,
        weight=1.0,
        pvalue=0.001,
        pvalue_fwer=[0.001, 0.01, 0.6, 0.01, np.nan, 0.01],
        score=np.repeat([0.3, 0.7, 0.5], 2),
        sign_flips=True,
        pvalue_fdr=[0.2, 0.2, 0.9, 0.2, 0.01, 0.2],
    )


def marked(display, condition):
    return [x for x, _ in points(display.ax_, condition)]


def hollow(line):
    return line.get_markerfacecolor() == "white"


def half(line):
    return line.get_fillstyle() == "left"


def filled(line):
    return line.get_markerfacecolor() == line.get_color() and not half(line)


@pytest.mark.parametrize("log", [True, False])
def test_marks_follow_the_pvalue_and_not_the_importance(profile, log):
    display = plot.ProfileDisplay(through_csv(profile)).plot(features="tense", log=log)
    assert marked(display, filled) == [1]
    assert marked(display, hollow) == [2]
    assert NO_VERDICT in legend(display)
    heat = plot.HeatmapDisplay(profile).plot(features="tense", log=log)
    assert marked(heat, lambda line: line.get_marker() == "o") == [1]
    assert marked(heat, lambda line: line.get_marker() == "X") == [3]


def test_another_correction_can_set_the_marks(profile):
    display = plot.ProfileDisplay(profile).plot(features="tense", pvalue="pvalue_fdr")
    assert marked(display, filled) == [3]
    assert "significant (FDR p < 0.05)" in legend(display)
    with pytest.raises(InputError, match="no such column"):
        display.plot(pvalue="pvalue_cluster")


def test_an_effect_that_is_not_shown_for_new_items_is_half_filled(profile):
    profile["n_items"] = [np.nan, 4] * 3
    profile["pvalue_items_fdr"] = [np.nan, 0.01, np.nan, 0.3, np.nan, np.nan]
    for display in plot.ProfileDisplay(profile), plot.HeatmapDisplay(profile):
        assert marked(display.plot(), half) == [2]
        assert "significant, but not shown for new items" in legend(display)
    assert "verb (4 items)" in legend(plot.ProfileDisplay(profile).plot())


def flags(*values):
    return pd.array(np.repeat(np.array(values, object), 2), dtype="boolean")


@pytest.mark.parametrize("read", [pd.DataFrame.copy, through_csv])
def test_a_stored_verdict_stands_and_a_missing_one_is_not_a_failure(profile, read):
    table = read(profile.assign(significant=flags(False, True, None), pvalue_fwer=0.5))
    display = plot.ProfileDisplay(table).plot(features="verb")
    assert (marked(display, hollow), marked(display, filled)) == ([1], [2])
    assert NO_VERDICT in legend(display)
    heat = plot.HeatmapDisplay(table).plot(features="verb")
    assert marked(heat, lambda line: line.get_marker() == "X") == [3]
    (bar,) = plot.TimeCourseDisplay(table).plot(features="verb").bars_
    assert_allclose(bar.get_segments()[0][:, 0], [1.5, 2.5])
    regions = plot.RegionDisplay(table.assign(subject=1), profile=table)
    assert marked(regions.plot(features="verb"), lambda k: k.get_marker() == "x") == [3]

    # Another level or column judges anew, but can't fail what no data could pass.
    assert marked(display.plot(features="verb", significance=0.6), filled) == [1, 2, 3]
    assert marked(display.plot(features="verb", pvalue="pvalue_fdr"), hollow) == [1, 2]


@pytest.mark.parametrize("read", [pd.DataFrame.copy, through_csv])
def test_a_full_mark_needs_the_items_where_they_have_a_verdict(profile, read):
    table = profile.assign(significant=True, significant_items=flags(True, False, None))
    display = plot.ProfileDisplay(read(table)).plot(features="verb")
    assert (marked(display, filled), marked(display, half)) == ([1, 3], [2])
    display = plot.ProfileDisplay(read(table.assign(significant=False))).plot(top=1)
    assert marked(display, hollow) == [1, 2, 3]


def test_a_verdict_that_cannot_be_read_or_redone_is_refused(profile):
    with pytest.raises(InputError, match="must hold True, False or nothing"):
        plot.ProfileDisplay(profile.assign(significant=0.5)).plot()
    bare = profile[["layer", "feature", "importance"]].assign(significant=True)
    assert legend(plot.ProfileDisplay(bare).plot(log=False))[-1] == "significant"
    with pytest.raises(InputError, match="no p-values"):
        plot.ProfileDisplay(bare).plot(significance=0.01)


def test_an_included_feature_is_drawn_whatever_its_rank(profile):
    shares = profile.assign(layer_a=profile["layer"], layer_b=0, similarity=1)
    for display in [
        plot.ProfileDisplay(profile),
        plot.HeatmapDisplay(profile),
        plot.TimeCourseDisplay(profile),
        plot.DepthDisplay(profile.assign(model="a")),
        plot.RegionDisplay(profile.assign(subject=1)),
        plot.SimilarityDisplay(shares.assign(share=profile["importance"])),
    ]:
        assert display.plot(top=1, include=["verb"]).features_ == ["tense", "verb"]
    assert display.plot(top=1, include=[]).features_ == ["tense"]
    assert display.plot(top=1, include="tense").features_ == ["tense"]
    with pytest.raises(InputError, match="include must be among"):
        display.plot(include=["case"])


def test_the_interval_its_level_and_the_score(profile):
    profile["ci_low"], profile["ci_high"] = 0.1, profile["importance"] + 0.2
    profile.attrs["confidence"] = 0.9
    display = plot.ProfileDisplay(profile).plot(features="verb", score=True)
    assert_allclose(span(display.ax_.collections[0], 2), [0.1, 0.5])
    assert_allclose(display.score_ax_.lines[0].get_ydata(), [0.3, 0.7, 0.5])
    assert legend(display)[-1] == "90% confidence interval"

    empty = profile.assign(ci_low=np.nan, ci_high=np.nan)
    assert legend(plot.ProfileDisplay(empty).plot())[-1] == "± 1 SD over folds"

    saved = through_csv(profile)
    assert legend(plot.ProfileDisplay(saved).plot())[-1] == "confidence interval"
    told = plot.ProfileDisplay(saved, confidence=0.9).plot()
    assert legend(told)[-1] == "90% confidence interval"
    with pytest.raises(InputError, match=r"table's level is 0\.9"):
        plot.ProfileDisplay(profile, confidence=0.95).plot()


def test_a_feature_has_one_colour_in_every_figure(profile):
    colors = plot.feature_colors(profile)
    assert list(colors) == ["tense", "verb"]
    subjects = profile.assign(subject=1)
    nesting = profile.assign(level=[2, 1] * 3, nesting=0.8)
    similarity = profile.assign(layer_a=profile["layer"], layer_b=0, share=0.1)
    only = {"features": "verb", "colors": colors}
    lines = [
        plot.ProfileDisplay(profile).plot(**only).lines_[0],
        plot.TimeCourseDisplay(profile).plot(**only).lines_[0],
        plot.RegionDisplay(subjects).plot(**only).lines_[0],
        plot.SimilarityDisplay(similarity.assign(similarity=1)).plot(**only).lines_[1],
        plot.NestingDisplay(nesting).plot(colors=colors).lines_[0][0],
    ]
    assert {line.get_color() for line in lines} == {colors["verb"]}
    alone = plot.ProfileDisplay(profile).plot(features="verb").lines_[0]
    assert alone.get_color() != colors["verb"]


def test_a_feature_without_a_colour_takes_none_that_is_given(profile):
    for color in plot.feature_colors(profile).values():
        lines = plot.ProfileDisplay(profile).plot(colors={"verb": color}).lines_
        assert to_hex(lines[0].get_color()) != to_hex(lines[1].get_color())
    with pytest.raises(InputError, match="colors must map"):
        plot.ProfileDisplay(profile).plot(colors={"verb": "reddish"})


def test_a_map_takes_its_marks_from_the_profile_and_its_layer_from_the_stress(profile):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(2, size=(9, 4)), columns=["a", "tense", "verb", "b"])
    embedding = grid(layer=[1, 2, 3], stimulus=range(9)).assign(
        x=rng.random(27), y=rng.random(27), n_stimuli=9
    )
    embedding["stress"] = np.repeat([0.3, 0.1, 0.2], 9)
    display = plot.MDSDisplay(embedding, X, profile=profile)
    assert display.plot(top=1).layers_ == [2]
    assert display.features_ == ["tense", "verb"]
    assert display.plot(layers=[1]).features_ == ["verb", "tense"]


def test_a_display_that_was_pickled_by_the_first_release_still_draws(profile):
    display = plot.ProfileDisplay(profile)
    del display.confidence
    assert pickle.loads(pickle.dumps(display)).plot().features_ == ["tense", "verb"]
