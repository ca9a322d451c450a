import csv
import multiprocessing
import os
import subprocess
import sys
from base64 import b64decode
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group

from sklearn_mlem import HFActivationExtractor, MLEMRegressor, MLEMRegressorCV, analysis
from sklearn_mlem._checks import warn
from sklearn_mlem.cli._structure import _locality
from sklearn_mlem.cli._study import _significant_too, _untrained
from sklearn_mlem.cli._workers import start_worker
from sklearn_mlem.exceptions import InputWarning

OWN = "study stimuli.csv --responses y.npy"
UNITS = "Units against the whole layer"


class Page(HTMLParser):
    """The report's tags, its text, and the caption of each figure under its title."""

    def __init__(self):
        super().__init__()
        self.tags, self.text, self.captions, self.images = [], "", {}, {}
        self.feed(Path("mlem-results/report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data
        if data.strip() and self.tags[-1][0] == "figcaption":
            self.captions[self.tags[-2][1]["alt"]] = data
        if data.strip() and self.tags[-1][0] == "small":  # the figure's files
            source = self.tags[-3][1]["src"].removeprefix("data:image/png;base64,")
            self.images[data.split(".pdf")[0]] = b64decode(source)

    def check_images(self):
        """Each figure is a different one, and is the file that it names."""
        assert len(set(self.images.values())) == len(self.captions) > 5
        for name, image in self.images.items():
            assert image == Path(f"mlem-results/{name}.png").read_bytes(), name


def read(name):
    verdicts = dict.fromkeys(["significant", "significant_items"], "boolean")
    return pd.read_csv(f"mlem-results/{name}.csv", dtype=verdicts)


def test_tables_are_the_librarys_and_captions_follow_them(
    run, figures, features, responses
):
    status, _, err = run(OWN)
    assert (status, err) == (0, "")
    for name in (
        "importance_intervals",
        "decoding_profile",
        "unit_profile",
        "top_units_curve",
        "rsa_profile",
        "rsa_scores",
    ):
        expected = getattr(analysis, name)(features, responses, random_state=0)
        assert_frame_equal(read(name), expected, obj=name)
    expected = analysis.layer_profile(
        features, responses, confidence=0.95, random_state=0
    )
    assert_frame_equal(read("layer_profile"), expected)
    # Person is a number, so it cannot be a level.
    order = ["number", "tense"]
    for name, step in ("hierarchy_profile", 1), ("hierarchy_reversed", -1):
        expected = analysis.hierarchy_profile(features, responses, order=order[::step])
        assert_frame_equal(read(name), expected, obj=name)

    page = Page()
    assert len(page.captions) == len(figures) == 12
    page.check_images()
    assert "signs of the stimuli are flipped" in page.text
    assert "It is a jackknife" not in page.text
    assert (
        Path("mlem-results/study_methods.txt").read_text("utf-8").strip() in page.text
    )
    layers = {k: responses[:, k] for k in (0, 2)}
    expected = analysis.rotation_control(features, layers, random_state=0)
    assert_frame_equal(read("rotation_control"), expected)
    assert "The control rotated layers 0 and 2" in page.captions[UNITS]
    colors = {  # one for each feature, in all the legends
        (text.get_text(), to_hex(line.get_color()))
        for figure in figures
        for legend in figure.findobj(Legend)
        for line, text in zip(legend.legend_handles, legend.texts, strict=True)
        if isinstance(line, Line2D)
        and line.get_visible()
        and text.get_text() in features
    }
    assert sorted(name for name, _ in colors) == sorted(features)
    best = read("layer_profile").nlargest(1, "importance").iloc[0]
    peak = f"number matters most. Its importance peaks at {best.importance:.3g} in"
    size = len(read("unit_clusters").query("layer == 2 and cluster == 0"))
    [mapped] = [title for title in page.captions if title.startswith("A map of")]
    for title, words in {
        "The leading features": peak,
        mapped: "all 60 stimuli",
        "Maps across the layers": "tense changes most",
        UNITS: "beats its median unit in all 3 layers",
        "Nesting of the clusters": "mean importance: number and tense.",
        "The best d units": "inside each training fold",
        "Clusters of units in one layer": f"2 clusters, led by number ({size} units)",
        "Clusters across the layers": "tense (layer 2)",
        "Decoding": "at every layer for 1 of 3 features, which the figure leaves out",
        "RSA, one feature at a time": "Taken alone, number",
        "Correlations of the pair differences": "No correlation exceeds 0.5",
    }.items():
        assert words in page.captions[title]


def test_the_page_stands_alone_and_names_stay_text(run, features, responses):
    names = ["=1+1", "<b>x</b>", "$a_b$", "_hidden", "a/b", "score"]
    extra = np.random.default_rng(2).choice(["-1", "<i>"], (60, 3))
    hostile = pd.DataFrame(np.c_[features, extra], columns=names)
    hostile.to_csv("<u>.csv", index=False)
    np.savez("y.npz", **{"@layer": responses[:, 2]})
    assert run("study <u>.csv --responses y.npz --categorical all").status == 0

    page = Page()
    assert all(name in page.text for name in [*names, "<i>", "<u>.csv"])
    assert not {"b", "i", "u", "script", "link"} & {tag for tag, _ in page.tags}
    page.check_images()
    anchors = {f"#{a['id']}" for _, a in page.tags if "id" in a}
    assert {a["href"] for _, a in page.tags if "href" in a} == anchors

    cells = set()
    for path in Path("mlem-results").glob("*.csv"):
        with path.open(encoding="utf-8") as file:
            cells.update(cell for row in csv.reader(file) for cell in row)
    assert {"'=1+1", "'@layer", "<b>x</b>", "score (feature)"} < cells
    live = [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    assert live
    assert all(float(cell) <= 0 for cell in live)


def test_the_papers_settings_and_the_controls(run, figures, sentences, tiny_models):
    first, second = tiny_models
    options = (
        "--paper --cv 2 --pooling mean --layers 1 3 --model",
        first,
        "--model",
        second,
    )
    verbs = np.arange(len(sentences)) % 7
    sentences.assign(verb=verbs).to_csv("sentences.csv", index=False)
    line = f"study sentences.csv --items tense=verb {options[0]}"
    assert run(line, *options[1:]).status == 0

    def responses(model, **params):
        extractor = HFActivationExtractor(model, pooling="mean", **params)
        return extractor.transform_layers(sentences["sentence"], [1, 3])

    features, shared = sentences.iloc[:, :2], {"labels": [1, 3], "random_state": 0}
    shared |= {"items": {"tense": verbs}, "cv": 2}
    paper = MLEMRegressorCV(target="minmax", stimulus_effects=False, random_state=0)
    profiles = [
        analysis.layer_profile(features, y, estimator=paper, confidence=0.95, **shared)
        for y in (responses(first), responses(second), responses(first, untrained=True))
    ]
    shared["estimator"] = MLEMRegressor(stimulus_effects=False)
    curve = analysis.top_units_curve(
        features, responses(first), ranking="all", **shared
    )
    assert_frame_equal(read("layer_profile"), profiles[0], rtol=1e-4)
    assert_frame_equal(read("untrained_profile"), profiles[2], rtol=1e-4)
    assert_frame_equal(read("top_units_curve"), curve, rtol=1e-4)
    mean = (profiles[0]["importance"] + profiles[1]["importance"]) / 2
    np.testing.assert_allclose(read("model_average")["importance"], mean, rtol=1e-4)
    page = Page()
    assert "this section uses the squared Euclidean distance" in page.text
    assert "would hold for new items" in page.text
    assert "optimistic" in page.captions["The best d units"]
    average = page.captions["The mean over the models"]
    assert average.startswith("Over 2 models")
    assert "assumes that the models differ only in the random seed" in average
    assert "sklearn-mlem compare" in average


def test_what_cannot_be_done_is_said_and_the_rest_is_kept(run, figures, responses):
    distances = pdist(responses[:, 2])
    distances[0] = np.nan
    np.save("rdm.npy", distances)
    status, _, err = run("study stimuli.csv --distances rdm.npy")
    assert status == 0
    [warning] = err.splitlines()
    assert "leaves out the maps" in warning
    page = Page()
    assert "leaves out the maps" in page.text
    assert "Distances have no units" in page.text
    assert {"The leading features", "The fit of each method"} < set(page.captions)
    assert not Path("mlem-results/unit_profile.csv").exists()


def test_noise_gets_no_finding(run, figures, features):
    np.save("y.npy", np.random.default_rng(0).normal(size=(60, 2, 3)))
    assert run(OWN).status == 0
    captions = Page().captions
    assert captions["The leading features"].startswith("No feature is significant")
    assert captions["Maps across the layers"].startswith("None of the marked features")
    assert captions["Decoding"].startswith("No feature is decoded perfectly")
    assert "nothing shows that a feature is coded locally" in captions[UNITS]


@pytest.mark.parametrize(
    ("scale", "words"),
    [
        ([1, 1, 1], "same two leading features, at a similar size"),
        ([0.1, 0.1, 0.1], "same two leading features. Without training"),
        ([1, 0.01, 1], "Training more than doubles the peak of b."),
        ([0.1, 1, 20], "In the untrained model, c matters most."),
    ],
)
def test_the_untrained_sentence_gives_the_point(scale, words):
    trained = pd.DataFrame({"feature": list("abc"), "importance": [1, 0.5, 0.1]})
    trained = trained.assign(layer=1, significant=True)
    control = trained.assign(importance=trained["importance"] * scale)
    assert words in _untrained(trained, control)


def test_only_a_local_code_is_called_one(features):
    y = np.random.default_rng(0).normal(size=(60, 30))
    y[features["number"] == "sg", 0] += 6
    layers = {"local": y, "mixed": y @ ortho_group.rvs(30, random_state=0)}
    sentence = _locality(analysis.rotation_control(features, layers, random_state=0))
    assert "In layer local, the best real unit beats the best unit of every" in sentence
    assert sentence.endswith("Nothing points to a local code in layer mixed.")


def test_an_untested_feature_is_not_called_insignificant(run, figures, features):
    one_hot = pd.get_dummies(features["person"], dtype=int).add_prefix("is_")
    one_hot.to_csv("stimuli.csv", index=False)
    noise = np.random.default_rng(0).normal(size=(60, 3))
    np.save("rdm.npy", pdist(3 * one_hot + noise))
    result = run("study stimuli.csv --distances rdm.npy --test signflip")
    assert sum(line.endswith("not tested") for line in result.lines) == 3
    page = Page()
    assert page.captions["The leading features"].startswith("No feature could be")
    assert "It finds none" not in page.text
    assert "no feature is categorical. See --categorical." in page.text


def test_twins_constants_and_vectors_reach_every_section(
    run, figures, features, responses
):
    aux = features["number"].map({"sg": "is", "pl": "are"})
    features.assign(aux=aux, mood="plain").to_csv("stimuli.csv", index=False)
    np.save("rows.npy", responses[:, 2, 8:])
    result = run(f"{OWN} --feature-vectors meaning=rows.npy --rotated-layers 1")
    assert (result.status, result.err) == (0, "")
    page = Page()
    assert "The row “number + aux” measures them together" in page.text
    assert "number + aux matters most" in page.captions["The leading features"]


def test_the_large_map_is_of_a_layer_that_is_explained(run, figures, responses):
    responses[:, 0, 2:] = 0  # two units of noise, which fit a plane exactly
    responses[:, 0, :2] = np.random.default_rng(0).normal(size=(60, 2))
    np.save("rdms.npy", [pdist(responses[:, k]) for k in (0, 2)])
    assert run("study stimuli.csv --distances rdms.npy").status == 0
    assert read("mds_embedding").groupby("layer")["stress"].first().idxmin() == 0
    assert "A map of layer 1" in Page().captions


def test_the_study_finds_a_column_that_was_left_out(run, figures, features, responses):
    # The notes cannot be read as a feature, and must not stop the study.
    features.assign(notes=["1", "?"] * 30).to_csv("stimuli.csv", index=False)
    status, _, err = run(
        f"{OWN} --features number person --layers 2 --rotated-layers 0"
    )
    assert (status, err) == (0, "")
    expected = analysis.residual_profile(
        features[["number", "person"]],
        {2: responses[:, 2]},
        features["tense"],
        random_state=0,
    )
    found = read("residual_profile").query("term != 'notes'").reset_index(drop=True)
    assert_frame_equal(found.iloc[:, :5], expected.iloc[:, :5])
    before, gain = expected.loc[0, ["score", "gain"]]
    change = f"from {before:.2f} to {before + gain:.2f}"
    assert f"miss tense, which takes the held-out R² of layer 2 {change}" in Page().text


def test_verdicts_that_need_no_training_are_named():
    table = pd.DataFrame({"layer": 1, "feature": [*"abc"], "importance": [3, 2, 1]})
    trained, control = (table.assign(significant=own) for own in ([1, 1, 0], [1, 0, 1]))
    text = _significant_too(trained, control)
    assert "The untrained model is significant for a too" in text
    assert text.endswith("Only the trained model is significant for b.")


def test_a_large_study_seeks_what_is_missing_in_two_layers(run, features, monkeypatch):
    monkeypatch.setattr("sklearn_mlem.cli._study._MAX_TRIED", 1)
    np.save("y.npy", np.random.default_rng(0).normal(size=(60, 4, 2)))
    assert run("study stimuli.csv --responses y.npy --rotated-layers 0").status == 0
    assert set(pd.read_csv("mlem-results/residual_profile.csv")["layer"]) == {1, 3}
    assert "only layers 1 and 3" in Path("mlem-results/report.html").read_text("utf-8")


def test_other_processes_write_the_same_study(responses):
    responses[:, 1] = 0  # which every section warns of
    np.save("y.npy", responses)
    script = """
import matplotlib, sys
from sklearn_mlem.cli import main
matplotlib.rcParams["font.family"] = "serif"
sys.exit(main(sys.argv[1:]))
"""
    line = [sys.executable, "-c", script, *f"{OWN} --layers 1,2".split()]
    options = {"capture_output": True, "text": True, "check": True}
    alone, shared = (
        subprocess.run(
            [*line, "--rotated-layers=0", "--n-jobs", n, "--out", n], **options
        )
        for n in "12"
    )
    assert "among 2 processes" in shared.stdout
    assert "Computing RSA" in alone.stdout
    assert "Computing RSA" not in shared.stdout
    assert shared.stderr == alone.stderr
    assert "constant in layer 1" in shared.stderr
    for path in Path("1").iterdir():
        if path.name != "study_settings.json":
            assert path.read_bytes() == Path("2", path.name).read_bytes(), path.name


def test_a_worker_hands_back_its_warnings_and_loses_no_work():
    parent = os.getpid()
    with start_worker("os") as start:
        wait = start(partial(warn, "From afar.", "groups"))
        with pytest.warns(InputWarning, match="From afar") as seen:
            wait()
        assert seen[0].message.parameter == "groups"
        assert start(os.getpid)() != parent
        assert start(lambda: os.getpid() == parent or os._exit(1))() is True
        assert start(os.getpid)() == parent
    assert not multiprocessing.active_children()


def test_large_responses_are_not_copied_to_other_processes(
    run, figures, responses, monkeypatch
):
    monkeypatch.setattr("sklearn_mlem.cli._study._MAX_COPIED", 100)
    status, out, err = run(f"{OWN} --rotated-layers 0 --n-jobs 2")
    assert (status, err) == (0, "")
    assert "processes" not in out
    assert len(Page().captions) == len(figures)
