"""Choose the fastest way to the sums of a design and of its pairs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .closed_form import ClosedFormPairs, ShiftedPairs
from .design import (
    Continuous,
    Design,
    Feature,
    Items,
    Lookup,
    Mask,
    Predicted,
    Vector,
    digest,
)
from .distances import Distances
from .factored import FactoredDesign
from .grouped import GroupedDesign, GroupedPairs
from .pairs import Pairs
from .targets import Target, factors


def make_mask(features: Sequence[Feature], groups: np.ndarray | None) -> Mask:
    """The pairs between `groups` for which every feature knows its Δ."""
    # The last row is for the code -1: a missing value is no unknown distance.
    tables = [
        (feature.codes, np.pad(~np.isnan(feature.table), (0, 1), constant_values=True))
        for feature in features
        if isinstance(feature, Lookup) and np.isnan(feature.table).any()
    ]
    return Mask(groups, tuple(tables))


def make_design(
    features: Sequence[Feature],
    interactions: bool = False,
    mask: Mask | None = None,
    offsets: np.ndarray | None = None,
) -> Design:
    """The fastest design that can hold these features."""
    mask = mask or Mask()
    # |x_i - x_j| does not factor, nor does a table.
    own = [f for f in features if not isinstance(f, Items | Predicted)]
    awkward = (Lookup, Continuous, Vector) if interactions else Lookup
    if mask.tables or any(isinstance(feature, awkward) for feature in own):
        return Design(features, interactions, mask, offsets)
    whole = FactoredDesign(features, interactions, offsets)
    return whole if mask.groups is None else GroupedDesign(whole, mask.groups)


def make_pairs(
    design: Design, distances: Distances, target: Target, n_jobs: int | None = None
) -> Pairs:
    """The fastest way to the moments of this target."""
    if distances.usable is not None:
        mask = design.mask.within(distances.usable)
        design = make_design(design.features, design.interactions, mask)
    return _route(design, distances, target, n_jobs, None)


def on_design(pairs: Pairs, design: Design, offsets: np.ndarray | None = None) -> Pairs:
    """The same distances with another design, which masks at least the same ones."""
    return _route(design, pairs.distances, pairs.target, pairs.n_jobs, offsets)


def regroup(pairs: Pairs, groups: np.ndarray) -> Pairs:
    """The same pairs with other groups."""
    old = pairs.design
    given = old.features, old.interactions, replace(old.mask, groups=groups)
    design = old.remember(("groups", digest(groups)), lambda: make_design(*given))
    distances = pairs.distances.raw or pairs.distances  # the old groups' means stay in
    return _route(design, distances, pairs.target, pairs.n_jobs, None)


def closed_form(pairs: Pairs) -> ClosedFormPairs | None:
    """The closed forms, over all pairs, that these pairs rest on, if there are any."""
    whole = pairs.whole if isinstance(pairs, GroupedPairs) else pairs
    return whole if isinstance(whole, ClosedFormPairs) else None


def _route(
    design: Design,
    distances: Distances,
    target: Target,
    n_jobs: int | None,
    offsets: np.ndarray | None,
) -> Pairs:
    whole = design.whole if isinstance(design, GroupedDesign) else design
    if not (isinstance(whole, FactoredDesign) and factors(distances, target)):
        return Pairs(design, distances, target, n_jobs, offsets)
    kind = ClosedFormPairs if offsets is None else ShiftedPairs
    pairs = kind(whole, distances, target, n_jobs, offsets)
    return GroupedPairs(design, pairs) if isinstance(design, GroupedDesign) else pairs
