"""From a user's table to indexed rows: encode it, check for leaks, call `fit.learn`, and embed it.

A table in memory and a Dask table differ in how they are read and indexed. They learn alike.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from nearkin._utils.errors import notify
from nearkin._utils.parallel import one_blas_thread
from nearkin._utils.progress import ProgressCallback
from nearkin._utils.typing import ColumnLike, Seed, TableLike
from nearkin.auto.entity_training_set import EntityTrainingSet, repeated_identifier
from nearkin.auto.fit import STEPS, FitResult, keep_groups_together, learn
from nearkin.auto.rate_settings import RateReader
from nearkin.auto.reduction import reduce_columns
from nearkin.auto.training_data import TrainingData
from nearkin.auto.training_set import EmbeddedTrainingSet
from nearkin.core.aggregation import Aggregator
from nearkin.core.checks import TargetReader, Targets, refuse_target
from nearkin.core.constraints import Constraints
from nearkin.core.one_per_entity import Entities
from nearkin.core.source import NeighborSource
from nearkin.core.splitters import CV, FOLDS, count_folds, is_loo, make_folds
from nearkin.core.targets import read_groups
from nearkin.core.training_rows import Rows, encoded_rows, fit_encoder
from nearkin.search.gpu.support import algorithm_for
from nearkin.selection.leakage import find_giveaways, known_entity_notes
from nearkin.table import Table, TableEncoder
from nearkin.table.entities import entity_keys
from nearkin.table.places import with_places
from nearkin.table.specs import ColumnsArgument

if TYPE_CHECKING:
    from nearkin.cluster.connection import Client

_USABLE_ENTITIES = 0.55  # of them all, as k; the inner folds have about this many


class AutoParameters(Protocol):
    """The parameters that both Auto estimators have. `Constraints.of` reads more."""

    max_neighbors: int
    columns: ColumnsArgument
    one_per_entity: bool
    cv: CV
    random_state: Seed
    device: str


class FittedRows(NamedTuple):
    """What a fit gives its estimator.

    Attributes
    ----------
    source : NeighborSource
        All the rows, in memory or in shards.
    local : EmbeddedTrainingSet
        The part that is in memory, which has the `FitResult`. It is ``source`` without shards.
    aggregator : Aggregator
        Holds the targets. For shards, they are those of the sample that was learned from.
    target_names : tuple of str
    """

    source: NeighborSource
    local: EmbeddedTrainingSet
    aggregator: Aggregator
    target_names: tuple[str, ...]


class TableFitter:
    """One fit of an Auto estimator, which it does not change.

    Parameters
    ----------
    model : AutoParameters
    make_aggregator : callable
        Checks the targets, and returns their aggregator under the model's parameters.
    progress : callable or None
        As in the estimators' ``fit``.
    """

    def __init__(
        self,
        model: AutoParameters,
        make_aggregator: Callable[[Targets], Aggregator],
        progress: ProgressCallback | None,
    ) -> None:
        self.model, self.make_aggregator, self.progress = model, make_aggregator, progress
        self.algorithm, self.constraints = algorithm_for(model.device), Constraints.of(model)
        self.reader = TargetReader(is_classifier(model), getattr(model, "classes", None))
        self._reached(0)

    def in_memory(self, X: TableLike, y: ColumnLike, groups: ColumnLike | None) -> FittedRows:
        """Learn from a table, and index it."""
        model, constraints = self.model, self.constraints
        if (table := Table.of(X)).is_sparse:
            raise TypeError(
                f"{type(model).__name__} learns a curve per column, and takes no sparse input. "
                "Pass X.toarray(), or use a plain estimator."
            )
        columns = with_places(table, model.columns, constraints.keys())
        encoder, table = fit_encoder(table, "auto", columns, constraints, n_jobs=1)
        targets = self.reader.read(y, None, len(table))
        aggregator = self.make_aggregator(targets)
        refuse_target(encoder, table, y)
        rows, result, one_per = self._learn(X, encoder, table, aggregator, groups, targets.names)
        has_entities = model.one_per_entity and rows.encoder.entities_
        source = (EntityTrainingSet if has_entities else EmbeddedTrainingSet)(
            rows, result, self.algorithm
        )
        if isinstance(source, EntityTrainingSet):
            source.one_per = one_per
        return FittedRows(source, source, aggregator, targets.names)

    def in_shards(
        self, X: TableLike, y: ColumnLike, groups: ColumnLike | None, client: "Client"
    ) -> FittedRows:
        """Learn from a sample of a Dask table, and index all of it on the cluster."""
        from nearkin.auto.sharded import columns_with_places, draw_sample, index_embedded
        from nearkin.cluster.fitting import read_shards

        model, constraints = self.model, self.constraints
        if hasattr(model.cv, "__iter__"):
            raise ValueError(
                "A list of folds names rows, but on a cluster the folds are made of a sample. "
                "Give cv a number or a splitter."
            )
        encoder = TableEncoder(columns_with_places(X, model.columns, constraints.keys(), client))
        rows = read_shards(X, y, encoder, constraints, self.reader, client, groups=groups)
        assert rows.targets is not None
        summary, names = self.make_aggregator(rows.targets), rows.targets.names
        table, aggregator, groups = draw_sample(rows, summary, self._draw_seed())
        sample, result, one_per = self._learn(table, rows.encoder, table, aggregator, groups, names)
        rows = rows._replace(encoder=sample.encoder)
        local, source = index_embedded(rows, summary, result, self.algorithm)
        source.one_per = one_per
        return FittedRows(source, local, aggregator, names)

    def _learn(
        self,
        X: TableLike,
        encoder: TableEncoder,
        table: Table,
        aggregator: Aggregator,
        groups: ColumnLike | None,
        target_names: tuple[str, ...],
    ) -> tuple[Rows, FitResult, str | None]:
        """Learn from ``table``, which is ``X`` as the encoder read it.

        Return the encoded rows, what was learned, and the identifier whose rows are to give one
        comparable, if there is any such.
        """
        model, y, classes = self.model, aggregator.y.ravel(), aggregator.is_classifier
        encoder, rescorer = reduce_columns(encoder, table, aggregator, groups)
        rows = encoded_rows(encoder, table, self.constraints)
        codes = None if groups is None else read_groups(groups, len(y))
        n_folds = count_folds(None if is_loo(model.cv) else model.cv, len(y))
        kinds = {field.name: field.kind for field in encoder.fields_}
        starts = [(kinds.get(span.name), span.coordinates.start) for span in encoder.column_map_]
        data = TrainingData(
            rows.points,
            encoder.scales_,
            rows.rules,
            aggregator,
            int(model.max_neighbors),
            splits=make_folds(model.cv, X, y, codes, classes) if n_folds is None else None,
            groups=codes,
            dates=[start for kind, start in starts if kind == "date"],
            cycles=[start for kind, start in starts if kind == "cyclic"],
            user_rates=RateReader.of(model, encoder, rows.points, aggregator).read(model.columns),
            rescorer=rescorer,
        )
        one_per = repeated_identifier(encoder, rows.table) if model.one_per_entity else None
        if one_per is not None:
            entities = Entities.of(entity_keys(rows.table[one_per]), rows.points, y)
            most = min(data.max_neighbors, max(int(_USABLE_ENTITIES * entities.n_entities), 1))
            data = data._replace(entities=entities, max_neighbors=most)
        random = np.random.default_rng(self._draw_seed())
        data, group_notes = keep_groups_together(data, encoder, rows.table)
        leaks = find_giveaways(encoder, rows.points, y, classes, *target_names)
        with one_blas_thread():
            result = learn(data, random, n_folds or FOLDS, self._reached)
        for note in leaks.notes:
            notify(note)
        result = result._replace(
            notes=(*leaks.notes, *known_entity_notes(encoder, groups is not None), *group_notes),
            giveaways=np.array([*map(encoder.names_.index, leaks.alone)], np.int64),
        )
        return rows, result, one_per

    def _reached(self, step: int) -> None:
        if self.progress is not None:
            self.progress(step, STEPS)

    def _draw_seed(self) -> int:
        return int(check_random_state(self.model.random_state).randint(2**31))
