"""Reading rows of stimuli: texts, the words chosen in them, and what is not text."""

import os
import re
import unicodedata
from collections.abc import Container, Mapping, Sequence, Set, Sized
from functools import cache
from numbers import Real
from reprlib import repr as brief
from typing import Any, NamedTuple

import numpy as np

from .._inputs.media import kind_of_file
from ..exceptions import InputError

Span = tuple[int, int]

_EXTRACTORS = {
    "text": "HFActivationExtractor",
    "images": "HFImageExtractor",
    "sounds": "HFAudioExtractor",
}
_FORMS = "a text, (text, word), (text, word, occurrence) or (text, start, end)"
_CHOICES = "a word, (word, occurrence) or (start, end)"


class RowError(InputError):
    """A fault in one row, as (row, name, problem), for a caller to renumber."""

    def __init__(self, row: int, name: str, problem: str, remedy: str | None = None):
        super().__init__(row, name, problem, parameter=remedy or name)

    def __str__(self) -> str:
        return "Row {} of {} {}".format(*self.args)


def name_extractor(error: InputError, kind: str) -> InputError:
    """Add the class for a kind of stimuli as a note, which commands do not print."""
    error.add_note(f"For {kind}, use {_EXTRACTORS[kind]}.")
    return error


class Tokens(NamedTuple):
    """One tokenised text. Every tuple has an entry per token."""

    ids: tuple[int, ...]
    types: tuple[int, ...] = ()
    # Whether the token stands for part of the text, or was added by the tokenizer.
    in_text: tuple[bool, ...] = ()
    # Both are empty when the tokenizer gives no offsets.
    offsets: tuple[Span, ...] = ()
    words: tuple[int | None, ...] = ()
    truncated: bool = False

    def after(self, start: tuple[int, ...]) -> "Tokens":
        """The same text with the tokens `start` before it."""
        n = len(start)
        return Tokens(
            start + self.ids,
            (0,) * n + self.types,
            (False,) * n + self.in_text,
            self.offsets and ((0, 0),) * n + self.offsets,
            self.words and (None,) * n + self.words,
            self.truncated,
        )

    def masked(self, positions: Container[int], mask_id: int) -> "Tokens":
        """The same text with these positions masked."""
        ids = (mask_id if i in positions else own for i, own in enumerate(self.ids))
        return self._replace(ids=tuple(ids))

    def overlapping(self, span: Span) -> list[int]:
        """The positions of the tokens that share a character with `span`."""
        return [
            position
            for position, (start, end) in enumerate(self.offsets)
            if self.in_text[position] and start < span[1] and end > span[0]
        ]


class Query(NamedTuple):
    """A model's input, and which token's probability to read at which position."""

    tokens: Tokens
    positions: Sequence[int]
    targets: Sequence[int]


@cache
def letter() -> str:
    """A pattern for one character of a word."""
    # Combining accents and vowel signs are part of words, but \w leaves them out.
    marks = (c for c in map(chr, range(0x20000)) if unicodedata.category(c)[0] == "M")
    return rf"[\w{''.join(marks)}]"


def n_shared(a: Sequence, b: Sequence) -> int:
    """The number of tokens or characters with which both begin."""
    differences = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))


def read_texts(texts: object, name: str = "texts") -> list[str]:
    """Return a list, array, Series or one-column table of texts as a list."""
    rows = _rows(texts, name)
    if len(rows[0]) != 1:
        raise InputError(
            f"{name} must hold one text a row; got {len(rows[0])} columns. "
            "Pass the column of texts alone.",
            parameter=name,
        )
    return [_text(row[0], i, name) for i, row in enumerate(rows)]


def read_stimuli(stimuli: object) -> tuple[list[str], list[Span] | None]:
    """Return the texts, and each one's character span if the rows choose any."""
    if kind := _kind_of_stimuli(stimuli):  # A model would read their files' names.
        message = f"These stimuli are {kind}, and not text. Have them read as {kind}."
        column = "image_column" if kind == "images" else "audio_column"
        raise name_extractor(InputError(message, parameter=column), kind)
    rows = _rows(stimuli, "texts")
    if len(rows[0]) not in (1, 2, 3):
        raise InputError(
            f"Each row of texts must be {_FORMS}; got {len(rows[0])} columns. "
            "Pass only the columns that say what to extract.",
            parameter="texts",
        )
    texts = [_text(row[0], i, "texts") for i, row in enumerate(rows)]
    if len(rows[0]) == 1:
        return texts, None
    return texts, [_span(texts[i], row[1:], i) for i, row in enumerate(rows)]


