"""Choose and weigh comparables as the user says, for one question.

The model's usual neighbours are found first. They fix the local slopes and the kernel's bandwidth,
so a row's adjustments are the same whichever other comparables are chosen. The comparables are
then the forced rows and the nearest eligible others. The search is widened until enough are
eligible, so a cap on adjustments gives the nearest rows under the cap among all the training rows.
"""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from nearkin._utils.errors import Message, Setting
from nearkin._utils.jit import frozen
from nearkin._utils.parallel import spans
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.core.aggregation import Aggregator
from nearkin.core.filters import count_keys, under_constraints
from nearkin.core.fitted import FittedModel
from nearkin.core.head import Batch, PredictionHead
from nearkin.core.source import NeighborSource
from nearkin.explain.overrides import Choice, Forced
from nearkin.search import Neighbourhood, SearchRequest
from nearkin.search.request import collect
from nearkin.table.entities import entity_keys

_BLOCK_QUERIES = 32
_BLOCK_PAIRS = 2**14  # whose adjustments are itemised at once
_WIDENING = 4


class _Rows(NamedTuple):
    """Some training rows for one query, nearest first."""

    rows: Ints
    distances: Floats

    def take(self, kept: Ints | Mask | slice) -> "_Rows":
        return _Rows(self.rows[kept], self.distances[kept])

    def as_neighbourhood(self, k: int, next_distance: float = np.inf) -> Neighbourhood:
        size = len(self.rows)
        entries = self.distances, np.arange(size), np.ones(size, np.int64)
        return Neighbourhood(k, np.array([0, size]), *entries, self.rows, np.array([next_distance]))


class _Chosen(NamedTuple):
    """One query's comparables, their shares of the weight, and the user's marks on them."""

    neighbours: Neighbourhood
    weights: Floats
    forced: Mask
    reweighted: Mask


def chosen_batches(
    model: FittedModel, search: SearchRequest, choice: Choice
) -> Iterator[tuple[Batch, Mask, Mask]]:
    """Yield batches of chosen comparables, with the entries that are forced and reweighted.

    ``search`` is the model's own, with the question's filters. Pass each batch to `with_head`.
    """
    chooser = _Chooser(model, choice)
    for span in spans(search.queries.n_rows, _BLOCK_QUERIES):
        positions, block = np.arange(span.start, span.stop), search.take(span)
        nearest = collect(model.source.search_blocks, block).compact()
        usual = Batch(search.queries, positions, nearest)
        neighbours, *arrays = zip(*chooser.choose(usual, block), strict=True)
        weights, forced, reweighted = map(np.concatenate, arrays)
        batch = usual._replace(
            neighbours=Neighbourhood.concatenate(neighbours),
            weights=weights,
            usual=usual.neighbours,
        )
        yield batch, forced, reweighted


def with_head(
    source: NeighborSource, head: PredictionHead, batch: Batch, more: Ints | None = None
) -> tuple[PredictionHead, Batch]:
    """Return a head that holds a batch's rows and ``more``, and the batch as it numbers them."""
    both = [batch.neighbours] if batch.usual is None else [batch.neighbours, batch.usual]
    needed = [*(one.members for one in both), *(() if more is None else [more])]
    head, rows = source.head_for(head, np.concatenate(needed))
    if rows is None:
        return head, batch
    renumbered = [copy(one) for one in both]
    for one in renumbered:
        one.members = frozen(rows.searchsorted(one.members))
    usual = None if batch.usual is None else renumbered[1]
    return head, batch._replace(neighbours=renumbered[0], usual=usual, row_numbers=rows)


