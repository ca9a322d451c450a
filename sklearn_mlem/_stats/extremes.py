"""The corrections of `over_table`, for tables too long to keep all their flips."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from .._pairs.blocks import blocks
from .corrections import Edges, cluster_masses, share_reaching


class Extremes(NamedTuple):
    """What the corrections need of the flips of some layers."""

    observed: np.ndarray  # (n_layers, n_features); NaN without flips
    largest: np.ndarray  # (n_flips,), over those layers and features
    # For each feature, the statistics that would be significant alone, by layer.
    high: list[sparse.csr_array]

    @classmethod
    def of(cls, statistics: np.ndarray, clusters: bool) -> Self:
        """Reduce statistics of shape (n_layers, n_features, n_flips)."""
        n_flips, high = statistics.shape[2], []
        for own in statistics.swapaxes(0, 1) if clusters else ():
            rounded, rank = own.round(7), n_flips - 1 - int(0.05 * n_flips)
            above = rounded > np.partition(rounded, rank, axis=1)[:, rank, None]
            starts = np.append(0, above.sum(axis=1).cumsum()).astype(np.int32)
            flips = np.nonzero(above)[1].astype(np.int32)
            high.append(sparse.csr_array((own[above], flips, starts), own.shape))
        largest = np.fmax.reduce(statistics.reshape(-1, n_flips), initial=-np.inf)
        return cls(statistics[..., 0].copy(), largest, high)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The extremes of all these layers, in their order."""
        observed, largest, high = zip(*parts, strict=True)
        stacked = [sparse.vstack(own, "csr") for own in zip(*high, strict=True)]
        return cls(np.concatenate(observed), reduce(np.maximum, largest), stacked)

    def correct(self, pvalues: np.ndarray, edges: Edges | None = None) -> np.ndarray:
        """What `over_table` gives for these p-values."""
        n_tests, flipped = (
            np.count_nonzero(~np.isnan(pvalues)),
            ~np.isnan(self.observed),
        )
        corrected = n_tests * pvalues
        if flipped.any():
            observed, largest = self[:2] if edges is None else self._masses(edges)
            shares = share_reaching(largest, observed[flipped])
            corrected[flipped] = shares * n_tests / flipped.sum()
        return np.minimum(corrected if edges else np.maximum(corrected, pvalues), 1)

    def _masses(self, edges: Edges) -> tuple[np.ndarray, np.ndarray]:
        """The mass of each entry's observed cluster, and the largest of each flip."""
        observed, largest = np.zeros_like(self.observed), np.zeros_like(self.largest)
        for f, high in enumerate(self.high):
            by_flip = high.T.tocsr()
            for flips in blocks(*by_flip.shape):
                statistics = by_flip[flips].toarray()
                masses = cluster_masses(statistics, statistics != 0, edges)
                largest[flips] = np.maximum(largest[flips], masses.max(axis=1))
                if flips.start == 0:
                    observed[:, f] = masses[0]
        return observed, largest