def read_words(texts: object, words: Any) -> tuple[list[str], list[Span]]:
    """Return each text once for each column of `words`, with that word's span."""
    texts = read_texts(texts)
    if not hasattr(words, "items") or hasattr(words, "to_frame"):
        raise TypeError(
            "words must be a DataFrame, or a dict from names to columns of words; got "
            f"{type(words).__name__}."
        )
    if not (names := list(words)) or len(set(names)) < len(names):
        message = f"words must have columns with distinct names; got {names}."
        raise InputError(message, parameter="words")
    spans = []
    for name, column in words.items():
        check_list(column, label := f"words[{name!r}]")
        if len(column) != len(texts):
            message = f"{label} has {len(column)} rows, for {len(texts)} texts."
            raise InputError(f"{message} Give one for each.", parameter="words")
        for row, word in enumerate(column):
            if len(choice := _fields(word)) not in (1, 2):
                problem = f"must be {_CHOICES}; got {brief(word)}."
                raise RowError(row, label, problem, "words")
            try:
                spans.append(_span(texts[row], choice, row))
            except RowError as error:
                raise RowError(row, label, error.args[2], "words") from None
    return texts * len(names), spans


def check_list(table: object, name: str) -> None:
    """Refuse anything but a sequence of some stimuli."""
    if isinstance(table, str | bytes | os.PathLike) or hasattr(table, "getbands"):
        single = "stimulus" if name == "stimuli" else "string"
        raise TypeError(
            f"{name} must be a list; got the single {single} {brief(table)}. Wrap it "
            "in a list."
        )
    if not isinstance(table, Sized) or isinstance(table, Mapping | Set):
        raise TypeError(
            f"{name} must be a list, array, Series or DataFrame; "
            f"got {type(table).__name__}."
        )
    if len(table) == 0:
        raise InputError(f"{name} is empty. Pass at least one.", parameter=name)


def _kind_of_stimuli(value: Any, depth: int = 0) -> str | None:
    """Judge a table by its first row, and that by its first field."""
    value = np.asarray(value) if hasattr(value, "head") else value
    if hasattr(value, "getbands"):
        return "images"
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    if depth and is_array and value.dtype.kind in "fiu":
        # Pixels are a row, and samples are a field, beside their rate.
        return "sounds" if depth > 1 else "images" if value.ndim > 1 else None
    if is_array or isinstance(value, list | tuple):
        return _kind_of_stimuli(value[0], depth + 1) if len(value) else None
    # A text may well end as a file's name does.
    kind = kind_of_file(value)
    return kind if not isinstance(value, str) or os.path.isfile(value) else None


def _rows(table: object, name: str) -> list[tuple]:
    check_list(table, name)
    items = table if isinstance(table, list | tuple) else np.asarray(table, object)
    rows = list(map(_fields, items))
    for i, row in enumerate(rows):
        if len(row) != len(rows[0]):
            problem = f"has {len(row)} fields, and row 0 has {len(rows[0])}."
            raise RowError(i, name, f"{problem} Give every row the same form.")
    return rows


def _fields(row: object) -> tuple:
    return tuple(row) if isinstance(row, list | tuple | np.ndarray) else (row,)


def _text(text: object, row: int, name: str) -> str:
    if not isinstance(text, str):
        problem = f"is {brief(text)}, not a text. Remove the row or give it a string."
        raise RowError(row, name, problem)
    if not text.strip():
        raise RowError(row, name, "is empty. Remove it or fill it in.")
    return str(text)


def _is_whole(value: object) -> bool:
    # A table with a gap in a column of integers holds them as floats.
    return (
        isinstance(value, Real)
        and not isinstance(value, bool)
        and float(value).is_integer()
    )


def _span(text: str, choice: tuple, row: int) -> Span:
    first, *rest = choice
    if isinstance(first, str) and first.strip() and all(map(_is_whole, rest)):
        return _find(text, first.strip(), int(rest[0]) if rest else None, row)
    if not rest or not all(map(_is_whole, choice)):
        problem = f"must be {_FORMS}, with integers for the numbers"
        raise RowError(row, "texts", f"{problem}; got {brief((text, *choice))}.")
    start, end = map(int, choice)
    if not 0 <= start < end <= len(text) or not text[start:end].strip():
        problem = f"has the span ({start}, {end}), which is blank or outside its text."
        remedy = f"Choose 0 <= start < end <= {len(text)}."
        raise RowError(row, "texts", f"{problem} {remedy}")
    # A space at the edge would bring in the next word's token, which starts with it.
    part = text[start:end]
    return end - len(part.lstrip()), start + len(part.rstrip())


def _find(text: str, word: str, occurrence: int | None, row: int) -> Span:
    is_letter = re.compile(letter()).match
    spans = [
        (start, end)
        for start, end in (m.span() for m in re.finditer(re.escape(word), text))
        if not (start and is_letter(text, start - 1)) and not is_letter(text, end)
    ]
    chosen = f"is given the word {word!r}, which"
    if not spans:
        problem = f"is not a whole word of {brief(text)}."
        remedy = "Match its case and accents, or give (text, start, end)."
        raise RowError(row, "texts", f"{chosen} {problem} {remedy}")
    if occurrence is None and len(spans) > 1:
        raise RowError(
            row,
            "texts",
            f"{chosen} occurs {len(spans)} times, at {brief(spans)}. Choose one with "
            "(text, word, occurrence), counting from 0, or with (text, start, end).",
        )
    if not -len(spans) <= (occurrence or 0) < len(spans):
        problem = f"has no occurrence {occurrence}. Choose from 0 to {len(spans) - 1}."
        raise RowError(row, "texts", f"{chosen} {problem}")
    return spans[occurrence or 0]
