"""Maps of the stimuli in a plane, by multidimensional scaling."""

from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import eigh, orthogonal_procrustes
from scipy.spatial.distance import pdist, squareform
from sklearn.base import BaseEstimator
from sklearn.manifold import smacof

from .._checks import check_count
from .._engine.folds import RandomState, draw_seed
from .._engine.settings import Settings
from .._engine.wrappers import final_settings, seeded
from .._inputs.layers import Layers, LayersLike
from .._inputs.responses import (
    ConstantResponsesError,
    Responses,
)
from .._pairs.limits import check_limit
from ..exceptions import InputError
from ._baseline import neural_distances, subsample
from ._layers import map_layers, stack_layers

_MAX_STIMULI = 10_000


def mds_embedding(
    responses: LayersLike,
    *,
    max_stimuli: int = 1000,
    estimator: BaseEstimator | None = None,
    axis: int = 1,
    labels: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Place the stimuli in a plane, so as to keep each layer's neural distances.

    This is metric MDS (Kruskal 1964), started from the classical solution. Each map
    is turned or mirrored to match the one before it.

    Parameters
    ----------
    responses : array-like of shape (n_stimuli, n_layers, n_units), or mapping
        The responses, as in :func:`layer_profile`. Negative distances count as 0,
        and none may be NaN.
    max_stimuli : int, default=1000
        With more stimuli, all layers show one random sample of this size. The limit
        is 10,000.
    estimator : estimator, default=None
        The MLEM whose ``metric`` and ``response_transformer`` to use.
    axis, labels, n_jobs, verbose
        As in :func:`layer_profile`.
    random_state : int or RandomState, default=None
        Seeds the sample.

    Returns
    -------
    embedding : DataFrame of shape (n_layers * n_sampled, 6)
        ``layer``; ``stimulus``, its position among all ``n_stimuli``; ``x``; ``y``;
        the layer's ``stress``, which is the root of the squared errors of the
        distances over the squared distances, and 0 for a faithful map; and
        ``n_stimuli``. A constant layer gives NaN, with a warning.

    Examples
    --------
    >>> from sklearn_mlem.analysis import mds_embedding
    >>> from sklearn_mlem.datasets import make_mlem
    >>> responses = make_mlem(random_state=0).responses
    >>> mds_embedding(responses, max_stimuli=50, random_state=0).shape
    (50, 6)
    """
    check_count("max_stimuli", max_stimuli, 3)
    layers = Layers(responses, axis, labels)
    n_stimuli, *others = dict.fromkeys(map(len, layers.values()))
    if others or n_stimuli < 3:
        raise InputError(
            "All layers must hold the same stimuli, and at least 3; got "
            f"{' and '.join(map(str, [n_stimuli, *others]))}."
        )
    seed = draw_seed(random_state)
    rows = subsample(n_stimuli, max_stimuli, seed)
    size, remedy = len(rows), "Lower max_stimuli."
    check_limit(size, _MAX_STIMULI, "stimuli in a map", 8 * size**2, remedy)

    function = partial(_embed, final_settings(seeded(estimator, seed)), rows)
    tables = map_layers(function, layers, n_jobs=n_jobs, verbose=verbose)
    for before, table in pairwise(t for t in tables.values() if t is not None):
        points = table[["x", "y"]].to_numpy()
        rotation, _ = orthogonal_procrustes(points, before[["x", "y"]])
        table[["x", "y"]] = points @ rotation
    return stack_layers(tables, ["stimulus"]).assign(n_stimuli=n_stimuli)


def _embed(settings: Settings, rows: np.ndarray, y: Responses) -> pd.DataFrame:
    tile = neural_distances(settings, y).tile(rows, rows)
    if np.isnan(tile).any():
        i, j = rows[np.argwhere(np.isnan(tile))[0]]
        raise InputError(
            f"A map needs every distance, but that of rows {i} and {j} is NaN."
        )
    distances = np.maximum(squareform(tile, checks=False), 0)
    if not (scale := np.sqrt(np.mean(distances**2))):
        raise ConstantResponsesError
    # On one scale, SMACOF stops at the same point whatever the units of y.
    distances /= scale
    square = squareform(distances)
    points, _ = smacof(
        square, init=_classical(square), n_init=1, eps=1e-5, normalized_stress=False
    )
    points = points - points.mean(axis=0)
    stress = np.sqrt(np.mean((pdist(points) - distances) ** 2))
    x, y = scale * points.T
    return pd.DataFrame({"stimulus": rows, "x": x, "y": y, "stress": stress})


def _classical(distances: np.ndarray) -> np.ndarray:
    """Torgerson's scaling: the two main axes of the doubly centred squares."""
    inner = -(distances**2) / 2
    inner -= inner.mean(axis=0)
    inner -= inner.mean(axis=1, keepdims=True)
    values, vectors = eigh(inner, subset_by_index=(len(inner) - 2, len(inner) - 1))
    return (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1].copy()
