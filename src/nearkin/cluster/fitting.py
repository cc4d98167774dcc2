"""Fit on a Dask table, whose rows never gather in one place.

The partitions are read twice: once to be summarised, and once, with the encoder that the summaries
gave, to become shards (`read_shards`). So no worker holds a raw partition beside its shard for
long. `index_shards` then encodes and indexes each shard where it is.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from nearkin._utils.errors import Message, counted
from nearkin._utils.typing import ColumnLike, Floats, TableLike
from nearkin.cluster import partitions
from nearkin.cluster.connection import Client, ready, relayed, task, tree
from nearkin.cluster.shards import Payload, Shard, Shards, encoded, indexed
from nearkin.cluster.training_set import ShardedTrainingSet
from nearkin.core.aggregation import MeanAggregator, VoteAggregator
from nearkin.core.checks import TargetReader, Targets, check_lengths, refuse_target
from nearkin.core.constraints import Constraints
from nearkin.core.source import Result
from nearkin.core.targets import read_labels
from nearkin.core.training_rows import DistanceParameters, encode_rows, scale_for
from nearkin.core.training_set import TrainingSet
from nearkin.distances import fit_distance, metric_name, takes_columns
from nearkin.distances.metrics import refuse_missing
from nearkin.distances.registry import ON_THE_GLOBE
from nearkin.distances.shortlist import reranks
from nearkin.search import Rule
from nearkin.search.gpu.support import algorithm_for
from nearkin.table import TableEncoder
from nearkin.table.frames import is_dask
from nearkin.table.identifiers import is_whole, lowest_values, named_like_identifier
from nearkin.table.specs import Keys
from nearkin.table.summaries import Summary

_SAMPLE_ROWS = 32  # show a distance the layout of the points; its statistics come from all shards


class ShardedRows(NamedTuple):
    """A Dask table as read in `fit`, before there is a distance.

    ``targets`` is a summary: a few made-up rows with the totals of all the real ones.
    """

    encoder: TableEncoder
    rules: tuple[Rule, ...]
    shards: Shards
    targets: Targets | None


def fit_shards(
    parameters: DistanceParameters,
    X: TableLike,
    y: ColumnLike | None,
    sample_weight: ColumnLike | None,
    target_reader: TargetReader | None,
    client: Client,
) -> tuple[ShardedTrainingSet, Targets | None]:
    """Do as `TrainingSet.fit` does for a Dask table, and return a summary of the targets too."""
    metric = parameters.metric
    if reranks(metric) or (name := metric_name(metric)) == "precomputed":
        raise ValueError(
            f"metric={metric!r} needs all the training rows in one place. Fit on X.compute(); the "
            "queries can still be spread over the cluster."
        )
    encoder = TableEncoder(parameters.columns, scale=scale_for(metric, parameters.scale))
    constraints = Constraints.of(parameters)
    rows = read_shards(X, y, encoder, constraints, target_reader, client, sample_weight)
    encoder, expanded = rows.encoder, not takes_columns(metric)
    encode = partial(encode_rows, encoder, expanded, notify=False)
    shards = rows.shards.then(partial(encoded, encode))
    if name in ON_THE_GLOBE:
        shards.over(partial(refuse_missing, name))
    sample = shards.take(np.arange(min(shards.sizes[0], _SAMPLE_ROWS)))
    scales = None if expanded else encoder.scales_
    distance = fit_distance(
        metric, sample.points, scales, parameters.p, parameters.metric_params, shards.over
    )
    first = sample.take(np.arange(1))
    local = TrainingSet(
        encoder,
        first.table,
        first.points,
        distance,
        rows.rules,
        algorithm_for(parameters.device, parameters.algorithm),
        expanded,
    )
    return index_shards(local, shards), rows.targets


def index_shards(local: TrainingSet, shards: Shards) -> ShardedTrainingSet:
    """Build an index on each shard, which has its points, with the distance of ``local``."""
    return ShardedTrainingSet(local, shards.then(partial(indexed, local)), uuid4().hex)


def read_shards(
    X: TableLike,
    y: ColumnLike | None,
    encoder: TableEncoder,
    constraints: Constraints,
    target_reader: TargetReader | None,
    client: Client,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> ShardedRows:
    """Fit a copy of ``encoder`` to a Dask table, and read each partition into a shard."""
    if not is_dask(X):
        raise TypeError(
            f"client= goes with a Dask frame or array, and X is a {type(X).__name__}. Leave it "
            "out, or pass dask.dataframe.from_pandas(X, npartitions=4), say."
        )
    client, reader = ready(client), _PartitionReader(encoder, constraints.keys(), target_reader)
    others = {"y": y if target_reader else None, "sample_weight": sample_weight, "groups": groups}
    columns = [partitions.alongside(client, X, other, name) for name, other in others.items()]
    parts = list(zip(partitions.split(X), *columns, strict=True))

    summaries = [
        task(partial(_in_partition, number, reader.summarise), *part[:3])
        for number, part in enumerate(parts)
    ]
    fitted = tree(_merge_summaries, summaries, partial(_fit_encoder, reader))
    encoder, *counted = client.compute([fitted, *(part[1:] for part in summaries)], sync=True)
    rules, targets = constraints.rules(encoder), None
    if target_reader:
        targets = _merge_targets(target_reader, [part for _, part in counted if part])
        target_reader = target_reader._replace(classes=targets.aggregator.classes)

    reader = reader._replace(encoder=encoder, target_reader=target_reader)
    sizes = {number: size for number, (size, _) in enumerate(counted) if size}
    # Were the reader a task's result, Dask would start every shard on the worker that held it.
    shards = [
        task(partial(_in_partition, number, reader.read, size), *parts[number])
        for number, size in sizes.items()
    ]
    return ShardedRows(encoder, rules, Shards(client, shards, list(sizes.values())), targets)


class _PartitionReader(NamedTuple):
    """Reads partitions on the workers, with the code that reads a whole table on one machine."""

    encoder: TableEncoder
    keys: Keys
    target_reader: TargetReader | None

    def summarise(
        self, X: Any, y: Any, weights: ColumnLike | None
    ) -> tuple[Summary | None, int, Targets | None]:
        """Return the summary of a partition's columns, its size, and the summary of its targets."""
        if not X.shape[0]:
            check_lengths(0, len(y) if self.target_reader and y is not None else 0)
            return None, 0, None
        summary = self.encoder.summarise(X, self.keys)
        plan = self.encoder.table_spec(summary.header, summary.is_sparse, self.keys)
        for at, tally in summary.tallies.items():
            guessed = at not in plan.specs and not plan.needs(at)
            if guessed and is_whole(tally.levels) and named_like_identifier(plan.name(at)):
                summary.tallies[at] = lowest_values(tally)
        if not self.target_reader:
            return summary, summary.n_rows, None
        targets = self.target_reader.read(y, weights, summary.n_rows)
        return summary, summary.n_rows, targets._replace(aggregator=_totals(targets.aggregator))

    def read(
        self,
        size: int,
        X: TableLike,
        y: ColumnLike,
        weights: ColumnLike | None,
        groups: ColumnLike | None,
    ) -> Shard:
        """Return a partition as a shard without points."""
        table, payload = self.encoder.read(X).copy(), Payload()
        if len(table) != size:
            raise ValueError(f"It had {size} rows and now has {len(table)}. Fit again.")
        if self.target_reader:
            aggregator = self.target_reader.read(y, weights, size).aggregator
            payload["labels" if aggregator.is_classifier else "targets"] = aggregator.y
            if aggregator.row_weights is not None:
                payload["row_weights"] = aggregator.row_weights
            refuse_target(self.encoder, table, y)
        if groups is not None:
            payload["groups"] = np.asarray(groups)
            if len(payload["groups"]) != size:
                raise ValueError(
                    f"Got {counted(len(payload['groups']), 'group')} for {counted(size, 'row')}."
                )
        return Shard(table, payload)


