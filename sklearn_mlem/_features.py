"""How two stimuli are compared on each feature."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ._checks import check_option, warn
from ._pairs.features import Categorical, Continuous, Feature
from ._pairs.limits import check_explicit
from ._validation import as_table, find_column
from .exceptions import InputError

_SCALING = "sklearn_mlem_scaling"

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_TIMES = ("date", "datetime", "datetime64", "period", "timedelta", "timedelta64")


def scalings(table: pd.DataFrame, name: str) -> tuple[tuple[float, float], ...]:
    """The offset and scale of each transformer that a column has been through.

    They travel in `attrs`, so that numbers that were labels can still be recognised.
    """
    return table.attrs.get(_SCALING, {}).get(name, ())


class PairwiseFeatureTransformer(  # type: ignore[call-arg]
    OneToOneFeatureMixin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None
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

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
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
        self._fit_encode(X)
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
        table = self._check(X)
        columns, scaling = {}, {}
        for f, name in enumerate(self.get_feature_names_out()):
            feature, levels = self._encode_column(f, table.iloc[:, f])
            scaling[name] = scalings(table, name)
            if isinstance(feature, Categorical):
                categories = pd.Index(levels, tupleize_cols=False)
                columns[name] = pd.Categorical.from_codes(feature.codes, categories)
            else:
                columns[name] = feature.values
                scaling[name] += ((self.data_min_[f], self.data_range_[f]),)
        result = pd.DataFrame(columns, index=table.index)
        result.attrs[_SCALING] = scaling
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
        table = self._check(X)
        n_stimuli, n_features = table.shape
        remedy = "Fit an MLEM on X itself, which lists no pairs, or use a subsample."
        check_explicit(n_stimuli, n_features + 4, remedy)
        i, j = np.triu_indices(n_stimuli, 1)
        differences = np.empty((len(i), n_features))
        for f, feature in enumerate(self._encode(table)):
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

    def _fit_encode(self, X: Any) -> list[Feature]:
        check_option("missing", self.missing, ("ignore", "level", "error"))
        table = as_table(X)
        validate_data(self, table, skip_check_array=True)
        self._columns = table.columns
        self._names = self.get_feature_names_out().tolist()
        declared = self._declared()
        self.is_categorical_ = np.ones(len(declared), dtype=bool)
        self.categories_: list[Any] = [None] * len(declared)
        self.data_min_, self.data_range_ = np.full((2, len(declared)), np.nan)
        features = []
        for f, (_, column) in enumerate(table.items()):
            if declared[f] or _is_categorical(column, self._names[f]):
                self.categories_[f] = []
            else:
                self._fit_range(f, column)
            feature, self.categories_[f] = self._encode_column(f, column)
            features.append(feature)
        return features

    def _declared(self) -> np.ndarray:
        """The mask of the columns that `categorical_features` names."""
        keys: Any = self.categorical_features
        if isinstance(keys, str):
            check_option("categorical_features", keys, ("from_dtype", "all"))
            return np.full(self.n_features_in_, keys == "all")
        if not np.iterable(keys):
            raise TypeError(f"categorical_features must be a list; got {keys!r}.")
        keys = list(keys)
        if keys and all(isinstance(key, bool | np.bool_) for key in keys):
            if len(keys) != self.n_features_in_:
                raise InputError(
                    f"The mask categorical_features has length {len(keys)}, but X has "
                    f"{self.n_features_in_} columns."
                )
            return np.array(keys)
        found = [find_column(self._names, key, "categorical_features") for key in keys]
        return np.isin(np.arange(self.n_features_in_), found)

    def _fit_range(self, f: int, column: pd.Series) -> None:
        values = _numbers(column, self._names[f])
        low, high = np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)])
        self.is_categorical_[f] = False
        self.data_min_[f], self.data_range_[f] = low, high - low or 1.0
        if self.missing == "level" and np.isnan(values).any():
            warn(
                f"missing='level' does not apply to the continuous feature "
                f"{self._names[f]!r}, whose missing values are ignored. List it in "
                "categorical_features, or add a column that marks them."
            )

    def _check(self, X: Any) -> pd.DataFrame:
        """X as a table with the columns of `fit`, in their order."""
        check_is_fitted(self)
        table = as_table(X)
        if not table.columns.equals(self._columns):
            if set(table.columns) == set(self._columns):
                table = table[self._columns]
            validate_data(self, table, skip_check_array=True, reset=False)
        return table

    def _encode(self, table: pd.DataFrame) -> list[Feature]:
        columns = enumerate(table.items())
        return [self._encode_column(f, column)[0] for f, (_, column) in columns]

    def _encode_column(self, f: int, column: pd.Series) -> tuple[Feature, Any]:
        """Feature f in arrays, and its levels: those of `fit`, then any new ones."""
        name = self._names[f]
        if self.missing == "error" and (missing := column.isna().to_numpy()).any():
            raise InputError(
                f"The feature {name!r} is missing (NaN) in row {missing.argmax()}, and "
                "missing='error'. Fill it in, or use missing='ignore'."
            )
        if not self.is_categorical_[f]:
            values = (_numbers(column, name) - self.data_min_[f]) / self.data_range_[f]
            return Continuous(values), None
        try:
            codes, uniques = column.array.factorize()
        except TypeError as error:
            raise TypeError(
                f"Each value of the feature {name!r} must be a string, a boolean or a "
                f"number; got an {error}."
            ) from None
        seen = uniques.tolist()
        if self.missing == "level" and (codes < 0).any():
            seen.append("<missing>")  # which the code -1 then points to
        levels = list(dict.fromkeys([*self.categories_[f], *seen]))
        position = {level: code for code, level in enumerate(levels)}
        mapping = [position[level] for level in seen]
        if self.missing != "level" or not mapping:
            mapping.append(-1)
        return Categorical(np.array(mapping)[codes], len(levels)), levels


def _is_categorical(column: pd.Series, name: str) -> bool:
    kind = pd.api.types.infer_dtype(column)
    if kind in ("mixed", "mixed-integer"):  # NaN and pd.NA together can confuse it
        kind = pd.api.types.infer_dtype(column.dropna())
    if kind == "complex" or kind in _TIMES:
        raise InputError(
            f"The feature {name!r} has {kind} values. Convert it to real numbers, or "
            "list it in categorical_features."
        )
    if kind in ("mixed", "mixed-integer"):
        types = [isinstance(value, str) for value in column]
        if any(types) and pd.to_numeric(column, errors="coerce").notna().any():
            row = types.index(True)
            warn(
                f"The feature {name!r} mixes numbers with text ({column.iloc[row]!r} "
                f"in row {row}), so it is treated as categorical. Correct the value, "
                "or list the feature in categorical_features."
            )
    return kind not in _NUMBERS


def _numbers(column: pd.Series, name: str) -> np.ndarray:
    try:
        values = column.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The feature {name!r} was continuous in fit, but is no longer: {error}."
        ) from None
    if (infinite := np.isinf(values)).any():
        raise InputError(
            f"The feature {name!r} contains infinity in row {infinite.argmax()}. Use "
            "NaN for a missing value."
        )
    return values
