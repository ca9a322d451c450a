"""Time courses, regions and distance matrices draw their tables' numbers."""

from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from figure_tables import cells, grid, legend, points, span, through_csv, ticks
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_mlem import DistanceMatrix, MLEMRegressor
from sklearn_mlem.datasets import make_mlem
from sklearn_mlem.exceptions import InputError
from sklearn_mlem.plot import DistanceDisplay, RegionDisplay, TimeCourseDisplay

TIMES = np.arange(-1, 5) * 0.1


@pytest.fixture(params=["importance", "weight"])
def measure(request):
    return request.param


@pytest.fixture
def group(measure):
    table = grid(feature=["object", "size"], layer=TIMES)
    table[measure] = [0, -0.1, 0.5, 0.8, 0.2, 0.4] + [0.01] * 6
    table = table.assign(std=0.3, pvalue=0.01, score=np.tile(TIMES, 2))
    table = table.assign(pvalue_fwer=[1, 1, 1, 0.01] + [1] * 8, n_subjects=9)
    return table.assign(pvalue_cluster=[1, 1, 0.01, 0.01, 1, 0.04] + [1] * 6)


@pytest.fixture
def subjects(measure):
    table = grid(subject=list("abc"), layer=["V1", "IT"], feature=["size", "face"])
    table[measure] = [0, 0, 1, 4, 1, -1, 1, 6, 2, 1, 1, 8]
    return table.assign(score=np.repeat(np.arange(6) / 10, 2))


def bars(display):
    return [[list(ends[:, 0]) for ends in k.get_segments()] for k in display.bars_]


def test_a_time_course_has_the_standard_error_on_a_linear_axis(group, measure):
    display = TimeCourseDisplay(through_csv(group)).plot()
    assert display.ax_.get_yscale() == "linear"
    assert display.ax_.get_ylabel().lower().startswith(measure)
    assert_allclose(display.lines_[0].get_xydata(), group[["layer", measure]][:6])
    assert_allclose(span(display.ax_.collections[0], 0.2), [0.7, 0.9])
    assert legend(display)[-1] == "± 1 SE over subjects"


def test_bars_span_the_significant_clusters_under_the_curves(group):
    display = TimeCourseDisplay(group).plot()
    assert_allclose(bars(display)[0], [[0.05, 0.25], [0.35, 0.45]])
    assert bars(display)[1] == []
    assert display.ax_.get_ylim()[0] < display.bars_[0].get_segments()[0][0, 1] < -0.2
    display = TimeCourseDisplay(group.drop(columns="pvalue_cluster")).plot()
    assert_allclose(bars(display)[0], [[0.15, 0.25]])
    assert "significant (FWER p < 0.05)" in legend(display)


def test_the_ceiling_lies_behind_the_score_at_its_own_times(group):
    ceiling = pd.DataFrame({"layer": TIMES.round(1), "lower": TIMES + 0.1, "upper": 1})
    strip = TimeCourseDisplay(group, ceiling=ceiling[::-1]).plot().score_ax_
    assert_allclose(strip.lines[0].get_ydata(), TIMES)
    assert_allclose(span(strip.collections[0], 0.3), [0.4, 1])
    assert TimeCourseDisplay(group.assign(score=np.nan)).plot().score_ax_ is None
    with pytest.raises(InputError, match="ceiling has the layer -100"):
        TimeCourseDisplay(group, ceiling=ceiling.assign(layer=TIMES * 1000)).plot()


def test_a_time_without_a_result_has_no_bar(group, measure):
    group.loc[group["layer"] == TIMES[3], measure] = np.nan
    display = TimeCourseDisplay(group).plot()
    assert_allclose(bars(display)[0], [[0.05, 0.15], [0.35, 0.45]])
    assert "no result" in legend(display)


def test_each_subject_is_a_dot_in_its_region(subjects):
    display = RegionDisplay(through_csv(subjects)).plot(features=["face", "size"])
    assert ticks(np.ravel(display.ax_)[-1].xaxis) == ["V1", "IT"]
    x, y = display.lines_[0].get_data()
    assert_allclose(np.round(x), [0, 1] * 3)
    assert_allclose(y, [0, 4, -1, 6, 1, 8])
    mean, _, (errors,) = display.means_[0].lines
    assert_allclose(np.asarray(mean.get_ydata(), float), [0, 6])
    assert_allclose(errors.get_segments()[1][:, 1], 6 + np.array([-2, 2]) / 3**0.5)


