"""Fit an MLEM on each fold and measure held-out importances, for any number of y."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from tqdm.auto import tqdm

from ._checks import check_count, check_option, held_warnings
from ._distance_matrix import DistanceMatrix
from ._encoding import check_usable, take
from ._folds import RandomState, draw_seed, encode_groups, make_splits
from ._pairs import inference, permutation
from ._pairs.blocks import thread_map
from ._pairs.design import Design, digest
from ._pairs.jackknife import Jackknife
from ._pairs.moments import Moments
from ._pairs.pairs import Pairs
from ._problem import Problem, check_varies
from ._regressor import BaseMLEM
from ._repeats import check_repeats
from ._validation import as_numpy, as_rows, as_table, check_rows, find_column
from ._wrappers import fit_clone, plain_parts, prepare, seeded, unwrap
from .exceptions import InputError


@dataclass(frozen=True)
class FoldFit:
    """A model that was trained on one fold, and the pairs that it has not seen."""

    beta: np.ndarray
    train_gram: np.ndarray
    train_design: Design
    train_rows: np.ndarray
    test: Moments
    test_pairs: Pairs
    test_rows: np.ndarray
    test_groups: np.ndarray | None  # indexed as `test_pairs` is


@dataclass(frozen=True)
class Result:
    """What one y gave."""

    names: list[Any]
    importances: np.ndarray  # (n_names, n_splits)
    scores: np.ndarray  # (n_splits,)
    weights: np.ndarray  # (n_names,)
    estimator: Any
    pairs: Pairs
    term_sets: list[np.ndarray]
    beta: np.ndarray
    groups: np.ndarray | None

    def pvalues(self) -> np.ndarray:
        """The p-value of each feature."""
        return inference.pvalues(self.pairs, self.term_sets, self.beta, self.groups)

    def confounds(self) -> list[str]:
        """A warning for each set of features that cannot be told apart."""
        return confounds(self.pairs.design, self.groups, self.term_sets, self.names)


def confounds(
    design: Design, groups: np.ndarray | None, term_sets: list[np.ndarray], names: list
) -> list[str]:
    """A warning for each set of features that cannot be told apart."""
    messages = []
    for sets in inference.confounded(Jackknife.of(design, groups), term_sets):
        found = [names[k] for k in sets]
        relation = "identical" if len(sets) == 2 else "linearly dependent"
        messages.append(
            f"The features {found} have {relation} pair differences, so none of "
            "them can matter, or be significant, given the rest. That does not "
            "mean that they are not encoded. Test them as a group, with "
            f"feature_groups={{'name': {found}}}, or drop one."
        )
    return messages


def over_folds(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation over the last axis, without the NaN folds."""
    scored = ~np.isnan(values)
    count = np.where(scored.any(axis=-1), scored.sum(axis=-1), np.nan)
    mean = np.nansum(values, axis=-1) / count
    return mean, np.sqrt(np.nansum((values - mean[..., None]) ** 2, axis=-1) / count)


def group_features(names: list[str], feature_groups: Any) -> dict[Any, list[int]]:
    """The columns of each feature group, then each remaining column alone."""
    if not isinstance(feature_groups, Mapping | None):
        raise TypeError(
            f"feature_groups must map a name to its columns; got {feature_groups!r}."
        )
    result = {}
    for name, keys in (feature_groups or {}).items():
        keys = keys if np.iterable(keys) and not isinstance(keys, str) else [keys]
        result[name] = sorted({find_column(names, k, "feature_groups") for k in keys})
        if not result[name]:
            raise InputError(f"feature_groups[{name!r}] has no column.")
    grouped = {f for columns in result.values() for f in columns}
    for f, name in enumerate(names):
        if f not in grouped:
            if name in result:
                raise InputError(
                    f"The feature group {name!r} has the name of a column that is in "
                    "no group. Rename the group."
                )
            result[name] = [f]
    return result


