"""The tasks that search shards.

A block of queries goes to every shard, which runs the ordinary search. The results meet in a tree
of merges. Each carries the targets of its own rows, so that the prediction head, which runs at the
root, needs no second trip.
"""

from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from nearkin._utils.typing import Ints
from nearkin.cluster.connection import Broadcast, Lazy, tree
from nearkin.cluster.shards import (
    Payload,
    Shard,
    Shards,
    aggregator_of,
    stack_payloads,
    take_payload,
)
from nearkin.core.aggregation import Aggregator
from nearkin.core.exclusion import search_without_entities
from nearkin.core.head import Batch, PredictionHead
from nearkin.core.one_per_entity import Entities, OnePerEntityIndex, merge_entities
from nearkin.core.source import BatchFunction, Result
from nearkin.core.training_set import TrainingSet
from nearkin.distances.points import Points
from nearkin.search import Index, Neighbourhood, SearchRequest, collect


class ShardJob(NamedTuple):
    """What all the blocks of one call have in common. It is broadcast to the workers once.

    Attributes
    ----------
    local : TrainingSet
        Encodes and embeds queries; see `ShardedTrainingSet`.
    target_summary : Aggregator or None
        Tells which rows have a weight of 0.
    head : PredictionHead or None
        If given, results carry what it needs of each neighbour.
    excluded : int64 array
        Training rows that no query may have as neighbours.
    one_per : str or None
        An identifier, each value of which is at most one of a query's neighbours. Each payload
        then has the rows' ``entity`` keys and their ``priority``; see `Entities`.
    """

    local: TrainingSet
    target_summary: Aggregator | None
    head: PredictionHead | None
    excluded: Ints
    one_per: str | None = None


class ShardResult(NamedTuple):
    """A neighbourhood, with the payload and perhaps the points of each of its ``members``."""

    neighbours: Neighbourhood
    payload: Payload
    points: Points | None

    def renumbered(self, first: int = 0) -> Neighbourhood:
        """Return the neighbourhood with each row's position in the payload for its number."""
        return _with_members(self.neighbours, first + np.arange(len(self.neighbours.members)))


def search_shards(shards: Shards, job: Lazy, request: Lazy) -> Lazy:
    """Return the lazy `ShardResult` of all the shards, for a broadcast job and a lazy request."""
    results = [
        shards.task_on(at, partial(_search, first, shards.n_rows, checksum), job, request)
        for at, (first, checksum) in enumerate(zip(shards.firsts, shards.checksums, strict=True))
    ]
    return tree(_merge, results, partial(_merge, mergeable=False))


def run_head(
    function: BatchFunction[Result], job: Broadcast, request: SearchRequest, result: ShardResult
) -> Result:
    """Give the head the rows that the search found, and apply a function to it and the batch."""
    head, summary = job.value.head, job.value.target_summary
    # Numbering the rows in their own order keeps ties listed as on one machine.
    rows, firsts, ranks = np.unique(
        result.neighbours.members, return_index=True, return_inverse=True
    )
    aggregator = aggregator_of(head.aggregator, take_payload(result.payload, firsts))
    points = None if result.points is None else result.points.take(firsts)
    neighbours = _with_members(result.neighbours, ranks)
    batch = Batch(request.queries, np.arange(len(neighbours)), neighbours, rows)
    return function(head.for_rows(aggregator, points, summary), batch)


def _search(
    first: int, n_rows: int, checksum: int, shard: Shard, sent: Broadcast, request: SearchRequest
) -> ShardResult:
    """Search the shard whose rows start at ``first``, of ``n_rows`` in all the shards."""
    assert shard.index is not None
    if shard.checksum != checksum:
        raise ValueError(
            f"The shard that starts at row {first} was lost, and its source no longer holds the "
            "rows that were fitted. Fit again, or load a saved model."
        )
    job: ShardJob = sent.value
    end, leave_out, allowed = first + len(shard.table), request.leave_out, None
    if leave_out is not None:
        leave_out = np.where((leave_out >= first) & (leave_out < end), leave_out - first, -1)
    if job.target_summary is not None:
        allowed = aggregator_of(job.target_summary, shard.payload).allowed
    if len(excluded := job.excluded[(job.excluded >= first) & (job.excluded < end)]):
        allowed = np.ones(end - first, bool) if allowed is None else allowed.copy()
        allowed[excluded - first] = False
    request = request._replace(
        queries=job.local.embed_queries(request.queries),
        leave_out=leave_out,
        allowed=allowed,
        mergeable=True,
        n_jobs=1,  # Dask has given this task one thread
    )
    index: Index | OnePerEntityIndex = shard.index
    payload = {} if job.head is None else shard.payload
    if job.one_per is not None and job.target_summary is not None and request.k:
        targets = aggregator_of(job.target_summary, shard.payload).y.ravel()
        index, keys = shard.one_per(job.one_per, targets)
        payload = payload | {"entity": keys, "priority": index.entities.priorities}
    if request.queries.keys.shape[1] > shard.points.keys.shape[1]:  # keys of entities follow
        entities = shard.entities(job.local.encoder.entities_)
        neighbours = collect(
            partial(search_without_entities, index.search_blocks, entities), request
        )
    else:
        neighbours = collect(index.search_blocks, request)
    neighbours = neighbours.compact(first)
    neighbours.k = request.k or n_rows
    rows = neighbours.members - first
    payload = {name: items[rows] for name, items in payload.items() if name != "groups"}
    reads_points = job.head is not None and job.head.reads_points
    return ShardResult(neighbours, payload, shard.points.take(rows) if reads_points else None)


def _merge(*results: ShardResult, mergeable: bool = True) -> ShardResult:
    rows = [result.neighbours.members for result in results]
    firsts = accumulate(map(len, rows), initial=0)
    parts = list(map(ShardResult.renumbered, results, firsts))
    payload = stack_payloads([result.payload for result in results])
    if "entity" in payload:
        entities = Entities.with_priorities(payload["entity"], payload["priority"])
        neighbours = merge_entities(parts, entities, mergeable).compact()
    else:
        neighbours = Neighbourhood.merge(parts, mergeable).compact()
    kept, points = neighbours.members, [r.points for r in results if r.points is not None]
    return ShardResult(
        _with_members(neighbours, np.concatenate(rows)[kept]),
        take_payload(payload, kept),
        Points.stack(points).take(kept) if points else None,
    )


def _with_members(neighbours: Neighbourhood, members: Ints) -> Neighbourhood:
    entries = neighbours.starts, neighbours.distances, neighbours.firsts, neighbours.counts
    return Neighbourhood(neighbours.k, *entries, members, neighbours.next_distances)