def test_regions_have_the_groups_verdict_and_the_ceiling(subjects, measure):
    profile = grid(layer=["IT", "V1"], feature=["size", "face"])
    profile = profile.assign(pvalue_fwer=[0.3, 0.01, 0.3, 0.3], n_subjects=3)
    profile[measure] = 1.0
    ceiling = pd.DataFrame({"layer": ["IT", "V1"], "lower": [0.6, 0.2], "upper": 0.9})
    display = RegionDisplay(subjects, profile=profile, ceiling=ceiling).plot()
    face = display.means_[display.features_.index("face")].lines[0]
    ((x, _),) = points(face.axes, lambda line: line.get_marker() == (6, 2, 0))
    assert x == pytest.approx(face.get_xdata()[1])
    strip = display.score_ax_
    boxes = [path.get_extents() for path in strip.collections[0].get_paths()]
    assert_allclose([box.intervaly for box in boxes], [[0.2, 0.9], [0.6, 0.9]])
    assert_allclose(strip.lines[0].get_ydata(), np.arange(6) / 10)
    assert strip.get_ylim()[1] >= 0.9
    with pytest.raises(InputError, match="return_subjects=True"):
        RegionDisplay(profile).plot()


def test_only_importances_share_an_axis_and_are_ranked_by_size(subjects, measure):
    rescaled = subjects.astype({measure: float})
    rescaled.loc[subjects["feature"] == "face", measure] /= 1000
    before, after = (RegionDisplay(table).plot() for table in (subjects, rescaled))
    first, second = (line.axes for line in after.lines_)
    if measure == "weight":
        assert before.features_ == after.features_ == ["size", "face"]
        assert second.get_ylim()[1] < 0.01 < 2 < first.get_ylim()[1]
        assert second.get_ylabel() == "Weight of\nface"
    else:
        assert before.features_ == after.features_[::-1] == ["face", "size"]
        assert first is second


def test_subjects_are_drawn_in_the_measure_of_the_groups_table(group, measure):
    each = group[["layer", "feature"]].assign(subject=1, importance=1.0, weight=2.0)
    dots = RegionDisplay(each, profile=group).plot().lines_[0]
    assert_allclose(dots.get_ydata(), each[measure][:6])


def test_a_time_course_prefers_an_interval_and_keeps_its_times(group, measure):
    group = group.assign(ci_low=group[measure] - 0.3, ci_high=1.0)
    display = TimeCourseDisplay(through_csv(group), confidence=0.9).plot()
    assert_allclose(span(display.ax_.collections[0], 0.2), [0.5, 1])
    assert legend(display)[-1] == "90% confidence interval"
    assert display.ax_.get_xscale() == "linear"
    assert_allclose(display.ax_.get_xlim(), [-0.16, 0.46])


def without_diagonal(matrix):
    return np.where(np.eye(len(matrix)), np.nan, matrix)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "correlation"])
def test_distances_are_those_that_the_estimator_sees(metric):
    data = make_mlem(30, 2, 4, weights=[9, 3], random_state=0)
    X, y = data.features, data.responses
    mlem = MLEMRegressor(metric=metric, response_transformer=StandardScaler())
    pipeline = make_pipeline(mlem).fit(X[:20], y[:20])
    display = DistanceDisplay.from_estimator(pipeline, X[20:], y[20:])
    scaled = (y[20:] - y[:20].mean(axis=0)) / y[:20].std(axis=0)
    observed, predicted = display.images_
    assert_allclose(cells(observed), without_diagonal(cdist(scaled, scaled, metric)))
    assert_allclose(cells(predicted), without_diagonal(mlem.predict_distances(X[20:])))
    assert observed.get_clim() == predicted.get_clim()
    assert display.figure_.get_suptitle() == f"R² = {mlem.score(X[20:], y[20:]):.2f}"


def test_an_estimator_of_distances_keeps_their_labels():
    X = pd.DataFrame({"size": [1.0, 2, 4, 8, 9]})
    y = DistanceMatrix(cdist(X, X), labels=list("abcde"))
    display = DistanceDisplay.from_estimator(MLEMRegressor(alpha=0).fit(X, y), X, y)
    assert ticks(display.ax_[0].yaxis) == list("abcde")
    for image in display.images_:
        assert_allclose(cells(image), without_diagonal(y.to_numpy()), rtol=1e-6)


