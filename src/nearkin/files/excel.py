"""Read one sheet of a workbook as cells of text, so that it is typed as a CSV file would be."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import IO
from xml.etree.ElementTree import ParseError

import numpy as np
import polars as pl
from numpy.typing import NDArray
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from nearkin._utils.errors import Message, Setting, listing, notify, unknown
from nearkin.files import xlsx
from nearkin.files.copying import with_clear_points
from nearkin.files.header_detection import TOP_ROWS, Block, Row, find_layout
from nearkin.files.number_formats import currency_in, date_example
from nearkin.files.options import ReadOptions, TableFileError
from nearkin.table.parsing import is_value

_BATCH_CELLS = 2**20
_DAY_ZERO = datetime(1899, 12, 31)
_HOUR, _DAY = 3600, 86_400
_CONVERSIONS = {
    _DAY: "Durations are read as numbers of days, so 36 hours is 1.5",
    _HOUR: "Times are read as numbers of hours, so 16:30 is 16.5",
}


class SheetReader:
    """The `reading.Reader` of one sheet of a workbook.

    Attributes
    ----------
    seconds : dict
        For each column of times or durations, the seconds that its number 1 stands for.
    currencies : dict
        For each column of money, what its number format puts before and after the digits.
    date_examples : dict
        For each column whose number format spells a date out, what `date_example` returns.
    """

    separator = encoding = None

    def __init__(self, file: IO[bytes], options: ReadOptions) -> None:
        try:
            sheet, uncomputed = _load(file, options.sheet)
            cells, conversions = _cells(sheet)
            part = xlsx.sheet_parts(file).get(sheet.name)
            codes = xlsx.number_formats(file, part) if part else {}
        except (
            *(CalamineError, zipfile.BadZipFile, zlib.error, ParseError),
            *(EOFError, OSError, OverflowError, RuntimeError, UnicodeError),
        ) as error:
            cause = str(error).partition("\n")[0]
            raise TableFileError(f"is damaged, or is not a workbook ({cause}).") from error
        left = sheet.start[1] if sheet.start else 0  # empty columns on the left are not loaded
        columns = cells.get_columns()
        formulas = {at - left: rows for at, rows in uncomputed.items()}
        for at, rows in formulas.items():
            if 0 <= at < len(columns):
                columns[at] = columns[at].scatter([row for row in rows if row < len(cells)], None)
        cells = pl.DataFrame(_unmerged(columns, sheet, left))

        skip = options.skip or 0
        top = enumerate(cells.slice(skip, TOP_ROWS).fill_null("").rows(), start=skip + 1)
        self.layout = find_layout([Row(line, line, list(row)) for line, row in top], options)
        names = self.layout.names
        self._cells = cells.slice(self.layout.above)
        self._cells.columns = names
        named = [(name, codes.get(at, "")) for at, name in enumerate(names, left)]
        self.currencies = {name: sign for name, code in named if any(sign := currency_in(code))}
        self.date_examples = {name: day for name, code in named if (day := date_example(code))}
        self.seconds: dict[str, int] = {}
        for unit, positions in conversions.items():
            self.seconds |= {names[at]: unit for at in positions}
            converted = listing(repr(names[at]) for at in sorted(positions))
            notify(f"{_CONVERSIONS[unit]}, in {converted}.")
        if affected := [repr(names[at]) for at in sorted(formulas) if 0 <= at < len(names)]:
            notify(
                f"Formulas in {listing(affected)} were saved without their results, so those cells "
                "are missing. Open the workbook in a spreadsheet program and save it again."
            )

    def blocks(self) -> Iterator[Block]:
        """Yield the rows below the header in one block, since a sheet cannot be read in parts."""
        yield Block(self._cells, 1.0)


def _load(file: IO[bytes], wanted: str | None) -> tuple[CalamineSheet, dict[int, list[int]]]:
    """Return the sheet asked for, or the first like a table, and its formulas with no result."""
    parts = xlsx.sheet_parts(file)
    file.seek(0)
    book = CalamineWorkbook.from_filelike(file)
    if wanted is not None and wanted not in book.sheet_names:
        raise unknown("sheet", wanted, book.sheet_names)
    visible = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    ]
    filled = []
    for name in [wanted] if wanted else visible:
        uncomputed = xlsx.scan_sheet(file, parts[name]) if name in parts else {}
        try:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        except MergedCellsNotSupported:  # OpenDocument
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.height:
            filled.append((sheet, uncomputed))
            if min(sheet.height, sheet.width) > 1:
                break
    if not filled:
        raise TableFileError("is empty.")
    sheet, uncomputed = max(filled, key=lambda pair: min(pair[0].height, pair[0].width))
    if not wanted and len(book.sheet_names) > 1:
        choice = f"Reading the sheet {sheet.name!r}. Choose another with "
        notify(Message(choice, Setting("sheet"), "."))
    return sheet, uncomputed


def _cells(sheet: CalamineSheet) -> tuple[pl.DataFrame, dict[int, set[int]]]:
    """Return the cells as text and, by unit in seconds, the columns of times or durations.

    A spreadsheet error such as ``#SPILL!`` is null, as an empty cell is.
    """
    rows, batches = sheet.iter_rows(empty_as_none=True), []
    conversions: dict[int, set[int]] = defaultdict(set)
    while batch := list(islice(rows, _BATCH_CELLS // sheet.width + 1)):
        columns = {}
        for at, values in enumerate(zip(*batch, strict=True)):
            types = set(map(type, values))
            if time in types:
                values = _times_as_hours(values)
                if float in set(map(type, values)):
                    conversions[_HOUR].add(at)
            if timedelta in types:
                conversions[_DAY].add(at)
            columns[str(at)] = _as_text(values)
        batches.append(pl.DataFrame(columns))
    return pl.concat(batches), conversions


def _times_as_hours(values: Sequence[object]) -> tuple[object, ...]:
    """Convert a column that holds times. Past 24 hours, a time is stored as a date in 1900."""
    if any(isinstance(value, date) and value.year > 1900 for value in values):
        return tuple(None if isinstance(value, time) else value for value in values)  # a date of 0

    def hours(value: object) -> object:
        if isinstance(value, time):
            value = datetime.combine(_DAY_ZERO, value)
        elif type(value) is date:
            value = datetime.combine(value, time())
        return (value - _DAY_ZERO) / timedelta(hours=1) if isinstance(value, datetime) else value

    return tuple(map(hours, values))


def _as_text(values: Sequence[object]) -> pl.Series:
    """Return a column's cells as text, with every digit of its numbers."""
    text = pl.Series([None if type(v) is float else _cell_text(v) for v in values], dtype=pl.String)
    numbers = pl.Series([v if type(v) is float else _days(v) for v in values], dtype=pl.Float64)
    digits = numbers.cast(pl.String).str.strip_suffix(".0")
    return text.zip_with(numbers.is_null(), with_clear_points(digits))


def _cell_text(value: object) -> str | None:
    if value is None or type(value) is str:
        return value
    return str(value).lower()


def _days(value: object) -> float | None:
    return value / timedelta(days=1) if type(value) is timedelta else None


def _unmerged(columns: list[pl.Series], sheet: CalamineSheet, left: int) -> list[pl.Series]:
    """Give each row of a merged range its value. Text fills only its first column."""
    try:
        ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        return columns
    height = len(columns[0])
    # For each column that changes: where each of its cells comes from, in the stacked columns.
    origins: dict[int, NDArray[np.int64]] = {}
    for (top, first), (bottom, last) in ranges:
        first, last = first - left, min(last - left, len(columns) - 1)
        if top < height and 0 <= first <= last:
            sideways = last > first and is_value(columns[first][top] or "")
            for at in range(first, (last if sideways else first) + 1):
                if at not in origins:
                    origins[at] = np.arange(height) + at * height
                origins[at][top : bottom + 1] = first * height + top
    stacked = pl.concat(columns)
    return [
        stacked.gather(origins[at]).alias(column.name) if at in origins else column
        for at, column in enumerate(columns)
    ]
