"""Read one sheet of a workbook as cells of text, so that it is typed as a CSV file would be."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import fastexcel
import polars as pl

from nearkin.errors import unknown
from nearkin.files import sources
from nearkin.files.layout import COMMENTS_LEFT_OUT, TOP_ROWS, Row, find_layout, is_comment, notice
from nearkin.files.options import MOST_SHEET_CELLS, ReadOptions, TableFileError, check_unpacked
from nearkin.files.values import POINT_OR_THOUSANDS

_CHUNK = 2**22
_FILLED_CELL = r'<c r="[A-Z]{1,3}\d{1,9}"[^>/]*>'


class Workbook:
    """A sheet: its ``layout`` and its one block of cells."""

    separator = None

    def __init__(self, file: IO[bytes], options: ReadOptions) -> None:
        try:
            if zipfile.is_zipfile(file):
                _check_size(file)
            file.seek(0)
            book = fastexcel.read_excel(file.read())
            name, cells = _cells(book, options.sheet)
        except (
            *(fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error),
            *(EOFError, OSError, RuntimeError, UnicodeError),
        ) as error:
            cause = str(error).partition("\n")[0]
            raise TableFileError(f"is damaged, or is not a workbook ({cause}).") from error
        skip = options.skip or 0
        top = enumerate(cells.slice(skip, TOP_ROWS).fill_null("").rows(), start=skip + 1)
        self.layout = find_layout([Row(line, line, list(row)) for line, row in top], options)
        cells = _with_plain_points(cells.slice(self.layout.above), book, name, self.layout.above)
        cells.columns = self.layout.names
        marked = cells.to_series().str.starts_with("#").arg_true()
        rows = zip(marked, cells[marked].fill_null("").rows(), strict=True)
        comments = [place for place, row in rows if is_comment(row, len(row))]
        if comments:
            notice(COMMENTS_LEFT_OUT)
        self._cells = cells.filter(~pl.int_range(pl.len()).is_in(comments))

    def blocks(self) -> Iterator[tuple[pl.DataFrame, float]]:
        """Yield the whole sheet, which cannot be read in parts."""
        yield self._cells, 1.0


def _cells(book: fastexcel.ExcelReader, wanted: str | None) -> tuple[str, pl.DataFrame]:
    """Return the name and cells of the sheet asked for, or of the first that looks like a table."""
    if wanted is not None and wanted not in book.sheet_names:
        raise unknown("sheet", wanted, book.sheet_names)
    sheets = []
    for name in [wanted] if wanted else book.sheet_names:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if sheet.height and (wanted or sheet.visible == "visible"):
            sheets.append(sheet)
            if min(sheet.height, sheet.width) > 1:
                break
    if not sheets:
        raise TableFileError("is empty.")
    sheet = max(sheets, key=lambda sheet: min(sheet.height, sheet.width))
    name = sheet.name
    if not wanted and len(book.sheet_names) > 1:
        notice(f"Reading the sheet {name!r}. Choose another with --sheet.")
    # As text, fastexcel rounds a number to nine decimals. Put the lost digits back.
    numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    return name, pl.DataFrame(
        number.cast(pl.String).zip_with(
            text.cast(pl.Float64, strict=False).ne(number).fill_null(False), text
        )
        for text, number in zip(sheet.to_polars(), numbers, strict=True)
    )


def _with_plain_points(
    cells: pl.DataFrame, book: fastexcel.ExcelReader, sheet: str, above: int
) -> pl.DataFrame:
    """Spell a numeric cell's 1.234 as 1.2340, since typed as text it could be over a thousand."""
    if not any(cells.select(pl.all().str.contains(POINT_OR_THOUSANDS).any()).row(0)):
        return cells
    typed = book.load_sheet(sheet, header_row=None, skip_rows=above).to_polars()
    numeric = [name for name, dtype in typed.schema.items() if dtype == pl.Float64]
    return cells.with_columns(pl.col(numeric).str.replace(POINT_OR_THOUSANDS, "${0}0"))


def _check_size(file: IO[bytes]) -> None:
    """Refuse a sheet that would not fit in memory, where it is one block up to its last cell."""
    with zipfile.ZipFile(file) as archive:
        check_unpacked(sum(info.file_size for info in archive.infolist()), sources.size(file))
        for name in filter(re.compile(r"xl/worksheets/[^/]*\.xml").fullmatch, archive.namelist()):
            rows = columns = 0
            with archive.open(name) as sheet:
                while chunk := sheet.read(_CHUNK) + sheet.readline(200):
                    cells = pl.Series([chunk.decode("latin_1")]).str.extract_all(_FILLED_CELL)[0]
                    rows = max([rows, *cells.str.extract(r"(\d+)").cast(pl.Int64).top_k(1)])
                    letters = cells.str.extract(r'"([A-Z]+)').unique()
                    columns = max([columns, *map(_column_number, letters)])
            if rows * columns > MOST_SHEET_CELLS:
                raise TableFileError(
                    f"has a sheet that spans {rows:,} rows and {columns:,} columns, and the limit "
                    f"is {MOST_SHEET_CELLS:,} cells. Delete any stray cell far from the table."
                )


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters)))
