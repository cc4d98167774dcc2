"""Take out of an encoding what only removed rows held: categories, words, checksums and centres."""

from copy import copy
from dataclasses import replace
from itertools import count

import numpy as np

from nearkin._utils.typing import Floats, Ints, Mask
from nearkin.table.categories import Levels
from nearkin.table.encoder import TableEncoder
from nearkin.table.fields import ONE_HOT, Field
from nearkin.table.kinds import KINDS
from nearkin.table.kinds.projection import HasFeatures, Projection
from nearkin.table.table import Table

Usage = dict[tuple[int, str], Ints]
"""How many rows hold each of the "levels", "terms" or "cells" of the column at a position."""

_CENTRED_ON_A_ROW = {"minmax", "robust"}  # on the least value, or on the median


def count_usage(encoder: TableEncoder, table: Table, used: bool | None = True) -> Usage:
    """Count what came from the rows. An order of categories, and true and false, did not.

    ``used`` picks the columns in the distance, or the others; None picks all.
    """
    usage: Usage = {}
    for at, field in encoder.schema_.fields.items():
        if used is not None and field.used != used:
            continue
        if field.used and not field.parameters.keys().isdisjoint({"terms", "projection"}):
            usage |= {(at, part): counts for part, counts in _count_cells(field, table).items()}
        if len(field.levels) and field.kind != "ordered" and not field.levels.is_boolean:
            present = field.name in table.header.exact
            codes = field.codes(table[field.name]) if present else np.empty(0, int)
            usage[at, "levels"] = np.bincount(codes[codes >= 0], minlength=len(field.levels))
    return usage


def _count_cells(field: Field, table: Table) -> dict[str, Ints]:
    """Count the rows with each term of a text, and with each cell that a projection knows."""
    kind, counts = KINDS[field.kind], {}
    assert isinstance(kind, HasFeatures)
    matrix, keys, cell_of = kind.features(field, table[(field.sources or [field.name])[0]])
    n_rows = np.bincount(cell_of[cell_of >= 0], minlength=len(keys))
    if "terms" in field.parameters:
        cells, terms = matrix.nonzero()
        counts["terms"] = np.bincount(terms, n_rows[cells], matrix.shape[1]).astype(np.int64)
    if projection := Projection.of(field):
        at = projection.keys.searchsorted(keys).clip(max=len(projection.keys) - 1)
        known = n_rows * (projection.keys[at] == keys)
        counts["cells"] = np.bincount(at, known, len(projection.keys)).astype(np.int64)
    return counts


def add_usage(usage: Usage, more: Usage) -> Usage:
    """Return the usage of both sets of rows. ``more`` may end with categories that are new."""
    total = {key: counts.copy() for key, counts in more.items()}
    for key, counts in usage.items():
        total[key][: len(counts)] += counts
    return total


def forget_rows(
    encoder: TableEncoder,
    removed: Table,
    remaining: Table,
    keep_codes: bool,
    used: bool | None = None,
) -> TableEncoder:
    """Return an encoder without what only the removed rows had; itself if none.

    Where something learned depends on the codes, as ``keep_codes`` says, such a category keeps
    its place under a name like "(removed 1)". Either way, it is an unseen category from then on.
    ``used`` is as in `count_usage`.
    """
    gone, left = count_usage(encoder, removed, used), count_usage(encoder, remaining, used)
    return forget(encoder, removed, gone, left, keep_codes)[0]


