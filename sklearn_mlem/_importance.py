"""How much each feature matters, and whether it does at all."""

from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ._checks import warnings_once
from ._distance_matrix import DistanceMatrix
from ._engine.evaluator import Evaluator, warn_of_score
from ._engine.folds import CV, RandomState
from ._engine.plan import Plan
from ._engine.questions import Asked, FeatureGroups, ItemsLike, items_of_rows
from ._engine.result import long_table
from ._engine.significance import Significance
from ._engine.wrappers import Shell, unwrap
from ._inputs.responses import as_responses
from ._regressor import MLEMRegressor
from ._stored import State, upgrade_importance


class ConditionalPermutationImportance(MetaEstimatorMixin, RegressorMixin, Shell):
    """Measure and test the importance of each feature of an MLEM.

    A feature's importance is the drop in held-out R² when its pair differences are
    permuted, given those of the other features (Chamma et al., 2023). The importance
    says how much a feature matters, and the p-value whether it does at all. By default
    that comes from flipping the signs of whole stimuli, because pairs that share a
    stimulus are not independent. It does not rest on the MLEM's fit, so a feature of
    weight 0 can be significant.

    Parameters
    ----------
    estimator : estimator, default=None
        An MLEM, or a pipeline or a search that ends in one. None is a default
        :class:`MLEMRegressor`.
    cv : int, "pooled", splitter or iterable, default=None
        An integer means that many shuffled folds. None is five, or fewer when a fold
        would hold under 4 stimuli or 2 groups, repeated until about 200 stimuli have
        been held out. ``"pooled"`` is 20 such rounds, each of which is one "split".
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
        trained on at most 200,000 pairs. None is exact least squares. With one, any
        stimulus effects are removed once, on all stimuli.
    test : {"auto", "signflip"}, default="auto"
        The sign-flip test asks whether a feature shifts the responses, given the other
        features. Where it does not apply, ``"auto"`` tests the feature's weight with
        the jackknife: with many masked pairs, ``feature_distances`` or
        ``interactions``, and for a feature that several others determine.
        ``"signflip"`` refuses to.
    n_flips : int, default=999
        The number of sign flips to draw.
    n_jobs : int, default=None
        The number of threads that share the folds.
    random_state : int or RandomState, default=None
        Seeds the folds, the permutations, the flips, and whatever has
        ``random_state=None`` in ``estimator`` and ``imputer``. With None, the flips are
        always the same.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    importances_ : ndarray of shape (n_features, n_splits)
        The importance in each fold, weighed by that fold's share of the variance; NaN
        in one whose distances are all equal. Features that no pair tells apart get
        NaN, and one more row that measures them together.
    importances_mean_ : ndarray of shape (n_features,)
        The mean over the folds that are not NaN.
    importances_std_ : ndarray of shape (n_features,)
        The spread over those folds. It is not a confidence interval.
    pvalues_ : ndarray of shape (n_features,)
        The p-values, not corrected for multiple tests.
    cv_scores_ : ndarray of shape (n_splits,)
        The held-out R² over pairs, weighed likewise.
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
    >>> summary["significant"].tolist()
    [True, True, False]
    """

    __metadata_request__fit: ClassVar = {"groups": True, "items": True}
    __metadata_request__score: ClassVar = {"groups": True}

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        cv: CV = None,
        conditional: bool = True,
        feature_groups: FeatureGroups = None,
        n_permutations: int | None = None,
        imputer: BaseEstimator | None = None,
        test: str = "auto",
        n_flips: int = 999,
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
        self.test = test
        self.n_flips = n_flips
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | DistanceMatrix,
        groups: ArrayLike | None = None,
        items: ItemsLike = None,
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
            and the test take whole groups, and pairs inside a group take no part.
        items : array-like of shape (n_stimuli,) or dict, default=None
            The word or the condition that each stimulus uses, for all features or under
            the name of each. No feature is then credited with the likeness of an item
            to itself, and a second test speaks of new items.

        Returns
        -------
        self : ConditionalPermutationImportance
            The fitted estimator.
        """
        estimator = MLEMRegressor() if self.estimator is None else self.estimator
        with warnings_once():
            responses = as_responses(y)
            given = groups, self.cv, self.random_state, {0: responses}
            asked = Asked(
                items_of_rows(items, X), self.conditional, self.feature_groups
            )
            plan = Plan(estimator, X, *given, asked, self.n_jobs)
            # An imputer must meet the same terms in a test fold that it was trained on.
            plan.splits.once |= self.imputer is not None
            evaluator = Evaluator(
                plan,
                Significance(self.test, self.n_flips),
                n_permutations=self.n_permutations,
                imputer=self.imputer,
            )
            models = plan.models(responses)
            result = evaluator(models, self.verbose)
            warn_of_score(result.score[0])
        validate_data(self, plan.table, skip_check_array=True)
        columns = {name: values[0] for name, values in result.columns().items()}
        self.importances_ = result.values["importances"][0]
        self.importances_mean_ = columns.pop("importance")
        self.importances_std_ = columns.pop("std")
        self.pvalues_ = columns["pvalue"]
        self.cv_scores_ = result.values["scores"][0]
        self.estimator_ = models.estimator()
        self._names, self._weights = result.names, columns.pop("weight")
        self._tests = {name: columns[name] for name in columns if name != "score"}
        return self

    def summary(self) -> pd.DataFrame:
        """Return the results, a row for each feature or group of features.

        Returns
        -------
        summary : DataFrame of shape (n_features, n_columns)
            The columns of :func:`~sklearn_mlem.analysis.layer_profile`, but for
            ``layer`` and ``score``. Read ``importance`` and ``significant``.
        """
        check_is_fitted(self)
        columns = {
            "importance": self.importances_mean_,
            "std": self.importances_std_,
            "weight": self._weights,
            **self._tests,
        }
        return long_table({"feature": self._names}, columns).set_index("feature")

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
        groups: ArrayLike | None = None,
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
        groups : array-like of shape (n_stimuli,), default=None
            Pairs inside a group are left out.

        Returns
        -------
        score : float
            R², or NaN if all distances are equal.
        """
        check_is_fitted(self)
        mlem, features = unwrap(self.estimator_, X)  # a search may score otherwise
        return mlem.score(features, y, sample_weight, groups)

    def _restore(self, state: State, version: int) -> State:
        return upgrade_importance(state, version)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags
