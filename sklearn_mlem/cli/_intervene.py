"""``sklearn-mlem intervene``: where a model uses a feature that it represents."""

from argparse import Namespace
from typing import Any

import pandas as pd
from sklearn.preprocessing import StandardScaler

from .. import __version__, datasets
from .._checks import listing
from .._regressor import MLEMRegressor
from ..behavior import intervention_profile
from ..exceptions import InputError
from ..hf import HFActivationExtractor
from ..hf._inputs import RowError
from ..plot import InterventionDisplay
from ._console import print_paragraph, print_rows
from ._job import find_columns
from ._results import Results
from ._systems import choose_layers, model_options
from ._wording import best_row, count, named_layers, runs, sentences

_WORDS = ["subject", "preposition", "attractor"]
_NUMBERS = ["subject_number", "attractor_number"]
# The shares of a map's peak from which a cell is strong, and under which it is weak.
_STRONG, _WEAK = 0.5, 0.1


def run(args: Namespace, warned: list[str]) -> None:
    """Write the table and the figure, and say where the two maps part."""
    results, source = Results(args, warned, r"intervene\.(csv|png|pdf)"), args.file
    pairs, features, groups, rows = _read(args)
    words = find_columns(args.word_column or _WORDS, pairs, "--word-column")
    print(f"{source or 'agreement_pairs'}: {count(len(pairs), 'pair')}")
    options = model_options(name := args.model[0], args)
    scaler = StandardScaler() if args.standardize else None
    try:
        extractor = HFActivationExtractor(**options, site=args.site)
        every = extractor.fit(pairs["sentence_good"]).layers_
        # From the last hidden layer, an edit cannot reach any other word.
        inner = every[1:-1] if args.site == "hidden" else every
        layers = choose_layers(args, "layers", every, name) or inner or every
        table = intervention_profile(
            **options,
            **{
                k: vars(args)[k]
                for k in ("kind", "site", "start_token", "random_state")
            },
            pairs=pairs,
            feature=features[0],
            at=words,
            features=features,
            layers=layers,
            groups=groups,
            estimator=MLEMRegressor(response_transformer=scaler),
        )
    except RowError as error:
        index, column, problem = error.args
        what = column if column in pairs else "the pair"
        raise InputError(f"{source}, row {rows[index]}: {what} {problem}") from None
    results.add_table("intervene", table)
    title = f"{features[0]} in {name}"
    results.add_figure("intervene", InterventionDisplay(table).plot(title=title))
    facts = {"model": name, "revision": extractor.revision_, "layers": layers}
    facts["start_token"] = args.start_token or extractor.start_token_
    text = _methods(table, name, features, words, groups is not None)
    results.files["intervene_methods.txt"] = text.encode(errors="backslashreplace")
    results.write(sources=[facts], features=features, choices=table.attrs["choices"])

    print(f"\n{title}" + f", given {listing(features[1:])}" * bool(features[1:]))
    lines = [["word", "represented at layers (FWER < 0.05)", "used at layers"]]
    for word, own in table.groupby("word", sort=False):
        found = (own[own[k].fillna(False)] for k in ("represented", "significant"))
        lines.append([word, *(runs(set(t["layer"].tolist())) or "-" for t in found)])
    print_rows(lines)
    print_paragraph(_findings(table))
    print_paragraph(
        "A feature counts as represented if it has any effect on a word's response, "
        "however small. An edit follows one direction at one place, so a small effect "
        "is no proof that the feature is unused there."
    )
    results.announce()