def forget(
    encoder: TableEncoder, removed: Table, gone: Usage, left: Usage, keep_codes: bool
) -> tuple[TableEncoder, Usage]:
    """Do as `forget_rows` does, given the usage of both sets of rows. Return what is left of it."""
    schema, centres = encoder.schema_, _rounded_centres(encoder, removed)
    lost = {key: flags for key in gone if (flags := (left[key] == 0) & (gone[key] > 0)).any()}
    if not lost and centres is schema.centres:
        return encoder, left
    fields, left = dict(schema.fields), dict(left)
    factors, level_centres = list(schema.scales.levels), list(schema.level_centres)
    for (at, part), flags in lost.items():
        field, kept = fields[at], ~flags
        if part == "terms":
            fields[at] = _with_terms(field, kept)
        elif part == "cells":
            fields[at] = _with_cells(field, kept)
            kept[0] |= not kept.any()  # its stand-in
        elif not field.used:
            fields[at] = field._replace(levels=field.levels.take(kept))
        elif keep_codes or field.encoding not in ONE_HOT or not kept.any():
            fields[at] = _renamed(field, np.flatnonzero(flags))
            continue
        else:
            fields[at] = field._replace(kind="unordered", levels=field.levels.take(kept))
            index = schema.column_map.span(field.name).in_block.start
            factors[index], level_centres[index] = factors[index][kept], level_centres[index][kept]
        left[at, part] = left[at, part][kept]
    scales = replace(schema.scales, levels=tuple(factors))
    schema = replace(
        schema, fields=fields, scales=scales, centres=centres, level_centres=tuple(level_centres)
    )
    return copy(encoder)._set_schema(schema), left


def encodes_alike(before: TableEncoder, after: TableEncoder) -> bool:
    """Say whether the rows that remain keep their numbers once an encoder has forgotten others."""

    def largest_idf(field: Field) -> float:
        return float(np.max(field.parameters.get("idf", 1), initial=1))

    old, new = before.schema_, after.schema_
    changed = [at for at, field in old.fields.items() if field is not new.fields[at]]
    same = all(largest_idf(old.fields[at]) == largest_idf(new.fields[at]) for at in changed)
    return same and old.centres is new.centres


def _rounded_centres(encoder: TableEncoder, removed: Table) -> Floats:
    """Return the centres, with any that is a removed value rounded to about 1% of its scale."""
    schema = encoder.schema_
    methods = {schema.method, *(field.scale for field in schema.fields.values())}
    if schema.is_sparse or methods.isdisjoint(_CENTRED_ON_A_ROW):
        return schema.centres
    exposed = (encoder.points(removed, notify=False).numbers == schema.centres).any(0)
    centres = schema.centres.copy()
    for at in np.flatnonzero(exposed):
        if schema.field(int(schema.order[at])).kind in ("number", "date", "duration"):
            decimals = 2 + int(np.floor(np.log10(schema.scales.numbers[at])))
            centres[at] = round(float(centres[at]), decimals)
    return schema.centres if np.array_equal(centres, schema.centres) else centres


def _with_terms(field: Field, kept: Mask) -> Field:
    """Return a text column with only some of its terms."""
    changes = {key: field.parameters[key][kept] for key in ("terms", "idf", "slots")}
    if projection := Projection.of(field):
        learned = projection.components[kept], projection.coefficients[:, kept]
        changes["projection"] = Projection(*learned, projection.keys, projection.folds).state()
    return field._replace(parameters={**field.parameters, **changes})


def _with_cells(field: Field, kept: Mask) -> Field:
    """Return a text or a vector column whose projection knows only some of its cells."""
    projection = Projection.of(field)
    assert projection is not None
    keys, folds = projection.keys[kept], projection.folds[kept]
    if not kept.any():  # a lookup needs one key; this one gets what an unknown cell gets
        keys, folds = np.zeros(1, keys.dtype), np.array([len(projection.coefficients) - 1])
    changed = projection._replace(keys=keys, folds=folds)
    return field._replace(parameters={**field.parameters, "projection": changed.state()})


def _renamed(field: Field, codes: Ints) -> Field:
    labels = list(field.levels.labels)
    taken = set(labels)
    names = (name for number in count(1) if (name := f"(removed {number})") not in taken)
    for code in codes:
        labels[code] = next(names)
    return field._replace(levels=Levels(labels, field.levels.ordered))
