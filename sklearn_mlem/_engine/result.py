"""One result for each layer, from which every table of importances is made."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from sklearn.base import BaseEstimator
from tqdm.auto import tqdm

from .._checks import check_count, check_option, listing, warn
from .._inputs.responses import ConstantResponsesError, Responses
from .._inputs.tables import find_column
from .._pairs.design import Design
from .._pairs.effects import centred_pairs, term_effects
from .._pairs.solvers import solve
from .._stats import coefficients, importance
from .._stats.intervals import root_replicates
from ..exceptions import InputError
from .models import Fold, Models
from .plan import Plan
from .significance import Significance, Verdict
from .wrappers import seeded

FeatureGroups = Mapping[str, Sequence[str | int]] | None

# An importance is fragile if it reaches the first number with or without stimulus
# effects, and is smaller by the second factor in the other model.
FRAGILE = 0.01, 5
LOWEST_SCORE = -1
LOW_SCORE = (
    f"The held-out R² is below {LOWEST_SCORE}, far worse than no model, so the "
    "importances cannot be trusted. Look for a stray value in a continuous "
    "feature, a column that is no feature, an outlying response, or test folds "
    "that are small or unlike the training sets."
)


@dataclass(frozen=True)
class Result:
    """What one y gave. It holds small arrays only, so a worker can send it back."""

    names: list[Hashable]
    importances: np.ndarray  # (n_names, n_splits)
    scores: np.ndarray  # (n_splits,)
    weights: np.ndarray | None = None  # (n_names,)
    verdict: Verdict | None = None
    roots: np.ndarray | None = None  # (n_cases, n_names), for intervals
    fragile: tuple[Hashable, ...] = ()  # the names that stimulus effects would change


@dataclass(frozen=True)
class Measure:
    """How importances are measured, and what is wanted beside them."""

    plan: Plan
    conditional: bool = True
    feature_groups: FeatureGroups = None
    n_permutations: int | None = None
    imputer: BaseEstimator | None = None
    test: Significance | None = None
    roots: bool = False
    verbose: int = 0

    def __post_init__(self) -> None:
        check_option("conditional", self.conditional, (False, True))
        if self.n_permutations is not None:
            check_count("n_permutations", self.n_permutations)
        if self.imputer is not None and not self.conditional:
            raise InputError("imputer is the conditional model; set conditional=True.")
        if self._explicit and self.plan.splits.pooled:
            raise InputError(
                "cv='pooled' adds up exact sums, so n_permutations and imputer must "
                "be None.",
                parameter="cv",
            )
        if (stimuli := self.plan.shared) is not None:
            columns = group_features(stimuli.names, self.feature_groups)
            if self.test is not None:
                self.test.partitions(stimuli, columns)

    def __call__(self, y: Responses) -> Result:
        return self.of(self.plan.models(y), layer=True)

    def of(self, models: Models, layer: bool = False) -> Result:
        """The result of these models. A `layer` of equal distances is constant."""
        pairs, splits = models.pairs, self.plan.splits
        effects = models.settings.stimulus_effects
        columns = group_features(models.stimuli.names, self.feature_groups)
        term_sets = pairs.design.term_sets(columns.values())
        if self._explicit:
            largest = max(len(test) for _, test in splits)
            importance.check_explicit_importances(largest, pairs.design.n_terms)
        compare = (self.test is not None or self.roots) and not effects
        folds = models.folds(compare)
        if self.verbose:
            folds = tqdm(folds, desc="Folds", total=len(splits))
        own, other = [], []
        for k, fold in enumerate(folds):
            test = fold.test.moments
            values = *self._importances(fold, term_sets, k), test.r2(fold.beta)
            own.append((values, test.total))
            if compare:
                other.append(self._with_effects(fold, term_sets))
        *importances, scores = splits.gather(*zip(*own, strict=True))
        result = Result(list(columns), np.array(importances), scores)
        unscored = layer and np.isnan(scores).all()
        if unscored and np.isnan(pairs.moments(pairs.design.stimuli).variance):
            raise ConstantResponsesError("The distances in y are all equal.")
        warn_of_score(scores)
        warn_of_confounds(pairs.design, effects, columns)
        if compare:
            centred = splits.gather(*zip(*other, strict=True))
            result = replace(result, fragile=_fragile(result, centred))
        if self.test is not None:
            weights = np.array([models.beta[1:][f].sum() for f in columns.values()])
            verdict = self.test(models, columns, self.conditional, self.plan.flip_seed)
            result = replace(result, weights=weights, verdict=verdict)
        if self.roots:
            pairs = centred_pairs(pairs) if effects else pairs
            roots = root_replicates(pairs, term_sets, self.conditional)
            result = replace(result, roots=roots)
        return result

    @property
    def _explicit(self) -> bool:
        return self.n_permutations is not None or self.imputer is not None

    def _with_effects(
        self, fold: Fold, term_sets: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The fold's importances with stimulus effects, and their divisor."""
        train, test, design = (
            fold.train.centred,
            fold.test.centred,
            fold.train.pairs.design,
        )
        assert train is not None
        assert test is not None
        beta = solve(
            train, design.terms, fold.alpha, spans=design.spans(fold.train.rows)
        )
        maps = importance.shared_maps(design, train.gram, term_sets, self.conditional)
        return importance.exact_importances(test, beta, term_sets, maps), test.total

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
        z, t = importance.explicit_pairs(test.listed(), test.rows)
        residuals = (m @ z for m in maps)
        if (imputer := seeded(self.imputer, self.plan.seed)) is not None:
            known = importance.training_terms(train.listed().design, train.rows, rng)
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


def _fragile(result: Result, centred: np.ndarray) -> tuple[Hashable, ...]:
    both = over_folds(np.array([result.importances, centred]))[0]
    low, high = both.min(axis=0), both.max(axis=0)
    changed = (high >= FRAGILE[0]) & (FRAGILE[1] * low <= high)
    return tuple(compress(result.names, changed))


def warn_of_fragile(results: Iterable[Result | None]) -> None:
    """Name, once for all these results, what depends on stimulus effects."""
    found = [result for result in results if result is not None]
    fragile = {name for result in found for name in result.fragile}
    if names := [repr(name) for name in found[0].names if name in fragile]:
        listed = listing(names, limit=len(names))
        where = ", in at least one layer" * (len(found) > 1)
        warn(
            f"The importance of {listed} changes {FRAGILE[1]}-fold or more with "
            f"stimulus effects{where}. The paper's model credits an unbalanced or "
            "partly missing feature with any difference in the responses' spread. "
            "Before you report it, compare with an MLEM with stimulus_effects=True.",
            "stimulus_effects",
        )


def warn_of_score(scores: np.ndarray) -> None:
    """Warn of a model that fails on held-out stimuli."""
    if over_folds(scores)[0] < LOWEST_SCORE:
        warn(LOW_SCORE)


def warn_of_confounds(
    design: Design, effects: bool, columns: dict[Hashable, list[int]]
) -> None:
    """Warn of each set of features that cannot be told apart."""
    names, term_sets = list(columns), design.term_sets(columns.values())
    gram = (
        term_effects(design, design.stimuli)[1]
        if effects
        else design.gram(design.stimuli)
    )
    for sets in coefficients.confounded(gram, len(design.features), term_sets):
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
