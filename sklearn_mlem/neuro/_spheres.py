"""Where a searchlight looks: spheres in a volume, and discs along a surface."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from sklearn.neighbors import KDTree, radius_neighbors_graph

from .._checks import check_option
from .._inputs.layers import LazySpheres
from ..exceptions import InputError
from ._images import Brain, Image, read_mask, require

# The largest squared step, in voxels, between two that touch in each way.
_CONTACTS = {"faces": 1, "edges": 2, "corners": 3}
# The units of all spheres together. A volume's cost time, and a surface's memory too.
_MAX_VOXELS, _MAX_VERTICES = 1_000_000_000, 200_000_000
_N_SAMPLED, _PATCH = 50, 256


class Volume:
    """The voxels of a mask, with a sphere around each."""

    def __init__(self, mask: Image, radius: float) -> None:
        self.brain = read_mask(mask)
        if self.brain.inside.ndim == 1:
            raise InputError(
                f"The mask is one row of {self.brain.inside.size:,} voxels, which is "
                "how a surface is stored. Vertices that follow each other there are "
                "not neighbours, so use surface_searchlight, with the surface's mesh.",
                parameter="mask",
            )
        self._points = self.brain.voxels @ self.brain.axes.T
        spacing = np.linalg.norm(self.brain.axes, axis=0).min()
        self._reach = _check_radius(radius, spacing)
        sample = self._points[:: len(self._points) // _N_SAMPLED + 1]
        sizes = KDTree(self._points).query_radius(sample, self._reach, count_only=True)
        _check_size(radius, sizes.mean(), len(self._points), _MAX_VOXELS)

    def spheres(self, kept: np.ndarray) -> LazySpheres:
        """Among the `kept` units, those within the radius of each, itself included."""
        tree = KDTree(points := self._points[kept])

        def rows(run: slice) -> sparse.csr_array:
            found = tree.query_radius(points[run], self._reach)
            indices, starts = np.concatenate(found), np.cumsum([0, *map(len, found)])
            parts = np.ones(len(indices)), indices, starts
            return sparse.csr_array(parts, (len(found), len(points))).sorted_indices()

        sizes = tree.query_radius(points, self._reach, count_only=True)
        return LazySpheres(rows, sizes)

    def links(self, contact: str) -> Any:
        """Which units touch."""
        check_option("adjacency", contact, tuple(_CONTACTS))
        reach = (_CONTACTS[contact] + 0.5) ** 0.5
        return radius_neighbors_graph(self.brain.voxels, reach)

    def to_image(self, values: np.ndarray) -> Any:
        """A NIfTI image with a value for each unit."""
        return self.brain.to_image(values)


class Surface:
    """The vertices of a mesh, with a disc around each."""

    def __init__(self, mesh: Any, mask: Image | None, radius: float) -> None:
        self._mesh, parts = None, [mesh]
        if isinstance(mesh, require("nilearn.surface").PolyMesh):
            self._mesh, parts = mesh, [part for _, part in sorted(mesh.parts.items())]
        points, graphs = zip(*map(_read_mesh, parts), strict=True)
        self._points = np.concatenate(points)
        self._graph = sparse.csr_array(sparse.block_diag(graphs))
        inside = np.ones(len(self._points), dtype=bool)
        inside = inside if mask is None else read_mask(mask).inside
        if inside.shape != (len(self._points),):
            raise InputError(
                f"The mesh has {len(self._points):,} vertices, but the mask has shape "
                f"{inside.shape}. It needs a value for each vertex.",
                parameter="mask",
            )
        self.brain = Brain(inside, name="mesh")
        self._reach = _check_radius(radius, np.median(self._graph.data) / 2)
        sample = np.arange(0, len(inside), len(inside) // _N_SAMPLED + 1)
        sizes = np.isfinite(dijkstra(self._graph, indices=sample, limit=self._reach))
        size = sizes[:, inside].sum(axis=1).mean()
        _check_size(radius, size, int(inside.sum()), _MAX_VERTICES)

    def spheres(self, kept: np.ndarray) -> LazySpheres:
        """Among the `kept` units, those within the radius of each, along the edges."""
        units = np.flatnonzero(self.brain.inside)[kept]
        order = np.asarray(KDTree(self._points[units]).get_arrays()[1])
        discs = sparse.vstack(list(self._discs(units, order)), format="csr")
        rows = order.argsort()
        sizes = np.diff(discs.indptr)[rows]
        return LazySpheres(lambda run: discs[rows[run]].astype(float), sizes)

    def _discs(self, units: np.ndarray, order: np.ndarray) -> Iterator[Any]:
        """The discs of a patch of nearby centres at a time, in linear time.

        No path is shorter than a straight line, so a patch needs only the part of the
        mesh that is near it in space.
        """
        tree, columns = KDTree(self._points), np.full(len(self._points), -1, np.int32)
        columns[units] = np.arange(len(units))
        for centres in np.array_split(units[order], len(units) // _PATCH + 1):
            balls = tree.query_radius(self._points[centres], self._reach)
            near = np.flatnonzero(np.bincount(np.concatenate(balls)))
            graph, starts = self._graph[near][:, near], near.searchsorted(centres)
            lengths = dijkstra(graph, indices=starts, limit=self._reach)
            own = sparse.csr_array(np.isfinite(lengths) & (columns[near] >= 0))
            parts = own.data, columns[near][own.indices], own.indptr
            yield sparse.csr_array(parts, (len(centres), len(units)))

    def links(self, contact: str) -> Any:
        """Which units share an edge."""
        check_option("adjacency", contact, ("edges",))
        return self._graph[self.brain.inside][:, self.brain.inside]

    def to_image(self, values: np.ndarray) -> Any:
        """A SurfaceImage on nilearn's PolyMesh, and else a GIFTI image."""
        full = np.full(len(self._points), np.nan)
        full[self.brain.inside] = values
        if self._mesh is None:
            gifti = require("nibabel.gifti")
            return gifti.GiftiImage(darrays=[gifti.GiftiDataArray(full.astype("f4"))])
        parts = dict(sorted(self._mesh.parts.items()))
        ends = np.cumsum([part.n_vertices for part in parts.values()])
        data = dict(zip(parts, np.split(full, ends[:-1]), strict=True))
        return require("nilearn.surface").SurfaceImage(self._mesh, data)


