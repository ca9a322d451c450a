"""What a table measures, which of its rows are drawn, and which are significant."""

from collections.abc import Hashable, Iterable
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
_CORRECTIONS = {
    "pvalue": "uncorrected",
    "pvalue_fdr": "FDR",
    "pvalue_fwer": "FWER",
    "pvalue_cluster": "cluster",
}


class Kind(NamedTuple):
    """How to read a table. The defaults are `layer_profile`'s."""

    measure: str = "importance"
    label: str = "Importance (drop in held-out R²)"
    chance: float = 0.0
    series: str = "feature"
    spread: str = "folds"  # what the band is taken over
    pvalues: tuple[str, ...] = ("pvalue_fdr", "pvalue_fwer", "pvalue")
    two_sided: bool = False


_GROUP = Kind(spread="subjects", pvalues=("pvalue_fwer", "pvalue_fdr", "pvalue"))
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

    The rows have a model, layer, feature, value, low, high, verdict and n_items.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        name: str = "profile",
        *,
        kind: Kind | None = None,
        significance: float = 0.05,
        pvalue: str | None = None,
        confidence: float | None = None,
        over_time: bool = False,
    ) -> None:
        check_fraction("significance", significance)
        check_table(table, name, ["layer"], "layer_profile")
        self.kind = kind = kind or kind_of(table)
        check_table(table, name, [kind.series, kind.measure], "layer_profile")
        self.name = name
        self.table = table = table.reset_index(drop=True)
        check_values(table, name, kind.measure)
        rows = table[["layer"]].assign(feature=table[kind.series].astype(object))
        rows["model"] = table.get("model", "")
        rows["value"] = table[kind.measure].astype(float)
        rows["low"], rows["high"], self.band = self._band(confidence, over_time)
        preferred = ["pvalue_cluster"] * over_time + [table.attrs.get("pvalue", "")]
        rows["verdict"], self._words = self._judge(pvalue, significance, preferred)
        rows["n_items"], self.tested = table.get("n_items", np.nan), bool(self._words)
        self.rows = rows = rows.dropna(subset="feature")
        if (repeated := rows.duplicated(["model", "layer", "feature"])).any():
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
        if {"ci_low", "ci_high"} <= set(table):
            words = interval_words(table, confidence)
            words += "\nover models" * (spread == "models")
            return table["ci_low"].astype(float), table["ci_high"].astype(float), words
        value, half, words = table[self.kind.measure], table.get("std", np.nan), "SD"
        if standard_error and "n_subjects" in table:
            half, words = half / np.sqrt(table["n_subjects"].astype(float)), "SE"
        low, high = (value - half).astype(float), (value + half).astype(float)
        return low, high, f"± 1 {words} over {spread}"

    def _judge(
        self, pvalue: str | None, level: float, preferred: list[str]
    ) -> tuple[np.ndarray, dict[int, str]]:
        """Each row's verdict, and the words for each. No other code decides this."""
        table = self.table
        if pvalue is None:
            known = (p for p in (*preferred, *self.kind.pvalues) if p in table)
            if (pvalue := next(known, None)) is None:
                return np.full(len(table), SIGNIFICANT), {}
        check_option("pvalue", pvalue, list(_CORRECTIONS))
        if pvalue not in table:
            message = f"pvalue is {pvalue!r}, but {self.name} has no such column."
            raise InputError(message, parameter="pvalue")
        p = table[pvalue].astype(float)
        limited = np.zeros(len(table), dtype=bool)
        column = "pvalue_items" if pvalue == "pvalue" else "pvalue_items_fdr"
        if column in table:
            # Items that are too few for any test have not shown the effect either.
            has_items = table.get("n_items", table[column]).notna()
            limited = has_items & ~(table[column].astype(float) < level)
        cases = [p.isna(), p >= level, limited]
        found = np.select(cases, [UNTESTED, NOT_SIGNIFICANT, THESE_ITEMS], SIGNIFICANT)
        return found, {
            SIGNIFICANT: f"significant\n({_CORRECTIONS[pvalue]} p < {level:g})",
            THESE_ITEMS: "significant, but not\nshown for new items",
            NOT_SIGNIFICANT: f"not significant\n({_CORRECTIONS[pvalue]} p ≥ {level:g})",
            UNTESTED: "no p-value",
        }

    def choose(self, features: object, top: int | None) -> list[Hashable]:
        """The features asked for, or else the `top` ones by their peak."""
        size = self.rows["value"].abs() if self.kind.two_sided else self.rows["value"]
        peaks = size.groupby(self.rows["feature"], sort=False).max()
        return choose_features(peaks, features, top)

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
        words, has_items = dict(self._words), rows["n_items"].notna()
        if self.tested and has_items.any():
            which = "" if has_items.all() else ",\nif the feature has items"
            words[SIGNIFICANT] += f"\nand for new items too{which}"
        found = set(rows.dropna(subset="value")["verdict"])
        return [
            line_entry(text, {"color": GREY} | marks[verdict])
            if verdict in marks
            else line_entry(f"{lacking}: {text}", {"ls": ""})
            for verdict, text in words.items()
            if verdict in found
        ]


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
    peaks: pd.Series, features: object, top: int | None
) -> list[Hashable]:
    """The features asked for, or else the `top` ones by their peak."""
    if features is not None:
        return choose("features", features, peaks.index.tolist())
    if top is not None:
        check_count("top", top)
    return peaks.sort_values(ascending=False, kind="stable").index[:top].tolist()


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
