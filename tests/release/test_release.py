"""Programs written for release 0.1.0 still run, and what they stored still opens."""

import json
import pickle
import shutil
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from language_models import calls_of
from release import cases
from release.cases import FIXTURES, plain, recorded
from sklearn.base import clone

from sklearn_mlem import HFActivationExtractor, plot
from sklearn_mlem.cli import main

# What is warned of may change. So may scikit-learn's version, which it warns of.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PICKLES = sorted(path.stem for path in (FIXTURES / "pickles").iterdir())


@pytest.fixture(autouse=True)
def _beside_the_model(monkeypatch):
    monkeypatch.chdir(FIXTURES)
    yield
    plt.close("all")


def assert_kept(actual, expected, tolerance=1e-10, where="result"):
    """All that was there is there still. A table may have more columns at its end."""
    if isinstance(expected, dict):
        if "(index)" in expected:
            assert list(actual)[: len(expected)] == list(expected), where
        for key, item in expected.items():
            assert key in actual, where
            assert_kept(actual[key], item, tolerance, f"{where}[{key!r}]")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), where
        for i, pair in enumerate(zip(actual, expected, strict=True)):
            assert_kept(*pair, tolerance, f"{where}[{i}]")
    elif isinstance(expected, float):
        close = pytest.approx(expected, rel=tolerance, abs=tolerance, nan_ok=True)
        assert actual == close, where
    else:
        assert actual == expected, where


def test_signatures():
    for path, released in recorded("signatures").items():
        item = cases.public(path)
        module, _, name = path.partition(":")
        assert name.partition(".")[0] in cases.public(f"{module}:__all__")
        if released is None:
            continue
        today = cases.signature(item)
        positional = [p for p in released if "POSITIONAL" in p[1]]
        assert today[: len(positional)] == positional, path
        assert [p for p in released if p not in today] == [], path
        required = [p for p in today if p[2] is None and "VAR" not in p[1]]
        assert [p for p in required if p not in released] == [], path


def test_flags():
    today = cases.flags()
    for command, released in recorded("flags").items():
        for flag, option in released.items():
            choices, now = option.pop("choices"), today[command][flag]
            assert_kept(now, option, where=f"{command} {flag}")
            if now["choices"]:
                assert choices, flag
                assert set(choices) <= set(now["choices"]), flag
        added = [now for flag, now in today[command].items() if flag not in released]
        assert not any(option["required"] for option in added)


@pytest.mark.parametrize("name", cases.TABLES)
def test_tables(name):
    table = plain(cases.TABLES[name]())
    assert_kept(table, recorded("tables")[name], cases.tolerance(name))


@pytest.mark.parametrize("name", cases.GROUPED_TABLES)
def test_tables_with_groups(name):
    # The release fitted pairs inside groups, which was wrong. All else is kept.
    table, released = plain(cases.GROUPED_TABLES[name]()), recorded("grouped")[name]
    assert list(table)[: len(released)] == list(released)
    if name not in ("noise_ceiling", "rsa", "decoding"):
        released = {
            k: released[k] for k in ("layer", "feature", "unit") if k in released
        }
    assert_kept(table, released)


def test_the_jackknife_gives_the_released_pvalues_with_groups():
    table, released = cases.GROUPED_TABLES["profile"](), recorded("grouped")["profile"]
    weighed = (table["weight"] > 0) & (pd.Series(released["weight"]) > 0)
    assert weighed.sum() >= 4
    assert_kept(*(pd.Series(t["pvalue"])[weighed].tolist() for t in (table, released)))


@pytest.mark.parametrize("file", PICKLES)
def test_pickled_estimators(file):
    name = file.removesuffix("-used")
    released, tolerance = recorded("pickles")[name], cases.tolerance(name)
    estimator = pickle.loads(Path(f"pickles/{file}.pkl").read_bytes())
    saved_again = pickle.loads(pickle.dumps(estimator))
    refitted = clone(estimator)
    refitted.set_params(**cases.released_test(type(refitted)))
    cases.fit(name, refitted)

    assert type(estimator).__name__ in repr(estimator)
    assert_kept(plain(estimator), released["params"])
    for model in (estimator, saved_again, refitted):
        assert_kept(plain(cases.answers(name, model)), released["answers"], tolerance)


