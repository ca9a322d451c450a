"""The stimuli, with Figure A.1 of the paper, and the settings."""

import numpy as np
import pandas as pd

from ... import analysis, plot
from ..._checks import listing
from ..._engine.folds import N_REPEATS
from .._results import versions
from .._stimuli import treatments
from .._wording import count, runs
from .context import Study, spread

_CORRELATED = 0.5  # the paper's standard


def write(study: Study) -> None:
    """Add the section on the stimuli."""
    data, introduction = study.data, "The table says how each column was treated."
    if data.sentences is not None:
        texts = spread(list(dict.fromkeys(data.sentences)), 3)
        introduction += f" Among the texts are {listing(f'“{t}”' for t in texts)}."
    study.report.section("Stimuli", introduction)
    study.report.table(["column", "treated as"], treatments(data))
    with study.step("the correlations of the features"):
        matrix = analysis.feature_correlations(data.features)
        name, title = "feature_correlations", "Correlations of the pair differences"
        study.results.add_table(name, matrix.reset_index(allow_duplicates=True))
        display = plot.FeatureCorrelationDisplay(matrix).plot()
        study.show(name, title, display, _correlations(matrix))


def _correlations(matrix: pd.DataFrame) -> str:
    """The most correlated features."""
    i, j = np.triu_indices(len(matrix), 1)
    r = matrix.to_numpy()[i, j]
    if np.isnan(r).all():
        return "No two features vary, so there is no correlation to measure."
    k = np.nanargmax(abs(r))
    pair = f"{matrix.index[i[k]]} and {matrix.index[j[k]]} (r = {r[k]:.2f})"
    start = "Two features correlate if the same pairs of stimuli differ on both."
    if n_high := int((abs(r) > _CORRELATED).sum()):
        return (
            f"{start} The correlation exceeds {_CORRELATED} in size for "
            f"{count(n_high, 'pair')} of features, most of all for {pair}. Such "
            "features take importance from each other."
        )
    return (
        f"{start} No correlation exceeds {_CORRELATED} in size. The strongest is "
        f"between {pair}."
    )


def write_settings(study: Study, n_folds: int, warned: list[str]) -> None:
    """Add the warnings, and what a methods section needs."""
    args, report = study.args, study.report
    report.section(
        "Settings",
        "The method is that of Jalouzot et al. (2024), arXiv:2402.11608. The file "
        "study_settings.json has every option.",
    )
    for message in warned:
        report.note(f"Warning: {message}")
    rows = [
        (key.replace("_", " "), runs(value) if isinstance(value, list) else value)
        for source in study.sources
        for key, value in source.facts().items()
        if value is not None
    ]
    rounds = f", pooled over {N_REPEATS} rounds" * (args.cv == "pooled")
    flipped = study.profile.groupby("feature", sort=False)["sign_flips"].any()
    test = "the jackknife"
    if flipped.any() or args.test == "signflip":
        test = f"up to {args.n_flips:,} sign flips"
    if flipped.any() and not flipped.all() and args.test == "auto":
        test += f", and the jackknife for {listing(flipped.index[~flipped])}"
    rows += [
        ("distance", "as given" if args.distances else args.metric),
        ("standardised units", "yes" if args.standardize else "no"),
        ("target", study.options.estimator.target),
        ("stimulus effects", "yes" if args.stimulus_effects else "no"),
        ("penalty", "by nested cross-validation" if args.paper else "1"),
        ("importance", "marginal" if args.marginal else "conditional"),
        ("test", test),
        ("folds", f"{n_folds}, shuffled with seed {args.random_state}{rounds}"),
        ("versions", ", ".join(map(" ".join, versions(args).items()))),
    ]
    report.table(["setting", "value"], rows)
