"""The other figures draw their tables' numbers, and users' text stays text."""

import io
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from figure_tables import grid, legend
from matplotlib.colors import rgb_to_hsv, same_color
from numpy.testing import assert_allclose

from sklearn_mlem import DistanceMatrix, analysis, plot
from sklearn_mlem.behavior import pair_accuracy
from sklearn_mlem.plot._save import render

ODD = ["=1+1", "<b>x</b>", "$a_b$", "_hidden", "a/b"]
LAYERS = [r"_$\first$", "$second$"]
TITLE = r"$\title$"


@pytest.fixture(scope="module")
def study():
    """Each feature has four units of its own, in two layers; the last unit is noise."""
    rng = np.random.default_rng(0)
    codes = rng.integers(2, size=(120, 5))
    X = pd.DataFrame(np.array(["$u$", "_v"])[codes], columns=ODD)
    signal = np.c_[np.repeat(codes * [12, 9, 7, 5, 4], 4, axis=1), np.zeros(120)]
    y = {layer: signal + rng.normal(size=signal.shape) for layer in LAYERS}
    units = analysis.unit_profile(X, y, random_state=0)
    scored = pd.DataFrame({"kind": ODD * 8, "model": np.repeat(LAYERS, 20)})
    scored = scored.assign(logp_good=[1, 1, 0, -1, np.nan, 1, 1, 1] * 5, logp_bad=0)
    return SimpleNamespace(
        X=X,
        units=units,
        profile=analysis.layer_profile(X, y, random_state=0),
        curve=analysis.top_units_curve(X, y, random_state=0),
        clusters=analysis.cluster_units(units, n_clusters=5, random_state=0),
        embedding=analysis.mds_embedding(y, max_stimuli=50, random_state=0),
        accuracy=pair_accuracy(scored, ["kind", "model"]),
    )


FIGURES = {
    "profile": (lambda s: plot.ProfileDisplay(s.profile), ODD[:4] + LAYERS),
    "one layer": (lambda s: plot.ProfileDisplay(s.profile[:5]), ODD[:4]),
    "accuracy": (lambda s: plot.PairAccuracyDisplay(s.accuracy), ODD + LAYERS),
    "correlations": (
        lambda s: plot.FeatureCorrelationDisplay(analysis.feature_correlations(s.X)),
        ODD,
    ),
    "units": (lambda s: plot.UnitScoreDisplay(s.units), LAYERS),
    "curve": (lambda s: plot.TopUnitsDisplay(s.curve), LAYERS),
    "clusters": (lambda s: plot.UnitClusterDisplay(s.clusters), ODD),
    "layer clusters": (
        lambda s: plot.LayerClusterDisplay(s.clusters),
        ODD + LAYERS,
    ),
    "heat map": (lambda s: plot.HeatmapDisplay(s.profile), ODD + LAYERS),
    "time course": (lambda s: plot.TimeCourseDisplay(s.profile), ODD[:4] + LAYERS),
    "regions": (
        lambda s: plot.RegionDisplay(s.profile.assign(subject=1)),
        ODD[:4] + LAYERS,
    ),
    "depth": (
        lambda s: plot.DepthDisplay(s.profile.assign(model=ODD[2])),
        [ODD[0], ODD[2]],
    ),
    "nesting": (
        lambda s: plot.NestingDisplay(
            s.profile.assign(level=[1, 2, 3, 4, 5] * 2, nesting=0.7)
        ),
        ODD + LAYERS,
    ),
    "similarity": (
        lambda s: plot.SimilarityDisplay(
            grid(layer_a=LAYERS, layer_b=ODD, feature=ODD[2:3]).assign(
                similarity=0.5, share=0.1
            )
        ),
        [*ODD, *LAYERS, "Share of $a_b$"],
    ),
    "distances": (
        lambda s: plot.DistanceDisplay(DistanceMatrix(range(10), ODD), range(10)),
        ODD,
    ),
    "map": (
        lambda s: plot.MDSDisplay(s.embedding, s.X[ODD[1:4]]),
        [*ODD[1:4], "$u$", "_v"],
    ),
}


