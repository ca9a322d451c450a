"""What the releases were asked to store, and what is asked of it today.

`make_fixtures.py` runs these with a release, so they use public names only. Models are
named from inside the fixtures' folder.
"""

import argparse
import inspect
import json
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import nibabel
import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    HFActivationExtractor,
    HFAudioExtractor,
    HFImageExtractor,
    MLEMRegressor,
    MLEMRegressorCV,
    PairwiseFeatureTransformer,
    analysis,
    metrics,
    neuro,
)
from sklearn_mlem.behavior import NGramScorer, SentenceScorer
from sklearn_mlem.cli import main

FIXTURES = Path(__file__).absolute().parent / "fixtures"

# The inputs are stored, because NumPy does not promise its random streams.
X = pd.read_csv(FIXTURES / "stimuli.csv")
LAYERS = np.load(FIXTURES / "responses.npy")  # (60 stimuli, 2 layers, 6 units)
SUBJECTS = list(np.load(FIXTURES / "subjects.npy").astype(float))
Y = LAYERS[:, 1]
GROUPS = np.arange(60) // 5
ITEMS = (X["animal"] + (np.arange(60) % 5).astype(str)).to_numpy()
TRAIN, TEST = np.flatnonzero(np.arange(60) % 6), np.arange(0, 60, 6)
FOLDS = KFold(3, shuffle=True, random_state=0)

DISTANCES = DistanceMatrix(pdist(Y), [f"s{i}" for i in range(60)])
SQUARE = squareform(pdist(Y))
MASKED = DistanceMatrix(np.where(abs(GROUPS[:, None] - GROUPS) == 1, np.nan, SQUARE))
SQUARED = DistanceMatrix(pdist(Y) ** 2 - 10, squared=True)
ANIMALS = {"animal": DistanceMatrix([1.0, 3.0, 2.5], ["cat", "dog", "owl"])}

TEXTS = [
    f"the {adjective} {noun} {verb} ."
    for verb in ("sings", "sing", "left")
    for noun in ("dog", "dogs", "cat", "cats")
    for adjective in ("old", "small", "red", "tall", "sad")
]
# Whole numbers, which are the same on every machine, since the cache goes by content.
IMAGES = [
    (np.arange(960) * k % 251).astype("u1").reshape(16, 20, 3) for k in range(1, 7)
]
SOUNDS = [
    ((np.arange(4000) * k % 101 - 50).astype("f4") / 64, 16_000) for k in range(1, 7)
]


# Pickles. A name means the same inputs in both releases.


def importance(estimator=None, **options):
    options = {"cv": 3, "random_state": 0} | options
    return ConditionalPermutationImportance(estimator, **options)


def estimators():
    """Each estimator that is pickled, with the options that change what it stores."""
    effects = {"stimulus_effects": True}
    search = GridSearchCV(MLEMRegressor(), {"alpha": [0.1, 1e3]}, cv=FOLDS)
    levels = PairwiseFeatureTransformer(missing="level")
    return {
        "squared": MLEMRegressor(),
        "linear": MLEMRegressor(target="linear"),
        "rank": MLEMRegressor(target="rank"),
        "minmax": MLEMRegressor(target="minmax"),
        "one_unit": MLEMRegressor(0.5, fit_intercept=False),
        "cosine": MLEMRegressor(metric="cosine", target="linear"),
        "mahalanobis": MLEMRegressor(metric="mahalanobis"),
        "transformer": MLEMRegressor(response_transformer=PCA(3)),
        "feature_distances": MLEMRegressor(feature_distances=ANIMALS),
        "distances": MLEMRegressor(),
        "masked": MLEMRegressor(),
        "squares": MLEMRegressor(),
        "interactions": MLEMRegressor(interactions=True),
        "groups": MLEMRegressor(),
        "effects": MLEMRegressor(**effects),
        "effects_groups": MLEMRegressor(**effects),
        "pipeline": make_pipeline(levels, MLEMRegressor()),
        "sentences": MLEMRegressor(
            response_transformer=HFActivationExtractor("bert", layer=1)
        ),
        "cv": MLEMRegressorCV(random_state=0),
        "cv_groups": MLEMRegressorCV([0.1, 1e3], cv=3, random_state=0, **effects),
        "importance": importance(),
        "importance_search": importance(search),
        "importance_jackknife": importance(MLEMRegressor(), test="jackknife"),
        "importance_items": importance(MLEMRegressor()),
        "importance_groups": importance(MLEMRegressor(**effects), cv="pooled"),
        "importance_marginal": importance(
            conditional=False, feature_groups={"verb": ["number", "tense"]}
        ),
        "importance_sampled": importance(n_permutations=2, imputer=Ridge()),
        "pairwise": PairwiseFeatureTransformer(),
        "pairwise_levels": PairwiseFeatureTransformer(
            categorical_features=["number", "animal", "tense"], missing="level"
        ),
        "noise": neuro.NoiseNormalizer(),
        "extractor": HFActivationExtractor("bert", layer=1, pooling="mean"),
        "extractor_neurons": HFActivationExtractor("bert", layer=1, site="neurons"),
        "extractor_head": HFActivationExtractor("bert", layer=1, site="heads", head=1),
        "extractor_decoder": HFActivationExtractor("gpt2", pooling="mean"),
        "extractor_start": HFActivationExtractor("gpt2", prepend_bos=True),
        "images": HFImageExtractor("vit", layer=1),
        "sounds": HFAudioExtractor("wav2vec2", layer=1),
        "sentence_scorer": SentenceScorer("bert"),
        "causal_scorer": SentenceScorer("gpt2", start_token="."),
        "ngram": NGramScorer(2),
    }


