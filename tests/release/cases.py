"""What was asked of release 0.1.0, and is asked again of today's code.

`make_fixtures.py` runs these with the release, so they use public names only.
"""

import argparse
import inspect
import json
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_mlem import (
    ConditionalPermutationImportance,
    DistanceMatrix,
    HFActivationExtractor,
    MLEMRegressor,
    MLEMRegressorCV,
    PairwiseFeatureTransformer,
    analysis,
    metrics,
)
from sklearn_mlem.behavior import NGramScorer, SentenceScorer
from sklearn_mlem.cli import main

FIXTURES = Path(__file__).parent / "fixtures"
MODULES = ("", "analysis", "behavior", "cli", "datasets", "hf", "metrics", "plot")

# The inputs are stored, because NumPy does not promise its random streams.
X = pd.read_csv(FIXTURES / "stimuli.csv")
LAYERS = np.load(FIXTURES / "responses.npy")  # (60 stimuli, 2 layers, 6 units)
SUBJECTS = list(np.load(FIXTURES / "subjects.npy").astype(float))
Y = LAYERS[:, 1]
GROUPS = np.arange(60) // 5
TEXTS = [
    f"the {adjective} {noun} {verb} ."
    for verb in ("sings", "sing", "left")
    for noun in ("dog", "dogs", "cat", "cats")
    for adjective in ("old", "small", "red", "tall", "sad")
]
DISTANCES = DistanceMatrix(pdist(Y), [f"s{i}" for i in range(60)])
SQUARE = squareform(pdist(Y))
MASKED = DistanceMatrix(np.where(abs(GROUPS[:, None] - GROUPS) == 1, np.nan, SQUARE))
ANIMALS = {"animal": DistanceMatrix([1.0, 3.0, 2.5], ["cat", "dog", "owl"])}
FOLDS = KFold(3, shuffle=True, random_state=0)


def released_test(function):
    """The argument with which `function` gives the release's p-values."""
    chooses = "test" in inspect.signature(function).parameters
    return {"test": "jackknife"} if chooses else {}


def table(function, *inputs, **options):
    """A call of an analysis, on three seeded folds if it takes any."""
    takes = inspect.signature(function).parameters
    shared = {k: v for k, v in {"cv": 3, "random_state": 0}.items() if k in takes}
    options = shared | released_test(function) | options
    return lambda: function(*inputs or (X, LAYERS), **options)


def profile(*inputs, **options):
    return table(analysis.layer_profile, *inputs, **options)


def importance(estimator=None, **options):
    options |= released_test(ConditionalPermutationImportance)
    return ConditionalPermutationImportance(estimator, cv=3, random_state=0, **options)


def search():
    return GridSearchCV(MLEMRegressor(), {"alpha": [0.1, 1e3]}, cv=FOLDS)


def pipeline():
    keep = make_column_transformer(
        ("drop", ["tense"]), remainder="passthrough", verbose_feature_names_out=False
    )
    return make_pipeline(keep.set_output(transform="pandas"), MLEMRegressor())


def units():
    return table(analysis.unit_profile)()


def clusters():
    return table(analysis.cluster_units, units(), n_clusters=[2, 3])()


TABLES = {
    "profile": profile(),
    "profile_default_folds": profile(cv=None),
    "profile_splitter": profile(cv=FOLDS, labels=["early", "late"]),
    "profile_marginal": profile(conditional=False),
    "profile_feature_groups": profile(feature_groups={"verb": ["number", "tense"]}),
    "profile_pipeline": profile(estimator=pipeline()),
    "profile_search": profile(estimator=search()),
    "profile_cv": profile(estimator=MLEMRegressorCV(random_state=0)),
    "profile_distances": profile(X, {"full": DISTANCES}),
    "profile_masked": profile(X, {"masked": MASKED}),
    "profile_linear": profile(estimator=MLEMRegressor(target="linear")),
    "profile_rank": profile(estimator=MLEMRegressor(target="rank")),
    "profile_minmax": profile(estimator=MLEMRegressor(target="minmax")),
    "profile_cosine": profile(estimator=MLEMRegressor(metric="cosine")),
    "profile_cityblock": profile(estimator=MLEMRegressor(metric="cityblock")),
    "profile_no_intercept": profile(estimator=MLEMRegressor(fit_intercept=False)),
    "profile_scaled": profile(
        estimator=MLEMRegressor(response_transformer=StandardScaler())
    ),
    "profile_interactions": profile(estimator=MLEMRegressor(interactions=True)),
    "profile_feature_distances": profile(
        estimator=MLEMRegressor(feature_distances=ANIMALS)
    ),
    "summary": lambda: importance().fit(X, Y).summary(),
    "summary_sampled": lambda: importance(n_permutations=3).fit(X, Y).summary(),
    "intervals": table(analysis.importance_intervals),
    "intervals_masked": table(analysis.importance_intervals, X, {"masked": MASKED}),
    "group_profile": table(analysis.group_profile, X, SUBJECTS),
    "noise_ceiling": lambda: analysis.noise_ceiling(SUBJECTS),
    "rsa": table(analysis.rsa_profile),
    "rsa_spearman": table(analysis.rsa_profile, correlation="spearman"),
    "rsa_masked": table(analysis.rsa_profile, X, {"masked": MASKED}),
    "rsa_scores": table(analysis.rsa_scores),
    "units": units,
    "curve": table(analysis.top_units_curve),
    "curve_all": table(analysis.top_units_curve, ranking="all"),
    "clusters": lambda: analysis.summarize_clusters(clusters()),
    "decoding": table(analysis.decoding_profile),
    "hierarchy": table(analysis.hierarchy_profile),
    "correlations": table(analysis.feature_correlations, X),
}

