"""Time the analyses of brain images, and measure their memory, beside their floors.

Times are the processor's, so run this with OMP_NUM_THREADS=1. The whole brain takes
some minutes.
"""

import argparse
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from analyses import trials
from nibabel import Nifti1Image
from reading import megabytes, report, seconds
from sklearn.neighbors import radius_neighbors_graph

from sklearn_mlem import analysis
from sklearn_mlem.exceptions import InputError
from sklearn_mlem.neuro import regions, volume_searchlight


def image(values: np.ndarray, millimetres: float) -> Nifti1Image:
    return Nifti1Image(values.astype(np.float32), np.diag([millimetres] * 3 + [1]))


def noise(inside: np.ndarray, y: np.ndarray, millimetres: float) -> list[Nifti1Image]:
    """The trials `y` in the voxels that are `inside`, and then that mask."""
    volumes = np.zeros((*inside.shape, len(y)), np.float32)
    volumes[inside] = y.T
    return [image(volumes, millimetres), image(inside, millimetres)]


def spheres() -> None:
    inside = np.ones((20, 10, 10), bool)
    X, y, options = trials(96, inside.size)
    neighbors = radius_neighbors_graph(np.argwhere(inside), 2.01, include_self=True)
    floor = partial(analysis.searchlight, X, y, neighbors, **options)
    work = partial(volume_searchlight, X, *noise(inside, y, 3), 6, **options)
    report("2,000 equalised spheres, against a plain array's", work, floor)
    report("The same, with cv='pooled'", partial(work, cv="pooled"), floor)


def grid() -> None:
    _, y, options = trials(96, 216)
    X = pd.DataFrame(np.random.default_rng(0).random((96, 10)) < 0.5)
    with TemporaryDirectory() as folder:
        runs = []
        for shape in (182, 218, 182), (6, 6, 6):
            inside, path = np.zeros(shape, bool), Path(folder, f"{shape[0]}.nii")
            inside[:6, :6, :6] = True
            volumes, mask = noise(inside, y, 1)
            volumes.to_filename(path)
            runs.append(partial(volume_searchlight, X, path, mask, 2, **options))
        report("216 voxels in a 1 mm grid, against those voxels alone", *runs)


def masks() -> None:
    rng, shape = np.random.default_rng(0), (40, 64, 64)
    ten = {k: image(rng.random(shape) < 0.01, 3) for k in range(10)}
    with TemporaryDirectory() as folder:
        path = Path(folder, "trials.nii.gz")
        image(rng.normal(size=(*shape, 96)), 3).to_filename(path)
        work, floor = (lambda m=m: dict(regions(path, m)) for m in (ten, {0: ten[0]}))
        report("Ten masks on one image, against one", work, floor)


def brain() -> None:
    places = np.moveaxis(np.indices((91, 109, 91)), 0, -1) - [45, 54, 45]
    inside = ((places / [35, 45, 35]) ** 2).sum(axis=-1) <= 1
    X, y, options = trials(96, n_voxels := int(inside.sum()))
    work = partial(volume_searchlight, X, *noise(inside, y, 2), **options)
    start, peak = time.process_time(), megabytes(partial(work, 10))
    total = time.process_time() - start
    print(f"{n_voxels:,} spheres of 10 mm: {total:.0f} s, and {peak:.0f} MB")
    print(f"  {1e6 * peak / y.nbytes:.1f} times the memory of the responses")

    def refused() -> None:
        with suppress(InputError):
            work(80)
            raise AssertionError("A radius of 80 mm was accepted.")

    print(f"A radius of 80 mm is refused in {seconds(refused):.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (spheres, grid, masks, brain)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()
