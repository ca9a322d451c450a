"""Spearman's correlation of predicted and true distances."""

import numpy as np

from .listing import mid_ranks, usable_pairs
from .pairs import Pairs


def spearman(pairs: Pairs, betas: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Spearman's ρ of the distances within `rows` with each prediction βᵀz.

    It is 0 for a constant prediction, and NaN if the distances are constant.
    """

    def standardise(pieces: list[np.ndarray]) -> np.ndarray:
        ranks = mid_ranks(np.concatenate(pieces))
        ranks -= ranks.mean()
        return ranks / (np.linalg.norm(ranks) or 1.0)

    design = pairs.design
    pieces = list(usable_pairs(pairs.distances, rows, design.mask))
    shifted = pairs.offsets is not None
    true = standardise([pairs.t(d, i, j) if shifted else d for i, j, d in pieces])
    if not true.any():
        return np.full(len(betas), np.nan)
    predictions = ([design.predict(b, i, j) for i, j, _ in pieces] for b in betas)
    return np.array([true @ standardise(predicted) for predicted in predictions])
