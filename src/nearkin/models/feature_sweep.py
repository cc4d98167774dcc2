"""A voter's answers, and the mean distance, at a few k from one neighbourhood."""

from collections.abc import Sequence

import numpy as np

from nearkin._utils.jit import frozen, jit
from nearkin._utils.typing import Floats, Ints
from nearkin.core.aggregation import MeanAggregator, VoteAggregator
from nearkin.core.weighting import kernel_name
from nearkin.search import Neighbourhood
from nearkin.search.ties import group_at

_WIDEST = 16  # with more classes or outputs, cutting the neighbourhood for each k is quicker


def answers(
    neighbours: Neighbourhood, aggregator: VoteAggregator | MeanAggregator, ks: Sequence[int]
) -> Floats:
    """Return (queries, ks, width): ``voter.answer(hood.cut(k))`` for each of the rising ``ks``.

    The voter has no row or class weights.
    """
    if kernel_name(aggregator.weights) != "uniform" or aggregator.width > _WIDEST:
        return np.stack([aggregator.answer(neighbours.cut(k)) for k in ks], axis=1)
    if isinstance(aggregator, VoteAggregator):
        return _means(neighbours, neighbours.entry_votes(aggregator.labels, aggregator.width), ks)
    return _means(neighbours, neighbours.entry_sums(aggregator.targets), ks)


def mean_distances(neighbours: Neighbourhood, ks: Sequence[int]) -> Floats:
    """Return (queries, ks, 1), the mean distance of the first k places that are filled."""
    return _means(neighbours, (neighbours.distances * neighbours.counts)[:, None], ks)


def _means(neighbours: Neighbourhood, sums: Floats, ks: Sequence[int]) -> Floats:
    means = np.empty((len(neighbours), len(ks), sums.shape[1]))
    entries = (
        frozen(neighbours.starts),
        frozen(neighbours.distances),
        frozen(neighbours.counts),
        frozen(sums),
    )
    _running_means(*entries, np.array(ks), np.empty(sums.shape[1]), means)
    return means


@jit
def _running_means(
    starts: Ints,
    distances: Floats,
    counts: Ints,
    sums: Floats,
    ks: Ints,
    total: Floats,
    out: Floats,
) -> None:
    """Write the mean over each k's places, given what the rows of each entry add up to."""
    for q in range(len(out)):
        start, stop, places = starts[q], starts[q + 1], 0
        for j in range(len(total)):
            total[j] = 0.0
        for at in range(len(ks)):
            head, end, size = start, start, 1
            while start < stop:  # pass the tie groups that end within k
                end, size = group_at(distances, counts, start, stop)
                if places + size > ks[at]:
                    break
                start, places = end, places + size
            taken = ks[at] - places if start < stop else 0
            size = size if taken else 1
            for j in range(len(total)):
                whole, shared = total[j], 0.0
                for entry in range(head, start):
                    whole += sums[entry, j]
                for entry in range(start, end if taken else start):
                    shared += sums[entry, j]
                total[j] = whole
                out[q, at, j] = (whole * size + shared * taken) / (size * (places + taken))
