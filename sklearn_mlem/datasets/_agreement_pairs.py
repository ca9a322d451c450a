"""Minimal pairs for number agreement."""

from collections.abc import Iterable

import pandas as pd

from . import _lexicon as lexicon
from ._grammar import Grammar, Phrase, make_sentences
from ._sentence_sets import CONGRUENCE

# {target...} is the word that differs. It agrees with {subject}, wherever that stands.
_WITHOUT_ATTRACTOR = {
    "simple": "{subject} {target}.",
    "short_vp_coordination": "{subject} {returns} and {target}.",
    "long_vp_coordination": (
        "{subject} {works} very hard from morning to night and {target}."
    ),
    "reflexive_simple": "{subject} {hurt} {target_reflexive}.",
}
_WITH_ATTRACTOR = {
    "in_sentential_complement": "{attractor} said {subject} {target}.",
    "across_prepositional_phrase": "{subject} {near} {attractor} {target}.",
    "across_subject_relative": "{subject} that {likes} {attractor} {target}.",
    "across_object_relative": "{subject} that {attractor} {admires} {target}.",
    "across_object_relative_no_that": "{subject} {attractor} {admires} {target}.",
    "inside_object_relative": "{attractor} that {subject} {target_inside} {leaves}.",
    "inside_object_relative_no_that": "{attractor} {subject} {target_inside} {leaves}.",
    "reflexive_in_sentential_complement": (
        "{attractor} said {subject} {hurt} {target_reflexive}."
    ),
    "reflexive_across_relative": (
        "{subject} that {attractor} {admires} {hurt} {target_reflexive}."
    ),
}
# Common verbs, so that most vocabularies have both forms as single tokens.
_INTRANSITIVE = ("laugh", "smile", "wait", "sing", "speak", "arrive")
_TRANSITIVE = ("follow", "hear", "love", "know", "hate", "meet")
_REFLEXIVE = {
    "hurt": "hurt",
    "blame": "blamed",
    "defend": "defended",
    "introduce": "introduced",
}
_NUMBERS = ("subject_number", "attractor_number", "number_congruence")
_WORDS = ("subject", "preposition", "attractor", "subject_lemma")
_FEATURES = ("condition", *_NUMBERS, "subject_gender", "verb_lemma", *_WORDS)


def make_agreement_pairs() -> pd.DataFrame:
    """Generate 1,952 minimal pairs for number agreement, in 13 conditions.

    The conditions are those on which Goldberg (2019) tested BERT, after Marvin and
    Linzen (2018), with other words. The two sentences of a pair differ in one word,
    a verb or a reflexive, which has the wrong number in the bad one.

    Returns
    -------
    pairs : DataFrame of shape (1952, 12)
        ``condition``, ``sentence_good``, ``sentence_bad``, and these categories:

        - ``subject_number`` and ``subject_gender``, of the noun that the differing
          word must agree with. Inside a relative clause or a complement, that is
          the embedded subject.
        - ``attractor_number``, of the other noun, and ``number_congruence``. Both
          are missing in the conditions that have no such noun.
        - ``verb_lemma``, the verb that differs or that takes the reflexive.
        - ``subject``, ``preposition`` and ``attractor``, those words as they stand in
          both sentences, or missing in a condition that lacks them.
        - ``item``, the subject's dictionary form, to pass as ``groups``.

    Examples
    --------
    >>> from sklearn_mlem.datasets import make_agreement_pairs
    >>> pairs = make_agreement_pairs()
    >>> across = pairs[pairs["condition"] == "across_prepositional_phrase"]
    >>> across[["sentence_good", "sentence_bad"]].iloc[6].tolist()
    ['The sister near the ladies laughs.', 'The sister near the ladies laugh.']
    """
    good, bad = (
        make_sentences(_grammar(grammatical), features=_FEATURES)
        for grammatical in (True, False)
    )
    pairs = good.features.rename(columns={"subject_lemma": "item"})
    pairs.insert(1, "sentence_good", good.sentences)
    pairs.insert(2, "sentence_bad", bad.sentences)
    return pairs


def _grammar(grammatical: bool) -> Grammar:
    """Only the targets' spelling depends on `grammatical`, so the rows line up."""

    def target(singular: str, plural: str, **labels: str) -> list[Phrase]:
        forms = (singular, plural) if grammatical else (plural, singular)
        return _agreeing("subject", *forms, **labels)

    def target_verbs(lemmas: Iterable[str]) -> list[Phrase]:
        return [p for verb in lemmas for p in target(verb + "s", verb, verb_lemma=verb)]

    def nouns(role: str) -> list[Phrase]:
        phrases = lexicon.nouns(role, people)
        return [(f"the {word}", {**labels, role: word}) for word, labels in phrases]

    people = lexicon.PEOPLE
    return {
        "sentence": [
            *((text, {"condition": name}) for name, text in _WITHOUT_ATTRACTOR.items()),
            *(
                ("{item}{congruence}" + text, {"condition": name})
                for name, text in _WITH_ATTRACTOR.items()
            ),
        ],
        # The attractor has the subject's gender, so number alone decides a reflexive.
        "item": [
            ("", {"subject_lemma": noun.singular, "attractor_lemma": other.singular})
            for noun, other in zip(people, people[4:] + people[:4], strict=True)
        ],
        "congruence": CONGRUENCE,
        "subject": nouns("subject"),
        "attractor": nouns("attractor"),
        "near": [("near", {"preposition": "near"})],
        "returns": _agreeing("subject", "returns", "return"),
        "works": _agreeing("subject", "works", "work"),
        "likes": _agreeing("subject", "likes", "like"),
        "admires": _agreeing("attractor", "admires", "admire"),
        "leaves": _agreeing("attractor", "leaves", "leave"),
        "hurt": [(past, {"verb_lemma": lemma}) for lemma, past in _REFLEXIVE.items()],
        "target": target_verbs(_INTRANSITIVE),
        "target_inside": target_verbs(_TRANSITIVE),
        "target_reflexive": [
            *target("herself", "themselves", subject_gender="feminine"),
            *target("himself", "themselves", subject_gender="masculine"),
        ],
    }


def _agreeing(role: str, singular: str, plural: str, **labels: str) -> list[Phrase]:
    forms = zip(lexicon.NUMBERS, (singular, plural), strict=True)
    return [(form, {f"{role}_number": number, **labels}) for number, form in forms]
