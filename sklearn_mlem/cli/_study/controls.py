"""Random weights and other checkpoints: Figures B.3 and B.4 of the paper."""

import pandas as pd

from ... import analysis, plot
from ..._checks import listing
from .._ranking import peaks
from .._results import stack_models
from .._sources import Model
from .._wording import best_row, count, sentences, share
from .context import CONFIDENCE, N_LINES, Study

_SIMILAR = 2  # the ratio within which two importances are of a similar size
_SLIGHT = 0.01
_BY_ITEMS = ["pvalue_items", "pvalue_items_fdr", "n_items"]


def write(study: Study) -> None:
    """Add the section. No later one needs the responses."""
    study.responses = {}
    model, *others = study.sources
    if not isinstance(model, Model):
        return
    study.report.section(
        "Controls",
        "The same architecture with random weights shows what the stimuli give without "
        "any training. Other checkpoints show how far the profile depends on one "
        "training run."
        + f" Neither gets the test for new {study.data.item}s."
        * bool(study.data.words),
    )
    # The controls are about sizes, and the test by items can take most of the time.
    own = study.profile.drop(columns=_BY_ITEMS, errors="ignore")
    with study.step("the untrained control"):
        name = f"{model.name} (untrained)"
        control = study.measure(model, model.responses(untrained=True), name)
        study.keep_profile("untrained_profile", control)
        display = _draw(study, stack_models({model.name: own, name: control}))
        finding = _untrained(own, control)
        study.show("untrained_profile", "Before training", display, finding)
    if not others:
        study.report.paragraph(
            "One model was given. Repeat --model to add checkpoints."
        )
        return

    profiles = {model.name: own}
    for other in others:
        with study.step(f"the profile of {other.name}"):
            profiles[other.name] = study.measure(other, other.responses(), other.name)
    table = stack_models(profiles)
    study.keep_profile("model_profile", table)
    study.show("model_profile", "Each model", _draw(study, table), _models(profiles))
    with study.step("the mean over the models"):
        table = analysis.average_models(table)
        study.results.add_table("model_average", table)
        display, finding = _draw(study, table), _average(table)
        study.show("model_average", "The mean over the models", display, finding)


def _draw(study: Study, table: pd.DataFrame) -> plot.ProfileDisplay:
    display = plot.ProfileDisplay(table, confidence=CONFIDENCE)
    return display.plot(features=study.ranked[:N_LINES], colors=study.colors)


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
