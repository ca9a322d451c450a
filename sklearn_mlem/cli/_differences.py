"""The sentences of ``compare``, which call the first system A and the second B."""

import pandas as pd

from .._checks import listing
from ._ranking import SIGNIFICANCE
from ._wording import best_row, named_layers, sentences, share

_N_DESCRIBED = 5
_SLIGHT = 0.01  # a share of the similarity that is not worth a mention


def differences(contrast: pd.DataFrame, confidence: float) -> list[str]:
    """A paragraph on the whole contrast, then one on each feature that differs most."""
    if (contrast := contrast.dropna(subset="pvalue_fdr")).empty:
        return ["No difference between A and B could be tested."]
    passed = contrast[contrast["pvalue_fdr"] < SIGNIFICANCE]
    rate = f"at a false discovery rate of {SIGNIFICANCE:.0%}"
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

    sides = {"A": rows[rows["difference"] > 0], "B": rows[rows["difference"] < 0]}
    more = [f"more in {k} at {places(own)}" for k, own in sides.items() if len(own)]
    row = best_row(rows, "size")
    return (
        f"The feature {row.feature} matters {', and '.join(more)}. The gap is widest "
        f"at {_place(row.layer, row.layer_b)}, where the importance is "
        f"{row.importance_a:z.3g} in A and {row.importance_b:z.3g} in B. That is a "
        f"difference of {row.difference:.3g}, with a {100 * confidence:g}% confidence "
        f"interval from {row.ci_low:.3g} to {row.ci_high:.3g}."
    )


def _place(a: object, b: object) -> str:
    return f"layer {a}" if a == b else f"layer {a} of A and layer {b} of B"


def likeness(similarity: pd.DataFrame, contrast: pd.DataFrame) -> str:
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
