"""``sklearn-mlem profile``: the importance of each feature at each layer.

Its ranking, which other commands print too, gives each feature's peak, which says how
much, and its verdicts, which say whether.
"""

from argparse import Namespace
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from .._checks import listing
from ..analysis import group_profile
from ..plot import HeatmapDisplay, ProfileDisplay, RegionDisplay, TimeCourseDisplay
from ._console import print_paragraph, print_rows
from ._job import Job
from ._methods import chosen, methods
from ._results import stack_models
from ._systems import Model
from ._wording import count, runs, sentences, span

_N_PRINTED, _N_HEADS = 10, 5
# Fewer stimuli than two folds of four leave nothing but weights to measure.
_MIN_FOR_FOLDS = 8
_NAMES = r"profile(_subjects)?\.csv|profile(_heatmap)?\.(png|pdf)"
_GRIDS = {"head": "(layer, head)", "place": "(layer, word)"}
_PLACES = _GRIDS | {"sphere": "(x, y, z) in mm", "disc": "vertex"}
_AXES = {"layer": "Layer", "time": "Time (s)", "region": "Region"}


def run(args: Namespace, warned: list[str]) -> None:
    """Write the profile's table and figures, and print the ranking."""
    job = Job(args, warned, _NAMES)
    systems, each = job.open_systems(), None
    if job.subjects:
        table, each = _across_subjects(job)
        job.record(name := count(len(systems), "subject"), table.attrs["choices"])
        profiles = {name: table}
    else:
        profiles = {s.name: job.layer_profile(s.responses(), s.name) for s in systems}
        table = stack_models(profiles)
    job.results.add_table("profile", table)
    if each is not None:
        job.results.add_table("profile_subjects", each)
    _draw(job, table, each)
    job.write(methods(job, table))
    for name, profile in profiles.items():
        print_ranking(job, name, profile, systems[0].noun)
    job.results.announce()


