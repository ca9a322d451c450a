"""Measure each finding of Jalouzot et al. (2024) on BERT, for doc/findings.rst.

    python benchmarks/findings.py STIMULI.csv [--parts PART ...] [--sets SET ...]

STIMULI.csv holds the authors' 522 short sentences (github.com/LouisJalouzot/MLEM): a
``sentence`` column and their nine features. Each finding is measured with the paper's
model and with the default one. Activations go into the cache.
"""

import argparse
from functools import partial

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
PAPER = MLEMRegressorCV(target="minmax", stimulus_effects=False, random_state=0)
# The paper's target lists every pair, which is too slow for 9,216 single units
# and for the large sets.
PAPER_SQUARED = MLEMRegressor(alpha=1, stimulus_effects=False)
SETS = {
    "short": (datasets.make_short_sentences, LEADING[:3]),
    "relative": (
        datasets.make_relative_clauses,
        ["subject_number", "attachment_site", "verb_lemma"],
    ),
    "agreement": (
        datasets.make_long_range_agreement,
        ["subject_number", "verb_lemma", "attachment_site"],
    ),
    "mixed": (
        datasets.make_mixed_sentences,
        ["clause_type", "verb_frame", "subject_person"],
    ),
}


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
    """[CLS] in layers 1 to 12 of bert-base-uncased, or of another ``model``."""
    extractor = HFActivationExtractor(cache=True, **params)
    return extractor.transform_layers(data.sentences, LAYERS)


def both_models(data, paper=PAPER):
    """The options of the paper's model, which has no items, and of the default one."""
    return {
        "The paper's model": {"estimator": paper, **OPTIONS},
        "The default model": {"items": data.words, **OPTIONS},
    }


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


def correlations(data):
    """Figure A.1: the features whose pair differences go together most."""
    table = analysis.feature_correlations(data.features)
    pairs = table.where(np.triu(np.ones(table.shape, bool), 1)).stack().dropna().abs()
    show(f"Strongest correlation; {(pairs > 0.5).sum()} over 0.5", pairs.nlargest(1))


def profiles(data):
    """Figures 3A, 3C and B.1: the importances, and their verdicts."""
    y = activations(data)
    paper = PAPER if len(y) < 1000 else PAPER_SQUARED
    for name, options in both_models(data, paper).items():
        profile = analysis.layer_profile(data.features, y, **options)
        show(f"{name}: importances", by_layer(profile))
        show(f"{name}: held-out R²", profile.groupby("layer")["score"].first())
        for column in profile.filter(regex="^significant|^pvalue_items$"):
            show(f"{name}: {column}", by_layer(profile, column))
    show("Items", profile.groupby("feature")["n_items"].first())


def decoding(data):
    """Figure 3A: how well the paper's leading features are decoded."""
    X = data.features[LEADING]
    aucs = by_layer(analysis.decoding_profile(X, activations(data), **OPTIONS), "auc")
    show("The lowest AUC over the layers", aucs.min(axis=1).map("{:.4f}".format))


def rsa(data):
    """RSA and FR-RSA beside the MLEM, on the squared distances of layer 5."""
    fifth = activations(data)[:, LAYERS.index(5)]
    for name, options in both_models(data, PAPER_SQUARED).items():
        scores = analysis.rsa_scores(data.features, fifth, **options | {"labels": [5]})
        show(f"{name}: held-out Pearson correlation", scores)


def hierarchy(data):
    """Figures 3B, 3D and B.1: nesting in the paper's order, and in its reverse."""
    y = activations(data)
    for order in (data.order, data.order[::-1]):
        table = analysis.hierarchy_profile(data.features, y, order=order, **OPTIONS)
        show("Nesting", by_layer(table, "nesting", ["level", "feature"]))


def untrained(data):
    """Figure B.4: how far the importances move across layers, without training."""
    y = activations(data, untrained=True)
    for name, options in both_models(data).items():
        rows = by_layer(analysis.layer_profile(data.features, y, **options))
        show(f"{name}: untrained", rows.loc[LEADING].agg(["min", "max"], axis=1))


def checkpoints(data):
    """Figure B.3: the order of the features in each checkpoint."""
    for model in data.checkpoints:
        y = activations(data, model=model)
        for name, options in both_models(data).items():
            rows = by_layer(analysis.layer_profile(data.features, y, **options))
            show(f"{name}: peaks of {model}", rows.max(axis=1).nlargest(5))
            print("Tense peaks at layer", rows.loc["tense"].idxmax())


def units(data):
    """Figures 4, 5, D.1 and E.1: single units, their clusters and the best ones."""
    X, y = data.features, activations(data)
    for name, options in both_models(data, PAPER_SQUARED).items():
        profile = analysis.layer_profile(X, y, **options)
        table = analysis.unit_profile(X, y, **options)
        layers = table.groupby("layer")
        ranking = "all" if "estimator" in options else "train"
        curve = analysis.top_units_curve(X, y, ranking=ranking, **options)
        best = curve.query("best").set_index("layer")
        found = analysis.cluster_units(table, random_state=0)
        summary = analysis.summarize_clusters(found)
        rows = {
            "whole layer": profile.groupby("layer")["score"].first(),
            "median unit": layers["score"].median(),
            "best unit": layers["score"].max(),
            "outliers": layers["outlier"].sum(),
            "best d* units": best["score"],
            "d*": best["n_units"],
            "clusters": summary.groupby("layer").size(),
            "their leaders": summary.groupby("layer")["feature"].nunique(),
        }
        show(f"{name}: held-out R² and counts of units", pd.DataFrame(rows).T)
        show(f"{name}: clusters of layer 5", summary.query("layer == 5"))


def seeds(data):
    """How far the number of clusters in layer 5 depends on the seed and the floor."""
    fifth = activations(data)[:, LAYERS.index(5)]
    counts = {}
    for seed in range(10):
        table = analysis.unit_profile(
            data.features, fifth, estimator=PAPER_SQUARED, random_state=seed
        )
        for floor in (0.001, 0.01, 0.05):
            found = analysis.cluster_units(table, min_score=floor, random_state=seed)
            counts.setdefault(floor, []).append(found["cluster"].max() + 1)
    show("Clusters, for each min_score and ten seeds", pd.DataFrame(counts).T)


# The paper runs the second group of analyses on its short sentences only.
ON_ALL = [correlations, profiles, rsa, hierarchy]
ON_SHORT = [decoding, untrained, checkpoints, units, seeds]


def main():
    parts = [part.__name__ for part in ON_ALL + ON_SHORT]
    sets = ["authors", *SETS]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stimuli", help="the authors' stimuli.csv")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
    parser.add_argument(
        "--checkpoints", nargs="+", default=CHECKPOINTS, help="models of 12 layers"
    )
    args = parser.parse_args()
    authors = partial(authors_sentences, args.stimuli), LEADING[:3]
    for name in args.sets:
        print(f"\n==== {name}")
        make, order = authors if name == "authors" else SETS[name]
        data = Bunch(**make(), order=order, checkpoints=args.checkpoints)
        for part in ON_ALL + ON_SHORT * (name in ("authors", "short")):
            if part.__name__ in args.parts:
                part(data)


if __name__ == "__main__":
    main()
