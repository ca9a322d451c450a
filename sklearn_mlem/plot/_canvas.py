"""The panels, axes, legends and labels that all Displays share."""

import math
import textwrap
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self, cast

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D, ScaledTranslation, blended_transform_factory
from numpy.typing import ArrayLike

from ..exceptions import InputError
from ._looks import BLANK, CENTRED, GREY, PLAIN, Entry, Look

Panels = Axes | Sequence[Axes] | np.ndarray | None
_MAX_PANELS = 100


def wrap(label: object, width: int = 32) -> str:
    """A label as text, on up to six lines if it is long."""
    lines = [textwrap.fill(line, width) for line in str(label).split("\n")]
    lines = "\n".join(lines).split("\n")
    return "\n".join(lines if len(lines) <= 6 else [*lines[:4], "…", lines[-1]])


def count_lines(labels: Iterable[object]) -> int:
    """The most lines that any of these takes as the label of a tick."""
    return max(wrap(label, 40).count("\n") + 1 for label in labels)


def text_width(labels: Iterable[object], width: int = 32) -> float:
    """About how many inches the longest of these labels takes, in small type."""
    return 0.07 * min(width, max((len(str(label)) for label in labels), default=0))


class Canvas:
    """The user's axes, or a new figure with room for panels of `size` and a legend."""

    def __init__(
        self,
        ax: Panels,
        size: tuple[float, float],
        n_panels: int = 1,
        *,
        n_columns: int = 3,
        legend: Sequence[Entry] = (),
        sharey: bool = False,
    ) -> None:
        if n_panels > _MAX_PANELS:
            raise InputError(
                f"The limit is {_MAX_PANELS} panels in a figure; got {n_panels}. Draw "
                "a part of the layers, features or models at a time.",
                parameter="layers",
            )
        self.owned, self.entries = ax is None, legend
        n_rows = math.ceil(n_panels / n_columns)
        self.n_columns = math.ceil(n_panels / n_rows)
        self.axes: list[Axes]
        self._strips: dict[Axes, tuple[Axes, float]] = {}  # the top one, and its top
        self._named = False
        if ax is not None:
            self.axes = list(np.array(ax, object).flat)
            if len(self.axes) != n_panels or not isinstance(self.axes[0], Axes):
                raise InputError(
                    f"This figure has {n_panels} panel(s), so ax must hold as many "
                    f"matplotlib axes; got {ax!r}.",
                    parameter="ax",
                )
            self.figure = cast(Figure, self.axes[0].figure)
            return
        width, height = size[0] * self.n_columns, size[1] * n_rows
        if legend:
            labels = [wrap(label) for _, label in legend]
            width += 0.7 + text_width("\n".join(labels).split("\n"))
            height = max(height, 0.7 + sum(0.2 + 0.15 * t.count("\n") for t in labels))
        shape = n_rows, self.n_columns
        self.figure = plt.figure(figsize=(width, height), layout="constrained")
        grid = self.figure.subplots(*shape, sharey=sharey, squeeze=False)
        self.axes = list(grid.flat[:n_panels])
        for spare in grid.flat[n_panels:]:
            spare.remove()
        for panel in self.axes:
            panel.spines[["top", "right"]].set_visible(False)

    def label_y(self, label: str) -> None:
        """Label the y axis of each row's first panel."""
        for panel in self.axes[:: self.n_columns if self.owned else 1]:
            panel.set_ylabel(label, **PLAIN)

    def add_strip(self, panel: Axes, label: str, height: float = 0.7) -> Axes:
        """A low panel on top of `panel`, and of the strips that it already has."""
        # Its height is in inches: one that grew would defeat the layout engine.
        top = ScaledTranslation(0, 1, cast(Affine2D, panel.transAxes))
        inches = panel.figure.dpi_scale_trans + top
        transform = blended_transform_factory(panel.transAxes, inches)
        bottom = self._strips.get(panel, (panel, 0))[1] + 0.18
        strip = panel.inset_axes(
            (0, bottom, 1, height), transform=transform, sharex=panel, ylabel=label
        )
        strip.tick_params(bottom=False, labelbottom=False)
        strip.spines[["top", "right", "bottom"]].set_visible(False)
        self._strips[panel] = strip, bottom + height
        return strip

    def _top(self, panel: Axes) -> Axes:
        return self._strips[panel][0] if panel in self._strips else panel

    def name(self, panel: Axes, name: object) -> None:
        """Name one panel, above its strips."""
        width = max(int(11 * panel.bbox.width / panel.figure.dpi), 24)
        self._top(panel).set_title(wrap(name, width), fontsize="medium", **PLAIN)
        self._named = True

    def title(self, title: object) -> None:
        """Put a title over all panels, and over their names."""
        if title is None:
            return
        width = int(8 * self.figure.bbox.width / self.figure.dpi)
        over_all = len(self.axes) > 1 or self._named
        text = wrap(title, width if over_all else width * 3 // 4)
        if self.owned:
            height = self.figure.get_figheight()
            self.figure.set_figheight(height + 0.22 * (1 + text.count("\n")))
        if over_all:
            self.figure.suptitle(text, **PLAIN)
        else:
            self._top(self.axes[0]).set_title(text, **PLAIN)

    def colorbar(self, image: ScalarMappable, label: str, **options: Any) -> Colorbar:
        """One colour bar, to the right of all the panels."""
        shrink = min(1, 3.5 / (self.figure.bbox.height / self.figure.dpi))
        bar = self.figure.colorbar(
            image, ax=self.axes, shrink=shrink, pad=0.02, **options
        )
        bar.set_label(label.replace(" (", "\n("), **PLAIN)
        bar.minorticks_off()
        return bar

    def legend(self) -> Legend | None:
        """Draw the legend to the right of the panels, if it has any line."""
        if not self.entries:
            return None
        handles, labels = zip(*self.entries, strict=True)
        # Labels are filled in afterwards: matplotlib drops one that starts with "_".
        blank = ["-"] * len(labels)
        options: Look = {"frameon": False, "fontsize": "small"}
        if self.owned:
            options["loc"] = "outside right center"
        else:
            options |= {"loc": "center left", "bbox_to_anchor": (1.02, 0.5)}
        parent = self.figure if self.owned else self.axes[-1]
        legend = parent.legend(handles, blank, **options)
        for text, handle, label in zip(legend.texts, handles, labels, strict=True):
            weight = "normal" if handle.get_visible() else "bold"
            text.set(text=wrap(label), fontweight=weight, **PLAIN)
        return legend


class Display:
    """What every Display holds once it is drawn.

    Each is a dataclass, whose defaults also serve a stored pickle that lacks a field.
    """

    def _finish(self, canvas: Canvas, title: object) -> Self:
        canvas.title(title)
        self.legend_, self.figure_ = canvas.legend(), canvas.figure
        self.ax_: Any = one_or_all(canvas.axes)
        return self


class LayerAxis:
    """Where layers stand: numbers at their value, and names in the order given.

    As the `cells` of a matrix, numbers that are not evenly spaced stand like names.
    """

    def __init__(self, layers: pd.Series, *, cells: bool = False) -> None:
        self.layers = pd.Index(list(layers.unique()), tupleize_cols=False)
        self.numeric = self.layers.dtype.kind in "iuf"
        self.x = np.arange(len(self.layers), dtype=float)
        if self.numeric:
            self.layers = self.layers.sort_values()
            gaps = np.diff(self.layers.to_numpy(float))
            self.numeric = not cells or np.allclose(gaps, gaps[:1], rtol=0.01, atol=0)
        if self.numeric:
            self.x = self.layers.to_numpy(float)
        self.step = np.diff(self.x).min() if len(self.x) > 1 else 1.0
        self.ends = self.x[0] - self.step / 2, self.x[-1] + self.step / 2
        # The inches that slanted names take below a panel.
        self.margin = 0 if self.numeric else 0.7 * text_width(self.layers, 40)

    def locate(self, layers: Iterable[Hashable], name: str) -> np.ndarray:
        """The positions of another table's layers."""
        wanted = pd.Index(list(layers), tupleize_cols=False)
        if self.layers.dtype.kind == wanted.dtype.kind == "f":
            # A time that went through a CSV may have lost its last digit.
            found = self.layers.get_indexer(wanted, "nearest", None, 1e-9 * self.step)
        else:
            found = self.layers.get_indexer(wanted)
        if (found < 0).any():
            raise InputError(
                f"{name} has the layer {wanted.tolist()[found.argmin()]!r}, which is "
                f"not among {self.layers.tolist()}. Give both analyses the same "
                "labels.",
                parameter=name,
            )
        return self.x[found]

    def align(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """A table's row for each layer, in the axis's order; NaN if it has none."""
        return table.set_axis(self.locate(table["layer"], name)).reindex(self.x)

    def series(self, rows: pd.DataFrame, feature: Hashable) -> pd.DataFrame:
        """One feature's row for each layer."""
        return self.align(rows[rows["feature"].isin([feature])], "profile")

    def lanes(self, n_series: int) -> list[np.ndarray]:
        """The positions of each of several series that stand side by side."""
        shifts = (np.arange(n_series) + 0.5) / n_series - 0.5
        return [self.x + 0.6 * self.step * shift for shift in shifts]

    def runs(self, chosen: np.ndarray) -> np.ndarray:
        """The left and right end of each run of chosen layers, of shape (n_runs, 2)."""
        first, after = np.flatnonzero(np.diff(np.pad(chosen, 1))).reshape(-1, 2).T
        return np.c_[self.x[first] - self.step / 2, self.x[after - 1] + self.step / 2]

    def hatch_blanks(self, ax: Axes, rows: pd.DataFrame) -> None:
        """Mark the layers at which no row has a value."""
        scored = self.locate(rows.dropna(subset="value")["layer"], "profile")
        for left, right in self.runs(~np.isin(self.x, scored)):
            ax.axvspan(left, right, **BLANK)

    def draw(self, ax: Axes, label: str) -> None:
        """Tick and label the x axis."""
        ax.set_xlim(self.x[0] - 0.6 * self.step, self.x[-1] + 0.6 * self.step)
        self.tick(ax.xaxis, label)

    def tick(self, axis: Axis, label: str, most: int = 16) -> None:
        """Tick and label either axis, with at `most` so many names."""
        lone_name = len(self.x) == 1 and not self.numeric
        axis.set_label_text("" if lone_name and label == "Layer" else label, **PLAIN)
        whole = self.layers.dtype.kind in "iu"
        if not self.numeric:
            kept = slice(None, None, math.ceil(len(self.x) / most))
            names = [f"{k:g}" if isinstance(k, float) else k for k in self.layers[kept]]
            set_labels(axis, self.x[kept], names)
        elif len(self.x) == 1 or (whole and np.ptp(self.x) < most - 2):
            axis.set_ticks(self.x)
        else:
            axis.set_major_locator(
                MaxNLocator("auto", steps=[1, 2, 5, 10], integer=whole)
            )


def layer_name(layer: object, label: str = "Layer") -> str:
    """A number follows its label, as in "Layer 3". A name needs no "Layer"."""
    if not isinstance(layer, str) or layer.isdigit():
        return f"{label} {layer}"
    return layer if label == "Layer" else f"{label}: {layer}"


def write_centred(ax: Axes, text: str) -> None:
    """Say why a panel is empty."""
    ax.text(0.5, 0.5, text, c=GREY, size="small", transform=ax.transAxes, **CENTRED)


def set_labels(axis: Axis, positions: ArrayLike, labels: Sequence[object]) -> None:
    """Tick an axis with text, slanted where it would not fit side by side."""
    texts = [wrap(label, 40) for label in labels]
    options: Look = {"fontsize": "small", **PLAIN}
    if axis is axis.axes.xaxis:
        room = 0.85 * axis.axes.bbox.width / axis.axes.figure.dpi
        gaps = np.diff(positions)
        n_slots = gaps.sum() / gaps.min() + 1 if len(gaps) else 1
        if n_slots * (text_width(texts, 40) + 0.05) > room:
            options |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(positions, texts, **options)


def draw_boxes(
    ax: Axes, x: ArrayLike, low: ArrayLike, high: ArrayLike, width: float, look: Look
) -> PolyCollection:
    """Floating bars, as one artist: `Axes.bar` makes one for each, which is slow."""
    values = np.array([x, low, high], dtype=float)
    x, low, high = values[:, ~np.isnan(values).any(axis=0)]
    corners = (
        np.add.outer(x, np.array([-1, 1, 1, -1]) * width / 2),
        np.c_[low, low, high, high],
    )
    boxes = PolyCollection(list(np.dstack(corners)), **look)
    ax.add_collection(boxes)
    return boxes


def add_baseline(ax: Axes, y: float = 0) -> None:
    """A line at the value that shows no effect."""
    ax.axhline(y, color=GREY, linewidth=0.8, zorder=1)


def add_grid(ax: Axes) -> None:
    """Faint lines at the ticks of the y axis."""
    ax.grid(axis="y", color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)


def one_or_all(items: Sequence[Axes]) -> Axes | np.ndarray | None:
    """Nothing, the only panel, or an array of them."""
    return np.array(items) if len(items) > 1 else next(iter(items), None)
