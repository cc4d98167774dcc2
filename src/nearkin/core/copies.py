"""Tell copies of a row from rows that are equal by chance.

In a table of two categories every row repeats, and each is a separate case. In a table of measured
values a repeat is the same case again. The two are told apart by how often each row would repeat if
the columns were independent.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints
from nearkin.core.chance import expected_repeats
from nearkin.core.row_matching import hash_points
from nearkin.distances.points import Points

_EXPECTED_REPEATS = (1.0, 0.1, 0.01, 0.001)
"""Rows that chance would repeat less often than one of these are examined together."""

_EXCESS = 4.0  # how many times more of them must repeat than chance explains
_AGREEMENT = 0.9  # the share of repeats that must have one target
_UNEXPLAINED = 0.01  # of the variance of targets that nearly agree
_MOST_VISITS = 10  # equal rows with different targets are a category if there are more
_FEWEST_ROWS = 30  # with fewer, a fold is too much to leave out
_MANY_TIES = 0.1  # of the rows


def equal_rows(points: Points) -> Ints:
    """Number the distinct rows from 0, by the columns of the distance."""
    hashes = hash_points(points._replace(keys=points.keys[:, :0]))
    ascending = np.sort(hashes)  # several times as fast as finding their order
    if (ascending[1:] != ascending[:-1]).all():
        return np.arange(points.n_rows)
    return np.unique(hashes, return_inverse=True)[1]


def repeats(codes: Ints) -> NDArray[np.bool_]:
    """Mark the rows that share their code with another row."""
    return np.asarray(np.bincount(codes)[codes] > 1)


def many_ties(points: Points) -> bool:
    """Say whether so many rows are equal that leave-one-out would distort a classifier's score."""
    return points.n_rows >= _FEWEST_ROWS and bool(repeats(equal_rows(points)).mean() > _MANY_TIES)


def find_copies(points: Points, targets: NDArray[Any]) -> Ints:
    """Number the rows so that copies, and only copies, share a number.

    Identifiers and ignored columns are not among the ``points``, so copies may differ in them.
    ``targets`` holds class codes or values, with a row for each row.
    """
    patterns, alone = equal_rows(points), np.arange(points.n_rows)
    if not (repeated := repeats(patterns)).any():
        return alone
    outcomes = np.unique(targets.reshape(len(alone), -1), axis=0, return_inverse=True)[1].ravel()
    exact = np.unique(patterns * len(alone) + outcomes, return_inverse=True)[1]
    sizes, exact_sizes = np.bincount(patterns)[patterns], np.bincount(exact)[exact]
    agree, expected = sizes == exact_sizes, expected_repeats(points)

    copies = np.zeros(len(alone), bool)
    for limit in _EXPECTED_REPEATS:
        suspects = _excess(repeated, expected, limit)
        # Columns that go together, as a town and its county, also repeat more than independent
        # ones would. But then the targets differ, and each pattern has many rows.
        if suspects.any() and agree[suspects].mean() >= _AGREEMENT:
            copies = suspects
            break
    else:
        if suspects.any() and np.median(sizes[suspects]) <= _MOST_VISITS:
            copies = suspects
            # Two sellers' prices for one product are separate cases; a price listed twice is not.
            if targets.dtype.kind == "f" and not _nearly_agree(patterns, targets, suspects):
                patterns = exact
    codes = np.where(copies, len(alone) + patterns, alone)

    # Where the columns repeat by chance, a finely measured target can still show a copy.
    mixed = ~copies & ~agree
    if mixed.any() and targets.dtype.kind == "f":
        by_chance = (sizes - 1) * np.bincount(outcomes)[outcomes] / len(alone)
        suspects = _excess(exact_sizes > 1, np.where(mixed, by_chance, np.inf), 1.0)
        if 2 * suspects.sum() > mixed.sum() and np.median(exact_sizes[suspects]) <= _MOST_VISITS:
            codes = np.where(suspects, 2 * len(alone) + exact, codes)
    return np.unique(codes, return_inverse=True)[1]


def _nearly_agree(patterns: Ints, targets: Floats, rows: NDArray[np.bool_]) -> bool:
    """Say whether these rows' targets hardly vary among equal rows."""
    values = targets.reshape(len(patterns), -1)[:, 0]
    means = np.bincount(patterns, values) / np.bincount(patterns)
    return bool(np.square(values - means[patterns])[rows].mean() < _UNEXPLAINED * values.var())


def _excess(repeated: NDArray[np.bool_], expected: Floats, limit: float) -> NDArray[np.bool_]:
    """Mark the repeats among the rows expected below ``limit``, unless chance explains them."""
    rare = expected < limit
    by_chance = -np.expm1(-expected[rare]).sum()
    return np.asarray(repeated & rare & ((repeated & rare).sum() > _EXCESS * by_chance))
