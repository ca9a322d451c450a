"""The estimator, the folds and the tests that the options ask for."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from .._checks import warnings_once
from .._engine.plan import Plan
from .._engine.result import group_features
from .._regressor import MLEMRegressor, MLEMRegressorCV
from ..exceptions import InputError
from ._console import explain, shows_progress
from ._stimuli import find_columns


def make_estimator(args: Namespace, data: Bunch) -> MLEMRegressor | MLEMRegressorCV:
    """The MLEM, once it is known to have something to work on."""
    _check_metric(args.metric)
    if data.features.nunique().max() < 2:
        raise InputError(
            f"No feature of {data.name} takes two values, so none can explain a "
            f"distance. The features are {list(data.features)}."
        )
    estimator: MLEMRegressor | MLEMRegressorCV
    estimator = MLEMRegressor(target=args.target or "squared")
    if getattr(args, "paper", False):
        estimator = MLEMRegressorCV(target="minmax", random_state=args.random_state)
    return estimator.set_params(
        metric=args.metric,
        response_transformer=StandardScaler() if args.standardize else None,
        stimulus_effects=args.stimulus_effects,
    )


def analysis_options(args: Namespace, data: Bunch) -> Bunch:
    """The parameters that all analyses share. The seed gives them the same folds."""
    return Bunch(
        estimator=make_estimator(args, data),
        cv=args.cv,
        groups=data.groups,
        n_jobs=args.n_jobs,
        random_state=args.random_state,
        verbose=shows_progress(),
    )


def check_folds(data: Bunch, options: Bunch) -> int:
    """Refuse too many features, or too few stimuli, and count a round's folds."""
    given = options.groups, options.cv, options.random_state
    return len(Plan(options.estimator, data.features, *given).splits.rounds()[0])


def importance_options(args: Namespace, data: Bunch) -> Bunch:
    """The parameters of an importance and of its tests, of those that a command has."""
    options = Bunch(conditional=not args.marginal)
    for name in "test", "n_flips", "adjacency", "confidence":
        if name in args:
            options[name] = getattr(args, name)
    if "items" in args:
        options["items"] = data.words
    if "feature_group" in args:
        options.feature_groups = _feature_groups(args, data.features)
    return options


@contextmanager
def as_notes(args: Namespace) -> Iterator[list[str]]:
    """Take out the advice on stimulus effects, which belongs beside the results."""
    notes: list[str] = []
    with warnings_once() as held:
        yield notes
        advice = [
            warning for warning in held if warning.parameter == "stimulus_effects"
        ]
        held[:] = [warning for warning in held if warning not in advice]
        notes += dict.fromkeys(explain(warning, args) for warning in advice)


def _feature_groups(args: Namespace, features: pd.DataFrame) -> dict[str, list[str]]:
    groups = {}
    for name, columns in args.feature_group or ():
        if name in groups:
            raise InputError(f"--feature-group has the name {name!r} twice.")
        groups[name] = find_columns(columns, features, "--feature-group")
    group_features(list(features), groups)  # which refuses a name that is taken
    return groups


def _check_metric(metric: str) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            pairwise_distances(np.random.default_rng(0).random((5, 2)), metric=metric)
    except ValueError:
        raise InputError(
            f"--metric {metric} is not a distance between responses. Use euclidean, "
            "cosine, correlation, or another of scikit-learn's pairwise_distances."
        ) from None
