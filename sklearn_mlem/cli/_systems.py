"""What responded to the stimuli: models, or files of recordings or distances."""

import re
from argparse import Namespace
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os.path import expanduser
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from .. import hf, neuro
from .._inputs import layers as inputs
from .._inputs.recordings import name_times
from .._inputs.responses import Responses
from ..datasets import read_distances, read_responses
from ..exceptions import InputError
from ..hf._inputs import RowError
from ..neuro._regions import ENDINGS
from ._console import flag, shows_progress, waiting
from ._options import RUNTIME, recordings
from ._wording import count, runs, span

# For each kind of stimuli, its extractor and the options that not all of them take.
_EXTRACTORS = {
    "text": ("HFActivationExtractor", ("site", "prepend_bos", "truncate")),
    "image": ("HFImageExtractor", ("background",)),
    "audio": ("HFAudioExtractor", ("truncate",)),
}

Layer = TypeVar("Layer")
Layers = Mapping[Hashable, Any]


class Lazy(Layers):
    """Layers that are made when they are read, so that one is in memory at a time."""

    def __init__(self, labels: Sequence[Hashable], make: Callable[[Any], Any]) -> None:
        self._labels, self._make = labels, make

    def __getitem__(self, label: Hashable) -> Any:
        return self._make(label)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)


@dataclass(frozen=True)
class Model:
    """A model that has been checked against the stimuli, but not yet run."""

    name: str
    layers: list[int]
    extractor: Any  # a fitted one, of any of the three kinds
    data: Bunch
    scaling: str | None
    noun: str  # what a layer is

    def responses(self, **params: object) -> Layers:
        """Each layer's responses, with any of the extractor's parameters changed."""
        extractor = clone(self.extractor).set_params(**params)
        data = self.data
        with _rows_of(data):
            if words := data.get("places"):
                found = extractor.transform_layers(
                    data.sentences, self.layers, words=words
                )
            else:
                found = extractor.transform_layers(data.stimuli, self.layers)
        if not isinstance(found, Mapping):  # as heads are, or layers of several widths
            found = inputs.split_layers(found, labels=self.layers)
        return Lazy(list(found), lambda k: _scaled(found[k], self.scaling))

    def describe(self) -> str:
        """How it will be read, which shows what each "auto" became."""
        start = getattr(self.extractor, "start_token_", None)
        parts = count(len(self.layers), "layer"), f"{self.extractor.pooling_} pooling"
        more = filter(None, [start and f"after {start}", self.scaling])
        return f"{self.name}: {', '.join([*parts, *more])}"

    def facts(self) -> dict[str, object]:
        """What the options left open, for the record."""
        return {
            "model": self.name,
            "revision": self.extractor.revision_,
            "pooling": self.extractor.pooling_,
            "device": self.extractor.device_,
            "layers": self.layers,
            "site": getattr(self.extractor, "site", None),
            "start_token": getattr(self.extractor, "start_token_", None),
            "units": self.scaling,
        }


@dataclass(frozen=True)
class Recordings:
    """A file of responses or distances that has been read."""

    name: str
    layers: list[Hashable]  # the names of the regions, times or matrices
    arrays: Layers
    widths: list[int]  # the number of units of each layer; none for distances
    scaling: str | None
    noun: str

    def responses(self) -> Layers:
        """Each layer's responses or distances."""
        return Lazy(self.layers, lambda k: _scaled(self.arrays[k], self.scaling))

    def describe(self) -> str:
        """How the file was read, which shows if its axes were mistaken."""
        widths = pd.Series(self.widths)
        units = f"{span(widths, ',')} units" if len(widths) else "distances"
        text = f"{self.name}: {count(len(self.layers), self.noun)} of {units}"
        return text + f", {self.scaling}" * bool(self.scaling)

    def facts(self) -> dict[str, object]:
        """What the options left open, for the record."""
        return {"file": self.name, "layers": self.layers, "units": self.scaling}


System = Model | Recordings


