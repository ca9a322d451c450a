"""Measure how often the tests are wrong: the tables of doc/calibration.rst.

Every run draws a new study of calibration_designs.py, from a seed of its own.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product

import calibration_designs as designs
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import optimize

from sklearn_mlem import (
    ConditionalPermutationImportance,
    MLEMRegressor,
    analysis,
    datasets,
)
from sklearn_mlem._engine.plan import Plan
from sklearn_mlem._engine.significance import Significance
from sklearn_mlem._inputs.responses import as_responses
from sklearn_mlem.exceptions import InputWarning

STIMULI, UNITS = (40, 200, 522), (1, 50, 768)


def pvalue(draw: designs.Draw, n: int, d: int, test: str, rng) -> float:
    """What `layer_profile` gives the last feature, without the cost of importances."""
    data = draw(rng, n, d)
    groups = data.groups if data["items"] is None else data["items"]
    plan = Plan(data.estimator, data.X, groups, cv=2, random_state=rng)
    last = {"null": [data.X.shape[1] - 1]}
    models = plan.models(as_responses(data.y))
    return Significance(test)(models, last, True, plan.seed).pvalues.item()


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


def planted(weight: float, n: int, d: int, seed) -> tuple[pd.DataFrame, np.ndarray]:
    data = datasets.make_mlem(n, 3, d, weights=[1, 0.5, weight], random_state=seed)
    return data.features, data.responses


def true_importance(weight: float, d: int, model: MLEMRegressor) -> float:
    """The importance of the planted feature among 100,000 stimuli."""
    importance = ConditionalPermutationImportance(model, random_state=0)
    return importance.fit(*planted(weight, 100_000, d, 0)).importances_mean_[-1]


def covers(weight, truth, n, d, model, rng) -> bool:
    data = planted(weight, n, d, int(rng.integers(2**31)))
    table = analysis.importance_intervals(*data, estimator=model, random_state=rng)
    low, high = table[["ci_low", "ci_high"]].iloc[-1]
    return low <= truth <= high


def repeat(run: Callable, n_runs: int, n_jobs: int) -> list:
    def seeded(seed: int) -> object:
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            return run(np.random.default_rng(seed))

    return Parallel(n_jobs)(delayed(seeded)(seed) for seed in range(n_runs))


def show(name: str, *percentages: float) -> None:
    print(f"{name:32}" + "".join(f"{x:7.2f}" for x in percentages), flush=True)


def false_positives(measure, draws: dict[str, designs.Draw], units) -> None:
    """A row for each design, and a column for each number of stimuli and of units."""
    cells = list(product(STIMULI, units))
    print(f"\n% of runs with p < 0.05 for (stimuli, units) in {cells}; then with")
    print("p < 0.001 over all cells, and in the worst; then the jackknife at (200, 50)")
    for name, draw in draws.items():
        p = np.array([measure(partial(pvalue, draw, *c, "auto")) for c in cells])
        old = np.array(measure(partial(pvalue, draw, 200, 50, "jackknife")))
        rare = (p < 0.001).mean(axis=1)
        rates = *(p < 0.05).mean(axis=1), rare.mean(), rare.max(), (old < 0.05).mean()
        show(name, *100 * np.array(rates))


def power(measure) -> None:
    """On the shift that the jackknife finds in a quarter of 200 runs."""
    print("\n% of runs with p < 0.05 at 200 stimuli and 50 units: flips, jackknife")

    def found(name: str, test: str, size: float, **options) -> float:
        draw = partial(designs.planted, designs.SIMULATED[name], size)
        pvalues = measure(partial(pvalue, draw, 200, 50, test), **options)
        return 100 * np.mean(np.less(pvalues, 0.05))

    for name in ("balanced", "rare", "inside groups", "between groups"):
        size = optimize.brentq(
            lambda size, name: found(name, "jackknife", size, n_runs=200) - 25,
            0.05,
            0.6,
            (name,),
            xtol=0.003,
        )
        rates = (found(name, test, size) for test in ("auto", "jackknife"))
        show(f"{name}, shift {size:.3f}", *rates)


def intervals(measure) -> None:
    print("\n% of 95% intervals that hold the importance, at 40 and 200 stimuli")
    for effects, truth, d in product((False, True), (0.01, 0.05), (5, 50)):
        model = MLEMRegressor(stimulus_effects=effects)
        weight = optimize.brentq(
            lambda w, t, *given: true_importance(w, *given) - t,
            0,
            2,
            (truth, d, model),
            xtol=1e-4,
        )
        runs = (partial(covers, weight, truth, n, d, model) for n in (40, 200))
        name = f"effects={effects}, {truth}, {d} units"
        show(name, *(100 * np.mean(measure(run)) for run in runs))


def main() -> None:
    parts = ("simulated", "bert", "routes", "power", "tables", "intervals")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--stimuli", help="the authors' 522 short sentences")
    parser.add_argument("--treebank", help="an English treebank, in CoNLL-U")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    measure = partial(repeat, n_runs=args.runs, n_jobs=args.jobs)
    if "simulated" in args.parts:
        false_positives(measure, designs.SIMULATED, UNITS)
    if "bert" in args.parts:
        false_positives(
            measure, designs.real_designs(args.stimuli, args.treebank), UNITS
        )
    if "routes" in args.parts:
        false_positives(measure, designs.ROUTES, [50])
    if "power" in args.parts:
        power(measure)
    if "tables" in args.parts:
        print("\n% of null tables with a p < 0.05: uncorrected, family-wise, clusters")
        for n, d in ((40, 50), (200, 50)):
            rates = pd.DataFrame(measure(partial(null_table, n, d))).mean()
            show(f"{n} stimuli, {d} units", *100 * rates)
    if "intervals" in args.parts:
        intervals(measure)


if __name__ == "__main__":
    main()
