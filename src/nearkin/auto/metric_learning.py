"""Learn the embedding: rescale each column where that brings better neighbours closer.

This is neighbourhood components analysis (NCA; Goldberger, Roweis, Hinton and Salakhutdinov 2004),
with a scale per column and per segment of a column in place of a matrix. Each round takes a
shortlist of neighbours for some rows from the ordinary search. It then makes a few steps of Adam
(Kingma and Ba 2015) on the squared error of their softly weighted, adjusted targets. A prior holds
the scales near a start that weighs columns by the size of their curves in the additive model, and
so draws a column without a curve out of the distance.
"""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.jit import jit
from nearkin._utils.parallel import map_tasks
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.basis import SplineBasis, standardise
from nearkin.auto.embedding import Embedding
from nearkin.auto.folds import Fold
from nearkin.distances.points import Points
from nearkin.search import Index, Rule

_SHORTLIST = 48  # neighbours of each query
_QUERIES = 1024  # in a round
_BATCH = 256
_PARTS = 4  # of a batch, which threads may share; fixed, so that their number changes no sum
_STEPS = 8  # in a round
_LEARNING_RATE = 0.25
_SEGMENTS = 12  # of a number column, each with a scale of its own
_TOTAL_WEIGHT = 3.0  # the columns' total weight at the start
_CONTRAST = 0.75  # a column starts with its curve's variance to this power
_EVEN_WEIGHT = 0.5  # shared by all columns alike at the start, so that each gets a trial
_COLUMN_PRIOR = 8.0
_SEGMENT_PRIOR = 20.0
_NEGLIGIBLE = 0.02  # of the mean column's weight
_NO_WEIGHT = 1e-30  # 0 has no logarithm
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


