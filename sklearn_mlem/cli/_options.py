"""The options of each command. Nothing that is slow to import belongs here."""

import csv
import math
from argparse import (
    Action,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
)
from collections.abc import Callable
from os.path import expanduser
from pathlib import Path
from typing import Any, NoReturn

from ._console import PROGRAM

DEFAULT_MODEL = "google-bert/bert-base-uncased"
DECODER = "openai-community/gpt2"
DATASETS = (
    "short_sentences",
    "relative_clauses",
    "long_range_agreement",
    "mixed_sentences",
)
# The library's own, which would take seconds to import. A test keeps them equal.
IMAGE_MODEL = "facebook/dinov2-small"
AUDIO_MODEL = "facebook/wav2vec2-base-960h"
TARGETS = ("squared", "linear", "rank", "minmax")
TESTS = ("auto", "signflip")
MISSING_VALUES = ("NA", "N/A", "n/a", "#N/A", "NaN")
# The options that every estimator around a model takes under the same name.
RUNTIME = ("device", "dtype", "batch_size", "trust_remote_code")
_MODELS = f"{DEFAULT_MODEL}; {IMAGE_MODEL} for images; {AUDIO_MODEL} for sounds"
_ESSENTIAL = "--features --ignore --groups --out"
_SITES = ("hidden", "attention", "mlp", "neurons")


class Parser(ArgumentParser):
    """A parser whose options are added section by section, and whose errors are short.

    `lists` names the options that take names, between spaces or commas. `single` holds
    those of which argparse would keep only the last value, if they were repeated.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.lists: list[str] = []
        self.single: list[Action] = []

    def lead_with(self, names: str) -> None:
        """Take these options out of their sections, to the top of the help."""
        self._leading, self._top = (
            names.split(),
            self.add_argument_group("main options"),
        )

    def section(self, title: str, description: str | None = None) -> None:
        """Start a section of the help."""
        self._section = self.add_argument_group(title, description)

    def add(self, name: str, text: str, **how: Any) -> None:
        """Add an option. Its help gives its default, unless the text does so."""
        if how.get("default") is not None and "default" not in text:
            text += " (default: %(default)s)"
        section = self._top if name in self._leading else self._section
        action = section.add_argument(name, help=text, **how)
        if how.get("action") not in ("append", "extend", "store_true"):
            self.single.append(action)
        if action.type is _names:
            self.lists.append(action.dest)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{PROGRAM}: error: {message}. See {self.prog} --help.\n")


def reads_treebank(args: Namespace) -> bool:
    """Whether the stimuli are the words of a file in the CoNLL-U format."""
    return "no_punctuation" in args and str(args.file).lower().endswith(".conllu")


def recordings(args: Namespace) -> list[Path]:
    """The files of responses, and then those of distances."""
    return [f for k in ("responses", "distances") for f in vars(args).get(k) or ()]


def _names(text: str) -> list[str]:
    """Split at commas. As in CSV, double quotes protect those inside a name."""
    cells = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    if not (found := [cell.strip() for cell in cells if cell.strip()]):
        raise ArgumentTypeError(f"expected a name, got {text!r}")
    return found


def _feature_group(text: str) -> tuple[str, list[str]]:
    """A group's name, and its columns."""
    name, _, columns = text.partition("=")
    if not name.strip() or not columns:
        raise ArgumentTypeError(f"expected NAME=COLUMN,COLUMN, got {text!r}")
    return name.strip(), _names(columns)


def _items(text: str) -> tuple[str | None, str]:
    """A feature, which is None for all of them, and the column of its items."""
    feature, equals, column = map(str.strip, text.rpartition("="))
    if not column or (equals and not feature):
        raise ArgumentTypeError(f"expected FEATURE=COLUMN or COLUMN, got {text!r}")
    return feature or None, column


def _vectors(text: str) -> tuple[str, Path]:
    """A column, and the file of its vectors."""
    column, _, file = text.partition("=")
    if not column.strip() or not file:
        raise ArgumentTypeError(f"expected COLUMN=FILE, got {text!r}")
    return column.strip(), _path(file)


