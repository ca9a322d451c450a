"""``sklearn-mlem compare``: where two systems differ, and what they share."""

from argparse import Namespace
from collections.abc import Hashable

import pandas as pd
from sklearn.utils import Bunch

from .. import analysis, plot
from .._stats.corrections import false_discovery
from ..exceptions import InputError
from ._analysis import analysis_options, check_folds, importance_options
from ._console import print_paragraph
from ._differences import differences, likeness
from ._recordings import Layers
from ._results import Results
from ._sources import Model, Source, open_sources, warn_of_dominant_units
from ._stimuli import load_stimuli, print_stimuli, treatments

_NAMES = (
    r"(contrast_profile|contrast_heatmap|layer_similarity)\.(csv|png|pdf)"
    r"|compare\.txt|compare_settings\.json"
)
_MAX_PANELS = 12

# For each panel of the contrast, the layer of b that stands against each layer of a.
Pairing = list[dict[Hashable, Hashable]]


def run(args: Namespace, warned: list[str]) -> None:
    """Write the contrast and the similarity, and say what they show."""
    results = Results(args, _NAMES)
    data = load_stimuli(args)
    options = analysis_options(args, data)
    check_folds(data, options)
    options.update(importance_options(args, data))
    sources = a, b = open_sources(args, data)
    pairing = _pair(a, b)
    print_stimuli(data)

    sides = [source.responses() for source in sources]
    for source, responses in zip(sources, sides, strict=True):
        if not args.standardize:
            warn_of_dominant_units(source, responses)
    contrast = _contrast(data.features, sides[0], sides[1], pairing, options)
    unused = "cv", "conditional", "random_state"  # since nothing is fitted
    similarity = analysis.layer_similarity(
        sides[0],
        sides[1],
        data.features,
        **{name: value for name, value in options.items() if name not in unused},
    )
    results.add_table("contrast_profile", contrast)
    results.add_table("layer_similarity", similarity)
    _draw(results, contrast, similarity, a.name, b.name)

    text = [f"A is {a.name}, and B is {b.name}."]
    if (
        len(pairing) == 1
        and any(i != j for i, j in pairing[0].items())
        and b.layers[1:]
    ):
        text[0] += " Each layer of A stands against B's at the nearest relative depth."
    text += [*differences(contrast, args.confidence), likeness(similarity, contrast)]
    results.files["compare.txt"] = "\n\n".join(text).encode(errors="replace") + b"\n"
    facts = [source.facts() for source in sources]
    results.write(results.settings(warned, sources=facts, columns=treatments(data)))
    for paragraph in text:
        print_paragraph(paragraph)
    print(f"\nWrote {', '.join(results.files)} and the settings to {args.out}")


def _pair(a: Source, b: Source) -> Pairing:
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
        matched = {i: b[j] for i, j in pairs.items()}
        if len(set(pairs.values())) == 1:  # which is then measured only once
            matched = dict([next(iter(matched.items()))])
        table = analysis.contrast_profile(features, a, matched, **options)
        tables.append(table.assign(layer_b=table["layer"].map(pairs)))
    table = pd.concat(tables, ignore_index=True)
    return table.assign(pvalue_fdr=false_discovery(table["pvalue"]))


def _draw(
    results: Results, contrast: pd.DataFrame, similarity: pd.DataFrame, a: str, b: str
) -> None:
    args, xlabel = results.args, "Layer of A"
    if contrast["layer"].nunique() == 1 < contrast["layer_b"].nunique():
        contrast, xlabel = contrast.assign(layer=contrast["layer_b"]), "Layer of B"
    elif contrast.duplicated(["layer", "feature"]).any():
        contrast = contrast.assign(model="B: " + contrast["layer_b"].astype(str))
    colors, title = plot.feature_colors(contrast), f"A: {a}\nB: {b}"
    lines = plot.ProfileDisplay(contrast, confidence=args.confidence).plot(
        top=args.top,
        colors=colors,
        xlabel=xlabel,
        ylabel="Importance in A minus importance in B",
        title=title,
    )
    results.add_figure("contrast_profile", lines)
    if contrast["feature"].nunique() > args.top:
        every = plot.HeatmapDisplay(contrast).plot(xlabel=xlabel, title=title)
        results.add_figure("contrast_heatmap", every)
    shared = plot.SimilarityDisplay(similarity, confidence=args.confidence)
    shared.plot(top=args.top, names=("A", "B"), colors=colors, title=title)
    results.add_figure("layer_similarity", shared)
