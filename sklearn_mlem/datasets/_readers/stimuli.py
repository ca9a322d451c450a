"""Read a user's table of stimuli."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import groupby
from os import PathLike
from os.path import expanduser, isfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from ..._checks import warn
from ...exceptions import InputError
from .table import (
    MISSING_VALUES,
    NUMBER,
    Names,
    Table,
    as_list,
    name_key,
    read_feature,
    read_numbers,
    read_table,
    uses_decimal_commas,
    warn_of_unseen,
)

_TEXT, _GOOD = "sentence", "sentence_good"
_LENGTH = "length"
_SLICE = "Count characters from 0, and end after the last one, as a slice does."
_BLANK = "(blank)"
_SENTENCE_NUMBER = re.compile(r"sent(ence)?_?(id|no|nr|num|number|idx|index)?")
_WORD_NUMBER = re.compile(
    r"(word|token)_?(no|nr|num|number|idx|index|position)|position"
)
# What a corpus lists as a word of its own, but is written without a space before it.
_CLINGS = re.compile(r"[.,;:!?…%)\]]+|n['’]t|['’](s|m|d|re|ve|ll)")
# Fewer texts make too few folds, and leave a test almost no power.
_MIN_TEXTS = 8


class _StimulusColumns(NamedTuple):
    """The file's spelling of each column that an extractor's rows are made from."""

    text: str | None
    word: str | None
    span: list[str]
    image: str | None
    audio: str | None


def read_stimuli(
    path: str | PathLike[str] | Table,
    *,
    text_column: str | None = _TEXT,
    features: Names = None,
    ignore: Names = None,
    categorical: Names = None,
    groups: str | None = None,
    items: str | Mapping[str, str] | None = None,
    word_column: str | None = None,
    span_columns: Sequence[str] | None = None,
    image_column: str | None = None,
    audio_column: str | None = None,
    add_length: bool = False,
    missing_values: Names = MISSING_VALUES,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Bunch:
    """Read a table with a row per stimulus and a column per feature.

    A column of numbers is continuous, unless a name such as "item" or "run" shows that
    its whole numbers are labels. Any other is categorical. Where the file could mean
    two things, the error names the column and the row. Names are matched whatever
    their case, and keep the file's spelling. Read more in :ref:`files`.

    Parameters
    ----------
    path : str or path-like
        A CSV, TSV, xlsx, JSON Lines or Parquet file.
    text_column : str or None, default="sentence"
        The column of texts. With None the table needs none, as for recordings of
        your own; a column named "sentence" is still read as the texts. Nor does a
        table of images or sounds need one. Minimal pairs without that column give
        their "sentence_good".
    features : str or list of str, default=None
        The feature columns, in order. By default, all that no other parameter
        gives a part. Only the columns that are used are checked.
    ignore : str or list of str, default=None
        Columns to leave out of the features.
    categorical : str or list of str, default=None
        Columns that are categorical even if they hold numbers, or ``"all"``.
    groups : str, default=None
        A column, which may be the texts, whose equal values mark stimuli that must
        stay in one fold. By default, the words of a text do, given 8 texts or more.
    items : str or dict of str, default=None
        The column that names each stimulus's item, such as the lemma of its verb,
        or a dict from features to such columns. They are returned as ``words``.
    word_column : str, default=None
        A column with the word of each text that is the stimulus. If the table only
        numbers its sentences, each is made of the words in its rows.
    span_columns : pair of str, default=None
        The two columns with the start and the end of the part that is the stimulus.
        In a text they count characters from 0, as a slice does, and are checked
        against `word_column` if that is given too. In a recording they are seconds.
    image_column, audio_column : str, default=None
        A column with the path of each image or recording, from the table's folder.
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

        stimuli : list of length n_stimuli, or None
            What an extractor takes: texts, ``(text, word)``, ``(text, start, end)``,
            paths, or ``(path, start, end)``.
        sentences : list of str of length n_stimuli, or None
            The texts.
        features : DataFrame of shape (n_stimuli, n_features)
            Categorical features as categories, continuous ones as floats.
        groups : ndarray of shape (n_stimuli,), or None
            The label of each stimulus's group.
        words : dict of ndarray of shape (n_stimuli,), or None
            The labels in the `items` columns, under the name of each feature. Pass
            it as ``items`` to an analysis.
        names : dict of list of str
            The cells of each column, to which the labels in a file of responses or
            distances can be matched.
        rows : list of int of length n_stimuli
            The row of each stimulus in the file, counted from 1.
        columns : dict of list of str
            The file's columns under "text", "groups" and "ignored", and, if they
            are used, under "items", "word", "span", "image" and "audio".

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sklearn_mlem.datasets import read_stimuli
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "stimuli.csv")
    ...     _ = path.write_text("Sentence;Number;Zipf\\nI ran.;sg;7,1\\nWe ran.;pl;7")
    ...     data = read_stimuli(path)
    >>> data.sentences
    ['I ran.', 'We ran.']
    >>> data.features
      Number  Zipf
    0     sg   7.1
    1     pl   7.0
    """
    expected = [str(text_column or _TEXT)]
    if media := image_column or audio_column:
        expected.append(str(media))
    elif text_column is None:
        expected += as_list(features, "features")
    if not isinstance(table := path, Table):  # the commands give one for a built-in set
        table = read_table(Path(expanduser(table)), encoding, sheet, expected)
    if not isinstance(items, str | Mapping | None):
        raise TypeError(
            "items must be a column's name, or a dict from features to columns' "
            f"names; got {items!r}."
        )
    names = table.columns | ({"(index)": table.index} if table.index else {})
    if span_columns is None and not media:
        table, text_column, span_columns = _join_words(table, text_column, word_column)
    parts = _find_stimulus_columns(
        table, text_column, word_column, span_columns, image_column, audio_column
    )
    if features is None and not parts.span and not parts.image:
        parts = _find_spans(table, parts, table.resolve(ignore, "ignore"))
    group = table.resolve_one(groups, "groups")
    carriers = list(items.values()) if isinstance(items, Mapping) else items
    given = parts._asdict() | {"groups": group, "items": carriers}
    roles = {role: table.resolve(names, role) for role, names in given.items()}
    taken = {column for columns in roles.values() for column in columns}
    chosen = [column for column in table.columns if column not in taken]
    if features is not None:
        chosen = table.resolve(features, "features")
    ignored = table.resolve(ignore, "ignore")
    chosen = [column for column in chosen if column not in ignored]

    if all_categorical := as_list(categorical, "categorical") == ["all"]:
        categorical = None
    named = table.resolve(categorical, "categorical")
    missing = {"", *map(str.strip, as_list(missing_values, "missing_values"))}
    levels = chosen if all_categorical else [*named, *table.categorical]
    numbers = [column for column in chosen if column not in levels] + parts.span
    table = replace(table, decimal_comma=uses_decimal_commas(table, numbers))

    def read(column: str, categorical: bool) -> pd.Categorical | np.ndarray:
        return read_feature(table, column, missing, categorical, column in named)

    def labels(column: str) -> np.ndarray:
        if column in (parts.text, parts.image, parts.audio):
            return np.array(table.texts(column), dtype=object)
        return np.asarray(read(column, categorical=True))

    sentences = table.texts(parts.text) if parts.text else None
    stimuli = _extractor_rows(table, parts)
    columns = {column: read(column, column in levels) for column in chosen}
    for name, values in columns.items():
        # A mark of the user's own, such as "?", says that the value is unknown.
        if missing.intersection(table.columns[name]) <= {"", *MISSING_VALUES}:
            columns[name] = _mark_members(values)
    if add_length:
        columns[_LENGTH] = _lengths(table, sentences, chosen)
    if not columns:
        raise InputError(
            f"{table.path} gives no feature; its columns are {list(table.columns)}. "
            "Add a column per feature, or check features= and ignore=.",
            parameter="ignore" if ignored else "features",
        )
    frame = pd.DataFrame(columns)

    group_labels = None
    if group:
        group_labels = labels(group)
        problem = "the group is missing. Every stimulus needs one."
        _refuse_any(table, group, pd.isna(group_labels), problem, "groups")
    words = _words(table, frame, items, labels) if items else None
    if parts.text and not media:
        warn_of_unseen(table, parts.text)
        # The words of one text share their context, so they belong in one fold.
        n_texts = len(set(table.columns[parts.text]))
        if not group and _MIN_TEXTS <= n_texts < len(set(stimuli or ())):
            group_labels = labels(parts.text)
    # Without texts or files for a model, a repeat is a trial with noise of its own.
    if column := parts.image or parts.audio or (text_column and parts.text):
        # Two words of one recording are not copies. Two of one text share it all.
        key = [column, *parts.span] if parts.audio else [column]
        # Without groups, an analysis keeps the copies of a stimulus together.
        copies = pd.Series(stimuli).factorize()[0]
        _warn_of_repeats(table, key, copies if group_labels is None else group_labels)
    roles = {k: v for k, v in roles.items() if v or k in ("text", "groups")}
    roles = {k: [c for c in v if c in names] for k, v in roles.items()}
    roles["ignored"] = [c for c in table.columns if c not in (*taken, *chosen)]
    return Bunch(
        stimuli=stimuli,
        sentences=sentences,
        features=frame,
        groups=group_labels,
        words=words,
        names=names,
        rows=table.row_numbers,
        columns=roles,
    )


def table_of_set(name: str, data: Bunch) -> Table:
    """A built-in set as if it were a file, so that the same options apply to it."""
    columns = {_TEXT: data.sentences} | {
        feature: ["" if pd.isna(level) else str(level) for level in column]
        for feature, column in data.features.items()
    }
    rows = list(range(1, len(data.sentences) + 1))
    return Table(Path(name), columns, rows, categorical=list(data.features))


def _refuse_any(
    table: Table, column: str, wrong: np.ndarray, problem: str, parameter: str
) -> None:
    if wrong.any():
        place = table.locate(column, int(wrong.argmax()))
        raise InputError(f"{place}: {problem}", parameter=parameter)


def _words(
    table: Table,
    features: pd.DataFrame,
    items: str | Mapping[str, str],
    labels: Callable[[str], np.ndarray],
) -> dict[str, np.ndarray]:
    """The item of each stimulus, under each feature that has items."""
    if isinstance(items, str):
        items = dict.fromkeys(features, items)
    known = {name_key(feature): feature for feature in features}
    words, labels = {}, cache(labels)
    for name, carrier in items.items():
        if (feature := known.get(name_key(str(name)))) is None:
            raise InputError(
                f"items= names {name!r}, which is not among the features, "
                f"{list(features)}. Map each feature to the column of its items.",
                parameter="items",
            )
        [column] = table.resolve(carrier, "items")
        words[feature] = labels(column)
        lacking = pd.isna(words[feature]) & features[feature].notna().to_numpy()
        problem = f"the item is missing. Every stimulus with {feature!r} needs one."
        _refuse_any(table, column, lacking, problem, "items")
    return words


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


def _mark_members(values: pd.Categorical | np.ndarray) -> pd.Categorical | np.ndarray:
    """A column with one value and blanks says who has that value, and who has not."""
    missing = pd.isna(values)
    if not missing.any() or len(levels := set(values[~missing])) != 1:
        return values
    value = levels.pop()
    level = value if isinstance(value, str) else str(value).removesuffix(".0")
    return pd.Categorical(np.where(missing, _BLANK, level), categories=[level, _BLANK])


def _join_words(
    table: Table, text_column: str | None, word_column: str | None
) -> tuple[Table, str | None, list[str] | None]:
    """Make the texts of a table that only numbers them, and each word's span."""
    column = table.find(str(text_column or _TEXT))
    if column is None and text_column in (_TEXT, None):
        named = (c for c in table.columns if _SENTENCE_NUMBER.fullmatch(name_key(c)))
        column = next(named, None)
    elif column and not all(map(NUMBER.fullmatch, table.columns[column])):
        column = None  # which holds the texts themselves
    if not column or not (word := table.resolve_one(word_column, "word_column")):
        return table, text_column, None

    words, numbers = table.texts(word), table.texts(column)
    goes_on = np.array(numbers) == np.array([None, *numbers[:-1]])
    wrong = pd.Index(numbers).duplicated() & ~goes_on
    for name in table.columns:
        if _WORD_NUMBER.fullmatch(name_key(name)):
            places = pd.to_numeric(pd.Series(table.columns[name]), errors="coerce")
            wrong |= goes_on & (places.diff() <= 0).to_numpy()
    problem = (
        "the word is out of order. List each sentence's words once, together and in "
        "order, under a number of its own, or add a column of texts."
    )
    _refuse_any(table, column, wrong, problem, "text_column")

    texts: list[str] = []
    starts, ends = [], []
    for _, rows in groupby(range(len(words)), numbers.__getitem__):
        text = ""
        for row in rows:
            text += " " * (bool(text) and not _CLINGS.fullmatch(words[row]))
            starts.append(str(len(text)))
            ends.append(str(len(text := text + words[row])))
        texts += [text] * (len(ends) - len(texts))
    span = {"(start)": starts, "(end)": ends}
    table = replace(table, columns=table.columns | {column: texts} | span)
    return table, column, list(span)


