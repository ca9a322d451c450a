"""What decoding and representational similarity analysis say."""

import pandas as pd

from ... import analysis, plot
from ..._checks import listing
from .._wording import best_row, share, span
from .context import N_LINES, Study

_CEILING = 0.99


def write(study: Study) -> None:
    """Add the section."""
    study.report.section(
        "Baselines",
        "These are other methods, on the same folds. Decoding asks whether a "
        "classifier can read a feature out of a layer at all. Its score is the area "
        "under the ROC curve (AUC), for which 0.5 is chance and 1 is perfect.",
        "Representational similarity analysis (RSA) correlates the distances with one "
        "feature, or with all of them at equal weights. Feature-reweighted RSA "
        "(FR-RSA) learns the weights, and unlike an MLEM lets them be negative.",
    )
    if study.args.distances:
        study.report.note("Distances cannot be decoded. That needs --responses.")
    elif study.decoding is not None:
        _decoding(study, study.decoding)
    with study.step("RSA"):
        table = study.run(analysis.rsa_profile)
        display = plot.ProfileDisplay(table).plot(colors=study.colors)
        finding = _rsa(table, study.profile)
        study.show("rsa_profile", "RSA, one feature at a time", display, finding)
    with study.step("feature-reweighted RSA"):
        table = study.run(analysis.rsa_scores)
        display = plot.ProfileDisplay(table).plot()
        study.show("rsa_scores", "The fit of each method", display, _methods(table))


def below_ceiling(decoding: pd.DataFrame) -> list[str]:
    """The features that some layer decodes imperfectly."""
    return list(dict.fromkeys(decoding["feature"][decoding["auc"] < _CEILING]))


def _decoding(study: Study, table: pd.DataFrame) -> None:
    name, below = "decoding_profile", below_ceiling(table)
    finding = _decoded(table, study.profile, below)
    display: plot.ProfileDisplay | plot.HeatmapDisplay
    if 0 < len(below) <= N_LINES:
        display = plot.ProfileDisplay(table).plot(features=below, colors=study.colors)
    else:
        display = plot.HeatmapDisplay(table).plot(features=below[:30] or None)
    if below:
        study.show(name, "Decoding", display, finding)
    else:
        study.results.add_figure(name, display)
        study.report.paragraph(finding)


def _decoded(table: pd.DataFrame, profile: pd.DataFrame, below: list[str]) -> str:
    """What decoding at ceiling hides."""
    both = table.merge(profile, on=["layer", "feature"]).dropna(subset="auc")
    at_ceiling = both[both["auc"] >= _CEILING]
    if at_ceiling.empty:
        best = best_row(both, "auc")
        return (
            f"No feature is decoded perfectly. The best is {best.feature} at layer "
            f"{best.layer}, with an AUC of {best.auc:.2f}."
        )
    n_features = both["feature"].nunique()
    where = f"in {share(len(at_ceiling), len(both), 'test')} of a feature at a layer"
    if n_always := n_features - len(below):
        where = f"at every layer for {share(n_always, n_features, 'feature')}"
        where += ", which the figure leaves out" * bool(below)
    sizes = span(at_ceiling["importance"].clip(lower=0), ".2g")
    return (
        f"Decoding is all but perfect, with an AUC of {_CEILING} or more, {where}. "
        "Where it is that good, it cannot say how much a feature matters: the "
        f"importance in those cases is {sizes}."
    )


def _rsa(table: pd.DataFrame, profile: pd.DataFrame) -> str:
    """Whether RSA and the MLEM put the same feature first."""
    best = best_row(table, "correlation")
    firsts = [
        rows.dropna(subset=by).sort_values(by).groupby("layer")["feature"].last()
        for rows, by in ((table, "correlation"), (profile, "importance"))
    ]
    same = firsts[0].eq(firsts[1])
    return (
        f"Taken alone, {best.feature} correlates most with the distances (r = "
        f"{best.correlation:.2f} at layer {best.layer}). RSA and the MLEM put the same "
        f"feature first in {share(int(same.sum()), len(same), 'layer')}."
    )


def _methods(table: pd.DataFrame) -> str:
    means = table.groupby("method", sort=False)["correlation"].mean()
    lines = table.pivot(index="layer", columns="method", values="correlation")
    gap = (lines["FR-RSA"] - lines["MLEM"]).abs().max()
    return (
        "Each method predicts the held-out distances from all the features. On average "
        "over the layers, its correlation with the true distances is "
        f"{listing(f'{r:.3f} for {method}' for method, r in means.items())}."
        + " The lines of FR-RSA and the MLEM coincide."
        * bool(gap < 0.005)
    )