def _path(text: str) -> Path:
    """A file or a folder."""
    if not text:  # an unset shell variable, which Path would take for "."
        raise ArgumentTypeError("the path is empty")
    return Path(expanduser(text))


def _between(low: float, high: float = math.inf) -> Callable[[str], float]:
    """A number strictly inside a range."""

    def number(text: str) -> float:
        if not low < (value := float(text)) < high:
            limits = f"above {low:g}" + f" and below {high:g}" * (high < math.inf)
            raise ArgumentTypeError(f"must be {limits}, got {text}")
        return value

    return number


def _count(minimum: int, other: int | str | None = None) -> dict[str, Any]:
    """An option that takes a whole number from a minimum up, or one other value."""

    def number(text: str) -> int | str:
        if other is not None and text == str(other):
            return other
        if not (text.isdecimal() and minimum <= int(text) < 2**31):
            limits = f"from {minimum} to {2**31 - 1}" + f", or {other}" * bool(other)
            raise ArgumentTypeError(f"must be a whole number {limits}, got {text!r}")
        return int(text)

    return {"type": number, "metavar": "N"}


# The kinds of option.
_LIST: dict[str, Any] = {"type": _names, "nargs": "+", "action": "extend"}
_COLUMNS = _LIST | {"metavar": "COLUMN"}
_LAYERS = _LIST | {"metavar": "LAYER"}
_FILE: dict[str, Any] = {"type": _path, "metavar": "FILE"}
_FILES = _FILE | {"nargs": "+", "action": "extend"}
_LEVEL: dict[str, Any] = {"type": _between(0, 1), "metavar": "LEVEL"}
_FLAG: dict[str, Any] = {"action": "store_true"}
_EITHER: dict[str, Any] = {"action": BooleanOptionalAction}


def profile(p: Parser) -> None:
    """Add the options of ``profile``."""
    p.lead_with(
        f"{_ESSENTIAL} --items --text-column --model --layers --responses --distances"
    )
    _stimuli(p)
    _more_tables(p)
    _extractor(p, f"repeat it to compare models (default: {_MODELS})", "heads")
    p.add("--untrained", "use random weights, as a control", **_FLAG)
    _recordings(p, "recordings, in place of a model; several files are subjects")
    _analysis(p)
    _paper(p)
    _feature_groups(p)
    _tests(p)
    text = "also test clusters of neighbouring layers or time points"
    p.add("--adjacency", text, choices=("line",))
    p.add("--confidence", "the level of the intervals", **_LEVEL, default=0.95)
    _output(p)
    _top(p)
    p.add("--linear", "draw on a linear axis, not a logarithmic one", **_FLAG)


def study(p: Parser) -> None:
    """Add the options of ``study``."""
    p.lead_with(
        f"{_ESSENTIAL} --items --text-column --model --layers --responses --paper"
    )
    _stimuli(p)
    text = "the first is studied, and any others are further checkpoints"
    _extractor(p, f"{text} (default: {_MODELS})")
    _recordings(p, "recordings, in place of a model")
    _analysis(p)
    _tests(p)
    text = "how many layers get the control by random rotations"
    p.add("--rotated-layers", text, **_count(0), default=2)
    _paper(p, ", and rank units as it does")
    _output(p)


def compare(p: Parser) -> None:
    """Add the options of ``compare``."""
    p.lead_with(
        f"{_ESSENTIAL} --items --text-column --model --layers --responses --distances"
    )
    _stimuli(p)
    _extractor(p, "give two, or one beside recordings")
    _recordings(p, "recordings, for one side or both")
    text = "the layers of the recordings, when --layers chooses a model's"
    p.add("--recording-layers", text, **_LAYERS)
    _analysis(p)
    _paper(p)
    _feature_groups(p)
    p.add("--confidence", "the level of the intervals", **_LEVEL, default=0.95)
    _output(p)
    _top(p)


