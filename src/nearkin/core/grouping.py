"""The rows that every default fold keeps together: those of one entity, and copies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nearkin._utils.typing import Ints
from nearkin.core.copies import find_copies
from nearkin.distances.points import Points
from nearkin.table import Table, TableEncoder


class Grouping(NamedTuple):
    """Which rows must not be evidence for each other.

    Attributes
    ----------
    codes : (rows,) int64 or None
        Each row's group, from 0. None if every row stands alone.
    notes : tuple of str
        What was kept together, in sentences to print beside a score.
    """

    codes: Ints | None = None
    notes: tuple[str, ...] = ()


def group_rows(
    encoder: TableEncoder,
    table: Table,
    points: Points,
    targets: NDArray[Any],
    groups: Ints | None = None,
) -> Grouping:
    """Join the rows of each entity, the copies, and the ``groups`` that the user gave."""
    links, notes = [], []
    if groups is not None:
        links.append(groups)
    if entities := encoder.entity_groups(table):
        links.append(entities.codes)
        notes.append(
            f"Rows were kept together by {' and '.join(map(repr, entities.columns))} "
            f"({entities.codes.max() + 1:,} different ones in {points.n_rows:,} rows), so each "
            "is treated as a new one."
        )
    before = connect(links).max() + 1 if links else points.n_rows
    copies = find_copies(points, targets)
    joined = connect([*links, copies]) if links else copies
    if joined.max() + 1 < before:
        count = points.n_rows - int(copies.max()) - 1
        notes.append(
            f"{count:,} of the {points.n_rows:,} rows {'is a copy' if count == 1 else 'are copies'}"
            " of another row. Copies were kept together, so none is predicted from its original."
        )
    if groups is None and not 1 < joined.max() + 1 < points.n_rows:
        return Grouping()  # one group cannot be split
    return Grouping(joined if joined.max() else groups, tuple(notes))


def connect(links: Sequence[Ints]) -> Ints:
    """Number the rows so that any two that share a code in one of the ``links`` share a number."""
    n_rows = len(links[0])
    # In this graph each row is joined to a node for each of its codes.
    offsets = n_rows + np.cumsum([0, *(codes.max() + 1 for codes in links)])
    ends = np.concatenate([codes + offset for codes, offset in zip(links, offsets, strict=False)])
    edges = np.tile(np.arange(n_rows), len(links)), ends
    graph = sparse.coo_array((np.ones(len(ends), bool), edges), shape=(offsets[-1],) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][:n_rows], np.int64)
