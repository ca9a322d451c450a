"""Square matrices: the distances of stimuli, and the correlations of features."""

from dataclasses import dataclass
from typing import Self

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Patch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._distance_matrix import DistanceMatrix
from .._engine.wrappers import scored_pairs, unwrap
from .._inputs.responses import is_matrix
from .._pairs.targets import Power
from ..exceptions import InputError
from ._canvas import Canvas, Display, Panels, count_lines, set_labels, text_width
from ._looks import CENTRED, PALE, Entry

_MAX_TICKS = 40


@dataclass(eq=False, repr=False)
class DistanceDisplay(Display):
    """The observed distances between stimuli, beside the predicted ones.

    Both matrices have one scale. The diagonal is left white, so that its zeros do not
    use up the colours, and a pair that has no distance is grey.

    Parameters
    ----------
    observed, predicted : DistanceMatrix, or array-like that one can be made from
        The distances. If both have labels, `predicted` is put in the order of
        `observed`. If one is marked as ``squared``, as crossnobis distances are, the
        other is squared too, with its signs. Beside distances that are not squared, a
        plain array of predictions holds distances, even if some are negative.

    Attributes
    ----------
    images_ : list of AxesImage
        The two matrices.
    order_ : ndarray of shape (n_stimuli,)
        The position in `observed` of each row that is drawn.
    colorbar_ : Colorbar
        Their scale.
    ax_ : ndarray of Axes, of shape (2,)
        The panels.
    legend_ : Legend or None
        The legend, if there is anything to explain.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> from sklearn_mlem import MLEMRegressor
    >>> from sklearn_mlem.datasets import make_mlem
    >>> from sklearn_mlem.plot import DistanceDisplay
    >>> data = make_mlem(n_features=2, weights=[40, 10], random_state=0)
    >>> X, y = data.features, data.responses
    >>> mlem = MLEMRegressor().fit(X[:150], y[:150])
    >>> X, y = X[150:], y[150:]
    >>> display = DistanceDisplay.from_estimator(mlem, X, y, sort_by=X)
    >>> display.images_[1].get_array().shape
    (50, 50)
    """

    observed: DistanceMatrix | ArrayLike
    predicted: DistanceMatrix | ArrayLike

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        y: DistanceMatrix | ArrayLike,
        *,
        ax: Panels = None,
        sort_by: ArrayLike | None = None,
        title: str | None = None,
    ) -> Self:
        """Draw the distances of `y` beside those that a fitted MLEM predicts from `X`.

        Parameters
        ----------
        estimator : estimator
            A fitted MLEM, or a pipeline or a search that ends in one.
        X : array-like of shape (n_stimuli, n_features)
            The features. Stimuli that were held out of the fit give the fairer picture.
        y : array-like of shape (n_stimuli, n_units), or DistanceMatrix
            The responses, which go through the MLEM's ``response_transformer`` and
            ``metric``, or their distances.
        ax, sort_by
            As in :meth:`plot`.
        title : str, default=None
            The title. By default, the MLEM's R² on these stimuli.

        Returns
        -------
        display : DistanceDisplay
            The display, with its artists.
        """
        mlem, X = unwrap(estimator, X)
        predicted = mlem.predict_distances(X)  # first, as it refuses too many stimuli
        fit, pairs = scored_pairs(mlem, X, y)
        rows = np.arange(len(predicted))
        seen = pairs.distances.tile(rows, rows)
        observed = DistanceMatrix(y if is_matrix(y) else seen)
        # A model that fitted squares as they are, not their roots, predicts squares.
        squared = observed.squared and np.array_equal(seen, observed, equal_nan=True)
        if observed.squared and fit.responses.target == Power(2):
            # `predict_distances` raises a negative square to 0, unlike `observed`.
            predicted = pairs.design.predict(fit.beta, rows[:, None], rows)
            np.fill_diagonal(predicted, 0)
            squared = True
        predicted = DistanceMatrix(predicted, squared=squared)
        title = f"R² = {mlem.score(X, y):.2f}" if title is None else title
        return cls(observed, predicted).plot(ax, sort_by=sort_by, title=title)

    def plot(
        self,
        ax: Panels = None,
        *,
        sort_by: ArrayLike | None = None,
        title: str | None = None,
    ) -> Self:
        """Draw the two matrices.

        Parameters
        ----------
        ax : array-like of Axes, of shape (2,), default=None
            Where to draw. By default, in a new figure.
        sort_by : array-like of shape (n_stimuli,) or (n_stimuli, n_keys), default=None
            Features by which to sort the stimuli, the outermost first, with rows in
            the order of `observed`. Past 40 stimuli, or without labels, the levels of
            the first one name the blocks.
        title : str, default=None
            The title.

        Returns
        -------
        display : DistanceDisplay
            The display, with its artists.
        """
        observed = DistanceMatrix(self.observed)
        # A linear model can predict a negative distance, which is no sign of squares.
        stated = None if observed.squared or is_matrix(self.predicted) else False
        predicted = _aligned(DistanceMatrix(self.predicted, squared=stated), observed)
        labels = predicted.labels if observed.labels is None else observed.labels
        self.order_, at, names = _arrange(len(observed), labels, sort_by)
        values = np.array([m[self.order_].to_numpy() for m in (observed, predicted)])
        if observed.squared != predicted.squared:
            roots = values[int(observed.squared)]
            roots *= abs(roots)  # a negative one keeps its sign
        missing = np.isnan(values)
        values[:, np.eye(len(observed), dtype=bool)] = np.nan
        if np.isnan(values[0]).all():
            message = "observed has nothing to draw: no pair has a distance."
            raise InputError(message, parameter="observed")

        norm = Normalize(np.nanmin(values), np.nanmax(values))
        side, margin = np.clip(0.17 * len(names), 3.4, 7), text_width(names, 40)
        entries: list[Entry] = [(Patch(color=PALE), "no distance")] * int(missing.any())
        size = side + 0.7 + margin / 2, side + 0.6 + 0.75 * margin
        canvas = Canvas(ax, size, 2, legend=entries)
        self.images_ = []
        for k, panel in enumerate(canvas.axes):
            if missing[k].any():
                grey = np.where(missing[k], 1, np.nan)
                panel.imshow(grey, ListedColormap([PALE]), origin="upper")
            self.images_.append(
                panel.imshow(values[k], "viridis", norm, origin="upper")
            )
            set_labels(panel.xaxis, at, names)
            set_labels(panel.yaxis, [] if k else at, [] if k else names)
            panel.spines[:].set_visible(False)
            canvas.name(panel, ("Observed", "Predicted")[k])
        squared = observed.squared or predicted.squared
        label = "Squared distance" if squared else "Distance"
        self.colorbar_ = canvas.colorbar(self.images_[0], label)
        if canvas.owned:
            canvas.figure.set_layout_engine("compressed", wspace=0.06)
        return self._finish(canvas, title)


