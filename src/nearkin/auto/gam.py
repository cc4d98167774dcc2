"""What a difference in each column is worth: one curve per column, fitted together.

The curves are a penalised additive model, on the target, its logarithm or the classes' log odds.
A number's curve is a line plus cosine waves over its knots, and a level's is a constant. Each
coefficient has a normal prior, whose variance is a sum of a few parts per column (line, bends,
steps, spikes) and one that all columns share. Fixed-point updates choose the parts by marginal
likelihood, which smooths each curve as far as the data allow and flattens those of useless columns.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit

from nearkin._utils.jit import jit
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.basis import Grid, standardise

_ROUNDS, _QUICK_ROUNDS = (9, 5), (4, 2)  # how many, and which drops the useless columns
_DOUBT = 1.1  # a column must earn its variance by this factor
_TAIL = 0.005  # lines are level in the tails, so that a freak value earns no freak adjustment
_FAINT = 12.0  # a curve's sum of squares, over the noise
_JOINT = 2.0  # standard errors
_HUBER = 2.0
_MOST_LOGIT_VARIANCE = 10.0


def fit_curves(
    grid: Grid,
    hats: Any,
    targets: Floats,
    rows: Ints,
    parts: Sequence[Ints] = (),
    quick: bool = False,
) -> Floats:
    """Fit the curves on ``rows``, then on each of the ``parts`` with the same penalties.

    ``targets`` is (n, 1) values or (n, classes) one-hot labels. The result is
    (1 + parts, slots + 1, t): each fit's table, with the intercept last. A ``quick`` fit, which
    is enough for a score, stops before the penalties have settled.
    """
    fit = _Fit(grid, hats, targets, rows)
    rounds, pruning = _QUICK_ROUNDS if quick else _ROUNDS
    for round_ in range(rounds):
        fit.improve(
            rows, learn=True, reweigh=fit.classes or round_ % 3 == 0, prune=round_ == pruning
        )
    whole, tables = fit.coefficients.copy(), [fit.table()]
    for part in parts:
        fit.move(whole.copy())
        # One Newton step from the whole fit suffices unless few rows hold it in place.
        for _ in range(2 if fit.classes and len(part) < 5000 else 1):
            fit.improve(part, learn=False, reweigh=True)
        tables.append(fit.table())
    return np.stack(tables)


class _Fit:
    """Newton's method, one class at a time; for values, Huber's weights."""

    def __init__(self, grid: Grid, hats: Any, targets: Floats, rows: Ints) -> None:
        width = targets.shape[1]
        self.hats, self.classes = hats, width > 1
        self.free = range(width == 2, width)  # of two classes, the first keeps a score of 0
        self.centre = 0.0 if self.classes else targets[rows].mean()
        self.unit = 1.0 if self.classes else targets[rows].std() or 1.0
        self.targets = (targets - self.centre) / self.unit
        self.grid, self.mass = grid, hats[rows].sum(0) / len(rows)
        self.blocks, self.parts, self.owners = _basis(grid, self.mass)
        self.basis = _block_diagonal(self.blocks)
        self.transposed = self.basis.T.tocsr()
        start = (1.0 if self.classes else 0.1) / len(grid)
        self.sizes = np.full((width, self.parts.shape[0]), start)
        self.alive = np.ones((width, len(self.owners)), bool)
        self.others = np.zeros(0)  # the log of the other classes' summed odds, at each row
        self.noise = 1.0 if self.classes else 0.3
        coefficients = np.zeros((self.basis.shape[1], width))
        if self.classes:
            odds = np.log(targets[rows].sum(0) + 0.5)
            coefficients[0] = odds - odds[0] * (width == 2)
        self.move(coefficients)

    def move(self, coefficients: Floats) -> None:
        self.coefficients = coefficients
        self.scores = self.hats @ (self.basis @ coefficients)

    def table(self) -> Floats:
        curves = self.basis[:, 1:] @ self.coefficients[1:]
        return np.vstack([curves * self.unit, self.coefficients[0] * self.unit + self.centre])

    def improve(self, rows: Ints, learn: bool, reweigh: bool, prune: bool = False) -> None:
        # One class's scores change at a time, so the others' exponentials are kept, a row each.
        odds = _odds(self.scores.T)
        for output in self.free:
            if self.classes:
                odds[output] = 0
                self.others = np.log(odds.sum(0))
            if reweigh:
                self.equations = self._equations(rows, output)
            gram, right, squares = self.equations
            prior = self.parts.T @ self.sizes[output] * self.alive[output] + 1e-100
            prior[0] = 1e3
            goal, freedom = _solve(gram, right, prior / self.noise, learn)
            if learn:
                self._resize(output, goal / prior, freedom / prior)
            if learn and not self.classes:
                left = squares - goal @ (2 * right - gram @ goal)
                self.noise = max(float(left) / max(len(rows) - float(freedom.sum()), 1), 1e-8)
            self._approach(rows, output, goal, prior)
            odds[output] = _odds(self.scores[:, output])
            if prune:
                self.alive[output] = ~self._chance_columns(rows, output, goal)

    def _chance_columns(self, rows: Ints, output: int, fitted: Floats) -> Mask:
        """Mark the coefficients of the faint columns, unless together they beat chance.

        A faint column has a small curve, and says little of the target by itself. Many faint
        effects add up and are worth keeping; a few among noise columns are not.
        """
        (gram, right, _), owners, target = self.equations, self.owners, self.targets[rows, output]
        simple = self.parts[[-1]].toarray()[0] == 1  # lines and levels
        alone = (self.transposed @ (self.hats[rows].T @ (target - target.mean()))) ** 2
        by_chance = self.transposed**2 @ self.mass * len(rows) * target.var()
        evident = np.bincount(owners, simple & (alone > _FAINT * by_chance + 1e-9))
        sizes = self.grid.variance(self.basis[:, 1:] @ fitted[1:], self.mass) * len(rows)
        sizes *= target.var() if self.classes else 1 / self.noise
        faint = (np.append(False, sizes < _FAINT) & (evident == 0))[owners]
        tested = faint & simple & (gram.diagonal() > self.noise)
        left = (right - gram @ (fitted * ~faint))[tested]
        excess = (left**2 / gram.diagonal()[tested] / self.noise - 1).sum()
        return np.asarray(faint & (excess <= _JOINT * np.sqrt(2 * tested.sum())))

    def _equations(self, rows: Ints, output: int) -> tuple[Floats, Floats, float]:
        """Return the normal equations of the weighted least squares that one step solves."""
        working, scores = self.targets[:, output], self.scores[:, output]
        if self.classes:
            chance = expit(scores - self.others)
            weights = np.maximum(chance * (1 - chance), 1e-4)
            working = scores + (working - chance) / weights
        else:
            limit = _HUBER * np.sqrt(self.noise)
            weights = limit / np.maximum(abs(working - scores), limit)
        weights = weights * np.bincount(rows, minlength=len(weights))
        hats, upper = self.hats, np.zeros((self.hats.shape[1],) * 2)
        _add_products(hats.indptr, hats.indices, hats.data, weights, upper)
        half = _change_basis(upper, self.blocks)
        right = self.transposed @ (hats.T @ (weights * working))
        return half + half.T, right, float(weights @ working**2)

    def _resize(self, output: int, pull: Floats, expected: Floats) -> None:
        growth = (self.parts @ pull**2) / (self.parts @ expected + 1e-100)
        growth[:-1] /= _DOUBT
        self.sizes[output] *= np.minimum(growth ** (1 if self.classes else 1.3), 10)
        if self.classes:
            np.minimum(self.sizes, _MOST_LOGIT_VARIANCE, out=self.sizes)

    def _approach(self, rows: Ints, output: int, goal: Floats, prior: Floats) -> None:
        """Step towards ``goal``, less far if a whole step would overshoot."""
        coefficients, scores = self.coefficients[:, output], self.scores[:, output]
        coefficients[goal == 0] = 0
        scores[:] = self.hats @ (self.basis @ coefficients)
        step = goal - coefficients
        change = self.hats @ (self.basis @ step)

        def cost() -> float:
            own = scores[rows]  # terms of the log likelihood that do not hold it are left out
            fit = self.targets[rows, output] @ own - np.logaddexp(own, self.others[rows]).sum()
            return float(coefficients**2 @ (0.5 / prior) - fit)

        before = cost() if self.classes else np.inf
        for share in (1, -0.5, -0.25, -0.125, -0.0625):
            coefficients += share * step
            scores += share * change
            if not self.classes or cost() <= before:
                break


def _odds(scores: Floats) -> Floats:
    """Return the exponentials in C order, kept finite and above 0."""
    return np.asarray(np.exp(scores.clip(-600, 600), order="C"))


def _basis(grid: Grid, mass: Floats) -> tuple[list[Floats], Any, Ints]:
    """Return each column's shapes (slots, coefficients), the prior's parts, and the owners.

    The first coefficient is the intercept, with owner 0; columns count from 1. The parts are
    (parts, coefficients). The last is the shared one, in which lines and levels count 1.
    """
    shapes, parts, shared = [], [np.zeros((0, 1))], [np.zeros(1)]
    for column in range(len(grid)):
        span = grid.span(column)
        size, share = span.stop - span.start, mass[span] / max(mass[span].sum(), 1e-12)
        if column < len(grid.knots):
            waves = np.arange(1.0, size if size > 2 else 1)
            cosines = 2**0.5 * np.cos(np.outer(np.arange(size) + 0.5, waves) * (np.pi / size))
            shape = np.column_stack([_line(grid.knots[column], share), cosines])
            part = np.zeros((4, shape.shape[1] + 1))
            part[0, 0] = 1
            part[1:, 1:-1] = waves**-4, waves**-2, np.full_like(waves, 0.1 / size * (size > 20))
            shared.append(np.r_[1, 0.1 * waves**-3, 0])
        else:
            shape, part = np.eye(size), np.r_[np.ones(size), 0][None]
            shared.append(part[0])
        block = np.zeros((size + 1, shape.shape[1] + 1))
        block[:-1, :-1], block[-1, -1] = shape - share @ shape, 1
        shapes.append(block)
        parts.append(np.vstack([part, block[-1] * (mass[span.stop] > 0)]))
    shapes[0] = np.column_stack([np.ones(len(shapes[0])), shapes[0]])
    rows = [_block_diagonal(parts), sparse.csr_array(np.concatenate(shared)[None])]
    owners = np.repeat(np.arange(len(shared)), list(map(len, shared)))
    return shapes, sparse.vstack(rows, "csr"), owners


def _block_diagonal(blocks: Sequence[Floats]) -> Any:
    matrix = sparse.csr_array(sparse.block_diag(blocks, "csr"))
    matrix.eliminate_zeros()
    return matrix


def _change_basis(upper: Floats, blocks: Sequence[Floats]) -> Floats:
    """Return ``B.T @ upper @ B`` for an upper triangular matrix and a block diagonal ``B``.

    Dense products of the blocks are several times as fast as sparse ones of the whole.
    """
    rows, columns = np.cumsum([(0, 0), *(block.shape for block in blocks)], 0).T
    left, result = np.zeros((columns[-1], rows[-1])), np.zeros((columns[-1], columns[-1]))
    for at, block in enumerate(blocks):
        (top, bottom), (start, stop) = rows[at : at + 2], columns[at : at + 2]
        left[start:stop, top:] = block.T @ upper[top:bottom, top:]
        result[:stop, start:stop] = left[:stop, top:bottom] @ block
    return result


def _line(knots: Floats, share: Floats) -> Floats:
    low, high = knots.take(np.searchsorted(np.cumsum(share), [_TAIL, 1 - _TAIL]), mode="clip")
    return standardise(knots.clip(low, high) if high > low else knots, share)


def _solve(gram: Floats, right: Floats, prior: Floats, count: bool) -> tuple[Floats, Floats]:
    """Return the posterior mean and, with ``count``, each coefficient's degrees of freedom."""
    on = np.flatnonzero(prior * gram.diagonal() > 0.01)  # the data cannot move the others
    root = np.sqrt(prior[on])
    matrix = gram.take(on, 0).take(on, 1)
    matrix *= root
    matrix *= root[:, None]
    matrix[np.diag_indices(len(on))] += 1
    lower = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    mean, freedom = np.zeros((2, len(right)))
    mean[on] = root * linalg.cho_solve((lower, True), root * right[on], check_finite=False)
    if count:
        inverse = linalg.lapack.dtrtri(lower, lower=1, overwrite_c=1)[0]
        freedom[on] = np.maximum(1 - np.einsum("ij,ij->j", inverse, inverse), 1e-9)
    return mean, freedom


@jit
def _add_products(starts: Ints, slots: Ints, values: Floats, weights: Floats, out: Floats) -> None:
    """Add the upper triangle of a CSR matrix's weighted Gram matrix, with half its diagonal."""
    for row in range(len(weights)):
        if weights[row] > 0:
            for a in range(starts[row], starts[row + 1]):
                factor, line = weights[row] * values[a], out[slots[a]]
                line[slots[a]] += factor * values[a] / 2
                for b in range(np.uint32(a + 1), np.uint32(starts[row + 1])):
                    line[np.uint32(slots[b])] += factor * values[b]
