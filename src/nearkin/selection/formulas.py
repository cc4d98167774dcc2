"""Find columns whose sum, difference, product or ratio is the target.

A product is a sum of logarithms, so one search serves both. It looks at the differences between
successive rows, in which a constant term or factor cancels. A formula holds if it gives most of
the target's differences almost exactly, so that rounding and a few wrong cells do not hide it.
"""

from collections.abc import Iterator

import numpy as np

from nearkin._utils.typing import Floats, Ints

_TOLERANCE = 0.04  # of a typical difference between two targets
_LEAST_SHARE = 0.75  # of the differences, which a formula must give
_LEAST_GAIN = 0.15  # in that share, over any one of its columns
_FEWEST_ROWS = 20
_SCREENING_ROWS = 48
_MOST_COLUMNS = 200
_HIGHEST_POWER = 3


def find_formula(numbers: Floats, targets: Floats) -> Ints | None:
    """Return the columns of a formula for the targets, if there is one. Rows are in random order.

    >>> a, b, c = np.random.default_rng(0).uniform(1, 9, (3, 100))
    >>> find_formula(np.column_stack([a, b, c]), a / c).tolist()
    [0, 2]
    """
    with np.errstate(all="ignore"):
        table = np.column_stack([numbers, targets])
        for values, is_product in (table, False), (np.log(abs(table)), True):
            steps = np.diff(np.where(np.isfinite(values), values, np.nan), axis=0)
            steps = steps[abs(steps[:, -1]) > 0]
            if len(steps) < _FEWEST_ROWS:
                continue
            steps /= np.median(abs(steps[:, -1]))
            steps = np.where(abs(steps) < 1e100, steps, np.nan)
            columns = _most_related(steps[:, :-1], steps[:, -1])
            X, y = steps[:, columns], steps[:, -1]
            for weights in (*_pairs(X, y), *_regressed(X, y, is_product)):
                if _holds(X, y, weights):
                    return columns.compress(weights != 0)
    return None


def _most_related(X: Floats, y: Floats) -> Ints:
    """Return the columns that vary; of too many, those that most often move with the target."""
    varying = np.flatnonzero((abs(X) > 0).any(0))
    concordance = abs(np.sign(y) @ np.nan_to_num(np.sign(X[:, varying])))
    return np.sort(varying[np.argsort(-concordance, kind="stable")[:_MOST_COLUMNS]])


def _holds(X: Floats, y: Floats, weights: Floats) -> bool:
    """Say whether the weighted sum of columns is the target, and no one term is by itself."""
    terms = X[:, weights != 0] * weights[weights != 0]
    known = ~np.isnan(terms).any(1)
    if terms.shape[1] < 2 or known.sum() < _FEWEST_ROWS:
        return False
    terms, y = terms[known], y[known]
    together = np.mean(abs(terms.sum(1) - y) < _TOLERANCE)
    alone = np.mean(abs(terms - y[:, None]) < _TOLERANCE, axis=0).max()
    return bool(together >= max(_LEAST_SHARE, alone + _LEAST_GAIN))


def _pairs(X: Floats, y: Floats) -> Iterator[Floats]:
    """Yield the weights of each sum or difference of two columns that fits the first few rows."""
    width = X.shape[1]
    signed = np.hstack([X[:_SCREENING_ROWS], -X[:_SCREENING_ROWS]])
    for first in range(2 * width):
        errors = abs(signed[:, first:] + (signed[:, first] - y[:_SCREENING_ROWS])[:, None])
        hits, misses = (errors < _TOLERANCE).sum(0), (errors >= _TOLERANCE).sum(0)
        for second in first + np.flatnonzero(hits > np.maximum(misses, 2)):
            weights = np.bincount([first, int(second)], minlength=2 * width).astype(float)
            yield weights[:width] - weights[width:]


def _regressed(X: Floats, y: Floats, is_product: bool) -> Iterator[Floats]:
    """Yield the rounded weights of trimmed least squares, which finds longer formulas."""
    filled, weights = np.nan_to_num(X), np.zeros(X.shape[1])
    if not 1 < X.shape[1] < len(X) // 2:
        return
    sizes = np.linalg.norm(filled, axis=0)
    independent = abs(np.linalg.qr(filled / sizes).R.diagonal()) > 1e-6
    design, rows = filled[:, independent] / sizes[independent], np.ones(len(y), bool)
    for _ in range(4):
        solution = np.linalg.lstsq(design[rows], y[rows])[0]
        errors = abs(design @ solution - y)
        rows = errors <= np.quantile(errors, _LEAST_SHARE)
    weights[independent] = solution / sizes[independent]
    weights[abs(weights) * sizes < 0.1 * _TOLERANCE * len(y) ** 0.5] = 0
    # A sum may be scaled, as a mean is; a product may have small whole powers.
    unit = 1 if is_product else abs(weights[np.argmax(abs(weights) * sizes)]) or 1
    whole = np.rint(weights / unit)
    if abs(whole).max() <= (_HIGHEST_POWER if is_product else 1):
        yield unit * whole
