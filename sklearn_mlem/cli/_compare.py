"""``sklearn-mlem compare``: where two systems, A and B, differ and what they share."""

from argparse import Namespace
from collections.abc import Hashable

import pandas as pd
from sklearn.utils import Bunch

from .. import analysis, plot
from .._checks import listing
from ..exceptions import InputError
from ._console import print_paragraph, waiting
from ._job import Job, judge_together
from ._methods import chosen, methods
from ._profile import without_result
from ._systems import Layers, Lazy, Model, System
from ._wording import best_row, named_layers, sentences, share

_NAMES = r"(contrast_(profile|heatmap)|layer_similarity)\.(csv|png|pdf)|compare\.txt"
_MAX_PANELS = 12
_N_DESCRIBED = 5
# An importance is about twice an R², so these gaps are 1% and 10% of the variance.
_SMALL, _LARGE = 0.02, 0.2
_SLIGHT = 0.01  # a share of the similarity that is not worth a mention

# For each panel of the contrast, the layer of b that stands against each layer of a.
Pairing = list[dict[Hashable, Hashable]]


def run(args: Namespace, warned: list[str]) -> None:
    """Write the contrast and the similarity, and say what they show."""
    job = Job(args, warned, _NAMES)
    a, b = job.open_systems()
    pairing = _pair(a, b)
    results, features, options = job.results, job.data.features, job.options | job.tests
    y_a, y_b = a.responses(), b.responses()
    with waiting("Comparing"):
        contrast = _contrast(features, y_a, y_b, pairing, options)
        for name in "cv", "conditional", "items", "random_state":  # nothing is fitted
            del options[name]
        similarity = analysis.layer_similarity(y_a, y_b, features, **options)
        job.find_choices(a.name, y_a)
        job.find_choices(b.name, y_b)
    results.add_table("contrast_profile", contrast)
    results.add_table("layer_similarity", similarity)
    _draw(job, contrast, similarity, f"A: {a.name}\nB: {b.name}")

    text = [f"A is {a.name}, and B is {b.name}."]
    shifted = any(i != j for i, j in pairing[0].items())
    if shifted and len(pairing) == 1 and b.layers[1:]:
        text[0] += " Each layer of A stands against B's at the nearest relative depth."
    text += _differences(contrast, args.confidence)
    text += filter(None, [without_result(contrast, "difference")])
    text.append(_likeness(similarity, contrast))
    saved = "\n\n".join(text + [f"Warning: {message}" for message in warned])
    results.files["compare.txt"] = saved.encode(errors="replace") + b"\n"
    likeness = "The similarity of two layers is the correlation of their U-centred "
    job.write(f"{methods(job, contrast)} {likeness}distances.")
    for name, choices in job.choices.items():
        print(f"{name} has {chosen(choices)}")
    for paragraph in text:
        print_paragraph(paragraph)
    results.announce()


def _pair(a: System, b: System) -> Pairing:
    """Two models meet at equal depth, and two recordings by name. Else all meet all."""
    if isinstance(a, Model) and isinstance(b, Model):
        ratio = b.extractor.n_layers_ / a.extractor.n_layers_
        return [{i: min(b.layers, key=lambda j: abs(j - i * ratio)) for i in a.layers}]
    if not isinstance(a, Model) and set(a.layers) == set(b.layers):
        return [{i: i for i in a.layers}]
    if len(a.layers) > 1 and len(b.layers) > _MAX_PANELS:
        raise InputError(
            f"Each layer of {b.name} is set against every layer of {a.name}, in a "
            f"panel of its own. The limit is {_MAX_PANELS} panels, and it has "
            f"{len(b.layers):,} layers. Choose fewer with --recording-layers, or one "
            "layer of the model with --layers."
        )
    return [dict.fromkeys(a.layers, j) for j in b.layers]


def _contrast(
    features: pd.DataFrame, a: Layers, b: Layers, pairing: Pairing, options: Bunch
) -> pd.DataFrame:
    """The table of `contrast_profile`, with a last column for the layer of b."""
    if len(a) == 1 and len(pairing) > 1:
        table = analysis.contrast_profile(features, a, b, **options)
        return table.assign(layer=next(iter(a)), layer_b=table["layer"])
    tables = []
    for pairs in pairing:
        # A layer that meets all the others is measured only once.
        labels = list(pairs)[: 1 if len(set(pairs.values())) == 1 else None]
        matched = Lazy(labels, lambda i, pairs=pairs: b[pairs[i]])  # type: ignore[misc]
        table = analysis.contrast_profile(features, a, matched, **options)
        tables.append(table.assign(layer_b=table["layer"].map(pairs)))
    return judge_together(pd.concat(tables, ignore_index=True))


