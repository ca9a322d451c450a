"""The words of the built-in stimulus sets, and their forms as grammar alternatives.

Zipf values (log10 of the occurrences per billion words) are those of the dictionary
form in wordfreq 3.1.1, by Robyn Speer (https://github.com/rspeer/wordfreq; data under
CC BY-SA 4.0). Nouns and most verbs fall in two bands, near 5 and 4, with several words
in each, so that frequency is not another name for one word.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ._grammar import Labels, Phrase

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


class Nominal(NamedTuple):
    """One form of a pronoun, a name or a noun, with None for what it leaves open."""

    lemma: str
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
COMMON_NOUNS = (
    *PEOPLE[:6],
    *THINGS,
    Noun("woman", "women", "feminine", 5.35),
    Noun("man", "men", "masculine", 5.82),
    Noun("house", "houses", None, 5.71),
    Noun("city", "cities", None, 5.61),
)
NAMES = (
    Nominal("Sarah", "third", "singular", "feminine", "animate", 4.48),
    Nominal("Simon", "third", "singular", "masculine", "animate", 4.48),
    Nominal("Emma", "third", "singular", "feminine", "animate", 4.23),
    Nominal("Oliver", "third", "singular", "masculine", "animate", 4.22),
)
# Names and pronouns are as frequent as nouns here, and may be plural or name a thing,
# so that no other feature gives away the kind of a subject.
PROPER_NOUNS = (
    *NAMES,
    Nominal("Mary", "third", "singular", "feminine", "animate", 4.78),
    Nominal("Laura", "third", "singular", "feminine", "animate", 4.24),
    Nominal("Anna", "third", "singular", "feminine", "animate", 4.37),
    Nominal("John", "third", "singular", "masculine", "animate", 5.38),
    Nominal("David", "third", "singular", "masculine", "animate", 5.13),
    Nominal("Paul", "third", "singular", "masculine", "animate", 5.03),
    Nominal("London", "third", "singular", None, "inanimate", 5.27),
    Nominal("Paris", "third", "singular", None, "inanimate", 4.82),
    Nominal("China", "third", "singular", None, "inanimate", 5.1),
    Nominal("Venice", "third", "singular", None, "inanimate", 3.93),
    Nominal("Vienna", "third", "singular", None, "inanimate", 3.98),
    Nominal("Smith", "third", "plural", None, "animate", 4.89),
    Nominal("Johnson", "third", "plural", None, "animate", 4.72),
    Nominal("Wilson", "third", "plural", None, "animate", 4.53),
    Nominal("Miller", "third", "plural", None, "animate", 4.5),
)
OTHER_PRONOUNS = (
    Nominal("someone", "third", "singular", None, "animate", 5.63),
    Nominal("everyone", "third", "singular", None, "animate", 5.47),
    Nominal("somebody", "third", "singular", None, "animate", 4.8),
    Nominal("nobody", "third", "singular", None, "animate", 4.95),
    Nominal("everybody", "third", "singular", None, "animate", 4.84),
    Nominal("something", "third", "singular", None, "inanimate", 5.81),
    Nominal("everything", "third", "singular", None, "inanimate", 5.54),
    Nominal("nothing", "third", "singular", None, "inanimate", 5.55),
    Nominal("others", "third", "plural", None, None, 5.42),
    Nominal("several", "third", "plural", None, None, 5.39),
    Nominal("both", "third", "plural", None, None, 5.79),
)
PRONOUNS = (
    Nominal("I", "first", "singular", None, "animate", 7.09),
    Nominal("we", "first", "plural", None, "animate", 6.54),
    Nominal("you", "second", None, None, "animate", 6.98),
    Nominal("she", "third", "singular", "feminine", "animate", 6.26),
    Nominal("he", "third", "singular", "masculine", "animate", 6.69),
    Nominal("it", "third", "singular", None, "inanimate", 6.95),
    Nominal("they", "third", "plural", None, None, 6.5),
)
QUESTION_WORDS = (
    Nominal("who", "third", "singular", None, "animate", 6.34),
    Nominal("what", "third", "singular", None, "inanimate", 6.38),
)
OBJECT_PRONOUNS = (
    Nominal("me", "first", "singular", None, "animate", 6.48),
    Nominal("her", "third", "singular", "feminine", "animate", 6.3),
    Nominal("him", "third", "singular", "masculine", "animate", 6.11),
    Nominal("them", "third", "plural", None, None, 6.19),
)
REFLEXIVES = (
    Nominal("myself", "first", "singular", None, "animate", 5.31),
    Nominal("ourselves", "first", "plural", None, "animate", 4.62),
    Nominal("herself", "third", "singular", "feminine", "animate", 4.78),
    Nominal("himself", "third", "singular", "masculine", "animate", 5.25),
    Nominal("themselves", "third", "plural", None, None, 5.16),
)
# These suit people and things alike. Each band has a regular and an irregular verb.
INTRANSITIVE_VERBS = (
    Verb("fall", "falls", "fell", 5.13),
    Verb("appear", "appears", "appeared", 4.85),
    Verb("sink", "sinks", "sank", 4.21),
    Verb("drift", "drifts", "drifted", 3.82),
)
FREQUENT_VERBS = (
    *INTRANSITIVE_VERBS[:2],
    Verb("return", "returns", "returned", 5.19),
    Verb("grow", "grows", "grew", 4.9),
    Verb("improve", "improves", "improved", 4.79),
    Verb("remain", "remains", "remained", 4.83),
    Verb("rise", "rises", "rose", 4.81),
    Verb("stand", "stands", "stood", 5.14),
    Verb("continue", "continues", "continued", 5.08),
    Verb("travel", "travels", "traveled", 5.0),
    Verb("develop", "develops", "developed", 4.75),
    Verb("follow", "follows", "followed", 5.14),
    Verb("drop", "drops", "dropped", 4.99),
)
RARE_VERBS = (
    *INTRANSITIVE_VERBS[2:],
    Verb("fade", "fades", "faded", 3.86),
    Verb("collapse", "collapses", "collapsed", 4.18),
    Verb("emerge", "emerges", "emerged", 3.89),
    Verb("shine", "shines", "shone", 4.17),
    Verb("glow", "glows", "glowed", 3.91),
    Verb("decay", "decays", "decayed", 3.83),
    Verb("endure", "endures", "endured", 3.82),
    Verb("disappear", "disappears", "disappeared", 4.09),
    Verb("evolve", "evolves", "evolved", 3.8),
    Verb("freeze", "freezes", "froze", 4.11),
    Verb("float", "floats", "floated", 3.94),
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
AUXILIARIES = (Verb("do", "does", "did", 6.35),)
# These take "that", "whether" and "who" alike.
ATTITUDE_VERBS = (
    Verb("know", "knows", "knew", 6.1),
    Verb("forget", "forgets", "forgot", 5.06),
)


def frequency_band(zipf: float) -> float:
    """Round a Zipf value to the nearest half, so that words can share a level."""
    return round(2 * zipf) / 2


def _labels(role: str, kind: str, word: Nominal) -> Labels:
    """Prefix the features with the role, and add the verb form that the word takes."""
    features = word._asdict() | {"type": kind, "frequency": frequency_band(word.zipf)}
    features["takes_s"] = (word.person, word.number) == ("third", "singular")
    return {f"{role}_{name}": value for name, value in features.items()}


def nouns(role: str, words: Iterable[Noun], before: str = "") -> list[Phrase]:
    """Both numbers of each noun, with a determiner `before` it on request."""
    phrases = []
    for singular, plural, gender, zipf in words:
        animacy = "inanimate" if gender is None else "animate"
        for number, form in zip(NUMBERS, (singular, plural), strict=True):
            word = Nominal(singular, "third", number, gender, animacy, zipf)
            phrases.append((before + form, _labels(role, "common_noun", word)))
    return phrases


def names(role: str, words: Iterable[Nominal]) -> list[Phrase]:
    """Each name as it is or, in the plural, as a family: "the Smiths"."""
    forms = {"singular": "{}", "plural": "the {}s"}
    return [
        (forms[str(word.number)].format(word.lemma), _labels(role, "proper_noun", word))
        for word in words
    ]


def pronouns(role: str, words: Iterable[Nominal]) -> list[Phrase]:
    return [(word.lemma, _labels(role, "pronoun", word)) for word in words]


def verb_labels(role: str, verb: Verb) -> dict[str, Hashable]:
    return {f"{role}_lemma": verb.lemma, f"{role}_frequency": frequency_band(verb.zipf)}


def verbs(
    role: str, words: Iterable[Verb], *, agrees_with: str, past: bool = False
) -> list[Phrase]:
    """Each verb in the present, agreeing with a role, and in the past on request."""
    phrases: list[Phrase] = []
    for verb in words:
        labels = verb_labels(role, verb)
        for form, takes_s in (verb.third_singular, True), (verb.lemma, False):
            agreement = {"tense": "present", f"{agrees_with}_takes_s": takes_s}
            phrases.append((form, labels | agreement))
        if past:
            phrases.append((verb.past, labels | {"tense": "past"}))
    return phrases
