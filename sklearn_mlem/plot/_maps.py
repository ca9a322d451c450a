"""A searchlight's importances where they are significant, for the command.

Each feature is given as its maps of `importance` and of `significant`.
"""

from collections.abc import Callable, Hashable, Mapping
from operator import methodcaller
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from ..neuro._images import require
from ._canvas import wrap
from ._looks import PLAIN

Maps = Mapping[Hashable, tuple[Any, Any]]

_N_SLICES, _COLORS = 5, "plasma"


def draw_slices(maps: Maps) -> Figure:
    """Axial slices of the mask in grey, with the significant voxels in colour."""
    image, plotting = require("nilearn.image"), require("nilearn.plotting")
    first = next(iter(maps.values()))[0]
    inside = ~np.isnan(first.get_fdata())
    heights = np.zeros(inside.shape)
    heights[inside] = image.coord_transform(*inside.nonzero(), first.affine)[2]
    n_slices = min(_N_SLICES, len(np.unique(heights[inside])))
    maps, figure, rows = _rows(maps, methodcaller("get_fdata"), n_slices, 1)
    # A margin that is all but white keeps the slices and their labels apart.
    margin, affine = 1 + max(inside.shape) // 8, first.affine.copy()
    affine[:3, 3] -= margin * affine[:3, :3].sum(axis=1)
    grey = image.new_img_like(first, np.pad(inside, margin) + 1e-3, affine)
    for (name, arrays), [ax] in zip(maps.items(), rows, strict=True):
        values, found = _label(name, arrays, [ax])
        # The cuts share out the significant voxels, so that none is empty.
        spread = heights[found if found.any() else inside]
        levels = (np.arange(n_slices) + 0.5) / n_slices
        cuts = np.unique(np.quantile(spread, levels, method="nearest"))
        how = {"axes": ax, "black_bg": False, "colorbar": False, "cut_coords": cuts}
        view = plotting.plot_img(grey, display_mode="z", cmap="Greys", vmax=5, **how)
        if found.any():
            overlay = image.new_img_like(first, np.where(found, values, 0))
            limits = {"vmin": 0, "vmax": values[found].max()}
            view.add_overlay(overlay, threshold=0, cmap=_COLORS, **limits)
    return figure


def draw_surface(maps: Maps, mesh: Path) -> Figure:
    """A mesh from the left, the right and below, with the significant vertices."""
    plotting, views = require("nilearn.plotting"), ("lateral", "medial", "ventral")
    read, n_views = methodcaller("agg_data"), len(views)
    maps, figure, rows = _rows(maps, read, n_views, n_views, projection="3d")
    # Sulci lie nearer to the centre than the gyri around them, and so are darker.
    points = require("nilearn.surface").load_surf_mesh(mesh).coordinates
    depth = -np.linalg.norm((points - points.mean(0)) / (points.std(0) + 1e-9), axis=1)
    for (name, arrays), axes in zip(maps.items(), rows, strict=True):
        values, found = _label(name, arrays, list(axes))
        shown = np.where(found, values, 0) if found.any() else None
        top = values[found].max(initial=1e-9)
        how = {"cmap": _COLORS, "vmin": 0, "vmax": top, "threshold": 1e-12}
        for ax, view in zip(axes, views, strict=True):
            plotting.plot_surf(
                mesh, shown, depth, view=view, axes=ax, colorbar=False, **how
            )
            for faces in ax.collections:  # a PDF of every triangle takes minutes
                faces.set_rasterized(True)
    return figure


def _rows(
    images: Maps, read: Callable, n_views: int, n_axes: int, **kind: str
) -> tuple[Maps, Figure, Any]:
    """The arrays that get a row, and their axes. Blank maps get a line of text."""
    maps = {name: (read(a), read(b)) for name, (a, b) in images.items()}
    shown = [name for name in maps if (maps[name][1] == 1).any()] or list(maps)[:1]
    lines = [_title(name, maps[name][1]) for name in maps if name not in shown]
    foot = 0.1 + 0.2 * sum(len(line.splitlines()) for line in lines)
    size = max(2.2 * n_views + 1.2, 4.5), 2.7 * len(shown) + foot
    figure = plt.figure(figsize=size)
    figure.text(
        0.43, 0.05 / size[1], "\n".join(lines), ha="center", va="bottom", **PLAIN
    )
    grid = {"left": 0.02, "right": 1 - 0.4 / size[0], "bottom": foot / size[1]}
    grid |= {"top": 1 - 0.45 / size[1], "hspace": 0.25}
    rows = figure.subplots(
        len(shown), n_axes, squeeze=False, gridspec_kw=grid, subplot_kw=kind
    )
    return {name: maps[name] for name in shown}, figure, rows


def _title(name: Hashable, verdicts: np.ndarray) -> str:
    n_found = np.count_nonzero(verdicts == 1)
    place = (
        "voxel" + "s" * bool(n_found > 1) if verdicts.ndim == 3 else "of the vertices"
    )
    words = f"significant at {n_found:,} {place}" if n_found else "nowhere significant"
    return f"{wrap(name, 60)}: {'no verdict' if np.isnan(verdicts).all() else words}"


def _label(name: Hashable, arrays: tuple, axes: list) -> tuple[np.ndarray, np.ndarray]:
    """Give a row its title and colour bar. Return its values, and where they count."""
    values, verdicts = arrays
    # An effect can be significant where the estimate of its size is not positive.
    values, found = np.fmax(values, 1e-9), verdicts == 1
    axes[len(axes) // 2].set_title(_title(name, verdicts), **PLAIN)
    scale = ScalarMappable(Normalize(0, values[found].max(initial=1e-9)), _COLORS)
    bar = axes[0].figure.colorbar(scale, ax=axes, shrink=0.8, label="Importance")
    bar.ax.set_visible(bool(found.any()))
    return values, found
