"""The drop in R² when a feature's terms are permuted over the held-out pairs."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator, clone

from .._pairs.blocks import check_explicit
from .._pairs.design import Design, digest
from .._pairs.moments import NEGLIGIBLE, Moments, term_covariance
from .._pairs.pairs import Pairs
from .._pairs.targets import usable_pairs

# An imputer is trained on a random sample of the pairs beyond this many.
MAX_IMPUTER_PAIRS = 200_000


def residual_maps(
    gram: np.ndarray, term_sets: Sequence[np.ndarray], conditional: bool
) -> list[np.ndarray]:
    """For each set of terms, the M such that Mz is their residual, up to a constant.

    The residual is that of a regression on all other terms over the pairs of
    `gram`, or, unless `conditional`, the terms themselves.
    """
    identity = np.eye(len(gram))
    if not conditional:
        return [identity[terms] for terms in term_sets]
    covariance = term_covariance(gram)
    varies = covariance.diagonal() > 0
    scale = np.sqrt(np.where(varies, covariance.diagonal(), 1))
    correlation = covariance / np.outer(scale, scale) + np.diag(~varies)
    values, vectors = np.linalg.eigh(correlation)
    precision = (vectors / values) @ vectors.T if values[0] > 1e-6 else None

    maps = []
    for terms in term_sets:
        if precision is not None:  # one inverse holds every regression
            residual = np.linalg.solve(precision[terms][:, terms], precision[terms])
        else:
            others = np.delete(np.arange(len(gram)), terms)
            inverse = np.linalg.pinv(correlation[others][:, others], 1e-10, True)
            residual = identity[terms]
            residual[:, others] = -correlation[terms][:, others] @ inverse
        maps.append(scale[terms, None] * residual / scale)
    return maps


def shared_maps(
    design: Design, gram: np.ndarray, term_sets: Sequence[np.ndarray], conditional: bool
) -> list[np.ndarray]:
    """The `residual_maps`, computed once for all the layers that share a design."""
    key = "residuals", digest(gram), conditional, *map(digest, term_sets)
    return design.remember(key, lambda: residual_maps(gram, term_sets, conditional))


def exact_importances(
    test: Moments,
    beta: np.ndarray,
    term_sets: Sequence[np.ndarray],
    maps: Sequence[np.ndarray],
) -> np.ndarray:
    """The mean over all permutations, of shape (n_sets, ...).

    With u the weighted residual of the terms and r the model's residual, the
    squared error rises by 2 Var(u) + 2 Cov(u, r).
    """
    u = np.array([beta[..., s] @ m for s, m in zip(term_sets, maps, strict=True)])
    moved = u @ test.covariance
    rise = np.vecdot(u, moved - beta @ test.covariance + test.cross_covariance)
    # What the other terms determine leaves a residual of mere rounding error.
    free = np.vecdot(u, moved) > NEGLIGIBLE * (u**2 @ test.covariance.diagonal())
    return 2 * np.where(free, rise, 0) / test.variance


def training_terms(
    design: Design, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The terms of the pairs within `rows`, or of a sample, to train an imputer."""
    if len(rows) * (len(rows) - 1) // 2 <= MAX_IMPUTER_PAIRS:
        a, b = np.triu_indices(len(rows), 1)
    else:
        a = rng.integers(len(rows), size=MAX_IMPUTER_PAIRS)
        b = (a + rng.integers(1, len(rows), size=MAX_IMPUTER_PAIRS)) % len(rows)
    z = design.z(rows[a], rows[b])
    return z[:, z[0] > 0]


def check_explicit_importances(n_stimuli: int, n_terms: int) -> None:
    """Refuse a test fold whose pairs are too many to list."""
    remedy = "Leave n_permutations and imputer at None, or use more folds."
    check_explicit(n_stimuli, 2 * n_terms + 8, remedy)


def explicit_pairs(pairs: Pairs, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The terms and the target of the usable pairs within `rows`."""
    check_explicit_importances(len(rows), pairs.design.n_terms)
    pieces = usable_pairs(pairs.distances, rows, pairs.design.mask)
    i, j, distances = map(np.concatenate, zip(*pieces, strict=True))
    order = np.lexsort((j, i))  # so that a seed's draws do not depend on the tiles
    i, j = i[order], j[order]
    return pairs.design.z(i, j), pairs.t(distances[order], i, j)


def imputed_residual(
    imputer: BaseEstimator, train: np.ndarray, test: np.ndarray, terms: np.ndarray
) -> np.ndarray:
    """The held-out residual of the `terms`, each regressed on the other terms."""
    others = np.delete(np.arange(len(train)), [0, *terms])
    if not others.size:
        return test[terms]
    models = [clone(imputer).fit(train[others].T, train[k]) for k in terms]
    return test[terms] - [model.predict(test[others].T) for model in models]


def permuted_rise(
    u: np.ndarray, r: np.ndarray, n_permutations: int | None, rng: np.random.Generator
) -> float:
    """The mean rise in squared error when u is permuted, on explicit pairs."""
    if n_permutations is None:
        return 2 * np.mean((u - u.mean()) * (u + r))
    errors = [np.mean((r + u - rng.permutation(u)) ** 2) for _ in range(n_permutations)]
    return np.mean(errors) - np.mean(r**2)