def _find_spans(
    table: Table, parts: _StimulusColumns, ignored: list[str]
) -> _StimulusColumns:
    """Take columns "start" and "end" as the span, if they mark words in every text."""
    numeric = {
        name_key(name): name
        for name, cells in table.columns.items()
        if name not in ignored and any(map(NUMBER.fullmatch, cells))
    }
    spans = (
        [start, end]
        for key, start in numeric.items()
        if "start" in key and (end := numeric.get(key.replace("start", "end")))
    )
    if not (parts.text or parts.audio) or not (span := next(spans, None)):
        return parts
    if parts.text and not parts.audio:
        with suppress(InputError):
            if not _spans(table, parts.text, span, parts.word)[1]:
                return parts._replace(span=span)
    warn(
        f"{table.path}: {span[0]!r} and {span[1]!r} are read as features, and each "
        "stimulus is taken whole. If they mark a part of it, name them in "
        "span_columns=. If they are features, list them in features=.",
        "span_columns",
    )
    return parts


def _find_stimulus_columns(
    table: Table,
    text_column: str | None,
    word_column: str | None,
    span_columns: Sequence[str] | None,
    image_column: str | None,
    audio_column: str | None,
) -> _StimulusColumns:
    """Find the columns, and refuse those that do not go together."""
    word = table.resolve_one(word_column, "word_column")
    image = table.resolve_one(image_column, "image_column")
    audio = table.resolve_one(audio_column, "audio_column")
    span = table.resolve(span_columns, "span_columns")
    if not isinstance(text_column, str | None):
        raise TypeError(f"text_column must be a column's name; got {text_column!r}.")
    if text_column is None or ((image or audio) and text_column == _TEXT):
        text = table.find(_TEXT)
    elif text_column == _TEXT and not table.find(_TEXT) and table.find(_GOOD):
        text = table.find(_GOOD)
    else:
        remedy = (
            "Name the column of texts with text_column=, or a column of paths with "
            "image_column= or audio_column=."
        )
        text = table.require(text_column, remedy, "text_column")

    in_text = text and not image and not audio
    no_pair = span_columns is not None and len(span) != 2
    for wrong, parameter, problem in [
        (image and audio, "audio_column", "cannot go with image_column="),
        (word and not in_text, "word_column", "needs stimuli that are texts"),
        (span and not (in_text or audio), "span_columns", "needs texts or recordings"),
        (no_pair, "span_columns", "takes two columns, the start and the end"),
    ]:
        if wrong:
            raise InputError(f"{parameter}= {problem}.", parameter=parameter)
    return _StimulusColumns(text, word, span, image, audio)


