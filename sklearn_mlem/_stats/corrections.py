"""Corrections for many tests, and the test across subjects."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

from .._pairs.blocks import blocks

Edges = tuple[np.ndarray, np.ndarray]  # the two ends of each link between layers

LEVEL = 0.05


def false_discovery(pvalues: ArrayLike) -> np.ndarray:
    """Benjamini and Hochberg's adjustment, over the p-values that are not NaN."""
    adjusted = np.array(pvalues, dtype=float)
    if (known := ~np.isnan(adjusted)).any():
        adjusted[known] = stats.false_discovery_control(adjusted[known])
    return adjusted


def cluster_masses(
    statistics: np.ndarray, above: np.ndarray, edges: Edges
) -> np.ndarray:
    """The mass of the cluster that each entry is in, or 0, for rows of statistics.

    A cluster is a set of entries of one row that are `above` and linked by `edges`.
    Its mass is the sum of its statistics.
    """
    masses = np.zeros(statistics.shape)
    first, second = edges
    for block in blocks(len(above), above.shape[1] + len(first)):
        kept = above[block]
        if n_kept := np.count_nonzero(kept):
            nodes = kept.cumsum().reshape(kept.shape) - 1
            row, edge = np.nonzero(kept[:, first] & kept[:, second])
            links = nodes[row, first[edge]], nodes[row, second[edge]]
            graph = sparse.coo_array((np.ones(len(row)), links), (n_kept, n_kept))
            _, labels = connected_components(graph, directed=False)
            masses[block][kept] = np.bincount(labels, statistics[block][kept])[labels]
    return masses


