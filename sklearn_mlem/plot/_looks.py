"""The colours, markers and lines of legends that all Displays share."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import cycle
from typing import Any

from matplotlib.artist import Artist
from matplotlib.colors import is_color_like, to_hex
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from ..exceptions import InputError

# For features alone, and for colour-blind readers: six of Okabe and Ito's colours,
# then six of Paul Tol's.
COLORS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#999933", "#882255", "#225522", "#DDCC77", "#663333"),
)
# For what is not a feature: a level, a model or a method.
OTHER_COLORS = ("#6A3D9A", "#B8860B", "#008B8B", "#B2182B", "#6B8E23", "#4F6D8F")
MARKERS = ("o", "^", "s", "D", "P", "X", "<", ">")
_DASHES = ("-", "--", ":", "-.")
GREY, PALE = "#555555", "#C8C8C8"

Look = dict[str, Any]  # keywords of an artist, which matplotlib leaves untyped
Looks = dict[Hashable, Look]
Colors = Mapping[Any, ColorType] | None  # a Mapping's keys are invariant
Entry = tuple[Artist, object]  # a line of a legend

# A name such as $a_b$ is text, not a formula.
PLAIN: Look = {"parse_math": False, "usetex": False}
CENTRED: Look = {"ha": "center", "va": "center"}
BLANK: Look = {"facecolor": "none", "edgecolor": "0.8", "hatch": "///", "lw": 0}
BAND: Look = {"color": GREY, "alpha": 0.25, "linewidth": 0}


def styles(
    names: Iterable[Hashable], colors: Colors = None, palette: tuple[str, ...] = COLORS
) -> Looks:
    """The look of each series, which differs from the others in more than colour.

    A name's place in `colors` sets its marker, so that it too is the same everywhere.
    """
    colors, names = {} if colors is None else colors, list(names)
    if not isinstance(colors, Mapping) or not all(map(is_color_like, colors.values())):
        message = f"colors must map names to matplotlib's colours; got {colors!r}."
        raise InputError(message, parameter="colors")
    taken = [to_hex(color).upper() for color in colors.values()]
    free = cycle([color for color in palette if color not in taken] or palette)
    looks = {
        name: {
            "color": colors[name] if name in colors else next(free),
            "marker": MARKERS[k % len(MARKERS)],
            "linestyle": _DASHES[k // len(palette) % len(_DASHES)],
        }
        for k, name in enumerate(dict.fromkeys([*colors, *names]))
    }
    return {name: looks[name] for name in names}


def symbol(marker: str, color: ColorType = GREY, **properties: Any) -> Line2D:
    """A lone marker, for a legend."""
    return Line2D([], [], marker=marker, linestyle="", c=color, **properties)


def line_entry(label: object, look: Look) -> Entry:
    """A line of a legend, with the sample of a line."""
    return Line2D([], [], **look), label


def heading(text: object) -> Entry:
    """A line of a legend that names the lines below it."""
    return Line2D([], [], visible=False), text


def count_entries(n_shown: int, n_features: int) -> list[Entry]:
    """A heading that says so if some features are left out."""
    words = f"{n_shown} of {n_features} features"
    return [heading(words)] if n_shown < n_features else []


def note(text: str) -> Entry:
    """A remark at the foot of a legend."""
    return Line2D([], [], linestyle=""), f"\n{text}"


def sections(*parts: list[Entry]) -> list[Entry]:
    """The parts of a legend that have any line, with a gap between each two."""
    return [entry for part in parts if part for entry in (heading(""), *part)][1:]
