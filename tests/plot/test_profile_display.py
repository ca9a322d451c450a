"""What a profile's figure shows, and that it hides nothing."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_mlem import analysis
from sklearn_mlem.datasets import make_mlem
from sklearn_mlem.plot import ProfileDisplay


@pytest.fixture
def profile():
    return pd.DataFrame(
        {
            "layer": np.repeat([3, 1, 2], 3),
            "feature": ["low", "high", "mid"] * 3,
            "importance": [0.01, 0.9, -0.02, 0.02, 0.7, 0.1, 0.03, 0.8, 0.2],
            "std": 0.005,
            "pvalue": 0.001,
            "pvalue_fdr": [0.01, 0.01, 1, 0.01, 0.01, 0.2, 0.01, 0.01, 0.01],
        }
    )


def legend(display):
    return [text.get_text() for text in display.legend_.texts]


def marked(ax, condition):
    """The layers at which a marker meets the condition."""
    points = [line for line in ax.lines if line.get_linestyle() == "None"]
    return sorted(x for line in points if condition(line) for x in line.get_xdata())


def test_regions_are_dots_that_do_not_hide_each_other():
    table = pd.DataFrame({"layer": ["V1", "IT"] * 2, "feature": list("aabb")})
    table = table.assign(importance=1.0, ci_low=0.5, ci_high=2.0)
    a, b = ProfileDisplay(table).plot(joined=False, log=False).lines_
    assert (a.get_linestyle(), b.get_linestyle()) == ("None", "None")
    assert (a.get_xdata() < b.get_xdata()).all()
    assert np.round(a.get_xdata()).tolist() == [0, 1]


def test_top_features_on_a_log_axis(profile):
    display = ProfileDisplay(profile).plot(top=2)
    assert display.features_ == ["high", "mid"]
    assert legend(display)[:3] == ["2 of 3 features", "high", "mid"]
    assert display.ax_.get_yscale() == "log"
    assert_allclose(display.lines_[0].get_xydata(), [[1, 0.7], [2, 0.8], [3, 0.9]])
    assert legend(display)[-1] == "± 1 SD over folds"


def test_negative_and_insignificant_results_are_marked_inside_the_axes(profile):
    display = ProfileDisplay(profile).plot(features=["mid"])
    ax, y = display.ax_, display.lines_[0].get_ydata()
    assert marked(ax, lambda line: line.get_markerfacecolor() == "white") == [1, 3]
    assert marked(ax, lambda line: line.get_marker() == "v") == [3]
    assert ax.get_ylim()[0] < y[2] < y[0]
    assert {"zero or negative", "not significant\n(FDR p ≥ 0.05)"} < set(
        legend(display)
    )
    lenient = ProfileDisplay(profile).plot(features="mid", significance=0.3).ax_
    assert marked(lenient, lambda line: line.get_markerfacecolor() == "white") == [3]


def test_linear_axis_shows_values_as_they_are(profile):
    display = ProfileDisplay(profile).plot(features=["mid"], log=False)
    assert display.ax_.get_yscale() == "linear"
    assert_allclose(display.lines_[0].get_ydata(), [0.1, 0.2, -0.02])


@pytest.mark.parametrize(
    ("values", "label"),
    [([1, 1e-30, 0], "too small for the axis"), ([0, -1, 0], "zero or negative")],
)
def test_extreme_values_stay_in_view(values, label):
    table = pd.DataFrame({"layer": range(3), "feature": "a", "importance": values})
    display = ProfileDisplay(table).plot()
    low, high = display.ax_.get_ylim()
    assert all(low < y < high for y in display.lines_[0].get_ydata())
    assert label in legend(display)


def test_a_layer_without_a_result_is_hatched(profile):
    profile.loc[profile["layer"] == 2, "importance"] = np.nan
    display = ProfileDisplay(profile).plot()
    (hatched,) = [patch for patch in display.ax_.patches if patch.get_hatch()]
    assert hatched.get_x() == 1.5
    assert "no result" in legend(display)


def test_a_long_series_is_thick_where_significant():
    time = np.linspace(-0.1, 0.5, 61)
    table = pd.DataFrame({"layer": time, "feature": "a", "importance": 0.1, "std": 0.1})
    table["pvalue_fwer"] = np.where(time > 0.205, 0.01, 0.5)
    display = ProfileDisplay(table).plot(log=False)
    thick = max(display.ax_.lines, key=lambda line: line.get_linewidth())
    assert (~np.isnan(thick.get_ydata()) == (time > 0.205)).all()
    assert legend(display)[-1] == "± 1 SD over subjects"


def test_named_layers_keep_their_order_and_one_layer_lists_features(profile):
    named = profile.assign(layer=np.repeat(["V4", "IT", "V1"], 3))
    ticks = ProfileDisplay(named).plot().ax_.get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["V4", "IT", "V1"]
    display = ProfileDisplay(named.iloc[6:, :3]).plot()
    ticks = display.ax_.get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["high", "mid", "low"]
    assert display.legend_ is None


def test_models_get_a_panel_and_their_own_decoding(profile):
    other = profile.assign(model="b", importance=0.05)
    both = pd.concat([profile.assign(model="a"), other])
    decoding = both[["model", "layer", "feature"]].assign(auc=np.repeat([0.9, 0.6], 9))
    display = ProfileDisplay(both, decoding=decoding[::-1]).plot(top=1)
    assert [strip.get_title() for strip in display.decoding_ax_] == ["a", "b"]
    assert [s.lines[0].get_ydata()[0] for s in display.decoding_ax_] == [0.9, 0.6]
    assert_allclose(display.lines_[1, 0].get_ydata(), 0.05)
    assert display.ax_[0].get_ylim() == display.ax_[1].get_ylim()


def test_only_intervals_are_called_intervals(profile):
    models = [
        profile.assign(model=k, score=0.5, importance=profile["importance"] + k / 100)
        for k in range(3)
    ]
    average = analysis.average_models(pd.concat(models), confidence=0.9)
    display = ProfileDisplay(average).plot(top=1)
    assert legend(display)[-1] == "90% confidence interval\nover models"
    band = display.ax_.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(average["ci_high"].max())
    assert "interval" not in " ".join(legend(ProfileDisplay(profile).plot()))


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("importance_intervals", "importance"),
        ("decoding_profile", "auc"),
        ("rsa_profile", "correlation"),
        ("rsa_scores", "correlation"),
        ("hierarchy_profile", "nesting"),
    ],
)
def test_draws_the_table_of_each_analysis(name, column):
    data = make_mlem(40, 2, 12, weights=[4, 2], random_state=0)
    layers = data.responses.reshape(40, 2, 6)
    table = getattr(analysis, name)(data.features, layers, random_state=0)
    lines = ProfileDisplay(table).plot().lines_
    drawn = np.concatenate([line.get_ydata() for line in lines])
    assert_allclose(np.sort(drawn), np.sort(table[column]))


def test_from_responses_draws_in_the_given_axes():
    data, (_, ax) = make_mlem(40, 2, random_state=0), plt.subplots()
    arguments = data.features, data.responses
    display = ProfileDisplay.from_responses(*arguments, ax=ax, cv=3, random_state=0)
    assert display.ax_ is ax
    assert len(plt.get_fignums()) == 1
    expected = analysis.layer_profile(*arguments, cv=3, random_state=0)
    pd.testing.assert_frame_equal(display.profile, expected)


def test_refusals(profile):
    decoding = profile[["layer", "feature"]].assign(auc=1.0)
    named = profile.assign(model="a")
    for display, params, message in [
        (ProfileDisplay(profile), {"features": ["tense"]}, "features must be among"),
        (ProfileDisplay(profile), {"top": 0}, "top must be"),
        (ProfileDisplay(profile), {"significance": 5}, "significance must"),
        (ProfileDisplay(profile), {"ax": [1, 2]}, "ax must hold"),
        (ProfileDisplay(profile[:0]), {}, "no rows"),
        (ProfileDisplay(profile.assign(importance=np.nan)), {}, "nothing to draw"),
        (ProfileDisplay(pd.concat([profile] * 2)), {}, "'model' column"),
        (ProfileDisplay(profile, decoding=profile), {}, "no column 'auc'"),
        (ProfileDisplay(profile[3:], decoding=decoding), {}, "has the layer 3"),
        (ProfileDisplay(named, decoding=decoding.assign(model="b")), {}, "models"),
    ]:
        with pytest.raises(ValueError, match=message):
            display.plot(**params)
    with pytest.raises(TypeError, match="DataFrame from layer_profile"):
        ProfileDisplay(profile.to_numpy()).plot()


@pytest.mark.parametrize(
    ("columns", "correction", "spread"),
    [
        (["weight"], "FDR", "folds"),
        (["weight", "sign_flips", "pvalue_fwer"], "FWER", "folds"),
        (["sign_flips", "pvalue_fwer"], "FWER", "folds"),
        (["weight", "pvalue_fwer", "pvalue_cluster"], "cluster", "folds"),
        (["pvalue_fwer"], "FWER", "subjects"),
        (["pvalue_fwer", "n_subjects"], "FWER", "subjects"),
    ],
)
def test_a_table_from_a_csv_is_read_as_its_kind(profile, columns, correction, spread):
    text = profile.assign(**dict.fromkeys(columns, 1)).to_csv(index=False)
    labels = legend(ProfileDisplay(pd.read_csv(io.StringIO(text))).plot())
    assert f"not significant\n({correction} p ≥ 0.05)" in labels
    assert labels[-1] == f"± 1 SD over {spread}"
