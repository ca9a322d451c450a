"""Read minimal pairs, from BLiMP or from a user's table."""

from functools import partial
from os import PathLike
from os.path import expanduser
from pathlib import Path

import pandas as pd

from ...exceptions import InputError
from .formats import clean_cell, read_records
from .table import JSON_LINES, read_table, warn_of_unseen

_SENTENCES = ("sentence_good", "sentence_bad")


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
    path = Path(expanduser(path))
    files = [path]
    if path.is_dir():
        files = [
            file
            for file in sorted(path.iterdir(), key=lambda file: file.name)
            # macOS leaves a hidden "._name" beside each file on other file systems.
            if file.suffix.lower() in JSON_LINES and not file.name.startswith(".")
        ]
    rows = []
    for file in files:
        for number, record in read_records(file, encoding).items():
            for column in _SENTENCES:
                if not isinstance(text := record.get(column), str) or not text.strip():
                    raise InputError(
                        f"{file}, column {column!r}, row {number}: expected a "
                        f"sentence, got {text!r}. Fill it in, or delete the row."
                    )
            rows.append(record)
    if not rows:
        raise InputError(
            f"{path} holds no minimal pairs. Give a .jsonl file of BLiMP, or the "
            "folder that has such files directly in it."
        )
    return pd.DataFrame(rows)


def read_pairs(
    path: str | PathLike[str], *, encoding: str = "utf-8", sheet: str | None = None
) -> pd.DataFrame:
    """Read minimal pairs from a table, a BLiMP file or a BLiMP folder.

    Parameters
    ----------
    path : str or path-like
        A table with the columns ``sentence_good`` and ``sentence_bad``, in any
        format of :func:`read_stimuli`, or anything that :func:`load_blimp` takes.
    encoding : str, default="utf-8"
        The encoding of a text file.
    sheet : str, default=None
        The name of a workbook's sheet. It is needed if several could be the table.

    Returns
    -------
    pairs : DataFrame of shape (n_pairs, n_columns)
        ``sentence_good`` and ``sentence_bad``, spelled so whatever their case in
        the file, and the other columns. In a table those are text, and missing
        where the cell is empty. Sentences lose the spaces around them.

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
    if path.is_dir():
        return _clean_blimp(path, encoding)
    table = read_table(path, encoding=encoding, sheet=sheet, expected=_SENTENCES)
    if path.suffix.lower() in JSON_LINES and {"UID", *_SENTENCES} <= set(table.columns):
        return _clean_blimp(path, encoding)
    remedy = "A table of minimal pairs needs 'sentence_good' and 'sentence_bad'."
    renamed = {table.require(name, remedy): name for name in _SENTENCES}
    for column in renamed:
        warn_of_unseen(table.texts(column), partial(table.locate, column))
    return pd.DataFrame(
        {
            renamed.get(column, column): [cell or None for cell in cells]
            for column, cells in table.columns.items()
        }
    )


def _clean_blimp(path: Path, encoding: str) -> pd.DataFrame:
    """BLiMP's table, with its sentences and conditions read as those of any other."""
    pairs = load_blimp(path, encoding=encoding)
    for column in pairs.columns.intersection([*_SENTENCES, "UID", "linguistics_term"]):
        pairs[column] = pairs[column].map(clean_cell, na_action="ignore")
    for column in _SENTENCES:
        warn_of_unseen(pairs[column], partial(_locate_pair, path, column))
    return pairs


def _locate_pair(path: Path, column: str, index: int) -> str:
    return f"{path}, column {column!r}, pair {index + 1}"
