"""Measure each finding of Jalouzot et al. (2024) on BERT, for doc/findings.rst.

    python benchmarks/findings.py STIMULI.csv [--checkpoints MODEL ...]

STIMULI.csv holds the authors' 522 short sentences (github.com/LouisJalouzot/MLEM): a
``sentence`` column and their nine features. Activations go into the cache.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from sklearn_mlem import (
    HFActivationExtractor,
    MLEMRegressor,
    MLEMRegressorCV,
    analysis,
    datasets,
)

CHECKPOINTS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
]
AUTHORS_NAMES = {
    "sentence_GROUP": "clause_type",
    "subj_TYPE": "subject_type",
    "subj_ANIM": "subject_animacy",
    "subj_GEN": "subject_gender",
    "subj_NUM": "subject_number",
    "subj_PERS": "subject_person",
    "subj_ZIPF": "subject_frequency",
    "sentence_TENSE": "tense",
    "verb_ZIPF": "verb_frequency",
}
LEADING = ["clause_type", "subject_type", "tense", "subject_person"]
LAYERS = range(1, 13)
OPTIONS = {"labels": LAYERS, "random_state": 0}
PAPER = MLEMRegressorCV(target="minmax")


def show(title, result):
    """Print one result under its title."""
    if isinstance(result, pd.Series):
        result = result.to_frame("").T
    if isinstance(result, pd.DataFrame):
        result = result.to_string(float_format="{:.3g}".format)
    print(f"\n-- {title}\n{result}", flush=True)


def by_layer(table, values="importance", index="feature"):
    """A row for each feature, and a column for each layer."""
    return table.pivot(index=index, columns="layer", values=values)


def activations(data, **params):
    """[CLS] in layers 1 to 12 of bert-base-uncased."""
    extractor = HFActivationExtractor(cache=True, **params)
    return extractor.transform_layers(data.sentences, LAYERS)


def profiles(X, y):
    """Figures 3A, 3C and B.1: the top features, and how well they are decoded."""
    profile = analysis.layer_profile(X, y, **OPTIONS)
    importances = by_layer(profile)
    top = importances.max(axis=1).nlargest(4).index
    show("Importance of the top four features, by their peak", importances.loc[top])
    leaders = {layer: importances[layer].nlargest(4).index for layer in LAYERS}
    show("The top four of each layer", pd.DataFrame(leaders).T)
    pvalues = by_layer(profile, "pvalue_fdr").loc[top]
    show("Their FDR-adjusted p-values", pvalues)
    aucs = by_layer(analysis.decoding_profile(X[top], y, **OPTIONS), "auc")
    show(
        "Their lowest decoding AUC over the layers",
        aucs.min(axis=1).map("{:.4f}".format),
    )
    scores = analysis.rsa_scores(X, y, **OPTIONS)
    show("Held-out Pearson correlation", by_layer(scores, "correlation", "method"))
    show("Negative weights", by_layer(scores, "n_negative", "method"))
    return profile


def survival(data, y):
    """What is left of the profiles with stimulus effects, and by items."""
    for name, effects in (("The paper's model", False), ("Stimulus effects", True)):
        model = MLEMRegressor(stimulus_effects=effects)
        options = {"estimator": model, "items": data.words, **OPTIONS}
        profile = analysis.layer_profile(data.features, y, **options)
        show(f"{name}: importances", by_layer(profile))
        show(f"{name}: held-out R²", profile.groupby("layer")["score"].first())
    for column in ("pvalue_fdr", "pvalue_items_fdr"):
        show(column, by_layer(profile, column))
    show("Items", profile.groupby("feature")["n_items"].first())


def authors_sentences(path):
    """The authors' set. Each sentence ends in its subject and its verb."""
    table = pd.read_csv(path)
    features = table[list(AUTHORS_NAMES)].rename(columns=AUTHORS_NAMES)
    words = table["sentence"].str.lower().str.rstrip(".?").str.split()
    irregular = {"women": "woman", "men": "man", "sang": "sing", "fell": "fall"}
    subjects, verbs = (words.str[k].replace(irregular) for k in (-2, -1))
    subjects = subjects.str.replace("(?<=ss)es$|(?<!s)s$", "", regex=True)
    verbs = verbs.str[:4]  # which is enough to tell the six lemmas apart
    items = {name: subjects for name in features if name.startswith("subject")}
    items |= {"tense": verbs, "verb_frequency": verbs}
    return Bunch(
        sentences=table["sentence"], features=features.astype("category"), words=items
    )


def hierarchy(X, y, order):
    """Figures 3B, 3D and B.1: nesting in the paper's order, and in its reverse."""
    for features in (order, order[::-1]):
        table = analysis.hierarchy_profile(X, y, order=features, **OPTIONS)
        show("Nesting", by_layer(table, "nesting", ["level", "feature"]))