def _read_mesh(source: Any) -> tuple[np.ndarray, sparse.csr_array]:
    """The places of the vertices, and the length of each edge in both directions."""
    if hasattr(source, "darrays"):
        source = source.agg_data(("pointset", "triangle"))
    try:
        mesh = require("nilearn.surface").load_surf_mesh(source)
    except ValueError as error:
        message = f"mesh must hold the vertices and faces of a surface: {error}"
        raise InputError(message, parameter="mesh") from None
    points = np.asarray(mesh.coordinates, float)
    faces = np.asarray(mesh.faces, np.int32)
    ends = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    linked = sparse.csr_array((np.ones(faces.size), ends), (len(points),) * 2)
    i, j = (linked + linked.T).nonzero()
    # An edge of length 0 would be no edge.
    lengths = np.maximum(np.linalg.norm(points[i] - points[j], axis=1), 1e-12)
    return points, sparse.csr_array((lengths, (i, j)), linked.shape)


def _check_radius(radius: float, spacing: float) -> float:
    """How far a sphere reaches: a unit at exactly the radius is inside."""
    if not isinstance(radius, Real) or not 0 < float(radius) < np.inf:
        message = f"radius must be a positive number of millimetres; got {radius!r}."
        raise InputError(message, parameter="radius")
    if (reach := radius * (1 + 1e-6)) < spacing:
        raise InputError(
            f"radius={radius:g} is below the {spacing:.3g} mm between the closest "
            "voxels or vertices, so a sphere would hold only its centre. The radius is "
            "in millimetres, not in metres or voxels.",
            parameter="radius",
        )
    return reach


def _check_size(radius: float, size: float, n_spheres: int, limit: int) -> None:
    if size * n_spheres > limit:
        raise InputError(
            f"With radius={radius:g}, each of the {n_spheres:,} spheres holds about "
            f"{size:,.0f} voxels or vertices. The limit is {limit:,} in all spheres "
            "together. Use a smaller radius or mask; 4 to 12 mm is usual.",
            parameter="radius",
        )
