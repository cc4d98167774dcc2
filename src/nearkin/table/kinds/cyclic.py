"""Values that come round again, such as times of day, angles and months.

Each is a point on a circle, so 23:50 is near 00:10. The coordinates are its cosine and sine.
"""

import re
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from nearkin._utils.errors import Message, Setting
from nearkin._utils.typing import Floats
from nearkin.table import parsing
from nearkin.table.column import Column
from nearkin.table.fields import Field, infinity_error, notify_placeholders
from nearkin.table.formatting import spelled_numbers, spelled_times
from nearkin.table.kinds.base import Scaling, Source, SummarisingKind
from nearkin.table.kinds.duration import without_placeholders
from nearkin.table.summaries import Moments, Tally

_PERIODS_BY_NAME = {
    r"angle|dir(?:ection)?\b|bearing|heading|azimuth|aspect|deg": 360,
    r"week_?day|day.?of.?week": 7,
    r"day.?of.?year": 365.25,
    r"^(?!.*day).*month": 12,
    r"hour|time.?of.?day": 24,
}


class _Positions(NamedTuple):
    """A column's cells as numbers, and the period that their spelling implies, if any."""

    values: Floats
    period: float | None = None


class CircleStatistics(NamedTuple):
    """The moments of a column's cosines and sines, its period, and its words for no value."""

    moments: Moments
    period: float
    placeholders: tuple[str, ...] = ()

    @property
    def n_present(self) -> int:
        return self.moments.n_present

    def plus(self, other: Self) -> Self:
        return type(self)(self.moments.plus(other.moments), max(self.period, other.period))


class CyclicKind(SummarisingKind[CircleStatistics]):
    """A number with a ``period``, a time of day, or the name of a month, weekday or direction."""

    settings = ("period", "placeholders")

    def coordinates(self, field: Field, sources: Sequence[Source]) -> Floats:
        values = positions_in_period(field, sources[0].column)
        return _on_circle(values, field.parameters["period"])

    def summarise(self, field: Field, sources: Sequence[Source]) -> CircleStatistics:
        column = sources[0].column
        values, implied = _read(field, column)
        if np.isnan(values).all():
            return CircleStatistics(Moments.empty(2), 0.0)
        period = _period(field, implied)
        return CircleStatistics(Moments.of(_on_circle(values, implied or period).T), period)

    def infer(self, field: Field, tally: Tally) -> CircleStatistics | None:
        """Claim a column of times of day."""
        levels = tally.levels
        if levels.ordered or not levels.has_digits:
            return None
        if not (times := parsing.read_times(levels.labels, field.name, counts=tally.counts)):
            return None
        notify_placeholders(field.name, levels, tally.counts, times.placeholders)
        points = _on_circle(np.repeat(times.values, tally.counts), 24)
        return CircleStatistics(Moments.of(points.T), 24.0, times.placeholders)

    def fit(self, field: Field, statistics: CircleStatistics) -> Field:
        words = {"placeholders": list(statistics.placeholders)} if statistics.placeholders else {}
        return field._replace(parameters={**field.parameters, **words, "period": statistics.period})

    def scale(self, field: Field, statistics: CircleStatistics) -> Scaling:
        """Scale both coordinates alike, so that the circle stays one."""
        moments = statistics.moments
        if not isinstance(field.scale, str):  # a difference of so much counts as 1
            divisor = 2 * np.pi * field.scale / statistics.period
        elif field.scale == "none":
            divisor = 2 * np.pi / statistics.period
        elif field.scale in ("minmax", "power_of_ten"):
            divisor = 2.0
        else:
            divisor = float(np.linalg.norm(moments.sd)) or 1.0
        return Scaling(np.full(2, 2**0.5 / divisor), moments.mean)

    def read(self, field: Field, column: Column) -> Column:
        if column.type != "text" or "period" not in field.parameters:
            return column
        return without_placeholders(column, np.isnan(positions_in_period(field, column)))

    def feature_names(self, field: Field, name: str, width: int) -> list[str]:
        return [f"{name}_cos", f"{name}_sin"]

    def treatment(self, field: Field, scaling: Scaling) -> str:
        return f"repeats every {field.parameters['period']:g}"


def positions_in_period(field: Field, column: Column) -> Floats:
    """Return a cyclic column's cells as numbers in the units of its period; NaN if missing."""
    values, implied = _read(field, column)
    return values * (field.parameters.get("period", implied) / implied) if implied else values


def spelled_cyclic(field: Field, values: Floats, cells: Sequence[str]) -> list[str]:
    """Write positions as the column's distinct ``cells`` are: as times, names or numbers."""
    period = field.parameters["period"]
    if any(map(parsing.is_time, cells)):
        return spelled_times(values * (24 / period), cells)
    if not parsing.read_cycle_names(cells):
        return spelled_numbers(values.tolist(), cells, field.style)
    named = positions_in_period(field, Column.of(list(cells)))
    nearness = np.cos(2 * np.pi * (values[:, None] - named) / period)
    return [cells[at] for at in np.nanargmax(nearness, 1)]


def _read(field: Field, column: Column) -> _Positions:
    if column.type == "date":
        return _Positions(column.values % 1 * 24, 24)
    if column.type != "number":
        column = field.as_text(column).compact()
        labels = column.levels.labels
        if any(map(parsing.is_time, labels)):
            times = parsing.read_times(labels, field.name, required=True, **field.conventions())
            assert times is not None
            return _Positions(np.append(times.values, np.nan)[column.values], 24)
        if named := parsing.read_cycle_names(labels):
            return _Positions(np.append(named[0], np.nan)[column.values], named[1])
    values = field._replace(kind="number").numbers(column).astype(float)
    if np.isinf(values).any():
        raise infinity_error(field.name, values[np.isinf(values)][0])
    return _Positions(values)


def _period(field: Field, implied: float | None) -> float:
    """Return the period that was asked for, or that the cells or the column's name imply."""
    named = (size for words, size in _PERIODS_BY_NAME.items() if re.search(words, field.name, re.I))
    period = field.parameters.get("period", implied or next(named, None))
    if not isinstance(period, Real) or not 0 < float(period) < np.inf:
        remedy = Setting("columns", {field.name: {"kind": "cyclic", "period": 24}})
        problem = f"Column {field.name!r} is cyclic, so it needs a period above 0, as in "
        raise ValueError(Message(problem, remedy, "."))
    return float(period)


def _on_circle(values: Floats, period: float) -> Floats:
    angles = 2 * np.pi * (values % period / period)
    return np.column_stack([np.cos(angles), np.sin(angles)])
