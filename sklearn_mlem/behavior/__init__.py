"""Tests of what a language model does, to set beside what it represents."""

from ._interventions import intervention_profile
from ._lexical import definition_modelling, exemplification, reverse_dictionary
from ._ngram import NGramScorer
from ._pairs import masked_agreement, score_pairs
from ._scorer import SentenceScorer
from ._summaries import pair_accuracy, rating_summary

__all__ = [
    "NGramScorer",
    "SentenceScorer",
    "definition_modelling",
    "exemplification",
    "intervention_profile",
    "masked_agreement",
    "pair_accuracy",
    "rating_summary",
    "reverse_dictionary",
    "score_pairs",
]
