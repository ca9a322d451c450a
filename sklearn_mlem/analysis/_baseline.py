"""What the analyses that stand beside an MLEM take from it."""

from dataclasses import replace

import numpy as np

from .._engine.encoding import learn_encoding
from .._engine.settings import Settings
from .._inputs.responses import Responses
from .._pairs.distances import Distances


def neural_distances(settings: Settings, y: Responses) -> Distances:
    """The distances that an MLEM would explain, before any target."""
    return learn_encoding(replace(settings, target="linear"), y).distances


def subsample(n_stimuli: int, max_stimuli: int, seed: int) -> np.ndarray:
    """At most `max_stimuli` rows, drawn at random and kept in order."""
    return np.sort(np.random.default_rng(seed).permutation(n_stimuli)[:max_stimuli])
