"""Time the analysis beside its floor and its peers: the table of doc/benchmarks.rst.

A time is the best of several calls. Memory is the peak that one more call allocates
beyond its input, from tracemalloc. Needs ``pip install --group benchmarks`` and 16 GB.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import euclidean_distances
from sklearn.model_selection import KFold

from sklearn_mlem import (
    ConditionalPermutationImportance,
    MLEMRegressor,
    MLEMRegressorCV,
    PairwiseFeatureTransformer,
    analysis,
)
from sklearn_mlem.datasets import make_mlem

N, F, D = 7680, 14, 768
# A name, the work, and the name of what it is set against.
Case = tuple[str, Callable[[], object], str | None]


def make(n_stimuli=N, n_features=F, n_units=D) -> tuple[pd.DataFrame, np.ndarray]:
    """Binary features, and float32 responses as a network gives them."""
    data = make_mlem(n_stimuli, n_features, n_units, random_state=0)
    return data.features, data.responses.astype(np.float32)


def floor(y: np.ndarray) -> Callable[[], object]:
    y = y.astype(float)
    return lambda: y.T @ y


def analyse(X, y, estimator=None, **params) -> Callable[[], object]:
    model = ConditionalPermutationImportance(estimator, random_state=0, **params)
    return partial(model.fit, X, y)


def explicit_pairs(X, y) -> tuple[np.ndarray, np.ndarray]:
    z = PairwiseFeatureTransformer().fit(X).transform_pairs(X)  # 0 or 1, so Δ² = Δ
    return z, squareform(
        euclidean_distances(y.astype(float), squared=True), checks=False
    )


def explicit_fit(X, y) -> object:
    return Ridge(positive=True).fit(*explicit_pairs(X, y))


def rsatoolbox_fit(X, y) -> object:
    from rsatoolbox import model, rdm

    z, t = explicit_pairs(X, y)
    z /= len(z)  # its solver has an absolute tolerance, and never ends on large sums
    weighted = model.ModelWeighted("features", rdm.RDMs(z.T))
    return model.fitter.fit_regress_nn(weighted, rdm.RDMs(t[None]), method="corr")


def hidimstat_analysis(X, y) -> object:
    """The same five folds of stimuli, with a linear conditional model."""
    from hidimstat import CFI

    results = []
    for train, test in KFold(5, shuffle=True, random_state=0).split(y):
        pairs = explicit_pairs(X.iloc[train], y[train])
        importance = CFI(
            Ridge(positive=True).fit(*pairs),
            imputation_model_continuous=LinearRegression(),
            feature_types="continuous",
            random_state=0,
        )
        held_out = explicit_pairs(X.iloc[test], y[test])
        results.append(importance.fit(*pairs).importance(*held_out))
    return results


def python(statement: str) -> Callable[[], object]:
    return partial(subprocess.run, [sys.executable, "-c", statement], check=True)


def main_cases() -> Iterator[Case]:
    X, y = make()
    yield "floor", floor(y), None
    yield "analysis", analyse(X, y), "floor"
    levels = np.random.default_rng(0).integers(3, size=X.shape).astype(str)
    yield "analysis, three levels", analyse(pd.DataFrame(levels), y), "floor"
    grouped = partial(analyse(X, y), groups=np.arange(N) // 16)
    yield "analysis, groups of 16", grouped, "floor"
    items = np.random.default_rng(0).integers(60, size=N)
    yield "analysis, groups and 60 items", partial(grouped, items=items), "floor"
    yield "analysis, n_jobs=2", analyse(X, y, n_jobs=2), "analysis"
    yield "analysis, nine alphas", analyse(X, y, MLEMRegressorCV()), "analysis"
    yield "one fit", partial(MLEMRegressor().fit, X, y), "floor"
    yield "one tiled fit", partial(MLEMRegressor(metric="cosine").fit, X, y), "floor"
    tiled = MLEMRegressor(metric="cosine", n_jobs=2)
    yield "one tiled fit, n_jobs=2", partial(tiled.fit, X, y), "one tiled fit"
    layers = dict.fromkeys(range(12), y)
    yield "12 layers", partial(analysis.layer_profile, X, layers), "analysis"
    profile = partial(analysis.layer_profile, X, layers, n_jobs=2)
    yield "12 layers, n_jobs=2", profile, "12 layers"


def peer_cases() -> Iterator[Case]:
    X, y = make()
    yield "explicit Ridge, one fit", partial(explicit_fit, X, y), "analysis"
    yield "rsatoolbox, one fit", partial(rsatoolbox_fit, X, y), "analysis"
    X, y = make(522, 9)
    yield "analysis, 522 stimuli", analyse(X, y), None
    peer = partial(hidimstat_analysis, X, y)
    yield "hidimstat, 522 stimuli", peer, "analysis, 522 stimuli"


def growth_cases() -> Iterator[Case]:
    yield "10 times the stimuli", analyse(*make(10 * N)), "analysis"
    tiled = partial(MLEMRegressor(metric="cosine").fit, *make(3 * N))
    yield "tiled fit, 3 times the stimuli", tiled, "one tiled fit"
    X, y = make(n_units=10 * D)
    yield "floor, 10 times the units", floor(y), None
    yield "10 times the units", analyse(X, y), "floor, 10 times the units"
    yield "100,000 units, 200 stimuli", analyse(*make(200, F, 100_000)), None
    for n_features in (50, 100):
        yield f"{n_features} features", analyse(*make(N, n_features)), "analysis"
    X, y = make()
    for n_levels in (500, 5000):
        words = X.assign(word=pd.Categorical(np.arange(N) % n_levels))
        yield f"a feature of {n_levels:,} levels", analyse(words, y), "analysis"
    words = X.assign(word=pd.Categorical(np.arange(N) % 2000))
    yield "a feature of 2,000 levels", analyse(words, y), "analysis"
    grouped = partial(analyse(words, y), groups=np.arange(N) // 16)
    yield "the same, in groups of 16", grouped, "a feature of 2,000 levels"
    X, y = make(522, 9)
    units = partial(analysis.unit_profile, X, dict.fromkeys(range(12), y))
    yield "12 × 768 single units, 522 stimuli", units, None


def million_cases() -> Iterator[Case]:
    X, signal = make(1_000_000, F, 16)
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "y.npy")
        y = np.lib.format.open_memmap(path, "w+", np.float32, (len(X), D))
        for part in np.split(y, 100):
            part[:] = rng.standard_normal(part.shape, np.float32) / D**0.5
        y[:, :16] += signal
        y.flush()
        y = np.load(path, mmap_mode="r")
        yield "1,000,000 stimuli, memory-mapped", analyse(X, y), "analysis"


def busy_cases() -> Iterator[Case]:
    X, y = make()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            yield "analysis, beside a busy process", analyse(X, y), "analysis"
        finally:
            other.kill()


def import_cases() -> Iterator[Case]:
    yield "import the dependencies", python("import sklearn.linear_model, pandas"), None
    estimator = python("from sklearn_mlem import MLEMRegressor")
    yield "import MLEMRegressor", estimator, "import the dependencies"


def measure(work: Callable[[], object], budget: float = 6.0) -> tuple[float, float]:
    """The best time within about `budget` seconds, and the peak memory in MB."""
    times: list[float] = []
    while sum(times) < budget and len(times) < 20:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return min(times), peak / 1e6


def plot(table: pd.DataFrame, path: Path) -> None:
    shown = {
        "floor": "Floor: one y.T @ y",
        "analysis": "sklearn_mlem: five folds, importances, p-values",
        "one tiled fit": "sklearn_mlem: one tiled fit (cosine)",
        "explicit Ridge, one fit": "Ridge on explicit pairs: one fit",
        "rsatoolbox, one fit": "rsatoolbox: one fit",
    }
    rows = table.reindex(list(shown)[::-1]).dropna(subset="seconds").rename(shown)
    colours = ["#0072B2" if "mlem" in name else "0.6" for name in rows.index]
    figure, axes = plt.subplots(
        1, 2, sharey=True, figsize=(9, 2.6), layout="constrained"
    )
    for ax, column, label in zip(
        axes, ("seconds", "MB"), ("Time (s)", "Peak memory (MB)"), strict=True
    ):
        bars = ax.barh(rows.index, rows[column], color=colours, log=True)
        ax.bar_label(bars, fmt="{:,.0f}" if column == "MB" else "{:.3g}", padding=3)
        ax.set(xlabel=label, xlim=(rows[column].min() / 3, rows[column].max() * 8))
        ax.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"{N:,} stimuli, {F} features, {D} units")
    figure.savefig(path, dpi=150)


def main() -> None:
    parts = {
        "peers": peer_cases,
        "growth": growth_cases,
        "million": million_cases,
        "busy": busy_cases,
        "import": import_cases,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    parser.add_argument("--plot", type=Path, help="where to save the figure")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="hidimstat|rsatoolbox")

    table = pd.DataFrame(columns=["seconds", "MB"], dtype=float)
    for cases in (main_cases, *(parts[name] for name in args.parts)):
        for name, work, against in cases():
            table.loc[name] = seconds, megabytes = measure(work)
            line = f"{name:<36}{seconds:8.3f} s{megabytes:9,.0f} MB"
            if against:
                line += f"{seconds / table.loc[against, 'seconds']:8.2f} × {against}"
            print(line, flush=True)
    if args.plot:
        plot(table, args.plot)


if __name__ == "__main__":
    main()
