"""Single units and their clusters: Figures 4, 5, D.1 and E.1 of the paper."""

import pandas as pd

from ... import analysis, plot
from ..._checks import listing
from ..._regressor import MLEMRegressor
from .._analysis import as_notes
from .._wording import (
    best_row,
    count,
    named_layers,
    sentences,
    share,
    span,
    which_layers,
)
from .context import Study, spread

# The tables of units have a column per feature, beside these.
_COLUMNS = ("layer", "unit", "score", "outlier", "cluster", "silhouette")
_RENAMED = {name: f"{name} (feature)" for name in _COLUMNS}
_DOMINANT = 10  # the paper's standard for a cluster's leading feature
_ROUNDING = 1e-5  # so that a layer of one unit ties with that unit
_N_ROTATIONS = 39  # the fewest whose range is a band of 95%


def write(study: Study) -> None:
    """Add the section."""
    study.report.section(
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
        study.report.note("Distances have no units. This needs --responses.")
        return
    given = study.options.estimator
    estimator = MLEMRegressor(
        response_transformer=given.response_transformer,
        stimulus_effects=given.stimulus_effects,
    )
    whole = study.profile
    if repr(estimator) != repr(given):
        study.report.note(
            "Unlike the rest of the report, this section uses the squared "
            "Euclidean distance and a penalty of 1, for the whole layer too. Only "
            "then can the models of all units be solved together."
        )
        options = study.options | {"estimator": estimator}
        with as_notes(study.args):
            whole = analysis.layer_profile(
                study.data.features, study.responses, **options
            )
    with study.step("the models of single units"):
        units = _units(study, estimator, whole)
        with study.step("the clusters of units"):
            _clusters(study, units)


def _units(study: Study, estimator: MLEMRegressor, whole: pd.DataFrame) -> pd.DataFrame:
    args, features = study.args, study.data.features.rename(columns=_RENAMED)
    options = {"features": features, "estimator": estimator}
    units = study.run(analysis.unit_profile, conditional=not args.marginal, **options)
    order = "all" if args.paper else "train"
    curve = study.run(analysis.top_units_curve, ranking=order, **options)
    rotations, tables = None, ["unit_profile"]
    if layers := _to_rotate(study, units):
        with study.step("the rotations"):
            rotations = study.run(
                analysis.rotation_control,
                responses={layer: study.responses[layer] for layer in layers},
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
    """The middle layer of each equal part. A choice by result would bias the test."""
    n_units = units.groupby("layer", sort=False)["score"].count()
    layers, most = n_units.index[n_units > 1].tolist(), study.args.rotated_layers
    if most >= len(layers):
        return layers
    return [layers[(2 * k + 1) * len(layers) // (2 * most)] for k in range(most)]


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
        f"{which_layers(beaten, len(top))}.",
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
    clusters = analysis.cluster_units(units, **options)
    summary = analysis.summarize_clusters(clusters)
    study.results.add_table("unit_clusters", clusters)
    study.results.add_table("layer_clusters", summary)
    colors = {_RENAMED.get(str(k), k): color for k, color in study.colors.items()}
    one = plot.UnitClusterDisplay(clusters).plot(colors=colors)
    finding = _one_layer(summary, one.layer_)
    study.show("unit_clusters", "Clusters of units in one layer", one, finding)
    layers = spread(list(study.responses))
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
