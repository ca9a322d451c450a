"""Sentences of three nouns, with a modifier on the subject or on the object.

As in a psycholinguistic experiment, an *item* is a choice of words, and every item
occurs in every condition. So no word says anything about the structure or a number.
"""

from collections.abc import Sequence
from itertools import permutations

from sklearn.utils import Bunch

from . import lexicon
from .grammar import Phrase
from .words import make_set

Rules = dict[str, Sequence[str | Phrase]]

_CENTER = {"attachment_site": "center_embedded"}
_PERIPHERAL = {"attachment_site": "peripheral"}
_ON_SUBJECT = {"relative_type": "subject_relative"}
_ON_OBJECT = {"relative_type": "object_relative"}


def make_relative_clauses() -> Bunch:
    """Generate 7,680 sentences with a relative clause.

    The design is that of the Relative-Clause set of Jalouzot et al. (2024), with
    other words. Each of 240 choices of words occurs with every number of its three
    nouns, in four structures:

    - centre-embedded subject relative: "The boy who hears the monk avoids the widow."
    - centre-embedded object relative: "The boy who the monk hears avoids the widow."
    - peripheral subject relative: "The boy avoids the widow who hears the monk."
    - peripheral object relative: "The boy avoids the widow who the monk hears."

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        With these attributes:

        sentences : list of str of length 7680
            The sentences.
        features : DataFrame of shape (7680, 14)
            Categories: ``attachment_site``; ``relative_type``; the ``_number``,
            ``_gender`` and ``_frequency`` of ``subject``, ``object`` and
            ``embedded``, the noun inside the relative clause; ``verb_lemma``,
            ``verb_frequency`` and ``embedded_verb_lemma``.
        words : dict of ndarray of shape (7680,)
            For each feature that one word carries, that word's dictionary form in
            each sentence, or None where the feature is missing. Pass it as ``items``.

    See Also
    --------
    make_short_sentences : Gives the source of the frequencies.

    Examples
    --------
    >>> from sklearn_mlem.datasets import make_relative_clauses
    >>> data = make_relative_clauses()
    >>> data.features.shape
    (7680, 14)
    >>> data.sentences[0]
    'The sister who admires the widow follows the boy.'
    """
    grammar: Rules = {
        "sentence": ["{item}{relative_sentence}"],
        "item": _items("embedded"),
    }
    features = [
        "attachment_site",
        "relative_type",
        *_noun_features("subject", "object", "embedded"),
        "verb_lemma",
        "verb_frequency",
        "embedded_verb_lemma",
    ]
    return make_set(grammar | _words("embedded") | RELATIVES, features)


def make_long_range_agreement() -> Bunch:
    """Generate 7,680 sentences with a prepositional phrase.

    The design is that of the Long-Range-Agreement set of Jalouzot et al. (2024),
    with other words. Each of 240 choices of words occurs with every number of its
    three nouns, with "near" and "behind", in two structures:

    - centre-embedded: "The boy near the monks avoids the widow."
    - peripheral: "The boy avoids the widow near the monks."

    The attractor is the noun in the phrase. It stands between the subject and its
    verb in the centre-embedded sentences only.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        With these attributes:

        sentences : list of str of length 7680
            The sentences.
        features : DataFrame of shape (7680, 14)
            Categories: ``attachment_site``; ``number_congruence``, of the subject
            and the attractor; the ``_number``, ``_gender`` and ``_frequency`` of
            ``subject``, ``object`` and ``attractor``; ``verb_lemma``,
            ``verb_frequency`` and ``preposition``.
        words : dict of ndarray of shape (7680,)
            For each feature that one word carries, that word's dictionary form in
            each sentence, or None where the feature is missing. Pass it as ``items``.

    See Also
    --------
    make_short_sentences : Gives the source of the frequencies.

    Examples
    --------
    >>> from sklearn_mlem.datasets import make_long_range_agreement
    >>> data = make_long_range_agreement()
    >>> data.features.shape
    (7680, 14)
    >>> data.sentences[0]
    'The sister near the widow follows the boy.'
    """
    grammar: Rules = {
        "sentence": ["{item}{congruence}{prepositional_sentence}"],
        "item": _items("attractor"),
        "congruence": CONGRUENCE,
    }
    features = [
        "attachment_site",
        "number_congruence",
        *_noun_features("subject", "object", "attractor"),
        "verb_lemma",
        "verb_frequency",
        "preposition",
    ]
    return make_set(grammar | _words("attractor") | PREPOSITIONS, features)