@dataclass(eq=False, repr=False)
class FeatureCorrelationDisplay(Display):
    """The correlations of the features' pair differences.

    This is Figure A.1 of Jalouzot et al. (2024). A feature that never differs has no
    correlation, and is grey.

    Parameters
    ----------
    correlations : DataFrame of shape (n_features, n_features)
        From :func:`~sklearn_mlem.analysis.feature_correlations`.

    Attributes
    ----------
    image_ : AxesImage
        The matrix.
    texts_ : list of Text
        The numbers that are written on it.
    ax_ : Axes
        The panel.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> from sklearn_mlem.analysis import feature_correlations
    >>> from sklearn_mlem.datasets import make_mlem
    >>> from sklearn_mlem.plot import FeatureCorrelationDisplay
    >>> correlations = feature_correlations(make_mlem(random_state=0).features)
    >>> FeatureCorrelationDisplay(correlations).plot().texts_
    []
    """

    correlations: pd.DataFrame

    def plot(
        self, ax: Panels = None, *, threshold: float = 0.5, title: str | None = None
    ) -> Self:
        """Draw the matrix.

        Parameters
        ----------
        ax : Axes, default=None
            Where to draw. By default, in a new figure.
        threshold : float, default=0.5
            A correlation of two features is written out if its size is above this.
        title : str, default=None
            The title.

        Returns
        -------
        display : FeatureCorrelationDisplay
            The display, with its artists.
        """
        table = self.correlations
        if not isinstance(table, pd.DataFrame) or not table.index.equals(table.columns):
            raise InputError(
                "correlations must be a DataFrame with the same features as rows and "
                "as columns, as feature_correlations returns.",
                parameter="correlations",
            )
        names, values = table.index.tolist(), table.to_numpy(float)
        cell = 0.08 + 0.22 * count_lines(names)
        side, margin = np.clip(cell * len(names), 2.6, 40), text_width(names, 40)
        canvas = Canvas(ax, (side + margin + 1.4, side + 0.72 * margin + 0.7))
        (ax,) = canvas.axes
        colors = matplotlib.colormaps["RdBu_r"].with_extremes(bad=PALE)
        self.image_ = ax.imshow(values, cmap=colors, vmin=-1, vmax=1)
        strong = (abs(values) > threshold) & ~np.eye(len(names), dtype=bool)
        self.texts_ = []
        for i, j in np.argwhere(strong):
            text = f"{values[i, j]:.2f}".replace("0.", ".").replace("-", "−")
            ink = "white" if abs(values[i, j]) > 0.6 else "black"
            self.texts_ += [ax.text(j, i, text, c=ink, size=7, **CENTRED)]
        set_labels(ax.xaxis, range(len(names)), names)
        set_labels(ax.yaxis, range(len(names)), names)
        ax.spines[:].set_visible(True)
        bar = ax.inset_axes((1 + 0.15 / side, 0, 0.15 / side, 1))
        canvas.figure.colorbar(
            self.image_, bar, label="Correlation of pair differences"
        )
        if canvas.owned:
            canvas.figure.set_layout_engine("compressed")
        return self._finish(canvas, title)


