"""Metric-Learning Encoding Models."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ._checks import check_option
from ._distance_matrix import DistanceMatrix
from ._encoding import FeatureEncoder, ResponseEncoder, as_matrix, check_usable
from ._folds import RandomState, draw_seed, encode_groups, make_splits
from ._pairs.blocks import blocks
from ._pairs.design import Design
from ._pairs.distances import Metric
from ._pairs.limits import check_square
from ._pairs.moments import Moments
from ._pairs.pairs import Pairs
from ._pairs.predictor import ResponsePredictor
from ._pairs.solvers import metric_matrix, solve
from ._problem import Problem, Stimuli
from ._repeats import check_held_out, check_repeats
from ._validation import as_rows, as_table, check_enough, check_rows, check_weights
from .exceptions import InputError

ALPHAS = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3, 1e4)


class BaseMLEM(RegressorMixin, BaseEstimator):
    """What the MLEMs share: all but the choice of alpha."""

    metric: Metric
    target: str
    interactions: bool
    feature_distances: Mapping[str | int, DistanceMatrix] | None
    response_transformer: Any
    fit_intercept: bool
    n_jobs: int | None

    def _stimuli(self, X: Any) -> Stimuli:
        """Check and encode the features."""
        check_option("fit_intercept", self.fit_intercept, (False, True))
        self._check_alphas()
        table = as_table(X)
        encoder = FeatureEncoder(self.feature_distances, self.interactions)
        design = encoder.fit(table)
        check_enough(len(table))
        return Stimuli(table, encoder, design)

    def _problem(self, stimuli: Stimuli, y: Any) -> Problem:
        """Check and encode the responses."""
        settings = self.metric, self.target, self.response_transformer, self.n_jobs
        return Problem(stimuli, y, lambda: ResponseEncoder(*settings))

    def _check_alphas(self) -> np.ndarray:
        """The penalties to choose from."""
        raise NotImplementedError

    def _choose_alpha(self, problem: Problem, rows: np.ndarray, groups: Any) -> float:
        """The penalty of a model that is trained on `rows`."""
        return self._check_alphas()[0]

    def _fit(self, problem: Problem, groups: Any = None) -> Self:
        alpha = self._choose_alpha(problem, problem.rows, groups)
        return self._fit_alpha(problem, alpha)

    def _fit_alpha(self, problem: Problem, alpha: float) -> Self:
        pairs, responses = problem.pairs, problem.responses
        moments = pairs.fitting_moments(problem.rows)
        self._beta = solve(moments, pairs.design.terms, alpha, self.fit_intercept)
        self._gram = moments.gram
        problem.stimuli.encoder.warn_of_penalty(moments, alpha)
        self.metric_matrix_ = metric_matrix(self._beta, pairs.design.terms)
        self.coef_ = self.metric_matrix_.diagonal().copy()
        self.intercept_ = float(self._beta[0])

        self._features, self._responses = problem.stimuli.encoder, problem.encoder
        self.response_transformer_ = problem.encoder.transformer
        self.n_features_in_ = len(self.coef_)
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(self._features.transformer, "feature_names_in_"):
            self.feature_names_in_ = self._features.transformer.feature_names_in_
        self._predictor = None
        if not isinstance(responses, DistanceMatrix):
            self._unit_shape = responses.shape[1:]
            self._predictor = ResponsePredictor(pairs, as_matrix(responses), alpha)
        return self

    def _solve(
        self, moments: Moments, design: Design, rows: np.ndarray, alpha: float
    ) -> np.ndarray:
        """What `fit` on `rows` alone would give, in the units of `design`."""
        return solve(
            moments, design.terms, alpha, self.fit_intercept, design.spans(rows)
        )

    def _pairs(self, X: Any, y: Any) -> Pairs:
        """The pairs of other stimuli, as the fitted model sees them."""
        check_is_fitted(self)
        table = as_table(X)
        design = self._features.design(table)
        y = as_rows(y)
        check_rows(table, y)
        check_held_out(self._responses.texts, y)
        responses = self._responses.transform(y)
        check_rows(table, responses)
        check_enough(len(table), 2, "score")
        if self._predictor is not None and not isinstance(responses, DistanceMatrix):
            n_units, expected = as_matrix(responses).shape[1], np.prod(self._unit_shape)
            if n_units != expected:
                raise InputError(
                    f"y has {n_units} units, but had {expected:.0f} in fit."
                )
        return self._responses.pairs(design, responses)

    def _moments(self, X: Any, y: Any, sample_weight: Any = None) -> Moments:
        pairs = self._pairs(X, y)
        rows = pairs.design.stimuli
        moments = pairs.moments(rows, check_weights(sample_weight, len(rows)))
        check_usable(moments.n_pairs, "The test set")
        return moments

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike | DistanceMatrix,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Return the R² of the target over the pairs within ``X``.

        This is the paper's score. ``scoring="r2"`` is not: it compares ``predict``
        with the responses. Leave ``scoring`` at None to score pairs.

        Parameters
        ----------
        X : array-like of shape (n_stimuli, n_features)
            The features.
        y : array-like of shape (n_stimuli,) or (n_stimuli, n_units), or DistanceMatrix
            The responses or their distances.
        sample_weight : array-like of shape (n_stimuli,), default=None
            A pair weighs the product of the weights of its two stimuli.

        Returns
        -------
        score : float
            R², or NaN if all distances are equal.
        """
        return float(self._moments(X, y, sample_weight).r2(self._beta))

    def predict_distances(self, X: ArrayLike) -> np.ndarray:
        """Predict the neural distance of every pair, undoing the target.

        Parameters
        ----------
        X : array-like of shape (n_stimuli, n_features)
            The features.

        Returns
        -------
        distances : ndarray of shape (n_stimuli, n_stimuli)
            Zero on the diagonal. By default, the square root of c + ΔᵀWΔ.
        """
        check_is_fitted(self)
        table = as_table(X)
        check_square(len(table), "Predict for a part of the stimuli at a time.")
        design = Design(self._features.features(table), self._features.interactions)
        rows = design.stimuli
        distances = np.empty((len(rows), len(rows)))
        for block in blocks(len(rows), len(rows) * design.n_terms):
            t = design.predict(self._beta, rows[block, None], rows)
            distances[block] = self._responses.target.invert(t)
        np.fill_diagonal(distances, 0)
        return distances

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
        check_is_fitted(self)
        table = as_table(X)
        if self._predictor is None:
            index = table.index
            named = index.is_unique and not index.equals(pd.RangeIndex(len(index)))
            return DistanceMatrix(
                self.predict_distances(table), index if named else None
            )
        y = self._predictor.predict(self._features.features(table))
        return y.reshape(len(y), *self._unit_shape)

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
    alpha : float, default=1.0
        The penalty on W.
    metric : str or callable, default="euclidean"
        The distance between responses: anything that
        :func:`~sklearn.metrics.pairwise_distances` takes. Not used when ``y`` is a
        :class:`DistanceMatrix`.
    target : {"squared", "linear", "rank", "minmax"}, default="squared"
        What is regressed: the squared distance; the distance as it is, for one that
        is already squared, such as crossnobis or correlation distance; its quantile
        among the training pairs; or its square once the training pairs are scaled
        to [0, 1].
    interactions : bool, default=False
        Whether to learn the full W, and not just its diagonal.
    feature_distances : dict of DistanceMatrix, default=None
        For each column in it, by name or position, ``X`` holds labels of the matrix
        and Δ is read from there.
    response_transformer : transformer, default=None
        Fitted on the training ``y``, and applied to ``y`` first. With an
        :class:`HFActivationExtractor`, ``y`` is the sentences.
    fit_intercept : bool, default=True
        Whether to fit c, the target of two stimuli that share every feature.
    n_jobs : int, default=None
        The number of threads that share tiles of pairs, or folds.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weight of each feature: the diagonal of W.
    metric_matrix_ : ndarray of shape (n_features, n_features)
        W.
    intercept_ : float
        c.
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
        alpha: float = 1.0,
        *,
        metric: Metric = "euclidean",
        target: str = "squared",
        interactions: bool = False,
        feature_distances: Mapping[str | int, DistanceMatrix] | None = None,
        response_transformer: Any = None,
        fit_intercept: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.metric = metric
        self.target = target
        self.interactions = interactions
        self.feature_distances = feature_distances
        self.response_transformer = response_transformer
        self.fit_intercept = fit_intercept
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike | DistanceMatrix) -> Self:
        """Learn the weights from all pairs of stimuli.

        Parameters
        ----------
        X : array-like of shape (n_stimuli, n_features)
            The features, of at least four stimuli.
        y : array-like of shape (n_stimuli,) or (n_stimuli, n_units), or DistanceMatrix
            The responses or their distances.

        Returns
        -------
        self : MLEMRegressor
            The fitted model.
        """
        return self._fit(self._problem(self._stimuli(X), y))

    def _check_alphas(self) -> np.ndarray:
        if not isinstance(self.alpha, Real) or not 0 <= self.alpha < np.inf:
            raise InputError(f"alpha must be a number from 0 up; got {self.alpha!r}.")
        return np.array([self.alpha], dtype=float)


