"""Keep the cost of a missing value up to date as rows come and go, without reading all the rows.

That cost is a mean over the training rows (distances/missing.py), so it follows from running
totals, to which a change adds, or from which it subtracts, only its own rows.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats, Ints
from nearkin.core.recoding import Recoding
from nearkin.distances import Distance, statistics
from nearkin.distances.metrics import BuiltinDistance
from nearkin.distances.points import Points
from nearkin.distances.terms import GOWER

FEW_ROWS = 1000
"""Reading so few rows again costs little, and agrees with a fresh fit to the last digit."""

_MOST_CANCELLED = 1e3  # a sum of squares that has shrunk by more has lost too many digits

Tally = tuple[NDArray[Any], Ints]
"""A coordinate's distinct values in order, and the number of rows with each."""


class MissingTotals(NamedTuple):
    """A distance whose missing values cost what they do among some rows, and those rows' totals.

    Attributes
    ----------
    distance : BuiltinDistance
    centres : (columns,) float64
        Near the mean of each of ``distance.missing.columns``.
    sums : (3, columns) float64
        Their count, sum and sum of squares, measured from the centres.
    peaks : (columns,) float64
        The largest that each sum of squares has been.
    tallies : list of Tally
        One for each of ``distance.missing.listed``.
    """

    distance: BuiltinDistance
    centres: Floats
    sums: Floats
    peaks: Floats
    tallies: list[Tally]

    @classmethod
    def of(cls, distance: Distance, points: Points) -> Self:
        """Read all the rows."""
        distance = distance.extended(points)
        assert isinstance(distance, BuiltinDistance)
        count, mean, variance = distance.missing.moments
        sums = np.array([count, np.zeros(len(count)), count * variance])
        tallies = [statistics.count_values(column, points) for column in distance.missing.listed]
        return cls(distance, mean, sums, sums[2], tallies)

    def changed(self, points: Points, sign: int) -> Self | None:
        """Add (``sign`` 1) or remove (-1) some rows. Return None if all must be read again."""
        distance, missing = self.distance, self.distance.missing
        if not distance.terms.has_missing:
            return None
        if distance.terms.formula == GOWER:  # its missing values cost nothing
            return self
        if sign > 0:
            lacking = statistics.missing_by_coordinate(points)
            lacking[missing.columns] = lacking[missing.listed] = False
            if lacking.any():
                return None
        columns, scales = missing.columns, distance.terms.scales[missing.columns]
        part = statistics.power_sums(
            columns, distance.origin[columns], self.centres, scales, points
        )
        count, total, squares = sums = self.sums + sign * part
        shift, peaks = total / np.maximum(count, 1), np.maximum(self.peaks, squares)
        scatter = squares - total * shift
        if not (scatter * _MOST_CANCELLED >= peaks).all():
            return None
        tallies = [
            _merged(tally, statistics.count_values(column, points), sign)
            for column, tally in zip(missing.listed, self.tallies, strict=True)
        ]
        missing = missing._replace(
            moments=np.array([count, self.centres + shift, scatter / np.maximum(count, 1)]),
            values=[values.view(float) for values, _ in tallies],
            frequencies=[counts / max(counts.sum(), 1) for _, counts in tallies],
        )
        return type(self)(replace(distance, missing=missing), self.centres, sums, peaks, tallies)

    def recoded(self, change: Recoding, distance: BuiltinDistance) -> Self:
        """Return the same totals after a change of codes, which gave this ``distance``."""
        values = change.new_values(distance, [values for values, _ in self.tallies])
        tallies = [(new, counts) for new, (_, counts) in zip(values, self.tallies, strict=True)]
        return self._replace(distance=distance, tallies=tallies)


def _merged(tally: Tally, change: Tally, sign: int) -> Tally:
    (values, counts), (changed, changes) = tally, change
    at = values.searchsorted(changed)
    new = at == values.searchsorted(changed, "right")
    counts = counts.copy()
    counts[at[~new]] += sign * changes[~new]
    if new.any():
        return np.insert(values, at[new], changed[new]), np.insert(counts, at[new], changes[new])
    return (values, counts) if counts.all() else (values[counts > 0], counts[counts > 0])