GROUPED_TABLES = {
    "profile": profile(groups=GROUPS),
    "profile_cv": profile(groups=GROUPS, estimator=MLEMRegressorCV(random_state=0)),
    "summary": lambda: importance().fit(X, Y, groups=GROUPS).summary(),
    "intervals": table(analysis.importance_intervals, groups=GROUPS),
    "group_profile": table(analysis.group_profile, X, SUBJECTS, groups=GROUPS),
    "noise_ceiling": lambda: analysis.noise_ceiling(SUBJECTS, groups=GROUPS),
    "rsa": table(analysis.rsa_profile, groups=GROUPS),
    "units": table(analysis.unit_profile, groups=GROUPS),
    "decoding": table(analysis.decoding_profile, groups=GROUPS),
}

# Each estimator, with its y. The models are named from inside the fixtures' folder.
ESTIMATORS = {
    "squared": (MLEMRegressor(), Y),
    "linear": (MLEMRegressor(target="linear"), Y),
    "rank": (MLEMRegressor(target="rank"), Y),
    "minmax": (MLEMRegressor(target="minmax"), Y),
    "one_unit": (MLEMRegressor(0.5, fit_intercept=False), Y[:, 0]),
    "cosine": (MLEMRegressor(metric="cosine"), Y),
    "mahalanobis": (MLEMRegressor(metric="mahalanobis"), Y),
    "transformer": (MLEMRegressor(response_transformer=PCA(3)), Y),
    "feature_distances": (MLEMRegressor(feature_distances=ANIMALS), Y),
    "distances": (MLEMRegressor(), DISTANCES),
    "masked": (MLEMRegressor(), MASKED),
    "interactions": (MLEMRegressor(interactions=True), Y),
    "cv": (MLEMRegressorCV(random_state=0), Y),
    "importance": (importance(MLEMRegressor()), Y),
    "importance_search": (importance(search()), Y),
    "pairwise": (PairwiseFeatureTransformer(), None),
    "sentences": (
        MLEMRegressor(response_transformer=HFActivationExtractor("bert", layer=1)),
        np.array(TEXTS),
    ),
}
TEXT_ESTIMATORS = {
    "extractor": HFActivationExtractor("bert", layer=1, pooling="mean"),
    "sentence_scorer": SentenceScorer("bert"),
    "ngram": NGramScorer(2),
}
TRAIN, TEST = np.flatnonzero(np.arange(60) % 6), np.arange(0, 60, 6)

# Each of these has entries of its own in the cache.
CACHED = {
    "folder": ({"model": "bert"}, TEXTS[:3]),
    "mean": ({"model": "bert", "pooling": "mean"}, TEXTS[:3]),
    "words": ({"model": "bert"}, [(text, "dog") for text in TEXTS[:3]]),
    "untrained": ({"model": "bert", "untrained": True}, TEXTS[:3]),
    "hub": ({"model": "sentence-transformers/all-MiniLM-L12-v2"}, TEXTS[:1]),
}

COMMAND = "profile stimuli.csv --responses responses.npy --cv 3 --out results"


def tolerance(name):
    """Interactions come from an iterative solver, and activations are float32."""
    if name in ("sentences", "extractor", "sentence_scorer"):
        return 1e-4
    return 1e-5 if "interactions" in name else 1e-10


def quietly(call):
    """What is warned of may change, and is tested elsewhere."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return call()


def fit(name, estimator):
    if name in TEXT_ESTIMATORS:
        return estimator.fit(TEXTS[::2])
    y = ESTIMATORS[name][1]
    return estimator.fit(X.iloc[TRAIN], None if y is None else y[TRAIN])


def answers(name, estimator):
    """All that a fitted estimator says, of itself and of new stimuli."""
    found = {k: v for k, v in vars(estimator).items() if k[0] != "_" and k[-1] == "_"}
    found = {k: v for k, v in found.items() if isinstance(v, float | int | np.ndarray)}
    if name in TEXT_ESTIMATORS:
        inputs = TEXTS[1:6:2]
        methods = ["transform", "transform_layers", "score_samples", "word_surprisals"]
    else:
        inputs, y = X.iloc[TEST], ESTIMATORS[name][1]
        methods = ["predict_distances", "predict", "transform", "transform_pairs"]
        if y is not None:
            found["score"] = estimator.score(inputs, y[TEST])
            found["weighted"] = estimator.score(inputs, y[TEST], 1 + TEST % 4)
            found["spearman"] = metrics.spearman_scorer(estimator, inputs, y[TEST])
    for method in methods:
        if hasattr(estimator, method):
            found[method] = getattr(estimator, method)(inputs)
    if hasattr(estimator, "summary"):
        found["summary"] = estimator.summary()
    return found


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


def recorded(name):
    """What the release gave."""
    return json.loads((FIXTURES / f"{name}.json").read_text("utf-8"))


def public(path):
    """The object at a path such as "plot:ProfileDisplay.plot"."""
    module, _, names = path.partition(":")
    found = import_module(f"sklearn_mlem.{module}".rstrip("."))
    for name in names.split("."):
        found = getattr(found, name)
    return found


def signature(function):
    """The name, kind and default of each parameter."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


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
            "/".join(action.option_strings) or action.metavar: plain(
                {
                    "action": type(action).__name__,
                    "dest": action.dest,
                    "nargs": action.nargs,
                    "default": action.default,
                    "required": action.required,
                    "choices": action.choices and list(action.choices),
                }
            )
            for action in command._actions
        }
        for name, command in ({"": parser} | commands).items()
    }