def model_options(name: str, args: Namespace) -> Bunch:
    """The parameters that every estimator around a model takes."""
    model, _, revision = name.partition("@")
    if Path(expanduser(name)).is_dir():
        model, revision = name, ""
    given = {key: getattr(args, key) for key in RUNTIME}
    given["verbose"] = shows_progress()
    return Bunch(model=model, revision=revision or None, **given)


def open_systems(args: Namespace, tables: list[Bunch]) -> list[System]:
    """Check every system, so that the last does not fail after the first has run.

    There is one table for all, or one for each file.
    """
    files, data, found = recordings(args), tables[0], []
    if (args.mask or args.atlas) and not any(map(_is_of_a_brain, files)):
        raise InputError(
            f"{flag('mask' if args.mask else 'atlas')} is for brain images, and "
            f"{files[0]} is none."
        )
    for k, path in enumerate(files):
        atlas = args.atlas and args.atlas[k % len(args.atlas)]
        with waiting(f"Reading {path}"):
            found.append(_open_file(path, atlas, args, tables[k % len(tables)]))
    models = [_open_model(name, args, data, args.pooling) for name in args.model or []]
    if len({model.extractor.pooling_ for model in models}) > 1:
        # Pooling alone can change a profile, and the mean is what every model has.
        models = [_open_model(name, args, data, "mean") for name in args.model]
    systems: list[System] = [*models, *found]
    for system in systems:
        print(system.describe())
    return systems


def _scaled(y: Any, scaling: str | None) -> Any:
    """Standardising uses no feature, so it is done once and not in each fold."""
    if scaling != "standardised":
        return y
    y = np.asarray(y.data if isinstance(y, Responses) else y)
    if np.isinf(y).any() or np.isnan(y).any():
        return y  # which the analysis refuses, with the row
    return StandardScaler().fit_transform(y.reshape(len(y), -1))


def _open_model(name: str, args: Namespace, data: Bunch, pooling: str) -> Model:
    kind, own = _EXTRACTORS[data.kind]
    extractor = getattr(hf, kind)(
        **model_options(name, args),
        **{
            option: value for option in own if (value := vars(args)[option]) is not None
        },
        pooling=pooling,
        untrained=getattr(args, "untrained", False),
        random_state=args.random_state,
        cache=not args.no_cache,
    )
    with _rows_of(data), waiting(f"Loading {name}"):
        for words in data.get("places", {}).values():
            extractor.fit([(t, *w) for t, w in zip(data.sentences, words, strict=True)])
        every = extractor.fit(data.stimuli).layers_
    layers = choose_layers(args, "layers", every, name) or [k for k in every if k > 0]
    name += " (untrained)" * extractor.untrained
    scaling = "standardised" if args.standardize else None
    noun = "head" if args.site == "heads" else "layer"
    noun = "place" if "places" in data else noun
    return Model(name, layers, extractor, data, scaling, noun)


@contextmanager
def _rows_of(data: Bunch) -> Iterator[None]:
    """Make an error about a stimulus name its row in the file."""
    try:
        yield
    except RowError as error:
        index, _, problem = error.args
        what = "sound" if data.kind == "audio" else data.kind
        message = f"{data.name}, row {data.rows[index]}: the {what} {problem}"
        parameter = error.parameter
        if parameter == "texts" and data.columns.get("word"):
            parameter = "span_columns"  # which says what a word cannot
        raise InputError(message, parameter=parameter) from None


