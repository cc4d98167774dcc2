"""Recognise a query that is one of the training rows, so that it is not its own evidence.

A query is the training row that has the same identifier and values. Unless the identifier names
an entity, that may be chance, so more queries must match than chance explains. With no identifier,
at least half of them must, and a row that repeats must do so as often among them as in training.
"""

import re
from collections.abc import Callable
from functools import cached_property
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearkin._utils.parallel import map_tasks, spans
from nearkin._utils.typing import Ints
from nearkin.core.chance import MatchChance, beats_chance
from nearkin.distances.points import Points
from nearkin.search.neighbourhood import ranges
from nearkin.table import Table, TableEncoder
from nearkin.table.categories import Levels
from nearkin.table.entities import entity_keys

Hashes = NDArray[np.uint64]

_BLOCK_CELLS = 2**16
_SAME_COUNT = 0.5  # the most that chance makes a row as frequent in one table as in another
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")
_SPELLINGS: WeakKeyDictionary[Levels, dict[str, int]] = WeakKeyDictionary()


class Fingerprints:
    """The training rows as sorted 64-bit hashes, made when first needed.

    If the table holds only some of the training rows, ``chance`` gives that of them all.
    """

    def __init__(
        self, encoder: TableEncoder, table: Table, chance: Callable[[], MatchChance] | None = None
    ) -> None:
        self._encoder, self._table, self._given_chance = encoder, table, chance
        self._sorted: dict[tuple[str, ...], tuple[Hashes, Ints]] = {}

    @cached_property
    def chance(self) -> MatchChance:
        """The probabilities that a new case has the values of a training row."""
        if self._given_chance:
            return self._given_chance()
        points = self._encoder.points(self._table, notify=False)
        return MatchChance.of(points, hash_points(points))

    def find(self, queries: Table) -> Ints:
        """Return the training row that each query is, or -1. Repeats pair off in order."""
        identifiers = tuple(
            name
            for name in self._encoder.identifiers_
            if name in queries.names and not queries[name].missing().all()
        )
        known, rows = self._candidates(queries, identifiers)
        if not len(known):
            return np.full(len(queries), -1)
        asked, positions = self._sort(queries, identifiers)
        first, copies = _runs(known, asked)
        own_first, own_copies = _runs(asked, asked)
        found = copies > 0
        if not identifiers:
            found = (copies == own_copies) & self._are_training_rows(copies, own_copies)
        elif found.any() and set(identifiers).isdisjoint(self._encoder.entities_):
            n_found = int(found.sum())
            n_trials = max(n_found, min(len(asked), len(known)))
            found &= beats_chance(n_found, n_trials, self.chance.given_row)
        repeat = np.minimum(np.arange(len(asked)) - own_first, copies - 1)
        own = np.full(len(asked), -1)
        own[positions[found]] = rows[(first + repeat)[found]]
        return own

    def _are_training_rows(self, copies: Ints, own_copies: Ints) -> bool:
        """Judge queries by how often each occurs among the training rows, and among the queries."""
        n_queries = len(copies)
        n_equal, n_as_often = np.count_nonzero(copies), np.count_nonzero(copies == own_copies)
        if 2 * n_equal < n_queries:
            return False
        if n_as_often == n_queries == len(self._table) and not self._given_chance:
            return True
        chance = self.chance.any_row
        return beats_chance(int(n_equal), n_queries, chance) or beats_chance(
            int(n_as_often), n_queries, min(chance, _SAME_COUNT)
        )

    def _candidates(self, queries: Table, identifiers: tuple[str, ...]) -> tuple[Hashes, Ints]:
        """Return the sorted hashes of the training rows that the queries may be, and those rows.

        Encoding rows takes time, so only those with the queries' identifiers are encoded.
        """
        if identifiers not in self._sorted:
            if identifiers:
                hashes = _hash_identifiers(self._table, identifiers)
                self._sorted[identifiers] = hashes[order := np.argsort(hashes)], order
            else:
                self._sorted[identifiers] = self._sort(self._table, identifiers)
        hashes, rows = self._sorted[identifiers]
        if not identifiers:
            return hashes, rows
        wanted = np.unique(_hash_identifiers(queries, identifiers))
        if not len(rows := np.sort(rows[ranges(*_runs(hashes, wanted))])):
            return hashes[:0], rows
        hashes, order = self._sort(self._table.take(rows), identifiers)
        return hashes, rows[order]

    def _sort(self, table: Table, identifiers: tuple[str, ...]) -> tuple[Hashes, Ints]:
        hashes = hash_points(self._encoder.points(table, notify=False))
        if identifiers:
            hashes = _mix(hashes) + _hash_identifiers(table, identifiers)
        order = np.argsort(hashes, kind="stable")
        return hashes[order], order


