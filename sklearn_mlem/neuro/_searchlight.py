"""A searchlight through a volume, from images to maps."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.neighbors import radius_neighbors_graph
from sklearn.utils import Bunch

from .._checks import check_option
from .._engine.folds import CV, RandomState
from .._engine.result import FeatureGroups
from .._engine.significance import Items
from .._inputs.layers import Adjacency, as_edges
from .._inputs.tables import as_table
from ..analysis import searchlight
from ..exceptions import InputError
from ._images import Brain, Image, read_images, read_mask, sphere_neighbors, to_image

# The largest squared step, in voxels, between two that touch in each way.
_CONTACTS = {"faces": 1, "edges": 2, "corners": 3}
_UNMAPPED = ("layer", "feature", "sign_flips", "n_items")


def volume_searchlight(
    features: ArrayLike,
    images: Image | Sequence[Image],
    mask: Image,
    radius: float,
    *,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: ArrayLike | None = None,
    conditional: bool = True,
    feature_groups: FeatureGroups = None,
    test: str = "auto",
    n_flips: int = 999,
    items: Items = None,
    adjacency: Adjacency = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> Bunch:
    """Map the importance of each feature, with an MLEM in a sphere around each voxel.

    This is :func:`sklearn_mlem.analysis.searchlight` on the voxels of a mask. It needs
    the extra ``neuro``.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    images : image, path, or list of them
        A 4D NIfTI image with a volume for each row of `features`, such as the betas of
        each condition in each run, or a list of images whose volumes are joined. A
        voxel that holds NaN is left out, with a warning, as if the mask lacked it.
    mask : image or path
        A 3D image in the same space, which is not zero in the voxels to analyse.
    radius : float
        The radius of the spheres, in millimetres.
    estimator, cv, groups, conditional, feature_groups, test, n_flips, items
        As in :func:`~sklearn_mlem.analysis.searchlight`. ``groups`` is the run of each
        volume, and ``items`` its condition.
    adjacency : {"faces", "edges", "corners"} or sparse matrix, default=None
        It adds a test of clusters, in which a voxel is joined to the 6 that share a
        face with it, the 18 that share an edge, or the 26 that share a corner. A matrix
        has a row and a column for each voxel of the mask.
    n_jobs, random_state, verbose
        As in :func:`~sklearn_mlem.analysis.layer_profile`.

    Returns
    -------
    result : Bunch
        ``table`` is the table of :func:`~sklearn_mlem.analysis.searchlight`, whose
        ``layer`` counts the voxels of the mask. ``voxels[layer]`` holds the indices
        (i, j, k) of that voxel. ``maps[column][feature]`` is a NIfTI image, for
        ``importance``, ``std``, ``weight``, ``score`` and each column of p-values. It
        is NaN outside the mask.

    Examples
    --------
    >>> import nibabel
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn_mlem.neuro import volume_searchlight
    >>> X = pd.DataFrame({"face": np.arange(60) % 2 == 0})
    >>> betas = np.random.default_rng(0).normal(size=(5, 5, 5, 60))
    >>> betas[2, 2, 2] += 4 * X["face"]
    >>> affine = np.diag([3.0, 3, 3, 1])
    >>> images = nibabel.Nifti1Image(betas, affine)
    >>> mask = nibabel.Nifti1Image(np.ones((5, 5, 5)), affine)
    >>> result = volume_searchlight(X, images, mask, radius=3, random_state=0)
    >>> int((result.maps["pvalue_fwer"]["face"].get_fdata() < 0.05).sum())
    7
    """
    brain = read_mask(mask)
    neighbors, links = sphere_neighbors(brain, radius), _links(brain, adjacency)
    responses = read_images(images, brain)
    if len(responses) != (n_rows := len(as_table(features))):
        raise InputError(
            f"The images hold {len(responses)} volumes, but the features have {n_rows} "
            "rows. Both need one for each stimulus.",
            parameter="images",
        )
    known = ~np.isnan(responses).any(axis=0)
    # If no voxel is known, all are kept, and the searchlight says why it refuses them.
    centres = np.flatnonzero(known | ~known.any())
    table = searchlight(
        features,
        responses,
        neighbors[centres],
        estimator=estimator,
        cv=cv,
        groups=groups,
        labels=centres,
        conditional=conditional,
        feature_groups=feature_groups,
        test=test,
        n_flips=n_flips,
        items=items,
        adjacency=None if links is None else links[centres][:, centres],
        n_jobs=n_jobs,
        random_state=random_state,
        verbose=verbose,
    )
    return Bunch(table=table, maps=_maps(table, brain, centres), voxels=brain.voxels)


def _links(mask: Brain, adjacency: Adjacency) -> sparse.csr_array | None:
    if isinstance(adjacency, str):
        check_option("adjacency", adjacency, tuple(_CONTACTS))
        reach = (_CONTACTS[adjacency] + 0.5) ** 0.5
        adjacency = radius_neighbors_graph(mask.voxels, reach)
    as_edges(adjacency, len(mask.voxels))  # which refuses another shape
    return None if adjacency is None else sparse.csr_array(adjacency)


def _maps(table: pd.DataFrame, mask: Brain, centres: np.ndarray) -> dict[str, dict]:
    names = table["feature"].iloc[: len(table) // len(centres)].tolist()
    values, maps = np.full((np.count_nonzero(mask.inside), len(names)), np.nan), {}
    for column in table.columns.difference(_UNMAPPED, sort=False):
        values[centres] = table[column].to_numpy().reshape(len(centres), -1)
        images = [to_image(own, mask) for own in values.T]
        maps[column] = dict(zip(names, images, strict=True))
    return maps
