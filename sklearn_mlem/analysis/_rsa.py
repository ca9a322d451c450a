"""Representational similarity analysis: of features with responses and each other."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._checks import check_option
from .._engine.encoding import ALPHAS, learn_stimuli
from .._engine.fit import Fold, Sample, make_samples
from .._engine.folds import CV, RandomState, make_splits, over_folds
from .._engine.layers import map_layers, naming, stack_layers
from .._engine.plan import Plan
from .._engine.questions import Asked, ItemsLike
from .._engine.wrappers import final_settings, seeded, shared_steps
from .._inputs.layers import Layers, LayersLike
from .._inputs.responses import Responses
from .._pairs.blocks import check_ranks
from .._pairs.design import Categorical, Design
from .._pairs.effects import term_effects
from .._pairs.moments import Moments, term_covariance
from .._pairs.pairs import spearman

_METHODS = ["RSA", "FR-RSA", "MLEM"]


def rsa_profile(
    features: ArrayLike,
    responses: LayersLike,
    *,
    correlation: str = "pearson",
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Correlate each feature's pair differences with the neural distances.

    This is classic RSA (Kriegeskorte et al. 2008), one feature at a time, on the test
    folds of :func:`layer_profile`. A feature that is not encoded still scores if it
    goes together with one that is.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
        The responses, as in :func:`layer_profile`.
    correlation : {"pearson", "spearman"}, default="pearson"
        Pearson's is that of Δ² with the estimator's target, which is by default the
        squared distance. Spearman's ranks the pairs of each test fold, which is
        slower, and takes at most 15,000 stimuli in a fold.
    estimator : estimator, default=None
        An MLEM, or a pipeline or a search that ends in one. It says how features and
        responses are compared.
    cv, groups, axis, labels, n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    profile : DataFrame of shape (n_layers * n_features, 4)
        ``layer``; ``feature``; the mean ``correlation``, which is 0 in a fold where
        the feature does not vary; and its ``std`` over the folds.

    Examples
    --------
    >>> from sklearn_mlem.analysis import rsa_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=2, weights=[20, 0], random_state=0)
    >>> profile = rsa_profile(data.features, data.responses, random_state=0)
    >>> (profile["correlation"] > 0.9).tolist()
    [True, False]
    """
    layers = Layers(responses, axis, labels)
    plan = Plan(estimator, features, groups, cv, random_state, layers)
    _check_correlation(correlation, plan)
    function = partial(_by_feature, plan, correlation)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    return stack_layers(tables, ["feature"])


