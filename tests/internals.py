"""Ways into the package, for what no public name gives by itself."""

from sklearn_mlem._engine.plan import Plan
from sklearn_mlem._inputs.responses import as_responses
from sklearn_mlem._pairs.effects import centred_pairs
from sklearn_mlem._stats import jackknife


def jackknife_pvalues(X, y, estimator=None, groups=None, sets=None, effects=False):
    """The test that stands in for sign flips, here on any design."""
    pairs = Plan(estimator, X, groups, cv=2).models(as_responses(y)).pairs
    term_sets = pairs.design.term_sets(sets or [[f] for f in range(X.shape[1])])
    return jackknife.pvalues(centred_pairs(pairs) if effects else pairs, term_sets)
