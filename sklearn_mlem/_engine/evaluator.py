"""The one evaluator: from responses to importances, scores, tests and intervals.

Layers, spheres, time points and a subject's regions are all *layers* here. They stand
on the first axis of a `Result`, and a single y is a batch of one.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from tqdm.auto import tqdm

from .._checks import check_count, check_fraction, warn
from .._inputs.responses import ConstantResponsesError, Responses, as_responses
from .._pairs.blocks import BLOCK_SIZE, blas_threads
from .._pairs.design import Design
from .._pairs.effects import centred_pairs, term_effects
from .._pairs.moments import term_covariance
from .._pairs.stacks import Stack, runs_of_spheres, sphere_units
from .._stats import importance
from .._stats.corrections import Tests
from .._stats.importance import TermSet
from .._stats.intervals import intervals, jackknife_errors
from .._stats.jackknife import free_weights
from ..exceptions import InputError
from .batches import Batch, Small, as_small, clearly_vary, stack_of
from .fit import Fold, cross_validate
from .folds import over_folds
from .layers import attempt, place_of, report_empty, run_layers
from .plan import Models, Plan
from .questions import Questions
from .result import Result
from .significance import Significance
from .wrappers import seeded

# What some layers gave, under their positions.
Found = dict[tuple[int, ...], Result | ConstantResponsesError]
Layer = tuple[int, str, Responses]  # its position, its place in a message, and its y

LOWEST_SCORE = -1
# Weights that need no folds take stimulus effects from this many stimuli up.
MIN_FREE_EFFECTS = 8
# Fewer layers than this do not repay the listing of their pairs.
MIN_STACKED_LAYERS = 4
MAX_STACKED_NUMBERS = 8 * BLOCK_SIZE


@dataclass(frozen=True)
class Evaluator:
    """How importances are measured on a plan, and what is wanted beside them."""

    plan: Plan
    test: Significance | None = None
    confidence: float | None = None
    errors: bool = False  # whether to keep what a contrast of two results needs
    free_weights: bool = False
    n_permutations: int | None = None
    imputer: BaseEstimator | None = None

    def __post_init__(self) -> None:
        if self.confidence is not None:
            check_fraction("confidence", self.confidence)
        if self.n_permutations is not None:
            check_count("n_permutations", self.n_permutations)
        if self.imputer is not None and not self.plan.asked.conditional:
            raise InputError("imputer is the conditional model; set conditional=True.")

    def __call__(self, models: Models, verbose: int = 0) -> Result:
        """The result of one y's models, or of a batch's."""
        with blas_threads(1) if models.is_light else nullcontext():
            return self._evaluate(models, verbose)

    def _evaluate(self, models: Models, verbose: int) -> Result:
        questions, splits, folds = models.questions, self.plan.splits, models.folds()
        if verbose:
            folds = tqdm(folds, desc="Folds", total=len(splits))
        found = self.cross_validate(models.design, questions, models.effects, folds)
        found = found.reshape(len(found), -1, found.shape[-1]).swapaxes(0, 1)
        values = {"scores": found[:, 0], "importances": found[:, 1:]}
        blank = np.where(
            _measurable(models.design, questions, models.effects), 0, np.nan
        )
        tests: dict[str, Tests] = {}
        if self.test is not None:
            beta = np.atleast_2d(models.beta)[:, 1:]
            weights = [beta[:, question.members].sum(axis=1) for question in questions]
            values["weight"] = np.transpose(weights) + blank
            tests, counts = self.test(models, self.plan.flip_seed)
            values |= counts
        if self.free_weights:
            values["free_weight"] = np.atleast_2d(_free_weights(models))
        if self.confidence is not None or self.errors:
            values |= self._jackknife(models, over_folds(found[:, 1:])[0])
        stimuli = questions.stimuli
        choices = {
            "stimulus_effects": models.effects,
            "effects_removed_once": models.effects and splits.once,
            "group_means_subtracted": stimuli.balanced is not None
            and next(iter(models.each())).distances.raw is not None,
            "copies_as_groups": stimuli.groups.names is None
            and stimuli.groups.codes is not None,
            "n_folds": len(splits) // splits.n_rounds,
            "n_rounds": splits.n_rounds,
        }
        return Result(questions.names, values, tests, choices)

    def cross_validate(
        self, design: Design, questions: Questions, effects: bool, folds: Iterable[Fold]
    ) -> np.ndarray:
        """The held-out R², and then the importance of each question."""
        term_sets = questions.term_sets
        if self._explicit:
            largest = max(len(test) for _, test in self.plan.splits)
            importance.check_explicit_importances(largest, design.n_terms)

        def measure(fold: Fold, k: int) -> np.ndarray:
            maps = importance.shared_maps(design, fold.train.gram, term_sets)
            if self._explicit:
                return self._permuted(fold, term_sets, maps, k)
            return importance.exact_importances(fold.test, fold.beta, term_sets, maps)

        found = cross_validate(self.plan.splits, folds, measure)
        found[1:][~_measurable(design, questions, effects)] = np.nan
        return found

    @property
    def _explicit(self) -> bool:
        return self.n_permutations is not None or self.imputer is not None

    def _permuted(
        self, fold: Fold, term_sets: list[TermSet], maps: list[np.ndarray], k: int
    ) -> np.ndarray:
        """The importances on listed pairs, for an imputer or for drawn permutations."""
        train, test = fold.samples
        rng = np.random.default_rng([self.plan.seed, k])
        z, t = importance.explicit_pairs(test.listed(), test.rows)
        means = fold.train.gram[0, :, None] / fold.train.n_pairs
        residuals = (m @ (z - means) for m in maps)
        if (imputer := seeded(self.imputer, self.plan.seed)) is not None:
            known = importance.training_terms(train.listed().design, train.rows, rng)
            residuals = (
                importance.imputed_residual(imputer, known, z, s) for s in term_sets
            )
        # Without an intercept, the residual's training mean is not 0.
        r = t - fold.beta @ (z - means) - fold.train.cross[0] / fold.train.n_pairs
        rises = []
        for terms, residual in zip(term_sets, residuals, strict=True):
            u = fold.beta[terms.own] @ residual
            rises.append(importance.permuted_rise(u, r, self.n_permutations, rng))
            # No permutation inside the fold shows how far its means lie from training.
            if fold.test.around is not None:
                rises[-1] += 2 * u.mean() * (u + r).mean()
        return np.array(rises) / fold.test.variance

    def _jackknife(
        self, models: Models, importances: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each layer's interval or, for a contrast, its `Errors`."""
        rows: list[dict] = []
        for pairs, own in zip(models.each(), importances, strict=True):
            pairs = centred_pairs(pairs) if models.effects else pairs
            errors = jackknife_errors(pairs, models.questions.term_sets, own)
            if self.confidence is None:
                rows.append(errors._asdict())
            else:
                low, high = intervals(own, errors, self.confidence)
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

        with blas_threads(1):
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
        for unbiased in {own.unbiased for own in small.values()}:
            alike = {k: own for k, own in small.items() if own.unbiased == unbiased}
            assert stack is not None
            found[*alike] = self(Batch.of_layers(self.plan, stack, alike.values()))
        return found

    def _read(self, stack: Stack | None, y: Responses) -> Result | Small:
        models = self.plan.models(y if stack is None else y.in_memory())
        if stack is not None and (small := as_small(stack, models.pairs, y.unbiased)):
            return small
        result, rows = self(models), models.design.stimuli
        if np.isnan(result.score) and np.isnan(models.pairs.moments(rows).variance):
            raise ConstantResponsesError("The distances in y are all equal.")
        return result

    def _run_spheres(self, run: tuple[int, np.ndarray, sparse.csr_array]) -> Found:
        start, y, neighbors = run
        found: Found = {}
        together = np.flatnonzero(clearly_vary(y, neighbors, self.plan.settings.metric))
        if together.size and (
            batch := Batch.of_spheres(self.plan, y, neighbors[together])
        ):
            found[*(start + together).tolist()] = self(batch)
        done = {k for positions in found for k in positions}
        rest = [
            (k, "", as_responses(y[:, units]))
            for k, units in enumerate(sphere_units(neighbors), start)
            if units.size and k not in done
        ]
        stack = stack_of(self.plan) if rest else None
        return found | self._run(self._read_sphere, stack, rest)

    def _read_sphere(self, stack: Stack | None, y: Responses) -> Result | Small:
        """Among many spheres, one on which the metric is undefined is merely empty."""
        try:
            return self._read(stack, y)
        except InputError as error:
            if error.parameter != "metric":
                raise
            raise ConstantResponsesError from None


