"""How far each comparable lies from its case on the ground."""

from typing import TYPE_CHECKING

import numpy as np

from nearkin._utils.typing import Floats, Ints
from nearkin.table import Field, Table, TableEncoder
from nearkin.table.column import for_json
from nearkin.table.kinds import KINDS, Source
from nearkin.table.kinds.place import KM_PER_UNIT
from nearkin.table.places import kilometres_apart

if TYPE_CHECKING:
    from nearkin.explain.explanation import Explanation

Proximity = dict[str, str | float | None]
"""A ``distance``, which is None if either place is missing, and its ``unit``."""


def proximities(
    explanation: "Explanation", distinct: Table, repeats: Ints
) -> list[dict[str, Proximity]] | None:
    """Return, for each line and each of the model's places, how far it is; None without places.

    The lines' training rows are the rows ``repeats`` of ``distinct``.
    """
    encoder, cases = explanation.model.encoder_, explanation.cases
    places = [field for field in encoder.fields_ if field.kind == "place" and field.used]
    places = [field for field in places if all(name in distinct for name in field.sources)]
    if not places:
        return None
    lines: list[dict[str, Proximity]] = [{} for _ in repeats]
    for field in places:
        own = np.repeat(_degrees(encoder, field, cases), np.diff(explanation.starts), 0)
        unit = field.parameters.get("unit", "km")
        apart = kilometres_apart(own, _degrees(encoder, field, distinct)[repeats])
        for line, distance in zip(lines, apart / KM_PER_UNIT[unit], strict=True):
            line[field.name] = {"distance": for_json(distance), "unit": unit}
    return lines


def _degrees(encoder: TableEncoder, field: Field, table: Table) -> Floats:
    sources = [Source(encoder.field(name), table[name]) for name in field.sources]
    return KINDS["place"].coordinates(field, sources)
