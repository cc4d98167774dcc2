"""Build an `Explanation` with the search and the head that make the prediction."""

from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.memory import check_memory
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.core.aggregation import Aggregator, divide, leaders
from nearkin.core.filters import refuse_if_empty
from nearkin.core.fitted import FittedModel, HasSnapshot
from nearkin.core.head import Adjustments, Batch, PredictionHead
from nearkin.core.training_set import in_memory
from nearkin.explain.choosing import chosen_batches, with_head
from nearkin.explain.explanation import Explanation
from nearkin.explain.leave_one_out import far, with_intervals
from nearkin.explain.request import ExplanationRequest
from nearkin.search import Neighbourhood
from nearkin.search.neighbourhood import ranges

_LINE_BYTES = 96  # while the blocks' lines are joined and sorted


class _Part(NamedTuple):
    """What one batch adds to an explanation: `Explanation`'s arrays, by the names of its fields."""

    per_query: dict[str, NDArray[Any]]
    per_line: dict[str, NDArray[Any]]
    query_index: Ints  # of each line, within the batch
    shared: dict[str, Any]  # fields that are the same for all queries


def explain(estimator: HasSnapshot, request: ExplanationRequest) -> Explanation:
    """Search once, and keep each query's answer with the rows that it is made of."""
    model = estimator.snapshot()
    source, head = model.source, model.head
    parts = _search(model.with_filters(request.filters), request)
    per_query, per_line, starts, shared = _join(parts, request.queries.n_rows)
    _refuse_if_empty(request, per_query["found"])
    for mark in "forced", "reweighted":
        per_line.setdefault(mark, np.zeros(starts[-1], bool))
    found, answers, codes = per_query["found"], per_query["answers"], per_query.pop("codes", None)
    missing, unseen = source.notes(request.cases)
    no_good_neighbour = per_query.pop("no_good_neighbour", None)
    if no_good_neighbour is None:
        nearest = np.where(found > 0, np.append(per_line["distances"], np.inf)[starts[:-1]], np.inf)
        no_good_neighbour = far(model, nearest, missing)
    votes = "votes" in per_query and getattr(estimator, "threshold_", None) is None
    estimator = copy(estimator)
    estimator.training_set_ = source.holding(per_line["rows"])
    fields: dict[str, Any] = per_query | per_line | shared
    explanation = Explanation(
        model=estimator,
        request=request,
        rebuild=explain,
        predictions=None if head is None or codes is None else head.predictions(answers, codes),
        starts=starts,
        flags={
            "tied_vote": leaders(answers).sum(1) > 1 if votes else np.zeros(len(found), bool),
            "unseen_level": np.asarray(unseen.any(1)),
            "gaps": np.asarray(missing.any(1)),
            "too_few_rows": found < request.k(model),
            "no_good_neighbour": no_good_neighbour,
        },
        **fields,
    )
    return with_intervals(model, explanation) if head and not explanation.coverage else explanation


def _refuse_if_empty(request: ExplanationRequest, found: Ints) -> None:
    """Name the user's filters and cap, if they have left no query a comparable."""
    limits = list(request.filters.descriptions) if request.filters else []
    if request.choice and request.choice.max_gross is not None:
        limits.append(f"the gross adjustment is at most {100 * request.choice.max_gross:g}%")
    if limits:
        refuse_if_empty(found, limits)


def _search(model: FittedModel, request: ExplanationRequest) -> list[tuple[Ints, _Part]]:
    """Return the positions and the part of each batch of queries; there is at least one."""
    search, head, top = request.search(model), model.head, request.top or model.source.n_rows
    line_bytes = _LINE_BYTES + 8 * (head.aggregator.width if head else 0)
    what = "comparables (queries x top)"
    check_memory(request.queries.n_rows * min(request.k(model), top), line_bytes, what)
    itemise, parts, n_lines = partial(_itemise, top, line_bytes), [], 0

    def receive(positions: Ints, part: _Part) -> None:
        nonlocal n_lines
        parts.append((positions, part))
        n_lines += len(part.query_index)  # ties may make it far above k for each query
        check_memory(n_lines, line_bytes, what)

    def visit(positions: Ints, neighbours: Neighbourhood) -> None:
        receive(positions, itemise(None, Batch(request.queries, positions, neighbours)))

    def visit_as_others(positions: Ints, neighbours: Neighbourhood) -> None:
        # The rows of an entry may differ in a column that only the changed case has.
        receive(positions, itemise(head, Batch(request.queries, positions, neighbours.expand())))

    if not request.queries.n_rows:
        receive(np.empty(0, np.int64), itemise(head, Batch.empty(search)))
    elif request.choice:
        for batch, forced, reweighted in chosen_batches(model, search, request.choice):
            if request.searched_as:
                batch = batch._replace(all_queries=request.queries)
            own, batch = with_head(model.source, head, batch) if head else (None, batch)
            receive(batch.positions, _itemise_chosen(top, own, batch, forced, reweighted))
    elif request.searched_as:
        in_memory(model.source).search_blocks(search, visit_as_others)
    elif head is None:
        model.source.search_blocks(search, visit)
    else:
        model.source.map_batches(itemise, head, search, receive)
    return parts


