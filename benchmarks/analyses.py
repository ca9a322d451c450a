"""Time the analyses at real sizes, each beside what it should be close to.

Times are the processor's, so run this with OMP_NUM_THREADS=1.
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.neighbors import radius_neighbors_graph
from speed import Case, make

from sklearn_mlem import analysis


def layers(
    n_layers: int, n_stimuli: int, n_units: int
) -> tuple[pd.DataFrame, np.ndarray]:
    X, signal = make(n_stimuli, 9, 16)
    shape = n_layers, n_stimuli, n_units
    y = np.random.default_rng(0).standard_normal(shape, np.float32) / n_units**0.5
    y[..., :16] += signal
    return X, y.swapaxes(0, 1)


def grams(y: np.ndarray) -> list[int]:
    """One product of stimuli by stimuli for each layer."""
    return [len(a @ a.T) for a in y.swapaxes(0, 1)]


def wide_cases() -> Iterator[Case]:
    X, y = layers(33, 5000, 4096)
    with TemporaryDirectory() as folder:
        np.save(path := Path(folder, "y.npy"), np.ascontiguousarray(y))
        y = np.load(path, mmap_mode="r")
        profile = partial(analysis.layer_profile, X, y, random_state=0)
        yield "33 Gram matrices", partial(grams, y), None
        yield "profile, 33 wide layers", profile, "33 Gram matrices"
        yield "with intervals", partial(profile, confidence=0.95), "33 Gram matrices"
        sides = y[:, 1:], y[:, 0]
        contrast = partial(analysis.contrast_profile, X, *sides, random_state=0)
        yield "32 of them against one", contrast, "profile, 33 wide layers"


def similarity_cases() -> Iterator[Case]:
    _, y = layers(24, 5000, 4096)
    for n in (6, 12):
        yield f"{2 * n} Gram matrices", partial(grams, y[:, : 2 * n]), None
        similarity = partial(analysis.layer_similarity, y[:, :n], y[:, n : 2 * n])
        yield f"similarity, {n} by {n}", similarity, f"{2 * n} Gram matrices"


def trials(n_trials: int, n_units: int) -> tuple[pd.DataFrame, np.ndarray, dict]:
    """Eight conditions in twelve runs, with four features."""
    marked = {"a": [0, 1], "b": [2, 3, 4, 5], "c": [6], "d": [0, 2, 3]}
    X = pd.DataFrame(
        {k: np.isin(np.arange(n_trials) % 8, v) for k, v in marked.items()}
    )
    y = np.random.default_rng(0).standard_normal((n_trials, n_units), np.float32)
    return X, y, {"groups": np.arange(n_trials) * 12 // n_trials, "random_state": 0}


def sphere_cases() -> Iterator[Case]:
    voxels = np.argwhere(np.ones((20, 10, 10)))
    spheres = radius_neighbors_graph(voxels, 2.01, include_self=True)
    for n_trials in (96, 600, 612, 960):
        X, y, options = trials(n_trials, len(voxels))
        work = partial(analysis.searchlight, X, y, spheres, **options)
        against = "2,000 spheres, 96 trials" if n_trials > 96 else None
        yield f"2,000 spheres, {n_trials} trials", work, against
    X, y, options = trials(96, len(voxels))
    finer = X.assign(condition=(np.arange(96) % 8).astype(str))
    work = partial(analysis.searchlight, finer, y, spheres, **options)
    yield "with a feature that determines", work, "2,000 spheres, 96 trials"
    work = partial(analysis.searchlight, X, y, spheres[:300], **options)
    yield "300 spheres", work, None
    same = {k: y[:, row.indices] for k, row in enumerate(spheres[:300])}
    work = partial(analysis.layer_profile, X, same, **options)
    yield "the same as layers", work, "300 spheres"


def study_cases() -> Iterator[Case]:
    X, y = layers(2, 520, 768)
    names = "layer_profile", "decoding_profile", "rsa_scores", "unit_profile"
    for name in (*names, "top_units_curve", "hierarchy_profile", "rotation_control"):
        work = partial(getattr(analysis, name), X, y, random_state=0)
        yield name, work, None if name == names[0] else names[0]


def main() -> None:
    parts = {
        "wide": wide_cases,
        "similarity": similarity_cases,
        "spheres": sphere_cases,
        "study": study_cases,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    seconds = {}
    for part in parser.parse_args().parts:
        for name, work, against in parts[part]():
            start = time.process_time()
            work()
            seconds[name] = time.process_time() - start
            ratio = against and f"{seconds[name] / seconds[against]:6.2f} × {against}"
            print(f"{name:34}{seconds[name]:8.2f} s {ratio or ''}", flush=True)


if __name__ == "__main__":
    main()
