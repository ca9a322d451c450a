"""Where a feature is represented, beside where it is used."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import CenteredNorm, ListedColormap, Normalize
from matplotlib.patches import Patch

from ..analysis._tables import check_table, check_unique
from ..exceptions import InputError
from ._canvas import Canvas, Display, Panels, count_lines, text_width
from ._heatmap import Grid
from ._looks import BLANK, PLAIN
from ._reading import Kind, Reading

# The name of each map, the columns of its values and verdicts, and its scale.
_MAPS = (
    ("Represented", "importance", "represented", "Importance (drop in held-out R²)"),
    ("Used", "effect", "significant", "Effect of {} (drop in margin, nats)"),
)
_EDITS = {"swap": "a swap", "erase": "erasing"}
# The two maps have different units, so they must not look as if they shared a scale.
_BLUES = ListedColormap(colormaps["Blues"](np.linspace(0, 0.9, 256)))
_REDS = ListedColormap(colormaps["Reds"](np.linspace(0, 0.9, 256)))


@dataclass(eq=False, repr=False)
class InterventionDisplay(Display):
    """Where a feature is represented, beside where it is used, by layer and word.

    A significant cell has a dot. One without a result, as where all sentences give the
    same response, is hatched. With heads, each word has two maps of layers by heads.
    If some edit clearly widens the margin, the effects get a scale of both signs.

    Parameters
    ----------
    profile : DataFrame
        From :func:`~sklearn_mlem.behavior.intervention_profile`.

    Attributes
    ----------
    images_ : list of AxesImage
        The cells of each panel: importances and effects in turn.
    colorbars_ : list of Colorbar
        The scale of the importances, and that of the effects.
    ax_ : ndarray of shape (n_panels,)
        The panels.
    legend_ : Legend or None
        The legend, if there is anything to explain.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.plot import InterventionDisplay
    >>> profile = pd.DataFrame({"layer": [1, 2], "word": "noun", "feature": "number"})
    >>> profile = profile.assign(importance=[0.1, 0.3], effect=[4.0, 0.5])
    >>> InterventionDisplay(profile).plot().images_[1].get_array().tolist()
    [[4.0, 0.5]]
    """

    profile: pd.DataFrame

    def plot(self, ax: Panels = None, *, title: str | None = None) -> Self:
        """Draw the two maps.

        Parameters
        ----------
        ax : array-like of shape (n_panels,), default=None
            Where to draw: two axes or, with heads, two for each word. By default, in a
            new figure.
        title : str, default=None
            The title.

        Returns
        -------
        display : InterventionDisplay
            The display, with its artists.
        """
        table = self.profile
        needed = ["layer", "word", "feature", "importance", "effect"]
        check_table(table, "profile", needed, "intervention_profile")
        if len(features := table["feature"].unique().tolist()) > 1:
            message = f"profile holds the features {features}. Draw one at a time."
            raise InputError(message, parameter="profile")
        part = "head" if "head" in table else "word"
        check_unique(table, "profile", list(dict.fromkeys(["layer", part, "word"])))
        table = table.assign(row=table[part])
        grid = Grid(table["layer"], table["row"])
        x, y = grid.x, grid.y
        readings = [_read(table, value, verdict) for _, value, verdict, _ in _MAPS]
        maps = [reading.rows for reading in readings]
        key = readings[1].key(pd.concat(maps), grid.marks)
        if any(rows["value"].isna().any() for rows in maps):
            key.append((Patch(**BLANK), "no result"))

        words = table["word"].unique().tolist() if part == "head" else [None]
        pitch = 0.2 if part == "head" else 0.4 + 0.15 * count_lines(y.layers)
        width = np.clip(0.28 * len(x.x), 2.8, 5) + 0.3 + text_width(y.layers, 40) / 2
        height = min(pitch * len(y.x), 8) + 0.8 + 0.7 / len(words) + x.margin
        canvas = Canvas(ax, (width, height), 2 * len(words), n_columns=2, legend=key)
        norms = [Normalize(0, np.fmax(rows["value"].max(), 1e-3)) for rows in maps]
        if table["effect"].min() < -0.1 * max(table["effect"].max(), 1e-3):
            norms[1] = CenteredNorm(0, table["effect"].abs().max())
        self.images_ = []
        for k, panel in enumerate(canvas.axes):
            word, side = words[k // 2], k % 2
            rows, norm = maps[side], norms[side]
            rows = rows if word is None else rows[rows["word"] == word]
            self.images_.append(image := grid.draw(panel, grid.array(rows), norm))
            if not isinstance(norm, CenteredNorm):
                image.set_cmap((_BLUES, _REDS)[side])
            if readings[side].tested:
                grid.mark(panel, rows, grid.marks)
            x.tick(panel.xaxis, "Layer")
            y.tick(panel.yaxis, "Head" * (part == "head"), most=16 if words[0] else 200)
            if canvas.owned and side:
                panel.set(yticks=[], ylabel="")
            canvas.name(panel, _MAPS[side][0] + f" at {word}" * (word is not None))

        edit = _EDITS.get(self.profile.attrs.get("choices", {}).get("kind"), "the edit")
        self.colorbars_ = []
        for side, (*_, label) in enumerate(_MAPS):
            image, axes = self.images_[side], canvas.axes[side::2]
            bar = canvas.figure.colorbar(
                image, ax=axes, location="bottom", shrink=0.85, aspect=30
            )
            bar.set_label(label.format(edit), fontsize="small", **PLAIN)
            bar.ax.tick_params(labelsize="small")
            self.colorbars_.append(bar)
        return self._finish(canvas, title)


def _read(table: pd.DataFrame, value: str, verdict: str) -> Reading:
    """One map's values and verdicts."""
    own = table.filter(["layer", "row", "word", "feature", value, verdict])
    own = own.rename(columns={verdict: "significant"})
    return Reading(own, kind=Kind(value), keys=["row", "word"])
