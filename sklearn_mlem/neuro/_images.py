"""Images of brains, as volumes or on surfaces: to responses, and back to maps."""

import gzip
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from os.path import expanduser
from typing import Any
from xml.parsers.expat import ExpatError
from zlib import error as ZlibError

import numpy as np
from numpy.typing import ArrayLike

from ..exceptions import InputError

Image = str | PathLike[str] | Any  # a path, or an image of nibabel's or nilearn's
Images = Image | Sequence[Image]

# NIfTI keeps the unit of length in three bits. Any code but these means millimetres.
_UNIT_BITS, _MILLIMETRES = 0b111, {1: 1e3, 3: 1e-3}
# Affines are stored in float32, and each program rounds them in its own way.
_AFFINE_TOLERANCE = 1e-3
_RESAMPLE = (
    "Use the mask of this subject and space, or resample it with "
    "nilearn.image.resample_to_img(mask, image, interpolation='nearest')."
)


@dataclass(frozen=True)
class Scan:
    """An image that has been opened. A volume's values are still in its file."""

    name: str
    parameter: str
    data: Any  # the axes of the grid, and then those of the stimuli
    grid: tuple[int, ...]  # three axes, or one for the vertices of a surface
    affine: Any = None
    header: Any = None

    def __len__(self) -> int:
        return math.prod(self.data.shape) // math.prod(self.grid)

    def volumes(self) -> Iterator[np.ndarray]:
        """Each stimulus's values in turn, so that the whole is never in memory."""
        data, file = self.data, getattr(self.data, "file_like", None)
        zipped = str(file).lower().endswith((".gz", ".mgz"))
        n_axes = 1 if self.affine is None else 3
        with _reading(self.name, self.parameter), ExitStack() as stack:
            if zipped:
                data = copy(data)
                data.file_like = stack.enter_context(gzip.open(str(file)))
            for index in np.ndindex(data.shape[n_axes:]):
                yield np.asarray(data[..., *index]).reshape(self.grid)
            if zipped:
                data.file_like.read()  # nibabel stops short of the checksum


@dataclass(frozen=True)
class Brain:
    """The voxels or vertices to analyse, which are the units in `argwhere`'s order."""

    inside: np.ndarray
    affine: Any = None
    header: Any = None
    name: str = "mask"  # the parameter that it came from

    @property
    def voxels(self) -> np.ndarray:
        """The indices (i, j, k) of each unit."""
        return np.argwhere(self.inside)

    @property
    def axes(self) -> np.ndarray:
        """The step in millimetres along each axis of the grid, as columns."""
        return self.affine[:3, :3] * _MILLIMETRES.get(self._field("xyzt_units"), 1)

    def _field(self, key: str) -> int:
        """A small code of a NIfTI header, and 0 for another format."""
        is_nifti = hasattr(self.header, "get_xyzt_units")
        return int(self.header[key]) & _UNIT_BITS if is_nifti else 0

    def to_image(self, values: ArrayLike) -> Any:
        """A NIfTI image with a value for each unit, and NaN outside.

        0 would be a significant p-value there.
        """
        import nibabel

        volume = np.full(self.inside.shape, np.nan)
        volume[self.inside] = values
        # The mask's own header would store the values as its integers.
        image = nibabel.Nifti1Image(volume, self.affine)
        unit = self._field("xyzt_units")
        image.header.set_xyzt_units(unit if unit <= max(_MILLIMETRES) else 0)
        image.set_sform(self.affine, self._field("sform_code") or "aligned")
        return image


def open_image(source: Image, parameter: str, name: str | None = None) -> Scan:
    """A volume or a surface in any of nibabel's formats, or nilearn's SurfaceImage."""
    nibabel, name = require("nibabel"), name or parameter
    image: Any = source
    if isinstance(source, str | PathLike):
        name = str(source)
        with _reading(name, parameter):
            image = nibabel.load(expanduser(source))
    if getattr(image, "affine", None) is not None:
        grid, rest = (*image.shape, 1, 1)[:3], image.shape[3:]
        # AFNI keeps the fourth axis for time, and has its betas along a fifth.
        if sum(n > 1 for n in rest) > 1:
            message = f"{name} has shape {image.shape}: too many axes for the stimuli."
            raise InputError(message, parameter=parameter)
        # FreeSurfer keeps the vertices of a surface in a row of voxels.
        grid = tuple(map(int, grid[:1] if grid[1:] == (1, 1) else grid))
        return Scan(name, parameter, image.dataobj, grid, image.affine, image.header)
    with _reading(name, parameter):
        data = _surface_values(image)
    if data is None:
        raise InputError(
            f"{name} must be a NIfTI image with an affine, a surface's values as GIFTI "
            f"or CIFTI, or the path of one; got {type(image).__name__}.",
            parameter=parameter,
        )
    return Scan(name, parameter, data, data.shape[:1])


