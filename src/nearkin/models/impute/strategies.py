"""Choose a value from each pool of donors: their mean, median or mode, or one at random."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints
from nearkin.search import Neighbourhood
from nearkin.search.equidistant import entry_means
from nearkin.table.categories import Codes

_ROUNDING = 1e-9


class DonorPools(NamedTuple):
    """A neighbourhood in which every query has a donor, and an entry's rows share one value.

    Attributes
    ----------
    neighbours : Neighbourhood
    pool_of, weights, values : (entries,)
        Each entry's pool, the weight of all its rows, and their value.
    """

    neighbours: Neighbourhood
    pool_of: Ints
    weights: Floats
    values: NDArray[Any]

    @classmethod
    def of(cls, neighbours: Neighbourhood, weights: Floats, values: NDArray[Any]) -> Self:
        """Gather the pools from the weight of each row of an entry and every training value."""
        return cls(
            neighbours,
            neighbours.query_indices(),
            weights * neighbours.counts,
            values[neighbours.rows()],
        )

    @classmethod
    def for_mean(cls, neighbours: Neighbourhood, weights: Floats, values: Floats) -> Self:
        """Gather pools that serve `mean` from entries whose rows differ: each gives its mean."""
        unused = np.zeros((len(weights), 1))
        means = entry_means(neighbours.by_entry(), lambda _, own: own, unused, values[:, None])[
            :, 0
        ]
        return cls(neighbours, neighbours.query_indices(), weights * neighbours.counts, means)

    @classmethod
    def for_mode(
        cls, neighbours: Neighbourhood, weights: Floats, codes: Codes, n_levels: int
    ) -> Self:
        """Gather pools that serve `mode` from entries whose rows differ, split by their level."""
        tallies = neighbours.entry_votes(codes, n_levels)
        entries, levels = np.nonzero(tallies)
        counts = tallies[entries, levels].astype(np.int64)
        parts = neighbours.distances[entries], neighbours.firsts[entries], counts
        starts = entries.searchsorted(neighbours.starts)
        split = Neighbourhood(
            neighbours.k, starts, *parts, neighbours.members, neighbours.next_distances
        )
        return cls(split, split.query_indices(), weights[entries] * counts, levels)

    def unwrapped(self, period: float) -> Self:
        """Shift cyclic values by whole periods, to lie around their pool's circular mean."""
        arrows = self.weights * np.exp(2j * np.pi * self.values / period)
        means = np.angle(np.add.reduceat(arrows, self.neighbours.starts[:-1])) / (2 * np.pi)
        turns = np.rint(means[self.pool_of] - self.values / period)
        return self._replace(values=self.values + period * turns)

    def mean_vectors(self) -> Floats:
        """Return each pool's weighted mean of values that are vectors."""
        firsts = self.neighbours.starts[:-1]
        sums = np.add.reduceat(self.weights[:, None] * self.values, firsts)
        return np.asarray(sums / np.add.reduceat(self.weights, firsts)[:, None])

    def mean(self) -> Floats:
        """Return each pool's weighted mean."""
        heads = self.neighbours.starts[:-1]
        means = np.add.reduceat(self.weights * self.values, heads) / self._totals()
        # Rounding must not turn donors that all say 0.1 into 0.10000000000000002.
        low, high = (end.reduceat(self.values, heads) for end in (np.minimum, np.maximum))
        return np.asarray(np.clip(means, low, high))

    def median(self) -> Floats:
        """Return each pool's weighted median; where two values share the middle, their mean."""
        return np.asarray(self.median_bounds().mean(0, float))

    def median_bounds(self) -> NDArray[Any]:
        """Return each pool's lower and upper weighted median, as an array of shape (2, pools)."""
        order, pools = np.lexsort((self.values, self.pool_of)), np.arange(len(self.neighbours))
        halves = np.array([[0.5 - _ROUNDING], [0.5 + _ROUNDING]])
        return np.asarray(self.values[self._quantiles(order, pools, halves)[0]])

    def mode(self, tie_break: str) -> NDArray[Any]:
        """Return each pool's weighted mode. A tie goes to the lowest, or the nearest donor's."""
        order = np.lexsort((self.values, self.pool_of))
        pool_of, values = self.pool_of[order], self.values[order]
        heads = np.flatnonzero(np.append(True, np.diff(pool_of) | (values[1:] != values[:-1])))
        pool_of, values = pool_of[heads], values[heads]
        votes = np.add.reduceat(self.weights[order], heads)
        firsts = np.searchsorted(pool_of, np.arange(len(self.neighbours)))
        beaten = votes < np.maximum.reduceat(votes, firsts)[pool_of] * (1 - _ROUNDING)
        keys = [beaten, pool_of]
        if tie_break == "nearest":
            keys.insert(0, np.minimum.reduceat(self.neighbours.ties().before[order], heads))
        return np.asarray(values[np.lexsort(keys)[firsts]])

    def draw(self, pools: Ints, draws: Floats) -> Ints:
        """Return a row from each of ``pools``, by weight, given a number in [0, 1) for each."""
        neighbours = self.neighbours
        order = np.lexsort((neighbours.rows(), self.values, self.pool_of))
        entries, within = self._quantiles(order, pools, draws)
        counts = neighbours.counts[entries]
        offsets = np.clip(within * counts, 0, counts - 1).astype(np.int64)
        return np.asarray(neighbours.members[neighbours.firsts[entries] + offsets])

    def _totals(self) -> Floats:
        return np.add.reduceat(self.weights, self.neighbours.starts[:-1])

    def _quantiles(self, order: Ints, pools: Ints, shares: Floats) -> tuple[Ints, Floats]:
        """Return the entry at which each pool's weight passes a share, and how far into it."""
        weights = (self.weights / self._totals()[self.pool_of])[order]
        running, starts = np.append(0, np.cumsum(weights)), self.neighbours.starts
        wanted = running[starts[pools]] + shares
        at = np.minimum(np.searchsorted(running, wanted, "right"), starts[pools + 1]) - 1
        return order[at], (wanted - running[at]) / np.maximum(weights[at], 1e-300)
