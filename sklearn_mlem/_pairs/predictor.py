"""The best linear prediction of responses that an MLEM's weights imply."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from .closed_form import ClosedFormPairs
from .design import Categorical, Continuous, Feature, Lookup, Vector
from .distances import Euclidean
from .effects import centred_moments
from .factored import FactoredDesign, Matrix, centre
from .pairs import Pairs
from .routes import closed_form, make_pairs
from .solvers import solve
from .targets import Power


def _embed(table: np.ndarray) -> np.ndarray:
    """Points whose distances are those of `table`, as far as Euclid allows."""
    inner = -np.nan_to_num(table**2, nan=np.nanmean(table**2)) / 2
    inner -= inner.mean(axis=0)
    inner -= inner.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(inner)
    kept = values > 1e-10 * abs(values).max()
    return vectors[:, kept] * np.sqrt(values[kept])


def learn_predictor(
    pairs: Pairs, y: np.ndarray, alpha: float | str, effects: bool
) -> "ResponsePredictor":
    """The predictor of the responses `y`, whose pairs these are."""
    design, rows = pairs.design, pairs.design.stimuli
    if not (
        isinstance(pairs.distances, Euclidean)
        and pairs.distances.metric == "euclidean"
        and pairs.target == Power(2)
    ):
        pairs = make_pairs(design, Euclidean(y), Power(2), pairs.n_jobs)
    # The squares come first among the terms, whatever the interactions.
    n_features = design.n_features
    moments = pairs.fitting_moments(rows)
    if effects:
        (moments,) = centred_moments(pairs, [rows], [moments])
    moments = moments.restrict(1 + n_features)
    beta = solve(moments, design.terms[:n_features], alpha)
    noise = max(beta[0], 1e-8 * moments.cross[0] / moments.n_pairs) or 1.0
    ratios = beta[1:] / noise

    if (whole := closed_form(pairs)) is None:
        levels = design.remember("levels", lambda: FactoredDesign(design.features))
        whole = ClosedFormPairs(levels, Euclidean(y), Power(2))
    total = whole.level_sums(rows)
    columns = [whole.design.columns_of(f) for f in range(n_features)]
    centres = {
        f: centre(feature)
        for f, feature in enumerate(design.features)
        if isinstance(feature, Continuous)
    } | {f: 0.0 for f in range(n_features) if isinstance(design.features[f], Vector)}
    tables = {
        f: feature.table
        for f, feature in enumerate(design.features)
        if isinstance(feature, Lookup)
    }
    sums = whole.design.counts, total.origin, total.sums
    return ResponsePredictor(ratios, *sums, columns, centres, tables)


@dataclass(frozen=True)
class ResponsePredictor:
    """A ridge regression of y on the levels, with a penalty for each feature.

    Under the default target, feature f adds the variance w_f / 2 to the responses
    and noise adds c / 2, so the penalty is c / w_f. Only sums are kept, and the
    system is solved at the first prediction.
    """

    ratios: np.ndarray  # each weight over the intercept
    counts: Matrix
    origin: np.ndarray
    sums: np.ndarray
    columns: list[np.ndarray]  # of the basis, for each feature
    centres: dict[int, float]
    tables: dict[int, np.ndarray]

    @cached_property
    def _effects(self) -> np.ndarray:
        """What each column of the basis adds to the responses."""
        # Scale the regressors so that every penalty is 1, but the constant's.
        factors = [sparse.eye_array(1)]
        for f, ratio in enumerate(self.ratios):
            if f in self.tables:
                factor = sparse.csr_array(np.sqrt(2 * ratio) * _embed(self.tables[f]))
            else:
                scale = np.sqrt(2 * ratio if f in self.centres else ratio)
                factor = scale * sparse.eye_array(len(self.columns[f]))
            factors.append(factor)
        used = np.concatenate([[0], *self.columns])
        select = sparse.eye_array(self.counts.shape[0], format="csc")[:, used]
        scaling = select @ sparse.block_diag(factors)
        penalty = sparse.diags_array(np.append(0.0, np.ones(scaling.shape[1] - 1)))
        system = scaling.T @ sparse.csr_array(self.counts) @ scaling + penalty
        solver = splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
        return scaling @ solver.solve(scaling.T @ self.sums[:, :-2])

    def predict(self, features: Sequence[Feature]) -> np.ndarray:
        """Responses. A missing value or an unknown level adds nothing to them."""
        effects = self._effects
        y = np.tile(self.origin + effects[0], (len(features[0].present), 1))
        for f, (feature, columns) in enumerate(
            zip(features, self.columns, strict=True)
        ):
            if isinstance(feature, Categorical):
                known = feature.present & (feature.codes < len(columns))
                y[known] += effects[columns[feature.codes[known]]]
            else:
                values = np.nan_to_num(feature.values - self.centres[f])
                y += values.reshape(len(y), -1) @ effects[columns]
        return y
