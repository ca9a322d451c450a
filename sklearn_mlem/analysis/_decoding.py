"""The decoding baseline: how well each feature can be read from the responses."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.model_selection import GroupKFold

from .._engine.encoding import learn_encoding
from .._engine.folds import CV, RandomState
from .._engine.plan import Plan
from .._engine.result import (
    over_folds,
)
from .._engine.settings import ALPHAS, Settings
from .._engine.stimuli import Stimuli
from .._inputs.layers import Layers, LayersLike
from .._inputs.responses import (
    Responses,
)
from .._pairs.blocks import blocks
from .._pairs.features import Categorical, Feature
from .._pairs.limits import check_limit
from ._layers import map_layers, stack_layers

_MAX_TARGETS = 50_000_000  # stimuli times levels, for one feature
_MAX_RANK = 15_000


def decoding_profile(
    features: ArrayLike,
    responses: LayersLike,
    *,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Decode each feature from each layer with a ridge classifier, and give its AUC.

    On each fold of :func:`layer_profile`, the decoder is ``StandardScaler`` and then
    ``RidgeClassifierCV`` with nine penalties from 1e-4 to 1e4. The penalty is chosen
    inside the training set, by the squared error of leaving out one stimulus, or of
    three folds of whole groups where there are ``groups``.

    With more than two levels, the AUC is the mean over levels of one against the
    rest. A continuous feature gets a ridge regression, and the share of pairs that it
    puts in the right order, which is the AUC if there are two values. Stimuli for
    which a feature is missing are left out of its decoder.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features. The limit is 50 million for the stimuli times one's levels.
    responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
        The responses, as in :func:`layer_profile`, but not distances. Either the
        stimuli or the units must number at most 15,000.
    estimator : estimator, default=None
        The MLEM to compare with, or a pipeline or a search that ends in one. It says
        which features are categorical, and lends its ``response_transformer``.
    cv, groups, axis, labels, n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    decoding : DataFrame of shape (n_layers * n_features, 4)
        ``layer``; ``feature``; the held-out ``auc``, for which chance is 0.5; and its
        ``std`` over the folds. A fold counts only if the feature varies on both of
        its sides, and the result is NaN if none does.

    Examples
    --------
    >>> from sklearn_mlem.analysis import decoding_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=3, weights=[20, 2, 0], random_state=0)
    >>> decoding = decoding_profile(data.features, data.responses, random_state=0)
    >>> (decoding["auc"] > 0.99).tolist()
    [True, True, False]
    """
    layers = Layers(responses, axis, labels)
    plan = Plan(estimator, features, groups, cv, random_state)
    if plan.shared is not None:
        _check_levels(plan.shared)
    function = partial(_decode_layer, plan)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    return stack_layers(tables, ["feature"])


def _check_levels(stimuli: Stimuli) -> None:
    for name, feature in zip(stimuli.names, stimuli.design.features, strict=True):
        size = len(stimuli.table) * getattr(feature, "n_levels", 1)
        what = f"stimuli times levels of {name!r}"
        check_limit(size, _MAX_TARGETS, what, 6 * size, "Drop it, or merge levels.")


def _decode_layer(plan: Plan, y: Responses) -> pd.DataFrame:
    models = plan.models(y)
    _check_levels(stimuli := models.stimuli)
    features = stimuli.design.features
    # Features that are present for the same stimuli share one decomposition.
    patterns: dict[bytes, list[int]] = {}
    for f, feature in enumerate(features):
        patterns.setdefault(feature.present.tobytes(), []).append(f)

    aucs = np.full((len(features), len(plan.splits)), np.nan)
    for k, responses in enumerate(_fold_responses(plan, models.settings, y)):
        for members in patterns.values():
            present = features[members[0]].present
            train, test = (rows[present[rows]] for rows in plan.splits[k])
            members = [f for f in members if _varies(features[f], train, test)]
            if members:
                groups = plan.groups.take(train).codes
                decoder = _Decoder(responses[train], responses[test], groups)
                for f in members:
                    aucs[f, k] = _auc(decoder, features[f], train, test)
    mean, std = over_folds(aucs)
    return pd.DataFrame({"feature": stimuli.names, "auc": mean, "std": std})


def _fold_responses(
    plan: Plan, settings: Settings, y: Responses
) -> Iterator[np.ndarray]:
    """All responses, as the transformer of each training set leaves them."""
    settings = Settings(response_transformer=settings.response_transformer)
    for train, _ in plan.splits:
        responses = learn_encoding(settings, y, train).responses
        responses.check_varies()
        matrix = responses.units("Decoding")
        rank, what = min(matrix.shape), "stimuli or units, whichever are fewer"
        check_limit(rank, _MAX_RANK, what, 4 * rank**2, "Reduce the units with PCA.")
        yield matrix


