"""Recognise a training row by its counter, such as an ``id`` that runs from 1.

A counter may restart in another file, or go on naming the same people. So a query is the training
row with its number only if the two have more values in common than chance can explain.
"""

from functools import cached_property

import numpy as np

from nearkin._utils.parallel import spans
from nearkin._utils.typing import Floats, Ints
from nearkin.table import Table, TableEncoder
from nearkin.table.entities import EntityIndex, entity_keys

_BLOCK_CELLS = 2**18
_SAMPLED_ROWS = 1000
_COMPARED_CELLS = 2**24
_ALIKE_PAIRS = 3  # so that a row or two entered twice do not set the standard
_UNCHANGED = 0.9  # the share of a case's values that are expected to be the same in a later file
_LEAST_EVIDENCE = 18.0  # a log-likelihood ratio that unrelated rows reach once in 65 million


class CounterMatcher:
    """Links queries to the rows of a training table, as the encoder has read it."""

    def __init__(self, encoder: TableEncoder, table: Table) -> None:
        self._encoder, self._table = encoder, table
        names = [] if table.is_sparse else encoder.counters_
        self._indexes = {name: EntityIndex.of(table, [name]) for name in names}

    def find(self, queries: Table) -> Ints:
        """Return the training row that has each query's counter and most of its values, or -1."""
        own = np.full(len(queries), -1)
        for name, index in self._indexes.items():
            if name not in queries.names:
                continue
            firsts, counts = index.find(entity_keys(queries[name])[:, None])
            candidates = np.flatnonzero(counts[:, 0])
            for span in spans(len(candidates), _BLOCK_CELLS // queries.shape[1] + 1):
                some = candidates[span]
                rows = index.rows[firsts[some, 0]]
                same = self._cells(queries.take(some)) == self._cells(self._table.take(rows))
                weights, least = self._test
                matched = same @ weights > least
                own[some[matched]] = rows[matched]
        return own

    @cached_property
    def _test(self) -> tuple[Floats, float]:
        """The weight of an equal value in each column, and the total that makes a match.

        The weights are the log-likelihood ratios of record linkage (Fellegi and Sunter, 1969).
        They take columns as independent, so a match must also beat nearly every pair of different
        training rows.
        """
        rows = np.arange(0, len(self._table), len(self._table) // _SAMPLED_ROWS + 1)
        cells = self._cells(self._table.take(rows))
        counts = [np.unique(column, return_counts=True)[1] for column in cells.T]
        equal_pairs = np.array([count @ (count - 1) for count in counts])
        chance = ((equal_pairs + 2) / (len(rows) * (len(rows) - 1) + 2)).clip(1e-4, _UNCHANGED)
        unequal = np.log((1 - _UNCHANGED) / (1 - chance))
        weights = np.log(_UNCHANGED / chance) - unequal
        shifts = range(1, min(len(cells) // 2, _COMPARED_CELLS // cells.size) + 1)
        pairs = [(cells == np.roll(cells, shift, axis=0)) @ weights for shift in shifts]
        by_chance = np.sort(np.concatenate([np.zeros(_ALIKE_PAIRS), *pairs]))[-_ALIKE_PAIRS]
        return weights, max(_LEAST_EVIDENCE - unequal.sum(), by_chance + 1e-9)

    def _cells(self, table: Table) -> Floats:
        """Return (rows, columns), the values that the distance looks at; infinity if missing."""
        points = self._encoder.points(table, notify=False)
        values = np.hstack([points.numbers, points.codes, points.places[:, ::2]])
        return np.where(np.isnan(values), np.inf, values)
