"""Lay out a map of a case, its comparables and the other training rows, to be drawn as SVG.

The projection is equirectangular about the case, which is true to scale over a town or a county.
"""

import re
from collections.abc import Sequence
from math import cos, floor, hypot, log10, radians, sin, tau
from typing import NamedTuple

import numpy as np

from nearkin._utils.typing import Floats
from nearkin.distances.terms import EARTH_KM
from nearkin.explain import Explanation
from nearkin.table import Table
from nearkin.table.kinds.place import KM_PER_UNIT
from nearkin.table.places import find_places

WIDTH, HEIGHT = 400, 280

_NAMES = [re.compile(rf"(^|[\W_])({w})$", re.I) for w in ("lat|latitude", "lon|lng|long|longitude")]
_MARGIN = 34
_MARKER_SPACING = 19
_SMALLEST_SPAN_KM = 0.3
_MOST_MARKERS = 40
_MOST_DOTS = 1500
_MOST_BACKGROUND_ROWS = 100_000


class Marker(NamedTuple):
    """A comparable on the map.

    Attributes
    ----------
    position : int
        Its place among the case's comparables, from 0.
    x, y : float
        Where it is.
    label_x, label_y : float
        Where its number is drawn, which is elsewhere if that place was taken.
    """

    position: int
    x: float
    y: float
    label_x: float
    label_y: float


class SiteMap(NamedTuple):
    """A map, in the coordinates of a drawing of `WIDTH` by `HEIGHT` with north at the top.

    Attributes
    ----------
    subject : (float, float) or None
    markers : list of Marker
    others : str
        An SVG path with a dot for each other training row in view.
    bar_length : float
    bar_label : str
        The scale bar, and the distance that it stands for.
    """

    subject: tuple[float, float] | None
    markers: list[Marker]
    others: str
    bar_length: float
    bar_label: str
    width: int = WIDTH
    height: int = HEIGHT


def coordinate_columns(explanation: Explanation) -> tuple[str, ...]:
    """Return the names of the latitude and longitude columns; none if there are no such."""
    encoder, table = explanation.model.encoder_, explanation.comparables
    if explanation.model.training_set_.metric in ("geographic", "haversine"):
        return tuple(explanation.columns)
    if table.is_sparse:
        return ()
    for field in encoder.schema_.fields.values():
        if field.kind == "place":
            return field.sources
    numbers = [name for name in table.names if table[name].type == "number"]
    named = [next(filter(pattern.search, numbers), "") for pattern in _NAMES]
    return next(map(tuple, find_places(numbers)), tuple(named) if all(named) else ())


def read_degrees(
    explanation: Explanation, table: Table, columns: Sequence[str | int], guessed: bool = True
) -> Floats:
    """Return each row's latitude and longitude, or NaN.

    Columns that were ``guessed`` may be absent, and hold radians if the distance says so.
    """
    encoder, metric = explanation.model.encoder_, explanation.model.training_set_.metric

    def read(name: str | int) -> Floats:
        if guessed and name not in table:
            return np.full(len(table), np.nan)
        return encoder.field(name)._replace(kind="number").numbers(table[name]).astype(float)

    degrees = np.column_stack([read(name) for name in columns])
    degrees = np.degrees(degrees) if metric == "haversine" and guessed else degrees
    degrees[~(np.abs(degrees) <= [90, 360]).all(1)] = np.nan
    return degrees


def training_degrees(explanation: Explanation, columns: Sequence[str]) -> Floats:
    """Return where the training rows are: a sample of very many, and none of those in shards."""
    try:
        table = explanation.model.training_set_.table
    except TypeError:
        return np.empty((0, 2))
    if len(table) > _MOST_BACKGROUND_ROWS:
        table = table.take(np.arange(0, len(table), len(table) // _MOST_BACKGROUND_ROWS + 1))
    return read_degrees(explanation, table, columns)


def offsets_km(origin: Floats, degrees: Floats) -> Floats:
    """Return how far east and north of an origin some places are, in kilometres."""
    east = ((degrees[:, 1] - origin[1] + 180) % 360 - 180) * max(cos(radians(origin[0])), 0.01)
    return np.asarray(EARTH_KM * np.radians(np.column_stack([east, degrees[:, 0] - origin[0]])))


def lay_out_map(subject: Floats, comparables: Floats, others: Floats, unit: str) -> SiteMap | None:
    """Return the map of places given in degrees; None if no comparable's place is known."""
    places = np.vstack([subject, comparables[:_MOST_MARKERS]])
    known = ~np.isnan(places[:, 0])
    if not known[1:].any():
        return None
    origin = places[known][0]
    shown = offsets_km(origin, places)
    low, high = shown[known].min(0), shown[known].max(0)
    room = np.array([WIDTH, HEIGHT]) - 2 * _MARGIN
    per_km = float((room / np.maximum(high - low, _SMALLEST_SPAN_KM)).min())

    def drawn(kilometres: Floats) -> Floats:
        points: Floats = (kilometres - (low + high) / 2) * [per_km, -per_km]
        return np.asarray((points + np.array([WIDTH, HEIGHT]) / 2).round(1))

    points = drawn(shown).tolist()
    taken = [(points[0][0], points[0][1])] if known[0] else []
    markers = []
    for at in np.flatnonzero(known[1:]).tolist():
        x, y = points[at + 1]
        taken.append(_free_spot(x, y, taken))
        markers.append(Marker(at, x, y, *taken[-1]))
    dots = drawn(offsets_km(origin, others))
    dots = dots[((dots > 2) & (dots < [WIDTH - 2, HEIGHT - 2])).all(1)]
    path = "".join(f"M{x:g} {y:g}h0" for x, y in dots[:: len(dots) // _MOST_DOTS + 1].tolist())
    per_unit = per_km * KM_PER_UNIT[unit]
    length = _round_number_below(WIDTH / 3 / per_unit)
    label = f"{length:,g} {'mile' if (unit, length) == ('miles', 1) else unit}"
    return SiteMap(
        taken[0] if known[0] else None, markers, path, round(length * per_unit, 1), label
    )


def _free_spot(x: float, y: float, taken: list[tuple[float, float]]) -> tuple[float, float]:
    """Return the spot nearest to a point at which a marker covers no other."""
    for ring in range(9):
        radius, count = ring * _MARKER_SPACING * 0.6, max(1, 8 * ring)
        for step in range(count):
            angle = tau * step / count
            spot = round(x + radius * cos(angle), 1), round(y - radius * sin(angle), 1)
            inside = 10 <= spot[0] <= WIDTH - 10 and 10 <= spot[1] <= HEIGHT - 30
            if inside and all(hypot(spot[0] - a, spot[1] - b) >= _MARKER_SPACING for a, b in taken):
                return spot
    return x, y


def _round_number_below(limit: float) -> float:
    """Return the largest of 1, 2 or 5 times a power of ten that does not exceed a limit."""
    power = 10.0 ** floor(log10(limit))
    return max(step * power for step in (1, 2, 5) if step == 1 or step * power <= limit)
