"""Build an `Explanation` from the search and the voter that make the prediction."""

from copy import copy
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.memory import check_memory
from nearkin._utils.typing import Floats, Ints
from nearkin.core.aggregation import Aggregator, VoteAggregator, divide, leaders
from nearkin.core.constraints import several
from nearkin.core.row_matching import spelling
from nearkin.core.training_set import TrainingSet
from nearkin.core.weighting import needs_beyond
from nearkin.distances.points import Points
from nearkin.explain.explanation import Explanation
from nearkin.explain.leave_one_out import far, with_intervals
from nearkin.models.base import NeighbourModel
from nearkin.models.predictors import Predictor
from nearkin.search import Neighbourhood, SearchRequest
from nearkin.search.neighbourhood import ranges
from nearkin.table import Table

_LINE_BYTES = 96  # while the blocks' lines are joined and sorted


class Request(NamedTuple):
    """What was asked to be explained; kept, so that it can be asked again without a row."""

    cases: Table
    queries: Points
    top: int | None
    leave_out: Ints | None
    library: str
    struck: tuple[int, ...] = ()
    entity_rows: Ints | None = None  # (queries, entities) the training rows left out for each

    def take(self, positions: Ints) -> Self:
        """Return the request for some of the queries."""
        return self._replace(
            cases=self.cases.take(positions),
            queries=self.queries.take(positions),
            leave_out=None if self.leave_out is None else self.leave_out[positions],
            entity_rows=None if self.entity_rows is None else self.entity_rows[positions],
        )

    def allowed(self, model: NeighbourModel) -> NDArray[np.bool_] | None:
        """Return the training rows that may be neighbours; None if all may."""
        allowed = model._allowed
        if self.struck:
            allowed = np.ones(model.n_samples_fit_, bool) if allowed is None else allowed.copy()
            allowed[list(self.struck)] = False
        return allowed

    def striking(self, base: TrainingSet, identifiers: Any = (), rows: Any = ()) -> Self:
        """Return the request with more training rows struck out."""
        identifiers, rows = several(identifiers), several(rows)
        names = base.encoder.identifiers_
        if not names:
            identifiers, rows = [], [*identifiers, *rows]
        for row in rows:
            if not spelling(row).isdecimal() or int(row) >= base.n_rows:
                raise ValueError(
                    f"Cannot strike out {row!r}: give a training row's number, from 0 to "
                    f"{base.n_rows - 1}."
                )
        wanted = {spelling(identifier) for identifier in identifiers}
        for name in names:
            if wanted:
                found = base.labelled(name, wanted)
                rows += found
                wanted.difference_update(found.values())
        if wanted:
            raise ValueError(
                f"Cannot strike out {min(wanted)!r}: no training row has that "
                f"{' or '.join(map(repr, names))}."
            )
        return self._replace(struck=tuple(sorted({*self.struck, *map(int, rows)})))


def explain(model: NeighbourModel, request: Request) -> Explanation:
    """Explain here or on the model's shards, and say how far off each answer may be."""
    top = request.top
    if top is not None and (not isinstance(top, Integral) or top < 1):
        raise ValueError(f"top must be a count of rows, 1 or more, or None for all; got {top!r}.")
    if model.training_set_.sharded:
        from nearkin.cluster.queries import explain as explain_shards

        told = explain_shards(model, request)
    else:
        told = itemise(model, request)
    return (
        with_intervals(model, told) if isinstance(model, Predictor) and not told.coverage else told
    )


