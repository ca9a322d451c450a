import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from language_models import BERT, GPT2
from pandas.testing import assert_frame_equal

from sklearn_mlem.behavior import SentenceScorer, pair_accuracy, score_pairs

PAIRS = pd.DataFrame(
    [
        ("The dog is here.", "The dog are here.", "agreement", "simple"),
        ("These dogs are here.", "These dogs is here.", "agreement", "simple"),
        ("She hurt herself.", "She hurt himself.", "binding", "gender"),
        ("They left.", "They left.", "binding", "same"),
    ],
    columns=["sentence_good", "sentence_bad", "linguistics_term", "UID"],
)


def read(name):
    return pd.read_csv(f"mlem-results/{name}.csv")


def test_a_blimp_folder_by_paradigm_and_phenomenon(run, figures):
    Path("blimp").mkdir()
    for name, rows in PAIRS.groupby("linguistics_term"):
        rows.to_json(f"blimp/{name}.jsonl", orient="records", lines=True)
    status, out, _ = run(f"pairs blimp --model {GPT2}")
    assert status == 0
    scored = score_pairs(SentenceScorer(GPT2), PAIRS)
    assert_frame_equal(read("pairs_scores"), scored, check_dtype=False)
    assert_frame_equal(
        read("pairs"), pair_accuracy(scored, ["linguistics_term", "UID"])
    )
    assert read("pairs_by_phenomenon")["accuracy"].tolist() == [1, 0.5]
    assert "all pairs 0.750" in " ".join(out.split())
    assert len(figures) == 2

    status, _, err = run(f"pairs blimp --model {GPT2} --by uid --ties half")
    assert read("pairs").set_index("UID")["accuracy"]["same"] == 0.5
    assert "still has pairs_by_phenomenon.csv" in err


def test_a_table_with_two_models_keeps_its_own_columns(run, figures):
    table = PAIRS.iloc[:3, :2].assign(model="mine", correct="=yes")
    table.to_csv("own.csv", index=False)
    assert run(f"pairs own.csv --model {GPT2} --model {BERT} --by model").status == 0
    scores = read("pairs_scores")
    assert scores["model"].tolist() == [GPT2] * 3 + [BERT] * 3
    assert scores["correct"].all()
    assert set(scores["input_model"]) == {"mine"}
    assert set(scores["input_correct"]) == {"'=yes"}
    assert read("pairs")["n_pairs"].tolist() == [3, 3]
    record = json.loads(Path("mlem-results/pairs_settings.json").read_text())
    assert [source["method"] for source in record["sources"]] == ["causal", "pll_l2r"]


def test_other_columns_and_alternating_lines(run, figures):
    pairs = PAIRS.iloc[:3, :2]
    scorer = SentenceScorer(GPT2, start_token=".")
    expected = score_pairs(scorer, pairs)[["logp_good", "logp_bad"]]
    pairs.set_axis(["right", "wrong"], axis=1).to_csv("own.csv", index=False)
    Path("own.txt").write_text("\n".join(pairs.to_numpy()[:, ::-1].ravel()))
    for source in "own.csv --good right --bad wrong", "own.txt --first bad":
        assert run(f"pairs {source} --model {GPT2} --start-token .").status == 0
        assert_frame_equal(read("pairs_scores")[list(expected)], expected, rtol=1e-5)


def test_masked_agreement_counts_what_it_leaves_out(run, figures):
    PAIRS.iloc[1:, :2].to_csv("own.csv", index=False)
    status, out, _ = run("pairs own.csv --method masked")
    assert status == 0
    [row] = read("pairs").itertuples()
    assert (row.accuracy, row.n_pairs, row.n_left_out) == (1, 2, 1)
    assert np.isnan(read("pairs_scores")["logp_good"][2])
    assert "scored by masked" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"own.csv --model {GPT2} --method masked", "--method masked needs a masked"),
        ("own.csv --by mood", "has no column 'mood'"),
        ("--by sentence_good", "The limit is 200 conditions"),
        (f"long.csv --model {GPT2}", "long.csv, pair 4: sentence_bad ("),
    ],
)
def test_refusals(run, line, message):
    PAIRS.to_csv("own.csv", index=False)
    long = [*PAIRS["sentence_bad"][:3], "word " * 1100]
    PAIRS.assign(sentence_bad=long).to_csv("long.csv", index=False)
    status, _, err = run(f"pairs {line}")
    [line] = err.splitlines()
    assert (status, message in line) == (1, True)
