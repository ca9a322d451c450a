"""Where the responses come from: models, or a file of recordings or distances."""

import re
from argparse import Namespace
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from os.path import expanduser
from pathlib import Path
from typing import TypeVar

import numpy as np
from sklearn.base import clone
from sklearn.utils import Bunch

from .._checks import warn
from .._distance_matrix import DistanceMatrix
from .._inputs.layers import split_layers
from ..datasets import read_distances, read_responses
from ..exceptions import InputError
from ..hf import HFActivationExtractor
from ._arguments import RUNTIME
from ._console import shows_progress
from ._stimuli import rows_of
from ._wording import listing, named_layers, runs

_N_DOMINANT = 5
# In a smaller layer, five ordinary units can hold half of the variance.
_MIN_UNITS = 20

Layer = TypeVar("Layer")
Layers = Mapping[Hashable, np.ndarray | DistanceMatrix]


@dataclass(frozen=True)
class Model:
    """A model that has been checked against the texts, but not yet run."""

    name: str
    layers: list[int]
    extractor: HFActivationExtractor
    sentences: list[str]

    def responses(self, **params: object) -> Layers:
        """Each layer's responses, with any of the extractor's parameters changed."""
        extractor = clone(self.extractor).set_params(**params)
        array = extractor.transform_layers(self.sentences, self.layers)
        return split_layers(array, labels=self.layers)

    def facts(self) -> dict[str, object]:
        """What the options left open, for the record."""
        return {
            "model": self.name,
            "revision": self.extractor.revision_,
            "pooling": self.extractor.pooling_,
            "device": self.extractor.device_,
            "layers": self.layers,
        }


@dataclass(frozen=True)
class Recordings:
    """The user's own responses or distances."""

    name: str
    arrays: Layers

    def responses(self) -> Layers:
        """Each layer's responses or distances."""
        return self.arrays

    def facts(self) -> dict[str, object]:
        """What the options left open, for the record."""
        return {"file": self.name, "layers": list(self.arrays)}


Source = Model | Recordings


def model_options(name: str, args: Namespace) -> Bunch:
    """The parameters that every estimator around a model takes."""
    model, _, revision = name.partition("@")
    if Path(expanduser(name)).is_dir():
        model, revision = name, ""
    given = {key: getattr(args, key) for key in RUNTIME}
    given["verbose"] = shows_progress()
    return Bunch(model=model, revision=revision or None, **given)


def open_sources(args: Namespace, data: Bunch) -> list[Source]:
    """Check every source, so that the last does not fail after the first has run."""
    if not args.model:
        return [_open_recordings(args, data)]
    models = [_open_model(name, args, data) for name in args.model]
    if len({model.extractor.pooling_ for model in models}) > 1:
        poolings = (f"{m.extractor.pooling_} for {m.name}" for m in models)
        warn(
            f"Automatic pooling differs between the models: {listing(poolings)}. "
            "Their profiles may differ for that reason alone. Use --pooling mean to "
            "pool them alike."
        )
    return list(models)


def _open_model(name: str, args: Namespace, data: Bunch) -> Model:
    extractor = HFActivationExtractor(
        **model_options(name, args),
        pooling=args.pooling,
        truncate=args.truncate,
        untrained=getattr(args, "untrained", False),
        random_state=args.random_state,
        cache=not args.no_cache,
    )
    with rows_of(data):
        extractor.fit(data.sentences)
    every = list(range(extractor.n_layers_ + 1))
    layers = _choose(args.layers, every, name) if args.layers else every[1:]
    label = name + " (untrained)" * extractor.untrained
    return Model(label, layers, extractor, data.sentences)


def _open_recordings(args: Namespace, data: Bunch) -> Recordings:
    n_stimuli = len(data.features)
    path = args.responses or args.distances
    arrays: Layers
    if args.distances:
        arrays = read_distances(path, n_stimuli=n_stimuli)
    else:
        responses = read_responses(path)
        if isinstance(responses, Mapping) and args.axis != 1:
            raise InputError(f"--axis needs an array of three axes; {path} has none.")
        arrays = split_layers(responses, args.axis)
        if (n_rows := len(next(iter(arrays.values())))) != n_stimuli:
            remedy = "Give each stimulus one row, in the order of the table."
            if not isinstance(responses, Mapping):
                remedy += f" Its shape is {responses.shape}; see also --axis."
            raise InputError(
                f"{path} has responses to {n_rows:,} stimuli, but {data.name} has "
                f"{n_stimuli:,}. {remedy}"
            )
    if args.layers:
        arrays = {k: arrays[k] for k in _choose(args.layers, list(arrays), str(path))}
    return Recordings(str(path), arrays)


def _choose(asked: list[str], layers: list[Layer], name: str) -> list[Layer]:
    """The layers that --layers names, in their own order."""
    known = {str(layer): layer for layer in layers}
    if layers == list(range(len(layers))):
        known |= {str(k - len(layers)): layer for k, layer in enumerate(layers)}
    chosen: set[int] = set()
    for text in asked:
        ends = [text, text]
        if text not in known and (found := re.fullmatch(r"(\d+)-(\d+)", text)):
            ends = list(found.groups())
        places = [layers.index(known[end]) for end in ends if end in known]
        if len(places) < 2 or places[0] > places[1]:
            there = f"the layers of {name} are {runs(layers)}"
            raise InputError(f"--layers has {text!r}, but {there}.")
        chosen.update(range(places[0], places[1] + 1))
    return [layers[place] for place in sorted(chosen)]


def warn_of_dominant_units(name: str, responses: Layers) -> None:
    """Warn of layers in which a few units hold over half of the variance."""
    shares = {}
    for layer, y in responses.items():
        if isinstance(y, DistanceMatrix) or y[0].size <= _MIN_UNITS:
            continue
        variances = np.sort(np.var(y, axis=0, dtype=float))
        if (largest := variances[-_N_DOMINANT:].sum()) > variances.sum() / 2:
            shares[layer] = largest / variances.sum()
    if shares:
        warn(
            f"In {named_layers(shares)} of {name}, five units hold over half of the "
            f"variance (up to {max(shares.values()):.0%}), so the distances there "
            "describe little else. Use --standardize to weigh all units alike."
        )
