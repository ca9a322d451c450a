"""What the engine knows of the public estimators, which are shells around it."""

from typing import Self

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._inputs.columns import conform
from ..exceptions import InputError
from .fit import Fit
from .settings import Settings
from .storage import FORMAT, State, from_plain, migrate, to_plain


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
        state.setdefault("stimulus_effects", False)
        if version == 1 and "_beta" in state:
            migrate(state)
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
