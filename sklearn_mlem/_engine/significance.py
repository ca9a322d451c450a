"""Whether each feature matters: by sign flips, or else by the jackknife."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .._checks import check_count, check_option, warn
from .._pairs.design import (
    Categorical,
    Design,
    Feature,
    Items,
    Lookup,
    Predicted,
    count_distinct,
    digest,
    share_between,
    values_of,
)
from .._pairs.effects import centred_pairs
from .._pairs.pairs import Pairs
from .._pairs.routes import regroup
from .._pairs.stacks import Spheres
from .._stats import jackknife
from .._stats.corrections import Tests
from .._stats.flip_design import (
    MAX_LEVELS,
    FlipDesign,
    Hypothesis,
    count_columns,
    make_regressors,
)
from .._stats.flips import Flipped, filled, flip_test, lowest_pvalue
from ..exceptions import InputError
from .plan import Models
from .questions import Question

TESTS = ("auto", "signflip")
# With fewer groups, even the rarest of their flips has a chance above 0.05.
MIN_GROUPS = 6
# A matrix is filled in for the test if no stimulus lacks over this share of its pairs.
FEW_MASKED = 0.1


@dataclass(frozen=True)
class Significance:
    """The user's choice of test."""

    method: str = "auto"
    n_flips: int = 999
    clusters: bool = False  # whether to keep what a test of clusters needs
    only_z: bool = False  # for one subject, whose own p-values nobody reads

    def __post_init__(self) -> None:
        check_option("test", self.method, TESTS)
        check_count("n_flips", self.n_flips, 19)

    def __call__(
        self, models: Models, seed: int
    ) -> tuple[dict[str, Tests], dict[str, np.ndarray]]:
        """Test each question over stimuli or groups, and then over its items.

        With items, it also counts those of each question.
        """
        questions, design = models.questions, models.design
        if design.mask.groups is not None and not self.only_z:
            _warn_of_few_groups(len(np.unique(design.mask.groups)))
        judge = Judge(self, models, seed)
        found = judge({k: None for k, q in enumerate(questions) if not q.blank})
        # A feature that joins levels of another must also hold with those as the cases.
        joining = {k: q.levels for k, q in enumerate(questions) if q.levels is not None}
        if joining:
            own, rows = judge(joining, MIN_GROUPS), list(joining)
            own = _both(own, found)
            found = _common_flips(found, own.statistics.shape[2])
            own = _common_flips(own, found.statistics.shape[2])
            for mine, theirs in zip(found, own, strict=True):
                mine[:, rows] = theirs[:, rows]
        lacking = [
            q.name
            for q, p in zip(questions, found.pvalues[0], strict=True)
            if p != p and not q.blank
        ]
        if lacking and not self.only_z:
            warn(
                f"The features {lacking} leave nothing to flip, as when the others "
                "determine them, so their p-values are NaN. test='auto' gives them the "
                "jackknife's.",
                "test",
            )
        tests = {"stimuli": self._tests(found, joining)}
        if self.only_z:
            thin = [_is_thin(design, question) for question in questions]
            return tests, {"thin": np.tile(thin, (len(found.pvalues), 1))}
        if not questions.has_items:
            return tests, {}
        items = {
            k: q.items
            for k, q in enumerate(questions)
            if q.items is not None and not q.blank
        }
        tests["items"] = self._tests(_both(judge(items), found), items)
        counts = np.full(found.pvalues.shape, np.nan)
        for k, codes in items.items():
            counts[:, k] = _count(design, questions[k], codes)
        return tests, {"n_items": counts}

    def _tests(self, found: Flipped, cases: Mapping[int, np.ndarray]) -> Tests:
        """The tests, in a family for each way to divide the stimuli into `cases`."""
        keys = [k in cases and digest(cases[k]) for k in range(found.pvalues.shape[1])]
        families = np.array([keys.index(key) for key in keys])
        return Tests.of(*found, self.clusters, families=families)


