"""Images of brains: from volumes to responses, their spheres, and back to maps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from os.path import expanduser
from types import ModuleType
from typing import Any
from zlib import error as ZlibError

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.neighbors import KDTree, radius_neighbors_graph

from .._pairs.blocks import check_limit
from ..exceptions import InputError

Image = str | PathLike[str] | Any  # a path, or one of nibabel's images

_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
# Affines are stored in float32, and each program rounds them in its own way.
_AFFINE_TOLERANCE = 1e-3
_MAX_NEIGHBORS = 100_000_000
_RESAMPLE = (
    "Use the mask of this subject and space, or resample it with "
    "nilearn.image.resample_to_img(mask, image, interpolation='nearest')."
)


@dataclass(frozen=True)
class Brain:
    """The voxels to analyse. They are the units, in the order of `numpy.argwhere`."""

    inside: np.ndarray
    affine: np.ndarray
    header: Any

    @property
    def voxels(self) -> np.ndarray:
        """The indices (i, j, k) of each unit."""
        return np.argwhere(self.inside)


def read_mask(mask: Image) -> Brain:
    """The voxels in which a 3D image is neither zero nor NaN."""
    image, values = _load(mask, "mask", "mask")
    if values.ndim < 3 or values.size != np.prod(values.shape[:3]):
        message = f"mask must be one 3D volume; got shape {values.shape}."
        raise InputError(message, parameter="mask")
    values = values.reshape(values.shape[:3])
    inside = (values != 0) & ~np.isnan(values)
    if not inside.any():
        raise InputError("mask is empty: all its voxels are 0.", parameter="mask")
    if (n_values := len(np.unique(values[inside]))) > 1:
        raise InputError(
            f"mask has {n_values} values besides 0, like an atlas or a map of "
            "probabilities. Choose its voxels first, for example with "
            "nilearn.image.math_img('img > 0.5', img=mask).",
            parameter="mask",
        )
    return Brain(inside, image.affine, image.header)


def read_images(images: Image | Sequence[Image], mask: Brain) -> np.ndarray:
    """The responses, of shape (n_stimuli, n_voxels), with any NaN left in place.

    `images` is a 4D image, or a list of 3D or 4D ones whose volumes are joined.
    """
    one = isinstance(images, str) or not isinstance(images, Iterable)
    if not (parts := list(_masked([images] if one else images, mask, one))):
        raise InputError("images is empty.", parameter="images")
    return np.concatenate(parts)


def _masked(images: Any, mask: Brain, one: bool) -> Iterator[np.ndarray]:
    for index, source in enumerate(images):
        name = "images" if one else f"images[{index}]"
        name = str(source) if isinstance(source, str | PathLike) else name
        image, values = _load(source, name, "images")
        if values.ndim not in ((4,) if one else (3, 4)):
            raise InputError(
                f"{name} has shape {values.shape}. Give one 4D image with a volume for "
                "each stimulus, or a list of 3D images.",
                parameter="images",
            )
        if values.shape[:3] != mask.inside.shape:
            raise InputError(
                f"The mask has shape {mask.inside.shape}, but the volumes of {name} "
                f"have shape {values.shape[:3]}. {_RESAMPLE}",
                parameter="mask",
            )
        if not (gap := abs(image.affine - mask.affine).max()) <= _AFFINE_TOLERANCE:
            raise InputError(
                f"The mask and {name} have different affines, by up to {gap:.3g}, so "
                f"the same voxel is not the same place in both. {_RESAMPLE}",
                parameter="mask",
            )
        dtype = np.result_type(values.dtype.newbyteorder("="), np.float32)
        yield np.atleast_2d(values[mask.inside].T).astype(dtype, order="C")


def sphere_neighbors(mask: Brain, radius: float) -> sparse.csr_array:
    """Ones for the voxels within `radius` millimetres of each, itself included.

    The shape is (n_voxels, n_voxels): sphere k is centred on voxel k.
    """
    if not isinstance(radius, Real) or not 0 < float(radius) < np.inf:
        message = f"radius must be a positive number of millimetres; got {radius!r}."
        raise InputError(message, parameter="radius")
    axes = mask.affine[:3, :3]
    if hasattr(mask.header, "get_xyzt_units"):
        axes = axes * _MILLIMETRES.get(mask.header.get_xyzt_units()[0], 1)
    reach = radius * (1 + 1e-6)  # a voxel at exactly the radius is inside
    if reach < (spacing := np.linalg.norm(axes, axis=0).min()):
        raise InputError(
            f"radius={radius:g} is below the {spacing:.3g} mm between voxels, so each "
            "sphere would hold one voxel. The radius is in millimetres, not in metres "
            "or voxels.",
            parameter="radius",
        )
    points = mask.voxels @ axes.T
    size = int(KDTree(points).query_radius(points, reach, count_only=True).sum())
    what = "voxels in all spheres together"
    check_limit(size, _MAX_NEIGHBORS, what, 3 * size, "Use a smaller radius or mask.")
    return sparse.csr_array(radius_neighbors_graph(points, reach, include_self=True))


def to_image(values: ArrayLike, mask: Brain, outside: float = np.nan) -> Any:
    """A NIfTI image with a value for each voxel of the mask.

    `outside` is NaN by default, because 0 would be a significant p-value.
    """
    volume = np.full(mask.inside.shape, outside, dtype=float)
    volume[mask.inside] = values
    # The mask's own header would store the values as its integers.
    image = _nibabel().Nifti1Image(volume, mask.affine)
    if hasattr(mask.header, "get_xyzt_units"):
        image.header.set_xyzt_units(mask.header.get_xyzt_units()[0])
        image.set_sform(mask.affine, int(mask.header["sform_code"]) or "aligned")
    return image


def _load(source: Image, name: str, parameter: str) -> tuple[Any, np.ndarray]:
    """An image and its values."""
    nibabel = _nibabel()
    try:
        is_path = isinstance(source, str | PathLike)
        image: Any = nibabel.load(expanduser(source)) if is_path else source
        if getattr(image, "affine", None) is None:
            raise InputError(
                f"{name} must be a NIfTI image with an affine, or its path; got "
                f"{type(image).__name__}.",
                parameter=parameter,
            )
        return image, np.asarray(image.dataobj)
    except (FileNotFoundError, PermissionError):
        raise
    except (
        EOFError,
        OSError,
        ZlibError,
        nibabel.filebasedimages.ImageFileError,
    ) as error:
        message = f"{name} is not a whole NIfTI image: {error}"
        raise InputError(message, parameter=parameter) from None


def _nibabel() -> ModuleType:
    try:
        import nibabel
    except ImportError as error:
        raise ImportError(
            'Images of brains need nibabel: pip install "sklearn-mlem[neuro]".'
        ) from error
    return nibabel
