"""Many targets that are solved together: small layers, spheres, or single units."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple, Self, cast

import numpy as np
from scipy import sparse

from .._inputs.responses import Responses
from .._pairs.closed_form import ClosedFormPairs
from .._pairs.design import Design
from .._pairs.distances import EUCLIDEAN_POWERS, Euclidean, GroupCentred
from .._pairs.effects import remove_all_effects, remove_effects, solve_effects
from .._pairs.moments import Moments
from .._pairs.pairs import Pairs, Split
from .._pairs.routes import closed_form, make_pairs
from .._pairs.stacks import Spheres, Stack, added_moments, adds_up, is_small
from .._pairs.targets import Power
from .._pairs.units import running_units, split_units, unit_margins, unit_moments
from ..exceptions import InputError
from .encoding import check_usable
from .fit import Fold
from .folds import Splits
from .plan import Plan

# A wider layer has its signs flipped by itself, which is then less work.
MAX_SPHERE_UNITS = 128
# Responses that differ by less than this share of their size may do so by rounding.
SLIGHT = 1e-5
# The units' sums of more folds than this are not held together.
MAX_SHARED_FOLDS = 20


class Small(NamedTuple):
    """A layer that waits for others, with the sums that a stack took of it."""

    pairs: Pairs
    sums: np.ndarray
    unbiased: bool


def _shared_design(plan: Plan) -> Design | None:
    """The design, if all layers share one linear problem."""
    if plan.shared is None or plan.settings.tunes or plan.settings.learns_from_y:
        return None
    design = plan.shared.stimuli.design
    return None if design.interactions or design.mask.tables else design


def _sets(plan: Plan) -> list[np.ndarray]:
    return [np.arange(len(plan.table)), *chain(*plan.splits)]


def stack_of(plan: Plan) -> Stack | None:
    """The listed pairs, if all layers share one linear problem of few stimuli."""
    design, sets = _shared_design(plan), _sets(plan)
    if design is None or not is_small(design, len(sets)):
        return None
    return design.remember("stack", lambda: Stack(design, sets))


def as_small(stack: Stack, pairs: Pairs, unbiased: bool) -> Small | None:
    """The layer in a form that joins a batch, unless it needs a look of its own."""
    rows = pairs.design.stimuli
    if pairs.distances.usable is not None:
        return None
    distances = pairs.distances.tile(rows, rows)
    if np.ptp(first := distances[0, 1:]) <= 1e-6 * abs(first[0]):
        return None  # all distances may be equal
    return Small(pairs, stack.sums(pairs.target.apply(distances)[None]), unbiased)


class Centring:
    """Removes the stimulus effects of many targets from the folds of a plan."""

    def __init__(
        self, design: Design, splits: Splits, whole: Callable[[], np.ndarray]
    ) -> None:
        self._design, self._effects = design, None
        if splits.once:
            self._effects = solve_effects(design.mask, design.stimuli, whole())[0]

    def __call__(
        self, rows: np.ndarray, moments: Moments, margins: np.ndarray
    ) -> Moments:
        if self._effects is None:
            return remove_effects(self._design, rows, moments, margins)
        return remove_all_effects(self._design, rows, moments, margins, self._effects)


class Batch:
    """The models of small layers, on a first axis.

    `read` gives the moments and the margins of a set, with Σ t² if asked. The sets are
    all stimuli, and then the two sides of each fold.
    """

    is_light = True

    def __init__(
        self,
        plan: Plan,
        read: Callable[[int, bool], tuple[Moments, np.ndarray]],
        layers: Sequence[Pairs] | Spheres,
        unbiased: bool = False,
    ) -> None:
        assert plan.shared is not None
        self.settings, self.questions = plan.settings, plan.shared
        self.design = design = plan.shared.stimuli.design
        self.unbiased = unbiased
        self.effects = plan.settings.effects(len(design.stimuli), unbiased)
        self._splits, self._read, self._layers = plan.splits, read, layers
        self._whole = read(0, False)
        self.beta = self.settings.solve(
            design, self.whole(self.effects), design.stimuli
        )

    @classmethod
    def of_layers(cls, plan: Plan, stack: Stack, layers: Iterable[Small]) -> Self:
        """The batch of layers that are all `unbiased`, or all not."""
        pairs, sums, unbiased = zip(*layers, strict=True)
        return cls(
            plan, partial(stack.moments, np.concatenate(sums)), pairs, unbiased[0]
        )

    @classmethod
    def of_spheres(
        cls, plan: Plan, y: np.ndarray, neighbors: sparse.csr_array
    ) -> Self | None:
        """The batch of spheres that `clearly_vary`, if they can be solved together."""
        design, metric, sets = _shared_design(plan), plan.settings.metric, _sets(plan)
        if plan.shared is None or design is None:
            return None
        exponent = 2 if plan.settings.target == "squared" else 1
        spheres = centred = Spheres(y, neighbors, metric)
        if (groups := plan.shared.stimuli.balanced) is not None:
            centred = Spheres(GroupCentred(y, groups)[:], neighbors, metric)
        if adds_up(design, metric, exponent):
            moments = partial(added_moments, design, centred, exponent)
            return cls(plan, lambda k, squares: moments(sets[k], squares), spheres)
        if (stack := stack_of(plan)) is None:
            return None
        sums = np.concatenate(list(map(stack.sums, centred.targets(exponent))))
        return cls(plan, partial(stack.moments, sums), spheres)

    def whole(self, effects: bool) -> Moments:
        design, (moments, margins) = self.design, self._whole
        return (
            remove_effects(design, design.stimuli, moments, margins)
            if effects
            else moments
        )

    def folds(self) -> Iterator[Fold]:
        read = self._read
        centre = Centring(self.design, self._splits, lambda: self._whole[1])
        for k, split in enumerate(self._splits):
            sides = read(2 * k + 1, False), read(2 * k + 2, True)
            train, test = (
                centre(rows, *own) if self.effects else own[0]
                for rows, own in zip(split, sides, strict=True)
            )
            yield Fold(self.settings.solve(self.design, train, split[0]), train, test)

    def each(self) -> Iterable[Pairs]:
        if not isinstance(spheres := self._layers, Spheres):
            return spheres
        target = Power(2 if self.settings.target == "squared" else 1)
        groups = self.questions.stimuli.balanced
        sources = (
            own if groups is None else own.between(groups) for own in spheres.each()
        )
        return (make_pairs(self.design, own, target) for own in sources)

    def flipped(self) -> Iterable[Pairs | Spheres]:
        if isinstance(layers := self._layers, Spheres):
            return [layers]
        sources = [pairs.distances.raw or pairs.distances for pairs in layers]
        narrow = [
            source.y
            for source in sources
            if isinstance(source, Euclidean) and source.width <= MAX_SPHERE_UNITS
        ]
        if len(narrow) < len(layers):
            return layers
        return [Spheres.of(narrow, self.settings.metric)]


def clearly_vary(
    y: np.ndarray, neighbors: sparse.csr_array, metric: object
) -> np.ndarray:
    """The spheres whose distances are Euclidean, and far from mere rounding error."""
    if not isinstance(metric, str) or metric not in EUCLIDEAN_POWERS:
        return np.zeros(neighbors.shape[0], dtype=bool)
    y = y.astype(float)
    clear = neighbors @ (np.ptp(y, axis=0) > SLIGHT * abs(y[0])) > 0
    if metric not in ("cosine", "correlation"):
        return clear
    sizes = np.maximum(np.diff(neighbors.indptr), 1)[:, None]
    squares = neighbors @ (y**2).T
    sums = neighbors @ y.T * (metric == "correlation")
    norms = squares - sums**2 / sizes
    clear &= (norms > SLIGHT**2 * squares).all(axis=1)
    # Rows that are all parallel to the first have no distances.
    inner = neighbors @ (y * y[0]).T - sums * sums[:, :1] / sizes
    aligned = (1 - SLIGHT) * np.sqrt(abs(norms * norms[:, :1]))
    return clear & (inner < aligned).any(axis=1)


@dataclass(frozen=True)
class UnitFold:
    """One split, with the model of each unit."""

    split: Split
    fold: Fold
    pairs: ClosedFormPairs


class UnitModels:
    """A plan whose estimator lets each unit have a model of its own."""

    UNSUPPORTED = (
        "Models of single units are solved together, which takes responses and an "
        "MLEMRegressor with the default metric, target, interactions and "
        "feature_distances. For any other estimator, treat each unit as a layer: "
        "layer_profile(features, y[:, :, None], estimator=estimator)."
    )

    def __init__(self, plan: Plan) -> None:
        if plan.shared is None or plan.settings.tunes:
            raise TypeError(self.UNSUPPORTED)
        if plan.settings.interactions or plan.settings.metric != "euclidean":
            raise InputError(self.UNSUPPORTED)
        self.plan, self.questions = plan, plan.shared
        self.design = plan.shared.stimuli.design
        self.effects = plan.settings.effects(len(plan.table), False)
        # Where all pairs count, the sums that give the moments also give the effects.
        self._closed = self.effects and not (self.design.mask or plan.splits.once)
        self._by_margins = self.effects and not self._closed

    def units(self, y: Responses) -> Iterator[tuple[np.ndarray, list[list[Split]]]]:
        """The stimuli by units, with the rounds of splits that see them so."""
        plan, design = self.plan, self.design
        if (whole := closed_form(plan.models(y).pairs)) is None:
            raise InputError(self.UNSUPPORTED)
        for k, (train, test) in enumerate(plan.splits):
            check_usable(design.gram(train)[0, 0], f"Training fold {k}")
            check_usable(design.gram(test)[0, 0], f"Test fold {k}")
        if not plan.settings.learns_from_y:
            yield whole.distances.y[:], plan.splits.rounds()
            return
        for train, test in plan.splits:
            encoded = self.questions.stimuli.encode(plan.settings, y, train)
            yield cast(Euclidean, encoded.distances).y[:], [[(train, test)]]

    def folds(self, y: Responses) -> Iterator[UnitFold]:
        """The folds of these responses."""
        for units, rounds in self.units(y):
            yield from self.split(units, rounds)

    def split(
        self, units: np.ndarray, rounds: Sequence[list[Split]]
    ) -> Iterator[UnitFold]:
        """The folds of what `units` gave, or of any other array of that length."""
        design = self.design
        pairs = closed_form(make_pairs(design, Euclidean(units), Power(2)))
        assert pairs is not None
        margins = partial(unit_margins, design, pairs)
        centre = Centring(design, self.plan.splits, lambda: margins(design.stimuli))

        def finish(rows: np.ndarray, total: Moments) -> Moments:
            own = unit_moments(design, pairs, rows, total=total)
            return centre(rows, own, margins(rows)) if self._by_margins else own

        for splits in rounds:
            many = len(splits) > MAX_SHARED_FOLDS
            for part in [[split] for split in splits] if many else [splits]:
                every = split_units(pairs, part, self._closed)
                for split, totals in zip(part, every, strict=True):
                    train, test = map(finish, split, totals)
                    beta = self.plan.settings.solve(design, train, split[0])
                    yield UnitFold(split, Fold(beta, train, test), pairs)

    def running(self, units: UnitFold, order: np.ndarray) -> Fold:
        """The fold for the first d units of an `order` together, for every d."""
        design, (rows, held_out), own = self.design, units.split, units.fold.train
        train = Moments(own.gram, own.cross[order].cumsum(axis=0))
        total = running_units(units.pairs, order, held_out, self._closed)
        test = unit_moments(design, units.pairs, held_out, order, total)

        def margins(rows: np.ndarray) -> np.ndarray:
            return unit_margins(design, units.pairs, rows)[:, order].cumsum(axis=1)

        if self._by_margins:
            centre = Centring(design, self.plan.splits, lambda: margins(design.stimuli))
            test = centre(held_out, test, margins(held_out))
        return Fold(self.plan.settings.solve(design, train, rows), train, test)
