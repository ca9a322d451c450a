"""Whether a feature matters more in one set of responses than in another."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._checks import check_fraction, warnings_once
from .._engine.evaluator import Evaluator
from .._engine.folds import CV, RandomState
from .._engine.layers import naming
from .._engine.plan import Plan
from .._engine.questions import Asked, FeatureGroups, ItemsLike
from .._engine.result import Result, long_table, verdict_columns
from .._inputs.layers import Layers, LayersLike, name_layers
from .._inputs.subjects import Axes, check_sides, two_axes
from .._stats.corrections import Tests
from .._stats.intervals import Errors, contrasts
from ..exceptions import InputError


def contrast_profile(
    features: ArrayLike,
    a: LayersLike,
    b: LayersLike,
    *,
    confidence: float = 0.95,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    axis: Axes = 1,
    labels: ArrayLike | None = None,
    conditional: bool = True,
    feature_groups: FeatureGroups = None,
    items: ItemsLike = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Test whether each feature is more important in `a` than in `b`, layer by layer.

    Both sides get the importances of :func:`layer_profile`, on the same folds. The
    jackknife then leaves each stimulus, or each group, out of both at once, so what
    they have in common does not widen the interval. An importance is a share of its own
    side's variance: the units of the responses do not matter, but their noise does.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    a, b : array-like of shape (n_stimuli, [n_layers,] n_units), or mapping
        Responses to the same stimuli in the same order, or distances, as in
        :func:`layer_profile`. Layers are matched by their labels. A side with a single
        layer is compared with each layer of the other. Labels of stimuli that disagree
        are refused.
    confidence : float, default=0.95
        The level of the intervals, which are not corrected for their number.
    estimator, cv, groups
        As in :func:`layer_profile`.
    axis : int or pair of int, default=1
        The axis of the layers in an array, for both sides or for each.
    labels : array-like of shape (n_layers,), default=None
        The names of the layers, in the order of `a` unless only `b` has several.
    conditional, feature_groups, n_jobs, random_state, verbose
        As in :func:`layer_profile`.
    items : array-like of shape (n_stimuli,) or dict, default=None
        They enter the importances as in :func:`layer_profile`. The test is still about
        new stimuli that are made of these items.

    Returns
    -------
    contrast : DataFrame of shape (n_layers * n_features, 11)
        ``layer``; ``feature``; ``importance_a``; ``importance_b``; their
        ``difference``, a minus b, with ``ci_low`` and ``ci_high``; a two-sided
        ``pvalue``; ``pvalue_fdr`` and ``pvalue_fwer``, adjusted over the whole table;
        and ``significant``, which reads the last. A constant layer gives NaN, with a
        warning. ``attrs["confidence"]`` holds the level.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import contrast_profile
    >>> rng = np.random.default_rng(0)
    >>> X = rng.integers(2, size=(200, 2))
    >>> a = X * [3, 0] + rng.normal(size=(200, 2))
    >>> b = X * [1, 0] + rng.normal(size=(200, 2))
    >>> contrast = contrast_profile(X, a, b, random_state=0)
    >>> contrast.query("significant")["feature"].tolist()
    ['x0']
    """
    check_fraction("confidence", confidence)
    sides = [Layers(*given) for given in zip((a, b), two_axes(axis), strict=True)]
    matched = _match(sides[0], sides[1], labels)
    check_sides(*(side[next(iter(side))] for side in sides))
    asked = Asked(items, conditional, feature_groups)
    plan = Plan(estimator, features, groups, cv, random_state, sides[0], asked)
    evaluator = Evaluator(plan, errors=True)
    found = []
    with warnings_once():
        for name, side in zip("ab", sides, strict=True):
            single = len(side) == 1
            layer = "layer" if single else f"{name}'s layer"
            with naming(f"In {name}: " * single):
                found.append(
                    evaluator.layers(side, n_jobs, verbose * (not single), layer)
                )
    if (names := found[0].names) != found[1].names:
        raise InputError(
            f"The estimator keeps the features {names} for a, but {found[1].names} for "
            "b. A contrast needs the same features on both sides."
        )
    first, second = (_by_label(*own) for own in zip(found, sides, strict=True))
    rows = []
    for i, j in matched.values():
        both, moves, offsets, sizes = map(
            np.array, zip(first[i], second[j], strict=True)
        )
        errors = Errors._make([moves, offsets, sizes])
        rows.append([*both, *contrasts(both, errors, confidence)])
    of_a, of_b, low, high, pvalues = np.swapaxes(rows, 0, 1)
    columns = {
        "importance_a": of_a,
        "importance_b": of_b,
        "difference": of_a - of_b,
        "ci_low": low,
        "ci_high": high,
        **verdict_columns(Tests.alone(pvalues), None),
    }
    table = long_table({"layer": list(matched), "feature": names}, columns)
    table.attrs |= {"confidence": confidence, "choices": found[0].choices}
    return table


def _match(
    a: Layers, b: Layers, labels: ArrayLike | None
) -> dict[Hashable, tuple[Hashable, Hashable]]:
    """The layer of a and the layer of b that stand under each label of the table."""
    pairs: dict[Hashable, tuple[Hashable, Hashable]]
    if len(a) == 1 and (len(b) > 1 or not a.stacked):
        pairs = {j: (i, j) for i in a for j in b}
    elif len(b) == 1:
        pairs = {i: (i, j) for i in a for j in b}
    elif alone := [k for k in (*a, *b) if (k in a) != (k in b)]:
        raise InputError(
            f"a has {len(a)} layers and b has {len(b)}, and only "
            f"{'a' if alone[0] in a else 'b'} has layer {alone[0]!r}. Give both as "
            "mappings with the same keys, or a single y on one side."
        )
    else:
        pairs = {k: (k, k) for k in a}
    return dict(zip(name_layers(pairs, labels), pairs.values(), strict=True))


def _by_label(result: Result, layers: Layers) -> dict[Hashable, tuple]:
    """Each layer's importances, and then the fields of its `Errors`."""
    values = result.importance, *(result.values[k] for k in Errors._fields)
    return dict(zip(layers, zip(*values, strict=True), strict=True))
