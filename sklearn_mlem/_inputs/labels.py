"""Match the labels of responses to the stimuli of a table, or refuse the rows."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._checks import warn
from ..exceptions import InputError

_ENDING = re.compile(r"\.(png|jpe?g|bmp|gif|tiff?|webp|wav|mp[34]|flac|ogg|avi|txt)$")
_IDENTIFIER = re.compile(
    r"(.*_)?id|index|(stim|stimulus|item|image)(_?(id|no|number))?"
)
_DESIGN = re.compile(
    r"(run|block|session|subj|subject|participant|speaker|sentence|story|list|group"
    r"|condition|category|class|label)(_?(id|no|nr|num|number|idx|index))?"
)
SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


class Labels(NamedTuple):
    """One way in which responses name their stimuli."""

    own: pd.Index
    known: pd.Index  # those of the whole set, if these stimuli were cut from one
    rows: np.ndarray | None = None  # where they were in it


def holds_labels(name: Hashable) -> bool:
    """Whether a column's name, such as "run", says that its numbers are labels."""
    key = _name_key(name)
    return bool(_IDENTIFIER.fullmatch(key) or _DESIGN.fullmatch(key))


def _name_key(name: Hashable) -> str:
    words = re.sub(r"(?<=[a-z])(?=I[Dd]$)", "_", str(name).strip())  # wordID
    return re.sub(r"[ .-]", "_", words).casefold()


def _keys(labels: Iterable[Hashable]) -> pd.Index:
    """Labels without their case, separators, padding zeros, file ending and folder."""
    paths = pd.Index([str(label).strip().casefold() for label in labels], dtype=object)
    paths = paths.str.replace(_ENDING, "", regex=True)
    paths = paths.str.replace(r"(?<![\d.])0+(?=\d)|\.0+$|[ _-]", "", regex=True)
    files = paths.str.replace(r".*[/\\]", "", regex=True)
    # In cat/1.png and dog/1.png, the folder is part of the name.
    return files if files.nunique() == paths.nunique() else paths


def check_labels(table: pd.DataFrame, labels: Labels) -> None:
    """Refuse a table whose index, or a column of names, is not in the order of y."""
    own, known, rows = labels
    check_column(table, own)
    if not pd.api.types.is_numeric_dtype(table.index) and table.index.equals(own):
        return
    numbers = pd.api.types.is_numeric_dtype(known)
    if numbers and rows is not None and np.array_equal(table.index, rows):
        # A fold of a default index, which is checked as a whole.
        check_order(pd.RangeIndex(len(known)), known, known)
    else:
        check_order(table.index, own, known)
    # A default index names nothing, and nor does a fold of one.
    if not (table.index.equals(own) or known.equals(pd.RangeIndex(len(known)))):
        _check_names(table, own, known)


def _check_names(table: pd.DataFrame, own: pd.Index, known: pd.Index) -> None:
    """Refuse a column that names the stimuli as y does, unless one does so in order."""
    columns = {
        name: _keys(column)
        for name, column in table.items()
        # Other numbers, such as ranks, may be all different and yet name nothing.
        if not pd.api.types.is_numeric_dtype(column) or holds_labels(name)
        if column.dtype.kind != "b" and column.notna().all() and column.is_unique
    }
    theirs, known = _keys(own), _keys(known)
    # The primes may be the targets in another order.
    if any(ours.equals(theirs) for ours in columns.values()):
        return
    for name, ours in columns.items():
        if (row := _first_misplaced(ours, theirs, known)) is not None:
            raise _disorder(pd.Index(table[name]), own, row, f"X[{name!r}]", "y")


def _first_misplaced(ours: pd.Index, theirs: pd.Index, known: pd.Index) -> int | None:
    """The first row whose key the other side has elsewhere, if that is no chance."""
    shared = ours.isin(known)
    is_chance = ours[shared].nunique() < 2
    if ours.str.isdecimal().all() and not shared.all():
        # Two ranges of integers can overlap without naming the same stimuli, as they
        # do where one side only numbers its rows.
        is_chance |= shared.mean() < 0.9 or _rises(theirs)
    wrong = shared & (ours != theirs)
    return None if is_chance or not wrong.any() else int(wrong.argmax())


def _rises(keys: pd.Index) -> bool:
    return pd.to_numeric(keys, errors="coerce").is_monotonic_increasing


def counts(labels: Sequence[str] | pd.Index) -> bool:
    """Whether the labels are 0, 1, 2, ... or 1, 2, 3, ..."""
    numbers = [str(number) for number in range(len(labels) + 1)]
    return list(labels) in (numbers[:-1], numbers[1:])


def check_column(table: pd.DataFrame, values: pd.Index) -> None:
    """Refuse a column that y has too, with the same values, but in other rows."""
    if values.name is None or values.name not in list(table.columns):
        return
    ours, theirs = table[values.name].to_numpy(object), values.to_numpy(object)
    known = np.flatnonzero(~pd.isna(ours) & ~pd.isna(theirs))
    ours, theirs = ours[known], theirs[known]
    # With other values, the column was recoded and says nothing about the order.
    if (wrong := ours != theirs).any() and set(ours) == set(theirs):
        first = wrong.argmax()
        raise InputError(
            f"X and y both have {values.name!r}, in another order: row {known[first]} "
            f"is {ours[first]!r} in X and {theirs[first]!r} in y. Put them in one "
            "order or, to pair the rows by position, pass y without its labels."
        )


