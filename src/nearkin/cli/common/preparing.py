"""For the commands that write a table back with more in it."""

from typing import Any

import polars as pl

from nearkin.cli.common.cases import align, fitted_forms
from nearkin.files.options import ReadOptions
from nearkin.files.reading import open_table
from nearkin.files.values import Form
from nearkin.files.writing import output_format, write_table


def read_like(model: Any, path: str, reading: ReadOptions) -> pl.DataFrame:
    """Read a table with the model's columns named and typed as in training, the rest as text."""
    with open_table(path, reading, model.metadata_.get("styles")) as table:
        cells = pl.concat(table.cells(), rechunk=True).rename(align(model, table))
        forms: dict[str, Form] = dict.fromkeys(cells.columns, "text")
        return table.values.read(cells, forms | fitted_forms(model))


def write_back(table: pl.DataFrame, path: str, as_json: bool) -> None:
    """Write a whole table. As text, dates that have no time of day are not given one."""
    if as_json or output_format(path) != "parquet":
        moments = (column for column in table if column.dtype == pl.Datetime(time_zone=None))
        days = [one.dt.date() for one in moments if (one == one.dt.truncate("1d")).all()]
        table = table.with_columns(days)
    write_table(table, path, as_json)
