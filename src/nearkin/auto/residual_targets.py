"""What a table's numbers and categories leave unexplained of the target, for a text to explain.

Remarks that add a tenth to a price are lost in the spread of the prices, but stand out once size
and district are allowed for. A linear model is enough for that.
"""

import numpy as np
from scipy import sparse

from nearkin._utils.typing import Floats, Ints
from nearkin.auto.ridge import N_FOLDS
from nearkin.table import Table, TableEncoder
from nearkin.table.fields import CATEGORIES

_MOST_LEVELS, _MOST_COLUMNS = 200, 1000
_ROWS_FOR_EACH_COLUMN = 5
_LARGEST_Z = 4.0
_TAILS = 0.005, 0.995  # quantiles at which the targets are winsorised


def linear_design(encoder: TableEncoder, table: Table) -> sparse.csr_array | None:
    """Return z-scored numbers and dates, one-hot categories and a constant.

    The result is None if there are no such columns, or too many for the number of rows.
    """
    parts = []
    for field in map(encoder.field, encoder.names_):
        if field.kind in CATEGORIES and len(field.levels) <= _MOST_LEVELS:
            codes = field.codes(table[field.name])
            rows, shape = np.flatnonzero(codes >= 0), (len(table), len(field.levels))
            parts.append(sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape))
        elif field.kind in ("number", "date", "duration") and not field.sources:
            values = field.numbers(table[field.name]).astype(float)
            scores = (values - np.nanmean(values)) / (np.nanstd(values) or 1)
            clipped = np.nan_to_num(scores).clip(-_LARGEST_Z, _LARGEST_Z)
            parts.append(sparse.csr_array(clipped[:, None]))
    width = sum(part.shape[1] for part in parts)
    if not 0 < width <= min(_MOST_COLUMNS, len(table) / _ROWS_FOR_EACH_COLUMN):
        return None
    return sparse.hstack([*parts, sparse.csr_array(np.ones((len(table), 1)))], "csr")


def residuals_by_fold(design: sparse.csr_array, targets: Floats, folds: Ints) -> Floats:
    """Return (rows, folds, t): every row's residuals from a ridge regression without each fold."""
    residuals = np.zeros((len(targets), N_FOLDS, targets.shape[1]))
    for fold in range(N_FOLDS):
        if len(train := np.flatnonzero(folds != fold)):
            bounded = targets.clip(*np.quantile(targets[train], _TAILS, axis=0))
            bounded, known = bounded - bounded[train].mean(0), design[train]
            gram = (known.T @ known).toarray() + np.eye(design.shape[1])
            residuals[:, fold] = bounded - design @ np.linalg.solve(gram, known.T @ bounded[train])
    return residuals
