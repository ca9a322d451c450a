"""The options of each command. Nothing that is slow to import belongs here."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable
from pathlib import Path

from . import _values as values

DEFAULT_MODEL = "google-bert/bert-base-uncased"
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
TESTS = ("auto", "signflip", "jackknife")
MISSING_VALUES = ("NA", "N/A", "n/a", "#N/A", "NaN")
_MODELS = f"{DEFAULT_MODEL}; {IMAGE_MODEL} for images; {AUDIO_MODEL} for sounds"
_SITES = ("hidden", "attention", "mlp", "neurons")

Add = Callable[..., object]  # adds an option to a group

_LIST: dict[str, object] = {"type": values.names, "nargs": "+", "action": "extend"}
_COLUMNS: dict[str, object] = _LIST | {"metavar": "COLUMN"}
_FILE: dict[str, object] = {"type": values.path, "metavar": "FILE"}
_FLAG: dict[str, object] = {"action": "store_true"}
_EITHER: dict[str, object] = {"action": BooleanOptionalAction}


def profile(parser: ArgumentParser) -> None:
    """Add the options of ``profile``."""
    _stimuli(parser)
    add = _extractor(parser, "repeat it to compare models", (*_SITES, "heads"))
    add("--untrained", **_FLAG, help="use random weights, as a control")
    _recordings(parser, "recordings, in place of a model")
    add = _analysis(parser)
    _feature_groups(add)
    _tests(add)
    add(
        "--adjacency",
        choices=("line",),
        help="also test clusters of neighbouring layers or time points",
    )
    _confidence(add, None, "add confidence intervals at this level, such as 0.95")
    add = _output(parser)
    _top(add)
    add("--linear", **_FLAG, help="draw on a linear axis, not a logarithmic one")


def study(parser: ArgumentParser) -> None:
    """Add the options of ``study``."""
    _stimuli(parser)
    _extractor(parser, "the first is studied, and any others are further checkpoints")
    _recordings(parser, "recordings, in place of a model")
    add = _analysis(parser)
    _tests(add)
    add(
        "--rotated-layers",
        type=values.integer(0),
        default=2,
        metavar="N",
        help="how many layers get the control by random rotations (default: 2)",
    )
    add(
        "--paper",
        **_FLAG,
        help="use the paper's nested choice of alpha, minmax target and unit ranking",
    )
    _output(parser)


def compare(parser: ArgumentParser) -> None:
    """Add the options of ``compare``."""
    _stimuli(parser)
    _extractor(parser, "give two, or one beside recordings", default="")
    add = _recordings(parser, "recordings, for one side or both", action="append")
    add(
        "--recording-layers",
        **_LIST,
        metavar="LAYER",
        help="the layers of the recordings, when --layers chooses a model's",
    )
    add = _analysis(parser)
    _feature_groups(add)
    _confidence(add, 0.95, "the level of the intervals (default: 0.95)")
    _top(_output(parser))


def searchlight(parser: ArgumentParser) -> None:
    """Add the options of ``searchlight``."""
    text = "a table with a row for each volume and a column per feature"
    parser.add_argument("file", type=values.path, metavar="FILE", help=text)
    _table(parser)
    add = _group(parser, "images, all required")
    text = "a 4D NIfTI image, with its volumes in the order of the table"
    add("--responses", **_FILE, required=True, help=text)
    add("--mask", **_FILE, required=True, help="a 3D image of the voxels to analyse")
    add(
        "--radius",
        type=values.between(0),
        required=True,
        metavar="MM",
        help="the radius of the spheres, in millimetres",
    )
    add = _analysis(parser)
    _feature_groups(add)
    _tests(add)
    add(
        "--adjacency",
        choices=("faces", "edges", "corners"),
        help="also test clusters of voxels that touch in this way",
    )
    _output(parser)


def pairs(parser: ArgumentParser) -> None:
    """Add the options of ``pairs``."""
    _file(
        parser,
        "a BLiMP file or folder, a table of pairs, or a text file of sentences "
        "(default: the built-in agreement pairs)",
    )
    add = _group(parser, "pairs")
    for name, kind in ("good", "acceptable"), ("bad", "unacceptable"):
        add(
            f"--{name}",
            default=f"sentence_{name}",
            metavar="COLUMN",
            help=f"the {kind} sentences (default: sentence_{name})",
        )
    add(
        "--first",
        choices=("good", "bad"),
        help="read a sentence from each line, with this one of each pair first",
    )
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
    add(
        "--start-token",
        metavar="TOKEN",
        help="what a decoder reads before each sentence (default: the tokenizer's "
        "own prefix, or else its separator of documents)",
    )
    _output(parser)


def _group(parser: ArgumentParser, title: str, description: str | None = None) -> Add:
    return parser.add_argument_group(title, description).add_argument


def _file(parser: ArgumentParser, text: str) -> None:
    parser.add_argument("file", nargs="?", type=values.path, metavar="FILE", help=text)


def _file_options(add: Add) -> None:
    add("--encoding", default="utf-8", help="the file's encoding (default: utf-8)")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")


def _table(parser: ArgumentParser) -> Add:
    add = _group(parser, "stimuli", "Separate several columns with spaces or commas.")
    add("--features", **_COLUMNS, help="the features (default: all other columns)")
    add("--ignore", **_COLUMNS, help="columns to leave out")
    add("--categorical", **_COLUMNS, help="columns whose numbers are labels, or: all")
    add(
        "--groups",
        metavar="COLUMN",
        help="marks stimuli that are not independent, such as those of one run",
    )
    add(
        "--missing-values",
        nargs="*",
        default=list(MISSING_VALUES),
        metavar="TEXT",
        help="what marks a missing value, besides an empty cell "
        f"(default: {' '.join(MISSING_VALUES)})",
    )
    _file_options(add)
    return add


def _stimuli(parser: ArgumentParser) -> None:
    _file(
        parser,
        "a CSV, TSV, xlsx, JSON Lines or Parquet table with a row per stimulus and a "
        "column per feature, or a .conllu treebank (default: the built-in short "
        "sentences)",
    )
    add = _table(parser)
    add(
        "--dataset",
        type=lambda name: name.replace("-", "_"),
        choices=DATASETS,
        metavar="NAME",
        help=f"a built-in set: {', '.join(DATASETS)}",
    )
    add("--text-column", metavar="COLUMN", help="the texts (default: sentence)")
    add("--add-length", **_FLAG, help="add the number of words as a feature")
    add = _group(parser, "words, images and sounds")
    add("--word-column", metavar="COLUMN", help="the word of each text to analyse")
    add(
        "--span-columns",
        type=values.names,
        nargs="+",
        metavar=("START", "END"),
        help="the part to analyse: characters from 0 in a text, seconds in a sound",
    )
    add("--no-punctuation", **_FLAG, help="leave out a treebank's punctuation marks")
    for kind in "image", "audio":
        text = f"the path of each {kind} file, from the table's folder"
        add(f"--{kind}-column", metavar="COLUMN", help=text)


def _model(parser: ArgumentParser, repeated: str, default: str = DEFAULT_MODEL) -> Add:
    add = _group(parser, "model")
    add(
        "--model",
        action="append",
        help=f"a Hugging Face name, NAME@REVISION or a folder; {repeated}"
        + f" (default: {default})" * bool(default),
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
        type=values.batch_size,
        default="auto",
        metavar="N",
        help="the most stimuli to run at once (default: auto)",
    )
    add("--trust-remote-code", **_FLAG, help="run code that comes with the model")
    return add


def _extractor(
    parser: ArgumentParser,
    repeated: str,
    sites: tuple[str, ...] = _SITES,
    default: str = _MODELS,
) -> Add:
    add = _model(parser, repeated, default)
    add(
        "--layers",
        **_LIST,
        metavar="LAYER",
        help="numbers, ranges such as 4-8, or the names of a file's arrays "
        "(default: all, but for a model's embeddings at 0)",
    )
    add(
        "--site",
        choices=sites,
        default="hidden",
        help="where to read in each block of a text model (default: hidden, which "
        "is the block's output)",
    )
    add(
        "--pooling",
        choices=("auto", "cls", "first", "mean", "last", "flatten"),
        default="auto",
        help="what stands for a stimulus (default: cls if the model has such a "
        "token, last for a decoder, and mean for words and all else)",
    )
    add(
        "--prepend-bos",
        **_EITHER,
        help="give a decoder its start token first (default: only for a treebank)",
    )
    add(
        "--background",
        default="white",
        metavar="COLOUR",
        help="the colour behind transparent pixels (default: white)",
    )
    add("--truncate", **_FLAG, help="cut texts or sounds that are too long")
    add("--no-cache", **_FLAG, help="neither read nor store activations")
    return add


def _recordings(parser: ArgumentParser, title: str, **repeatable: str) -> Add:
    add = _group(parser, title)
    add(
        "--responses",
        **_FILE,
        **repeatable,
        help="a .npy, .npz, .mat, CSV or 4D NIfTI file of responses, in the order of "
        "the stimuli",
    )
    add(
        "--axis",
        type=int,
        choices=(0, 1, 2),
        default=1,
        help="the axis of the layers or time points in --responses (default: 1)",
    )
    add(
        "--mask",
        **_FILE,
        action="append",
        help="the voxels to read from NIfTI responses; repeat it for several regions",
    )
    add(
        "--distances",
        **_FILE,
        **repeatable,
        help="a .npy, .npz, .mat or CSV file of square or condensed distance matrices",
    )
    add("--squared", **_FLAG, help="the distances are squared already, as crossnobis")
    add("--variables", **_LIST, metavar="NAME", help="the arrays of a .npz or .mat")
    for name, part in ("header", "row"), ("row-labels", "column"):
        text = f"whether a CSV's first {part} holds labels (default: if it has words)"
        add(f"--{name}", **_EITHER, help=text)
    return add


def _analysis(parser: ArgumentParser) -> Add:
    add = _group(parser, "analysis")
    add(
        "--metric",
        default="euclidean",
        help="the distance between responses: euclidean (the default), cosine, "
        "correlation, or another of scikit-learn's",
    )
    add(
        "--target",
        choices=TARGETS,
        help="what is regressed (default: the squared distance); linear suits "
        "cosine and correlation, which are squares already",
    )
    add("--standardize", **_FLAG, help="scale each unit, within the training folds")
    add(
        "--stimulus-effects",
        **_EITHER,
        help="give each stimulus a term of its own, so that no feature is credited "
        "with a difference in spread (default: only for a treebank)",
    )
    add("--marginal", **_FLAG, help="measure marginal, not conditional, importance")
    add(
        "--cv",
        type=values.folds,
        metavar="N",
        help="shuffled folds (default: 5), or pooled, for under 50 stimuli",
    )
    add(
        "--random-state",
        type=values.integer(0),
        default=0,
        metavar="N",
        help="the seed of the folds, the tests and any random weights (default: 0)",
    )
    add("--n-jobs", type=values.jobs, metavar="N", help="threads; -1 is all cores")
    return add


def _feature_groups(add: Add) -> None:
    add(
        "--feature-group",
        type=values.feature_group,
        action="append",
        metavar="NAME=COLUMN,COLUMN",
        help="measure these features as one; repeatable",
    )


def _tests(add: Add) -> None:
    add(
        "--test",
        choices=TESTS,
        default="auto",
        help="the test of significance (default: sign flips wherever they apply)",
    )
    add(
        "--n-flips",
        type=values.integer(19),
        default=999,
        metavar="N",
        help="the number of random sign flips (default: 999)",
    )
    add(
        "--items",
        type=values.items,
        action="append",
        metavar="FEATURE=COLUMN",
        help="the column of the words or conditions that carry a feature, to test it "
        "for new ones too; repeatable, and COLUMN alone serves every feature",
    )


def _confidence(add: Add, default: float | None, text: str) -> None:
    level = values.between(0, 1)
    add("--confidence", type=level, default=default, metavar="LEVEL", help=text)


def _top(add: Add) -> None:
    text = "features to draw (default: 4)"
    add("--top", type=values.integer(1), default=4, help=text)


def _output(parser: ArgumentParser) -> Add:
    add = _group(parser, "output")
    add(
        "--out",
        type=values.path,
        default=Path("mlem-results"),
        metavar="DIR",
        help="the folder of the results (default: mlem-results)",
    )
    add("--traceback", **_FLAG, help="show where an error arose")
    return add