def _extractor_rows(table: Table, parts: _StimulusColumns) -> Sequence[Hashable] | None:
    """What an extractor takes, if the table has it."""
    text, word, span, image, audio = parts
    if image:
        return _paths(table, image, "image_column")
    if audio:
        paths = _paths(table, audio, "audio_column")
        if not span:
            return paths
        starts, ends = _ends(table, span)
        return list(zip(paths, starts.tolist(), ends.tolist(), strict=True))
    if not text:
        return None
    if span:
        rows, cut = _spans(table, text, span, word)
        if cut:  # that is how offsets from 1, in bytes or in tokens show
            warn(f"{cut[0]} ({len(cut)} such spans in all). {_SLICE}", "span_columns")
        return rows
    texts = table.texts(text)
    return list(zip(texts, table.texts(word), strict=True)) if word else texts


def _paths(table: Table, column: str, parameter: str) -> list[str]:
    """The path of each image or recording, which is relative to the table."""
    paths = []
    for index, cell in enumerate(table.texts(column)):
        # A table that was made on Windows has backslashes.
        path = table.path.absolute().parent / expanduser(cell.replace("\\", "/"))
        if not isfile(path):
            raise InputError(
                f"{table.locate(column, index)}: there is no file {str(path)!r}. A "
                "path starts from the table's own folder.",
                parameter=parameter,
            )
        paths.append(str(path))
    return paths


