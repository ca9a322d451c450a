"""The slow, obvious MLEM, with a row per pair. It shares no code with the package."""

from itertools import combinations

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.spatial.distance import pdist
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.preprocessing import SplineTransformer
from sklearn.utils import Bunch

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
            if kind == "skewed":  # but with no value so far out that it looks stray
                x = np.minimum(np.exp(x), 2 * np.exp(np.sort(x)[-2]))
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
    centred = z - z_mean
    centred *= abs(centred).max(axis=0) > 1e-9 * abs(z_mean)  # constant, up to rounding
    if alpha == "auto":
        alpha = 1e-6 * (centred**2).sum(axis=0)
    stacked = np.vstack([centred, np.sqrt(alpha) * np.eye(z.shape[1])])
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
    Any terms beyond the model's serve only to condition on.
    """
    others = np.delete(np.arange(z.shape[1]), columns)
    explained = np.zeros((len(z), len(columns)))
    if conditional and others.size:
        imputer = LinearRegression().fit(z_train[:, others], z_train[:, columns])
        explained = imputer.predict(z[:, others])
    errors, weights = [], np.pad(model.coef_, (0, z.shape[1] - len(model.coef_)))
    for shift in range(len(z)):
        moved = z.copy()
        moved[:, columns] = explained + np.roll(z[:, columns] - explained, shift, 0)
        errors.append(np.mean((t - model.intercept_ - moved @ weights) ** 2))
    return (np.mean(errors) - errors[0]) / t.var()


def weighed(ratios, targets):
    """Each fold's ratio, on the last axis, times its share of the sums of squares."""
    totals = np.array([len(t) * t.var() for t in targets])
    return np.asarray(ratios) * totals / totals.mean()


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
    i, j = (side[kept] for side in np.triu_indices(n_stimuli, 1))
    identity, values = sparse.eye_array(n_stimuli, format="csr"), values[kept]
    dummies = identity[i] + identity[j]
    weighted = dummies.T if weights is None else dummies.T * weights
    normal = (weighted @ dummies).toarray()
    effects = np.linalg.lstsq(normal, weighted @ values, rcond=1e-10)[0]
    return values - dummies @ effects + np.average(values, 0, weights)


def columns_of(column, vectors=None):
    """A feature as numbers: one-hot levels, its value, or its vector; 0 if missing."""
    if vectors is not None:
        return vectors.reindex(column).fillna(0).to_numpy()
    if column.dtype == float:
        return column.fillna(0).to_numpy()[:, None]
    return pd.get_dummies(column.astype(object), dtype=float).to_numpy()


def count_knots(X, vectors):
    """More for more stimuli, as long as a third of the degrees of freedom are left."""
    n_columns = n_curves = 0
    for name, column in X.items():
        if name in vectors:
            n_columns += vectors[name].shape[1] + column.hasnans
        elif column.dtype == float:
            n_columns, n_curves = n_columns + 1 + column.hasnans, n_curves + 1
        elif column.nunique() <= 20:
            n_columns += column.nunique() - 1 + column.hasnans
    for n_knots, least in ((8, 151), (6, 76), (4, 30)):
        fits = n_columns + n_curves * (n_knots + 1) <= 2 * (len(X) - 1) / 3
        if fits and len(X) >= least:
            return n_knots
    return 0


def curve(column, n_knots):
    """A cubic spline of the normal scores."""
    present = column.notna().to_numpy()
    spline = np.zeros((len(column), n_knots + 2))
    if n_knots:
        scores = stats.norm.ppf((column[present].rank() - 0.5) / present.sum())
        spline[present] = SplineTransformer(n_knots).fit_transform(scores[:, None])
    return spline


def determines(finer, column):
    """Whether `finer` is a category with more levels, which give `column` away."""
    finer, column = finer[column.notna()].astype(object).fillna("?"), column.dropna()
    more = finer.nunique() > (2 if column.dtype == float else column.nunique())
    return more and column.groupby(finer).nunique().max() == 1


def prediction(X, name, others, vectors):
    """P: what the `others` predict of a feature's columns, or None if that is idle."""
    rows = X[name].notna().to_numpy()
    regressors = [np.ones((rows.sum(), 1))]
    for other in others:
        column, table = X[other][rows], vectors.get(other)
        if table is None and column.dtype == float:
            regressors.append(curve(column, count_knots(X[rows], vectors)))
        elif table is None and (column.nunique() > 20 or determines(X[other], X[name])):
            continue
        regressors += [columns_of(column, table), column.isna().to_numpy()[:, None]]
    regressors = np.hstack(regressors)
    regressors /= np.maximum(np.linalg.norm(regressors, axis=0), 1e-300)
    own = columns_of(X[name], vectors.get(name))[rows]
    fitted = regressors @ np.linalg.lstsq(regressors, own, rcond=1e-9)[0]
    r2 = fitted.var(axis=0).sum() / own.var(axis=0).sum()
    n_regressors = np.linalg.matrix_rank(regressors, 1e-9) - 1
    if not 0.005 < r2 < 1 - 1e-9 or n_regressors > rows.sum() / 3:
        return None
    left, sizes, _ = np.linalg.svd(fitted - fitted.mean(axis=0), full_matrices=False)
    whole = np.full((len(X), min(len(sizes), 20)), np.nan)
    whole[rows] = (left * sizes)[:, :20]  # its leading components
    return whole


