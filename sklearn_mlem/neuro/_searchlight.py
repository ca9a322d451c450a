"""A searchlight through a volume or along a surface, from images to maps."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from .._checks import check_count, check_flag, check_option
from .._engine.evaluator import Evaluator
from .._engine.folds import CV, RandomState
from .._engine.layers import naming
from .._engine.questions import FeatureGroups
from .._engine.result import Result
from .._inputs.layers import Adjacency, as_edges
from .._inputs.recordings import equalising_gains, units_without_nan
from .._inputs.responses import as_responses
from .._inputs.subjects import BySubject, Subjects
from .._inputs.tables import as_table
from .._stats.corrections import Edges
from ..analysis import searchlight
from ..analysis._subjects import Trials, profile_subjects
from ..exceptions import InputError
from ._images import Brain, Image, Images, Scan, check_grid, open_images, read_images
from ._spheres import Surface, Volume


def volume_searchlight(
    features: BySubject,
    images: Images | Mapping[Any, Images],
    mask: Image,
    radius: float,
    *,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: BySubject | None = None,
    conditional: bool = True,
    feature_groups: FeatureGroups = None,
    test: str = "auto",
    n_flips: int = 999,
    items: BySubject | None = None,
    adjacency: Adjacency = None,
    standardize: bool = True,
    statistic: str = "importance",
    return_subjects: bool = False,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> Bunch:
    """Map the importance of each feature, with an MLEM in a sphere around each voxel.

    This is :func:`sklearn_mlem.analysis.searchlight` on the voxels of a mask. It needs
    the extra ``neuro``. With the images of several subjects, which are read one after
    another, each sphere gets the tests of :func:`~sklearn_mlem.analysis.group_profile`.
    For a group test of your own, take the subjects' maps of ``z``, and never those of
    ``weight``, which cannot be negative.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features. Subjects may each have their own, as well as their own `groups`
        and `items`, as in :func:`~sklearn_mlem.analysis.group_profile`.
    images : image, path, list of them, or mapping
        A 4D NIfTI image with a volume for each row of `features`, such as the betas of
        each condition in each run, or a list of images whose volumes are joined. A
        voxel that holds NaN is left out, as if the mask lacked it. A mapping holds
        such images under the name of each subject, all on the grid of the mask. A voxel
        that any subject lacks then gives NaN.
    mask : image or path
        A 3D image in the same space, which is not zero in the voxels to analyse.
    radius : float
        The radius of the spheres, in millimetres.
    estimator, cv, groups, conditional, feature_groups, test, n_flips, items
        As in :func:`~sklearn_mlem.analysis.searchlight`. ``groups`` is the run of each
        volume, and ``items`` its condition. With subjects, ``n_flips`` is the number of
        their flips.
    adjacency : {"faces", "edges", "corners"} or sparse matrix, default=None
        It adds a test of clusters, in which a voxel is joined to the 6 that share a
        face with it, the 18 that share an edge, or the 26 that share a corner. A matrix
        has a row and a column for each voxel of the mask.
    standardize : bool, default=True
        Whether the voxels are equalised, as :func:`read_recording` describes.
    statistic, return_subjects
        For subjects only, as in :func:`~sklearn_mlem.analysis.group_profile`.
    n_jobs, random_state, verbose
        As in :func:`~sklearn_mlem.analysis.layer_profile`.

    Returns
    -------
    result : Bunch
        ``table`` is the table of :func:`~sklearn_mlem.analysis.searchlight`, whose
        ``layer`` counts the voxels of the mask. ``voxels[layer]`` holds the indices
        (i, j, k) of that voxel. ``maps[column][feature]`` is a NIfTI image, for each
        column of numbers, and of truth values as 1 and 0. It is NaN outside the mask,
        and is made each time that it is read. With subjects, ``table`` has the columns
        of ``group_profile``, and ``return_subjects`` adds its table ``each``.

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
    return _search(
        Volume(mask, radius),
        features,
        images,
        adjacency,
        standardize,
        estimator=estimator,
        cv=cv,
        groups=groups,
        conditional=conditional,
        feature_groups=feature_groups,
        test=test,
        n_flips=n_flips,
        items=items,
        statistic=statistic,
        return_subjects=return_subjects,
        n_jobs=n_jobs,
        random_state=random_state,
        verbose=verbose,
    )


