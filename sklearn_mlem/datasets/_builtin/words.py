"""Expand a built-in grammar, and say which word carries each lexical feature."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.utils import Bunch

from .grammar import Grammar, Labels, make_sentences

# A feature that only names its word, such as verb_lemma, has no other words to
# generalise to, so it is not here.
_CARRIERS = {
    f"{role}_{name}": f"{role}_lemma"
    for role in ("subject", "object", "embedded", "attractor")
    for name in ("type", "animacy", "gender", "number", "person", "frequency")
} | {
    "binding": "object_lemma",
    "tense": "verb_lemma",
    "verb_frame": "verb_lemma",
    "verb_frequency": "verb_lemma",
}


def make_set(
    grammar: Grammar,
    features: Sequence[str],
    where: Callable[[Labels], bool] | None = None,
) -> Bunch:
    """What `make_sentences` returns, and the `words`."""
    carriers = {name: _CARRIERS[name] for name in features if name in _CARRIERS}
    data = make_sentences(
        grammar, features=[*features, *carriers.values()], where=where
    )
    table = data.features
    words = {}
    for feature, lemma in carriers.items():
        words[feature] = np.array(table[lemma], dtype=object)
        words[feature][table[feature].isna()] = None
    features = list(features)
    return Bunch(sentences=data.sentences, features=table[features].copy(), words=words)
