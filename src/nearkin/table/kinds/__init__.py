"""The kinds of column, and the registry that finds each by its name.

A kind is a stateless object that says how its columns are read, which coordinates of `Points`
they fill, how they are scaled and how they are shown. What it decides or learns about one column
is kept in that column's `Field`. To add a kind, write a module with a subclass of
`SummarisingKind` and list an instance in `KINDS`.
"""

from nearkin.table.kinds.base import ColumnKind, Scaling, Source, SummarisingKind
from nearkin.table.kinds.category import CategoryKind
from nearkin.table.kinds.cyclic import CyclicKind
from nearkin.table.kinds.date import DateKind
from nearkin.table.kinds.duration import DurationKind
from nearkin.table.kinds.number import NumberKind
from nearkin.table.kinds.place import PlaceKind
from nearkin.table.kinds.text import TextKind
from nearkin.table.kinds.vector import VectorKind

KINDS: dict[str, ColumnKind] = {
    "number": NumberKind(),
    "two_level": CategoryKind(),
    "ordered": CategoryKind(key_forms=("level", "number")),
    "unordered": CategoryKind(),
    "date": DateKind(),
    "duration": DurationKind(),
    "cyclic": CyclicKind(),
    "place": PlaceKind(),
    "vector": VectorKind(),
    "text": TextKind(),
    # These are never in the distance.
    "identifier": ColumnKind(key_forms=("level", "number")),
    "label": ColumnKind(key_forms=("level", "number")),
    "ignore": ColumnKind(),
    "empty": ColumnKind(),
}

__all__ = ["KINDS", "ColumnKind", "Scaling", "Source", "SummarisingKind"]
