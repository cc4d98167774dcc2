"""Parse times of day, such as ``4 pm``, and durations, such as ``2h 50m``."""

import re
from collections.abc import Collection, Sequence

from numpy.typing import ArrayLike

from nearkin.table.parsing.amounts import split_number
from nearkin.table.parsing.readings import Reading, as_reading, probe_values, split_all
from nearkin.table.parsing.text import HAS_DIGIT, tidy
from nearkin.table.units import find_unit

_TIME = re.compile(
    r"(?P<hour>\d{1,4})(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?(?P<fraction>\.\d+)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?",
    re.I,
)
_DURATION_PART = re.compile(r"(\d+(?:[.,]\d+)?) ?([a-z]+)\.?,? ?(?:and )?")
DAY_SECONDS = 86_400


def read_times(
    values: Sequence[str],
    column: object,
    *,
    counts: ArrayLike | None = None,
    required: bool = False,
    placeholders: Collection[str] = (),
) -> Reading | None:
    """Read a column's distinct values as hours since midnight, or return None if they are not.

    The parameters are those of :func:`read_numbers`.

    >>> read_times(["16:30", "12:15 a.m.", "9 PM"], "leaves").values
    array([16.5 ,  0.25, 21.  ])
    """
    split = split_all(values, _time_of_day, "time", column, counts, required, placeholders)
    return as_reading(split, len(values), 3600)


def is_time(text: str) -> bool:
    """Say whether the text has the form of a time of day, such as ``16:05`` or ``4 pm``."""
    return _time_of_day(text) is not None


def is_duration(text: str) -> bool:
    """Say whether the text has the form of a duration, such as ``2h 50m`` or ``36:00``."""
    return duration_seconds(text) is not None


def _time_of_day(text: str) -> float | None:
    """Return the seconds since midnight."""
    match = _TIME.fullmatch(tidy(text))
    if not match or not (match["minute"] or match["half"]):
        return None
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] in "pP") if hour <= 12 else 25
    seconds = 3600 * hour + 60 * int(match["minute"] or 0) + int(match["second"] or 0)
    in_minutes = match["fraction"] and not match["second"]  # a lap time such as 1:23.4
    return None if seconds > DAY_SECONDS or in_minutes else seconds + float(match["fraction"] or 0)


def duration_seconds(text: str) -> float | None:
    """Return the length of a duration."""
    text = tidy(text).lower()
    sign, text = -1 if text.startswith("-") else 1, text.removeprefix("-")
    if iso := re.fullmatch(r"p(\d+d)?(?:t(\d[\d.hms]+))?", text):
        text = "".join(iso.groups(""))
    total, at = 0.0, 0
    while part := _DURATION_PART.match(text, at):
        unit = find_unit("min" if part[2] == "m" else part[2])
        if unit.quantity != "time":
            return None
        total, at = total + float(part[1].replace(",", ".")) * unit.size, part.end()
    if at == len(text):
        return sign * total if at else None
    if re.fullmatch(r"\d+h[0-5]\d", text):
        return sign * (total + 60 * int(text[at:]))
    clock = _TIME.fullmatch(text, at)
    if not clock or not clock["minute"] or clock["half"]:
        return None
    seconds = 60 * int(clock["hour"]) + int(clock["minute"])
    if clock["second"] or not clock["fraction"]:
        seconds = 60 * seconds + int(clock["second"] or 0)
    return sign * (total + seconds + float(clock["fraction"] or 0))


def are_durations(values: Sequence[str], unit: str | None = None) -> bool:
    """Say whether the values are durations or times, and not all numbers with one unit each."""
    probes = probe_values(values)
    if not probes or not all(is_duration(text) or is_time(text) for text in probes):
        return False
    if unit is not None:
        return find_unit(unit).quantity == "time"
    numbers = [split_number(text) for text in values if HAS_DIGIT.search(text)]
    quantities = {number and find_unit(number.unit).quantity for number in numbers}
    return None in quantities or len(quantities) > 1


def durations_as_numbers(values: Sequence[str], column: object, unit: str | None) -> Reading:
    """Read durations or times in a unit: by default hours if they have a colon, else minutes."""

    def seconds(text: str) -> float | None:
        return _time_of_day(text) if is_time(text) else duration_seconds(text)

    unit = unit or ("hours" if ":" in probe_values(values)[0] else "minutes")
    split = split_all(values, seconds, "duration", column, None, True, ())
    reading = as_reading(split, len(values), find_unit(unit).size)
    assert reading is not None
    return reading._replace(unit=unit)
