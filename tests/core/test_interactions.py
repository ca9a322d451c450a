"""The full, positive semi-definite W."""

import cvxpy as cp
import numpy as np
import oracle
import pandas as pd
import pytest
from internals import jackknife_pvalues, paper
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.model_selection import KFold

from sklearn_mlem import ConditionalPermutationImportance, DistanceMatrix, MLEMRegressor

FACTORED, TILED = ["binary", "levels", "levels"], ["binary", "levels", "continuous"]


def quadratic(delta, matrix):
    return np.einsum("pf,fg,pg->p", delta, matrix, delta)


@pytest.mark.parametrize("kinds", [FACTORED, TILED])
def test_matches_cvxpy_on_explicit_pairs(kinds):
    X, y = oracle.make_data(kinds=kinds, missing=0.1)
    delta, t = oracle.differences(X), pdist(y) ** 2
    matrix, intercept = cp.Variable((3, 3), PSD=True), cp.Variable()
    predicted = intercept + cp.sum(cp.multiply(delta @ matrix, delta), axis=1)
    # cvxpy 1.6 gets the sum of squares of a bare PSD variable wrong.
    loss = cp.sum_squares(t - predicted) + 5 * cp.sum_squares(np.eye(3) @ matrix)
    cp.Problem(cp.Minimize(loss / len(t))).solve(solver=cp.CLARABEL)

    model = paper(5, interactions=True).fit(X, y)
    assert_allclose(model.metric_matrix_, matrix.value, atol=1e-3)
    assert np.linalg.eigvalsh(model.metric_matrix_).min() > -1e-12
    residual = t - model.intercept_ - quadratic(delta, model.metric_matrix_)
    assert model.score(X, y) == pytest.approx(1 - np.mean(residual**2) / t.var())


@pytest.mark.parametrize("unit", [1e-13, 1, 1e8])
def test_recovers_a_planted_entry_in_any_units(unit):
    X, _ = oracle.make_data(kinds=TILED, n_stimuli=80)
    planted = np.array([[2, -0.8, 0], [-0.8, 1, 0], [0, 0, 3]])
    t = 1 + quadratic(oracle.differences(X), planted)
    t += np.random.default_rng(0).normal(scale=0.05, size=len(t))
    model = MLEMRegressor(1e-3, interactions=True).fit(X, DistanceMatrix(unit * t**0.5))
    assert_allclose(model.metric_matrix_ / unit**2, planted, atol=0.05)


def test_a_constant_feature_has_no_weight_in_any_term():
    X, y = oracle.make_data(kinds=FACTORED)
    expected = MLEMRegressor(interactions=True).fit(X, y).metric_matrix_
    X.insert(0, "constant", "a")
    matrix = MLEMRegressor(interactions=True).fit(X, y).metric_matrix_
    assert_allclose(matrix, np.pad(expected, (1, 0)), atol=1e-6)


def test_a_failed_solve_is_an_error(monkeypatch):
    solve = cp.Problem.solve
    monkeypatch.setattr(
        cp.Problem, "solve", lambda self, **params: solve(self, max_iter=1, **params)
    )
    with pytest.raises(ValueError, match="no solution"):
        MLEMRegressor(interactions=True).fit(*oracle.make_data(kinds=FACTORED))


@pytest.mark.parametrize("kinds", [FACTORED, TILED])
def test_importance_and_test_cover_every_term_of_a_feature(kinds):
    X, y = oracle.make_data(kinds=kinds, missing=0.1)
    train, test = split = next(KFold(3, shuffle=True, random_state=0).split(X))
    estimator = paper(interactions=True)
    result = ConditionalPermutationImportance(estimator, cv=[split]).fit(X, y)

    model = estimator.fit(X.iloc[train], y[train])
    products = 2 * model.metric_matrix_[np.triu_indices(3, 1)]
    linear = pd.Series({"coef_": np.append(model.coef_, products)})
    linear["intercept_"] = model.intercept_
    z_train = oracle.with_products(oracle.differences(X.iloc[train]))
    z = oracle.with_products(oracle.differences(X.iloc[test], X.iloc[train]))
    z_all = oracle.with_products(oracle.differences(X))
    beta, errors = oracle.jackknife(z_all, pdist(y) ** 2, np.arange(40))
    for f, terms in enumerate([[0, 3, 4], [1, 3, 5], [2, 4, 5]]):
        sides = (z_train, train), (z, test)
        given = (oracle.with_predictions(own, X, [f], rows) for own, rows in sides)
        expected = oracle.importance(linear, *given, pdist(y[test]) ** 2, terms)
        assert result.importances_[f, 0] == pytest.approx(expected, abs=1e-4)
        # The diagonal entry, and the mean contribution to the target.
        directions = np.array([np.eye(6)[f], np.isin(range(6), terms) * z_all.mean(0)])
        spread = np.sqrt(np.diag(directions @ errors @ directions.T))
        expected = min(1, 2 * stats.t.sf(max(directions @ beta / spread), 39))
        assert jackknife_pvalues(X, y, estimator)[f] == pytest.approx(
            expected, rel=1e-6
        )


@pytest.mark.parametrize("code", [np.logical_and, np.logical_xor])
def test_features_that_act_only_together_are_found(code):
    rng = np.random.default_rng(0)
    X = rng.random((240, 3)) < 0.5
    y = code(X[:, :1], X[:, 1:2]) + rng.normal(size=(240, 20))
    analysis = ConditionalPermutationImportance(MLEMRegressor(interactions=True))
    assert (analysis.fit(X, y).pvalues_ < 0.01).tolist() == [True, True, False]