class Tests(NamedTuple):
    """The p-values of some layers, and all that a correction needs of their flips."""

    pvalues: np.ndarray  # (n_layers, n_features)
    floors: np.ndarray  # the lowest that any data could have given
    observed: np.ndarray  # their statistics; NaN for a test without flips
    largest: np.ndarray  # (n_features, n_flips), over those layers
    # For each feature, the statistics that would be significant alone, by layer.
    high: list[sparse.csr_array]
    families: np.ndarray  # for each feature; those of one flip the same cases

    @classmethod
    def of(
        cls,
        pvalues: np.ndarray,
        floors: np.ndarray,
        statistics: np.ndarray,
        clusters: bool,
        threshold: float | None = None,
        families: np.ndarray | None = None,
    ) -> Self:
        """Reduce statistics whose last axis has the flips, the observed one first.

        For `clusters`, keep those above a `threshold`, or else each test's top 5%.
        """
        n_flips, high = statistics.shape[2], []
        for own in statistics.swapaxes(0, 1) if clusters else ():
            rounded, rank = own.round(7), n_flips - 1 - int(LEVEL * n_flips)
            above = rounded > (threshold or np.partition(rounded, rank)[:, [rank]])
            high.append(sparse.csr_array(np.where(above, own, 0)))
        largest = np.fmax.reduce(statistics, initial=-np.inf)
        families = np.zeros(len(largest), dtype=int) if families is None else families
        return cls(pvalues, floors, statistics[..., 0].copy(), largest, high, families)

    @classmethod
    def alone(cls, pvalues: np.ndarray) -> Self:
        """Tests that share no flips, and so get Bonferroni's correction."""
        return cls.of(pvalues, 0 * pvalues, np.nan * pvalues[..., None], False)

    @classmethod
    def join(cls, parts: Sequence[Self], order: np.ndarray) -> Self:
        """These parts' layers in an `order`, in which -1 is one without tests."""
        *arrays, maxima, high, families = zip(*parts, strict=True)
        largest, stacked = reduce(np.maximum, maxima), []
        for own in zip(*high, strict=True):
            for part in own:  # a layer without flips has a single column
                part.resize(part.shape[0], largest.shape[1])
            blank = sparse.csr_array((1, largest.shape[1]))
            stacked.append(sparse.vstack([*own, blank], "csr")[order])
        pvalues, floors, observed = (arrange(own, order) for own in arrays)
        return cls(pvalues, floors, observed, largest, stacked, families[0])

    def corrected(self, edges: Edges | None = None) -> np.ndarray:
        """The p-values, corrected for any false positive in the whole table.

        Each statistic is compared with the largest that each flip gives in its family
        or, with `edges` between layers, its cluster's mass is. Statistics of other
        cases are not comparable: those of a few are bounded however strong the effect.
        """
        pvalues = self.pvalues.copy()
        observed, by_feature = self._masses(edges) if edges else self[2:4]
        for family, flipped in self._flipped():
            largest, own = np.sort(by_feature[family].max(axis=0)), observed[flipped]
            below = np.searchsorted(
                largest, own - 1e-7 * (1 + abs(own))
            )  # a tie reaches
            pvalues[flipped] = (len(largest) - below) / len(largest)
        return np.clip(pvalues * self._factors(), 0 if edges else self.pvalues, 1)

    def _flipped(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The features of each family, and its tests that have flips."""
        for family in self.families == np.unique(self.families)[:, None]:
            yield family, family & ~np.isnan(self.observed)

    def _factors(self) -> np.ndarray:
        """Bonferroni's factors, which share the level among families and other tests.

        A test that no data could make significant takes no share (Tarone 1990).
        """
        counted = (self.floors < LEVEL) & ~np.isnan(self.pvalues)
        sizes = np.ones(counted.shape)
        for _, flipped in self._flipped():
            sizes[flipped] = max(1, counted[flipped].sum())
        return max(1, counted.sum()) / sizes

    def verdicts(self, corrected: np.ndarray) -> np.ndarray:
        """1 for a significant test and else 0, or NaN if no data could have given 1."""
        possible = self.floors * self._factors() < LEVEL
        return np.where(possible & ~np.isnan(corrected), corrected < LEVEL, np.nan)

    def _masses(self, edges: Edges) -> tuple[np.ndarray, np.ndarray]:
        """The mass of each entry's observed cluster, and the largest of each flip."""
        observed, largest = np.zeros_like(self.observed), np.zeros_like(self.largest)
        for f, high in enumerate(self.high):
            by_flip = high.T.tocsr()
            for flips in blocks(*by_flip.shape):
                statistics = by_flip[flips].toarray()
                masses = cluster_masses(statistics, statistics != 0, edges)
                largest[f, flips] = masses.max(axis=1)
                if flips.start == 0:
                    observed[:, f] = masses[0]
        return observed, largest


def arrange(parts: Sequence[np.ndarray], order: np.ndarray) -> np.ndarray:
    """The rows of these arrays in an `order`, in which -1 is a row of NaN."""
    return np.concatenate([*parts, np.full((1, *parts[0].shape[1:]), np.nan)])[order]


def across_subjects(
    values: np.ndarray, n_flips: int, rng: np.random.Generator, clusters: bool
) -> Tests:
    """Test for positive means of `values`, (n_subjects, n_layers, n_features).

    The statistic is Student's t, and each flip turns the signs of whole subjects.
    """
    n_subjects, n_layers, n_features = values.shape
    if 2**n_subjects <= n_flips:
        bits = np.arange(2**n_subjects)[:, None] >> np.arange(n_subjects) & 1
    else:
        bits = rng.integers(2, size=(1 + n_flips, n_subjects))
        bits[0] = 0  # what was observed counts as a flip
    # No flip changes Σ x², so t is a function of Σ x / |x|.
    norms = np.linalg.norm(values, axis=0)
    scaled = np.moveaxis(values / np.where(norms > 0, norms, np.inf), 0, -1)
    threshold, parts = stats.t.isf(LEVEL, n_subjects - 1), []
    for layers in blocks(n_layers, n_features * len(bits)):
        sums = scaled[layers] @ (1.0 - 2 * bits.T)
        pvalues = (sums >= sums[..., :1] - 1e-12).mean(axis=-1) + 0 * sums[..., 0]
        t = sums * np.sqrt((n_subjects - 1) / np.maximum(n_subjects - sums**2, 1e-12))
        parts.append(
            Tests.of(pvalues, 0 * pvalues + 1 / len(bits), t, clusters, threshold)
        )
    return Tests.join(parts, np.arange(n_layers))
