"""Embedded training rows among which an entity is at most one of a query's neighbours."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import frozen
from nearkin._utils.stored import State
from nearkin._utils.typing import Floats, Ints, TableLike
from nearkin.auto.training_set import EmbeddedTrainingSet
from nearkin.core.aggregation import Aggregator
from nearkin.core.entity_scan import EntityScan
from nearkin.core.one_per_entity import Entities, OnePerEntityIndex
from nearkin.search import SearchRequest, Visit
from nearkin.table import Table, TableEncoder
from nearkin.table.entities import entity_keys


def repeated_identifier(encoder: TableEncoder, table: Table) -> str | None:
    """Return the identifier that joins the most rows; None if no entity has several."""
    groups = encoder.entity_groups(table)
    return groups and groups.columns[0]


class EntityTrainingSet(EmbeddedTrainingSet):
    """A training set that has identifiers, and represents each entity by its nearest row.

    A search by radius still finds every row.

    Attributes
    ----------
    one_per : str or None
        The identifier that names the entities. While it is None, the search is the ordinary one.
    """

    one_per: str | None = None
    _targets: Floats

    def learn(self, aggregator: Aggregator) -> None:
        """Keep the targets, which help to choose among an entity's equally near rows."""
        self._targets = aggregator.y.ravel()
        if (carried := vars(self).pop("_carried", None)) is not None:
            self._row_entities = self._brought_up_to_date(*carried)

    @cached_property
    def _row_keys(self) -> Floats:
        assert self.one_per is not None
        return entity_keys(self.table[self.one_per])

    @cached_property
    def _row_entities(self) -> Entities:
        """The entity of each row. After rows have come and gone, some codes may be skipped."""
        return Entities.of(self._row_keys, self.points, self._targets)

    def _brought_up_to_date(self, entities: Entities, rows: Ints) -> Entities:
        """Work out anew the codes and priorities of some rows, which are whole entities."""
        codes, priorities, n_entities = entities
        some = Entities.of(self._row_keys[rows], self.take_points(rows), self._targets[rows])
        codes[rows], priorities[rows] = some.codes + n_entities, some.priorities
        return Entities(frozen(codes), frozen(priorities), n_entities + some.n_entities)

    @cached_property
    def _scan(self) -> EntityScan:
        codes, priorities, _ = self._row_entities.take(np.arange(self.n_rows))  # none is skipped
        return EntityScan(self.index.corpus, codes, priorities)

    def search_blocks(self, request: SearchRequest, visit: Visit) -> None:
        if self.one_per is None:
            super().search_blocks(request, visit)
            return
        index = OnePerEntityIndex(super().search_blocks, self._scan_blocks, self._row_entities)
        index.search_blocks(request, visit)

    def _scan_blocks(self, request: SearchRequest, visit: Visit) -> None:
        request = request._replace(queries=self.embed_queries(request.queries))
        self.search_with(self._scan.search_blocks, request, visit)

    def extended(self, X: TableLike) -> Self:
        """Add rows, and notice if they are the first to repeat an entity."""
        grown = super().extended(X)
        if not (n_added := grown.n_rows - self.n_rows):
            return grown
        if grown.edits is None:
            keys = grown.encoder.entity_keys(grown.take(np.arange(self.n_rows, grown.n_rows)))
        else:
            keys = grown.edits.entity_keys[-n_added:]
        if self.one_per is None:
            if (grown.entity_rows(keys) > 1).any():
                grown.one_per = repeated_identifier(grown.encoder, grown.table)
        elif self._can_carry(grown):
            added = keys[:, self.encoder.entities_.index(self.one_per)]
            self._carry(grown, lambda old: np.append(old, np.zeros(n_added, old.dtype)), added)
        return grown

    def without(self, rows: Ints) -> Self:
        shrunk = super().without(rows)
        if self._can_carry(shrunk):
            self._carry(shrunk, lambda old: np.delete(old, rows), self._row_keys[rows])
        return shrunk

    def _can_carry(self, changed: Self) -> bool:
        """Say whether the entities are known, and the changed rows still share these rows."""
        return changed.edits is not None and "_row_entities" in vars(self)

    def _carry(
        self, changed: Self, resize: Callable[[NDArray[Any]], NDArray[Any]], keys: Floats
    ) -> None:
        """Hand the entities on, so that `learn` reads only the rows that have these ``keys``."""
        codes, priorities, n_entities = self._row_entities
        row_keys = changed._row_keys = resize(self._row_keys)
        added = slice(self.n_rows, None)
        row_keys[added] = keys[: len(row_keys[added])]
        affected = np.isin(row_keys, keys, kind="sort")
        affected[added] = True
        entities = Entities(resize(codes), resize(priorities), n_entities)
        vars(changed)["_carried"] = entities, np.flatnonzero(affected)

    def __copy__(self) -> Self:
        copied = super().__copy__()
        vars(copied).pop("_scan", None)  # a copy may get other constraints
        return copied

    def state(self) -> State:
        return super().state() | {"one_per_entity": {"identifier": self.one_per}}

    @classmethod
    def from_state(cls, state: State) -> Self:
        loaded = super().from_state(state)
        loaded.one_per = state["one_per_entity"]["identifier"]
        return loaded
