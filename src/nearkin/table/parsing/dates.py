"""Read a column of dates, and settle whether the day or the month comes first."""

import re
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearkin.table.parsing.readings import Reading, ambiguous_spelling, proved_style, split_all
from nearkin.table.parsing.text import tidy

MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
MONTHS = {
    name[:length].lower(): number
    for number, name in enumerate(MONTH_NAMES, start=1)
    for length in (3, 4, None)
}
WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_CLOCK = (
    r"(?:(?:T|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?"
)
_YEAR, _NAME, _DAY = r"(?P<year>\d{4}|\d\d)", r"(?P<name>[a-z]{3,9})\.?", r"(?P<day>\d\d?)"
_WEEKDAY = r"(?:(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*),? )?"
_DATE_FORMS = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.]{_DAY}",
    rf"(?P<first>\d\d?)[-/](?P<next>\d\d?)[-/]{_YEAR}",
    rf"(?=\d\d\.\d\d\.|.*\d{{4}})(?P<first>\d\d?)(?P<dot>\.) ?(?P<next>\d\d?)\. ?{_YEAR}",
    rf"{_WEEKDAY}{_DAY}(?:(?P<ordinal>st|nd|rd|th)|\.)?[- /]?{_NAME},?[- /]?{_YEAR}",
    rf"{_WEEKDAY}{_NAME}[- ]{_DAY}(?P<ordinal>st|nd|rd|th)?,?[- ]{_YEAR}",
    rf"{_NAME}[- ](?P<year>\d{{4}})",
    r"(?P<year>(?:1[89]|2[01])\d\d)[-/](?P<month>\d\d)",
    r"(?P<month>\d\d?)/(?P<year>(?:1[89]|2[01])\d\d)",
)
_COMPACT_MOMENT = (
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)[T _](?P<hour>\d\d):?(?P<minute>\d\d)"
    r"(?::?(?P<second>\d\d(?:\.\d+)?))?(?P<half>[ap]m)?(?P<zone>Z|[+-]\d\d(?::?\d\d)?)?"
)
_DATE_HINT = re.compile(
    r"\d[-/.] ?\d+[-/.]|[-/ a-z](?:1[89]|2[01])\d\d|\d{4}[-/]\d|\d\W\w+\W+\d|\d{8}[T _]\d"
)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


def is_compact_date(text: str) -> bool:
    """Say whether the text is a date in eight digits, such as ``20141013``."""
    return len(text) == 8 and text.isdecimal() and _split_known_date(text) is not None


def read_dates(
    values: Sequence[str],
    column: object,
    *,
    date_order: str | None = None,
    counts: ArrayLike | None = None,
    required: bool = False,
    placeholders: Collection[str] = (),
) -> Reading | None:
    """Read a column's distinct values as dates, or return None if they are something else.

    Times with a zone are moved to UTC. Where dates are ``required``, a year alone, ``20250304``
    and a spreadsheet's serial number are dates too.

    Parameters
    ----------
    values, column, counts, required, placeholders
        As for :func:`read_numbers`.
    date_order : {"dmy", "mdy"}, optional
        Whether the day or the month comes first, where the values do not show it.

    Examples
    --------
    >>> dates = read_dates(["03/04/2025", "25/04/2025", "1 May 2025"], "sold")
    >>> dates.values.astype("datetime64[D]").astype(str).tolist(), dates.style
    (['2025-04-03', '2025-04-25', '2025-05-01'], 'dmy')
    """
    split = _split_known_date if required else split_date
    found = split_all(values, split, "date", column, counts, required, placeholders)
    if found is None:
        return None
    parts, words = found
    styles_by_text = {
        values[position]: {order for order in part if part[order]}
        for position, part in parts.items()
    }
    proved = proved_style(styles_by_text, column, "day first and month first")
    ambiguous = [values[position] for position, part in parts.items() if part["dmy"] != part["mdy"]]
    if not proved and ambiguous and "." in ambiguous[0][:3]:
        proved = date_order or "dmy"
    date_order = proved or date_order
    if ambiguous and not date_order:
        problem = (
            f"Column {column!r} has dates such as {ambiguous[0]!r}, and none shows whether the "
            "day or the month comes first. Say which with "
        )
        raise ambiguous_spelling(problem, column, "date_order", "dmy", "mdy")
    dates = np.full(len(values), "NaT", "datetime64[us]")
    dates[list(parts)] = [part[date_order or "dmy"] for part in parts.values()]
    return Reading(dates, date_order, placeholders=words)


def match_date(text: str) -> re.Match[str] | None:
    """Return the fields of a text that has the form of a date, as named groups."""
    if not _DATE_HINT.search(text):
        return None
    text = tidy(text)
    for form in _DATE_FORMS:  # compiled on first use: most tables hold no dates
        if match := re.fullmatch(form + _CLOCK, text, re.I):
            return match
    return re.fullmatch(_COMPACT_MOMENT, text, re.I)


def split_date(text: str) -> dict[str, datetime | None] | None:
    """Return the moment that the text names in each date order, or None if it names none."""
    if not (match := match_date(text)):
        return None
    fields = match.groupdict()
    if "first" in fields:
        first, following = int(fields["first"]), int(fields["next"])
        moments = {
            "dmy": _moment(fields, following, first),
            "mdy": _moment(fields, first, following),
        }
    else:
        month = int(fields.get("month") or MONTHS.get(fields["name"].lower(), 0))
        moments = dict.fromkeys(("dmy", "mdy"), _moment(fields, month, int(fields.get("day", 1))))
    return moments if any(moments.values()) else None


def _split_known_date(text: str) -> dict[str, datetime | None] | None:
    text = text.strip()
    if re.fullmatch(r"\d{5}(?:\.\d+)?", text):
        moment = _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text) * 86400))
        return {"dmy": moment, "mdy": moment}
    if match := re.fullmatch(r"(\d{4})(?:(\d\d)(\d\d))?(?:\.0)?", text):
        text = "-".join(match.groups("01"))
    return split_date(text)


def _moment(fields: dict[str, Any], month: int, day: int) -> datetime | None:
    year, hour = int(fields["year"]), int(fields["hour"] or 0)
    if len(fields["year"]) == 2:  # as POSIX reads them
        year += 2000 if year < 69 else 1900
    if fields["half"]:
        hour = hour % 12 + 12 * (fields["half"].lower() == "pm")
    zone = fields["zone"] if fields["zone"] and fields["zone"][0] in "+-" else ""
    clock = f"{hour:02}:{fields['minute'] or '00'}:{fields['second'] or '00'}{zone}"
    try:
        moment = datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{clock}")
        return moment.astimezone(UTC).replace(tzinfo=None) if zone else moment
    except (ValueError, OverflowError):
        return None
