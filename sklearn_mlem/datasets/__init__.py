"""Stimulus sets, synthetic data and readers for users' own files."""

from ._builtin.agreement_pairs import make_agreement_pairs
from ._builtin.attachment import make_long_range_agreement, make_relative_clauses
from ._builtin.grammar import make_sentences
from ._builtin.mixed_sentences import make_mixed_sentences
from ._builtin.short_sentences import make_short_sentences
from ._builtin.synthetic import make_mlem
from ._readers.arrays import read_distances, read_responses
from ._readers.minimal_pairs import load_blimp, read_pairs
from ._readers.stimuli import read_stimuli
from ._readers.treebank import read_conllu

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
