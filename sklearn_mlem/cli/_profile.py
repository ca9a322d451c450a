"""``sklearn-mlem profile``: the importance of each feature at each layer.

Its ranking, which other commands print too, gives each feature's peak, which says how
much, and its verdicts, which say whether.
"""

from argparse import Namespace
from collections.abc import Hashable

import numpy as np
import pandas as pd

from .._checks import listing
from ..plot import HeatmapDisplay, ProfileDisplay
from ._console import print_paragraph, print_rows
from ._job import MIN_GROUPS, Job
from ._results import Results, stack_models
from ._wording import count, runs, span

SIGNIFICANCE = 0.05
_N_PRINTED, _N_HEADS = 10, 5
_NAMES = r"profile\.csv|profile(_heatmap)?\.(png|pdf)"
_PLACES = {"layer": "layer", "head": "(layer, head)", "sphere": "voxel"}


def run(args: Namespace, warned: list[str]) -> None:
    """Write the profile's table and figures, and print the ranking."""
    job = Job(args, warned, _NAMES)
    systems = job.open_systems()
    profiles = {s.name: job.layer_profile(job.responses(s), s.name) for s in systems}
    table = stack_models(profiles)
    job.results.add_table("profile", table)
    _draw(job.results, table, None if systems[1:] else systems[0].name)
    job.write()
    for name, profile in profiles.items():
        print_ranking(job, name, profile, "head" if args.site == "heads" else "layer")
    job.results.announce()


def _draw(results: Results, table: pd.DataFrame, title: str | None) -> None:
    args = results.args
    if args.site == "heads":
        heads = HeatmapDisplay(table).plot(top=args.top, title=title)
        results.add_figure("profile", heads)
        return
    lines = ProfileDisplay(table, confidence=args.confidence)
    lines.plot(top=args.top, log=not args.linear, score=True, title=title)
    results.add_figure("profile", lines)
    if table["feature"].nunique() > args.top:
        every = HeatmapDisplay(table).plot(log=not args.linear, title=title)
        results.add_figure("profile_heatmap", every)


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


def ranking(profile: pd.DataFrame, item: str, noun: str) -> list[list[object]]:
    """A header, and a row for each feature in the order of its peak importance.

    The `noun` says what a layer is: a layer, a head or a sphere.
    """
    best, n_layers = peaks(profile), profile["layer"].nunique()

    def places(layers: list[Hashable]) -> str:
        if n_layers == 1:
            return "yes" if layers else "no"
        if noun != "layer" and layers:
            return f"{len(layers):,} of {count(n_layers, noun)}"
        return runs(layers) or f"no {noun}"

    at, correction = " at" * (n_layers > 1), "FWER" if by_fwer(profile) else "FDR"
    columns: dict[str, list[object]] = {
        "feature": best.index.tolist(),
        "peak importance": [f"{value:z.4f}" for value in best["importance"]],
        f"at {_PLACES[noun]}": best["layer"].tolist(),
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


def _leading_heads(profile: pd.DataFrame, feature: object) -> list[object]:
    rows = profile[profile["feature"] == feature].nlargest(_N_HEADS, "importance")
    return [feature, *(f"{r.layer} {r.importance:z.4f}" for r in rows.itertuples())]


def print_ranking(job: Job, name: str, profile: pd.DataFrame, noun: str) -> None:
    """Print the fit, the leading features, and what to bear in mind about them."""
    item, layers = job.data.item, count(profile["layer"].nunique(), noun)
    print(f"\n{name}, {layers}: held-out R² {span(profile['score'])}")
    header, *rows = ranking(profile, item, noun)
    print_rows([header, *rows[:_N_PRINTED]])
    if len(rows) > _N_PRINTED:
        print(f"  and {len(rows) - _N_PRINTED} more in the table")
    if noun == "head":
        print_paragraph("The leading heads, as (layer, head) and importance:")
        print_rows([_leading_heads(profile, row[0]) for row in rows[:_N_PRINTED]])
    print_paragraph(
        "The importance says how much a feature matters. It is about twice the R² that "
        "the feature adds, so it can exceed 1. The test says whether the feature has "
        "any effect, however small."
    )
    for note in filter(None, [too_few_items(profile, item), *job.notes.get(name, ())]):
        print_paragraph(f"Note: {note}")
