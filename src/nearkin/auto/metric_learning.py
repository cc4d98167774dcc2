"""Learn the distance: stretch each column where that brings better neighbours closer.

Each round takes a shortlist of neighbours for some rows from the ordinary search, then makes a
few steps of Adam on the squared error of their softly weighted, adjusted targets, as neighbourhood
components analysis does. The parameters are logarithms: of each column's width, of the widths of
a dozen stretches of it, and of the whole. A prior holds them near a start that weighs columns by
the size of their curves, and it pulls a column without a curve out of the distance.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import jit
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.basis import Grid, standardise
from nearkin.auto.embedding import Space
from nearkin.auto.folds import Fold
from nearkin.distances.points import Points
from nearkin.search import Index, Rule

_SHORTLIST = 48
_QUERIES = 1024
_BATCH = 256
_STEPS = 8
_RATE = 0.25
_STRETCHES = 12
_WIDTH = 3.0  # the columns' total weight at the start
_CONTRAST = 0.75  # a column starts with its curve's variance to this power
_CHANCE = 0.5  # the weight spread over all columns alike at the start, so that each gets a trial
_COLUMN_PRIOR = 8.0
_STRETCH_PRIOR = 20.0
_NEGLIGIBLE = 0.02  # of the mean column's weight
_DAMPING = 0.5
_POWER = 2


class Shortlists(NamedTuple):
    """Some rows with their neighbours, each of which would predict with an error.

    Attributes
    ----------
    queries : (q,) int64
    rows : (q, k) int64
        Nearest first; -1 where no row is eligible.
    errors : (q, k, t) float64
    """

    queries: Ints
    rows: Ints
    errors: Floats


class Stretcher:
    """A distance in the course of being learned.

    Parameters
    ----------
    grid, mass : as in `Space`
    points : Points
        The encoder's points, without gaps.
    rules : sequence of Rule
    curves : (slots, t) float64
    favour : (columns,) float64
        The weights that the user gave the columns.
    """

    def __init__(
        self,
        grid: Grid,
        mass: Floats,
        points: Points,
        rules: Sequence[Rule],
        curves: Floats,
        favour: Floats,
    ) -> None:
        self.grid, self.mass, self.points, self.rules = grid, mass, points, rules
        self.positions = grid.positions(points)
        for column in range(len(grid.knots), len(grid)):  # rare levels share a slot, yet differ
            self.positions[:, column] += 1e-11 * grid.values(points, column).clip(0)
        self.steps, self.effects, self.costs, self.stretches = _shapes(grid, mass, curves)
        sizes = np.sum([grid.variance(curve, mass) for curve in curves.T], 0) ** _CONTRAST
        earned = favour * sizes / ((favour @ sizes) or 1)
        even = _CHANCE * favour / favour.sum()
        scale = _WIDTH / (earned + even).sum()
        self.logs = self._logs(scale * (earned + even))
        self.prior = self._logs(scale * (earned + even / 20))
        self.suggested = self._logs(scale * (earned + even / 500))
        self.moments = np.zeros((2, len(self.logs)))
        self.count, self.loss = 0, 0.0

    def _logs(self, weights: Floats) -> Floats:
        """Lay out the parameters: columns, categories' coordinates, stretches, the whole."""
        logs = np.log(weights) / 2
        shared = logs - 0.7 * (np.arange(len(logs)) >= len(self.grid.knots))
        return np.concatenate([shared, logs, np.zeros(self.stretches.max() + 2)])

    def _tables(self, logs: Floats) -> tuple[Floats, Floats, Space]:
        grid, width = self.grid, len(self.grid)
        factors = np.exp(logs[grid.owners] + logs[2 * width + self.stretches] + logs[-1])
        steps = self.steps * factors
        effects = self.effects * np.exp(logs[width + grid.owners] + logs[-1])
        coordinates = _climb(grid, steps) + effects
        return steps, effects, Space(grid, coordinates, self.costs * factors**2, self.mass)

    @property
    def space(self) -> Space:
        """The distance as it stands, on all the columns."""
        return self._tables(self.logs)[2]

    @property
    def start(self) -> Space:
        """The distance that the curves alone suggest."""
        return self._tables(self.suggested)[2]

    def learn(
        self,
        folds: Sequence[Fold],
        residuals: Sequence[Floats],
        rounds: int,
        random: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        """Improve the distance. ``residuals`` holds, per fold, the (n, t) that its curves leave."""
        n_rows = sum(len(fold.test) for fold in folds)
        for round_ in range(rounds if n_rows else 0):
            space = self.space
            kept = worthwhile(space)
            lists = self._shortlist(space.take(kept), folds, residuals, random, n_jobs)
            order = random.permutation(np.flatnonzero(lists.rows[:, 1] >= 0))
            if not len(order):
                return
            self.loss = self.loss or float(np.square(lists.errors.mean(1)).sum(1).mean()) + 1e-100
            for step in range(_STEPS):
                batch = order.take(np.arange(min(_BATCH, len(order))) + step * _BATCH, mode="wrap")
                gradient = self.gradient(lists, batch, np.flatnonzero(kept))
                remaining = 1 - (round_ * _STEPS + step) / (rounds * _STEPS)
                self._descend(gradient + self._pull() / n_rows, _RATE * remaining**0.5)
            del lists  # so that the next round's are not held beside them

    def _shortlist(
        self,
        space: Space,
        folds: Sequence[Fold],
        residuals: Sequence[Floats],
        random: np.random.Generator,
        n_jobs: int | None,
    ) -> Shortlists:
        placed = space.place(self.points)
        index = Index(placed, space.distance(placed), self.rules)
        parts, filled = [], 0
        errors = np.empty((_QUERIES, _SHORTLIST, residuals[0].shape[1]))  # large for many classes
        for fold, left in zip(folds, residuals, strict=True):
            queries = random.permutation(fold.test)[: _QUERIES // len(folds)]
            neighbours = fold.search(index, placed, queries, _SHORTLIST, n_jobs)
            rows = neighbours.nearest(placed.n_rows)[1].astype(np.int64)
            rows[rows == placed.n_rows] = -1
            block = errors[filled : filled + len(queries)]
            left.take(rows, 0, out=block, mode="wrap")
            block -= left[queries, None]
            parts.append((queries, rows))
            filled += len(queries)
        queries, rows = map(np.concatenate, zip(*parts, strict=True))
        return Shortlists(queries, rows, errors[:filled])

    def gradient(self, lists: Shortlists, batch: Ints, columns: Ints) -> Floats:
        """Return the gradient of the batch's mean loss, over a running mean of that loss."""
        steps, effects, space = self._tables(self.logs)
        tables = np.stack([space.coordinates, np.diff(space.coordinates, append=0), space.costs], 1)
        slopes = np.zeros((len(tables) + 1, 2))
        k, width = lists.errors.shape[1:]
        scratch = np.empty((k, len(columns))), np.empty((2, k)), np.empty(width)
        cap = 9 * self.loss
        loss = _slopes(self.positions, columns, tables, *lists, batch, cap, *scratch, slopes)
        self.loss += 0.2 * (loss / len(batch) - self.loss)
        by_coordinate, by_cost = slopes[:-1].T / (len(batch) * self.loss)
        # A step moves the slots from it on. Each column's slopes sum to 0, so count those before.
        by_slot = steps * (by_coordinate - np.cumsum(by_coordinate)) + 2 * by_cost * space.costs
        by_column = np.r_[self.grid.total(by_slot), self.grid.total(by_coordinate * effects)]
        return np.hstack([by_column, np.bincount(self.stretches, by_slot), by_column.sum()])

    def _pull(self) -> Floats:
        """Return the prior's gradient. A column's is bounded: one that matters can go far."""
        away, count = self.logs - self.prior, 2 * len(self.grid)
        columns = _COLUMN_PRIOR * np.tanh(away[:count])
        return np.hstack([columns, _STRETCH_PRIOR * away[count:-1], away[-1]])

    def _descend(self, gradient: Floats, rate: float) -> None:
        """Take a step of Adam, damped so that a faint gradient does not count as a strong one."""
        self.count += 1
        decay = np.array([[0.8], [0.95]])
        self.moments += (1 - decay) * (np.stack([gradient, gradient**2]) - self.moments)
        mean, square = self.moments / (1 - decay**self.count)
        damping = _DAMPING * np.sqrt(square[: len(self.grid)].mean()) + 1e-100
        self.logs -= rate * mean / (np.sqrt(square) + damping)


def worthwhile(space: Space) -> Mask:
    """Mark the columns that have a say in the distance."""
    return np.asarray(space.weights >= _NEGLIGIBLE * space.weights.mean())


def _climb(grid: Grid, steps: Floats) -> Floats:
    """Return each column's running sum of its steps."""
    heights = np.cumsum(steps)
    return np.asarray(heights - heights[grid.starts[grid.owners]])


def _shapes(grid: Grid, mass: Floats, curves: Floats) -> tuple[Floats, Floats, Floats, Ints]:
    """Return tables that give each column a weight of 1, and the stretch of each slot.

    A number's steps blend its values, its ranks and its curve. A category gets a coordinate, the
    main direction of its curves, and a cost.
    """
    steps, effects, costs = np.zeros((3, len(mass)))
    stretches, count = np.zeros(len(mass), np.int64), 0
    for column in range(len(grid)):
        span = grid.span(column)
        share, curve, size = mass[span], curves[span], span.stop - span.start
        if column < len(grid.knots):
            rises = np.linalg.norm(np.diff(curve, axis=0), axis=1)
            for rise in (np.diff(grid.knots[column]), share[1:] + share[:-1], rises):
                steps[span][1:] += np.diff(standardise(np.r_[0, np.cumsum(rise)], share))
            steps[span][1:] = np.diff(standardise(np.cumsum(steps[span]), share))
            pieces = min(size, _STRETCHES)
        else:
            costs[span], pieces = 1 / max(1 - float(share @ share), 0.1), size
            centred = curve - share @ curve
            main = np.linalg.eigh((centred.T * share) @ centred)[1][:, -1]
            effects[span] = standardise(centred @ main, share)
        stretches[span.start : span.stop + 1] = count + np.r_[np.arange(size) * pieces // size, 0]
        count += pieces
    return steps, effects, costs, stretches


@jit
def _slopes(
    positions: Floats,
    columns: Ints,
    tables: Floats,
    queries: Ints,
    rows: Ints,
    errors: Floats,
    batch: Ints,
    cap: float,
    apart: Floats,
    soft: Floats,
    miss: Floats,
    out: NDArray[np.float64],
) -> float:
    """Return the loss, and add its slopes by each slot's coordinate and cost to ``out``.

    A neighbour weighs ``(1 + squared distance) ** -2``. A query's loss is its squared error, which
    pulls no harder once it passes ``cap``. ``tables`` is (slots, 3): coordinate, rise to the next
    slot, cost. ``apart``, ``soft`` and ``miss`` are scratch.
    """
    loss = 0.0
    for at in batch:
        own, total, found = positions[queries[at]], 0.0, 0
        miss[:] = 0
        while found < rows.shape[1] and rows[at, found] >= 0:
            other, squared = positions[rows[at, found]], 1.0
            for j in range(len(columns)):
                a, b = own[np.uint32(columns[j])], other[np.uint32(columns[j])]
                u, v = np.uint32(a), np.uint32(b)
                gap = tables[u, 0] + (a - u) * tables[u, 1] - tables[v, 0] - (b - v) * tables[v, 1]
                apart[found, j] = gap
                squared += gap * gap + (tables[u, 2] + tables[v, 2]) * (a != b)
            weight = squared**-_POWER
            soft[0, found], soft[1, found] = weight, weight / squared
            total += weight
            for c in range(len(miss)):
                miss[c] += weight * errors[at, found, c]
            found += 1
        size = 0.0
        for c in range(len(miss)):
            miss[c] /= total
            size += miss[c] ** 2
        loss += size
        factor = -2 * _POWER / total * (1.0 if size <= cap else np.sqrt(cap / size))
        for i in range(found):
            pull = 0.0
            for c in range(len(miss)):
                pull += miss[c] * (errors[at, i, c] - miss[c])
            pull *= factor * soft[1, i]
            other = positions[rows[at, i]]
            for j in range(len(columns)):
                a, b = own[np.uint32(columns[j])], other[np.uint32(columns[j])]
                if a != b:
                    u, v, push = np.uint32(a), np.uint32(b), 2 * pull * apart[i, j]
                    out[u, 0] += push * (1 - (a - u))
                    out[u + 1, 0] += push * (a - u)
                    out[v, 0] -= push * (1 - (b - v))
                    out[v + 1, 0] -= push * (b - v)
                    out[u, 1] += pull
                    out[v, 1] += pull
    return loss
