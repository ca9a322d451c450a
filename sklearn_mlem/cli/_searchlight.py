"""``sklearn-mlem searchlight``: a map of each feature through a brain."""

import gzip
import re
from argparse import Namespace

from sklearn.utils import Bunch

from ..neuro import volume_searchlight
from ._console import print_paragraph
from ._job import Job
from ._profile import print_ranking
from ._results import Results
from ._wording import count

_NAMES = r"searchlight\.csv|searchlight_.+\.nii\.gz"
_MAPPED = (
    "importance",
    "pvalue_fdr",
    "pvalue_fwer",
    "pvalue_cluster",
    "pvalue_items_fdr",
)


def run(args: Namespace, warned: list[str]) -> None:
    """Write the table and the maps, and print each feature's peak."""
    job = Job(args, warned, _NAMES)
    job.print_stimuli()
    if job.data.groups is None:
        print_paragraph(
            "Note: Trials of one run share noise, which can pass for an effect. If "
            "these come from several runs, name that column with --groups."
        )
    features, options = job.data.features, job.options | job.tests
    found = volume_searchlight(
        features, args.responses, args.mask, args.radius, **options
    )

    table = found.table
    table[["i", "j", "k"]] = centres = found.voxels[table["layer"]]
    job.results.add_table("searchlight", table)
    files = _add_maps(job.results, found)
    job.write(sources=[{"file": args.responses, "mask": args.mask}], maps=files)
    table = table.assign(layer=list(map(tuple, centres.tolist())))
    table.attrs["pvalue"] = "pvalue_fwer"  # since a map is read for where its peaks are
    print_ranking(job, f"Radius {args.radius:g} mm", table, "sphere")
    job.results.announce(f"searchlight.csv, {count(len(job.results.files) - 1, 'map')}")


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
        for column in _MAPPED
        if column in found.maps
    }
