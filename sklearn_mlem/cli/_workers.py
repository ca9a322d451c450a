"""Other processes for a study, much of whose work threads could not share."""

import io
import signal
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from importlib import import_module
from typing import TypeVar

from joblib.externals.loky import ProcessPoolExecutor

from ..exceptions import InputError
from ..plot._save import draw_off_screen
from ._console import on_ctrl_c

_IDLE_SECONDS = 60  # after which a worker ends, even if the command was killed

Outcome = TypeVar("Outcome")
# Starts a task, and returns what waits for its outcome and gives its warnings.
Worker = Callable[[Callable[[], Outcome]], Callable[[], Outcome]]


@contextmanager
def start_worker(module: str) -> Iterator[Worker]:
    """A process that imports this module at once, and is stopped on leaving."""
    pool = ProcessPoolExecutor(1, timeout=_IDLE_SECONDS)
    warnings.filterwarnings("ignore", module="joblib.externals.loky")  # of its restarts

    def start(task: Callable[[], Outcome]) -> Callable[[], Outcome]:
        with on_ctrl_c(signal.SIG_IGN):  # which it inherits, so it prints no traceback
            future = pool.submit(_quietly, task)

        def wait() -> Outcome:
            outcome, warned = future.result()
            for warning in warned:
                warnings.warn(warning, stacklevel=1)
            return outcome

        return wait

    try:
        start(partial(_load, module))
        yield start
    except BrokenExecutor as error:
        raise InputError(
            "One of the study's processes was stopped, as happens when memory runs "
            "out. --n-jobs 1 takes the least memory."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _load(module: str) -> None:
    import_module(module)


def _quietly(task: Callable[[], Outcome]) -> tuple[Outcome, list[Warning | str]]:
    """The terminal belongs to the first process."""
    draw_off_screen()
    hushed = io.StringIO()
    held = warnings.catch_warnings(record=True, action="always", category=UserWarning)
    with redirect_stdout(hushed), redirect_stderr(hushed), held as seen:
        return task(), [warning.message for warning in seen]