def _aligned(predicted: DistanceMatrix, observed: DistanceMatrix) -> DistanceMatrix:
    if len(predicted) != len(observed):
        message = (
            f"observed has {len(observed)} stimuli, and predicted {len(predicted)}."
        )
        raise InputError(message, parameter="predicted")
    if predicted.labels is None or observed.labels is None:
        return predicted
    rows = predicted.labels.get_indexer(observed.labels)
    if (rows < 0).any():
        message = f"predicted lacks the stimulus {observed.labels[rows.argmin()]!r}."
        raise InputError(message, parameter="predicted")
    return predicted[rows]


def _arrange(
    n_stimuli: int, labels: pd.Index | None, sort_by: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, list[object]]:
    """The order of the stimuli, and the positions and names of the ticks."""
    order, at, names = np.arange(n_stimuli), np.array([]), []
    if sort_by is not None:
        keys = pd.DataFrame(sort_by).reset_index(drop=True)
        if len(keys) != n_stimuli:
            message = f"sort_by has {len(keys)} rows, for {n_stimuli} stimuli."
            raise InputError(message, parameter="sort_by")
        keys = keys.set_axis(range(keys.shape[1]), axis=1)
        order = keys.sort_values(keys.columns.tolist(), kind="stable").index.to_numpy()
        codes, levels = pd.factorize(keys[0].iloc[order], use_na_sentinel=False)
        if len(levels) <= _MAX_TICKS:
            sizes = np.bincount(codes)
            at, names = sizes.cumsum() - (sizes + 1) / 2, levels.tolist()
    if labels is not None and n_stimuli <= _MAX_TICKS:
        at, names = np.arange(n_stimuli), labels[order].tolist()
    return order, at, names