class _Chooser:
    """Applies a `Choice` to blocks of queries."""

    def __init__(self, model: FittedModel, choice: Choice) -> None:
        self.source, self.head, self.choice = model.source, model.head, choice
        self.k = choice.n_neighbors or model.k
        self.adjusts = model.head is not None and model.head.reads_points
        if choice.max_gross is not None and not (self.adjusts and self.head and not self.head.vote):
            problem = " needs a model that adjusts values: the default one, for a numeric target."
            raise ValueError(Message(Setting("max_gross"), problem))
        self.named = np.array([row for one in choice.forced for row in one.rows], np.int64)
        names = self.source.encoder.entities_ if choice.one_per_entity else []
        table = self.source.table_of(names) if names else None
        self.entities = [] if table is None else [table[name] for name in names]

    def choose(self, usual: Batch, search: SearchRequest) -> list[_Chosen]:
        """Return the comparables of each query of a block."""
        n_rows, n_queries = self.source.n_rows, search.queries.n_rows
        forced = [self._one_each(rows) for rows in self._measure_named(search)]
        chosen: dict[int, _Chosen] = {}
        pending, width = np.arange(n_queries), 2 * self.k + len(self.named)
        while len(pending):
            wider = search.take(pending)._replace(k=min(width, n_rows), next_distance=False)
            found = _by_query(collect(self.source.search_blocks, wider))
            free = [self._not_forced(found[at], forced[query]) for at, query in enumerate(pending)]
            capped = self._under_cap(usual, pending, free)
            for query, nearby, under in zip(pending.tolist(), found, capped, strict=True):
                eligible = self._one_each(under, among_named=False)
                n_others = max(self.k - len(forced[query].rows), 0)
                others = eligible.as_neighbourhood(n_rows).cut(max(n_others, 1))
                # The next eligible row must be in sight too, as it sets the bandwidth.
                if others.next_distances[0] < np.inf or not width <= len(nearby.rows) < n_rows:
                    bandwidth = usual.neighbours.next_distances[query] if self.adjusts else 0.0
                    others.next_distances = np.maximum(others.next_distances, bandwidth)
                    chosen[query] = self._weigh(forced[query], others if n_others else None)
            pending = pending[[query not in chosen for query in pending.tolist()]]
            width *= _WIDENING
        return [chosen[query] for query in range(n_queries)]

    def _measure_named(self, search: SearchRequest) -> list[_Rows]:
        """Return the named rows with their distances, whatever the filters and constraints.

        Only a query's own row, and those of its entity, are still left out.
        """
        source, queries = self.source, search.queries
        if not len(self.named):
            return [_Rows(self.named, np.empty(0))] * queries.n_rows
        if source.rules:
            n_keys = count_keys(source.rules)
            source = under_constraints(source, lambda _, keys: np.empty((len(keys), 0)), ())
            queries = queries._replace(keys=np.ascontiguousarray(queries.keys[:, n_keys:]))
        allowed = np.zeros(source.n_rows, bool)
        allowed[self.named] = True
        # A search by radius finds all the rows of an entity.
        request = search._replace(queries=queries, k=None, radius=np.inf, allowed=allowed)
        return _by_query(collect(source.search_blocks, request))

    def _not_forced(self, nearby: _Rows, forced: _Rows) -> _Rows:
        """Return the rows that are neither named nor of a forced row's entity."""
        nearby = nearby.take(~np.isin(nearby.rows, self.named))
        for column in self.entities if len(forced.rows) else ():
            keys, taken = (entity_keys(column.take(some.rows)) for some in (nearby, forced))
            nearby = nearby.take(~np.isin(keys, taken))
        return nearby

    def _under_cap(self, usual: Batch, queries: Ints, found: list[_Rows]) -> list[_Rows]:
        """Return those of each query's rows whose gross adjustment is within any cap."""
        sizes = [len(nearby.rows) for nearby in found]
        if self.choice.max_gross is None or not any(sizes):
            return found
        queries, rows = np.repeat(queries, sizes), np.concatenate([nearby.rows for nearby in found])
        parts = spans(len(rows), _BLOCK_PAIRS)
        under = np.concatenate([self._is_under_cap(usual, queries[at], rows[at]) for at in parts])
        return list(map(_Rows.take, found, np.split(under, np.cumsum(sizes)[:-1])))

    def _is_under_cap(self, usual: Batch, queries: Ints, rows: Ints) -> Mask:
        """Test the cap on pairs of a query of ``usual`` and a training row."""
        assert self.head is not None
        assert self.choice.max_gross is not None
        some, query_index = np.unique(queries, return_inverse=True)
        batch = Batch(usual.all_queries, usual.positions[some], usual.neighbours.take(some))
        head, batch = with_head(self.source, self.head, batch, rows)
        if batch.row_numbers is not None:
            rows = batch.row_numbers.searchsorted(rows)
        adjustments = head.adjustments(batch, query_index, rows)
        assert adjustments is not None
        gross = abs(adjustments.amounts).sum(1)[:, 0]
        targets = head.aggregator.outcomes(rows)[:, 0]
        return np.asarray(gross <= self.choice.max_gross * abs(targets))

    def _one_each(self, nearby: _Rows, among_named: bool = True) -> _Rows:
        """Keep the nearest row of each entity. Rows that were named one by one all stay."""
        singly = [one.rows[0] for one in self.choice.forced if among_named and len(one.rows) == 1]
        for column in self.entities:
            keys = entity_keys(column.take(nearby.rows))
            kept = np.isin(nearby.rows, singly)
            kept[np.unique(keys, return_index=True, equal_nan=False)[1]] = True
            nearby = nearby.take(kept)
        return nearby

    def _weigh(self, forced: _Rows, others: Neighbourhood | None) -> _Chosen:
        """Join the forced rows to the others, and share the weight out among them all."""
        aggregator = self.head.aggregator if self.head else Aggregator()
        if others is None:
            others = forced.take(slice(0)).as_neighbourhood(1)
        distances = np.append(forced.distances, others.distances)
        order = np.argsort(distances, kind="stable")
        both = _Rows(np.append(forced.rows, others.rows()), distances).take(order)
        is_named = order < len(forced.rows)
        if len(forced.rows):
            neighbours = both.as_neighbourhood(len(order), others.next_distances[0])
            fractions = np.append(np.ones(len(forced.rows)), others.tie_fractions())[order]
            weights = aggregator.weigh(neighbours) * fractions
        else:
            neighbours, weights = others, aggregator.weigh(others)
        if aggregator.row_factors is not None:
            own, numbers = self.source.aggregator_for(aggregator, both.rows)
            weights = weights * (1 if own.row_factors is None else own.row_factors[numbers])
        # A kernel gives a far row next to nothing, so a forced one gets at least a typical weight.
        typical = weights @ weights / weights.sum() if weights.any() else 1.0
        weights = np.where(is_named, np.maximum(weights, typical), weights)
        included = [row for one in self.choice.forced if one.included for row in one.rows]
        weights, reweighted = _apply_shares(both.rows, weights, self.choice.forced)
        return _Chosen(neighbours, weights, np.isin(both.rows, included), reweighted)