def predictions(X, columns, vectors=None):
    """The P of each of these columns that has one, from all the other columns."""
    others = X.columns.delete(columns)
    found = (prediction(X, X.columns[f], others, vectors or {}) for f in columns)
    return [p for p in found if p is not None]


def squared_distances(points):
    """In pdist order, and 0 for a pair with a missing point."""
    return np.nan_to_num(pdist(points, "sqeuclidean"))


def with_predictions(z, X, columns, rows, kept=slice(None)):
    """The terms of the `kept` pairs within `rows`, and then those of the columns' P."""
    added = (squared_distances(p[rows])[kept] for p in predictions(X, columns))
    return np.column_stack([z, *added])


def terms(X, vectors):
    """Δ² of each feature. That of a vector has a mean of 1 where it is present."""
    z = differences(X) ** 2
    for name, table in vectors.items():
        squares = pdist(table.reindex(X[name]), "sqeuclidean")
        z[:, X.columns.get_loc(name)] = np.nan_to_num(squares / np.nanmean(squares))
    return z


def is_balanced(X, groups, vectors):
    """Whether the groups explain under 2% of each feature, and of its gaps."""
    for name, column in X.items():
        rows = column.notna().to_numpy()
        for values, labels in (
            (columns_of(column, vectors.get(name))[rows], groups[rows]),
            (1.0 * rows, groups),
        ):
            means = pd.DataFrame(values).groupby(labels).transform("mean")
            if means.var().sum() > 0.02 * pd.DataFrame(values).var().sum() + 1e-20:
                return False
    return True


def analysis(
    X,
    y,
    splits,
    *,
    groups=None,
    items=(),
    sets=None,
    vectors=None,
    conditional=True,
    once=False,
    repeated=False,
    alpha="auto",
    stimulus_effects="auto",
    fit_intercept=True,
):
    """Each fold's part of the score and of the importances, under the default rules.

    `items` lists the labellings that get a term, and `sets` the columns that are
    measured together. `once` and `repeated` say what kind of folds these are.
    """
    vectors, n_stimuli = vectors or {}, len(X)
    sets = sets or [[f] for f in range(X.shape[1])]
    effects = stimulus_effects
    if effects == "auto":
        effects = fit_intercept and n_stimuli >= 20
    y = y.reshape(n_stimuli, -1)
    if groups is not None and is_balanced(X, groups, vectors):
        y = y - pd.DataFrame(y).groupby(groups).transform("mean").to_numpy()
    cases = np.arange(n_stimuli) if groups is None else groups

    fitted = np.column_stack([terms(X, vectors), *(between(own) for own in items)])
    n_fitted, columns, givens = fitted.shape[1], [*fitted.T], []
    for own in sets:
        givens.append([k for k in range(n_fitted) if conditional and k not in own])
        for p in predictions(X, own, vectors) if conditional else ():
            givens[-1].append(len(columns))
            columns.append(squared_distances(p))
    table = np.column_stack([*columns, pdist(y, "sqeuclidean")])
    if effects and once:
        table[between(cases)] = without_effects(table, between(cases))
    i, j = np.triu_indices(n_stimuli, 1)

    def pairs(rows):
        inside = np.isin(i, rows) & np.isin(j, rows)
        own, kept = table[inside], between(cases)[inside]
        own = without_effects(own, kept) if effects and not once else own[kept]
        return own[:, :-1], own[:, -1]

    totals, errors, rises = [], [], []
    for train, test in splits:
        (z_train, t_train), (z, t) = pairs(train), pairs(test)
        scale = np.ones(
            n_fitted
        )  # a number for alpha is about the training set's units
        for f, name in enumerate(X):
            if alpha != "auto" and (X[name].dtype == float or name in vectors):
                own = terms(X.iloc[train], vectors)[:, f]
                whole = fitted[np.isin(i, train) & np.isin(j, train), f]
                scale[f] = own.sum() / whole.sum()
        model = ridge(z_train[:, :n_fitted] * scale, t_train, alpha, fit_intercept)
        weights = model.coef_ * scale
        r = t - model.intercept_ - z[:, :n_fitted] @ weights
        own_effects = effects and not once
        if own_effects:  # whose mean is the held-out stimuli's too
            r -= r.mean()
        around = repeated and not own_effects
        totals.append(((t - (t_train if around else t).mean()) ** 2).sum())
        errors.append(r @ r)
        if around:
            r = r - np.mean(
                t_train - model.intercept_ - z_train[:, :n_fitted] @ weights
            )
        rises.append([])
        for own, given in zip(sets, givens, strict=True):
            known, new = (np.c_[np.ones(len(a)), a[:, given]] for a in (z_train, z))
            slopes = np.linalg.lstsq(known, z_train[:, own], rcond=1e-9)[0]
            u = (z[:, own] - new @ slopes) @ weights[own]
            # A permutation gives each pair each u alike, so the error r + u - u' has
            # this mean square. Around the training means, u' has a mean of 0.
            drawn = 0 if around else u.mean()
            square = np.mean((r + u) ** 2) - 2 * np.mean(r + u) * drawn + np.mean(u**2)
            rises[-1].append(len(r) * square - r @ r)
    scores = (np.array(totals) - errors) / np.mean(totals)
    return Bunch(scores=scores, importances=np.transpose(rises) / np.mean(totals))
