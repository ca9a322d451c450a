"""The studies that benchmarks/calibration.py draws. The last feature is the tested one.

Each function takes a random generator, a number of stimuli and a number of units.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from sklearn.utils import Bunch

from sklearn_mlem import (
    DistanceMatrix,
    HFActivationExtractor,
    MLEMRegressor,
    datasets,
    neuro,
)

Draw = Callable[[np.random.Generator, int, int], Bunch]


def study(features: dict | pd.DataFrame, y: object, **options: object) -> Bunch:
    defaults = {"estimator": None, "groups": None, "items": None}
    return Bunch(X=pd.DataFrame(features), y=y, **defaults | options)


def share(rng, n: int, fraction: float) -> np.ndarray:
    """True for this fraction of n stimuli, and for two at least."""
    return rng.permutation(n) < max(2, round(fraction * n))


def noise(rng, n: int, d: int) -> np.ndarray:
    return rng.standard_normal((n, d), dtype=np.float32)


def effect(rng, values: np.ndarray, d: int, size: float = 1.0) -> np.ndarray:
    """A shift of about `size` in each unit, for each 1 of the `values`."""
    return np.outer(values, size * rng.choice([-1, 1], d)).astype(np.float32)


def beside_a_real_feature(
    rng, n: int, d: int, null: np.ndarray, y: np.ndarray
) -> Bunch:
    real = share(rng, n, 0.5)
    return study({"real": real, "null": null}, y + effect(rng, real, d))


# Simulated responses.


def balanced(rng, n, d):
    return beside_a_real_feature(rng, n, d, share(rng, n, 0.5), noise(rng, n, d))


def rare(rng, n, d):
    return beside_a_real_feature(rng, n, d, share(rng, n, 0.05), noise(rng, n, d))


def skewed(rng, n, d):
    return beside_a_real_feature(rng, n, d, rng.lognormal(size=n), noise(rng, n, d))


def noisier(rng, n, d, spread=1.1):
    level = share(rng, n, 0.2)
    y = noise(rng, n, d) * np.where(level, spread, 1)[:, None]
    return beside_a_real_feature(rng, n, d, level, y)


def outlying_level(rng, n, d):
    """For nine stimuli in ten, it marks the one level of four that lies far off."""
    real = rng.permutation(n) % 4
    y = noise(rng, n, d) + effect(rng, real == 0, d, 2)
    null = (real == 0) ^ share(rng, n, 0.1)
    return study({"real": pd.Categorical(real), "null": null}, y)


def logarithm(rng, n, d):
    """It is a noisy copy of the logarithm, which is what the responses follow."""
    log = rng.normal(size=n)
    y = noise(rng, n, d) + effect(rng, log, d)
    return study({"real": np.exp(log), "null": log + rng.normal(size=n) / 2}, y)


def grouped(rng, n, d, varies="inside", n_groups=20):
    """Groups of unequal size, whose own effect is as large as the noise."""
    groups = np.sort(
        np.append(np.arange(n_groups), rng.integers(n_groups, size=n - n_groups))
    )
    null = share(rng, n, 0.5)
    if varies != "inside":
        mixed = groups < (n_groups // 4 if varies == "few" else 0)
        null = np.where(mixed, null, share(rng, n_groups, 0.5)[groups])
    y = noise(rng, n, d) + noise(rng, n_groups, d)[groups]
    data = beside_a_real_feature(rng, n, d, null, y)
    data.groups = groups
    return data


def with_model(draw: Draw, rng, n, d, **params):
    data = draw(rng, n, d)
    data.estimator = MLEMRegressor(**params)
    return data


def centred(draw: Draw, rng, n, d):
    """Without a mean response, no level's noise can change its mean direction."""
    data = draw(rng, n, d)
    data.y = data.y - data.y.mean(axis=0)
    return data


def masked(rng, n, d):
    data = noisier(rng, n, d)
    distances = np.sqrt(pdist(data.y, "sqeuclidean"))
    data.y = DistanceMatrix(
        np.where(rng.random(len(distances)) < 0.2, np.nan, distances)
    )
    return data


def feature_distances(rng, n, d):
    """The null feature is a set of distances between ten words, one of them noisier."""
    words = rng.permutation(n) % 10
    y = noise(rng, n, d) * np.where(words == 0, 1.1, 1)[:, None]
    data = beside_a_real_feature(rng, n, d, words, y)
    matrix = DistanceMatrix(pdist(rng.normal(size=(10, 3))))
    data.estimator = MLEMRegressor(feature_distances={"null": matrix})
    return data


