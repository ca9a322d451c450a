"""What the engine knows of the estimators around it: MLEMs, pipelines and searches."""

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._inputs.columns import conform
from .._inputs.repeats import check_held_out
from .._inputs.responses import ResponsesLike, as_responses
from .._inputs.tables import MIN_STIMULI, as_groups, check_weights
from .._pairs.effects import centred_moments
from .._pairs.moments import Moments
from .._pairs.pairs import Pairs
from .._stored import FORMAT, State, upgrade_mlem
from ..exceptions import InputError
from .encoding import Settings, check_usable
from .fit import Fit, from_plain, to_plain


class Shell(BaseEstimator):
    """An estimator whose pickles say which format they have."""

    def __getstate__(self) -> State:
        return super().__getstate__() | {"_format": FORMAT}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        if (version := state.pop("_format", 1)) > FORMAT:
            raise InputError(
                f"This {type(self).__name__} was pickled in format {version}, and this "
                f"release reads up to format {FORMAT}. Upgrade sklearn_mlem."
            )
        super().__setstate__(self._restore(state, version))

    def _restore(self, state: State, version: int) -> State:
        """The attributes that were pickled as `state`, in this `version`."""
        return state


class TransformerShell(Shell):
    """A step that folds can share: a training set changes only its output's scale."""


class MLEMShell(Shell):
    """An MLEM. Its parameters give `Settings`, and once fitted it holds a `Fit`."""

    _fit: Fit
    _columns: pd.Index

    def _settings(self) -> Settings:
        raise NotImplementedError

    def _hold(self, fit: Fit, table: pd.DataFrame) -> Self:
        """Take on what was learned from `table`."""
        raise NotImplementedError

    def __getstate__(self) -> State:
        fit = {"_fit": to_plain(self._fit)} if hasattr(self, "_fit") else {}
        return super().__getstate__() | fit

    def _restore(self, state: State, version: int) -> State:
        state = upgrade_mlem(state, version)
        return state | ({"_fit": from_plain(state["_fit"])} if "_fit" in state else {})


# The engine's three ways into an MLEM, which are no promise to users.


def settings_of(mlem: MLEMShell) -> Settings:
    """The checked parameters."""
    return mlem._settings()  # noqa: SLF001


def fit_of(mlem: MLEMShell, X: ArrayLike) -> tuple[Fit, pd.DataFrame]:
    """What was learned, and X with the columns that it was learned from."""
    check_is_fitted(mlem)
    return mlem._fit, conform(mlem, X, mlem._columns)  # noqa: SLF001


def with_fit(mlem: MLEMShell, fit: Fit, table: pd.DataFrame) -> MLEMShell:
    """The MLEM, as if it had been fitted on `table`."""
    return mlem._hold(fit, table)  # noqa: SLF001


def _is_search(estimator: BaseEstimator) -> bool:
    return hasattr(estimator, "estimator") and hasattr(estimator, "refit")


def _steps(pipeline: Pipeline) -> list[BaseEstimator]:
    return [
        step for _, step in pipeline.steps[:-1] if step not in (None, "passthrough")
    ]


def final_settings(estimator: BaseEstimator | None) -> Settings:
    """The settings of the MLEM in which an estimator ends. None is the default one."""
    if (inner := estimator) is None:
        return Settings()
    while not isinstance(inner, MLEMShell):
        if isinstance(inner, Pipeline):
            inner = inner[-1]
        elif _is_search(inner) and inner.refit:
            inner = inner.estimator
        else:
            raise TypeError(
                "estimator must be an MLEM, or a pipeline or a search with refit that "
                f"ends in one; got {inner!r}."
            )
    return settings_of(inner)


def seeded(estimator: BaseEstimator | None, seed: int) -> BaseEstimator | None:
    """A clone in which every `random_state` that was None is `seed`."""
    if estimator is None:
        return None
    estimator = clone(estimator)
    for value in estimator.get_params().values():
        splitter = hasattr(value, "get_n_splits")  # which `clone` has copied
        if splitter and getattr(value, "random_state", 0) is None:
            value.random_state = seed
    unset = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unset, seed))


def shared_steps(estimator: BaseEstimator | None) -> list[BaseEstimator] | None:
    """The transformers before the MLEM, if folds can share their work."""
    if estimator is None or isinstance(estimator, MLEMShell):
        return []
    if isinstance(estimator, Pipeline) and isinstance(estimator[-1], MLEMShell):
        steps = _steps(estimator)
        # A user's subclass may do anything.
        if all(TransformerShell in type(step).__bases__ for step in steps):
            return steps
    return None


def unwrap(estimator: BaseEstimator, X: ArrayLike) -> tuple[MLEMShell, ArrayLike]:
    """The MLEM inside a fitted estimator, and X as it arrives there."""
    if isinstance(estimator, MLEMShell):
        return estimator, X
    if isinstance(estimator, Pipeline):
        for step in _steps(estimator):
            X = step.transform(X)
        return unwrap(estimator[-1], X)
    for name in ("best_estimator_", "estimator_"):
        if hasattr(estimator, name):
            return unwrap(getattr(estimator, name), X)
    raise TypeError(f"Expected a fitted MLEM, or what ends in one; got {estimator!r}.")


def scored_pairs(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ResponsesLike,
    groups: ArrayLike | None = None,
) -> tuple[Fit, Pairs]:
    """The fit inside an estimator, and the pairs of the stimuli that it is to score."""
    mlem, X = unwrap(estimator, X)
    fit, table = fit_of(mlem, X)
    check_held_out(fit.responses.texts, y)
    codes = as_groups(groups, table.index).codes
    return fit, fit.pairs(table, as_responses(y), codes, mlem.n_jobs)


def scored_moments(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ResponsesLike,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> tuple[np.ndarray, Moments]:
    """The coefficients inside an estimator, and the moments that it is to score."""
    fit, pairs = scored_pairs(estimator, X, y, groups)
    rows = pairs.design.stimuli
    moments = pairs.moments(rows, weights := check_weights(sample_weight, len(rows)))
    check_usable(moments.n_pairs, "The test set")
    if fit.stimulus_effects and len(rows) >= MIN_STIMULI:  # fewer get the mean effect
        (moments,) = centred_moments(pairs, [rows], [moments], weights)
    return fit.beta, moments


def fit_clone(
    estimator: BaseEstimator, X: ArrayLike, y: ResponsesLike, groups: ArrayLike | None
) -> BaseEstimator:
    """Fit a clone, and route the `groups` to each MLEM, splitter and scorer in it."""
    with config_context(enable_metadata_routing=groups is not None):
        return clone(estimator).fit(
            X, y, **{} if groups is None else {"groups": groups}
        )
