"""The ``sklearn-mlem`` command: read the arguments, run, and fail in one line.

A command NAME has its options in ``_options.NAME`` and its work in ``_NAME.run``. That
module is imported last, so that ``--help`` waits for no numerical library.
"""

import atexit
import gc
import io
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from importlib import import_module

from .. import __version__
from ..exceptions import InputError
from . import _options as options
from ._console import PROGRAM, complain, explain, flag, interruptible, plain_warnings
from ._options import RUNTIME, Parser, reads_treebank

__all__ = ["main"]

_COMMANDS = {
    "profile": "measure each feature's importance at each layer",
    "study": "run all of the paper's analyses, and write a report",
    "compare": "test where two models differ, or a model and recordings",
    "searchlight": "map each feature through the volume or the surface of a brain",
    "pairs": "test which sentence of minimal pairs a model prefers",
    "intervene": "test where a model uses a feature, by editing it in minimal pairs",
}
_USAGES = {"searchlight": "FILE --responses FILE (--mask | --mesh) FILE --radius MM"}
_FOR_TEXTS = ("site", "prepend_bos")
_FOR_MODELS = (*RUNTIME, *_FOR_TEXTS, "pooling", "truncate", "untrained", "background")
_FOR_ARRAYS = ("variables", "header", "row_labels")
_FOR_TABLES = (
    *("text_column", "word_column", "span_columns", "image_column", "audio_column"),
    *("categorical", "groups", "items", "add_length", "missing_values", "sheet"),
)
# Options that would be ignored beside the first.
_EXCLUDES = {
    "responses": (*_FOR_MODELS, "model", "distances"),
    "distances": (*_FOR_MODELS, "model", "metric", "standardize", "axis"),
    "mask": (*_FOR_ARRAYS, "axis", "times", "atlas"),
    "atlas": (*_FOR_ARRAYS, "axis", "times"),
    "image_column": (*_FOR_TEXTS, "truncate", "audio_column"),
    "audio_column": _FOR_TEXTS,
    "paper": ("target",),
}
# Options that mean nothing without one of some others.
_NEEDS = {
    **dict.fromkeys(("axis", "mask", "atlas"), ("responses",)),
    "region_names": ("atlas",),
    "squared": ("distances",),
    "background": ("image_column",),
    **dict.fromkeys(
        (*_FOR_ARRAYS, "times", "recording_layers"), ("responses", "distances")
    ),
    **dict.fromkeys(
        ("good", "bad", "first", "image_column", "audio_column"), ("file",)
    ),
}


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
    args = _parse(argv)
    if argv is None:  # Python would take a second to sweep torch's objects as it ends
        atexit.register(gc.freeze)
    try:
        with interruptible(), plain_warnings(args) as warned:
            import_module(f"._{args.command}", __name__).run(args, warned)
    except KeyboardInterrupt:
        complain("interrupted")
        return 130
    except (ImportError, InputError, MemoryError, OSError) as error:
        if args.traceback:
            raise
        complain(f"error: {explain(error, args)}")
        return 1
    return 0


