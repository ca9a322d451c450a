"""The sentence under each figure of the report, computed from the figure's table."""

import numpy as np
import pandas as pd

from ..exceptions import InputError
from ._analysis import peaks
from ._wording import count, listing, named_layers, span

# The paper's standards: for correlated features, and for a cluster's dominant one.
_CORRELATED = 0.5
_DOMINANT = 10
_CEILING = 0.99


def _best(table: pd.DataFrame, column: str) -> pd.Series:
    """The row with the highest value, whose cells keep their types."""
    if table[column].isna().all():
        raise InputError(f"No {column} could be computed from these stimuli.")
    return table.astype(object).iloc[table[column].argmax()]


def _share(n: int, total: int, noun: str) -> str:
    if n == 0:
        return f"no {noun}"
    if total == 1:
        return f"the one {noun}"
    if n < total:
        return f"{n:,} of {total:,} {noun}s"
    return f"both {noun}s" if total == 2 else f"all {total:,} {noun}s"


def correlations(matrix: pd.DataFrame) -> str:
    """The most correlated features."""
    i, j = np.triu_indices(len(matrix), 1)
    r = matrix.to_numpy()[i, j]
    if np.isnan(r).all():
        return "No two features vary, so there is no correlation to measure."
    k = np.nanargmax(abs(r))
    pair = f"{matrix.index[i[k]]} and {matrix.index[j[k]]} (r = {r[k]:.2f})"
    if n_high := int((abs(r) > _CORRELATED).sum()):
        return (
            f"The correlation exceeds {_CORRELATED} in size for "
            f"{count(n_high, 'pair')} of features, most of all for {pair}. Such "
            "features take importance from each other."
        )
    return f"No correlation exceeds {_CORRELATED} in size. The strongest is of {pair}."


def leaders(profile: pd.DataFrame) -> str:
    """The features that matter most, among those that are ever significant."""
    best = peaks(profile)
    fit = f"Together, the features reach a held-out R² of {span(profile['score'])}."
    passed = best[best["significant"].map(len) > 0]
    if passed.empty:
        return f"No feature is significant at any layer. {fit}"
    first, *others = (
        f"{row.Index} ({row.importance:.2g} at layer {row.layer})"
        for row in passed.head(3).itertuples()
    )
    followers = f", followed by {listing(others)}" if others else ""
    return f"The significant feature that peaks highest is {first}{followers}. {fit}"


def significance(profile: pd.DataFrame) -> str:
    """How many features are significant always, sometimes and never."""
    n_layers = peaks(profile)["significant"].map(len)
    total = profile.dropna(subset="importance")["layer"].nunique()
    never = n_layers.index[n_layers == 0]
    always = _share(int((n_layers == total).sum()), len(n_layers), "feature")
    rest = "Every feature is significant somewhere."
    if len(never):
        rest = f"It holds at none for {listing(never)}."
    return f"Significance holds at every layer for {always}. {rest}"


def intervals(table: pd.DataFrame) -> str:
    """The interval of the highest importance."""
    row = _best(table, "importance")
    positive = _share(
        int((table["ci_low"] > 0).sum()), table["ci_low"].count(), "interval"
    )
    return (
        f"The highest importance, of {row.feature} at layer {row.layer}, lies between "
        f"{row.ci_low:.3g} and {row.ci_high:.3g} with 95% confidence. Zero lies "
        f"outside {positive}, with no correction for their number."
    )


def map_of_layer(embedding: pd.DataFrame, features: list[str]) -> str:
    """What one map shows, and how faithfully."""
    row = _best(embedding, "stress")
    shown = f"all {len(embedding):,} stimuli"
    if len(embedding) < row.n_stimuli:
        shown = f"a random {len(embedding):,} of the {row.n_stimuli:,} stimuli"
    return (
        f"The map places {shown} by their distances at layer {row.layer}, and marks "
        f"them by what ranks highest there: {listing(features)}. "
        f"Flattening them to a plane leaves an error of {row.stress:.0%}."
    )


def maps(embedding: pd.DataFrame, profile: pd.DataFrame, features: list[str]) -> str:
    """The marked feature that changes most from one map to another."""
    stress = f"The maps' stress is {span(embedding['stress'])}."
    shown = profile[profile["layer"].isin(embedding["layer"])]
    best = peaks(shown).query("importance > 0")
    names = [name for name in features if best["significant"].get(name)]
    if not names:
        return f"None of the marked features matters at these layers. {stress}"
    lowest = shown.groupby("feature")["importance"].min()
    name = (lowest[names] / best["importance"][names]).idxmin()
    rows = shown[shown["feature"] == name].dropna(subset="importance")
    low, high = rows.sort_values("importance").iloc[[0, -1]].itertuples()
    return (
        f"Of the significant features that are marked, {name} changes most in "
        f"proportion: its importance is {low.importance:.2g} at layer {low.layer} and "
        f"{high.importance:.2g} at layer {high.layer}. {stress}"
    )


def hierarchy(table: pd.DataFrame) -> str:
    """The layer whose clusters nest best."""
    row = _best(table, "hierarchy")
    levels = table[table["layer"] == row.layer].dropna(subset="nesting")
    return (
        f"The clusters nest best at layer {row.layer}, in the order "
        f"{' > '.join(levels['feature'])}, where the weakest level scores "
        f"{row.hierarchy:.2f}. Chance is 0.5, and a perfect tree scores 1."
    )