def test_pickled_distance_matrices():
    matrices = pickle.loads(Path("matrices.pkl").read_bytes())
    today = {"labelled": cases.DISTANCES[cases.TEST], "masked": cases.MASKED[:12]}
    for name, matrix in matrices.items():
        assert repr(matrix) == repr(today[name])
        assert_kept(plain(matrix), plain(today[name]))
        assert_kept(plain(matrix[2:7].condensed()), plain(today[name][2:7].condensed()))
        X = cases.X[: len(matrix)]
        fits = [cases.MLEMRegressor().fit(X, y).coef_ for y in (matrix, today[name])]
        assert_kept(*plain(fits))


@pytest.mark.parametrize("name", cases.CACHED)
def test_the_activation_cache_is_read(name, tmp_path):
    made_with = json.loads(Path("bert/config.json").read_text())["transformers_version"]
    if name != "hub" and version("transformers") != made_with:
        pytest.skip("a folder's key holds the configuration as transformers fills it")
    options, texts = cases.CACHED[name]
    cache = shutil.copytree("cache", tmp_path / "cache")
    extractor = HFActivationExtractor(**options, device="cpu", cache=cache)
    with calls_of(lambda module: hasattr(module, "num_embeddings")) as calls:
        activations = extractor.transform_layers(texts)
        assert not calls
        if name != "hub":  # The spy does see a text that the cache lacks.
            extractor.transform_layers(["the sad cat left"])
            assert calls
    assert activations[..., :8].tolist() == recorded("cache")[name]


@pytest.mark.parametrize(
    ("name", "display"),
    [
        ("profile", plot.ProfileDisplay),
        ("importance_intervals", plot.ProfileDisplay),
        ("decoding_profile", plot.ProfileDisplay),
        ("hierarchy_profile", plot.ProfileDisplay),
        ("rsa_profile", plot.ProfileDisplay),
        ("rsa_scores", plot.ProfileDisplay),
        ("unit_profile", plot.UnitScoreDisplay),
        ("top_units_curve", plot.TopUnitsDisplay),
        ("unit_clusters", plot.UnitClusterDisplay),
        ("unit_clusters", plot.LayerClusterDisplay),
        ("mds_embedding", lambda table: plot.MDSDisplay(table, cases.X[["number"]])),
    ],
)
def test_stored_tables_can_be_drawn(name, display):
    axes = display(pd.read_csv(f"results/{name}.csv")).plot().figure_.axes
    assert any(ax.has_data() for ax in axes)


def test_the_command_writes_over_stored_results(tmp_path, monkeypatch):
    shutil.copytree("results", tmp_path / "results")
    for name in ("stimuli.csv", "responses.npy"):
        shutil.copy(name, tmp_path)
    monkeypatch.chdir(tmp_path)
    Path("results/profile.csv").write_text("from another run")
    assert main(cases.COMMAND.split()) == 0

    def read(folder):
        settings = json.loads((folder / "profile_settings.json").read_text())
        return pd.read_csv(folder / "profile.csv"), settings

    table, settings = read(Path("results"))
    released_table, released = read(FIXTURES / "results")
    assert list(table)[: released_table.shape[1]] == list(released_table)
    estimates = released_table.columns.drop(["pvalue", "pvalue_fdr"])
    assert_kept(plain(table[estimates]), plain(released_table[estimates]))
    assert set(released.pop("versions")) <= set(settings["versions"])
    assert set(released.pop("files")) <= set(settings["files"])
    del released["warnings"]
    assert_kept(settings, released)
    for path in (FIXTURES / "results").iterdir():
        if not path.name.startswith("profile"):  # These are the study's.
            assert Path("results", path.name).read_bytes() == path.read_bytes()
