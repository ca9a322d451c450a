"""Read a user's table of stimuli."""

from collections.abc import Hashable, Sequence
from functools import partial
from os import PathLike

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from ..._checks import warn
from ...exceptions import InputError
from .columns import read_feature, uses_decimal_commas
from .table import Table, name_key, read_table, warn_of_unseen

_TEXT = "sentence"
_LENGTH = "length"
MISSING_VALUES = ("NA", "N/A", "n/a", "#N/A", "NaN")

Names = str | Sequence[str] | None


def read_stimuli(
    path: str | PathLike[str],
    *,
    text_column: str | None = _TEXT,
    features: Names = None,
    ignore: Names = None,
    categorical: Names = None,
    groups: str | None = None,
    add_length: bool = False,
    missing_values: Names = MISSING_VALUES,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Bunch:
    """Read a table with a row per stimulus and a column per feature.

    A column of numbers is continuous and any other is categorical. Where the file
    could mean two things, the error names the column and the row. Names are matched
    whatever their case, and keep the file's spelling. Read more in :ref:`files`.

    Parameters
    ----------
    path : str or path-like
        A CSV, TSV, xlsx, JSON Lines or Parquet file.
    text_column : str or None, default="sentence"
        The column of texts. With None the table needs none, as for recordings of
        your own; a column named "sentence" is still read as the texts.
    features : str or list of str, default=None
        The feature columns, in order. By default all but the texts and `groups`.
    ignore : str or list of str, default=None
        Columns to leave out of the features.
    categorical : str or list of str, default=None
        Columns that are categorical even if they hold numbers, or ``"all"``.
    groups : str, default=None
        A column, which may be the texts, whose equal values mark stimuli that must
        stay in one fold.
    add_length : bool, default=False
        Whether to add the continuous feature ``length``: the number of words,
        counted between spaces.
    missing_values : str or list of str, default=("NA", "N/A", "n/a", "#N/A", "NaN")
        What marks a missing feature value, besides an empty cell. Case matters.
        Texts are never missing.
    encoding : str, default="utf-8"
        The encoding of a text file.
    sheet : str, default=None
        The name of a workbook's sheet. It is needed if several could be the table.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        With these attributes:

        sentences : list of str of length n_stimuli, or None
            The texts.
        features : DataFrame of shape (n_stimuli, n_features)
            Categorical features as categories, continuous ones as floats.
        groups : ndarray of shape (n_stimuli,), or None
            The labels in the `groups` column.
        rows : list of int of length n_stimuli
            The row of each stimulus in the file, counted from 1.
        columns : dict of list of str
            The file's columns under "text", "groups" and "ignored".

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_mlem.datasets import read_stimuli
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "stimuli.csv")
    ...     _ = path.write_text("Sentence;Number;Zipf\\nI ran.;sg;7,1\\nYou ran.;;7")
    ...     data = read_stimuli(path)
    >>> data.sentences
    ['I ran.', 'You ran.']
    >>> data.features
      Number  Zipf
    0     sg   7.1
    1    NaN   7.0
    """
    for parameter, value in ("text_column", text_column), ("groups", groups):
        if not isinstance(value, str | None):
            raise TypeError(f"{parameter} must be a column's name; got {value!r}.")
    expected = [text_column or _TEXT]
    if text_column is None:
        expected += _as_list(features, "features")
    return select_stimuli(
        read_table(path, encoding=encoding, sheet=sheet, expected=expected),
        text_column=text_column,
        features=features,
        ignore=ignore,
        categorical=categorical,
        groups=groups,
        add_length=add_length,
        missing_values=missing_values,
    )


def select_stimuli(
    table: Table,
    *,
    text_column: str | None,
    features: Names,
    ignore: Names,
    categorical: Names,
    groups: str | None,
    add_length: bool,
    missing_values: Names,
) -> Bunch:
    """Give each column of a table its part, as `read_stimuli` describes."""
    all_categorical = _as_list(categorical, "categorical") == ["all"]
    missing = {"", *map(str.strip, _as_list(missing_values, "missing_values"))}
    if text_column is None:
        text = table.find(_TEXT)
    else:
        remedy = "Name the column of texts with text_column=."
        text = table.require(text_column, remedy, "text_column")
    sentences = None if text is None else table.texts(text)
    [group] = _resolve(table, groups, "groups") or [""]
    named = [] if all_categorical else _resolve(table, categorical, "categorical")
    chosen = [column for column in table.columns if column not in (text, group)]
    if features is not None:
        chosen = _resolve(table, features, "features")
    ignored = _resolve(table, ignore, "ignore")

    decimal_comma = uses_decimal_commas(table)
    columns = {
        column: read_feature(
            table,
            column,
            missing=missing,
            categorical=all_categorical or column in named,
            named=column in named,
            decimal_comma=decimal_comma,
        )
        for column in chosen
        if column not in ignored
    }
    unused = [c for c in table.columns if c not in (text, group, *columns)]
    if add_length:
        columns[_LENGTH] = _lengths(table, sentences, list(columns))
    if not columns:
        raise InputError(
            f"{table.path} gives no feature; its columns are {list(table.columns)}. "
            "Add a column per feature, or check features= and ignore=.",
            parameter="ignore" if ignored else "features",
        )

    labels = None
    if group:
        labels = _groups(table, group, text, missing, group in named, decimal_comma)
    if text is not None:
        _warn_of_repeats(table, text, labels)
        warn_of_unseen(table.columns[text], partial(table.locate, text))
    return Bunch(
        sentences=sentences,
        features=pd.DataFrame(columns),
        groups=labels,
        rows=table.row_numbers,
        columns={
            "text": [text] if text else [],
            "groups": [group] if group else [],
            "ignored": unused,
        },
    )


def _as_list(names: Names, parameter: str) -> list[str]:
    if names is None:
        return []
    listed = list(names) if pd.api.types.is_list_like(names) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(
            f"{parameter} must be a string or a list of strings; got {names!r}."
        )
    return [str(name) for name in listed]


def _resolve(table: Table, names: Names, parameter: str) -> list[str]:
    remedy = f"Correct {parameter}=."
    return [
        table.require(name, remedy, parameter) for name in _as_list(names, parameter)
    ]


def _lengths(table: Table, sentences: list[str] | None, taken: list[str]) -> np.ndarray:
    if sentences is None:
        remedy = f"Name their column in {table.path} with text_column=."
        raise InputError(f"add_length= needs texts. {remedy}", parameter="text_column")
    if _LENGTH in map(name_key, taken):
        raise InputError(
            f"{table.path} already has a feature {_LENGTH!r}. Leave it out with "
            "ignore=, or do without add_length=.",
            parameter="ignore",
        )
    return np.array([len(sentence.split()) for sentence in sentences], dtype=float)


def _groups(
    table: Table,
    column: str,
    text: str | None,
    missing: set[str],
    named: bool,
    decimal_comma: bool,
) -> np.ndarray:
    if column == text:
        return np.array(table.columns[column], dtype=object)
    labels = read_feature(
        table,
        column,
        missing=missing,
        categorical=True,
        named=named,
        decimal_comma=decimal_comma,
    )
    if (absent := pd.isna(labels)).any():
        place = table.locate(column, int(absent.argmax()))
        message = f"{place}: the group is missing. Every stimulus needs one."
        raise InputError(message, parameter="groups")
    return np.asarray(labels)


def _warn_of_repeats(table: Table, column: str, groups: np.ndarray | None) -> None:
    sentences = table.columns[column]
    first: dict[Hashable, int] = {}
    leaks = [
        index
        for index, sentence in enumerate(sentences)
        if (earlier := first.setdefault(sentence, index)) != index
        and (groups is None or groups[earlier] != groups[index])
    ]
    if leaks:
        sentence = sentences[leaks[0]]
        warn(
            f"{table.locate(column, leaks[0])}: {sentence!r} repeats row "
            f"{table.row_numbers[first[sentence]]} ({len(leaks)} repeated in all). "
            "Copies in different folds inflate the held-out scores. Keep them "
            f"together with groups={column!r}.",
            "groups",
        )
