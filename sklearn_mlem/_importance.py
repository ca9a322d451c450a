"""How much each feature matters, and whether it does at all."""

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ._checks import warnings_once
from ._distance_matrix import DistanceMatrix
from ._engine.folds import CV, RandomState
from ._engine.plan import Plan
from ._engine.result import FeatureGroups, Measure, over_folds
from ._engine.shells import Shell
from ._engine.wrappers import unwrap
from ._inputs.responses import as_responses
from ._regressor import MLEMRegressor
from ._stats.corrections import false_discovery


class ConditionalPermutationImportance(MetaEstimatorMixin, RegressorMixin, Shell):
    """Measure and test the importance of each feature of an MLEM.

    A feature's importance is the drop in held-out R² when its pair differences are
    permuted, given those of the other features (Chamma et al., 2023). Its p-value
    comes from a jackknife over stimuli, because pairs that share a stimulus are not
    independent. The test is conservative for balanced features, and can be liberal
    below about 30 stimuli.

    Parameters
    ----------
    estimator : estimator, default=None
        An MLEM, or a pipeline or a search that ends in one. None is a default
        :class:`MLEMRegressor`.
    cv : int, splitter or iterable, default=None
        An integer or None means shuffled folds. None is 5 of them, or fewer when a
        fold would hold under 4 stimuli or under 2 groups.
    conditional : bool, default=True
        Whether to permute only what the other features do not predict. If False,
        the differences themselves are permuted.
    feature_groups : dict of list, default=None
        Columns to permute and test together, under a name. They are reported in the
        order given, and the other columns follow singly.
    n_permutations : int, default=None
        The number of permutations to draw. None is the exact mean over all of them.
    imputer : regressor, default=None
        The model that predicts a feature's squared differences from the others',
        trained on at most 200,000 pairs. None is exact least squares.
    n_jobs : int, default=None
        The number of threads that share the folds.
    random_state : int or RandomState, default=None
        Seeds the folds, the permutations, and whatever has ``random_state=None``
        in ``estimator`` and ``imputer``.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    importances_ : ndarray of shape (n_features, n_splits)
        The importance in each fold; NaN in one whose distances are all equal.
    importances_mean_ : ndarray of shape (n_features,)
        The mean over the folds that are not NaN.
    importances_std_ : ndarray of shape (n_features,)
        The spread over those folds. It is not a confidence interval.
    pvalues_ : ndarray of shape (n_features,)
        The p-values, not corrected for multiple tests.
    cv_scores_ : ndarray of shape (n_splits,)
        The held-out R² over pairs.
    estimator_ : estimator
        The estimator, refitted on all stimuli.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of shape (n_columns,)
        Their names, if they were all strings.

    Examples
    --------
    >>> from sklearn_mlem import ConditionalPermutationImportance
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=3, weights=[20, 10, 0], random_state=0)
    >>> importance = ConditionalPermutationImportance(random_state=0)
    >>> summary = importance.fit(data.features, data.responses).summary()
    >>> (summary["pvalue_fdr"] < 0.05).tolist()
    [True, True, False]
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        cv: CV = None,
        conditional: bool = True,
        feature_groups: FeatureGroups = None,
        n_permutations: int | None = None,
        imputer: BaseEstimator | None = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.conditional = conditional
        self.feature_groups = feature_groups
        self.n_permutations = n_permutations
        self.imputer = imputer
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | DistanceMatrix,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Cross-validate the estimator, test its features, and refit it.

        Parameters
        ----------
        X : array-like of shape (n_stimuli, n_features)
            The features.
        y : array-like of shape (n_stimuli,) or (n_stimuli, n_units), or DistanceMatrix
            The responses or their distances.
        groups : array-like of shape (n_stimuli,), default=None
            Stimuli that are not independent, such as those of one item or run. Folds
            and the jackknife leave out whole groups, and pairs inside a group count
            in neither the held-out scores nor the test.

        Returns
        -------
        self : ConditionalPermutationImportance
            The fitted estimator.
        """
        estimator = MLEMRegressor() if self.estimator is None else self.estimator
        with warnings_once():
            plan = Plan(estimator, X, groups, self.cv, self.random_state, self.n_jobs)
            how = (
                self.conditional,
                self.feature_groups,
                self.n_permutations,
                self.imputer,
            )
            measure = Measure(plan, *how, tests=True, verbose=self.verbose)
            models = plan.models(as_responses(y))
            result = measure.of(models)
        validate_data(self, plan.table, skip_check_array=True)
        self.importances_ = result.importances
        self.importances_mean_, self.importances_std_ = over_folds(result.importances)
        self.pvalues_ = np.asarray(result.pvalues)
        self.cv_scores_ = result.scores
        self.estimator_ = models.estimator()
        self._names, self._weights = result.names, result.weights
        return self

    def summary(self) -> pd.DataFrame:
        """Return the results, a row for each feature or group of features.

        Returns
        -------
        summary : DataFrame of shape (n_features, 5)
            ``importance`` and ``std`` over the folds; ``weight`` in ``estimator_``,
            summed over a group; ``pvalue``; and ``pvalue_fdr``, adjusted over the
            rows by the method of Benjamini and Hochberg.
        """
        check_is_fitted(self)
        columns = {
            "importance": self.importances_mean_,
            "std": self.importances_std_,
            "weight": self._weights,
            "pvalue": self.pvalues_,
            "pvalue_fdr": false_discovery(self.pvalues_),
        }
        return pd.DataFrame(columns, index=pd.Index(self._names, name="feature"))

    def predict(self, X: ArrayLike) -> np.ndarray | DistanceMatrix:
        """Predict with ``estimator_``.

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
        return self.estimator_.predict(X)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike | DistanceMatrix,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """Score with ``estimator_``: the R² over the pairs within ``X``.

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
        check_is_fitted(self)
        if sample_weight is None:
            return self.estimator_.score(X, y)
        mlem, features = unwrap(self.estimator_, X)  # a search takes no weights
        return mlem.score(features, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags
