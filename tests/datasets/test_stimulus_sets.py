"""Labels are checked by parsing each sentence, with word lists kept apart from the
package's."""

import re
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import wordfreq

from sklearn_mlem import datasets
from sklearn_mlem.datasets import _lexicon as lexicon

FEMININE = {"sister", "lady", "widow", "bride", "Sarah", "Emma", "Anna", "Laura"}
FEMININE |= {"woman", "Mary", "she", "her", "herself"}
MASCULINE = {"boy", "king", "monk", "nephew", "Simon", "Oliver", "John", "David"}
MASCULINE |= {"man", "Paul", "he", "him", "himself"}
PLACES = {"London", "Paris", "China", "Venice", "Vienna"}
INANIMATE = {"ball", "box", "coin", "barrel", "it", "what", "house", "city"}
INANIMATE |= PLACES | {"something", "everything", "nothing"}
OPEN_ANIMACY = {"they", "others", "several", "both"}
PLURAL_PRONOUNS = OPEN_ANIMACY | {"we", "them", "ourselves", "themselves"}
FIRST_PERSON = {"I", "we", "me", "myself", "ourselves"}
IRREGULAR = {"fell": "fall", "sank": "sink", "knew": "know", "forgot": "forget"}
IRREGULAR |= {"grew": "grow", "rose": "rise", "stood": "stand", "shone": "shine"}
IRREGULAR |= {"froze": "freeze", "dropped": "drop", "did": "do"}
QUANTIFIERS = {"every": "universal", "some": "existential", "no": "negative"}
ZIPF = {
    entry[0]: entry[-1]
    for name, entries in vars(lexicon).items()
    if name.isupper() and name != "NUMBERS"
    for entry in entries
}
# S, O and E are the subject, object and embedded noun; V and W the two verbs.
STRUCTURES = {
    "S V": ("intransitive", "none", None, None, None),
    "S V O": ("transitive", "none", None, None, None),
    "S V (?P<C>that|whether|(?=who )) ?E W": (
        "clausal", "complement_clause", None, None, "E",
    ),
    "S who W E V O": (
        "transitive", "relative_clause", "center_embedded", "subject_relative", "S",
    ),
    "S who E W V O": (
        "transitive", "relative_clause", "center_embedded", "object_relative", "E",
    ),
    "S V O who W E": (
        "transitive", "relative_clause", "peripheral", "subject_relative", "O",
    ),
    "S V O who E W": (
        "transitive", "relative_clause", "peripheral", "object_relative", "E",
    ),
    "S P E V O": ("transitive", "prepositional_phrase", "center_embedded", None, None),
    "S V O P E": ("transitive", "prepositional_phrase", "peripheral", None, None),
}  # fmt: skip
NOUN_PHRASE = r"(?:the|which|every|some|no) \w+"
PIECES = {
    "S": rf"(?P<S>{NOUN_PHRASE}|\w+)",
    "O": rf"(?P<O>{NOUN_PHRASE}|\w+)",
    "E": r"(?P<E>the \w+|who)",
    "V": r"(?P<V>(?!the\b|who\b)\w+)",
    "W": r"(?P<W>(?!the\b)\w+)",
    "P": r"(?P<P>near|behind)",
}
PATTERNS = {
    re.compile(re.sub(r"\b[SOEVWP]\b(?!<)", lambda m: PIECES[m[0]], shape)): labels
    for shape, labels in STRUCTURES.items()
}


@cache
def load(name):
    return getattr(datasets, f"make_{name}")()


def without_s(word):
    word = word.replace("does", "dos")
    return re.sub(r"(?<=x)es$|(?<=ss)es$|(?<!s)s$", "", re.sub("ies$", "y", word))


@cache
def describe_noun(phrase):
    *determiner, word = phrase.split()
    lemma = re.sub("men$", "man", without_s(word)) if determiner else word
    kind = "proper_noun" if word.istitle() and word != "I" else "pronoun"
    if re.search("sel(f|ves)$", word):
        kind = "reflexive"
    number = "plural" if lemma != word or word in PLURAL_PRONOUNS else "singular"
    animacy = "inanimate" if lemma in INANIMATE else "animate"
    genders = dict.fromkeys(FEMININE, "feminine") | dict.fromkeys(
        MASCULINE, "masculine"
    )
    persons = dict.fromkeys(FIRST_PERSON, "first") | {"you": "second"}
    return {
        "type": "common_noun" if determiner and word.islower() else kind,
        "quantifier": QUANTIFIERS.get("".join(determiner), "none"),
        "number": None if word == "you" else number,
        "gender": genders.get(lemma),
        "animacy": None if word in OPEN_ANIMACY else animacy,
        "person": persons.get(word, "third"),
        "frequency": round(2 * ZIPF[lemma]) / 2,
        "lemma": lemma,
    }


@cache
def describe_verb(word, subject):
    if word in IRREGULAR or word.endswith("ed"):
        stem = word[:-1] if word[:-1] in ZIPF else word[:-2]
        return IRREGULAR.get(word, stem), "past"
    noun = describe_noun(subject)
    takes_s = (noun["person"], noun["number"]) == ("third", "singular")
    assert (without_s(word) != word) == takes_s, f"{subject} ... {word}"
    return without_s(word), "present"


def parse(sentence):
    assert sentence[0].isupper()
    text = sentence[:-1]
    if text.split()[0] not in FEMININE | MASCULINE | PLACES | {"I"}:
        text = text[0].lower() + text[1:]
    if question := re.fullmatch(r"(do|does|did) (.+) (\w+)", text):
        auxiliary, subject, verb = question.groups()
        assert sentence[-1] == "?"
        _, tense = describe_verb(auxiliary, subject)
        return {f"subject_{k}": v for k, v in describe_noun(subject).items()} | {
            "clause_type": "question",
            "tense": tense,
            "verb_lemma": verb,
            "verb_frequency": round(2 * ZIPF[verb]) / 2,
        }
    match, structure = next(
        (match, structure)
        for pattern, structure in PATTERNS.items()
        if (match := pattern.fullmatch(text))
    )
    parts = match.groupdict()
    names = ["verb_frame", "embedding", "attachment_site", "relative_type"]
    labels = dict(zip(names, structure, strict=False))
    is_question = text.split()[0] in ("which", "who", "what")
    assert sentence[-1] == ("?" if is_question else ".")
    labels["clause_type"] = "question" if is_question else "declarative"
    roles = {"subject": "S", "object": "O", "embedded": "E", "attractor": "E"}
    for role, part in roles.items():
        if part in parts:
            labels |= {f"{role}_{k}": v for k, v in describe_noun(parts[part]).items()}
    labels["verb_lemma"], labels["tense"] = describe_verb(parts["V"], parts["S"])
    labels["verb_frequency"] = round(2 * ZIPF[labels["verb_lemma"]]) / 2
    if "W" in parts:
        lemma, tense = describe_verb(parts["W"], parts[structure[-1]])
        assert tense == labels["tense"]
        labels["embedded_verb_lemma"] = lemma
    if "P" in parts:
        same = labels["subject_number"] == labels["attractor_number"]
        labels["number_congruence"] = "congruent" if same else "incongruent"
        labels["preposition"] = parts["P"]
    if "C" in parts:
        labels["complementizer"] = parts["C"] or "who"
    if labels.get("object_type") == "reflexive":
        labels["binding"] = "bound"
        assert parts["O"] == reflexive_of(describe_noun(parts["S"]))
    elif labels.get("object_type") == "pronoun":
        labels["binding"] = "free"
        assert (parts["S"], parts["O"]) not in [("I", "me"), ("we", "me")]
    return labels