def hash_points(points: Points) -> Hashes:
    """Return a 64-bit hash of each row."""
    hashes = np.zeros(points.n_rows, np.uint64)
    for block in points:
        hashes = _mix(hashes) + _hash_rows(block)
    return hashes


def _runs(ordered: Hashes, wanted: Hashes) -> tuple[Ints, Ints]:
    first = np.searchsorted(ordered, wanted)
    return first, np.searchsorted(ordered, wanted, "right") - first


def _mix(bits: Hashes) -> Hashes:
    """The finaliser of SplitMix64, which keeps 0 as 0."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return np.asarray(bits ^ (bits >> 31), np.uint64)


def _hash_cells(values: NDArray[Any], columns: NDArray[Any]) -> Hashes:
    """Hash each cell with its column. A zero gives 0, so that sparse and dense rows agree."""
    values = values.astype(float) + 0.0  # no negative zero
    values[np.isnan(values)] = np.nan
    return _mix(_mix(values.view(np.uint64)) * (2 * columns.astype(np.uint64) + 1))


def _hash_rows(block: Any) -> Hashes:
    n_rows, width = block.shape
    hashes = np.zeros(n_rows, np.uint64)
    if sparse.issparse(block):
        rows = np.repeat(np.arange(n_rows), np.diff(block.indptr))
        np.add.at(hashes, rows, _hash_cells(block.data, block.indices))
        return hashes

    def fill(span: slice) -> None:
        hashes[span] = _hash_cells(block[span], np.arange(width)).sum(1)

    if width:
        map_tasks(fill, spans(n_rows, _BLOCK_CELLS // width + 1), _BLOCK_CELLS * 1e-8)
    return hashes


def _hash_identifiers(table: Table, names: tuple[str, ...]) -> Hashes:
    return _hash_rows(np.column_stack([entity_keys(table[name]) for name in names]))


def labelled(table: Table, name: str, labels: set[str]) -> dict[int, str]:
    """Return the rows whose identifier, as `spelling` has it, is among the labels, and which."""
    column = table[name]
    if column.type == "text":
        wanted = _codes_spelled(column.levels, labels)
        rows = np.flatnonzero(np.isin(column.values, wanted, kind="sort"))
    elif column.type == "number":
        numbers = [float(label) for label in labels if _NUMBER.fullmatch(label)]
        rows = np.flatnonzero(np.isin(column.values, numbers, kind="sort"))
    else:
        rows = np.arange(len(table))
    spelled = zip(rows.tolist(), map(spelling, column.take(rows).display()), strict=True)
    return {row: label for row, label in spelled if label in labels}


def _codes_spelled(levels: Levels, labels: set[str]) -> list[int]:
    """Return the codes of the levels whose `spelling` is among the labels."""
    spell = str.strip if levels.is_text else spelling
    if levels not in _SPELLINGS:
        _SPELLINGS[levels] = dict(zip(map(spell, levels.values.tolist()), count()))
    codes = _SPELLINGS[levels]
    if len(codes) == len(levels):  # no two are spelled alike
        return [codes[label] for label in labels if label in codes]
    return [code for code, value in enumerate(levels.values.tolist()) if spell(value) in labels]


def spelling(identifier: Any) -> str:
    """Spell an identifier so that 7, 7.0 and "7" are one."""
    whole = isinstance(identifier, float) and identifier.is_integer()
    return str(int(identifier) if whole else identifier).strip()
