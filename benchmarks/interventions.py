"""Interventions: their speed beside plain hooks, their test, and GPT-2's whole map."""

import argparse
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from transformers import AutoModelForCausalLM, AutoTokenizer

from sklearn_mlem.behavior import intervention_profile
from sklearn_mlem.datasets import make_agreement_pairs

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from plain_hooks import Hooked, plain_steps
from planted_use import planted

GPT2 = "openai-community/gpt2"
NUMBERS = ["subject_number", "attractor_number"]
WORDS = ["subject", "preposition", "attractor"]
profile = partial(
    intervention_profile,
    feature=NUMBERS[0],
    at=WORDS,
    features=NUMBERS,
    groups="item",
    random_state=0,
)


def speed(n_items: int) -> None:
    """A whole map, against batched full passes over both sentences of each pair."""
    model = (
        AutoModelForCausalLM.from_pretrained(GPT2),
        AutoTokenizer.from_pretrained(GPT2),
    )
    # With a single verb, pairs share little beyond their own prefix.
    pairs = make_agreement_pairs().dropna(subset=WORDS).query("verb_lemma == 'wait'")
    pairs = pairs[pairs["item"].isin(pairs["item"].unique()[:n_items])]
    profile(model, pairs, layers=[12])  # which checks the model, once for all calls
    start = time.process_time()
    table = profile(model, pairs)
    ours, theirs, error = time.process_time() - start, 0.0, 0.0
    before = Hooked(model, "hidden", 0).margins(pairs, WORDS[0])
    for row in table.itertuples():
        hooked = Hooked(model, "hidden", row.layer)
        _, y = hooked.run(pairs["sentence_good"], pairs[row.word])
        steps = plain_steps(y, pairs, NUMBERS, "swap")
        # Only the edited passes count: one for the step, and one as its control.
        start = time.process_time()
        after = hooked.margins(pairs, row.word, steps)
        hooked.margins(pairs, row.word, np.roll(steps, 1, axis=1))
        theirs += time.process_time() - start
        error = max(error, abs((before - after).mean() - row.effect))
    print(f"{len(pairs)} pairs at {len(table)} places, in CPU seconds")
    print(f"  {ours:.1f} against {theirs:.1f} with hooks: {theirs / ours:.1f} times")
    print(f"  the effects differ by at most {error:.1g} nats")


def calibration(n_runs: int) -> None:
    """How often a planted feature is flagged, and its interval holds the truth."""
    print("represented  used  groups  inside  p < 0.05  covered")
    for represented, used, n_groups, inside in [
        (0, 0, 32, True),
        (0.5, 0, 32, True),
        (2, 0, 32, True),
        (0.5, 0, 8, True),
        (0.5, 0, 32, False),
        (0.5, 1, 32, True),
        (2, 0.25, 32, True),
    ]:
        runs = (planted(k, represented, used, n_groups, inside) for k in range(n_runs))
        table, truth = pd.concat(runs), 2 * represented * used
        flagged = (table["pvalue"] < 0.05).mean()
        covered = ((table["ci_low"] < truth) & (truth < table["ci_high"])).mean()
        design = f"{represented:11} {used:5} {n_groups:7} {inside!s:>7}"
        print(f"{design} {flagged:9.1%} {covered:8.1%}", flush=True)


def reference(path: Path) -> None:
    """The map of a file of pairs, with the effect of erasing beside that of a swap."""
    swap, erase = (profile(GPT2, pd.read_csv(path), kind=k) for k in ("swap", "erase"))
    shown = swap[["layer", "word", "importance", "effect", "control", "accuracy"]]
    print(shown.assign(erasing=erase["effect"]).round(2).to_string(index=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=8, help="4 to 8, or 0 to skip")
    parser.add_argument("--runs", type=int, default=200, help="of each planted design")
    parser.add_argument("--reference", type=Path, help="attractors/pairs.csv")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.items:
        speed(args.items)
    if args.runs:
        calibration(args.runs)
    if args.reference:
        reference(args.reference)


if __name__ == "__main__":
    main()
