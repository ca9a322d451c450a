"""Several subjects who saw the same stimuli."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import is_valid_y

from .._checks import check_count, warn
from .._distance_matrix import DistanceMatrix
from .._encoding import ResponseEncoder, check_usable, warn_about_responses
from .._evaluation import Evaluation, over_folds
from .._folds import RandomState, encode_groups
from .._pairs.blocks import tiles
from .._pairs.inference import false_discovery, sign_flips
from .._pairs.moments import term_covariance
from .._problem import check_varies
from .._regressor import BaseMLEM
from .._validation import as_numpy, check_order
from .._wrappers import final_mlem
from ..exceptions import InputError
from ._layers import map_layers, split_layers, stack_layers


def group_profile(
    features: ArrayLike,
    subjects: Any,
    *,
    estimator: Any = None,
    cv: Any = None,
    groups: ArrayLike | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    feature_groups: Mapping[str, Sequence[str | int]] | None = None,
    n_permutations: int = 10_000,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Test across subjects whether each feature matters, at each time or region.

    Each subject gets models of their own. Their held-out conditional importances are
    tested against zero, one-sided, by flipping the signs of whole subjects. The
    result generalises to new subjects who see these stimuli, not to new stimuli.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features, which all subjects share.
    subjects : list or mapping of length n_subjects
        For each subject, what :func:`layer_profile` takes as ``responses``: an array
        of shape (n_stimuli, n_layers, n_units), or a mapping or list that holds each
        layer. The number of units may differ between subjects.
    estimator, cv, groups, axis, labels, feature_groups
        As in :func:`layer_profile`.
    n_permutations : int, default=10_000
        The number of sign flips to draw. All ``2 ** n_subjects`` are used if they are
        no more, so no p-value is below 0.05 with under five subjects.
    n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    profile : DataFrame of shape (n_layers * n_features, 8)
        ``layer``; ``feature``; the mean ``importance`` and its ``std`` over subjects;
        ``pvalue``; ``pvalue_fwer``, corrected over the whole table by the largest t
        statistic of each flip; ``pvalue_fdr``; and the mean held-out R², ``score``.
        A layer that is constant in any subject gives NaN, with a warning.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import group_profile
    >>> from sklearn_mlem.datasets import make_mlem
    >>> data = make_mlem(n_features=2, n_units=80, weights=[40, 0], random_state=0)
    >>> subjects = np.split(data.responses, 8, axis=1)
    >>> profile = group_profile(data.features, subjects, random_state=0)
    >>> (profile["pvalue_fwer"] < 0.05).tolist()
    [True, False]
    """
    check_count("n_permutations", n_permutations)
    layers = _by_layer(subjects, axis, labels)
    evaluation = Evaluation(
        estimator,
        features,
        groups,
        cv=cv,
        feature_groups=feature_groups,
        random_state=random_state,
    )
    function = partial(_importances, evaluation)
    results = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    found = {label: result for label, result in results.items() if result is not None}
    for message in dict.fromkeys(
        m for *_, messages in found.values() for m in messages
    ):
        warn(message)

    values = np.hstack([importances for _, importances, _ in found.values()])
    rng = np.random.default_rng(evaluation.seed)
    pvalues, corrected = sign_flips(values, n_permutations, rng)
    tests = {
        "pvalue": pvalues,
        "pvalue_fwer": corrected,
        "pvalue_fdr": false_discovery(pvalues),
    }
    tables = {label: result[0] if result else None for label, result in results.items()}
    profile = stack_layers(tables, ["feature"])
    tested = profile.index[[label in found for label in profile["layer"]]]
    profile = profile.join(pd.DataFrame(tests, index=tested))
    return profile.assign(score=profile.pop("score"))


