"""Tests of what a language model does, to set beside what it represents."""

from ._agreement import masked_agreement
from ._lexical import definition_modelling, exemplification, reverse_dictionary
from ._ngram import NGramScorer
from ._pairs import pair_accuracy, score_pairs
from ._ratings import rating_summary
from ._scorer import SentenceScorer

__all__ = [
    "NGramScorer",
    "SentenceScorer",
    "definition_modelling",
    "exemplification",
    "masked_agreement",
    "pair_accuracy",
    "rating_summary",
    "reverse_dictionary",
    "score_pairs",
]
