"""The stimuli that the options ask for, and how each column was treated."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from sklearn.utils import Bunch

from .. import datasets
from ..datasets._readers.stimuli import select_stimuli
from ..datasets._readers.table import Table, name_key
from ..exceptions import InputError
from ..hf._inputs import RowError
from ._arguments import DATASETS
from ._console import print_rows
from ._wording import count, listing, span

_ROLES = {"text": "the texts", "groups": "the groups", "ignored": "left out"}


def load_stimuli(args: Namespace) -> Bunch:
    """What `read_stimuli` returns, with the `name` of the file or built-in set."""
    options = {
        "text_column": args.text_column or ("sentence" if args.model else None),
        "features": args.features,
        "ignore": args.ignore,
        "categorical": args.categorical,
        "groups": args.groups,
        "add_length": args.add_length,
        "missing_values": args.missing_values,
    }
    if args.file:
        data = datasets.read_stimuli(
            args.file, encoding=args.encoding, sheet=args.sheet, **options
        )
        return Bunch(**data, name=str(args.file))
    name = args.dataset or DATASETS[0]
    table = _built_in(name)
    if args.categorical and args.categorical != ["all"]:
        find_columns(args.categorical, table.columns, "--categorical")
    options["categorical"] = "all"  # which every feature of a built-in set is
    data = select_stimuli(table, **options)
    return Bunch(**data, name=name)


def _built_in(name: str) -> Table:
    """A built-in set as if it were a file, so that the same options apply to it."""
    data = getattr(datasets, f"make_{name}")()
    columns = {"sentence": data.sentences} | {
        feature: ["" if pd.isna(level) else str(level) for level in column]
        for feature, column in data.features.items()
    }
    return Table(Path(name), columns, list(range(1, len(data.sentences) + 1)), None)


def find_columns(names: Sequence[str], table: Iterable[str], option: str) -> list[str]:
    """The table's spelling of the columns that an option names."""
    known = {name_key(column): column for column in table}
    for name in names:
        if name_key(name) not in known:
            raise InputError(f"{option} has {name!r}, which is not in {list(table)}.")
    return list(dict.fromkeys(known[name_key(name)] for name in names))


@contextmanager
def rows_of(data: Bunch) -> Iterator[None]:
    """Make an error about a text name its row in the file."""
    try:
        yield
    except RowError as error:
        index, _, problem = error.args
        message = f"{data.name}, row {data.rows[index]}: the text {problem}"
        raise InputError(message, parameter=error.parameter) from None


def treatments(data: Bunch) -> list[tuple[str, str]]:
    """Each column with what was made of it."""
    roles = [(name, role) for key, role in _ROLES.items() for name in data.columns[key]]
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


def print_stimuli(data: Bunch) -> None:
    """Say what was read, before the long work."""
    n_stimuli, n_features = data.features.shape
    sizes = count(n_stimuli, "stimulus", "stimuli"), count(n_features, "feature")
    print(f"{data.name}: {', '.join(sizes)}")
    print_rows(treatments(data))
