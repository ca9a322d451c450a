"""What a table measures, which of its rows are drawn, and which are significant."""

from collections.abc import Hashable, Iterable, Sequence, Sized
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.typing import ColorType

from .._checks import check_count, check_fraction, check_option
from ..analysis._tables import check_table
from ..exceptions import InputError
from ._looks import GREY, Entry, Look, count_entries, line_entry, styles

# The verdicts of a table's test.
SIGNIFICANT, THESE_ITEMS, NOT_SIGNIFICANT, UNTESTED = range(4)
_LEVEL = 0.05  # that of a stored verdict
# In the order of preference, for a table that stores no verdict.
_CORRECTIONS = {
    "pvalue_cluster": "cluster",
    "pvalue_fwer": "FWER",
    "pvalue_fdr": "FDR",
    "pvalue": "uncorrected",
}


class Kind(NamedTuple):
    """How to read a table. The defaults are `layer_profile`'s."""

    measure: str = "importance"
    label: str = "Importance (drop in held-out R²)"
    chance: float = 0.0
    series: str = "feature"
    spread: str = "folds"  # what the band is taken over
    two_sided: bool = False


_GROUP = Kind(spread="subjects")
_WEIGHTS = _GROUP._replace(measure="weight", label="Weight")
_RSA = Kind("correlation", "Correlation with neural distances")
_CONTRAST = Kind("difference", "Difference in importance (a − b)", two_sided=True)
DECODING = Kind("auc", "Decoding AUC", 0.5)
NESTING = Kind("nesting", "Nesting", 0.5)
# A CSV keeps only columns, so a table is of the first kind whose columns it has.
_KINDS = {
    ("importance", "weight"): Kind(),
    ("importance", "sign_flips"): Kind(),
    ("importance", "n_models"): Kind(spread="models"),
    ("importance", "n_subjects"): _GROUP,
    ("importance", "pvalue_fwer"): _GROUP,  # as version 0.1 wrote it
    ("importance",): Kind(),
    ("weight", "n_subjects"): _WEIGHTS,
    ("weight", "subject"): _WEIGHTS,
    ("difference", "weight_a"): _CONTRAST._replace(
        label="Difference in weight (a − b)"
    ),
    ("difference",): _CONTRAST,
    ("auc",): DECODING,
    ("correlation", "method"): _RSA._replace(series="method"),
    ("correlation",): _RSA,
    ("nesting",): NESTING,
}


def kind_of(table: pd.DataFrame) -> Kind:
    """The kind of a table, whole or cut down to some of its columns."""
    return next((_KINDS[key] for key in _KINDS if set(key) <= set(table)), Kind())


