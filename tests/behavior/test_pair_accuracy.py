"""Forced choice, ties and intervals."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from language_models import tiny
from scipy.stats import binomtest

from sklearn_mlem.behavior import SentenceScorer, pair_accuracy, score_pairs

BY_LENGTH = SimpleNamespace(score_samples=lambda texts: [-len(t) for t in texts])
PAIRS = pd.DataFrame(
    {
        "UID": ["z", "z", "a", "z", None],
        "sentence_good": ["a", "bbb", "c", "dd", "e"],
        "sentence_bad": ["aa", "b", "cc", "ee", "ee"],
    },
    index=[4, 4, 2, 1, 0],
)


def test_the_more_probable_sentence_wins():
    scored = score_pairs(BY_LENGTH, PAIRS)
    pd.testing.assert_frame_equal(scored[PAIRS.columns], PAIRS)
    assert scored["logp_good"].tolist() == [-1, -3, -1, -2, -1]
    assert scored["correct"].tolist() == [True, False, True, False, True]


@pytest.mark.parametrize(("ties", "accuracy"), [("wrong", 1 / 3), ("half", 1 / 2)])
def test_groups_keep_their_order_and_lose_no_pair(ties, accuracy):
    table = pair_accuracy(score_pairs(BY_LENGTH, PAIRS), by="UID", ties=ties)
    assert table["UID"].fillna("none").tolist() == ["z", "a", "none"]
    assert table["accuracy"].tolist() == [accuracy, 1, 1]
    assert table["n_pairs"].tolist() == [3, 1, 1]
    assert table["n_ties"].tolist() == [1, 0, 0]


@pytest.mark.parametrize("confidence", [0.5, 0.95])
@pytest.mark.parametrize(("k", "n"), [(0, 5), (1, 1), (7, 20), (120, 120)])
def test_the_interval_is_wilsons(k, n, confidence):
    scored = pd.DataFrame({"logp_good": np.arange(n) < k, "logp_bad": 0.5}, dtype=float)
    table = pair_accuracy(scored, confidence=confidence)
    expected = binomtest(k, n).proportion_ci(confidence, "wilson")
    np.testing.assert_allclose(table[["ci_low", "ci_high"]], [expected], atol=1e-12)


def test_sentences_that_a_model_cannot_tell_apart_tie():
    scorer = SentenceScorer(tiny(auto_class="AutoModelForMaskedLM"), batch_size=3)
    pairs = pd.DataFrame(
        {"sentence_good": ["Perché no?", "A b"], "sentence_bad": ["perchè no?", "a  B"]}
    )
    assert pair_accuracy(score_pairs(scorer, pairs))["n_ties"].item() == 2


def test_bad_pairs():
    for scorer, pairs, error, message in [
        ("openai-community/gpt2", PAIRS, TypeError, r"pass SentenceScorer\(model\)"),
        (BY_LENGTH, PAIRS.to_numpy(), TypeError, "must be a pandas DataFrame"),
        (BY_LENGTH, PAIRS.iloc[:, :2], ValueError, "column named 'sentence_bad'"),
        (BY_LENGTH, PAIRS[:0], ValueError, "no rows"),
        (BY_LENGTH, PAIRS.replace("cc", ""), ValueError, "Row 2 of sentence_bad"),
    ]:
        with pytest.raises(error, match=message):
            score_pairs(scorer, pairs)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"by": "paradigm"}, "column named 'paradigm'"),
        ({"ties": "drop"}, "ties must be one of"),
        ({"confidence": 95}, "between 0 and 1"),
    ],
)
def test_bad_summaries(settings, message):
    with pytest.raises(ValueError, match=message):
        pair_accuracy(score_pairs(BY_LENGTH, PAIRS), **settings)
