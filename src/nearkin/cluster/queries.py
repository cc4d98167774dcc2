"""Answer a Dask table of queries lazily, partition by partition.

A model in memory is broadcast to the workers whole. For a model in shards, each partition is
encoded on a worker and searched in blocks, so that its size does not set a worker's memory.
"""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from itertools import starmap, tee
from typing import Any, TypeVar

from nearkin._utils.errors import Message, collecting_notices, notify
from nearkin._utils.typing import Floats, Ints, TableLike
from nearkin.cluster import partitions
from nearkin.cluster.connection import (
    Broadcast,
    current,
    given,
    in_order,
    ready,
    relayed,
    send,
    task,
)
from nearkin.cluster.search import ShardResult, run_head, search_shards
from nearkin.cluster.training_set import ShardedTrainingSet
from nearkin.core.exclusion import with_entities
from nearkin.core.fitted import (
    AnswersT,
    FittedModel,
    HasSnapshot,
    finish_answers,
    report_empty_slots,
)
from nearkin.core.head import PredictionHead
from nearkin.core.source import BatchFunction, Result
from nearkin.search import SearchRequest
from nearkin.table import Table

_Model = TypeVar("_Model", bound=HasSnapshot)
_Rows = TypeVar("_Rows")


def ask_lazily(model: FittedModel, function: BatchFunction[AnswersT], X: TableLike) -> AnswersT:
    """Return `FittedModel.ask` of a Dask table, with Dask arrays for fields."""
    ask = partial(_ask, function)
    return _lazily(model, X, ask, None, model.head, partial(_answer_block, function))


def kneighbors_lazily(model: FittedModel, X: TableLike, k: int | None) -> tuple[Floats, Ints]:
    """Return `FittedModel.kneighbors` of a Dask table, as Dask arrays."""
    k, finish = model.k if k is None else k, partial(_nearest_block, model.source.n_rows)
    return _lazily(model, X, partial(FittedModel.kneighbors, k=k), k, None, finish)


def stream(
    model: _Model, ask: Callable[[_Model, _Rows], Result], blocks: Iterable[_Rows]
) -> Iterator[tuple[_Rows, Result]]:
    """Yield each block in memory with ``ask(estimator, block)``, using the current cluster."""
    if isinstance(model.training_set_, ShardedTrainingSet):
        return ((block, ask(model, block)) for block in blocks)
    client, (kept, asked), model = ready(), tee(blocks), copy(model)
    model.n_jobs = 1  # Dask gives each task one thread
    submit = partial(task, partial(_with_notices, ask), send(client, model))
    results = in_order(client, map(submit, map(given, asked)))
    return zip(kept, starmap(_notified, results), strict=True)


def _lazily(
    model: FittedModel,
    X: TableLike,
    ask: Callable[[FittedModel, TableLike], Result],
    k: int | None,
    head: PredictionHead | None,
    finish: Callable[[Broadcast, SearchRequest, ShardResult], Result],
) -> Result:
    """Apply ``ask`` to each partition or, with shards, ``finish`` to each searched block."""
    source, no_rows = model.source, partitions.no_rows(X)
    empty, parts = ask(model, no_rows), partitions.split(X)
    if isinstance(source, ShardedTrainingSet):
        job, sizes = source.broadcast(head), partitions.lengths(source.shards.client, X)
        settings, results = model.request(no_rows, k=k), []
        for part, size in zip(parts, sizes, strict=True):
            request = task(partial(_encode, settings, model.excludes_entities), job, part)
            spans = source.blocks(size, settings.k, head)
            blocks = [task(partial(SearchRequest.take, positions=span), request) for span in spans]
            answers = [
                task(partial(relayed, finish), job, block, search_shards(source.shards, job, block))
                for block in blocks
            ]
            results.append(task(partitions.joined, answers) if size else given(empty))
        lazy: Result = partitions.lazily_joined(results, sizes, empty)
        return lazy
    client = current()
    sent = send(client and ready(client), model._replace(n_jobs=1))
    results = [task(partial(_on_worker, ask), sent, part) for part in parts]
    lazy = partitions.lazily_joined(results, partitions.known_lengths(X), empty)
    return lazy


def _ask(function: BatchFunction[AnswersT], model: FittedModel, rows: TableLike) -> AnswersT:
    return model.ask(function, rows)


def _on_worker(ask: Callable[..., Result], model: Broadcast, rows: Any) -> Result:
    result: Result = relayed(ask, model.value, rows)
    return result


def _with_notices(
    ask: Callable[..., Result], model: Broadcast, rows: object
) -> tuple[Result, list[tuple[tuple[Any, ...], str]]]:
    """Return a result with the parts and the topic of each notice, for the client to raise."""
    with collecting_notices() as notices:
        result = ask(model.value, rows)
    return result, [(Message.of(notice).parts, notice.topic) for notice in notices]


def _notified(result: Result, notices: list[tuple[tuple[Any, ...], str]]) -> Result:
    for parts, topic in notices:
        notify(Message(*parts), topic)
    return result


def _encode(
    settings: SearchRequest, excludes_entities: bool, job: Broadcast, rows: TableLike
) -> SearchRequest:
    local = job.value.local
    queries = relayed(local.encode, rows)
    if excludes_entities and local.encoder.entities_:
        queries = with_entities(queries, local.encoder.entity_keys(Table.of(rows)))
    return settings._replace(queries=queries)


def _answer_block(
    function: BatchFunction[AnswersT], job: Broadcast, request: SearchRequest, result: ShardResult
) -> AnswersT:
    answers = run_head(function, job, request, result)
    return finish_answers(job.value.head, request.k or 1, bool(job.value.local.rules), answers)


def _nearest_block(
    n_rows: int, job: Broadcast, request: SearchRequest, result: ShardResult
) -> tuple[Floats, Ints]:
    distances, rows = result.neighbours.nearest(n_rows)
    report_empty_slots(rows, n_rows, bool(job.value.local.rules))
    return distances, rows
