"""The score against k."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin._utils.errors import notify
from nearkin._utils.typing import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Curve:
    """A validation score for each k, with the other settings held at their best.

    Attributes
    ----------
    ks : (n,) int
        Ascending.
    mean, spread : (n,) float
        The score, larger is better, and its standard error.
    name : str
        The score's name, as scikit-learn spells it.
    chosen : int
        The k that the model uses.
    train : (n,) float or None
        The score on the training rows, each of which is its own nearest neighbour.

    See Also
    --------
    nearkin.KNNSearchCV : Holds one as ``curve_``.
    nearkin.report.plot_tuning : Draws one.

    Examples
    --------
    >>> mean, spread = np.array([0.7, 0.9, 0.88]), np.full(3, 0.03)
    >>> curve = Curve(np.array([1, 5, 9]), mean, spread, "accuracy", 5)
    >>> curve.best, curve.one_se
    (5, 9)
    """

    ks: Ints
    mean: Floats
    spread: Floats
    name: str
    chosen: int
    train: Floats | None = None

    @property
    def best(self) -> int:
        """The k with the best score."""
        return int(self.ks[np.argmax(self.mean)])

    @property
    def one_se(self) -> int:
        """The largest k, and so the smoothest model, within one standard error of the best."""
        best = np.argmax(self.mean)
        return int(self.ks[self.mean >= self.mean[best] - np.nan_to_num(self.spread[best])].max())


def candidates_by_k(
    candidates: list[dict[str, Any]], best: int, key: str, failed: Mask
) -> dict[int, int]:
    """Return, by ascending k, the positions of the best candidate and of its like at other k.

    ``key`` is the name of the parameter for k. Candidates that ``failed`` are left out.
    """
    others = {name: value for name, value in candidates[best].items() if name != key}

    def same(one: object, other: object) -> bool:
        return one is other or (np.isscalar(one) and np.isscalar(other) and one == other)

    found = {
        int(candidate[key]): at
        for at, candidate in enumerate(candidates)
        if key in candidate
        and not failed[at]
        and candidate.keys() == candidates[best].keys()
        and all(same(candidate[name], value) for name, value in others.items())
    }
    return dict(sorted(found.items()))


def check_edge(curve: Curve) -> None:
    """Give notice if the best k is the smallest or the largest of those tried."""
    if len(curve.ks) > 2 and curve.best > 1 and curve.best in curve.ks[[0, -1]]:
        side = "smaller" if curve.best == curve.ks[0] else "larger"
        notify(
            f"The best k, {curve.best}, lies at the edge of those tried ({curve.ks[0]} to "
            f"{curve.ks[-1]}). A {side} k may do better."
        )
