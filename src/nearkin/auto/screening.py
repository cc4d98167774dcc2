"""What each column says of the target by itself."""

from typing import Any

import numpy as np

from nearkin._utils.typing import Floats, Mask
from nearkin.auto.basis import Grid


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
