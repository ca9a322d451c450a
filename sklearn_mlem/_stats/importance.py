"""The drop in R² when a feature's terms are permuted over the held-out pairs."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

from .._pairs.blocks import check_explicit
from .._pairs.design import (
    Categorical,
    Design,
    Feature,
    Lookup,
    Predicted,
    digest,
    sum_by,
)
from .._pairs.moments import NEGLIGIBLE, Moments, term_covariance
from .._pairs.pairs import Pairs
from .._pairs.targets import usable_pairs
from .flip_design import FEW_LEVELS, Regressors, make_regressors

# An imputer is trained on a random sample of the pairs beyond this many.
MAX_IMPUTER_PAIRS = 200_000
# A prediction with a smaller R² changes an importance by about the square of that.
MIN_PREDICTED = 0.005
# Among more features than this, one that is near chance is not worth its term either.
MANY_FEATURES = 30


class TermSet(NamedTuple):
    """The terms whose importance is measured, and those that they are regressed on."""

    own: np.ndarray
    given: np.ndarray  # never the constant


class Predictions:
    """What the other features predict of one, over stimuli: its conditional model.

    An MLEM has one term for each feature, so another that tracks one of its levels, or
    a curve of it, would be credited with that. The distance between predictions is the
    term that says so. It does not depend on y.
    """

    def __init__(self, features: Mapping[int, Feature]) -> None:
        self._features = features
        self._regressors: dict[bytes, tuple[Regressors, np.ndarray]] = {}

    def __call__(
        self, members: Sequence[int], left_out: Sequence[int]
    ) -> list[Predicted]:
        """The prediction of each of the `members` that has one."""
        features = (self._features[f] for f in members if f in self._features)
        found = (self._predict(feature, left_out) for feature in features)
        return [prediction for prediction in found if prediction is not None]

    def _columns(self, rows: np.ndarray) -> tuple[Regressors, np.ndarray]:
        if (key := digest(rows)) not in self._regressors:
            # A feature of many levels would learn any other by heart.
            few = {f: own for f, own in self._features.items() if _is_few(own, rows)}
            rng = np.random.default_rng(0)  # for sketches, of which there are none
            columns = make_regressors(few, rows, set(), len(rows) - 1, rng)
            columns = columns._replace(matrix=np.ascontiguousarray(columns.matrix))
            self._regressors[key] = columns, columns.matrix.T @ columns.matrix
        return self._regressors[key]

    def _predict(self, feature: Feature, left_out: Sequence[int]) -> Predicted | None:
        rows = np.flatnonzero(feature.present)
        columns, gram = self._columns(rows)
        used = ~np.isin(columns.owners, left_out)
        squares, axes = np.linalg.eigh(gram[np.ix_(used, used)])
        whiten = axes[:, squares > 1e-10] / np.sqrt(squares[squares > 1e-10])
        # A single regressor has a term already, though not on these pairs alone if the
        # feature is missing anywhere. Too many predict the feature by chance.
        if not int(feature.present.all()) < (rank := whiten.shape[1]) <= len(rows) / 3:
            return None
        whiten = np.eye(len(used))[:, used] @ whiten
        explained, total = _explained(feature, rows, columns.matrix)
        squares, axes = np.linalg.eigh(whiten.T @ explained @ whiten)
        chance = 2 * rank / len(rows) * (len(self._features) > MANY_FEATURES)
        least = max(MIN_PREDICTED, chance)
        if not least * total < squares.sum() < (1 - 1e-9) * total:
            return None
        kept = np.flatnonzero(squares > 1e-12 * squares[-1])[-FEW_LEVELS:]
        values = np.zeros((len(feature.present), len(kept)))
        weights = whiten @ axes[:, kept] * np.sqrt(squares[kept] / total)
        values[rows] = columns.matrix @ weights
        return Predicted(values * np.sqrt(len(rows)), feature.present)


def _is_few(feature: Feature, rows: np.ndarray) -> bool:
    if not isinstance(feature, Categorical):
        return True
    counts = np.bincount(feature.codes[rows] + 1)[1:]
    return bool(np.count_nonzero(counts) <= FEW_LEVELS)


def _explained(
    feature: Feature, rows: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, float]:
    """Qᵀxxᵀ Q for centred columns Q, the `basis`, and the sum of squares of x.

    The columns x are the feature's one-hot levels, its values, or any points that have
    the distances of its table.
    """
    if not isinstance(feature, Categorical):
        x = feature.values[rows].reshape(len(rows), -1)
        x = x - x.mean(axis=0)
        return (cross := x.T @ basis).T @ cross, (x**2).sum()
    cross = sum_by(feature.codes[rows], basis, feature.n_levels)
    counts = np.bincount(feature.codes[rows], minlength=feature.n_levels)
    if not isinstance(feature, Lookup):
        return cross.T @ cross, len(rows) - (counts**2.0).sum() / len(rows)
    squares = feature.squares()  # once centred, they are -2 xxᵀ
    return cross.T @ squares @ cross / -2, counts @ squares @ counts / (2 * len(rows))


def residual_maps(gram: np.ndarray, term_sets: Sequence[TermSet]) -> list[np.ndarray]:
    """For each set of terms, the M such that Mz is their residual, up to a constant.

    The residual is that of a regression over the pairs of `gram`.
    """
    covariance = term_covariance(gram)
    varies = covariance.diagonal() > 0
    scale = np.sqrt(np.where(varies, covariance.diagonal(), 1))
    correlation = covariance / np.outer(scale, scale) + np.diag(~varies)

    @cache
    def precision(*terms: int) -> np.ndarray | None:
        """One inverse holds the regression of each of these terms on the others."""
        values, vectors = np.linalg.eigh(correlation[np.ix_(terms, terms)])
        return (vectors / values) @ vectors.T if values[0] > 1e-6 else None

    maps = []
    for own, given in term_sets:
        residual, terms = np.eye(len(gram))[own], np.union1d(own, given)
        if given.size and (inverse := precision(*terms)) is not None:
            rows = inverse[where := np.searchsorted(terms, own)]
            residual[:, terms] = np.linalg.solve(rows[:, where], rows)
        elif given.size:
            inverse = np.linalg.pinv(correlation[given][:, given], 1e-10, True)
            residual[:, given] = -correlation[own][:, given] @ inverse
        maps.append(scale[own, None] * residual / scale)
    return maps


def shared_maps(
    design: Design, gram: np.ndarray, term_sets: Sequence[TermSet]
) -> list[np.ndarray]:
    """The `residual_maps`, computed once for all the layers that share a design."""
    key = "residuals", digest(gram), *(part.tobytes() for s in term_sets for part in s)
    return design.remember(key, lambda: residual_maps(gram, term_sets))


def exact_importances(
    test: Moments,
    beta: np.ndarray,
    term_sets: Sequence[TermSet],
    maps: Sequence[np.ndarray],
) -> np.ndarray:
    """The mean over all permutations, of shape (n_sets, ...).

    With u the weighted residual of the terms and r the model's residual, the
    squared error rises by 2 Var(u) + 2 Cov(u, r).
    """
    u = np.array([beta[..., s.own] @ m for s, m in zip(term_sets, maps, strict=True)])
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
    imputer: BaseEstimator, train: np.ndarray, test: np.ndarray, terms: TermSet
) -> np.ndarray:
    """The held-out residual of the `terms`, regressed on those that they are given."""
    own, given = terms
    if not given.size:
        return test[own] - train[own].mean(axis=1, keepdims=True)
    models = [clone(imputer).fit(train[given].T, train[k]) for k in own]
    return test[own] - [model.predict(test[given].T) for model in models]


def permuted_rise(
    u: np.ndarray, r: np.ndarray, n_permutations: int | None, rng: np.random.Generator
) -> float:
    """The mean rise in squared error when u is permuted, on explicit pairs."""
    if n_permutations is None:
        return 2 * np.mean((u - u.mean()) * (u + r))
    errors = [np.mean((r + u - rng.permutation(u)) ** 2) for _ in range(n_permutations)]
    return np.mean(errors) - np.mean(r**2)
