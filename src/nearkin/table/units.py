"""The units that convert into each other, and the words that name them."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nearkin._utils.typing import Floats

# For each quantity: the size of a unit, and its names in the singular and in lower case.
_SIZES: dict[str, dict[float, str]] = {
    "data": {
        2**10: "kb kib kilobyte",
        2**20: "mb mib megabyte",
        2**30: "gb gib gigabyte",
        2**40: "tb tib terabyte",
    },
    "length": {
        0.001: "mm millimeter millimetre",
        0.01: "cm centimeter centimetre",
        1: "m meter metre mtr",
        1000: "km kilometer kilometre",
        0.0254: 'in inch inche "',
        0.3048: "ft foot feet",
        0.9144: "yd yard",
        1609.344: "mi mile",
    },
    "area": {
        0.0001: "cm2",
        1: "m2 sqm sqmeter sqmetre qm",
        1e4: "ha hectare",
        1e6: "km2 sqkm",
        0.09290304: "ft2 sqft sqfeet sqfoot sf",
        0.83612736: "yd2 sqyd sqyard",
        4046.8564224: "ac acre",
    },
    "volume": {0.001: "ml cc cm3", 0.01: "cl", 1: "l ltr liter litre", 1000: "m3"},
    "weight": {
        0.001: "mg milligram",
        1: "g gm gram",
        1000: "kg kilo kilogram",
        1e6: "tonne",
        28.349523125: "oz ounce",
        453.59237: "lb pound",
    },
    "frequency": {1: "hz", 1e3: "khz", 1e6: "mhz", 1e9: "ghz"},
    "power": {1: "w watt", 1000: "kw", 745.69987158227: "hp bhp"},
    "count": {1: "", 1e3: "thousand", 1e5: "lakh lac", 1e6: "million", 1e7: "crore cr"},
    "time": {
        0.001: "ms millisecond",
        1: "s sec second",
        60: "min minute",
        3600: "h hr hour",
        86_400: "d day",
        604_800: "wk week",
        2_629_800: "mo month",
        31_557_600: "yr year",
    },
}


class Unit(NamedTuple):
    """What a unit measures, and its size among the units of that quantity."""

    quantity: str
    size: float


_UNITS = {
    name: Unit(quantity, size)
    for quantity, sizes in _SIZES.items()
    for size, names in sizes.items()
    for name in names.split(" ")
}


@lru_cache(maxsize=1024)
def find_unit(word: str) -> Unit:
    """Return the unit that a word names. An unknown word is a quantity of its own.

    >>> find_unit("Kms"), find_unit("rooms")
    (Unit(quantity='length', size=1000), Unit(quantity='room', size=1))
    """
    name = re.sub(r"[ .]", "", word.casefold()).replace("square", "sq")
    if name not in _UNITS and len(name) > 2:
        name = name.removesuffix("s")
    return _UNITS.get(name) or Unit(name, 1)


def words_of(name: str) -> list[str]:
    """Split a column's name into words in lower case, keeping units such as ``m2`` whole.

    >>> words_of("TotalWorkingYears"), words_of("Lot SF")
    (['total', 'working', 'years'], ['lot', 'sf'])
    """
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())


def unit_in_name(name: str, values: Floats) -> str:
    """Return the unit that a column's name and values make plain; otherwise "unit".

    >>> unit_in_name("Year Built", np.array([1960.0])), unit_in_name("Lot SF", np.array([9e3]))
    ('year', 'sq ft')
    """
    words, values = words_of(name), values[np.isfinite(values)]
    if not words or not len(values) or "per" in words:
        return "unit"
    is_calendar = {"year", "yr", "built"} & {*words} and 1000 < values.min() <= values.max() < 2200
    if is_calendar or ({words[0], words[-1]} & {"age", "years", "yrs"} and values.max() < 200):
        return "year"
    if find_unit("sf") in map(find_unit, (words[-1], "".join(words[-2:]), words[0])):
        return "sq ft"
    is_unit = len(words) > 1 and words[-1] in ("m2", "sqm", "km", "cm", "mm", "kg", "g", "hp", "gb")
    return words[-1] if is_unit else "unit"


def is_known_unit(word: str) -> bool:
    """Say whether the word names a unit that others convert into."""
    return find_unit(word).quantity in _SIZES
