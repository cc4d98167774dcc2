"""Derived columns: numbers that are computed from the user's columns, and get curves of their own.

They let an additive model hold what one curve per column cannot:

``"cycle"``
    Where a date falls in the year or in the day. Its curve is periodic.
``"weekday"``
    A date's day of the week.
``"angle"``
    A cyclic column's position, from its cosine and sine. Its curve is periodic.
``"direction"``
    How far a place lies along a compass direction. Curves along several directions add up to a
    smooth surface, as in projection pursuit (Friedman and Stuetzle 1981).
``"product"``
    The product of a function of one column and a function of another; see `pairs`.

Explanations never show them: each one's amount goes to the columns that it comes from. A column
is known by its *source*, as in `SplineBasis.sources`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.stored import State, StoredFields
from nearkin._utils.typing import Floats
from nearkin.auto.piecewise import piecewise_linear
from nearkin.distances.points import Points

CALENDAR_YEARS = 1800, 2200
"""Numbers in this range may be years."""

DAYS_IN_YEAR = 365.25

_LEAST_YEARS = 1.05  # a season cannot be told from a trend until some of it has come round again
_LEAST_DAYS = 28  # distinct ones, for a weekday
_DIRECTIONS = np.radians([30, 60, 120, 150])  # besides north and east
_STORED = StoredFields(form="form", source="source", partner="partner", constants="constants")


class Factor(NamedTuple):
    """A function of one column: its ``heights`` at some ``knots`` or, with none, at each code."""

    knots: Floats
    heights: Floats

    def at(self, values: NDArray[Any]) -> Floats:
        """Evaluate it. A missing value or an unseen category gives NaN."""
        if not len(self.knots):
            return np.asarray(np.append(self.heights, [np.nan, np.nan])[values])
        return piecewise_linear(values, self.knots, self.heights)


class Derivation(NamedTuple):
    """How one derived column is computed.

    Attributes
    ----------
    form : {"cycle", "weekday", "angle", "direction", "product"}
    source, partner : int
        What it is computed from. ``partner`` repeats ``source`` if there is only one.
    constants : float64 array
        A cycle's length, or what a direction multiplies the latitude and the longitude by.
    factors : tuple of Factor
        The two functions that a product multiplies.
    """

    form: Literal["cycle", "weekday", "angle", "direction", "product"]
    source: int
    partner: int
    constants: Floats = np.empty(0)
    factors: tuple[Factor, ...] = ()

    @property
    def is_periodic(self) -> bool:
        """Whether its values run from 0 to 1, and 1 is 0 again."""
        return self.form in ("cycle", "angle")

    @property
    def in_distance(self) -> bool:
        """Whether it has a coordinate. Rows near in their sources are near in the others anyway."""
        return self.form in ("cycle", "weekday")

    def values(self, read: Callable[[int], NDArray[Any]]) -> Floats:
        """Compute the column, given a function that returns the values of a source."""
        if self.form == "product":
            return np.asarray(np.multiply(*self.factors_at(read)))
        first, second = read(self.source), read(self.partner)
        if self.form == "cycle":
            return np.asarray(first / self.constants[0] % 1)
        if self.form == "weekday":
            return np.asarray((np.floor(first) + 3) % 7)  # 1970 began on a Thursday
        if self.form == "angle":
            return np.asarray(np.arctan2(second, first) / (2 * np.pi) % 1)
        return np.asarray(self.constants[0] * first + self.constants[1] * second)

    def factors_at(self, read: Callable[[int], NDArray[Any]]) -> tuple[Floats, Floats]:
        """Compute the two factors of a product; ``read`` is as in `values`."""
        return self.factors[0].at(read(self.source)), self.factors[1].at(read(self.partner))

    def state(self) -> State:
        """Return the derivation as a model file holds it."""
        return _STORED.of(self) | {"factors": [factor._asdict() for factor in self.factors]}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild what `state` described."""
        factors = tuple(Factor(**factor) for factor in state["factors"])
        return cls(factors=factors, **_STORED.arguments(state))


def offer_derivations(
    points: Points, dates: Sequence[int], cycles: Sequence[int]
) -> Iterator[Derivation]:
    """Yield the derived columns that dates, cyclic columns and places offer.

    ``dates`` and ``cycles`` say which of ``points.numbers`` are dates, and which are the cosines
    of cyclic columns. The additive model flattens the curves of those that prove useless.
    """
    for source in dates:
        days = points.numbers[np.isfinite(points.numbers[:, source]), source]
        if len(days) and np.ptp(days) > _LEAST_YEARS * DAYS_IN_YEAR:
            yield Derivation("cycle", source, source, np.array([DAYS_IN_YEAR]))
        if _has_weekdays(np.unique(np.floor(days))):
            yield Derivation("weekday", source, source)
        if len(np.unique(np.round(days % 1, 3))) > 3 and np.ptp(days) > 2:
            yield Derivation("cycle", source, source, np.ones(1))
    for source in set(_decimal_years(points.numbers)).difference(dates):
        yield Derivation("cycle", source, source, np.ones(1))
    for source in cycles:
        yield Derivation("angle", source, source + 1)
    for at in range(0, points.places.shape[1], 2):
        source, latitudes = points.numbers.shape[1] + at, points.places[:, at]
        if np.isfinite(latitudes).any():
            east = np.cos(np.radians(np.nanmedian(latitudes).round()))
            for angle in _DIRECTIONS:
                constants = np.array([np.cos(angle), east * np.sin(angle)])
                yield Derivation("direction", source, source + 1, constants)


def _has_weekdays(days: Floats) -> bool:
    """Say whether some distinct days are more than the weeks or the months that they stand for."""
    return len(days) >= _LEAST_DAYS and bool(np.median(np.diff(days)) < 7)


def _decimal_years(numbers: NDArray[Any]) -> list[int]:
    """Return the columns of dates that are written as years with a fraction, such as 2017.44."""
    low, high = np.fmin.reduce(numbers, 0), np.fmax.reduce(numbers, 0)
    years = (CALENDAR_YEARS[0] <= low) & (high <= CALENDAR_YEARS[1]) & (high - low > _LEAST_YEARS)
    return [at for at in np.flatnonzero(years).tolist() if (numbers[:, at] % 1 > 0).any()]
