"""What each column says of the target by itself."""

from typing import Any

import numpy as np

from nearkin.auto.grid import Grid, Mask
from nearkin.distances.points import Floats, Ints, Points

_FEWEST_ROWS = 30
_UNEXPLAINED = 0.015


def strongest(grid: Grid, positions: Floats, targets: Floats, count: int) -> Mask:
    """Mark the ``count`` columns whose slots differ most in their mean target, beyond chance."""
    order = np.argsort(-explained(grid, grid.hats(positions), targets), kind="stable")
    return np.isin(np.arange(len(grid)), order[:count])


def explained(grid: Grid, hats: Any, targets: Floats) -> Floats:
    """Return about what share of the targets' variance each column explains, beyond chance."""
    centred = targets - targets.mean(0)
    rows = hats.sum(0)
    between = np.square(hats.T @ centred).sum(1) / np.maximum(rows, 1e-9)
    chance = centred.var(0).sum() * (hats * hats).sum(0) / np.maximum(rows, 1e-9)
    return np.asarray(grid.total(between - chance) / (np.square(centred).sum() or 1))


def giveaways(grid: Grid, points: Points, targets: Floats, classes: bool) -> Mask:
    """Mark the columns that all but give the target away. The rows must be in random order.

    Sorted by such a column, a row's class or rank is nearly always that of the row before it.
    """
    found = np.zeros(len(grid), bool)
    if len(targets) < _FEWEST_ROWS or len(grid) < 2 or targets.min() == targets.max():
        return found
    ascending = np.sort(targets)
    ranks = ascending.searchsorted(targets) + ascending.searchsorted(targets, "right")

    def jumps(order: Ints | slice) -> float:
        steps = np.diff(ranks[order])
        return float(np.count_nonzero(steps) if classes else steps @ steps)

    by_chance, needed = jumps(slice(None)), (len(np.unique(ranks)) - 1) * classes
    for column in range(len(grid)):
        order = np.argsort(grid.values(points, column), kind="stable")
        found[column] = jumps(order) - needed < _UNEXPLAINED * (by_chance - needed)
    return found
