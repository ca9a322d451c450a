"""Any table of layers and features, in the one set of columns that Displays draw."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from matplotlib.typing import ColorType

from .._checks import check_fraction, check_option
from ..analysis._tables import check_table
from ..exceptions import InputError
from ._choices import choose_features
from ._kinds import Kind, kind_of
from ._looks import Entry, count_entries, styles

# The verdicts of a table's test.
SIGNIFICANT, THESE_ITEMS, NOT_SIGNIFICANT, UNTESTED = range(4)
_CORRECTIONS = {
    "pvalue": "uncorrected",
    "pvalue_fdr": "FDR",
    "pvalue_fwer": "FWER",
    "pvalue_cluster": "cluster",
}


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
        standard_error: bool = False,
    ) -> None:
        check_fraction("significance", significance)
        check_table(table, name, ["layer"], "layer_profile")
        self.kind = kind = kind or kind_of(table)
        check_table(table, name, [kind.series, kind.measure], "layer_profile")
        self.name, self.level = name, significance
        self.table = table = table.reset_index(drop=True)
        value = table[kind.measure].astype(float)
        if value.isna().all():
            message = f"{name} has nothing to draw: every {kind.measure} is NaN."
            raise InputError(message, parameter=name)
        rows = table[["layer"]].assign(feature=table[kind.series].astype(object))
        rows["model"], rows["value"] = table.get("model", ""), value
        rows["low"], rows["high"], self.band = self._band(confidence, standard_error)
        self.pvalue = self._choose_test(pvalue)
        rows["verdict"], rows["n_items"] = self._judge(), table.get("n_items", np.nan)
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

    def _choose_test(self, pvalue: str | None) -> str | None:
        if pvalue is None:
            preferred = self.table.attrs.get("pvalue"), *self.kind.pvalues
            return next((p for p in preferred if p in self.table), None)
        check_option("pvalue", pvalue, list(_CORRECTIONS))
        if pvalue not in self.table:
            message = f"pvalue is {pvalue!r}, but {self.name} has no such column."
            raise InputError(message, parameter="pvalue")
        return pvalue

    def _judge(self) -> np.ndarray:
        table = self.table
        if self.pvalue is None:
            return np.full(len(table), SIGNIFICANT)
        p = table[self.pvalue].astype(float)
        limited = np.zeros(len(table), dtype=bool)
        column = "pvalue_items" if self.pvalue == "pvalue" else "pvalue_items_fdr"
        if column in table:
            # Items that are too few for any test have not shown the effect either.
            has_items = table.get("n_items", table[column]).notna()
            limited = has_items & ~(table[column].astype(float) < self.level)
        cases = [p.isna(), p >= self.level, limited]
        return np.select(cases, [UNTESTED, NOT_SIGNIFICANT, THESE_ITEMS], SIGNIFICANT)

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
        total = self.rows["feature"].nunique()
        return count_entries(len(features), total)

    def label(self, feature: Hashable) -> str:
        """A feature's name, with its number of items if it has any."""
        counts = self.of([feature])["n_items"].dropna().unique()
        if len(counts) != 1:
            return str(feature)
        return f"{feature} ({counts[0]:,.0f} items)"

    def verdicts(self, rows: pd.DataFrame) -> dict[int, str]:
        """The words for each verdict that occurs in these rows."""
        if self.pvalue is None:
            return {}
        test, level = _CORRECTIONS[self.pvalue], f"{self.level:g}"
        words = {
            SIGNIFICANT: f"significant\n({test} p < {level})",
            THESE_ITEMS: "significant, but not\nshown for new items",
            NOT_SIGNIFICANT: f"not significant\n({test} p ≥ {level})",
            UNTESTED: "no p-value",
        }
        has_items = rows["n_items"].notna()
        if has_items.any():
            which = "" if has_items.all() else ",\nif the feature has items"
            words[SIGNIFICANT] += f"\nand for new items too{which}"
        found = set(rows.dropna(subset="value")["verdict"])
        return {verdict: text for verdict, text in words.items() if verdict in found}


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