def _surface_values(image: Any) -> np.ndarray | None:
    """The array of vertices by stimuli, with the left hemisphere first."""
    nibabel = require("nibabel")
    if isinstance(image, nibabel.Cifti2Image):
        return np.asarray(image.dataobj).T
    if isinstance(image, nibabel.GiftiImage):
        arrays = [array.data for array in image.darrays]
        is_mesh = len(set(map(len, arrays))) != 1
        return None if is_mesh else np.column_stack(arrays)
    if hasattr(image, "mesh"):
        return np.concatenate([part for _, part in sorted(image.data.parts.items())])
    return image if isinstance(image, np.ndarray) and image.ndim == 1 else None


def open_images(images: Images) -> list[Scan]:
    """One image with all the stimuli, or a list whose stimuli are to be joined."""
    if isinstance(images, str) or not isinstance(images, Iterable):
        if len(scan := open_image(images, "images")) == 1:
            raise InputError(
                f"{scan.name} has shape {scan.data.shape}. Give one 4D image with a "
                "volume for each stimulus, or a list of 3D images.",
                parameter="images",
            )
        return [scan]
    scans = [open_image(own, "images", f"images[{k}]") for k, own in enumerate(images)]
    if not scans:
        raise InputError("images is empty.", parameter="images")
    return scans


def read_volume(source: Image, parameter: str) -> tuple[Scan, np.ndarray]:
    """An image that holds one number for each voxel or vertex, and those numbers."""
    if len(scan := open_image(source, parameter)) != 1:
        shape = scan.data.shape
        message = f"{parameter} must be one 3D volume or surface; got shape {shape}."
        raise InputError(message, parameter=parameter)
    (values,) = scan.volumes()
    return scan, np.nan_to_num(values)


def read_mask(mask: Image) -> Brain:
    """The voxels or vertices in which an image is neither zero nor NaN."""
    scan, values = read_volume(mask, "mask")
    if not (inside := values != 0).any():
        raise InputError("mask is empty: all its voxels are 0.", parameter="mask")
    if (n_values := len(np.unique(values[inside]))) > 1:
        raise InputError(
            f"mask has {n_values} values besides 0, like an atlas or a map of "
            "probabilities. Choose its voxels first, for example with "
            "nilearn.image.math_img('img > 0.5', img=mask).",
            parameter="mask",
        )
    return Brain(inside, scan.affine, scan.header)


def read_images(images: Images, mask: Brain) -> np.ndarray:
    """The responses, of shape (n_stimuli, n_units), with any NaN left in place."""
    return read_scans(open_images(images), mask)


def read_scans(scans: list[Scan], mask: Brain) -> np.ndarray:
    """What `read_images` gives, of images that have been opened."""
    for scan in scans:
        check_grid(scan, mask)
    units = mask.inside.nonzero()
    rows = [volume[units] for scan in scans for volume in scan.volumes()]
    types = {row.dtype.newbyteorder("=") for row in rows}
    return np.array(rows, dtype=np.result_type(*types, np.float32))


def check_grid(scan: Scan, mask: Brain) -> None:
    """Refuse an image in which a unit of the mask would be another place."""
    shape, name = mask.inside.shape, mask.name
    if scan.grid == shape and len(shape) == 1:
        return
    if len(shape) == len(scan.grid) == 1:
        problem = (
            f"The {name} has {shape[0]:,} vertices, but {scan.name} has "
            f"{scan.grid[0]:,}. Both must be of the same hemispheres, in the same "
            "space, such as fsaverage5."
        )
    elif len(shape) != len(scan.grid):
        kinds = ("surface", "volume") if len(shape) == 1 else ("volume", "surface")
        problem = f"The {name} is of a {kinds[0]}, but {scan.name} is of a {kinds[1]}."
    elif scan.grid != shape:
        problem = (
            f"The {name} has shape {shape}, but the volumes of {scan.name} have shape "
            f"{scan.grid}. {_RESAMPLE}"
        )
    elif not (gap := abs(scan.affine - mask.affine).max()) <= _AFFINE_TOLERANCE:
        problem = (
            f"The {name} and {scan.name} have different affines, by up to {gap:.3g}, "
            f"so the same voxel is not the same place in both. {_RESAMPLE}"
        )
    else:
        return
    raise InputError(problem, parameter=name)


@contextmanager
def _reading(name: str, parameter: str) -> Iterator[None]:
    nibabel = require("nibabel")
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except (
        EOFError,
        OSError,
        ValueError,
        ZlibError,
        ExpatError,
        nibabel.filebasedimages.ImageFileError,
        nibabel.spatialimages.HeaderDataError,
    ) as error:
        message = f"{name} is not a whole NIfTI image, or other brain image: {error}"
        raise InputError(message, parameter=parameter) from None


def require(module: str) -> Any:
    """One of the libraries that only the files of brains need."""
    try:
        return import_module(module)
    except ImportError as error:
        extra = "mne" if module == "mne" else '"sklearn-mlem[neuro]"'
        message = f"These recordings need {module}: pip install {extra}."
        raise ImportError(message) from error