class MLEMRegressorCV(BaseMLEM):
    """An :class:`MLEMRegressor` whose penalty is chosen by cross-validation.

    It picks what a grid search would, from sums that are computed once per fold.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,), default=(1e-4, 1e-3, ..., 1e4)
        The penalties to try.
    cv : int, splitter or iterable, default=None
        An integer or None means shuffled folds. None is 5 of them, or fewer when a
        fold would hold under 4 stimuli or under 2 groups.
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
    response_transformer : transformer, default=None
        Fitted on the training ``y`` of each fold, and applied to ``y`` first.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    n_jobs : int, default=None
        The number of threads that share tiles of pairs, or folds.

    Attributes
    ----------
    alpha_ : float
        The penalty with the best mean held-out R².
    cv_scores_ : ndarray of shape (n_alphas, n_splits)
        The held-out R² of each penalty.
    coef_ : ndarray of shape (n_features,)
        The weight of each feature: the diagonal of W.
    metric_matrix_ : ndarray of shape (n_features, n_features)
        W.
    intercept_ : float
        The target of two stimuli that share every feature.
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
        cv: Any = None,
        random_state: RandomState = None,
        metric: Metric = "euclidean",
        target: str = "squared",
        interactions: bool = False,
        feature_distances: Mapping[str | int, DistanceMatrix] | None = None,
        response_transformer: Any = None,
        fit_intercept: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.cv = cv
        self.random_state = random_state
        self.metric = metric
        self.target = target
        self.interactions = interactions
        self.feature_distances = feature_distances
        self.response_transformer = response_transformer
        self.fit_intercept = fit_intercept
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
            Folds leave out whole groups, and pairs inside a group are not scored.

        Returns
        -------
        self : MLEMRegressorCV
            The fitted model.
        """
        stimuli = self._stimuli(X)
        check_repeats(y, encode_groups(groups, stimuli.table.index))
        return self._fit(self._problem(stimuli, y), groups)

    def _fit(self, problem: Problem, groups: Any = None) -> Self:
        self.cv_scores_ = self._cross_validate(problem, problem.rows, groups)
        self.alpha_ = self._best(self.cv_scores_)
        return self._fit_alpha(problem, self.alpha_)

    def _choose_alpha(self, problem: Problem, rows: np.ndarray, groups: Any) -> float:
        return self._best(self._cross_validate(problem, rows, groups))

    def _best(self, scores: np.ndarray) -> float:
        # A fold that scores NaN does so for every alpha.
        return float(self._check_alphas()[np.nansum(scores, axis=1).argmax()])

    def _cross_validate(
        self, problem: Problem, rows: np.ndarray, groups: Any
    ) -> np.ndarray:
        table, design = problem.stimuli.table, problem.stimuli.design
        codes = encode_groups(groups, table.index)
        inner = None if groups is None else np.asarray(groups)[rows]
        seed = draw_seed(self.random_state)
        try:
            splits = make_splits(self.cv, table.iloc[rows], inner, seed)
        except ValueError as error:
            if len(rows) == len(table):
                raise
            message = f"MLEMRegressorCV cannot split a training fold again. {error}"
            raise InputError(message) from error
        splits = [(rows[train], rows[test]) for train, test in splits]
        scores = []
        for fold in problem.folds(rows, splits, codes):
            spans = design.spans(fold.train_rows)
            betas = [
                solve(fold.train, design.terms, alpha, self.fit_intercept, spans)
                for alpha in self._check_alphas()
            ]
            scores.append(fold.test.r2(np.array(betas)))
        return np.transpose(scores)

    def _check_alphas(self) -> np.ndarray:
        alphas = np.atleast_1d(self.alphas)
        valid = alphas.dtype.kind in "iuf" and alphas.ndim == 1 and alphas.size
        if not valid or not (np.isfinite(alphas) & (alphas >= 0)).all():
            raise InputError(f"alphas must be numbers from 0 up; got {self.alphas!r}.")
        return alphas.astype(float)
