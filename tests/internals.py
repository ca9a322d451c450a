"""The paper's model, and ways to what no public name gives by itself."""

import numpy as np

from sklearn_mlem import MLEMRegressor
from sklearn_mlem._engine.plan import Plan
from sklearn_mlem._inputs.responses import as_responses
from sklearn_mlem._pairs.effects import centred_pairs
from sklearn_mlem._stats import jackknife
from sklearn_mlem._stats.importance import TermSet


def paper(alpha=1, *, stimulus_effects=False, **params):
    """The paper's model, which is that of `oracle.ridge` and `oracle.held_out`."""
    return MLEMRegressor(alpha, stimulus_effects=stimulus_effects, **params)


def jackknife_pvalues(X, y, estimator=None, groups=None, sets=None, effects=False):
    """The test that stands in for sign flips, here on any design."""
    pairs = Plan(estimator, X, groups, cv=2).models(as_responses(y)).pairs
    owns = pairs.design.term_sets(sets or [[f] for f in range(X.shape[1])])
    every = np.arange(1, pairs.design.n_terms)
    term_sets = [TermSet(own, np.setdiff1d(every, own)) for own in owns]
    return jackknife.pvalues(centred_pairs(pairs) if effects else pairs, term_sets)


def default_splits(X, groups=None, cv=None, random_state=0):
    """The folds that an analysis with this seed draws."""
    return Plan(None, X, groups, cv, random_state).splits
