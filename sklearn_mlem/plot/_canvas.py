"""The panels, legends and labels that all Displays share."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, cast

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.transforms import Affine2D, ScaledTranslation, blended_transform_factory
from numpy.typing import ArrayLike

from ..exceptions import InputError
from ._looks import CENTRED, GREY, PLAIN, Entry, Look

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

    @property
    def ax(self) -> Axes | np.ndarray:
        """The only panel, or an array of them."""
        return self.axes[0] if len(self.axes) == 1 else np.array(self.axes)

    def label_y(self, label: str) -> None:
        """Label the y axis of each row's first panel."""
        for panel in self.axes[:: self.n_columns if self.owned else 1]:
            panel.set_ylabel(label, **PLAIN)

    def title(
        self, title: str | None, top: Axes | None = None, *, above: bool = False
    ) -> None:
        """Put a title over all panels, and `above` the title of a lone one.

        `top` stands for a lone panel's upper part.
        """
        if title is None:
            return
        width = int(8 * self.figure.bbox.width / self.figure.dpi)
        over_all = len(self.axes) > 1 or above
        text = wrap(title, width if over_all else width * 3 // 4)
        if self.owned:
            height = self.figure.get_figheight()
            self.figure.set_figheight(height + 0.22 * (1 + text.count("\n")))
        if over_all:
            self.figure.suptitle(text, **PLAIN)
        else:
            (top or self.axes[0]).set_title(text, **PLAIN)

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


def panel_title(ax: Axes, title: object) -> None:
    """Name one panel among several."""
    width = int(11 * ax.bbox.width / ax.figure.dpi)
    ax.set_title(wrap(title, max(width, 24)), fontsize="medium", **PLAIN)


def write_centred(ax: Axes, text: str) -> None:
    """Say why a panel is empty."""
    ax.text(0.5, 0.5, text, c=GREY, size="small", transform=ax.transAxes, **CENTRED)


def add_strip(ax: Axes, label: str, height: float = 0.7, above: float = 0) -> Axes:
    """A low panel on top of `ax`, `above` so many inches of other strips."""
    # Its height is in inches: one that grew with `ax` would defeat the layout engine.
    top = ScaledTranslation(0, 1, cast(Affine2D, ax.transAxes))
    transform = blended_transform_factory(ax.transAxes, ax.figure.dpi_scale_trans + top)
    strip = ax.inset_axes(
        (0, above + 0.18, 1, height), transform=transform, sharex=ax, ylabel=label
    )
    strip.tick_params(bottom=False, labelbottom=False)
    strip.spines[["top", "right", "bottom"]].set_visible(False)
    return strip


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


def add_grid(ax: Axes) -> None:
    """Faint lines at the ticks of the y axis."""
    ax.grid(axis="y", color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)


def one_or_all(items: Sequence[Axes]) -> Axes | np.ndarray | None:
    """Nothing, the only panel, or an array of them."""
    return np.array(items) if len(items) > 1 else next(iter(items), None)
