from itertools import product

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_mlem.datasets import make_sentences

OWLS = {
    "sentence": ["the {noun} {verb}."],
    "noun": [("owl", {"number": "sg"}), ("owls", {"number": "pl"})],
    "verb": [
        ("hoots", {"number": "sg", "tense": "present"}),
        ("hoot", {"number": "pl", "tense": "present"}),
        ("hooted", {"number": None, "tense": "past"}),
    ],
}
labels = st.dictionaries(st.sampled_from("fgh"), st.integers(0, 1))


@given(st.lists(st.lists(labels, min_size=1, max_size=3), min_size=3, max_size=3))
def test_equals_the_filtered_product(slots):
    a, b, c = (
        [(str(index), features) for index, features in enumerate([{}, *slot])]
        for slot in slots
    )
    grammar = {"sentence": ["{a}-{bc}"], "bc": ["{b}-{c}"], "a": a, "b": b, "c": c}
    expected = {}
    for words in product(a, b, c):
        items = {item for _, features in words for item in features.items()}
        if len(items) == len(dict(items)):
            expected["-".join(text for text, _ in words)] = dict(items)

    data = make_sentences(grammar)
    assert data.sentences == list(expected)
    rows = [
        row.dropna().to_dict() for _, row in data.features.astype(object).iterrows()
    ]
    assert rows == list(expected.values())


def test_options():
    data = make_sentences(
        OWLS,
        features=["tense"],
        where=lambda features: features["number"] == "pl",
        capitalize=False,
    )
    assert data.sentences == ["the owls hoot.", "the owls hooted."]
    tense = pd.Categorical(["present", "past"], categories=["present", "past"])
    pd.testing.assert_frame_equal(data.features, pd.DataFrame({"tense": tense}))


def test_doubled_braces_are_literal():
    assert make_sentences({"sentence": ["a {{b}}"]}).sentences == ["A {b}"]


@pytest.mark.parametrize(
    ("grammar", "options", "error", "message"),
    [
        (["a"], {}, TypeError, "must be a dict"),
        ({"s": ["a"]}, {}, ValueError, "start symbol"),
        ({"sentence": "a"}, {}, TypeError, "list of alternatives"),
        ({"sentence": [("a", "b")]}, {}, TypeError, "tuple of a text"),
        ({"sentence": ["{nuon}"]}, {}, ValueError, "nuon.*does not define"),
        ({"sentence": ["{a"]}, {}, ValueError, "unmatched brace"),
        ({"sentence": ["a", "{sentence} b"]}, {}, ValueError, "contains itself"),
        ({"sentence": ["a", ("a", {"f": 1})]}, {}, ValueError, "'A' twice"),
        (OWLS, {"where": lambda _: False}, ValueError, "no sentence"),
        (OWLS, {"features": ["mood"]}, ValueError, "mood.*never gives"),
        (OWLS, {"features": "tense"}, TypeError, "list of names"),
    ],
)
def test_bad_grammar(grammar, options, error, message):
    with pytest.raises(error, match=message):
        make_sentences(grammar, **options)


def test_huge_grammar_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr("sklearn_mlem.datasets._grammar._MAX_SENTENCES", 100)
    with pytest.raises(ValueError, match="more than 100 sentences"):
        make_sentences({"sentence": ["{digit}" * 30], "digit": list("0123456789")})
