"""What a run chose, in a line, and what it did, for a methods section."""

import pandas as pd

from .. import __version__
from .._checks import listing
from ._job import Job
from ._systems import Model, System
from ._wording import count, named_layers, sentences

_TARGETS = {
    "squared": "Squared {} distances",
    "linear": "The {} distances",
    "rank": "The ranks of the {} distances",
    "minmax": "The squares of min-max scaled {} distances",
}
_SCALINGS = {
    "standardised": "each unit standardised over all stimuli",
    "equalised": "each unit scaled to the spread of the median unit",
}


def _folds(choices: dict) -> str:
    rounds = f" in each of {choices['n_rounds']} rounds" * (choices["n_rounds"] > 1)
    return f"{choices['n_folds']} shuffled folds{rounds}"


def chosen(choices: dict) -> str:
    """What each "auto" of the analysis became."""
    parts = [
        "stimulus effects" if choices["stimulus_effects"] else "no stimulus effects",
        choices["effects_removed_once"] and "which are removed once for all folds",
        choices["group_means_subtracted"] and "each group's mean response subtracted",
        choices["copies_as_groups"] and "copies of a stimulus as groups",
        _folds(choices),
    ]
    return ", ".join(filter(None, parts))


def methods(job: Job, table: pd.DataFrame, places: str = "") -> str:
    """The methods that gave a table. `places` says where a searchlight looked."""
    args, data, estimator = job.args, job.data, job.options.estimator
    sizes = sorted({len(own.features) for own in job.tables})
    n_stimuli = f"{sizes[0]:,}" + f" to {sizes[-1]:,}" * bool(sizes[1:])
    metric = "Euclidean" if args.metric == "euclidean" else args.metric
    metric = "precomputed" if vars(args).get("distances") else metric
    if metric == "precomputed" and args.responses:
        metric = "Euclidean or precomputed"
    systems = job.systems[:1] if job.subjects else job.systems
    penalty = "penalty chosen by nested cross-validation"
    item, named = data.item, listing(data.columns.get("items", ()), 20)
    return sentences(
        "We fitted Metric-Learning Encoding Models (Jalouzot et al., 2024) with "
        f"sklearn-mlem {__version__}"
        + f", to each of {len(job.subjects)} subjects" * bool(job.subjects)
        + ".",
        f"The responses were {places or '; and '.join(map(_source, systems))}.",
        f"{_TARGETS[estimator.target].format(metric)} between the responses to "
        f"{n_stimuli} stimuli were regressed on their differences in "
        f"{count(data.features.shape[1], 'feature')}, with non-negative weights"
        + f" and a {penalty}" * vars(args).get("paper", False)
        + ".",
        job.vectors
        and f"For {listing(job.vectors)}, the difference was the distance between "
        "two vectors.",
        data.groups is not None
        and f"Stimuli were in groups ({_groups(job)}), and pairs inside a group were "
        "left out.",
        bool(data.words)
        and f"The {item}s"
        + f" ({named})" * bool(named)
        + " had a term of their own, "
        "unless they split the stimuli as a feature or the groups do.",
        *_fit(job, table),
        _across_subjects(table) if job.subjects else _test(job, table),
        "sign_flips" in table
        and (joining := listing(job.joining(), 20))
        and f"Where a finer feature determined the tested one, as for {joining}, the "
        "test also had to pass with the finer feature's levels as its cases.",
        "significant_items" in table
        and f"To speak of new {item}s, the test was repeated with {item}s as its "
        "cases, and a result had to pass both.",
        "ci_low" in table
        and not job.subjects
        and f"The {100 * vars(args).get('confidence', 0.95):g}% confidence intervals "
        "are from the jackknife, and are not corrected for their number.",
    )


def scaled(places: str, scaling: str | None) -> str:
    """Some responses, and how their units were scaled."""
    return f"{places}, with {_SCALINGS[scaling]}" if scaling else places


