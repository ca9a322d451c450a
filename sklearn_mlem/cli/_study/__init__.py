"""``sklearn-mlem study``: every analysis of the paper, as one report.

Each section of the report has a module, with its figures and the sentences that are
computed from their tables.
"""

from argparse import Namespace

from .._analysis import analysis_options, check_folds
from .._ranking import print_ranking
from .._results import Results
from .._sources import open_sources
from .._stimuli import load_stimuli, print_stimuli, treatments
from . import baselines, controls, design, geometry, importance, units
from .context import Study

_OUTPUTS = (
    *("layer_profile", "layer_profile_more", "importance_intervals"),
    *("mds_embedding", "mds_layers", "hierarchy_profile", "hierarchy_reversed"),
    *("unit_profile", "rotation_control", "top_units_curve"),
    *("unit_clusters", "layer_clusters"),
    *("decoding_profile", "rsa_profile", "rsa_scores"),
    *("untrained_profile", "model_profile", "model_average", "feature_correlations"),
)
_NAMES = rf"({'|'.join(_OUTPUTS)})\.(csv|png|pdf)|report\.html|study_settings\.json"


def run(args: Namespace, warned: list[str]) -> None:
    """Write every table and figure, and the report."""
    results = Results(args, _NAMES)
    data = load_stimuli(args)
    options = analysis_options(args, data)
    n_folds = check_folds(data, options)
    sources = open_sources(args, data)
    print_stimuli(data)
    print()

    study = Study(results, data, options, sources)
    for section in importance, geometry, units, baselines, controls, design:
        section.write(study)
    design.write_settings(study, n_folds, warned)
    results.files["report.html"] = study.report.to_bytes()
    facts = {"sources": [source.facts() for source in sources], "notes": study.notes}
    results.write(results.settings(warned, **facts, columns=treatments(data)))
    name = sources[0].name
    print_ranking(name, study.profile, data.item, study.notes[name])
    print(f"\nWrote {args.out / 'report.html'}, with its tables and figures beside it")
