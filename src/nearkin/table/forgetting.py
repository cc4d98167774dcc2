"""Take out of an encoding the categories and the words that only removed rows held."""

from copy import copy
from dataclasses import replace
from itertools import count

import numpy as np

from nearkin._utils.typing import Ints
from nearkin.table.categories import Levels
from nearkin.table.encoder import TableEncoder
from nearkin.table.fields import ONE_HOT, Field
from nearkin.table.kinds import KINDS
from nearkin.table.kinds.projection import HasFeatures, Projection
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


def forget_rows(
    encoder: TableEncoder, removed: Table, remaining: Table, keep_codes: bool
) -> TableEncoder:
    """Return an encoder without what only the removed rows had; itself if none.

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
    for at, field in schema.fields.items():
        if remembers_cells(field):
            fields[at] = _without_cells(field, removed, remaining)
            changed |= fields[at] is not field
    if not changed:
        return encoder
    scales = replace(schema.scales, levels=tuple(factors))
    schema = replace(schema, fields=fields, scales=scales, level_centres=tuple(centres))
    return copy(encoder)._set_schema(schema)


def remembers_cells(field: Field) -> bool:
    """Say whether a column's encoding holds checksums of its words or of its cells."""
    return field.used and not field.parameters.keys().isdisjoint({"terms", "projection"})


def _without_cells(field: Field, removed: Table, remaining: Table) -> Field:
    """Return a text or a vector column without the checksums that only the removed rows gave."""
    kind, name = KINDS[field.kind], (field.sources or [field.name])[0]
    assert isinstance(kind, HasFeatures)
    gone, left = (kind.features(field, table[name]) for table in (removed, remaining))
    parameters, projection = dict(field.parameters), Projection.of(field)
    terms = np.ones(gone.matrix.shape[1], bool)
    if "terms" in parameters:
        terms[np.setdiff1d(gone.matrix.nonzero()[1], left.matrix.nonzero()[1])] = False
        parameters |= {key: parameters[key][terms] for key in ("terms", "idf", "slots")}
    if projection is None:
        return field if terms.all() else field._replace(parameters=parameters)
    cells = ~np.isin(projection.keys, np.setdiff1d(gone.keys, left.keys))
    if terms.all() and cells.all():
        return field
    keys, folds = projection.keys[cells], projection.folds[cells]
    if not cells.any():  # a lookup needs one key; this one gets what an unknown cell gets
        keys, folds = np.zeros(1, keys.dtype), np.array([len(projection.coefficients) - 1])
    learned = projection.components[terms], projection.coefficients[:, terms]
    parameters["projection"] = Projection(*learned, keys, folds).state()
    return field._replace(parameters=parameters)


def _renamed(field: Field, codes: Ints) -> Field:
    labels = list(field.levels.labels)
    taken = set(labels)
    names = (name for number in count(1) if (name := f"(removed {number})") not in taken)
    for code in codes:
        labels[code] = next(names)
    return field._replace(levels=Levels(labels, field.levels.ordered))
