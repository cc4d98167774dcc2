"""The answers at many k from one neighbourhood, found at the largest.

Tied rows share equally the ranks that they occupy, so whatever k is, a rank can be given its tie
group's mean target. The answer at k is then a weighted sum over the first k ranks. Arrays hold the
queries in their last axis, so that NumPy works along long rows. The naive reference is
``aggregator.answer(neighbours.cut(k))``.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from nearkin._utils.jit import frozen, jit
from nearkin._utils.typing import Floats, Ints
from nearkin.core.aggregation import Aggregator, divide, leaders
from nearkin.core.weighting import CLIP, RUNNING, SHAPES, kernel_name
from nearkin.search import Neighbourhood
from nearkin.search.ties import group_at

_WIDEST = 16
"""With more classes or outputs than this, cutting the neighbourhood for each k is quicker."""


def answers_by_k(
    neighbours: Neighbourhood, aggregators: Sequence[Aggregator], ks: Sequence[Sequence[int]]
) -> Iterator[Floats]:
    """Yield (ks, queries, width) answers for each aggregator and its own list of k.

    The aggregators have the same targets and row weights, and differ only in their other settings.
    """
    kernels = [
        kernel_name(aggregator.weights) if len(own) > 1 and aggregator.width <= _WIDEST else None
        for aggregator, own in zip(aggregators, ks, strict=True)
    ]
    swept = {kernel for kernel in kernels if kernel and kernel != "function"}
    wanted = sorted({k for own in ks for k in own})
    sums = _kernel_sums(neighbours, aggregators[0], swept, wanted) if swept else {}
    for kernel, aggregator, own in zip(kernels, aggregators, ks, strict=True):
        if kernel in sums:
            chosen = sums[kernel] if own == wanted else sums[kernel][np.searchsorted(wanted, own)]
            yield aggregator.from_sums(chosen.transpose(0, 2, 1))
        else:
            yield np.stack([aggregator.answer(neighbours.cut(k)) for k in own])


def mean_distances(neighbours: Neighbourhood, ks: Sequence[int]) -> Floats:
    """Return (ks, queries), the mean distance to the nearest k rows, for ascending ``ks``."""
    terms = np.column_stack([neighbours.distances * neighbours.counts, neighbours.counts])
    sums = _uniform_sums(neighbours, terms, ks)
    return divide(sums[:, 0], sums[:, 1])


def _kernel_sums(
    neighbours: Neighbourhood, aggregator: Aggregator, kernels: set[str], ks: list[int]
) -> dict[str, Floats]:
    """Return, for each kernel, the (ks, terms, queries) weighted totals of the neighbours."""
    terms, sums = aggregator.entry_sums(neighbours), {}
    if "uniform" in kernels:
        sums["uniform"] = _uniform_sums(neighbours, terms, ks)
    if kernels := kernels - {"uniform"}:
        table = _RankTable(neighbours, terms)
        sums |= table.bandwidth_sums([name for name in SHAPES if name in kernels], ks)
        for name in kernels - SHAPES.keys():
            sums[name] = table.fixed_sums(name, ks, aggregator.dimensions)
    return sums


def _uniform_sums(neighbours: Neighbourhood, terms: Floats, ks: Sequence[int]) -> Floats:
    sums = np.empty((len(ks), terms.shape[1], len(neighbours)))
    entries = frozen(neighbours.starts), frozen(neighbours.distances), frozen(neighbours.counts)
    _running_sums(*entries, frozen(terms), np.array(ks), np.empty(terms.shape[1]), sums)
    return sums


class _RankTable:
    """A neighbourhood of q queries, laid out by its k ranks.

    Attributes
    ----------
    distances, bandwidths : (k, q)
        The distance of the rank's tie group, and of the next group.
    means : (k, terms, q)
        The tie group's mean of each of the terms of `Aggregator.entry_sums`.
    """

    def __init__(self, neighbours: Neighbourhood, terms: Floats) -> None:
        self.distances, self.bandwidths = np.empty((2, neighbours.k, len(neighbours)))
        self.means = np.empty((neighbours.k, terms.shape[1], len(neighbours)))
        before, size, distance = neighbours.ties()
        groups = frozen(neighbours.starts, np.int64), frozen(before), frozen(size), frozen(distance)
        table = self.distances, self.bandwidths, self.means
        _lay_out(*groups, frozen(neighbours.next_distances), frozen(terms), *table)

    def bandwidth_sums(self, names: list[str], ks: list[int]) -> dict[str, Floats]:
        """Return (ks, t, q) sums for each kernel whose weights change with the bandwidth."""
        if not names:
            return {}
        sums = {name: np.zeros((len(ks), *self.means.shape[1:])) for name in names}
        u = np.empty_like(self.distances)
        with np.errstate(divide="ignore", over="ignore"):
            inverses = 1 / self.bandwidths
        for at, k in enumerate(ks):
            _scale(self.distances, inverses[k - 1], u[:k])
            for name in names:
                _add_up(SHAPES[name](u[:k], k), self.means, sums[name][at])
        return sums

    def fixed_sums(self, name: str, ks: list[int], dimensions: int) -> Floats:
        """Return (ks, terms, q) sums for a kernel of the rank, or for inverse distances."""
        if name in RUNNING:
            weights = (np.diff(RUNNING[name](np.arange(k + 1), k, dimensions)) for k in ks)
            return np.stack([np.einsum("k,ktq->tq", w, self.means[: len(w)]) for w in weights])
        with np.errstate(divide="ignore", over="ignore"):
            inverse = 1 / self.distances
        if (exact := np.isinf(inverse[0])).any():  # exact matches take all the weight
            inverse[:, exact] = np.isinf(inverse[:, exact])
        sums: Floats = inverse[:, None] * self.means
        for rank in range(1, ks[-1]):
            sums[rank] += sums[rank - 1]
        return sums if len(ks) == len(sums) else sums[np.array(ks) - 1]


def winners_by_k(aggregator: Aggregator, answers: Floats, neighbours: Neighbourhood) -> Ints:
    """Return (ks, q) winning classes for (ks, q, classes) probabilities; (ks, 0) for values.

    The winner of a query with no neighbour is arbitrary: its probabilities are NaN.
    """
    if not aggregator.is_classifier:
        return np.empty((len(answers), 0), np.int64)
    if aggregator.tie_break == "lowest" and aggregator.width <= _WIDEST:
        # argmax is slow along a short axis, so count the classes before the first leader.
        passed = ~leaders(answers.transpose(0, 2, 1))[:, :-1]
        for code in range(1, aggregator.width - 1):
            passed[:, code] &= passed[:, code - 1]
        return np.asarray(passed.sum(1, np.int8), np.int64)
    # A tied class has a neighbour within k, so the ranks past k never settle a tie.
    return np.stack([aggregator.decide(at_k, neighbours) for at_k in answers])


def slice_queries(neighbours: Neighbourhood, queries: slice) -> Neighbourhood:
    """Return some consecutive queries' neighbourhood, without the copy that `take` makes."""
    starts = neighbours.starts[queries.start : queries.stop + 1]
    span = slice(starts[0], starts[-1])
    entries = neighbours.distances[span], neighbours.firsts[span], neighbours.counts[span]
    return Neighbourhood(
        neighbours.k,
        starts - starts[0],
        *entries,
        neighbours.members,
        neighbours.next_distances[queries],
    )