class Judge:
    """Runs the tests of some models, whose questions may have their own cases."""

    def __init__(
        self,
        test: Significance,
        models: Models,
        seed: int,
        signs: np.ndarray | None = None,
    ) -> None:
        self._test, self._models, self._seed = test, models, seed
        self._signs = signs  # of the items, if they are shared with other subjects
        self._questions, self._design = (
            models.questions,
            models.questions.stimuli.design,
        )
        self._layers = list(models.flipped())
        sizes = (len(own) if isinstance(own, Spheres) else 1 for own in self._layers)
        self._shape = sum(sizes), len(self._questions)
        self._obstacle = _obstacle(self._design)
        if self._obstacle is None and models.design.mask.tables:
            self._fill()

    def _fill(self) -> None:
        """Fill in the masked pairs of a matrix, if every stimulus lacks only a few."""
        (pairs,), design = self._models.each(), self._design
        assert pairs.distances.usable is not None
        if (~pairs.distances.usable).sum(axis=1).max() > max(
            1, FEW_MASKED * len(design.stimuli)
        ):
            self._obstacle = "many masked pairs"
            return
        features = [f for f in design.features if not isinstance(f, Predicted)]
        features += groups_as_nuisance(design, range(design.n_features))
        rows, rng = design.stimuli, np.random.default_rng(self._seed)
        few = {
            k: f for k, f in enumerate(features) if count_columns(f, rows) < MAX_LEVELS
        }
        regressors = make_regressors(few, rows, set(), len(rows) - 1, rng)
        self._layers = [filled(pairs, regressors.matrix)]

    def __call__(
        self, cases: Mapping[int, np.ndarray | None], least: int = 0
    ) -> Flipped:
        """Test these questions, each over its items, or else over stimuli or groups.

        With under `least` items, nothing is flipped.
        """
        shared: dict[Hashable, list[int]] = defaultdict(list)
        for k, codes in cases.items():
            shared[codes is not None and digest(codes)].append(k)
        parts = [(own, self._run(own, cases[own[0]], least)) for own in shared.values()]
        n_flips = max((part.statistics.shape[2] for _, part in parts), default=1)
        found = _untested(self._shape, n_flips)
        for own, part in parts:
            for whole, values in zip(found, _common_flips(part, n_flips), strict=True):
                whole[:, own] = values
        return found

    def _run(self, rows: list[int], items: np.ndarray | None, least: int) -> Flipped:
        questions, test = [self._questions[k] for k in rows], self._test
        if self._obstacle is not None and test.method == "signflip":
            raise InputError(
                f"Sign flips do not apply with {self._obstacle}. test='auto' then uses "
                "the jackknife, on the model with stimulus effects.",
                parameter="test",
            )
        if items is not None:  # a stimulus without one is a case by itself
            items = np.where(items < 0, items.max() + np.cumsum(items < 0), items)
        if items is not None and items.max() + 1 < least:
            found, items = _untested((self._shape[0], len(rows))), None
        elif self._obstacle is not None:
            found = _untested((self._shape[0], len(rows)))
        else:
            key = "flips", *rows, items is not None and digest(items), test, self._seed
            flips = self._design.remember(key, lambda: self._flips(questions, items))
            parts = [flip_test(flips, layers) for layers in self._layers]
            found = Flipped(*map(np.concatenate, zip(*parts, strict=True)))
        left = np.flatnonzero(np.isnan(found.pvalues[0]))
        if test.method == "auto" and left.size and not test.only_z:
            chosen = [questions[k] for k in left]
            each = [_jackknife(pairs, chosen, items) for pairs in self._models.each()]
            found.pvalues[:, left], found.floors[:, left] = np.swapaxes(each, 0, 1)
        return found

    def _flips(self, questions: list[Question], items: np.ndarray | None) -> FlipDesign:
        design, groups = self._design, self._design.mask.groups
        features, hypotheses = list(design.features), [q.hypothesis for q in questions]
        if items is not None:
            for k, (members, pool) in enumerate(hypotheses):
                if added := groups_as_nuisance(design, members):
                    hypotheses[k] = Hypothesis(members, (*pool, len(design.features)))
                    features = [*design.features, *added]
        cases, conditional = (
            groups if items is None else items,
            self._questions.conditional,
        )
        given = self._test.n_flips, self._seed, self._signs
        return FlipDesign(features, hypotheses, cases, conditional, *given)


