"""From the user's table to numbers: column kinds, encodings and scaling. Frames stop here.

Any input becomes a `Table` (``table``, ``column``, ``categories``, ``frames``, ``parsing``).

`TableEncoder.fit` (``encoder``) checks the user's arguments (``specs``), summarises the columns
(``summarising``), infers the kind of each (``inference``, ``category_inference``,
``identifiers``, ``entity_names``) and records it in a `Field` (``fields``). Each kind is a class in
``kinds``, which says how its cells are read, scaled and shown. ``scaling`` gathers the results in a
``schema``.

The schema turns any later table into `Points`, and its ``column_map`` says which of their
coordinates belong to which column. ``expanding`` makes a plain matrix of them, ``describing``
lists what was decided, and ``entities`` finds the rows that share an identifier.
"""

from nearkin.table.categories import Levels
from nearkin.table.column import Column
from nearkin.table.column_map import ColumnMap, ColumnSpan
from nearkin.table.encoder import TableEncoder
from nearkin.table.fields import Field
from nearkin.table.specs import unscaled
from nearkin.table.summaries import Summary
from nearkin.table.table import Table

__all__ = [
    "Column",
    "ColumnMap",
    "ColumnSpan",
    "Field",
    "Levels",
    "Summary",
    "Table",
    "TableEncoder",
    "unscaled",
]
