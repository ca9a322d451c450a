"""The slow, obvious MLEM, with a row per pair. It shares no code with the package."""

from itertools import combinations

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.linear_model import LinearRegression, Ridge

KINDS = ("binary", "levels", "many", "continuous", "skewed")

seeds = st.integers(0, 2**16)
kinds = st.lists(st.sampled_from(KINDS), min_size=1, max_size=5)
missing_rates = st.sampled_from([0, 0.2])


def make_data(seed=0, kinds=KINDS, n_stimuli=40, n_units=6, missing=0.0):
    """Features of these kinds, and responses that depend on each."""
    rng = np.random.default_rng(seed)
    columns, y = {}, rng.normal(size=(n_stimuli, n_units))
    for f, kind in enumerate(kinds):
        if kind in ("continuous", "skewed"):
            x = rng.normal(size=n_stimuli)
            x = np.exp(x) if kind == "skewed" else x
            y += np.outer(x / x.std(), rng.normal(size=n_units))
            column = pd.Series(50 + 3 * x)
        else:
            n_levels = {"binary": 2, "levels": 4, "many": n_stimuli // 2}[kind]
            codes = rng.permutation(n_stimuli) % n_levels
            y += rng.normal(size=(n_levels, n_units))[codes]
            column = pd.Series([f"l{code}" for code in codes], dtype=object)
        columns[f"{kind}{f}"] = column.mask(rng.random(n_stimuli) < missing)
    return pd.DataFrame(columns), y


def differences(X, train=None):
    """Δ in pdist order, with continuous features scaled by their range in `train`."""
    train = X if train is None else train
    i, j = np.triu_indices(len(X), 1)
    columns = []
    for name, column in X.items():
        values, present = column.to_numpy(), column.notna().to_numpy()
        if column.dtype == float:
            span = train[name].max() - train[name].min()
            delta = abs(values[i] - values[j]) / (span if span > 0 else 1)
        else:
            delta = values[i] != values[j]
        columns.append(np.where(present[i] & present[j], delta, 0.0))
    return np.column_stack(columns)


def with_products(delta):
    """The squares of Δ, then the products of every two columns."""
    products = [a * b for a, b in combinations(delta.T, 2)]
    return np.column_stack([delta**2, *products])


def targets(distances, target="squared", train=None):
    """t, with whatever it learns taken from the distances in `train`."""
    train = distances if train is None else train
    if target == "rank":
        quantiles = (stats.rankdata(train) - 1) / (len(train) - 1)
        return np.interp(distances, np.sort(train), np.sort(quantiles))
    if target == "minmax":
        return ((distances - train.min()) / np.ptp(train)) ** 2
    return distances**2 if target == "squared" else distances


def ridge(z, t, alpha=1.0, fit_intercept=True):
    """Non-negative ridge. Ridge(positive=True) stops short of 1e-8; NNLS does not."""
    z_mean, t_mean = (z.mean(axis=0), t.mean()) if fit_intercept else (0 * z[0], 0)
    stacked = np.vstack([z - z_mean, np.sqrt(alpha) * np.eye(z.shape[1])])
    exact = LinearRegression(fit_intercept=False, positive=True)
    exact.fit(stacked, np.append(t - t_mean, 0 * z[0]))
    model = Ridge()
    model.coef_, model.intercept_ = exact.coef_, t_mean - z_mean @ exact.coef_
    return model


def between(groups):
    """The mask of the pairs whose stimuli are in different groups."""
    i, j = np.triu_indices(len(groups), 1)
    return groups[i] != groups[j]


def held_out(
    X, y, train, test, groups=None, metric="euclidean", target="squared", alpha=1.0
):
    """The model of one fold, its training terms, and its test terms and targets."""
    seen = slice(None) if groups is None else between(groups[train])
    distances = pdist(y[train], metric)[seen]
    z_train = differences(X.iloc[train])[seen] ** 2
    model = ridge(z_train, targets(distances, target), alpha)
    z = differences(X.iloc[test], X.iloc[train]) ** 2
    t = targets(pdist(y[test], metric), target, distances)
    kept = slice(None) if groups is None else between(groups[test])
    return model, z_train, z[kept], t[kept]


def importance(model, z_train, z, t, columns, conditional=True):
    """The drop in R², averaged over the cyclic shifts of the permuted part.

    They put each value in each place once, so their mean is that of all permutations.
    """
    others = np.delete(np.arange(z.shape[1]), columns)
    explained = np.zeros((len(z), len(columns)))
    if conditional and others.size:
        imputer = LinearRegression().fit(z_train[:, others], z_train[:, columns])
        explained = imputer.predict(z[:, others])
    errors = []
    for shift in range(len(z)):
        moved = z.copy()
        moved[:, columns] = explained + np.roll(z[:, columns] - explained, shift, 0)
        errors.append(np.mean((t - model.intercept_ - moved @ model.coef_) ** 2))
    return (np.mean(errors) - errors[0]) / t.var()


def jackknife(z, t, cases, usable=True):
    """The least-squares coefficients, and their covariance from refitting n times."""
    i, j = np.triu_indices(len(cases), 1)
    z, usable = np.column_stack([np.ones(len(z)), z]), between(cases) & usable

    def fit(kept):
        return np.linalg.lstsq(z[kept], t[kept], rcond=1e-9)[0][1:]

    refits = [fit(usable & (cases[i] != c) & (cases[j] != c)) for c in set(cases)]
    errors = (len(refits) - 1) * np.cov(refits, rowvar=False, bias=True)
    return fit(usable), np.atleast_2d(errors)


def pvalues(z, t, cases, usable=True):
    """The one-sided test of each coefficient."""
    beta, errors = jackknife(z, t, cases, usable)
    return stats.t.sf(beta / np.sqrt(errors.diagonal()), len(set(cases)) - 1)


def without_effects(values, kept, weights=None):
    """The `kept` pairs' values, less a regression on a dummy for each stimulus.

    Their mean stays. `weights` has one for each kept pair.
    """
    n_stimuli = round((1 + np.sqrt(1 + 8 * len(kept))) / 2)
    i, j = np.triu_indices(n_stimuli, 1)
    dummies = (np.eye(n_stimuli)[i] + np.eye(n_stimuli)[j])[kept]
    values = values[kept]
    fit = LinearRegression(tol=1e-12).fit(dummies, values, weights)
    return values - fit.predict(dummies) + np.average(values, 0, weights)
