"""One result for each layer, from which every table of importances is made."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator
from tqdm.auto import tqdm

from .._checks import check_count, check_option, warn
from .._inputs.responses import Responses
from .._inputs.tables import find_column
from .._pairs.design import Design
from .._stats import coefficients, importance
from .._stats.intervals import root_replicates
from .._stats.jackknife import Jackknife
from ..exceptions import InputError
from .models import Fold, Models
from .plan import Plan
from .wrappers import seeded

FeatureGroups = Mapping[str, Sequence[str | int]] | None


@dataclass(frozen=True)
class Result:
    """What one y gave. It holds small arrays only, so a worker can send it back."""

    names: list[Hashable]
    importances: np.ndarray  # (n_names, n_splits)
    scores: np.ndarray  # (n_splits,)
    weights: np.ndarray | None = None  # (n_names,), as the p-values
    pvalues: np.ndarray | None = None
    roots: np.ndarray | None = None  # (n_cases, n_names), for intervals


@dataclass(frozen=True)
class Measure:
    """How importances are measured, and what is wanted beside them."""

    plan: Plan
    conditional: bool = True
    feature_groups: FeatureGroups = None
    n_permutations: int | None = None
    imputer: BaseEstimator | None = None
    tests: bool = False
    roots: bool = False
    verbose: int = 0

    def __post_init__(self) -> None:
        check_option("conditional", self.conditional, (False, True))
        if self.n_permutations is not None:
            check_count("n_permutations", self.n_permutations)
        if self.imputer is not None and not self.conditional:
            raise InputError("imputer is the conditional model; set conditional=True.")
        if self.plan.shared is not None:
            group_features(self.plan.shared.names, self.feature_groups)

    def __call__(self, y: Responses) -> Result:
        return self.of(self.plan.models(y))

    def of(self, models: Models) -> Result:
        """The result of these models."""
        pairs, groups = models.pairs, self.plan.groups.codes
        columns = group_features(models.stimuli.names, self.feature_groups)
        term_sets = pairs.design.term_sets(columns.values())
        if self._explicit:
            largest = max(len(test) for _, test in self.plan.splits)
            importance.check_explicit_importances(largest, pairs.design.n_terms)
        importances, scores = [], []
        folds = models.folds()
        if self.verbose:
            folds = tqdm(folds, desc="Folds", total=len(self.plan.splits))
        for k, fold in enumerate(folds):
            importances.append(self._importances(fold, term_sets, k))
            scores.append(fold.test.moments.r2(fold.beta))
        warn_of_confounds(pairs.design, groups, columns)
        weights = pvalues = roots = None
        if self.tests:
            weights = np.array([models.beta[1:][f].sum() for f in columns.values()])
            pvalues = coefficients.pvalues(pairs, term_sets, models.beta, groups)
        if self.roots:
            roots = root_replicates(pairs, term_sets, groups, self.conditional)
        by_fold = np.transpose(importances), np.array(scores)
        return Result(list(columns), *by_fold, weights, pvalues, roots)

    @property
    def _explicit(self) -> bool:
        return self.n_permutations is not None or self.imputer is not None

    def _importances(
        self, fold: Fold, term_sets: list[np.ndarray], k: int
    ) -> np.ndarray:
        train, test, design = fold.train, fold.test, fold.train.pairs.design
        maps = importance.shared_maps(
            design, train.moments.gram, term_sets, self.conditional
        )
        if not self._explicit:
            return importance.exact_importances(
                test.moments, fold.beta, term_sets, maps
            )
        rng = np.random.default_rng([self.plan.seed, k])
        z, t = importance.explicit_pairs(test.pairs, test.rows, test.groups)
        residuals = (m @ z for m in maps)
        if (imputer := seeded(self.imputer, self.plan.seed)) is not None:
            known = importance.training_terms(design, train.rows, rng)
            residuals = (
                importance.imputed_residual(imputer, known, z, s) for s in term_sets
            )
        r = t - fold.beta @ z
        rises = [
            importance.permuted_rise(
                fold.beta[s] @ residual, r, self.n_permutations, rng
            )
            for s, residual in zip(term_sets, residuals, strict=True)
        ]
        return np.array(rises) / test.moments.variance


def warn_of_confounds(
    design: Design, groups: np.ndarray | None, columns: dict[Hashable, list[int]]
) -> None:
    """Warn of each set of features that cannot be told apart."""
    names, term_sets = list(columns), design.term_sets(columns.values())
    for sets in coefficients.confounded(Jackknife.of(design, groups), term_sets):
        found = [names[k] for k in sets]
        relation = "identical" if len(sets) == 2 else "linearly dependent"
        warn(
            f"The features {found} have {relation} pair differences, so none of "
            "them can matter, or be significant, given the rest. That does not "
            "mean that they are not encoded. Test them as a group, with "
            f"feature_groups={{'name': {found}}}, or drop one.",
            "feature_groups",
        )


def over_folds(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation over the last axis, without the NaN folds."""
    scored = ~np.isnan(values)
    count = np.where(scored.any(axis=-1), scored.sum(axis=-1), np.nan)
    mean = np.nansum(values, axis=-1) / count
    return mean, np.sqrt(np.nansum((values - mean[..., None]) ** 2, axis=-1) / count)


def group_features(
    names: list[str], feature_groups: FeatureGroups
) -> dict[Hashable, list[int]]:
    """The columns of each feature group, then each remaining column alone."""
    if not isinstance(feature_groups, Mapping | None):
        raise TypeError(
            f"feature_groups must map a name to its columns; got {feature_groups!r}."
        )
    result: dict[Hashable, list[int]] = {}
    for name, keys in (feature_groups or {}).items():
        keys = [keys] if isinstance(keys, str) or not np.iterable(keys) else keys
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
