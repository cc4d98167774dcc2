"""Embedded training rows among which an entity is at most one of a query's neighbours."""

from functools import cached_property
from typing import Self

import numpy as np

from nearkin._utils.stored import State
from nearkin._utils.typing import Floats, TableLike
from nearkin.auto.training_set import EmbeddedTrainingSet
from nearkin.core.aggregation import Aggregator
from nearkin.core.entity_scan import EntityScan
from nearkin.core.exclusion import search_without_entities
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

    @cached_property
    def _row_entities(self) -> Entities:
        assert self.one_per is not None
        return Entities.of(entity_keys(self.table[self.one_per]), self.points, self._targets)

    @cached_property
    def _scan(self) -> EntityScan:
        return EntityScan(self.index.corpus, *self._row_entities[:2])

    def search_blocks(self, request: SearchRequest, visit: Visit) -> None:
        if self.one_per is None:
            super().search_blocks(request, visit)
            return
        index = OnePerEntityIndex(super().search_blocks, self._scan_blocks, self._row_entities)
        index.search_blocks(request, visit)

    def _scan_blocks(self, request: SearchRequest, visit: Visit) -> None:
        request = request._replace(queries=self.embed_queries(request.queries))
        if request.queries.keys.shape[1] > self.indexed_points.keys.shape[1]:
            search_without_entities(self._scan, self._entities, request, visit)
        else:
            self._scan.search_blocks(request, visit)

    def extended(self, X: TableLike) -> Self:
        """Add rows, and notice if they are the first to repeat an entity."""
        changed = super().extended(X)
        if changed is not self and self.one_per is None and changed._may_repeat():
            changed.one_per = repeated_identifier(changed.encoder, changed.table)
        return changed

    def _may_repeat(self) -> bool:
        """Say whether an added row may share an identifier, without reading all the rows."""
        if self.edits is None:
            return True
        first = max(self.n_rows - self.edits.points.n_rows, 0)
        keys = self.encoder.entity_keys(self.take(np.arange(first, self.n_rows)))
        among_added = np.diff(np.sort(keys, axis=0), axis=0) == 0
        return bool(among_added.any() or self.unedited.entity_rows(keys).any())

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
