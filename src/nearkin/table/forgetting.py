"""Take out of an encoding the categories that only removed rows held."""

from copy import copy
from dataclasses import replace
from itertools import count

import numpy as np

from nearkin._utils.typing import Ints
from nearkin.table.categories import Levels
from nearkin.table.encoder import TableEncoder
from nearkin.table.fields import ONE_HOT, Field
from nearkin.table.table import Table

LevelCounts = dict[int, Ints]
"""For a column's position in the training table, the number of rows that hold each category."""


def count_levels(encoder: TableEncoder, table: Table, used_only: bool = False) -> LevelCounts:
    """Count the categories that came from the rows. An order, and true and false, did not."""
    counts = {}
    for at, field in encoder.schema_.fields.items():
        from_rows = len(field.levels) and field.kind != "ordered" and not field.levels.is_boolean
        if from_rows and (field.used or not used_only):
            present = field.name in table.header.exact
            codes = field.codes(table[field.name]) if present else np.empty(0, int)
            counts[at] = np.bincount(codes[codes >= 0], minlength=len(field.levels))
    return counts


def without_levels(
    encoder: TableEncoder, removed: Table, remaining: Table, keep_codes: bool
) -> TableEncoder:
    """Return an encoder without the categories that only the removed rows had; itself if none.

    Where something learned depends on the codes, as ``keep_codes`` says, such a category keeps
    its place under a name like "(removed 1)". Either way, it is an unseen category from then on.
    """
    schema, left = encoder.schema_, count_levels(encoder, remaining)
    fields, changed = dict(schema.fields), False
    factors, centres = list(schema.scales.levels), list(schema.level_centres)
    for at, counts in count_levels(encoder, removed).items():
        field, kept = fields[at], (counts == 0) | (left[at] > 0)
        if kept.all():
            continue
        changed = True
        if not field.used:
            fields[at] = field._replace(levels=field.levels.take(kept))
        elif keep_codes or field.encoding not in ONE_HOT or not kept.any():
            fields[at] = _renamed(field, np.flatnonzero(~kept))
        else:
            fields[at] = field._replace(kind="unordered", levels=field.levels.take(kept))
            index = schema.column_map.span(field.name).in_block.start
            factors[index], centres[index] = factors[index][kept], centres[index][kept]
    if not changed:
        return encoder
    scales = replace(schema.scales, levels=tuple(factors))
    schema = replace(schema, fields=fields, scales=scales, level_centres=tuple(centres))
    return copy(encoder)._set_schema(schema)


def _renamed(field: Field, codes: Ints) -> Field:
    labels = list(field.levels.labels)
    taken = set(labels)
    names = (name for number in count(1) if (name := f"(removed {number})") not in taken)
    for code in codes:
        labels[code] = next(names)
    return field._replace(levels=Levels(labels, field.levels.ordered))
