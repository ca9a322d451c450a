"""Brain files: regions, times and subjects in ``profile``, and ``searchlight``."""

import json
from pathlib import Path

import mne
import nibabel
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from nibabel.gifti import GiftiDataArray, GiftiImage
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import pdist

from sklearn_mlem.analysis import group_profile, layer_profile
from sklearn_mlem.neuro import _regions, regions, volume_searchlight

RUNS = np.arange(60) // 6
SEARCH = "searchlight stimuli.csv --responses y.nii.gz --mask brain.nii"


def read(name="profile"):
    verdicts = dict.fromkeys(["significant", "significant_items"], "boolean")
    return pd.read_csv(f"mlem-results/{name}.csv", dtype=verdicts)


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def save(name, values):
    nibabel.Nifti1Image(values.astype(float), np.diag([3.0, 3, 3, 1])).to_filename(name)


@pytest.fixture
def volumes(features):
    """Noise, with the number in the first two slices of six."""
    y = np.random.default_rng(0).normal(size=(6, 3, 2, 60))
    y[:2, ..., features["number"] == "sg"] += 3
    save("y.nii.gz", y)
    save("brain.nii", np.ones((6, 3, 2)))
    return y


def test_each_mask_is_a_region(run, figures, features, volumes, monkeypatch):
    slices = np.indices((6, 3, 2))[0]
    masks = {"front": slices < 2, "back": slices > 3}
    for name, mask in masks.items():
        save(f"{name}.nii.gz", mask)
    volumes[5, 0, 0, 7] = np.nan
    save("y.nii.gz", volumes)
    readings, read_scans = [], _regions.read_scans
    monkeypatch.setattr(
        _regions, "read_scans", lambda *given: readings.append(1) or read_scans(*given)
    )
    line = "profile stimuli.csv --responses y.nii.gz"
    status, out, err = run(f"{line} --mask front.nii.gz --mask back.nii.gz")
    assert (status, "1 of the 24 voxels" in err, len(readings)) == (0, True, 1)
    assert "y.nii.gz: 2 regions of 11 to 12 units, equalised" in out
    assert "y.nii.gz" not in texts(figures[0])
    masks["back"][5, 0, 0] = False

    raw = {name: volumes[mask].T for name, mask in masks.items()}
    z_scores = {name: y / y.std(axis=0) for name, y in raw.items()}
    expected = layer_profile(features, z_scores, random_state=0)
    np.testing.assert_allclose(read()["importance"], expected["importance"], atol=1e-8)
    run(f"{line} --mask front.nii.gz back.nii.gz --no-standardize")
    expected = layer_profile(features, raw, confidence=0.95, random_state=0)
    assert_frame_equal(read(), expected)
    assert "needs a mask that picks its voxels. See --mask." in run(line).err


def test_an_image_is_compared_with_an_array(run, figures, volumes, responses):
    line = "compare stimuli.csv --responses y.nii.gz y.npy --mask brain.nii"
    assert run(line)[::2] == (0, "")
    contrast = read("contrast_profile")
    assert set(contrast["layer"]) == {"brain"}
    assert set(contrast["layer_b"]) == {0, 1, 2}


