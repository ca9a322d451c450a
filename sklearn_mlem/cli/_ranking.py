"""Each feature's peak, which says how much, and its verdicts, which say whether."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from .._checks import listing
from .._engine.significance import MIN_GROUPS
from ._console import print_paragraph, print_rows
from ._wording import count, runs, span

SIGNIFICANCE = 0.05
_N_PRINTED = 10


def by_fwer(profile: pd.DataFrame) -> bool:
    """Whether the groups are too few for verdicts by the false discovery rate."""
    return profile.attrs.get("pvalue") == "pvalue_fwer"


def peaks(profile: pd.DataFrame) -> pd.DataFrame:
    """Each feature's row at its peak, best first, and what its tests found.

    `significant` lists its layers, `in_clusters` those of the test of clusters, and
    `for_new_items` those of the test by items. `too_few` says that no result of that
    test could have been significant, and `tested` that the feature has any p-value.
    """
    scored = profile.dropna(subset="importance")
    ranked = scored.sort_values("importance", ascending=False, kind="stable")
    best = ranked.drop_duplicates("feature").set_index("feature")
    best["n_items"] = best.get("n_items", np.nan)
    best["tested"] = best.index.isin(scored["feature"][scored["pvalue_fdr"].notna()])
    tests = {
        "significant": "pvalue_fwer" if by_fwer(profile) else "pvalue_fdr",
        "in_clusters": "pvalue_cluster",
        "for_new_items": "pvalue_items_fdr",
    }
    for name, column in tests.items():
        passed = scored[scored.reindex(columns=[column])[column] < SIGNIFICANCE]
        found = [passed["layer"][passed["feature"] == f].tolist() for f in best.index]
        best[name] = pd.Series(found, best.index, dtype=object)
    unproven = best["for_new_items"].map(len) == 0
    return best.assign(too_few=unproven & (best["n_items"] < MIN_GROUPS))


def ranking(profile: pd.DataFrame, item: str) -> list[list[object]]:
    """A header, and a row for each feature in the order of its peak importance."""
    best, n_layers = peaks(profile), profile["layer"].nunique()
    of_heads = isinstance(best["layer"].iloc[0], tuple)

    def places(layers: list[Hashable]) -> str:
        if n_layers == 1:
            return "yes" if layers else "no"
        if of_heads and layers:
            return f"{len(layers)} of {n_layers} heads"
        return runs(layers) or f"no {'head' if of_heads else 'layer'}"

    at, correction = " at" * (n_layers > 1), "FWER" if by_fwer(profile) else "FDR"
    columns: dict[str, list[object]] = {
        "feature": best.index.tolist(),
        "peak importance": [f"{value:z.4f}" for value in best["importance"]],
        "at (layer, head)" if of_heads else "at layer": best["layer"].tolist(),
        f"significant{at} ({correction} < {SIGNIFICANCE})": [
            places(row.significant) if row.tested else "not tested"
            for row in best.itertuples()
        ],
    }
    if "pvalue_cluster" in profile:
        columns[f"in a significant cluster{at}"] = [*map(places, best["in_clusters"])]
    if best["n_items"].count():
        by_items = columns[f"for new {item}s{at}"] = []
        for row in best.itertuples():
            verdict = "-"
            if row.too_few:
                verdict = f"too few {item}s to tell ({row.n_items:.0f})"
            elif row.tested and row.n_items > 0:
                n_items = count(int(row.n_items), item)
                verdict = f"{places(row.for_new_items)} ({n_items})"
            by_items.append(verdict)
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def too_few_items(profile: pd.DataFrame, item: str) -> str:
    """Which features have so few items that nothing can be said of new ones."""
    few = peaks(profile).query("too_few")["n_items"]
    names = (f"{name} ({count(int(n), item)})" for name, n in few.items())
    return bool(len(few)) * (
        f"There are too few {item}s to tell whether the result for {listing(names)} "
        f"would hold for new {item}s: it takes {MIN_GROUPS} to reach a p-value under "
        f"{SIGNIFICANCE}."
    )


def print_ranking(
    name: str, profile: pd.DataFrame, item: str, notes: list[str]
) -> None:
    """Print the fit, the leading features, and what to bear in mind about them."""
    noun = "head" if isinstance(profile["layer"].iloc[0], tuple) else "layer"
    layers = count(profile["layer"].nunique(), noun)
    print(f"\n{name}, {layers}: held-out R² {span(profile['score'])}")
    header, *rows = ranking(profile, item)
    print_rows([header, *rows[:_N_PRINTED]])
    if len(rows) > _N_PRINTED:
        print(f"  and {len(rows) - _N_PRINTED} more in the table")
    print_paragraph(
        "The importance says how much a feature matters. It is about twice the R² that "
        "the feature adds, so it can exceed 1. The test says whether the feature has "
        "any effect, however small."
    )
    for note in filter(None, [too_few_items(profile, item), *notes]):
        print_paragraph(f"Note: {note}")
