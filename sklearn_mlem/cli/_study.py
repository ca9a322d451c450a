"""``sklearn-mlem study``: every analysis of the paper, as one report.

Each section of the report has a function, which the sentences that are computed from
its tables follow.
"""

import math
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import accumulate

import numpy as np
import pandas as pd
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from .. import analysis, plot
from .._checks import listing
from .._inputs.layers import Layers
from ._console import waiting
from ._job import unused_columns
from ._methods import chosen, methods
from ._profile import peaks, print_ranking, ranking, without_result
from ._report import CONFIDENCE, Study, Written, middles, spread
from ._results import stack_models, versions
from ._structure import add_geometry, add_units
from ._systems import Model
from ._wording import best_row, count, named_layers, runs, sentences, share, span
from ._workers import Worker, start_worker

Part = Callable[[Study], None]

_OUTPUTS = (
    *("layer_profile", "layer_profile_more", "importance_intervals"),
    *("mds_embedding", "mds_layers", "hierarchy_profile", "hierarchy_reversed"),
    *("unit_profile", "rotation_control", "top_units_curve"),
    *("unit_clusters", "layer_clusters"),
    *("residual_profile", "decoding_profile", "rsa_profile", "rsa_scores"),
    *("untrained_profile", "model_profile", "model_average", "feature_correlations"),
)
_NAMES = rf"({'|'.join(_OUTPUTS)})\.(csv|png|pdf)|report\.html"
_NEGLIGIBLE, _SLIGHT = 0.001, 0.01  # two sizes of an importance
_SIMILAR = 2  # the ratio within which two importances are of a similar size
_CEILING = 0.99  # the AUC of a decoder that is all but perfect
_CORRELATED = 0.5  # the paper's standard
# Each added term reads every response, and a billion of those take under a minute.
_MAX_TRIED = 10**9
# Each worker gets a copy of the responses, so more of them are left to threads.
_MAX_COPIED = 10**8
_INTERVALS = ["layer", "feature", "importance", "ci_low", "ci_high"]
_FWER = (
    "A result is called significant at a family-wise error rate (FWER) of 5%, which is "
    "the chance of any false result in the table."
)
_TESTS = {
    "signflip": "It asks whether a feature shifts the responses, and compares that "
    "shift with what is left of it when the signs of the {cases} are flipped at "
    "random.",
    "jackknife": "It is a jackknife, which asks whether a feature's weight stays "
    "positive as the {cases} are left out in turn.",
}


def run(args: Namespace, warned: list[str]) -> None:
    """Write every table and figure, and the report."""
    study = Study(args, warned, _NAMES)
    # The slowest parts come last, since this process takes the first and the controls.
    parts = [add_geometry, _add_residuals, add_units, _add_importance_and_baselines]
    with ExitStack() as stack:
        # Workers import their libraries while this process loads the model.
        n_workers = min(study.options.n_jobs, len(parts)) - 1
        workers = [
            stack.enter_context(start_worker(__name__)) for _ in range(n_workers)
        ]
        study.begin()
        pending = _share(study, parts, workers)
        study.y = {}  # which makes room for the responses of the other models
        _add_controls(study)
        with waiting("Finishing the other sections"):
            for wait in pending:
                study.merge(wait())
    _add_stimuli(study)
    _add_settings(study, warned)
    study.results.files["report.html"] = study.page()
    study.write(methods(study, study.profile))
    print_ranking(study, study.systems[0].name, study.profile, study.noun)
    print(f"\nWrote {args.out / 'report.html'}, with its tables and figures beside it")


def _share(
    study: Study, parts: Sequence[Part], workers: list[Worker]
) -> list[Callable[[], Written]]:
    """Hand each worker some parts, and write the rest. Return what waits for theirs.

    The study is left with the cores that the workers do not take.
    """
    sizes = accumulate(y.size for y in Layers(study.y).values())
    if not workers or any(size > _MAX_COPIED for size in sizes):
        _write(study, parts, None)
        return []
    print(f"Sharing the sections among {len(workers) + 1} processes")
    study.y = dict(study.y)
    study.options.n_jobs -= len(workers)
    own, *shares = (
        [parts[k] for k in share]
        for share in np.array_split(range(len(parts)), len(workers) + 1)
    )
    tasks = (partial(_write, study.branch(), share, 1) for share in shares)
    pending = [start(task) for start, task in zip(workers, tasks, strict=True)]
    _write(study, own, study.options.n_jobs)
    return pending


