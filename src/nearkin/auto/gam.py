"""Fit the additive model: what a difference in each column is worth.

This is a penalised generalised additive model (Hastie and Tibshirani 1990), on the target, its
logarithm or the classes' log odds. A number's curve is a line plus cosine waves over its knots, and
a category's is a constant. A periodic curve is a Fourier series.

Each coefficient has a normal prior, whose variance is a sum of a few components per column (line,
bends, steps, spikes) and one that all columns share. Fixed-point updates choose the components by
marginal likelihood, in the manner of Wood and Fasiolo ("A generalized Fellner-Schall method",
2017). That smooths each curve as far as the data allow, and flattens those of useless columns.
"""

from collections.abc import Sequence
from copy import copy
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit

from nearkin._utils.jit import jit
from nearkin._utils.lapack import cholesky_in_place, invert_lower_in_place
from nearkin._utils.parallel import count_spare_threads, map_tasks
from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.auto.basis import SplineBasis, standardise

_ROUNDS, _QUICK_ROUNDS = (9, 5), (4, 2)  # how many, and the one that prunes useless columns
_SHRINKAGE = 1.1  # a column must earn its variance by this factor
_TAIL = 0.005  # lines are level in the tails, so that an outlier earns no large adjustment
_FAINT = 12.0  # the limit for a faint column: its curve's sum of squares, over the noise
_JOINT = 2.0  # standard errors by which the faint columns together must beat chance
_HUBER = 2.0  # the Huber threshold, in standard deviations of the residuals
_MOST_LOGIT_VARIANCE = 10.0
_MOST_STRIPS = 8  # of a Gram matrix; the thread of each reads all the rows
_STRIP_SECONDS = 1e-3


def fit_gam(
    basis: SplineBasis,
    design: sparse.csr_array,
    targets: Floats,
    subsets: Sequence[Mask] = (),
    quick: bool = False,
) -> Floats:
    """Fit the model on all the rows, then on each of the ``subsets`` with the same penalties.

    ``targets`` is (n, 1) values or (n, classes) one-hot labels. The result is
    (1 + subsets, functions + 1, t): each fit's curves, with the intercept last. A ``quick`` fit,
    which is enough for a score, stops before the penalties have settled.
    """
    fit = _PenalisedFit(basis, design, targets)
    rounds, pruning = _QUICK_ROUNDS if quick else _ROUNDS
    for round_ in range(rounds):
        reweigh = fit.is_classifier or round_ % 3 == 0
        fit.improve(learn=True, reweigh=reweigh, prune=round_ == pruning)

    def refit(subset: Mask) -> Floats:
        part = fit.on_rows(subset)
        # One Newton step from the whole fit suffices unless few rows hold it in place.
        for _ in range(2 if fit.is_classifier and subset.sum() < 5000 else 1):
            part.improve(learn=False, reweigh=True)
        return part.curves()

    return np.stack([fit.curves(), *map_tasks(refit, subsets, fit.gram_seconds)])