def _draw(
    job: Job, contrast: pd.DataFrame, similarity: pd.DataFrame, title: str
) -> None:
    results, drawn = job.results, job.drawn(contrast)
    args, side = results.args, 0
    if contrast["layer"].nunique() == 1 < contrast["layer_b"].nunique():
        contrast, side = contrast.assign(layer=contrast["layer_b"]), 1
    elif contrast.duplicated(["layer", "feature"]).any():
        contrast = contrast.assign(model="B: " + contrast["layer_b"].astype(str))
    colors, noun = plot.feature_colors(contrast), job.systems[side].noun
    xlabel = f"{noun.capitalize()} of {'AB'[side]}"
    lines = plot.ProfileDisplay(contrast, confidence=args.confidence).plot(
        **drawn,
        colors=colors,
        joined=noun != "region",
        xlabel=xlabel,
        ylabel="Importance in A minus importance in B",
        title=title,
    )
    results.add_figure("contrast_profile", lines)
    if contrast["feature"].nunique() > len(lines.features_):
        every = plot.HeatmapDisplay(contrast).plot(xlabel=xlabel, title=title)
        results.add_figure("contrast_heatmap", every)
    shared = plot.SimilarityDisplay(similarity, confidence=args.confidence)
    shared.plot(**drawn, names=("A", "B"), colors=colors, title=title)
    results.add_figure("layer_similarity", shared)


def _differences(contrast: pd.DataFrame, confidence: float) -> list[str]:
    """A paragraph on the whole contrast, then one on each feature that differs most."""
    if (contrast := contrast.dropna(subset="significant")).empty:
        return ["No difference between A and B could be tested."]
    passed = contrast[contrast["significant"]]
    rate = "at a family-wise error rate of 5%"
    if passed.empty:
        return [
            f"No feature's importance differs significantly between A and B, {rate}. "
            "That does not show that they are equal: the intervals in the figure say "
            "how large a difference could have gone unseen."
        ]
    passed = passed.assign(size=passed["difference"].abs())
    names = passed.sort_values("size", ascending=False)["feature"].unique()
    alike = [name for name in contrast["feature"].unique() if name not in names]
    overall = sentences(
        "The importance differs significantly between A and B for "
        f"{share(len(names), len(names) + len(alike), 'feature')}, {rate}.",
        bool(alike) and f"No difference is found for {listing(alike)}.",
        f"Below, “barely” is a gap in importance under {_SMALL}, and “much” is one of "
        f"{_LARGE} or more.",
        len(names) > _N_DESCRIBED
        and f"The {_N_DESCRIBED} that differ most follow, and the table has the rest.",
    )
    matched = not contrast.duplicated(["layer", "feature"]).any()
    return [overall] + [
        _feature(passed[passed["feature"] == name], confidence, matched)
        for name in names[:_N_DESCRIBED]
    ]


def _feature(rows: pd.DataFrame, confidence: float, matched: bool) -> str:
    def places(own: pd.DataFrame) -> str:
        if matched:
            return named_layers(own["layer"].tolist())
        return (
            f"{named_layers(own['layer'].tolist())} of A, against "
            f"{named_layers(own['layer_b'].tolist())} of B"
        )

    words = "much", "somewhat", "barely"
    grade = (rows["size"] < _LARGE).astype(int) + (rows["size"] < _SMALL)
    side = (rows["difference"] > 0).map({True: "A", False: "B"})
    more = [
        f"{words[k]} more in {system} at {places(own)}"
        for (k, system), own in rows.groupby([grade, side])
    ]
    row = best_row(rows, "size")
    return (
        f"The feature {row.feature} matters {'; '.join(more)}. The gap is widest "
        f"at {_place(row.layer, row.layer_b)}, where the importance is "
        f"{row.importance_a:z.3g} in A and {row.importance_b:z.3g} in B. That is a "
        f"difference of {row.difference:.3g}, with a {100 * confidence:g}% confidence "
        f"interval from {row.ci_low:.3g} to {row.ci_high:.3g}."
    )


def _place(a: object, b: object) -> str:
    return f"layer {a}" if a == b else f"layer {a} of A and layer {b} of B"


def _likeness(similarity: pd.DataFrame, contrast: pd.DataFrame) -> str:
    """Where the contrasted layers are most and least alike, and what they share."""
    keys = ["layer_a", "layer_b"]
    pairs = contrast[["layer", "layer_b"]].drop_duplicates().set_axis(keys, axis=1)
    table = similarity.merge(pairs).assign(unlike=lambda rows: -rows["similarity"])
    most, least = best_row(table, "similarity"), best_row(table, "unlike")
    rows = table[(table[keys] == most[keys]).all(axis=1)].nlargest(3, "share")
    shares = [
        f"{r.feature} ({r.share:.3f})" for r in rows.itertuples() if r.share >= _SLIGHT
    ]
    return sentences(
        "The similarity of two layers is the correlation of their distances: 1 for the "
        "same geometry, and 0 for unrelated ones.",
        f"Of the layers that were contrasted, it is highest at {_place(*most[keys])} "
        f"({most.similarity:z.3f}), and lowest at {_place(*least[keys])} "
        f"({least.similarity:z.3f})."
        if len(pairs) > 1
        else f"Here it is {most.similarity:z.3f}.",
        f"Of that {most.similarity:z.3f}, the features together account for "
        f"{most.explained:z.3f}.",
        f"The largest share that only one feature explains goes to {shares[0]}"
        + f", followed by {listing(shares[1:])}" * bool(shares[1:])
        + "."
        if shares
        else f"No feature has a share of its own of {_SLIGHT} or more.",
    )
