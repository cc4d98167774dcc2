"""Gather from a table the `Summary` that fitting needs. Its parts can be summarised separately."""

from typing import Any, cast

import numpy as np

from nearkin.table.column import NO_VECTOR, Column
from nearkin.table.fields import (
    CATEGORIES,
    Field,
)
from nearkin.table.identifiers import (
    lowest_values,
    may_be_identifier,
)
from nearkin.table.kinds import KINDS, Source, SummarisingKind
from nearkin.table.postal_codes import named_like_postal_code
from nearkin.table.specs import ColumnSpec, TableSpec
from nearkin.table.summaries import Moments, Summary, Tally
from nearkin.table.table import Table

UNUSED = ("ignore", "label", "identifier")
NOTHING_ASKED = ColumnSpec()
EARLIEST, LATEST = 1900_00_00, 2100_00_00  # of dates that are written as numbers
_AS_LEVELS = (*CATEGORIES, "category")


def possible_identifiers(table_spec: TableSpec) -> set[int]:
    """Return the positions of the columns whose names may be those of identifiers."""
    return {at for at, name in enumerate(table_spec.header.given or ()) if may_be_identifier(name)}


def summarise(table: Table, table_spec: TableSpec) -> Summary:
    """Gather the statistics that fitting needs for these arguments, and no others."""
    width = table.shape[1]
    moments = Moments.empty(width + len(table_spec.built))
    summary = Summary(table.header, len(table), table.is_sparse, {}, moments, {}, {})
    skipped = {at for at, spec in table_spec.specs.items() if spec.kind in UNUSED}
    skipped = {at for at in skipped if not table_spec.needs(at)}
    own_statistics = {
        at: kind
        for at, spec in table_spec.specs.items()
        if isinstance(kind := KINDS.get(spec.kind or ""), SummarisingKind)
    }
    skipped |= own_statistics.keys()
    wanted = [] if table.is_sparse else range(width)
    matrix, defaults = table.matrix, table_spec.defaults
    scaled = defaults.method != "none" or any(spec.scale for spec in table_spec.specs.values())
    if matrix is None or (matrix.dtype == bool and scaled):
        numeric = {}
        for at in set(wanted) - skipped:
            column = table.column(at)
            if column.type != "number":
                summary.types[at] = column.type
            if column.type == "text":
                summary.tallies[at] = Tally.of(column)
            elif _holds_vectors(column) and table_spec.specs.get(at, NOTHING_ASKED).kind is None:
                own_statistics[at] = cast(SummarisingKind[Any], KINDS["vector"])
            elif column.type != "vector":
                numeric[at] = column.values
        moments.put(list(numeric), Moments.of(list(numeric.values())))
    elif not scaled and not table.named and _all_finite(table):
        moments.size[:width] = len(table)
    else:
        measured = Moments.of_sparse(matrix) if table.is_sparse else Moments.of(matrix.T)
        moments.put(slice(width), measured)

    counted = possible_identifiers(table_spec) | {
        at for at, form in table_spec.keys if form == "level"
    }
    counted |= {
        at
        for at, spec in table_spec.specs.items()
        if spec.kind in _AS_LEVELS
        or spec.scale == "robust"
        or (spec.kind == "date" and at not in summary.types)
    }
    if defaults.method == "robust" or defaults.drop_near_zero_variance is True:
        counted.update(wanted)
    if table.named:  # they may be postal codes
        counted.update(at for at, name in enumerate(table.names) if named_like_postal_code(name))
        five_digits = np.flatnonzero((moments.low >= 10_000) & (moments.high < 100_000))
        counted.update(set(five_digits.tolist()) - summary.types.keys())
        eight_digits = np.flatnonzero((moments.low > EARLIEST) & (moments.high < LATEST))
        counted.update(set(eight_digits.tolist()) - summary.types.keys())  # they may be dates
    for at in counted - skipped - summary.tallies.keys() - table_spec.built.keys():
        summary.tallies[at] = Tally.of(table.column(at))

    for at in skipped - table_spec.built.keys():
        if table_spec.specs[at].kind == "identifier" and table.column(at).type in (
            "number",
            "text",
        ):
            summary.tallies[at] = lowest_values(Tally.of(table.column(at)))

    for at in own_statistics.keys() | table_spec.built.keys():
        spec = table_spec.specs.get(at, NOTHING_ASKED)
        field = requested_field(at, table_spec)._replace(kind=spec.kind or "vector")
        sources = [
            Source(
                Field(table_spec.name(part), style=table_spec.specs.get(part, spec).style),
                table.column(part),
            )
            for part in spec.sources
        ] or [Source(field, table.column(at))]
        if at in own_statistics:
            summary.statistics[at] = own_statistics[at].summarise(field, sources)
            moments.size[at] = summary.statistics[at].n_present
        else:
            values = KINDS[field.kind].coordinates(field, sources)
            moments.put([at], Moments.of([values]))
            summary.tallies[at] = Tally.of(Column("number", values))
    return summary


def _holds_vectors(column: Column) -> bool:
    """Say whether most of a column's values are lists of numbers, of whatever length."""
    if column.type != "nested":
        return column.type == "vector" and column.values.shape[1] > 1
    return bool((column.values > 0).sum() >= max((column.values == NO_VECTOR).sum(), 1))


def requested_field(at: int, table_spec: TableSpec) -> Field:
    """Return a column's field with what the user asked for, before its kind is settled."""
    spec = table_spec.specs.get(at, NOTHING_ASKED)
    return Field(
        table_spec.name(at),
        sources=tuple(map(table_spec.name, spec.sources)),
        scale=spec.scale or table_spec.defaults.method,
        weight=spec.weight,
        match_case=spec.match_case,
        style=spec.style,
        parameters=spec.parameters or {},
    )


def _all_finite(table: Table) -> bool:
    if table.finite:
        return True
    values = table.matrix.data if table.is_sparse else table.matrix
    with np.errstate(all="ignore"):
        return values.dtype.kind != "f" or bool(np.isfinite(values.sum()))
