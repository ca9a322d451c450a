"""Penalised least squares on the moments, under the constraint that W is PSD."""

import threading
import warnings

import numpy as np
from scipy.optimize import nnls
from sklearn.exceptions import ConvergenceWarning

from ..exceptions import InputError
from .blocks import blocks
from .moments import Moments

AUTO_PENALTY = 1e-6
_CVXPY_LOCK = threading.Lock()  # cvxpy builds problems through global state
# Past this many terms, or below this many targets, one call for each is as fast.
MAX_TERMS = 24
MIN_TARGETS = 32
MAX_CONDITION = 1e3  # of the matrix; the normal equations square it
MAX_EXCHANGES = 12


def metric_matrix(beta: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """W, from the coefficients of the terms. A product's coefficient is 2 W_fg."""
    matrix = np.zeros((terms.max() + 1,) * 2)
    matrix[*terms.T] = beta[1:]
    return (matrix + matrix.T) / 2


def solve(
    moments: Moments,
    terms: np.ndarray,
    alpha: float | str,
    fit_intercept: bool = True,
    spans: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Minimise Σ (t - βᵀz)² + alpha |W|², and return β, the intercept first.

    The penalty is on the weights of the terms divided by their `spans`. If `alpha` is
    "auto", it is a millionth of each term's own sum of squares, which only breaks ties.
    """
    if fit_intercept:
        second, cross = moments.covariance, moments.cross_covariance
    else:
        second, cross = moments.gram / moments.n_pairs, moments.cross / moments.n_pairs
    is_square = terms[:, 0] == terms[:, 1]
    if isinstance(alpha, str):
        penalty = AUTO_PENALTY * second.diagonal()
    else:
        penalty = np.append(0, np.where(is_square, 1, 0.5)) * spans**2
        penalty *= alpha / moments.n_pairs
    hessian = second + np.diag(penalty)

    # A feature that does not vary has no weight, alone or in a product.
    varies = second.diagonal()[1:][is_square] > 0
    active = 1 + np.flatnonzero(varies[terms].all(axis=1))
    beta = np.zeros(cross.shape)
    if active.size:
        problem = hessian[np.ix_(active, active)], cross[..., active]
        if is_square.all():
            beta[..., active] = _non_negative(*problem)
        else:
            renumbered = (np.cumsum(varies) - 1)[terms[active - 1]]
            beta[active] = _semi_definite(*problem, renumbered)
    if fit_intercept:
        mean = moments.cross[..., 0] - beta @ moments.gram[0]
        beta[..., 0] = mean / moments.n_pairs
    return beta


def _least_squares_form(
    hessian: np.ndarray, cross: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, b and u such that β = u x, where x minimises |Ax - b| and |b| is 1.

    The problem is then the same whatever the units of y.
    """
    values, vectors = np.linalg.eigh(hessian / np.outer(scale, scale))
    kept = values > 1e-14 * values[-1]
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    rhs = (cross / scale) @ vectors / roots
    norm = np.linalg.norm(rhs, axis=-1, keepdims=True)
    return (vectors * roots).T, rhs / np.where(norm > 0, norm, 1), norm / scale


def _non_negative(hessian: np.ndarray, cross: np.ndarray) -> np.ndarray:
    root, rhs, unit = _least_squares_form(hessian, cross, np.sqrt(hessian.diagonal()))
    root, rhs = np.ascontiguousarray(root), np.atleast_2d(rhs)
    solutions = pivot(root, rhs)
    for k in np.flatnonzero(np.isnan(solutions[:, 0])):
        solutions[k] = nnls(root, rhs[k], maxiter=30 * len(hessian))[0]
    return unit * solutions.reshape(cross.shape)


def _semi_definite(
    hessian: np.ndarray, cross: np.ndarray, terms: np.ndarray
) -> np.ndarray:
    import cvxpy as cp

    f, g = terms.T
    n_features = terms.max() + 1
    # Scaling rows and columns alike keeps W in the cone.
    scale = (hessian.diagonal()[f == g] ** 0.25)[terms].prod(axis=1)
    root, rhs, unit = _least_squares_form(hessian, cross, scale)
    multiplicity = np.where(f == g, 1, 2)
    with _CVXPY_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        matrix = cp.Variable((n_features, n_features), PSD=True)
        loss = cp.sum_squares((root * multiplicity) @ matrix[f, g] - rhs)
        problem = cp.Problem(cp.Minimize(loss))
        try:
            problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
            status = problem.status
        except cp.SolverError:
            status = "solver_error"
    remedy = "Raise alpha, or remove features that nearly repeat others."
    if status == cp.OPTIMAL_INACCURATE:
        message = f"The weights of interactions=True may be inaccurate. {remedy}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    elif status != cp.OPTIMAL:
        raise InputError(f"interactions=True has no solution ({status}). {remedy}")

    # An interior-point solver ends near the cone's boundary, on either side of it.
    values, vectors = np.linalg.eigh(np.asarray(matrix.value))
    solution = (vectors * np.maximum(values, 0)) @ vectors.T
    weighs = solution.diagonal() > 1e-8
    return unit * multiplicity * (solution * np.outer(weighs, weighs))[f, g]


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
