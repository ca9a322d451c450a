"""Words and character spans as stimuli."""

import pandas as pd
import pytest
from language_models import (
    BERT,
    GPT2,
    ROBERTA,
    T5,
    assert_close,
    batches_run,
    hidden_states,
    n_texts,
    plain,
    pool,
    tiny,
)

from sklearn_mlem import HFActivationExtractor
from sklearn_mlem.exceptions import InputError

# What comes before the word, the word, what follows it, and which occurrence it is.
CASES = [
    ("The", "cat", " saw the catfish and the cat.", 0),
    ("The cat saw the catfish and the", "cat", ".", 1),
    ("She", "hyperventilated", " twice.", 0),
    ("A 😀 and a", "dog", " barked.", 0),
    ("The café's naïve", "owner", " left.", 0),
    ("The cafe\u0301's", "owner", " left.", 0),
    ("We ate in the", "café", ", then left.", 0),
    ("We ate in", "New York", " today.", 0),
]


def positions(tokenizer, before, word):
    """Where a word's tokens are, from the lengths of prefixes and with no offsets."""
    n_leading = tokenizer("a", return_special_tokens_mask=True).special_tokens_mask
    start, stop = (len(tokenizer.tokenize(t)) for t in (before, f"{before} {word}"))
    return slice(n_leading.index(0) + start, n_leading.index(0) + stop)


@pytest.mark.parametrize("name", [BERT, ROBERTA, GPT2, T5])
def test_a_word_is_pooled_over_its_own_tokens(name):
    model = plain(name)
    words, spans, states = [], [], []
    for before, word, after, occurrence in CASES:
        text, start = f"{before} {word}{after}", len(before) + 1
        words.append((text, word, occurrence))
        spans.append((text, start, start + len(word)))
        states.append(hidden_states(model, text)[:3, positions(model[1], before, word)])
    assert states[2].shape[1] > 1, "this word must be split"
    for rows, pooling in [(words, "mean"), (spans, "first"), (words, "last")]:
        extractor = HFActivationExtractor(name, pooling=pooling, prepend_bos=False)
        result = extractor.transform_layers(rows, [0, 1, 2])
        assert_close(result, [pool(each, pooling) for each in states])


def test_every_form_of_row_means_the_same():
    model, text = tiny(), "Dogs chase hyperactive cats."
    expected = hidden_states(model, text)[None, -1, 3:5].mean(axis=1)
    for rows in [
        [(text, "hyperactive")],
        [[text, "hyperactive", -1]],
        [(text, 11, 22)],
        [(text, 10, 23)],
        pd.DataFrame({"sentence": [text], "word": ["hyperactive"]}, index=[7]),
        pd.DataFrame({"sentence": [text], "start": [11.0], "end": [22]}),
    ]:
        extractor = HFActivationExtractor(model)
        assert_close(extractor.fit_transform(rows), expected)
        assert extractor.pooling_ == "mean"


@pytest.mark.parametrize("cached", [False, True])
def test_the_words_of_a_text_share_one_pass(tmp_path, cached):
    model, text = tiny(), "Dogs chase cats"
    extractor = HFActivationExtractor(model, cache=cached and tmp_path)
    with batches_run() as batches:
        result = extractor.transform([(text, word) for word in text.split()])
    assert n_texts(batches) == 1
    assert_close(result, hidden_states(model, text)[-1, 1:4])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("a cat and a cat", "cat"), r"occurs 2 times, at \[\(2, 5\), \(12, 15\)\]"),
        (("a cat and a cat", "cat", 2), "no occurrence 2"),
        (("a catfish", "cat"), "not a whole word"),
        (("a Cat", "cat"), "not a whole word"),
        (("a cafe\u0301", "cafe"), "not a whole word"),
        (("a cat", None), "must be a text, "),
        (("a cat", 1.5, 3), "integers"),
        (("a cat", 2, 9), "outside its text"),
        (("a cat", 1, 2), "blank"),
        (("a \u200b cat", 2, 3), "the tokenizer drops"),
        (("word " * 600 + "cat", "cat"), "truncation cuts off"),
    ],
)
def test_an_unclear_choice_is_refused(row, message):
    good = ("a dog", "dog", 0)[: len(row)]
    with pytest.raises(ValueError, match=f"Row 1 of texts.*{message}"):
        HFActivationExtractor(BERT, truncate=True).transform([good, row])


def test_a_word_has_no_cls():
    with pytest.raises(ValueError, match="stands for a whole text"):
        HFActivationExtractor(BERT, pooling="cls").transform([("a cat", "cat")])


SENTENCES = ["The cat near the dogs sleeps.", "The boys saw the boys.", "A zebra ran."]
PLACES = {
    "subject": ["cat", ("boys", 0), "zebra"],
    "other": ["dogs", ("boys", 1), (8, 11)],
}
SPANS = {"subject": [(4, 7), (4, 8), (2, 7)], "other": [(17, 21), (17, 21), (8, 11)]}


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_several_words_of_each_text_come_from_one_pass(form, cache, tmp_path):
    extractor = HFActivationExtractor(model := tiny(), cache=cache and tmp_path)
    with batches_run() as batches:
        found = extractor.transform_layers(SENTENCES, [3, 1], words=form(PLACES))
    assert n_texts(batches) == 3
    assert list(found) == [(3, "subject"), (3, "other"), (1, "subject"), (1, "other")]
    for (layer, word), responses in found.items():
        rows = [
            (text, *span) for text, span in zip(SENTENCES, SPANS[word], strict=True)
        ]
        assert_close(
            responses, HFActivationExtractor(model, layer=layer).transform(rows)
        )


def test_several_words_in_each_head():
    extractor = HFActivationExtractor(tiny(), site="heads", layer=2, head=1)
    found = extractor.transform_layers(SENTENCES, [2], words=PLACES)
    assert list(found) == [(2, head, word) for head in (0, 1) for word in PLACES]
    rows = [(text, *span) for text, span in zip(SENTENCES, SPANS["other"], strict=True)]
    assert_close(found[2, 1, "other"], extractor.transform(rows))


@pytest.mark.parametrize(
    ("words", "error", "message"),
    [
        (["cat"] * 3, TypeError, "must be a DataFrame, or a dict"),
        ({}, InputError, "distinct names"),
        ({"a": "cat"}, TypeError, "single string"),
        ({"a": ["cat"]}, InputError, "has 1 rows, for 3 texts"),
        (
            PLACES | {"a": ["cat", "cat", "ran"]},
            InputError,
            r"Row 1 of words\['a'\] .*'cat'",
        ),
        ({"a": ["cat", "saw", None]}, InputError, r"Row 2 of words\['a'\] must be"),
    ],
)
def test_bad_columns_of_words(words, error, message):
    with pytest.raises(error, match=message):
        HFActivationExtractor(tiny()).transform_layers(SENTENCES, words=words)
