"""Durations, which are numbers of days."""

import re

import numpy as np

from nearkin._utils.typing import Mask
from nearkin.table import parsing
from nearkin.table.column import Column
from nearkin.table.fields import Field
from nearkin.table.kinds.number import NumberKind
from nearkin.table.summaries import Tally

_NAMES = re.compile(
    r"durat|elapsed|length|take[sn]|spent|wait|delay|pace|(?<![a-z])laps?(?![a-z])|dauer|durée"
    r"|(?:run|running|play|travel|flight|race|net|chip|total|cook|prep|talk|moving)[\W_]?time",
    re.I,
)


class DurationKind(NumberKind):
    """A length of time, such as ``2h 50m``. A column of plain numbers is taken as it is."""

    settings = ("placeholders",)

    def read(self, field: Field, column: Column) -> Column:
        return without_placeholders(column, np.isnan(field.numbers(column)))


def holds_durations(name: str, tally: Tally) -> bool:
    """Say whether a column of strings holds durations. ``16:05`` is one only under such a name."""
    levels = tally.levels
    if levels.ordered or not levels.has_digits or not parsing.are_durations(levels.labels):
        return False
    timed = [text for text in levels.labels if parsing.is_duration(text)]
    return bool(timed) and (bool(_NAMES.search(name)) or not all(map(parsing.is_time, timed)))


def without_placeholders(column: Column, missing: Mask) -> Column:
    """Return the cells as they are written, except that those marked ``missing`` are emptied."""
    if column.type != "text":
        return column
    return Column("text", np.where(missing, np.int32(-1), column.values), column.levels)
