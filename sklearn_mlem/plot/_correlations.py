"""How far the features of a design go together."""

from typing import Self

import matplotlib
import numpy as np
import pandas as pd

from ..exceptions import InputError
from ._canvas import Canvas, Panels, count_lines, set_labels, text_width
from ._looks import CENTRED, PALE


class FeatureCorrelationDisplay:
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

    def __init__(self, correlations: pd.DataFrame) -> None:
        self.correlations = correlations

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
        canvas.title(title)
        self.ax_, self.figure_ = ax, canvas.figure
        return self
