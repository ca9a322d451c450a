"""Run a command, and turn its expected failures into one line."""

import gc
import io
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from ..exceptions import InputError
from ._arguments import parse
from ._console import complain, explain, plain_warnings
from ._interrupts import interruptible


def main(argv: Sequence[str] | None = None) -> int:
    """Run the ``sklearn-mlem`` command. Read more in :ref:`commands`.

    Parameters
    ----------
    argv : list of str, default=None
        The arguments, without the program's name. None is those of this process.

    Returns
    -------
    status : int
        0 on success, 1 on failure and 130 after Ctrl-C. Arguments that cannot be
        parsed raise ``SystemExit(2)``.

    Examples
    --------
    >>> from sklearn_mlem.cli import main
    >>> main(["profile", "stimuli.csv", "--layers", "4-6"])  # doctest: +SKIP
    0
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    # By default, the collector spends seconds going over the objects of torch's and
    # scikit-learn's modules, again and again.
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        return _run(parse(argv))
    except KeyboardInterrupt:
        complain("interrupted")
        return 130
    finally:
        gc.set_threshold(*thresholds)


def _run(args: Namespace) -> int:
    try:
        with interruptible(), plain_warnings(args) as warned:
            # Imported only now, so that --help waits for no numerical library.
            import_module(f"._{args.command}", __package__).run(args, warned)
    except (ImportError, InputError, MemoryError, OSError) as error:
        if args.traceback:
            raise
        complain(f"error: {_explain(error, args)}")
        return 1
    return 0


def _explain(error: Exception, args: Namespace) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: " * bool(error.filename) + f"{error.strerror}."
    message = explain(error, args)
    if isinstance(error, MemoryError):
        remedies = ["a smaller --batch-size"] * bool(getattr(args, "model", None))
        remedies += ["fewer --layers"] * ("layers" in args) + ["fewer stimuli"]
        cause = f" ({message.rstrip('.')})" if message else ""
        return f"Out of memory{cause}. Try {' or '.join(remedies)}."
    return message
