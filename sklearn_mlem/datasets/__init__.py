"""Stimulus sets, synthetic data and readers for users' own files."""

from ._grammar import make_sentences
from ._short_sentences import make_short_sentences
from ._synthetic import make_mlem

__all__ = [
    "make_mlem",
    "make_sentences",
    "make_short_sentences",
]
