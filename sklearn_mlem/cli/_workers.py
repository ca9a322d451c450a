"""Other processes for a study, much of whose work threads could not share."""

import io
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from typing import TypeVar

from joblib.externals.loky import ProcessPoolExecutor
from tqdm import tqdm

from ..plot._save import current_style, draw_off_screen
from ._console import on_ctrl_c

Outcome = TypeVar("Outcome")
# Starts a task, and returns what waits for its outcome and gives its warnings.
Worker = Callable[[Callable[[], Outcome]], Callable[[], Outcome]]


@contextmanager
def start_worker(module: str) -> Iterator[Worker]:
    """A process that imports this module at once, and is stopped on leaving."""
    settings = os.getpid(), module, current_style()
    pool = ProcessPoolExecutor(1, initializer=_prepare, initargs=settings)
    warnings.filterwarnings("ignore", module="joblib.externals.loky")

    def start(task: Callable[[], Outcome]) -> Callable[[], Outcome]:
        try:
            future: Future = pool.submit(_quietly, task)
        except BrokenExecutor:
            return task

        def wait() -> Outcome:
            if isinstance(future.exception(), BrokenExecutor):
                print("Another process was stopped, so this one does its work")
                return task()
            outcome, warned = future.result()
            for warning in warned:
                warnings.warn(warning, stacklevel=1)
            return outcome

        return wait

    try:
        with on_ctrl_c(signal.SIG_IGN):  # which it inherits, so it prints no traceback
            pool.submit(int)  # any task makes the process
        yield start
    finally:
        pool.shutdown(kill_workers=True)


def _prepare(parent: int, module: str, style: dict) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.name == "posix":  # elsewhere, the parent may be a launcher
        threading.Thread(target=end_with_parent, daemon=True).start()
    tqdm.set_lock(threading.RLock())  # its own lock would outlive a killed process
    import_module(module)
    draw_off_screen(style)


def _quietly(task: Callable[[], Outcome]) -> tuple[Outcome, list[Warning | str]]:
    """The terminal belongs to the first process."""
    hushed = io.StringIO()
    held = warnings.catch_warnings(record=True, action="always", category=UserWarning)
    with redirect_stdout(hushed), redirect_stderr(hushed), held as seen:
        return task(), [warning.message for warning in seen]
