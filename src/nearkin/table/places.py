"""Find a table's latitude and longitude columns, and measure between places."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nearkin._utils.errors import quietly
from nearkin._utils.typing import Floats
from nearkin.distances.statistics import on_sphere
from nearkin.distances.terms import EARTH_KM
from nearkin.table.column import Column
from nearkin.table.fields import Field
from nearkin.table.identifiers import name_words
from nearkin.table.kinds.place import KM_PER_UNIT
from nearkin.table.specs import ColumnsArgument, Keys
from nearkin.table.table import Table

_LATITUDE = re.compile(r"lat|latt?itud[eo]?|breitengrad")
_LONGITUDE = re.compile(r"lon|lng|long|longt?itud[eo]?|längengrad")
_US_UNITS = re.compile(r"sq[\W_]*f(?:ee)?t|acres?(?![a-z])|miles(?![a-z])|mileage|_sf$", re.I)
_US_AMOUNT = re.compile(r"[\d.,\s]*(?:sf|sq[\W_]*f(?:ee)?t|ft[2²]|ac|acres?|miles)\.?\s*", re.I)


def find_places(names: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pairs of names that differ only in saying latitude and longitude.

    >>> find_places(["pickup_lat", "pickup_lng", "Latitude", "Longitude", "long_term"])
    [('pickup_lat', 'pickup_lng'), ('Latitude', 'Longitude')]
    """
    latitudes, longitudes = (_by_other_words(names, word) for word in (_LATITUDE, _LONGITUDE))
    return [(name, longitudes[rest]) for rest, name in latitudes.items() if rest in longitudes]


def with_places(table: Table, columns: ColumnsArgument, keys: Keys = ()) -> ColumnsArgument:
    """Return the ``columns`` argument, with a place for each pair of columns of degrees.

    A pair is left alone if ``columns`` or a constraint's ``keys`` name one of its columns. The
    distances are shown in miles if other columns are in square feet, acres or miles.
    """
    header = table.header
    pairs = find_places(header.given or ())
    if not pairs or not isinstance(columns, Mapping | None):
        return columns
    result = dict(columns or {})
    named: list[Any] = [*result, *(name for name, _ in keys if isinstance(name, str | int))]
    for settings in result.values():
        named += settings.get("from") or () if isinstance(settings, Mapping) else ()
    taken = {name if isinstance(name, int) else header.find(name) for name in named}
    unit = "miles" if _has_us_units(table, result) else "km"
    for pair in pairs:
        positions = [header.exact[name] for name in pair]
        if taken.isdisjoint(positions) and _are_degrees(*map(table.column, positions)):
            prefix = next(iter(_by_other_words(pair, _LATITUDE)))
            name = "_".join([*prefix, "place"]) if len(pairs) > 1 else "place"
            if name in result or header.find(name) is not None:
                name = ", ".join(pair)
            result[name] = {"kind": "place", "from": list(pair), "unit": unit}
    return result or columns


def kilometres_apart(places: Floats, others: Floats) -> Floats:
    """Return the great-circle distances between two (rows, 2) arrays of degrees.

    >>> kilometres_apart(np.array([[0.0, 179.5]]), np.array([[0.0, -179.5]])).round()
    array([111.])
    """
    chords = np.linalg.norm(on_sphere(places) - on_sphere(others), axis=1)
    return np.asarray(2 * EARTH_KM * np.arcsin(np.minimum(chords / 2, 1)))


def format_distance(kilometres: float, unit: str = "km") -> str:
    """Write a distance in ``"km"`` or ``"miles"``.

    >>> format_distance(0.5), format_distance(2000, "miles")
    ('0.50 km', '1,243 miles')
    """
    distance = kilometres / KM_PER_UNIT[unit]
    return f"{distance:,.{2 if distance < 10 else 1 if distance < 100 else 0}f} {unit}"


def _has_us_units(table: Table, columns: Mapping[Any, Any]) -> bool:
    """Say whether a column's name, its ``unit`` setting or its first value is in US units."""
    units = [settings.get("unit") for settings in columns.values() if isinstance(settings, Mapping)]
    first = table.take(slice(1))
    texts = (first.column(at) for at in range(len(table.names)))
    values = [value for column in texts if column.type == "text" for value in column.display()]
    amounts = [*units, *(value for value in values if str(value)[:1].isdecimal())]
    return any(map(_US_UNITS.search, table.names)) or any(
        _US_AMOUNT.fullmatch(str(amount)) for amount in amounts
    )


def _by_other_words(names: Sequence[str], word: re.Pattern[str]) -> dict[tuple[str, ...], str]:
    """Return the names that hold such a word, each under the rest of its words."""
    found: dict[tuple[str, ...], str] = {}
    for name in filter(lambda name: word.search(name.lower()), names):
        words = name_words(name).split()
        rest = tuple(part for part in words if not word.fullmatch(part))
        if len(rest) == len(words) - 1:
            found.setdefault(rest, name)
    return found


def _are_degrees(latitudes: Column, longitudes: Column) -> bool:
    """Say whether two columns can be degrees, unlike metres on a grid or a category's codes."""
    try:
        with quietly():
            north, east = (Field("").numbers(column) for column in (latitudes, longitudes))
    except (TypeError, ValueError):
        return False
    outside = (north < -90) | (north > 90) | (east < -180) | (east > 360)
    return bool(np.isfinite(north + east).any() and not outside.any())
