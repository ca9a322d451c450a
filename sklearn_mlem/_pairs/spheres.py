"""The responses of many small, overlapping sets of units, laid out to be summed."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from .blocks import BLOCK_SIZE
from .distances import EUCLIDEAN_POWERS, Metric, dual

# The numbers in a stack of distances that stays in the processor's nearest caches.
CACHED_SIZE = 40_000
MAX_SPHERES = 2048


def runs_of_spheres(sizes: np.ndarray, n_stimuli: int) -> Iterator[slice]:
    """Consecutive spheres whose responses, padded to the largest, fill one block."""
    start = 0
    while start < len(sizes):
        widths = np.maximum.accumulate(sizes[start : start + MAX_SPHERES])
        filled = n_stimuli * widths * np.arange(1, len(widths) + 1)
        stop = start + max(1, int(np.count_nonzero(filled <= BLOCK_SIZE)))
        yield slice(start, stop)
        start = stop


class Spheres:
    """Responses whose squared distances are a power of the `metric` in each sphere.

    `columns` has a row for each stimulus. `members` marks the columns of each sphere,
    and `index` lists them, padded with the last one, which is 0. Spheres share their
    columns unless the metric scales each sphere's rows.
    """

    def __init__(
        self, y: np.ndarray, neighbors: sparse.csr_array, metric: Metric
    ) -> None:
        self._power = EUCLIDEAN_POWERS[metric]
        sizes, starts = np.diff(neighbors.indptr), neighbors.indptr[:-1]
        if metric in ("cosine", "correlation"):
            positions = np.arange(neighbors.nnz)
            columns = y[:, neighbors.indices].astype(float)
            if metric == "correlation":
                means = np.add.reduceat(columns, starts, axis=1) / sizes
                columns -= means.repeat(sizes, axis=1)
            norms = np.sqrt(2 * np.add.reduceat(columns**2, starts, axis=1))
            columns /= np.where(norms > 0, norms, np.inf).repeat(sizes, axis=1)
        else:
            units, positions = np.unique_inverse(neighbors.indices)
            columns = y[:, units].astype(float)
        self.columns = np.zeros((len(y), columns.shape[1] + 1))
        np.subtract(columns, columns.mean(axis=0), out=self.columns[:, :-1])
        entries = np.ones(len(positions)), positions, neighbors.indptr
        self.members = sparse.csr_array(entries, (len(sizes), columns.shape[1] + 1))
        self.index = np.full((len(sizes), sizes.max()), columns.shape[1])
        self.index[np.arange(sizes.max()) < sizes[:, None]] = positions

    def __len__(self) -> int:
        return len(self.index)

    def targets(self, exponent: int) -> Iterator[np.ndarray]:
        """This power of the distances, in stacks of a few spheres."""
        n_stimuli, power = len(self.columns), exponent * self._power / 2
        units, step = self.columns.T.copy(), max(1, CACHED_SIZE // n_stimuli**2)
        for start in range(0, len(self), step):
            y = units[self.index[start : start + step]].mT
            lifted = np.ones((len(y), n_stimuli, y.shape[2] + 2))
            lifted[..., :-2] = y
            lifted[..., -1] = norms = np.einsum("sij,sij->si", y, y)
            duals = dual(lifted.reshape(-1, lifted.shape[2])).reshape(lifted.shape)
            squares = duals @ lifted.mT
            if power < 1:  # a root would magnify what rounding leaves of a zero
                squares[squares < 1e-14 * (norms[:, None] + norms[..., None])] = 0
            yield squares if power == 1 else squares**power
