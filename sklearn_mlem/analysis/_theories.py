"""Which theory predicts the distances best, for new subjects and new stimuli."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import clone
from sklearn.utils import Bunch

from .._checks import check_fraction, held_warnings
from .._distance_matrix import DistanceMatrix
from .._engine.evaluator import Evaluator
from .._engine.fit import Fold
from .._engine.folds import CV, RandomState
from .._engine.layers import map_layers, naming, report_empty, stack_layers
from .._engine.plan import Models, Plan
from .._engine.result import Result, long_table, verdict_columns
from .._inputs.labels import check_order
from .._inputs.layers import Layers, LayersLike
from .._inputs.responses import ConstantResponsesError, is_matrix
from .._inputs.subjects import (
    Subjects,
    SubjectsLike,
    check_same_stimuli,
    check_same_trials,
)
from .._inputs.tables import MIN_STIMULI, as_numpy, as_table
from .._pairs.blocks import check_explicit
from .._pairs.design import Mask, sum_by
from .._pairs.effects import solve_effects
from .._pairs.moments import Moments
from .._pairs.solvers import solve
from .._regressor import MLEMRegressor
from .._stats.corrections import Tests
from ..exceptions import InputError
from ._ceiling import Ceiling

_UNMATCHED = (
    "Reduce each subject's trials to the conditions with neuro.crossnobis, or give "
    "matrices with NaN for the stimuli that a subject lacks."
)


def compare_theories(
    theories: Mapping[Any, Any],
    responses: LayersLike | None = None,
    *,
    subjects: SubjectsLike | None = None,
    estimator: MLEMRegressor | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    confidence: float = 0.95,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> Bunch:
    """Score several theories of the same distances, and test their differences.

    Each theory is an MLEM of each subject. All are scored on the same held-out pairs,
    so a theory gains nothing from having more features. Intervals and tests speak of
    new stimuli and, with `subjects`, of new subjects too (Schütt et al. 2023). Under 8
    stimuli leave no folds: theories of one term each are then scored on all pairs, and
    compared over subjects only.

    Parameters
    ----------
    theories : mapping
        Each theory under its name: a DataFrame of features, a
        :class:`~sklearn_mlem.DistanceMatrix`, whose entries are squared unless it says
        that they are, or an array with a vector for each stimulus.
    responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
        The responses of one system, as in :func:`layer_profile`.
    subjects : list or mapping of length n_subjects
        In place of `responses`, those of subjects who share their stimuli, as in
        :func:`group_profile`.
    estimator : MLEMRegressor, default=None
        The model's settings, such as its ``metric``. It may not have interactions.
    cv, axis, labels
        As in :func:`layer_profile`.
    groups : array-like of shape (n_stimuli,), default=None
        As in :func:`layer_profile`. The tests then speak of new groups. If trials
        repeat conditions, give those, or reduce them with ``neuro.crossnobis``.
    confidence : float, default=0.95
        The level of the intervals, which are not corrected for their number.
    n_jobs, random_state, verbose
        As in :func:`layer_profile`.

    Returns
    -------
    result : Bunch
        ``scores`` has a row for each ``layer`` and ``theory``: the mean held-out R²,
        ``score``, with its ``standard_error``, ``ci_low`` and ``ci_high``. Subjects add
        the ``lower`` and ``upper`` :func:`noise_ceiling` of the same pairs.
        ``differences`` has a row for each ``layer`` and each two theories ``a`` and
        ``b``: the ``difference`` a - b with the same three columns, the two-sided
        ``pvalue``, ``pvalue_fdr``, and ``pvalue_fwer`` and ``significant`` by
        Bonferroni's rule over the whole table.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import compare_theories
    >>> rng = np.random.default_rng(0)
    >>> shape, sound = rng.normal(size=(2, 60, 3))
    >>> subjects = shape @ rng.normal(size=(8, 3, 30)) + rng.normal(size=(8, 60, 30))
    >>> theories = {"shape": shape, "sound": sound}
    >>> result = compare_theories(theories, subjects=subjects, random_state=0)
    >>> result.differences[["a", "b", "significant"]]
           a      b  significant
    0  shape  sound         True
    """
    check_fraction("confidence", confidence)
    if (responses is None) == (subjects is None):
        raise InputError("Give either one system's responses, or subjects.")
    table, model, members = _join(theories, estimator)
    rows = np.arange(len(table))
    if unfolded := cv is None and len(table) < 2 * MIN_STIMULI:
        if subjects is None or any(len(own) > 1 for own in members):
            raise InputError(
                f"{len(table)} stimuli are too few for folds, so they can compare only "
                "theories of one feature, matrix or array each, and only over subjects."
            )
        cv = [(rows, rows)]
    if subjects is None:
        layers: Any = Layers(responses, axis, labels)  # type: ignore[arg-type]
        systems = [layers]
    else:
        layers = Subjects(subjects, axis, labels)
        systems = [layers.of(name) for name in layers.names]
        check_same_stimuli(some := layers[next(iter(layers))], _UNMATCHED)
        check_same_trials(some, _UNMATCHED)
    seen = layers if subjects is None else None
    plan = Plan(model, table, groups, cv, random_state, seen)
    if not unfolded and any(np.isin(*split).any() for split in plan.splits):
        message = "A fold is scored on stimuli that it was fitted on. Leave cv at None."
        raise InputError(message, parameter="cv")
    scored = len(table) if plan.splits.once else max(len(t) for _, t in plan.splits)
    check_explicit(scored, 4 * table.shape[1] + 12, "Use more folds, or fewer stimuli.")

    scorer, found = _Scorer(plan, members=members), []
    empty: dict[Hashable, ConstantResponsesError] = {}
    for k, own in enumerate(systems):
        whose = "" if subjects is None else f"For subject {layers.names[k]!r}: "
        result, lacking = scorer.varying(own, n_jobs, verbose, whose=whose)
        empty |= lacking
        if result is None or k + 1 == len(systems):
            report_empty(empty, len(layers))
        assert result is not None
        found.append(result.values["squares"])
    scores, differences, pvalues = _compare(np.stack(found, 2), unfolded, confidence)
    a, b = np.triu_indices(len(members), 1)
    if subjects is not None:
        runs = dict.fromkeys(layers.names, groups)
        ceiling = Ceiling(plan.settings, runs, cv, plan.seed, plan)
        with held_warnings():  # they have all been given
            bounds = stack_layers(map_layers(ceiling, layers, n_jobs=n_jobs), [])
        both = bounds[["lower", "upper"]].to_numpy()
        scores["lower"], scores["upper"] = both.T[..., None].repeat(len(members), 2)

    names, keys = list(theories), {"layer": list(layers)}
    differences |= verdict_columns(Tests.alone(pvalues), None)
    pairs = long_table({**keys, "a": [names[k] for k in a]}, differences)
    pairs.insert(2, "b", [names[k] for k in b] * len(layers))
    outcome = Bunch(scores=long_table({**keys, "theory": names}, scores))
    outcome.scores.attrs["confidence"] = confidence
    outcome.differences = pairs
    return outcome


def _join(
    theories: Mapping[Any, Any], estimator: MLEMRegressor | None
) -> tuple[pd.DataFrame, MLEMRegressor, list[list[int]]]:
    """One table and one model for all theories, and the columns that each one has.

    So they share all that depends on the features: folds, masked pairs and centring.
    """
    if not isinstance(theories, Mapping) or not theories:
        raise TypeError("theories must map a name to each theory, and hold some.")
    model = MLEMRegressor() if estimator is None else estimator
    if not isinstance(model, MLEMRegressor) or model.interactions:
        raise TypeError(
            f"estimator must be an MLEMRegressor without interactions; got {model!r}."
        )
    kinds = "feature_distances", "feature_vectors"
    given = {kind: getattr(model, kind) or {} for kind in kinds}
    tables: dict[str, dict] = {kind: {} for kind in kinds}
    columns: dict[str, pd.Series] = {}
    members, index = [], None
    for name, theory in theories.items():
        with naming(f"In theory {name!r}: "):
            own, lookups = _as_features(name, theory, given)
        index = own.index if index is None else index
        if len(own) != len(index):
            raise InputError(
                f"The theory {name!r} has {len(own)} stimuli, and the first has "
                f"{len(index)}. If it holds distances, wrap it in DistanceMatrix.",
                parameter="theories",
            )
        if index.equals(pd.RangeIndex(len(index))):
            index = own.index
        elif not own.index.equals(pd.RangeIndex(len(index))):
            check_order(index, own.index, own.index, f"theory {name!r}", "those before")
        keys = []
        for column, values in own.reset_index(drop=True).items():
            key = str(column)
            # Theories may share a feature, which the model then has once.
            shares = lookups is given and key not in map(str, theories)
            while key in columns and not (shares and columns[key].equals(values)):
                key = f"{name}: {key}"
            columns[key] = values
            keys.append(list(columns).index(key))
            for kind, known in lookups.items():
                tables[kind] |= {key: known[column]} if column in known else {}
        members.append(keys)
    table = pd.DataFrame(columns).set_axis(index)
    return table, clone(model).set_params(**tables), members


def _as_features(
    name: Hashable, theory: Any, given: dict[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A theory as a table, with the distances or the vectors of its columns."""
    if isinstance(theory, pd.Series):
        return theory.to_frame(name), given
    if hasattr(theory, "columns"):
        return as_table(theory), given
    if is_matrix(theory):
        matrix = DistanceMatrix(theory)
        rows = pd.RangeIndex(len(matrix)) if matrix.labels is None else matrix.labels
        table = pd.DataFrame({name: rows.to_numpy(object)}, rows)
        return table, {"feature_distances": {name: matrix}}
    vectors = np.asarray(as_numpy(theory))
    if vectors.ndim not in (1, 2) or vectors.dtype.kind not in "biuf":
        raise InputError(
            "An array must hold a vector of numbers for each stimulus; got "
            f"{vectors.dtype} of shape {vectors.shape}. Give features as a DataFrame."
        )
    if np.array_equal(vectors, vectors.T) and vectors.ndim == 2 and not vectors.trace():
        raise InputError("This array holds distances. Wrap it in DistanceMatrix.")
    table = pd.DataFrame({name: np.arange(len(vectors), dtype=object)})
    return table, {"feature_vectors": {name: pd.DataFrame(vectors)}}


