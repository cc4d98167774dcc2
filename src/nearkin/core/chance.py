"""Estimate how often rows are equal by chance, as they are in a table of few, coarse columns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearkin._utils.typing import Floats
from nearkin.distances.points import Points

_NEGLIGIBLE = 0.001  # expected repeats, in the whole table
_DEPENDENCE = 4.0  # how many times more often real rows repeat than independent columns would
_SIGNIFICANCE = 0.01


class MatchChance(NamedTuple):
    """The probabilities that a new case has the values of a training row.

    Attributes
    ----------
    any_row : float
        Of equalling at least one of them.
    given_row : float
        Of equalling one that is picked beforehand.
    """

    any_row: float
    given_row: float

    @classmethod
    def of(cls, points: Points, hashes: NDArray[np.uint64]) -> "MatchChance":
        """Estimate them from how often the training rows, which have these hashes, repeat.

        One row that was entered twice does not count, nor do more repeats than the columns explain.
        """
        counts, n_rows = np.unique(hashes, return_counts=True)[1], len(hashes)
        n_repeated, n_pairs = counts[counts > 1].sum() - 2, counts @ (counts - 1) - 2
        if n_repeated <= 0:
            return cls(0.0, 0.0)
        expected = _DEPENDENCE * expected_repeats(points)
        return cls(
            float(min(n_repeated / n_rows, -np.expm1(-expected).mean())),
            float(min(n_pairs / n_rows, expected.mean()) / (n_rows - 1)),
        )


def beats_chance(n_matches: int, n_trials: int, chance: float) -> bool:
    """Say whether so many matches are significant, by a one-sided binomial test.

    >>> beats_chance(1, 1, 0.3), beats_chance(10, 10, 0.3), beats_chance(1, 1, 0.0)
    (False, True, True)
    """
    from scipy.special import bdtrc

    return n_matches > 0 and bool(bdtrc(n_matches - 1, n_trials, chance) < _SIGNIFICANCE)


def expected_repeats(points: Points) -> Floats:
    """Return how many other rows would equal each row, if the columns were independent."""
    n_rows = points.n_rows
    expected = np.full(n_rows, n_rows - 1.0)
    if points.is_sparse:  # by which cells are filled
        filled = sparse.csr_array(points.numbers != 0).astype(float)
        shares = np.clip(filled.sum(0) / n_rows, 1e-12, 1 - 1e-12)
        expected *= np.exp(filled @ np.log(shares / (1 - shares)) + np.log1p(-shares).sum())
    for values in _dense_columns(points):
        codes, counts = np.unique(values, return_inverse=True, return_counts=True)[1:]
        expected *= counts[codes] / n_rows
        if expected.sum() < _NEGLIGIBLE:
            break  # more columns cannot change the result
    return expected


def _dense_columns(points: Points) -> Iterator[NDArray[Any]]:
    if not points.is_sparse:
        yield from points.numbers.T
    yield from points.codes.T
    yield from (points.places[:, ::2] + 1j * points.places[:, 1::2]).T