class _PenalisedFit:
    """Penalised iteratively reweighted least squares: one class at a time, or with Huber weights.

    Attributes
    ----------
    shapes : sparse (functions, coefficients)
        The lines, cosines and indicators of which curves are made, in the spline basis.
    components : sparse (components, coefficients)
        How much each variance component adds to each coefficient's prior variance.
    variances : (t, components)
        The variance components.
    alive : (t, coefficients) bool
        The coefficients that have not been pruned.
    noise : float
        The residual variance; 1 for classes.
    used : (rows,) bool
        The rows that the next step fits.
    gram_seconds : float
        About how long one Gram matrix takes.
    """

    def __init__(self, basis: SplineBasis, design: sparse.csr_array, targets: Floats) -> None:
        width = targets.shape[1]
        self.design, self.is_classifier = design, width > 1
        self.free = range(width == 2, width)  # of two classes, the first keeps a score of 0
        self.centre = 0.0 if self.is_classifier else targets.mean()
        self.unit = 1.0 if self.is_classifier else targets.std() or 1.0
        self.targets = (targets - self.centre) / self.unit
        self.basis, self.frequencies = basis, design.sum(0) / len(targets)
        self.used = np.ones(len(targets), bool)
        self.gram_seconds = design.nnz**2 / len(targets) * 5e-10
        self.blocks, self.components, self.column_of = _penalised_shapes(basis, self.frequencies)
        self.shapes = _block_diagonal(self.blocks)
        self.transposed = self.shapes.T.tocsr()
        start = (1.0 if self.is_classifier else 0.1) / len(basis)
        self.variances = np.full((width, self.components.shape[0]), start)
        self.alive = np.ones((width, len(self.column_of)), bool)
        self.other_odds = np.zeros(0)  # the log of the other classes' summed odds, at each row
        self.noise = 1.0 if self.is_classifier else 0.3
        coefficients = np.zeros((self.shapes.shape[1], width))
        if self.is_classifier:
            odds = np.log(targets.sum(0) + 0.5)
            coefficients[0] = odds - odds[0] * (width == 2)
        self.coefficients, self.scores = coefficients, self._scores(coefficients)

    def on_rows(self, used: Mask) -> Self:
        """Return a copy that goes on from this fit with only some of the rows."""
        part = copy(self)
        part.used, part.coefficients = used, self.coefficients.copy()
        part.scores = self.scores.copy()
        return part

    def _scores(self, coefficients: Floats) -> Floats:
        return np.asarray(self.design @ (self.shapes @ coefficients))

    def curves(self) -> Floats:
        """Return (functions + 1, t): the curves in the target's units, then the intercept."""
        curves = self.shapes[:, 1:] @ self.coefficients[1:]
        return np.vstack([curves * self.unit, self.coefficients[0] * self.unit + self.centre])

    def improve(self, learn: bool, reweigh: bool, prune: bool = False) -> None:
        """Take a Newton step; with ``learn``, update the variance components too.

        Without ``reweigh``, the last step's normal equations are used again.
        """
        # One class's scores change at a time, so the others' exponentials are kept, a row each.
        odds = _odds(self.scores.T) if self.is_classifier else np.empty(0)
        for output in self.free:
            if self.is_classifier:
                odds[output] = 0
                self.other_odds = np.log(odds.sum(0))
            if reweigh:
                self.equations = self._equations(output)
            gram, right, squares = self.equations
            prior = self.components.T @ self.variances[output] * self.alive[output] + 1e-100
            prior[0] = 1e3
            solution, freedom = _solve(gram, right, prior / self.noise, learn)
            if learn:
                self._update_variances(output, solution / prior, freedom / prior)
            if learn and not self.is_classifier:
                residual = squares - solution @ (2 * right - gram @ solution)
                self.noise = max(float(residual / max(self.used.sum() - freedom.sum(), 1)), 1e-8)
            if self.is_classifier:
                self._line_search(output, solution, prior)
                odds[output] = _odds(self.scores[:, output])
            else:
                self.coefficients[:, output] = solution
            if prune:
                self.alive[output] = ~self._chance_columns(output, solution)

    def _chance_columns(self, output: int, fitted: Floats) -> Mask:
        """Mark the coefficients of the faint columns, unless together they beat chance.

        A faint column has a small curve, and says little of the target by itself. Many faint
        effects add up and are worth keeping; a few among noise columns are not.
        """
        gram, right, _ = self.equations
        column_of, target = self.column_of, self.targets[:, output]
        simple = self.components[[-1]].toarray()[0] == 1  # lines and categories
        alone = (self.transposed @ (self.design.T @ (target - target.mean()))) ** 2
        by_chance = self.transposed**2 @ self.frequencies * len(target) * target.var()
        evident = np.bincount(column_of, simple & (alone > _FAINT * by_chance + 1e-9))
        sizes = self.basis.variance(self.shapes[:, 1:] @ fitted[1:], self.frequencies) * len(target)
        sizes *= target.var() if self.is_classifier else 1 / self.noise
        faint = (np.append(False, sizes < _FAINT) & (evident == 0))[column_of]
        tested = faint & simple & (gram.diagonal() > self.noise)
        residual = (right - gram @ (fitted * ~faint))[tested]
        excess = (residual**2 / gram.diagonal()[tested] / self.noise - 1).sum()
        return np.asarray(faint & (excess <= _JOINT * np.sqrt(2 * tested.sum())))

    def _equations(self, output: int) -> tuple[Floats, Floats, float]:
        """Return the normal equations of the weighted least squares that one step solves."""
        working = self.targets[:, output]
        if self.is_classifier:
            scores = self.scores[:, output]
            probability = expit(scores - self.other_odds)
            weights = np.maximum(probability * (1 - probability), 1e-4)
            working = scores + (working - probability) / weights
        else:
            scores, limit = self._scores(self.coefficients[:, output]), _HUBER * np.sqrt(self.noise)
            weights = limit / np.maximum(abs(working - scores), limit)
        weights = weights * self.used
        half = _to_shapes(self._upper_gram(weights), self.blocks)
        right = self.transposed @ (self.design.T @ (weights * working))
        return half + half.T, right, float(weights @ working**2)

    def _upper_gram(self, weights: Floats) -> Floats:
        """Return the upper triangle of the design's weighted Gram matrix, with half its diagonal.

        Each thread fills a strip of it from all the rows, so their number changes no sum.
        """
        design, upper = self.design, np.zeros((self.design.shape[1],) * 2)
        count = int(
            np.clip(self.gram_seconds / _STRIP_SECONDS, 1, min(count_spare_threads(), _MOST_STRIPS))
        )
        later = 1 - np.cumsum(self.frequencies) / self.frequencies.sum()
        edges = np.searchsorted(1 - later**2, np.arange(1, count) / count)  # for equal work
        arrays = design.indptr, design.indices, design.data, weights
        strips = list(pairwise([0, *edges.tolist(), len(upper)]))
        map_tasks(lambda strip: _add_gram(*arrays, *strip, upper), strips, _STRIP_SECONDS)
        return upper

    def _update_variances(self, output: int, pull: Floats, expected: Floats) -> None:
        """Scale each variance component by its observed share of the fit over that expected."""
        growth = (self.components @ pull**2) / (self.components @ expected + 1e-100)
        growth[:-1] /= _SHRINKAGE
        self.variances[output] *= np.minimum(growth ** (1 if self.is_classifier else 1.3), 10)
        if self.is_classifier:
            np.minimum(self.variances, _MOST_LOGIT_VARIANCE, out=self.variances)

    def _line_search(self, output: int, solution: Floats, prior: Floats) -> None:
        """Step a class's coefficients towards ``solution``, less far if that would overshoot."""
        coefficients, scores = self.coefficients[:, output], self.scores[:, output]
        if coefficients[solution == 0].any():
            coefficients[solution == 0] = 0
            scores[:] = self._scores(coefficients)
        step = solution - coefficients
        change = self._scores(step)
        targets, other_odds = self.targets[self.used, output], self.other_odds[self.used]

        def cost() -> float:
            own = scores[self.used]  # terms of the log likelihood that do not hold it are left out
            gap = np.log1p(np.exp(-abs(own - other_odds)))  # as np.logaddexp, but faster
            fit = targets @ own - (np.maximum(own, other_odds) + gap).sum()
            return float(coefficients**2 @ (0.5 / prior) - fit)

        before = cost()
        for share in (1, -0.5, -0.25, -0.125, -0.0625):
            coefficients += share * step
            scores += share * change
            if cost() <= before:
                break


