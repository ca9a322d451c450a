import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from sklearn_mlem.exceptions import InputError
from sklearn_mlem.neuro._images import read_images, read_mask
from sklearn_mlem.neuro._spheres import Volume

RNG = np.random.default_rng(0)
AFFINE = np.array([[0, -2, 0.5, 9], [3, 0, 0, -4], [0, 0, 4, 1], [0, 0, 0, 1]])
INSIDE = RNG.random((5, 6, 4)) < 0.7
VOLUMES = RNG.normal(size=(5, 6, 4, 3)).astype(np.float32)
VOLUMES[*np.argwhere(INSIDE)[0], 1] = np.nan


def image(values, affine=AFFINE):
    return nib.Nifti1Image(values.astype(np.float32), affine)


def spheres(mask, radius):
    found = Volume(mask, radius).spheres(np.arange(INSIDE.sum()))
    matrix = np.vstack([found[:7].toarray(), found[7:].toarray()])
    assert_array_equal(np.diff(found.indptr), matrix.sum(axis=1))
    return matrix


MASK = read_mask(nib.Nifti1Image(INSIDE.astype(np.uint8), AFFINE))


def test_every_form_of_images(tmp_path):
    nib.save(image(VOLUMES), path := tmp_path / "betas.nii.gz")
    nib.save(image(np.where(INSIDE, 255, np.nan)[..., None]), tmp_path / "mask.nii")
    mask = read_mask(tmp_path / "mask.nii")
    volumes = [image(VOLUMES[..., k]) for k in range(3)]
    runs = [image(VOLUMES[..., :2]), volumes[2]]
    for images in path, str(path), [path], image(VOLUMES), volumes, runs:
        assert_array_equal(read_images(images, mask), VOLUMES[INSIDE].T, strict=True)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match="not a whole NIfTI image"):
        read_images(path, mask)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (image(VOLUMES[1:]), r"mask has shape \(5, 6, 4\).*\(4, 6, 4\)"),
        (image(VOLUMES, AFFINE * [-1, 1, 1, 1]), "different affines"),
        (image(VOLUMES[..., 0]), "one 4D image"),
        (VOLUMES, "must be a NIfTI image"),
        ([], "empty"),
    ],
)
def test_bad_images(images, message):
    with pytest.raises(InputError, match=message):
        read_images(images, MASK)


@pytest.mark.parametrize(
    ("values", "message"),
    [(0 * INSIDE, "empty"), (VOLUMES, "one 3D"), (VOLUMES[..., 0], "atlas")],
)
def test_bad_masks(values, message):
    with pytest.raises(InputError, match=message):
        read_mask(image(values))


@pytest.mark.parametrize("radius", [2, 6, 7.5])
def test_spheres_are_in_millimetres(radius):
    places = nib.affines.apply_affine(AFFINE, np.argwhere(INSIDE))
    expected = cdist(places, places) <= radius
    assert_array_equal(spheres(image(INSIDE), radius), expected)
    in_metres = image(INSIDE, AFFINE * [[1e-3], [1e-3], [1e-3], [1]])
    in_metres.header.set_xyzt_units("meter")
    assert_array_equal(spheres(in_metres, radius), expected)


@pytest.mark.parametrize(
    ("radius", "message"), [(0.008, "not in metres"), (-1, "positive"), ("8", "number")]
)
def test_bad_radii(radius, message):
    with pytest.raises(InputError, match=message):
        Volume(image(INSIDE), radius)


def test_a_map_survives_its_file(tmp_path):
    values = np.logspace(-60, 0, INSIDE.sum())
    nib.save(MASK.to_image(values), tmp_path / "map.nii.gz")
    saved = nib.load(tmp_path / "map.nii.gz")
    assert_array_equal(saved.get_fdata()[INSIDE], values)
    assert np.isnan(saved.get_fdata()[~INSIDE]).all()
    assert_allclose(saved.affine, AFFINE)


def test_haxby(reference):
    mask = read_mask(reference / "haxby" / "mask.nii.gz")
    responses = read_images(reference / "haxby" / "betas.nii.gz", mask)
    with np.load(reference / "haxby" / "glm.npz") as glm:
        assert_array_equal(mask.voxels, glm["ijk"])
        assert_allclose(responses, glm["betas"], rtol=1e-6)
