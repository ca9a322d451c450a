"""Neural distances, a tile at a time."""

from collections.abc import Callable
from functools import cached_property
from typing import cast

import numpy as np
from sklearn.metrics import pairwise_distances

from ..exceptions import InputError
from .blocks import blocks
from .design import sum_by

Metric = str | Callable[..., float]

# The metrics that are this power of a Euclidean distance, once rows are normalised.
EUCLIDEAN_POWERS: dict[Metric, int] = {
    "euclidean": 1,
    "l2": 1,
    "sqeuclidean": 2,
    "cosine": 2,
    "correlation": 2,
}
# A block is worked through in so many parts, each of which stays in the nearest cache.
CACHED_SHARE = 24
# From this many stimuli, float32 responses are multiplied in float32. The rounding is
# then as small as that of the responses themselves, and averages out over the pairs.
MIN_SINGLE_STIMULI = 2048
LEARNED_METRICS = ("seuclidean", "mahalanobis")


class Distances:
    """A source of distances between stimuli."""

    width = 1  # numbers read per stimulus
    usable: np.ndarray | None = None  # the pairs that have a distance, if not all do
    raw: "Distances | None" = None  # what these were before `between`

    def tile(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """A new array of the distances from stimuli i to stimuli j."""
        raise NotImplementedError

    def between(self, groups: np.ndarray) -> "Distances":
        """The distances once each group's mean response is subtracted, if it can be."""
        return self


class Precomputed(Distances):
    """Distances that are read from a square matrix, where NaN masks a pair."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix
        masked = np.isnan(matrix)
        self.usable = ~masked if masked.any() else None

    def tile(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return self.matrix[np.ix_(i, j)]

    def between(self, groups: np.ndarray) -> Distances:
        if self.usable is not None:
            return self
        # Centring both sides of -t / 2 gives the inner products of centred responses.
        inner = self.matrix * abs(self.matrix) / -2
        inner = GroupCentred(GroupCentred(inner, groups)[:].T, groups)[:]
        t = inner.diagonal() + inner.diagonal()[:, None] - inner - inner.T
        centred = Precomputed(np.sign(t) * np.sqrt(abs(t)))
        centred.raw = self
        return centred


class GroupCentred:
    """Responses whose groups all have the mean of the whole, made when read."""

    def __init__(self, y: np.ndarray, groups: np.ndarray) -> None:
        self._y, self._groups, self.shape, self.dtype = y, groups, y.shape, y.dtype
        sizes = np.bincount(groups)
        sums = np.zeros((len(sizes), y.shape[1]))
        for block in blocks(len(y), y.shape[1]):
            seen, codes = np.unique_inverse(groups[block])
            sums[seen] += sum_by(codes, y[block])
        self._shifts = sums / np.maximum(sizes, 1)[:, None] - sums.sum(axis=0) / len(y)

    def __len__(self) -> int:
        return len(self._y)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        shifts = self._shifts[self._groups[rows]]
        return np.subtract(self._y[rows], shifts, out=shifts)


class AnyMetric(Distances):
    """Distances that `pairwise_distances` computes."""

    def __init__(
        self, y: np.ndarray, metric: Metric, params: dict[str, np.ndarray]
    ) -> None:
        self.y, self.metric, self.params = y, metric, params
        self.width = y.shape[1]

    def tile(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        dtype = bool if self.y.dtype == bool and not callable(self.metric) else float
        a, b = self.y[i].astype(dtype, copy=False), self.y[j].astype(dtype, copy=False)
        tile = pairwise_distances(a, b, metric=self.metric, **self.params)
        tile = np.where(i[:, None] == j, 0.0, tile)
        if not np.isfinite(tile).all():
            row, column = np.argwhere(~np.isfinite(tile))[0]
            raise InputError(
                f"metric={self.metric!r} is undefined between rows {i[row]} and "
                f"{j[column]} of y. Remove one of them, or choose another metric.",
                parameter="metric",
            )
        return tile


class Euclidean(Distances):
    """The distances of `EUCLIDEAN_POWERS`, from inner products in float64."""

    def __init__(self, y: np.ndarray, metric: Metric = "euclidean") -> None:
        self.y, self.metric = y, metric
        self.width = y.shape[1]
        self.power = EUCLIDEAN_POWERS[metric]
        self._normalises = metric in ("cosine", "correlation")
        if self._normalises:
            self._check_directions()

    def between(self, groups: np.ndarray) -> Distances:
        centred = Euclidean(cast(np.ndarray, GroupCentred(self.y, groups)), self.metric)
        centred.raw = self
        return centred

    def _check_directions(self) -> None:
        for block in blocks(len(self.y), self.width):
            y = self.y[block]
            flat = (y == (0 if self.metric == "cosine" else y[:, :1])).all(axis=1)
            if flat.any():
                raise InputError(
                    f"Row {block.start + flat.argmax()} of y is "
                    f"{'all zeros' if self.metric == 'cosine' else 'constant'}, so its "
                    f"{self.metric} distance is undefined. Remove that stimulus, or "
                    "choose another metric.",
                    parameter="metric",
                )

    def _read(self, rows: np.ndarray) -> np.ndarray:
        consecutive = (np.diff(rows) == 1).all()
        y = self.y[rows[0] : rows[-1] + 1] if consecutive else self.y[rows]
        if not self._normalises:
            return y
        y = y.astype(float)
        if self.metric == "correlation":
            y -= y.mean(axis=1, keepdims=True)
        # 1 - cos is half the squared distance of unit vectors.
        y /= np.sqrt(2 * np.vecdot(y, y))[:, None]
        return y

    @cached_property
    def _scaling(self) -> np.ndarray:
        """What `_read` subtracts from each row, and then divides it by."""
        scaling = np.zeros((len(self.y), 2))
        for block in blocks(len(self.y), self.width):
            y = self.y[block].astype(float)
            if self.metric == "correlation":
                scaling[block, 0] = y.mean(axis=1)
            scaling[block, 1] = 2**0.5 * np.linalg.norm(y - scaling[block, :1], axis=1)
        return scaling

    @cached_property
    def precision(self) -> type:
        """The type of `columns`."""
        return np.float64 if self._normalises else precision_of(self.y)

    def columns(self, rows: np.ndarray, units: slice) -> np.ndarray:
        """Some units of the responses as the distances see them, from an `origin`."""
        y: np.ndarray = self.y[rows, units].astype(self.precision, copy=False)
        if self._normalises:
            y -= self._scaling[rows, :1]
            y /= self._scaling[rows, 1:]
        y -= median_of_three(y)
        return y

    def origin(self, rows: np.ndarray) -> np.ndarray:
        """A point among the responses, from which inner products keep their digits."""
        return median_of_three(self._read(rows[[0, len(rows) // 2, -1]]).astype(float))

    def lift(
        self, rows: np.ndarray, origin: np.ndarray, dtype: type = float
    ) -> np.ndarray:
        """The vectors u = (y, 1, |y|²), for which |y_i - y_j|² = dual(u_i) · u_j."""
        lifted: np.ndarray = np.empty((len(rows), self.width + 2), dtype)
        y, origin = lifted[:, :-2], np.append(origin, [0, 0]).astype(dtype)
        for block in blocks(len(rows), CACHED_SHARE * self.width):
            y[block] = self._read(rows[block])
            lifted[block, -2:] = 1
            lifted[block] -= origin  # whole rows, which is faster than y alone
            lifted[block, -1] = np.vecdot(y[block], y[block])
        if self._normalises:  # parallel responses differ by rounding alone
            same = lifted[:, -1] < 1e-28
            y[same] = lifted[same, -1] = 0
        return lifted

    def tile(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        origin = self.origin(i)
        a = self.lift(i, origin)
        b = a if np.array_equal(i, j) else self.lift(j, origin)
        tile = a[:, :-2] @ b[:, :-2].T
        norms = a[:, -1:] + b[:, -1]
        tile *= -2
        tile += norms
        # Identical responses round to tiny values of either sign.
        norms *= 1e-14
        tile[tile < norms] = 0
        return np.sqrt(tile, out=tile) if self.power == 1 else tile


def median_of_three(y: np.ndarray) -> np.ndarray:
    """Each unit's median over the first, the middle and the last row.

    It needs no pass over y, ignores an outlier, and leaves exact zeros where responses
    are identical.
    """
    a, b, c = y[0], y[len(y) // 2], y[-1]
    return np.clip(a, np.minimum(b, c), np.maximum(b, c))


def precision_of(y: np.ndarray) -> type:
    """The type in which products lose no more digits than these responses have."""
    if y.dtype != np.float32 or len(y) < MIN_SINGLE_STIMULI:
        return np.float64
    # In tesla, the products would be too small for float32.
    return np.float32 if 1e-9 < np.ptp(y, axis=0).max() < 1e12 else np.float64


def dual(lifted: np.ndarray) -> np.ndarray:
    """Map each row (y, 1, |y|²), or any sum of such rows, to (-2y, |y|², 1)."""
    result = -2 * lifted
    result[:, -2:] = lifted[:, :-3:-1]
    return result


def learn_metric(
    y: np.ndarray, rows: np.ndarray, metric: Metric
) -> dict[str, np.ndarray]:
    """The parameters that SciPy would otherwise estimate anew from each tile."""
    if metric == "seuclidean":
        variances = np.var(y[rows], axis=0, ddof=1, dtype=float)
        return {"V": np.where(variances > 0, variances, np.inf)}
    if metric == "mahalanobis":
        n_stimuli, n_units = len(rows), y.shape[1]
        if n_stimuli > n_units:
            covariance = np.atleast_2d(np.cov(y[rows], rowvar=False))
            spread = np.sqrt(covariance.diagonal())  # units may be volts and tesla
            scales = np.outer(spread, spread)
            if spread.all() and np.linalg.matrix_rank(covariance / scales) == n_units:
                return {"VI": np.linalg.inv(covariance / scales) / scales}
        raise InputError(
            f"metric='mahalanobis' needs an invertible covariance, which {n_stimuli} "
            f"stimuli do not give for these {n_units} units. Reduce the units first, "
            "for example with response_transformer=PCA(...)."
        )
    return {}


def make_distances(
    y: np.ndarray, metric: Metric, params: dict[str, np.ndarray]
) -> Distances:
    """The fastest source of distances for this metric."""
    if isinstance(metric, str) and metric in EUCLIDEAN_POWERS:
        return Euclidean(y, metric)
    return AnyMetric(y, metric, params)