def _spans(
    table: Table, text: str, span: list[str], word: str | None
) -> tuple[list[tuple[str, int, int]], list[str]]:
    """Each text with a span, which must spell `word` if given, and the words cut."""
    starts, ends = _ends(table, span)
    words = table.texts(word) if word else None
    rows, cut = [], []
    for index, (sentence, start, end) in enumerate(
        zip(table.texts(text), starts, ends, strict=True)
    ):
        place = f"{table.locate(span[0], index)}: the span ({start:g}, {end:g})"
        if start % 1 or end % 1 or end > len(sentence):
            message = f"{place} does not fit a text of {len(sentence)} characters."
            raise InputError(f"{message} {_SLICE}", parameter="span_columns")
        rows.append((sentence, int(start), int(end)))
        part = sentence[int(start) : int(end)]
        if words and part != words[index]:
            message = f"{place} holds {part!r}, and not {words[index]!r}."
            raise InputError(f"{message} {_SLICE}", parameter="span_columns")
        if not words and (part != part.strip() or _cuts_a_word(*rows[-1])):
            cut.append(f"{place} holds {part!r}, which is not a whole word")
    return rows, cut


def _cuts_a_word(text: str, start: int, end: int) -> bool:
    """In a script without spaces, nothing shows where a word ends."""
    return " " in text and any(
        0 < edge < len(text) and text[edge - 1 : edge + 1].isalpha()
        for edge in (start, end)
    )


def _ends(table: Table, span: list[str]) -> tuple[np.ndarray, np.ndarray]:
    starts, ends = (read_numbers(table, column) for column in span)
    if (wrong := (starts < 0) | (ends <= starts)).any():
        index = int(wrong.argmax())
        raise InputError(
            f"{table.locate(span[0], index)}: the span ({starts[index]:g}, "
            f"{ends[index]:g}) must start at 0 or later, and end after its start.",
            parameter="span_columns",
        )
    return starts, ends


def _warn_of_repeats(table: Table, parts: list[str], groups: np.ndarray) -> None:
    keys = list(zip(*map(table.cells, parts), strict=True))
    first: dict[Hashable, int] = {}
    leaks = [
        index
        for index, key in enumerate(keys)
        if groups[first.setdefault(key, index)] != groups[index]
    ]
    if leaks:
        key = keys[leaks[0]]
        warn(
            f"{table.locate(parts[0], leaks[0])}: {key[0]!r} repeats row "
            f"{table.row_numbers[first[key]]} ({len(leaks)} repeated in all). "
            "Copies in different folds inflate the held-out scores. Keep them "
            f"together with groups={parts[0]!r}.",
            "groups",
        )
