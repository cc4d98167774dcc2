"""Read the names of months, weekdays and compass points as positions on a cycle."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nearkin.table.parsing.dates import MONTHS, WEEKDAY_NAMES
from nearkin.table.parsing.text import MISSING_AMONG_VALUES, PLACEHOLDER, comparison_key

_WEEKDAYS = {
    name[:length].lower(): number
    for number, name in enumerate(WEEKDAY_NAMES, start=1)
    for length in (3, 4, 5, None)
}
_COMPASS = "n nne ne ene e ese se sse s ssw sw wsw w wnw nw nnw"
_COMPASS_POINTS = {name: 22.5 * at for at, name in enumerate(_COMPASS.split())}


def read_cycle_names(values: Sequence[str]) -> tuple[NDArray[np.float64], int] | None:
    """Read names of months, weekdays or compass points as numbers, and return their period too.

    >>> read_cycle_names(["Dec", "january", "-"]), read_cycle_names(["N", "SSW"])[1]
    ((array([12.,  1., nan]), 12), 360)
    """
    keys = [comparison_key(text).rstrip(".") for text in values]
    words = {
        key
        for key, text in zip(keys, values, strict=True)
        if text.strip() not in MISSING_AMONG_VALUES and not PLACEHOLDER.fullmatch(text.strip())
    }
    for numbers, period in (MONTHS, 12), (_WEEKDAYS, 7), (_COMPASS_POINTS, 360):
        if words and words <= numbers.keys():
            return np.array([numbers.get(key, np.nan) for key in keys], float), period
    return None
