"""Figures as the bytes of files, for the commands."""

import io

import matplotlib
import matplotlib.pyplot as plt
from matplotlib.figure import Figure


def draw_off_screen() -> None:
    """Open no window for the figures that follow."""
    matplotlib.use("agg")


def render(figure: Figure) -> dict[str, bytes]:
    """Return a figure under "png" and "pdf", and close it."""
    images = {}
    # Many publishers refuse matplotlib's default, Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        for kind, metadata in ("png", {}), ("pdf", {"CreationDate": None}):
            image = io.BytesIO()
            figure.savefig(image, format=kind, dpi=150, metadata=metadata)
            images[kind] = image.getvalue()
    plt.close(figure)
    return images
