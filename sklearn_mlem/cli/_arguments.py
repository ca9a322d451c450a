"""The options of each command. Nothing that is slow to import belongs here."""

import csv
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from os.path import expanduser
from pathlib import Path
from typing import NoReturn

from .. import __version__
from ._console import PROGRAM

DEFAULT_MODEL = "google-bert/bert-base-uncased"
DATASETS = (
    "short_sentences",
    "relative_clauses",
    "long_range_agreement",
    "mixed_sentences",
)
# The library's own, which would take seconds to import. A test keeps them equal.
TARGETS = ("squared", "linear", "rank", "minmax")
MISSING_VALUES = ("NA", "N/A", "n/a", "#N/A", "NaN")
# The options that every estimator around a model takes under the same name.
RUNTIME = ("device", "dtype", "batch_size", "trust_remote_code")
_FOR_MODELS = (*RUNTIME, "pooling", "truncate", "untrained")
# Options that would be ignored beside the first.
_EXCLUDES = {
    "responses": (*_FOR_MODELS, "model", "distances"),
    "distances": (*_FOR_MODELS, "model", "metric", "standardize", "axis"),
    "paper": ("target",),
}

Add = Callable[..., object]  # adds an option to a group


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{PROGRAM}: error: {message}. See {self.prog} --help.\n")


def parse(argv: Sequence[str] | None) -> Namespace:
    """Read the arguments, and refuse those that contradict each other."""
    parser = _Parser(
        prog=PROGRAM,
        description="Metric-Learning Encoding Models: how much each feature of the "
        "stimuli matters to the distances between neural responses.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_options in (
        ("profile", "measure each feature's importance at each layer", _profile),
        ("study", "run all of the paper's analyses, and write a report", _study),
        ("pairs", "test which sentence of minimal pairs a model prefers", _pairs),
    ):
        description = f"{summary[0].upper()}{summary[1:]}."
        usage = "%(prog)s [FILE] [options]"
        command = commands.add_parser(
            name, help=summary, description=description, usage=usage, allow_abbrev=False
        )
        add_options(command)

    args = parser.parse_args(argv)
    command = commands.choices[args.command]
    given = {k for k, value in vars(args).items() if value != command.get_default(k)}
    for first, others in _EXCLUDES.items():
        for other in sorted(given.intersection(others)) if first in given else ():
            option = other.replace("_", "-")
            command.error(f"--{option} does not apply with --{first}")
    if "axis" in given and "responses" not in given:
        command.error("--axis needs --responses")
    if {"file", "dataset"} <= given:
        command.error("give a file or --dataset, not both")
    if not given & {"model", "responses", "distances"}:
        args.model = [DEFAULT_MODEL]
    if args.model and len(set(args.model)) < len(args.model):
        command.error("--model has the same model twice")
    for name in ("features", "ignore", "categorical", "layers", "by"):
        if name in given:
            setattr(args, name, [n for item in getattr(args, name) for n in item])
    return args


def _names(text: str) -> list[str]:
    """Split at commas. As in CSV, double quotes protect those inside a name."""
    cells = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    if not (names := [cell.strip() for cell in cells if cell.strip()]):
        raise ArgumentTypeError(f"expected a name, got {text!r}")
    return names


def _feature_group(text: str) -> tuple[str, list[str]]:
    name, _, columns = text.partition("=")
    if not name.strip() or not columns:
        raise ArgumentTypeError(f"expected NAME=COLUMN,COLUMN, got {text!r}")
    return name.strip(), _names(columns)


def _integer(minimum: int, maximum: int = 2**31 - 1) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not minimum <= (number := int(text)) <= maximum:
            raise ArgumentTypeError(f"must be from {minimum} to {maximum}, got {text}")
        return number

    return integer


def _jobs(text: str) -> int:
    if text != "-1" and not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f"must be a positive integer or -1, got {text!r}")
    return int(text)


def _batch_size(text: str) -> int | str:
    if text != "auto" and not (text.isdecimal() and int(text)):
        raise ArgumentTypeError(f"must be a positive integer or auto, got {text!r}")
    return text if text == "auto" else int(text)


def _path(text: str) -> Path:
    if not text:  # an unset shell variable, which Path would take for "."
        raise ArgumentTypeError("the path is empty")
    return Path(expanduser(text))


_LIST: dict[str, object] = {"type": _names, "nargs": "+", "action": "extend"}
_COLUMNS: dict[str, object] = _LIST | {"metavar": "COLUMN"}
_ARRAYS: dict[str, object] = {"type": _path, "metavar": "FILE"}
_FLAG: dict[str, object] = {"action": "store_true"}


def _group(parser: ArgumentParser, title: str, description: str | None = None) -> Add:
    return parser.add_argument_group(title, description).add_argument


def _profile(parser: ArgumentParser) -> None:
    _stimuli(parser)
    add = _responses(parser, "repeat it to compare models")
    add("--untrained", **_FLAG, help="use random weights, as a control")
    add = _analysis(parser)
    add(
        "--feature-group",
        type=_feature_group,
        action="append",
        metavar="NAME=COLUMN,COLUMN",
        help="measure these features as one; repeatable",
    )
    add = _output(parser)
    add("--top", type=_integer(1), default=4, help="features to draw (default: 4)")
    add("--linear", **_FLAG, help="draw on a linear axis, not a logarithmic one")


def _study(parser: ArgumentParser) -> None:
    _stimuli(parser)
    _responses(parser, "the first is studied, and any others are further checkpoints")
    add = _analysis(parser)
    add(
        "--paper",
        **_FLAG,
        help="use the paper's nested choice of alpha, minmax target and unit ranking",
    )
    _output(parser)


