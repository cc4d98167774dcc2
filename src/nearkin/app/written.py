"""Keep a table's cells as its file has them, for the jobs that write the table back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from nearkin.app.missing import MissingWords
from nearkin.app.option_groups import ColumnOptions
from nearkin.app.tables import LoadedTable, load_table
from nearkin.app.training_file import align, fitted_forms, open_like, typed_as_fitted
from nearkin.files.copying import as_clock, with_exact_types
from nearkin.files.options import ReadOptions
from nearkin.files.reading import TableFile, open_table
from nearkin.files.values import pick
from nearkin.table.formatting import in_unit, spelled_dates, spelled_numbers

if TYPE_CHECKING:
    from nearkin.models.base import NeighbourModel


class WrittenTable(NamedTuple):
    """A whole table as its file has it.

    Attributes
    ----------
    cells : DataFrame
        Under the names that the typed table has.
    file : TableFile
    renamed : dict
        The file's own name for columns of ``cells``.
    """

    cells: pl.DataFrame
    file: TableFile
    renamed: dict[str, str]

    def filled(self, before: pl.DataFrame, after: pl.DataFrame) -> WrittenTable:
        """Put in the values that the typed table gained, spelled as their columns are."""
        columns = []
        for new in after:
            old = before[new.name]
            if new.equals(old):
                continue
            cells = self.cells[new.name]
            if cells.dtype != pl.String:
                columns.append(new)
                continue
            rows = (old.cast(pl.String).ne_missing(new.cast(pl.String))).arg_true()
            columns.append(cells.clone().scatter(rows, self._spelled(new.gather(rows), cells)))
        return self._replace(cells=self.cells.with_columns(columns))

    def output(self, typed: bool) -> pl.DataFrame:
        """Return the cells to write. For a ``typed`` format, text gets the types that are exact."""
        cells = self.cells
        if typed and not self.file.has_types:
            cells = with_exact_types(cells, self.file.options.gaps)
        return cells.rename(self.renamed, strict=False)

    def _spelled(self, values: pl.Series, cells: pl.Series) -> list[str]:
        if unit := self.file.seconds(cells.name):
            return as_clock(values, unit).to_list()
        if values.dtype == pl.String:
            return values.to_list()
        examples = cells.drop_nulls().unique(maintain_order=True).to_list()
        if values.dtype.is_numeric():
            unit = self.file.values.conventions.get(cells.name, {}).get("unit")
            examples = list(in_unit(examples, unit))
            return spelled_numbers(values, examples, self.file.values.style(cells.name, "decimal"))
        order = self.file.values.style(cells.name, "date_order")
        return spelled_dates(values.cast(pl.Datetime), examples, order)


def read_whole(
    path: str, reading: ReadOptions, columns: ColumnOptions, reserved: Sequence[str] = ()
) -> tuple[LoadedTable, WrittenTable]:
    """Return a table to learn from, with only the file's columns, and its cells as written."""
    with open_table(path, reading) as table:
        source = load_table(table, reading, columns, reserved)
        names = source.metadata["header"]
        written = WrittenTable(table.to_copy(pick(table.all_written, names)), table, table.header)
        return source._replace(frame=pick(source.frame, names)), written


def read_like(
    model: NeighbourModel, path: str, reading: ReadOptions
) -> tuple[pl.DataFrame, WrittenTable]:
    """Return a table whose columns are named and typed as the model's, and its cells as written."""
    with open_like(model, path, reading) as table:
        renames = align(model, table)
        frame = typed_as_fitted(model, table, table.all_cells.rename(renames))
        written = table.all_written.rename(renames)
    missing = MissingWords()
    missing.add(written, frame, fitted_forms(model))
    missing.notify()
    own_names = {
        renames.get(name, name): cell for name, cell in table.header.items() if table.named
    }
    return frame, WrittenTable(table.to_copy(written), table, own_names)
