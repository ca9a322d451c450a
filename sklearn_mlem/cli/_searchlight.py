"""``sklearn-mlem searchlight``: a map of each feature through a brain."""

import gzip
import re
from argparse import Namespace

import pandas as pd
from sklearn.utils import Bunch

from .._engine.significance import MIN_GROUPS
from ..neuro import volume_searchlight
from ._analysis import analysis_options, importance_options
from ._console import print_paragraph, print_rows
from ._ranking import SIGNIFICANCE
from ._results import Results
from ._stimuli import load_stimuli, print_stimuli, treatments
from ._wording import count, span

_NAMES = r"searchlight\.csv|searchlight_.+\.nii\.gz|searchlight_settings\.json"
_MAPPED = ("importance", "pvalue_fdr", "pvalue_fwer", "pvalue_cluster")
_MAPPED_BY_ITEMS = "pvalue_items_fdr"


def run(args: Namespace, warned: list[str]) -> None:
    """Write the table and the maps, and print each feature's peak."""
    results = Results(args, _NAMES)
    data = load_stimuli(args)
    options = analysis_options(args, data) | importance_options(args, data)
    print_stimuli(data)
    if data.groups is None:
        print_paragraph(
            "Note: Trials of one run share noise, which can pass for an effect. If "
            "these come from several runs, name that column with --groups."
        )
    found = volume_searchlight(
        data.features, args.responses, args.mask, args.radius, **options
    )

    table = found.table
    table[["i", "j", "k"]] = found.voxels[table["layer"]]
    results.add_table("searchlight", table)
    files = _add_maps(results, found)
    facts = [{"file": args.responses, "mask": args.mask}]
    results.write(
        results.settings(warned, sources=facts, columns=treatments(data), maps=files)
    )
    _print_peaks(table, args.radius)
    maps = count(len(results.files) - 1, "map")
    print(f"\nWrote searchlight.csv, {maps} and the settings to {args.out}")


def _add_maps(results: Results, found: Bunch) -> dict[str, dict[str, str]]:
    """Keep the maps, and return the file of each feature's under its column."""
    features = list(found.maps["importance"])
    stems = [re.sub(r"[^\w-]+", "_", str(name))[:40] for name in features]
    if len({stem.casefold() for stem in stems}) < len(stems):
        stems = [f"{k}_{stem}" for k, stem in enumerate(stems, start=1)]

    def add(name: str, column: str, feature: str) -> str:
        content = found.maps[column][feature].to_bytes()
        results.files[name] = gzip.compress(content, compresslevel=1, mtime=0)
        return name

    add("searchlight_score.nii.gz", "score", features[0])
    return {
        column: {
            feature: add(f"searchlight_{stem}_{column}.nii.gz", column, feature)
            for feature, stem in zip(features, stems, strict=True)
        }
        for column in (*_MAPPED, _MAPPED_BY_ITEMS)
        if column in found.maps
    }


def _print_peaks(table: pd.DataFrame, radius: float) -> None:
    spheres = count(table["layer"].nunique(), "sphere")
    print(f"\n{spheres} of {radius:g} mm: held-out R² {span(table['score'])}")
    tests = {
        "pvalue_fwer": f"significant spheres (FWER < {SIGNIFICANCE})",
        "pvalue_cluster": "in significant clusters",
        _MAPPED_BY_ITEMS: f"for new items (FDR < {SIGNIFICANCE})",
    }
    tests = {column: words for column, words in tests.items() if column in table}
    rows: list[list[object]] = [
        ["feature", "peak importance", "at voxel", *tests.values()]
    ]
    ranked = table.dropna(subset="importance").sort_values(
        "importance", ascending=False
    )
    for feature, own in ranked.groupby("feature", sort=False):
        peak = next(own.itertuples())
        cells = [
            f"{(own[column] < SIGNIFICANCE).sum():,}"
            if own[column].count()
            else "not tested"
            for column in tests
        ]
        if "n_items" in own and not peak.n_items >= MIN_GROUPS:
            few = f"too few items to tell ({peak.n_items:.0f})"
            cells[-1] = few if peak.n_items > 0 else "-"
        rows.append(
            [feature, f"{peak.importance:z.4f}", (peak.i, peak.j, peak.k), *cells]
        )
    print_rows(rows)
