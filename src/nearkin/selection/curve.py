"""The score against k."""

from dataclasses import dataclass

import numpy as np

from nearkin._utils.typing import Floats, Ints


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