def searchlight(p: Parser) -> None:
    """Add the options of ``searchlight``."""
    p.lead_with(f"{_ESSENTIAL} --items --responses --mask --mesh --radius --n-jobs")
    text = "a table with a row for each volume and a column per feature"
    p.add_argument("file", help=text, **_FILE)
    _more_tables(p)
    _table(p)
    text = "an image with a volume or surface for each row; several are subjects"
    p.add("--responses", text, **_FILES, required=True)
    p.add("--mask", "an image of the voxels or vertices to analyse", **_FILE)
    p.add("--mesh", "the pial, white or middle surface of one hemisphere", **_FILE)
    text = "the radius of the spheres, in millimetres"
    p.add("--radius", text, type=_between(0), required=True, metavar="MM")
    _analysis(p)
    _feature_groups(p)
    _tests(p)
    text = "also test clusters of voxels that touch in this way; a mesh has edges"
    p.add("--adjacency", text, choices=("faces", "edges", "corners"))
    _output(p)
    _top(p)


def pairs(p: Parser) -> None:
    """Add the options of ``pairs``."""
    p.lead_with("--good --bad --first --by --model --method --out")
    text = (
        "a BLiMP file or folder, a table of pairs, or a text file of sentences "
        "(default: the built-in agreement pairs)"
    )
    p.add_argument("file", help=text, **_FILE, nargs="?")
    _sentences(p)
    text = "read a sentence from each line, with this one of each pair first"
    p.add("--first", text, choices=("good", "bad"))
    _file_options(p)
    text = (
        "the columns that name a condition (default: BLiMP's paradigm and "
        "phenomenon, or the columns paradigm, condition and phenomenon)"
    )
    p.add("--by", text, **_COLUMNS)
    text = "the credit for equal probabilities"
    p.add("--ties", text, choices=("wrong", "half"), default="wrong")
    _model(p, f"repeat it to compare models (default: {DEFAULT_MODEL})")
    text = (
        "how to score (default: causal for a decoder, pll_l2r for an encoder); "
        "masked compares the forms of the one word that differs"
    )
    methods = "auto", "causal", "pll", "pll_l2r", "masked"
    p.add("--method", text, choices=methods, default="auto")
    _start_token(p)
    _output(p)


def intervene(p: Parser) -> None:
    """Add the options of ``intervene``."""
    p.lead_with("--feature --word-column --features --groups --model --layers --out")
    text = "a table of minimal pairs (default: built-in pairs for number agreement)"
    p.add_argument("file", help=text, **_FILE, nargs="?")
    _sentences(p)
    p.add("--feature", "the feature to edit", metavar="COLUMN")
    p.add("--word-column", "the words at which to edit it", **_COLUMNS)
    p.add("--features", "other features, to hold apart from it", **_COLUMNS)
    p.add("--categorical", "columns whose numbers are labels, or: all", **_COLUMNS)
    text = "marks pairs that are not independent, such as those of one item"
    p.add("--groups", text, metavar="COLUMN")
    _file_options(p)
    _model(p, f"a decoder or a masked model (default: {DECODER})")
    text = "numbers, or ranges such as 4-8 (default: all but the embeddings and the "
    text += "last hidden layer, from which an edit reaches no other word)"
    p.add("--layers", text, **_LAYERS)
    text = "where to edit in each block; hidden is the block's output"
    p.add("--site", text, choices=(*_SITES, "heads"), default="hidden")
    _start_token(p)
    p.section("analysis")
    text = "move to the feature's other level, or to its mean"
    p.add("--kind", text, choices=("swap", "erase"), default="swap")
    p.add("--standardize", "give all units the same spread in the importance", **_FLAG)
    text = "the seed of the folds, the controls and the tests"
    p.add("--random-state", text, **_count(0), default=0)
    _output(p)


def _sentences(p: Parser) -> None:
    p.section("pairs")
    for name, kind in ("good", "acceptable"), ("bad", "unacceptable"):
        text = f"the {kind} sentences"
        p.add(f"--{name}", text, default=f"sentence_{name}", metavar="COLUMN")


def _start_token(p: Parser) -> None:
    text = (
        "what a decoder reads before each sentence (default: the tokenizer's own "
        "prefix, or else its separator of documents)"
    )
    p.add("--start-token", text, metavar="TOKEN")


