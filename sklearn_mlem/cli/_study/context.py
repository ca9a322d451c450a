"""What the sections of the report share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from ... import analysis, plot
from ..._checks import listing, warn
from ..._engine.significance import Items
from ...exceptions import InputError
from .._analysis import as_notes, importance_options
from .._console import explain
from .._ranking import peaks
from .._recordings import Layers
from .._results import Display, Results
from .._sources import Source, warn_of_dominant_units
from .._stimuli import sizes
from .._wording import count
from .report import Report

CONFIDENCE = 0.95
N_LINES = 4  # more would tangle

Item = TypeVar("Item")


class Study:
    """The first source's responses and profile, and the report so far."""

    def __init__(
        self, results: Results, data: Bunch, options: Bunch, sources: Sequence[Source]
    ) -> None:
        self.results, self.args = results, results.args
        self.data, self.options, self.sources = data, options, sources
        self.notes: dict[str, list[str]] = {}
        self.responses = sources[0].responses()
        first = sources[0]
        self.profile = self.measure(first, self.responses, first.name, data.words)
        self.colors = plot.feature_colors(self.profile)
        self.ranked = peaks(self.profile).index.tolist()
        self.decoding: pd.DataFrame | None = None
        facts = listing([*sizes(data), count(len(self.responses), "layer")])
        subtitle = f"A study with Metric-Learning Encoding Models: {facts}."
        self.report = Report(f"{first.name} on {data.name}", subtitle)

    def measure(
        self, source: Source, responses: Layers, name: str, items: Items = None
    ) -> pd.DataFrame:
        """The importances, their tests and their intervals, from one pass."""
        options = self.options | importance_options(self.args, self.data)
        options["items"] = items
        with as_notes(self.args) as self.notes[name]:
            profile = analysis.layer_profile(
                self.data.features, responses, confidence=CONFIDENCE, **options
            )
        if not self.args.standardize and name == source.name:
            warn_of_dominant_units(source, responses)
        return profile

    def keep_profile(self, name: str, profile: pd.DataFrame) -> None:
        """Keep a profile as `layer_profile` gives it by default."""
        self.results.add_table(name, profile.drop(columns=["ci_low", "ci_high"]))

    def run(
        self, function: Callable[..., pd.DataFrame], name: str = "", **options: object
    ) -> pd.DataFrame:
        """Run an analysis on the study's folds, and keep its table under its name."""
        inputs = {"features": self.data.features, "responses": self.responses}
        table = function(**inputs | self.options | options)
        self.results.add_table(name or function.__name__, table)
        return table

    def show(
        self, name: str, title: str, display: Display, finding: str, *tables: str
    ) -> None:
        """Keep a figure, and put it in the report above its finding."""
        self.results.add_figure(name, display)
        files = ", ".join([f"{name}.pdf", *(f"{t}.csv" for t in tables or [name])])
        self.report.figure(title, self.results.files[f"{name}.png"], finding, files)

    @contextmanager
    def step(self, what: str) -> Iterator[None]:
        """Data that one analysis refuses must not cost the user all the others."""
        print(f"Computing {what}")
        try:
            yield
        except InputError as error:
            if self.args.traceback:
                raise
            message = f"The study leaves out {what}. {explain(error, self.args)}"
            self.report.note(message)
            warn(message)


def spread(items: Sequence[Item], most: int = 12) -> list[Item]:
    """At most so many items, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(most, len(items))).round()
    return [items[int(place)] for place in places]
