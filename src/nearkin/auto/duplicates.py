"""Find the columns that say much the same, such as a diamond's length and its width.

A model may give such columns large effects that cancel. Only their sum means anything.
"""

import numpy as np

from nearkin._utils.typing import Floats

_LEAST_CORRELATION = 0.95
_MOST_COLUMNS = 300
_FEWEST_ROWS = 30


def duplicate_groups(columns: dict[str, Floats]) -> list[list[str]]:
    """Group the columns whose ranks are closely correlated, given each one's values in a sample.

    >>> x = np.arange(40.0)
    >>> duplicate_groups({"metres": x, "parity": x % 2, "area": x**2})
    [['metres', 'area']]
    """
    from scipy.sparse.csgraph import connected_components

    names = list(columns)[:_MOST_COLUMNS]
    if len(names) < 2 or len(columns[names[0]]) < _FEWEST_ROWS:
        return []
    ranks = np.array([_unit_ranks(columns[name]) for name in names])
    count, labels = connected_components(abs(ranks @ ranks.T) >= _LEAST_CORRELATION, directed=False)
    groups = ([names[at] for at in np.flatnonzero(labels == label)] for label in range(count))
    return [group for group in groups if len(group) > 1]


def _unit_ranks(values: Floats) -> Floats:
    """Return centred ranks of length 1, with 0 for a missing value."""
    known, ranks = np.isfinite(values), np.zeros(len(values))
    ordered, some = np.sort(values[known]), values[known]
    ranks[known] = ordered.searchsorted(some) + ordered.searchsorted(some, "right") - len(some)
    return np.asarray(ranks / (np.linalg.norm(ranks) or 1))


def net_out(amounts: Floats) -> Floats:
    """Give each row's sum to the amounts that have its sign, in proportion, and 0 to the others.

    >>> net_out(np.array([[-6.0, 4.0, -2.0]])).tolist()
    [[-3.0, 0.0, -1.0]]
    """
    totals = amounts.sum(1, keepdims=True)
    agreeing = np.where(amounts * totals > 0, amounts, 0.0)
    sizes = agreeing.sum(1, keepdims=True)
    return np.asarray(agreeing * np.divide(totals, sizes, np.zeros(totals.shape), where=sizes != 0))