def _totals(aggregator: VoteAggregator | MeanAggregator) -> VoteAggregator | MeanAggregator:
    """Return a row for each class, or the least, greatest and mean rows, weighted by totals."""
    y, weights = aggregator.y, aggregator.row_weights
    weights = np.ones(len(y)) if weights is None else weights
    if isinstance(aggregator, VoteAggregator):
        totals: Floats = np.bincount(y, weights, aggregator.width).astype(float)
        return aggregator.using(labels=np.arange(len(totals), dtype=np.int32), row_weights=totals)
    mean = np.average(y, 0, weights if weights.any() else None)
    rows, totals = np.array([y.min(0), y.max(0), mean]), np.array([0, 0, weights.sum()])
    return MeanAggregator(targets=rows, row_weights=totals)


def _merge_targets(reader: TargetReader, parts: list[Targets]) -> Targets:
    """Return the `_totals` of all the partitions, given those of each."""
    aggregators = [part.aggregator for part in parts]
    weights = np.concatenate(
        [one.row_weights for one in aggregators if one.row_weights is not None]
    )
    classes = [one.classes for one in aggregators if one.classes is not None]
    joined: VoteAggregator | MeanAggregator
    if classes:
        if len({some.dtype.kind for some in classes}) > 1:
            classes = [some.astype(object) for some in classes]
        labels, distinct = read_labels(np.concatenate(classes), reader.classes)
        joined = VoteAggregator(labels=labels, classes=distinct, row_weights=weights)
    else:
        values: Floats = np.concatenate([one.y for one in aggregators])
        joined = MeanAggregator(targets=values, row_weights=weights)
    return parts[0]._replace(aggregator=_totals(joined))


def _in_partition(number: int, read: Callable[..., Result], *arguments: object) -> Result:
    """Name the partition in an error, since the error's row numbers count from its start."""
    try:
        return read(*arguments)
    except ValueError as error:
        raise ValueError(Message(f"In partition {number}: ", Message.of(error))) from None


def _merge_summaries(*parts: tuple[Any, ...]) -> tuple[Summary | None]:
    summaries = [part[0] for part in parts if part[0] is not None]
    return (Summary.merge(summaries) if summaries else None,)


def _fit_encoder(reader: _PartitionReader, *parts: tuple[Any, ...]) -> TableEncoder:
    [summary] = _merge_summaries(*parts)
    if summary is None:
        raise ValueError("X has no rows in any partition; at least 1 is needed.")
    encoder: TableEncoder = relayed(copy(reader.encoder).fit_summary, summary, reader.keys)
    return encoder
