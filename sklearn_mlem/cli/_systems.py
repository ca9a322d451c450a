"""What responded to the stimuli: models, or files of recordings or distances."""

import re
from argparse import Namespace
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os.path import expanduser
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import Bunch

from .. import hf
from .._checks import warn
from .._distance_matrix import DistanceMatrix
from .._inputs.layers import split_layers
from ..datasets import read_distances, read_responses
from ..exceptions import InputError
from ..hf._inputs import RowError
from ..neuro._images import read_images, read_mask
from ._console import flag, shows_progress
from ._options import RUNTIME
from ._wording import count, named_layers, runs, span

_N_DOMINANT = 5
# In a smaller layer, five ordinary units can hold half of the variance.
_MIN_UNITS = 20
# For each kind of stimuli, its extractor and the options that not all of them take.
_EXTRACTORS = {
    "text": ("HFActivationExtractor", ("site", "prepend_bos", "truncate")),
    "image": ("HFImageExtractor", ("background",)),
    "audio": ("HFAudioExtractor", ("truncate",)),
}

Layer = TypeVar("Layer")
Layers = Mapping[Hashable, np.ndarray | DistanceMatrix]


@dataclass(frozen=True)
class Model:
    """A model that has been checked against the stimuli, but not yet run."""

    name: str
    layers: list[int]
    extractor: Any  # a fitted one, of any of the three kinds
    data: Bunch

    def responses(self, **params: object) -> Layers:
        """Each layer's responses, with any of the extractor's parameters changed."""
        extractor = clone(self.extractor).set_params(**params)
        with _rows_of(self.data):
            found = extractor.transform_layers(self.data.stimuli, self.layers)
        if isinstance(found, Mapping):  # heads, or layers of several widths
            return found
        return split_layers(found, labels=self.layers)

    def describe(self) -> str:
        """How it will be read, which shows what the automatic pooling became."""
        layers, pooling = count(len(self.layers), "layer"), self.extractor.pooling_
        start = getattr(self.extractor, "start_token_", None)
        return f"{self.name}: {layers}, {pooling} pooling" + f", after {start}" * bool(
            start
        )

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
        }

    def pools_first_token(self) -> bool:
        """Whether it is a decoder whose first token is part of some response."""
        extractor, stimuli = self.extractor, self.data.stimuli
        if self.data.kind != "text" or extractor.prepend_bos:
            return False
        if extractor.pooling_ != "last" or not isinstance(stimuli[0], str):
            with suppress(InputError):  # it has no start token to offer
                other = clone(extractor).set_params(prepend_bos=True)
                return other.fit(stimuli[:1]).start_token_ is not None
        return False


@dataclass(frozen=True)
class Recordings:
    """A file of responses or distances that has been read."""

    name: str
    layers: list[Hashable]  # the names of the regions, times or matrices
    arrays: Layers

    def responses(self) -> Layers:
        """Each layer's responses or distances."""
        return {layer: self.arrays[layer] for layer in self.layers}

    def describe(self) -> str:
        """How the file was read, which shows if its axes were mistaken."""
        layers, ys = count(len(self.layers), "layer"), self.responses().values()
        widths = pd.Series([y[0].size for y in ys if isinstance(y, np.ndarray)])
        units = f"{span(widths, ',')} units" if len(widths) else "distances"
        return f"{self.name}: {layers} of {units}"

    def facts(self) -> dict[str, object]:
        """What the options left open, for the record."""
        return {"file": self.name, "layers": self.layers}


System = Model | Recordings


def model_options(name: str, args: Namespace) -> Bunch:
    """The parameters that every estimator around a model takes."""
    model, _, revision = name.partition("@")
    if Path(expanduser(name)).is_dir():
        model, revision = name, ""
    given = {key: getattr(args, key) for key in RUNTIME}
    given["verbose"] = shows_progress()
    return Bunch(model=model, revision=revision or None, **given)


def open_systems(args: Namespace, data: Bunch) -> list[System]:
    """Check every system, so that the last does not fail after the first has run."""
    recordings = []
    option = "recording_layers" if args.model else "layers"
    for given, read in (args.responses, _responses), (args.distances, _distances):
        for path in [given] if isinstance(given, Path) else given or []:
            arrays = read(path, args, data)
            layers = _choose(args, option, list(arrays), str(path)) or list(arrays)
            recordings.append(Recordings(str(path), layers, arrays))
    models = [_open_model(name, args, data, args.pooling) for name in args.model or []]
    if len({model.extractor.pooling_ for model in models}) > 1:
        # Pooling alone can change a profile, and the mean is what every model has.
        models = [_open_model(name, args, data, "mean") for name in args.model]
        for model in models:
            if args.prepend_bos is None and model.pools_first_token():
                with _rows_of(data):
                    model.extractor.set_params(prepend_bos=True).fit(data.stimuli)
    systems: list[System] = [*models, *recordings]
    for system in systems:
        print(system.describe())
    return systems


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
    with _rows_of(data):
        every = extractor.fit(data.stimuli).layers_
    layers = _choose(args, "layers", every, name) or [k for k in every if k > 0]
    return Model(name + " (untrained)" * extractor.untrained, layers, extractor, data)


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