def reflexive_of(noun):
    if noun["person"] == "first":
        return {"singular": "myself", "plural": "ourselves"}[noun["number"]]
    if noun["number"] == "plural":
        return "themselves"
    return {"feminine": "herself", "masculine": "himself"}[noun["gender"]]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("short_sentences", (520, 9)),
        ("relative_clauses", (7680, 14)),
        ("long_range_agreement", (7680, 14)),
        ("mixed_sentences", (2980, 25)),
    ],
)
def test_sentences_are_distinct_grammatical_and_truly_labelled(name, shape):
    data = load(name)
    assert data.features.shape == shape
    assert len(set(data.sentences)) == len(data.sentences) == shape[0]
    assert (data.features.dtypes == "category").all()
    assert (data.features.nunique() > 1).all()
    parsed = [parse(sentence) for sentence in data.sentences]
    for feature, column in data.features.items():
        labels = [None if pd.isna(value) else value for value in column]
        assert labels == [row.get(feature) for row in parsed], feature

    prefixes = ("subject", "object", "embedded", "attractor", "verb")
    roles = {f: f.split("_")[0] for f in data.features} | {
        "tense": "verb",
        "binding": "object",
    }
    if name == "short_sentences":
        roles["clause_type"] = "subject"
    lexical = [
        feature
        for feature in data.features
        if roles[feature] in prefixes and not feature.endswith(("lemma", "quantifier"))
    ]
    assert list(data.words) == lexical
    for feature, words in data.words.items():
        lemma = f"{roles[feature]}_lemma"
        expected = [None if row.get(feature) is None else row[lemma] for row in parsed]
        assert words.tolist() == expected, feature


@pytest.mark.parametrize("name", ["relative_clauses", "long_range_agreement"])
def test_large_sets_are_balanced_and_nearly_uncorrelated(name):
    codes = load(name).features.apply(lambda column: column.cat.codes)
    n = len(codes)

    def share_alike(*features):
        cells = np.ravel_multi_index(
            codes[list(features)].T.values, [10] * len(features)
        )
        counts = np.bincount(cells)
        return (counts * (counts - 1)).sum() / (n * (n - 1))

    for feature, column in codes.items():
        assert column.value_counts().nunique() == 1, feature
    for f, g in combinations(codes, 2):
        p, q = share_alike(f), share_alike(g)
        correlation = (share_alike(f, g) - p * q) / np.sqrt(p * (1 - p) * q * (1 - q))
        if (f, g) == ("verb_lemma", "verb_frequency"):
            assert correlation == pytest.approx(1 / 3, abs=1e-3)
        else:
            assert abs(correlation) < (0.001 if f == "attachment_site" else 0.12), (
                f,
                g,
            )


@pytest.mark.parametrize("name", ["relative_clauses", "long_range_agreement"])
def test_words_alone_do_not_reveal_the_structure(name):
    data = load(name)
    lemmas = [
        " ".join(sorted(map(without_s, sentence[:-1].lower().split())))
        for sentence in data.sentences[:640]
    ]
    counts = pd.crosstab(pd.Series(lemmas), data.features["attachment_site"][:640])
    assert (counts["peripheral"] == counts["center_embedded"]).all()


def test_short_sentences_cross_their_factors_over_many_words():
    data = load("short_sentences")
    features = data.features
    cells = [features[name] for name in ("clause_type", "tense")]
    assert (pd.crosstab(data.words["tense"], cells) == 5).all(axis=None)
    counts = pd.crosstab(
        data.words["subject_type"], [*cells, features["verb_frequency"]]
    )
    assert counts.shape == (51, 8)
    assert (counts.nunique(axis=1) == 1).all()
    for name in (
        "clause_type",
        "subject_type",
        "tense",
        "subject_number",
        "verb_frequency",
    ):
        n_items = pd.Series(data.words[name]).groupby(features[name], observed=True)
        assert n_items.nunique().min() >= 13, name


