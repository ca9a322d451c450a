"""``sklearn-mlem pairs``: forced choice between the sentences of minimal pairs."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from reprlib import repr as brief

import pandas as pd

from ..behavior import SentenceScorer, masked_agreement, pair_accuracy, score_pairs
from ..datasets import make_agreement_pairs, read_pairs
from ..datasets._readers.table import name_key
from ..exceptions import InputError
from ..hf._inputs import RowError
from ..plot import PairAccuracyDisplay
from ._console import print_rows
from ._job import find_columns
from ._results import Results, stack_models
from ._systems import model_options
from ._wording import count

_NAMES = r"pairs(_by_phenomenon|_scores)?\.(csv|png|pdf)"
_PHENOMENON = ("linguistics_term", "phenomenon")
_PARADIGM = ("uid", "paradigm", "condition")
# The columns that the results add, which must not replace the user's.
_ADDED = {"model", "logp_good", "logp_bad", "correct", "status", "accuracy"}
_ADDED |= {"ci_low", "ci_high", "n_pairs", "n_ties", "n_left_out"}
_MAX_CONDITIONS = 200

Scorer = Callable[[pd.DataFrame], pd.DataFrame]


def run(args: Namespace, warned: list[str]) -> None:
    """Write each pair's scores, and the accuracy of each condition."""
    results = Results(args, warned, _NAMES)
    if args.file:
        given = "good", "bad", "first", "encoding", "sheet"
        options = {name: getattr(args, name) for name in given}
        pairs = read_pairs(args.file, conditions=args.by, **options)
    else:
        pairs = make_agreement_pairs()
    groupings = _groupings(args, pairs)
    renamed = _free_names(pairs)
    scorers = {name: _open(name, args) for name in args.model}
    source = args.file or "agreement_pairs"
    print(f"{source}: {count(len(pairs), 'pair')}")

    try:
        scored = {
            name: score(pairs.rename(columns=renamed))
            for name, (score, _) in scorers.items()
        }
    except RowError as error:
        index, column, problem = error.args
        text = brief(pairs[column].iloc[index])
        raise InputError(
            f"{source}, pair {index + 1}: {column} ({text}) {problem}"
        ) from None

    def accuracy(by: list[str]) -> dict[str, pd.DataFrame]:
        by = [renamed.get(column, column) for column in by]
        return {m: pair_accuracy(t, by, ties=args.ties) for m, t in scored.items()}

    accuracies = {name: accuracy(by) for name, by in groupings.items()}
    for name, tables in accuracies.items():
        results.add_table(name, stack_models(tables))
        title = None if args.model[1:] else args.model[0]
        display = PairAccuracyDisplay(stack_models(tables)).plot(title=title)
        results.add_figure(name, display)
    results.add_table("pairs_scores", stack_models(scored))
    results.write(sources=[facts for _, facts in scorers.values()], by=groupings)

    for model, overall in accuracy([]).items():
        print(f"\n{model}, scored by {scorers[model][1]['method']}")
        shortest = accuracies.get("pairs_by_phenomenon", accuracies["pairs"])[model]
        _print_accuracy([shortest, overall] if groupings["pairs"] else [overall])
    results.announce()


def _groupings(args: Namespace, pairs: pd.DataFrame) -> dict[str, list[str]]:
    """The columns to group by, under the name of each table of accuracy."""
    broad, narrow = (
        [column for column in pairs if name_key(column) in names]
        for names in (_PHENOMENON, _PARADIGM)
    )
    groupings = {"pairs": broad + narrow}
    if args.by:
        groupings["pairs"] = find_columns(args.by, pairs, "--by")
    elif broad and narrow:
        groupings["pairs_by_phenomenon"] = broad
    by = groupings["pairs"]
    if (n_conditions := len(pairs[by].drop_duplicates()) * bool(by)) > _MAX_CONDITIONS:
        raise InputError(
            f"The limit is {_MAX_CONDITIONS} conditions in a figure, and {by} make "
            f"{n_conditions:,}. Choose other columns with --by."
        )
    return groupings


def _free_names(pairs: pd.DataFrame) -> dict[str, str]:
    renamed = {}
    for column in _ADDED.intersection(pairs):
        renamed[column] = column
        while renamed[column] in pairs:
            renamed[column] = f"input_{renamed[column]}"
    return renamed


def _open(name: str, args: Namespace) -> tuple[Scorer, dict[str, str | None]]:
    """Check a model without running it. Return what scores with it, and its facts."""
    options = model_options(name, args)
    masked = args.method == "masked"
    method = "auto" if masked else args.method
    scorer = SentenceScorer(**options, method=method, start_token=args.start_token)
    scorer.fit()
    if masked and scorer.method_ == "causal":
        raise InputError(f"--method masked needs a masked model; {name} is a decoder.")
    facts = {"model": name, "revision": scorer.revision_, "method": scorer.method_}
    facts["start_token"] = scorer.start_token_
    if masked:
        score = partial(masked_agreement, options.pop("model"), **options)
        return score, facts | {"method": "masked"}
    return partial(score_pairs, scorer), facts


def _print_accuracy(tables: list[pd.DataFrame]) -> None:
    rows = [["", "accuracy", "95% interval", "pairs", "tied", "left out"]]
    for table in tables:
        for *key, value, low, high, n, tied, left_out in table.to_numpy(object):
            label = " / ".join("(none)" if pd.isna(k) else str(k) for k in key)
            numbers = [f"{value:.3f}", f"{low:.3f} to {high:.3f}"] if n else ["-", "-"]
            rows.append([label or "all pairs", *numbers, n, tied, left_out])
    print_rows(rows)
