"""Distances between conditions that noise does not inflate."""

import math
from collections.abc import Hashable, Mapping
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._checks import check_flag, warn, warnings_once
from .._distance_matrix import DistanceMatrix, cross_validated
from .._engine.layers import report_empty
from .._inputs.layers import Layers, LayersLike
from .._inputs.responses import (
    ConstantResponsesError,
    MissingResponsesError,
    Responses,
)
from .._pairs.blocks import check_square
from ..exceptions import InputError
from ._noise import code_trials, means


def crossnobis(
    responses: LayersLike,
    conditions: ArrayLike,
    runs: ArrayLike,
    *,
    order: ArrayLike | None = None,
    precision: ArrayLike | Mapping[Hashable, ArrayLike] | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    standardize: bool = True,
) -> DistanceMatrix | dict[Hashable, DistanceMatrix]:
    """Estimate the squared distances between conditions, across independent runs.

    Each run gives the difference δ between two conditions' mean responses. Their
    crossnobis distance (Walther et al. 2016) is the mean, over every two runs m and n
    that have both conditions, of::

        δ_mᵀ P δ_n / n_units

    where P is the precision of the noise. The noise of two runs is independent, so
    it adds nothing on average: conditions that do not differ get a distance near 0,
    of either sign.

    Every run counts alike, however many trials it has. When each run has the same
    number of trials of a condition, the result is rsatoolbox's.

    Parameters
    ----------
    responses : array-like of shape (n_trials, n_units), or layers
        The response to each trial. Layers are an array of shape (n_trials, n_layers,
        n_units), a mapping such as :func:`windows` gives, or MNE's ``Epochs``, whose
        times are the layers.
    conditions : array-like of shape (n_trials,)
        The condition, or stimulus, of each trial.
    runs : array-like of shape (n_trials,)
        The run of each trial: any partition whose parts have independent noise.
    order : array-like of shape (n_conditions,), default=None
        The conditions in the order that the result is to have, which makes subjects
        with other sequences of trials agree. By default, that of first appearance.
    precision : array-like of shape (n_units, n_units), or mapping, default=None
        The inverse of the covariance of the noise, such as a
        :class:`NoiseNormalizer`'s ``precision_``, or one under each layer's label.
        By default it is the identity, which is right for whitened responses.
    axis : int, default=1
        The axis of the layers in an array of three dimensions.
    labels : array-like of shape (n_layers,), default=None
        The names of the layers.
    standardize : bool, default=True
        Whether recordings are equalised, as :func:`read_recording` describes. They
        never are with a `precision`, which is in the units that were recorded.

    Returns
    -------
    distances : DistanceMatrix, or dict of DistanceMatrix
        Squared distances, or those of each layer. Their ``labels`` are the conditions
        in the `order` that the rows of the features must follow. Two conditions that
        share fewer than two runs have NaN, with a warning. So has a layer that is all
        NaN or has no unit.

    Examples
    --------
    >>> from sklearn_mlem.neuro import crossnobis
    >>> responses = [[1, 0], [3, 1], [0, 1], [4, 0]]
    >>> distances = crossnobis(responses, ["face", "house"] * 2, runs=[1, 1, 2, 2])
    >>> distances.to_frame()
           face  house
    face    0.0    3.5
    house   3.5    0.0
    """
    check_flag("standardize", standardize)
    layers = Layers(responses, axis, labels, standardize and precision is None)
    trials, distances = None, {}
    empty: dict[Hashable, ConstantResponsesError] = {}
    with warnings_once():
        for label, y in layers.items():
            trials = trials or _Trials(conditions, runs, len(y), order)
            trials.check(y)
            try:
                units = y.units("crossnobis")
            except MissingResponsesError as error:
                empty[label], distances[label] = error, trials.unknown()
                continue
            if precision is None:
                y.warn_of_misreading("squared")
            weights = _precision(precision, label, units.shape[1])
            distances[label] = trials.distances(units, weights)
    report_empty(empty, len(layers))
    return distances if layers.stacked else next(iter(distances.values()))


