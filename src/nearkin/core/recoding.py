"""Follow the codes of one-hot categories as categories come and go, without encoding rows again.

A new category takes the next code, and when one goes the later codes close up. An index that was
built before keeps the old codes: its rows are translated as they are read, and queries are
translated back for it. To that index a new category is an unseen one.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import frozen_record
from nearkin._utils.typing import Floats
from nearkin.distances import Distance
from nearkin.distances.metrics import BuiltinDistance, level_table
from nearkin.distances.points import MISSING, UNSEEN, Points, Scales
from nearkin.table import Levels, TableEncoder
from nearkin.table.categories import Codes

CodeTables = dict[int, Codes]
"""For some columns of ``Points.codes``, what each code becomes; then `UNSEEN` and `MISSING`."""


class Recoding(NamedTuple):
    """A change of codes, in both directions.

    Attributes
    ----------
    forward : CodeTables
        From old to new. A category that has gone becomes 0, since only removed rows hold it.
    backward : CodeTables
        From new to old. A new category becomes `UNSEEN`.
    """

    forward: CodeTables
    backward: CodeTables

    @classmethod
    def between(cls, old: TableEncoder, new: TableEncoder) -> Self:
        """Compare two encoders, of which the second has either gained or lost categories."""
        forward, backward = {}, {}
        for at, field in old.schema_.fields.items():
            before, after = field.levels, new.schema_.fields[at].levels
            if field.used and len(before) != len(after):
                column = old.column_map_.span(field.name).in_block.start
                backward[column] = _old_codes(before, after)
                forward[column] = _table(np.zeros(len(before), int))
                kept = np.flatnonzero(backward[column] >= 0)
                forward[column][backward[column][kept]] = kept
        return cls(forward, backward)

    def then(self, later: Self) -> Self:
        """Return this change followed by a later one."""
        return type(self)(
            _chained(self.forward, later.forward), _chained(later.backward, self.backward)
        )

    def to_new(self, points: Points) -> Points:
        """Return training rows in the new codes."""
        return _translated(points, self.forward)

    def to_old(self, queries: Points) -> Points:
        """Return queries in the old codes."""
        return _translated(queries, self.backward)

    def new_values(self, distance: BuiltinDistance, values: list[Floats]) -> list[Floats]:
        """Translate the distinct values of each coordinate in ``distance.missing.listed``."""
        columns = (distance.missing.listed - len(distance.origin)).tolist()
        return [
            self.forward[column][old.astype(int)].astype(float) if column in self.forward else old
            for column, old in zip(columns, values, strict=True)
        ]

    def new_distance(self, distance: Distance, scales: Scales) -> BuiltinDistance:
        """Return the same distance for rows in the new codes, whose ``scales`` these are."""
        assert isinstance(distance, BuiltinDistance)
        terms, missing = distance.terms, distance.missing
        starts, level_terms = level_table(terms.formula, terms.weights, scales, terms.power)
        terms = frozen_record(terms._replace(level_starts=starts, level_terms=level_terms))
        if len(missing.listed):
            missing = missing._replace(values=self.new_values(distance, missing.values))
        return replace(distance, terms=terms, missing=missing)


def costs_as_unseen(old: TableEncoder, new: TableEncoder) -> bool:
    """Say whether a row is as far from each new category as it was from an unseen one.

    It is, unless a column's categories have different scales.
    """
    pairs = zip(old.fields_, new.fields_, strict=True)
    changed = (after for before, after in pairs if after is not before)
    return all(field.encoding != "zscored_one_hot" for field in changed)


def _old_codes(before: Levels, after: Levels) -> Codes:
    if len(after) > len(before):
        codes = np.arange(len(after))
        return _table(np.where(codes < len(before), codes, UNSEEN))
    return _table(before.find(after)[:-1])


def _table(codes: NDArray[np.integer]) -> Codes:
    """Append what the two negative codes become, so that they index the table from its end."""
    return np.append(codes, [UNSEEN, MISSING]).astype(np.int32)


def _chained(first: CodeTables, second: CodeTables) -> CodeTables:
    return first | second | {at: second[at][first[at]] for at in first.keys() & second.keys()}


def _translated(points: Points, tables: CodeTables) -> Points:
    if not tables:
        return points
    codes = points.codes.copy()
    for column, table in tables.items():
        codes[:, column] = table[codes[:, column]]
    return points._replace(codes=codes)
