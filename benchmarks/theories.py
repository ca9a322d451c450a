"""False positives, power and speed of compare_theories, and the cost of vectors.

    python benchmarks/theories.py calibration speed vectors

All data are simulated. Times are the processor's, so run it with OMP_NUM_THREADS=1.
The speed needs ``pip install --group benchmarks``.
"""

import argparse
import resource
from functools import partial

import numpy as np
import pandas as pd
from brains import seconds
from scipy.spatial.distance import pdist

from sklearn_mlem import DistanceMatrix, MLEMRegressor, analysis
from sklearn_mlem._engine.plan import Plan
from sklearn_mlem._inputs.layers import Layers
from sklearn_mlem.analysis._theories import _compare, _Scorer

N_RESAMPLES, N_TIMED = 1000, 10  # rsatoolbox's default, and how many of those are run


def simulate(sizes: tuple[int, int], weaker: float, seed: int) -> np.ndarray:
    """The held-out squares of two tables of these sizes, in 8 subjects and 60 stimuli.

    This is compare_theories without its ceiling, and with the subjects in one batch.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, sum(sizes)))
    # Each of k features adds the same variance to the squared distances.
    scales = np.repeat(np.array([1, weaker]) / np.power(sizes, 0.25), sizes)
    y = x * scales @ rng.normal(size=(8, sum(sizes), 30))
    y += 2 * rng.normal(size=y.shape)
    members = [own.tolist() for own in np.split(np.arange(sum(sizes)), sizes[:1])]
    scorer = _Scorer(Plan(None, x, random_state=seed), members=members)
    return scorer.layers(Layers(y, axis=0)).values["squares"].swapaxes(0, 1)


def told_apart(sizes: tuple[int, int], weaker: float, n_runs: int) -> str:
    """How often the two differ, in runs that each have their own stimuli."""
    squares = np.array([simulate(sizes, weaker, seed) for seed in range(n_runs)])
    return f"{np.mean(_compare(squares, False, 0.95)[2] < 0.05):.1%} of {n_runs}"


def calibration() -> None:
    for sizes in (3, 3), (1, 6):
        print(f"{sizes} features, equal: {told_apart(sizes, 1, 1000)}", flush=True)
        print(
            f"{sizes} features, one at 0.6: {told_apart(sizes, 0.6, 200)}", flush=True
        )


def speed() -> None:
    """Five theories of 92 conditions, in 20 subjects."""
    from rsatoolbox.inference import bootstrap_crossval
    from rsatoolbox.model import ModelFixed
    from rsatoolbox.rdm import RDMs

    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(5, 92, 10))
    y = vectors[0] @ rng.normal(size=(20, 10, 50)) + 3 * rng.normal(size=(20, 92, 50))
    models, data = ([pdist(own) ** 2 for own in side] for side in (vectors, y))
    theories, subjects = (
        [DistanceMatrix(own, squared=True) for own in side] for side in (models, data)
    )
    run = partial(
        analysis.compare_theories, dict(enumerate(theories)), subjects=subjects
    )
    ours = min(seconds(run) for _ in range(2))
    fixed = [ModelFixed(str(k), own) for k, own in enumerate(models)]
    run = partial(bootstrap_crossval, fixed, RDMs(np.array(data)), "corr", N=N_TIMED)
    theirs = seconds(run) * N_RESAMPLES / N_TIMED
    print(f"compare_theories: {ours:.2f} s, {theirs / ours:.0f} times faster")
    print(
        f"rsatoolbox: {theirs:.0f} s, scaled from {N_TIMED} of {N_RESAMPLES} resamples"
    )


def vectors() -> None:
    """A profile of 64 units, with a vector of 300 dimensions for every stimulus."""
    rng = np.random.default_rng(0)
    for n in 25_000, 100_000:
        table = pd.DataFrame(rng.standard_normal((n, 300), dtype=np.float32))
        y = table.to_numpy()[:, :64] + rng.standard_normal((n, 64), dtype=np.float32)
        features = pd.DataFrame({"word": table.index, "f": rng.random(n) < 0.5})
        model = MLEMRegressor(feature_vectors={"word": table})
        for name, work in {
            "fit": partial(model.fit, features, y),
            "layer_profile": partial(
                analysis.layer_profile, features, y, estimator=model
            ),
        }.items():
            total = seconds(work)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(
                f"{name}, {n:,} stimuli: {total:.1f} s, peak {peak:.2f} GB", flush=True
            )


if __name__ == "__main__":
    by_name = {part.__name__: part for part in (calibration, speed, vectors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=by_name)
    for name in parser.parse_args().parts:
        by_name[name]()
