"""Read a difference or a rate as a user types it: an amount, perhaps with a unit of time."""

import math
import re

from nearkin.table.parsing import read_numbers
from nearkin.table.units import find_unit

DAYS = {
    word: find_unit(word).size / find_unit("day").size
    for word in ("minute", "hour", "day", "week", "month", "year")
} | {"quarter": 365.25 / 4}
"""The mean length of each unit of time."""

_GROUPED = re.compile(r"[1-9],\d{3}(?!\d)|\d0,\d{3}(?!\d)")


def read_amount(text: str) -> float | None:
    """Return the number that a text spells, with or without a currency sign; None if it does not.

    A comma before exactly three digits groups thousands, as nearkin prints them.

    >>> read_amount("$4,900"), read_amount("0,5"), read_amount("-2"), read_amount("45 sq ft")
    (4900.0, 0.5, -2.0, None)
    """
    if re.search(r"[^\W\deE]|%", text) or not re.search(r"\d", text):
        return None
    grouped = _GROUPED.search(text) and text.rfind(",") > text.rfind(".")
    decimal = "." if grouped else "," if text.rfind(",") > text.rfind(".") else None
    try:
        reading = read_numbers([text.strip()], "amount", decimal=decimal, required=True)
    except ValueError:
        return None
    return float(reading.values[0]) if reading and math.isfinite(reading.values[0]) else None