class Reading:
    """A table's `rows`, and the words for its band and for its test.

    The rows have a model, layer, feature, value, low, high, verdict and n_items, and
    any `keys`: the columns that tell apart several rows of a feature at one layer.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        name: str = "profile",
        *,
        kind: Kind | None = None,
        keys: Sequence[str] = (),
        significance: float = 0.05,
        pvalue: str | None = None,
        confidence: float | None = None,
        standard_error: bool = False,
    ) -> None:
        check_fraction("significance", significance)
        check_table(table, name, ["layer"], "layer_profile")
        self.kind = kind = kind or kind_of(table)
        check_table(table, name, [kind.series, kind.measure], "layer_profile")
        self.name = name
        self.table = table = table.reset_index(drop=True)
        check_values(table, name, kind.measure)
        rows = table[["layer", *keys]].assign(feature=table[kind.series].astype(object))
        rows["model"] = table.get("model", "")
        rows["value"] = table[kind.measure].astype(float)
        rows["low"], rows["high"], self.band = self._band(confidence, standard_error)
        rows["verdict"], self._words = _judge(table, name, pvalue, significance)
        rows["n_items"], self.tested = table.get("n_items", np.nan), bool(self._words)
        self.rows = rows = rows.dropna(subset="feature")
        if (repeated := rows.duplicated(["model", "layer", "feature", *keys])).any():
            row = rows[repeated].iloc[0]
            raise InputError(
                f"{name} has two rows for {row['feature']!r} at layer {row['layer']}. "
                "Tell several profiles apart with a 'model' column.",
                parameter=name,
            )
        self.models = rows["model"].unique().tolist()

    def _band(
        self, confidence: float | None, standard_error: bool
    ) -> tuple[pd.Series, pd.Series, str]:
        table, spread = self.table, self.kind.spread
        if {"ci_low", "ci_high"} <= set(table) and table["ci_low"].notna().any():
            words = interval_words(table, confidence)
            words += "\nover models" * (spread == "models")
            return table["ci_low"].astype(float), table["ci_high"].astype(float), words
        value, half, words = table[self.kind.measure], table.get("std", np.nan), "SD"
        if standard_error and "n_subjects" in table:
            half, words = half / np.sqrt(table["n_subjects"].astype(float)), "SE"
        low, high = (value - half).astype(float), (value + half).astype(float)
        return low, high, f"± 1 {words} over {spread}"

    def choose(
        self, features: object, top: int | None, include: object = None
    ) -> list[Hashable]:
        """As `choose_features`, by each feature's peak in any layer."""
        size = self.rows["value"].abs() if self.kind.two_sided else self.rows["value"]
        peaks = size.groupby(self.rows["feature"], sort=False).max()
        return choose_features(peaks, features, top, include)

    def of(self, features: list[Hashable]) -> pd.DataFrame:
        """The rows of some features."""
        return self.rows[self.rows["feature"].isin(features)]

    def check_one_model(self) -> None:
        """Refuse several models, for a figure that has no panel for each."""
        if len(self.models) > 1:
            raise InputError(
                f"{self.name} holds the models {self.models}. Draw one at a time.",
                parameter=self.name,
            )

    def scores(self, model: Hashable) -> pd.DataFrame:
        """The held-out R² of each of a model's layers."""
        check_table(self.table, self.name, ["score"], "layer_profile")
        own = self.rows.index[self.rows["model"] == model]
        return self.table.loc[own, ["layer", "score"]].drop_duplicates("layer")

    def count(self, features: list[Hashable]) -> list[Entry]:
        """A heading that says so if some features are left out."""
        return count_entries(len(features), self.rows["feature"].nunique())

    def label(self, feature: Hashable) -> str:
        """A feature's name, with its number of items if it has any."""
        counts = self.of([feature])["n_items"].dropna().unique()
        if len(counts) != 1:
            return str(feature)
        return f"{feature} ({counts[0]:,.0f} items)"

    def key(
        self, rows: pd.DataFrame, marks: dict[int, Look], lacking: str = "no mark"
    ) -> list[Entry]:
        """The legend's line for each verdict in these rows, with its mark if any."""
        words = dict(self._words)
        if self.tested and rows["n_items"].notna().any():
            words[SIGNIFICANT] += "\nand for new items too,\nif they are enough to test"
        found = set(rows.dropna(subset="value")["verdict"])
        return [
            line_entry(text, {"color": GREY} | marks[verdict])
            if verdict in marks
            else line_entry(f"{lacking}: {text}", {"ls": ""})
            for verdict, text in words.items()
            if verdict in found
        ]


def _judge(
    table: pd.DataFrame, name: str, pvalue: str | None, level: float
) -> tuple[np.ndarray, dict[int, str]]:
    """Each row's verdict, and the words for each. No other code decides this.

    A stored verdict stands, unless the user asks for another column or level.
    """
    asked = pvalue is not None or level != _LEVEL
    stored = "significant" in table and not asked
    if pvalue is not None:
        check_option("pvalue", pvalue, list(_CORRECTIONS))
        if pvalue not in table:
            message = f"pvalue is {pvalue!r}, but {name} has no such column."
            raise InputError(message, parameter="pvalue")
    else:  # a stored verdict comes from one of the first two
        known = list(_CORRECTIONS)[: 2 if stored else None]
        pvalue = next((column for column in known if column in table), None)
    if pvalue is None and "significant" not in table:
        return np.full(len(table), SIGNIFICANT), {}
    if pvalue is None and asked:
        message = f"significance is {level}, but {name} has no p-values to judge anew."
        raise InputError(message, parameter="significance")

    found = _flags(table, name, "significant")
    for_items = _flags(table, name, "significant_items")
    if not stored:
        found = _under(table, pvalue, level, found)
    if asked or "significant_items" not in table:
        alike = str(pvalue).replace("pvalue", "pvalue_items")
        if (column := alike if alike in table else "pvalue_items_fdr") in table:
            for_items = _under(table, column, level, for_items)
    cases = [np.isnan(found), found == 0, for_items == 0]
    verdicts = np.select(cases, [UNTESTED, NOT_SIGNIFICANT, THESE_ITEMS], SIGNIFICANT)
    test = "" if pvalue is None else f"\n({_CORRECTIONS[pvalue]} p < {level:g})"
    return verdicts, {
        SIGNIFICANT: f"significant{test}",
        THESE_ITEMS: "significant, but not\nshown for new items",
        NOT_SIGNIFICANT: f"not significant{test.replace('<', '≥')}",
        UNTESTED: "no verdict: no test,\nor too few cases",
    }


