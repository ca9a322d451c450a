"""``sklearn-mlem profile``: the importance of each feature at each layer."""

from argparse import Namespace

import pandas as pd

from ..analysis import layer_profile
from ..plot import HeatmapDisplay, ProfileDisplay
from ._analysis import analysis_options, as_notes, check_folds, importance_options
from ._ranking import print_ranking
from ._results import Results, stack_models
from ._sources import open_sources, warn_of_dominant_units
from ._stimuli import load_stimuli, print_stimuli, treatments

_NAMES = r"profile\.csv|profile(_heatmap)?\.(png|pdf)|profile_settings\.json"


def run(args: Namespace, warned: list[str]) -> None:
    """Write the profile's table and figures, and print the ranking."""
    results = Results(args, _NAMES)
    data = load_stimuli(args)
    options = analysis_options(args, data)
    check_folds(data, options)
    options.update(importance_options(args, data))
    sources = open_sources(args, data)
    print_stimuli(data)

    profiles, notes = {}, {}
    for source in sources:
        responses = source.responses()
        with as_notes(args) as notes[source.name]:
            profiles[source.name] = layer_profile(data.features, responses, **options)
        if not args.standardize:
            warn_of_dominant_units(source, responses)
        del responses  # before the next model's are made

    table = stack_models(profiles)
    results.add_table("profile", table)
    _draw(results, table, None if sources[1:] else sources[0].name)
    facts = {"sources": [source.facts() for source in sources], "notes": notes}
    results.write(results.settings(warned, **facts, columns=treatments(data)))
    for name, profile in profiles.items():
        print_ranking(name, profile, data.item, notes[name])
    print(f"\nWrote {', '.join(results.files)} and the settings to {args.out}")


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