def check_order(
    index: pd.Index,
    labels: pd.Index,
    known: pd.Index,
    name: str = "y",
    other: str = "X",
) -> None:
    """Refuse an index that holds the `known` names, but not as `labels` has them."""
    if index.equals(labels):
        return
    ours, theirs = index.to_flat_index(), labels.to_flat_index()
    shared = ours.isin(known.to_flat_index())
    is_numeric = pd.api.types.is_numeric_dtype
    # Two ranges of integers can overlap by chance, unless they bear one name.
    one_name = index.name is not None and index.name == labels.name
    if shared.all() or not is_numeric(ours) or (one_name and shared.mean() > 0.5):
        wrong = shared & (ours.to_numpy(object) != theirs.to_numpy(object))
        row = int(wrong.argmax()) if wrong.any() else None
        if row is None and not is_numeric(ours) and not is_numeric(theirs):
            row = _first_misplaced(_keys(ours), _keys(theirs), _keys(known))
        if row is not None:
            raise _disorder(ours, theirs, row, other, name)
    elif shared.mean() > 0.5 and _cut_from_other_orders(ours, theirs):
        warn(
            f"The integer labels of {other} and of {name} overlap in another order, "
            "but their rows are paired by position. Put them in one order, or drop "
            "the labels."
        )


def _disorder(
    ours: pd.Index, theirs: pd.Index, row: int, other: str, name: str
) -> InputError:
    pair = ours.tolist()[row], theirs.tolist()[row]
    # A file's ending would look like the difference that is meant.
    first, second = (_ENDING.sub("", x) if isinstance(x, str) else x for x in pair)
    return InputError(
        f"The labels of {other} and of {name} have the same names in another order: "
        f"row {row} is {first!r} in {other} and {second!r} in {name}. Put them in one "
        "order, as X.loc[labels] does, or drop the labels to pair the rows by position."
    )


def _cut_from_other_orders(*indexes: pd.Index) -> bool:
    """Whether two indexes look like one fold of tables that were ordered otherwise."""
    if any(index.equals(pd.RangeIndex(len(index))) for index in indexes):
        return False
    return not np.array_equal(*(index.argsort() for index in indexes))


def find_rows(
    labels: Sequence[str], title: str, columns: Mapping[str, Sequence[str]], place: str
) -> np.ndarray | None:
    """Where a file has each stimulus of a table, or None to pair them by position.

    The file's `labels` stand under a `title`, which may name one of the `columns`.
    """
    columns = {name: v for name, v in columns.items() if len(v) == len(labels)}
    titled = [name for name in columns if _name_key(name) == _name_key(title)]
    spelled, keys, found = pd.Index(labels), _keys(labels), []
    for name in titled or columns:
        # Where the spellings agree, "Polish" and "polish" stay two stimuli.
        ours, theirs = pd.Index(columns[name]), spelled
        if set(ours) != set(theirs):
            ours, theirs = _keys(ours), keys
        # Row numbers agree with a count of the trials in any order of the stimuli.
        proves = bool(titled) or not (counts(ours) or counts(theirs))
        if proves and ours.equals(theirs):
            return None
        row = _first_misplaced(ours, theirs, theirs)
        if row is not None and 2 * ours.nunique() > theirs.nunique():
            stray = ~theirs.isin(ours)  # which is then the label to correct
            is_sure = proves and theirs.is_unique and not stray.any()
            order = theirs.get_indexer(ours) if is_sure else None
            found.append((name, int(stray.argmax()) if stray.any() else row, order))
    for name, row, order in found:
        if order is not None and len(found) == 1:
            return order
        raise InputError(
            f"{place} has {labels[row]!r} as stimulus {row + 1}, where the table's "
            f"column {name!r} has {columns[name][row]!r}. If the labels name the "
            "stimuli, spell them and their header as that column does, or put both "
            "files in one order. To pair the rows by position, delete the labels."
        )
    # That is the index that pandas writes after a shuffle or a sort.
    is_index = keys.is_unique and keys.str.isdecimal().all() and not _rises(keys)
    if is_index and (columns or counts(sorted(keys, key=int))):
        raise InputError(
            f"{place} labels its rows {', '.join(labels[:3])} and so on, out of order, "
            "and no column of the table is known to have those numbers. Sort the rows "
            "as the table's are, and delete the labels, or give the table that column."
        )
    return None


def is_summary(labels: Iterable[object], numbers: np.ndarray) -> bool:
    """Whether the last row of `numbers`, with these `labels`, sums up those above."""
    above, last = numbers[:-1], numbers[-1]
    sums = np.nansum(above, axis=0)
    # A total that is also a value above it, as 0 or 1 may be, proves nothing.
    is_new = ~np.isnan(last) & ~(above == last).any(axis=0)
    if any(SUMMARY.fullmatch(str(label)) for label in labels):
        means = sums / np.maximum((~np.isnan(above)).sum(axis=0), 1)
        fits = np.isclose(last, sums, rtol=0.01) | np.isclose(last, means, rtol=0.01)
        return bool((fits & is_new).any())
    fits = np.isclose(last, sums, rtol=1e-6, atol=0) | np.isnan(last)
    return len(above) >= 5 and bool(fits.all() and is_new.any())
