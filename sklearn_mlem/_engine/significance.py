"""Whether each feature matters: by sign flips, or else by the jackknife."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._checks import check_count, check_option, warn
from .._inputs.groups import as_groups
from .._pairs.design import Design, digest
from .._pairs.effects import centred_pairs
from .._pairs.features import Lookup
from .._pairs.pairs import Pairs
from .._pairs.routes import regroup
from .._stats import coefficients
from .._stats.flip_design import FlipDesign
from .._stats.flips import flip_test, lowest_pvalue
from .._stats.regressors import values_of
from ..exceptions import InputError
from .models import Models
from .stimuli import Stimuli

Items = ArrayLike | Mapping[str, ArrayLike] | None
Columns = Mapping[Hashable, list[int]]  # the features of each row of a table

TESTS = ("auto", "signflip", "jackknife")
# With fewer groups, even the rarest of their flips has a chance above 0.05.
MIN_GROUPS = 6


class Verdict(NamedTuple):
    """The tests of one y, with an entry for each row of its table."""

    pvalues: np.ndarray
    statistics: np.ndarray  # of each flip, the observed one first; NaN without flips
    item_pvalues: np.ndarray | None = None
    n_items: np.ndarray | None = None


@dataclass(frozen=True)
class Significance:
    """The user's choice of test."""

    method: str = "auto"
    n_flips: int = 999
    items: Items = None

    def __post_init__(self) -> None:
        check_option("test", self.method, TESTS)
        check_count("n_flips", self.n_flips, 19)

    def __call__(
        self, models: Models, columns: Columns, conditional: bool, seed: int
    ) -> Verdict:
        """Test each set of `columns`, over stimuli or groups, and then over items."""
        groups = models.stimuli.groups.codes
        if groups is not None and self.method != "jackknife":
            _warn_of_few_groups(len(np.unique(groups)))
        verdict = self._judge(models, columns, None, conditional, seed)
        if self.method == "signflip" and np.isnan(verdict.pvalues).any():
            names = [k for k, p in zip(columns, verdict.pvalues, strict=True) if p != p]
            warn(
                f"The features {names} leave nothing to flip, as when the others "
                "determine them, so their p-values are NaN. test='auto' gives them the "
                "jackknife's.",
                "test",
            )
        if self.items is None:
            return verdict
        pvalues, counts = np.full((2, len(columns)), np.nan)
        position = {name: k for k, name in enumerate(columns)}
        for codes, own in self.partitions(models.stimuli, columns):
            where = [position[name] for name in own]
            pvalues[where] = self._judge(models, own, codes, conditional, seed).pvalues
            counts[where] = [
                _count(models.pairs.design, f, codes) for f in own.values()
            ]
        return verdict._replace(item_pvalues=pvalues, n_items=counts)

    def partitions(
        self, stimuli: Stimuli, columns: Columns
    ) -> list[tuple[np.ndarray, Columns]]:
        """Each way to divide the stimuli into items, and the columns that it serves."""
        names, items = stimuli.names, self.items
        by_name = isinstance(items, Mapping | pd.DataFrame)
        given: dict = (
            dict(cast(Mapping, items)) if by_name else dict.fromkeys(columns, items)
        )
        if unknown := [key for key in given if key not in names and key not in columns]:
            raise InputError(
                f"items has the unknown feature {unknown[0]!r}. The features are "
                f"{names}.",
                parameter="items",
            )

        def labels(key: Hashable, members: Sequence[int]) -> np.ndarray | None:
            name = f"items[{key!r}]" if by_name else "items"
            needed = _present(stimuli.design, members)
            return as_groups(given.get(key), stimuli.table.index, name, needed).codes

        found: dict[bytes, tuple[np.ndarray, dict[Hashable, list[int]]]] = {}
        for key, members in columns.items():
            if (codes := labels(key, members)) is None:
                # A group of features has the items that all its members have.
                each = [labels(names[f], [f]) for f in members]
                if len({own is not None and digest(own) for own in each}) == 1:
                    codes = each[0]
            if codes is not None:
                found.setdefault(digest(codes), (codes, {}))[1][key] = members
        return list(found.values())

    def _judge(
        self,
        models: Models,
        columns: Columns,
        items: np.ndarray | None,
        conditional: bool,
        seed: int,
    ) -> Verdict:
        pairs, design, sets = models.pairs, models.pairs.design, list(columns.values())
        groups = design.mask.groups if items is None else items
        pvalues, statistics = (
            np.full(len(sets), np.nan),
            np.full((len(sets), 1), np.nan),
        )

        def jackknife(chosen: Sequence[Sequence[int]], effects: bool) -> np.ndarray:
            tested = pairs if items is None else regroup(pairs, items)
            if groups is not None and len(np.unique(groups)) < 3:
                return np.ones(len(chosen))
            tested = centred_pairs(tested) if effects else tested
            return coefficients.pvalues(tested, design.term_sets(chosen))

        if self.method == "jackknife":
            pvalues = jackknife(sets, models.settings.stimulus_effects)
            if items is None:
                pvalues[[not models.beta[s].any() for s in design.term_sets(sets)]] = 1
            return Verdict(pvalues, statistics)

        if (obstacle := _obstacle(pairs)) is None:
            how = conditional, self.n_flips, seed
            key = "flips", repr(sets), groups is not None and digest(groups), *how
            flips = design.remember(
                key, lambda: FlipDesign(design.features, sets, groups, *how)
            )
            pvalues, statistics = flip_test(flips, pairs.distances, pairs.target)
        elif self.method == "signflip":
            raise InputError(
                f"Sign flips do not apply with {obstacle}. test='auto' then uses the "
                "jackknife, on the model with stimulus effects.",
                parameter="test",
            )
        left = np.flatnonzero(np.isnan(pvalues))
        pvalues[[k for k in left if not _varies(design, sets[k])]] = 1
        if self.method == "auto" and (left := np.flatnonzero(np.isnan(pvalues))).size:
            # No test of so few cases can be surer than their flips could be.
            floors = [lowest_pvalue(_count(design, sets[k], groups)) for k in left]
            pvalues[left] = np.maximum(jackknife([sets[k] for k in left], True), floors)
        return Verdict(pvalues, statistics)


def _obstacle(pairs: Pairs) -> str | None:
    """What keeps the distances from being read as shifts of responses, if anything."""
    if pairs.design.interactions:
        return "interactions=True"
    if any(isinstance(feature, Lookup) for feature in pairs.design.features):
        return "feature_distances"
    return "masked pairs" if pairs.design.mask.tables else None


def _present(design: Design, members: Sequence[int]) -> np.ndarray:
    return np.any([design.features[f].present for f in members], axis=0)


def _varies(design: Design, members: Sequence[int]) -> bool:
    features = (design.features[f] for f in members)
    return any(len(np.unique(values_of(f)[f.present])) > 1 for f in features)


def _count(design: Design, members: Sequence[int], groups: np.ndarray | None) -> int:
    """The stimuli, or the groups, that have a value of these features."""
    cases = design.stimuli if groups is None else groups
    return len(np.unique(cases[_present(design, members)]))


def _warn_of_few_groups(n_groups: int) -> None:
    if n_groups < MIN_GROUPS:
        warn(
            f"With {n_groups} groups no p-value is below {lowest_pvalue(n_groups):g}, "
            f"however strong a feature is. It takes {MIN_GROUPS} groups to reach 0.05.",
            "groups",
        )
