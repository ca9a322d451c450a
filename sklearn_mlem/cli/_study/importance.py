"""Which features matter: Figures 3A, 3C and B.2 of Jalouzot et al. (2024)."""

import pandas as pd

from ... import analysis, plot
from ..._checks import listing
from .._ranking import by_fwer, peaks, ranking, too_few_items
from .._wording import best_row, count, sentences, share, span
from .baselines import below_ceiling
from .context import CONFIDENCE, N_LINES, Study

_INTERVALS = ["layer", "feature", "importance", "ci_low", "ci_high"]
_SLIGHT = 0.001
_FDR = (
    "A result is called significant at a false discovery rate (FDR) of 5%, which is "
    "the expected share of false results among the significant ones."
)
_FWER = (
    "A result is called significant at a family-wise error rate (FWER) of 5%, which is "
    "the chance of any false result in the table. With so few groups, the false "
    "discovery rate would miss strong effects."
)
_TESTS = {
    "signflip": "It asks whether a feature shifts the responses, and compares that "
    "shift with what is left of it when the signs of the {cases} are flipped at "
    "random.",
    "jackknife": "It is a jackknife, which asks whether a feature's weight stays "
    "positive as the {cases} are left out in turn.",
}


def write(study: Study) -> None:
    """Add the section."""
    profile, report, results = study.profile, study.report, study.results
    report.section("Importance", *_introduction(study))
    if not study.args.distances:
        with study.step("the decoding baseline"):
            decoding = study.run(analysis.decoding_profile)
            study.decoding = decoding if decoding["auc"].count() else None
    name, leading = "layer_profile", study.ranked[:N_LINES]
    study.keep_profile(name, profile)
    results.add_table("importance_intervals", profile[_INTERVALS])

    # Lines that all lie at an AUC of 1 would say less than a sentence.
    strip = study.decoding
    if strip is not None and set(leading).isdisjoint(below_ceiling(strip)):
        strip = None
    display = plot.ProfileDisplay(profile, decoding=strip, confidence=CONFIDENCE)
    display.plot(features=leading, score=True, colors=study.colors)
    finding = sentences(
        _leaders(profile),
        strip is not None
        and "The top strip gives the AUC of a classifier that reads each feature out "
        "of the layer: 0.5 is chance, and 1 is perfect.",
    )
    tables = name, "importance_intervals"
    study.show(name, "The leading features", display, finding, *tables)
    for kind in "png", "pdf":
        results.files[f"importance_intervals.{kind}"] = results.files[f"{name}.{kind}"]

    header, *rows = ranking(profile, study.data.item)
    report.table(header, rows)
    report.paragraph(_verdicts(profile, study.data.item))
    for note in study.notes[study.sources[0].name]:
        report.note(note)
    if len(study.ranked) > N_LINES:
        every = plot.HeatmapDisplay(profile).plot()
        study.show(f"{name}_more", "More features", every, _others(profile), name)


def _introduction(study: Study) -> list[str]:
    args, item = study.args, study.data.item
    given = ", apart from what the other features predict of them" * (not args.marginal)
    cases = "stimuli" if study.data.groups is None else "groups"
    flipped = args.test == "signflip" or study.profile["sign_flips"].any()
    return [
        "A Metric-Learning Encoding Model (MLEM) explains the distance between the "
        "responses to two stimuli by the features on which they differ. Its held-out "
        "R² is the share of the variance in the distances that it explains for stimuli "
        "that it was not fitted on.",
        "The importance says how much a feature matters. It is the drop in held-out R² "
        f"when that feature's differences are shuffled among the pairs{given}. It can "
        "exceed 1, because a model that is given wrong differences does worse than no "
        "model, so its R² falls below 0. A feature that explains the distances alone "
        "has an importance of about twice the R².",
        sentences(
            "The test says whether a feature has any effect.",
            _TESTS["signflip" if flipped else "jackknife"].format(cases=cases),
            _FWER if by_fwer(study.profile) else _FDR,
            bool(study.data.words)
            and f"A second test asks whether the effect would hold for new {item}s, "
            f"and not just for new stimuli that are made from these {item}s."
            + f" The figures call the {item}s items." * (item != "item"),
        ),
    ]


def _leaders(profile: pd.DataFrame) -> str:
    """The features that matter most, among those that are ever significant."""
    best = peaks(profile)
    fit = f"Together, the features reach a held-out R² of {span(profile['score'])}."
    passed = best[best["significant"].map(len) > 0]
    if not best["tested"].any():
        return f"No feature could be tested. {fit}"
    if passed.empty:
        return f"No feature is significant at any layer. {fit}"
    if (passed := passed[passed["importance"] >= _SLIGHT]).empty:
        return (
            "No significant feature explains much of the distances: all their "
            f"importances are under {_SLIGHT}. {fit}"
        )
    first, *others = passed.head(3).itertuples()
    followers = [f"{r.Index} ({r.importance:.2g} at layer {r.layer})" for r in others]
    return sentences(
        f"Of the significant features, {first.Index} matters most. Its importance "
        f"peaks at {first.importance:.3g} in layer {first.layer}, with a "
        f"{CONFIDENCE:.0%} confidence interval from {first.ci_low:.3g} to "
        f"{first.ci_high:.3g}.",
        bool(others) and f"It is followed by {listing(followers)}.",
        fit,
        "The intervals are not corrected for their number.",
    )


def _verdicts(profile: pd.DataFrame, item: str) -> str:
    """What the tests found, apart from the size of the effects."""
    best = peaks(profile)
    n_layers = best["significant"].map(len)
    total = profile.dropna(subset="importance")["layer"].nunique()
    always = share(int((n_layers == total).sum()), len(best), "feature")
    never = best.index[best["tested"] & (n_layers == 0)]
    untested = best.index[~best["tested"]]
    slight = best.index[(n_layers > 0) & (best["importance"] < _SLIGHT)]
    tested = best[(n_layers > 0) & (best["n_items"] > 0) & ~best["too_few"]]
    held = tested["for_new_items"].map(len) > 0
    return sentences(
        best["tested"].any()
        and f"The test finds an effect at every layer for {always}.",
        untested.size and f"No test was possible for {listing(untested)}.",
        never.size and f"It finds none at any layer for {listing(never)}.",
        slight.size
        and f"A significant effect need not be large: the importance of "
        f"{listing(slight)} stays under {_SLIGHT}.",
        held.any()
        and f"For {listing(held.index[held])}, the effect holds for new {item}s too, "
        "in at least one layer.",
        not held.all()
        and f"For {listing(held.index[~held])}, it is shown only for the {item}s that "
        "were used.",
        too_few_items(profile, item),
    )


def _others(profile: pd.DataFrame) -> str:
    """The features that the first figure leaves out."""
    rest = peaks(profile).index[N_LINES:]
    row = best_row(profile[profile["feature"].isin(rest)], "importance")
    return (
        "Each row is a feature. The colour of a cell gives the importance, on a "
        "logarithmic scale, and its mark gives the result of the test. Figure 1 leaves "
        f"out {count(len(rest), 'feature')}, and the highest importance there is that "
        f"of {row.feature} at layer {row.layer}, which is {row.importance:.2g}."
    )