def rsa_scores(
    features: ArrayLike,
    responses: LayersLike,
    *,
    correlation: str = "pearson",
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    items: ItemsLike = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Compare RSA, feature-reweighted RSA and the MLEM on the same held-out pairs.

    Each predicts the target from a weighted sum of the features' Δ². RSA gives all
    features the same weight. FR-RSA (Kaniuth and Hebart 2022) learns the weights by
    ridge regression on the standardised Δ², with no constraint on their sign. Its
    penalty, from 1e-4 to 1e4 for each pair, is the one with the best Pearson
    correlation on folds inside the training set.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
        The responses, as in :func:`layer_profile`.
    correlation : {"pearson", "spearman"}, default="pearson"
        How predictions are scored, as in :func:`rsa_profile`.
    estimator : estimator, default=None
        The MLEM, or a pipeline or a search that ends in one.
        The other two methods share its target, but not its interactions.
    cv, groups, axis, labels, n_jobs, random_state, verbose
        As in :func:`layer_profile`.
    items : array-like of shape (n_stimuli,) or dict, default=None
        As in :func:`layer_profile`. All three methods get their term, as one more
        feature.

    Returns
    -------
    scores : DataFrame of shape (n_layers * 3, 5)
        ``layer``; ``method``, which is "RSA", "FR-RSA" or "MLEM"; the mean held-out
        ``correlation``; its ``std`` over the folds; and ``n_negative``, the mean
        number of features with a negative weight, which no metric can have.

    Examples
    --------
    >>> from sklearn_mlem.analysis import rsa_scores
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(weights=[20, 1, 0, 0, 0], random_state=0)
    >>> scores = rsa_scores(data.features, data.responses, random_state=0)
    >>> scores.query("correlation > 0.9")["method"].tolist()
    ['FR-RSA', 'MLEM']
    """
    layers = Layers(responses, axis, labels)
    plan = Plan(estimator, features, groups, cv, random_state, layers, Asked(items))
    _check_correlation(correlation, plan)
    function = partial(_by_method, plan, correlation)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    return stack_layers(tables, ["method"])


def _check_correlation(correlation: str, plan: Plan) -> None:
    check_option("correlation", correlation, ("pearson", "spearman"))
    if correlation == "spearman":
        largest = max(len(test) for _, test in plan.splits)
        check_ranks(largest, 8, "Use correlation='pearson', or more folds.")


def _by_feature(plan: Plan, correlation: str, y: Responses) -> pd.DataFrame:
    models = plan.models(y)
    names = models.stimuli.names
    betas = np.eye(len(names), models.pairs.design.n_terms, k=1)
    values = [_correlate(plan, fold, betas, correlation) for fold in models.folds()]
    mean, std = over_folds(np.transpose(values))
    return pd.DataFrame({"feature": names, "correlation": mean, "std": std})


def _by_method(plan: Plan, correlation: str, y: Responses) -> pd.DataFrame:
    models = plan.models(y)
    squares = 1 + np.flatnonzero(np.equal(*models.design.terms.T))
    values, negatives = [], []
    for fold, (rows, _) in zip(models.folds(), plan.splits, strict=True):
        train, _ = fold.samples
        design = train.pairs.design
        betas = np.zeros((len(_METHODS), design.n_terms))
        betas[0, squares] = 1 / design.spans(train.rows)[squares]
        scores = np.nansum(list(_inner_scores(plan, rows, train, squares)), axis=0)
        betas[1] = _ridge_path(train.moments, squares)[scores.argmax()]
        betas[2] = fold.beta
        values.append(_correlate(plan, fold, betas, correlation))
        negatives.append((betas[:, squares] < 0).sum(axis=1))
    mean, std = over_folds(np.transpose(values))
    columns = {"correlation": mean, "std": std, "n_negative": np.mean(negatives, 0)}
    return pd.DataFrame({"method": _METHODS, **columns})


def _ridge_path(train: Moments, squares: np.ndarray) -> np.ndarray:
    """The weights of ridge on the standardised squares, for each penalty."""
    active = squares[train.covariance.diagonal()[squares] > 0]
    covariance = train.covariance[np.ix_(active, active)]
    penalties = np.multiply.outer(ALPHAS, np.diag(covariance.diagonal()))
    betas = np.zeros((len(ALPHAS), len(train.gram)))
    betas[:, active] = np.linalg.solve(
        covariance + penalties, train.cross_covariance[active]
    )
    return betas


def _inner_scores(
    plan: Plan, rows: np.ndarray, outer: Sample, squares: np.ndarray
) -> Iterator[np.ndarray]:
    """How each penalty does on each fold inside the training set, which is `rows`."""
    with naming("FR-RSA chooses its penalty on folds inside each training set. "):
        inner = make_splits(
            None, plan.table.iloc[rows], plan.groups.take(rows), plan.seed
        )
    splits = inner.within(outer.rows).rounds()[0]
    effects, once = outer.centred_on is not None, plan.splits.once or inner.once
    sets: list[np.ndarray] = []
    moments: list[Moments] = []
    for split, sides in zip(splits, outer.pairs.split(outer.rows, splits), strict=True):
        if all(side.n_pairs > 0 for side in sides):
            sets += split
            moments += sides
    samples = make_samples(outer.pairs, sets, moments, effects, once) if sets else []
    for train, test in zip(samples[::2], samples[1::2], strict=True):
        yield test.moments.correlation(_ridge_path(train.moments, squares))


def _correlate(
    plan: Plan, fold: Fold, betas: np.ndarray, correlation: str
) -> np.ndarray:
    """The correlation of each row's prediction with the held-out target."""
    moments, (_, test) = fold.as_scored(plan.splits).test, fold.samples
    if correlation == "pearson" or np.isnan(moments.variance):
        return moments.correlation(betas)
    return spearman(test.listed(), betas, test.rows)


class _PlainDifferences(Design):
    """A design whose terms are Δ, and not Δ²."""

    def z(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return np.sqrt(super().z(i, j))


def feature_correlations(
    features: ArrayLike, *, estimator: BaseEstimator | None = None
) -> pd.DataFrame:
    """Correlate the pair differences Δ of every two features.

    The more two features correlate, the less either can matter given the other.
    Categorical features take a time linear in the stimuli; with a continuous one,
    every pair is visited.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    estimator : estimator, default=None
        An MLEM, alone or behind a :class:`~sklearn_mlem.PairwiseFeatureTransformer`,
        that says how the features are compared.

    Returns
    -------
    correlations : DataFrame of shape (n_features, n_features)
        Pearson's r over all pairs; NaN for a feature whose Δ is the same in all.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.analysis import feature_correlations
    >>> X = pd.DataFrame({"noun": list("aabb"), "verb": list("abab")})
    >>> feature_correlations(X).loc["noun"].round(2).to_dict()
    {'noun': 1.0, 'verb': -0.5}
    """
    if (steps := shared_steps(seeded(estimator, 0))) is None:
        raise TypeError(
            "estimator must be an MLEM, alone or behind a PairwiseFeatureTransformer; "
            f"got {estimator!r}."
        )
    for step in steps:
        features = step.fit_transform(features)
    settings = replace(final_settings(estimator), interactions=False)
    stimuli = learn_stimuli(settings, features)
    design = stimuli.design
    if any(type(feature) is not Categorical for feature in design.features):
        design = _PlainDifferences(design.features, mask=design.mask)
    rows = design.stimuli
    gram = (
        term_effects(design, rows)[1]
        if settings.stimulus_effects not in ("auto", False)
        else design.gram(rows)
    )
    covariance = term_covariance(gram)[1:, 1:]
    spread = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.nan))
    names = stimuli.names
    correlations = np.clip(covariance / np.outer(spread, spread), -1, 1)
    return pd.DataFrame(correlations, pd.Index(names, name="feature"), names)
