"""What users stored with a release opens whole."""

import json
import pickle
import shutil
import zlib
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt
import nibabel
import numpy as np
import pandas as pd
import pytest
from matplotlib.patches import Rectangle
from release import cases
from release.cases import FIXTURES, assert_kept, plain, recorded
from sklearn.base import clone

from sklearn_mlem import ConditionalPermutationImportance, MLEMRegressorCV, plot

# scikit-learn warns of a pickle that another of its versions made.
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)

RELEASES = ("0.1", "0.2")
SAID = {release: recorded(release, "pickles") for release in RELEASES}
CACHED = {release: recorded(release, "cache") for release in RELEASES}
PICKLES = sorted((p.parts[-3], p.stem) for p in FIXTURES.glob("*/pickles/*.pkl"))


@pytest.fixture(autouse=True)
def _beside_the_models(monkeypatch):
    monkeypatch.chdir(FIXTURES)
    yield
    plt.close("all")


def load(release, name):
    return pickle.loads((FIXTURES / release / f"{name}.pkl").read_bytes())


def correlation(a, b):
    return pd.Series(np.ravel(a)).corr(pd.Series(np.ravel(b)))


def tolerance(name, estimator):
    """Activations are float32, and interactions come from an iterative solver."""
    if name == "sentences" or hasattr(estimator, "device"):
        return 1e-4
    return 1e-5 if name == "interactions" else 1e-10


def assert_same_settings(estimator, released):
    # Whichever test the jackknife loads as, fitting again shows that it exists.
    kept = {k: v for k, v in released.items() if (k, v) != ("test", "jackknife")}
    assert_kept(plain(estimator), kept)
    assert type(estimator).__name__ in repr(estimator)


def assert_fits_as_it_did(name, estimator, released):
    found = plain(cases.answers(name, cases.fit(name, estimator)))
    if isinstance(estimator, ConditionalPermutationImportance | MLEMRegressorCV):
        # Their parameters leave the folds, or the MLEM, to the release that fits them.
        assert correlation(found["predict"], released["predict"]) > 0.95
    else:
        assert_kept(found, released, tolerance(name, estimator))


@pytest.mark.parametrize(("release", "file"), PICKLES)
def test_fitted_estimators(release, file):
    name = file.removesuffix("-used")
    estimator, released = load(release, f"pickles/{file}"), SAID[release][name]
    saved_again = pickle.loads(pickle.dumps(estimator))

    assert_same_settings(estimator, released["params"])
    for model in (estimator, saved_again):
        found = plain(cases.answers(name, model))
        assert_kept(found, released["answers"], tolerance(name, model))
    assert_fits_as_it_did(name, clone(estimator), released["answers"])


@pytest.mark.parametrize("name", SAID["0.2"])
def test_estimators_that_were_not_fitted(name):
    estimator, released = load("0.2", "unfitted")[name], SAID["0.2"][name]
    assert_same_settings(estimator, released["params"])
    assert_fits_as_it_did(name, estimator, released["answers"])


@pytest.mark.parametrize("release", RELEASES)
def test_distance_matrices(release):
    for name, matrix in load(release, "matrices").items():
        today = cases.matrices()[name]
        assert matrix.squared == (name == "squared")
        assert_kept(plain(matrix), plain(today))
        assert_kept(plain(matrix[2:7]), plain(today[2:7]))
        X = cases.X[: len(matrix)]
        assert_kept(*(plain(cases.mlem().fit(X, y).coef_) for y in (matrix, today)))


def test_windows():
    windows = dict(load("0.2", "windows"))
    assert_kept(plain(windows), recorded("0.2", "tables")["windows"])


def double(entry):
    """Double an entry's activations, in the format that the manual gives."""
    words, start, row = np.fromfile(entry, "<u4"), 0, 0
    for stop, word in enumerate(words):
        # Layers differ in width, so a row ends where its checksum is found.
        label = f"{entry.stem}:{row}".encode()
        if word == zlib.crc32(label + words[start:stop].tobytes()):
            words.view("<f4")[start:stop] *= 2
            words[stop] = zlib.crc32(label + words[start:stop].tobytes())
            start, row = stop + 1, row + 1
    assert start == len(words)
    words.tofile(entry)


@pytest.mark.parametrize(
    ("release", "name"), [(r, name) for r in RELEASES for name in CACHED[r]]
)
def test_the_cache_is_served(release, name, tmp_path):
    made_with = json.loads(Path("bert/config.json").read_text())["transformers_version"]
    if name != "hub" and version("transformers") != made_with:
        pytest.skip("a folder's key holds the configuration as transformers fills it")
    cache = shutil.copytree(f"{release}/cache", tmp_path / "cache")
    found = cases.activations(name, cache)
    assert plain(found) == CACHED[release][name]

    # A model that was run again would give the same numbers, but not their double.
    for entry in cache.rglob("*.bin"):
        double(entry)
    is_array = isinstance(found, np.ndarray)
    twice = 2 * found if is_array else {k: 2 * v for k, v in found.items()}
    assert plain(cases.activations(name, cache)) == plain(twice)


def assert_draws(display, values):
    """The largest of the values is among the numbers in the figure."""
    drawn = []
    for ax in display.plot().figure_.axes:
        drawn += [line.get_xydata() for line in ax.lines]
        drawn += [image.get_array() for image in ax.images]
        drawn += [c.get_offsets() for c in ax.collections]
        drawn += [c.get_array() for c in ax.collections if c.get_array() is not None]
        bars = (bar for bar in ax.patches if isinstance(bar, Rectangle))
        drawn += [[bar.get_width(), bar.get_height()] for bar in bars]
    drawn = np.concatenate([np.ravel(numbers) for numbers in drawn]).astype(float)
    assert np.isclose(drawn, np.nanmax(values), rtol=1e-6, atol=0).any()