@pytest.mark.parametrize(("make", "names"), FIGURES.values(), ids=FIGURES)
def test_names_are_drawn_as_they_are_and_inside_the_figure(study, make, names):
    figure, file = make(study).plot(title=TITLE).figure_, io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    drawn = {node.text for node in ElementTree.fromstring(file.getvalue()).iter()}
    assert {*names, TITLE} <= drawn
    box = figure.get_tightbbox()
    assert min(box.min) > -0.02
    assert (box.max < figure.get_size_inches() + 0.02).all()


def test_very_long_names_leave_room_for_the_panel(study):
    names = {name: f"{name} " + "and so on " * 80 + "END" for name in ODD + LAYERS}
    table = study.profile.replace(names)
    display = plot.ProfileDisplay(table).plot(title="title " * 50)
    display.figure_.draw_without_rendering()
    assert min(display.ax_.bbox.size) > 2.5 * display.figure_.dpi
    assert legend(display)[1].startswith("=1+1")
    assert legend(display)[1].endswith("END")


def test_accuracy_points_intervals_and_counts(study):
    table = study.accuracy
    display = plot.PairAccuracyDisplay(table).plot()
    rows = table[table["model"] == LAYERS[1]]
    assert_allclose(display.lines_[1].get_xdata(), rows["accuracy"])
    ends = np.array(display.ax_.collections[1].get_segments())[:, :, 0]
    assert_allclose(ends, rows[["ci_low", "ci_high"]])
    ticks = [tick.get_text() for tick in display.ax_.get_yticklabels()]
    assert [ticks[round(y)] for y in display.lines_[1].get_ydata()] == list(
        rows["kind"]
    )
    one = pd.DataFrame({"logp_good": [1, 0, np.nan], "logp_bad": 0})
    ax = plot.PairAccuracyDisplay(pair_accuracy(one)).plot(plt.subplots()[1]).ax_
    assert ax.texts[0].get_text() == "n = 2, 1 tied, 1 left out"


def test_only_strong_correlations_are_written():
    values = [[1, -0.62, 0.3], [-0.62, 1, np.nan], [0.3, np.nan, 1]]
    table = pd.DataFrame(values, list("abc"), list("abc"))
    display = plot.FeatureCorrelationDisplay(table).plot()
    written = [(text.get_position(), text.get_text()) for text in display.texts_]
    assert written == [((1, 0), "−.62"), ((0, 1), "−.62")]
    assert_allclose(display.image_.get_array().filled(np.nan), values)
    assert len(display.plot(threshold=0.2).texts_) == 4


def test_boxes_outliers_and_lines(study):
    units = study.units.assign(outlier=np.isin(np.arange(42), [21, 22]))
    display = plot.UnitScoreDisplay(
        units, profile=study.profile[::-1], curve=study.curve
    )
    display.plot()
    medians = [line.get_ydata()[0] for line in display.boxes_["medians"]]
    assert_allclose(
        medians, np.median(units["score"].to_numpy().reshape(2, 21), axis=1)
    )
    assert_allclose(display.boxes_["fliers"][1].get_ydata(), units["score"][21:23])
    assert [bar.get_height() for bar in display.bars_] == [0, 2]
    assert_allclose(display.lines_[0].get_ydata(), study.profile["score"][::5])
    assert_allclose(display.lines_[1].get_ydata(), study.curve.query("best")["score"])


def test_top_units_panels(study):
    display = plot.TopUnitsDisplay(study.curve).plot()
    best = study.curve.query("best")
    assert_allclose(display.lines_[1].get_xydata(), study.curve.iloc[21:, 1:3])
    assert_allclose(display.ax_[1].lines[0].get_ydata(), best["score"])
    assert_allclose(display.ax_[1].lines[1].get_ydata(), study.profile["score"][::5])
    assert_allclose(display.ax_[2].lines[0].get_ydata(), best["n_units"])