def _flags(table: pd.DataFrame, name: str, column: str) -> np.ndarray:
    """A stored verdict as 1, 0 or NaN. A table without it holds nothing back."""
    if column not in table:
        return np.ones(len(table))
    try:
        return table[column].astype("boolean").to_numpy(float, na_value=np.nan)
    except TypeError as error:
        raise InputError(
            f"The column {column!r} of {name} must hold True, False or nothing. If "
            "rows were averaged, drop it and the p-values, which no longer hold.",
            parameter=name,
        ) from error


def _under(
    table: pd.DataFrame, column: str | None, level: float, stored: np.ndarray
) -> np.ndarray:
    """1 where a p-value is under the level, 0 where it fails, and otherwise NaN."""
    p = table[column].to_numpy(float, na_value=np.nan)
    # Where no data could have passed the stored test, to fail another says nothing.
    return np.select([p < level, np.isnan(p + stored)], [1, np.nan], 0)


def check_values(table: pd.DataFrame, name: str, column: str) -> None:
    """Refuse a table that would give an empty figure."""
    if table[column].isna().all():
        message = f"{name} has nothing to draw: every {column} is NaN."
        raise InputError(message, parameter=name)


def choose(name: str, wanted: object, known: list[Hashable]) -> list[Hashable]:
    """What the user asked for, which must be among the `known`. None is all."""
    if wanted is None:
        return known
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        wanted = [wanted]
    items = list(dict.fromkeys(wanted))
    if not items or any(item not in known for item in items):
        raise InputError(f"{name} must be among {known}; got {items}.", parameter=name)
    return items


def choose_features(
    peaks: pd.Series, features: object, top: int | None, include: object = None
) -> list[Hashable]:
    """The features asked for, or else the `top` ones, and then those to `include`."""
    known = peaks.index.tolist()
    if features is not None:
        chosen = choose("features", features, known)
    else:
        if top is not None:
            check_count("top", top)
        chosen = peaks.sort_values(ascending=False, kind="stable").index[:top].tolist()
    if include is None or (isinstance(include, Sized) and not len(include)):
        return chosen
    return list(dict.fromkeys(chosen + choose("include", include, known)))


def by_layer(table: pd.DataFrame) -> dict[Hashable, pd.DataFrame]:
    """The rows of each layer, in order of appearance."""
    return dict(iter(table.groupby("layer", sort=False, observed=True)))


def interval_words(table: pd.DataFrame, confidence: float | None) -> str:
    """What to call a table's interval: with its level, where that is known."""
    known = table.attrs.get("confidence", confidence)
    if confidence is not None:
        check_fraction("confidence", confidence)
        if known != confidence:
            message = f"confidence is {confidence}, but the table's level is {known}."
            raise InputError(message, parameter="confidence")
    return ("" if known is None else f"{100 * known:g}% ") + "confidence interval"


def feature_colors(profile: pd.DataFrame) -> dict[Hashable, ColorType]:
    """Give each feature a colour, to keep through all the figures of a study.

    There are 12 colours. Past that they repeat, with dashed lines and hatched areas.

    Parameters
    ----------
    profile : DataFrame
        From :func:`~sklearn_mlem.analysis.layer_profile`, or any other table that
        :class:`ProfileDisplay` draws.

    Returns
    -------
    colors : dict
        The colour of each feature, from the highest peak to the lowest. Pass it as
        ``colors`` to each Display's ``plot``. Its order sets the markers.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.plot import feature_colors
    >>> profile = {"layer": 1, "feature": ["case", "tense"], "importance": [0.1, 0.4]}
    >>> feature_colors(pd.DataFrame(profile))
    {'tense': '#0072B2', 'case': '#D55E00'}
    """
    looks = styles(Reading(profile).choose(None, None))
    return {name: look["color"] for name, look in looks.items()}
