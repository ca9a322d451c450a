"""A study as it goes: its first profile, and the HTML page that it writes."""

import struct
from argparse import Namespace
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from html import escape
from importlib.resources import files
from string import Template
from typing import Self, TypeVar

import numpy as np
import pandas as pd
from joblib import cpu_count, effective_n_jobs
from sklearn.utils import Bunch

from .. import plot
from .._checks import listing, warn
from ..exceptions import InputError
from ._console import explain, waiting
from ._job import Job
from ._profile import peaks
from ._results import Display
from ._wording import count

CONFIDENCE = 0.95
_PIXELS_PER_POINT = 1.5  # so that figures stay sharp on dense screens
_CORES = 4  # by default; a study has as many parts that can run side by side
_HEADINGS = (
    *("Importance", "Missing", "Geometry", "Units", "Baselines", "Controls"),
    *("Stimuli", "Settings"),
)
_FIGURE = "<figure><h3>"

Written = tuple[dict[str, list[str]], dict[str, bytes]]
Item = TypeVar("Item")


class Study(Job):
    """The first system's responses `y`, its `profile`, and the page so far.

    Each section is written from top to bottom, and holds its own figures. All of its
    text passes through `escape`.
    """

    def __init__(self, args: Namespace, warned: list[str], names: str) -> None:
        super().__init__(args, warned, names)
        self.options.n_jobs = effective_n_jobs(args.n_jobs or min(cpu_count(), _CORES))
        self.sections: dict[str, list[str]] = {}
        self._parts: list[str] = []  # of the section that is being written

    def begin(self) -> None:
        """Get the responses, and the profile that every section refers to."""
        first = self.open_systems()[0]
        print()
        self.noun, self.y = first.noun, first.responses()
        self.profile = self.layer_profile(self.y, first.name, confidence=CONFIDENCE)
        self.colors = plot.feature_colors(self.profile)
        self.ranked = peaks(self.profile).index.tolist()
        drawn = self.drawn(self.profile)
        self.leading = list(dict.fromkeys(self.ranked[: drawn.top] + drawn.include))

    def branch(self) -> Self:
        """A copy for another process, without the systems or anything written."""
        other = copy(self)
        other.systems, other.results = [], copy(self.results)
        other.options = Bunch(**self.options | {"n_jobs": None, "verbose": False})
        other.results.files, other.sections = {}, {}
        return other

    def written(self) -> Written:
        """The sections and the files so far."""
        return self.sections, self.results.files

    def merge(self, written: Written) -> None:
        """Add what a branch has written."""
        self.sections |= written[0]
        self.results.files |= written[1]

    def run(
        self, function: Callable[..., pd.DataFrame], name: str = "", **options: object
    ) -> pd.DataFrame:
        """Run an analysis on the study's folds, and keep its table under its name."""
        inputs = {"features": self.data.features, "responses": self.y}
        table = function(**inputs | self.options | options)
        self.results.add_table(name or function.__name__, table)
        return table

    @contextmanager
    def step(self, what: str) -> Iterator[None]:
        """Data that one analysis refuses must not cost the user all the others."""
        print(f"Computing {what}")
        try:
            with waiting("Working"):
                yield
        except InputError as error:
            if self.args.traceback:
                raise
            message = f"The study leaves out {what}. {explain(error, self.args)}"
            self.note(message)
            warn(message)

    def section(self, heading: str, *introduction: str) -> None:
        """Start one of the `_HEADINGS`."""
        self._parts = self.sections[heading] = []
        for text in introduction:
            self.paragraph(text)

    def paragraph(self, text: str) -> None:
        """Add a paragraph."""
        self._parts.append(f"<p>{escape(text)}</p>")

    def note(self, text: str) -> None:
        """Add a paragraph that stands out."""
        self._parts.append(f'<p class="note">{escape(text)}</p>')

    def table(self, header: Sequence[object], rows: Sequence[Sequence[object]]) -> None:
        """Add a table."""
        lines = [_row("th", header), *(_row("td", row) for row in rows)]
        self._parts += ['<div class="table"><table>', *lines, "</table></div>"]

    def show(
        self, name: str, title: str, display: Display, finding: str, *tables: str
    ) -> None:
        """Keep a figure, and add it above its finding and the names of its files."""
        self.results.add_figure(name, display)
        source = ", ".join([f"{name}.pdf", *(f"{t}.csv" for t in tables or [name])])
        png = self.results.files[f"{name}.png"]
        pixels = struct.unpack(">II", png[16:24])  # from the PNG's header
        width, height = (round(n / _PIXELS_PER_POINT) for n in pixels)
        self._parts += [
            f"{_FIGURE}{escape(title)}</h3>",
            f'<img alt="{escape(title)}" width="{width}" height="{height}"',
            f' src="data:image/png;base64,{b64encode(png).decode()}">',
            f"<figcaption>{escape(finding)} <small>{escape(source)}</small>",
            "</figcaption></figure>",
        ]

    def page(self) -> bytes:
        """The page, in UTF-8."""
        template = files("sklearn_mlem.cli").joinpath("report.html").read_text("utf-8")
        facts = listing([*self.sizes(), count(len(self.systems[0].layers), "layer")])
        links, parts = [], []
        for k, heading in enumerate(sorted(self.sections, key=_HEADINGS.index), 1):
            links.append(f'<a href="#section-{k}">{heading}</a>')
            parts += [f'<h2 id="section-{k}">{heading}</h2>', *self.sections[heading]]
        first, *figures = "\n".join(parts).split(_FIGURE)
        figures = [f"{_FIGURE}Figure {k}. {text}" for k, text in enumerate(figures, 1)]
        page = Template(template).substitute(
            title=escape(f"{self.systems[0].name} on {self.data.name}"),
            subtitle=escape(f"A study with Metric-Learning Encoding Models: {facts}."),
            contents="\n".join(links),
            body="".join([first, *figures]),
        )
        return page.encode(errors="backslashreplace")


def _row(tag: str, cells: Sequence[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(str(c))}</{tag}>' for c in cells)}</tr>"


def middles(items: list[Item], most: int) -> list[Item]:
    """The middle of each of so many parts. A choice by result would bias a test."""
    most = min(most, len(items))
    return [items[(2 * k + 1) * len(items) // (2 * most)] for k in range(most)]


def spread(items: Sequence[Item], most: int = 12) -> list[Item]:
    """At most so many items, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(most, len(items))).round()
    return [items[int(place)] for place in places]
