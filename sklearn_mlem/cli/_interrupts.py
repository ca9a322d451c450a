"""What Ctrl-C does while a command runs."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

Handler = Callable[[int, FrameType | None], None]


@contextmanager
def _handled_by(handler: Handler) -> Iterator[None]:
    # No other thread is interrupted, and nor is a job in the background of a script.
    main = threading.current_thread() is threading.main_thread()
    if not main or not callable(earlier := signal.getsignal(signal.SIGINT)):
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)


@contextmanager
def interruptible() -> Iterator[None]:
    """Make Ctrl-C a KeyboardInterrupt, whatever a library turns it into.

    One that is stopped in the middle of its import raises an ImportError or worse.
    """
    pressed = False

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    try:
        with _handled_by(stop):
            yield
    except Exception as error:
        if pressed:
            raise KeyboardInterrupt from error
        raise


def uninterrupted() -> AbstractContextManager[None]:
    """Ignore Ctrl-C."""
    return _handled_by(lambda number, frame: None)
