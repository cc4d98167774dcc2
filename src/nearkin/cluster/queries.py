"""Put queries to a model where the queries, the training rows or both are on a cluster."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import tee
from typing import Any, NamedTuple

from nearkin.cluster import partitions
from nearkin.cluster.connection import Parcel, current, given, in_order, ready, relayed, send, task
from nearkin.cluster.shards import Block, Cargo, Errand, Haul
from nearkin.cluster.training_set import Searched, ShardedTrainingSet, aggregator_of
from nearkin.core.exclusion import with_entities
from nearkin.core.training_set import Progress
from nearkin.core.weighting import needs_beyond
from nearkin.distances.points import Points
from nearkin.explain import Explanation
from nearkin.explain import builder as building
from nearkin.explain import leave_one_out as experience
from nearkin.models.predictors import Predictor
from nearkin.search import Neighbourhood
from nearkin.table import Table
from nearkin.table.frames import is_dask

Question = Callable[[Any, Any], Any]
"""Asks an ordinary model about some rows, and returns an array or a tuple of them."""


class _Envoy(NamedTuple):
    """A sharded model as it travels: without rows or futures, and with the digest as its voter."""

    model: Any
    n_rows: int

    @classmethod
    def of(cls, model: Any) -> "_Envoy":
        base = model.training_set_
        digest = base.digest
        envoy = model._among(digest, base.template.points, digest) if digest else copy(model)
        envoy.training_set_ = copy(base.template)
        envoy.training_set_.usual_reach = base.usual_reach
        return cls(envoy, base.n_rows)

    def among(self, queries: Points, neighbours: Neighbourhood, cargo: Cargo) -> Any:
        """Return the ordinary model of a cargo's rows, which ``neighbours`` numbers if there are any."""
        model = self.model
        if cargo:
            points = Points.of(cargo["numbers"], cargo["codes"]) if "numbers" in cargo else None
            model = model._among(aggregator_of(model._aggregator, cargo), points, model._aggregator)
        model = copy(model)
        model.training_set_ = Searched(self.model.training_set_, self.n_rows, queries, neighbours)
        return model


def _errand(model: Any, k: int | None = None, struck: tuple[int, ...] = ()) -> Errand:
    """Return the search for a vote, or given ``k``, for a list of so many neighbours."""
    base: ShardedTrainingSet = model.training_set_
    if k is not None or not isinstance(model, Predictor):
        return base.errand(base.digest, k=model._checked_k(k), struck=struck)
    beyond = needs_beyond(model._aggregator.weights) or "numbers" in base.carried
    return base.errand(
        base.digest, k=model._checked_k(), beyond=beyond, carry=base.carried, struck=struck
    )


def _ask(question: Question, aloud: bool, envoy: Parcel, block: Block, haul: Haul) -> Any:
    neighbours = haul.renumbered() if haul.cargo else haul.neighbours
    model = envoy.value.among(block.queries, neighbours, haul.cargo)
    model._report_shortage = partial(relayed, model._report_shortage) if aloud else _keep_quiet
    return question(model, block.queries)


def _keep_quiet(*report: Any) -> None:
    """The client reports once, for all the blocks."""


def _for_no_rows(question: Question, model: Any, queries: Points, errand: Errand) -> Any:
    """Return the answer for no queries, which shows its shapes and types, without the cluster."""
    base, neighbours = model.training_set_, Neighbourhood.empty(errand.k or 1)
    model = copy(model)
    model.training_set_ = Searched(base.template, base.n_rows, queries, neighbours)
    return question(model, queries)


