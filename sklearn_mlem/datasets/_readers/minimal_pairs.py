"""Read minimal pairs, from BLiMP or from a user's table."""

from collections.abc import Collection, Sequence
from os import PathLike
from os.path import expanduser
from pathlib import Path

import pandas as pd

from ..._checks import check_option, warn
from ...exceptions import InputError
from .formats import clean_cell, decode, read_records
from .table import (
    JSON_LINES,
    Names,
    Table,
    find_misspelling,
    name_key,
    read_table,
    warn_of_unseen,
)

_SENTENCES = ("sentence_good", "sentence_bad")
_CONDITIONS = ("condition", "paradigm", "phenomenon", "uid", "linguistics_term")
_LINES = "If each line is a sentence, give their order: first='good' or first='bad'."


def load_blimp(path: str | PathLike[str], *, encoding: str = "utf-8") -> pd.DataFrame:
    """Read a file or a folder of BLiMP's minimal pairs.

    BLiMP (Warstadt et al. 2020) is not shipped with the package. Its files are at
    https://github.com/alexwarstadt/blimp, in the folder ``data``.

    Parameters
    ----------
    path : str or path-like
        A JSON Lines file, or a folder whose ``.jsonl`` files are read in order of
        name.
    encoding : str, default="utf-8"
        The encoding of the files.

    Returns
    -------
    pairs : DataFrame of shape (n_pairs, n_columns)
        BLiMP's own columns and values, among them ``sentence_good``,
        ``sentence_bad``, ``UID`` (the paradigm), ``linguistics_term`` (the
        phenomenon), ``field`` and ``pairID``. A value is missing where a paradigm
        lacks the column.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_mlem.datasets import load_blimp
    >>> line = '{"sentence_good": "I am.", "sentence_bad": "I is.", "UID": "be"}'
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "be.jsonl").write_text(line)
    ...     load_blimp(folder)
      sentence_good sentence_bad UID
    0         I am.        I is.  be
    """
    return _read_json(Path(expanduser(path)), encoding, _SENTENCES)


def _files(path: Path, suffixes: Collection[str]) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.iterdir(), key=lambda file: file.name)
        # macOS leaves a hidden "._name" beside each file on other file systems.
        if file.suffix.lower() in suffixes and not file.name.startswith(".")
    ]


def _read_json(path: Path, encoding: str, columns: Sequence[str]) -> pd.DataFrame:
    rows = []
    for file in _files(path, JSON_LINES):
        for number, record in read_records(file, encoding).items():
            for column in columns:
                if not isinstance(text := record.get(column), str) or not text.strip():
                    raise InputError(
                        f"{file}, column {column!r}, row {number}: expected a "
                        f"sentence, got {text!r}. Fill it in, or delete the row. The "
                        f"row has the columns {list(record)}."
                    )
            rows.append(record)
    if not rows:
        raise InputError(
            f"{path} holds no minimal pairs. Give a .jsonl file of BLiMP, or the "
            "folder that has such files directly in it."
        )
    return pd.DataFrame(rows)


