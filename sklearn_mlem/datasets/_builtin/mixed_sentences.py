"""Every construction in one set, with few words for each."""

from itertools import combinations, permutations

from sklearn.utils import Bunch

from . import attachment, lexicon
from .attachment import Rules
from .grammar import Labels, Phrase
from .words import make_set

_FEATURES = (
    "clause_type",
    "tense",
    "verb_frame",
    "verb_lemma",
    "verb_frequency",
    "subject_type",
    "subject_quantifier",
    "subject_animacy",
    "subject_gender",
    "subject_number",
    "subject_person",
    "subject_frequency",
    "object_type",
    "object_gender",
    "object_number",
    "object_person",
    "object_frequency",
    "binding",
    "embedding",
    "attachment_site",
    "relative_type",
    "complementizer",
    "embedded_gender",
    "embedded_number",
    "embedded_frequency",
)
_PEOPLE = lexicon.PEOPLE[:4]
_NAMES = lexicon.NAMES[:4]
_VERBS = lexicon.TRANSITIVE_VERBS[:2]


def make_mixed_sentences() -> Bunch:
    """Generate 2,980 sentences of all the built-in constructions, and two more.

    The design is that of the Large set of Jalouzot et al. (2024), with other words:

    - 296 short sentences: "Which monks fell?"
    - 768 with a relative clause: "The boy who the monk admires follows the widow."
    - 768 with a prepositional phrase: "The boy near the monks admired the widow."
    - 576 with a clause under an attitude verb: "Emma knew whether the king fell."
    - 572 with quantifiers and binding: "Every monk admires himself."

    Each construction crosses its own factors. Across constructions some features
    go together, such as ``object_type`` and ``binding``, so look at the features'
    correlations before reading their importances.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        With these attributes:

        sentences : list of str of length 2980
            The sentences.
        features : DataFrame of shape (2980, 25)
            Categories, missing where they do not apply. ``embedded_`` describes the
            noun inside the relative clause, prepositional phrase or complement.
        words : dict of ndarray of shape (2980,)
            For each feature that one word carries, that word's dictionary form in
            each sentence, or None where the feature is missing. Pass it as ``items``.

    See Also
    --------
    make_short_sentences : Gives the source of the frequencies.

    Examples
    --------
    >>> from sklearn_mlem.datasets import make_mixed_sentences
    >>> data = make_mixed_sentences()
    >>> data.features.shape
    (2980, 25)
    >>> data.sentences[-1]
    'No monk admired them.'
    """
    plain = {"clause_type": "declarative", "subject_quantifier": "none"}
    intransitive = {"verb_frame": "intransitive", "embedding": "none"}
    transitive = {"clause_type": "declarative", "verb_frame": "transitive"}
    grammar: Rules = {
        "sentence": [
            ("{any_subject} {intransitive_verb}.", plain | intransitive),
            (
                "{questioned} {intransitive_verb}?",
                plain | intransitive | {"clause_type": "question"},
            ),
            (
                "{item}{relative_sentence}",
                plain | transitive | {"embedding": "relative_clause"},
            ),
            (
                "{item}{prepositional_sentence}",
                plain | transitive | {"embedding": "prepositional_phrase"},
            ),
            (
                "{thinker} {attitude_verb} {complement}.",
                plain | {"verb_frame": "clausal", "embedding": "complement_clause"},
            ),
            ("{binder} {verb} {pro_form}.", transitive | {"embedding": "none"}),
        ],
        "item": _items(),
        **attachment.transitive_words("embedded", _PEOPLE, _VERBS, past=True),
        **attachment.RELATIVES,
        **attachment.PREPOSITIONS,
        **_intransitives(),
        **_attitudes(),
        **_binding(),
    }
    return make_set(grammar, _FEATURES, where=_obeys_binding_theory)


def _items() -> list[Phrase]:
    """The even orders of four nouns put each two nouns in each two roles once."""
    orders = [
        order
        for order in permutations(range(4))
        if sum(a > b for a, b in combinations(order, 2)) % 2 == 0
    ]
    return [
        attachment.item(
            "embedded",
            [_PEOPLE[kind] for kind in order[:3]],
            _VERBS[(index + shift) % 2],
            _VERBS[(index + shift + 1) % 2],
            tense,
        )
        for index, order in enumerate(orders)
        for shift, tense in enumerate(("present", "past"))
    ]


def _subject_pronouns(*words: str) -> list[Phrase]:
    return lexicon.pronouns("subject", (p for p in lexicon.PRONOUNS if p.word in words))


def _intransitives() -> Rules:
    return {
        "any_subject": [
            "the {any_noun}",
            *lexicon.names("subject", _NAMES),
            *lexicon.pronouns("subject", lexicon.PRONOUNS),
        ],
        "questioned": [
            "which {any_noun}",
            *lexicon.pronouns("subject", lexicon.QUESTION_WORDS),
        ],
        "any_noun": lexicon.nouns("subject", _PEOPLE + lexicon.THINGS[::2]),
        "intransitive_verb": lexicon.verbs(
            "verb", lexicon.INTRANSITIVE_VERBS, agrees_with="subject", past=True
        ),
    }


def _attitudes() -> Rules:
    return {
        "thinker": [
            *lexicon.names("subject", _NAMES),
            *_subject_pronouns("I", "we", "she", "he"),
        ],
        "attitude_verb": lexicon.verbs(
            "verb", lexicon.ATTITUDE_VERBS, agrees_with="subject", past=True
        ),
        "complement": [
            ("that the {inner_noun} {inner_verb}", {"complementizer": "that"}),
            ("whether the {inner_noun} {inner_verb}", {"complementizer": "whether"}),
            ("{who} {inner_verb}", {"complementizer": "who"}),
        ],
        "who": lexicon.pronouns("embedded", lexicon.QUESTION_WORDS[:1]),
        "inner_noun": lexicon.nouns("embedded", lexicon.PEOPLE[4:6]),
        "inner_verb": lexicon.verbs(
            "embedded_verb",
            lexicon.INTRANSITIVE_VERBS[:2],
            agrees_with="embedded",
            past=True,
        ),
    }


def _binding() -> Rules:
    quantifiers = {"every": "universal", "some": "existential", "no": "negative"}
    reflexives = [
        (word, {**labels, "object_type": "reflexive", "binding": "bound"})
        for word, labels in lexicon.pronouns("object", lexicon.REFLEXIVES)
    ]
    return {
        "binder": [
            ("{referring}", {"subject_quantifier": "none"}),
            *(
                (
                    word + " {person}",
                    {"subject_quantifier": force, "subject_number": "singular"},
                )
                for word, force in quantifiers.items()
            ),
        ],
        "referring": [
            "{subject}",
            *lexicon.names("subject", _NAMES),
            *_subject_pronouns("I", "we", "she", "he", "they"),
        ],
        "person": lexicon.nouns("subject", _PEOPLE),
        "pro_form": [*reflexives, ("{object_pronoun}", {"binding": "free"})],
        "object_pronoun": lexicon.pronouns("object", lexicon.OBJECT_PRONOUNS),
    }


def _obeys_binding_theory(labels: Labels) -> bool:
    """A reflexive matches its subject, and "me" cannot be free of "I" or "we"."""
    if labels.get("binding") == "bound":
        return all(
            labels.get(f"subject_{name}") == labels[f"object_{name}"]
            for name in ("person", "number", "gender")
            if f"object_{name}" in labels
        )
    return not labels["subject_person"] == labels.get("object_person") == "first"
