"""Each feature's peak, which says how much, and its verdicts, which say whether."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from .._engine.significance import MIN_GROUPS
from ._console import print_paragraph, print_rows
from ._wording import count, listing, runs, span

SIGNIFICANCE = 0.05
_N_PRINTED = 10


def peaks(profile: pd.DataFrame) -> pd.DataFrame:
    """Each feature's row at its peak, best first, and what its tests found.

    `significant` lists its layers, and `for_new_items` those of the test by items.
    `too_few` says that no result of that test could have been significant, and
    `tested` that the feature has any p-value.
    """
    scored = profile.dropna(subset="importance")
    ranked = scored.sort_values("importance", ascending=False, kind="stable")
    best = ranked.drop_duplicates("feature").set_index("feature")
    best["n_items"] = best.get("n_items", np.nan)
    best["tested"] = best.index.isin(scored["feature"][scored["pvalue_fdr"].notna()])
    tests = {"significant": "pvalue_fdr", "for_new_items": "pvalue_items_fdr"}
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
        if of_heads and layers:
            return f"{len(layers)} of {n_layers} heads"
        return runs(layers) or f"no {'head' if of_heads else 'layer'}"

    at = "at (layer, head)" if of_heads else "at layer"
    significant = f"significant at (FDR < {SIGNIFICANCE})"
    rows: list[list[object]]
    rows = [["feature", "peak importance", at, significant, f"for new {item}s at"]]
    for row in best.itertuples():
        by_items = "-"
        if row.too_few:
            by_items = f"too few {item}s to tell ({row.n_items:.0f})"
        elif row.tested and row.n_items > 0:
            by_items = f"{places(row.for_new_items)} ({count(int(row.n_items), item)})"
        peak = [row.Index, f"{row.importance:z.4f}", row.layer]
        verdict = places(row.significant) if row.tested else "not tested"
        rows.append([*peak, verdict, by_items])
    return rows if best["n_items"].count() else [row[:-1] for row in rows]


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
        "The importance says how much of the distances a feature explains. The test "
        "says whether it has any effect, however small."
    )
    for note in filter(None, [too_few_items(profile, item), *notes]):
        print_paragraph(f"Note: {note}")
