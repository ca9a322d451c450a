"""What is asked about each feature, settled once and from the table alone.

That is: which features repeat each other, what each one's importance is conditional
on, what is a nuisance in its test, and which items it has.
"""

from collections.abc import Hashable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._checks import check_option
from .._inputs.tables import as_groups, as_table, find_column
from .._pairs.design import (
    Categorical,
    Design,
    Feature,
    Items,
    digest,
    share_between,
    values_of,
)
from .._pairs.routes import make_design
from .._stats.flip_design import MAX_LEVELS, Hypothesis, count_columns
from .._stats.importance import Predictions, TermSet
from .._stats.jackknife import confounded, estimable
from ..exceptions import InputError
from .encoding import Stimuli

FeatureGroups = Mapping[str, Sequence[str | int]] | None
ItemsLike = ArrayLike | Mapping[str, ArrayLike] | None


class Asked(NamedTuple):
    """The user's side of the questions."""

    items: ItemsLike = None
    conditional: bool = False
    feature_groups: FeatureGroups = None


@dataclass(frozen=True)
class Question:
    """One row of a table: a feature, or several that are measured together."""

    name: Hashable
    members: tuple[int, ...]
    terms: TermSet
    blank: bool  # it is constant, or another row measures it with its twins
    pool: tuple[int, ...]  # the members, and the features that are their nuisance
    levels: np.ndarray | None  # those of a finer feature, of which it joins several
    items: np.ndarray | None

    @property
    def hypothesis(self) -> Hypothesis:
        return Hypothesis(self.members, self.pool)


class Questions(list[Question]):
    """The rows of a table, and `stimuli` whose design has the terms that they add."""

    def __init__(self, stimuli: Stimuli, asked: Asked) -> None:
        check_option("conditional", asked.conditional, (False, True))
        self.conditional, self.has_items = asked.conditional, asked.items is not None
        design, features = stimuli.design, list(stimuli.design.features)
        named = group_features(stimuli.names, asked.feature_groups)
        columns, blanks = _join_twins(design, named)
        items = items_by_question(stimuli, columns, asked.items)
        features += _item_terms(design, items) if self.has_items else []
        varying = design.varying

        # The added terms follow the design's own, one for each added feature.
        shift = design.n_terms - design.n_features
        fitted = np.arange(1, len(features) + shift)
        predict = Predictions({f: features[f] for f in varying})
        for name, members in columns.items():
            (own,), blank = design.term_sets([members]), name in blanks
            given = np.setdiff1d(fitted, own) if self.conditional else own[:0]
            finer = []
            if self.conditional and not blank:
                finer = [g for g in varying if is_finer(features, g, members)]
                added = predict(members, [*members, *finer])
                given = np.append(given, len(features) + shift + np.arange(len(added)))
                features += added
            pool = [f for f in varying if f not in finer]
            pool += self._item_nuisance(design, features, members, pool)
            levels = joined_levels(features, finer, members)
            terms, row = TermSet(own, given), tuple(members)
            pool = sorted({*pool, *members})
            self.append(
                Question(name, row, terms, blank, tuple(pool), levels, items[name])
            )

        self.added = features[design.n_features :]
        if self.added:
            design = make_design(features, design.interactions, design.mask)
            self[:] = [_without_needless_terms(design, question) for question in self]
        self.stimuli = replace(stimuli, design=design)

    @property
    def names(self) -> list[Hashable]:
        return [question.name for question in self]

    @property
    def term_sets(self) -> list[TermSet]:
        return [question.terms for question in self]

    def _item_nuisance(
        self,
        design: Design,
        features: Sequence[Feature],
        members: Sequence[int],
        pool: Sequence[int],
    ) -> list[int]:
        """The items inside which the `members` mostly vary, which would hide them."""
        found = [
            g
            for g, items in enumerate(features)
            if isinstance(items, Items)
            and all(share_between(features[f], items.codes) < 0.5 for f in members)
        ]
        if not found:
            return found
        wide = [
            f
            for f in (*pool, *found)
            if count_columns(features[f], design.stimuli) >= MAX_LEVELS
        ]
        # Centring can take out one feature of many levels, or else the groups.
        fits = len(wide) + (design.mask.groups is not None) < 2
        return [g for g in found if fits or g not in wide]