def _parse(argv: Sequence[str] | None) -> Namespace:
    """Read the arguments, and refuse those that contradict each other."""
    parser = Parser(
        prog=PROGRAM,
        description="Metric-Learning Encoding Models: how much each feature of the "
        "stimuli matters to the distances between neural responses.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        usage = f"%(prog)s {_USAGES.get(name, '[FILE]')} [options]"
        command = commands.add_parser(
            name, help=summary, description=description, usage=usage, allow_abbrev=False
        )
        command.set_defaults(tables=[])
        getattr(options, name)(command)

    args = parser.parse_args(argv)
    command = commands.choices[args.command]
    typed = [word.partition("=")[0] for word in (sys.argv if argv is None else argv)]
    for action in command.single:
        if sum(map(typed.count, action.option_strings)) > 1:
            command.error(
                f"{' or '.join(action.option_strings)} can be given only once"
            )
    given = {k for k, value in vars(args).items() if value != command.get_default(k)}
    for name in given.intersection(command.lists):  # each word may have held commas
        setattr(args, name, [n for item in getattr(args, name) for n in item])
    for problem in _contradictions(args, given):
        command.error(problem)
    _fill_in(args, given)
    return args


def _contradictions(args: Namespace, given: set[str]) -> Iterator[str]:
    exclusive, files = given, options.recordings(args)
    if args.command == "compare":
        if (n_sides := len(files) + len(args.model or ())) != 2:
            yield f"give two of --model, --responses and --distances; got {n_sides}"
        # An option may be meant for the other side.
        exclusive = given - {"responses", "distances", "mask", "atlas"}
        if not args.model:
            for name in sorted(given.intersection([*_FOR_MODELS, "recording_layers"])):
                yield f"{flag(name)} needs --model"
        if args.distances:
            for name in sorted(given.intersection(["metric", "standardize"])):
                yield f"{flag(name)} does not apply with --distances"
    elif files[1:] and given.isdisjoint(["model"]):
        if args.command == "study":
            yield "a study is of one recording; give several subjects to profile"
        for name in sorted(given.intersection(["test", "n_flips", "confidence"])):
            yield f"{flag(name)} does not apply to several subjects"
    if len(set(files)) < len(files):
        yield "the recordings have the same file twice"
    counts = {
        "table": 1 + len(args.tables),
        "atlas": len(vars(args).get("atlas") or ()),
    }
    for what, n in counts.items():
        if 1 < n != len(files):
            yield (
                f"give one {what} for all subjects, or one for each of the "
                f"{len(files)}; got {n}"
            )
    if args.command == "searchlight" and given.isdisjoint(["mask", "mesh"]):
        yield "give --mask for a volume, or --mesh for a surface"
    for first in filter(exclusive.__contains__, _EXCLUDES):
        for other in sorted(given.intersection(_EXCLUDES[first])):
            yield f"{flag(other)} does not apply with {flag(first)}"
    for name in filter(given.__contains__, _NEEDS):
        if given.isdisjoint(needed := _NEEDS[name]):
            yield f"{flag(name)} needs {' or '.join(map(flag, needed))}"
    if reads_treebank(args):
        for name in sorted(given.intersection(_FOR_TABLES)):
            yield f"{flag(name)} does not apply to a treebank"
    elif "no_punctuation" in given:
        yield "--no-punctuation needs a .conllu file"
    if args.command == "intervene":
        if args.file and not {"feature", "word_column"} <= given:
            yield "a file needs --feature and --word-column"
        if "model" in given and args.model[1:]:
            yield "give one --model"
    elif "word_column" in given and args.word_column[1:]:
        if args.command != "profile":
            yield f"{args.command} takes one --word-column; give several to profile"
        if args.site == "heads" or given & {"span_columns", "adjacency"} or files:
            others = "--site heads, --span-columns, --adjacency or recordings"
            yield f"several columns in --word-column do not go with {others}"
    if {"file", "dataset"} <= given:
        yield "give a file or --dataset, not both"
    if "model" in given and len(set(args.model)) < len(args.model):
        yield "--model has the same model twice"
    features = [feature for feature, _ in args.items] if "items" in given else []
    if len(set(features)) < len(features) or (None in features and features[1:]):
        yield "--items gives a feature two columns"


def _fill_in(args: Namespace, given: set[str]) -> None:
    """Settle the defaults that depend on the stimuli, or that a repeat would extend."""
    if given.isdisjoint(["model", "responses", "distances"]):
        args.model = [options.DEFAULT_MODEL]
        if args.command == "intervene":
            args.model = [options.DECODER]
        elif "image_column" in given:
            args.model = [options.IMAGE_MODEL]
        elif "audio_column" in given:
            args.model = [options.AUDIO_MODEL]
    if "missing_values" in args and "missing_values" not in given:
        args.missing_values = list(options.MISSING_VALUES)