def _is_of_a_brain(path: Path) -> bool:
    return path.name.lower().endswith(ENDINGS)


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def _open_file(
    path: Path, atlas: Path | None, args: Namespace, data: Bunch
) -> Recordings:
    """Read a file of any kind, and choose its layers."""
    how = {k: vars(args)[k] for k in ("variables", "header", "row_labels", "encoding")}
    given: Any
    arrays: Layers
    scaling, widths = "standardised" if args.standardize else None, {}
    if path in (args.distances or ()):
        how |= {"n_stimuli": len(data.features), "squared": args.squared or None}
        arrays = given = read_distances(path, names=data.names, **how)
    else:
        if _is_of_a_brain(path):
            scaling = None if args.standardize is False else "equalised"
            given = _read_brain(path, atlas, args, bool(scaling))
        else:
            given = read_responses(path, names=data.names, **how)
        arrays = inputs.Layers(given, args.axis)
        shapes = {k: np.shape(y.data) for k, y in arrays.items()}
        _check_shape(path, given, next(iter(shapes.values())), args, data)
        widths = {k: int(np.prod(shape[1:])) for k, shape in shapes.items()}

    keys = labels = list(arrays)
    noun = "layer" if isinstance(keys[0], int) else "region"
    if timed := getattr(given, "times", None) is not None:
        noun = "time"
    if args.times and not timed:
        if not (np.isfinite(args.times).all() and args.times[1] > 1e-9):
            raise InputError("--times needs a first time, and a step above 0.")
        labels = name_times(args.times[0] + args.times[1] * np.arange(len(keys)))
        noun = "time"
    elif len(keys) == 1 and not (args.mask or atlas) and recordings(args)[1:]:
        # A lone array has its file's name, which no other subject's has.
        labels = keys if args.command == "compare" else ["all"]
    noun = "region" if atlas and _is_of_a_brain(path) else noun
    key = dict(zip(labels, keys, strict=True))
    option = "recording_layers" if args.model else "layers"
    layers = choose_layers(args, option, labels, str(path)) or labels
    relabelled = Lazy(labels, lambda label: arrays[key[label]])
    sizes = [widths[key[label]] for label in layers if widths]
    return Recordings(str(path), layers, relabelled, sizes, scaling, noun)


def _read_brain(path: Path, atlas: Path | None, args: Namespace, equalise: bool) -> Any:
    """The regions of an image, a whole surface, or epochs with their times."""
    masks: dict[Hashable, Path] = {_stem(mask): mask for mask in args.mask or ()}
    if len(masks) < len(args.mask or ()):
        raise InputError("Two masks have the same name. Rename one of the files.")
    if (atlas or masks) and ".fif" not in path.name.lower():
        names = args.region_names
        return neuro.regions(path, atlas or masks, names, standardize=equalise)
    recording = neuro.read_recording(path, standardize=equalise)
    return {_stem(path): recording} if recording.times is None else recording


def _check_shape(
    path: Path, given: Any, shape: tuple[int, ...], args: Namespace, data: Bunch
) -> None:
    """Refuse responses whose first layer, of this shape, does not fit the table."""
    stacked = isinstance(given, np.ndarray)
    if not stacked and args.axis != 1 and not _is_of_a_brain(path):
        raise InputError(f"--axis needs an array of three axes; {path} has none.")
    if shape[0] != len(data.features):
        remedy = "Give each stimulus one row, in the order of the table."
        if stacked:
            remedy += f" Its shape is {given.shape}; see also --axis."
        elif hasattr(given, "times"):
            remedy += " If epochs were dropped, drop their rows too."
        elif len(data.features) in shape:
            remedy += f" Its shape is {shape}, so it may be transposed."
        raise InputError(
            f"{path} has responses to {shape[0]:,} stimuli, but {data.name} has "
            f"{len(data.features):,}. {remedy}"
        )


def choose_layers(
    args: Namespace, option: str, layers: list[Layer], name: str
) -> list[Layer]:
    """The layers that an option names, in their own order."""
    known = {str(layer): layer for layer in layers}
    if any(layers == list(range(first, first + len(layers))) for first in (0, 1)):
        known |= {str(k - len(layers)): layer for k, layer in enumerate(layers)}
    chosen: set[int] = set()
    for text in getattr(args, option) or ():
        ends = [text, text]
        if text not in known and (found := re.fullmatch(r"(.*\d)-(.*\d)", text)):
            ends = list(found.groups())
        places = [layers.index(known[end]) for end in ends if end in known]
        if len(places) < 2 or places[0] > places[1]:
            there = f"the layers of {name} are {runs(layers)}"
            raise InputError(f"{flag(option)} has {text!r}, but {there}.")
        chosen.update(range(places[0], places[1] + 1))
    return [layers[place] for place in sorted(chosen)]
