"""From a table's summary to its `Schema`: the order of the columns, their scales and weights."""

from dataclasses import replace

import numpy as np

from nearkin._utils.errors import Message, Setting
from nearkin._utils.typing import Floats, Ints
from nearkin.distances.points import UNSEEN, Scales
from nearkin.table.category_inference import tidy_levels
from nearkin.table.column_map import BLOCKS, Block
from nearkin.table.fields import CATEGORIES, ONE_HOT, Field, infinity_error
from nearkin.table.inference import infer_fields
from nearkin.table.kinds import KINDS, Scaling
from nearkin.table.kinds.base import MISMATCH
from nearkin.table.kinds.number import centres_and_divisors
from nearkin.table.schema import Schema
from nearkin.table.specs import TableSpec
from nearkin.table.summaries import Summary, Tally
from nearkin.table.table import Table

_KEY_NEEDS = {
    "level": "one value",
    "number": "numbers, dates or ordered levels",
    "month": "dates",
    "place": "a place, built as {'kind': 'place', 'from': [latitude, longitude]}",
}


def fit_schema(summary: Summary, table_spec: TableSpec) -> Schema:
    """Learn every column's kind, scale and weight from a table's summary."""
    _check_size(summary)
    fields, summary = infer_fields(summary, table_spec)
    _drop_near_zero_variance(fields, summary, table_spec)
    _check_uses(fields, summary, table_spec)

    scalings: dict[Block, dict[int, Scaling]] = {block: {} for block in BLOCKS}
    for at, field in fields.items():
        if field.used:
            kind = KINDS[field.kind]
            scalings[kind.block(field)][at] = kind.scaling(field, summary, at)
    codes, places = scalings["codes"], scalings["places"]
    numbers, centres, factors, unseen = _scale_numbers(
        scalings["numbers"], fields, summary, table_spec
    )
    order = np.concatenate([numbers, list(codes), list(places)]).astype(np.int64)
    if not len(order):
        reasons = "; ".join(f"{field.name!r}: {field.why}" for field in list(fields.values())[:10])
        raise ValueError(
            Message(
                f"No column is left to measure distance on ({reasons}). Add one, or overrule a "
                "decision, as in ",
                Setting("columns", {"name": "unordered"}),
                ".",
            )
        )

    weights = np.ones(len(summary.moments.size))
    weights[list(fields)] = [field.weight for field in fields.values()]
    scales = Scales(
        numbers=factors,
        levels=tuple(scaling.factors for scaling in codes.values()),
        places=np.array([scaling.factors[0] for scaling in places.values()]),
        weights=weights[order] / np.bincount(order)[order],
        unseen=unseen,
    )
    level_centres = tuple(scaling.centres for scaling in codes.values())
    method, sparse = table_spec.defaults.method, summary.is_sparse
    return Schema(
        table_spec.header,
        fields,
        order,
        scales,
        centres,
        level_centres,
        table_spec.keys,
        method,
        sparse,
    )


def _scale_numbers(
    scalings: dict[int, Scaling], fields: dict[int, Field], summary: Summary, table_spec: TableSpec
) -> tuple[Ints, Floats, Floats, Floats]:
    """Lay out the block of numbers: the columns in ``scalings``, and all that have no field.

    Returns, for each coordinate, its column's position and the three parts of a `Scaling`.
    """
    widths = np.ones(len(summary.moments.size), np.int64)
    widths[list(fields)] = 0
    plain = widths.nonzero()[0]
    for at, scaling in scalings.items():
        widths[at] = len(scaling.factors)
    positions, starts = np.arange(len(widths)).repeat(widths), widths.cumsum() - widths
    centres, factors, unseen = np.full((3, len(positions)), MISMATCH)

    # Plain numbers are scaled all at once, since a matrix may have millions of columns.
    tallies = (summary.tallies[int(at)] for at in plain)
    means, divisors = centres_and_divisors(
        table_spec.defaults.method, summary.moments.take(plain), tallies
    )
    centres[starts[plain]], factors[starts[plain]] = means, 1 / divisors
    for at, scaling in scalings.items():
        span = slice(starts[at], starts[at] + widths[at])
        factors[span], centres[span], unseen[span] = scaling
    if summary.is_sparse:  # subtracting anything would fill the matrix
        centres[:] = 0
    return positions, centres, factors, unseen


