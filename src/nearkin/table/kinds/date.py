"""Dates, which are numbers of days since 1970."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin._utils.typing import Floats
from nearkin.table import parsing
from nearkin.table.column import Column, to_days
from nearkin.table.fields import Field
from nearkin.table.kinds.base import Source
from nearkin.table.kinds.number import NumberKind, numbers_in_range

_ORDER = "year, month, day"


class DateKind(NumberKind):
    """A date, in one column or built from a year, a month and perhaps a day."""

    source_counts = (0, 2, 3)
    source_example = "[year, month] or [year, month, day]"
    settings = ("placeholders",)

    def __init__(self) -> None:
        super().__init__(key_forms=("level", "number", "month"))

    def coordinates(self, field: Field, sources: Sequence[Source]) -> NDArray[Any]:
        if not field.sources:
            return field.numbers(sources[0].column)
        year = numbers_in_range(sources[0], "year", 1, 9999, _ORDER, whole=True)
        month = numbers_in_range(_month_numbers(sources[1]), "month", 1, 12, _ORDER, whole=True)
        months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
        if len(sources) == 2:
            return to_days(months)
        day = numbers_in_range(sources[2], "day", 1, 31, _ORDER, whole=True)
        days = to_days(months) + day - 1
        late = np.flatnonzero(days >= to_days(months + np.timedelta64(1, "M")))
        if len(late):
            raise ValueError(
                f"Column {sources[2].field.name!r} holds {day[late[0]]:g}, but {months[late[0]]} "
                "has no such day. Correct it, or empty the cell."
            )
        return days

    def read(self, field: Field, column: Column) -> Column:
        return Column("date", field.numbers(column))


def _month_numbers(source: Source) -> Source:
    """Replace the names of months by their numbers."""
    column = source.column
    if not column.levels.is_text or column.type != "text":
        return source
    cells = [
        str(parsing.MONTHS.get(parsing.comparison_key(text), text)) for text in column.levels.labels
    ]
    return Source(source.field, Column.coded(column.values, Column.of(cells)))


def in_months(days: Floats) -> Floats:
    """Return dates on a scale where the same day and time of the next month is exactly 1 more."""
    months = np.floor(days).astype("datetime64[D]").astype("datetime64[M]")
    seconds = np.rint((days - to_days(months)) * 86_400)
    # No month has 2 ** 22 seconds, and dividing by a power of two rounds nothing.
    scale: Floats = months.astype(float) + seconds / 2**22
    return scale
