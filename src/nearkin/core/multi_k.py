"""The answers at many k from one neighbourhood.

Tied rows share the places that they occupy, so a place can be given its tie group's mean target,
whatever k is. The answer at k is then a weighted sum of the first k places. Arrays hold the queries
in their last axis, so that NumPy works along long rows. `Aggregator.answer` is the slow, obvious twin.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from nearkin._utils.jit import frozen, jit
from nearkin._utils.typing import Floats, Ints
from nearkin.core.aggregation import Aggregator, MeanAggregator, VoteAggregator, divide, leaders
from nearkin.core.weighting import CLIP, RUNNING, SHAPES, kernel_name
from nearkin.search import Neighbourhood

WIDEST = 16
"""With more classes or outputs than this, cutting the neighbourhood for each k is quicker."""


class Places:
    """A neighbourhood of q queries, laid out by its k places.

    Attributes
    ----------
    distances, bandwidths : (k, q)
        The distance of the place's tie group, and of the next group.
    means : (k, t, q)
        The tie group's mean vote for each class; or its mean weighted targets, then weight.
    running : (k, t, q)
        The sum of ``means`` up to the place, times its group's size. That keeps votes whole.
    """

    def __init__(self, neighbours: Neighbourhood, aggregator: Aggregator) -> None:
        sums = _entry_sums(neighbours, aggregator)
        self.distances, self.bandwidths = np.empty((2, neighbours.k, len(neighbours)))
        self.means, self.running = np.empty((2, neighbours.k, sums.shape[1], len(neighbours)))
        before, size, distance = neighbours.ties()
        groups = frozen(neighbours.starts, np.int64), frozen(before), frozen(size), frozen(distance)
        places = self.distances, self.bandwidths, self.means, self.running
        _lay_out(*groups, frozen(neighbours.beyond), frozen(sums), *places)

    def answers(
        self, voters: Sequence[Aggregator], ks: Sequence[Sequence[int]]
    ) -> Iterator[Floats]:
        """Yield (ks, q, outputs) for each voter and its ks, as ``voter.answer(hood.cut(k))``."""
        names = [kernel_name(aggregator.weights) for aggregator in voters]
        wanted = sorted({k for some in ks for k in some})
        sums = self._shaped([name for name in SHAPES if name in names], wanted)
        for name, aggregator, some in zip(names, voters, ks, strict=True):
            if name not in sums:
                sums[name] = self._ranked(name, wanted, aggregator.dimensions)
            own = sums[name] if some == wanted else sums[name][np.searchsorted(wanted, some)]
            own = own.transpose(0, 2, 1)
            if isinstance(aggregator, VoteAggregator):
                yield aggregator.balance(divide(own, own.sum(2, keepdims=True)))
            else:
                yield divide(own[:, :, :-1], own[:, :, -1:])

    def _shaped(self, names: list[str], ks: list[int]) -> dict[str, Floats]:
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

    def _ranked(self, name: str, ks: list[int], dimensions: int) -> Floats:
        """Return (ks, t, q) sums for any other kernel."""
        if name in RUNNING:
            weights = (np.diff(RUNNING[name](np.arange(k + 1), k, dimensions)) for k in ks)
            return np.stack([np.einsum("k,ktq->tq", w, self.means[: len(w)]) for w in weights])
        sums = self.running
        if name == "distance":
            with np.errstate(divide="ignore", over="ignore"):
                inverse = 1 / self.distances
            if (exact := np.isinf(inverse[0])).any():  # exact matches take all the weight
                inverse[:, exact] = np.isinf(inverse[:, exact])
            sums = inverse[:, None] * self.means
            for place in range(1, ks[-1]):
                sums[place] += sums[place - 1]
        return sums if len(ks) == len(sums) else sums[np.array(ks) - 1]


def decide(aggregator: Aggregator, answers: Floats, neighbours: Neighbourhood) -> Ints:
    """Return (ks, q) winning classes for (ks, q, classes) probabilities; (ks, 0) for values."""
    if not isinstance(aggregator, VoteAggregator):
        return np.empty((len(answers), 0), np.int64)
    if aggregator.tie_break == "lowest" and aggregator.width <= WIDEST:
        # argmax is slow along a short axis, so count the classes before the first leader.
        passed = ~leaders(answers.transpose(0, 2, 1))[:, :-1]
        for code in range(1, aggregator.width - 1):
            passed[:, code] &= passed[:, code - 1]
        return np.asarray(passed.sum(1, np.int8), np.int64)
    # A tied class has a voter within k, so the places past k never settle a tie.
    return np.stack([aggregator.decide(at_k, neighbours) for at_k in answers])


def part(neighbours: Neighbourhood, queries: slice) -> Neighbourhood:
    """Return some consecutive queries' neighbourhood, without the copy that `take` makes."""
    starts = neighbours.starts[queries.start : queries.stop + 1]
    span = slice(starts[0], starts[-1])
    entries = neighbours.distances[span], neighbours.firsts[span], neighbours.counts[span]
    return Neighbourhood(
        neighbours.k, starts - starts[0], *entries, neighbours.members, neighbours.beyond[queries]
    )


def _entry_sums(neighbours: Neighbourhood, aggregator: Aggregator) -> Floats:
    if isinstance(aggregator, VoteAggregator):
        return neighbours.entry_votes(aggregator.labels, aggregator.width, aggregator.row_weights)
    assert isinstance(aggregator, MeanAggregator)
    return neighbours.entry_sums(aggregator._terms)


@jit
def _scale(distances: Floats, factors: Floats, u: Floats) -> None:
    """Fill (k, q) ``u`` with the distances times each query's factor, clipped."""
    for place in range(len(u)):
        given, scaled = distances[place], u[place]
        for query in range(len(factors)):
            share = given[query] * factors[query]
            share = share if share > CLIP else CLIP
            scaled[query] = share if share < 1 - CLIP else 1 - CLIP


@jit
def _add_up(weights: Floats, means: Floats, total: Floats) -> None:
    """Add to (t, q) ``total`` the first places' means, times their (k, q) weights."""
    for place in range(len(weights)):
        for output in range(len(total)):
            for query in range(total.shape[1]):
                total[output, query] += weights[place, query] * means[place, output, query]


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
    running: Floats,
) -> None:
    """Fill `Places` from the entries' tie groups and (entries, t) ``sums``."""
    k, width, n_queries = means.shape
    for query in range(n_queries):
        start, end = starts[query], starts[query + 1]
        for output in range(width):
            entry, place, nearer, apart = start, 0, 0.0, 1.0
            while entry < end:
                head, group = entry, 0.0
                while entry < end and before[entry] == before[head]:
                    group += sums[entry, output]
                    entry += 1
                rows, apart = size[head], distance[head]
                for taken in range(1, min(rows, k - place) + 1):
                    means[place, output, query] = group if rows == 1 else group / rows
                    running[place, output, query] = nearer * rows + taken * group
                    if output == 0:
                        distances[place, query] = apart
                        bandwidths[place, query] = distance[entry] if entry < end else beyond[query]
                    place += 1
                nearer += group
            for empty in range(place, k):
                means[empty, output, query], running[empty, output, query] = 0, nearer
                distances[empty, query], bandwidths[empty, query] = apart, np.inf
