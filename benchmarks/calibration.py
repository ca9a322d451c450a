"""Measure how often the tests are wrong: the tables of doc/calibration.rst.

Every run draws new stimuli, from a seed of its own.
"""

import argparse
import time
import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import optimize, stats
from scipy.spatial.distance import squareform
from sklearn.metrics import euclidean_distances
from sklearn.utils import Bunch

from sklearn_mlem import (
    ConditionalPermutationImportance,
    HFActivationExtractor,
    MLEMRegressor,
    PairwiseFeatureTransformer,
    analysis,
    datasets,
)

LEVEL = 0.05
KINDS = ("balanced", "rare", "skewed", "correlated")


def synthetic(n_stimuli: int, rng: np.random.RandomState) -> Bunch:
    """Two binary features and a continuous one, in 50 noisy units."""
    return datasets.make_mlem(n_stimuli, 3, n_continuous=1, random_state=rng)


def sample(data: Bunch, n_stimuli: int, rng: np.random.RandomState) -> Bunch:
    """Some of the stimuli of real data."""
    rows = rng.permutation(len(data.responses))[:n_stimuli]
    features = data.features.iloc[rows].reset_index(drop=True)
    return Bunch(features=features, responses=data.responses[rows])


def null_feature(kind: str, real: pd.Series, rng: np.random.RandomState) -> np.ndarray:
    """A feature that adds nothing to the `real` ones."""
    n = len(real)
    if kind == "skewed":
        return rng.lognormal(size=n)
    if kind == "correlated":  # a copy, wrong for one stimulus in ten
        return (real == real.iloc[0]).to_numpy() ^ (rng.permutation(n) < n // 10)
    return rng.permutation(n) < (n // 2 if kind == "balanced" else max(2, n // 20))


def pair_pvalue(features: pd.DataFrame, responses: np.ndarray) -> float:
    """The t-test of the last feature, were the pairs independent."""
    z = PairwiseFeatureTransformer().fit(features).transform_pairs(features) ** 2
    t = euclidean_distances(responses.astype(float), squared=True)
    t = squareform(t, checks=False)
    z, t = z - z.mean(axis=0), t - t.mean()
    inverse = np.linalg.pinv(z.T @ z, hermitian=True)
    beta = inverse @ (z.T @ t)
    return stats.norm.sf(beta[-1] / np.sqrt(inverse[-1, -1] * np.var(t - z @ beta)))


def flagged(features, responses, groups=None, interactions=False) -> dict:
    """Whether each test calls the last feature significant."""
    model = MLEMRegressor(interactions=interactions)
    test = ConditionalPermutationImportance(model, cv=2, random_state=0)
    pvalue = test.fit(features, responses, groups).pvalues_[-1]
    return {
        "jackknife": pvalue < LEVEL,
        "pairs": pair_pvalue(features, responses) < LEVEL,
    }


def null_run(draw, n_stimuli, kind, rng, interactions=False) -> dict:
    data = draw(n_stimuli, rng)
    null = null_feature(kind, data.features.iloc[:, 0], rng)
    return flagged(data.features.assign(null=null), data.responses, None, interactions)


def grouped_run(draw, n_groups, varies, rng) -> dict:
    """120 stimuli, whose groups add as much variance as the responses had."""
    data, groups = draw(120, rng), np.arange(120) % n_groups
    y = data.responses
    y = y + y.std(axis=0) * rng.normal(size=(n_groups, y.shape[1]))[groups]
    codes = rng.permutation(120) if varies == "inside" else groups
    return flagged(data.features.assign(null=codes % 2 == 0), y, groups)


def planted(weight, n_units, n_stimuli, rng) -> Bunch:
    return datasets.make_mlem(
        n_stimuli, 3, n_units, weights=[1, 0.5, weight], random_state=rng
    )


def true_importance(weight: float, n_units: int) -> float:
    """The importance of the planted feature among 100,000 stimuli."""
    data = planted(weight, n_units, 100_000, 0)
    importance = ConditionalPermutationImportance(random_state=0)
    return importance.fit(data.features, data.responses).importances_mean_[-1]


def power_run(weight, truth, n_units, n_stimuli, rng) -> dict:
    data = planted(weight, n_units, n_stimuli, rng)
    table = analysis.importance_intervals(
        data.features, data.responses, random_state=rng
    )
    low, high = table[["ci_low", "ci_high"]].iloc[-1]
    return flagged(data.features, data.responses) | {"covered": low <= truth <= high}


def meg(n_subjects, n_stimuli, n_sensors, n_times, onset, rng) -> Bunch:
    """Sensors that encode `always` throughout, `late` from `onset`, `never` not.

    `late` agrees with `always` for four stimuli in five. Noise is correlated over
    sensors and time, and each subject has patterns and a gain of their own.
    """
    always = rng.permutation(n_stimuli) % 2 == 0
    late = always ^ (rng.permutation(n_stimuli) < n_stimuli // 5)
    features = pd.DataFrame(
        {"always": always, "late": late, "never": rng.permutation(always)}
    )
    subjects = []
    for _ in range(n_subjects):
        y = rng.normal(size=(n_stimuli, n_times + 1, n_sensors + 1)).astype("float32")
        y = y[:, 1:] + y[:, :-1]
        y = (y[..., 1:] + y[..., :-1]) / 2
        patterns = 0.25 * rng.lognormal(sigma=0.3) * rng.normal(size=(2, n_sensors))
        y += always[:, None, None] * patterns[0]
        y[:, onset:] += late[:, None, None] * patterns[1]
        subjects.append(1e-13 * y)
    return Bunch(features=features, subjects=subjects)


def null_study_run(n_subjects, rng) -> dict:
    data = meg(n_subjects, 40, 20, 4, 4, rng)
    profile = analysis.group_profile(data.features, data.subjects, random_state=rng)
    null = profile.query("feature != 'always'")
    return {
        "corrected": null["pvalue_fwer"].min() < LEVEL,
        "uncorrected": null["pvalue"].min() < LEVEL,
    }


def rates(run, n_runs: int, n_jobs: int) -> pd.Series:
    """The percentage of runs in which each answer of `run` is true."""

    def seeded(seed: int) -> dict:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The features")  # twins, in few stimuli
            return run(np.random.RandomState(seed))

    results = Parallel(n_jobs)(delayed(seeded)(seed) for seed in range(n_runs))
    return 100 * pd.DataFrame(results).mean()


def show(title: str, rows: dict) -> None:
    table = pd.DataFrame(rows).T.round(1).to_string()
    print(f"\n{title} (% of runs)\n{table}", flush=True)


def bert_layer(path: str | None) -> Bunch:
    data = datasets.read_stimuli(path) if path else datasets.make_short_sentences()
    responses = HFActivationExtractor(layer=5, cache=True).transform(data.sentences)
    return Bunch(features=data.features.astype("category"), responses=responses)


def main() -> None:
    parts = ("null", "groups", "power", "interactions", "subjects", "onset")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--stimuli", help="sentences for BERT (default: built in)")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    measure = partial(rates, n_runs=args.runs, n_jobs=args.jobs)
    draws = {"synthetic": synthetic}
    if {"null", "groups"} & set(args.parts):
        draws["BERT"] = partial(sample, bert_layer(args.stimuli))

    if "null" in args.parts:
        for name, draw in draws.items():
            cases = product((20, 40, 200, 522), KINDS)
            rows = {case: measure(partial(null_run, draw, *case)) for case in cases}
            show(f"False positives, {name}", rows)
    if "groups" in args.parts:
        cases = product(draws, (6, 20), ("inside", "between"))
        rows = {c: measure(partial(grouped_run, draws[c[0]], *c[1:])) for c in cases}
        show("False positives with groups", rows)
    if "power" in args.parts:
        rows = {}
        for truth, n_units in product((0.01, 0.05), (5, 50)):
            weight = optimize.brentq(
                lambda w, *c: true_importance(w, c[1]) - c[0],
                0,
                2,
                (truth, n_units),
                xtol=1e-4,
            )
            for n in (40, 200):
                run = partial(power_run, weight, truth, n_units, n)
                rows[truth, n_units, n] = measure(run)
        show("Power and coverage, by importance, units and stimuli", rows)
    if "interactions" in args.parts:
        run = partial(null_run, synthetic, interactions=True)
        rows = {c: measure(partial(run, *c)) for c in product((40, 200), KINDS)}
        show("False positives with interactions", rows)
    if "subjects" in args.parts:
        rows = {n: measure(partial(null_study_run, n)) for n in (8, 20)}
        show("Null studies with any false positive, by subjects", rows)
    if "onset" in args.parts:
        data = meg(20, 120, 300, 200, 80, np.random.RandomState(0))
        start = time.perf_counter()
        profile = analysis.group_profile(data.features, data.subjects, random_state=0)
        print(f"\nMEG with an onset at 80, in {time.perf_counter() - start:.0f} s")
        found = profile.query("pvalue_fwer < @LEVEL").groupby("feature")["layer"]
        print(found.agg(["min", "max", "count"]))


if __name__ == "__main__":
    main()