class WeightsAlone(Evaluator):
    """Gives the weights that are tested across subjects, without folds or tests."""

    def _evaluate(self, models: Models, verbose: int) -> Result:
        weights = np.atleast_2d(_free_weights(models))
        values = {"free_weight": weights, "scores": np.zeros((len(weights), 1))}
        return Result(models.questions.names, values, {}, {})


def warn_of_score(score: float) -> None:
    """Warn of a model that fails on held-out stimuli."""
    if score < LOWEST_SCORE:
        warn(
            f"The held-out R² is below {LOWEST_SCORE}, far worse than no model, so the "
            "importances cannot be trusted. Look for a stray value in a continuous "
            "feature, a column that is no feature, an outlying response, too many "
            "features for so few stimuli, or test folds unlike the training sets."
        )


def _measurable(design: Design, questions: Questions, effects: bool) -> np.ndarray:
    """Which questions have an importance.

    A feature that marks one stimulus cannot be told from that stimulus's effect.
    """

    def compute() -> np.ndarray:
        gram = term_effects(design, rows)[1] if effects else design.gram(rows)
        left = (
            term_covariance(gram).diagonal()
            > 1e-9 * design.gram(rows)[0] ** 2 / gram[0, 0] ** 2
        )
        return np.array([not q.blank and left[q.terms.own].any() for q in questions])

    rows = design.stimuli
    return design.remember(("measurable", effects), compute)


def _free_weights(models: Models) -> np.ndarray:
    """The weights that are tested across subjects, which need no folds."""
    design, questions, settings = models.design, models.questions, models.settings
    effects = settings.effects(len(design.stimuli), models.unbiased, MIN_FREE_EFFECTS)
    plain = _measurable(design, questions, False)
    if effects and settings.stimulus_effects == "auto":
        effects = np.array_equal(_measurable(design, questions, True), plain)
    given = models.whole(effects), questions.term_sets, settings.fit_intercept
    return np.where(plain, free_weights(design, *given), np.nan)
