"""Warn of features that can be used, but are probably not what the user meant."""

import numpy as np
import pandas as pd

from .._checks import warn
from .._pairs.features import Categorical, Continuous, Feature, Lookup
from .columns import Columns, scalings
from .tables import BOTH_FORMS

# So many continuous features are more likely to be activations.
_SUSPECT_FEATURES = 128
# With fewer stimuli, a real feature may well be different for each.
_SUSPECT_STIMULI = 8
# A value is stray if its gap to all others is so many times their range.
_SUSPECT_GAP = 3


def warn_of_suspects(
    table: pd.DataFrame,
    columns: Columns,
    features: list[Feature],
    groups: np.ndarray | None,
) -> None:
    """Look at each column of a training table."""
    if columns.levels.count(None) >= _SUSPECT_FEATURES:
        warn(f"X has {len(features)} features; are they activations? {BOTH_FORMS}")
    if len(table) < _SUSPECT_STIMULI:
        return
    for f, (name, feature) in enumerate(zip(columns.names, features, strict=True)):
        if isinstance(feature, Continuous):
            # Undo the scalings, to see the numbers that the user gave.
            values = feature.values * columns.spans[f] + columns.lows[f]
            for offset, scale in scalings(table, name)[::-1]:
                values = values * scale + offset
            _look_at_numbers(name, values)
        elif not isinstance(feature, Lookup):
            _look_at_levels(name, feature, groups)


def _look_at_levels(name: str, feature: Categorical, groups: np.ndarray | None) -> None:
    if feature.n_levels > 0.95 * len(feature.codes):
        every = "every" if feature.n_levels == len(feature.codes) else "nearly every"
        warn(
            f"The feature {name!r} is distinct for {every} stimulus, like an "
            "identifier, so it explains no distance. Drop it, or give its distances in "
            "feature_distances.",
            "ignore",
        )
    elif groups is not None:
        codes, groups = feature.codes[feature.present], groups[feature.present]
        home = np.zeros(feature.n_levels, dtype=int)
        home[codes] = groups
        if (home[codes] == groups).all() and 1 < len(np.unique(codes)) < len(codes):
            warn(
                f"The feature {name!r} is equal only inside groups. Pairs inside a "
                "group are left out, so no pair can measure it, and its weight says "
                "nothing. Drop it, or choose other groups.",
                "groups",
            )


def _look_at_numbers(name: str, values: np.ndarray) -> None:
    if (abs(np.diff(values) - 1) < 1e-6).all():
        warn(
            f"The feature {name!r} only counts the rows. Drop it, unless the order of "
            "the stimuli is meant to be a feature."
        )
    distinct, counts = np.unique_counts(values[~np.isnan(values)])
    if len(distinct) < 5:
        return
    for end, rest in ((0, distinct[1:]), (-1, distinct[:-1])):
        far = abs(rest - distinct[end]).min() > _SUSPECT_GAP * np.ptp(rest)
        if far and counts[end] < counts.sum() / 4:
            warn(
                f"The feature {name!r} has the value {distinct[end]:g} in row "
                f"{np.argmax(values == distinct[end])}, far from all its others, which "
                f"lie between {rest[0]:g} and {rest[-1]:g}. One such value can decide "
                "every feature's importance. If it marks a missing value, replace it "
                "with NaN; if it is real, use the feature's logarithm or its ranks."
            )
