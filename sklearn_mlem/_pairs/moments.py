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

    @cached_property
    def covariance(self) -> np.ndarray:
        """Cov(z)."""
        return term_covariance(self.gram)

    @cached_property
    def cross_covariance(self) -> np.ndarray:
        """Cov(z, t)."""
        mean = self.cross / self.n_pairs
        return mean - mean[..., :1] * self.gram[0] / self.n_pairs

    @cached_property
    def variance(self) -> np.ndarray:
        """Var(t), or NaN where all distances are equal."""
        second = self.square / self.n_pairs
        variance = second - (self.cross[..., 0] / self.n_pairs) ** 2
        return np.where(variance > NEGLIGIBLE * second, variance, np.nan)

    def r2(self, beta: np.ndarray) -> np.ndarray:
        """R² of the prediction βᵀz."""
        bias = (self.cross[..., 0] - beta @ self.gram[0]) / self.n_pairs
        gain = np.vecdot(beta, 2 * self.cross_covariance - beta @ self.covariance)
        return (gain - bias**2) / self.variance

    def correlation(self, beta: np.ndarray) -> np.ndarray:
        """Pearson's correlation of βᵀz with t; 0 for a constant prediction."""
        spread = np.vecdot(beta, beta @ self.covariance)
        spread = np.where(spread > 0, spread, np.inf)
        return np.vecdot(beta, self.cross_covariance) / np.sqrt(spread * self.variance)
