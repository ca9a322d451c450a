"""The words of the built-in stimulus sets, and their forms as grammar alternatives.

Zipf values (log10 of the occurrences per billion words) are those of the dictionary
form in wordfreq 3.1.1, by Robyn Speer (https://github.com/rspeer/wordfreq; data under
CC BY-SA 4.0). Nouns and most verbs fall in two bands, near 5 and 4, with several words
in each, so that frequency is not another name for one word.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from .grammar import Phrase

NUMBERS = ("singular", "plural")


class Noun(NamedTuple):
    singular: str
    plural: str
    gender: str | None
    zipf: float


class Verb(NamedTuple):
    lemma: str
    third_singular: str
    past: str
    zipf: float


class Pronoun(NamedTuple):
    """A pronoun, with None for whatever its form leaves open."""

    word: str
    person: str
    number: str | None
    gender: str | None
    animacy: str | None
    zipf: float


# Each half holds every combination of gender and frequency once, in the same order.
PEOPLE = (
    Noun("sister", "sisters", "feminine", 4.95),
    Noun("boy", "boys", "masculine", 5.17),
    Noun("widow", "widows", "feminine", 4.08),
    Noun("monk", "monks", "masculine", 3.93),
    Noun("lady", "ladies", "feminine", 4.95),
    Noun("king", "kings", "masculine", 5.17),
    Noun("bride", "brides", "feminine", 4.08),
    Noun("nephew", "nephews", "masculine", 4.01),
)
THINGS = (
    Noun("ball", "balls", None, 5.04),
    Noun("box", "boxes", None, 5.04),
    Noun("coin", "coins", None, 4.19),
    Noun("barrel", "barrels", None, 4.17),
)
NAMES = (
    ("Sarah", "feminine", 4.48),
    ("Simon", "masculine", 4.48),
    ("Emma", "feminine", 4.23),
    ("Oliver", "masculine", 4.22),
    ("Anna", "feminine", 4.37),
    ("Daniel", "masculine", 4.62),
    ("Laura", "feminine", 4.24),
    ("Edgar", "masculine", 3.79),
)
PRONOUNS = (
    Pronoun("I", "first", "singular", None, "animate", 7.09),
    Pronoun("we", "first", "plural", None, "animate", 6.54),
    Pronoun("you", "second", None, None, "animate", 6.98),
    Pronoun("she", "third", "singular", "feminine", "animate", 6.26),
    Pronoun("he", "third", "singular", "masculine", "animate", 6.69),
    Pronoun("it", "third", "singular", None, "inanimate", 6.95),
    Pronoun("they", "third", "plural", None, None, 6.5),
)
QUESTION_WORDS = (
    Pronoun("who", "third", "singular", None, "animate", 6.34),
    Pronoun("what", "third", "singular", None, "inanimate", 6.38),
)
OBJECT_PRONOUNS = (
    Pronoun("me", "first", "singular", None, "animate", 6.48),
    Pronoun("her", "third", "singular", "feminine", "animate", 6.3),
    Pronoun("him", "third", "singular", "masculine", "animate", 6.11),
    Pronoun("them", "third", "plural", None, None, 6.19),
)
REFLEXIVES = (
    Pronoun("myself", "first", "singular", None, "animate", 5.31),
    Pronoun("ourselves", "first", "plural", None, "animate", 4.62),
    Pronoun("herself", "third", "singular", "feminine", "animate", 4.78),
    Pronoun("himself", "third", "singular", "masculine", "animate", 5.25),
    Pronoun("themselves", "third", "plural", None, None, 5.16),
)
# These suit people and things alike. Each band has a regular and an irregular verb.
INTRANSITIVE_VERBS = (
    Verb("fall", "falls", "fell", 5.13),
    Verb("appear", "appears", "appeared", 4.85),
    Verb("sink", "sinks", "sank", 4.21),
    Verb("drift", "drifts", "drifted", 3.82),
)
# These are plausible between any two people, in either direction.
TRANSITIVE_VERBS = (
    Verb("follow", "follows", "followed", 5.14),
    Verb("admire", "admires", "admired", 3.97),
    Verb("avoid", "avoids", "avoided", 4.87),
    Verb("inspire", "inspires", "inspired", 4.0),
    Verb("hear", "hears", "heard", 5.23),
    Verb("impress", "impresses", "impressed", 3.93),
    Verb("protect", "protects", "protected", 4.92),
    Verb("envy", "envies", "envied", 3.84),
    Verb("trust", "trusts", "trusted", 5.13),
    Verb("insult", "insults", "insulted", 3.99),
)
# These take "that", "whether" and "who" alike.
ATTITUDE_VERBS = (
    Verb("know", "knows", "knew", 6.1),
    Verb("forget", "forgets", "forgot", 5.06),
)


def frequency_band(zipf: float) -> float:
    """Round a Zipf value to the nearest half, so that words can share a level."""
    return round(2 * zipf) / 2


def _phrase(role: str, text: str, **features: Hashable) -> Phrase:
    """Prefix the features with the role, and add the verb form that the word takes."""
    third_singular = (features["person"], features["number"]) == ("third", "singular")
    features["takes_s"] = third_singular
    return text, {f"{role}_{name}": value for name, value in features.items()}


def nouns(role: str, words: Iterable[Noun]) -> list[Phrase]:
    """Both numbers of each noun, without a determiner."""
    return [
        _phrase(
            role,
            form,
            lemma=noun.singular,
            type="common_noun",
            animacy="inanimate" if noun.gender is None else "animate",
            gender=noun.gender,
            number=number,
            person="third",
            frequency=frequency_band(noun.zipf),
        )
        for noun in words
        for number, form in zip(NUMBERS, (noun.singular, noun.plural), strict=True)
    ]


def definite(role: str, words: Iterable[Noun]) -> list[Phrase]:
    return [(f"the {noun}", labels) for noun, labels in nouns(role, words)]


def names(role: str, words: Iterable[tuple[str, str, float]]) -> list[Phrase]:
    return [
        _phrase(
            role,
            name,
            lemma=name,
            type="proper_noun",
            animacy="animate",
            gender=gender,
            number="singular",
            person="third",
            frequency=frequency_band(zipf),
        )
        for name, gender, zipf in words
    ]


def pronouns(role: str, words: Iterable[Pronoun]) -> list[Phrase]:
    return [
        _phrase(
            role,
            pronoun.word,
            lemma=pronoun.word,
            type="pronoun",
            animacy=pronoun.animacy,
            gender=pronoun.gender,
            number=pronoun.number,
            person=pronoun.person,
            frequency=frequency_band(pronoun.zipf),
        )
        for pronoun in words
    ]


def verbs(
    role: str, words: Iterable[Verb], *, agrees_with: str, past: bool = False
) -> list[Phrase]:
    """Each verb in the present, agreeing with a role, and in the past on request."""
    phrases: list[Phrase] = []
    for verb in words:
        labels = {
            f"{role}_lemma": verb.lemma,
            f"{role}_frequency": frequency_band(verb.zipf),
        }
        for form, takes_s in (verb.third_singular, True), (verb.lemma, False):
            agreement = {"tense": "present", f"{agrees_with}_takes_s": takes_s}
            phrases.append((form, labels | agreement))
        if past:
            phrases.append((verb.past, labels | {"tense": "past"}))
    return phrases
