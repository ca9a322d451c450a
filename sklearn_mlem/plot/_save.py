"""Figures as the bytes of files, for the commands."""

import io
from typing import Any

import matplotlib
import matplotlib.pyplot as plt
from matplotlib.figure import Figure

_DPI = 150
_SETTINGS: dict[Any, Any] = {
    "pdf.fonttype": 42,  # many publishers refuse matplotlib's default, Type 3
    "figure.constrained_layout.use": False,
    "figure.autolayout": False,
    "savefig.bbox": None,  # "tight" would draw each file twice
}


def current_style() -> dict:
    """matplotlib's settings, for another process that draws."""
    return {k: matplotlib.rcParams[k] for k in matplotlib.rcParams if k != "backend"}


def draw_off_screen(style: dict | None = None) -> None:
    """Open no window for the figures that follow, and give them any `style`."""
    matplotlib.use("agg")
    matplotlib.rcParams.update(style or {})


def render(figure: Figure) -> dict[str, bytes]:
    """Return a figure under "png" and "pdf", and close it."""
    # Laid out once, and not by a dry run before each file.
    figure.set_dpi(_DPI)
    if (engine := figure.get_layout_engine()) is not None:
        engine.execute(figure)
    images = {}
    with matplotlib.rc_context(_SETTINGS):
        figure.set_layout_engine(None)
        for kind, metadata in ("png", {}), ("pdf", {"CreationDate": None}):
            image = io.BytesIO()
            figure.savefig(image, format=kind, dpi=_DPI, metadata=metadata)
            images[kind] = image.getvalue()
    plt.close(figure)
    return images
