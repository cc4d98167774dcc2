"""What a sample of the rows says about their shape, from which the scan chooses its layout."""

from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.jit import jit
from nearkin._utils.simd import padded
from nearkin._utils.typing import Floats
from nearkin.distances import Points
from nearkin.distances.lower_bounds import LowerBound, bound_coordinates
from nearkin.distances.terms import SQUARES, Terms
from nearkin.search.duplicates import stratified_sample
from nearkin.search.scan.tree import box_total
from nearkin.search.searcher import Rows


class BoundedRows(NamedTuple):
    """The rows to index, and how to read them in the coordinates of a lower bound."""

    terms: Terms
    lower_bound: LowerBound
    points: Points
    rows: Rows

    def sample(self, size: int) -> Rows:
        """Return about so many of the rows."""
        return self.rows[stratified_sample(len(self.rows), size)]

    def coordinates(self, rows: Rows) -> Floats:
        """Return the coordinates of some rows."""
        coordinates = np.empty((len(rows), padded(self.lower_bound.width)))
        bound_coordinates(self.terms, self.lower_bound, self.points, rows, False, coordinates)
        return coordinates


class Spread(NamedTuple):
    """How the rows of a sample lie among each other.

    Attributes
    ----------
    dimension : float
        The intrinsic dimension, by maximum likelihood (Levina and Bickel, 2004).
    contrast : float
        The median distance to a row over that to the nearest. It is large for tight clusters.
    tail : float
        The distance that a twentieth of the rows exceed, over the median. It is large where many
        rows have an outlying value.
    hidden : float
        The share of the variance in coordinates that are constant in a quarter of the sample. It is
        large where most values are zero.
    """

    dimension: float = 1.0
    contrast: float = 1.0
    tail: float = 1.0
    hidden: float = 0.0

    @property
    def is_sparse(self) -> bool:
        """Whether the rare values that a small sample lacks make up much of every distance."""
        return self.hidden > 0.05 and not self.is_clustered

    @property
    def is_clustered(self) -> bool:
        """Whether the nearest rows are so much nearer than the others that a tree helps."""
        return self.contrast > 2

    @classmethod
    def of(cls, sample: Floats) -> Self:
        """Estimate from the distances between 24 rows of a sample and all the others."""
        squares = np.empty((min(len(sample), 24), len(sample)))
        _squared_distances(sample, squares)
        squares[squares == 0] = np.inf
        squares.sort(axis=1)
        squares = squares[np.isfinite(squares[:, :10]).all(axis=1)]
        if len(sample) < 2 or not len(squares):
            return cls()
        nearest = np.log(squares[:, :10])
        growth = nearest[:, -1:] - nearest[:, :-1]
        ranks = [0, len(sample) // 2, len(sample) * 19 // 20]
        typical = np.sort(squares[:, ranks], axis=0)[len(squares) // 2]
        least, median, high = np.sqrt(typical).tolist()
        dimension = float(2 * growth.size / max(growth.sum(), 1e-9))
        return cls(dimension, median / least, high / median, _hidden_share(sample))


def _hidden_share(sample: Floats) -> float:
    constant = (sample[::4] == sample[0]).all(axis=0)
    if (sample[:, constant] == sample[0, constant]).all():
        return 0.0
    variances = np.nan_to_num(sample.var(axis=0))
    return float(variances[constant].sum() / max(variances.sum(), 1e-300))


@jit
def _squared_distances(coordinates: Floats, out: Floats) -> None:
    for j in range(len(coordinates)):
        for i in range(len(out)):
            out[i, j] = box_total(
                SQUARES,
                coordinates[i * len(coordinates) // len(out)],
                coordinates[j],
                coordinates[j],
            )