RESPONSES = {
    "one_unit": Y[:, 0],
    "distances": DISTANCES,
    "masked": MASKED,
    "squares": SQUARED,
    "sentences": np.array(TEXTS),
}


def stimuli_of(estimator):
    """What it takes in place of features, if anything."""
    return {
        HFActivationExtractor: TEXTS,
        SentenceScorer: TEXTS,
        NGramScorer: TEXTS,
        HFImageExtractor: IMAGES,
        HFAudioExtractor: SOUNDS,
        neuro.NoiseNormalizer: Y,
    }.get(type(estimator))


def fit(name, estimator):
    if (stimuli := stimuli_of(estimator)) is not None:
        return estimator.fit(stimuli[::2])
    given = {"groups": GROUPS, "items": ITEMS}
    given = {key: value[TRAIN] for key, value in given.items() if name.endswith(key)}
    return estimator.fit(X.iloc[TRAIN], RESPONSES.get(name, Y)[TRAIN], **given)


def answers(name, estimator):
    """All that a fitted estimator says, of itself and of new stimuli."""
    names = (k for k in dir(estimator) if k[0] != "_" and k[-1] == "_")
    found = {k: getattr(estimator, k, None) for k in names}
    found = {k: v for k, v in found.items() if isinstance(v, float | int | np.ndarray)}
    if (stimuli := stimuli_of(estimator)) is not None:
        inputs = stimuli[1:6:2]
        methods = ["transform", "transform_layers", "score_samples", "word_surprisals"]
    else:
        inputs, y = X.iloc[TEST], RESPONSES.get(name, Y)[TEST]
        methods = ["predict_distances", "predict", "transform", "transform_pairs"]
        if hasattr(estimator, "score"):
            found["score"] = estimator.score(inputs, y)
            found["weighted"] = estimator.score(inputs, y, sample_weight=1 + TEST % 4)
            found["spearman"] = metrics.spearman_scorer(estimator, inputs, y)
        if name.endswith("groups"):
            found["grouped"] = estimator.score(inputs, y, groups=TEST // 12)
    for method in methods:
        if hasattr(estimator, method):
            found[method] = getattr(estimator, method)(inputs)
    if hasattr(estimator, "summary"):
        found["summary"] = estimator.summary()
    return found


def matrices():
    return {
        "labelled": DISTANCES[TEST],
        "masked": MASKED[:12],
        "squared": SQUARED[:12],
    }


# The cache. Each case has entries of its own, and names what a default might change.


def text(model, pooling, stimuli=TEXTS[:3], **options):
    options = {"model": model, "pooling": pooling, "prepend_bos": False} | options
    return HFActivationExtractor, options, stimuli


CACHED = {
    "folder": text("bert", "cls"),
    "mean": text("bert", "mean"),
    "words": text("bert", "mean", [(sentence, "dog") for sentence in TEXTS[:3]]),
    "untrained": text("bert", "cls", untrained=True),
    "hub": text("sentence-transformers/all-MiniLM-L12-v2", "cls", TEXTS[:1]),
    **{
        site: text("bert", "cls", TEXTS[:1], site=site)
        for site in ("attention", "mlp", "neurons", "heads")
    },
    "bfloat16": text("bert", "cls", TEXTS[:1], dtype="bfloat16"),
    "decoder": text("gpt2", "last", TEXTS[:1]),
    "decoder_start": text("gpt2", "mean", TEXTS[:1], prepend_bos=True),
    **{
        f"{model}_{pooling}": (
            HFImageExtractor,
            {"model": model, "pooling": pooling},
            IMAGES[:2],
        )
        for model, pooling in [
            ("vit", "cls"),
            ("vit", "mean"),
            ("vit", "flatten"),
            ("resnet", "mean"),
        ]
    },
    "wav2vec2": (HFAudioExtractor, {"model": "wav2vec2"}, SOUNDS[:2]),
    "segment": (HFAudioExtractor, {"model": "wav2vec2"}, [(*SOUNDS[2], 0.05, 0.15)]),
    "whisper": (HFAudioExtractor, {"model": "whisper"}, SOUNDS[:2]),
}


def activations(name, cache):
    """The first units of every layer."""
    extractor, options, stimuli = CACHED[name]
    layers = extractor(**options, device="cpu", cache=cache).transform_layers(stimuli)
    if isinstance(layers, np.ndarray):
        return layers[..., :8]
    return {label: layer[:, :8] for label, layer in layers.items()}


# The results of the commands.

COMMANDS = {
    "profile": "stimuli.csv --responses responses.npy --cv 3",
    "study": "stimuli.csv --responses responses.npy --cv 3",
    "compare": "stimuli.csv --responses responses.npy --responses other.npy --cv 3",
    "searchlight": "stimuli.csv --responses betas.nii.gz --mask mask.nii.gz --radius 2 "
    "--adjacency faces --features number animal --cv 3",
}


def write_recordings(folder):
    """The files that `COMMANDS` read."""
    X.to_csv(folder / "stimuli.csv", index=False)
    np.save(folder / "responses.npy", LAYERS)
    np.save(folder / "other.npy", SUBJECTS[0][:, ::-1])
    volumes = LAYERS.reshape(60, 2, 3, 2).transpose(1, 2, 3, 0)
    mask = (np.arange(12) > 0).astype("u1").reshape(2, 3, 2)
    for name, data in (("betas", volumes), ("mask", mask)):
        image = nibabel.Nifti1Image(data, np.diag([2.0, 2.0, 2.0, 1.0]))
        image.to_filename(folder / f"{name}.nii.gz")


def run(command, *flags):
    return main([command, *COMMANDS[command].split(), "--out", "results", *flags])


# Numbers that are computed anew. Each call names its settings, and keeps the columns
# that they define: one split has no folds to combine, and a marginal importance has no
# conditional model.

SPLIT = {"cv": [(np.arange(30), np.arange(30, 60))]}


def mlem(**options):
    return MLEMRegressor(**{"alpha": 1.0, "stimulus_effects": False} | options)


def table(function, inputs, columns, **options):
    options = {"estimator": mlem()} | options
    return lambda: function(*inputs, **options)[columns.split()]


def marginal(function, inputs, columns, **options):
    return table(function, inputs, columns, conditional=False, **SPLIT | options)


def profile(responses=LAYERS, **options):
    columns = "layer feature importance weight score"
    return marginal(analysis.layer_profile, (X, responses), columns, **options)


SPHERES = np.eye(6, dtype=int) + np.eye(6, k=1, dtype=int)
TABLES = {
    "profile": profile(labels=["early", "late"]),
    "profile_groups": profile(groups=GROUPS),
    "profile_feature_groups": profile(feature_groups={"verb": ["number", "tense"]}),
    "profile_distances": profile({"full": DISTANCES, "masked": MASKED}),
    "profile_effects": profile(estimator=mlem(stimulus_effects=True)),
    "profile_rank": profile(estimator=mlem(target="rank")),
    "profile_cosine": profile(estimator=mlem(metric="cosine", target="linear")),
    "profile_cityblock": profile(estimator=mlem(metric="cityblock")),
    "profile_feature_distances": profile(estimator=mlem(feature_distances=ANIMALS)),
    "searchlight": marginal(
        analysis.searchlight, (X, Y, SPHERES), "layer feature importance weight score"
    ),
    "intervals": marginal(
        analysis.importance_intervals, (X, LAYERS), "layer feature importance"
    ),
    "contrast": marginal(
        analysis.contrast_profile,
        (X, LAYERS, SUBJECTS[0]),
        "layer feature importance_a importance_b difference",
    ),
    "subjects": marginal(
        analysis.group_profile, (X, SUBJECTS), "layer feature importance score"
    ),
    "units": marginal(
        analysis.unit_profile, (X, LAYERS), "layer unit score number animal length"
    ),
    "ceiling": table(analysis.noise_ceiling, [SUBJECTS], "layer lower upper", **SPLIT),
    "rsa": table(
        analysis.rsa_profile, (X, LAYERS), "layer feature correlation", **SPLIT
    ),
    "similarity": table(
        analysis.layer_similarity, (LAYERS, SUBJECTS[0]), "layer_a layer_b similarity"
    ),
    "correlations": table(analysis.feature_correlations, [X], "number animal length"),
    "crossnobis": lambda: neuro.crossnobis(Y, np.arange(60) % 5, GROUPS),
    "windows": lambda: dict(neuro.windows(LAYERS[:3], 4, step=2, average=True)),
}


# The names that the manual shows.


def public(path):
    """The object at a path such as "plot:ProfileDisplay.plot"."""
    module, _, names = path.partition(":")
    found = import_module(f"sklearn_mlem.{module}".rstrip("."))
    for name in names.split("."):
        found = getattr(found, name)
    return found


def signature(function):
    """The parameters that can be given by position, by name, and that must be given."""
    found = inspect.signature(function).parameters.values()
    named = [p for p in found if "VAR" not in p.kind.name]
    return {
        "positional": [p.name for p in named if p.kind != p.KEYWORD_ONLY],
        "keyword": [p.name for p in named if p.kind == p.KEYWORD_ONLY],
        "required": [p.name for p in named if p.default is p.empty],
    }


def flags():
    """Each command's options, from the parser with which `main` reads them."""
    with (
        patch.object(
            argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
        ) as parse,
        suppress(SystemExit),
    ):
        main([])
    parser = parse.call_args.args[0]
    (commands,) = (a.choices for a in parser._actions if a.dest == "command")
    return {
        name: {
            flag: action.choices and list(action.choices)
            for action in command._actions
            for flag in action.option_strings
        }
        for name, command in commands.items()
    }


# Results as JSON.


def plain(value):
    """A result as what JSON can hold. A table is a dict of its columns."""
    if isinstance(value, BaseEstimator):
        return {"class": type(value).__name__} | plain(value.get_params(deep=False))
    if isinstance(value, DistanceMatrix):
        return plain(value.to_frame())
    if isinstance(value, pd.DataFrame):
        return {"(index)": plain(list(value.index))} | plain(value.to_dict("list"))
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def recorded(release, name):
    """What the release gave."""
    return json.loads((FIXTURES / release / f"{name}.json").read_text("utf-8"))


def assert_kept(actual, expected, tolerance=1e-10, where="result"):
    """All that was there is there still. Columns and keys may be added, anywhere."""
    if isinstance(expected, dict):
        for key, item in expected.items():
            assert key in actual, f"{where} has lost {key!r}"
            assert_kept(actual[key], item, tolerance, f"{where}[{key!r}]")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), f"{where} has another length"
        for i, pair in enumerate(zip(actual, expected, strict=True)):
            assert_kept(*pair, tolerance, f"{where}[{i}]")
    else:
        if isinstance(expected, float):
            same = np.isclose(actual, expected, tolerance, tolerance, equal_nan=True)
        else:
            same = actual == expected
        assert same, f"{where} is {actual!r}, and was {expected!r}"
