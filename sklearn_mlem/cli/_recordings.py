"""The user's own responses or distances, from arrays, tables or images of brains."""

from argparse import Namespace
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from .._checks import warn
from .._distance_matrix import DistanceMatrix
from .._inputs.layers import split_layers
from ..datasets import read_distances, read_responses
from ..exceptions import InputError
from ..neuro._images import read_images, read_mask
from ._wording import count, span

Layers = Mapping[Hashable, np.ndarray | DistanceMatrix]

_NIFTI = (".nii.gz", ".nii")


@dataclass(frozen=True)
class Recordings:
    """A file of responses or distances that has been read."""

    name: str
    arrays: Layers

    @property
    def layers(self) -> list[Hashable]:
        """The names of the regions, times or matrices."""
        return list(self.arrays)

    def responses(self) -> Layers:
        """Each layer's responses or distances."""
        return self.arrays

    def describe(self) -> str:
        """How the file was read, which shows if its axes were mistaken."""
        layers, ys = count(len(self.arrays), "layer"), self.arrays.values()
        widths = pd.Series([y[0].size for y in ys if isinstance(y, np.ndarray)])
        units = f"{span(widths, ',')} units" if len(widths) else "distances"
        return f"{self.name}: {layers} of {units}"

    def facts(self) -> dict[str, object]:
        """What the options left open, for the record."""
        return {"file": self.name, "layers": self.layers}


def load_distances(path: Path, args: Namespace, data: Bunch) -> Layers:
    """The matrices of a file."""
    found = read_distances(path, n_stimuli=len(data.features), **_how(args, data))
    if args.squared:
        return {k: DistanceMatrix(y, squared=True) for k, y in found.items()}
    return found


def load_responses(path: Path, args: Namespace, data: Bunch) -> Layers:
    """The layers of a file, or the voxels that each mask picks from an image."""
    responses: np.ndarray | Mapping
    if args.mask:
        responses = _regions(path, args.mask)
    elif path.name.lower().endswith(_NIFTI):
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