def untrained(data, profile):
    """Figure B.4: how far the importances move across layers, without training."""
    control = analysis.layer_profile(
        data.features, activations(data, untrained=True), **OPTIONS
    )
    for name, table in (("trained", profile), ("untrained", control)):
        rows = by_layer(table).loc[LEADING]
        show(f"Range over the layers, {name}", rows.agg(["min", "max"], axis=1))


def checkpoints(data, models):
    """Figure B.3: the order of the features in each model, and their mean."""
    extractors = [HFActivationExtractor(model, cache=True) for model in models]
    profile = analysis.model_profile(
        data.features, data.sentences, extractors, random_state=0
    )
    for model, table in profile.groupby("model", sort=False):
        importances = by_layer(table)
        show(f"Peak importances of {model}", importances.max(axis=1).nlargest(5))
        print("Tense peaks at layer", importances.loc["tense"].idxmax())
    average = analysis.average_models(profile).query("layer == 5")
    show("Their mean at layer 5", average.nlargest(4, "importance"))


def units(X, y, profile):
    """Figures 4, 5, D.1 and E.1: single units, their clusters and the best ones."""
    table = analysis.unit_profile(X, y, **OPTIONS)
    layers = table.groupby("layer")
    rows = {
        "whole layer": profile.groupby("layer")["score"].first(),
        "median unit": layers["score"].median(),
        "best unit": layers["score"].max(),
        "outliers": layers["outlier"].sum(),
    }
    for ranking in ("train", "all"):
        curve = analysis.top_units_curve(X, y, ranking=ranking, **OPTIONS)
        best = curve.query("best").set_index("layer")
        rows[f"best d* units, ranking={ranking}"] = best["score"]
        rows[f"d*, ranking={ranking}"] = best["n_units"]
    show("Held-out R² and counts of units", pd.DataFrame(rows).T)

    summary = analysis.summarize_clusters(analysis.cluster_units(table, random_state=0))
    clusters = summary.groupby("layer")
    rows = {"clusters": clusters.size(), "leaders": clusters["feature"].nunique()}
    show("Clusters, and different features that lead them", pd.DataFrame(rows).T)
    show("Clusters of layer 5", summary.query("layer == 5"))
    counts = {}
    for seed in range(10):
        fifth = analysis.unit_profile(X, y[:, LAYERS.index(5)], random_state=seed)
        for floor in (0.001, 0.01, 0.02, 0.05):
            found = analysis.cluster_units(fifth, min_score=floor, random_state=seed)
            counts.setdefault(floor, []).append(found["cluster"].max() + 1)
    show(
        "Clusters of layer 5, for each min_score and ten seeds", pd.DataFrame(counts).T
    )


def short_sentences(data, models):
    """All that the paper finds on its short sentences."""
    X, y = data.features, activations(data)
    profile = profiles(X, y)
    survival(data, y)
    paper = analysis.layer_profile(X, y, estimator=PAPER, **OPTIONS)
    show("Importances with the paper's target and alpha", by_layer(paper).loc[LEADING])
    show("Their p-values", by_layer(paper, "pvalue_fdr").loc[LEADING])
    untrained(data, profile)
    checkpoints(data, models)
    hierarchy(X, y, LEADING[:3])
    units(X, y, profile)


def large_set(data, order):
    """The profiles and the hierarchy of one of the three large sets."""
    X, y = data.features, activations(data)
    profile = profiles(X, y)
    site = by_layer(profile).loc["attachment_site"]
    show("Importance of attachment site", site)
    if site[3] > 0:
        show("Layer 6 over layer 3", f"{site[6] / site[3]:.3g}")
    hierarchy(X, y, order)


def correlations(X):
    """Figure A.1: the features whose pair differences go together most."""
    table = analysis.feature_correlations(X)
    pairs = table.where(np.triu(np.ones(table.shape, bool), 1)).stack().dropna().abs()
    show(f"Strongest correlation; {(pairs > 0.5).sum()} over 0.5", pairs.nlargest(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stimuli", help="the authors' stimuli.csv")
    parser.add_argument(
        "--checkpoints", nargs="+", default=CHECKPOINTS, help="models of 12 layers"
    )
    args = parser.parse_args()
    for name, data in [
        ("The authors' short sentences", authors_sentences(args.stimuli)),
        ("make_short_sentences", datasets.make_short_sentences()),
    ]:
        print(f"\n==== {name}")
        correlations(data.features)
        short_sentences(data, args.checkpoints)
    for make, order in [
        (datasets.make_relative_clauses, "subject_number attachment_site verb_lemma"),
        (
            datasets.make_long_range_agreement,
            "subject_number verb_lemma attachment_site",
        ),
        (datasets.make_mixed_sentences, "clause_type verb_frame subject_person"),
    ]:
        print(f"\n==== {make.__name__}")
        data = make()
        correlations(data.features)
        large_set(data, order.split())


if __name__ == "__main__":
    main()
