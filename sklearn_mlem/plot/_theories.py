"""How well each theory does, beside the noise ceiling and the others."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.patches import Patch

from ..analysis._tables import check_table, check_unique
from ._canvas import (
    Canvas,
    Display,
    Panels,
    add_baseline,
    layer_name,
    set_labels,
    text_width,
    write_centred,
)
from ._looks import BAND, GREY, OTHER_COLORS, Look, line_entry
from ._reading import choose

_COLUMNS = ["score", "ci_low", "ci_high"]
_BEATS: Look = {"color": "black", "linewidth": 0.9, "markersize": 4}


@dataclass(eq=False, repr=False)
class TheoryDisplay(Display):
    """A bar and an interval for each theory, under the noise ceiling.

    Above the bars, a line starts at a dot over each theory that beats another, and has
    an arrowhead over each one that it beats significantly.

    Parameters
    ----------
    result : Bunch
        From :func:`~sklearn_mlem.analysis.compare_theories`.

    Attributes
    ----------
    bars_ : list of BarContainer
        The bars of each layer.
    ax_ : Axes or ndarray of Axes
        The panel of each layer.
    legend_ : Legend
        The legend.
    figure_ : Figure
        The figure.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlem.analysis import compare_theories
    >>> from sklearn_mlem.plot import TheoryDisplay
    >>> shape, sound = np.random.default_rng(0).normal(size=(2, 40, 3))
    >>> result = compare_theories({"shape": shape, "sound": sound}, shape)
    >>> len(TheoryDisplay(result).plot().bars_[0])
    2
    """

    result: Mapping[str, pd.DataFrame]

    def plot(
        self,
        ax: Panels = None,
        *,
        layers: Sequence[Hashable] | None = None,
        title: str | None = None,
    ) -> Self:
        """Draw a panel for each layer.

        Parameters
        ----------
        ax : Axes or list of Axes, default=None
            Where to draw. By default, in a new figure.
        layers : list, default=None
            The layers to draw. By default, all.
        title : str, default=None
            The title.

        Returns
        -------
        display : TheoryDisplay
            The display, with its artists.
        """
        if not isinstance(self.result, Mapping) or "differences" not in self.result:
            raise TypeError("result must be the whole Bunch from compare_theories.")
        scores, differences = self.result["scores"], self.result["differences"]
        check_table(scores, "scores", ["theory", *_COLUMNS], "compare_theories")
        check_unique(scores, "scores", ["layer", "theory"])
        known = scores["layer"].drop_duplicates().tolist()
        shown = choose("layers", layers, known)
        held = differences[differences["significant"].fillna(False).astype(bool)]
        level = scores.attrs.get("confidence")
        words = f"{100 * level:g}% interval" if level else "confidence interval"
        entries = [line_entry(words, {"color": GREY})]
        if "upper" in scores:
            entries.append((Patch(**BAND), "noise ceiling"))
        if held["layer"].isin(shown).any():
            entries.append(line_entry("this theory", _BEATS | {"marker": "o"}))
            entries.append(line_entry("beats this one", _BEATS | {"marker": "v"}))
        elif differences["significant"].notna().any():
            entries.append(line_entry("no difference\nis significant", {"lw": 0}))
        names = scores["theory"].unique()
        pitch = 0.5 if len(names) * len(shown) > 6 else 1
        size = 1.3 + pitch * len(names), 3.1 + 0.6 * text_width(names, 40)
        canvas = Canvas(ax, size, len(shown), legend=entries, sharey=True)
        self.bars_: list[BarContainer] = []
        values = scores[scores["layer"].isin(shown)].filter([*_COLUMNS, "upper"])
        low, top = min(values.min().min(), 0), max(0.01, values.max().max())
        for panel, layer in zip(canvas.axes, shown, strict=True):
            own = scores[scores["layer"].isin([layer])]
            self._draw(panel, own)
            _mark(panel, own, held[held["layer"].isin([layer])], top, (top - low) / 20)
            if len(known) > 1:
                canvas.name(panel, layer_name(layer))
        canvas.label_y("R²")
        return self._finish(canvas, title)

    def _draw(self, ax: Axes, scores: pd.DataFrame) -> None:
        score, low, high = scores[_COLUMNS].to_numpy(float).T
        x = np.arange(len(scores))
        self.bars_.append(ax.bar(x, score, 0.7, color=OTHER_COLORS[-1], alpha=0.6))
        ax.vlines(x, low, high, color=GREY)
        if np.isnan(score).all():
            write_centred(ax, "nothing to explain")
        elif "upper" in scores:
            ax.axhspan(*scores[["lower", "upper"]].iloc[0], zorder=0, **BAND)
        add_baseline(ax)
        ax.set_xlim(-0.6, len(x) - 0.4)
        ax.use_sticky_edges = False
        set_labels(ax.xaxis, x, scores["theory"].tolist())


def _mark(
    ax: Axes, scores: pd.DataFrame, held: pd.DataFrame, top: float, step: float
) -> None:
    """A line for each winner of the differences that `held`, the best one highest."""
    names = pd.Index(scores["theory"], tupleize_cols=False)
    a, b = (names.get_indexer(held[side]) for side in "ab")
    winners, losers = np.where(held["difference"] > 0, [a, b], [b, a])
    order = [k for k in scores["score"].to_numpy().argsort() if k in winners]
    for row, k in enumerate(order, start=1):
        x, y = losers[(winners == k) & (losers >= 0)], top + row * step
        ax.plot([min([k, *x]), max([k, *x])], [y, y], **_BEATS)
        ax.plot(k, y, "o", x, np.full(len(x), y), "v", **_BEATS)
