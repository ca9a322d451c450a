"""The one evaluator: from responses to importances, scores, tests and intervals.

Layers, spheres, time points and a subject's regions are all *layers* here. They stand
on the first axis of a `Result`, and a single y is a batch of one.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from tqdm.auto import tqdm

from .._checks import check_count, check_fraction, check_option, warn
from .._inputs.responses import ConstantResponsesError, Responses, as_responses
from .._pairs.blocks import BLOCK_SIZE
from .._pairs.design import Design
from .._pairs.effects import centred_pairs, term_effects
from .._pairs.stacks import Spheres, Stack, runs_of_spheres, sphere_units
from .._stats import importance
from .._stats.corrections import Tests
from .._stats.intervals import deviations, intervals, root_replicates, used_cases
from .._stats.jackknife import confounded, free_weights
from ..exceptions import InputError
from .batches import Batch, Small, as_small, clearly_vary, stack_of
from .fit import Fold, cross_validate
from .folds import over_folds
from .layers import attempt, place_of, report_empty, run_layers
from .plan import Models, Plan
from .result import FeatureGroups, Result, group_features
from .significance import Significance
from .wrappers import seeded

# What some layers gave, under their positions.
Found = dict[tuple[int, ...], Result | ConstantResponsesError]
Layer = tuple[int, str, Responses]  # its position, its place in a message, and its y

LOWEST_SCORE = -1
# Fewer layers than this do not repay the listing of their pairs.
MIN_STACKED_LAYERS = 4
MAX_STACKED_NUMBERS = 8 * BLOCK_SIZE


@dataclass(frozen=True)
class Evaluator:
    """How importances are measured on a plan, and what is wanted beside them."""

    plan: Plan
    conditional: bool = True
    feature_groups: FeatureGroups = None
    test: Significance | None = None
    confidence: float | None = None
    deviations: bool = False  # whether to keep what a contrast of two results needs
    free_weights: bool = False
    n_permutations: int | None = None
    imputer: BaseEstimator | None = None

    def __post_init__(self) -> None:
        check_option("conditional", self.conditional, (False, True))
        if self.confidence is not None:
            check_fraction("confidence", self.confidence)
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

    def __call__(self, models: Models, verbose: int = 0) -> Result:
        """The result of one y's models, or of a batch's."""
        design, settings = models.design, models.settings
        columns = group_features(models.stimuli.names, self.feature_groups)
        sets = list(columns.values())
        warn_of_confounds(design, settings.stimulus_effects, columns)
        folds = models.folds()
        if verbose:
            folds = tqdm(folds, desc="Folds", total=len(self.plan.splits))
        found = self.cross_validate(design, folds, sets)
        found = found.reshape(len(found), -1, found.shape[-1]).swapaxes(0, 1)
        values = {"scores": found[:, 0], "importances": found[:, 1:]}
        tests: dict[str, Tests] = {}
        if self.test is not None:
            beta = np.atleast_2d(models.beta)[:, 1:]
            values["weight"] = np.array([beta[:, f].sum(axis=1) for f in sets]).T
            how = columns, self.conditional, self.plan.flip_seed
            tests, counts = self.test(models, *how)
            values |= counts
        if self.free_weights:
            given = models.whole, sets, self.conditional, settings.fit_intercept
            values["free_weight"] = np.atleast_2d(free_weights(design, *given))
        if self.confidence is not None or self.deviations:
            values |= self._jackknife(models, sets, over_folds(found[:, 1:])[0])
        return Result(list(columns), values, tests)

    def cross_validate(
        self, design: Design, folds: Iterable[Fold], sets: list[list[int]]
    ) -> np.ndarray:
        """The held-out R², and then the importance of each set of features."""
        term_sets = design.term_sets(sets)
        if self._explicit:
            largest = max(len(test) for _, test in self.plan.splits)
            importance.check_explicit_importances(largest, design.n_terms)

        def measure(fold: Fold, k: int) -> np.ndarray:
            how = fold.train.gram, term_sets, self.conditional
            maps = importance.shared_maps(design, *how)
            if self._explicit:
                return self._permuted(fold, term_sets, maps, k)
            return importance.exact_importances(fold.test, fold.beta, term_sets, maps)

        return cross_validate(self.plan.splits, folds, measure)

    @property
    def _explicit(self) -> bool:
        return self.n_permutations is not None or self.imputer is not None

    def _permuted(
        self, fold: Fold, term_sets: list[np.ndarray], maps: list[np.ndarray], k: int
    ) -> np.ndarray:
        """The importances on listed pairs, for an imputer or for drawn permutations."""
        train, test = fold.samples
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
        return np.array(rises) / fold.test.variance

    def _jackknife(
        self, models: Models, sets: list[list[int]], importances: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each layer's interval or, for a contrast, how each case moves its roots."""
        rows: list[dict] = []
        for pairs, own in zip(models.each(), importances, strict=True):
            design = pairs.design
            pairs = centred_pairs(pairs) if models.settings.stimulus_effects else pairs
            roots = root_replicates(pairs, design.term_sets(sets), self.conditional)
            moves = deviations(own, roots, used_cases(design))
            if self.confidence is None:
                rows.append({"deviations": moves, "n_cases": len(roots)})
            else:
                low, high = intervals(own, moves, len(roots), self.confidence)
                rows.append({"ci_low": low, "ci_high": high})
        return {key: np.array([row[key] for row in rows]) for key in rows[0]}

    def layers(
        self,
        layers: Mapping[Hashable, Responses],
        n_jobs: int | None = None,
        verbose: int = 0,
        name: str = "layer",
    ) -> Result:
        """The result of all these layers. One with nothing to explain gives NaN."""
        result, empty = self.varying(layers, n_jobs, verbose, name)
        report_empty(empty, len(layers), name)
        assert result is not None
        return result

    def varying(
        self,
        layers: Mapping[Hashable, Responses],
        n_jobs: int | None = None,
        verbose: int = 0,
        name: str = "layer",
        whose: str = "",
    ) -> tuple[Result | None, dict[Hashable, ConstantResponsesError]]:
        """What `layers` gives, if any layer varies, and why the others have NaN."""
        stack = stack_of(self.plan) if len(layers) >= MIN_STACKED_LAYERS else None
        labels = list(layers)

        def runs() -> Iterator[list[Layer]]:
            run, size = [], 0
            for k, label in enumerate(tqdm(labels, "Layers", disable=not verbose)):
                y = layers[label]
                run.append((k, place_of(label, len(labels), name) + whose, y))
                size += y.size + len(y) ** 2
                if stack is None or size > MAX_STACKED_NUMBERS or k + 1 == len(labels):
                    yield run
                    run, size = [], 0

        found = run_layers(partial(self._run, self._read, stack), runs(), n_jobs)
        empty = {
            labels[k]: why
            for (k, *_), why in sorted(found.items())
            if isinstance(why, ConstantResponsesError)
        }
        if (result := Result.join(found, len(labels))) is not None:
            warn_of_score(np.fmin.reduce(result.score))
        return result, empty

    def spheres(
        self,
        y: np.ndarray,
        neighbors: sparse.csr_array,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> Result:
        """The result of each sphere that `neighbors` makes of the units of y."""
        n_spheres = neighbors.shape[0]

        def runs() -> Iterator[tuple[int, np.ndarray, sparse.csr_array]]:
            with tqdm(total=n_spheres, desc="Spheres", disable=not verbose) as progress:
                for run in runs_of_spheres(np.diff(neighbors.indptr), len(y)):
                    units = np.unique((part := neighbors[run]).indices)
                    yield run.start, y[:, units], part[:, units]
                    progress.update(part.shape[0])

        found = run_layers(self._run_spheres, runs(), n_jobs)
        if (result := Result.join(found, n_spheres)) is None:
            raise ConstantResponsesError(
                "No sphere has distances to explain: each has no unit, or constant "
                "responses, or a stimulus on which the metric is undefined, as the "
                "correlation is for one that is equal in all units."
            )
        # Some sphere will always score badly, so the median counts.
        warn_of_score(np.nanmedian(result.score))
        return result

    def _run(
        self,
        read: Callable[[Stack | None, Responses], Result | Small],
        stack: Stack | None,
        run: list[Layer],
    ) -> Found:
        """Evaluate each of these layers, and the small ones together."""
        found: Found = {}
        small: dict[int, Small] = {}
        for k, place, y in run:
            if isinstance(outcome := attempt(partial(read, stack), place, y), Small):
                small[k] = outcome
            else:
                found[k,] = outcome
        if stack is not None and small:
            pairs, sums = zip(*small.values(), strict=True)
            found[*small] = self(Batch(self.plan, stack, sums, pairs))
        return found

    def _read(self, stack: Stack | None, y: Responses) -> Result | Small:
        models = self.plan.models(y if stack is None else y.in_memory())
        if stack is not None and (small := as_small(stack, models.pairs)):
            return small
        result, rows = self(models), models.design.stimuli
        if np.isnan(result.score) and np.isnan(models.pairs.moments(rows).variance):
            raise ConstantResponsesError("The distances in y are all equal.")
        return result

    def _run_spheres(self, run: tuple[int, np.ndarray, sparse.csr_array]) -> Found:
        start, y, neighbors = run
        settings, stack = self.plan.settings, stack_of(self.plan)
        together = clearly_vary(y, neighbors, settings.metric) & (stack is not None)
        rest = [
            (start + k, "", as_responses(y[:, units]))
            for k, units in enumerate(sphere_units(neighbors))
            if units.size and not together[k]
        ]
        found = self._run(self._read_sphere, stack, rest)
        if stack is not None and together.any():
            spheres = Spheres(y, neighbors[together], settings.metric)
            targets = spheres.targets(2 if settings.target == "squared" else 1)
            batch = Batch(self.plan, stack, map(stack.sums, targets), spheres)
            found[*(start + np.flatnonzero(together)).tolist()] = self(batch)
        return found

    def _read_sphere(self, stack: Stack | None, y: Responses) -> Result | Small:
        """Among many spheres, one on which the metric is undefined is merely empty."""
        try:
            return self._read(stack, y)
        except InputError as error:
            if error.parameter != "metric":
                raise
            raise ConstantResponsesError from None


def warn_of_score(score: float) -> None:
    """Warn of a model that fails on held-out stimuli."""
    if score < LOWEST_SCORE:
        warn(
            f"The held-out R² is below {LOWEST_SCORE}, far worse than no model, so the "
            "importances cannot be trusted. Look for a stray value in a continuous "
            "feature, a column that is no feature, an outlying response, or test folds "
            "that are small or unlike the training sets."
        )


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
    for sets in confounded(gram, len(design.features), term_sets):
        found = [names[k] for k in sets]
        relation = "identical" if len(sets) == 2 else "linearly dependent"
        warn(
            f"The features {found} have {relation} pair differences, so none of "
            "them can matter, or be significant, given the rest. That does not "
            "mean that they are not encoded. Test them as a group, with "
            f"feature_groups={{'name': {found}}}, or drop one.",
            "feature_groups",
        )
