"""The strip of a group's R², and its noise ceiling."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from ..analysis._tables import check_table, check_unique
from ._canvas import add_grid, add_strip
from ._layer_axis import LayerAxis
from ._looks import Entry, Look

STRIP = 1.1  # inches
CEILING: Look = {"facecolor": "0.82", "edgecolor": "0.6", "linewidth": 0.5}


def ceiling_bounds(
    ceiling: pd.DataFrame | None, layers: LayerAxis
) -> np.ndarray | None:
    """The lower and the upper bound of the noise ceiling, at each layer."""
    if ceiling is None:
        return None
    check_table(ceiling, "ceiling", ["layer", "lower", "upper"], "noise_ceiling")
    check_unique(ceiling, "ceiling", ["layer"])
    return layers.align(ceiling, "ceiling")[["lower", "upper"]].to_numpy(float).T


def ceiling_entries(ceiling: np.ndarray | None) -> list[Entry]:
    """The legend's line for the ceiling, if there is one."""
    return [] if ceiling is None else [(Patch(**CEILING), "noise ceiling")]


def score_strip(ax: Axes) -> Axes:
    """An empty strip for R², on top of `ax`."""
    strip = add_strip(ax, "R²", STRIP)
    strip.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    add_grid(strip)
    return strip