class Evaluation:
    """The folds, and all other work on X, which the responses of every layer share.

    A plain MLEM is solved on the moments of each fold. Anything else, such as a
    search, is cloned and fitted on each training set.
    """

    def __init__(
        self,
        estimator: Any,
        X: Any,
        groups: Any = None,
        *,
        cv: Any = None,
        conditional: bool = True,
        feature_groups: Any = None,
        n_permutations: int | None = None,
        imputer: Any = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        check_option("conditional", conditional, (False, True))
        if n_permutations is not None:
            check_count("n_permutations", n_permutations)
        if imputer is not None and not conditional:
            raise InputError("imputer is the conditional model; set conditional=True.")
        self.seed = draw_seed(random_state)
        self.estimator = prepare(estimator, self.seed)
        self.conditional, self.feature_groups = conditional, feature_groups
        self.n_permutations = n_permutations
        self.imputer = None if imputer is None else seeded(imputer, self.seed)
        self.n_jobs, self.verbose = n_jobs, verbose

        self.stimuli = None
        if (parts := plain_parts(self.estimator)) is None:
            self.table = as_table(X)
            self.X = (
                X if hasattr(X, "columns") or isinstance(X, np.ndarray) else self.table
            )
        else:
            self._transformers, self.mlem = parts
            for transformer in self._transformers:
                X = transformer.fit_transform(X)
            self.stimuli = self.mlem._stimuli(X)
            self.table = self.stimuli.table
            self.columns = group_features(self.stimuli.encoder.names, feature_groups)
        self.groups = None if groups is None else np.asarray(as_numpy(groups))
        self.codes = encode_groups(groups, self.table.index)
        self.splits = make_splits(cv, self.table, groups, self.seed)

    def run(self, y: Any) -> Result:
        """Cross-validate on these responses, and refit on all stimuli."""
        if self.stimuli is None:
            return self._run_clones(y)
        problem = self.problem(y)
        fits = self._shared_fits(problem)
        importances, scores = self._measure(fits, self.columns)
        mlem = clone(self.mlem)._fit(problem, self.groups)
        estimator: Any = mlem
        if isinstance(self.estimator, Pipeline):
            *steps, (name, _) = self.estimator.steps
            estimator = copy.copy(self.estimator)
            estimator.steps = [*steps, (name, mlem)]
        return self._result(
            estimator, mlem, problem.pairs, self.columns, importances, scores
        )

    def cross_validate(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """The importances and scores of `run`, without the refit where it can be."""
        if self.stimuli is None:
            result = self._run_clones(y)
            return result.importances, result.scores
        return self._measure(self._shared_fits(self.problem(y)), self.columns)

    def problem(self, y: Any) -> Problem:
        """These responses, with the stimuli of a plain MLEM."""
        assert self.stimuli is not None
        check_repeats(y, self.codes)
        mlem = self.mlem
        if mlem.n_jobs is None and self.n_jobs is not None:
            mlem = clone(mlem).set_params(n_jobs=self.n_jobs)
        return mlem._problem(self.stimuli, y)

    def _shared_fits(self, problem: Problem) -> Iterator[FoldFit]:
        self._check_explicit(problem.pairs.design)
        for fold in problem.folds(problem.rows, self.splits, self.codes):
            design, rows = fold.pairs.design, fold.train_rows
            alpha = self.mlem._choose_alpha(problem, rows, self.groups)
            beta = self.mlem._solve(fold.train, design, rows, alpha)
            yield FoldFit(
                beta, fold.train.gram, design, rows,
                fold.test, fold.pairs, fold.test_rows, self.codes,
            )  # fmt: skip

    def _run_clones(self, y: Any) -> Result:
        y = as_rows(y)
        check_rows(self.table, y)
        check_repeats(y, self.codes)
        if isinstance(y, DistanceMatrix) or (
            isinstance(y, np.ndarray) and y.dtype.kind in "biuf"
        ):
            check_varies(y)  # a search would bury this among its failed fits
        # First, so that errors count rows as the user does, and warnings come once.
        estimator = fit_clone(self.estimator, self.X, y, self.groups)
        mlem, X = unwrap(estimator, self.X)
        columns = group_features(mlem._features.names, self.feature_groups)
        pairs = mlem._pairs(X, y)
        self._check_explicit(pairs.design)

        def fit(k: int) -> FoldFit:
            with held_warnings():
                return self._clone_fit(k, y, mlem)

        fits = thread_map(fit, range(len(self.splits)), self.n_jobs)
        importances, scores = self._measure(fits, columns)
        return self._result(estimator, mlem, pairs, columns, importances, scores)

    def _clone_fit(self, k: int, y: Any, final: BaseMLEM) -> FoldFit:
        train, test = self.splits[k]
        X_train, y_train = take(self.X, train), take(y, train)
        groups = None if self.groups is None else self.groups[train]
        estimator = fit_clone(self.estimator, X_train, y_train, groups)
        mlem, X_test = unwrap(estimator, take(self.X, test))
        if mlem._features.names != final._features.names:
            raise InputError(
                f"In fold {k} the MLEM gets the features {mlem._features.names}, but "
                f"on all stimuli it gets {final._features.names}. Importances need "
                "the same features in every fold."
            )
        pairs = mlem._pairs(X_test, take(y, test))
        rows, codes = pairs.design.stimuli, None
        if self.codes is not None:
            codes = self.codes[test]
        held_out = pairs.between(pairs.moments(rows), rows, codes)
        check_usable(held_out.n_pairs, f"Test fold {k}")
        design = pairs.design  # only an imputer reads the training pairs again
        if self.imputer is not None:
            design = mlem._pairs(unwrap(estimator, X_train)[1], y_train).design
        return FoldFit(
            mlem._beta, mlem._gram, design, design.stimuli, held_out, pairs, rows, codes
        )

    @property
    def _explicit(self) -> bool:
        return self.n_permutations is not None or self.imputer is not None

    def _check_explicit(self, design: Design) -> None:
        if self._explicit:
            largest = max(len(test) for _, test in self.splits)
            permutation.check_explicit_importances(largest, design.n_terms)

    def _measure(
        self, fits: Iterator[FoldFit], columns: dict[Any, list[int]]
    ) -> tuple[np.ndarray, np.ndarray]:
        importances, scores = [], []
        if self.verbose:
            fits = tqdm(fits, total=len(self.splits), desc="Folds")
        for k, fit in enumerate(fits):
            term_sets = fit.test_pairs.design.term_sets(columns.values())
            if self._explicit:
                importances.append(self._permute(fit, term_sets, k))
            else:
                maps = self.residual_maps(fit.train_design, fit.train_gram, term_sets)
                importances.append(
                    permutation.exact_importances(fit.test, fit.beta, term_sets, maps)
                )
            scores.append(fit.test.r2(fit.beta))
        return np.transpose(importances), np.array(scores)

    def residual_maps(
        self, design: Design, gram: np.ndarray, term_sets: list[np.ndarray]
    ) -> list[np.ndarray]:
        """The conditional model of each feature, which all layers share."""
        return design.remember(
            ("residuals", digest(gram)),
            lambda: permutation.residual_maps(gram, term_sets, self.conditional),
        )

    def _permute(self, fit: FoldFit, term_sets: list[np.ndarray], k: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, k])
        z, t = permutation.explicit_pairs(
            fit.test_pairs, fit.test_rows, fit.test_groups
        )
        if self.imputer is None:
            maps = self.residual_maps(fit.train_design, fit.train_gram, term_sets)
            residuals = (m @ z for m in maps)
        else:
            train = permutation.training_terms(fit.train_design, fit.train_rows, rng)
            residuals = (
                permutation.imputed_residual(self.imputer, train, z, terms)
                for terms in term_sets
            )
        r = t - fit.beta @ z
        rises = [
            permutation.permuted_rise(
                fit.beta[s] @ residual, r, self.n_permutations, rng
            )
            for s, residual in zip(term_sets, residuals, strict=True)
        ]
        return np.array(rises) / fit.test.variance

    def _result(
        self,
        estimator: Any,
        mlem: BaseMLEM,
        pairs: Pairs,
        columns: dict[Any, list[int]],
        importances: np.ndarray,
        scores: np.ndarray,
    ) -> Result:
        return Result(
            names=list(columns),
            importances=importances,
            scores=scores,
            weights=np.array([mlem.coef_[f].sum() for f in columns.values()]),
            estimator=estimator,
            pairs=pairs,
            term_sets=pairs.design.term_sets(columns.values()),
            beta=mlem._beta,
            groups=self.codes,
        )