def test_unit_stacks_are_the_importances_in_order_of_score(study):
    display = plot.UnitClusterDisplay(study.clusters)
    display.plot(layer=LAYERS[1], features=ODD[:1])
    units = study.units[21:25].sort_values("score", ascending=False)
    first, rest = (patch.get_data() for patch in display.ax_[0].patches)
    assert_allclose(first.values - first.baseline, units[ODD[0]])
    assert_allclose(rest.values, units[ODD].clip(lower=0).sum(axis=1))
    assert_allclose(display.lines_[0].get_ydata(), units["score"])
    assert display.ax_[0].get_title() == f"Cluster 0: 4 units\n{ODD[0]}"
    assert display.ax_[0].get_ylim() != display.ax_[1].get_ylim()
    assert "4 other features" in legend(display)
    assert "1 of 21 units are left out for a low R²" in legend(display)


def test_clusters_take_the_colours_of_the_study(study):
    for make in plot.UnitClusterDisplay, plot.LayerClusterDisplay:
        ax = make(study.clusters).plot(features=ODD[:2], colors={ODD[1]: "red"}).ax_[0]
        assert same_color((ax.patches or ax.collections)[1].get_facecolor(), "red")


def test_default_layer_has_the_most_leading_features(study):
    display = plot.UnitClusterDisplay(study.clusters[8:]).plot()
    assert display.layer_ == LAYERS[1]


def test_each_layers_clusters_show_their_shares_and_sizes(study):
    display = plot.LayerClusterDisplay(study.clusters).plot(layers=LAYERS[1:])
    heights = np.array(
        [
            [path.get_extents().height for path in bars.get_paths()]
            for bars in display.ax_.collections
        ]
    )
    assert_allclose(heights.sum(axis=0), 1)
    leaders = analysis.summarize_clusters(study.clusters)["feature"][5:].tolist()
    assert [display.features_[k] for k in heights.argmax(axis=0)] == leaders
    assert [tick.get_text() for tick in display.ax_.get_xticklabels()] == ["4"] * 5


def test_layers_without_results_are_drawn_as_such():
    X = pd.DataFrame({"a": list("uv") * 20})
    signal = np.tile([[0], [5]], (20, 3)) + np.random.default_rng(0).normal(
        size=(40, 3)
    )
    y = np.stack([np.zeros((40, 3)), signal], axis=1)
    tables = []
    for compute in (analysis.unit_profile, analysis.top_units_curve):
        with pytest.warns(UserWarning, match="constant"):
            tables.append(compute(X, y))
    with pytest.warns(UserWarning, match="constant"):
        embedding = analysis.mds_embedding(y)
    units, curve = tables
    boxes = plot.UnitScoreDisplay(units, curve=curve).plot().boxes_
    assert [line.get_xdata().mean() for line in boxes["medians"]] == [1]
    assert len(plot.TopUnitsDisplay(curve).plot().lines_) == 1
    assert (
        plot.MDSDisplay(embedding, X).plot().ax_[0].texts[0].get_text() == "no result"
    )
    panels = plot.LayerClusterDisplay(analysis.cluster_units(units)).plot().ax_
    assert [len(panel.texts) for panel in panels] == [1, 0]


