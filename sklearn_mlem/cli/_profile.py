"""``sklearn-mlem profile``: the importance of each feature at each layer."""

from argparse import Namespace

import pandas as pd

from .._engine.result import group_features
from ..analysis import layer_profile
from ..exceptions import InputError
from ..plot import ProfileDisplay
from ._analysis import SIGNIFICANCE, analysis_options, peaks
from ._console import print_rows
from ._results import Results, stack_models
from ._sources import open_sources, warn_of_dominant_units
from ._stimuli import find_columns, load_stimuli, print_stimuli, treatments
from ._wording import count, runs, span

_N_PRINTED = 10


def run(args: Namespace, warned: list[str]) -> None:
    """Write the profile's table and figure, and print the ranking."""
    results = Results(args, r"profile\.(csv|png|pdf)|profile_settings\.json")
    data = load_stimuli(args)
    options = analysis_options(args, data)
    options.conditional = not args.marginal
    options.feature_groups = _feature_groups(args, data.features)
    sources = open_sources(args, data)
    print_stimuli(data)

    profiles = {}
    for source in sources:
        responses = source.responses()
        profiles[source.name] = layer_profile(data.features, responses, **options)
        if not args.standardize:
            warn_of_dominant_units(source.name, responses)
        del responses  # before the next model's are made

    table = stack_models(profiles)
    results.add_table("profile", table)
    title = None if sources[1:] else sources[0].name
    display = ProfileDisplay(table).plot(top=args.top, log=not args.linear, title=title)
    results.add_figure("profile", display)
    facts = [source.facts() for source in sources]
    results.write(results.settings(warned, sources=facts, columns=treatments(data)))
    for name, profile in profiles.items():
        print_ranking(name, profile)
    print(f"\nWrote {', '.join(results.files)} and the settings to {args.out}")


def _feature_groups(args: Namespace, features: pd.DataFrame) -> dict[str, list[str]]:
    groups = {}
    for name, columns in args.feature_group or ():
        if name in groups:
            raise InputError(f"--feature-group has the name {name!r} twice.")
        groups[name] = find_columns(columns, features, "--feature-group")
    group_features(list(features), groups)  # which refuses a name that is taken
    return groups


def ranking(profile: pd.DataFrame) -> tuple[list[str], list[list[object]]]:
    """A header, and a row for each feature in the order of its peak importance."""
    significant = f"significant at (FDR < {SIGNIFICANCE})"
    return ["feature", "peak importance", "at layer", significant], [
        [row.Index, f"{row.importance:.4f}", row.layer, runs(row.significant) or "none"]
        for row in peaks(profile).itertuples()
    ]


def print_ranking(name: str, profile: pd.DataFrame) -> None:
    """Print the fit, and the leading features."""
    layers = count(profile["layer"].nunique(), "layer")
    print(f"\n{name}, {layers}: held-out R² {span(profile['score'])}")
    header, rows = ranking(profile)
    print_rows([header, *rows[:_N_PRINTED]])
    if len(rows) > _N_PRINTED:
        print(f"  and {len(rows) - _N_PRINTED} more in the table")