def read_pairs(
    path: str | PathLike[str],
    *,
    good: str = "sentence_good",
    bad: str = "sentence_bad",
    first: str | None = None,
    conditions: Names = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read minimal pairs from a table, from lines of text, or from BLiMP.

    Read more in :ref:`pair_files`.

    Parameters
    ----------
    path : str or path-like
        A table in any format of :func:`read_stimuli`, or anything that
        :func:`load_blimp` takes. With `first`, a text file or a folder of ``.txt``
        files.
    good, bad : str, default="sentence_good" and "sentence_bad"
        The columns of the acceptable and of the unacceptable sentences.
    first : {"good", "bad"}, default=None
        Says that the file has a sentence on each line, and which of each pair's two
        comes first. The file's name becomes the column ``paradigm``.
    conditions : str or list of str, default=None
        The columns that you will group the pairs by. Two values in them that differ
        only in case, spacing or a full stop are refused. By default they are any of
        ``condition``, ``paradigm``, ``phenomenon``, ``UID`` and
        ``linguistics_term``, and such values in a table's other columns draw a
        warning.
    encoding : str, default="utf-8"
        The encoding of a text file.
    sheet : str, default=None
        The name of a workbook's sheet. It is needed if several could be the table.

    Returns
    -------
    pairs : DataFrame of shape (n_pairs, n_columns)
        ``sentence_good`` and ``sentence_bad``, named so whatever the file calls
        them, and the other columns. In a table those are text, and missing where
        the cell is empty. Sentences lose the spaces around them.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_mlem.datasets import read_pairs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pairs.csv")
    ...     _ = path.write_text("Sentence good;Sentence bad;verb\\nI am.;I is.;be")
    ...     read_pairs(path)
      sentence_good sentence_bad verb
    0         I am.        I is.   be
    """
    path = Path(expanduser(path))
    for parameter, name in ("good", good), ("bad", bad):
        if not isinstance(name, str):
            raise TypeError(f"{parameter} must be a column's name; got {name!r}.")
    if name_key(good) == name_key(bad):
        raise InputError(f"good= and bad= both name {good!r}.", parameter="bad")
    if first is not None:
        check_option("first", first, ("good", "bad"))
        if (good, bad) != _SENTENCES or sheet is not None:
            message = "first= is for lines of text, which have no columns or sheets."
            raise InputError(message, parameter="first")
        return _clean(_read_lines(path, encoding, first), path, _SENTENCES, conditions)
    if path.is_dir():
        if not _files(path, JSON_LINES) and _files(path, [".txt"]):
            raise InputError(f"{path} holds text files. {_LINES}", parameter="first")
        pairs = _read_json(path, encoding, (good, bad))
        return _clean(pairs, path, (good, bad), conditions)

    try:
        table = read_table(path, encoding, sheet, expected=(good, bad))
        remedy = "Name the two columns of sentences with good= and bad=."
        good = table.require(good, remedy, "good")
        bad = table.require(bad, remedy, "bad")
    except InputError as error:
        if path.suffix.lower() != ".txt" or error.parameter == "encoding":
            raise
        raise InputError(f"{error} {_LINES}", parameter="first") from None
    if path.suffix.lower() in JSON_LINES and {"UID", *_SENTENCES} <= set(table.columns):
        pairs = _read_json(path, encoding, (good, bad))
        return _clean(pairs, path, (good, bad), conditions)
    return _from_table(table, (good, bad), conditions)


def _from_table(
    table: Table, sentences: Sequence[str], conditions: Names
) -> pd.DataFrame:
    for column in sentences:
        table.texts(column)  # refuses an empty cell
    judged = _conditions(table, conditions)
    _check(table, sentences, judged)
    columns = {}
    for column in table.columns:
        if column not in judged and (fault := table.fault(column)):
            warn(f"{fault} The column is left out.")
            continue
        columns[column] = [cell or None for cell in table.cells(column)]
    for column in columns if conditions is None else ():
        if column not in sentences and (problem := find_misspelling(table, column)):
            warn(
                f"{problem} They would count as two conditions. If you do not group "
                "by this column, name those that you do in conditions=.",
                "conditions",
            )
    return _rename(pd.DataFrame(columns), sentences)


def _clean(
    pairs: pd.DataFrame, path: Path, sentences: Sequence[str], conditions: Names
) -> pd.DataFrame:
    """Treat the sentences and conditions as a table's, and keep the other values."""
    numbers = list(range(1, len(pairs) + 1))
    table = Table(path, {column: [] for column in pairs}, numbers, row="pair")
    judged = _conditions(table, conditions)
    for column in *sentences, *judged:
        table.columns[column] = [
            "" if pd.isna(x) is True else clean_cell(x) for x in pairs[column]
        ]
        pairs[column] = pairs[column].map(clean_cell, na_action="ignore")
    _check(table, sentences, judged)
    return _rename(pairs, sentences)


def _check(table: Table, sentences: Sequence[str], conditions: list[str]) -> None:
    for column in sentences:
        warn_of_unseen(table, column)
    for column in conditions:
        if problem := find_misspelling(table, column):
            raise InputError(
                f"{problem} Spell them alike or, if they are two conditions, leave "
                "the column out of conditions=.",
                parameter="conditions",
            )


def _conditions(table: Table, conditions: Names) -> list[str]:
    if conditions is None:
        return [column for column in table.columns if name_key(column) in _CONDITIONS]
    return table.resolve(conditions, "conditions")


def _rename(pairs: pd.DataFrame, sentences: Sequence[str]) -> pd.DataFrame:
    """Give the sentences their usual names, which another column must then give up."""
    displaced = {c: f"input_{c}" for c in pairs if name_key(c) in _SENTENCES}
    return pairs.rename(
        columns=displaced | dict(zip(sentences, _SENTENCES, strict=True))
    )


def _read_lines(path: Path, encoding: str, first: str) -> pd.DataFrame:
    rows = []
    for file in _files(path, [".txt"]):
        numbered = enumerate(map(clean_cell, decode(file, encoding).split("\n")), 1)
        lines = {number: line for number, line in numbered if line}
        for number, line in lines.items():
            if "\t" in line:
                raise InputError(
                    f"{file}, line {number}: there is a tab, as in a table. With "
                    "first=, each line must be a sentence and nothing else.",
                    parameter="first",
                )
        # After a lost line, every later pair would be the wrong way round.
        for number in list(lines)[::2]:
            if number + 1 not in lines:
                raise InputError(
                    f"{file}, line {number}: {lines[number]!r} has no partner on the "
                    "next line. Look for a title or a missing sentence, here or above."
                )
            pair = lines[number], lines[number + 1]
            rows.append((*(pair if first == "good" else pair[::-1]), file.stem))
    if not rows:
        raise InputError(f"{path} holds no minimal pairs as lines of text.")
    return pd.DataFrame(rows, columns=[*_SENTENCES, "paradigm"])
