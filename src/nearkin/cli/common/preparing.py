"""For the commands that write a table back with more in it."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from nearkin.cli.common.cases import align, fitted_forms
from nearkin.cli.common.options import ColumnOptions
from nearkin.cli.common.tables import Source, read_source
from nearkin.files.options import ReadOptions
from nearkin.files.reading import open_table
from nearkin.files.values import Form, pick
from nearkin.files.writing import output_format, write_table


def read_whole(
    path: str, reading: ReadOptions, columns: ColumnOptions, reserved: Sequence[str] = ()
) -> tuple[Source, pl.DataFrame]:
    """Return a table to learn from, with only the file's columns, and its cells as written."""
    with open_table(path, reading) as table:
        source = read_source(table, reading, columns, reserved)
        return source._replace(frame=pick(source.frame, source.metadata["header"])), table.all_cells


def read_like(model: Any, path: str, reading: ReadOptions) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a table whose columns are named and typed as the model's, and its cells as written."""
    with open_table(path, reading, model.metadata_.get("styles")) as table:
        cells = table.all_cells.rename(align(model, table))
        forms: dict[str, Form] = dict.fromkeys(cells.columns, "text")
        return table.values.read(cells, forms | fitted_forms(model)), cells


def write_back(table: pl.DataFrame, cells: pl.DataFrame, path: str, as_json: bool) -> None:
    """Write a whole table. As text, plain numbers keep their spelling and dates gain no time."""
    form = "json" if as_json else output_format(path)
    if form != "parquet":
        moments = (column for column in table if column.dtype == pl.Datetime(time_zone=None))
        table = table.with_columns(
            one.dt.date() for one in moments if (one == one.dt.truncate("1d")).all()
        )
    if form in ("csv", "tsv"):
        pairs = ((table[text.name], text) for text in cells if text.name in table)
        table = table.with_columns(
            _as_written(values, text)
            for values, text in pairs
            if values.dtype.is_numeric() and text.dtype == pl.String
        )
    write_table(table, path, as_json)


def _as_written(values: pl.Series, text: pl.Series) -> pl.Series:
    plain = text.cast(pl.Float64, strict=False).eq_missing(values) | text.is_null()
    return text.zip_with(text.is_not_null(), values.cast(pl.String)) if plain.all() else values