def _distances(path: Path, args: Namespace, data: Bunch) -> Layers:
    """The matrices of a file."""
    found = read_distances(path, n_stimuli=len(data.features), **_how(args, data))
    if args.squared:
        return {k: DistanceMatrix(y, squared=True) for k, y in found.items()}
    return found


def _responses(path: Path, args: Namespace, data: Bunch) -> Layers:
    """The layers of a file, or the voxels that each mask picks from an image."""
    responses: np.ndarray | Mapping
    if args.mask:
        responses = _regions(path, args.mask)
    elif path.name.lower().endswith((".nii.gz", ".nii")):
        message = f"{path} is an image, and needs a mask that picks its voxels."
        raise InputError(message, parameter="mask")
    else:
        responses = read_responses(path, **_how(args, data))
    if isinstance(responses, Mapping) and args.axis != 1:
        raise InputError(f"--axis needs an array of three axes; {path} has none.")
    arrays = split_layers(responses, args.axis)
    if (n_rows := len(next(iter(arrays.values())))) != len(data.features):
        remedy = "Give each stimulus one row, in the order of the table."
        shape = next(iter(arrays.values())).shape
        if not isinstance(responses, Mapping):
            remedy += f" Its shape is {responses.shape}; see also --axis."
        elif len(data.features) in shape:
            remedy += f" Its shape is {shape}, so it may be transposed."
        raise InputError(
            f"{path} has responses to {n_rows:,} stimuli, but {data.name} has "
            f"{len(data.features):,}. {remedy}"
        )
    return arrays


def _how(args: Namespace, data: Bunch) -> Bunch:
    given = "variables", "header", "row_labels", "encoding"
    return Bunch(names=data.names, **{name: getattr(args, name) for name in given})


def _regions(path: Path, masks: list[Path]) -> dict[str, np.ndarray]:
    regions = {}
    for mask in masks:
        name = mask.name.removesuffix(".gz").removesuffix(".nii")
        if name in regions:
            raise InputError(f"Two masks are named {name!r}. Rename one of the files.")
        voxels = read_images(path, read_mask(mask))
        if (lacking := np.isnan(voxels).any(axis=0)).all():
            message = f"Every voxel of {mask} is NaN in some volume of {path}."
            raise InputError(message, parameter="mask")
        if lacking.any():
            warn(
                f"{lacking.sum():,} of the {len(lacking):,} voxels of {mask} are NaN "
                f"in some volume of {path}, and are left out."
            )
        regions[name] = voxels[:, ~lacking]
    return regions


def _choose(
    args: Namespace, option: str, layers: list[Layer], name: str
) -> list[Layer]:
    """The layers that an option names, in their own order."""
    known = {str(layer): layer for layer in layers}
    if any(layers == list(range(first, first + len(layers))) for first in (0, 1)):
        known |= {str(k - len(layers)): layer for k, layer in enumerate(layers)}
    chosen: set[int] = set()
    for text in getattr(args, option) or ():
        ends = [text, text]
        if text not in known and (found := re.fullmatch(r"(\d+)-(\d+)", text)):
            ends = list(found.groups())
        places = [layers.index(known[end]) for end in ends if end in known]
        if len(places) < 2 or places[0] > places[1]:
            there = f"the layers of {name} are {runs(layers)}"
            raise InputError(f"{flag(option)} has {text!r}, but {there}.")
        chosen.update(range(places[0], places[1] + 1))
    return [layers[place] for place in sorted(chosen)]


def warn_of_dominant_units(system: System, responses: Layers) -> None:
    """Warn of layers in which a few units hold over half of the variance."""
    shares = {}
    for layer, y in responses.items():
        if isinstance(y, DistanceMatrix) or y[0].size <= _MIN_UNITS:
            continue
        variances = np.sort(np.var(y, axis=0, dtype=float))
        if (largest := variances[-_N_DOMINANT:].sum()) > variances.sum() / 2:
            shares[layer] = largest / variances.sum()
    if not shares:
        return
    remedy = "Use --standardize to weigh all units alike."
    if isinstance(system, Model) and system.pools_first_token():
        remedy = (
            "In a decoder, the usual cause is a text's first token, whose state is far "
            "larger than the others. Use --prepend-bos to keep it out of the "
            "responses, and --standardize only for what remains."
        )
    warn(
        f"In {named_layers(shares)} of {system.name}, five units hold over half of the "
        f"variance (up to {max(shares.values()):.0%}), so the distances there "
        f"describe little else. {remedy}"
    )