@dataclass(frozen=True)
class _Scorer(Evaluator):
    """Adds up, over each case's held-out pairs, the squared target and each loss."""

    members: Sequence[list[int]] = ()  # the features of each theory

    def _evaluate(self, models: Models, verbose: int) -> Result:
        splits, design = self.plan.splits, models.design
        stimuli, each = design.stimuli, list(models.each())
        once = models.effects and splits.once
        squares = np.zeros((len(stimuli), len(each), 1 + len(self.members)))
        whole = None
        for fold, (train, test) in zip(models.folds(), splits, strict=True):
            # A batch of layers is small, so its pairs are listed once for all folds.
            if fold.samples or whole is None:
                rows = test if fold.samples and not once else stimuli
                own = [fold.samples[1].pairs] if fold.samples else each
                usable = design.mask(rows[:, None], rows) & (rows[:, None] != rows)
                tiles = [pairs.tile(rows, rows) for pairs in own]
                whole = np.array([*tiles, *design.z(rows[:, None], rows)]) * usable
                whole = _centred(whole, usable, design.mask, rows) if once else whole
            at = test if rows is stimuli else np.arange(len(test))
            listed, known = whole[:, at[:, None], at], usable[at[:, None], at]
            t, z = np.split(listed, [len(each)])
            betas = self._fit(models, fold, train)
            errors = t[:, None] - np.tensordot(betas, z, 1)
            # What R² divides by is the error of the mean, as the score takes it.
            around = fold.as_scored(splits).test.around or fold.test
            mean = np.reshape(around.cross[..., 0] / around.n_pairs, (-1, 1, 1))
            errors = np.concatenate([(t - mean * known)[:, None], errors], axis=1)
            if models.effects and not once:
                errors = _centred(errors, known, design.mask, test)
                errors -= known * errors.sum(axis=(2, 3), keepdims=True) / known.sum()
            np.add.at(squares, test, np.moveaxis(np.vecdot(errors, errors), 2, 0))
        if (groups := self.plan.groups.codes) is not None:
            squares = sum_by(groups, squares)
        squares = np.moveaxis(squares, 0, 2)
        totals = squares.sum(axis=2)
        squares[~(totals[:, 0] > 1e-12 * totals.max(axis=1))] = np.nan
        best = 1 - squares[:, 1:].sum(axis=2).min(axis=1) / squares[:, 0].sum(axis=1)
        return Result([], {"scores": best[:, None], "squares": squares}, {}, {})

    def _fit(self, models: Models, fold: Fold, rows: np.ndarray) -> np.ndarray:
        """The coefficients by layer, theory and term; 0 for the terms of the others."""
        design, settings, train = models.design, models.settings, fold.train
        cross, spans = np.atleast_2d(train.cross), design.spans(rows)
        betas = np.zeros((len(cross), len(self.members), design.n_terms))
        for k, features in enumerate(self.members):
            own = np.append(0, 1 + np.unique(features))
            moments = Moments(train.gram[np.ix_(own, own)], cross[:, own])
            how = settings.alphas[0], settings.fit_intercept, spans[own]
            betas[:, k, own] = solve(moments, design.terms[: len(own) - 1], *how)
        return betas