def group_features(
    names: list[str], feature_groups: FeatureGroups
) -> dict[Hashable, list[int]]:
    """The columns of each feature group, then each remaining column alone."""
    if not isinstance(feature_groups, Mapping | None):
        raise TypeError(
            f"feature_groups must map a name to its columns; got {feature_groups!r}."
        )
    result: dict[Hashable, list[int]] = {}
    for name, keys in (feature_groups or {}).items():
        keys = [keys] if isinstance(keys, str) or not np.iterable(keys) else keys
        result[name] = sorted({find_column(names, k, "feature_groups") for k in keys})
        if not result[name]:
            raise InputError(f"feature_groups[{name!r}] has no column.")
    grouped = {f for columns in result.values() for f in columns}
    for f, name in enumerate(names):
        if f not in grouped:
            if name in result:
                raise InputError(
                    f"The feature group {name!r} has the name of a column that is in "
                    "no group. Rename the group."
                )
            result[name] = [f]
    return result


def _join_twins(
    design: Design, columns: dict[Hashable, list[int]]
) -> tuple[dict[Hashable, list[int]], set[Hashable]]:
    """The columns, with a row for each set that no pair tells apart; and the blanks."""
    names, own = list(columns), design.term_sets(columns.values())
    gram, joined = design.gram(design.stimuli), dict(columns)
    blanks = {
        name
        for name, terms in zip(names, own, strict=True)
        if not estimable(gram, TermSet(terms, terms[:0]))
    }
    for found in confounded(gram, design.n_features, own):
        if len(twins := [names[k] for k in found if names[k] not in blanks]) > 1:
            members = {f for name in twins for f in columns[name]}
            joined[" + ".join(map(str, twins))] = sorted(members)
            blanks.update(twins)
    return joined, blanks


def is_finer(features: Sequence[Feature], g: int, members: Sequence[int]) -> bool:
    """Whether feature g has more levels than the `members`, and determines them."""
    if g in members or not isinstance(finer := features[g], Categorical):
        return False
    for feature in (features[f] for f in members):
        every = values_of(feature)
        one = np.empty(finer.n_levels + 1, every.dtype)
        for rows in slice(100), slice(None):  # the first rows mostly settle it
            present = feature.present[rows]
            values, codes = every[rows][present], finer.codes[rows][present]
            one[codes] = values
            if not np.array_equal(one[codes], values):
                return False
        # A number that scores three levels or more says less than they do.
        n_values, n_levels = len(np.unique(values)), len(np.unique(codes))
        if n_levels <= (n_values if isinstance(feature, Categorical) else 2):
            return False
    return True


def joined_levels(
    features: Sequence[Feature], finer: Sequence[int], members: Sequence[int]
) -> np.ndarray | None:
    """The levels of the coarsest `finer` feature, unless the members mark single ones.

    Any split of levels that differ is significant over stimuli, so they are the cases.
    """
    if not finer:
        return None
    codes = min(
        (values_of(features[g]) for g in finer), key=lambda c: len(np.unique(c))
    )
    for feature in (features[f] for f in members):
        present = feature.present
        firsts = np.unique(codes[present], return_index=True)[1]
        counts = np.unique_counts(values_of(feature)[present][firsts]).counts
        is_score = not isinstance(feature, Categorical) and len(counts) > 2
        if is_score or np.count_nonzero(counts > 1) > 1:
            return np.unique_inverse(codes).inverse_indices
    return None


