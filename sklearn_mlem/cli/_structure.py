"""The sections of a study on how a code is laid out: its geometry, and its units."""

from functools import partial

import pandas as pd

from .. import analysis, plot
from .._checks import listing
from .._regressor import MLEMRegressor
from ..exceptions import InputError
from ._profile import peaks
from ._report import Study, middles, spread
from ._wording import best_row, count, named_layers, sentences, share, span

_DEPTH = 3
# A tree needs every level this high, and the reversed order this much lower.
_NESTED, _MARGIN = 0.75, 0.05
# The tables of units have a column per feature, beside these.
_COLUMNS = ("layer", "unit", "score", "outlier", "cluster", "silhouette")
_RENAMED = {name: f"{name} (feature)" for name in _COLUMNS}
_DOMINANT = 10  # the paper's standard for a cluster's leading feature
_ROUNDING = 1e-5  # so that a layer of one unit ties with that unit
_N_ROTATIONS = 39  # the fewest whose range is a band of 95%


def add_geometry(study: Study) -> None:
    """Maps and nested clusters: Figures 3B, 3D and C.1 of Jalouzot et al. (2024)."""
    study.section(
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
    shown = {k: study.y[k] for k in spread(list(study.y))}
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
    means = means[features.columns[features.nunique() > 1]].dropna()
    means = means.drop(list(study.vectors or ()), errors="ignore")
    if not (order := means.nlargest(_DEPTH).index.tolist()):
        message = "Only categories form clusters, and no feature is categorical."
        raise InputError(message, parameter="categorical")
    name, reverse = "hierarchy_profile", None
    nest = partial(study.run, analysis.hierarchy_profile, items=study.data.words)
    forward = nest(order=order)
    if order[1:]:
        reverse = nest("hierarchy_reversed", order=order[::-1])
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
    where = _which_layers(trees.index[trees].tolist(), int(own.count()))
    return sentences(
        f"The clusters form a hierarchy in {where}, with the features in the order of "
        f"their mean importance: {listing(order)}.",
        f"The standard here is that every level has a nesting of at least {_NESTED}, "
        f"and that the weakest is at least {_MARGIN} lower when the order is reversed.",
        f"The weakest level does best at layer {row.layer}, with {row.hierarchy:.2f} "
        f"against {other[row.layer]:.2f} in the reversed order.",
    )


def _which_layers(layers: list[object], total: int) -> str:
    """As in "3 of 12 layers (layers 1-3)" and "all 12 layers"."""
    some = 0 < len(layers) < total
    return share(len(layers), total, "layer") + f" ({named_layers(layers)})" * some


def add_units(study: Study) -> None:
    """Single units and their clusters: Figures 4, 5, D.1 and E.1 of the paper."""
    study.section(
        "Units",
        "A feature is coded locally if single units carry it, and in a distributed way "
        "if only many units together do. So each unit gets an MLEM of its own. A unit "
        "is an outlier if its R² lies over 1.5 interquartile ranges above the third "
        "quartile of its layer.",
        "A good unit is not enough to show a local code, because some directions in a "
        "layer follow a strong feature by chance. The control is to rotate the layer "
        "at random, which keeps every distance but makes each unit a mixture of all.",
    )
    if study.args.distances:
        study.note("Distances have no units. This needs --responses.")
        return
    given = study.options.estimator
    estimator = MLEMRegressor(
        feature_vectors=given.feature_vectors, stimulus_effects=given.stimulus_effects
    )
    whole = study.profile
    if (given.metric, given.target) != (estimator.metric, estimator.target):
        study.note(
            "Unlike the rest of the report, this section uses the squared "
            "Euclidean distance and the default penalty, for the whole layer too. "
            "Only then can the models of all units be solved together."
        )
        plain = {"estimator": estimator, "test": "auto"}  # only the R² is read
        whole = study.layer_profile(study.y, "", **plain)
    with study.step("the models of single units"):
        units = _units(study, estimator, whole)
        with study.step("the clusters of units"):
            _clusters(study, units)


def _units(study: Study, estimator: MLEMRegressor, whole: pd.DataFrame) -> pd.DataFrame:
    args, features = study.args, study.data.features.rename(columns=_RENAMED)
    items, vectors = (
        own and {_RENAMED.get(name, name): value for name, value in own.items()}
        for own in (study.data.words, study.vectors)
    )
    estimator.set_params(feature_vectors=vectors)
    options = {"features": features, "estimator": estimator, "items": items}
    units = study.run(analysis.unit_profile, conditional=not args.marginal, **options)
    order = "all" if args.paper else "train"
    curve = study.run(analysis.top_units_curve, ranking=order, **options)
    rotations, tables = None, ["unit_profile"]
    if layers := _to_rotate(study, units):
        with study.step("the rotations"):
            rotations = study.run(
                analysis.rotation_control,
                responses={layer: study.y[layer] for layer in layers},
                n_rotations=_N_ROTATIONS,
                **options,
            )
            tables.append("rotation_control")
    scores = plot.UnitScoreDisplay(
        units, profile=whole, curve=curve, rotations=rotations
    ).plot()
    scored = units.dropna(subset="score")
    finding = sentences(
        _unit_scores(scored, whole),
        _locality(rotations),
        len(layers) == args.rotated_layers < scored["layer"].nunique()
        and "Raise --rotated-layers to test more layers.",
    )
    title = "Units against the whole layer"
    study.show("unit_profile", title, scores, finding, *tables)
    display = plot.TopUnitsDisplay(curve).plot()
    study.show("top_units_curve", "The best d units", display, _top_units(curve, order))
    return units


def _to_rotate(study: Study, units: pd.DataFrame) -> list:
    """Some of the layers that have several units."""
    n_units = units.groupby("layer", sort=False)["score"].count()
    return middles(n_units.index[n_units > 1].tolist(), study.args.rotated_layers)


def _unit_scores(units: pd.DataFrame, profile: pd.DataFrame) -> str:
    """The whole layer against its median unit, and against its best."""
    by_layer = units.groupby("layer", sort=False)["score"]
    median, top = by_layer.median(), by_layer.max()
    whole = profile.groupby("layer", sort=False)["score"].first()[median.index]
    best, beaten = best_row(units, "score"), top.index[top > whole + _ROUNDING].tolist()
    return sentences(
        "The whole layer beats its median unit in "
        f"{share(int((whole > median + _ROUNDING).sum()), len(median), 'layer')}.",
        "The best single unit beats the whole layer in "
        f"{_which_layers(beaten, len(top))}.",
        f"The best of all is unit {best.unit} of layer {best.layer}, with an R² of "
        f"{best.score:.2f} against {whole[best.layer]:.2f} for its layer.",
        "The best unit is picked after it is scored, so its R² is a little optimistic.",
    )


def _locality(rotations: pd.DataFrame | None) -> str:
    """Whether the real units stand out from rotated ones."""
    if rotations is None:
        return "Without the rotations, this cannot show that any code is local."
    rows = rotations.dropna(subset="pvalue")
    tested = list(dict.fromkeys(rows["layer"]))
    start = (
        f"The control rotated {named_layers(tested)} at random {_N_ROTATIONS} times."
    )
    passed = rows[rows["pvalue"] < 0.05]
    if passed.empty:
        return (
            f"{start} The real units there do no better than rotated ones, so nothing "
            "shows that a feature is coded locally."
        )
    words = {
        "best_score": "the best real unit beats the best unit of every rotation",
        "n_outliers": "there are more outliers than after any rotation",
        "median_score": "the median real unit is weaker than after any rotation",
    }
    found = [
        f"In {named_layers(layers.tolist())}, {text}."
        for statistic, text in words.items()
        if (layers := passed["layer"][passed["statistic"] == statistic]).size
    ]
    others = [layer for layer in tested if layer not in set(passed["layer"])]
    return sentences(
        start,
        *found,
        "That is a sign of a local code, but chance alone gives it in 1 comparison of "
        f"{_N_ROTATIONS + 1}, and {len(rows)} were made.",
        bool(others) and f"Nothing points to a local code in {named_layers(others)}.",
    )


def _top_units(curve: pd.DataFrame, ranking: str) -> str:
    """How many units fit best, and by how much."""
    best = curve[curve["best"]].set_index("layer")
    whole = curve.drop_duplicates("layer", keep="last").set_index("layer")["score"]
    gain = best["score"] - whole[best.index]
    how = {
        "train": "The units were ranked inside each training fold.",
        "all": "The units were ranked on the stimuli that are scored, as in the paper, "
        "which is optimistic.",
    }
    return (
        "Each curve gives the R² of an MLEM on a layer's d best units, and d* is where "
        f"it peaks. The fit is best with {span(best['n_units'], ',')} of the "
        f"{span(curve.groupby('layer', sort=False)['n_units'].max(), ',')} units, "
        f"which adds {span(gain)} to the whole layer's R². {how[ranking]}"
    )


def _clusters(study: Study, units: pd.DataFrame) -> None:
    options = {k: study.options[k] for k in ("n_jobs", "random_state", "verbose")}
    # A constant feature, or a twin, has no importance by which to cluster.
    clusters = analysis.cluster_units(units.dropna(axis=1, how="all"), **options)
    summary = analysis.summarize_clusters(clusters)
    study.results.add_table("unit_clusters", clusters)
    study.results.add_table("layer_clusters", summary)
    colors = {_RENAMED.get(str(k), k): color for k, color in study.colors.items()}
    one = plot.UnitClusterDisplay(clusters).plot(colors=colors)
    finding = _one_layer(summary, one.layer_)
    study.show("unit_clusters", "Clusters of units in one layer", one, finding)
    layers = spread(list(study.y))
    every = plot.LayerClusterDisplay(clusters).plot(layers=layers, colors=colors)
    finding = _all_layers(summary)
    study.show("layer_clusters", "Clusters across the layers", every, finding)


def _one_layer(summary: pd.DataFrame, layer: object) -> str:
    rows = summary[summary["layer"] == layer]
    led = [f"{r.feature} ({count(r.n_units, 'unit')})" for r in rows.itertuples()]
    n_pure = int((rows["dominance"] >= _DOMINANT).sum())
    return (
        "Units fall in one cluster if the same features matter to them. "
        f"Layer {layer} has {count(len(rows), 'cluster')}, led by {listing(led, 8)}. "
        f"The leading feature matters at least {_DOMINANT} times more than the next in "
        f"{share(n_pure, len(rows), 'cluster')}."
    )


def _all_layers(summary: pd.DataFrame) -> str:
    """Where each feature has a cluster to itself."""
    sizes = span(summary.groupby("layer", sort=False).size(), "d")
    start = (
        "Each bar is a cluster of units. A layer gets the number of clusters that "
        f"separates its units best, which is {sizes}."
    )
    pure = summary[summary["dominance"] >= _DOMINANT]
    if pure.empty:
        return (
            f"{start} No cluster is devoted to one feature, which would have to "
            f"matter {_DOMINANT} times more than the next."
        )
    places = [
        f"{feature} ({named_layers(rows['layer'].tolist())})"
        for feature, rows in pure.groupby("feature", sort=False)
    ]
    return (
        f"{start} A cluster counts as devoted to a feature if that matters {_DOMINANT} "
        f"times more than the next. There is such a cluster for {listing(places)}."
    )