def surface_searchlight(
    features: BySubject,
    images: Images | Mapping[Any, Images],
    mesh: Any,
    radius: float,
    *,
    mask: Image | None = None,
    estimator: BaseEstimator | None = None,
    cv: CV = None,
    groups: BySubject | None = None,
    conditional: bool = True,
    feature_groups: FeatureGroups = None,
    test: str = "auto",
    n_flips: int = 999,
    items: BySubject | None = None,
    adjacency: Adjacency = None,
    standardize: bool = True,
    statistic: str = "importance",
    return_subjects: bool = False,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> Bunch:
    """Map the importance of each feature, with an MLEM in a disc around each vertex.

    This is the twin of :func:`volume_searchlight`. Distances are the shortest paths
    along the edges of the mesh, so a disc does not jump across a sulcus.

    Parameters
    ----------
    features : array-like of shape (n_stimuli, n_features)
        The features.
    images : image, path, list of them, or mapping
        A value at each vertex for each row of `features`, as GIFTI, MGH or nilearn's
        ``SurfaceImage``. A vertex that holds NaN is left out. A mapping holds those of
        each subject, all on this mesh.
    mesh : path, mesh, or pair of arrays
        The surface, as GIFTI, a FreeSurfer file, or its coordinates and faces. For both
        hemispheres, give nilearn's ``PolyMesh``, such as ``images.mesh``. An inflated
        surface distorts distances, so use the pial, white or middle one.
    radius : float
        The radius of the discs, in millimetres.
    mask : image, path or array of shape (n_vertices,), default=None
        It is not zero in the vertices to analyse. By default, all are.
    estimator, cv, groups, conditional, feature_groups, test, n_flips, items
        As in :func:`volume_searchlight`.
    adjacency : "edges" or sparse matrix, default=None
        It adds a test of clusters, in which the edges of the mesh join the vertices.
    standardize, statistic, return_subjects, n_jobs, random_state, verbose
        As in :func:`volume_searchlight`.

    Returns
    -------
    result : Bunch
        As from :func:`volume_searchlight`, with ``vertices[layer]`` as the number of
        that vertex, counting the left hemisphere first. The maps are ``SurfaceImage``
        objects if `mesh` is a ``PolyMesh``, and otherwise GIFTI images.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn_mlem.neuro import surface_searchlight
    >>> points = np.array([[k, k % 2, 0] for k in range(20)])  # a strip of triangles
    >>> faces = np.array([[k, k + 1, k + 2] for k in range(18)])
    >>> X = pd.DataFrame({"face": np.arange(60) % 2 == 0})
    >>> betas = np.random.default_rng(0).normal(size=(60, 20))
    >>> betas[:, 10] += 4 * X["face"]
    >>> result = surface_searchlight(X, betas, (points, faces), 2, random_state=0)
    >>> result.table.query("pvalue_fwer < 0.05")["layer"].tolist()
    [8, 9, 10, 11, 12]
    """
    return _search(
        Surface(mesh, mask, radius),
        features,
        images,
        adjacency,
        standardize,
        estimator=estimator,
        cv=cv,
        groups=groups,
        conditional=conditional,
        feature_groups=feature_groups,
        test=test,
        n_flips=n_flips,
        items=items,
        statistic=statistic,
        return_subjects=return_subjects,
        n_jobs=n_jobs,
        random_state=random_state,
        verbose=verbose,
    )


def _search(
    space: Volume | Surface,
    features: Any,
    images: Images | Mapping[Any, Images],
    adjacency: Adjacency,
    standardize: bool,
    return_subjects: bool,
    **options: Any,
) -> Bunch:
    """The searchlight of either kind of space."""
    check_flag("standardize", standardize)
    check_flag("return_subjects", return_subjects)
    places, result = space.brain.voxels, Bunch()
    links = space.links(adjacency) if isinstance(adjacency, str) else adjacency
    edges = as_edges(links, len(places))  # which refuses another shape

    if isinstance(images, Mapping):
        given = space, features, images, edges, standardize, return_subjects
        table, each = _group(*given, **options)
        if return_subjects:
            result.each = each
    elif options.pop("statistic") != "importance" or return_subjects:
        raise InputError(
            "statistic and return_subjects are for several subjects. Give images as a "
            "mapping from each subject's name to theirs."
        )
    else:
        y, centres = _responses(space, features, images, standardize)
        if links is not None:
            links = sparse.csr_array(links)[centres][:, centres]
        spheres: Any = space.spheres(centres)
        table = searchlight(
            features, y, spheres, labels=centres, adjacency=links, **options
        )

    numbers = table.drop(columns=["layer", "feature"])
    maps = {
        column: _Maps(space, table, column)
        for column in numbers.select_dtypes(["number", "bool", "boolean"])
    }
    if isinstance(space, Surface):
        return Bunch(table=table, maps=maps, vertices=places[:, 0], **result)
    return Bunch(table=table, maps=maps, voxels=places, **result)


def _group(
    space: Volume | Surface,
    features: BySubject,
    images: Mapping[Any, Images],
    edges: Edges | None,
    standardize: bool,
    return_subjects: bool,
    *,
    groups: BySubject | None,
    items: BySubject | None,
    test: str,
    n_flips: int,
    n_jobs: int | None,
    **options: Any,
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The searchlight of each subject in turn, and the tests across them."""
    check_option("test", test, ("auto",))
    check_count("n_flips", n_flips, 19)
    unread: Any = {name: {0: images[name]} for name in images}
    trials = Trials(Subjects(unread, 1, None), features, groups, items, {})
    for name in images:  # headers only, so that the last subject fails at once
        with naming(f"For subject {name!r}: "):
            _check_space(open_images(images[name]), space.brain)
    n_places = int(space.brain.inside.sum())

    def measure(name: Hashable, evaluator: Evaluator, raw: bool) -> Result | None:
        if raw and not standardize:
            return None
        with naming(f"For subject {name!r}: "):
            given = space, trials.tables[name], images[name]
            y, units = _responses(*given, standardize and not raw)
            y = as_responses(y).units("searchlight")
            spheres: Any = space.spheres(units)
            own = evaluator.spheres(y, spheres, n_jobs)
        return Result.join({tuple(units): own}, n_places)

    layers = range(n_places)
    options["n_permutations"] = n_flips
    return profile_subjects(trials, layers, measure, edges, return_subjects, **options)


def _check_space(scans: list[Scan], brain: Brain) -> None:
    try:
        for scan in scans:
            check_grid(scan, brain)
    except InputError as error:
        raise InputError(
            f"{str(error).partition('. ')[0].rstrip('.')}. All subjects must be in one "
            "standard space and on one grid, so normalise and resample their images "
            "first. For subjects in their own spaces, use regions and group_profile.",
            parameter="images",
        ) from None


def _responses(
    space: Volume | Surface, features: ArrayLike, images: Images, standardize: bool
) -> tuple[np.ndarray, np.ndarray]:
    """One subject's responses in the units that hold no NaN, and those units."""
    y = read_images(images, space.brain)
    if len(y) != (n_rows := len(as_table(features))):
        raise InputError(
            f"The images hold {len(y)} volumes, but the features have {n_rows} rows. "
            "Both need one for each stimulus.",
            parameter="images",
        )
    y = y.take(units := np.flatnonzero(units_without_nan(y)), axis=1)
    if standardize:
        y *= equalising_gains(y)
    return y, units


class _Maps(Mapping[Hashable, Any]):
    """Each feature's image of one column. An image takes far more room than a mask."""

    def __init__(
        self, space: Volume | Surface, table: pd.DataFrame, column: str
    ) -> None:
        self._space, self._units = space, table["layer"].unique()
        values = table[column].to_numpy(float, copy=True, na_value=np.nan)
        values = values.reshape(len(self._units), -1).T
        self._values = dict(zip(table["feature"][: len(values)], values, strict=True))

    def __getitem__(self, feature: Hashable) -> Any:
        values = np.full(np.count_nonzero(self._space.brain.inside), np.nan)
        values[self._units] = self._values[feature]
        return self._space.to_image(values)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<Maps of {list(self)}>"
