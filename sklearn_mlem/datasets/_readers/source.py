"""The columns that hold the stimuli themselves: texts, words, spans and files."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from os.path import expanduser, isfile

import numpy as np

from ..._checks import warn
from ...exceptions import InputError
from .columns import read_numbers
from .table import Table, warn_of_unseen

TEXT = "sentence"


@dataclass(frozen=True)
class Source:
    """The file's spelling of each column that an extractor's rows are made from."""

    text: str | None
    word: str | None
    span: list[str]
    image: str | None
    audio: str | None

    def roles(self) -> dict[str, list[str]]:
        """The columns under the name of their part."""
        return {
            role: [columns] if isinstance(columns, str) else columns or []
            for role, columns in vars(self).items()
        }

    def rows(self, table: Table, decimal_comma: bool) -> Sequence[Hashable] | None:
        """What an extractor takes, if the table has it."""
        if self.image:
            return _paths(table, self.image, "image_column")
        if self.audio:
            paths = _paths(table, self.audio, "audio_column")
            if not self.span:
                return paths
            starts, ends = _ends(table, self.span, decimal_comma)
            return list(zip(paths, starts.tolist(), ends.tolist(), strict=True))
        if not self.text:
            return None
        if self.span:
            return _spans(table, self.text, self.span, self.word, decimal_comma)
        texts = table.texts(self.text)
        if self.word:
            return list(zip(texts, table.texts(self.word), strict=True))
        return texts

    def warn(self, table: Table, groups: np.ndarray | None) -> None:
        """Warn of texts or files that come twice, and of invisible characters."""
        if column := self.image or self.audio or self.text:
            # Two words of one recording are not copies. Two of one text share it all.
            parts = [column, *self.span] if self.audio else [column]
            _warn_of_repeats(table, parts, groups)
        if column and column == self.text:
            warn_of_unseen(table.columns[column], partial(table.locate, column))


def find_source(
    table: Table,
    text_column: str | None,
    word_column: str | None,
    span_columns: Sequence[str] | None,
    image_column: str | None,
    audio_column: str | None,
) -> Source:
    """Find the columns, and refuse those that do not go together."""
    [word], [image], [audio] = (
        table.resolve(name, f"{kind}_column") or [""]
        for kind, name in [
            ("word", word_column),
            ("image", image_column),
            ("audio", audio_column),
        ]
    )
    span = table.resolve(span_columns, "span_columns")
    if text_column is None or ((image or audio) and text_column == TEXT):
        text = table.find(TEXT)
    else:
        remedy = (
            "Name the column of texts with text_column=, or a column of paths with "
            "image_column= or audio_column=."
        )
        text = table.require(text_column, remedy, "text_column")

    in_text = text and not image and not audio
    for wrong, parameter, problem in [
        (image and audio, "audio_column", "cannot go with image_column="),
        (word and not in_text, "word_column", "needs stimuli that are texts"),
        (span and not (in_text or audio), "span_columns", "needs texts or recordings"),
        (
            span_columns is not None and len(span) != 2,
            "span_columns",
            "takes two columns, the start and the end",
        ),
    ]:
        if wrong:
            raise InputError(f"{parameter}= {problem}.", parameter=parameter)
    return Source(text, word or None, span, image or None, audio or None)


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
    table: Table, text: str, span: list[str], word: str | None, decimal_comma: bool
) -> list[tuple[str, int, int]]:
    """Each text with a span of its characters, which must spell `word` if given."""
    starts, ends = _ends(table, span, decimal_comma)
    words = table.texts(word) if word else None
    rule = "Count characters from 0, and end after the last one, as a slice does."
    rows, cut = [], []
    for index, (sentence, start, end) in enumerate(
        zip(table.texts(text), starts, ends, strict=True)
    ):
        place = f"{table.locate(span[0], index)}: the span ({start:g}, {end:g})"
        if start % 1 or end % 1 or end > len(sentence):
            message = f"{place} does not fit a text of {len(sentence)} characters."
            raise InputError(f"{message} {rule}", parameter="span_columns")
        rows.append((sentence, int(start), int(end)))
        part = sentence[int(start) : int(end)]
        if words and part != words[index]:
            message = f"{place} holds {part!r}, and not {words[index]!r}."
            raise InputError(f"{message} {rule}", parameter="span_columns")
        if not words and (part != part.strip() or _cuts_a_word(*rows[-1])):
            cut.append(f"{place} holds {part!r}, which is not a whole word")
    # That is how offsets from 1, in bytes or in tokens show.
    if cut:
        warn(f"{cut[0]} ({len(cut)} such spans in all). {rule}", "span_columns")
    return rows


def _cuts_a_word(text: str, start: int, end: int) -> bool:
    """In a script without spaces, nothing shows where a word ends."""
    return " " in text and any(
        0 < edge < len(text) and text[edge - 1 : edge + 1].isalpha()
        for edge in (start, end)
    )


def _ends(
    table: Table, span: list[str], decimal_comma: bool
) -> tuple[np.ndarray, np.ndarray]:
    starts, ends = (read_numbers(table, column, decimal_comma) for column in span)
    if (wrong := (starts < 0) | (ends <= starts)).any():
        index = int(wrong.argmax())
        raise InputError(
            f"{table.locate(span[0], index)}: the span ({starts[index]:g}, "
            f"{ends[index]:g}) must start at 0 or later, and end after its start.",
            parameter="span_columns",
        )
    return starts, ends


def _warn_of_repeats(table: Table, parts: list[str], groups: np.ndarray | None) -> None:
    keys = list(zip(*map(table.cells, parts), strict=True))
    first: dict[Hashable, int] = {}
    leaks = [
        index
        for index, key in enumerate(keys)
        if (earlier := first.setdefault(key, index)) != index
        and (groups is None or groups[earlier] != groups[index])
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