@jit
def _running_sums(
    starts: Ints,
    distances: Floats,
    counts: Ints,
    terms: Floats,
    ks: Ints,
    total: Floats,
    out: Floats,
) -> None:
    """Write to (ks, terms, q) ``out`` the totals of (entries, terms) over the nearest k rows.

    A tie group that straddles k counts in part. Its size multiplies the whole total, instead of
    dividing its own part, so that votes stay whole numbers and equal votes stay equal.
    """
    for q in range(out.shape[2]):
        start, stop, passed = starts[q], starts[q + 1], 0
        for j in range(len(total)):
            total[j] = 0.0
        end, size = group_at(distances, counts, start, stop) if start < stop else (stop, 1)
        for at in range(len(ks)):
            head = start
            while start < stop and passed + size <= ks[at]:  # the tie groups that end within k
                start, passed = end, passed + size
                end, size = group_at(distances, counts, start, stop) if start < stop else (stop, 1)
            taken = ks[at] - passed if start < stop else 0
            for j in range(len(total)):
                whole, shared = total[j], 0.0
                for entry in range(head, start):
                    whole += terms[entry, j]
                for entry in range(start, end if taken else start):
                    shared += terms[entry, j]
                total[j] = whole
                out[at, j, q] = whole * size + shared * taken if taken else whole


@jit
def _scale(distances: Floats, factors: Floats, u: Floats) -> None:
    """Fill (k, q) ``u`` with the distances times each query's factor, clipped."""
    for rank in range(len(u)):
        given, scaled = distances[rank], u[rank]
        for query in range(len(factors)):
            share = given[query] * factors[query]
            share = share if share > CLIP else CLIP
            scaled[query] = share if share < 1 - CLIP else 1 - CLIP


@jit
def _add_up(weights: Floats, means: Floats, total: Floats) -> None:
    """Add to (t, q) ``total`` the first ranks' means, times their (k, q) weights."""
    for rank in range(len(weights)):
        for output in range(len(total)):
            for query in range(total.shape[1]):
                total[output, query] += weights[rank, query] * means[rank, output, query]


@jit
def _lay_out(
    starts: Ints,
    before: Ints,
    size: Ints,
    distance: Floats,
    beyond: Floats,
    sums: Floats,
    distances: Floats,
    bandwidths: Floats,
    means: Floats,
) -> None:
    """Fill a `_RankTable` from the entries' tie groups and (entries, t) ``sums``."""
    k, width, n_queries = means.shape
    for query in range(n_queries):
        start, end = starts[query], starts[query + 1]
        for output in range(width):
            entry, rank, apart = start, 0, 1.0
            while entry < end:
                head, group = entry, 0.0
                while entry < end and before[entry] == before[head]:
                    group += sums[entry, output]
                    entry += 1
                rows, apart = size[head], distance[head]
                for _ in range(min(rows, k - rank)):
                    means[rank, output, query] = group if rows == 1 else group / rows
                    if output == 0:
                        distances[rank, query] = apart
                        bandwidths[rank, query] = distance[entry] if entry < end else beyond[query]
                    rank += 1
            for empty in range(rank, k):
                means[empty, output, query] = 0
                distances[empty, query], bandwidths[empty, query] = apart, np.inf