class MetricLearner:
    """An embedding in the course of being learned.

    Parameters
    ----------
    basis, frequencies : as in `Embedding`
    points : Points
        The encoder's points, with missing values filled in.
    rules : sequence of Rule
    curves : (functions, t) float64
        The additive model's coefficients.
    user_weights : (columns,) float64
        The weights that the user gave the columns.

    Attributes
    ----------
    log_scales : float64 array
        What is learned: the logarithm of the scale of each column, of each category column's
        coordinate, of each segment, and of the whole.
    """

    def __init__(
        self,
        basis: SplineBasis,
        frequencies: Floats,
        points: Points,
        rules: Sequence[Rule],
        curves: Floats,
        user_weights: Floats,
    ) -> None:
        self.basis, self.frequencies, self.points, self.rules = basis, frequencies, points, rules
        self.positions = basis.positions(points)
        # Rare categories share a basis function, yet must count as unequal.
        for column in range(len(basis.knots), len(basis)):
            self.positions[:, column] += 1e-11 * basis.values(points, column).clip(0)
        self.steps, self.effects, self.costs, self.segments = _shapes(basis, frequencies, curves)
        sizes = basis.credit_parents(basis.total_variance(curves, frequencies)) ** _CONTRAST
        user_weights = np.where(basis.in_distance, user_weights, _NO_WEIGHT)
        earned = user_weights * sizes / ((user_weights @ sizes) or 1)
        even = _EVEN_WEIGHT * user_weights / user_weights.sum()
        scale = _TOTAL_WEIGHT / (earned + even).sum()
        self.log_scales = self._pack(scale * (earned + even))
        self.prior = self._pack(scale * (earned + even / 20))
        self.suggested = self._pack(scale * (earned + even / 500))
        self.moments = np.zeros((2, len(self.log_scales)))
        self.count, self.loss = 0, 0.0

    def copy(self) -> Self:
        """Return a learner that goes on from here, and leaves this one as it is."""
        other = copy(self)
        other.log_scales, other.moments = self.log_scales.copy(), self.moments.copy()
        return other

    def _pack(self, weights: Floats) -> Floats:
        """Lay out the parameters: columns, categories' coordinates, segments, the whole."""
        log_scales = np.log(weights) / 2
        shared = log_scales - 0.7 * (np.arange(len(log_scales)) >= len(self.basis.knots))
        return np.concatenate([shared, log_scales, np.zeros(self.segments.max() + 2)])

    def _scaled(self, log_scales: Floats) -> tuple[Floats, Floats, Embedding]:
        """Return the scaled steps of numbers and coordinates of categories, and their embedding."""
        basis, width = self.basis, len(self.basis)
        factors = np.exp(
            log_scales[basis.column_of] + log_scales[2 * width + self.segments] + log_scales[-1]
        )
        steps = self.steps * factors
        effects = self.effects * np.exp(log_scales[width + basis.column_of] + log_scales[-1])
        coordinates = _running_sums(basis, steps) + effects
        embedding = Embedding(basis, coordinates, self.costs * factors**2, self.frequencies)
        return steps, effects, embedding

    @property
    def embedding(self) -> Embedding:
        """The embedding as it stands, on all the columns."""
        return self._scaled(self.log_scales)[2]

    @property
    def initial_embedding(self) -> Embedding:
        """The embedding that the additive model alone suggests."""
        return self._scaled(self.suggested)[2]

    def learn(
        self,
        folds: Sequence[Fold],
        residuals: Sequence[Floats],
        rounds: int,
        random: np.random.Generator,
    ) -> None:
        """Improve the embedding. ``residuals`` holds each fold's (n, t) of the additive model."""
        n_rows = sum(len(fold.test) for fold in folds)
        for round_ in range(rounds if n_rows else 0):
            embedding = self.embedding
            kept = self.basis.with_parents(significant_columns(embedding))
            shortlists = self._shortlist(embedding.take(kept), folds, residuals, random)
            order = random.permutation(np.flatnonzero(shortlists.rows[:, 1] >= 0))
            if not len(order):
                return
            if not self.loss:
                self.loss = float(np.square(shortlists.errors.mean(1)).sum(1).mean()) + 1e-100
            for step in range(_STEPS):
                batch = order.take(np.arange(min(_BATCH, len(order))) + step * _BATCH, mode="wrap")
                gradient = self.gradient(shortlists, batch, np.flatnonzero(kept))
                remaining = 1 - (round_ * _STEPS + step) / (rounds * _STEPS)
                self._adam_step(
                    gradient + self._prior_gradient() / n_rows, _LEARNING_RATE * remaining**0.5
                )
            del shortlists  # so that the next round's are not held beside them

    def _shortlist(
        self,
        embedding: Embedding,
        folds: Sequence[Fold],
        residuals: Sequence[Floats],
        random: np.random.Generator,
    ) -> Shortlists:
        embedded = embedding.embed(self.points)
        index = Index(embedded, embedding.distance(embedded), self.rules)
        parts, filled = [], 0
        errors = np.empty((_QUERIES, _SHORTLIST, residuals[0].shape[1]))  # large for many classes
        for fold, fold_residuals in zip(folds, residuals, strict=True):
            queries = random.permutation(fold.test)[: _QUERIES // len(folds)]
            neighbours = fold.search(index, embedded, queries, _SHORTLIST)
            rows = neighbours.nearest(embedded.n_rows)[1].astype(np.int64)
            rows[rows == embedded.n_rows] = -1
            block = errors[filled : filled + len(queries)]
            fold_residuals.take(rows, 0, out=block, mode="wrap")
            block -= fold_residuals[queries, None]
            parts.append((queries, rows))
            filled += len(queries)
        queries, rows = map(np.concatenate, zip(*parts, strict=True))
        return Shortlists(queries, rows, errors[:filled])

    def gradient(self, shortlists: Shortlists, batch: Ints, columns: Ints) -> Floats:
        """Return the gradient of the batch's mean loss, over a running mean of that loss."""
        steps, effects, embedding = self._scaled(self.log_scales)
        coordinates, costs = embedding.coordinates, embedding.mismatch_costs
        tables = np.stack([coordinates, np.diff(coordinates, append=0), costs], 1)
        k, width = shortlists.errors.shape[1:]
        cap = 9 * self.loss  # the Huber threshold, at three standard deviations

        def differentiate(part: Ints) -> tuple[float, Floats]:
            out = np.zeros((len(tables) + 1, 2))
            scratch = np.empty((k, len(columns))), np.empty((2, k)), np.empty(width)
            arrays = self.positions, columns, tables, *shortlists
            return _add_gradient(*arrays, part, cap, *scratch, out), out

        seconds = len(batch) * k * (len(columns) + width) * 1.5e-8 / _PARTS
        parts = map_tasks(differentiate, np.array_split(batch, _PARTS), seconds)
        loss, derivatives = sum(part[0] for part in parts), np.sum([part[1] for part in parts], 0)
        self.loss += 0.2 * (loss / len(batch) - self.loss)
        by_coordinate, by_cost = derivatives[:-1].T / (len(batch) * self.loss)
        # A step moves all the later knots. A column's derivatives sum to 0, so count the earlier.
        by_function = steps * (by_coordinate - np.cumsum(by_coordinate)) + 2 * by_cost * costs
        by_column = np.r_[
            self.basis.sum_by_column(by_function), self.basis.sum_by_column(by_coordinate * effects)
        ]
        return np.hstack([by_column, np.bincount(self.segments, by_function), by_column.sum()])

    def _prior_gradient(self) -> Floats:
        """Return the prior's gradient. It is bounded for a column, so a useful one can grow."""
        away, count = self.log_scales - self.prior, 2 * len(self.basis)
        columns = _COLUMN_PRIOR * np.tanh(away[:count])
        return np.hstack([columns, _SEGMENT_PRIOR * away[count:-1], away[-1]])

    def _adam_step(self, gradient: Floats, rate: float) -> None:
        """Take a step of Adam, damped so that a faint gradient does not count as a strong one."""
        self.count += 1
        decay = np.array([[0.8], [0.95]])
        self.moments += (1 - decay) * (np.stack([gradient, gradient**2]) - self.moments)
        mean, square = self.moments / (1 - decay**self.count)
        damping = _DAMPING * np.sqrt(square[: len(self.basis)].mean()) + 1e-100
        self.log_scales -= rate * mean / (np.sqrt(square) + damping)


def significant_columns(embedding: Embedding) -> Mask:
    """Mark the columns whose weight in the distance is not negligible."""
    mean = embedding.weights[embedding.basis.in_distance].mean()
    return np.asarray(embedding.weights >= _NEGLIGIBLE * mean)


def _running_sums(basis: SplineBasis, steps: Floats) -> Floats:
    """Return each column's running sum of its steps."""
    heights = np.cumsum(steps)
    return np.asarray(heights - heights[basis.starts[basis.column_of]])


def _shapes(
    basis: SplineBasis, frequencies: Floats, curves: Floats
) -> tuple[Floats, Floats, Floats, Ints]:
    """Return steps, coordinates and costs that weigh each column 1, and the segment of each.

    A number's steps blend its values, its ranks and its curve. A category gets a coordinate, the
    main direction of its curves, and a cost.
    """
    steps, effects, costs = np.zeros((3, len(frequencies)))
    segments, count = np.zeros(len(frequencies), np.int64), 0
    for column in range(len(basis)):
        span = basis.span(column)
        share, curve, size = frequencies[span], curves[span], span.stop - span.start
        if column < len(basis.knots):
            rises = np.linalg.norm(np.diff(curve, axis=0), axis=1)
            for rise in (np.diff(basis.knots[column]), share[1:] + share[:-1], rises):
                steps[span][1:] += np.diff(standardise(np.r_[0, np.cumsum(rise)], share))
            steps[span][1:] = np.diff(standardise(np.cumsum(steps[span]), share))
            pieces = min(size, _SEGMENTS)
        else:
            costs[span], pieces = 1 / max(1 - float(share @ share), 0.1), size
            centred = curve - share @ curve
            main = np.linalg.eigh((centred.T * share) @ centred)[1][:, -1]
            effects[span] = standardise(centred @ main, share)
        segments[span.start : span.stop + 1] = count + np.r_[np.arange(size) * pieces // size, 0]
        count += pieces
    return steps, effects, costs, segments


@jit
def _add_gradient(
    positions: Floats,
    columns: Ints,
    tables: Floats,
    queries: Ints,
    rows: Ints,
    errors: Floats,
    batch: Ints,
    cap: float,
    differences: Floats,
    weights: Floats,
    error: Floats,
    out: NDArray[np.float64],
) -> float:
    """Return the loss, and add its derivatives by each coordinate and cost to ``out``.

    A neighbour weighs ``(1 + squared distance) ** -2``. A query's loss is its squared error, which
    pulls no harder once it passes ``cap``. ``tables`` is (functions, 3): coordinate, rise to the
    next, cost. ``differences``, ``weights`` and ``error`` are scratch.
    """
    loss = 0.0
    for at in batch:
        own, total, found = positions[queries[at]], 0.0, 0
        error[:] = 0
        while found < rows.shape[1] and rows[at, found] >= 0:
            other, squared = positions[rows[at, found]], 1.0
            for j in range(len(columns)):
                a, b = own[np.uint32(columns[j])], other[np.uint32(columns[j])]
                u, v = np.uint32(a), np.uint32(b)
                difference = (
                    tables[u, 0] + (a - u) * tables[u, 1] - tables[v, 0] - (b - v) * tables[v, 1]
                )
                differences[found, j] = difference
                squared += difference * difference + (tables[u, 2] + tables[v, 2]) * (a != b)
            weight = squared**-_POWER
            weights[0, found], weights[1, found] = weight, weight / squared
            total += weight
            for c in range(len(error)):
                error[c] += weight * errors[at, found, c]
            found += 1
        size = 0.0
        for c in range(len(error)):
            error[c] /= total
            size += error[c] ** 2
        loss += size
        factor = -2 * _POWER / total * (1.0 if size <= cap else np.sqrt(cap / size))
        for i in range(found):
            pull = 0.0
            for c in range(len(error)):
                pull += error[c] * (errors[at, i, c] - error[c])
            pull *= factor * weights[1, i]
            other = positions[rows[at, i]]
            for j in range(len(columns)):
                a, b = own[np.uint32(columns[j])], other[np.uint32(columns[j])]
                if a != b:
                    u, v, push = np.uint32(a), np.uint32(b), 2 * pull * differences[i, j]
                    out[u, 0] += push * (1 - (a - u))
                    out[u + 1, 0] += push * (a - u)
                    out[v, 0] -= push * (1 - (b - v))
                    out[v + 1, 0] -= push * (b - v)
                    out[u, 1] += pull
                    out[v, 1] += pull
    return loss
