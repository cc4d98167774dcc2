"""Read a what-if's change to one column: a new value, or a signed difference."""

import re
from collections.abc import Iterable
from datetime import timedelta
from typing import cast

import numpy as np

from nearkin._utils.errors import counted
from nearkin._utils.typing import Floats
from nearkin.table import Column, parsing
from nearkin.table.column import to_days
from nearkin.table.differences import DAYS, read_amount
from nearkin.table.fields import Field
from nearkin.table.formatting import spelled_times
from nearkin.table.kinds.cyclic import positions_in_period
from nearkin.table.units import find_unit

_RELATIVE = re.compile(r"([+-]) ?(.*?) ?(%|[a-z]*?)s?", re.IGNORECASE)
_UNEVEN = ("month", "quarter", "year")  # are rounded to whole days
_FIRST_DAY, _LAST_DAY = to_days(np.array(["0001-01-01", "9999-12-31"], "datetime64[D]"))


def changed_column(field: Field, column: Column, change: object) -> Column:
    """Return a column's new cells, given one value, one for each case, or a signed difference."""
    name, size = field.name, len(column.values)
    is_numeric = column.type in ("number", "date")
    if isinstance(change, str) and (is_numeric or field.kind in ("duration", "cyclic")):
        text = parsing.tidy(change)
        if relative := _RELATIVE.fullmatch(text):
            if column.missing().any():
                raise _refusal(field, text, "The case has no value there.")
            return _shifted(field, column, relative)
        text = text.removeprefix("=")
        change = read_amount(text) if column.type == "number" else None
        change = text if change is None else change
    is_many = isinstance(change, Iterable) and not isinstance(change, str)
    cells = list(cast(Iterable[object], change)) if is_many else [change] * size
    if len(cells) != size:
        raise ValueError(
            f"Got {counted(len(cells), 'value')} of {name!r}, for {counted(size, 'case')}."
        )
    return Column.of(cells, name)


def _shifted(field: Field, column: Column, relative: re.Match[str]) -> Column:
    """Add a difference to every cell. ``relative`` has its sign, its digits and its unit."""
    change, unit = relative[0], relative[3].lower()
    amount = read_amount(relative[1] + relative[2])
    if column.type == "date":
        if amount is None or unit not in DAYS:
            raise _refusal(field, change, "Write it as in +6 months.")
        difference = amount * DAYS[unit]
        days = column.values + (np.round(difference) if unit in _UNEVEN else difference)
        if ((days < _FIRST_DAY) | (days > _LAST_DAY)).any():
            raise _refusal(field, change, "That is outside the years 1 to 9999.")
        return Column("date", days)
    if column.type == "number":
        values = column.values.astype(float)
        return Column("number", values + _number_difference(field, values, relative))
    if field.kind == "cyclic":
        return _shifted_times(field, column, change)
    days = field.numbers(column)
    is_share = amount is not None and unit == "%"
    days = days + (days * (amount or 0) / 100 if is_share else _days(field, change))
    if ((days < 0) | (days > _LAST_DAY)).any():
        raise _refusal(field, change, "The duration would be negative, or far too long.")
    return Column.of([str(timedelta(days=length)) for length in days.tolist()], field.name)


def _number_difference(field: Field, values: Floats, relative: re.Match[str]) -> Floats | float:
    """Return a difference that is bare, a percentage, or in a unit like the column's own."""
    amount, unit = read_amount(relative[1] + relative[2]), relative[3]
    if amount is not None and unit in ("", "%"):
        return values * amount / 100 if unit else amount
    if amount is not None and (own := field.parameters.get("unit")):
        given, wanted = find_unit(relative[0][relative.start(3) :]), find_unit(own)
        if given.quantity == wanted.quantity:
            return amount * given.size / wanted.size
    raise _refusal(field, relative[0], "Write it as in +250 or -10%.")


def _shifted_times(field: Field, column: Column, change: str) -> Column:
    """Move times of day around the clock. Names, such as those of weekdays, take no difference."""
    cells = [str(cell) for cell in column.display()]
    if not all(map(parsing.is_time, cells)):
        raise _refusal(field, change, "Give its new value.")
    days = positions_in_period(field, column) / field.parameters["period"] + _days(field, change)
    return Column.of(spelled_times(days % 1 * 24, cells), field.name)


def _days(field: Field, change: str) -> float:
    """Return a signed length of time, such as ``-1h 30m``, in days."""
    length = change[1:].strip()
    reading = parsing.is_duration(length) and parsing.read_durations([length], field.name)
    if not reading or not abs(reading.values[0]) <= _LAST_DAY:
        raise _refusal(field, change, "Write it as in +30 minutes or -1h 30m.")
    return float(reading.values[0]) * (-1 if change[0] == "-" else 1)


def _refusal(field: Field, change: str, reason: str) -> ValueError:
    return ValueError(f"Cannot change {field.name!r} by {change!r}. {reason}")