def _source(system: System) -> str:
    noun = "time point" if system.noun == "time" else system.noun
    text = f"recordings of {count(len(system.layers), noun)}"
    if isinstance(system, Model):
        facts = system.facts()
        site = f" ({facts['site']})" * (facts["site"] not in (None, "hidden"))
        text = f"those of {named_layers(system.layers)}{site} of {system.name}, under "
        text += f"{facts['pooling']} pooling"
        if words := system.data.get("places"):
            text += f" at each of the words {listing(words, 20)}"
        text += f" after the token {facts['start_token']}" * bool(facts["start_token"])
    return scaled(text, system.scaling)


def _groups(job: Job) -> str:
    if job.copies:
        return "the copies of each stimulus"
    column = job.data.columns.get("groups")
    return f"by {column[0]}" if column else "the words of each text"


def _fit(job: Job, table: pd.DataFrame) -> list[str]:
    """The terms and the folds, with the systems' names where those differ."""
    if "importance" not in table and "difference" not in table:
        return ["Weights were estimated on all pairs, by least squares."]
    texts: dict[str, list[str]] = {}
    kind = "marginal permutation"
    if not job.args.marginal:
        kind = "conditional permutation (Chamma et al., 2023)"
    for name, choices in job.choices.items():
        terms = "an intercept"
        if choices["stimulus_effects"]:
            once = ", estimated once on all stimuli" * choices["effects_removed_once"]
            terms = f"a term for each stimulus{once}"
        text = sentences(
            f"the model had {terms}.",
            choices["group_means_subtracted"]
            and "Each group's mean response was subtracted first.",
            choices["copies_as_groups"]
            and not job.copies
            and "Copies of a stimulus were kept together as groups.",
            f"A feature's importance is the drop in held-out R² under {kind}, added up "
            f"over {_folds(choices)}.",
        )
        texts.setdefault(text, []).append(name)
    if job.tables[1:]:  # the same rules may choose otherwise for other trials
        return [f"In the last subject, for example, {text}" for text in texts]
    if len(texts) == 1:
        return [text[0].upper() + text[1:] for text in texts]
    return [f"For {listing(names)}, {text}" for text, names in texts.items()]


def _correction(table: pd.DataFrame, how: str) -> str:
    how = "the largest cluster mass of each flip" if "pvalue_cluster" in table else how
    return (
        "A result is significant at a family-wise error rate of 5% over all "
        f"features and places of a table, by {how}."
    )


def _test(job: Job, table: pd.DataFrame) -> str:
    cases = "stimuli" if job.data.groups is None else "groups"
    if any(own["copies_as_groups"] for own in job.choices.values()):
        cases = "groups"
    if "difference" in table:
        return sentences(
            "Differences in importance were tested, two-sided, by a paired jackknife "
            f"over the {cases}.",
            _correction(table, "Bonferroni's correction"),
        )
    tested = table.dropna(subset="pvalue")
    left = tested["feature"][~tested["sign_flips"].astype(bool)].unique()
    if tested.empty:
        return "No feature could be tested."
    if not tested["sign_flips"].any():
        test = f"Each feature's weight was tested by the jackknife over the {cases}."
        return sentences(test, _correction(table, "Bonferroni's correction"))
    return sentences(
        f"Each feature was tested, given the others, by up to {job.args.n_flips:,} "
        f"sign flips of the residuals of the {cases}, and also by permutations "
        "wherever those were skewed.",
        _correction(table, "the largest statistic of each flip"),
        left.size
        and f"For {listing(left)}, it was the jackknife, with Bonferroni's rule.",
    )


def _across_subjects(table: pd.DataFrame) -> str:
    return sentences(
        "Each subject's standardised sign-flip statistic (or weight, where too few "
        "stimuli gave none) was tested against zero, one-sided, by flipping the signs "
        "of whole subjects.",
        _correction(table, "the largest t statistic of each flip"),
    )
