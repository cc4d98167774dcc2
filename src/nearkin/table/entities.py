"""Tell which rows belong to the same entity, from their identifiers."""

import re
from collections.abc import Sequence
from hashlib import blake2b
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from nearkin._utils.typing import Floats, Ints
from nearkin.table.column import LARGEST_EXACT, Column
from nearkin.table.parsing.text import comparison_keys
from nearkin.table.table import Table

_NUMBER = re.compile(r"(\d{1,30})(?:\.0)?|\d(?:[-. /]?\d){7,29}")  # whole, or long and punctuated
_CACHED = "entity", None
_LARGEST_GROUP = 0.2  # of the rows, so that five folds can still be made


class EntityGroups(NamedTuple):
    """The rows of a table that belong together.

    Attributes
    ----------
    columns : tuple of str
        The identifiers that join rows, each of which has a value on several rows.
    codes : (rows,) int64
        From 0. Rows that share a value in any of the columns have the same code.
    """

    columns: tuple[str, ...]
    codes: Ints


def entity_keys(column: Column) -> Floats:
    """Return a number for each cell that is the same for the same identifier; NaN if missing.

    Spaces, letter case, leading zeros and the punctuation of a long number are forgiven, since
    two exports of one identifier often differ in them.

    >>> entity_keys(Column.of(["007", " 7", "09-00-003-870", None])).tolist()
    [7.0, 7.0, 900003870.0, nan]
    """
    if column.type == "nested":
        return np.full(len(column.values), np.nan)
    if column.type == "number":
        values = column.values.astype(float)
        if not np.count_nonzero(
            (values < 0) | (values >= LARGEST_EXACT) | (np.floor(values) < values)
        ):
            return values
    text = column.as_text()
    levels = text.levels
    if (keys := levels.readings.get(_CACHED)) is None:  # a level's key is worked out when needed
        keys = levels.readings[_CACHED] = np.append(
            np.where(levels.missing, np.nan, np.inf), np.nan
        )
    found = keys.take(text.values)
    if len(codes := text.values[found == np.inf]):
        codes = np.unique(codes) if len(codes) > 1 else codes
        keys[codes] = _keys_of(list(map(levels.labels.__getitem__, codes.tolist())))
        found = keys.take(text.values)
    return found


def _keys_of(labels: list[str]) -> Floats:
    """Return a whole number as itself, and anything else as a negative 52-bit hash."""
    labels = comparison_keys(labels)
    keys, hashed = np.empty(len(labels)), [True] * len(labels)
    for at, match in enumerate(map(_NUMBER.fullmatch, labels)):
        if match:
            number = int(match[1] or re.sub(r"\D", "", match[0]))
            if number < LARGEST_EXACT:
                keys[at], hashed[at] = number, False
            else:
                labels[at] = str(number)
    digests = [
        blake2b(label.encode("utf-8", "replace")).digest()[:8] for label in compress(labels, hashed)
    ]
    keys[np.array(hashed, bool)] = -1.0 - (np.frombuffer(b"".join(digests), "<u8") >> np.uint64(12))
    return keys


class EntityIndex:
    """Finds the rows of a table that carry given identifiers.

    Parameters
    ----------
    keys : (rows, width) float64
        The `entity_keys` of each identifier column.
    rows : (rows,) int64, optional
        The numbers of those rows, if they are only some of the table's.
    n_rows : int, optional
        The number of rows in that table.

    Attributes
    ----------
    rows : (width * rows,) int64
        The rows sorted by each column's keys, one column after another.
    """

    def __init__(self, keys: Floats, rows: Ints | None = None, n_rows: int | None = None) -> None:
        self.keys, self.n_rows, self.width = keys, n_rows or len(keys), keys.shape[1]
        order = np.argsort(keys.T, axis=1, kind="stable")
        self._sorted = np.take_along_axis(keys.T, order, 1)
        self.rows = order.ravel() if rows is None else rows[order.ravel()]

    @classmethod
    def of(cls, table: Table, names: Sequence[str]) -> Self:
        """Index all the rows of a table by some of its columns."""
        return cls(np.array([entity_keys(table[name]) for name in names]).T)

    def rows_with(self, keys: Floats) -> Ints:
        """Return, in order, the rows that carry any of (queries, width) keys."""
        firsts, counts = self.find(keys)
        spans = set(zip(firsts[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True))
        parts = [self.rows[first : first + count] for first, count in spans]
        return np.unique(np.concatenate([self.rows[:0], *parts]))

    def find(self, keys: Floats) -> tuple[Ints, Ints]:
        """Return where in `rows` the rows of each of (queries, width) keys start, and how many."""
        firsts, counts = np.empty((2, *keys.shape), np.int64)
        for at, known in enumerate(self._sorted):
            first = known.searchsorted(keys[:, at])
            firsts[:, at] = first + at * len(known)
            counts[:, at] = known.searchsorted(keys[:, at], "right") - first
        counts[np.isnan(keys)] = 0
        return firsts, counts


def entity_groups(table: Table, names: Sequence[str]) -> EntityGroups | None:
    """Group the rows that share a value of any of these identifiers; None if no rows do.

    Identifiers that cross, as customers and products do, would chain most rows into one group.
    So the one that joins most rows comes first, and each other is used only if it leaves every
    group small enough for cross-validation.
    """
    n_rows = len(table)
    firsts = {name: _first_rows(entity_keys(table[name])) for name in names if name in table.names}
    joined = {name: np.count_nonzero(first != np.arange(n_rows)) for name, first in firsts.items()}
    groups = None
    for name in sorted(filter(joined.get, firsts), key=lambda name: -joined[name]):
        columns: tuple[str, ...] = (*groups.columns, name) if groups else (name,)
        codes = connect([firsts[column] for column in columns])
        most = max(_largest(groups.codes), _LARGEST_GROUP * n_rows) if groups else n_rows
        if _largest(codes) <= most:
            groups = EntityGroups(columns, codes)
    return groups


def _largest(codes: Ints) -> int:
    return int(np.bincount(codes).max())


def _first_rows(keys: Floats) -> Ints:
    """Return the first row that has each row's key; a row with none is its own."""
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    return np.where(np.isnan(keys), np.arange(len(keys)), firsts[codes])


def connect(links: Sequence[Ints]) -> Ints:
    """Number the rows so that any two that share a code in one of the ``links`` share a number."""
    from scipy.sparse.csgraph import connected_components

    n_rows = len(links[0])
    # In this graph each row is joined to a node for each of its codes.
    offsets = n_rows + np.cumsum([0, *(codes.max() + 1 for codes in links)])
    ends = np.concatenate([codes + offset for codes, offset in zip(links, offsets, strict=False)])
    edges = np.tile(np.arange(n_rows), len(links)), ends
    graph = sparse.coo_array((np.ones(len(ends), bool), edges), shape=(offsets[-1],) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][:n_rows], np.int64)