def _pairs(parser: ArgumentParser) -> None:
    _file(
        parser,
        "a BLiMP file or folder, or a table with sentence_good and sentence_bad "
        "(default: the built-in agreement pairs)",
    )
    add = _group(parser, "pairs")
    _file_options(add)
    add(
        "--by",
        **_COLUMNS,
        help="the columns that name a condition (default: BLiMP's paradigm and "
        "phenomenon, or the columns paradigm, condition and phenomenon)",
    )
    add(
        "--ties",
        choices=("wrong", "half"),
        default="wrong",
        help="the credit for equal probabilities (default: wrong)",
    )
    add = _model(parser, "repeat it to compare models")
    add(
        "--method",
        choices=("auto", "causal", "pll", "pll_l2r", "masked"),
        default="auto",
        help="how to score (default: causal for a decoder, pll_l2r for an encoder); "
        "masked compares the forms of the one word that differs",
    )
    _output(parser)


def _file(parser: ArgumentParser, text: str) -> None:
    parser.add_argument("file", nargs="?", type=_path, metavar="FILE", help=text)


def _file_options(add: Add) -> None:
    add("--encoding", default="utf-8", help="the file's encoding (default: utf-8)")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")


def _stimuli(parser: ArgumentParser) -> None:
    _file(
        parser,
        "a CSV, TSV, xlsx, JSON Lines or Parquet table, with a column of "
        "sentences and a column per feature (default: the built-in short sentences)",
    )
    lists = "Separate several columns with spaces or commas."
    add = _group(parser, "stimuli", lists)
    add(
        "--dataset",
        type=lambda name: name.replace("-", "_"),
        choices=DATASETS,
        metavar="NAME",
        help=f"a built-in set: {', '.join(DATASETS)}",
    )
    add("--text-column", metavar="COLUMN", help="the texts (default: sentence)")
    add("--features", **_COLUMNS, help="the features (default: all other columns)")
    add("--ignore", **_COLUMNS, help="columns to leave out")
    add("--categorical", **_COLUMNS, help="columns whose numbers are labels, or: all")
    add("--groups", metavar="COLUMN", help="keep its equal values in one fold")
    add("--add-length", **_FLAG, help="add the number of words as a feature")
    add(
        "--missing-values",
        nargs="*",
        default=list(MISSING_VALUES),
        metavar="TEXT",
        help="what marks a missing value, besides an empty cell "
        f"(default: {' '.join(MISSING_VALUES)})",
    )
    _file_options(add)


def _model(parser: ArgumentParser, repeated: str) -> Add:
    add = _group(parser, "model")
    add(
        "--model",
        action="append",
        help=f"a Hugging Face name, NAME@REVISION or a folder; {repeated} "
        f"(default: {DEFAULT_MODEL})",
    )
    add("--device", default="auto", help="cpu, cuda or mps (default: the best here)")
    add(
        "--dtype",
        choices=("float32", "bfloat16", "float16"),
        default="float32",
        help="the model's precision (default: float32)",
    )
    add(
        "--batch-size",
        type=_batch_size,
        default="auto",
        metavar="N",
        help="the most texts to run at once (default: auto)",
    )
    add("--trust-remote-code", **_FLAG, help="run code that comes with the model")
    return add


def _responses(parser: ArgumentParser, repeated: str) -> Add:
    add_to_model = add = _model(parser, repeated)
    add(
        "--pooling",
        choices=("auto", "cls", "first", "mean", "last"),
        default="auto",
        help="the tokens that stand for a text (default: cls for an encoder, last "
        "for a decoder, mean for an encoder-decoder)",
    )
    add("--truncate", **_FLAG, help="cut texts that are too long for the model")
    add("--no-cache", **_FLAG, help="neither read nor store activations")
    add = _group(parser, "recordings, in place of a model")
    add(
        "--responses",
        **_ARRAYS,
        help="a .npy or .npz file of responses, in the order of the stimuli",
    )
    add(
        "--axis",
        type=int,
        choices=(0, 1, 2),
        default=1,
        help="the axis of the layers or time points in --responses (default: 1)",
    )
    add(
        "--distances",
        **_ARRAYS,
        help="a .npy or .npz file of square or condensed distance matrices",
    )
    return add_to_model


def _analysis(parser: ArgumentParser) -> Add:
    add = _group(parser, "analysis")
    add(
        "--layers",
        **_LIST,
        metavar="LAYER",
        help="numbers, ranges such as 4-8, or the names of a file's arrays "
        "(default: all, but for a model's embeddings at 0)",
    )
    add(
        "--metric",
        default="euclidean",
        help="the distance between responses: euclidean (the default), cosine, "
        "correlation, or another of scikit-learn's",
    )
    add(
        "--target",
        choices=TARGETS,
        help="what is regressed (default: the squared distance); linear is for "
        "distances that are already squared",
    )
    add("--standardize", **_FLAG, help="scale each unit, within the training folds")
    add("--marginal", **_FLAG, help="measure marginal, not conditional, importance")
    add("--cv", type=_integer(2), metavar="N", help="shuffled folds (default: 5)")
    add(
        "--random-state",
        type=_integer(0),
        default=0,
        metavar="N",
        help="the seed of the folds and of any random weights (default: 0)",
    )
    add("--n-jobs", type=_jobs, metavar="N", help="layers at a time; -1 is all cores")
    return add


def _output(parser: ArgumentParser) -> Add:
    add = _group(parser, "output")
    add(
        "--out",
        type=_path,
        default=Path("mlem-results"),
        metavar="DIR",
        help="the folder of the results (default: mlem-results)",
    )
    add("--traceback", **_FLAG, help="show where an error arose")
    return add
