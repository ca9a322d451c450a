"""Read large files of responses and of distances, as ratios to their floors."""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from sklearn_mlem import DistanceMatrix
from sklearn_mlem.datasets import read_distances, read_responses


def seconds(work: Callable[[], object]) -> float:
    """The least CPU time of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def megabytes(work: Callable[[], object]) -> float:
    """The most memory that is allocated at once. A mapped file is not counted."""
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def report(name: str, work: Callable[[], object], floor: Callable[[], object]) -> None:
    print(name)
    for measure, unit in (seconds, "s"), (megabytes, "MB"):
        ours, least = measure(work), measure(floor)
        print(f"  {ours:.3g} {unit} against {least:.3g}: {ours / least:.2f} times")


def responses(folder: Path, scale: float) -> None:
    y = np.random.default_rng(0).normal(size=(int(4200 * scale), 1000))
    plain, labelled = folder / "plain.csv", folder / "labelled.csv"
    np.savetxt(plain, y, delimiter=",")
    names = [f"image{row}" for row in range(len(y))]
    pd.DataFrame(y, names).to_csv(labelled, float_format="%.18e")
    floor = partial(np.loadtxt, plain, delimiter=",")
    for path in plain, labelled:
        name = f"{path.name}, {path.stat().st_size / 1e6:.0f} MB, against numpy.loadtxt"
        report(name, partial(read_responses, path, names={"image": names[::-1]}), floor)


def distances(folder: Path, scale: float) -> None:
    path, n_stimuli = folder / "stack.npy", int(1300 * scale**0.5)
    shape = 300, n_stimuli * (n_stimuli - 1) // 2
    stack = np.lib.format.open_memmap(path, mode="w+", shape=shape)
    for row in stack:
        np.random.default_rng(0).random(out=row)
    report(
        f"One of 300 matrices, {stack.nbytes / 1e6:.0f} MB, against that matrix alone",
        lambda: read_distances(path)[3],
        lambda: DistanceMatrix(stack[3]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the files' sizes")
    scale = parser.parse_args().scale
    with tempfile.TemporaryDirectory() as folder:
        responses(Path(folder), scale)
        distances(Path(folder), scale)


if __name__ == "__main__":
    main()