def test_each_point_of_a_map_has_the_marks_of_its_own_stimulus(study):
    features = study.X[ODD[:3]].set_axis(range(120, 0, -1))
    display = plot.MDSDisplay(study.embedding, features).plot(layers=LAYERS[1])
    stimuli = study.embedding[50:].set_index("x")["stimulus"]
    marks = {
        (k, tuple(color), len(shape), *features.iloc[stimuli[x]])
        for k, points in enumerate(display.scatters_[0])
        for (x, _), color, shape in zip(
            points.get_offsets(), points.get_fc(), points.get_paths(), strict=True
        )
    }
    marks = pd.DataFrame(marks, columns=["scatter", "color", "shape", *"abc"])
    marks["hue"] = [round(rgb_to_hsv(color[:3])[0], 6) for color in marks["color"]]
    assert len(marks) == 8
    for channel, keys in {
        "scatter": "a",
        "hue": "a",
        "color": "ab",
        "shape": "c",
    }.items():
        assert marks[channel].nunique() == 2 ** len(keys)
        assert (marks.groupby(list(keys))[channel].nunique() == 1).all()
    assert legend(display)[-1] == "A random sample: 50 of 120 stimuli"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.arange(120) // 7 * 0.5, ["0 to 2", "2 to 4", "4 to 6", "6 to 8.5"]),
        (["b", None, "a"] * 40, ["a", "b", "(missing)"]),
        (list("zzabcdefgggh") * 10, [*"abcgz", "(4 others)"]),
        (pd.array([True, False, None] * 40), ["False", "True", "(missing)"]),
    ],
)
def test_any_feature_can_mark_a_map(study, values, expected):
    display = plot.MDSDisplay(study.embedding, values).plot(layers=LAYERS[:1])
    assert legend(display)[1:-1] == expected
    assert sum(len(points.get_offsets()) for points in display.scatters_[0]) == 50


def test_refusals(study):
    many = study.embedding.assign(layer=range(100))
    many = pd.concat([many, many.assign(layer=-1)[:1]])
    twice = pd.concat([study.accuracy] * 2)
    for display, params, message in [
        (plot.MDSDisplay(study.embedding, study.X), {}, "by 3 features; got 5"),
        (plot.MDSDisplay(study.embedding, range(50)), {}, "each of the 120 stimuli"),
        (plot.MDSDisplay(many, range(120)), {}, "limit is 100 panels"),
        (plot.UnitClusterDisplay(study.units), {}, "no column 'cluster'"),
        (plot.UnitClusterDisplay(study.clusters), {"layer": 5}, "layer must be among"),
        (plot.UnitScoreDisplay(study.units[:21], curve=study.curve), {}, "the layer"),
        (plot.TopUnitsDisplay(study.curve), {"ax": plt.subplots()[1]}, "3 panel"),
        (plot.FeatureCorrelationDisplay(study.X), {}, "same features as rows"),
        (plot.PairAccuracyDisplay(twice), {}, "two rows for one condition"),
        (plot.PairAccuracyDisplay(pd.concat([twice] * 26)), {}, "limit is 500"),
    ]:
        with pytest.raises(ValueError, match=message):
            display.plot(**params)


@pytest.mark.parametrize("bbox", [None, "tight"])
def test_saving_lays_a_figure_out_once_and_draws_it_once_a_file(
    study, monkeypatch, bbox
):
    figure, calls = plot.ProfileDisplay(study.profile).plot().figure_, []
    engine = figure.get_layout_engine()
    execute = engine.execute
    monkeypatch.setattr(
        engine, "execute", lambda f: calls.append("layout") or execute(f)
    )
    figure.canvas.mpl_connect("draw_event", lambda _: calls.append("draw"))
    with plt.rc_context({"savefig.bbox": bbox}):
        files = render(figure)
    assert calls == ["layout", "draw", "draw"]
    assert (files["png"][:4], files["pdf"][:4]) == (b"\x89PNG", b"%PDF")


def test_only_a_numbered_layer_is_called_a_layer(study):
    one = study.profile[:5]
    named, numbered = one.assign(layer="recordings"), one.assign(layer=3)
    assert plot.ProfileDisplay(named).plot().ax_.get_xlabel() == "recordings"
    assert (
        plot.ProfileDisplay(named).plot(xlabel="Site").ax_.get_xlabel()
        == "Site: recordings"
    )
    assert plot.ProfileDisplay(numbered).plot().ax_.get_xlabel() == "Layer 3"
    assert plot.HeatmapDisplay(named).plot().ax_.get_xlabel() == ""
    assert plot.HeatmapDisplay(numbered).plot().ax_.get_xlabel() == "Layer"
