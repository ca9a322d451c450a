"""The four built-in sets of sentences.

As in a psycholinguistic experiment, an *item* is a choice of words, and every item
occurs in every condition. So no word says anything about the structure or a number.
"""

from collections.abc import Callable, Sequence
from itertools import combinations, permutations, product

import numpy as np
from sklearn.utils import Bunch

from . import _lexicon as lexicon
from ._grammar import Grammar, Labels, Phrase, make_sentences

Rules = dict[str, Sequence[str | Phrase]]

_OF_NOUN = ("number", "gender", "frequency")
_OF_SUBJECT = ("type", "animacy", "gender", "number", "person", "frequency")
# A feature that only names its word, such as verb_lemma, has no other words to
# generalise to, so it is not here.
_CARRIERS = {
    f"{role}_{name}": f"{role}_lemma"
    for role in ("subject", "object", "embedded", "attractor")
    for name in _OF_SUBJECT
} | {
    "binding": "object_lemma",
    "tense": "verb_lemma",
    "verb_frame": "verb_lemma",
    "verb_frequency": "verb_lemma",
}
# The mixed set has few words for each construction.
_PEOPLE = lexicon.PEOPLE[:4]
_PRONOUNS = [word for word in lexicon.PRONOUNS if word.lemma not in ("you", "it")]
_VERBS = lexicon.TRANSITIVE_VERBS[:2]

_CENTER = {"attachment_site": "center_embedded"}
_PERIPHERAL = {"attachment_site": "peripheral"}
_ON_SUBJECT = {"relative_type": "subject_relative"}
_ON_OBJECT = {"relative_type": "object_relative"}
_MODIFIERS: Rules = {
    "relative_sentence": [
        ("{subject} who {subjects_verb} {third_noun} {rest}", _CENTER | _ON_SUBJECT),
        ("{subject} who {third_noun} {third_nouns_verb} {rest}", _CENTER | _ON_OBJECT),
        ("{main} who {objects_verb} {third_noun}.", _PERIPHERAL | _ON_SUBJECT),
        ("{main} who {third_noun} {third_nouns_verb}.", _PERIPHERAL | _ON_OBJECT),
    ],
    "prepositional_sentence": [
        ("{subject} {preposition} {third_noun} {rest}", _CENTER),
        ("{main} {preposition} {third_noun}.", _PERIPHERAL),
    ],
    "main": ["{subject} {verb} {object}"],
    "rest": ["{verb} {object}."],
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


def make_short_sentences() -> Bunch:
    """Generate 520 declaratives and questions of two to four words.

    The features are those of the Short-Sentence set of Jalouzot et al. (2024): "The
    widow falls.", "We drifted.", "Did London grow?". Each of 65 subjects occurs in
    both clause types and both tenses, with a frequent verb and with a rare one. The
    subjects are forms of 51 nouns, names and pronouns, and there are 26 verbs, so
    that a test by items can tell whether an effect holds for other words.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        With these attributes:

        sentences : list of str of length 520
            The sentences.
        features : DataFrame of shape (520, 9)
            Categories: ``clause_type``, ``subject_type``, ``subject_animacy``,
            ``subject_gender``, ``subject_number``, ``subject_person``,
            ``subject_frequency``, ``tense`` and ``verb_frequency``. A value is
            missing where the words leave it open, as for the number of "you".
        words : dict of ndarray of shape (520,)
            For each feature that one word carries, that word's dictionary form in
            each sentence, or None where the feature is missing. Pass it as ``items``.
            The items of ``clause_type`` are the subjects.

    Notes
    -----
    A frequency is the Zipf value of the word's dictionary form in Robyn Speer's
    `wordfreq <https://github.com/rspeer/wordfreq>`_ 3.1.1, to the nearest half.

    Examples
    --------
    >>> from sklearn_mlem.datasets import make_short_sentences
    >>> data = make_short_sentences()
    >>> data.features.shape
    (520, 9)
    >>> data.sentences[:3]
    ['The sister falls.', 'The sister sinks.', 'The sister grew.']
    >>> data.features["tense"][:3].tolist()
    ['present', 'present', 'past']
    >>> data.words["verb_frequency"][:3].tolist()
    ['fall', 'sink', 'grow']
    """
    subjects = [
        *lexicon.nouns("subject", lexicon.COMMON_NOUNS, "the "),
        *lexicon.names("subject", lexicon.PROPER_NOUNS),
        *lexicon.pronouns("subject", lexicon.PRONOUNS + lexicon.OTHER_PRONOUNS),
    ]
    bands = lexicon.FREQUENT_VERBS, lexicon.RARE_VERBS
    design = product(("declarative", "question"), ("present", "past"))
    cells = [{"clause_type": clause, "tense": tense} for clause, tense in design]
    items: list[Phrase] = []
    for index, (_, subject) in enumerate(subjects):
        for (step, cell), band in product(enumerate(cells), bands):
            # A rotation: a subject meets 8 verbs, and a verb is 5 times in a cell.
            verb = band[(index + 3 * step) % len(band)]
            items.append(("", {**subject, **cell, "verb_lemma": verb.lemma}))
    verbs = [*bands[0], *bands[1]]
    grammar: Grammar = {
        "sentence": ["{item}{clause}"],
        "item": items,
        "clause": [
            ("{subject} {verb}.", {"clause_type": "declarative"}),
            ("{do} {subject} {bare_verb}?", {"clause_type": "question"}),
        ],
        "subject": subjects,
        "verb": lexicon.verbs("verb", verbs, agrees_with="subject", past=True),
        "do": lexicon.verbs(
            "auxiliary", lexicon.AUXILIARIES, agrees_with="subject", past=True
        ),
        "bare_verb": [
            (verb.lemma, lexicon.verb_labels("verb", verb)) for verb in verbs
        ],
    }
    features = ["clause_type", *_of("subject", _OF_SUBJECT), "tense", "verb_frequency"]
    data = _make_set(grammar, features)
    data.words = {"clause_type": data.words["subject_type"].copy(), **data.words}
    return data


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
    return _three_nouns(
        "{item}{relative_sentence}", "embedded", "relative_type", "embedded_verb_lemma"
    )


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
    sentence = "{item}{congruence}{prepositional_sentence}"
    return _three_nouns(sentence, "attractor", "number_congruence", "preposition")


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
        "item": _mixed_items(),
        **_transitives("embedded", _PEOPLE, _VERBS, past=True),
        **_intransitives(),
        **_attitudes(),
        **_binding(),
    }
    features = [
        *("clause_type", "tense", *_of("verb", ["frame", "lemma", "frequency"])),
        *_of("subject", ["type", "quantifier", *_OF_SUBJECT[1:]]),
        *_of("object", ["type", "gender", "number", "person", "frequency"]),
        *("binding", "embedding", "attachment_site", "relative_type", "complementizer"),
        *_of("embedded", ["gender", "number", "frequency"]),
    ]
    return _make_set(grammar, features, where=_obeys_binding_theory)


