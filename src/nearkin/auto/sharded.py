"""The steps of an Auto fit on a Dask table: learn on a sample, then index all the shards."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nearkin._utils.typing import ColumnLike, TableLike
from nearkin.auto.fit import FitResult, sample_size
from nearkin.auto.training_set import EmbeddedTrainingSet
from nearkin.cluster import partitions
from nearkin.cluster.connection import Client, ready, task
from nearkin.cluster.fitting import ShardedRows, index_shards
from nearkin.cluster.shards import aggregator_of, encoded
from nearkin.cluster.training_set import ShardedTrainingSet
from nearkin.core.aggregation import Aggregator
from nearkin.core.source import Result
from nearkin.core.training_rows import Rows
from nearkin.distances.points import Points
from nearkin.table import Table
from nearkin.table.frames import is_dask
from nearkin.table.places import find_places, with_places
from nearkin.table.specs import ColumnsArgument, Keys

_LAYOUT_ROWS = 32  # show a distance the layout of the points; its statistics come from all shards


def columns_with_places(
    X: TableLike, columns: ColumnsArgument, keys: Keys, client: Client
) -> ColumnsArgument:
    """Do as `with_places` does for a Dask table, judging by its first partition."""
    if not is_dask(X) or not find_places(list(map(str, getattr(X, "columns", ())))):
        return columns
    job = task(partial(_with_places, columns, keys), partitions.split(X)[0])
    completed: ColumnsArgument = ready(client).compute(job, sync=True)
    return completed


def _with_places(columns: ColumnsArgument, keys: Keys, partition: TableLike) -> ColumnsArgument:
    return with_places(Table.of(partition), columns, keys)


def draw_sample(
    rows: ShardedRows, summary: Aggregator, seed: int
) -> tuple[Table, Aggregator, ColumnLike | None]:
    """Bring as many random rows as a fit learns from, with their targets and groups.

    ``summary`` has the totals of all the targets, whose class weights the sample keeps.
    """
    sample = rows.shards.sample(sample_size(_first_row(rows).points, summary), seed)[1]
    aggregator = aggregator_of(summary, sample.payload)
    if summary.classes is not None and summary.class_weights is not None:
        weights = dict(zip(summary.classes, summary.class_weights, strict=True))
        aggregator = aggregator.using(class_weight=weights)
    return sample.table, aggregator, sample.payload.get("groups")


def index_embedded(
    rows: ShardedRows, summary: Aggregator, result: FitResult, algorithm: str
) -> tuple[EmbeddedTrainingSet, ShardedTrainingSet]:
    """Embed and index every shard. Return the part that stays on the client, and the whole."""
    local = EmbeddedTrainingSet(_first_row(rows), result, algorithm)
    shards = rows.shards.then(partial(encoded, partial(local.encode, notify=False)))

    def over(statistic: Callable[[Points], Result]) -> list[Result]:
        return shards.over(lambda points: statistic(local.embed(points)))

    layout = local.embed(shards.take(np.arange(min(shards.sizes[0], _LAYOUT_ROWS))).points)
    local.distance = result.parameters.embedding.distance(layout, over)
    source = index_shards(local, shards)
    source.learn(summary.using(weights=result.parameters.hyperparameters.kernel))
    return local, source


def _first_row(rows: ShardedRows) -> Rows:
    table = rows.shards.take(np.arange(1)).table
    return Rows(rows.encoder, table, rows.encoder.points(table, notify=False), rows.rules)