def _odds(scores: Floats) -> Floats:
    """Return the exponentials in C order, kept finite and above 0."""
    return np.asarray(np.exp(scores.clip(-600, 600), order="C"))


def _penalised_shapes(
    basis: SplineBasis, frequencies: Floats
) -> tuple[list[Floats], sparse.csr_array, Ints]:
    """Return each column's shapes, the variance components, and each coefficient's column.

    The first coefficient is the intercept, in column 0; the others count from 1. The last
    component is the one that all columns share, in which lines and categories count 1.
    """
    shapes, components, shared = [], [np.zeros((0, 1))], [np.zeros(1)]
    for column in range(len(basis)):
        span = basis.span(column)
        size = span.stop - span.start
        share = frequencies[span] / max(frequencies[span].sum(), 1e-12)
        if column in basis.derived and basis.derived[column].is_periodic:
            waves = np.arange(1.0, size // 2 + 1)
            angles = 2 * np.pi * np.outer(basis.knots[column], waves)
            shape, waves = 2**0.5 * np.hstack([np.cos(angles), np.sin(angles)]), np.tile(waves, 2)
            component = np.pad([waves == 1, waves**-4, waves**-2], [(0, 0), (0, 1)])
            shared.append(np.r_[waves**-3, 0])
        elif column < len(basis.knots):
            waves = np.arange(1.0, size if size > 2 else 1)
            cosines = 2**0.5 * np.cos(np.outer(np.arange(size) + 0.5, waves) * (np.pi / size))
            shape = np.column_stack([_line(basis.knots[column], share), cosines])
            component = np.zeros((4, shape.shape[1] + 1))
            component[0, 0] = 1
            component[1:, 1:-1] = (
                waves**-4,
                waves**-2,
                np.full_like(waves, 0.1 / size * (size > 20)),
            )
            shared.append(np.r_[1, 0.1 * waves**-3, 0])
        else:
            shape, component = np.eye(size), np.r_[np.ones(size), 0][None]
            shared.append(component[0])
        block = np.zeros((size + 1, shape.shape[1] + 1))
        block[:-1, :-1], block[-1, -1] = shape - share @ shape, 1
        shapes.append(block)
        components.append(np.vstack([component, block[-1] * (frequencies[span.stop] > 0)]))
    shapes[0] = np.column_stack([np.ones(len(shapes[0])), shapes[0]])
    rows = [_block_diagonal(components), sparse.csr_array(np.concatenate(shared)[None])]
    column_of = np.repeat(np.arange(len(shared)), list(map(len, shared)))
    return shapes, sparse.vstack(rows, "csr"), column_of


def _block_diagonal(blocks: Sequence[Floats]) -> sparse.csr_array:
    matrix = sparse.csr_array(sparse.block_diag(blocks, "csr"))
    matrix.eliminate_zeros()
    return matrix


def _to_shapes(upper: Floats, blocks: Sequence[Floats]) -> Floats:
    """Return ``B.T @ upper @ B`` for an upper triangular matrix and a block diagonal ``B``.

    Dense products of the blocks are several times as fast as sparse ones of the whole.
    """
    rows, columns = np.cumsum([(0, 0), *(block.shape for block in blocks)], 0).T
    half, result = np.zeros((columns[-1], rows[-1])), np.zeros((columns[-1], columns[-1]))
    for at, block in enumerate(blocks):
        (top, bottom), (start, stop) = rows[at : at + 2], columns[at : at + 2]
        half[start:stop, top:] = block.T @ upper[top:bottom, top:]
        result[:stop, start:stop] = half[:stop, top:bottom] @ block
    return result


def _line(knots: Floats, share: Floats) -> Floats:
    low, high = knots.take(np.searchsorted(np.cumsum(share), [_TAIL, 1 - _TAIL]), mode="clip")
    return standardise(knots.clip(low, high) if high > low else knots, share)


def _solve(gram: Floats, right: Floats, prior: Floats, count: bool) -> tuple[Floats, Floats]:
    """Return the posterior mean and, with ``count``, each coefficient's degrees of freedom."""
    # The data cannot move a coefficient whose prior is very narrow, so it stays 0.
    on = np.flatnonzero(prior * gram.diagonal() > 0.01)
    root = np.sqrt(prior[on])
    matrix = np.empty((len(on), len(on)), order="F")
    _scale_upper(gram, on, root, matrix.T)
    cholesky_in_place(matrix)
    mean, freedom = np.zeros((2, len(right)))
    mean[on] = root * linalg.cho_solve((matrix, True), root * right[on], check_finite=False)
    if count:
        invert_lower_in_place(matrix)
        freedom[on] = np.maximum(1 - np.einsum("ij,ij->j", matrix, matrix), 1e-9)
    return mean, freedom


@jit
def _scale_upper(gram: Floats, on: Ints, root: Floats, out: Floats) -> None:
    """Write the upper triangle of ``I + root * gram[on, on] * root``, and zeros below it."""
    for i in range(len(on)):
        line = gram[on[i]]
        for j in range(len(on)):
            out[i, j] = line[np.uint32(on[j])] * root[j] * root[i] + (i == j) if j >= i else 0.0


@jit
def _add_gram(
    starts: Ints, indices: Ints, values: Floats, weights: Floats, top: int, bottom: int, out: Floats
) -> None:
    """Add lines ``top`` to ``bottom`` of what `_upper_gram` returns, for a CSR matrix."""
    for row in range(len(weights)):
        if weights[row] > 0:
            for a in range(np.uint32(starts[row]), np.uint32(starts[row + 1])):
                if top <= indices[a] < bottom:
                    factor, line = weights[row] * values[a], out[np.uint32(indices[a])]
                    line[np.uint32(indices[a])] += factor * values[a] / 2
                    for b in range(np.uint32(a + 1), np.uint32(starts[row + 1])):
                        line[np.uint32(indices[b])] += factor * values[b]