def noise_ceiling(
    subjects: Any,
    *,
    estimator: Any = None,
    groups: ArrayLike | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Bound the mean ``score`` that the true model of these subjects would reach.

    The lower bound predicts each subject's targets from the mean of the other
    subjects' standardised targets. The upper bound is the most that any one pattern
    of targets can explain, with a scale and an offset for each subject. Both assume
    that subjects share their geometry: weights that differ between subjects can score
    above them. Only the pairs that every subject has are used.

    The bounds are over all pairs. A held-out score is lower, even for the true model,
    because each test fold has a mean distance of its own. With few stimuli in a fold,
    compare the bounds with ``MLEMRegressor().fit(X, y).score(X, y)``.

    Parameters
    ----------
    subjects : list or mapping of length n_subjects
        As in :func:`group_profile`.
    estimator : estimator, default=None
        The model whose ``metric``, ``target`` and ``response_transformer`` to use.
    groups : array-like of shape (n_stimuli,), default=None
        Pairs inside a group are left out, as they are from the scores.
    axis, labels, n_jobs, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    ceiling : DataFrame of shape (n_layers, 3)
        ``layer``, and the ``lower`` and ``upper`` bound on R².

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import noise_ceiling
    >>> responses = np.random.default_rng(0).normal(size=(20, 5))
    >>> noise_ceiling([responses, 2 * responses]).round(3)
       layer  lower  upper
    0      0    1.0    1.0
    """
    layers = _by_layer(subjects, axis, labels)
    function = partial(_ceiling, final_mlem(estimator), groups)
    return stack_layers(
        map_layers(function, layers, n_jobs=n_jobs, verbose=verbose), []
    )


def _by_layer(subjects: Any, axis: int, labels: Any) -> dict[Any, dict[Any, Any]]:
    """For each layer, the y of each subject."""
    if hasattr(subjects, "pattern_descriptors"):
        subjects = split_layers(subjects)
    if not isinstance(subjects, Mapping):
        if not isinstance(subjects := as_numpy(subjects), list | tuple | np.ndarray):
            raise TypeError(
                "subjects must be a list or a mapping, with the responses of each "
                f"subject; got {type(subjects).__name__}."
            )
        subjects = dict(enumerate(subjects))
    if len(subjects) < 2:
        raise InputError(f"It takes at least 2 subjects; got {len(subjects)}.")
    split = {name: split_layers(y, axis) for name, y in subjects.items()}
    first, keys = next(iter(split.items()))
    for name, layers in split.items():
        if odd := [
            key for key in (*keys, *layers) if key not in keys or key not in layers
        ]:
            raise InputError(
                f"Subjects must have the same layers, but only one of the subjects "
                f"{first!r} and {name!r} has the layer {odd[0]!r}."
            )
    result = {key: {name: split[name][key] for name in split} for key in keys}
    for layer in result.values():
        _check_same_stimuli(layer)
    return split_layers(result, labels=labels)


def _check_same_stimuli(subjects: dict[Any, Any]) -> None:
    first = next(iter(subjects))
    known: list[pd.Index] = []
    for name, y in subjects.items():
        if len(y) != len(subjects[first]):
            raise InputError(
                f"Subjects must have the same stimuli, but subject {first!r} has "
                f"{len(subjects[first])} and subject {name!r} has {len(y)}."
            )
        names = [y.index] if isinstance(y, pd.Series | pd.DataFrame) else []
        if isinstance(y, DistanceMatrix):
            names = [source[y._source_rows] for source in y._source_names]
        known = known or names
        for theirs, ours in zip(known, names, strict=False):
            check_order(theirs, ours, ours, f"subject {name!r}", "another subject")


@contextmanager
def _naming(subject: Any) -> Iterator[None]:
    """Make an error say whose responses it is about."""
    try:
        yield
    except ValueError as error:
        error.args = (f"For subject {subject!r}: {error}",)
        raise


def _importances(
    evaluation: Evaluation, subjects: dict[Any, Any]
) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """One layer's table, each subject's importances, and any warnings."""
    (name, y), *others = subjects.items()
    with _naming(name):
        result = evaluation.run(y)
    folds = [(result.importances, result.scores)]
    for name, y in others:
        with _naming(name):
            folds.append(evaluation.cross_validate(y))
    importances, scores = (over_folds(np.array(v))[0] for v in zip(*folds, strict=True))
    columns = {
        "feature": result.names,
        "importance": importances.mean(axis=0),
        "std": importances.std(axis=0, ddof=1),
        "score": scores.mean(),
    }
    return pd.DataFrame(columns), importances, result.confounds()


def _ceiling(mlem: BaseMLEM, groups: Any, subjects: dict[Any, Any]) -> pd.DataFrame:
    sources = []
    for name, y in subjects.items():
        rows = np.arange(len(y))
        encoder = ResponseEncoder(mlem.metric, mlem.target, mlem.response_transformer)
        with _naming(name):
            responses = encoder.fit(y, rows)
        check_varies(responses)
        warn_about_responses(responses, mlem.target)
        if len(responses.shape) == 1 and is_valid_y(responses):
            warn(
                f"Each subject's y is read as one unit's responses to {len(y)} "
                "stimuli. If it holds distances, pass DistanceMatrix(y)."
            )
        sources.append((encoder.distances(responses), encoder.target))
    codes = (
        rows if groups is None else encode_groups(np.asarray(groups), pd.Index(rows))
    )
    assert codes is not None

    gram = np.zeros((1 + len(sources),) * 2)
    for a, b in tiles(len(rows), len(gram), max(d.width for d, _ in sources)):
        kept = (rows[a, None] < rows[b]) & (codes[a, None] != codes[b])
        t = np.array(
            [target.apply(d.tile(rows[a], rows[b])[kept]) for d, target in sources]
        )
        t = np.vstack([np.ones(t.shape[1]), t])[:, ~np.isnan(t).any(axis=0)]
        gram += t @ t.T
    check_usable(gram[0, 0], "What the subjects share")
    covariance = term_covariance(gram)[1:, 1:]
    if not (spread := np.sqrt(covariance.diagonal())).all():
        return pd.DataFrame({"lower": [np.nan], "upper": [np.nan]})
    correlation = covariance / np.outer(spread, spread)
    others = 1 - np.eye(len(correlation))
    shared = np.maximum(np.vecdot(others, correlation), 0)
    lower = shared**2 / np.maximum(np.vecdot(others, others @ correlation), 1e-12)
    upper = np.linalg.eigvalsh(correlation)[-1] / len(correlation)
    return pd.DataFrame({"lower": [lower.mean()], "upper": [upper]})
