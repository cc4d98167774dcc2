"""Write a table as an Excel workbook: typed cells, number formats, a frozen header and widths.

Text goes through `Book.write_text` alone, so it never becomes a formula or a link.
"""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from datetime import date
from math import isfinite
from pathlib import Path
from typing import Any

import polars as pl
import xlsxwriter
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from nearkin.files.copying import with_exact_types

MOST_ROWS, MOST_COLUMNS, LONGEST_TEXT = 1_048_576, 16_384, 32_767
GRID_SUBJECT = "nearkin comparison grid"

_MOST_DIGITS = 15  # a spreadsheet rounds a longer number
_NARROWEST, _WIDEST = 8, 50
_MEASURED_ROWS = 1000
_FIRST_DAY = date(1900, 3, 1)  # spreadsheets count earlier days wrongly, or not at all
_INSTEAD = "Name the output .csv or .parquet instead."


class Book:
    """A workbook under construction. Write each sheet's rows from the top down.

    Parameters
    ----------
    subject : str
        Stored among the file's properties, for `is_unedited` to find.
    streamed : bool
        Whether finished rows wait on disk, not in memory. That keeps a file open for each sheet.
    """

    def __init__(self, subject: str, streamed: bool = False) -> None:
        self._buffer = io.BytesIO()
        options = {"constant_memory": streamed, "in_memory": not streamed, "use_zip64": True}
        self.workbook = xlsxwriter.Workbook(self._buffer, options)
        self.workbook.set_properties({"subject": subject})
        self._formats: dict[tuple[tuple[str, object], ...], Format] = {}

    def style(self, **properties: object) -> Format:
        """Return the format with these XlsxWriter properties."""
        key = tuple(properties.items())
        if key not in self._formats:
            self._formats[key] = self.workbook.add_format(properties)
        return self._formats[key]

    @staticmethod
    def write_text(sheet: Worksheet, row: int, column: int, text: str, style: Format) -> None:
        """Write a cell that holds exactly this text."""
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for markup
            sheet.write_rich_string(row, column, text[0], text[1], text[2:], style)
        elif text:
            sheet.write_string(row, column, text, style)
        else:
            sheet.write_blank(row, column, None, style)

    def finish(self) -> bytes:
        """Return the file's content."""
        self.workbook.close()
        return self._buffer.getvalue()


def is_unedited(path: Path, subject: str) -> bool:
    """Say whether a file is a `Book` on this subject that nobody has saved again."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("docProps/core.xml") as part:
            properties = part.read(2**16).decode(errors="replace")
    except (zipfile.BadZipFile, KeyError):
        return False
    times = re.findall(r"<dcterms:(?:created|modified)[^>]*>([^<]*)", properties)
    return f">{subject}<" in properties and len(set(times)) == 1


def table_workbook(frames: Iterator[pl.DataFrame], codes: Mapping[str, str]) -> bytes:
    """Return a workbook of blocks of rows; ``codes`` has some columns' number formats.

    A text column of plain numbers or ISO dates is stored as such.

    Raises
    ------
    ValueError
        As soon as the table is seen not to fit in a sheet.
    """
    table = _gathered(frames)
    book = Book("nearkin table", streamed=True)
    sheet = book.workbook.add_worksheet()
    heading = book.style(bold=True, bg_color="#E9EEF3", bottom=1)
    columns, styles = [], []
    for at, (written, typed) in enumerate(zip(table, with_exact_types(table, ()), strict=True)):
        typed = typed if _is_storable(typed) else written.cast(pl.String)
        code = codes.get(typed.name) if typed.dtype.is_numeric() else None
        styles.append(book.style(num_format=code or _usual_code(typed)))
        columns.append((typed, written if written.dtype == pl.String else typed))
        sheet.set_column(at, at, _width(typed, code))
        book.write_text(sheet, 0, at, typed.name, heading)
    sheet.freeze_panes(1, 0)
    if table.width:
        sheet.autofilter(0, 0, len(table), table.width - 1)
    rows = zip(*(zip(*pair, strict=True) for pair in columns), strict=True)
    for row, cells in enumerate(rows, 1):
        for at, (value, text) in enumerate(cells):
            _write_cell(sheet, row, at, text if value is None else value, styles[at])
    return book.finish()


def _gathered(frames: Iterator[pl.DataFrame]) -> pl.DataFrame:
    """Join the blocks, having checked that a sheet can hold them."""
    blocks, n_rows = [], 0
    for frame in frames:
        n_rows += len(frame)
        if n_rows >= MOST_ROWS or frame.width > MOST_COLUMNS:
            raise ValueError(
                f"The table does not fit in a sheet, which holds {MOST_ROWS - 1:,} rows under its "
                f"header and {MOST_COLUMNS:,} columns. {_INSTEAD}"
            )
        # By way of text, a float32's 0.1 does not become 0.10000000149.
        frame = frame.with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64))
        for column in frame:
            if column.dtype.is_nested():
                raise ValueError(f"A sheet cannot hold the lists in {column.name!r}. {_INSTEAD}")
            if column.dtype == pl.String and (column.str.len_chars() > LONGEST_TEXT).any():
                raise ValueError(
                    f"A cell of {column.name!r} has over {LONGEST_TEXT:,} characters, which a "
                    f"sheet cannot hold. {_INSTEAD}"
                )
        blocks.append(frame)
    return pl.concat(blocks, how="vertical_relaxed") if blocks else pl.DataFrame()


def _is_storable(column: pl.Series) -> bool:
    """Say whether a spreadsheet has a type that keeps this column's values."""
    dtype = column.dtype
    if dtype.is_integer() or dtype.is_decimal():
        return not (column.cast(pl.Float64).abs() >= 10**_MOST_DIGITS).any()
    if dtype in (pl.Date, pl.Datetime):
        return not getattr(dtype, "time_zone", None) and not (column.dt.date() < _FIRST_DAY).any()
    return dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Duration, pl.Time, pl.Null)


def _usual_code(column: pl.Series) -> str:
    if column.dtype == pl.Datetime and (column.dt.date().cast(column.dtype) != column).any():
        return "yyyy-mm-dd hh:mm:ss"
    if column.dtype.is_temporal():
        return "yyyy-mm-dd" if column.dtype in (pl.Date, pl.Datetime) else "[h]:mm:ss"
    return "0" if column.dtype.is_integer() else "General"


def _width(column: pl.Series, code: str | None) -> int:
    """Return a width, in characters, that shows the heading and the usual values."""
    if column.dtype.is_numeric():
        sizes = column.cast(pl.Float64).abs()
        digits = len(f"{max([0.0, *sizes.filter(sizes.is_finite()).top_k(1)]):,.0f}")
        longest = digits + (len(code) if code else 8 * column.dtype.is_float())
    else:
        longest = max((len(str(cell)) for cell in column.head(_MEASURED_ROWS)), default=0)
    return min(max(_NARROWEST, len(column.name) + 2, longest) + 2, _WIDEST)


def _write_cell(sheet: Worksheet, row: int, column: int, value: Any, style: Format) -> None:
    if isinstance(value, str):
        Book.write_text(sheet, row, column, value, style)
    elif isinstance(value, float) and not isfinite(value):
        Book.write_text(sheet, row, column, "" if value != value else str(value), style)
    elif value is not None:
        sheet.write(row, column, value, style)
