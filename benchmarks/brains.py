"""Speed and false positives of the analyses of brains: the tables of doc/brains.rst.

    python benchmarks/brains.py speed
    python benchmarks/brains.py weights noisier repeats importances groups spheres
    python benchmarks/brains.py tracking items contrasts searchlights

All data are simulated. Times are the processor's, so run it with OMP_NUM_THREADS=1.
The speed needs ``pip install --group benchmarks``.
"""

import argparse
import contextlib
import io
import resource
import time
import warnings
from collections.abc import Callable

import nibabel
import numpy as np
import pandas as pd
from scipy import ndimage, sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from sklearn_mlem import MLEMRegressor, analysis
from sklearn_mlem._stats.corrections import across_subjects
from sklearn_mlem.neuro import crossnobis, volume_searchlight

RUNS, CONDITIONS = np.divmod(np.arange(96), 8)
TRIALS = pd.DataFrame(
    {
        "animate": CONDITIONS < 3,
        "large": CONDITIONS % 2 == 0,
        "house": CONDITIONS == 4,
        "duration": np.random.default_rng(0).normal(size=96),
    }
)
N_STUDIES, N_POWER = 1000, 200
N_SAMPLED = 500  # spheres, for the programs that take them one by one


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def make_spheres(shape: tuple[int, ...], margin: int) -> sparse.csr_array:
    """Spheres with a radius of 2 voxels, at least `margin` from the volume's sides."""
    voxels = np.argwhere(np.ones(shape))
    inside = ((voxels >= margin) & (voxels < np.array(shape) - margin)).all(axis=1)
    rows = KDTree(voxels).query_ball_point(voxels[inside], 2)
    starts = np.cumsum([0, *map(len, rows)])
    entries = np.ones(starts[-1]), np.concatenate(rows), starts
    return sparse.csr_array(entries, (len(rows), len(voxels)))


def time_group() -> np.ndarray:
    """The seconds for the inner products of 4 subjects' epochs, and for a profile."""
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.random((120, 4)) < 0.5, columns=list("abcd"))
    subjects = list(rng.standard_normal((4, 120, 300, 200), dtype=np.float32))

    def floor() -> None:
        for epochs in subjects:
            for k in range(epochs.shape[2]):
                y = epochs[..., k].astype(float)
                y @ y.T

    def profile() -> pd.DataFrame:
        return analysis.group_profile(features, subjects, axis=2, random_state=0)

    # In turns, so that a busy spell of the machine slows both.
    return np.min([(seconds(floor), seconds(profile)) for _ in range(4)], axis=0)