def _apply_shares(rows: Ints, weights: Floats, forced: tuple[Forced, ...]) -> tuple[Floats, Mask]:
    """Give rows the shares that the user set, and the others what is left, in proportion."""
    shares, is_set = np.zeros(len(rows)), np.zeros(len(rows), bool)
    for one in forced:
        if one.share is not None and (own := np.isin(rows, one.rows)).any():
            shares[own], is_set[own] = one.share / own.sum(), True
    left, free = max(1 - shares.sum(), 0), np.where(is_set, 0, weights)
    if not free.any():  # as when an exact match, whose weight was set, had all of it
        free = (~is_set).astype(float)
    if free.any():
        return shares + left * free / free.sum(), is_set
    if len(rows) and left > 0.02:  # three times 33% is meant as the whole
        raise ValueError(
            f"The comparables' weights add up to {shares.sum():.0%}, and no other comparable is "
            "there to take the rest."
        )
    return shares / shares.sum() if len(rows) else shares, is_set


def _by_query(neighbours: Neighbourhood) -> list[_Rows]:
    """Return each query's rows, the lowest first among ties."""
    each = neighbours.expand()
    order = np.lexsort((each.rows(), each.ties().before, each.query_indices()))
    found = _Rows(each.rows()[order], each.distances)
    return [found.take(slice(*each.starts[at : at + 2])) for at in range(len(each))]
