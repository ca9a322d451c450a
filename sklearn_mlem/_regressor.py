"""Metric-Learning Encoding Models."""

from collections.abc import Mapping
from numbers import Real
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from ._distance_matrix import DistanceMatrix
from ._engine.encoding import ALPHAS, Settings, learn_stimuli
from ._engine.fit import Fit, Problem
from ._engine.folds import CV, RandomState
from ._engine.wrappers import MLEMShell, fit_of, scored_moments
from ._inputs.repeats import check_repeats, groups_or_copies
from ._inputs.responses import as_responses
from ._inputs.tables import as_table
from ._pairs.design import list_terms
from ._pairs.distances import Metric
from ._pairs.solvers import metric_matrix
from .exceptions import InputError


class BaseMLEM(RegressorMixin, MLEMShell):
    """What the MLEMs share: all but the choice of alpha."""

    # With metadata routing, pipelines and searches pass the groups on unasked.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}

    def _shared_params(self) -> dict:
        names = ["metric", "target", "interactions", "feature_distances", "n_jobs"]
        names += [
            "feature_vectors",
            "response_transformer",
            "fit_intercept",
            "stimulus_effects",
        ]
        return {name: getattr(self, name) for name in names}

    def _learn(
        self, X: ArrayLike, y: ArrayLike | DistanceMatrix, groups: ArrayLike | None
    ) -> Self:
        settings = self._settings()
        # Copies matter only to the folds that choose a penalty.
        grouping = groups_or_copies(groups, as_table(X), y if settings.tunes else None)
        stimuli = learn_stimuli(settings, X, grouping)
        if settings.tunes:
            check_repeats(y, grouping.codes)
        fit = Problem(settings, stimuli, as_responses(y)).fit()
        return self._hold(fit, stimuli.table)

    def _hold(self, fit: Fit, table: pd.DataFrame) -> Self:
        validate_data(self, table, skip_check_array=True)
        self._fit, self._columns = fit, table.columns
        terms = list_terms(table.shape[1], fit.features.interactions)
        self.metric_matrix_ = metric_matrix(fit.beta, terms)
        self.coef_ = self.metric_matrix_.diagonal().copy()
        self.intercept_ = float(fit.beta[0])
        self.stimulus_effects_ = fit.stimulus_effects
        self.response_transformer_ = fit.responses.transformer
        if fit.cv_scores is not None:
            self.alpha_, self.cv_scores_ = fit.alpha, fit.cv_scores
        return self

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike | DistanceMatrix,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> float:
        """Return the R² of the target over the pairs within ``X``.

        This is the paper's score. ``scoring="r2"`` is not: it compares ``predict``
        with the responses. Leave ``scoring`` at None to score pairs. With
        ``stimulus_effects``, these stimuli's own effects are removed first. Under
        four stimuli have the mean effect instead.

        Parameters
        ----------
        X : array-like of shape (n_stimuli, n_features)
            The features.
        y : array-like of shape (n_stimuli,) or (n_stimuli, n_units), or DistanceMatrix
            The responses or their distances.
        sample_weight : array-like of shape (n_stimuli,), default=None
            A pair weighs the product of the weights of its two stimuli.
        groups : array-like of shape (n_stimuli,), default=None
            Pairs inside a group are left out.

        Returns
        -------
        score : float
            R², or NaN if all distances are equal.
        """
        beta, moments = scored_moments(self, X, y, sample_weight, groups)
        return float(moments.r2(beta))

    def predict_distances(self, X: ArrayLike) -> np.ndarray:
        """Predict the neural distance of every pair, undoing the target.

        Parameters
        ----------
        X : array-like of shape (n_stimuli, n_features)
            The features.

        Returns
        -------
        distances : ndarray of shape (n_stimuli, n_stimuli)
            Zero on the diagonal. By default, the square root of c + ΔᵀWΔ. With
            ``stimulus_effects``, every stimulus has the mean effect. A pair whose
            entry in ``feature_distances`` is NaN is NaN if that feature has a weight.
        """
        fit, table = fit_of(self, X)
        return fit.distances(table)

    def predict(self, X: ArrayLike) -> np.ndarray | DistanceMatrix:
        """Predict what ``y`` was in ``fit``: responses, or a distance matrix.

        Responses come from a ridge regression on the features, whose penalties
        follow from the weights. They are in the space of ``response_transformer``.

        Parameters
        ----------
        X : array-like of shape (n_stimuli, n_features)
            The features.

        Returns
        -------
        y : ndarray of shape (n_stimuli,) or (n_stimuli, n_units), or DistanceMatrix
            The prediction.
        """
        fit, table = fit_of(self, X)
        if fit.predictor is None or fit.unit_shape is None:
            index = table.index
            named = index.is_unique and not index.equals(pd.RangeIndex(len(index)))
            return DistanceMatrix(fit.distances(table), index if named else None)
        y = fit.predictor.predict(fit.features.features(table))
        return y.reshape(len(y), *fit.unit_shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags


class MLEMRegressor(BaseMLEM):
    """Explain neural distances by the features on which two stimuli differ.

    Minimises, over positive semi-definite matrices W and an intercept c::

        sum over pairs of (t - c - ΔᵀWΔ)² + alpha * ||W||²

    Δ holds a pair's differences on the features, as a default
    :class:`PairwiseFeatureTransformer` defines them, and t is by default the squared
    Euclidean distance between its responses. The pairs are summed, never stored.

    Two traps of scikit-learn's model selection: ``scoring="r2"`` scores predicted
    responses, while :meth:`score` scores pairs; and its ``cv=5`` does not shuffle,
    which ruins a table in grammar order. Pass ``cv=KFold(5, shuffle=True)``.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The penalty on W. ``"auto"`` is a millionth of each term's own sum of squares.
        It breaks ties, and leaves every result free of the features' scales.
    metric : str or callable, default="euclidean"
        The distance between responses: anything that
        :func:`~sklearn.metrics.pairwise_distances` takes. Not used when ``y`` is a
        :class:`DistanceMatrix`.
    target : {"squared", "linear", "rank", "minmax"}, default="squared"
        What is regressed: the squared distance; the distance as it is, for one that
        is already a square, such as correlation distance; its quantile among the
        training pairs; or its square once the training pairs are scaled to [0, 1].
        A :class:`DistanceMatrix` with ``squared=True`` needs only the default.
    interactions : bool, default=False
        Whether to learn the full W, and not just its diagonal.
    feature_distances : dict of DistanceMatrix, default=None
        For each column in it, by name or position, ``X`` holds labels of the matrix
        and Δ is read from there. Pairs whose entry is NaN are left out.
    feature_vectors : dict of DataFrame, default=None
        For each column in it, a table with a vector for each value, under that value in
        its index. Δ is the distance between two vectors, scaled so that the mean of Δ²
        is 1. So word embeddings, or a network's layer, are one feature.
    response_transformer : transformer, default=None
        Fitted on the training ``y``, and applied to ``y`` first. With an
        :class:`HFActivationExtractor`, ``y`` is the sentences.
    fit_intercept : bool, default=True
        Whether to fit c, the target of two stimuli that share every feature.
    stimulus_effects : bool or "auto", default="auto"
        Whether to replace c by a term for each of the two stimuli, a_i + a_j. Without
        them, a feature that is unbalanced or partly missing is credited with any
        difference in the spread of the responses. ``"auto"`` has them from 20 stimuli
        up, except for cross-validated distances, which have no such bias. False is the
        paper's model.
    n_jobs : int, default=None
        The number of threads that share tiles of pairs, or folds.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weight of each feature: the diagonal of W.
    metric_matrix_ : ndarray of shape (n_features, n_features)
        W.
    intercept_ : float
        c. With ``stimulus_effects``, it is the mean of a_i + a_j.
    stimulus_effects_ : bool
        Whether the model has stimulus effects.
    response_transformer_ : transformer or None
        The fitted ``response_transformer``.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    Examples
    --------
    >>> from sklearn_mlem import MLEMRegressor
    >>> X = [["cat", "sg"], ["cat", "pl"], ["dog", "sg"], ["dog", "pl"]]
    >>> y = [[0, 0], [0, 1], [3, 0], [3, 1]]
    >>> MLEMRegressor(alpha=0).fit(X, y).coef_
    array([9., 1.])
    """

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        metric: Metric = "euclidean",
        target: str = "squared",
        interactions: bool = False,
        feature_distances: Mapping[str | int, DistanceMatrix] | None = None,
        feature_vectors: Mapping[str | int, pd.DataFrame] | None = None,
        response_transformer: BaseEstimator | None = None,
        fit_intercept: bool = True,
        stimulus_effects: bool | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.metric = metric
        self.target = target
        self.interactions = interactions
        self.feature_distances = feature_distances
        self.feature_vectors = feature_vectors
        self.response_transformer = response_transformer
        self.fit_intercept = fit_intercept
        self.stimulus_effects = stimulus_effects
        self.n_jobs = n_jobs

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | DistanceMatrix,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the weights from all pairs of stimuli.

        Parameters
        ----------
        X : array-like of shape (n_stimuli, n_features)
            The features, of at least four stimuli.
        y : array-like of shape (n_stimuli,) or (n_stimuli, n_units), or DistanceMatrix
            The responses or their distances.
        groups : array-like of shape (n_stimuli,), default=None
            Stimuli that share noise, such as those of one item or run. Pairs inside a
            group are left out and, if every group has the same mix of features, each
            one's mean response is subtracted. A search passes them on only if
            scikit-learn's metadata routing is enabled.

        Returns
        -------
        self : MLEMRegressor
            The fitted model.
        """
        return self._learn(X, y, groups)

    def _settings(self) -> Settings:
        if isinstance(self.alpha, str) and self.alpha == "auto":
            return Settings(**self._shared_params())
        if not isinstance(self.alpha, Real) or not 0 <= float(self.alpha) < np.inf:
            message = (
                f"alpha must be a number from 0 up, or 'auto'; got {self.alpha!r}."
            )
            raise InputError(message)
        return Settings((float(self.alpha),), **self._shared_params())


class MLEMRegressorCV(BaseMLEM):
    """An :class:`MLEMRegressor` whose penalty is chosen by cross-validation.

    It scores what a grid search would, from sums that are computed once per fold, and
    adds up the folds before it divides.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,), default=(1e-4, 1e-3, ..., 1e4)
        The penalties to try.
    cv : int, "pooled", splitter or iterable, default=None
        The folds, as in :class:`ConditionalPermutationImportance`.
    random_state : int or RandomState, default=None
        Seeds the shuffling.
    metric : str or callable, default="euclidean"
        The distance between responses.
    target : {"squared", "linear", "rank", "minmax"}, default="squared"
        What is regressed.
    interactions : bool, default=False
        Whether to learn the full W.
    feature_distances : dict of DistanceMatrix, default=None
        The columns whose Δ is read from a matrix.
    feature_vectors : dict of DataFrame, default=None
        The columns whose Δ is the distance between two vectors.
    response_transformer : transformer, default=None
        Fitted on the training ``y`` of each fold, and applied to ``y`` first.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    stimulus_effects : bool or "auto", default="auto"
        Whether to remove a term for each of a pair's two stimuli.
    n_jobs : int, default=None
        The number of threads that share tiles of pairs, or folds.

    Attributes
    ----------
    alpha_ : float
        The penalty with the best mean held-out R².
    cv_scores_ : ndarray of shape (n_alphas, n_splits)
        The held-out R² of each penalty, weighed by each fold's share of the variance.
    coef_ : ndarray of shape (n_features,)
        The weight of each feature: the diagonal of W.
    metric_matrix_ : ndarray of shape (n_features, n_features)
        W.
    intercept_ : float
        The target of two stimuli that share every feature.
    stimulus_effects_ : bool
        Whether the model has stimulus effects.
    response_transformer_ : transformer or None
        The fitted ``response_transformer``.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    Examples
    --------
    >>> from sklearn_mlem import MLEMRegressorCV
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(random_state=0)
    >>> model = MLEMRegressorCV(random_state=0).fit(data.features, data.responses)
    >>> model.cv_scores_.shape
    (9, 5)
    """

    def __init__(
        self,
        alphas: ArrayLike = ALPHAS,
        *,
        cv: CV = None,
        random_state: RandomState = None,
        metric: Metric = "euclidean",
        target: str = "squared",
        interactions: bool = False,
        feature_distances: Mapping[str | int, DistanceMatrix] | None = None,
        feature_vectors: Mapping[str | int, pd.DataFrame] | None = None,
        response_transformer: BaseEstimator | None = None,
        fit_intercept: bool = True,
        stimulus_effects: bool | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.cv = cv
        self.random_state = random_state
        self.metric = metric
        self.target = target
        self.interactions = interactions
        self.feature_distances = feature_distances
        self.feature_vectors = feature_vectors
        self.response_transformer = response_transformer
        self.fit_intercept = fit_intercept
        self.stimulus_effects = stimulus_effects
        self.n_jobs = n_jobs

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | DistanceMatrix,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the penalty, then learn the weights from all pairs of stimuli.

        Parameters
        ----------
        X : array-like of shape (n_stimuli, n_features)
            The features.
        y : array-like of shape (n_stimuli,) or (n_stimuli, n_units), or DistanceMatrix
            The responses or their distances.
        groups : array-like of shape (n_stimuli,), default=None
            Folds leave out whole groups, and pairs inside a group take no part.

        Returns
        -------
        self : MLEMRegressorCV
            The fitted model.
        """
        return self._learn(X, y, groups)

    def _settings(self) -> Settings:
        alphas = np.atleast_1d(self.alphas)
        valid = alphas.dtype.kind in "iuf" and alphas.ndim == 1 and alphas.size
        if not valid or not (np.isfinite(alphas) & (alphas >= 0)).all():
            raise InputError(f"alphas must be numbers from 0 up; got {self.alphas!r}.")
        tuning = tuple(map(float, alphas)), True, self.cv, self.random_state
        return Settings(*tuning, **self._shared_params())
