"""``sklearn-mlem searchlight``: a map of each feature through a brain."""

import gzip
import re
from argparse import Namespace

from sklearn.utils import Bunch

from ..neuro import surface_searchlight, volume_searchlight
from ..plot._maps import draw_slices, draw_surface
from ._console import print_paragraph, waiting
from ._job import Job
from ._methods import methods, scaled
from ._profile import peaks, print_ranking
from ._results import Results
from ._wording import count

_NAMES = r"searchlight\.(csv|png|pdf)|searchlight_.+\.(nii\.gz|gii)"
_MAPPED = (
    *("importance", "z", "significant", "significant_items"),
    *("pvalue_fdr", "pvalue_fwer", "pvalue_cluster", "pvalue_items_fdr"),
)


def run(args: Namespace, warned: list[str]) -> None:
    """Write the table, the maps and their figure, and print each feature's peak."""
    job = Job(args, warned, _NAMES)
    job.print_stimuli()
    if job.data.groups is None:
        print_paragraph(
            "Note: Trials of one run share noise, which can pass for an effect. If "
            "these come from several runs, name that column with --groups."
        )
    scaling = None if args.standardize is False else "equalised"
    found = _search(job, bool(scaling))
    table, noun = found.table, "disc" if args.mesh else "sphere"
    name = f"Radius {args.radius:g} mm" + f", {scaling}" * bool(scaling)
    name += f", {len(job.subjects)} subjects" * bool(job.subjects)
    job.record(name, table.attrs["choices"])
    if args.mesh:
        table["vertex"] = places = found.vertices[table["layer"]]
    else:
        table[["i", "j", "k"]] = centres = found.voxels[table["layer"]]
        affine = next(iter(found.maps["score"].values())).affine
        table[["x_mm", "y_mm", "z_mm"]] = points = (
            centres @ affine[:3, :3].T + affine[:3, 3]
        )
        places = ["({:zg}, {:zg}, {:zg})".format(*own) for own in points.round(2)]
    job.results.add_table("searchlight", table)
    with waiting("Making the maps"):
        files = _add_maps(job.results, found)
    n_maps = len(job.results.files) - 1
    _draw(job, found)

    given = {"mask": args.mask, "mesh": args.mesh, "units": scaling}
    where = f"those in {count(table['layer'].nunique(), noun)} of radius "
    where += f"{args.radius:g} mm" + " along the surface" * bool(args.mesh)
    job.write(
        methods(job, table, scaled(where, scaling)),
        sources=[{"file": file, **given} for file in args.responses],
        maps=files,
    )
    print_ranking(job, name, table.assign(layer=places), noun)
    what = f"{count(n_maps, 'map')}, searchlight.png, the methods"
    job.results.announce(f"searchlight.csv, {what}")


def _search(job: Job, standardize: bool) -> Bunch:
    args = job.args
    options = Bunch(**job.options, **job.tests, features=job.data.features)
    options.images = args.responses[0]
    if job.subjects:
        options = job.of_subjects()
        options.images = dict(zip(job.subjects, args.responses, strict=True))
    options.update(mask=args.mask, radius=args.radius, standardize=standardize)
    with waiting("Searching"):
        if args.mesh:
            return surface_searchlight(mesh=args.mesh, **options)
        return volume_searchlight(**options)


def _draw(job: Job, found: Bunch) -> None:
    """The leading features, those with a significant sphere first."""
    best, drawn = peaks(found.table), job.drawn(found.table)
    order = sorted(best.index, key=lambda name: not best["significant"][name])
    maps = {
        name: (found.maps["importance"][name], found.maps["significant"][name])
        for name in dict.fromkeys(order[: drawn.top] + drawn.include)
    }
    with waiting("Drawing the maps"):
        mesh = job.args.mesh
        figure = draw_surface(maps, mesh) if mesh else draw_slices(maps)
    job.results.add_figure("searchlight", Bunch(figure_=figure))


def _add_maps(results: Results, found: Bunch) -> dict[str, dict[str, str]]:
    """Keep the maps, and return the file of each feature's under its column."""
    features = list(found.maps["importance"])
    stems = [re.sub(r"[^\w-]+", "_", str(name))[:40] for name in features]
    if len({stem.casefold() for stem in stems}) < len(stems):
        stems = [f"{k}_{stem}" for k, stem in enumerate(stems, start=1)]

    def add(name: str, column: str, feature: str) -> str:
        content, ending = found.maps[column][feature].to_bytes(), ".gii"
        if not results.args.mesh:
            content = gzip.compress(content, compresslevel=1, mtime=0)
            ending = ".nii.gz"
        results.files[name + ending] = content
        return name + ending

    add("searchlight_score", "score", features[0])
    return {
        column: {
            feature: add(f"searchlight_{stem}_{column}", column, feature)
            for feature, stem in zip(features, stems, strict=True)
        }
        for column in _MAPPED
        if column in found.maps
    }