def unit_scores(units: pd.DataFrame, profile: pd.DataFrame) -> str:
    """The whole layer against its units."""
    by_layer = units.groupby("layer", sort=False)
    median = by_layer["score"].median().dropna()
    whole = profile.groupby("layer", sort=False)["score"].first()[median.index]
    layers = _share(int((whole > median).sum()), len(median), "layer")
    best, outliers = _best(units, "score"), by_layer["outlier"].sum()
    most = (
        f"Outlier units are commonest at layer {outliers.idxmax()} ({outliers.max()})"
    )
    return (
        f"The whole layer beats its median unit in {layers}. The best single unit, "
        f"number {best.unit} of layer {best.layer}, has an R² of {best.score:.2f}. "
        f"{most if outliers.any() else 'No unit is an outlier'}."
    )


def top_units(curve: pd.DataFrame, ranking: str) -> str:
    """How many units fit best, and by how much."""
    best = curve[curve["best"]].set_index("layer")
    whole = curve.drop_duplicates("layer", keep="last").set_index("layer")["score"]
    gain = best["score"] - whole[best.index]
    how = {
        "train": "Units were ranked inside each training fold.",
        "all": "Units were ranked on the stimuli that are scored, as in the paper, "
        "which is optimistic.",
    }
    return (
        f"The fit is best with d* = {span(best['n_units'], ',')} of the "
        f"{span(curve.groupby('layer', sort=False)['n_units'].max(), ',')} units, "
        f"which adds {span(gain)} to the whole layer's R². {how[ranking]}"
    )


def clusters_of_layer(summary: pd.DataFrame, layer: object) -> str:
    """The clusters of one layer, and their leading features."""
    rows = summary[summary["layer"] == layer]
    led = [f"{r.feature} ({count(r.n_units, 'unit')})" for r in rows.itertuples()]
    n_pure = int((rows["dominance"] >= _DOMINANT).sum())
    return (
        f"Layer {layer} has {count(len(rows), 'cluster')}, led by {listing(led, 8)}. "
        f"The leading feature matters at least {_DOMINANT} times more than the next in "
        f"{_share(n_pure, len(rows), 'cluster')}."
    )


def clusters_by_layer(summary: pd.DataFrame) -> str:
    """Where each feature has a cluster to itself."""
    sizes = span(summary.groupby("layer", sort=False).size(), "d")
    start = f"The silhouette chooses {sizes} as the number of clusters in a layer."
    pure = summary[summary["dominance"] >= _DOMINANT]
    if pure.empty:
        return f"{start} In none does one feature outweigh the next {_DOMINANT} times."
    places = [
        f"{feature} ({named_layers(rows['layer'].tolist())})"
        for feature, rows in pure.groupby("feature", sort=False)
    ]
    return (
        f"{start} The features that outweigh all others {_DOMINANT} times in some "
        f"cluster are {listing(places)}."
    )


def decoding(table: pd.DataFrame, profile: pd.DataFrame) -> str:
    """What decoding at ceiling hides."""
    both = table.merge(profile, on=["layer", "feature"]).dropna(subset="auc")
    at_ceiling = both[both["auc"] >= _CEILING]
    if at_ceiling.empty:
        best = _best(both, "auc")
        return (
            f"No feature is decoded at ceiling. The best is {best.feature} at layer "
            f"{best.layer}, with an AUC of {best.auc:.2f}."
        )
    return (
        f"Decoding is at ceiling (an AUC of {_CEILING} or more) in "
        f"{_share(len(at_ceiling), len(both), 'test')} of a feature at a layer. Over "
        f"those, the importance is {span(at_ceiling['importance'], '.2g')}."
    )


def rsa(table: pd.DataFrame, profile: pd.DataFrame) -> str:
    """Whether RSA and the MLEM put the same feature first."""
    best = _best(table, "correlation")
    firsts = [
        rows.dropna(subset=by).sort_values(by).groupby("layer")["feature"].last()
        for rows, by in ((table, "correlation"), (profile, "importance"))
    ]
    same = firsts[0].eq(firsts[1])
    return (
        f"Taken alone, {best.feature} correlates most with the neural distances (r = "
        f"{best.correlation:.2f} at layer {best.layer}). RSA and the MLEM put the same "
        f"feature first in {_share(int(same.sum()), len(same), 'layer')}."
    )


def rsa_scores(table: pd.DataFrame) -> str:
    """The three methods' fits."""
    means = table.groupby("method", sort=False)["correlation"].mean()
    return (
        "The mean held-out correlation with the neural distances is "
        f"{listing(f'{r:.3f} for {method}' for method, r in means.items())}."
    )


def untrained(trained: pd.DataFrame, control: pd.DataFrame) -> str:
    """The range of the leading features, with and without training."""

    def extent(profile: pd.DataFrame, feature: str) -> str:
        return span(profile.loc[profile["feature"] == feature, "importance"], ".2g")

    ranges = [
        f"{extent(control, name)} for {name} (trained: {extent(trained, name)})"
        for name in peaks(trained).index[:3]
    ]
    return f"With random weights, the importance is {listing(ranges)}."


def models(profiles: dict[str, pd.DataFrame]) -> str:
    """Whether the models rank their leading features alike."""
    orders = {name: " > ".join(peaks(t).index[:3]) for name, t in profiles.items()}
    (first, order), *_ = orders.items()
    n_same = list(orders.values()).count(order)
    return (
        f"By peak importance, {first} ranks the features {order}. That order holds in "
        f"{_share(n_same, len(orders), 'model')}."
    )


def average(table: pd.DataFrame) -> str:
    """The interval of the highest mean importance."""
    row = _best(table, "importance")
    return (
        f"Over {count(row.n_models, 'model')}, the highest mean importance is that of "
        f"{row.feature} at layer {row.layer}: {row.importance:.3g}, with a 95% "
        f"interval of {row.ci_low:.3g} to {row.ci_high:.3g}. That takes the models for "
        "independent training runs."
    )
