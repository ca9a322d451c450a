"""Whether each feature matters: by sign flips, or else by the jackknife."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._checks import check_count, check_option, warn
from .._inputs.tables import as_groups
from .._pairs.design import Design, Lookup, digest
from .._pairs.effects import centred_pairs
from .._pairs.pairs import Pairs
from .._pairs.routes import regroup
from .._stats import jackknife
from .._stats.corrections import Tests
from .._stats.flip_design import FlipDesign, values_of
from .._stats.flips import flip_test, lowest_pvalue
from ..exceptions import InputError
from .encoding import Stimuli
from .plan import Models

Items = ArrayLike | Mapping[str, ArrayLike] | None
Columns = Mapping[Hashable, list[int]]  # the features of each row of a table

TESTS = ("auto", "signflip")
# With fewer groups, even the rarest of their flips has a chance above 0.05.
MIN_GROUPS = 6


@dataclass(frozen=True)
class Significance:
    """The user's choice of test."""

    method: str = "auto"
    n_flips: int = 999
    items: Items = None
    clusters: bool = False  # whether to keep what a test of clusters needs

    def __post_init__(self) -> None:
        check_option("test", self.method, TESTS)
        check_count("n_flips", self.n_flips, 19)

    def __call__(
        self, models: Models, columns: Columns, conditional: bool, seed: int
    ) -> tuple[dict[str, Tests], dict[str, np.ndarray]]:
        """Test each set of `columns`, over stimuli or groups, and then over items.

        With items, it also counts those of each set.
        """
        if (groups := models.stimuli.groups.codes) is not None:
            _warn_of_few_groups(len(np.unique(groups)))
        pvalues, statistics = self._judge(models, columns, None, conditional, seed)
        if names := [k for k, p in zip(columns, pvalues[0], strict=True) if p != p]:
            warn(
                f"The features {names} leave nothing to flip, as when the others "
                "determine them, so their p-values are NaN. test='auto' gives them the "
                "jackknife's.",
                "test",
            )
        tests = {"stimuli": Tests.of(pvalues, statistics, self.clusters)}
        if self.items is None:
            return tests, {}
        pvalues, counts = np.full((2, *pvalues.shape), np.nan)
        for codes, own in self.partitions(models.stimuli, columns):
            where = [list(columns).index(name) for name in own]
            pvalues[:, where], _ = self._judge(models, own, codes, conditional, seed)
            counts[:, where] = [_count(models.design, f, codes) for f in own.values()]
        tests["items"] = Tests.of(pvalues, np.nan * pvalues[..., None], False)
        return tests, {"n_items": counts}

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
    ) -> tuple[np.ndarray, np.ndarray]:
        """The p-values by layer and set, and the statistics of their flips."""
        design, sets = models.design, list(columns.values())
        groups = design.mask.groups if items is None else items
        if (obstacle := _obstacle(design)) is None:
            how = conditional, self.n_flips, seed
            key = "flips", repr(sets), groups is not None and digest(groups), *how
            flips = design.remember(
                key, lambda: FlipDesign(design.features, sets, groups, *how)
            )
            parts = [flip_test(flips, layers) for layers in models.flipped()]
            pvalues, _, statistics = map(np.concatenate, zip(*parts, strict=True))
        elif self.method == "signflip":
            raise InputError(
                f"Sign flips do not apply with {obstacle}. test='auto' then uses the "
                "jackknife, on the model with stimulus effects.",
                parameter="test",
            )
        else:
            pvalues = np.full((len(np.atleast_2d(models.beta)), len(sets)), np.nan)
            statistics = pvalues[..., None].copy()
        left = np.flatnonzero(np.isnan(pvalues[0]))
        pvalues[:, [k for k in left if not _varies(design, sets[k])]] = 1
        left = np.flatnonzero(np.isnan(pvalues[0]))
        if self.method == "auto" and left.size:
            chosen = [sets[k] for k in left]
            pvalues[:, left] = [_jackknife(own, chosen, items) for own in models.each()]
        return pvalues, statistics


def _jackknife(
    pairs: Pairs, sets: Sequence[Sequence[int]], items: np.ndarray | None
) -> np.ndarray:
    """The jackknife's p-values, on the model with stimulus effects."""
    pairs = pairs if items is None else regroup(pairs, items)
    design, groups = pairs.design, pairs.design.mask.groups
    if groups is not None and len(np.unique(groups)) < 3:
        return np.ones(len(sets))
    # No test of so few cases can be surer than their flips could be.
    floors = [lowest_pvalue(_count(design, members, groups)) for members in sets]
    found = jackknife.pvalues(centred_pairs(pairs), design.term_sets(sets))
    return np.maximum(found, floors)


def _obstacle(design: Design) -> str | None:
    """What keeps the distances from being read as shifts of responses, if anything."""
    if design.interactions:
        return "interactions=True"
    if any(isinstance(feature, Lookup) for feature in design.features):
        return "feature_distances"
    return "masked pairs" if design.mask.tables else None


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
