"""Calibrate probabilities near 0, where a vote is surer than the outcomes bear out.

Some outcomes cannot be foreseen from any column, so each class gets a soft floor under its
probability. The floor is reached by giving the base rate more weight in the vote. That keeps the
order of the cases, and keeps the explanation a weighted sum.
"""

import numpy as np

from nearkin._utils.typing import Floats, Ints

_FLOORS = (0.0, *np.geomspace(1e-4, 0.1, 25))
_MOST_OF_BASE_RATE = 0.5


def apply_floor(probabilities: Floats, base_rate: Floats, floor: float) -> tuple[Floats, Floats]:
    """Return calibrated (queries, classes) probabilities, and the weight given to the base rate.

    With x a probability and t the floor, both as parts of the class's base rate, x becomes
    ``sqrt(x**2 + t**2 * (1 - x**2)**2)``. The class that needs the most weight for that decides.
    """
    if not floor:
        return probabilities, np.zeros(len(probabilities))
    seen = base_rate > 0
    x = np.minimum(probabilities[:, seen] / base_rate[seen], 1)
    t = np.minimum(floor / base_rate[seen], _MOST_OF_BASE_RATE)
    raised = np.hypot(x, t * (1 - x**2))
    weights = (t**2 * (1 - x**2) * (1 + x) / (raised + x)).max(1)  # (raised - x) / (1 - x)
    return probabilities + weights[:, None] * (base_rate - probabilities), weights


def fit_floor(probabilities: Floats, labels: Ints, base_rate: Floats) -> float:
    """Return the floor with the least log loss on held-out rows, weighted as the base rate is."""
    weights = base_rate[labels] / np.bincount(labels)[labels]

    def log_loss(floor: float) -> float:
        calibrated = apply_floor(probabilities, base_rate, floor)[0]
        return float(-weights @ np.log(calibrated[np.arange(len(labels)), labels] + 1e-300))

    return float(min(_FLOORS, key=log_loss))
