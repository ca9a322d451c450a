"""Tables, figures and settings, held in memory and then written all at once."""

import hashlib
import json
import platform
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from os import fsync
from os.path import lexists
from pathlib import Path
from shutil import rmtree
from signal import SIG_IGN
from tempfile import TemporaryDirectory, TemporaryFile, mkdtemp
from typing import Any, Protocol

import pandas as pd
from filelock import FileLock

from .. import __version__
from .._checks import listing, warn
from ..exceptions import InputError
from ..plot._save import draw_off_screen, render
from ._console import on_ctrl_c, waiting

FORMAT_VERSION = 1

_LOCK = ".lock"
# A live run holds the lock, or the disk has no locks, as on some clusters.
_NOT_LOCKED = OSError, NotImplementedError
_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "matplotlib")
# Text that a spreadsheet would run. Leading apostrophes count, so that the escape can
# be undone without doubt.
_FORMULA = re.compile(r"'*(\s*[-=+@]|[\t\r])")
_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Display(Protocol):
    """A display of `plot` that has been drawn."""

    figure_: Any  # matplotlib's, which only `plot` imports


class Results:
    """The files of one run. Making it checks that the folder can take them.

    `names` matches every file that the command may write, but for its settings and
    methods, and `warned` is the list to which the run's warnings are being added.
    """

    def __init__(self, args: Namespace, warned: list[str], names: str) -> None:
        self.args, self.warned = args, warned
        self.folder: Path = args.out
        self.files: dict[str, bytes] = {}
        self._names = re.compile(
            rf"{names}|{args.command}_(settings\.json|methods\.txt)"
        )
        self._check()
        draw_off_screen()

    def _earlier(self) -> list[Path]:
        found = sorted(self.folder.iterdir()) if self.folder.is_dir() else []
        return [path for path in found if self._names.fullmatch(path.name.lower())]

    def _check(self) -> None:
        folder = self.folder.absolute()
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        with _writing(self.folder), TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"\0")
        sources = [f for f in (self.args.file, *self.args.tables) if f and f.exists()]
        for path in self._earlier():
            if path.is_dir():
                raise InputError(f"{path} is a folder. Move it, or use another --out.")
            if any(map(path.samefile, sources)):
                raise InputError(
                    f"The results would replace the input, {path}. Use another --out."
                )

    def add_table(self, name: str, table: pd.DataFrame) -> None:
        """Keep a table as CSV, in which text stays text for a spreadsheet."""
        table = table.rename(columns=_escape)
        for position, (_, column) in enumerate(table.items()):
            if not pd.api.types.is_numeric_dtype(column):
                cells = pd.Series(map(_escape, column), table.index, object)
                table.isetitem(position, cells)
        text = table.to_csv(index=False, lineterminator="\n")
        self.files[f"{name}.csv"] = text.encode(errors="backslashreplace")

    def add_figure(self, name: str, display: Display) -> None:
        """Keep a figure as PNG and PDF, and close it."""
        with waiting(f"Drawing {name}"):
            for kind, image in render(display.figure_).items():
                self.files[f"{name}.{kind}"] = image

    def write(self, **facts: object) -> None:
        """Add the settings, and replace earlier results once all are on the disk."""
        arguments = dict(vars(self.args))
        settings = {
            "format_version": FORMAT_VERSION,
            "command": arguments.pop("command"),
            "arguments": arguments,
            "file_sha256": _digest(self.args.file),
            "tables_sha256": list(map(_digest, self.args.tables)),
            **facts,
            "warnings": self.warned,
            "versions": versions(self.args),
            "files": list(self.files),
        }
        record = json.dumps(settings, indent=2, default=str) + "\n"
        files = self.files | {f"{self.args.command}_settings.json": record.encode()}
        with _writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            _tidy(self.folder)
            with _staging(self.folder) as staging:
                for name, content in files.items():
                    with (staging / name).open("wb") as file:
                        file.write(content)
                        file.flush()
                        fsync(file.fileno())
                with on_ctrl_c(SIG_IGN):
                    _swap(staging, self.folder, list(files))
        if stale := [path.name for path in self._earlier() if path.name not in files]:
            warn(f"{self.folder} still has {listing(stale)}, not from this run.")

    def announce(self, what: str = "") -> None:
        """Say what was written, which by default is every file."""
        what = what or ", ".join(self.files)
        print(f"\nWrote {what} and the settings to {self.folder}")


def versions(args: Namespace) -> dict[str, str]:
    """The version of each library that the results depend on."""
    libraries = _LIBRARIES + ("torch", "transformers") * bool(vars(args).get("model"))
    libraries += tuple(k for k in ("nibabel", "nilearn", "mne") if k in sys.modules)
    own = {"sklearn-mlem": __version__, "python": platform.python_version()}
    return own | {name: version(name) for name in libraries}


def stack_models(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One table, with a first column `model` if there are several."""
    table = pd.concat(tables, names=["model"]).reset_index("model")
    return table.drop(columns=[] if len(tables) > 1 else "model").reset_index(drop=True)


def _escape(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def _digest(path: Path | None) -> str | None:
    if path is None or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    """Blame the folder that the user chose, not a temporary file."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Use another --out."
        ) from error


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A folder for new files, which is locked for as long as this run needs it."""
    temporary = TemporaryDirectory("", ".partial-", folder, ignore_cleanup_errors=True)
    with temporary as staging, ExitStack() as held:
        with suppress(*_NOT_LOCKED):  # on such a disk, no run can lock it to tidy it
            held.enter_context(FileLock(Path(staging, _LOCK)))
        yield Path(staging)


def _tidy(folder: Path) -> None:
    """Remove the staging folders of runs that were killed, whose locks died too."""
    for path in folder.glob(".partial-????????"):
        with suppress(*_NOT_LOCKED):
            # One without results may belong to a run that is about to lock it.
            if not path.is_symlink() and {p.name for p in path.iterdir()} - {_LOCK}:
                with FileLock(path / _LOCK, timeout=0):
                    pass  # Windows cannot remove a lock that is held.
                rmtree(path)


def _swap(staging: Path, folder: Path, names: list[str]) -> None:
    """Move all of these files from `staging` to `folder`, or else none."""
    # Outside `staging`, so that they outlast a failure to put them back.
    aside = Path(mkdtemp(prefix="earlier-results-", dir=folder))
    moves = [(folder / n, aside / n) for n in names if lexists(folder / n)]
    moves += [(staging / n, folder / n) for n in names]
    for done, (source, target) in enumerate(moves):
        try:
            source.replace(target)
        except OSError as error:
            for origin, moved in reversed(moves[:done]):
                moved.replace(origin)
            aside.rmdir()
            raise InputError(
                f"Cannot replace {folder / source.name}: {error.strerror}. Close it if "
                "it is open, or use another --out. The folder is as it was."
            ) from error
    rmtree(aside, ignore_errors=True)