def add_levels(schema: Schema, table: Table) -> Schema:
    """Return the schema with the table's unseen categories appended to the known ones.

    A new category's one-hot column gets the root mean square of the known ones' values.
    """
    where = schema.locate(table, "the model")
    fields, factors = dict(schema.fields), list(schema.scales.levels)
    centres = list(schema.level_centres)
    for at, field in schema.fields.items():
        if not (field.used and field.kind in CATEGORIES):
            continue
        tally = Tally.of(table.column(where[at]).as_text())
        unseen = field.levels.find(tally.levels, field.match_case)[:-1] == UNSEEN
        new = tidy_levels(field, tally.take(unseen & (tally.counts > 0))).levels
        if not len(new):
            continue
        if field.encoding not in ONE_HOT:
            raise ValueError(
                f"Column {field.name!r} has the new level {new.labels[0]!r}, which has no place "
                f"among its numbered levels {field.levels.labels!s:.200}. Fit again on all rows."
            )
        fields[at] = field._replace(kind="unordered", levels=field.levels.plus(new))
        index = schema.column_map.span(field.name).in_block.start
        typical = np.sqrt(np.mean(factors[index] ** 2))
        factors[index] = np.pad(factors[index], (0, len(new)), constant_values=typical)
        centres[index] = np.pad(centres[index], (0, len(new)))
    scales = replace(schema.scales, levels=tuple(factors))
    return replace(schema, fields=fields, scales=scales, level_centres=tuple(centres))


def _check_size(summary: Summary) -> None:
    shape = summary.n_rows, summary.header.width
    if not all(shape):
        what = "sample(s)" if shape[1] else "feature(s)"
        raise ValueError(
            f"The table is empty: it has 0 {what} (shape={shape}) while a minimum of 1 is required."
        )


def _check_uses(fields: dict[int, Field], summary: Summary, table_spec: TableSpec) -> None:
    """Refuse a constraint on the wrong kind of column, infinity, and what sparse input forbids."""
    for at, form in table_spec.keys:
        if form not in KINDS[fields[at].kind].key_forms:
            raise ValueError(
                Message(
                    f"The constraint on column {fields[at].name!r} needs {_KEY_NEEDS[form]}, but "
                    f"its kind is {fields[at].kind!r}. Set its kind with ",
                    Setting("columns"),
                    ", or use another column.",
                )
            )
    low, high = summary.moments.low, summary.moments.high
    for at in ((low == -np.inf) | (high == np.inf)).nonzero()[0].tolist():
        if at not in fields or fields[at].used:
            raise infinity_error(table_spec.name(at), np.inf if high[at] == np.inf else -np.inf)
    if summary.is_sparse:
        odd = [field for field in fields.values() if field.used and field.kind != "number"]
        robust = "robust" in (
            table_spec.defaults.method,
            *(field.scale for field in fields.values()),
        )
        if odd or robust or table_spec.defaults.drop_near_zero_variance:
            what = "robust scaling" if robust else "the near-zero-variance filter"
            what = f"the kind {odd[0].kind!r} of column {odd[0].name!r}" if odd else what
            raise ValueError(f"Sparse input does not allow {what}. Pass X.toarray() instead.")


def _drop_near_zero_variance(
    fields: dict[int, Field], summary: Summary, table_spec: TableSpec
) -> None:
    drop = table_spec.defaults.drop_near_zero_variance
    for at, tally in summary.tallies.items() if drop else ():
        field = fields.get(at) or Field(table_spec.name(at))
        liable = field.used and (drop is True or field.kind in CATEGORIES)
        if liable and tally.is_near_zero_variance(summary.n_rows):
            fields[at] = field._replace(used=False, why="near-zero variance")
