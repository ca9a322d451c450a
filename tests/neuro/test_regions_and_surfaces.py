"""Brain images in every format, their regions, and searchlights on them."""

import gzip
import pickle
import tracemalloc

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.datasets import load_fsaverage
from nilearn.surface import InMemoryMesh, PolyMesh, SurfaceImage
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from sklearn_mlem.analysis import layer_profile, searchlight
from sklearn_mlem.exceptions import InputError, InputWarning
from sklearn_mlem.neuro import (
    NoiseNormalizer,
    _images,
    _searchlight,
    read_recording,
    regions,
    surface_searchlight,
    volume_searchlight,
)
from sklearn_mlem.neuro._spheres import Surface, Volume

RNG = np.random.default_rng(0)
X = pd.DataFrame({"face": np.arange(60) % 2 == 0, "size": RNG.normal(size=60)})
Y = (RNG.normal(size=(60, 24)) * RNG.uniform(1, 4, size=24)).astype(np.float32)
Y[:, 3] += 10 * X["face"]
AFFINE = np.diag([3.0, 3, 3, 1])
BETAS = Y.T.reshape(4, 3, 2, 60)
NUMBERS = np.repeat([0, 2, 5, 5], 6).reshape(4, 3, 2)
# A strip of triangles, folded so that its two ends are 0.5 mm apart.
POINTS = np.array([[min(k, 23 - k), k % 2, 0.5 * (k > 11)] for k in range(24)], float)
FACES = np.array([[k, k + 1, k + 2] for k in range(22)], dtype=np.int32)
HOW = {"cv": 2, "n_flips": 99, "random_state": 0}


def image(values, affine=AFFINE):
    return nib.Nifti1Image(values.astype(np.float32), affine)


def gifti(arrays):
    return nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(a) for a in arrays])


def equalised(y):
    spreads = y.std(axis=0, dtype=float)
    return y * np.median(spreads) / spreads


def assert_same(table, expected):
    columns = ["importance", "weight", "score"]
    assert_allclose(table[columns], expected[columns], rtol=1e-4, atol=1e-6)


MASK = image(np.ones((4, 3, 2)))
AXES = (
    nib.cifti2.ScalarAxis(list(map(str, range(60)))),
    nib.cifti2.BrainModelAxis.from_mask(np.ones(24), "cortex_left"),
)
FILES = {
    "afni.nii.gz": image(BETAS[:, :, :, None]),
    "volume.mgz": nib.MGHImage(BETAS, AFFINE),
    "surface.mgh": nib.MGHImage(Y.T.reshape(24, 1, 1, 60), AFFINE),
    "rows.func.gii": gifti(Y),
    "matrix.func.gii.gz": gifti([Y.T]),
    "betas.dscalar.nii": nib.Cifti2Image(Y, AXES),
}


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # nibabel leaves an MGH open
@pytest.mark.parametrize("name", FILES)
def test_every_format(tmp_path, name):
    nib.save(FILES[name], path := tmp_path / name)
    mask = MASK if name.startswith(("afni", "volume")) else None
    for source in path, FILES[name], nib.load(path):
        assert_array_equal(read_recording(source, mask), Y, strict=True)
    assert_array_equal(read_recording([path, path], mask), np.vstack([Y, Y]))
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match="not a whole"):
        read_recording(path, mask)


def test_a_flipped_bit_is_refused(tmp_path):
    content = bytearray(gzip.compress(image(BETAS).to_bytes(), compresslevel=0))
    (path := tmp_path / "betas.nii.gz").write_bytes(content)
    assert_array_equal(read_recording(path, MASK), Y)
    content[-100] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"not a whole NIfTI.*CRC"):
        read_recording(path, MASK)


def test_images_are_equalised_unless_asked_not_to():
    for standardize, y in (True, equalised(Y)), (False, Y):
        recording = read_recording(image(BETAS), MASK, standardize=standardize)
        assert_same(layer_profile(X, recording, **HOW), layer_profile(X, y, **HOW))
        options = HOW | {"standardize": standardize}
        table = volume_searchlight(X, image(BETAS), MASK, 3, **options).table
        voxels = np.argwhere(NUMBERS >= 0)
        assert_same(table, searchlight(X, y, cdist(voxels, voxels) <= 1, **HOW))
    with pytest.raises(InputError, match="needs a mask"):
        read_recording(image(BETAS))


def test_an_invalid_code_for_the_unit_means_millimetres():
    mask = image(np.ones((4, 3, 2)))
    mask.header["xyzt_units"] = 255
    ours, theirs = (
        volume_searchlight(X, image(BETAS), own, 3, **HOW).maps["weight"]["face"]
        for own in (mask, MASK)
    )
    assert_array_equal(ours.get_fdata(), theirs.get_fdata())


