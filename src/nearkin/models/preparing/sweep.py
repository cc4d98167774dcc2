"""A voter's answers, and the mean distance, at a few k from one neighbourhood."""

from collections.abc import Sequence

import numpy as np

from nearkin.compiling import frozen, kernel
from nearkin.distances.points import Floats, Ints
from nearkin.models.kernels import kernel_name
from nearkin.models.votes import ClassVoter, MeanVoter
from nearkin.search import Neighbourhood
from nearkin.search.groups import group_at

_WIDEST = 16  # with more classes or outputs, cutting the neighbourhood for each k is quicker


def answers(hood: Neighbourhood, voter: ClassVoter | MeanVoter, ks: Sequence[int]) -> Floats:
    """Return (queries, ks, width): ``voter.answer(hood.cut(k))`` for each of the rising ``ks``.

    The voter has no row or class weights.
    """
    if kernel_name(voter.weights) != "uniform" or voter.width > _WIDEST:
        return np.stack([voter.answer(hood.cut(k)) for k in ks], axis=1)
    if isinstance(voter, ClassVoter):
        return _means(hood, hood.entry_votes(voter.labels, voter.width), ks)
    return _means(hood, hood.entry_sums(voter.targets), ks)


def mean_distances(hood: Neighbourhood, ks: Sequence[int]) -> Floats:
    """Return (queries, ks, 1), the mean distance of the first k places that are filled."""
    return _means(hood, (hood.distances * hood.counts)[:, None], ks)


def _means(hood: Neighbourhood, sums: Floats, ks: Sequence[int]) -> Floats:
    means = np.empty((len(hood), len(ks), sums.shape[1]))
    entries = frozen(hood.starts), frozen(hood.distances), frozen(hood.counts), frozen(sums)
    _running_means(*entries, np.array(ks), np.empty(sums.shape[1]), means)
    return means


@kernel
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