class _Trials:
    """Which conditions each run has, which is the same in all layers."""

    def __init__(
        self, conditions: ArrayLike, runs: ArrayLike, n_trials: int, order: Any
    ) -> None:
        self.given = conditions, runs
        self.codes, self.names = code_trials(conditions, n_trials, "conditions")
        if order is not None:
            wanted = pd.Index(list(order), name=self.names.name)
            odd = [*wanted[wanted.duplicated()], *set(wanted) ^ set(self.names)]
            if odd:
                message = f"order must have each condition once, but see {odd[0]!r}."
                raise InputError(message, parameter="order")
            self.codes, self.names = wanted.get_indexer(self.names)[self.codes], wanted
        run_codes, run_names = code_trials(runs, n_trials, "runs")
        if len(run_names) < 2:
            raise InputError(
                "crossnobis compares independent runs, but all trials are in the run "
                f"{run_names.tolist()[0]!r}. Split them into parts with independent "
                "noise, such as blocks of time, and pass those as runs.",
                parameter="runs",
            )
        if len(self.names) < 2:
            message = "A distance needs two conditions, but all trials have one."
            raise InputError(message, parameter="conditions")
        check_square(len(self.names), "Use fewer conditions.")
        self.rows = [np.flatnonzero(run_codes == run) for run in range(len(run_names))]
        self.present = np.zeros((len(self.rows), len(self.names)), dtype=bool)
        self.present[run_codes, self.codes] = True
        shared = self.present.T.astype(float) @ self.present
        self.n_products = np.where(shared > 1, shared * (shared - 1), np.nan)
        self._check_pairs()

    def _check_pairs(self) -> None:
        lacking = np.argwhere(np.triu(np.isnan(self.n_products), 1))
        if len(lacking) == len(self.names) * (len(self.names) - 1) // 2:
            raise InputError(
                "No two conditions are together in two runs, so no distance can be "
                "estimated. Each run must hold several conditions, and repeat those "
                "of another run.",
                parameter="runs",
            )
        if len(lacking):
            a, b = self.names[lacking[0]].tolist()
            warn(
                f"The conditions {a!r} and {b!r} are together in fewer than two runs, "
                f"so their distance is NaN ({len(lacking)} such pairs in all).",
                "runs",
            )

    def check(self, y: Responses) -> None:
        """Refuse responses whose own labels put the trials in another order."""
        for values, default in zip(self.given, ("conditions", "runs"), strict=True):
            if isinstance(values, pd.Series):
                y.check_rows(values.to_frame(values.name or default))
        if len(y) != len(self.codes):
            raise InputError(
                f"All layers must hold the same trials; got {len(self.codes)} and "
                f"{len(y)}."
            )

    def unknown(self) -> DistanceMatrix:
        """The distances of a layer without any response."""
        pairs = np.full(math.comb(len(self.names), 2), np.nan)
        return cross_validated(pairs, self.names)

    def distances(self, y: np.ndarray, precision: np.ndarray | None) -> DistanceMatrix:
        """The crossnobis distances of one layer."""
        # Runs that have the same conditions enter the products through their sum.
        sums: dict[tuple[int, ...], np.ndarray] = {}
        total = np.zeros(self.n_products.shape)
        for rows, present in zip(self.rows, self.present, strict=True):
            run = means(y[rows], self.codes[rows])
            run = run - run.mean(axis=0)  # a baseline would cost the products digits
            has = np.flatnonzero(present)
            sums[tuple(has)] = sums.get(tuple(has), 0) + run
            total[np.ix_(has, has)] -= _contrasts(_weigh(run, precision), run)
        weighed = {has: _weigh(run, precision) for has, run in sums.items()}
        for ours, theirs in combinations_with_replacement(sums, 2):
            both, i, j = np.intersect1d(ours, theirs, return_indices=True)
            products = _contrasts(weighed[ours][i], sums[theirs][j])
            total[np.ix_(both, both)] += products if ours == theirs else 2 * products
        total /= self.n_products * y.shape[1]
        pairs = total[np.triu_indices(len(total), 1)]
        return cross_validated(pairs, self.names)


def _weigh(y: np.ndarray, precision: np.ndarray | None) -> np.ndarray:
    return y if precision is None else y @ precision


def _contrasts(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(a_i - a_j) · (b_i - b_j), for every i and j."""
    inner = a @ b.T
    own = inner.diagonal()
    return own[:, None] + own - inner - inner.T


def _precision(
    precision: ArrayLike | Mapping[Hashable, ArrayLike] | None,
    layer: Hashable,
    n_units: int,
) -> np.ndarray | None:
    if precision is None:
        return None
    if isinstance(precision, Mapping):
        if layer not in precision:
            message = f"precision has no matrix for the layer {layer!r}."
            raise InputError(message, parameter="precision")
        precision = precision[layer]
    matrix = np.asarray(precision)
    if matrix.shape != (n_units, n_units):
        raise InputError(
            f"precision must have shape ({n_units}, {n_units}), a row and a column for "
            f"each unit; got {matrix.shape}. A NoiseNormalizer has it as precision_.",
            parameter="precision",
        )
    matrix = matrix.astype(float, copy=False)
    scale = np.sqrt(abs(matrix.diagonal()))
    if (matrix.diagonal() < 0).any() or not (
        np.isfinite(matrix).all()
        and (abs(matrix - matrix.T) <= 1e-4 * np.outer(scale, scale)).all()
    ):
        raise InputError(
            "precision must be finite and symmetric, with no negative number on its "
            "diagonal. A covariance of more units than residuals has no inverse until "
            "it is shrunk, as NoiseNormalizer does.",
            parameter="precision",
        )
    return matrix
