"""Format numbers and dates as a column of text formats its own: the reverse of `parsing`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from nearkin.table.parsing import (
    MONTH_NAMES,
    WEEKDAY_NAMES,
    is_range,
    is_time,
    match_date,
    may_be_value,
)

_MOST_EXAMPLES = 2000
ANY_DECIMALS = 400  # more than any float has
_AROUND_DIGITS = re.compile(r"(\D*?)(\d(?:[\d.,'\u2019\s]*\d)?|[.,]\d+)(.*)")
_MINUS = re.compile("[-(\u2212\u2013]")
_ORDINALS = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}
_MAY_BE_PADDED = ("day", "month", "first", "next", "hour")


class NumberFormat(NamedTuple):
    """How a column formats its numbers.

    Attributes
    ----------
    positive, negative : (str, str)
        What stands before and after the digits, such as a sign, a currency or a unit.
    decimal, thousands : str
        The marks among the digits. ``thousands`` is empty if digits are not grouped.
    group_size : int
        The digits in each group before the last three: 2 in ``1,20,000``.
    fewest_decimals, most_decimals : int
    """

    positive: tuple[str, str] = ("", "")
    negative: tuple[str, str] = ("-", "")
    decimal: str = "."
    thousands: str = ""
    group_size: int = 3
    fewest_decimals: int = 0
    most_decimals: int = ANY_DECIMALS

    @classmethod
    def of(cls, cells: Sequence[str], decimal: str | None) -> Self:
        """Learn the format from a column's distinct cells and its decimal mark, if it has one.

        Examples
        --------
        >>> NumberFormat.of(["1.200,50 €", "80,00 €"], ",").write(-1234.5678)
        '-1.234,57 €'
        """
        mark = "," if decimal == "," else "."
        matches = filter(None, map(_AROUND_DIGITS.fullmatch, _examples(cells)))
        parts = [match.groups() for match in matches]
        if not parts or any(re.match(r"[eE][+-]?\d", after) for *_, after in parts):
            return cls(decimal=mark)
        parts = [part for part in parts if part[2] not in ("k", "K", "M", "bn")]
        if not parts:  # a number is written out in full, not in thousands or millions
            return cls(decimal=mark)
        affixes = [pair for pair, _ in Counter((one[0], one[2]) for one in parts).most_common()]
        negatives = [pair for pair in affixes if _MINUS.search(pair[0] + pair[1][:1])]
        positives = [pair for pair in affixes if pair not in negatives]
        before, after = (positives or negatives)[0]
        if not positives:
            before, after = _MINUS.sub("", before), after.strip("-)")
        wholes, _, fractions = zip(*(digits.partition(mark) for _, digits, _ in parts), strict=True)
        separators = re.findall(r"\D", "".join(wholes))
        decimals = set(map(len, fractions))
        return cls(
            (before, after),
            negatives[0] if negatives else ("-" + before.removeprefix("+"), after),
            mark,
            separators[0] if separators else "",
            2 if any(re.search(r"\D\d\d\D", whole) for whole in wholes) else 3,
            max(decimals) if len(decimals) == 1 else 0,
            max(decimals),
        )

    def write(self, value: float) -> str:
        """Format a number, with no more decimals than the column has."""
        size = abs(value) * (100 if "%" in self.positive[1] else 1)
        digits = np.format_float_positional(size, 15, fractional=False, trim="-")
        if len(digits.partition(".")[2]) > self.most_decimals:
            digits = f"{size:.{self.most_decimals}f}"
        before, after = self.negative if value < 0 and digits.strip("0.") else self.positive
        whole, _, fraction = digits.partition(".")
        fraction = fraction.rstrip("0").ljust(self.fewest_decimals, "0")
        whole = re.sub(rf"(?<=\d)(?=(?:\d{{{self.group_size}}})*\d{{3}}$)", self.thousands, whole)
        return f"{before}{whole}{self.decimal if fraction else ''}{fraction}{after}"


class DateFormat(NamedTuple):
    """How a column formats its dates.

    Attributes
    ----------
    example : str
        A cell whose fields are replaced. If it is empty, dates are written as in ISO 8601.
    day_first : bool
    unpadded : tuple of str
        The fields that have no leading zero.
    """

    example: str = ""
    day_first: bool = True
    unpadded: tuple[str, ...] = ()

    @classmethod
    def of(cls, cells: Sequence[str], date_order: str | None) -> Self:
        """Learn the format from a column's distinct cells and its date order, if it has one.

        Examples
        --------
        >>> DateFormat.of(["13/03/30", "01/12/31"], "dmy").write(datetime(2032, 4, 5))
        '05/04/32'
        """
        examples = _examples(cells)
        matches = list(filter(None, map(match_date, examples)))
        if not matches:
            return cls(next(iter(examples), ""))
        fields = [match.groupdict() for match in matches]
        unpadded = [
            name for name in _MAY_BE_PADDED if any(len(one.get(name) or "") == 1 for one in fields)
        ]
        if not any(re.match("0", one.get(name) or "") for one in fields for name in _MAY_BE_PADDED):
            unpadded = list(_MAY_BE_PADDED) if unpadded else []
        forms = Counter(match.re for match in matches)
        fullest = max(matches, key=lambda match: (forms[match.re], len(match.string)))
        return cls(fullest.string, date_order != "mdy", tuple(unpadded))

    def write(self, moment: datetime) -> str:
        """Format a moment in UTC, as precisely as the column does."""
        match = match_date(self.example)
        if match is None:
            if self.example.isdecimal() and len(self.example) in (4, 8):
                return f"{moment:%Y%m%d}"[: len(self.example)]
            return moment.isoformat().removesuffix("T00:00:00")
        text, given = match.string, {name: old for name, old in match.groupdict().items() if old}
        for name in sorted(given, key=match.start, reverse=True):
            new = self._field(name, given, moment)
            text = text[: match.start(name)] + new + text[match.end(name) :]
        return text

    def _field(self, name: str, given: dict[str, str], moment: datetime) -> str:
        old, day, month = given[name], moment.day, moment.month
        numbers = {
            "year": moment.year % 10 ** len(given["year"]),
            "month": month,
            "day": day,
            "first": day if self.day_first else month,
            "next": month if self.day_first else day,
            "hour": (moment.hour - 1) % 12 + 1 if "half" in given else moment.hour,
            "minute": moment.minute,
        }
        if name in numbers:
            return str(numbers[name]).zfill(1 if name in self.unpadded else max(2, len(old)))
        if name == "second":
            return f"{moment.second:02}{old[2:3]}{moment.microsecond:06}"[: len(old)]
        if name == "zone" and old[0] in "+-":
            return "+" + re.sub(r"\d", "0", old[1:])
        words = {
            "name": MONTH_NAMES[month - 1],
            "weekday": WEEKDAY_NAMES[moment.weekday()],
            "ordinal": _ORDINALS.get(day, "th"),
            "half": "pm" if moment.hour >= 12 else "am",
        }
        word = words.get(name, old)
        if old.title() not in {*MONTH_NAMES, *WEEKDAY_NAMES} - {"May"} and name in words:
            word = word[:3]
        return word.upper() if old.isupper() else word.lower() if old.islower() else word


def spelled_numbers(values: Iterable[float], cells: Sequence[str], mark: str | None) -> list[str]:
    """Write numbers as the distinct ``cells`` of a column with this decimal mark are written."""
    return list(map(NumberFormat.of(cells, mark).write, values))


def spelled_dates(
    moments: Iterable[datetime], cells: Sequence[str], order: str | None
) -> list[str]:
    """Write moments as the distinct ``cells`` of a column with this date order are written."""
    return list(map(DateFormat.of(cells, order).write, moments))


def spelled_durations(days: Iterable[float], cells: Sequence[str]) -> list[str]:
    """Write durations as ``2:50`` if the column's distinct ``cells`` are so, else as ``2h 50m``.

    >>> spelled_durations([1.5], ["2h 50m"]), spelled_durations([1.5], ["2:50:00"])
    (['36h 0m'], ['36:00:00'])
    """
    clock = any(":" in cell for cell in cells)
    with_seconds = any(re.search(r":\d\d[:.]|\d ?s", cell, re.I) for cell in cells)
    texts = []
    for value in days:
        step = 1 if with_seconds else 60
        hours, rest = divmod(step * round(abs(value) * 86_400 / step), 3600)
        minutes, seconds = divmod(rest, 60)
        if clock:
            text = f"{hours}:{minutes:02}" + f":{seconds:02}" * with_seconds
        else:
            text = f"{hours}h {minutes}m" + f" {seconds}s" * with_seconds
        texts.append("-" * (value < 0) + text)
    return texts


def spelled_times(hours: Iterable[float], cells: Sequence[str]) -> list[str]:
    """Write hours since midnight as the distinct ``cells`` of a column of times are written.

    >>> spelled_times([23.999, 16.5], ["09:15"]), spelled_times([16.5], ["9:15 am"])
    (['00:00', '16:30'], ['4:30 pm'])
    """
    example = max(filter(is_time, cells), key=len)
    step, half = 1 if example.count(":") > 1 else 60, re.search(" ?[ap]", example, re.I)
    texts = []
    for value in hours:
        hour, rest = divmod(step * round(value * 3600 / step) % 86_400, 3600)
        text = f":{rest // 60:02}" + f":{rest % 60:02}" * (step == 1)
        if half:
            letters = half[0][:-1] + ("pm" if hour >= 12 else "am")
            text += letters.upper() if half[0].isupper() else letters
        texts.append(f"{(hour - 1) % 12 + 1}{text}" if half else f"{hour:02}{text}")
    return texts


def in_unit(cells: Sequence[str], unit: str | None) -> Sequence[str]:
    """Return those of a column's distinct cells that show how to write a number in this unit."""
    if unit is None:
        return cells
    ending = re.compile(rf"[^-]*\d ?{re.escape(unit)}\)?")
    plain = (unicodedata.normalize("NFKC", cell).strip().lstrip("-") for cell in cells)  # m² is m2
    return list(compress(cells, map(ending.fullmatch, plain)))


def _examples(cells: Sequence[str]) -> list[str]:
    """Return an even sample of the cells that hold a number or a date."""
    sample = cells[:: len(cells) // _MOST_EXAMPLES + 1]
    return [cell.strip() for cell in sample if may_be_value(cell) and not is_range(cell)]
