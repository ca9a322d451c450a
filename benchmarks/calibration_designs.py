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
