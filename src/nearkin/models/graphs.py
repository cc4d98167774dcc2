"""Neighbours as a sparse matrix, of the kind that scikit-learn is set to use."""

from typing import TypeAlias

import numpy as np
from scipy import sparse
from sklearn import get_config

from nearkin._utils.errors import unknown
from nearkin._utils.typing import Floats, Ints

Graph: TypeAlias = sparse.csr_matrix | sparse.csr_array


def neighbour_graph(distances: Floats, rows: Ints, counts: Ints, n_rows: int, mode: str) -> Graph:
    """Return a matrix with a row for each query, which has ``counts`` of the neighbours."""
    starts = np.concatenate([[0], np.cumsum(counts)])
    if mode == "connectivity":
        distances = np.ones(len(rows))
    arrays = get_config().get("sparse_interface") == "sparray"
    matrix = sparse.csr_array if arrays else sparse.csr_matrix
    return matrix((distances, rows, starts), shape=(len(counts), n_rows))


def check_mode(mode: str) -> None:
    """Refuse a ``mode`` that `neighbour_graph` does not know."""
    if mode not in ("connectivity", "distance"):
        raise unknown("mode", mode, ("connectivity", "distance"))