def _write(study: Study, parts: Sequence[Part], n_threads: int | None) -> Written:
    with threadpool_limits(n_threads):
        for part in parts:
            part(study)
    return study.written()


def _add_importance_and_baselines(study: Study) -> None:
    """Figures 3A, 3C and B.2 of Jalouzot et al. (2024). Both sections show decoding."""
    profile, decoding = study.profile, None
    study.section("Importance", *_introduction(study))
    if not study.args.distances:
        with study.step("the decoding baseline"):
            # A vector has no classes to tell apart.
            features = study.data.features.drop(columns=list(study.vectors or ()))
            plain = clone(study.options.estimator).set_params(feature_vectors=None)
            options = {"features": features, "estimator": plain}
            decoding = study.run(analysis.decoding_profile, **options)
            decoding = decoding if decoding["auc"].count() else None
    name, leading = "layer_profile", study.leading
    study.results.add_table(name, profile)
    study.results.add_table("importance_intervals", profile[_INTERVALS])

    # Lines that all lie at an AUC of 1 would say less than a sentence.
    strip = decoding
    if strip is not None and set(leading).isdisjoint(_below_ceiling(strip)):
        strip = None
    display = plot.ProfileDisplay(profile, decoding=strip, confidence=CONFIDENCE)
    display.plot(features=leading, score=True, colors=study.colors)
    finding = sentences(
        _leaders(profile),
        strip is not None
        and "The top strip gives the AUC of a classifier that reads each feature out "
        "of the layer: 0.5 is chance, and 1 is perfect.",
    )
    study.show(name, "The leading features", display, finding)

    header, *rows = ranking(profile, study.data.item, study.noun)
    study.table(header, rows)
    study.paragraph(_verdicts(profile, study.data.item))
    if len(study.ranked) > len(leading):
        every = plot.HeatmapDisplay(profile).plot()
        finding = _others(profile, leading)
        study.show(f"{name}_more", "More features", every, finding, name)
    _add_baselines(study, decoding)


def _introduction(study: Study) -> list[str]:
    args, item, noun = study.args, study.data.item, study.noun
    given = ", apart from what the other features predict of them" * (not args.marginal)
    cases = "stimuli" if study.data.groups is None else "groups"
    flipped = args.test == "signflip" or study.profile["sign_flips"].any()
    return [
        "A Metric-Learning Encoding Model (MLEM) explains the distance between the "
        "responses to two stimuli by the features on which they differ. Its held-out "
        "R² is the share of the variance in the distances that it explains for stimuli "
        "that it was not fitted on."
        + f" In this report, a layer is a {noun}."
        * (noun != "layer"),
        "The importance says how much a feature matters. It is the drop in held-out R² "
        f"when that feature's differences are shuffled among the pairs{given}. It can "
        "exceed 1, because a model that is given wrong differences does worse than no "
        "model, so its R² falls below 0. A feature that explains the distances alone "
        "has an importance of about twice the R².",
        sentences(
            "The test says whether a feature has any effect.",
            _TESTS["signflip" if flipped else "jackknife"].format(cases=cases),
            _FWER,
            bool(study.data.words)
            and f"A second test asks whether the effect would hold for new {item}s, "
            f"and not just for new stimuli that are made from these {item}s."
            + f" The figures call the {item}s items." * (item != "item"),
        ),
    ]


