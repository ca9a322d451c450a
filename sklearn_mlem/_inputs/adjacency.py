"""Which layers are neighbours, for tests of clusters."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from .._checks import check_option
from .._stats.corrections import Edges
from ..exceptions import InputError

Adjacency = str | ArrayLike | None


def as_edges(adjacency: Adjacency, n_layers: int) -> Edges | None:
    """The links of a "line" of layers, or of a square matrix; None for None."""
    if adjacency is None:
        return None
    if isinstance(adjacency, str):
        check_option("adjacency", adjacency, ("line",))
        return np.arange(n_layers - 1), np.arange(1, n_layers)
    if (shape := np.shape(adjacency)) != (n_layers, n_layers):
        raise InputError(
            f"adjacency must be 'line', or have a row and a column for each of the "
            f"{n_layers} layers; got shape {shape}.",
            parameter="adjacency",
        )
    linked = sparse.csr_array(adjacency) != 0
    return sparse.triu(linked + linked.T, 1).nonzero()
