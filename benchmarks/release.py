"""Release 0.1.0, for the benchmarks that time it beside today's code.

One process cannot import both versions, so each runs in a process of its own::

    with versions() as folders:
        for name, folder in folders.items():
            print(name, python(folder, "-m", "sklearn_mlem", "--version").stdout)
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

COMMIT = "07285f6"
ROOT = Path(__file__).resolve().parents[1]


@contextmanager
def versions() -> Iterator[dict[str, Path]]:
    """Yield the folders that hold the package, under "released" and "today"."""
    command = ["git", "archive", COMMIT, "sklearn_mlem"]
    archive = subprocess.check_output(command, cwd=ROOT)
    with TemporaryDirectory(prefix="sklearn-mlem-release-") as folder:
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        yield {"released": Path(folder), "today": ROOT}


def python(
    folder: Path, *arguments: str | Path, status: int = 0
) -> subprocess.CompletedProcess[str]:
    """Run Python with the package in `folder`, and check that it ends with `status`."""
    # "-m" and "-c" would look in the working folder first, where today's code may be.
    hidden = ["-P"] if arguments[0] in ("-m", "-c") else []
    done = subprocess.run(
        [sys.executable, *hidden, *arguments],
        env=os.environ | {"PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
    )
    if done.returncode != status:
        raise RuntimeError(f"{arguments} ended with {done.returncode}:\n{done.stderr}")
    return done