def _across_subjects(job: Job) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The group's table, and each subject's."""
    subjects = {system.name: system.responses() for system in job.systems}
    few = min(len(data.features) for data in job.tables) < _MIN_FOR_FOLDS
    statistic = "weight" if few else "importance"
    table, each = group_profile(
        subjects=subjects,
        statistic=statistic,
        return_subjects=True,
        **job.of_subjects(),
    )
    return table, each


def _draw(job: Job, table: pd.DataFrame, each: pd.DataFrame | None) -> None:
    """The figure that fits the data, and a heat map if that leaves features out."""
    args, first, drawn = job.args, job.systems[0], job.drawn(table)
    title = first.name if isinstance(first, Model) and not job.systems[1:] else None
    if first.noun in _GRIDS:
        job.results.add_figure(
            "profile", HeatmapDisplay(table).plot(**drawn, title=title)
        )
        return
    labels = Bunch(xlabel=_AXES[first.noun], title=title)
    # Recordings lie around zero wherever they hold nothing, which a log axis blows up.
    log = first.noun == "layer" and each is None and not args.linear
    level = None if job.subjects else args.confidence
    display: ProfileDisplay | RegionDisplay | TimeCourseDisplay
    if each is not None and (first.noun == "region" or not first.layers[1:]):
        display = RegionDisplay(each, profile=table).plot(**drawn, **labels)
    elif each is not None or (first.noun == "time" and first.layers[1:]):
        display = TimeCourseDisplay(table, confidence=level).plot(**drawn, **labels)
    else:
        display = ProfileDisplay(table, confidence=level)
        display.plot(
            **drawn, **labels, log=log, score=True, joined=first.noun != "region"
        )
    job.results.add_figure("profile", display)
    if "importance" in table and len(peaks(table)) > len(display.features_):
        every = HeatmapDisplay(table).plot(**labels, log=log)
        job.results.add_figure("profile_heatmap", every)


def peaks(profile: pd.DataFrame) -> pd.DataFrame:
    """Each feature's row at its peak, best first, and the verdicts that it has.

    `significant`, `for_new_items` and `undecided` list layers. `tested` says that the
    feature has any verdict, and `too_few` that its items allow none.
    """
    measure = "importance" if "importance" in profile else "weight"
    scored = profile.dropna(subset=measure)
    ranked = scored.sort_values(measure, ascending=False, kind="stable")
    best = ranked.drop_duplicates("feature").set_index("feature")
    verdicts = scored.reindex(columns=["significant", "significant_items"])
    found, for_items = (own for _, own in verdicts.astype("boolean").items())

    def layers(chosen: pd.Series) -> pd.Series:
        rows = scored[chosen.fillna(False)]
        lists = [rows["layer"][rows["feature"] == f].tolist() for f in best.index]
        return pd.Series(lists, best.index, dtype=object)

    n_items = best.get("n_items", np.nan)
    tested = layers(found.notna()).astype(bool)
    return best.assign(
        peak=best[measure],
        significant=layers(found),
        for_new_items=layers(for_items),
        undecided=layers(found.isna()),
        tested=tested,
        by_items=(by_items := layers(for_items.notna()).astype(bool)),
        n_items=n_items,
        too_few=tested & ~by_items & (n_items > 0),
    )


def ranking(profile: pd.DataFrame, item: str, noun: str) -> list[list[object]]:
    """A header, and a row for each feature in the order of its peak importance.

    The `noun` says what a layer is: a layer, head, time, region, sphere or disc.
    """
    best, n_layers = peaks(profile), profile["layer"].nunique()
    order = profile["layer"].unique().tolist()

    def places(layers: list[Hashable]) -> str:
        if n_layers == 1:
            return "yes" if layers else "no"
        if noun in _PLACES and layers:
            return f"{len(layers):,} of {count(n_layers, noun)}"
        return runs(layers, order if noun == "time" else None) or f"no {noun}"

    def verdict(row: Any) -> str:
        if not row.tested:
            return "not tested" if pd.isna(row.pvalue) else "too few cases to tell"
        rest = row.undecided and f" (no verdict at {places(row.undecided)})"
        return places(row.significant) + (rest or "")

    def for_items(row: Any) -> str:
        if row.too_few:
            return f"these {count(int(row.n_items), item)} cannot tell"
        number = f" ({count(int(row.n_items), item)})" if row.n_items > 0 else ""
        return places(row.for_new_items) + number if row.by_items else "-"

    at, rows = " at" * (n_layers > 1), list(best.itertuples())
    correction = "cluster p" if "pvalue_cluster" in profile else "FWER"
    measure, form = (
        ("importance", "z.4f") if "importance" in best else ("weight", ".4g")
    )
    columns: dict[str, list[object]] = {
        "feature": best.index.tolist(),
        f"peak {measure}": [f"{value:{form}}" for value in best["peak"]],
        f"at {_PLACES.get(noun, noun)}{' (s)' * (noun == 'time')}": list(best["layer"]),
        f"significant{at} ({correction} < 0.05)": [*map(verdict, rows)],
    }
    if "significant_items" in profile:
        columns[f"for new {item}s{at}"] = [*map(for_items, rows)]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def without_result(table: pd.DataFrame, measure: str) -> str:
    """Why some features have no value, and which rows stand for several."""
    n_values = table.groupby("feature", sort=False)[measure].count()
    blank, parts = n_values.index[n_values == 0].tolist(), []
    for joint in n_values.index[n_values > 0]:
        if (twins := [f for f in blank if f" + {f} + " in f" + {joint} + "])[1:]:
            blank = [name for name in blank if name not in twins]
            parts.append(
                f"The features {listing(twins)} differ on the same pairs of stimuli, "
                f"so nothing can tell them apart. The row “{joint}” measures them "
                "together."
            )
    return sentences(
        *parts,
        bool(blank)
        and f"There is no result for {listing(blank)}. A feature has none if it is "
        "constant, marks a single stimulus, or differs on every pair that is compared.",
    )


def _leading_heads(profile: pd.DataFrame, feature: object) -> list[object]:
    rows = profile[profile["feature"] == feature].nlargest(_N_HEADS, "importance")
    return [feature, *(f"{r.layer} {r.importance:z.4f}" for r in rows.itertuples())]


def print_ranking(job: Job, name: str, profile: pd.DataFrame, noun: str) -> None:
    """Print the fit, the leading features, and what to bear in mind about them."""
    item, layers = job.data.item, count(profile["layer"].nunique(), noun)
    measure = "importance" if "importance" in profile else "weight"
    score = "held-out R²" if measure == "importance" else "R² of the fit"
    form = "z.2f" if profile["score"].max() >= 0.05 else "z.4f"
    print(f"\n{name}, {layers}: {score} {span(profile['score'], form)}")
    if measure == "importance":
        print(f"  with {chosen(job.choices[name])}")
    header, *rows = ranking(profile, item, noun)
    print_rows([header, *rows[:_N_PRINTED]])
    if len(rows) > _N_PRINTED:
        print(f"  and {len(rows) - _N_PRINTED} more in the table")
    if noun in _GRIDS:
        print_paragraph(f"The leading {noun}s, as {_GRIDS[noun]} and importance:")
        print_rows([_leading_heads(profile, row[0]) for row in rows[:_N_PRINTED]])
    if text := without_result(profile, measure):
        print_paragraph(text)
    if measure == "importance":
        print_paragraph(
            "The importance says how much a feature matters. It is about twice the R² "
            "that the feature adds, so it can exceed 1. The test says whether the "
            "feature has any effect, however small."
        )
