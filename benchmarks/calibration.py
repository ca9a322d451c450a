"""Measure how often the tests are wrong: the tables of doc/calibration.rst.

Every run draws a new study of calibration_designs.py, from a seed of its own.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import calibration_designs as designs
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import optimize

from sklearn_mlem import (
    ConditionalPermutationImportance,
    analysis,
    datasets,
)
from sklearn_mlem._engine.plan import Plan
from sklearn_mlem._engine.questions import Asked
from sklearn_mlem._engine.significance import Significance
from sklearn_mlem._inputs.responses import as_responses
from sklearn_mlem.exceptions import InputWarning

STIMULI, UNITS = (40, 200, 522), (1, 50, 768)


def pvalues(draw: designs.Draw, n: int, units, rng, over: str = "") -> list[float]:
    """What `layer_profile` gives the feature "null", without the cost of importances.

    There is one for each number of `units`, which are the first of one study's.
    """
    data = draw(rng, n, max(units))
    layers = [as_responses(data.y if d == max(units) else data.y[:, :d]) for d in units]
    asked = Asked(data["items"], conditional=True)
    plan = Plan(data.estimator, data.X, data.groups, 2, rng, {0: layers[-1]}, asked)
    plan.shared[:] = [question for question in plan.shared if question.name == "null"]
    over = over or ("stimuli" if data["items"] is None else "items")
    found = (Significance()(plan.models(y), plan.seed)[0][over] for y in layers)
    return [tests.pvalues.item() for tests in found]


def null_table(n: int, d: int, rng) -> dict:
    """Whether any of 3 features is flagged in 10 layers of smooth, uneven noise."""
    features = {"rare": designs.share(rng, n, 0.2), "skewed": rng.lognormal(size=n)}
    features["levels"] = pd.Categorical(rng.permutation(n) % 3)
    y = designs.noise(rng, n, 11 * d).reshape(n, 11, d)
    y = (y[:, 1:] + y[:, :-1]) * np.where(features["rare"], 1.1, 1)[:, None, None]
    one_fold = [(np.arange(n // 2), np.arange(n // 2, n))]
    table = analysis.layer_profile(
        pd.DataFrame(features), y, adjacency="line", cv=one_fold, random_state=rng
    )
    return (table[["pvalue", "pvalue_fwer", "pvalue_cluster"]] < 0.05).any().to_dict()


def null_bins(draw: Callable, rng) -> bool:
    """Whether any of 20 bins of one neuron is flagged."""
    level, y = draw(rng)
    one_fold = [(rows := np.arange(len(y)), rows)]
    table = analysis.layer_profile(level[:, None], y, cv=one_fold, random_state=rng)
    return table["significant"].any()


def poisson_bins(rng) -> tuple[np.ndarray, np.ndarray]:
    return designs.share(rng, 200, 0.05), rng.poisson(0.05, (200, 20, 1))


def recorded_bins(recordings: list, rng) -> tuple[np.ndarray, np.ndarray]:
    """One object against the rest, in the 20 bins before it is shown."""
    objects, counts = recordings[rng.integers(len(recordings))]
    neuron = rng.choice(np.flatnonzero(counts.any(axis=(0, 2))))
    return objects == rng.choice(objects), counts[:, neuron, :, None]


def read_spikes(folder: Path) -> list:
    data, trials = np.load(folder / "counts.npz"), pd.read_csv(folder / "trials.csv")
    before = np.flatnonzero(data["times_ms"] < -10)[-20:]
    return [
        (own["object"].to_numpy(object), data[f"s{name}"][..., before])
        for name, own in trials.groupby("session")
    ]


def tracking_interval(draw: designs.Draw, rng) -> tuple[float, bool]:
    data = draw(rng, 200, 50)
    row = analysis.importance_intervals(data.X, data.y, random_state=rng).iloc[-1]
    return row["importance"], row["ci_low"] > 0


def noisy(kind: str, n: int, rng) -> dict:
    """Two balanced features, with an offset for each run or with heavy tails."""
    X = pd.DataFrame({"a": np.arange(n) % 2 == 0, "b": np.arange(n) % 4 < 2})
    y, groups = designs.noise(rng, n, 20).astype(float), None
    if kind == "runs":  # 8 for a study, and as many of their size for the truth
        groups = np.arange(n) // 12 if n > 100 else np.minimum(np.arange(n) // 12, 7)
        y += designs.noise(rng, n, 20)[groups]
    else:
        y /= np.sqrt(rng.chisquare(5, (n, 1)) / 5)
    y[:, :2] += X.to_numpy() * [3, 2]
    return {"features": X, "responses": y, "groups": groups, "random_state": rng}


def noisy_covers(kind: str, truth: float, rng) -> bool:
    row = analysis.importance_intervals(**noisy(kind, 100, rng)).iloc[-1]
    return row["ci_low"] <= truth <= row["ci_high"]


def planted(weight: float, n: int, d: int, seed) -> tuple[pd.DataFrame, np.ndarray]:
    data = datasets.make_mlem(n, 3, d, weights=[1, 0.5, weight], random_state=seed)
    return data.features, data.responses


def true_importance(weight: float, d: int) -> float:
    """The importance of the planted feature among 100,000 stimuli."""
    importance = ConditionalPermutationImportance(random_state=0)
    return importance.fit(*planted(weight, 100_000, d, 0)).importances_mean_[-1]


def covers(weight, truth, n, d, rng) -> bool:
    data = planted(weight, n, d, int(rng.integers(2**31)))
    table = analysis.importance_intervals(*data, random_state=rng)
    low, high = table[["ci_low", "ci_high"]].iloc[-1]
    return low <= truth <= high


def repeat(run: Callable, n_runs: int, n_jobs: int) -> list:
    def seeded(seed: int) -> object:
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            return run(np.random.default_rng(seed))

    return Parallel(n_jobs)(delayed(seeded)(seed) for seed in range(n_runs))


def show(name: str, *percentages: float) -> None:
    print(f"{name:32}" + "".join(f"{x:7.2f}" for x in percentages), flush=True)


def false_positives(measure, draws: dict, units, stimuli=STIMULI) -> None:
    """A row for each design, and a column for each number of stimuli and of units."""
    print(f"\n% of runs with p < 0.05 for {list(product(stimuli, units))}; then with")
    print("p < 0.001 over all those cells, and in the worst")
    for name, draw in draws.items():
        p = np.hstack([measure(partial(pvalues, draw, n, units)) for n in stimuli])
        rare = (p < 0.001).mean(axis=0)
        show(name, *100 * np.r_[(p < 0.05).mean(axis=0), rare.mean(), rare.max()])


def power(measure) -> None:
    print("\n% of runs that find a shift, at 200 stimuli and 50 units")
    for name, (draw, size) in designs.POWER.items():
        draw = partial(designs.planted, draw, size)
        found = measure(partial(pvalues, draw, 200, [50], over="stimuli"))
        show(f"{name}, shift {size}", 100 * np.mean(np.less(found, 0.05)))


def intervals(measure) -> None:
    print("\n% of 95% intervals that hold the importance, at 40 and 200 stimuli")
    for truth, d in product((0.01, 0.05), (5, 50)):
        weight = optimize.brentq(
            lambda w, t, d: true_importance(w, d) - t, 0, 2, (truth, d), xtol=1e-4
        )
        runs = (partial(covers, weight, truth, n, d) for n in (40, 200))
        show(f"{truth}, {d} units", *(100 * np.mean(measure(run)) for run in runs))
    print("At 100 stimuli: the importance of 240,000, and the % that hold it")
    for kind in ("runs", "heavy tails"):
        large = noisy(kind, 240_000, np.random.default_rng(0))
        truth = analysis.layer_profile(**large)["importance"].iloc[-1]
        show(
            kind,
            100 * truth,
            100 * np.mean(measure(partial(noisy_covers, kind, truth))),
        )
    print("A feature that only tracks one: 100 × its median, and the % above 0")
    for draw in (designs.outlying_level, designs.logarithm):
        found, above = np.transpose(measure(partial(tracking_interval, draw)))
        show(draw.__name__, 100 * np.median(found), 100 * above.mean())


def main() -> None:
    parts = ("simulated", "bert", "routes", "power", "tables", "intervals")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--stimuli", help="the authors' 522 short sentences")
    parser.add_argument("--treebank", help="an English treebank, in CoNLL-U")
    parser.add_argument("--spikes", type=Path, help="the folder of the spike counts")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    measure = partial(repeat, n_runs=args.runs, n_jobs=args.jobs)
    if "simulated" in args.parts:
        false_positives(measure, designs.SIMULATED, UNITS)
        false_positives(measure, designs.TRACKING, UNITS, STIMULI[:2])
    if "bert" in args.parts:
        false_positives(
            measure, designs.real_designs(args.stimuli, args.treebank), UNITS
        )
    if "routes" in args.parts:
        false_positives(measure, designs.ROUTES, [50])
        for name, (draw, d) in designs.SINGLE.items():
            false_positives(measure, {name: draw}, [d], [200])
    if "power" in args.parts:
        power(measure)
    if "tables" in args.parts:
        print("\n% of null tables with a p < 0.05: uncorrected, family-wise, clusters")
        for n, d in ((40, 50), (200, 50)):
            rates = pd.DataFrame(measure(partial(null_table, n, d))).mean()
            show(f"{n} stimuli, {d} units", *100 * rates)
        draws = {"Poisson bins": poisson_bins}
        if args.spikes:
            draws["recorded bins"] = partial(recorded_bins, read_spikes(args.spikes))
        for name, draw in draws.items():
            show(name, 100 * np.mean(measure(partial(null_bins, draw))))
    if "intervals" in args.parts:
        intervals(measure)


if __name__ == "__main__":
    main()
