"""Places on the Earth, compared by great-circle distance."""

from collections.abc import Sequence

import numpy as np

from nearkin._utils.errors import unknown
from nearkin._utils.typing import Floats
from nearkin.distances.statistics import on_sphere
from nearkin.distances.terms import EARTH_KM
from nearkin.table.column_map import Block
from nearkin.table.fields import Field
from nearkin.table.kinds.base import Scaling, Source, SummarisingKind
from nearkin.table.kinds.number import numbers_in_range
from nearkin.table.summaries import Moments

KM_PER_UNIT = {"km": 1.0, "miles": 1.609344}
"""The units in which distances between places are shown."""

_ORDER = "latitude then longitude, in degrees"


class PlaceKind(SummarisingKind[Moments]):
    """A place, built from a column of latitudes and one of longitudes."""

    source_counts = (2,)
    source_example = "[latitude, longitude]"
    settings = ("unit",)

    def __init__(self) -> None:
        super().__init__(key_forms=("place",))

    def block(self, field: Field) -> Block:
        return "places"

    def coordinates(self, field: Field, sources: Sequence[Source]) -> Floats:
        latitude = numbers_in_range(sources[0], "latitude", -90, 90, _ORDER)
        longitude = numbers_in_range(sources[1], "longitude", -180, 360, _ORDER)
        degrees = np.column_stack([latitude, longitude])
        degrees[np.isnan(latitude + longitude)] = np.nan
        return degrees

    def summarise(self, field: Field, sources: Sequence[Source]) -> Moments:
        return Moments.of(cartesian_km(self.coordinates(field, sources)).T)

    def fit(self, field: Field, statistics: Moments) -> Field:
        if (unit := field.parameters.get("unit", "km")) not in KM_PER_UNIT:
            raise unknown(f"unit for column {field.name!r}:", unit, KM_PER_UNIT)
        return field

    def scale(self, field: Field, statistics: Moments) -> Scaling:
        """Count as 1 the typical distance from the places' centre, as a z-score would."""
        if not isinstance(field.scale, str):
            kilometres = field.scale
        elif field.scale == "none":
            kilometres = 1.0
        else:
            by_range = field.scale in ("minmax", "power_of_ten")
            extent = statistics.high - statistics.low if by_range else statistics.sd
            kilometres = float(np.linalg.norm(extent)) or 1.0
        return Scaling(np.array([1 / kilometres]), np.zeros(1))

    def feature_names(self, field: Field, name: str, width: int) -> list[str]:
        return [f"{name}_{axis}" for axis in "xyz"]

    def treatment(self, field: Field, scaling: Scaling) -> str:
        unit = field.parameters.get("unit", "km")
        return f"{1 / scaling.factors[0] / KM_PER_UNIT[unit]:.3g} {unit} counts as 1"


def cartesian_km(places: Floats) -> Floats:
    """Return (rows, 2) degrees as (rows, 3) kilometres from the Earth's centre."""
    return EARTH_KM * on_sphere(places)
