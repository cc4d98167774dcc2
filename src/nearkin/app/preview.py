"""Show what a fit would make of a table, before it is run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin._utils.errors import Message, quietly
from nearkin.app.fit import PreparedTable, prepare
from nearkin.app.formats import cell_text
from nearkin.app.option_groups import ColumnOptions
from nearkin.app.requests import FitRequest
from nearkin.app.tables import load_table
from nearkin.core.constraints import Constraints
from nearkin.selection.leakage import find_giveaways, known_entity_notes
from nearkin.table import Table, TableEncoder
from nearkin.table.identifiers import FILE_ROW
from nearkin.table.places import with_places

_EXAMPLES = 3
_SAMPLED_ROWS = 5000


class ColumnPreview(NamedTuple):
    """What is made of one column.

    Attributes
    ----------
    name, kind : str
    used : bool
        Whether cases are compared on it.
    note, hint : str
        The reason for its kind, and a `Message` that suggests another; either may be empty.
    levels : list of str
    examples : list of str
    n_missing : int
    sources : tuple of str
        The columns that it is built from; none for one of the file's own.
    """

    name: str
    kind: str
    used: bool
    note: str
    hint: str
    levels: list[str]
    examples: list[str]
    n_missing: int
    sources: tuple[str, ...]


class TablePreview(NamedTuple):
    """What is made of a table.

    Attributes
    ----------
    n_rows : int
    columns : list of ColumnPreview
        The target, if there is one, has the kind ``"target"``.
    classes : list of str
        Empty unless the target holds classes.
    advice : list of Message
        On target leakage and known entities.
    """

    n_rows: int
    columns: list[ColumnPreview]
    classes: list[str]
    advice: list[str]


def preview(request: FitRequest) -> TablePreview:
    """Describe the table of a request, which may have no target yet."""
    if not request.targets:
        table = load_table(request.table, request.reading, request.columns)
        encoder = _encoder(table.frame, table.arguments)
        return TablePreview(len(table.frame), _columns(table.frame, encoder), [], [])
    prepared = prepare(request)
    (X, y), frame = prepared.rows, prepared.table.frame
    encoder = _encoder(X, prepared.arguments)
    classes = list(map(str, y.unique().sort())) if prepared.for_classes else []
    return TablePreview(len(frame), _columns(frame, encoder), classes, _advice(prepared, encoder))


def preview_unchanged(request: FitRequest) -> TablePreview:
    """Describe the table without a request's target and column options, which may be at fault."""
    with quietly():
        return preview(replace(request, targets=(), columns=ColumnOptions()))


def _encoder(X: pl.DataFrame, arguments: Mapping[str, Any]) -> TableEncoder:
    """Return the encoder that an Auto model with these arguments would fit."""
    rules = {name: arguments[name] for name in Constraints._fields if name in arguments}
    keys = Constraints(**rules).keys()
    return TableEncoder(with_places(Table.of(X), arguments["columns"], keys)).fit(X, keys=keys)


def _columns(frame: pl.DataFrame, encoder: TableEncoder) -> list[ColumnPreview]:
    described = {row["column"]: row for row in encoder.summary().rows}
    target = {"kind": "target", "used": False, "note": "", "hint": "", "levels": []}
    columns = []
    for name in dict.fromkeys([*frame.columns, *described]):
        row, cells = described.get(name, target), frame.get_column(name, default=pl.Series())
        examples = cells.drop_nulls().head(_SAMPLED_ROWS)
        if not examples.dtype.is_nested():
            examples = examples.unique(maintain_order=True)
        columns.append(
            ColumnPreview(
                name,
                **{key: row[key] for key in target},
                examples=list(map(cell_text, examples.head(_EXAMPLES).to_list())),
                n_missing=cells.null_count(),
                sources=encoder.field(name).sources if name in described else (),
            )
        )
    # A rule on two columns builds a place of its own, which is in no distance.
    return [one for one in columns if one.name != FILE_ROW and (one.used or not one.sources)]


def _advice(prepared: PreparedTable, encoder: TableEncoder) -> list[str]:
    step = len(prepared.rows.X) // _SAMPLED_ROWS + 1
    X, y = (part.gather_every(step) for part in prepared.rows)
    notes = list(known_entity_notes(encoder, prepared.folds.groups is not None))
    if not prepared.several_targets and (prepared.for_classes or y.dtype.is_numeric()):
        values = (y.rank("dense") if prepared.for_classes else y).to_numpy().astype(np.float64)
        points = encoder.points(X, notify=False)
        notes[:0] = find_giveaways(encoder, points, values, prepared.for_classes, y.name).notes
    return list(map(Message.of, notes))
