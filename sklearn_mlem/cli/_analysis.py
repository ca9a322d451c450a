"""The estimator and the folds that the options ask for."""

import warnings
from argparse import Namespace

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from .._engine.plan import Plan
from .._regressor import MLEMRegressor, MLEMRegressorCV
from ..exceptions import InputError
from ._console import shows_progress

SIGNIFICANCE = 0.05


def analysis_options(args: Namespace, data: Bunch) -> Bunch:
    """The parameters that all analyses share, once they are known to suit the data."""
    _check_metric(args.metric)
    if data.features.nunique().max() < 2:
        raise InputError(
            f"No feature of {data.name} takes two values, so none can explain a "
            f"distance. The features are {list(data.features)}."
        )
    seed = args.random_state
    estimator: MLEMRegressor | MLEMRegressorCV
    estimator = MLEMRegressor(target=args.target or "squared")
    if getattr(args, "paper", False):
        estimator = MLEMRegressorCV(target="minmax", random_state=seed)
    scaler = StandardScaler() if args.standardize else None
    estimator.set_params(metric=args.metric, response_transformer=scaler)
    # Too many features, or too few stimuli for the folds, are refused here.
    folds = Plan(
        estimator,
        data.features,
        data.groups,
        cv=args.cv,
        random_state=args.random_state,
    ).splits
    how = Bunch(n_jobs=args.n_jobs, random_state=seed, verbose=shows_progress())
    return Bunch(estimator=estimator, cv=folds, groups=data.groups, **how)


def _check_metric(metric: str) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            pairwise_distances(np.random.default_rng(0).random((5, 2)), metric=metric)
    except ValueError:
        raise InputError(
            f"--metric {metric} is not a distance between responses. Use euclidean, "
            "cosine, correlation, or another of scikit-learn's pairwise_distances."
        ) from None


def peaks(profile: pd.DataFrame) -> pd.DataFrame:
    """Each feature's row at its peak, best first, with its `significant` layers."""
    scored = profile.dropna(subset="importance")
    ranked = scored.sort_values("importance", ascending=False, kind="stable")
    best = ranked.drop_duplicates("feature").set_index("feature")
    passed = scored[scored["pvalue_fdr"] < SIGNIFICANCE]
    layers = [passed.loc[passed["feature"] == f, "layer"].tolist() for f in best.index]
    return best.assign(significant=pd.Series(layers, best.index, dtype=object))