def _itemise(top: int, line_bytes: int, head: PredictionHead | None, batch: Batch) -> _Part:
    """Answer a batch and list its ``top`` rows. On a cluster, only those leave the worker."""
    neighbours, found = batch.neighbours, batch.neighbours.row_counts()
    check_memory(int(found.clip(0, top).sum()), line_bytes, "comparables (queries x top)")
    return _answer(head, batch, *_list_rows(neighbours, head.aggregator if head else None, top))


def _itemise_chosen(
    top: int, head: PredictionHead | None, batch: Batch, forced: Mask, reweighted: Mask
) -> _Part:
    """Answer a batch of chosen comparables. Those that the user named are listed beyond ``top``."""
    assert batch.weights is not None
    neighbours, query_index = batch.neighbours, batch.neighbours.query_indices()
    ranks = np.arange(len(query_index)) - neighbours.starts[query_index]
    listed = (ranks < top) | forced | reweighted
    rows, distances = neighbours.rows()[listed], neighbours.distances[listed]
    part = _answer(head, batch, query_index[listed], rows, distances, batch.weights[listed])
    part.per_line.update(forced=forced[listed], reweighted=reweighted[listed])
    return part


def _answer(
    head: PredictionHead | None,
    batch: Batch,
    query_index: Ints,
    rows: Ints,
    distances: Floats,
    weights: Floats,
) -> _Part:
    """Return a batch's answers, with the lines that are listed for them."""
    neighbours, found = batch.neighbours, batch.neighbours.row_counts()
    per_query: dict[str, NDArray[Any]] = {"found": found, "answers": np.empty((len(found), 0))}
    per_line: dict[str, NDArray[Any]] = {
        "rows": rows if batch.row_numbers is None else batch.row_numbers[rows],
        "distances": distances,
        "weights": weights,
        "targets": head.aggregator.outcomes(rows) if head else np.empty((len(rows), 0)),
    }
    part = _Part(per_query, per_line, query_index, {})
    if head is None:
        return part
    per_query["answers"] = head.values(batch)
    per_query["codes"] = head.decide(per_query["answers"], neighbours)
    if (vote := head.vote) is not None:
        ones = np.ones(len(neighbours.counts))
        per_query["votes"] = PredictionHead(vote).values(batch)
        per_query["class_counts"] = neighbours.tally(ones, vote.labels, vote.width)
    if (adjustments := head.adjustments(batch, query_index, rows)) is not None:
        _add_adjustments(part, adjustments)
    return part


def _add_adjustments(part: _Part, adjustments: Adjustments) -> None:
    part.per_line["adjustments"] = adjustments.amounts
    for name in "no_good_neighbour", "intervals", "class_sets", "base_weights":
        if (values := getattr(adjustments, name)) is not None:
            part.per_query[name] = values
    if adjustments.base_weights is not None:
        part.per_line["weights"] *= 1 - adjustments.base_weights[part.query_index]
    part.shared.update(
        adjustment_names=adjustments.names,
        coverage=adjustments.coverage,
        base_rate=adjustments.base_rate,
    )


def _join(
    parts: list[tuple[Ints, _Part]], n_queries: int
) -> tuple[dict[str, NDArray[Any]], dict[str, NDArray[Any]], Ints, dict[str, Any]]:
    """Put the batches' arrays in the order of the queries, and say where each one's lines start."""

    def joined(arrays: list[dict[str, NDArray[Any]]], order: Ints) -> dict[str, NDArray[Any]]:
        return {name: np.concatenate([one[name] for one in arrays])[order] for name in arrays[0]}

    queries = np.argsort(np.concatenate([positions for positions, _ in parts]))
    line_queries = np.concatenate([positions[part.query_index] for positions, part in parts])
    lines = np.argsort(line_queries, kind="stable")
    return (
        joined([part.per_query for _, part in parts], queries),
        joined([part.per_line for _, part in parts], lines),
        np.searchsorted(line_queries[lines], np.arange(n_queries + 1)),
        parts[0][1].shared,
    )


def _list_rows(
    neighbours: Neighbourhood, aggregator: Aggregator | None, top: int
) -> tuple[Ints, Ints, Floats, Floats]:
    """Return the query, row, distance and share of the answer of each query's ``top`` rows.

    Among ties the lowest row comes first. An entry gives at most ``top`` rows to choose from,
    however many identical ones it stands for.
    """
    queries, counts, ties = neighbours.query_indices(), neighbours.counts, neighbours.ties()
    listed = np.clip(top - ties.before, 0, counts)
    entries = np.repeat(np.arange(len(counts)), listed)
    rows = neighbours.members[ranges(neighbours.firsts, listed)]
    if (ties.size[entries] > 1).any():
        order = np.lexsort((rows, ties.before[entries], queries[entries]))
        ranks = np.arange(len(order)) - np.searchsorted(queries[entries], queries[entries])
        entries, rows = entries[order[ranks < top]], rows[order[ranks < top]]

    weights = aggregator.weigh(neighbours) if aggregator else neighbours.tie_fractions()
    totals: Any
    if aggregator is None or aggregator.row_factors is None:
        totals, shares = np.bincount(queries, weights * counts, len(neighbours)), weights[entries]
    else:
        totals = neighbours.sum(weights, aggregator.row_factors[:, None])[:, 0]
        shares = weights[entries] * aggregator.row_factors[rows]
    return (
        queries[entries],
        rows,
        neighbours.distances[entries],
        divide(shares, totals[queries[entries]]),
    )
