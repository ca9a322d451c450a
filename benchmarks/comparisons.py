"""Calibrate and time the comparisons: the tables of doc/calibration.rst on them.

Every run draws new stimuli, from a seed of its own. Times are CPU times.
"""

import argparse
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.utils import Bunch

from sklearn_mlem import analysis
from sklearn_mlem.exceptions import InputWarning

LEVEL = 0.05
N_UNITS = 20
GROUP_SIZE = 4
# How far each feature moves its own unit, in a and in b. The first two trade places, so
# both sides have the same variance, and the others have equal importances.
SHIFTS = pd.DataFrame(
    {
        "more": [2.5, 1.5],
        "less": [1.5, 2.5],
        "strong": [3, 3],
        "weak": [1, 1],
        "absent": [0, 0],
    }
)
# The correlation of the two sides' noise, b's scale, and whether there are groups.
DESIGNS = {
    "correlated": (0.8, 1.0, False),
    "unequal scales": (0.0, 1e-6, False),
    "groups": (0.5, 1.0, True),
}
# The stimuli, the layers of each side and the units at which similarities are timed.
SIZES = [(7680, 12, 768), (7680, 1, 768), (30_720, 1, 768), (122_880, 1, 768)]


def draw(design: str, n_stimuli: int, rng: np.random.Generator) -> Bunch:
    """Two sides that encode five binary features, in noise of variance 1."""
    correlation, scale, grouped = DESIGNS[design]
    groups = np.arange(n_stimuli) // GROUP_SIZE if grouped else None
    X = rng.integers(2, size=(n_stimuli, SHIFTS.shape[1]))
    noise = rng.normal(size=(2, n_stimuli, N_UNITS))
    if grouped:  # half of the noise is the group's, and so is the feature "strong"
        noise = (noise + rng.normal(size=noise.shape)[:, groups]) / 2**0.5
        X[:, 2] = X[groups, 2]
    noise[1] = correlation * noise[0] + (1 - correlation**2) ** 0.5 * noise[1]
    noise[:, :, : X.shape[1]] += X * SHIFTS.to_numpy()[:, None]
    features = pd.DataFrame(X == 1, columns=SHIFTS.columns)
    return Bunch(features=features, a=noise[0], b=scale * noise[1], groups=groups)


def contrast(data: Bunch, seed: int) -> pd.DataFrame:
    return analysis.contrast_profile(**data, random_state=seed).set_index("feature")


def similarity(data: Bunch) -> pd.Series:
    return analysis.layer_similarity(data.a, data.b, groups=data.groups).iloc[0]


def covers(row: pd.Series, truth: float) -> bool:
    return row["ci_low"] <= truth <= row["ci_high"]


def contrast_run(design: str, n_stimuli: int, truth: float, seed: int) -> dict:
    table = contrast(draw(design, n_stimuli, np.random.default_rng(seed)), seed)
    flagged = table["pvalue"] < LEVEL
    return flagged[["strong", "weak", "absent"]].to_dict() | {
        "found": flagged["more"] and table.loc["more", "difference"] > 0,
        "covered": covers(table.loc["more"], truth),
    }


def similarity_run(design: str, n_stimuli: int, truth: float, seed: int) -> dict:
    rng = np.random.default_rng(seed)
    data, other = (draw(design, n_stimuli, rng) for _ in range(2))
    related, unrelated = similarity(data), similarity(Bunch(**data | {"b": other.b}))
    return {
        "false": not covers(unrelated, 0),
        "found": related["ci_low"] > 0,
        "covered": covers(related, truth),
    }


def rotation_run(local: bool, seed: int) -> dict:
    """One unit of 200 holds a feature, or a random direction does."""
    rng = np.random.default_rng(seed)
    X, y = rng.integers(2, size=(100, 2)), rng.normal(size=(100, 200))
    direction = np.eye(200)[0] if local else rng.normal(size=200)
    y += 4 * X[:, :1] * direction / np.linalg.norm(direction)
    table = analysis.rotation_control(X, y, cv=3, random_state=seed)
    return (table.set_index("statistic")["pvalue"] <= LEVEL).to_dict()


def rates(run: Callable[[int], dict], n_runs: int, n_jobs: int) -> pd.Series:
    """The percentage of runs in which each answer of `run` is true."""

    def quiet(seed: int) -> dict:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InputWarning)  # of the folds of 40 stimuli
            return run(seed)

    results = Parallel(n_jobs)(delayed(quiet)(seed) for seed in range(n_runs))
    return 100 * pd.DataFrame(results).mean()


def show(title: str, rows: dict) -> None:
    print(f"\n{title}\n{pd.DataFrame(rows).T.round(3).to_string()}", flush=True)


def calibrate(
    run: Callable, truth: Callable[[Bunch], float], measure: Callable
) -> dict:
    rng = np.random.default_rng(2**31)
    truths = {design: truth(draw(design, 200_000, rng)) for design in DESIGNS}
    return {
        (design, n): {"truth": truths[design]}
        | measure(partial(run, design, n, truths[design])).to_dict()
        for design, n in product(DESIGNS, (40, 200))
    }


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def time_similarity(n_stimuli: int, n_layers: int, n_units: int) -> dict:
    """With five features. A floor is one product of units by units for each layer."""
    rng = np.random.default_rng(0)
    layers = rng.standard_normal((2 * n_layers, n_stimuli, n_units), np.float32)
    X = rng.integers(2, size=(n_stimuli, 5))
    floor = seconds(lambda: [y.T @ y for y in layers])
    tracemalloc.start()
    took = seconds(partial(analysis.layer_similarity, *np.split(layers, 2), X, axis=0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"seconds": took, "floors": took / floor, "memory": peak / layers.nbytes}


def main() -> None:
    parts = ("contrast", "similarity", "rotations", "speed")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    measure = partial(rates, n_runs=args.runs, n_jobs=args.jobs)
    if "contrast" in args.parts:
        rows = calibrate(
            contrast_run, lambda d: contrast(d, 0).loc["more", "difference"], measure
        )
        show("Contrasts (% of runs)", rows)
    if "similarity" in args.parts:
        rows = calibrate(similarity_run, lambda d: similarity(d)["similarity"], measure)
        show("Similarities (% of runs)", rows)
    if "rotations" in args.parts:
        rows = {
            code: measure(partial(rotation_run, code == "local"), n_runs=args.runs // k)
            for code, k in (("distributed", 5), ("local", 20))
        }
        show("Rotation controls with p <= 0.05 (% of runs)", rows)
    if "speed" in args.parts:
        rows = {size: time_similarity(*size) for size in SIZES}
        show("Similarities by stimuli, layers and units (memory in inputs)", rows)


if __name__ == "__main__":
    main()
