"""What the evaluator found, and the one way in which that becomes a table."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from .._stats.corrections import Edges, Tests, arrange, false_discovery
from .folds import over_folds

# Columns of 1, 0 and NaN, which a table holds as booleans that may be missing.
_VERDICTS = ("significant", "significant_items")


@dataclass(frozen=True)
class Result:
    """What some layers gave. It holds small arrays only, so a worker can send it back.

    Every array has a first axis for the layers. `values` always has the ``scores`` and
    the ``importances``, with a last axis for the folds. `tests` has those over
    ``"stimuli"``, and perhaps those over ``"items"``.
    """

    names: list[Hashable]  # of the features, or of the sets of them
    values: dict[str, np.ndarray]
    tests: dict[str, Tests]
    choices: dict[str, bool | int]  # what each "auto" became

    @classmethod
    def join(cls, found: Mapping[tuple[int, ...], Any], n_layers: int) -> Self | None:
        """One result from those under their layers' positions; NaN for other layers."""
        if not (parts := {k: v for k, v in found.items() if isinstance(v, cls)}):
            return None
        positions, order = np.concatenate(list(parts)), np.full(n_layers, -1)
        order[positions] = np.arange(len(positions))
        first, *_ = own = list(parts.values())
        values = {k: arrange([r.values[k] for r in own], order) for k in first.values}
        tests = {k: Tests.join([r.tests[k] for r in own], order) for k in first.tests}
        return cls(first.names, values, tests, first.choices)

    @property
    def importance(self) -> np.ndarray:
        """The importances over all folds, by layer and feature."""
        return over_folds(self.values["importances"])[0]

    @property
    def score(self) -> np.ndarray:
        """The held-out R² of each layer."""
        return over_folds(self.values["scores"])[0]

    def columns(self, edges: Edges | None = None) -> dict[str, np.ndarray]:
        """The columns of a profile, each by layer and feature."""
        mean, std = over_folds(self.values["importances"])
        columns = {"importance": mean, "std": std}
        for name in ("ci_low", "ci_high", "weight"):
            if name in self.values:
                columns[name] = self.values[name]
        columns["score"] = np.broadcast_to(self.score[:, None], mean.shape)
        if (tests := self.tests.get("stimuli")) is not None:
            columns |= {"z": tests.observed, **verdict_columns(tests, edges)}
            columns["sign_flips"] = ~np.isnan(tests.observed)
        if (tests := self.tests.get("items")) is not None:
            columns |= item_columns(tests, edges, columns["significant"])
            columns["n_items"] = self.values["n_items"]
        return columns

    def table(
        self, labels: Sequence[Hashable], edges: Edges | None = None
    ) -> pd.DataFrame:
        """The profile, with a row for each layer and feature."""
        table = long_table(
            {"layer": labels, "feature": self.names}, self.columns(edges)
        )
        table.attrs["choices"] = self.choices
        return table


def verdict_columns(tests: Tests, edges: Edges | None) -> dict[str, np.ndarray]:
    """The p-values, their corrections for the whole table, and the one verdict."""
    columns = {"pvalue": tests.pvalues, "pvalue_fdr": false_discovery(tests.pvalues)}
    columns["pvalue_fwer"] = corrected = tests.corrected()
    if edges is not None:
        columns["pvalue_cluster"] = corrected = tests.corrected(edges)
    return columns | {"significant": tests.verdicts(corrected)}


def item_columns(
    tests: Tests, edges: Edges | None, significant: np.ndarray
) -> dict[str, np.ndarray]:
    """The columns of tests over items, for which a row must be `significant` too."""
    return {
        "pvalue_items": tests.pvalues,
        "pvalue_items_fdr": false_discovery(tests.pvalues),
        "significant_items": tests.verdicts(tests.corrected(edges)) * significant,
    }


def long_table(
    keys: Mapping[str, Sequence[Hashable]], columns: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """A row for each entry of arrays that have an axis for each of the `keys`."""
    places = np.indices([len(labels) for labels in keys.values()])
    named = {
        name: pd.Series(list(labels)).array.take(place.ravel())
        for (name, labels), place in zip(keys.items(), places, strict=True)
    }
    table = pd.DataFrame(named | {k: values.ravel() for k, values in columns.items()})
    return table.astype({name: "boolean" for name in _VERDICTS if name in table})
