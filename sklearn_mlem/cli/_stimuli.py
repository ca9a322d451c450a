"""The stimuli that the options ask for, and how each column was treated."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pandas as pd
from sklearn.utils import Bunch

from .. import datasets
from .._checks import listing, warn
from ..datasets._readers.stimuli import select_stimuli, table_of_set
from ..datasets._readers.table import name_key
from ..exceptions import InputError
from ..hf._inputs import RowError
from ._arguments import reads_treebank
from ._console import print_rows
from ._options import DATASETS
from ._wording import count, span

_ROLES = {
    "text": "the texts",
    "word": "the word of each text",
    "span": "an end of the part that is analysed",
    "image": "the images",
    "audio": "the sounds",
    "groups": "the groups",
    "items": "the items",
    "ignored": "left out",
}
_GROUP_NAMES = ("run", "block", "session")
# The options that `read_stimuli` takes under the same name.
_PASSED_ON = (
    *("features", "ignore", "categorical", "groups", "add_length", "missing_values"),
    *("word_column", "span_columns", "image_column", "audio_column"),
)


def load_stimuli(args: Namespace) -> Bunch:
    """What `read_stimuli` returns, and three words for messages.

    They are the `name` of the file or built-in set, the `kind` of the stimuli, and
    what an `item` is.
    """
    given = vars(args)
    if reads_treebank(args):
        data = datasets.read_conllu(
            args.file,
            features=args.features,
            ignore=args.ignore,
            punctuation=not args.no_punctuation,
            encoding=args.encoding,
        )
        return Bunch(**data, names=None, name=str(args.file), kind="text", item="lemma")

    kind = next((k for k in ("image", "audio") if given.get(f"{k}_column")), "text")
    options = {name: given[name] for name in _PASSED_ON if name in given}
    default = "sentence" if given.get("model") else None
    options["text_column"] = given.get("text_column") or default
    items = dict(given.get("items") or ())
    options["items"] = items.get(None, items) or None
    if args.file:
        data = datasets.read_stimuli(
            args.file, encoding=args.encoding, sheet=args.sheet, **options
        )
        runs = [name for name in data.features if name_key(name) in _GROUP_NAMES]
        if runs and data.groups is None:
            warn(
                f"The column {runs[0]!r} is taken for a feature. If it marks trials "
                "that were recorded together, make it the groups.",
                "groups",
            )
        return Bunch(**data, name=str(args.file), kind=kind, item="item")

    name = args.dataset or DATASETS[0]
    built_in = getattr(datasets, f"make_{name}")()
    data = select_stimuli(table_of_set(name, built_in), **options)
    words = {k: v for k, v in built_in.words.items() if k in data.features}
    data.words = words | (data.words or {}) or None
    return Bunch(**data, name=name, kind=kind, item="word")


def find_columns(names: Sequence[str], table: Iterable[str], option: str) -> list[str]:
    """The table's spelling of the columns that an option names."""
    known = {name_key(column): column for column in table}
    for name in names:
        if name_key(name) not in known:
            raise InputError(f"{option} has {name!r}, which is not in {list(table)}.")
    return list(dict.fromkeys(known[name_key(name)] for name in names))


@contextmanager
def rows_of(data: Bunch) -> Iterator[None]:
    """Make an error about a stimulus name its row in the file."""
    try:
        yield
    except RowError as error:
        index, _, problem = error.args
        what = "sound" if data.kind == "audio" else data.kind
        message = f"{data.name}, row {data.rows[index]}: the {what} {problem}"
        parameter = error.parameter
        if parameter == "texts" and data.columns.get("word"):
            parameter = "span_columns"  # which says what a word cannot
        raise InputError(message, parameter=parameter) from None


def treatments(data: Bunch) -> list[tuple[str, str]]:
    """Each column with what was made of it."""
    roles = [(name, v) for k, v in _ROLES.items() for name in data.columns.get(k, ())]
    return [(name, _describe(x)) for name, x in data.features.items()] + roles


def _describe(column: pd.Series) -> str:
    if column.isna().all():
        return "always missing, so it has no weight"
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = [_shorten(str(level)) for level in column.cat.categories]
        text = f"categorical: {listing(levels, 5)}"
    else:
        text = f"continuous: {span(column, 'g')}"
    if column.nunique() == 1:
        text += " alone, so it has no weight"
    return text + (f" ({n:,} missing)" if (n := column.isna().sum()) else "")


def _shorten(level: str) -> str:
    return level if len(level) <= 24 else f"{level[:21]}..."


def sizes(data: Bunch) -> list[str]:
    """As in "96 stimuli in 12 groups" and "4 features"."""
    n_stimuli, n_features = data.features.shape
    stimuli = count(n_stimuli, "stimulus", "stimuli")
    if data.groups is not None:
        stimuli += f" in {count(len(set(data.groups)), 'group')}"
    return [stimuli, count(n_features, "feature")]


def print_stimuli(data: Bunch) -> None:
    """Say what was read, before the long work."""
    print(f"{data.name}: {', '.join(sizes(data))}")
    print_rows(treatments(data))