RELATIVES: Rules = {
    "relative_sentence": [
        (
            "{subject} who {subjects_verb} {third_noun} {verb} {object}.",
            _CENTER | _ON_SUBJECT,
        ),
        (
            "{subject} who {third_noun} {third_nouns_verb} {verb} {object}.",
            _CENTER | _ON_OBJECT,
        ),
        (
            "{subject} {verb} {object} who {objects_verb} {third_noun}.",
            _PERIPHERAL | _ON_SUBJECT,
        ),
        (
            "{subject} {verb} {object} who {third_noun} {third_nouns_verb}.",
            _PERIPHERAL | _ON_OBJECT,
        ),
    ]
}
PREPOSITIONS: Rules = {
    "prepositional_sentence": [
        ("{subject} {preposition} {third_noun} {verb} {object}.", _CENTER),
        ("{subject} {verb} {object} {preposition} {third_noun}.", _PERIPHERAL),
    ],
    "preposition": [(word, {"preposition": word}) for word in ("near", "behind")],
}
CONGRUENCE: list[Phrase] = [
    (
        "",
        {
            "subject_number": subject,
            "attractor_number": attractor,
            "number_congruence": "congruent" if subject == attractor else "incongruent",
        },
    )
    for subject in lexicon.NUMBERS
    for attractor in lexicon.NUMBERS
]


def transitive_words(
    third_role: str,
    nouns: Sequence[lexicon.Noun],
    verbs: Sequence[lexicon.Verb],
    *,
    past: bool,
) -> Rules:
    """The words for `RELATIVES` and `PREPOSITIONS`."""

    def embedded_verb(agrees_with: str) -> list[Phrase]:
        return lexicon.verbs("embedded_verb", verbs, agrees_with=agrees_with, past=past)

    return {
        "subject": lexicon.definite("subject", nouns),
        "object": lexicon.definite("object", nouns),
        "third_noun": lexicon.definite(third_role, nouns),
        "verb": lexicon.verbs("verb", verbs, agrees_with="subject", past=past),
        "subjects_verb": embedded_verb("subject"),
        "objects_verb": embedded_verb("object"),
        "third_nouns_verb": embedded_verb(third_role),
    }


def item(
    third_role: str,
    nouns: Sequence[lexicon.Noun],
    verb: lexicon.Verb,
    embedded_verb: lexicon.Verb,
    tense: str = "present",
) -> Phrase:
    """A phrase with no text, whose features select the words that follow it."""
    roles = zip(("subject", "object", third_role), nouns, strict=True)
    return "", {
        **{f"{role}_lemma": noun.singular for role, noun in roles},
        "verb_lemma": verb.lemma,
        "embedded_verb_lemma": embedded_verb.lemma,
        "tense": tense,
    }


def _words(third_role: str) -> Rules:
    return transitive_words(
        third_role, lexicon.PEOPLE, lexicon.TRANSITIVE_VERBS, past=False
    )


def _items(third_role: str) -> list[Phrase]:
    """Cross the 10 verbs with the 24 orders of 3 among 4 kinds of noun."""
    verbs = lexicon.TRANSITIVE_VERBS
    halves = lexicon.PEOPLE[:4], lexicon.PEOPLE[4:]
    items = []
    for order, kinds in enumerate(permutations(range(4), 3)):
        for index, verb in enumerate(verbs):
            # Rotations, so that each noun and each embedded verb is as common as the
            # others. The step is never 0, so a sentence's two verbs differ.
            half = halves[(order + index // 5) % 2]
            embedded_verb = verbs[(index + 1 + order % 9) % len(verbs)]
            nouns = [half[kind] for kind in kinds]
            items.append(item(third_role, nouns, verb, embedded_verb))
    return items


def _noun_features(*roles: str) -> list[str]:
    return [
        f"{role}_{name}" for role in roles for name in ("number", "gender", "frequency")
    ]
