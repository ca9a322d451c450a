"""NIfTI images, as regions for ``profile`` and as spheres for ``searchlight``."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from sklearn_mlem.analysis import layer_profile
from sklearn_mlem.neuro import volume_searchlight

RUNS = np.arange(60) // 6
SEARCH = "searchlight stimuli.csv --responses y.nii.gz --mask brain.nii"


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


def test_each_mask_is_a_region(run, figures, features, volumes):
    slices = np.indices((6, 3, 2))[0]
    masks = {"front": slices < 2, "back": slices > 3}
    for name, mask in masks.items():
        save(f"{name}.nii.gz", mask)
    volumes[5, 0, 0, 7] = np.nan
    save("y.nii.gz", volumes)
    line = "profile stimuli.csv --responses y.nii.gz"
    status, _, err = run(f"{line} --mask front.nii.gz --mask back.nii.gz")
    assert (status, "1 of the 12 voxels of back.nii.gz are NaN" in err) == (0, True)
    masks["back"][5, 0, 0] = False
    regions = {name: volumes[mask].T for name, mask in masks.items()}
    expected = layer_profile(features, regions, random_state=0)
    assert_frame_equal(pd.read_csv("mlem-results/profile.csv"), expected)
    assert "needs a mask that picks its voxels. See --mask." in run(line).err


def test_the_maps_are_the_librarys(run, features, volumes):
    features = features.rename(columns={"person": "../Number"})
    features.assign(run=RUNS).to_csv("stimuli.csv", index=False)
    result = run(f"{SEARCH} --radius 3 --groups run --adjacency faces")
    assert (result.status, result.err) == (0, "")
    options = {"groups": RUNS, "adjacency": "faces", "random_state": 0}
    found = volume_searchlight(features, "y.nii.gz", "brain.nii", 3, **options)
    table = pd.read_csv("mlem-results/searchlight.csv")
    assert_frame_equal(table[list(found.table)], found.table)

    maps = json.loads(Path("mlem-results/searchlight_settings.json").read_text())[
        "maps"
    ]
    assert {"importance", "pvalue_fwer", "pvalue_cluster"} < set(maps)
    for column, files in maps.items():
        for feature, name in files.items():
            values = nibabel.load(Path("mlem-results", name)).get_fdata()
            rows = table[table["feature"] == feature]
            np.testing.assert_allclose(values[rows.i, rows.j, rows.k], rows[column])
    significant = table.query("pvalue_fwer < 0.05")
    assert set(significant["feature"]) == {"number"}
    assert set(significant["i"]) == {0, 1, 2}
    peak = next(table.nlargest(1, "importance").itertuples())
    start = f"number {peak.importance:.4f} {peak.i, peak.j, peak.k}"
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
