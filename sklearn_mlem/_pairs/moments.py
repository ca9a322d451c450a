"""The three sums over pairs from which fits and scores follow."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# A variance this far below its mean square is rounding error.
NEGLIGIBLE = 1e-12


def term_covariance(gram: np.ndarray) -> np.ndarray:
    """Cov(z) over the pairs, with exact zeros for the terms that are constant."""
    second = gram / gram[0, 0]
    covariance = second - np.outer(second[0], second[0])
    varies = covariance.diagonal() > NEGLIGIBLE * second.diagonal()
    return covariance * np.outer(varies, varies)


@dataclass(frozen=True)
class Moments:
    """Sums over a set of pairs. Leading axes hold targets that share their terms."""

    gram: np.ndarray  # Σ zzᵀ, of shape (n_terms, n_terms)
    cross: np.ndarray  # Σ zt, of shape (..., n_terms)
    square: np.ndarray | float = np.nan  # Σ t², of shape (...); fitting needs none
    centred: bool = False  # whether stimulus effects, and so any bias, are removed
    around: "Moments | None" = None  # other pairs, whose means replace these pairs' own

    def __sub__(self, other: "Moments") -> "Moments":
        return Moments(
            self.gram - other.gram, self.cross - other.cross, self.square - other.square
        )

    def restrict(self, n_terms: int) -> "Moments":
        """The moments of the first `n_terms` terms."""
        first = slice(n_terms)
        return Moments(self.gram[first, first], self.cross[..., first], self.square)

    @property
    def n_pairs(self) -> float:
        return self.gram[0, 0]

    @property
    def total(self) -> np.ndarray:
        """The sum of squares that R² divides by."""
        return self.n_pairs * self.variance

    @cached_property
    def _shifts(self) -> tuple[np.ndarray, np.ndarray]:
        """How far the means of z and of t lie from those that they are taken around."""
        other = self.around or self
        z = self.gram[0] / self.n_pairs - other.gram[0] / other.n_pairs
        return z, self.cross[..., 0] / self.n_pairs - other.cross[
            ..., 0
        ] / other.n_pairs

    @cached_property
    def covariance(self) -> np.ndarray:
        """Cov(z)."""
        return term_covariance(self.gram) + self._shifts[0][:, None] * self._shifts[0]

    @cached_property
    def cross_covariance(self) -> np.ndarray:
        """Cov(z, t)."""
        mean, (z, t) = self.cross / self.n_pairs, self._shifts
        return mean - mean[..., :1] * self.gram[0] / self.n_pairs + t[..., None] * z

    @cached_property
    def variance(self) -> np.ndarray:
        """Var(t), or NaN where all distances are equal."""
        second, mean = self.square / self.n_pairs, self.cross[..., 0] / self.n_pairs
        variance = second - mean**2 + self._shifts[1] ** 2
        return np.where(variance > NEGLIGIBLE * second, variance, np.nan)

    def r2(self, beta: np.ndarray) -> np.ndarray:
        """R² of the prediction βᵀz."""
        gain = np.vecdot(beta, 2 * self.cross_covariance - beta @ self.covariance)
        if not self.centred:
            bias = (self.cross[..., 0] - beta @ self.gram[0]) / self.n_pairs
            gain = gain - bias**2 + (self._shifts[1] - beta @ self._shifts[0]) ** 2
        return gain / self.variance

    def correlation(self, beta: np.ndarray) -> np.ndarray:
        """Pearson's correlation of βᵀz with t; 0 for a constant prediction."""
        spread = np.vecdot(beta, beta @ self.covariance)
        spread = np.where(spread > 0, spread, np.inf)
        return np.vecdot(beta, self.cross_covariance) / np.sqrt(spread * self.variance)