def test_regions_are_layers():
    finer = NUMBERS.repeat(3, 0).repeat(3, 1).repeat(3, 2)[::-1]
    affine = nib.affines.from_matvec(np.diag([-1.0, 1, 1]), [10, -1, -1])
    expected = {"a": equalised(Y[:, 6:12]), "b": equalised(Y[:, 12:])}
    expected = layer_profile(X, expected, **HOW)
    for found in (
        regions(image(BETAS), image(NUMBERS), ["a", "b"]),
        regions(image(BETAS), image(finer, affine), ["Background", "a", "b"]),
        regions(image(BETAS), {"a": image(NUMBERS == 2), "b": image(NUMBERS == 5)}),
        regions(gifti(Y), NUMBERS.ravel(), {5: "b", 2: "a", 7: "c"}),
    ):
        assert list(found) == ["a", "b"]
        assert_same(layer_profile(X, found, **HOW), expected)
    assert_same(layer_profile(X, list(found.values()), axis=0, **HOW), expected)
    assert list(regions(image(BETAS), image(NUMBERS))) == [2, 5]


def test_noise_is_estimated_and_removed_in_the_recorded_units():
    noise = RNG.normal(size=BETAS.shape) * RNG.uniform(1, 9, size=(4, 3, 2, 1))
    residuals, betas = (regions(image(v), image(NUMBERS))[5] for v in (noise, BETAS))
    expected = NoiseNormalizer().fit(noise.reshape(24, -1)[12:].T).transform(Y[:, 12:])
    found = NoiseNormalizer().fit(residuals).transform(betas)
    assert_same(layer_profile(X, found, **HOW), layer_profile(X, expected, **HOW))


def test_voxels_outside_the_brain_are_left_out_quietly():
    betas = BETAS.copy()
    betas[1], betas[2, 0] = np.nan, 0
    found = regions(image(betas), image(NUMBERS))
    assert_array_equal(found[5], Y[:, 14:])
    with pytest.warns(InputWarning, match="missing in layer 2"):
        layer_profile(X, found, **HOW)
    betas[3, 2, 1, 7] = np.nan
    with pytest.warns(InputWarning, match="1 of the 18 voxels"):
        assert_array_equal(regions(image(betas), image(NUMBERS))[5], Y[:, 14:23])


def test_overlapping_masks_read_the_image_once(tmp_path, monkeypatch):
    nib.save(image(BETAS), path := tmp_path / "betas.nii.gz")
    reads, read = [], _images.Scan.volumes
    monkeypatch.setattr(
        _images.Scan, "volumes", lambda scan: reads.append(scan.name) or read(scan)
    )
    found = dict(regions(path, {"all": MASK, "some": image(NUMBERS == 2)}))
    assert_array_equal(found["all"], Y)
    assert_array_equal(found["some"], Y[:, 6:12])
    assert reads.count(str(path)) == 1


FAR = nib.affines.from_matvec(3 * np.eye(3), [500, 0, 0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"atlas": image(NUMBERS, FAR)}, "atlas misses the brain"),
        ({"images": image(BETAS * (NUMBERS == 0)[..., None])}, "misses the brain"),
        ({"atlas": image(NUMBERS / 7)}, "whole number"),
        ({"atlas": NUMBERS.ravel()}, "atlas is of a surface"),
        (
            {"images": gifti(Y), "atlas": np.arange(30)},
            "30 vertices, but images has 24",
        ),
        ({"atlas": {"a": image(NUMBERS == 2, FAR)}}, "different affines"),
        ({"names": ["a", "b", "c"]}, "each of the 2 regions"),
        ({"names": ["a", "a"]}, "distinct"),
    ],
)
def test_bad_atlases(given, message):
    with pytest.raises(InputError, match=message):
        regions(**{"images": image(BETAS), "atlas": image(NUMBERS)} | given)


def paths(points, faces):
    lengths = np.zeros((len(points),) * 2)
    for a, b in (0, 1), (1, 2), (0, 2):
        i, j = faces[:, a], faces[:, b]
        lengths[i, j] = np.linalg.norm(points[i] - points[j], axis=1)
    return dijkstra(lengths, directed=False)


