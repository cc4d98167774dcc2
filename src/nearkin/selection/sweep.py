"""The answers at many k from one neighbourhood.

Tied rows share the places that they occupy, so a place can be given its tie group's mean target,
whatever k is. The answer at k is then a weighted sum of the first k places. Arrays hold the queries
in their last axis, so that NumPy works along long rows. `Voter.answer` is the slow, obvious twin.
"""

from collections.abc import Sequence

import numpy as np

from nearkin.compiling import frozen, kernel
from nearkin.distances.points import Floats, Ints
from nearkin.models.kernels import CLIP, RUNNING, SHAPES, kernel_name
from nearkin.models.votes import ClassVoter, MeanVoter, Voter, divide, leaders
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

    def __init__(self, hood: Neighbourhood, voter: Voter) -> None:
        sums = _entry_sums(hood, voter)
        self.distances, self.bandwidths = np.empty((2, hood.k, len(hood)))
        self.means, self.running = np.empty((2, hood.k, sums.shape[1], len(hood)))
        before, size, distance = hood.ties()
        groups = frozen(hood.starts, np.int64), frozen(before), frozen(size), frozen(distance)
        places = self.distances, self.bandwidths, self.means, self.running
        _lay_out(*groups, frozen(hood.beyond), frozen(sums), *places)

    def answers(self, voter: Voter, ks: Sequence[int]) -> Floats:
        """Return (ks, q, outputs), as ``voter.answer(hood.cut(k))`` for each k."""
        sums = self._sums(kernel_name(voter.weights), ks, voter.dimensions).transpose(0, 2, 1)
        if isinstance(voter, ClassVoter):
            return voter.balance(divide(sums, sums.sum(2, keepdims=True)))
        return divide(sums[:, :, :-1], sums[:, :, -1:])

    def _sums(self, name: str, ks: Sequence[int], dimensions: int) -> Floats:
        last = np.array(ks) - 1
        if name == "uniform":
            return np.asarray(self.running[last])
        if name == "distance":
            with np.errstate(divide="ignore", over="ignore"):
                inverse = 1 / self.distances
            exact = np.isinf(inverse)
            sums = np.where(exact[0], exact, inverse)[:, None] * self.means
            for place in range(1, max(ks)):
                sums[place] += sums[place - 1]
            return np.asarray(sums[last])
        sums = np.empty((len(ks), *self.means.shape[1:]))
        for total, k in zip(sums, ks, strict=True):
            if name in RUNNING:
                weights = np.diff(RUNNING[name](np.arange(k + 1), k, dimensions))
                np.einsum("k,ktq->tq", weights, self.means[:k], out=total)
            else:
                u = np.empty_like(self.distances[:k])
                _scale(self.distances, 1 / self.bandwidths[k - 1], u)
                weights = SHAPES[name](u, k)
                np.einsum("kq,ktq->tq", weights, self.means[:k], out=total)
        return sums


def decide(voter: Voter, answers: Floats, hood: Neighbourhood) -> Ints:
    """Return (ks, q) winning classes for (ks, q, classes) probabilities; (ks, 0) for values."""
    if not isinstance(voter, ClassVoter):
        return np.empty((len(answers), 0), np.int64)
    if voter.tie_break == "lowest" and voter.width <= WIDEST:
        # argmax is slow along a short axis, so count the classes before the first leader.
        passed = ~leaders(answers.transpose(0, 2, 1))[:, :-1]
        for code in range(1, voter.width - 1):
            passed[:, code] &= passed[:, code - 1]
        return np.asarray(passed.sum(1, np.int8), np.int64)
    # A tied class has a voter within k, so the places past k never settle a tie.
    return np.stack([voter.decide(at_k, hood) for at_k in answers])


def _entry_sums(hood: Neighbourhood, voter: Voter) -> Floats:
    """Return what each entry's rows add up to, by giving every entry a query of its own."""
    ones = np.ones(len(hood.distances))
    entries = hood.distances, hood.firsts, hood.counts
    apart = Neighbourhood(hood.k, np.arange(len(ones) + 1), *entries, hood.members, ones)
    if isinstance(voter, ClassVoter):
        return apart.tally(ones, voter.labels, voter.width, voter.row_weights)
    assert isinstance(voter, MeanVoter)
    return apart.sum(ones, voter._terms)


@kernel
def _scale(distances: Floats, factors: Floats, u: Floats) -> None:
    for place in range(len(u)):
        for query in range(len(factors)):
            u[place, query] = min(max(distances[place, query] * factors[query], CLIP), 1 - CLIP)


@kernel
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