def determined(rng, n, d):
    """It joins two of a real feature's four levels, which are equally far apart."""
    real = rng.permutation(n) % 4
    y = noise(rng, n, d) * np.where(real == 0, 1.1, 1)[:, None]
    y[:, :4] += np.eye(4)[real] * d**0.5 / 2
    return study({"real": pd.Categorical(real), "null": real < 2}, y)


def crossnobis(rng, n, d):
    """Distances between conditions that differ at random, from four runs."""
    data = noisier(rng, n, d)
    trials = np.tile(data.y, (4, 1)) + noise(rng, 4 * n, d)
    data.y = neuro.crossnobis(trials, np.tile(np.arange(n), 4), np.arange(4 * n) // n)
    return data


def many_levels(rng, n, d, tested=False):
    """A feature with a level for every three stimuli: the real one, or the null one."""
    words = rng.permutation(n) // 3
    if tested:
        return beside_a_real_feature(rng, n, d, pd.Categorical(words), noise(rng, n, d))
    y = noise(rng, n, d) + noise(rng, n, d)[words]
    return study({"real": pd.Categorical(words), "null": share(rng, n, 0.2)}, y)


def one_masked(draw: Draw, rng, n, d):
    data = draw(rng, n, d)
    distances = np.sqrt(pdist(data.y, "sqeuclidean"))
    distances[rng.integers(len(distances))] = np.nan
    data.y = DistanceMatrix(distances)
    return data


def few_masked(rng, n, d):
    data = outlying_level(rng, n, d)
    distances = np.sqrt(pdist(data.y, "sqeuclidean"))
    distances[rng.random(len(distances)) < 0.02] = np.nan
    data.y = DistanceMatrix(distances)
    return data


def product(rng, n, d):
    """For nine stimuli in ten, it is the exclusive-or of two others, which is real."""
    a, b = share(rng, n, 0.5), share(rng, n, 0.5)
    y = noise(rng, n, d) + effect(rng, a ^ b, d)
    return study({"a": a, "b": b, "null": a ^ b ^ share(rng, n, 0.1)}, y)


def integer_levels(rng, n, d):
    """It tracks half of the levels of a real feature, which are written as numbers."""
    n_levels = min(20, n // 5)
    real = rng.permutation(n) % n_levels
    null = share(rng, n_levels, 0.5)[real] ^ share(rng, n, 0.1)
    y = noise(rng, n, d) + noise(rng, n_levels, d)[real]
    return study({"real": real, "null": null}, y)


def counts(rng, n, d):
    """It marks one stimulus in twenty, and the units are quiet neurons."""
    y = rng.poisson(0.05, (n, d))
    y[rng.integers(n), 0] += not y[:, 0].any()
    return study({"null": share(rng, n, 0.05)}, y)


def copies(rng, n, d):
    """A fifth of the rows repeat others, in both the features and the responses."""
    n_own = n - n // 5
    data, rows = balanced(rng, n_own, d), np.arange(n) % n_own
    return study(data.X.iloc[rows].reset_index(drop=True), data.y[rows])


def crossed(rng, n, d, scored="sentence"):
    """Forty sentences by thirty words, whatever n is, with a score of either."""
    sentences, words = np.divmod(np.arange(1200), 30)
    y = noise(rng, 1200, d) + noise(rng, 40, d)[sentences] + noise(rng, 30, d)[words]
    null = rng.normal(size=40)[sentences if scored == "sentence" else words]
    return study({"null": null}, y, groups=sentences, items=words)


def random_split(rng, n, d):
    """It joins half of a real feature's twenty levels."""
    real = rng.permutation(n) % 20
    y = noise(rng, n, d) + noise(rng, 20, d)[real]
    return study({"real": pd.Categorical(real), "null": share(rng, 20, 0.5)[real]}, y)


def quiet(rng, n, d):
    """It marks one stimulus in twenty, and those have a third of the noise."""
    level = share(rng, n, 0.05)
    y = noise(rng, n, d) * np.where(level, 1 / 3, 1)[:, None]
    return beside_a_real_feature(rng, n, d, level, y)


def continuous(rng, n, d):
    return beside_a_real_feature(rng, n, d, rng.normal(size=n), noise(rng, n, d))


def u_shaped(rng, n, d):
    data = continuous(rng, n, d)
    data.y = data.y + effect(rng, data.X["null"] ** 2, d, 0.2)
    return data


def inside_items(rng, n, d):
    """It varies inside twenty items, which differ ten times as much as the noise."""
    data, words = balanced(rng, n, d), rng.permutation(n) % 20
    data.y, data["items"] = data.y + 10 * noise(rng, 20, d)[words], words
    return data


def planted(draw: Draw, size: float, rng, n, d):
    """The study of `draw`, in which the last feature does shift the responses."""
    data = draw(rng, n, d)
    data.y = data.y + effect(rng, data.X["null"], d, size)
    return data


SIMULATED = {
    "balanced": balanced,
    "rare": rare,
    "skewed": skewed,
    "10% more noise": noisier,
    "50% more noise": partial(noisier, spread=1.5),
    "outlying level": outlying_level,
    "logarithm": logarithm,
    "inside groups": grouped,
    "between groups": partial(grouped, varies="between"),
    "inside few groups": partial(grouped, varies="few"),
}
TRACKING = {
    "product": product,
    "integer levels": integer_levels,
    "counts": counts,
    "quiet": quiet,
    "random split": random_split,
}
ROUTES = {
    "cosine": partial(with_model, noisier, metric="cosine"),
    "cosine, even noise": partial(
        with_model, partial(noisier, spread=1), metric="cosine"
    ),
    "cosine, centred": partial(with_model, partial(centred, noisier), metric="cosine"),
    "cityblock": partial(with_model, noisier, metric="cityblock"),
    "crossnobis": crossnobis,
    "many levels beside it": many_levels,
    "many levels": partial(many_levels, tested=True),
    "masked": masked,
    "feature_distances": feature_distances,
    "interactions": partial(with_model, noisier, interactions=True),
    "determined": determined,
    "one masked, outlying": partial(one_masked, outlying_level),
    "one masked, logarithm": partial(one_masked, logarithm),
    "few masked, outlying": few_masked,
}
# These have 200 stimuli, or their own number, and this many units.
SINGLE = {
    "copies": (copies, 768),
    "crossed, score of the sentence": (crossed, 20),
    "crossed, score of the word": (partial(crossed, scored="word"), 20),
}
# A study with 200 stimuli and 50 units, and the shift that the feature then adds.
POWER = {
    "balanced": (balanced, 0.110),
    "rare": (rare, 0.294),
    "inside groups": (grouped, 0.153),
    "between groups": (SIMULATED["between groups"], 0.338),
    "quiet": (quiet, 0.1),
    "line": (continuous, 0.055),
    "U": (u_shaped, 0),
    "inside items": (inside_items, 0.153),
}


# BERT's responses, with a feature that is drawn at random.


@cache
def bert(name: str, path: str | None) -> Bunch:
    """The stimuli, one layer's responses, and the word that each stimulus uses."""
    if name == "treebank":
        data = datasets.read_conllu(path, punctuation=False)
        texts, layer, words = data.stimuli, 2, data.words["Number"]
    elif name == "authors":
        data = datasets.read_stimuli(path)
        data.features = data.features.astype("category")
        texts, layer = data.sentences, 8
        words = np.array([text.split()[-2] for text in texts])  # the subject
    else:
        data = datasets.make_short_sentences()
        texts, layer, words = data.sentences, 8, None
    y = HFActivationExtractor(layer=layer, cache=True).transform(texts)
    return Bunch(X=data.features, y=y, words=words, groups=data.get("groups"))


def sample(data: Bunch, rng, rows: np.ndarray, d: int) -> Bunch:
    units = rng.permutation(data.y.shape[1])[:d]
    return study(data.X.iloc[rows].reset_index(drop=True), data.y[np.ix_(rows, units)])


def shuffled(source, feature, within, rng, n, d):
    """A real feature is replaced by its values, shuffled within those of another."""
    data = bert(*source)
    rows = rng.permutation(np.flatnonzero(data.X[feature].notna()))[:n]
    drawn = sample(data, rng, rows, d)
    values = drawn.X.pop(feature).to_numpy(object)
    for rows in drawn.X.groupby(within, observed=True).indices.values():
        values[rows] = rng.permutation(values[rows])
    drawn.X["null"] = values
    return drawn


def random_label(source, rng, n, d):
    """Each word gets one of two labels, which is tested by items."""
    data = bert(*source)
    drawn = sample(data, rng, rows := rng.permutation(len(data.y))[:n], d)
    words, drawn["items"] = np.unique(data.words[rows], return_inverse=True)
    drawn.X["null"] = share(rng, len(words), 0.5)[drawn["items"]]
    return drawn


def real_designs(stimuli: str | None, treebank: str | None) -> dict[str, Draw]:
    """The designs on BERT. Two need outside files."""
    gender = ("built-in", None), "subject_gender", "subject_type"
    designs = {"gender within type": partial(shuffled, *gender)}
    if stimuli:
        designs["label of the subject"] = partial(random_label, ("authors", stimuli))
    if treebank:
        number = ("treebank", treebank), "Number", "part_of_speech"
        designs["number within part of speech"] = partial(shuffled, *number)
        designs["label of the lemma"] = partial(random_label, ("treebank", treebank))
    return designs
