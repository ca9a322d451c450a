"""How two stimuli are compared on each feature."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ._checks import check_option
from ._engine.wrappers import TransformerShell
from ._inputs.columns import SCALING, Columns, conform, learn_columns, scalings
from ._inputs.tables import as_table, find_column
from ._pairs.blocks import check_explicit
from ._pairs.design import Categorical
from .exceptions import InputError


class PairwiseFeatureTransformer(  # type: ignore[call-arg]
    OneToOneFeatureMixin, TransformerMixin, TransformerShell, auto_wrap_output_keys=None
):
    """Decide how two stimuli are compared on each feature.

    Two stimuli differ by Δ = 1 on a categorical feature if their levels differ.
    On a continuous one, Δ is their absolute difference over the training range.
    The output keeps one row per stimulus, and its dtypes carry the decision to the
    next step of a pipeline.

    Parameters
    ----------
    categorical_features : {"from_dtype", "all"} or array-like, default="from_dtype"
        By default, strings, booleans and categories are categorical, and numbers
        are continuous. Names, positions or a boolean mask add columns to the
        categorical ones.
    missing : {"ignore", "level", "error"}, default="ignore"
        With ``"ignore"``, Δ is 0 where either value is missing. ``"level"`` makes
        a missing value a category of its own; continuous features have no
        categories, and ignore theirs with a warning.

    Attributes
    ----------
    is_categorical_ : ndarray of shape (n_features,)
        Whether each feature is categorical.
    categories_ : list of length n_features
        The list of each feature's training levels; None for a continuous feature.
    data_min_ : ndarray of shape (n_features,)
        The training minimum of each continuous feature; NaN for the others.
    data_range_ : ndarray of shape (n_features,)
        What each continuous feature is divided by; NaN for the others.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem import PairwiseFeatureTransformer
    >>> X = pd.DataFrame({"tense": ["past", "past", "present"], "length": [2, 4, 6]})
    >>> PairwiseFeatureTransformer().fit(X).transform_pairs(X)
    array([[0. , 0.5],
           [1. , 1. ],
           [1. , 0.5]])
    """

    def __init__(
        self,
        *,
        categorical_features: str | ArrayLike = "from_dtype",
        missing: str = "ignore",
    ) -> None:
        self.categorical_features = categorical_features
        self.missing = missing

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn each feature's kind, and its levels or range.

        Parameters
        ----------
        X : array-like of shape (n_stimuli, n_features)
            The features.
        y : None
            Ignored.

        Returns
        -------
        self : PairwiseFeatureTransformer
            The fitted transformer.
        """
        check_option("missing", self.missing, ("ignore", "level", "error"))
        table = as_table(X)
        validate_data(self, table, skip_check_array=True)
        columns, _ = learn_columns(table, self._declared(), self.missing)
        self._columns = table.columns
        self.is_categorical_ = np.isnan(columns.spans)
        self.categories_ = columns.levels
        self.data_min_, self.data_range_ = columns.lows, columns.spans
        return self

    def transform(self, X: ArrayLike) -> pd.DataFrame:
        """Return categories for categorical features, and scale the others.

        Parameters
        ----------
        X : array-like of shape (n_stimuli, n_features)
            The features. A level that ``fit`` did not see is simply another level.

        Returns
        -------
        table : DataFrame of shape (n_stimuli, n_features)
            Columns of ``category`` and ``float64`` dtype.
        """
        table, learned = self._read(X)
        columns, scaling = {}, {}
        for f, name in enumerate(learned.names):
            feature, levels = learned.encode_one(f, table.iloc[:, f])
            scaling[name] = scalings(table, name)
            if isinstance(feature, Categorical):
                categories = pd.Index(levels, tupleize_cols=False)
                columns[name] = pd.Categorical.from_codes(feature.codes, categories)
            else:
                columns[name] = feature.values
                scaling[name] += ((self.data_min_[f], self.data_range_[f]),)
        result = pd.DataFrame(columns, index=table.index)
        result.attrs[SCALING] = scaling
        return result

    def transform_pairs(self, X: ArrayLike) -> np.ndarray:
        """Return the differences Δ of every pair. The estimators never need them.

        Parameters
        ----------
        X : array-like of shape (n_stimuli, n_features)
            The features.

        Returns
        -------
        differences : ndarray of shape (n_pairs, n_features)
            In the order of :func:`scipy.spatial.distance.pdist`.
        """
        table, learned = self._read(X)
        n_stimuli, n_features = table.shape
        remedy = "Fit an MLEM on X itself, which lists no pairs, or use a subsample."
        check_explicit(n_stimuli, n_features + 4, remedy)
        i, j = np.triu_indices(n_stimuli, 1)
        differences = np.empty((len(i), n_features))
        for f, feature in enumerate(learned.encode(table)):
            differences[:, f] = feature.differences(i, j)
        return differences

    def set_output(self, *, transform: str | None = None) -> Self:
        """Keep the pandas output, whose dtypes the next step depends on.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            Accepted, so that a pipeline can configure its other steps.

        Returns
        -------
        self : PairwiseFeatureTransformer
            The transformer, unchanged.
        """
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _read(self, X: ArrayLike) -> tuple[pd.DataFrame, Columns]:
        """X with the columns of `fit`, and what was learned of them."""
        check_is_fitted(self)
        names = self.get_feature_names_out().tolist()
        learned = self.categories_, self.data_min_, self.data_range_
        return conform(self, X, self._columns), Columns(names, *learned, self.missing)

    def _declared(self) -> np.ndarray:
        """The mask of the columns that `categorical_features` names."""
        keys = self.categorical_features
        if isinstance(keys, str):
            check_option("categorical_features", keys, ("from_dtype", "all"))
            return np.full(self.n_features_in_, keys == "all")
        if not isinstance(keys, Iterable):
            raise TypeError(f"categorical_features must be a list; got {keys!r}.")
        listed = list(keys)
        if listed and all(isinstance(key, bool | np.bool_) for key in listed):
            if len(listed) != self.n_features_in_:
                raise InputError(
                    f"The mask categorical_features has length {len(listed)}, but X "
                    f"has {self.n_features_in_} columns."
                )
            return np.array(listed)
        names = self.get_feature_names_out().tolist()
        found = [find_column(names, key, "categorical_features") for key in listed]
        return np.isin(np.arange(self.n_features_in_), found)
