"""Non-negative least squares for many targets that share their terms."""

import numpy as np

from .blocks import blocks

# Past this many terms, or below this many targets, one call for each is as fast.
MAX_TERMS = 24
MIN_TARGETS = 32
MAX_CONDITION = 1e3  # of the matrix; the normal equations square it
MAX_EXCHANGES = 12


def pivot(matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each row b of `targets`, the x ≥ 0 that minimises |matrix x - b|, or NaN.

    Each step solves for the free terms, then exchanges all that break the conditions of
    optimality (block principal pivoting). That can cycle, and needs a unique solution,
    so the rows that are left NaN are for a surer method.
    """
    n_terms = matrix.shape[1]
    solutions = np.full((len(targets), n_terms), np.nan)
    suited = len(targets) >= MIN_TARGETS and len(matrix) == n_terms <= MAX_TERMS
    if not suited or np.linalg.cond(matrix) > MAX_CONDITION:
        return solutions
    hessian, identity = matrix.T @ matrix, np.eye(n_terms)
    for block in blocks(len(targets), n_terms**2):
        rows, cross = np.arange(block.start, block.stop), targets[block] @ matrix
        free = cross @ np.linalg.inv(hessian) > 0
        for _ in range(MAX_EXCHANGES):
            systems = np.where(free[:, None] & free[..., None], hessian, identity)
            x = np.linalg.solve(systems, (cross * free)[..., None])[..., 0]
            wrong = np.where(free, x < 0, x @ hessian < cross)
            left = wrong.any(axis=1)
            solutions[rows[~left]] = x[~left] + 0.0
            if not left.any():
                break
            rows, cross, free = rows[left], cross[left], (free ^ wrong)[left]
    return solutions
