"""Ridge regression on standardised units, for many targets and penalties at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._pairs.blocks import blocks
from .._pairs.distances import precision_of


class Summary(NamedTuple):
    """What a decoder needs of some stimuli's responses, before it sees any target."""

    n_stimuli: int
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    scatter: np.ndarray  # the products of the centred units


def summarise(y: np.ndarray) -> Summary:
    """The summary of these responses."""
    mean = y.mean(axis=0, dtype=float)
    centred = y - mean
    return Summary(len(y), mean, y.min(axis=0), y.max(axis=0), centred.T @ centred)


def merge(parts: Sequence[Summary]) -> Summary:
    """The summary of disjoint sets together. No subtraction costs it digits."""
    sizes, means, lows, highs, scatters = zip(*parts, strict=True)
    mean = np.average(means, axis=0, weights=sizes)
    apart = (means - mean) * np.sqrt(sizes)[:, None]
    scatter = sum(scatters, apart.T @ apart)
    return Summary(sum(sizes), mean, np.min(lows, 0), np.max(highs, 0), scatter)


class Ridge:
    """One decomposition of the training responses, which serves all that follows.

    Units are divided by `spread`, by default their standard deviation in `train`.
    """

    def __init__(
        self,
        train: np.ndarray,
        alphas: Sequence[float],
        spread: np.ndarray | None = None,
        summary: Summary | None = None,
    ) -> None:
        self._mean = summary.mean if summary else train.mean(axis=0, dtype=float)
        self._train = y = train - self._mean
        if spread is None:
            low, high = summary[2:4] if summary else (train.min(0), train.max(0))
            squares = (
                summary.scatter.diagonal() if summary else np.einsum("iu,iu->u", y, y)
            )
            spread = np.where(high > low, np.sqrt(squares / len(y)), np.inf)
        self.spread, self._wide = spread, y.shape[1] >= len(y)
        if self._wide:
            y /= spread
            gram = y @ y.T
        else:
            gram = (summary.scatter if summary else y.T @ y) / spread / spread[:, None]
        values, vectors = np.linalg.eigh(gram)
        first = np.searchsorted(values, 1e-13 * values[-1], side="right")
        self._values, self._vectors = values[first:], vectors[:, first:]
        if not self._wide:  # from units to the principal axes, each over its length
            self._vectors = self._vectors / np.sqrt(self._values) / spread[:, None]
        self._shrinkage = self._values / (self._values + np.array(alphas)[:, None])
        self._precision = precision_of(train)  # enough to choose a penalty
        self._leaving: tuple[np.ndarray, np.ndarray] | None = None

    def _loadings(self, centred: np.ndarray) -> np.ndarray:
        return self._vectors.T @ (centred if self._wide else self._train.T @ centred)

    def predict(
        self, test: np.ndarray, targets: np.ndarray, which: np.ndarray
    ) -> np.ndarray:
        """Predict each column of `targets` with the penalty that `which` indexes."""
        mean = targets.mean(axis=0)
        shrunk = self._shrinkage[which].T * self._loadings(targets - mean)
        return mean + (test - self._mean) @ self._weights(shrunk)

    def _weights(self, shrunk: np.ndarray) -> np.ndarray:
        if not self._wide:
            return self._vectors @ shrunk
        dual = self._vectors @ (shrunk / self._values[:, None])
        return self._train.T @ dual / self.spread[:, None]

    def _shrunk(self, loadings: np.ndarray) -> np.ndarray:
        """The loadings under every penalty, side by side."""
        shrunk = self._shrinkage.T[:, :, None] * loadings[:, None]
        return shrunk.reshape(len(shrunk), len(self._shrinkage) * loadings.shape[1])

    def held_out_errors(
        self, test: np.ndarray, targets: np.ndarray, truth: np.ndarray
    ) -> np.ndarray:
        """The squared error on other stimuli, of shape (n_alphas, n_targets)."""
        mean, n_alphas = targets.mean(axis=0), len(self._shrinkage)
        test, loadings, errors = test - self._mean, self._loadings(targets - mean), []
        for block in blocks(len(mean), n_alphas * max(test.shape)):
            predicted = test @ self._weights(self._shrunk(loadings[:, block]))
            residuals = predicted.reshape(len(test), n_alphas, -1)
            residuals -= (truth[:, block] - mean[block])[:, None]
            errors.append(np.einsum("iat,iat->at", residuals, residuals))
        return np.hstack(errors)

    def leave_one_out_errors(self, targets: np.ndarray) -> np.ndarray:
        """The squared error of leaving out each stimulus, in the same shape."""
        if self._leaving is None:
            axes = self._vectors
            if not self._wide:
                axes = np.matmul(self._train, axes, dtype=self._precision)
            leverage = [
                np.square(axes[block], dtype=float) @ self._shrinkage.T
                for block in blocks(len(axes), 16 * axes.shape[1] + 1)
            ]
            self._leaving = axes, (1 - 1 / len(axes) - np.vstack(leverage)) ** -2
        (axes, weights), n_alphas = self._leaving, len(self._shrinkage)
        targets = targets - targets.mean(axis=0)
        loadings, errors = self._loadings(targets), []
        for block in blocks(targets.shape[1], n_alphas * len(axes) // 2):
            fitted = axes @ self._shrunk(loadings[:, block]).astype(axes.dtype)
            residuals = (
                fitted.reshape(len(axes), n_alphas, -1) - targets[:, None, block]
            )
            errors.append(np.einsum("iat,iat,ia->at", residuals, residuals, weights))
        return np.hstack(errors)
