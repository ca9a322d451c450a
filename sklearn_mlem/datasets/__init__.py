"""Stimulus sets, synthetic data and readers for users' own files."""

from ._agreement_pairs import make_agreement_pairs
from ._grammar import make_sentences
from ._readers.arrays import read_distances, read_responses
from ._readers.minimal_pairs import load_blimp, read_pairs
from ._readers.stimuli import read_stimuli
from ._readers.treebank import read_conllu
from ._sentence_sets import (
    make_long_range_agreement,
    make_mixed_sentences,
    make_relative_clauses,
    make_short_sentences,
)
from ._synthetic import make_mlem

__all__ = [
    "load_blimp",
    "make_agreement_pairs",
    "make_long_range_agreement",
    "make_mixed_sentences",
    "make_mlem",
    "make_relative_clauses",
    "make_sentences",
    "make_short_sentences",
    "read_conllu",
    "read_distances",
    "read_pairs",
    "read_responses",
    "read_stimuli",
]
