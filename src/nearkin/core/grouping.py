"""The rows that every default fold keeps together: those of one entity, and copies."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from nearkin._utils.typing import Ints
from nearkin.core.copies import find_copies
from nearkin.distances.points import Points
from nearkin.table import Table, TableEncoder
from nearkin.table.entities import connect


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