def _leaders(profile: pd.DataFrame) -> str:
    """The features that matter most, among those that are ever significant."""
    best = peaks(profile)
    terms = "features and the items" if "significant_items" in profile else "features"
    fit = f"Together, the {terms} reach a held-out R² of {span(profile['score'])}."
    passed = best[best["significant"].map(len) > 0]
    if not best["tested"].any():
        return f"No feature could be given a verdict. {fit}"
    if passed.empty:
        some = " that has a verdict" * (not best["tested"].all())
        return f"No feature{some} is significant at any layer. {fit}"
    if (passed := passed[passed["importance"] >= _NEGLIGIBLE]).empty:
        return (
            "No significant feature explains much of the distances: all their "
            f"importances are under {_NEGLIGIBLE}. {fit}"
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
    never = best.index[~best["undecided"].astype(bool) & (n_layers == 0)]
    untested = best.index[~best["tested"]]
    slight = best.index[(n_layers > 0) & (best["importance"] < _NEGLIGIBLE)]
    tested = best[(n_layers > 0) & best["by_items"]]
    few = best.index[best["too_few"]]
    held = tested["for_new_items"].map(len) > 0
    return sentences(
        best["tested"].any()
        and f"The test finds an effect at every layer for {always}.",
        untested.size and f"No verdict was possible for {listing(untested)}.",
        never.size and f"It finds none at any layer for {listing(never)}.",
        slight.size
        and f"A significant effect need not be large: the importance of "
        f"{listing(slight)} stays under {_NEGLIGIBLE}.",
        held.any()
        and f"For {listing(held.index[held])}, the effect holds for new {item}s too, "
        "in at least one layer.",
        not held.all()
        and f"For {listing(held.index[~held])}, it is shown only for the {item}s that "
        "were used.",
        few.size
        and f"For {listing(few)}, the {item}s are too few to tell whether the result "
        "would hold for new ones.",
        without_result(profile, "importance"),
    )


def _others(profile: pd.DataFrame, leading: list[str]) -> str:
    """The features that the first figure leaves out."""
    rest = peaks(profile).index.difference(leading)
    row = best_row(profile[profile["feature"].isin(rest)], "importance")
    return (
        "Each row is a feature. The colour of a cell gives the importance, on a "
        "logarithmic scale, and its mark gives the result of the test. Figure 1 leaves "
        f"out {count(len(rest), 'feature')}, and the highest importance there is that "
        f"of {row.feature} at layer {row.layer}, which is {row.importance:.2g}."
    )


def _add_residuals(study: Study) -> None:
    """What the features miss: unused columns, and combinations of two features."""
    features, candidates = study.data.features, unused_columns(study)
    if features.shape[1] + candidates.shape[1] < 2:
        return
    study.section(
        "Missing",
        sentences(
            "One term at a time is added to a default MLEM of the features, and its "
            "gain is the rise in held-out R². The term a × b is what two features do "
            "together and neither does alone.",
            bool(candidates.size)
            and f"The table's unused columns are tried too: {listing(candidates, 20)}.",
        ),
    )
    if study.vectors:  # a term would be credited with what the vectors explain
        study.note("That model cannot take --feature-vectors, so this is left out.")
        return
    with study.step("what the features miss"):
        options = {k: v for k, v in study.options.items() if k != "estimator"}
        items = study.data.words
        if None in dict(study.args.items or ()):  # one column serves every term
            items = next(iter(items.values()))
        n_terms = math.comb(features.shape[1], 2) + candidates.shape[1]
        size = Layers(study.y)[next(iter(study.y))].size
        layers = middles(list(study.y), max(2, _MAX_TRIED // (n_terms * size)))
        if len(layers) < len(study.y):
            study.note(
                f"With so many stimuli and terms, only {named_layers(layers)} are "
                "tried. In Python, residual_profile takes any others."
            )
        y = {layer: study.y[layer] for layer in layers}
        table = analysis.residual_profile(
            features, y, candidates, items=items, **options
        )
        study.results.add_table("residual_profile", table)
        table = table.rename(columns={"term": "feature", "gain": "importance"})
        if table["importance"].count():
            header, *rows = ranking(table, study.data.item, study.noun)
            study.table(["term", "peak gain", *header[2:]], rows[:10])
        study.paragraph(f"{_missing(table)} All terms are in residual_profile.csv.")


def _missing(table: pd.DataFrame) -> str:
    """The significant terms that add the most."""
    # A term that only tells the items apart adds nothing, as they have their own.
    verdicts = table.get("significant_items", table["significant"])
    verdicts = verdicts.fillna(table["significant"])
    found = table[verdicts.fillna(False)].dropna(subset="importance")
    if verdicts.isna().all():
        return "No term could be given a verdict."
    if found.empty:
        return "No term is significant at any layer."
    gains = found.groupby("feature")["importance"].max().sort_values(ascending=False)
    if (best := best_row(found, "importance")).importance < _SLIGHT:
        return f"No significant term raises the held-out R² by as much as {_SLIGHT}."
    others = listing(gains.index[gains >= _SLIGHT][1:])
    return sentences(
        f"The features miss {best.feature}, which takes the held-out R² of layer "
        f"{best.layer} from {best.score:z.2f} to {best.score + best.importance:z.2f}.",
        others and f"A significant gain of {_SLIGHT} or more also comes from {others}.",
        "Terms that go together can get credit for the same thing, so add the best one "
        "to the features and run the study again.",
    )


def _add_baselines(study: Study, decoding: pd.DataFrame | None) -> None:
    """What decoding and representational similarity analysis say."""
    study.section(
        "Baselines",
        "These are other methods, on the same folds. Decoding asks whether a "
        "classifier can read a feature out of a layer at all. Its score is the area "
        "under the ROC curve (AUC), for which 0.5 is chance and 1 is perfect.",
        "Representational similarity analysis (RSA) correlates the distances with one "
        "feature, or with all of them at equal weights. Feature-reweighted RSA "
        "(FR-RSA) learns the weights, and unlike an MLEM lets them be negative.",
    )
    if study.args.distances:
        study.note("Distances cannot be decoded. That needs --responses.")
    elif decoding is not None:
        _decoding(study, decoding)
    with study.step("RSA"):
        table = study.run(analysis.rsa_profile)
        display = plot.ProfileDisplay(table).plot(colors=study.colors)
        finding = _rsa(table, study.profile)
        study.show("rsa_profile", "RSA, one feature at a time", display, finding)
    with study.step("feature-reweighted RSA"):
        table = study.run(analysis.rsa_scores)
        display = plot.ProfileDisplay(table).plot()
        study.show("rsa_scores", "The fit of each method", display, _methods(table))


def _below_ceiling(decoding: pd.DataFrame) -> list[str]:
    """The features that some layer decodes imperfectly."""
    return list(dict.fromkeys(decoding["feature"][decoding["auc"] < _CEILING]))


def _decoding(study: Study, table: pd.DataFrame) -> None:
    name, below = "decoding_profile", _below_ceiling(table)
    finding = _decoded(table, study.profile, below)
    display: plot.ProfileDisplay | plot.HeatmapDisplay
    if 0 < len(below) <= len(study.leading):
        display = plot.ProfileDisplay(table).plot(features=below, colors=study.colors)
    else:
        display = plot.HeatmapDisplay(table).plot(features=below[:30] or None)
    if below:
        study.show(name, "Decoding", display, finding)
    else:
        study.results.add_figure(name, display)
        study.paragraph(finding)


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


def _add_controls(study: Study) -> None:
    """Random weights and other checkpoints: Figures B.3 and B.4 of the paper."""
    model, *others = study.systems
    if not isinstance(model, Model):
        return
    study.section(
        "Controls",
        "The same architecture with random weights shows what the stimuli give without "
        "any training. Other checkpoints show how far the profile depends on one "
        "training run.",
    )
    own, params = study.profile, {"confidence": CONFIDENCE}
    with study.step("the untrained control"):
        name = f"{model.name} (untrained)"
        control = study.layer_profile(model.responses(untrained=True), name, **params)
        study.results.add_table("untrained_profile", control)
        display = _draw(study, stack_models({model.name: own, name: control}))
        finding = sentences(_untrained(own, control), _significant_too(own, control))
        study.show("untrained_profile", "Before training", display, finding)
    if not others:
        study.paragraph("One model was given. Repeat --model to add checkpoints.")
        return

    profiles = {model.name: own}
    for other in others:
        with study.step(f"the profile of {other.name}"):
            profiles[other.name] = study.layer_profile(
                other.responses(), other.name, **params
            )
    table = stack_models(profiles)
    study.results.add_table("model_profile", table)
    study.show("model_profile", "Each model", _draw(study, table), _models(profiles))
    with study.step("the mean over the models"):
        table = analysis.average_models(table)
        study.results.add_table("model_average", table)
        display, finding = _draw(study, table), _average(table)
        study.show("model_average", "The mean over the models", display, finding)


def _draw(study: Study, table: pd.DataFrame) -> plot.ProfileDisplay:
    display = plot.ProfileDisplay(table, confidence=CONFIDENCE)
    return display.plot(features=study.leading, colors=study.colors)


def _untrained(trained: pd.DataFrame, control: pd.DataFrame) -> str:
    """What is there without training, and what training adds."""
    after, before = (peaks(table)["importance"] for table in (trained, control))
    leading = after.index[:2].tolist()
    sizes = listing(
        f"{before[f]:z#.2g} for {f} ({after[f]:z#.2g} after training)" for f in leading
    )
    if max(after.max(), before.max()) < _SLIGHT:
        return f"No importance reaches {_SLIGHT}, with or without training."
    before = before[after.index]
    gained = after.index[(after >= _SLIGHT) & (after > _SIMILAR * before)]
    lost = after.index[(before >= _SLIGHT) & (before > _SIMILAR * after)]
    same = set(before.nlargest(2).index) == set(leading) and len(after) > 2
    alike = same and not set(leading) & {*gained, *lost}
    return sentences(
        same
        and "The untrained model has the same two leading features"
        + ", at a similar size, so their lead owes little to training" * alike
        + ".",
        not same
        and f"In the untrained model, {before.idxmax()} matters most"
        + ", as it does after training" * (before.idxmax() == leading[0])
        + ".",
        f"Without training, the peak importance is {sizes}.",
        gained.size and f"Training more than doubles the peak of {listing(gained)}.",
        lost.size and f"Training more than halves the peak of {listing(lost)}.",
    )


def _significant_too(trained: pd.DataFrame, control: pd.DataFrame) -> str:
    """Which of the trained model's verdicts need no training."""
    found = (peaks(table)["significant"].map(bool) for table in (trained, control))
    after, before = (own.index[own] for own in found)
    both, only = after[after.isin(before)], after[~after.isin(before)]
    return sentences(
        both.size
        and f"The untrained model is significant for {listing(both)} too, so there a "
        "significant result alone does not show that anything was learned.",
        only.size and f"Only the trained model is significant for {listing(only)}.",
    )


def _models(profiles: dict[str, pd.DataFrame]) -> str:
    """Whether the models rank their leading features alike."""
    orders = {name: listing(peaks(t).index[:3]) for name, t in profiles.items()}
    (first, order), *_ = orders.items()
    n_same = list(orders.values()).count(order)
    return (
        f"By their peak importance, the leading features of {first} are {order}. That "
        f"order holds in {share(n_same, len(orders), 'model')}."
    )


def _average(table: pd.DataFrame) -> str:
    """The interval of the highest mean importance, and what it assumes."""
    row = best_row(table, "importance")
    return (
        f"Over {count(row.n_models, 'model')}, the highest mean importance is that of "
        f"{row.feature} at layer {row.layer}. It is {row.importance:.3g}, with a 95% "
        f"confidence interval from {row.ci_low:.3g} to {row.ci_high:.3g}. This assumes "
        "that the models differ only in the random seed of their training. If they "
        "differ by design, as a base model and its fine-tuned version do, the mean and "
        "its interval describe neither. Use sklearn-mlem compare to test where two "
        "such models differ."
    )


def _add_stimuli(study: Study) -> None:
    """How each column was treated, and Figure A.1 of the paper."""
    data, introduction = study.data, "The table says how each column was treated."
    if data.sentences is not None:
        texts = spread(list(dict.fromkeys(data.sentences)), 3)
        introduction += f" Among the texts are {listing(f'“{t}”' for t in texts)}."
    study.section("Stimuli", introduction)
    study.table(["column", "treated as"], study.treatments())
    with study.step("the correlations of the features"):
        estimator = study.options.estimator
        matrix = analysis.feature_correlations(data.features, estimator=estimator)
        name, title = "feature_correlations", "Correlations of the pair differences"
        study.results.add_table(name, matrix.reset_index(allow_duplicates=True))
        display = plot.FeatureCorrelationDisplay(matrix).plot()
        study.show(name, title, display, _correlations(matrix))


def _correlations(matrix: pd.DataFrame) -> str:
    """The most correlated features."""
    i, j = np.triu_indices(len(matrix), 1)
    r = matrix.to_numpy()[i, j]
    if np.isnan(r).all():
        return "No two features vary, so there is no correlation to measure."
    k = np.nanargmax(abs(r))
    pair = f"{matrix.index[i[k]]} and {matrix.index[j[k]]} (r = {r[k]:.2f})"
    start = "Two features correlate if the same pairs of stimuli differ on both."
    if n_high := int((abs(r) > _CORRELATED).sum()):
        return (
            f"{start} The correlation exceeds {_CORRELATED} in size for "
            f"{count(n_high, 'pair')} of features, most of all for {pair}. Such "
            "features take importance from each other."
        )
    return (
        f"{start} No correlation exceeds {_CORRELATED} in size. The strongest is "
        f"between {pair}."
    )


def _add_settings(study: Study, warned: list[str]) -> None:
    """The warnings, and what a methods section needs."""
    study.section(
        "Settings",
        "The method is that of Jalouzot et al. (2024), arXiv:2402.11608. The file "
        "study_settings.json has every option. For a methods section, you could write:",
        methods(study, study.profile),
    )
    for message in warned:
        study.note(f"Warning: {message}")
    rows = [
        (key.replace("_", " "), runs(value) if isinstance(value, list) else value)
        for system in study.systems
        for key, value in system.facts().items()
        if value is not None
    ]
    rows += [
        ("chosen", chosen(study.choices[study.systems[0].name])),
        ("seed", study.args.random_state),
        ("versions", ", ".join(map(" ".join, versions(study.args).items()))),
    ]
    study.table(["setting", "value"], rows)
