"""Short declaratives and questions, which contrast the features of single words."""

from sklearn.utils import Bunch

from . import lexicon
from .grammar import Grammar
from .words import make_set

_FEATURES = (
    "clause_type",
    "subject_type",
    "subject_animacy",
    "subject_gender",
    "subject_number",
    "subject_person",
    "subject_frequency",
    "tense",
    "verb_frequency",
)


def make_short_sentences() -> Bunch:
    """Generate 520 declaratives and questions of two or three words.

    The design is that of the Short-Sentence set of Jalouzot et al. (2024), with
    other words: "The widow falls.", "We drifted.", "Which coins sank?". Each of 65
    subjects occurs with four verbs in two tenses.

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
    >>> data.sentences[:2]
    ['The sister falls.', 'The sister fell.']
    >>> data.features["tense"][:2].tolist()
    ['present', 'past']
    >>> data.words["verb_frequency"][:4].tolist()
    ['fall', 'fall', 'appear', 'appear']
    """
    grammar: Grammar = {
        "sentence": [
            ("{subject} {verb}.", {"clause_type": "declarative"}),
            ("{questioned} {verb}?", {"clause_type": "question"}),
        ],
        "subject": [
            "the {noun}",
            *lexicon.names("subject", lexicon.NAMES),
            *lexicon.pronouns("subject", lexicon.PRONOUNS),
        ],
        "questioned": [
            "which {noun}",
            *lexicon.pronouns("subject", lexicon.QUESTION_WORDS),
        ],
        "noun": lexicon.nouns("subject", lexicon.PEOPLE + lexicon.THINGS),
        "verb": lexicon.verbs(
            "verb", lexicon.INTRANSITIVE_VERBS, agrees_with="subject", past=True
        ),
    }
    return make_set(grammar, _FEATURES)