# What each Display must show, from what it was given.
SHOWN = {
    "DepthDisplay": lambda d: d.profile["importance"],
    "DistanceDisplay": lambda d: d.observed,
    "FeatureCorrelationDisplay": lambda d: d.correlations.iloc[1, 0],
    "HeatmapDisplay": lambda d: d.profile["importance"],
    "MDSDisplay": lambda d: d.embedding["x"],
    "NestingDisplay": lambda d: d.nesting["nesting"],
    "PairAccuracyDisplay": lambda d: d.accuracy["accuracy"],
    "ProfileDisplay": lambda d: d.profile["importance"],
    "RegionDisplay": lambda d: d.subjects["importance"],
    "SimilarityDisplay": lambda d: d.similarity["similarity"],
    "TimeCourseDisplay": lambda d: d.profile["importance"],
    "TopUnitsDisplay": lambda d: d.curve["score"],
    "UnitScoreDisplay": lambda d: d.profile["score"],
}


@pytest.mark.parametrize("name", SHOWN)
def test_displays(name):
    display = load("0.2", "displays")[name]
    assert type(display) is getattr(plot, name)
    assert_draws(display, SHOWN[name](display))


TABLES = [
    ("profile", "ProfileDisplay", "importance"),
    ("importance_intervals", "ProfileDisplay", "importance"),
    ("decoding_profile", "ProfileDisplay", "auc"),
    ("hierarchy_profile", "ProfileDisplay", "nesting"),
    ("rsa_profile", "ProfileDisplay", "correlation"),
    ("rsa_scores", "ProfileDisplay", "correlation"),
    ("unit_profile", "UnitScoreDisplay", "score"),
    ("top_units_curve", "TopUnitsDisplay", "score"),
    ("mds_embedding", "MDSDisplay", "x"),
]
NEWER_TABLES = [
    ("layer_profile", "HeatmapDisplay", "importance"),
    ("hierarchy_profile", "NestingDisplay", "nesting"),
    ("contrast_profile", "ProfileDisplay", "difference"),
    ("layer_similarity", "SimilarityDisplay", "similarity"),
    ("searchlight", "ProfileDisplay", "importance"),
]


@pytest.mark.parametrize(
    ("release", "name", "display", "column"),
    [("0.1", *case) for case in TABLES]
    + [("0.2", *case) for case in TABLES + NEWER_TABLES],
)
def test_tables_are_drawn(release, name, display, column):
    table = pd.read_csv(f"{release}/results/{name}.csv")
    features = [cases.X[["number"]]] if display == "MDSDisplay" else []
    assert_draws(getattr(plot, display)(table, *features), table[column])


@pytest.mark.parametrize("source", [*RELEASES, "pickle"])
def test_clusters_are_drawn(source):
    if source == "pickle":
        displays = load("0.2", "displays")
        units, layers = displays["UnitClusterDisplay"], displays["LayerClusterDisplay"]
    else:
        table = pd.read_csv(f"{source}/results/unit_clusters.csv")
        units, layers = plot.UnitClusterDisplay(table), plot.LayerClusterDisplay(table)
    layer = units.plot().layer_
    kept = units.clusters.query(f"layer == {layer} and cluster >= 0")
    scores = np.concatenate([line.get_ydata() for line in units.lines_])
    assert sorted(scores) == sorted(kept["score"])
    (ax,) = layers.plot(layers=[layer]).figure_.axes
    sizes = [int(label.get_text()) for label in ax.get_xticklabels()]
    assert sorted(sizes) == sorted(kept["cluster"].value_counts())


@pytest.mark.parametrize(
    ("release", "command", "name", "column"),
    [
        ("0.1", "profile", "profile", "weight"),
        ("0.2", "profile", "profile", "weight"),
        ("0.2", "compare", "contrast_profile", "importance_a"),
        ("0.2", "searchlight", "searchlight", "weight"),
    ],
)
def test_a_command_replaces_its_own_results_and_no_others(
    release, command, name, column, tmp_path, monkeypatch
):
    stored, folder = FIXTURES / release / "results", tmp_path / "results"
    shutil.copytree(stored, folder)
    cases.write_recordings(tmp_path)
    monkeypatch.chdir(tmp_path)
    (folder / f"{name}.csv").write_text("from another run")
    assert cases.run(command, "--no-stimulus-effects") == 0

    old, new = (pd.read_csv(path / f"{name}.csv") for path in (stored, folder))
    assert set(old) <= set(new)
    both = old.merge(new, on=["layer", "feature"])
    assert len(both) == len(old)
    assert correlation(both[f"{column}_x"], both[f"{column}_y"]) > 0.8

    file = f"{command}_settings.json"
    old, new = (json.loads((path / file).read_text()) for path in (stored, folder))
    assert set(old) - {"notes"} <= set(new)
    if command == "searchlight":
        old_map, new_map = (
            nibabel.load(path / settings["maps"]["importance"]["animal"]).get_fdata()
            for path, settings in ((stored, old), (folder, new))
        )
        assert np.array_equal(np.isnan(old_map), np.isnan(new_map))
        assert np.nanmean(new_map) == pytest.approx(np.nanmean(old_map), rel=0.5)
    for path in stored.iterdir():
        if path.name not in [file, *old["files"]]:
            assert (folder / path.name).read_bytes() == path.read_bytes()