@pytest.mark.parametrize("target", ["squared", "linear"])
def test_squared_distances_are_drawn_beside_squared_predictions(target):
    X = pd.DataFrame({"size": [1.0, 2, 4, 8, 9]})
    squares = cdist(X, X) ** 2
    rdms = SimpleNamespace(
        dissimilarities=squares,
        pattern_descriptors={},
        dissimilarity_measure="crossnobis",
    )
    # The linear target fits rsatoolbox's squares as they are.
    y = rdms if target == "linear" else DistanceMatrix(squares, squared=True)
    mlem = MLEMRegressor(alpha=0, target=target).fit(X, y)
    display = DistanceDisplay.from_estimator(mlem, X, y)
    for image in display.images_:
        assert_allclose(cells(image), without_diagonal(squares), rtol=1e-6)
    assert display.colorbar_.ax.get_ylabel() == "Squared distance"


def test_a_negative_prediction_does_not_turn_distances_into_squares():
    X = pd.DataFrame({"size": [0.0, 0.1, 4, 8, 9]})
    y = DistanceMatrix(cdist(X, X) ** 3)
    mlem = MLEMRegressor(alpha=0, target="linear").fit(X, y)
    predicted = mlem.predict_distances(X)
    assert predicted.min() < -1
    by_hand = DistanceDisplay(y, predicted).plot()
    for display in DistanceDisplay.from_estimator(mlem, X, y), by_hand:
        assert_allclose(cells(display.images_[0]), without_diagonal(y.to_numpy()))
        assert_allclose(cells(display.images_[1]), without_diagonal(predicted))
        assert display.colorbar_.ax.get_ylabel() == "Distance"


@pytest.mark.parametrize("effects", [False, True])
def test_a_negative_predicted_square_is_drawn_as_it_is(effects):
    X = pd.DataFrame({"size": np.arange(12.0) ** 1.5})
    y = DistanceMatrix((cdist(X, X) ** 2 - 5) * (1 - np.eye(12)), squared=True)
    mlem = MLEMRegressor(alpha=0, stimulus_effects=effects).fit(X, y)
    for image in DistanceDisplay.from_estimator(mlem, X, y).images_:
        assert_allclose(cells(image), without_diagonal(y.to_numpy()), atol=1e-6)


def test_a_negative_distance_keeps_its_sign_beside_squares():
    observed = DistanceMatrix([-1, 4, 9], squared=True)
    display = DistanceDisplay(observed, DistanceMatrix([-1, 2, 3], squared=False))
    assert_allclose(*map(cells, display.plot().images_))


def test_labelled_distances_are_aligned_and_sorted_together():
    observed = DistanceMatrix([1, 2, np.nan], labels=["cat", "dog", "car"])
    display = DistanceDisplay(observed, observed[[2, 0, 1]])
    display.plot(plt.subplots(1, 2)[1], sort_by=["b", "b", "a"])
    assert ticks(display.ax_[0].yaxis) == ["car", "cat", "dog"]
    for image in display.images_:
        assert_allclose(cells(image)[1], [2, np.nan, 1])
    assert legend(display) == ["no distance"]


def test_blocks_of_distances_are_named_by_their_level():
    display = DistanceDisplay(np.arange(10), np.arange(10)).plot(sort_by=list("babba"))
    assert display.order_.tolist() == [1, 4, 0, 2, 3]
    assert ticks(display.ax_[0].yaxis) == ["a", "b"]
    assert_allclose(display.ax_[0].get_yticks(), [0.5, 3])


def test_distances_of_other_stimuli_are_refused():
    observed = DistanceMatrix([1, 2, 3], labels=list("abc"))
    for predicted, params, message in [
        ([1], {}, "3 stimuli, and predicted 2"),
        (DistanceMatrix([1, 2, 3], labels=list("abz")), {}, "lacks the stimulus 'c'"),
        (observed, {"sort_by": [1, 2]}, "sort_by has 2 rows"),
    ]:
        with pytest.raises(InputError, match=message):
            DistanceDisplay(observed, predicted).plot(**params)