@pytest.fixture
def subjects(features):
    """Seven images, with the number in the first two slices, and an atlas of three."""
    rng, names = np.random.default_rng(0), [f"s{k}.nii" for k in range(7)]
    for name in names:
        y = rng.normal(size=(6, 3, 2, 60))
        y[:2, ..., features["number"] == "sg"] += 1.5
        save(name, y)
    save("atlas.nii", 1 + np.indices((6, 3, 2))[0] // 2)
    save("brain.nii", np.ones((6, 3, 2)))
    return names


def test_subjects_in_the_regions_of_an_atlas(run, figures, features, subjects):
    line = "profile stimuli.csv --atlas atlas.nii --region-names V1,V4,IT --responses"
    result = run(line, *subjects)
    assert (result.status, result.err) == (0, "")
    layers = {s: regions(s, "atlas.nii", ["V1", "V4", "IT"]) for s in subjects}
    group, each = group_profile(features, layers, return_subjects=True, random_state=0)
    assert_frame_equal(read(), group)
    assert_frame_equal(read("profile_subjects"), each)
    found = read().query("significant")[["layer", "feature"]]
    assert found.to_numpy().tolist() == [["V1", "number"]]
    assert {"Region", "V4", "a subject's R²"} < set(texts(figures[0]))
    assert "each of 7 subjects" in Path("mlem-results/profile_methods.txt").read_text()


def test_epochs_keep_their_times_and_subjects_their_tables(run, figures, features):
    rng, info = np.random.default_rng(0), mne.create_info(8, 100, "eeg")
    for k in range(7):
        own = features.sample(56 - k, random_state=k)
        own.assign(word=own.index % 20).to_csv(f"s{k}.csv", index=False)
        y = rng.normal(size=(len(own), 8, 10))
        y[own["tense"] == "past", :, 5:8] += 1
        epochs = mne.EpochsArray(1e-6 * y, info, tmin=-0.02, verbose="error")
        epochs.save(f"s{k}-epo.fif", verbose="error")
    tables, files = ([f"s{k}{end}" for k in range(7)] for end in (".csv", "-epo.fif"))
    options = "--adjacency", "line", "--items", "tense=word"
    result = run("profile", *tables, *options, "--responses", *files)
    assert (result.status, result.err) == (0, "")
    assert read()["layer"].unique().tolist() == [k / 100 for k in range(-2, 8)]
    [row] = [line for line in result.lines if line.startswith("tense 0.")]
    assert row.endswith("0.03 to 0.05 0.03 to 0.05 (20 items)")
    assert "Time (s)" in texts(figures[0])
    assert figures[0].axes[0].get_yscale() == "linear"
    assert "drop their rows too" in run("profile s1.csv --responses s0-epo.fif").err


def test_few_conditions_give_weights(run, figures):
    rng, thumb = np.random.default_rng(0), np.arange(5) < 2
    pd.DataFrame({"near": thumb}).to_csv("stimuli.csv", index=False)
    for name in (files := [f"s{k}.npy" for k in range(7)]):
        np.save(name, pdist(rng.normal(size=(5, 30)) + 2 * thumb[:, None]))
    result = run("profile stimuli.csv --distances", *files)
    assert (result.status, result.err) == (0, "")
    assert "peak weight" in result.out
    assert read()["significant"].tolist() == [True]


def test_a_searchlight_over_subjects(run, figures, features, subjects):
    line = "searchlight stimuli.csv --mask brain.nii --radius 3 --responses"
    assert run(line, *subjects)[::2] == (0, "")
    images = {name: name for name in subjects}
    found = volume_searchlight(features, images, "brain.nii", 3, random_state=0).table
    table = read("searchlight")
    assert_frame_equal(table[list(found)], found)
    significant = table.query("significant")
    assert set(significant["feature"]) == {"number"}
    assert {0, 1} <= set(significant["i"]) <= {0, 1, 2}


def test_a_searchlight_along_a_surface(run, figures, features):
    points = np.array([[k, k % 2, k % 3 / 9] for k in range(20)], "f4")  # a strip
    faces = np.array([[k, k + 1, k + 2] for k in range(18)], "i4")
    parts = GiftiDataArray(points, "pointset"), GiftiDataArray(faces, "triangle")
    GiftiImage(darrays=parts).to_filename("mesh.gii")
    y = np.random.default_rng(0).normal(size=(60, 20)).astype("f4")
    y[features["number"] == "sg", 10] += 4
    GiftiImage(darrays=list(map(GiftiDataArray, y))).to_filename("y.gii")
    result = run(
        "searchlight stimuli.csv --responses y.gii --mesh mesh.gii --radius 2.1"
    )
    assert (result.status, result.err) == (0, "")
    found = nibabel.load("mlem-results/searchlight_number_significant.gii").agg_data()
    assert np.flatnonzero(found).tolist() == [8, 9, 10, 11, 12]
    assert {
        "number: significant at 5 of the vertices",
        "tense: nowhere significant",
    } < {*"\n".join(texts(figures[0])).splitlines()}
    assert (
        "y.gii: 1 region of 20 units"
        in run("profile stimuli.csv --responses y.gii").out
    )


def test_haxby_needs_no_flag_but_the_runs(run, figures, reference):
    haxby = reference / "haxby"
    files = "--responses", haxby / "betas.nii.gz", "--mask", haxby / "mask.nii.gz"
    assert run("profile --groups run", haxby / "betas.csv", *files)[::2] == (0, "")
    assert {"house", "face"} <= set(read().query("significant")["feature"])

    pd.read_csv(haxby / "betas.csv").assign(site="a").to_csv("more.csv", index=False)
    tables = []
    for table in haxby / "betas.csv", "more.csv":
        assert run("searchlight --groups run --radius 8", table, *files)[::2] == (0, "")
        tables.append(read("searchlight"))
    plain, more = tables
    assert plain.query("feature == 'house'")["significant"].sum() >= 50
    assert plain["score"].min() > -0.1
    assert_frame_equal(more.query("feature != 'site'").reset_index(drop=True), plain)


def test_the_maps_are_the_librarys(run, figures, features, volumes):
    features = features.rename(columns={"person": "../Number"})
    features.assign(run=RUNS).to_csv("stimuli.csv", index=False)
    result = run(f"{SEARCH} --radius 3 --groups run --adjacency faces")
    assert (result.status, result.err) == (0, "")
    options = {"groups": RUNS, "adjacency": "faces", "random_state": 0}
    found = volume_searchlight(features, "y.nii.gz", "brain.nii", 3, **options)
    table = read("searchlight")
    assert_frame_equal(table[list(found.table)], found.table)

    maps = json.loads(Path("mlem-results/searchlight_settings.json").read_text())[
        "maps"
    ]
    assert {"importance", "z", "significant", "pvalue_cluster"} < set(maps)
    for column, files in maps.items():
        for feature, name in files.items():
            values = nibabel.load(Path("mlem-results", name)).get_fdata()
            rows = table[table["feature"] == feature]
            np.testing.assert_allclose(
                values[rows.i, rows.j, rows.k], rows[column].astype(float)
            )
    significant = table.query("significant")
    assert set(significant["feature"]) == {"number"}
    assert set(table.query("pvalue_fwer < 0.05")["i"]) == {0, 1, 2}
    assert f"number: significant at {len(significant)} voxels" in texts(figures[0])
    peak = next(table.nlargest(1, "importance").itertuples())
    affine = nibabel.load("mlem-results/searchlight_score.nii.gz").affine
    x, y, z = nibabel.affines.apply_affine(affine, [peak.i, peak.j, peak.k])
    assert (peak.x_mm, peak.y_mm, peak.z_mm) == (x, y, z)
    start = f"number {peak.importance:.4f} ({x:g}, {y:g}, {z:g})"
    start += f" {len(significant)} of 36 spheres"
    assert any(line.startswith(start) for line in result.lines)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            "y.nii.gz --mask brain.nii --radius 0.008",
            "--radius 0.008 is below the 3 mm",
        ),
        ("y.nii.gz --mask small.nii --radius 3", "The mask has shape (2, 2, 2)"),
        ("short.nii --mask brain.nii --radius 3", "59"),
    ],
)
def test_bad_images_are_named(run, volumes, options, message):
    save("small.nii", np.ones((2, 2, 2)))
    save("short.nii", volumes[..., 1:])
    status, _, err = run(f"searchlight stimuli.csv --responses {options}")
    [line] = err.splitlines()
    assert (status, message in line) == (1, True)
    assert not Path("mlem-results").exists()