def itemise(model: NeighbourModel, request: Request) -> Explanation:
    """Search once, and keep each query's answer with the rows that it is made of."""
    base, queries, top = model.training_set_, request.queries, request.top
    k, n_queries = model._checked_k(), queries.n_rows
    aggregator = model._aggregator if isinstance(model, Predictor) else None
    line_bytes = _LINE_BYTES + 8 * (aggregator.width if aggregator else 0)
    check_memory(n_queries * min(k, top or k), line_bytes, "comparables (queries x top)")
    allowed = request.allowed(model)
    answers = np.empty((n_queries, aggregator.width if aggregator else 0))
    found, codes = np.empty(n_queries, np.int64), np.empty(n_queries, np.int64)
    votes, class_counts = np.empty_like(answers), np.empty_like(answers)
    nothing = np.empty(0, np.int64)
    blocks = [(nothing, nothing, np.empty(0), np.empty(0))]
    listed: list[int] = []

    def visit(positions: Ints, neighbours: Neighbourhood) -> None:
        found[positions] = neighbours.row_counts()
        listed.append(int(found[positions].clip(0, top).sum()))  # ties may make it far above k
        check_memory(sum(listed), line_bytes, "comparables (queries x top)")
        if isinstance(model, Predictor):
            answers[positions] = model._answer(queries, positions, neighbours)
        if isinstance(aggregator, VoteAggregator):
            codes[positions] = aggregator.decide(answers[positions], neighbours)
            votes[positions], ones = aggregator.answer(neighbours), np.ones(len(neighbours.counts))
            class_counts[positions] = neighbours.tally(ones, aggregator.labels, aggregator.width)
        owners, *lines = _list_rows(neighbours, aggregator, top or base.n_rows)
        blocks.append((positions[owners], *lines))  # type: ignore[arg-type]

    beyond = aggregator is not None and needs_beyond(aggregator.weights)
    model._search_blocks(
        SearchRequest(
            queries, k=k, next_distance=beyond, leave_out=request.leave_out, allowed=allowed
        ),
        visit,
    )
    owners, rows, distances, weights = map(np.concatenate, zip(*blocks, strict=True))
    order = np.argsort(owners, kind="stable")
    rows, distances, weights = rows[order], distances[order], weights[order]
    starts = np.searchsorted(owners[order], np.arange(n_queries + 1))

    gaps, unseen = base.notes(request.cases)
    nearest = np.where(found > 0, np.append(distances, np.inf)[starts[:-1]], np.inf)
    no_vote = np.zeros(n_queries, bool)
    explanation = Explanation(
        model=copy(model),
        request=request,
        predictions=model._predictions(answers, codes) if isinstance(model, Predictor) else None,
        answers=answers,
        found=found,
        starts=starts,
        rows=rows,
        distances=distances,
        weights=weights,
        targets=aggregator.outcomes(rows) if aggregator else np.empty((len(rows), 0)),
        votes=votes if isinstance(aggregator, VoteAggregator) else None,
        class_counts=class_counts if isinstance(aggregator, VoteAggregator) else None,
        flags={
            "tied_vote": leaders(answers).sum(1) > 1
            if isinstance(aggregator, VoteAggregator)
            else no_vote,
            "unseen_level": np.asarray(unseen.any(1)),
            "gaps": np.asarray(gaps.any(1)),
            "too_few_rows": found < k,
            "no_good_neighbour": far(model, nearest, gaps),
        },
    )
    return model._amend(explanation, queries) if isinstance(model, Predictor) else explanation


def _list_rows(
    neighbours: Neighbourhood, aggregator: Aggregator | None, top: int
) -> tuple[Ints, Ints, Floats, Floats]:
    """Return the query, row, distance and share of the answer of each query's ``top`` rows.

    Among ties the lowest row comes first. An entry gives at most ``top`` rows to choose from,
    however many identical ones it stands for.
    """
    owners, counts, ties = neighbours.query_indices(), neighbours.counts, neighbours.ties()
    listed = np.clip(top - ties.before, 0, counts)
    entries = np.repeat(np.arange(len(counts)), listed)
    rows = neighbours.members[ranges(neighbours.firsts, listed)]
    if (ties.size[entries] > 1).any():
        order = np.lexsort((rows, ties.before[entries], owners[entries]))
        places = np.arange(len(order)) - np.searchsorted(owners[entries], owners[entries])
        entries, rows = entries[order[places < top]], rows[order[places < top]]

    weights = aggregator.weigh(neighbours) if aggregator else neighbours.tie_fractions()
    totals: Any
    if aggregator is None or aggregator.row_factors is None:
        totals, shares = np.bincount(owners, weights * counts, len(neighbours)), weights[entries]
    else:
        totals = neighbours.sum(weights, aggregator.row_factors[:, None])[:, 0]
        shares = weights[entries] * aggregator.row_factors[rows]
    return (
        owners[entries],
        rows,
        neighbours.distances[entries],
        divide(shares, totals[owners[entries]]),
    )