def _file_options(p: Parser) -> None:
    p.add("--encoding", "the file's encoding", default="utf-8")
    p.add("--sheet", "the sheet of a workbook", metavar="NAME")


def _more_tables(p: Parser) -> None:
    text = "the table of each further subject, if their trials differ"
    p.add_argument("tables", help=text, **_FILE, nargs="*")


def _table(p: Parser) -> None:
    p.section("stimuli", "Separate several columns with spaces or commas.")
    p.add("--features", "the features (default: all other columns)", **_COLUMNS)
    p.add("--ignore", "columns to leave out", **_COLUMNS)
    p.add("--categorical", "columns whose numbers are labels, or: all", **_COLUMNS)
    text = "marks stimuli that are not independent, such as those of one run"
    p.add("--groups", text, metavar="COLUMN")
    text = (
        "the column of the words or conditions that carry a feature, so that it is not "
        "credited with them; repeatable, and COLUMN alone serves every feature"
    )
    p.add("--items", text, type=_items, action="append", metavar="FEATURE=COLUMN")
    text = (
        "make a column one feature through vectors: a CSV with a labelled row for each "
        "of its values, or an array with a row for each stimulus; repeatable"
    )
    how = {"type": _vectors, "action": "append", "metavar": "COLUMN=FILE"}
    p.add("--feature-vectors", text, **how)
    marks = " ".join(MISSING_VALUES)
    text = f"what marks a missing value, besides an empty cell (default: {marks})"
    p.add("--missing-values", text, nargs="*", action="extend", metavar="TEXT")
    _file_options(p)


def _stimuli(p: Parser) -> None:
    text = (
        "a CSV, TSV, xlsx, JSON Lines or Parquet table with a row per stimulus and a "
        "column per feature, or a .conllu treebank (default: the built-in short "
        "sentences)"
    )
    p.add_argument("file", help=text, **_FILE, nargs="?")
    _table(p)
    p.add(
        "--dataset",
        f"a built-in set: {', '.join(DATASETS)}",
        type=lambda name: name.replace("-", "_"),
        choices=DATASETS,
        metavar="NAME",
    )
    p.add("--text-column", "the texts (default: sentence)", metavar="COLUMN")
    p.add("--add-length", "add the number of words as a feature", **_FLAG)
    p.section("words, images and sounds")
    text = "the word of each text to analyse; profile takes several"
    p.add("--word-column", text, **_COLUMNS)
    text = "the part to analyse: characters from 0 in a text, seconds in a sound"
    p.add("--span-columns", text, **_LIST, metavar=("START", "END"))
    p.add("--no-punctuation", "leave out a treebank's punctuation marks", **_FLAG)
    for kind in "image", "audio":
        text = f"the path of each {kind} file, from the table's folder"
        p.add(f"--{kind}-column", text, metavar="COLUMN")


def _model(p: Parser, repeated: str) -> None:
    p.section("model")
    text = f"a Hugging Face name, NAME@REVISION or a folder; {repeated}"
    p.add("--model", text, action="append")
    p.add("--device", "cpu, cuda or mps (default: the best here)", default="auto")
    dtypes = "float32", "bfloat16", "float16"
    p.add("--dtype", "the model's precision", choices=dtypes, default="float32")
    text = "the most stimuli to run at once"
    p.add("--batch-size", text, **_count(1, "auto"), default="auto")
    p.add("--trust-remote-code", "run code that comes with the model", **_FLAG)


def _extractor(p: Parser, repeated: str, *more_sites: str) -> None:
    _model(p, repeated)
    text = (
        "numbers, ranges such as 4-8, or the names of a file's arrays (default: all, "
        "but for a model's embeddings at 0)"
    )
    p.add("--layers", text, **_LAYERS)
    text = "where to read in each block of a text model; hidden is the block's output"
    p.add("--site", text, choices=_SITES + more_sites, default="hidden")
    text = (
        "what stands for a stimulus (default: what the checkpoint states, or cls if it "
        "has such a token, last for a decoder, and else mean, as if models differ)"
    )
    poolings = "auto", "cls", "first", "mean", "last", "flatten"
    p.add("--pooling", text, choices=poolings, default="auto")
    text = "give a decoder its start token first (default: if it has one)"
    p.add("--prepend-bos", text, **_EITHER)
    text = "the colour behind transparent pixels"
    p.add("--background", text, default="white", metavar="COLOUR")
    p.add("--truncate", "cut texts or sounds that are too long", **_FLAG)
    p.add("--no-cache", "neither read nor store activations", **_FLAG)


