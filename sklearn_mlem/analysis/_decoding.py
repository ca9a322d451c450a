"""The decoding baseline: how well each feature can be read from the responses."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.model_selection import GroupKFold

from .._engine.encoding import ALPHAS, Settings, Stimuli, learn_encoding
from .._engine.folds import CV, RandomState, over_folds
from .._engine.layers import map_layers, stack_layers
from .._engine.plan import Plan
from .._inputs.layers import Layers, LayersLike
from .._inputs.responses import Responses
from .._pairs.blocks import blocks, check_limit
from .._pairs.design import Categorical, Feature, Vector
from .._pairs.pairs import is_partition
from .._stats.ridge import Ridge, Summary, merge, summarise
from ..exceptions import InputError

_MAX_TARGETS = 50_000_000  # stimuli times levels, for one feature
_MAX_RANK = 15_000
_MAX_SHARED_NUMBERS = 2**25  # in the test sets' matrices of units by units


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
    plan = Plan(estimator, features, groups, cv, random_state, layers)
    if plan.shared is not None:
        _check_levels(plan.shared.stimuli)
    function = partial(_decode_layer, plan)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    return stack_layers(tables, ["feature"])


def _check_levels(stimuli: Stimuli) -> None:
    for name, feature in zip(stimuli.names, stimuli.design.features, strict=True):
        if isinstance(feature, Vector):
            message = (
                f"The feature {name!r} is a vector, which has no AUC. Leave it out."
            )
            raise InputError(message, parameter="feature_vectors")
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
    for responses, folds in _fold_responses(plan, models.settings, y):
        for members in patterns.values():
            present = features[members[0]].present
            splits = [
                tuple(rows[present[rows]] for rows in plan.splits[k]) for k in folds
            ]
            summaries = _summaries(responses, np.flatnonzero(present), splits)
            for k, (train, test), summary in zip(folds, splits, summaries, strict=True):
                if varied := [f for f in members if _varies(features[f], train, test)]:
                    groups = plan.groups.take(train).codes
                    decoder = _Decoder(responses[train], groups, summary)
                    chosen = [features[f] for f in varied]
                    aucs[varied, k] = [*_aucs(decoder, responses, chosen, train, test)]
    mean, std = over_folds(aucs)
    return pd.DataFrame({"feature": stimuli.names, "auc": mean, "std": std})


def _fold_responses(
    plan: Plan, settings: Settings, y: Responses
) -> Iterator[tuple[np.ndarray, list[int]]]:
    """All responses as a transformer leaves them, with the folds that see them so."""
    transformer, folds = settings.response_transformer, list(range(len(plan.splits)))
    settings = Settings(response_transformer=transformer)
    for shared in [folds] if transformer is None else [[k] for k in folds]:
        responses = learn_encoding(settings, y, plan.splits[shared[0]][0]).responses
        responses.check_varies()
        matrix = responses.units("Decoding")
        rank, what = min(matrix.shape), "stimuli or units, whichever are fewer"
        check_limit(rank, _MAX_RANK, what, 4 * rank**2, "Reduce the units with PCA.")
        yield matrix, shared


def _summaries(
    y: np.ndarray, rows: np.ndarray, splits: list
) -> Iterator[Summary | None]:
    """Each training set's summary, where the test sets' ones add up to it."""
    n_stimuli, n_units = y.shape
    shared = (
        len(splits) * n_units**2 <= _MAX_SHARED_NUMBERS
        and all(len(train) > n_units and len(test) for train, test in splits)
        and is_partition(rows, splits, n_stimuli)
    )
    parts = [summarise(y[test]) for _, test in splits] if shared else []
    for k in range(len(splits)):
        yield merge(parts[:k] + parts[k + 1 :]) if shared else None


def _values(feature: Feature) -> np.ndarray:
    return feature.codes if isinstance(feature, Categorical) else feature.values


def _varies(feature: Feature, *row_sets: np.ndarray) -> bool:
    return all(len(np.unique(_values(feature)[rows])) > 1 for rows in row_sets)


class _Decoder:
    """Standardise on the training stimuli, choose the penalty there, and predict."""

    def __init__(
        self, train: np.ndarray, groups: np.ndarray | None, summary: Summary | None
    ) -> None:
        self.ridge, self.inner = Ridge(train, ALPHAS, summary=summary), []
        if groups is not None and (n_groups := len(np.unique(groups))) > 1:
            self.inner = [
                (a, b, train[b], Ridge(train[a], ALPHAS, self.ridge.spread))
                for a, b in GroupKFold(min(3, n_groups)).split(train, groups=groups)
            ]

    def predict(self, test: np.ndarray, targets: list[np.ndarray]) -> list[np.ndarray]:
        """Predict each array of `targets`, whose columns share one penalty."""
        widths, joined = [own.shape[1] for own in targets], np.hstack(targets)
        if self.inner:
            errors = sum(
                ridge.held_out_errors(held_out, joined[a], joined[b])
                for a, b, held_out, ridge in self.inner
            )
        else:
            errors = self.ridge.leave_one_out_errors(joined)
        starts = np.cumsum([0, *widths[:-1]])
        which = np.add.reduceat(errors, starts, axis=1).argmin(axis=0).repeat(widths)
        return np.hsplit(self.ridge.predict(test, joined, which), starts[1:])


def _aucs(
    decoder: _Decoder,
    y: np.ndarray,
    features: list[Feature],
    train: np.ndarray,
    test: np.ndarray,
) -> Iterator[float]:
    """The AUC of each feature. Those of few levels are predicted together."""
    widest = max(getattr(feature, "n_levels", 1) for feature in features)
    for block in blocks(len(features), 1 + len(train) * widest // 4):
        targets = [_targets(feature, train) for feature in features[block]]
        predictions = decoder.predict(y[test], targets)
        for feature, predicted in zip(features[block], predictions, strict=True):
            yield _auc(feature, predicted, train, test)


def _targets(feature: Feature, train: np.ndarray) -> np.ndarray:
    """A column for each level, but only one for two levels, which mirror each other."""
    values = _values(feature)[train, None]
    if not isinstance(feature, Categorical):
        return values
    levels = np.unique(values)
    return 1.0 * (values == (levels[:1] if len(levels) == 2 else levels))


def _auc(
    feature: Feature, predicted: np.ndarray, train: np.ndarray, test: np.ndarray
) -> float:
    values = _values(feature)
    if not isinstance(feature, Categorical):
        return _concordance(values[test], predicted[:, 0])
    levels = np.unique(values[train])
    truth = values[test, None] == levels
    if not (seen := truth.any(axis=0)).any():
        return np.nan
    scores = predicted * [1, -1] if len(levels) == 2 else predicted
    truth, ranks = truth[:, seen], stats.rankdata(scores[:, seen], axis=0)
    n_true = truth.sum(axis=0)  # Mann and Whitney's U, over its number of pairs
    wins = (ranks * truth).sum(axis=0) - n_true * (n_true + 1) / 2
    return float(np.mean(wins / (n_true * (len(test) - n_true))))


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