def _read(args: Namespace) -> tuple[pd.DataFrame, list[str], Any, list[int]]:
    """The pairs, the features with the edited one first, the groups, and the rows."""
    if not args.file:
        # Without their full stops, the sentences of all verbs share a decoder's pass.
        pairs = datasets.make_agreement_pairs().dropna(subset=_WORDS)
        for name in "sentence_good", "sentence_bad":
            pairs[name] = pairs[name].str.rstrip(".")
        names = [args.feature or _NUMBERS[0], *(args.features or _NUMBERS)]
        [groups] = find_columns([args.groups or "item"], pairs, "--groups")
        return pairs, find_columns(names, pairs, "--feature"), groups, list(pairs.index)
    how = {"encoding": args.encoding, "sheet": args.sheet}
    pairs = datasets.read_pairs(
        args.file, good=args.good, bad=args.bad, conditions=[], **how
    )
    names = find_columns([args.feature, *(args.features or ())], pairs, "--feature")
    how |= {"text_column": args.good, "categorical": args.categorical}
    data = datasets.read_stimuli(args.file, features=names, groups=args.groups, **how)
    pairs[names] = data.features[names]
    return pairs, names, data.groups, data.rows


def _methods(
    table: pd.DataFrame, model: str, features: list[str], words: list[str], named: bool
) -> str:
    """A paragraph for a methods section. `named` says that the user gave groups."""
    choices = table.attrs["choices"]
    goal = "its other level" if choices["kind"] == "swap" else "the mean"
    cases = "groups of pairs" if named or choices["copies_as_groups"] else "pairs"
    return (
        f"With sklearn-mlem {__version__}, we edited {features[0]} in "
        f"{named_layers(table['layer'].unique().tolist())} of {model}, at each of the "
        f"words {listing(words, 20)} of {count(choices['n_pairs'], 'minimal pair')}. "
        "The feature's direction was estimated by least squares on other folds"
        + f", given {listing(features[1:], 20)}"
        * bool(features[1:])
        + f". In both sentences, the word's response was moved along it to {goal}. The "
        "effect is the mean drop in the good sentence's log-probability less the bad "
        "one's. It was tested against random steps of the same length, by flipping the "
        f"signs of whole {cases}, at a family-wise error rate of 5%. The importance at "
        "each place is that of a Metric-Learning Encoding Model (Jalouzot et al., "
        "2024).\n"
    )


def _findings(table: pd.DataFrame) -> str:
    """The model's own choices, the largest effect, and where the two maps part."""
    best, used = best_row(table, "effect"), table["significant"].fillna(False)
    edit = {"swap": "a swap", "erase": "erasing"}[table.attrs["choices"]["kind"]]
    before = (
        f"The model prefers the good sentence in {best.accuracy_before:.0%} of the "
        f"pairs. Its margin, the difference of the two log-probabilities, is "
        f"{best.margin_before:.2f} on average."
    )
    if table["significant"].isna().all():
        return f"{before} The groups are too few for a verdict on any effect."
    if not used.any():
        return f"{before} Nowhere does {edit} lower it significantly."
    best = best_row(table[used], "effect")
    importance = table["importance"] / table["importance"].max()
    idle = table["represented"].fillna(False) & (importance >= _STRONG)
    idle &= table["ci_high"] < _WEAK * best.effect
    quiet = used & (table["effect"] >= _STRONG * best.effect) & (importance < _WEAK)
    return sentences(
        before,
        f"The effect of {edit} is largest at {_places(table.loc[[best.name]])}: the "
        f"margin drops by {best.effect:.2f}, against {best.control:z.2f} for random "
        f"edits of the same size, and the accuracy becomes {best.accuracy:.0%}.",
        idle.any()
        and f"The feature is strongly represented but hardly used at "
        f"{_places(table[idle])}.",
        quiet.any()
        and f"It is strongly used but weakly represented at {_places(table[quiet])}.",
        not (idle | quiet).any()
        and "No place is strong on one of the two maps and clearly weak on the other.",
    )


def _places(rows: pd.DataFrame) -> str:
    """As in "subject in layers 9-12 and verb in layer 1"."""
    if "head" in rows:
        return listing(
            f"{r.word} in layer {r.layer}, head {r.head}" for r in rows.itertuples()
        )
    by_word = rows.groupby("word", sort=False)["layer"]
    return ", and at ".join(
        f"{w} in {named_layers(own.tolist())}" for w, own in by_word
    )