def time_spheres() -> dict[str, float]:
    """The seconds for each of 50,000 spheres of 33 voxels, and the peak of memory."""
    spheres = make_spheres((54, 44, 29), 2)
    y = np.random.default_rng(0).standard_normal((96, spheres.shape[1]), np.float32)
    units = spheres.indices.reshape(-1, 33)[:N_SAMPLED]
    layers = {k: y[:, own] for k, own in enumerate(units)}
    params = {"groups": RUNS, "random_state": 0}
    total = seconds(lambda: analysis.layer_profile(TRIALS, layers, **params))
    found = {"layer_profile": total / N_SAMPLED}
    total = seconds(lambda: analysis.searchlight(TRIALS, y, spheres, **params))
    found["searchlight"] = total / spheres.shape[0]
    found["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return found | time_peers(y, units)


def time_peers(y: np.ndarray, units: np.ndarray) -> dict[str, float]:
    """Correlations with the same 4 features, which come without folds or p-values."""
    import mne_rsa
    from rsatoolbox.rdm import RDMs, compare
    from rsatoolbox.util.searchlight import get_searchlight_RDMs

    models = np.array([pdist(TRIALS[[name]].astype(float)) ** 2 for name in TRIALS])

    def with_mne_rsa() -> None:
        how = {"data_rdm_metric": "sqeuclidean", "rsa_metric": "pearson"}
        patches = mne_rsa.searchlight(y.shape, spatial_radius=list(units))
        mne_rsa.rsa_array(y, list(models), patches, **how)

    def with_rsatoolbox() -> None:
        given = np.arange(len(units)), units, np.arange(len(y)), "euclidean"
        compare(get_searchlight_RDMs(y, *given), RDMs(models), "corr")

    with contextlib.redirect_stderr(io.StringIO()):
        peers = {"mne-rsa": with_mne_rsa, "rsatoolbox": with_rsatoolbox}
        return {name: seconds(work) / len(units) for name, work in peers.items()}


def speed() -> None:
    each = time_spheres()
    print(f"The searchlight's process peaks at {each.pop('peak GB'):.2f} GB")
    for name, value in each.items():
        ratio = value / each["searchlight"]
        print(f"{name}: {1e3 * value:.2f} ms a sphere, {ratio:.1f} times searchlight's")
    floor, total = time_group()
    print(f"group_profile: {total:.2f} s, {total / floor:.1f} times the inner products")


def flagged(features: pd.DataFrame, subjects: list, **params: object) -> str:
    """The share of layers, each a study by itself, whose first feature has p < 0.05."""
    table = analysis.group_profile(features, subjects, random_state=0, **params)
    own = table[table["feature"] == features.columns[0]]
    shares = (own.filter(["pvalue", "pvalue_items"]) < 0.05).mean()
    return " and ".join(f"{k} {v:.1%}" for k, v in shares.items()) + f" of {len(own)}"


def weights() -> None:
    """The weight test in 12 subjects, without an effect and with a weak one."""
    rng = np.random.default_rng(0)
    for n in (4, 5, 8):
        features = pd.DataFrame({"f": np.arange(n) < 2})
        noise = rng.normal(size=(12, n, N_STUDIES, 30))
        shift = 0.4 * rng.normal(size=(12, 1, N_STUDIES, 30))
        signal = noise + shift * features.to_numpy()[..., None]
        null, power = (
            flagged(features, y, statistic="weight") for y in (noise, signal)
        )
        print(f"{n} conditions: {null} without an effect, {power} with one")


def noisier() -> None:
    """One of 8 conditions has 50% more noise, and is one of the 2 with a feature."""
    rng = np.random.default_rng(0)
    features = pd.DataFrame({"f": np.arange(8) < 2})
    scale = np.where(CONDITIONS[:48] == 0, 1.5, 1)[:, None, None]
    trials = rng.normal(size=(12, 48, N_STUDIES, 30)) * scale
    means = trials.reshape(12, 6, 8, N_STUDIES, 30).mean(axis=1)
    crossed = [crossnobis(y, CONDITIONS[:48], RUNS[:48]) for y in trials]
    for name, subjects, effects in [
        ("plain distances", means, False),
        ("crossnobis", crossed, False),
        ("stimulus effects", means, True),
    ]:
        model = MLEMRegressor(stimulus_effects=effects)
        print(name, flagged(features, subjects, statistic="weight", estimator=model))


def repeats() -> None:
    """Each of 8 conditions has a response of its own, whatever its feature is."""
    rng, shown, runs = np.random.default_rng(0), CONDITIONS[:48], RUNS[:48]
    own = 0.5 * rng.normal(size=(12, 8, N_STUDIES, 30))
    y = own[:, shown] + rng.normal(size=(12, 48, N_STUDIES, 30))
    trials = pd.DataFrame({"f": shown < 4, "condition": shown.astype(str)})
    params = {"statistic": "weight", "groups": runs}
    print("trials", flagged(trials[["f"]], y, **params))
    print("with items", flagged(trials[["f"]], y, items=shown, **params))
    print("with the condition as a feature", flagged(trials, y, **params))
    crossed = [crossnobis(subject, shown, runs) for subject in y]
    print("crossnobis", flagged(trials[["f"]][:8], crossed, statistic="weight"))


def importances() -> None:
    """The importance test of a feature without effect, beside one with an effect."""
    rng = np.random.default_rng(0)
    for n, cv in (12, "pooled"), (21, 5), (21, "pooled"), (60, 5):
        rows = np.arange(n)
        features = pd.DataFrame({"f": rows % 3 == 0, "g": rows % 2 == 0})
        y = rng.normal(size=(12, n, N_STUDIES, 30))
        y[:, features["g"]] += 0.5 * rng.normal(size=(12, 1, N_STUDIES, 30))
        print(f"{n} stimuli, cv={cv!r}: {flagged(features, y, cv=cv)}")


def groups() -> None:
    """Any false positive in 10 subjects' smooth noise, at 12 times for 2 features."""
    rng, n_studies, found = np.random.default_rng(0), N_STUDIES // 2, []
    features = pd.DataFrame({"f": np.arange(40) < 20, "g": np.arange(40) % 2 == 0})
    for study in range(n_studies):
        y = ndimage.gaussian_filter(rng.normal(size=(10, 40, 12, 20)), (0, 0, 1.5, 1))
        for statistic in ("importance", "weight"):
            params = {"adjacency": "line", "random_state": study}
            table = analysis.group_profile(features, y, statistic=statistic, **params)
            found.append((table.filter(like="pvalue") < 0.05).any().rename(statistic))
    print(f"{n_studies} studies\n", pd.DataFrame(found).groupby(level=0).mean())


def spheres() -> None:
    """Any false positive among 4 features in 216 spheres of smooth noise."""
    rng, n_studies, found = np.random.default_rng(0), N_STUDIES, []
    neighbors, voxels = make_spheres((6, 6, 6), 0), np.argwhere(np.ones((6, 6, 6)))
    faces = abs(voxels[:, None] - voxels).sum(axis=2) == 1
    for study in range(n_studies):
        noise = rng.normal(size=(96, 6, 6, 6)) + rng.normal(size=(12, 6, 6, 6))[RUNS]
        y = ndimage.gaussian_filter(noise, (0, 1, 1, 1)).reshape(96, -1)
        params = {"groups": RUNS, "adjacency": faces, "random_state": study}
        table = analysis.searchlight(TRIALS, y, neighbors, **params)
        tests = table.filter(like="pvalue") < 0.05
        found.append([tests["pvalue"].mean(), *tests.iloc[:, 1:].any()])
    print(f"{n_studies} studies\n", pd.DataFrame(found, columns=tests.columns).mean())


def tracking() -> None:
    """In 10 subjects, a feature that only tracks another, or marks a noisier level."""
    rng, levels = np.random.default_rng(0), np.arange(90) % 3
    x, distant = np.exp(rng.normal(size=90)), levels == 2
    cases = {
        "a distant level": (
            distant ^ (rng.random(90) < 0.1),
            levels.astype(str),
            2 * distant,
            1,
        ),
        "a logarithm": (np.log(x) + 0.4 * rng.normal(size=90), x, np.log(x), 1),
        "20% more noise": (distant, x, 0 * x, 1 + 0.2 * distant[:, None, None]),
    }
    for name, (f, g, shift, noise) in cases.items():
        for effect, n in (0, N_STUDIES), (0.3, N_POWER):
            y = noise * rng.normal(size=(10, 90, n, 10))
            for values in shift, effect * f:
                y += values[:, None, None] * rng.normal(size=(10, 1, n, 10))
            features = pd.DataFrame({"f": f, "g": g})
            print(f"{name}, effect {effect}:", flagged(features, y, statistic="weight"))


def items() -> None:
    """20 subjects share the geometry of 24 items, half of which have a label."""
    rng, shown = np.random.default_rng(0), np.arange(24)
    features = pd.DataFrame({"f": shown < 12})
    for effect, n in (0, N_STUDIES), (1.5, N_POWER):
        geometry = rng.normal(size=(n, 24, 5))
        geometry[:, :12, 0] += effect
        y = geometry @ rng.normal(size=(20, n, 5, 20)) + 2 * rng.normal(
            size=(20, n, 24, 20)
        )
        params = {"items": shown, "axis": 0, "statistic": "weight"}
        print(f"effect {effect}:", flagged(features, list(y), **params))


def contrasts() -> None:
    """16 subjects against 8 or 16 who are 30% noisier, with or without less signal."""
    rng, features = np.random.default_rng(0), pd.DataFrame({"f": np.arange(40) < 20})

    def each(noise: float, effect: float, n: int) -> pd.DataFrame:
        y = noise * rng.normal(size=(16, 40, n, 20))
        y[:, :20] += effect * rng.normal(size=(16, 1, n, 20))
        params = {"statistic": "weight", "return_subjects": True}
        return analysis.group_profile(features, y, **params)[1]

    first = each(1, 0.6, N_STUDIES)
    for effect, n in (0.6, N_STUDIES), (0.45, N_POWER):
        a, b = first[first["layer"] < n], each(1.3, effect, n)
        for size in 16, 8:
            params = {"paired": False, "n_permutations": 999}
            table = analysis.group_contrast(a, b[b["subject"] < size], **params)
            share = (table["pvalue"] < 0.05).mean()
            print(f"{size} noisier, effect {effect} for 0.6: {share:.1%} of {n}")


def searchlights() -> None:
    """Any significant sphere among 12, in the smooth noise of 8 subjects.

    The studies are separate blocks of one volume, and each is corrected by itself.
    """
    rng, features = np.random.default_rng(0), TRIALS[["large"]][:32]
    for effect, n in (0, N_STUDIES), (0.25, N_POWER):
        inside = np.broadcast_to(
            (np.arange(4 * n) % 4 < 3)[:, None, None], (4 * n, 2, 2)
        )
        y = ndimage.gaussian_filter(
            rng.normal(size=(8, n, 4, 2, 2, 32)), 0.6, axes=(2, 3, 4)
        )
        y[:, :, 1] += (
            effect * rng.normal(size=(8, n, 2, 2, 1)) * features["large"].to_numpy()
        )
        mask, *images = (
            nibabel.Nifti1Image(own, np.eye(4))
            for own in (1.0 * inside, *y.reshape(8, -1, 2, 2, 32))
        )
        params = {"statistic": "weight", "return_subjects": True, "random_state": 0}
        result = volume_searchlight(
            features, dict(enumerate(images)), mask, 1, **params
        )
        z = result.each["z"].to_numpy().reshape(8, n, 12, 1).swapaxes(0, 1)
        lowest = [across_subjects(own, 999, rng, False).corrected().min() for own in z]
        alone = (result.table["pvalue"] < 0.05).mean()
        share = np.mean(np.less(lowest, 0.05))
        print(
            f"effect {effect}: {share:.1%} of {n}; {alone:.1%} of spheres uncorrected"
        )


if __name__ == "__main__":
    parts = speed, weights, noisier, repeats, importances, groups, spheres
    parts += tracking, items, contrasts, searchlights
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=by_name)
    warnings.simplefilter("ignore", UserWarning)  # small folds and confounds are meant
    for name in parser.parse_args().parts:
        by_name[name]()
