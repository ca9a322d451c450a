"""The colours, markers and lines of legends that all Displays share."""

from typing import Any

from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

# Okabe and Ito's colours for colour-blind readers, without the faint yellow.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "^", "s", "D", "P", "X", "<", ">")
_DASHES = ("-", "--", ":", "-.")
GREY, PALE = "#555555", "#C8C8C8"

Look = dict[str, Any]  # keywords of an artist, which matplotlib leaves untyped
Entry = tuple[Artist, object]  # a line of a legend

# A name such as $a_b$ is text, not a formula.
PLAIN: Look = {"parse_math": False, "usetex": False}
CENTRED: Look = {"ha": "center", "va": "center"}


def style(k: int) -> Look:
    """The look of series k, which differs from the others in more than colour."""
    return {
        "color": COLORS[k % len(COLORS)],
        "marker": MARKERS[k % len(MARKERS)],
        "linestyle": _DASHES[k // len(COLORS) % len(_DASHES)],
    }


def symbol(marker: str, color: ArrayLike = GREY, **properties: Any) -> Line2D:
    """A lone marker, for a legend."""
    return Line2D([], [], marker=marker, linestyle="", c=color, **properties)


def heading(text: object) -> Entry:
    """A line of a legend that names the lines below it."""
    return Line2D([], [], visible=False), text


def note(text: str) -> Entry:
    """A remark at the foot of a legend."""
    return Line2D([], [], linestyle=""), f"\n{text}"
