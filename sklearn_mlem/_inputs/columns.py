"""What is learned of each column of a table, and what looks wrong in one."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from .._checks import warn
from .._pairs.design import Categorical, Continuous, Feature
from ..exceptions import InputError
from .labels import holds_labels, is_summary
from .tables import BOTH_FORMS, as_table

SCALING = "sklearn_mlem_scaling"
BLANK = "<missing>"

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_TIMES = ("date", "datetime", "datetime64", "period", "timedelta", "timedelta64")
MANY_COLUMNS = (
    "If they are the dimensions of an embedding, make them one feature with "
    f"feature_vectors. If they are activations, swap X and y. {BOTH_FORMS}"
)
# So many continuous features are more likely to be activations.
_SUSPECT_FEATURES = 128
# With fewer stimuli, a real feature may well be different for each.
_SUSPECT_STIMULI = 8
# A value is stray if its gap to all others is so many times their range.
_SUSPECT_GAP = 3


def scalings(table: pd.DataFrame, name: str) -> tuple[tuple[float, float], ...]:
    """The offset and scale of each transformer that a column has been through.

    They travel in `attrs`, so that numbers that were labels can still be recognised.
    """
    return table.attrs.get(SCALING, {}).get(name, ())


@dataclass(frozen=True)
class Columns:
    """The kind of each feature, with its training levels or its training range."""

    names: list[str]
    levels: list[list[Hashable] | None]  # None for a continuous feature
    lows: np.ndarray  # NaN for a categorical one, as in `spans`
    spans: np.ndarray
    missing: str = "ignore"

    def encode(self, table: pd.DataFrame) -> list[Feature]:
        """The features of a table with these columns."""
        return [self.encode_one(f, table.iloc[:, f])[0] for f in range(len(self.names))]

    def encode_one(self, f: int, column: pd.Series) -> tuple[Feature, list | None]:
        """Feature f in arrays, and its levels: those of training, then any new ones."""
        name = self.names[f]
        if self.missing == "error" and (missing := column.isna().to_numpy()).any():
            raise InputError(
                f"The feature {name!r} is missing (NaN) in row {missing.argmax()}, and "
                "missing='error'. Fill it in, or use missing='ignore'."
            )
        if (known := self.levels[f]) is None:
            values = (_numbers(column, name) - self.lows[f]) / self.spans[f]
            return Continuous(values), None
        try:
            codes, uniques = column.array.factorize()
        except TypeError as error:
            raise TypeError(
                f"Each value of the feature {name!r} must be a string, a boolean or a "
                f"number; got an {error}."
            ) from None
        seen = uniques.tolist()
        is_level = self.missing == "level" or known[:1] == [BLANK]
        if is_level and (codes < 0).any():
            seen.append(BLANK)  # which the code -1 then points to
        levels = list(dict.fromkeys([*known, *seen]))
        position = {level: code for code, level in enumerate(levels)}
        mapping = [position[level] for level in seen]
        if not is_level or not mapping:
            mapping.append(-1)
        return Categorical(np.array(mapping)[codes], len(levels)), levels


def learn_columns(
    table: pd.DataFrame, declared: np.ndarray | None = None, missing: str = "ignore"
) -> tuple[Columns, list[Feature]]:
    """The columns of a training table, and its features.

    `declared` marks the columns that are categorical whatever their dtype.
    """
    names = column_names(table)
    _check_no_totals(table)
    lows, spans = np.full((2, len(names)), np.nan)
    levels: list[list[Hashable] | None] = [[] for _ in names]
    for f, (name, (_, column)) in enumerate(zip(names, table.items(), strict=True)):
        marks = missing == "ignore" and column.hasnans and _count_values(column) == 1
        if marks:  # as 1 or blank does, it says which stimuli have the feature
            levels[f] = [BLANK]
        if (
            marks
            or (declared is not None and declared[f])
            or _is_categorical(column, name)
        ):
            continue
        values = _numbers(column, name)
        if holds_labels(name) and (np.nan_to_num(values) % 1 == 0).all():
            continue
        low, high = np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)])
        levels[f], lows[f], spans[f] = None, low, high - low or 1.0
        if missing == "level" and np.isnan(values).any():
            warn(
                f"missing='level' does not apply to the continuous feature {name!r}, "
                "whose missing values are ignored. List it in categorical_features, or "
                "add a column that marks them.",
                "categorical_features",
            )
    blank = Columns(names, levels, lows, spans, missing)
    found = [blank.encode_one(f, table.iloc[:, f]) for f in range(len(names))]
    learned = Columns(names, [levels for _, levels in found], lows, spans, missing)
    return learned, [feature for feature, _ in found]


def _count_values(column: pd.Series) -> int:
    return len(column.dropna().astype(str).unique())


def _check_no_totals(table: pd.DataFrame) -> None:
    """Refuse a table whose last row sums up the others, and so is no stimulus."""
    numbers = table.select_dtypes("number").to_numpy(float, na_value=np.nan)
    if numbers.size and is_summary([table.index[-1], *table.iloc[-1]], numbers):
        raise InputError(
            f"The last row of X, {table.index[-1]!r}, holds the totals or the means of "
            "the rows above it, so it is no stimulus. Drop it."
        )


def column_names(table: pd.DataFrame) -> list[str]:
    """The names of the columns if they are strings, and else x0, x1 and so on."""
    named = [isinstance(name, str) for name in table.columns]
    if any(named) and not all(named):
        raise TypeError(
            "Feature names are only supported if all input features have string "
            f"names; got {table.columns.tolist()}. Use X.rename(columns=str)."
        )
    return list(table) if all(named) else [f"x{f}" for f in range(len(named))]


def conform(estimator: BaseEstimator, X: ArrayLike, columns: pd.Index) -> pd.DataFrame:
    """X as a table with the `columns` that `estimator` was fitted on, in order."""
    table = as_table(X)
    if not table.columns.equals(columns):
        if set(table.columns) == set(columns):
            table = table[columns]
        validate_data(estimator, table, skip_check_array=True, reset=False)
    return table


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
                "or list the feature in categorical_features.",
                "categorical_features",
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


def warn_of_suspects(
    table: pd.DataFrame,
    columns: Columns,
    features: list[Feature],
    groups: np.ndarray | None,
) -> None:
    """Look at each column of a training table."""
    if columns.levels.count(None) >= _SUSPECT_FEATURES:
        warn(f"X has {len(features)} features. {MANY_COLUMNS}")
    if len(table) < _SUSPECT_STIMULI:
        return
    for f, (name, feature) in enumerate(zip(columns.names, features, strict=True)):
        if isinstance(feature, Continuous):
            # Undo the scalings, to see the numbers that the user gave.
            values = feature.values * columns.spans[f] + columns.lows[f]
            for offset, scale in scalings(table, name)[::-1]:
                values = values * scale + offset
            _look_at_numbers(name, values)
        elif type(feature) is Categorical:
            _look_at_levels(name, feature, groups)


def _look_at_levels(name: str, feature: Categorical, groups: np.ndarray | None) -> None:
    if feature.n_levels > 0.95 * len(feature.codes):
        every = "every" if feature.n_levels == len(feature.codes) else "nearly every"
        warn(
            f"The feature {name!r} is distinct for {every} stimulus, like an "
            "identifier, so it explains no distance. Drop it, or give each of its "
            "values a vector in feature_vectors=.",
            "ignore",
        )
    elif groups is not None:
        codes, groups = feature.codes[feature.present], groups[feature.present]
        home = np.zeros(feature.n_levels, dtype=int)
        home[codes] = groups
        if (home[codes] == groups).all() and 1 < len(np.unique(codes)) < len(codes):
            warn(
                f"The feature {name!r} is equal only inside groups. Pairs inside a "
                "group are left out, so no pair can measure it. Drop it, or choose "
                "other groups.",
                "ignore",
            )


def _look_at_numbers(name: str, values: np.ndarray) -> None:
    if (abs(np.diff(values) - 1) < 1e-6).all():
        warn(
            f"The feature {name!r} only counts the rows. Drop it, unless the order of "
            "the stimuli is meant to be a feature."
        )
    distinct, counts = np.unique_counts(values[~np.isnan(values)])
    if len(distinct) < 5:
        return
    for end, rest in ((0, distinct[1:]), (-1, distinct[:-1])):
        far = abs(rest - distinct[end]).min() > _SUSPECT_GAP * np.ptp(rest)
        if far and counts[end] < counts.sum() / 4:
            warn(
                f"The feature {name!r} has the value {distinct[end]:g} in row "
                f"{np.argmax(values == distinct[end])}, far from all its others, which "
                f"lie between {rest[0]:g} and {rest[-1]:g}. One such value can decide "
                "every feature's importance. If it marks a missing value, replace it "
                "with NaN; if it is real, use the feature's logarithm or its ranks."
            )
