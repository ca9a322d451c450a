"""The noise of trials around their conditions' means, and whitening by it."""

from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .._checks import warn
from .._engine.wrappers import Shell
from .._inputs.recordings import Recording, open_recording
from .._inputs.tables import as_numpy
from ..exceptions import InputError


class NoiseNormalizer(OneToOneFeatureMixin, TransformerMixin, Shell):
    """Whiten responses, so that noisy and correlated units count for less.

    This is multivariate noise normalisation (Walther et al. 2016): a Euclidean
    distance between its outputs is a Mahalanobis distance between its inputs. The
    covariance of the noise is estimated from residuals, and its correlations are
    shrunk toward 0 so that it has an inverse. The amount is that of Schäfer and
    Strimmer (2005), computed as rsatoolbox's ``"shrinkage_diag"`` does.

    Fit it on noise, and then transform the responses. As a ``response_transformer``
    it would be fitted on the responses, and whiten their signal away, unless it is
    wrapped in :class:`~sklearn.frozen.FrozenEstimator`.

    Parameters
    ----------
    shrinkage : "auto" or float, default="auto"
        The share of each correlation that is removed, from 0 to 1. With 1, each unit
        is only divided by the standard deviation of its noise.
    dof : float, default=None
        The degrees of freedom of the residuals: for a general linear model, its scans
        less its regressors. By default, the rows less the means that ``fit`` removes.

    Attributes
    ----------
    shrinkage_ : float
        The shrinkage that was used.
    scale_ : ndarray of shape (n_units,)
        The standard deviation of each unit's noise. A unit without noise becomes 0.
    precision_ : ndarray of shape (n_units, n_units)
        The inverse of the shrunk covariance, for :func:`crossnobis`. It is computed
        on request, since ``transform`` needs no matrix of that size.
    n_features_in_ : int
        The number of units.
    feature_names_in_ : ndarray of shape (n_units,)
        The names of the units, if the residuals had any.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.neuro import NoiseNormalizer
    >>> residuals = np.random.default_rng(0).normal(size=(1000, 2)) @ [[1, 5], [0, 2]]
    >>> white = NoiseNormalizer().fit(residuals).transform(residuals)
    >>> abs(np.cov(white.T)).round(1)
    array([[1., 0.],
           [0., 1.]])
    """

    _channels: pd.Index | None = None  # for the pickles of version 0.2

    def __init__(
        self, *, shrinkage: str | float = "auto", dof: float | None = None
    ) -> None:
        self.shrinkage = shrinkage
        self.dof = dof

    def fit(
        self, X: ArrayLike, y: object = None, *, conditions: ArrayLike | None = None
    ) -> Self:
        """Estimate the covariance of the noise.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_units) or (n_rows, n_units, n_times)
            Residuals or, with `conditions`, trials. With times, as MNE's ``Epochs``
            have, each time gives a sample of one covariance between the units.
        y : None
            Ignored.
        conditions : array-like of shape (n_rows,), default=None
            The condition of each row. Each condition's mean is then removed, which
            leaves the noise. By default, only the mean of all rows is.

        Returns
        -------
        self : NoiseNormalizer
            The fitted transformer.
        """
        recording = open_recording(X, standardize=False)
        self._channels = recording.channels if recording else None
        X = self._read(recording.values if recording else X, reset=True)
        codes = np.zeros(len(X), dtype=int)
        if conditions is not None:
            codes, _ = code_trials(conditions, len(X), "conditions")
        flat = X.reshape(len(X), -1)
        residuals = (flat - means(flat, codes)[codes]).reshape(X.shape)
        residuals = np.moveaxis(residuals, 1, -1).reshape(-1, X.shape[1])
        dof = self._check_dof(len(X), codes.max() + 1) * (len(residuals) // len(X))

        norms = np.linalg.norm(residuals, axis=0)
        # Removing the mean of a constant unit leaves rounding error.
        sizes = np.sqrt(np.square(X).sum(axis=(0, *range(2, X.ndim))))
        noisy = norms > 1e-13 * sizes
        if not noisy.any():
            raise InputError("The residuals are all zero, so they show no noise.")
        if not noisy.all():
            warn(
                f"Unit {noisy.argmin()} has no noise ({(~noisy).sum()} such units in "
                "all), so it cannot be scaled and is set to 0."
            )
        self.scale_ = np.where(noisy, norms, 0) / np.sqrt(dof)
        residuals = residuals[:, noisy] / norms[noisy]

        _, singular, axes = np.linalg.svd(residuals, full_matrices=False)
        self.shrinkage_ = self._choose_shrinkage(residuals, singular, dof)
        self._variances = (1 - self.shrinkage_) * singular**2 + self.shrinkage_
        self._axes = np.zeros((len(axes), len(noisy)))
        self._axes[:, noisy] = axes
        if self._variances.min() < 1e-10:
            raise InputError(
                f"With a shrinkage of {self.shrinkage_:g}, the covariance of these "
                f"{noisy.sum()} units has no inverse. Set shrinkage to a larger share.",
                parameter="shrinkage",
            )
        return self

    def transform(self, X: ArrayLike) -> Any:
        """Whiten responses. Each output stays as close to its own unit as it can.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_units) or (n_rows, n_units, n_times)
            The responses. The channels of MNE's objects are matched by name with
            those that ``fit`` saw, and any others are left out.

        Returns
        -------
        whitened : array-like of the shape of X
            Responses whose noise has about the identity as its covariance. If X has
            times or labels, as ``Epochs`` do, this is a recording that keeps them,
            like those of :func:`read_recording`. It is never equalised.
        """
        check_is_fitted(self)
        if recording := open_recording(X, standardize=False):
            recording = self._match_channels(recording)
        X = self._read(recording.values if recording else X, reset=False)
        X = self._power(np.moveaxis(X, 1, -1) * self._weights(), -0.5)
        X = np.moveaxis(X, -1, 1)
        return replace(recording, values=X) if recording else X

    @property
    def precision_(self) -> np.ndarray:
        """The inverse of the shrunk covariance."""
        check_is_fitted(self)
        return self._power(np.diag(self._weights()), -1) * self._weights()

    def _weights(self) -> np.ndarray:
        return 1 / np.where(self.scale_ > 0, self.scale_, np.inf)

    def _power(self, X: np.ndarray, exponent: float) -> np.ndarray:
        """X times a power of the shrunk correlation matrix."""
        # Off the axes of the residuals, only the shrinkage gives any variance.
        spanned = len(self._axes) == np.count_nonzero(self.scale_)
        rest = 0.0 if spanned else self.shrinkage_**exponent
        along = X @ self._axes.T * (self._variances**exponent - rest)
        return rest * X + along @ self._axes

    def _read(self, X: ArrayLike, *, reset: bool) -> np.ndarray:
        X = as_numpy(X)
        return validate_data(self, X, reset=reset, dtype=np.float64, allow_nd=True)

    def _match_channels(self, recording: Recording) -> Recording:
        ours, theirs = self._channels, recording.channels
        if ours is None or theirs is None or ours.equals(theirs):
            return recording
        if len(lacking := ours.difference(theirs)):
            raise InputError(
                f"The noise was estimated on {len(lacking)} units that are bad or "
                f"absent in these responses, such as {lacking.tolist()[0]!r}. Mark the "
                "same channels as bad in both, or use one mask, and fit again."
            )
        values = recording.values[:, theirs.get_indexer(ours)]
        return replace(recording, values=values, channels=ours, good=None)

    def _check_dof(self, n_rows: int, n_means: int) -> float:
        if n_rows == n_means:
            raise InputError(
                f"Noise shows only between repeats, but n_samples={n_rows} leaves each "
                "condition a single row.",
                parameter="conditions",
            )
        if self.dof is None:
            return n_rows - n_means
        if not isinstance(self.dof, Real | np.ndarray) or not 0 < self.dof <= n_rows:
            raise InputError(
                f"dof must be above 0, and at most the {n_rows} rows of the residuals; "
                f"got {self.dof!r}.",
                parameter="dof",
            )
        return float(self.dof)

    def _choose_shrinkage(
        self, residuals: np.ndarray, singular: np.ndarray, dof: float
    ) -> float:
        """`residuals` have columns of length 1, and these `singular` values."""
        if isinstance(self.shrinkage, Real) and 0 <= float(self.shrinkage) <= 1:
            return float(self.shrinkage)
        if self.shrinkage != "auto":
            raise InputError(
                f"shrinkage must be 'auto' or from 0 to 1; got {self.shrinkage!r}.",
                parameter="shrinkage",
            )
        # The variance of the correlations over their squares, both summed over every
        # two units without forming a matrix of units by units.
        n_rows, n_units = residuals.shape
        if (squares := np.sum(singular**4) - n_units) < 1e-10:
            return 1.0
        energy = residuals**2
        fourth = np.sum(energy.sum(axis=1) ** 2) - np.sum(energy**2)
        ratio = n_rows / dof**2 * ((n_rows - 1) * fourth / squares - 1)
        return float(np.clip(ratio, 0, 1))


def code_trials(
    values: ArrayLike, n_trials: int, parameter: str
) -> tuple[np.ndarray, pd.Index]:
    """Each trial's code, and the labels in their order of first appearance."""
    array = np.asarray(as_numpy(values), dtype=object)
    if array.shape != (n_trials,):
        raise InputError(
            f"{parameter} must have one label for each of the {n_trials} trials; got "
            f"shape {array.shape}.",
            parameter=parameter,
        )
    codes, labels = pd.factorize(array)
    if (codes < 0).any():
        raise InputError(
            f"{parameter} is missing in row {codes.argmin()}. Label the trial.",
            parameter=parameter,
        )
    return codes, pd.Index(list(labels), name=getattr(values, "name", None))


def means(y: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The mean of the rows of each code that occurs, in the order of the codes."""
    return pd.DataFrame(y, dtype=float).groupby(codes).mean().to_numpy()