def test_no_feature_of_the_short_sentences_follows_from_the_others():
    codes = load("short_sentences").features.apply(lambda column: column.cat.codes)
    first, second = (codes.to_numpy()[rows] for rows in np.triu_indices(len(codes), 1))
    correlations = np.corrcoef(((first != second) & (first >= 0) & (second >= 0)).T)
    assert abs(correlations - np.eye(9)).max() < 0.3
    # The share of each feature's pair differences that all the others explain.
    assert (1 - 1 / np.linalg.inv(correlations).diagonal()).max() < 0.2


def test_zipf_values_are_wordfreqs():
    assert {word: wordfreq.zipf_frequency(word, "en") for word in ZIPF} == ZIPF


# N is the noun that the target T agrees with, and A the attractor.
CONDITIONS = {
    "simple": "N T",
    "short_vp_coordination": "N returns? and T",
    "long_vp_coordination": "N works? very hard from morning to night and T",
    "in_sentential_complement": "A said N T",
    "across_prepositional_phrase": "N near A T",
    "across_subject_relative": "N that likes? A T",
    "across_object_relative": "N that A admires? T",
    "across_object_relative_no_that": "N A admires? T",
    "inside_object_relative": "A that N T leaves?",
    "inside_object_relative_no_that": "A N T leaves?",
    "reflexive_simple": r"N \w+ T",
    "reflexive_in_sentential_complement": r"A said N \w+ T",
    "reflexive_across_relative": r"N that A admires? \w+ T",
}


def test_agreement_pairs_cover_every_condition_in_balance():
    pairs = load("agreement_pairs")
    assert set(pairs["condition"]) == set(CONDITIONS)
    assert pairs["sentence_good"].is_unique
    assert not set(pairs["sentence_good"]) & set(pairs["sentence_bad"])
    for _, rows in pairs.groupby("condition", observed=True):
        assert 64 <= len(rows) <= 192
        cells = rows[["subject_number", "attractor_number"]].astype(object).fillna("")
        assert cells.value_counts().nunique() == 1


def test_agreement_pairs_differ_in_the_number_of_one_word():
    pieces = {"N": r"(?P<N>the \w+)", "A": r"(?P<A>the \w+)", "T": r"(?P<T>\w+)"}
    for row in load("agreement_pairs").itertuples():
        pattern = re.sub("[NAT]", lambda m: pieces[m[0]], CONDITIONS[row.condition])
        good, bad = row.sentence_good.lower(), row.sentence_bad.lower()
        assert sum(a != b for a, b in zip(good.split(), bad.split(), strict=True)) == 1
        good, bad = (re.fullmatch(pattern + r"\.", text) for text in (good, bad))
        noun = describe_noun(good["N"])
        assert row.subject_number == noun["number"]
        assert row.subject_gender == noun["gender"]
        words = row.subject, row.preposition, row.attractor
        near = "near" if " near " in good[0] else None
        other = good.groupdict().get("A", "").removeprefix("the ") or None
        assert [None if pd.isna(w) else w for w in words] == [
            good["N"][4:],
            near,
            other,
        ]
        assert all(good[0].split().count(w) == 1 for w in words if not pd.isna(w))
        assert row.item == noun["lemma"]
        if row.condition.startswith("reflexive"):
            other = {"singular": "plural", "plural": "singular"}[noun["number"]]
            assert good["T"] == reflexive_of(noun)
            assert bad["T"] == reflexive_of(noun | {"number": other})
        else:
            assert describe_verb(good["T"], good["N"]) == (row.verb_lemma, "present")
            assert {good["T"], bad["T"]} == {row.verb_lemma, row.verb_lemma + "s"}
        if verb := re.search(r"\b(return|work|like|admire|leave)s?\b", good[0]):
            describe_verb(verb[0], good["A" if verb[1] in ("admire", "leave") else "N"])
        if "A" in good.groupdict():
            assert row.attractor_number == describe_noun(good["A"])["number"]
            congruent = row.attractor_number == row.subject_number
            assert (row.number_congruence == "congruent") == congruent
        else:
            assert pd.isna(row.attractor_number)