def _values(feature: Feature) -> np.ndarray:
    return feature.codes if isinstance(feature, Categorical) else feature.values


def _varies(feature: Feature, *row_sets: np.ndarray) -> bool:
    return all(len(np.unique(_values(feature)[rows])) > 1 for rows in row_sets)


class _Ridge:
    """Ridge regression with an intercept, for any targets and any penalty."""

    def __init__(self, train: np.ndarray, test: np.ndarray) -> None:
        mean = train.mean(axis=0)
        train, test = train - mean, test - mean
        wide = train.shape[1] >= len(train)
        values, vectors = np.linalg.eigh(train @ train.T if wide else train.T @ train)
        kept = values > 1e-13 * values[-1]
        self.values, vectors = values[kept], vectors[:, kept]
        # Both sets of stimuli in the principal axes, each divided by its length.
        if wide:
            self.train, self.test = vectors, test @ train.T @ vectors / self.values
        else:
            vectors /= np.sqrt(self.values)
            self.train, self.test = train @ vectors, test @ vectors
        self.shrinkage = self.values / (self.values + np.array(ALPHAS)[:, None])

    def _project(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = targets.mean(axis=0)
        return mean, self.train.T @ (targets - mean)

    def predict(self, targets: np.ndarray, which: slice | list) -> Iterator[np.ndarray]:
        """The predictions for the test stimuli, for each of these penalties."""
        mean, loadings = self._project(targets)
        for shrinkage in self.shrinkage[which]:
            yield mean + self.test @ (shrinkage[:, None] * loadings)

    def slack(self) -> np.ndarray:
        """One less the leverage, of shape (n_alphas, n_train)."""
        return 1 - 1 / len(self.train) - self.shrinkage @ (self.train**2).T

    def leave_one_out(self, targets: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """The squared error of leaving out each stimulus, for each penalty."""
        mean, loadings = self._project(targets)
        errors = np.zeros(len(ALPHAS))
        for block in blocks(targets.shape[1], len(ALPHAS) * len(targets)):
            shrunk = self.shrinkage.T[:, :, None] * loadings[:, None, block]
            fitted = np.tensordot(self.train, shrunk, 1)
            residuals = (targets - mean)[:, None, block] - fitted
            errors += ((residuals / slack.T[:, :, None]) ** 2).sum(axis=(0, 2))
        return errors


class _Decoder:
    """Standardise on the training stimuli, choose the penalty there, and predict."""

    def __init__(
        self, train: np.ndarray, test: np.ndarray, groups: np.ndarray | None
    ) -> None:
        train, test = train.astype(float), test.astype(float)
        spread = np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), np.inf)
        train /= spread
        self.ridge = _Ridge(train, test / spread)
        self.slack, self.inner = self.ridge.slack(), []
        if groups is not None and (n_groups := len(np.unique(groups))) > 1:
            splits = GroupKFold(min(3, n_groups)).split(train, groups=groups)
            self.inner = [(a, b, _Ridge(train[a], train[b])) for a, b in splits]

    def predict(self, targets: np.ndarray) -> np.ndarray:
        if self.inner:
            errors = sum(
                np.array([((targets[b] - p) ** 2).sum() for p in predictions])
                for a, b, ridge in self.inner
                for predictions in [ridge.predict(targets[a], slice(None))]
            )
        else:
            errors = self.ridge.leave_one_out(targets, self.slack)
        return next(self.ridge.predict(targets, [np.argmin(errors)]))


def _auc(
    decoder: _Decoder, feature: Feature, train: np.ndarray, test: np.ndarray
) -> float:
    values = _values(feature)
    if not isinstance(feature, Categorical):
        return _concordance(values[test], decoder.predict(values[train, None])[:, 0])
    levels = np.unique(values[train])
    truth = values[test, None] == levels
    n_true = truth.sum(axis=0)
    if not (seen := n_true > 0).any():
        return np.nan
    ranks = stats.rankdata(
        decoder.predict(1.0 * (values[train, None] == levels)), axis=0
    )
    # Mann and Whitney's U over the number of pairs.
    wins = (ranks * truth).sum(axis=0) - n_true * (n_true + 1) / 2
    return float(np.mean(wins[seen] / (n_true * (len(test) - n_true))[seen]))


def _concordance(true: np.ndarray, predicted: np.ndarray) -> float:
    """The share of pairs with different true values that are predicted in order."""

    def n_untied(values: np.ndarray) -> float:
        counts = np.unique_counts(values).counts
        return float(len(values) ** 2 - counts @ counts)

    if not n_untied(predicted):
        return 0.5
    # Somers' D, from Kendall's tau-b, which takes n log n time and not n².
    tau = stats.kendalltau(true, predicted).statistic
    return (1 + tau * np.sqrt(n_untied(predicted) / n_untied(true))) / 2