def items_of_rows(items: ItemsLike, X: ArrayLike) -> ItemsLike:
    """The items of X's rows. scikit-learn gives each fold a dict of them whole."""
    if not isinstance(items, Mapping):
        return items
    found, n_stimuli = dict(items), len(as_table(X))
    for key, own in items.items():
        if not isinstance(own, Sized) or isinstance(own, str) or len(own) <= n_stimuli:
            continue
        if not (
            isinstance(X, pd.DataFrame)
            and isinstance(own, pd.Series)
            and own.index.is_unique
            and X.index.isin(own.index).all()
        ):
            raise InputError(
                f"items[{key!r}] has {len(own)} values for {n_stimuli} stimuli. "
                "scikit-learn does not cut a dict into folds, so give it "
                "pd.DataFrame(items), or Series with the index of X.",
                parameter="items",
            )
        found[key] = own.loc[X.index]
    return found


def items_by_question(
    stimuli: Stimuli, columns: Mapping[Hashable, list[int]], items: ItemsLike
) -> dict[Hashable, np.ndarray | None]:
    """The item of each stimulus, for each row of the table; -1 if it needs none."""
    names, features = stimuli.names, stimuli.design.features
    by_name = isinstance(items, Mapping | pd.DataFrame)
    given: dict = (
        dict(cast(Mapping, items)) if by_name else dict.fromkeys(columns, items)
    )
    if unknown := [key for key in given if key not in names and key not in columns]:
        raise InputError(
            f"items has the unknown feature {unknown[0]!r}. The features are {names}.",
            parameter="items",
        )

    def labels(key: Hashable, members: Sequence[int]) -> np.ndarray | None:
        name = f"items[{key!r}]" if by_name else "items"
        needed = np.any([features[f].present for f in members], axis=0)
        return as_groups(given.get(key), stimuli.table.index, name, needed).codes

    found = {key: labels(key, members) for key, members in columns.items()}
    for key, members in columns.items():
        if found[key] is None:  # a group of features has the items that all of it has
            each = [labels(names[f], [f]) for f in members]
            if len({own is not None and digest(own) for own in each}) == 1:
                found[key] = each[0]
    return found


def _item_terms(
    design: Design, items: Mapping[Hashable, np.ndarray | None]
) -> list[Items]:
    """A term for each distinct set of items, unless the model has it already."""

    def repeats(codes: np.ndarray, other: np.ndarray) -> bool:
        """Whether `other` splits the stimuli that have an item just as they do."""
        ours, theirs = codes[codes >= 0], other[codes >= 0]
        same = np.array_equal(pd.factorize(ours)[0], pd.factorize(theirs)[0])
        return bool(same and (theirs >= 0).all())

    known = [f.codes for f in design.features if type(f) is Categorical]
    for feature in design.features:  # any feature of two values is a category too
        if type(feature) is Categorical:
            continue
        values, codes = np.unique_inverse(values_of(feature))
        if len(values) - (not feature.present.all()) == 2:
            known.append(np.where(feature.present, codes, -1))
    groups = design.stimuli if design.mask.groups is None else design.mask.groups
    found, given = [], {digest(own): own for own in items.values() if own is not None}
    for codes in sorted(given.values(), key=lambda codes: np.count_nonzero(codes < 0)):
        if not any(repeats(codes, other) for other in known):
            known.append(codes)
            term = Items(codes, int(codes.max()) + 1)
            # Unless an item is in two groups, all the pairs in use differ in item.
            cells = (codes * len(codes) + groups)[term.present]
            if len(np.unique(cells)) > term.n_levels > 1:
                found.append(term)
    return found


def _without_needless_terms(design: Design, question: Question) -> Question:
    """Leave out predicted terms that add nothing, or leave nothing of the feature."""
    own, given = terms = question.terms
    plain = TermSet(own, given[given < design.n_fitted])
    if not (added := given[given >= design.n_fitted]).size:
        return question
    gram = design.gram(design.stimuli)
    adds = estimable(gram, TermSet(added, plain.given))
    useful = adds and estimable(gram, terms) == estimable(gram, plain)
    return question if useful else replace(question, terms=plain)
