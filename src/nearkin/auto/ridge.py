"""Ridge regressions of a target on a column's `Features`, each leaving out one fold.

All the folds and penalties are solved together by conjugate gradients on the dual problem, so one
pass over the features serves them all, and nothing larger than the features is formed.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from nearkin._utils.typing import Floats, Ints
from nearkin.table.kinds.projection import FeatureMatrix, Float32s

N_FOLDS = 5
_MOST_STEPS = 30
_TOLERANCE = 0.03  # of the residual's length; a score needs no more


def fit_ridges(
    matrix: FeatureMatrix, folds: Ints, cells: Ints, targets: Floats, penalties: Sequence[float]
) -> Float32s:
    """Return (penalties, folds + 1, features, t): the fit without each fold, then their mean.

    Parameters
    ----------
    matrix : (cells, features)
    folds : (cells,) int64
    cells : (rows,) int64
        The cell of each row that is learned from.
    targets : (rows, t) float64, or (rows, folds, t) if the fit without each fold has its own
        They are centred afresh for each fold, on its own training rows.
    penalties : sequence of float
    """
    used, cells, counts = np.unique(cells, return_inverse=True, return_counts=True)
    matrix = matrix[used].astype(np.float32)
    n_rows, width = len(targets), targets.shape[-1]
    means = sparse.csr_array((1 / counts[cells], (cells, np.arange(n_rows))), (len(used), n_rows))
    # Rows with one cell share its quirks, which the words do not explain. So they count as fewer.
    weights = np.sqrt(counts)[:, None] * (folds[used, None] != np.arange(N_FOLDS))
    n_sets = N_FOLDS if targets.ndim == 3 else 1
    values = (means @ targets.reshape(n_rows, n_sets * width)).reshape(len(used), n_sets, width)
    totals = (weights[:, :, None] * values).sum(0)
    centred = values - totals / np.maximum(weights.sum(0), 1)[:, None]

    shape = len(used), len(penalties), N_FOLDS, width
    roots, right, diagonal = (
        np.broadcast_to(part, shape).reshape(len(used), np.prod(shape[1:])).astype(np.float32)
        for part in (
            np.sqrt(weights)[:, None, :, None],
            centred[:, None],
            np.reshape(penalties, (-1, 1, 1)),
        )
    )
    dual = _conjugate_gradients(matrix, roots, diagonal, roots * right)
    fits = (matrix.T @ (roots * dual)).reshape(-1, *shape[1:]).transpose(1, 2, 0, 3)
    return np.concatenate([fits, fits.mean(1, keepdims=True)], axis=1)


def _conjugate_gradients(
    matrix: FeatureMatrix, roots: Float32s, diagonal: Float32s, right: Float32s
) -> Float32s:
    """Solve ``(R X X' R + diagonal) a = right`` for each column, with ``R`` its ``roots``.

    Each column stops by its own residual, so that no fold's targets affect another's solution.
    """
    solution, residual, direction = np.zeros_like(right), right.copy(), right.copy()
    squares = np.einsum("ij,ij->j", residual, residual)
    enough, transposed = _TOLERANCE**2 * squares, matrix.T
    for _ in range(_MOST_STEPS):
        if not (active := squares > enough).any():
            break
        product = roots * (matrix @ (transposed @ (roots * direction))) + diagonal * direction
        step = active * squares / np.where(active, np.einsum("ij,ij->j", direction, product), 1)
        solution += step * direction
        residual -= step * product
        before, squares = squares, np.einsum("ij,ij->j", residual, residual)
        direction = residual + active * squares / np.where(active, before, 1) * direction
    return solution
