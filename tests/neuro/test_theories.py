"""Theories are scored as MLEMs are, and compared over subjects and stimuli."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from scipy.spatial.distance import pdist, squareform

from sklearn_mlem import DistanceMatrix, MLEMRegressor, neuro
from sklearn_mlem.analysis import compare_theories, layer_profile, noise_ceiling
from sklearn_mlem.exceptions import InputError, InputWarning
from sklearn_mlem.plot import TheoryDisplay

RNG, ROWS = np.random.default_rng(0), np.arange(40)
A, B = RNG.normal(size=(2, 40, 3))
X = pd.DataFrame({"f": ROWS % 2 == 0, "g": A[:, 0]})
# Subjects, stimuli, layers and units.
Y = (np.c_[A, X["f"]] @ RNG.normal(size=(6, 4, 4, 12))).swapaxes(1, 2)
Y += RNG.normal(size=Y.shape)


@pytest.mark.parametrize("n_layers", [1, 4])
@pytest.mark.parametrize(
    ("table", "model", "params"),
    [
        (X, {}, {}),
        (X, {"stimulus_effects": False}, {}),
        (X, {"stimulus_effects": False, "alpha": 10}, {"cv": 3}),
        (X, {"target": "rank"}, {"cv": 3}),
        (X[["f"]], {"metric": "correlation"}, {"groups": ROWS // 4}),
        (X.assign(rare=ROWS < 3), {}, {}),
    ],
)
def test_a_theory_has_the_score_of_its_mlem(table, model, params, n_layers):
    params = {"estimator": MLEMRegressor(**model), "random_state": 0, **params}
    y = Y[0, :, :n_layers]
    scores = compare_theories({"all": table, "f": table[["f"]]}, y, **params).scores
    for name, own in [("all", table), ("f", table[["f"]])][: 2 - ("rare" in table)]:
        expected = layer_profile(own, y, **params).groupby("layer")["score"].first()
        assert_allclose(scores["score"][scores["theory"] == name], expected, atol=1e-9)


def test_masked_pairs_are_not_scored():
    square = squareform(pdist(Y[0, :, 0]))
    square[3, 5:] = square[5:, 3] = np.nan
    y = DistanceMatrix(square)
    score = compare_theories({"x": X}, y, random_state=0).scores["score"][0]
    assert score == pytest.approx(layer_profile(X, y, random_state=0)["score"][0])


def test_the_forms_of_one_theory_agree_and_its_ceiling_is_that_of_its_pairs():
    model = MLEMRegressor(feature_vectors={"word": pd.DataFrame(A)})
    theories = {
        "vectors": 5 * A,
        "matrix": DistanceMatrix(pdist(A)),
        "squares": DistanceMatrix(pdist(A) ** 2, squared=True),
        "words": pd.DataFrame({"word": ROWS}),
    }
    result = compare_theories(theories, subjects=Y, estimator=model, random_state=0)
    assert result.scores.groupby("layer")["score"].std().max() < 1e-8
    assert (result.differences["pvalue"] == 1).all()
    ceiling = result.scores[["layer", "lower", "upper"]][::4].reset_index(drop=True)
    assert_frame_equal(ceiling, noise_ceiling(Y, random_state=0))


def test_columns_of_one_name_stay_with_their_theories():
    a, b = pd.DataFrame({"x": A[:, 0]}), pd.DataFrame({"x": B[:, 0]})
    theories = {"a": a, "b": b, "x": A, "b again": b}
    found = compare_theories(theories, Y[0, :, 0], random_state=0).scores["score"]
    for score, theory in zip(found, theories.values(), strict=True):
        alone = compare_theories({0: theory}, Y[0, :, 0], random_state=0)
        assert score == pytest.approx(alone.scores["score"][0])


def test_the_error_is_that_of_explicit_pairs():
    folds = [(ROWS[k != ROWS % 2], ROWS[k == ROWS % 2]) for k in range(2)]
    model = MLEMRegressor(alpha=0, stimulus_effects=False)
    y = Y[:, :, 0]
    result = compare_theories(
        {"a": A, "g": X["g"]}, subjects=y, estimator=model, cv=folds
    )
    losses, v = np.zeros((2, 6, 40)), np.zeros((6, 40))
    for s, (train, test) in ((s, fold) for s in range(6) for fold in folds):
        t = pdist(y[s, test]) ** 2
        for k, x in enumerate([A, A[:, :1]]):
            line = np.polyfit(pdist(x[train]) ** 2, pdist(y[s, train]) ** 2, 1)
            loss = (t - np.polyval(line, pdist(x[test]) ** 2)) ** 2
            losses[k, s, test] = squareform(loss).sum(axis=1)
        v[s, test] = squareform((t - t.mean()) ** 2).sum(axis=1)

    def variance_of(d):
        each = d.sum(axis=1) / v.sum(axis=1)
        shares = 2 * (d - each[:, None] * v) / v.sum(axis=1)[:, None]
        subjects, stimuli = stats.sem(each) ** 2, 40 * shares.mean(axis=0).var(ddof=1)
        cells = (stats.sem(shares) ** 2).sum() * 40 / 39
        return max(subjects + stimuli - cells, subjects, stimuli)

    a, b = gains = v - losses
    scores = (gains.sum(axis=2) / v.sum(axis=1)).mean(axis=1)
    up, down = np.minimum(scores.mean() / scores, 2)
    variance = max(variance_of(a - b), variance_of(up * a - down * b))
    found = result.differences.loc[0, ["difference", "standard_error"]]
    assert_allclose(found.astype(float), [scores[0] - scores[1], np.sqrt(variance)])


def test_equal_theories_are_rarely_told_apart_and_unequal_ones_are():
    rng, pvalues = np.random.default_rng(0), []
    for weight in [1] * 30 + [0.3] * 4:
        a, b = rng.normal(size=(2, 40, 6))
        y = np.c_[a, weight * b] @ rng.normal(size=(8, 12, 40))
        result = compare_theories({"a": a, "b": b}, subjects=y, cv=3, random_state=0)
        pvalues.append(result.differences["pvalue"][0])
    assert np.count_nonzero(np.array(pvalues[:30]) < 0.05) <= 3
    assert max(pvalues[30:]) < 0.01


NAMES = pd.Index([f"s{k}" for k in ROWS])


@pytest.mark.parametrize(
    ("theory", "given", "message"),
    [
        (B, {"responses": Y[0]}, "either one system's responses, or subjects"),
        (pdist(B), {}, "780 stimuli, and the first has 40"),
        (squareform(pdist(B)), {}, "In theory 'b': .* Wrap it in DistanceMatrix"),
        (NAMES.to_numpy(), {}, "Give features as a DataFrame"),
        (DistanceMatrix(pdist(B), NAMES[::-1]), {}, "order"),
        (B, {"subjects": [Y[0], Y[1, 1:]]}, "neuro.crossnobis"),
        (B, {"subjects": [DistanceMatrix(pdist(A), NAMES[::-1])] * 2}, "order"),
        (B, {"cv": [(ROWS, ROWS)]}, "stimuli that it was fitted on"),
    ],
)
def test_theories_that_do_not_fit_are_named(theory, given, message):
    theories = {"a": X.set_axis(NAMES), "b": theory}
    with pytest.raises(InputError, match=message):
        compare_theories(theories, **{"subjects": Y[:2], **given})


def test_few_stimuli_compare_only_single_terms_over_subjects():
    with pytest.raises(InputError, match="too few for folds"):
        compare_theories({"a": X[:5], "b": B[:5]}, subjects=Y[:, :5])
    with pytest.raises(InputError, match="too few for folds"):
        compare_theories({"a": A[:5], "b": B[:5]}, Y[0, :5])


def test_the_figure_draws_the_table_and_an_empty_layer():
    y = Y[:, :, :2].copy()
    y[0, :, 1] = np.nan
    with pytest.warns(InputWarning, match="missing in layer 1"):
        result = compare_theories({"$b^$": B, "a": A}, subjects=y, random_state=0)
    assert result.differences["significant"].tolist() == [True, pd.NA]
    display = TheoryDisplay(result).plot()
    display.figure_.canvas.draw()
    heights = [bar.get_height() for bars in display.bars_ for bar in bars]
    assert_allclose(heights, result.scores["score"])
    marks = {line.get_marker(): line.get_xdata() for line in display.ax_[0].lines}
    assert (marks["o"].tolist(), marks["v"].tolist()) == ([1], [0])
    band = display.ax_[0].patches[-1].get_bbox().intervaly
    assert_allclose(band, result.scores.loc[0, ["lower", "upper"]].astype(float))
    plt.close(display.figure_)


def test_fingers(reference):
    with np.load(reference / "fingers/fingers.npz") as data:
        subjects = [
            neuro.crossnobis(*(data[f"{key}{s}"] for key in ("y", "finger", "run")))
            for s in range(7)
        ]
        theories = {
            name: DistanceMatrix(data[f"model_{name}"], squared=True)
            for name in ("naturalstats", "muscle", "somatotopy")
        }
    result = compare_theories(theories, subjects=subjects)
    assert_allclose(result.scores["score"], [0.727, 0.619, 0.424], atol=5e-4)
    assert_allclose(result.scores[["lower", "upper"]], [[0.77, 0.82]] * 3, atol=5e-3)
    assert_allclose(result.differences["pvalue"][:2], [0.075, 0.026], atol=5e-4)


def test_objects(reference):
    labels = pd.read_csv(reference / "objects-92/labels.csv")
    with np.load(reference / "objects-92/rdms.npz") as data:
        sessions = data["human_it_sessions"].mean(axis=1)
        theories = {"categories": labels[["animate", "face", "body"]]} | {
            name: DistanceMatrix(data[f"model_{name}"], squared=True)
            for name in ("hmax", "v1")
        }
    subjects = [DistanceMatrix(own, squared=True) for own in sessions]
    result = compare_theories(theories, subjects=subjects, random_state=0)
    assert_allclose(result.scores["score"], [0.22, 0.02, 0.01], atol=0.01)
    found = result.differences.loc[1, ["difference", "standard_error"]]
    assert_allclose(found.astype(float), [0.20, 0.07], atol=0.01)