def test_discs_follow_the_mesh(tmp_path):
    mesh = gifti([POINTS.astype(np.float32), FACES])
    mesh.darrays[0].intent, mesh.darrays[1].intent = 1008, 1009
    nib.save(mesh, path := tmp_path / "lh.surf.gii")
    lengths = paths(POINTS, FACES)
    assert lengths[3, 20] > 10 > 2 > np.linalg.norm(POINTS[3] - POINTS[20])
    links = abs(np.arange(24) - np.arange(24)[:, None]) <= 2
    expected = searchlight(X, equalised(Y), lengths <= 3, adjacency=links, **HOW)
    in_a_volume = image(Y.T.reshape(24, 1, 1, 60))
    for y, own in (gifti(Y), path), (in_a_volume, mesh), (Y, (POINTS, FACES)):
        result = surface_searchlight(X, y, own, 3, adjacency="edges", **HOW)
        assert_same(result.table, expected)
        assert_allclose(result.table["pvalue_cluster"], expected["pvalue_cluster"])
    weights = result.maps["weight"]["face"].agg_data()
    assert_allclose(weights, expected["weight"][::2], rtol=1e-4, atol=1e-6)
    with pytest.raises(InputError, match="use surface_searchlight"):
        volume_searchlight(X, in_a_volume, image(np.ones((24, 1, 1))), 3)


def test_two_hemispheres_with_a_mask():
    sides = {"left": np.s_[:10], "right": np.s_[10:]}
    meshes = {k: (POINTS[:n], FACES[: n - 2]) for k, n in (("right", 14), ("left", 10))}
    mesh = PolyMesh(**{side: InMemoryMesh(*own) for side, own in meshes.items()})
    images = SurfaceImage(mesh, {side: Y.T[sides[side]] for side in meshes})
    inside = np.arange(24) != 12
    result = surface_searchlight(X, images, images.mesh, 3, mask=inside, **HOW)
    discs = np.zeros((24, 24))
    for side, own in sides.items():
        discs[own, own] = paths(*meshes[side]) <= 3
    expected = searchlight(X, equalised(Y[:, inside]), discs[inside][:, inside], **HOW)
    assert_same(result.table, expected)
    assert_array_equal(result.vertices, np.flatnonzero(inside))
    right = result.maps["score"]["size"].data.parts["right"]
    assert_array_equal(right, np.insert(result.table["score"][20::2], 2, np.nan))


def test_patches_of_a_real_cortex_give_the_discs_of_the_whole():
    surface = Surface(load_fsaverage()["pial"].parts["left"], None, 10)
    discs = surface.spheres(np.arange(10_242))
    expected = dijkstra(surface._graph, indices=range(600, 700), limit=11) <= 10.00001
    assert_array_equal(discs[600:700].toarray(), expected)
    assert_array_equal(discs.sizes[600:700], expected.sum(axis=1))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"images": gifti(Y[:, :20])}, "mesh has 24 vertices, but images has 20"),
        ({"images": image(BETAS)}, "mesh is of a surface, but images is of a volume"),
        ({"mask": np.ones(20)}, "mesh has 24 vertices, but the mask"),
        ({"mesh": gifti(Y)}, "vertices and faces"),
        ({"mesh": 3}, "vertices and faces"),
        ({"radius": 0.008}, "not in metres"),
        ({"adjacency": "faces"}, "'edges'"),
    ],
)
def test_bad_surfaces(given, message):
    good = {"features": X, "images": gifti(Y), "mesh": (POINTS, FACES), "radius": 3}
    with pytest.raises(InputError, match=message):
        surface_searchlight(**good | given)


def test_truth_values_are_mapped(monkeypatch):
    def with_verdicts(*args, **options):
        table = searchlight(*args, **options)
        return table.assign(verdict=pd.array([True, None, False] * 16), text="a")

    monkeypatch.setattr(_searchlight, "searchlight", with_verdicts)
    result = volume_searchlight(X, image(BETAS), MASK, 3, **HOW)
    copy = pickle.loads(pickle.dumps(result))
    assert_frame_equal(copy.table, result.table)
    assert "text" not in copy.maps
    values = copy.maps["verdict"]["face"].get_fdata()
    assert_array_equal(values.ravel(), [1, 0, np.nan] * 8)


def test_memory_follows_the_mask(tmp_path):
    grid = np.zeros((64, 64, 64, 60), dtype=np.float32, order="F")
    grid[:4, :3, :2] = BETAS
    nib.save(image(grid), path := tmp_path / "betas.nii.gz")
    mask = image(grid[..., 0] != 0)
    tracemalloc.start()
    volume_searchlight(X, path, mask, 3, **HOW)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < grid.nbytes / 5


def test_an_absurd_radius_is_refused_before_the_images_are_read():
    mask = image(np.ones((40, 40, 40)), np.diag([2.0, 2, 2, 1]))
    assert Volume(mask, 10).spheres(np.arange(3200)).shape == (3200, 3200)
    with pytest.raises(InputError, match=r"radius=80.*64,000 spheres"):
        volume_searchlight(X, "absent.nii", mask, 80)