def _of(role: str, names: Sequence[str]) -> list[str]:
    return [f"{role}_{name}" for name in names]


def _make_set(
    grammar: Grammar, features: list[str], where: Callable[[Labels], bool] | None = None
) -> Bunch:
    """What `make_sentences` returns, and the word that carries each lexical feature."""
    carriers = {name: _CARRIERS[name] for name in features if name in _CARRIERS}
    columns = [*features, *carriers.values()]
    data = make_sentences(grammar, features=columns, where=where)
    table = data.features
    words = {}
    for feature, lemma in carriers.items():
        words[feature] = np.array(table[lemma], dtype=object)
        words[feature][table[feature].isna()] = None
    return Bunch(sentences=data.sentences, features=table[features].copy(), words=words)


def _three_nouns(sentence: str, third_role: str, factor: str, word: str) -> Bunch:
    """A set with a modifier on the subject or the object, and its own two features."""
    grammar: Rules = {
        "sentence": [sentence],
        "item": _crossed_items(third_role),
        "congruence": CONGRUENCE,
        **_transitives(third_role, lexicon.PEOPLE, lexicon.TRANSITIVE_VERBS),
    }
    roles = "subject", "object", third_role
    of_nouns = [feature for role in roles for feature in _of(role, _OF_NOUN)]
    of_verb = _of("verb", ["lemma", "frequency"])
    return _make_set(grammar, ["attachment_site", factor, *of_nouns, *of_verb, word])


def _transitives(
    third_role: str,
    nouns: Sequence[lexicon.Noun],
    verbs: Sequence[lexicon.Verb],
    past: bool = False,
) -> Rules:
    """Sentences with a relative clause or a prepositional phrase, and their words."""

    def embedded_verb(agrees_with: str) -> list[Phrase]:
        return lexicon.verbs("embedded_verb", verbs, agrees_with=agrees_with, past=past)

    return _MODIFIERS | {
        "subject": lexicon.nouns("subject", nouns, "the "),
        "object": lexicon.nouns("object", nouns, "the "),
        "third_noun": lexicon.nouns(third_role, nouns, "the "),
        "verb": lexicon.verbs("verb", verbs, agrees_with="subject", past=past),
        "subjects_verb": embedded_verb("subject"),
        "objects_verb": embedded_verb("object"),
        "third_nouns_verb": embedded_verb(third_role),
    }


def _item(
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


def _crossed_items(third_role: str) -> list[Phrase]:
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
            items.append(_item(third_role, nouns, verb, embedded_verb))
    return items


def _mixed_items() -> list[Phrase]:
    """The even orders of four nouns put each two nouns in each two roles once."""
    orders = [
        order
        for order in permutations(range(4))
        if sum(a > b for a, b in combinations(order, 2)) % 2 == 0
    ]
    return [
        _item(
            "embedded",
            [_PEOPLE[kind] for kind in order[:3]],
            _VERBS[(index + shift) % 2],
            _VERBS[(index + shift + 1) % 2],
            tense,
        )
        for index, order in enumerate(orders)
        for shift, tense in enumerate(("present", "past"))
    ]


def _intransitives() -> Rules:
    return {
        "any_subject": [
            "the {any_noun}",
            *lexicon.names("subject", lexicon.NAMES),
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
    verbs = lexicon.INTRANSITIVE_VERBS[:2]
    inner = lexicon.verbs("embedded_verb", verbs, agrees_with="embedded", past=True)
    return {
        "thinker": [
            *lexicon.names("subject", lexicon.NAMES),
            *lexicon.pronouns("subject", _PRONOUNS[:4]),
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
        "inner_verb": inner,
    }


def _binding() -> Rules:
    quantifiers = {"every": "universal", "some": "existential", "no": "negative"}
    singular = {"subject_number": "singular"}
    reflexives = [
        (word, {**labels, "object_type": "reflexive", "binding": "bound"})
        for word, labels in lexicon.pronouns("object", lexicon.REFLEXIVES)
    ]
    return {
        "binder": [
            ("{referring}", {"subject_quantifier": "none"}),
            *(
                (word + " {person}", {"subject_quantifier": force} | singular)
                for word, force in quantifiers.items()
            ),
        ],
        "referring": [
            "{subject}",
            *lexicon.names("subject", lexicon.NAMES),
            *lexicon.pronouns("subject", _PRONOUNS),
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