def _centred(
    values: np.ndarray, known: np.ndarray, mask: Mask, rows: np.ndarray
) -> np.ndarray:
    """Square matrices of the `known` pairs within `rows`, less stimulus effects."""
    margins = values.sum(axis=-1).reshape(-1, len(rows)).T
    effects = solve_effects(mask, rows, margins)[0].T.reshape(values.shape[:-1])
    return values - (effects[..., None] + effects[..., None, :]) * known


def _compare(
    squares: np.ndarray, fixed: bool, confidence: float
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], np.ndarray]:
    """The columns of the scores and of their differences, and the latter's p-values.

    The axes of the `squares` are layers, the target and then the theories, subjects,
    and cases, which may be `fixed`.
    """
    totals = squares[:, :1]
    gains, (a, b) = totals - squares[:, 1:], np.triu_indices(squares.shape[1] - 1, 1)
    scores = (gains.sum(axis=-1) / totals.sum(axis=-1)).mean(axis=-1)
    gaps = scores[:, a] - scores[:, b]
    variance, df = _variance(gains[:, a] - gains[:, b], totals, fixed)
    if not fixed:
        # Stimuli that happen to give a theory a low score also give it a low error. So
        # the error is at least the one that both would have at their mean score.
        both = np.maximum([scores[:, a], scores[:, b]], 1e-12)
        up, down = np.minimum(both.mean(axis=0) / both, 2)[..., None, None]
        evened, _ = _variance(up * gains[:, a] - down * gains[:, b], totals, fixed)
        variance = np.maximum(variance, evened)

    def columns(name: str, mean: np.ndarray, variance: Any, df: Any) -> dict:
        reach = np.sqrt(variance) * stats.t.isf((1 - confidence) / 2, df)
        found = {name: mean, "standard_error": np.sqrt(variance)}
        return found | {"ci_low": mean - reach, "ci_high": mean + reach}

    # Theories that differ by rounding, or by the penalty that breaks ties, are equal.
    t = np.where(abs(gaps) < 1e-5, 0, abs(gaps)) / np.sqrt(variance + 1e-24)
    own = columns("score", scores, *_variance(gains, totals, fixed))
    return own, columns("difference", gaps, variance, df), 2 * stats.t.sf(t, df)


def _variance(
    gains: np.ndarray, totals: np.ndarray, fixed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """That of the subjects' mean Σ gains / Σ totals, and its degrees of freedom."""
    n_subjects, n_cases = gains.shape[-2:]
    size, spare = totals.sum(axis=-1, keepdims=True), max(n_subjects - 1, 1)
    ratios = gains.sum(axis=-1, keepdims=True) / size
    subjects = ratios.var(axis=(-2, -1)) / spare
    if fixed:
        return subjects, np.full(subjects.shape, spare)
    # A case's share of its subject's error. It is doubled, as a pair has two cases.
    shares = 2 * (gains - ratios * totals) / size * np.sqrt(n_cases / (n_cases - 1))
    by_case = shares.mean(axis=-2, keepdims=True)
    cases = (by_case**2).sum(axis=(-2, -1))
    cells = ((shares - by_case) ** 2).sum(axis=(-2, -1)) / (n_subjects * spare)
    # The variance of the cells is in both of the others, and must count once.
    variance = np.max([subjects + cases - cells, subjects, cases], axis=0)
    parts = subjects**2 / spare + (cases**2 + cells**2 / spare) / (n_cases - 1)
    return variance, np.maximum(variance**2 / np.where(parts > 0, parts, np.inf), 1)
