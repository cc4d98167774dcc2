"""Gather from a table the `Summary` that fitting needs. Its parts can be summarised separately."""

import numpy as np

from nearkin.table.column import NO_VECTOR, Column, Durations
from nearkin.table.fields import CATEGORIES, Field
from nearkin.table.identifiers import lowest_values, may_be_identifier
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
    specs, built = table_spec.specs, table_spec.built.keys()
    moments = Moments.empty(table.shape[1] + len(built))
    summary = Summary(table.header, len(table), table.is_sparse, {}, moments, {}, {}, set())
    unused = {at for at, spec in specs.items() if spec.kind in UNUSED and not table_spec.needs(at)}
    self_summarising = {
        at for at, spec in specs.items() if isinstance(KINDS.get(spec.kind or ""), SummarisingKind)
    }
    skipped = unused | self_summarising
    scaled = table_spec.defaults.method != "none" or any(spec.scale for spec in specs.values())
    if table.matrix is None or (table.matrix.dtype == bool and scaled):
        self_summarising |= _measure_columns(table, table_spec, skipped, summary)
    elif not scaled and not table.named and _all_finite(table):
        moments.size[: table.shape[1]] = len(table)
    else:
        matrix = table.matrix
        measured = Moments.of_sparse(matrix) if table.is_sparse else Moments.of(matrix.T)
        moments.put(slice(table.shape[1]), measured)

    for at in _to_count(table, table_spec, summary) - skipped - summary.tallies.keys() - built:
        summary.tallies[at] = Tally.of(table.column(at))
    for at in unused - built:
        if specs[at].kind == "identifier" and table.column(at).type in ("number", "text"):
            tally = Tally.of(table.column(at))
            # Where its values repeat, their counts may show that another column follows it.
            repeats = 20 * len(tally.levels) < 19 * len(table)
            summary.tallies[at] = tally if repeats else lowest_values(tally)
    for at in self_summarising | built:
        _summarise_by_kind(table, table_spec, at, summary)
    return summary


def _measure_columns(
    table: Table, table_spec: TableSpec, skipped: set[int], summary: Summary
) -> set[int]:
    """Put each column's type, and its tally or moments, in the summary.

    Returns the positions of the columns that turn out to hold vectors, which are not measured.
    """
    numeric, vectors = {}, set()
    for at in set(range(table.shape[1])) - skipped:
        column = table.column(at)
        if column.type != "number":
            summary.types[at] = column.type
        elif isinstance(column, Durations):
            summary.durations.add(at)
        if column.type == "text":
            summary.tallies[at] = Tally.of(column)
        elif _holds_vectors(column) and table_spec.specs.get(at, NOTHING_ASKED).kind is None:
            vectors.add(at)
        elif column.type != "vector":
            numeric[at] = column.values
    summary.moments.put(list(numeric), Moments.of(list(numeric.values())))
    return vectors


def _to_count(table: Table, table_spec: TableSpec, summary: Summary) -> set[int]:
    """Return the columns whose distinct values are needed, even if they hold numbers or dates."""
    counted = possible_identifiers(table_spec)
    counted.update(at for at, form in table_spec.keys if form == "level")
    counted.update(
        at
        for at, spec in table_spec.specs.items()
        if spec.kind in _AS_LEVELS
        or spec.scale == "robust"
        or (spec.kind == "date" and at not in summary.types)
    )
    defaults, low, high = table_spec.defaults, summary.moments.low, summary.moments.high
    needs_all = defaults.method == "robust" or defaults.drop_near_zero_variance is True
    if needs_all and not table.is_sparse:
        counted.update(range(table.shape[1]))
    if table.named:
        counted.update(at for at, name in enumerate(table.names) if named_like_postal_code(name))
        like_postal_codes = (low >= 10_000) & (high < 100_000)
        like_dates = (low > EARLIEST) & (high < LATEST)
        counted |= {*np.flatnonzero(like_postal_codes | like_dates).tolist()} - summary.types.keys()
    return counted


def _summarise_by_kind(table: Table, table_spec: TableSpec, at: int, summary: Summary) -> None:
    """Add to the summary a built column, or one whose kind gathers its own statistics."""
    spec = table_spec.specs.get(at, NOTHING_ASKED)
    field = requested_field(at, table_spec)._replace(kind=spec.kind or "vector")

    def source(part: int) -> Source:
        style = table_spec.specs.get(part, spec).style
        return Source(Field(table_spec.name(part), style=style), table.column(part))

    sources = list(map(source, spec.sources)) or [Source(field, table.column(at))]
    if isinstance(kind := KINDS[field.kind], SummarisingKind):
        summary.statistics[at] = kind.summarise(field, sources)
        summary.moments.size[at] = summary.statistics[at].n_present
    else:
        values = kind.coordinates(field, sources)
        summary.moments.put([at], Moments.of([values]))
        summary.tallies[at] = Tally.of(Column("number", values))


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