def answer(
    model: Any,
    question: Question,
    X: Any,
    leave_out: Any = None,
    progress: Progress = None,
    k: int | None = None,
) -> Any:
    """Return the answer to a question: as Dask arrays if ``X`` is Dask's, else in memory.

    ``k`` is given where the question is of so many neighbours, and takes no vote.
    """
    if is_dask(X):
        if leave_out is not None:
            raise TypeError("leave_out needs the queries in memory. Pass X.compute().")
        if model._base.sharded:
            return _across_shards(model, question, X, _errand(model, k))
        return _by_partition(model, question, X)
    base, errand = model.training_set_, _errand(model)
    model._checked_k(None, X is None)
    whole = Block(*model._queries(X, leave_out))
    if not whole.queries.n_rows:
        return _for_no_rows(question, model, whole.queries, errand)
    envoy = send(ready(base.shards.client), _Envoy.of(model))
    finish = partial(task, partial(_ask, question, False), envoy)
    result = partitions.joined([part for _, part in base.results(whole, errand, finish, progress)])
    model._report_shortage(result.found, errand.k, "Their predictions are missing")
    return result


def _across_shards(model: Any, question: Question, X: Any, errand: Errand) -> Any:
    """Search each partition in blocks, so that its size does not set a worker's memory."""
    base, client = model.training_set_, ready(model.training_set_.shards.client)
    nothing = _for_no_rows(question, model, base.encode(partitions.no_rows(X)), errand)
    envoy, sizes = send(client, _Envoy.of(model)), partitions.lengths(client, X)
    results = []
    for part, size in zip(partitions.split(X), sizes, strict=True):
        whole = task(_encoded, envoy, part)
        blocks = [task(partial(Block.take, span=span), whole) for span in base.blocks(size, errand)]
        answers = [
            task(partial(_ask, question, True), envoy, block, base.shards.search(block, errand))
            for block in blocks
        ]
        results.append(task(partitions.joined, answers) if size else given(nothing))
    return partitions.lazily_joined(results, sizes, nothing)


def _encoded(envoy: Parcel, rows: Any) -> Block:
    model = envoy.value.model
    queries = relayed(model.training_set_.encode, rows)
    if model._excludes_entities and model.encoder_.entities_:
        queries = with_entities(queries, model.encoder_.entity_keys(Table.of(rows)))
    return Block(queries)


def _by_partition(model: Any, question: Question, X: Any) -> Any:
    nothing, client = question(model, partitions.no_rows(X)), current()
    sent = send(client and ready(client), model)
    results = [task(partial(_on_worker, question), sent, part) for part in partitions.split(X)]
    return partitions.lazily_joined(results, partitions.known_lengths(X), nothing)


def _on_worker(question: Question, sent: Parcel, rows: Any) -> Any:
    """Ask a whole model, on the one thread that Dask has given the task."""
    model = copy(sent.value)
    model.n_jobs = 1
    model._queries = partial(relayed, sent.value._queries)
    model._report_shortage = partial(relayed, sent.value._report_shortage)
    return question(model, rows)


def stream(model: Any, question: Question, blocks: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Yield each block in memory with ``question(model, block)``, using the current cluster."""
    if model.training_set_.sharded:
        return ((block, question(model, block)) for block in blocks)
    client, (kept, asked) = ready(), tee(blocks)
    ask = partial(task, partial(_on_worker, question), send(client, model))
    return zip(kept, in_order(client, map(ask, map(given, asked))), strict=True)


def explain(model: Any, request: building.Request) -> Explanation:
    """Explain on a worker, and bring only the rows that are listed."""
    base: ShardedTrainingSet = model.training_set_
    experience.usual_reach(model)
    block = given(Block(request.queries, request.leave_out))
    haul = base.shards.search(block, _errand(model, struck=request.struck))
    job = task(partial(_explained, _Envoy.of(model), request), haul)
    explanation: Explanation = base.shards.client.compute(job, sync=True)
    model = copy(model)
    model.training_set_ = base.holding(explanation.rows)
    return replace(explanation, model=model, request=request)


def _explained(envoy: _Envoy, request: building.Request, haul: Haul) -> Explanation:
    rows, neighbours, cargo = haul.by_rank()  # so that tied rows are listed as on one machine
    model = envoy.among(request.queries, neighbours if cargo else haul.neighbours, cargo)
    told = building.itemise(model, request._replace(leave_out=None, struck=()))
    return replace(told, model=envoy.model, rows=rows[told.rows] if cargo else told.rows)
