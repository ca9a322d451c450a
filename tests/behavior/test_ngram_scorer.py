"""The n-gram baseline, against Witten-Bell smoothing worked out on paper."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from sklearn_mlem.behavior import NGramScorer

CORPUS = ["a b", "a c", "b"]


def test_a_bigram_model():
    # Six words with the unknown one: a and b have 1/3, c and the unknown 1/6. A
    # context seen n times before d distinct words gives them d / (n + d) of its mass.
    a_first = 3 / 5 * 2 / 3 + 2 / 5 * 1 / 3
    b_after_a = 1 / 2 * 1 / 2 + 1 / 2 * 1 / 3
    unknown_after_a = 1 / 2 * 1 / 6
    a_after_b = 1 / 3  # Nothing ever follows b.
    scorer = NGramScorer(order=2).fit(CORPUS)
    np.testing.assert_allclose(
        np.exp(scorer.score_samples(["a", "A b a", "a zebra"])),
        [a_first, a_first * b_after_a * a_after_b, a_first * unknown_after_a],
    )


@pytest.mark.parametrize("order", [1, 2, 3, 5])
@pytest.mark.parametrize("context", ["", "a", "a b", "c a", "zebra", "a b c a"])
def test_the_next_words_probabilities_sum_to_one(order, context):
    scorer = NGramScorer(order).fit([*CORPUS, "a b c a b", "c a a"])
    table = scorer.word_surprisals([f"{context} {word}" for word in "abcz"])
    last = table.groupby("row")["surprisal"].last()
    assert np.exp(-last).sum() == pytest.approx(1)


def test_case_is_optional_and_accents_count():
    scorer = NGramScorer(lowercase=False).fit(["Perché no?"])
    tokens = scorer.token_surprisals(["Perche\u0301 Perchè perché?"])["token"]
    assert tokens.tolist() == ["Perché", "<UNK>", "<UNK>", "?"]


def test_it_is_an_estimator():
    scorer = NGramScorer().fit(CORPUS)
    scores = scorer.score_samples(CORPUS)
    for same in (pickle.loads(pickle.dumps(scorer)), scorer.fit(["z"]).fit(CORPUS)):
        np.testing.assert_array_equal(same.score_samples(CORPUS), scores)
    with pytest.raises(NotFittedError):
        clone(scorer).score_samples(CORPUS)
    with pytest.raises(ValueError, match="order must be an integer from 1"):
        NGramScorer(0).fit(CORPUS)
    with pytest.raises(TypeError, match="single string"):
        NGramScorer().fit("a b")
