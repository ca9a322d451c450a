"""Responses out of the files of brains: a whole recording, or each region."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from os import PathLike
from os.path import expanduser
from typing import Any

import numpy as np
import pandas as pd

from .._checks import check_flag
from .._inputs.recordings import (
    Recording,
    equalising_gains,
    open_recording,
    units_without_nan,
)
from ..exceptions import InputError
from ._images import (
    Brain,
    Image,
    Images,
    Scan,
    check_grid,
    open_images,
    read_mask,
    read_scans,
    read_volume,
    require,
)

_EPOCHS = (".fif", ".fif.gz")
# How the names end, in lower case, of the files that `read_recording` opens.
ENDINGS = (".nii", ".nii.gz", ".gii", ".gii.gz", ".mgh", ".mgz", ".head", *_EPOCHS)
_BACKGROUNDS = ("background", "unknown", "???")

Names = Mapping[int, Hashable] | Sequence[Hashable] | None


def read_recording(
    source: Any, mask: Image | None = None, *, standardize: bool = True
) -> Recording:
    """Open brain images or MNE's objects as responses, from their files or not.

    Parameters
    ----------
    source : path, image, Epochs, or list
        Volumes as NIfTI, MGH or AFNI, or surfaces as GIFTI, CIFTI, MGH or nilearn's
        ``SurfaceImage``: one image with all the stimuli, or a list to be joined. Or
        MNE's ``Epochs``, their ``-epo.fif`` file, their spectrum, or a list with an
        ``Evoked`` or a ``SourceEstimate`` for each stimulus.
    mask : image or path, default=None
        It is not zero in the voxels or vertices to analyse. Volumes need one. Those
        that hold NaN, or nothing but zeros, are left out.
    standardize : bool, default=True
        Whether the units are *equalised*, since the gain of a voxel or a sensor is an
        accident: each is multiplied by the median unit's spread over its own. Spreads
        are taken over trials and times together, and use no feature. Every analysis
        does that to MNE's objects, unless they come through here with False.

    Returns
    -------
    recording : array-like of shape (n_stimuli, n_units), with any times last
        It goes wherever responses go, with its times and labels. ``numpy.asarray``
        gives the values as they were recorded, and those are what a
        :class:`NoiseNormalizer` or a ``response_transformer`` gets.

    Examples
    --------
    >>> import nibabel
    >>> import numpy as np
    >>> from sklearn_mlem.neuro import read_recording
    >>> betas = np.random.default_rng(0).normal(size=(4, 4, 4, 60))
    >>> mask = nibabel.Nifti1Image(np.ones((4, 4, 4)), np.eye(4))
    >>> read_recording(nibabel.Nifti1Image(betas, np.eye(4)), mask)
    <Recording of shape (60, 64)>
    """
    check_flag("standardize", standardize)
    if isinstance(source, str | PathLike) and str(source).lower().endswith(_EPOCHS):
        source = _read_epochs(expanduser(source))
    if (recording := open_recording(source, standardize)) is not None:
        if mask is not None:
            message = "A mask is for images. Choose channels with epochs.pick."
            raise InputError(message, parameter="mask")
        return recording
    scans = open_images(source)
    if mask is not None:
        brain = read_mask(mask)
    elif len(scans[0].grid) == 1:
        brain = Brain(np.ones(scans[0].grid, dtype=bool), name="first image")
    else:
        message = (
            f"{scans[0].name} is a volume, and needs a mask that picks its voxels."
        )
        raise InputError(message, parameter="mask")
    return _Regions(scans, brain, {0: np.flatnonzero(brain.inside)}, standardize)[0]


def _read_epochs(path: str) -> Any:
    mne = require("mne")
    try:
        return mne.read_epochs(path, verbose="error")
    except (FileNotFoundError, PermissionError, MemoryError, Warning):
        raise
    except Exception as error:  # MNE meets a damaged file with errors of any type
        message = f"{path} is not a whole file of MNE's Epochs: {error}"
        raise InputError(message) from None


def regions(
    images: Images,
    atlas: Image | Mapping[Hashable, Image],
    names: Names = None,
    *,
    standardize: bool = True,
) -> Mapping[Hashable, Recording]:
    """Make each region of an atlas a layer.

    The images are read once, and a region is cut out of them only when it is needed.

    Parameters
    ----------
    images : image, path, or list of them
        Volumes or surfaces, as in :func:`read_recording`.
    atlas : image or path, or mapping of them
        It holds a whole number for each region, and 0 elsewhere. A volume must be in
        the space of the images, such as MNI, and is resampled to their grid. On a
        surface, an array with a number for each vertex will do. A mapping gives each
        region's mask under its name. Masks may overlap, and are not resampled.
    names : mapping or list, default=None
        The name of each number; regions that a mapping lacks are left out. A list
        follows the numbers upward, and may start with "Background", as nilearn's
        ``labels`` do. By default, the numbers are the names.
    standardize : bool, default=True
        Whether the units of each region are equalised, as in :func:`read_recording`.

    Returns
    -------
    layers : mapping of array-like of shape (n_stimuli, n_units)
        Each region's recording under its name. One that the images do not cover has
        no unit, and its results are NaN.

    Examples
    --------
    >>> import nibabel
    >>> import numpy as np
    >>> from sklearn_mlem.neuro import regions
    >>> betas = np.random.default_rng(0).normal(size=(4, 4, 4, 60))
    >>> numbers = np.zeros((4, 4, 4))
    >>> numbers[0], numbers[2:] = 1, 2
    >>> images, atlas = (nibabel.Nifti1Image(v, np.eye(4)) for v in (betas, numbers))
    >>> dict(regions(images, atlas, ["V1", "IT"]))
    {'V1': <Recording of shape (60, 16)>, 'IT': <Recording of shape (60, 32)>}
    """
    check_flag("standardize", standardize)
    scans = open_images(images)
    first, kind = scans[0], "mask" if isinstance(atlas, Mapping) else "atlas"
    if not isinstance(atlas, Mapping):
        places = _places_in_atlas(atlas, names, first)
    elif names is not None or not atlas:
        message = "A mapping needs a mask under each region's name, and takes no names."
        raise InputError(message, parameter="atlas")
    else:
        places = {}
        for name, mask in atlas.items():
            check_grid(first, brain := read_mask(mask))
            places[name] = np.flatnonzero(brain.inside)
    inside = np.zeros(first.grid, dtype=bool)
    inside.flat[np.concatenate(list(places.values()))] = True
    return _Regions(scans, Brain(inside, first.affine, name=kind), places, standardize)


def _places_in_atlas(
    atlas: Image, names: Names, image: Scan
) -> dict[Hashable, np.ndarray]:
    """The flat positions of each region in the grid of the `image`."""
    scan, values = read_volume(atlas, "atlas")
    numbers = np.rint(values).astype(np.int32)  # a file may store them scaled
    if abs(values - numbers).max() > 0.01 or numbers.max() < 1:
        raise InputError(
            "atlas must hold a whole number for each region, and 0 elsewhere. For maps "
            "of probabilities, choose each region's voxels, and give a mask of each.",
            parameter="atlas",
        )
    # Before resampling, so that all subjects have the same layers.
    named = _name_regions(np.unique(numbers[numbers > 0]).tolist(), names)
    if len(scan.grid) == len(image.grid) == 3:
        resampled = require("nilearn.image").resample_img(
            require("nibabel").Nifti1Image(numbers, scan.affine),
            target_affine=image.affine,
            target_shape=image.grid,
            interpolation="nearest",
            force_resample=True,
            copy_header=True,
        )
        numbers = np.asarray(resampled.dataobj)
    check_grid(image, Brain(numbers > 0, image.affine, name="atlas"))
    return {name: np.flatnonzero(numbers == k) for k, name in named.items()}


def _name_regions(numbers: list[int], names: Names) -> dict[int, Hashable]:
    if isinstance(names, Mapping):
        named = {k: names[k] for k in numbers if k in names}
    else:
        listed = list(numbers if names is None else names)
        if len(listed) and str(listed[0]).lower() in _BACKGROUNDS:
            del listed[0]
        fits = len(listed) == len(numbers)
        named = dict(zip(numbers, listed, strict=True)) if fits else {}
    if not named or len(set(named.values())) < len(named):
        raise InputError(
            f"names must give a distinct name to each of the {len(numbers)} regions of "
            f"the atlas, whose numbers go from {numbers[0]} to {numbers[-1]}. To name "
            "only some, give a mapping from their numbers.",
            parameter="names",
        )
    return named


class _Regions(Mapping[Hashable, Recording]):
    def __init__(
        self,
        scans: list[Scan],
        brain: Brain,
        places: dict[Hashable, np.ndarray],
        standardize: bool,
    ) -> None:
        self._values = y = read_scans(scans, brain)
        if not (covered := (abs(y) > 0).any(axis=0)).any():
            raise InputError(
                f"The {brain.name} misses the brain: wherever they overlap, "
                f"{scans[0].name} holds only 0 or NaN. Both must be in one space, such "
                "as MNI or the subject's own.",
                parameter=brain.name,
            )
        self._kept = covered & units_without_nan(y)
        self._units = np.flatnonzero(brain.inside)
        self._places, self._standardize = places, standardize

    def __getitem__(self, name: Hashable) -> Recording:
        columns = self._units.searchsorted(self._places[name])
        y = self._values[:, columns := columns[self._kept[columns]]]
        gains = equalising_gains(y) if self._standardize else None
        return Recording.of(y, gains, channels=pd.Index(self._units[columns]))

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"<{len(self)} regions, with {len(self._values)} stimuli>"
