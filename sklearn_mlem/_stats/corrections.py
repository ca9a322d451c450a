"""Corrections for many tests, and the test across subjects."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

from .._pairs.blocks import blocks

Edges = tuple[np.ndarray, np.ndarray]  # the two ends of each link between layers


def false_discovery(pvalues: ArrayLike) -> np.ndarray:
    """Benjamini and Hochberg's adjustment, over the p-values that are not NaN."""
    adjusted = np.array(pvalues, dtype=float)
    if (known := ~np.isnan(adjusted)).any():
        adjusted[known] = stats.false_discovery_control(adjusted[known])
    return adjusted


def share_reaching(largest: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """The share of the flips whose `largest` statistic reaches each `observed` one."""
    below = np.searchsorted(np.sort(largest), observed - 1e-7 * (1 + abs(observed)))
    return (len(largest) - below) / len(largest)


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


def over_table(
    pvalues: np.ndarray,
    statistics: np.ndarray,
    edges: Edges | None = None,
) -> np.ndarray:
    """Correct p-values of shape (n_layers, n_features) for the whole table.

    `statistics` has a last axis for the flips that they share, the observed one first.
    Each is compared with the largest of each flip or, with `edges` between layers, its
    cluster's mass is. A test without flips is NaN there, and is corrected by
    Bonferroni's rule, with its share of the level.
    """
    n_tests, flipped = (
        np.count_nonzero(~np.isnan(pvalues)),
        ~np.isnan(statistics[..., 0]),
    )
    corrected = n_tests * pvalues
    if flipped.any():
        statistics = np.nan_to_num(statistics, nan=-np.inf)
        if edges is not None:
            # An entry joins a cluster if it would be significant alone.
            reaching = stats.rankdata(-statistics.round(7), "max", axis=-1)
            above = reaching <= 0.05 * statistics.shape[-1]
            for f in range(pvalues.shape[1]):
                masses = cluster_masses(statistics[:, f].T, above[:, f].T, edges)
                statistics[:, f] = masses.T
        shares = share_reaching(statistics.max(axis=(0, 1)), statistics[flipped, 0])
        corrected[flipped] = shares * n_tests / flipped.sum()
    return np.minimum(
        corrected if edges is not None else np.maximum(corrected, pvalues), 1
    )


def sign_flips(
    values: np.ndarray,
    n_permutations: int,
    rng: np.random.Generator,
    edges: Edges | None = None,
) -> np.ndarray:
    """Test for positive means of `values`, (n_subjects, n_layers, n_features).

    The first axis of the result has the p-values alone, by the largest t of each flip
    and, with `edges` between layers, by the largest mass of a cluster.
    """
    n_subjects, *shape = values.shape
    if 2**n_subjects <= n_permutations:
        bits = np.arange(2**n_subjects)[:, None] >> np.arange(n_subjects) & 1
    else:
        bits = rng.integers(2, size=(1 + n_permutations, n_subjects))
        bits[0] = 0  # what was observed counts as a flip
    # No flip changes Σ x², so Σ x / |x| orders the flips as Student's t does.
    values = values.reshape(n_subjects, -1)
    norms = np.linalg.norm(values, axis=0)
    known = ~np.isnan(norms)
    scaled = np.nan_to_num(values / np.where(norms > 0, norms, np.inf)) * known
    observed = scaled.sum(axis=0) - 1e-12
    alone, largest, heaviest = np.zeros(len(norms)), [], []
    for block in blocks(len(bits), len(norms)):
        flipped = (1.0 - 2 * bits[block]) @ scaled
        alone += (flipped >= observed).sum(axis=0)
        largest.append(flipped.max(axis=1, where=known, initial=-np.inf))
        if edges is not None:
            masses = _t_masses(flipped.reshape(-1, *shape), n_subjects, edges)
            heaviest.append(masses.max(axis=(1, 2)))
            if not block.start:
                own = masses[0].ravel()
    below = np.searchsorted(np.sort(np.concatenate(largest)), observed)
    pvalues = [alone / len(bits), (len(bits) - below) / len(bits)]
    if edges is not None:
        pvalues.append(share_reaching(np.concatenate(heaviest), own))
    return np.where(known, pvalues, np.nan).reshape(-1, *shape)


def _t_masses(sums: np.ndarray, n_subjects: int, edges: Edges) -> np.ndarray:
    """The masses of clusters of t with p < 0.05, from each flip's Σ x / |x|."""
    t = sums * np.sqrt((n_subjects - 1) / np.maximum(n_subjects - sums**2, 1e-12))
    above = t > stats.t.isf(0.05, n_subjects - 1)
    masses = [
        cluster_masses(t[..., f], above[..., f], edges) for f in range(t.shape[2])
    ]
    return np.stack(masses, axis=-1)
