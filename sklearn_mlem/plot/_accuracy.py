"""How often a model prefers the grammatical sentence."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ..analysis._tables import check_table
from ..exceptions import InputError
from ._canvas import Canvas, Display, Panels, count_lines, set_labels, text_width
from ._looks import GREY, OTHER_COLORS, Entry, Look, line_entry, styles, symbol

_COLUMNS = ["accuracy", "ci_low", "ci_high", "n_pairs", "n_ties", "n_left_out"]
_MAX_ROWS = 500


@dataclass(eq=False, repr=False)
class PairAccuracyDisplay(Display):
    """Forced-choice accuracy on minimal pairs, with its interval.

    Beside each condition stands the number of pairs that were scored, and of those
    that tied or were left out.

    Parameters
    ----------
    accuracy : DataFrame
        From :func:`~sklearn_mlem.behavior.pair_accuracy`, with at most 500 rows. The
        columns before ``accuracy`` name the condition. A ``model`` column gives a
        colour per model.

    Attributes
    ----------
    lines_ : list of Line2D
        The points of each model.
    ax_ : Axes
        The panel.
    legend_ : Legend
        The legend.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_mlem.behavior import pair_accuracy
    >>> from sklearn_mlem.plot import PairAccuracyDisplay
    >>> scored = pd.DataFrame({"kind": list("aabb"), "logp_good": [-1, -1, -1, -3]})
    >>> accuracy = pair_accuracy(scored.assign(logp_bad=-2), by="kind")
    >>> PairAccuracyDisplay(accuracy).plot().lines_[0].get_xdata()
    array([1. , 0.5])
    """

    accuracy: pd.DataFrame

    def plot(self, ax: Panels = None, *, title: str | None = None) -> Self:
        """Draw a row for each condition, in the table's order.

        Parameters
        ----------
        ax : Axes, default=None
            Where to draw. By default, in a new figure.
        title : str, default=None
            The title.

        Returns
        -------
        display : PairAccuracyDisplay
            The display, with its artists.
        """
        table = self.accuracy
        check_table(table, "accuracy", _COLUMNS, "pair_accuracy")
        if len(table) > _MAX_ROWS:
            raise InputError(
                f"The limit is {_MAX_ROWS} rows in a figure; got {len(table):,}. Group "
                "the pairs by a coarser column, or draw a part of the table.",
                parameter="accuracy",
            )
        keys = table.iloc[:, : table.columns.get_loc("accuracy")]
        keys = keys.drop(columns="model", errors="ignore")
        labels = [
            " / ".join(map(str, key)) or "all pairs" for key in keys.to_numpy(object)
        ]
        row, conditions = pd.factorize(np.array(labels))
        lane, models = pd.factorize(table.get("model", np.zeros(len(table))))
        if len(set(zip(row, lane, strict=True))) < len(table):
            raise InputError(
                "accuracy has two rows for one condition. Tell several tables apart "
                "with a 'model' column.",
                parameter="accuracy",
            )
        y = row + 0.8 * ((lane + 0.5) / len(models) - 0.5)
        counts = [_count(*n) for n in table[_COLUMNS[3:]].to_numpy(int)]

        looks = styles(models, palette=OTHER_COLORS)
        entries: list[Entry] = [
            (symbol(looks[model]["marker"], looks[model]["color"]), model)
            for model in (models if "model" in table else [])
        ]
        entries.append(line_entry("confidence interval", {"color": GREY}))
        entries.append(line_entry("chance", {"color": GREY, "linestyle": ":"}))
        pitch = 0.09 + 0.15 * max(len(models), count_lines(conditions))
        width = 4.2 + text_width(conditions, 40) + text_width(counts, 60)
        canvas = Canvas(ax, (width, 1.1 + pitch * len(conditions)), legend=entries)
        (ax,) = canvas.axes
        self.lines_ = []
        for k, model in enumerate(models):
            value, low, high = table.loc[lane == k, _COLUMNS[:3]].to_numpy(float).T
            look: Look = looks[model] | {"linestyle": "", "markersize": 5}
            ax.hlines(y[lane == k], low, high, color=look["color"])
            self.lines_ += ax.plot(value, y[lane == k], **look)
        for height, count in zip(y, counts, strict=True):
            ax.text(1.04, height, count, color=GREY, fontsize="x-small", va="center")
        for k in range(0, len(conditions), 2):
            ax.axhspan(k - 0.5, k + 0.5, color="0.96", linewidth=0, zorder=0)
        ax.axvline(0.5, color=GREY, linestyle=":", linewidth=1)
        set_labels(ax.yaxis, range(len(conditions)), conditions)
        ax.set(xlim=(-0.02, 1.02), xlabel="Accuracy")
        ax.set_ylim(len(conditions) - 0.5, -0.5)
        self._finish(canvas, title)
        if self.legend_ and not canvas.owned:  # the counts stand where it would
            self.legend_.set_loc("best")
            self.legend_.set_bbox_to_anchor(None)
        return self


def _count(n_pairs: int, n_ties: int, n_left_out: int) -> str:
    extras = {"tied": n_ties, "left out": n_left_out}
    return ", ".join(
        [f"n = {n_pairs:,}", *(f"{n:,} {k}" for k, n in extras.items() if n)]
    )