def groups_as_nuisance(design: Design, members: Iterable[int]) -> list[Feature]:
    """The groups as a feature, if one of the `members` varies inside them.

    That removes their means in a test over items. Each takes a column, so they must be
    few.
    """
    if (groups := design.mask.groups) is None or groups.max() >= MAX_LEVELS:
        return []
    inside = any(share_between(design.features[f], groups) < 1 - 1e-9 for f in members)
    return [Items(groups, int(groups.max()) + 1)] if inside else []


def _untested(shape: tuple[int, int], n_flips: int = 1) -> Flipped:
    return Flipped(*(np.full((*shape, *axis), np.nan) for axis in ((), (), (n_flips,))))


def _both(first: Flipped, second: Flipped) -> Flipped:
    """The `first` tests, with the p-value that it takes to pass the `second` too."""
    pvalues, floors = (
        np.maximum(a, np.nan_to_num(b))
        for a, b in zip(first[:2], second[:2], strict=True)
    )
    return Flipped(pvalues, floors, first.statistics)


def _common_flips(found: Flipped, n_flips: int) -> Flipped:
    """Tests that took all of their few flips, with those repeated to fill `n_flips`."""
    if (n_own := found.statistics.shape[2]) >= n_flips:
        return found
    return found._replace(statistics=found.statistics[..., np.arange(n_flips) % n_own])


def _jackknife(
    pairs: Pairs, questions: Sequence[Question], items: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The jackknife's p-values, with stimulus effects, and their floors."""
    pairs = pairs if items is None else regroup(pairs, items)
    design, groups = pairs.design, pairs.design.mask.groups
    found = np.full(len(questions), np.nan)
    if groups is None or len(np.unique(groups)) > 2:
        found = jackknife.pvalues(centred_pairs(pairs), [q.terms for q in questions])
    # No test of so few cases can be surer than their flips could be.
    floors = [lowest_pvalue(_count(design, q, groups)) for q in questions]
    lowest = np.where(np.isnan(found), 1, floors)
    return np.fmax(found, lowest), lowest


def _obstacle(design: Design) -> str | None:
    """What keeps the distances from being read as shifts of responses, if anything."""
    if design.interactions:
        return "interactions=True"
    looks_up = any(isinstance(feature, Lookup) for feature in design.features)
    return "feature_distances" if looks_up else None


def _is_thin(design: Design, question: Question) -> bool:
    """Whether under three cases hold a level, so that z is 0 whatever its effect."""
    cases = design.mask.groups if question.levels is None else question.levels
    cases = design.stimuli if cases is None else cases
    for feature in (design.features[f] for f in question.members):
        held = np.unique(np.c_[values_of(feature), cases][feature.present], axis=0)
        counts = np.unique_counts(held[:, 0]).counts
        is_score = not isinstance(feature, Categorical) and len(counts) > 2
        if is_score or np.count_nonzero(counts >= 3) > 1:
            return False
    return True


def _count(design: Design, question: Question, groups: np.ndarray | None) -> int:
    """The stimuli, or the groups, that have a value of the question's features."""
    present = np.any([design.features[f].present for f in question.members], axis=0)
    return count_distinct((design.stimuli if groups is None else groups)[present])


def _warn_of_few_groups(n_groups: int) -> None:
    if n_groups < MIN_GROUPS:
        warn(
            f"With {n_groups} groups no p-value is below {lowest_pvalue(n_groups):g}, "
            f"however strong a feature is. It takes {MIN_GROUPS} groups to reach 0.05.",
            "groups",
        )
