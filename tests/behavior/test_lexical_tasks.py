"""The lexical tasks on a real model, and their metrics on chosen answers."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from language_models import BERT, GPT2, MINI, T5, batches_run, hidden_states, plain

from sklearn_mlem.behavior import (
    definition_modelling,
    exemplification,
    reverse_dictionary,
)

ENTRIES = pd.DataFrame(
    {
        "word": ["Paris", "perché"],
        "definition": ["the capital of France", "per quale motivo o a quale scopo"],
        "example": ["Paris is large.", None],
        "setting": ["dictionary", "nonce"],
    },
    index=[7, 3],
)


def generated(prompt, **search):
    network, tokenizer = plain(T5, "AutoModelForSeq2SeqLM")
    ids = network.generate(**tokenizer(prompt, return_tensors="pt"), **search)
    texts = tokenizer.batch_decode(
        ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )
    return [text.strip() for text in texts]


def cosine(*texts):
    a, b = (hidden_states(plain(MINI), text)[-1].mean(axis=0) for text in texts)
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@torch.no_grad()
def perplexity(text):
    network, tokenizer = plain(GPT2, "AutoModelForCausalLM")
    ids = tokenizer(tokenizer.bos_token + text, return_tensors="pt").input_ids
    return network(ids, labels=ids).loss.exp().item()


@pytest.fixture
def answer(monkeypatch):
    """Make the model give these answers, a list for each entry."""

    def set_answers(*beams):
        monkeypatch.setattr(
            "sklearn_mlem.hf._language.generate", lambda *_, **__: beams
        )

    return set_answers


def test_reverse_dictionary_on_a_real_model():
    results = reverse_dictionary(
        T5,
        ENTRIES,
        prompt="What is {definition}?",
        n_candidates=10,
        max_new_tokens=4,
        embedding_model=MINI,
    )
    pd.testing.assert_frame_equal(results[ENTRIES.columns], ENTRIES)
    assert "accuracy_at_100" not in results
    for entry in results.itertuples():
        search = {"num_beams": 10, "num_return_sequences": 10, "max_new_tokens": 4}
        beams = generated(f"What is {entry.definition}?", **search)
        assert entry.prediction == beams[0]
        assert entry.candidates == list(dict.fromkeys(map(str.lower, beams)))
        assert entry.similarity == pytest.approx(cosine(entry.word, beams[0]), abs=1e-4)


def test_definition_modelling_on_a_real_model():
    results = definition_modelling(T5, ENTRIES, max_new_tokens=8, embedding_model=MINI)
    for entry in results.itertuples():
        prompt = f'Give the definition of the word "{entry.word}".'
        assert [entry.prediction] == generated(prompt, max_new_tokens=8)
        expected = cosine(entry.definition, entry.prediction)
        assert entry.similarity == pytest.approx(expected, abs=1e-4)


def test_exemplification_on_a_real_model():
    results = exemplification(
        T5, ENTRIES, causal_model=GPT2, prompt="Describe {word}.", max_new_tokens=8
    )
    sentences = [generated(f"Describe {w}.", max_new_tokens=8)[0] for w in ENTRIES.word]
    assert results["prediction"].tolist() == sentences
    np.testing.assert_allclose(
        results[["perplexity_generated", "perplexity_reference"]].T,
        [list(map(perplexity, sentences)), [perplexity("Paris is large."), np.nan]],
        rtol=1e-4,
    )


def test_ranks_count_distinct_candidates(answer):
    others = [f"other {i}" for i in range(100)]
    answer(
        ["PERCHE\u0301", *others],
        ["perchè", "Perchè", *others[:8], "perché"],
        [*others[:10], "perché"],
        ["perche", *others],
    )
    entries = pd.DataFrame({"word": ["perché"] * 4, "definition": "why"})
    results = reverse_dictionary(T5, entries, embedding_model=None)
    np.testing.assert_array_equal(results["rank"], [1, 10, 11, np.nan])
    assert results.filter(like="accuracy").mean().to_dict() == {
        "accuracy_at_1": 0.25,
        "accuracy_at_10": 0.5,
        "accuracy_at_100": 0.75,
    }
    assert "similarity" not in results


@pytest.mark.parametrize(
    ("word", "prediction", "cer", "rouge"),
    [
        # per|ché against per|ch|è: precision 1/3 and recall 1/2.
        ("perché", "perchè", 1 / 6, [2 / 5, 0, 2 / 5]),
        ("perché", "Perche\u0301", 0, [1, 1, 1]),
        # co|s|ì against co|s|ò, although the model knows neither vowel.
        ("così", "cosò", 1 / 4, [2 / 3, 1 / 2, 2 / 3]),
        ("dog", "the dog", 4 / 3, [2 / 3, 0, 2 / 3]),
        ("dog", "", 1, [0, 0, 0]),
    ],
)
def test_the_metrics_of_a_word(answer, word, prediction, cer, rouge):
    answer([prediction])
    entries = pd.DataFrame({"word": [word], "definition": "any"})
    results = reverse_dictionary(T5, entries, embedding_model=None)
    scores = results[["cer", "rouge1", "rouge2", "rougeL"]]
    np.testing.assert_allclose(scores, [[cer, *rouge]])


@pytest.mark.parametrize(
    ("definition", "prediction", "rouge"),
    [
        # Without its accented letters, each would be "perch".
        ("perché", "perchè", [0, 0, 0]),
        ("Perché è così.", "perche\u0301 è cosà", [2 / 3, 1 / 2, 2 / 3]),
        # Of 4 and 5 words, 4 are shared, 2 pairs, and 2 in order.
        ("un cane molto giovane", "molto giovane, un cane nero", [8 / 9, 4 / 7, 4 / 9]),
        ("छोटा कुत्ता", "छोटी कुत्ता", [1 / 2, 0, 1 / 2]),
        (None, "a dog", [np.nan] * 3),
    ],
)
def test_the_metrics_of_a_definition(answer, definition, prediction, rouge):
    answer([prediction])
    entries = pd.DataFrame({"word": ["any"], "definition": [definition]})
    results = definition_modelling(T5, entries, embedding_model=None)
    np.testing.assert_allclose(results[["rouge1", "rouge2", "rougeL"]], [rouge])


@pytest.mark.parametrize("output", ["default", "polars"])
def test_similarity_with_gaps_and_repeats(answer, output):
    answer(["a dog"], [""], ["a dog"], ["a dog"])
    definitions = ["a dog", "a dog", " ", "a cat"]
    entries = pd.DataFrame({"word": "any", "definition": definitions})
    with sklearn.config_context(transform_output=output):
        results = definition_modelling(T5, entries, embedding_model=MINI)
    similarity = results["similarity"]
    expected = [1, 0, np.nan, cosine("a cat", "a dog")]
    np.testing.assert_allclose(similarity, expected, atol=1e-4)


def test_a_loaded_model_keeps_its_own_search_settings():
    model = plain(T5, "AutoModelForSeq2SeqLM")
    before = model[0].generation_config.to_dict()
    reverse_dictionary(
        model, ENTRIES[:1], n_candidates=2, max_new_tokens=2, embedding_model=None
    )
    assert model[0].generation_config.to_dict() == before


LONG = ["short", "word " * 1100]


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (reverse_dictionary, {"model": GPT2}, "needs a seq2seq language model"),
        (reverse_dictionary, {"prompt": "{meaning}"}, "prompt must name columns"),
        (reverse_dictionary, {"prompt": "{definition"}, "prompt must name columns"),
        (reverse_dictionary, {"prompt": "{example}"}, "Row 1 of example is"),
        (reverse_dictionary, {"n_candidates": 0}, "n_candidates must be"),
        (reverse_dictionary, {"entries": ENTRIES[["word"]]}, "the columns are"),
        (definition_modelling, {"max_new_tokens": 0}, "max_new_tokens must be"),
        (definition_modelling, {"entries": ENTRIES[["word"]]}, "named 'definition'"),
        (
            definition_modelling,
            {"entries": ENTRIES.assign(definition=LONG)},
            "Row 1 of definition has",
        ),
        (exemplification, {"causal_model": BERT}, "needs a causal language model"),
        (
            exemplification,
            {"entries": ENTRIES.assign(example=LONG)},
            "Row 1 of example has",
        ),
    ],
)
def test_bad_input_is_refused_before_anything_is_generated(task, settings, message):
    other = (
        {"causal_model": GPT2} if task is exemplification else {"embedding_model": MINI}
    )
    with batches_run() as batches, pytest.raises(ValueError, match=message):
        task(**{"model": T5, "entries": ENTRIES} | other | settings)
    assert not batches