def _recordings(p: Parser, title: str) -> None:
    p.section(title)
    text = (
        "a .npy, .npz, .mat or CSV file, a brain image, or MNE's -epo.fif, in the "
        "order of the stimuli"
    )
    p.add("--responses", text, **_FILES)
    text = "the axis of the layers or time points in --responses"
    p.add("--axis", text, type=int, choices=(0, 1, 2), default=1)
    text = "the layers are times: the first and the step between them, in seconds"
    p.add("--times", text, type=float, nargs=2, metavar=("FIRST", "STEP"))
    p.add("--mask", "a region of a brain image; each mask is a layer", **_FILES)
    text = "an image that numbers the regions, for all subjects or for each"
    p.add("--atlas", text, **_FILES)
    text = "the names of the atlas's regions, from its lowest number up"
    p.add("--region-names", text, **_LIST, metavar="NAME")
    text = "a .npy, .npz, .mat or CSV file of square or condensed distance matrices"
    p.add("--distances", text, **_FILES)
    p.add("--squared", "the distances are squared already, as crossnobis", **_FLAG)
    p.add("--variables", "the arrays of a .npz or .mat", **_LIST, metavar="NAME")
    for name, part in ("header", "row"), ("row-labels", "column"):
        text = f"whether a CSV's first {part} holds labels (default: if it has words)"
        p.add(f"--{name}", text, **_EITHER)


def _analysis(p: Parser) -> None:
    p.section("analysis")
    text = (
        "the distance between responses: euclidean (the default), cosine, "
        "correlation, or another of scikit-learn's"
    )
    p.add("--metric", text, default="euclidean")
    text = (
        "what is regressed (default: the squared distance); linear suits cosine and "
        "correlation, which are squares already"
    )
    p.add("--target", text, choices=TARGETS)
    text = "give all units the same spread (default: in brain images and MNE's files)"
    p.add("--standardize", text, **_EITHER)
    text = (
        "give each stimulus a term of its own, so that no feature is credited with a "
        "difference in spread (default: from 20 stimuli up, but not for crossnobis)"
    )
    p.add("--stimulus-effects", text, **_EITHER)
    p.add("--marginal", "measure marginal, not conditional, importance", **_FLAG)
    text = "shuffled folds (default: 5, repeated in a small design), or pooled"
    p.add("--cv", text, **_count(2, "pooled"))
    text = "the seed of the folds, the tests and any random weights"
    p.add("--random-state", text, **_count(0), default=0)
    p.add(
        "--n-jobs",
        "jobs at a time; -1 is all cores (default: 1, and up to 4 for study)",
        **_count(1, -1),
    )


def _paper(p: Parser, more: str = "") -> None:
    text = "take the paper's model: no stimulus effects, minmax target, nested penalty"
    p.add("--paper", text + more, **_FLAG)


def _top(p: Parser) -> None:
    text = "features to draw (default: 4, and those that other options name)"
    p.add("--top", text, **_count(1))


def _feature_groups(p: Parser) -> None:
    text, form = "measure these features as one; repeatable", "NAME=COLUMN,COLUMN"
    p.add("--feature-group", text, type=_feature_group, action="append", metavar=form)


def _tests(p: Parser) -> None:
    text = "the test of significance (default: sign flips wherever they apply)"
    p.add("--test", text, choices=TESTS, default="auto")
    p.add("--n-flips", "the number of random sign flips", **_count(19), default=999)


def _output(p: Parser) -> None:
    p.section("output")
    text = "the folder of the results"
    p.add("--out", text, type=_path, default=Path("mlem-results"), metavar="DIR")
    p.add("--traceback", "show where an error arose", **_FLAG)
