"""Maps and nested clusters: Figures 3B, 3D and C.1 of Jalouzot et al. (2024)."""

import pandas as pd

from ... import analysis, plot
from ..._checks import listing
from ...exceptions import InputError
from .._ranking import peaks
from .._wording import best_row, sentences, span, which_layers
from .context import Study, spread

_DEPTH = 3
# A tree needs every level this high, and the reversed order this much lower.
_NESTED, _MARGIN = 0.75, 0.05


def write(study: Study) -> None:
    """Add the section."""
    study.report.section(
        "Geometry",
        "If the responses form a hierarchy, the stimuli cluster by the most important "
        "feature, each of those clusters divides by the second feature, and so on. A "
        "map shows this by placing the stimuli in a plane, so as to keep their "
        "distances as well as it can. Its stress is the error that is left, as a share "
        "of the distances.",
        "The nesting measures the same thing without flattening. It is the chance that "
        "a stimulus is nearer to another of its own cluster than to one of a sister "
        "cluster, so 0.5 means no clusters and 1 means clusters that never overlap.",
    )
    with study.step("the maps"):
        _maps(study)
    with study.step("the nesting"):
        _nesting(study)


def _maps(study: Study) -> None:
    name, profile = "mds_embedding", study.profile
    shown = {k: study.responses[k] for k in spread(list(study.responses))}
    options = {k: v for k, v in study.options.items() if k not in ("cv", "groups")}
    embedding = analysis.mds_embedding(shown, **options)
    study.results.add_table(name, embedding)

    # A faithful map of a layer that the features do not explain would show nothing.
    scores = profile.groupby("layer", sort=False)["score"].first().loc[list(shown)]
    fitted = embedding[~embedding["layer"].isin(scores.index[scores < scores.median()])]
    one = plot.MDSDisplay(fitted, study.data.features, profile=profile).plot(top=1)
    [layer] = one.layers_
    finding = _one_map(embedding[embedding["layer"] == layer], one.features_)
    if len(shown) > 1:
        finding += " That is the least among the layers that the features explain best."
    study.show(name, f"A map of layer {layer}", one, finding)
    if len(shown) > 1:
        every = plot.MDSDisplay(embedding, study.data.features, profile=profile).plot()
        finding = _all_maps(embedding, profile, every.features_)
        study.show("mds_layers", "Maps across the layers", every, finding, name)


def _one_map(embedding: pd.DataFrame, features: list[str]) -> str:
    row = best_row(embedding, "stress")
    shown = f"all {len(embedding):,} stimuli"
    if len(embedding) < row.n_stimuli:
        shown = f"a random {len(embedding):,} of the {row.n_stimuli:,} stimuli"
    channels = "colour", "shade", "marker"
    marks = (f"the {c} gives {f}" for c, f in zip(channels, features, strict=False))
    return (
        f"The map places {shown} by their distances at layer {row.layer}. It marks "
        f"them by what matters most there: {listing(marks)}. Flattening the distances "
        f"to a plane leaves an error of {row.stress:.0%}."
    )


def _all_maps(
    embedding: pd.DataFrame, profile: pd.DataFrame, features: list[str]
) -> str:
    """The marked feature that changes most from one map to another."""
    stress = f"The stress of the maps is {span(embedding['stress'])}."
    shown = profile[profile["layer"].isin(embedding["layer"])]
    best = peaks(shown).query("importance > 0")
    names = [name for name in features if best["significant"].get(name)]
    if not names:
        return f"None of the marked features is shown to matter here. {stress}"
    lowest = shown.groupby("feature")["importance"].min()
    name = (lowest[names] / best["importance"][names]).idxmin()
    rows = shown[shown["feature"] == name].dropna(subset="importance")
    low, high = rows.sort_values("importance").iloc[[0, -1]].itertuples()
    return (
        f"Of the significant features that are marked, {name} changes most in "
        f"proportion: its importance is {low.importance:z.2g} at layer {low.layer} and "
        f"{high.importance:.2g} at layer {high.layer}. {stress}"
    )


def _nesting(study: Study) -> None:
    features = study.data.features.select_dtypes("category")
    means = study.profile.groupby("feature", sort=False)["importance"].mean()
    means = means[features.columns[features.nunique() > 1]]
    if not (order := means.nlargest(_DEPTH).index.tolist()):
        message = "Only categories form clusters, and no feature is categorical."
        raise InputError(message, parameter="categorical")
    name, reverse = "hierarchy_profile", None
    forward = study.run(analysis.hierarchy_profile, order=order)
    if order[1:]:
        options = {"name": "hierarchy_reversed", "order": order[::-1]}
        reverse = study.run(analysis.hierarchy_profile, **options)
    display = plot.NestingDisplay(forward, reverse=reverse).plot(colors=study.colors)
    tables = [name] + ["hierarchy_reversed"] * (reverse is not None)
    finding = _hierarchy(forward, reverse)
    study.show(name, "Nesting of the clusters", display, finding, *tables)


def _hierarchy(forward: pd.DataFrame, reverse: pd.DataFrame | None) -> str:
    """Where the clusters nest in the order of importance, and not in its reverse."""
    row = best_row(forward, "hierarchy")
    order = forward["feature"].dropna().unique()
    if reverse is None:
        return (
            f"A hierarchy takes two categorical features, and {order[0]} is the only "
            f"one. Its clusters are clearest at layer {row.layer}, where their nesting "
            f"is {row.hierarchy:.2f}."
        )
    own, other = (
        table.groupby("layer", sort=False)["hierarchy"].first()
        for table in (forward, reverse)
    )
    trees = (own >= _NESTED) & (own - other >= _MARGIN)
    where = which_layers(trees.index[trees].tolist(), int(own.count()))
    return sentences(
        f"The clusters form a hierarchy in {where}, with the features in the order of "
        f"their mean importance: {listing(order)}.",
        f"The standard here is that every level has a nesting of at least {_NESTED}, "
        f"and that the weakest is at least {_MARGIN} lower when the order is reversed.",
        f"The weakest level does best at layer {row.layer}, with {row.hierarchy:.2f} "
        f"against {other[row.layer]:.2f} in the reversed order.",
    )
