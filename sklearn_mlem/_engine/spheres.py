"""The estimates and tests of a searchlight's spheres, a run of them at a time."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._checks import held_warnings
from .._inputs.responses import ConstantResponsesError, as_responses
from .._pairs.distances import EUCLIDEAN_POWERS
from .._pairs.features import Lookup
from .._pairs.spheres import Spheres
from .._stats.extremes import Extremes
from .._stats.flip_design import FlipDesign
from .._stats.flip_spheres import SphereFlips
from ..exceptions import InputError, InputWarning
from .batch import Batch, Estimates
from .result import Measure, Result

# Responses that differ by less than this share of their size may do so by rounding.
SLIGHT = 1e-5


class Run(NamedTuple):
    """What some spheres gave, by sphere and feature. One that is `empty` has NaN."""

    estimates: np.ndarray  # with a first axis for the fields of `Estimates`
    pvalues: np.ndarray
    item_pvalues: np.ndarray
    extremes: Extremes
    empty: np.ndarray
    warnings: list[InputWarning]


def measure_sphere(measure: Measure, y: np.ndarray) -> Result | None:
    """The plain route. None if there is nothing to explain, or no distance at all."""
    try:
        return measure(as_responses(y)) if y.size else None
    except InputError as error:
        if isinstance(error, ConstantResponsesError) or error.parameter == "metric":
            return None
        raise


class Searchlight:
    """A `Measure` for spheres, of which one has given this `first` result.

    It solves them together where it can, and else one by one.
    """

    def __init__(self, measure: Measure, first: Result, clusters: bool) -> None:
        assert first.verdict is not None
        self._measure, self._clusters = measure, clusters
        self._shape = first.verdict.statistics.shape
        self._metric = measure.plan.settings.metric
        self._flips: list[tuple[list[int], SphereFlips]] = []
        self._batch = None
        euclidean = isinstance(self._metric, str) and self._metric in EUCLIDEAN_POWERS
        if euclidean and (batch := Batch.of(measure)) and self._plan_flips(batch):
            self._batch = batch

    def _plan_flips(self, batch: Batch) -> bool:
        """Prepare the test and then those over items. False if one is no sign flip."""
        plan, test, design = self._measure.plan, self._measure.test, batch.design
        assert test is not None
        assert plan.shared is not None
        looks_up = any(isinstance(feature, Lookup) for feature in design.features)
        if test.method == "jackknife" or looks_up:
            return False
        names: list[Hashable] = list(batch.columns)
        how = self._measure.conditional, test.n_flips, plan.flip_seed
        by_items = test.partitions(plan.shared, batch.columns)
        for cases, own in [(design.mask.groups, batch.columns), *by_items]:
            flips = FlipDesign(design.features, list(own.values()), cases, *how)
            if len({c.key for b in flips.blocks for c in b.contrasts}) < len(own):
                return False
            self._flips.append(([names.index(k) for k in own], SphereFlips(flips)))
        return True

    def __call__(self, y: np.ndarray, neighbors: sparse.csr_array) -> Run:
        """The results of the spheres that `neighbors` makes of the units of y."""
        shape = neighbors.shape[0], self._shape[0]
        estimates = np.full((len(Estimates._fields), *shape), np.nan)
        pvalues, by_items = np.full((2, *shape), np.nan)
        statistics = np.full((*shape, self._shape[1]), np.nan)
        together, empty = np.zeros((2, shape[0]), dtype=bool)
        if self._batch is not None:
            together = _clearly_vary(y, neighbors, self._metric)
        if self._batch is not None and together.any():
            spheres = Spheres(y, neighbors[together], self._metric)
            exponent = 2 if self._measure.plan.settings.target == "squared" else 1
            sums = map(self._batch.stack.sums, spheres.targets(exponent))
            estimates[:, together] = self._batch(np.concatenate(list(sums)))
            pvalues[together], statistics[together] = self._flips[0][1](spheres)
            for where, flips in self._flips[1:]:
                by_items[np.ix_(together, where)] = flips(spheres).pvalues
        with held_warnings() as held:
            for k in np.flatnonzero(~together).tolist():
                result = measure_sphere(self._measure, y[:, units_of(neighbors, k)])
                if result is None or result.verdict is None:
                    empty[k] = True
                    continue
                estimates[:, k] = Estimates.of(result)
                pvalues[k], statistics[k], by_items[k], _ = result.verdict
        extremes = Extremes.of(statistics, self._clusters)
        once = list({str(warning): warning for warning in held}.values())
        return Run(estimates, pvalues, by_items, extremes, empty, once)


def units_of(neighbors: sparse.csr_array, k: int) -> np.ndarray:
    """The units of sphere `k`."""
    return neighbors.indices[neighbors.indptr[k] : neighbors.indptr[k + 1]]


def _clearly_vary(
    y: np.ndarray, neighbors: sparse.csr_array, metric: object
) -> np.ndarray:
    """The spheres whose distances exist, and are far from mere rounding error."""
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
