"""Read a table as people save it, whole or in blocks. The format is told from the content."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Protocol

import polars as pl

from nearkin._utils.errors import Message, Setting
from nearkin.files import parquet, sources
from nearkin.files.copying import as_clock, as_shown_in_sheet
from nearkin.files.delimited import DelimitedReader
from nearkin.files.header_detection import Block, FileLayout, unnamed, without_comments
from nearkin.files.options import ReadOptions, TableFileError, check_width
from nearkin.files.remembering import TrainingFile
from nearkin.files.totals import without_totals
from nearkin.files.values import Form, ValueReader, clean
from nearkin.table.parsing import comparison_key
from nearkin.table.parsing.times import DAY_SECONDS

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SERIAL_ZERO = -25_568 * DAY_SECONDS  # 31 December 1899, in seconds since 1970


class Reader(Protocol):
    """Cuts a file of one format into blocks of cells."""

    layout: FileLayout

    @property
    def separator(self) -> str | None:
        """The character between cells, which hints at the decimal mark."""

    @property
    def encoding(self) -> str | None:
        """The encoding of a text file."""

    def blocks(self) -> Iterator[Block]:
        """Yield the rows below the header."""


class TableFile:
    """An open table. Get one from :func:`open_table`.

    Attributes
    ----------
    names : list of str
        The columns.
    named : bool
        False if the file has no header, and the names are made up.
    values : ValueReader
        Types the blocks that `cells` yields.
    progress : float
        The share of the file that has been read.
    has_types : bool
        Whether the file says what type each column has, as Parquet does.
    is_workbook : bool
        Whether the table is a sheet of a workbook.
    currencies, date_examples : dict
        What a workbook's number formats say of its columns; see `SheetReader`.
    is_unicode : bool
        Whether the file's text is in a form of Unicode, so that it needs no ``encoding``.
    options : ReadOptions
    levels : mapping
        By column, the words for a missing value that are values there. Set it before reading.
    times_as_dates : collection of str
        The columns in which a workbook's times and durations are cleaned to dates, not numbers.
    """

    def __init__(
        self, source: IO[bytes] | parquet.Dataset, options: ReadOptions, usual: Mapping[str, str]
    ) -> None:
        self.options, self.progress = options, 0.0
        self.levels: Mapping[str, Collection[str]] = {}
        self.times_as_dates: Collection[str] = ()
        self._seconds: dict[str, int] = {}
        self.currencies: dict[str, tuple[str, str]] = {}
        self.date_examples: dict[str, tuple[str, str]] = {}
        self._reader: Reader
        magic = (
            parquet.MAGIC if isinstance(source, parquet.Dataset) else sources.magic_bytes(source)
        )
        self.has_types = magic.startswith(parquet.MAGIC)
        self.is_workbook = magic.startswith(_WORKBOOKS)
        if self.has_types or isinstance(source, parquet.Dataset):
            self._reader = parquet.ParquetReader(source)
        elif self.is_workbook:
            from nearkin.files.excel import SheetReader  # which loads calamine

            self._reader = sheet = SheetReader(source, options)
            self.currencies, self.date_examples = sheet.currencies, sheet.date_examples
            self._seconds = {comparison_key(name): unit for name, unit in sheet.seconds.items()}
        else:
            self._reader = DelimitedReader(source, options)
        self.names, self.named = self._reader.layout.names, self._reader.layout.named
        self.is_unicode = (self._reader.encoding or "utf").lower().startswith("utf")
        check_width(len(self.names))
        for name in self.names:
            if name.startswith("^") and name.endswith("$"):  # Polars cannot hold such a name
                raise TableFileError(
                    f"has a column named {name!r}. A name cannot both start with ^ and end with $, "
                    "as it would be taken for a pattern. Rename the column."
                )
        self.values = ValueReader(options, self._reader.separator, usual)

    @property
    def header(self) -> dict[str, str]:
        """Each column's header cell as written, where that tells the columns apart."""
        cells = self._reader.layout.header
        counts = Counter(cells)
        written = {
            name: cell for name, cell in zip(self.names, cells, strict=False) if counts[cell] == 1
        }
        return {name: written.get(name, name) for name in self.names}

    def written(self) -> Iterator[pl.DataFrame]:
        """Yield blocks of rows as the file has them: text, but for Parquet's own types."""
        blocks, layout, decimal = self._reader.blocks(), self._reader.layout, self.options.decimal
        if not self.has_types:
            decimal_comma = decimal == "," if decimal else self._reader.separator == ";"
            blocks = without_totals(without_comments(blocks, layout), layout, decimal_comma)
        empty = True
        for cells, progress in blocks:
            empty, self.progress = False, progress
            yield cells
        if empty:
            raise TableFileError("has a header but no rows.")

    def clean(self, written: pl.DataFrame) -> pl.DataFrame:
        """Return some rows with their text stripped, and null for each missing value."""
        cells = clean(written, self.options.gaps, self.levels)
        if not (self._seconds and self.times_as_dates):
            return cells
        dated = set(map(comparison_key, self.times_as_dates)) & set(self._seconds)
        return cells.with_columns(
            _as_spreadsheet_dates(column, self._seconds[comparison_key(column.name)])
            for column in cells
            if comparison_key(column.name) in dated
        )

    def cells(self) -> Iterator[pl.DataFrame]:
        """Yield the blocks of `written`, cleaned."""
        return map(self.clean, self.written())

    def to_copy(self, written: pl.DataFrame) -> pl.DataFrame:
        """Return some rows as an output is to show them. An empty cell of a text file is null."""
        if self.has_types:
            return written
        written = written.with_columns(pl.all().replace("", None))
        if not self.is_workbook:
            return written
        clocks = [as_clock(one, unit) for one in written if (unit := self.seconds(one.name))]
        return pl.DataFrame(map(as_shown_in_sheet, written)).with_columns(clocks)

    def seconds(self, name: str) -> int | None:
        """Return the seconds in the unit of a workbook's column of times or durations."""
        return self._seconds.get(comparison_key(name))

    @cached_property
    def all_written(self) -> pl.DataFrame:
        """The blocks of `written` as one frame."""
        return pl.concat(self.written(), rechunk=True)

    @cached_property
    def all_cells(self) -> pl.DataFrame:
        """The whole table, cleaned."""
        return self.clean(self.all_written)

    def read(self, forms: Mapping[str, Form] | None = None) -> pl.DataFrame:
        """Return the whole table, typed, without the unnamed columns that hold nothing."""
        cells = self.all_cells
        nameless = [name for at, name in enumerate(self.names) if name == unnamed(at)]
        empty = [name for name in nameless if cells[name].null_count() == len(cells)]
        return self.values.read(cells.drop(empty), forms or {})


def _as_spreadsheet_dates(cells: pl.Series, unit_seconds: int) -> pl.Series:
    """Write times or durations as the dates that a spreadsheet gives the same serial numbers."""
    seconds = (cells.cast(pl.Float64, strict=False) * unit_seconds).round().cast(pl.Int64)
    # Spreadsheets count a 29 February 1900.
    seconds -= (seconds >= 60 * DAY_SECONDS).cast(pl.Int64) * DAY_SECONDS
    dates = ((seconds + _SERIAL_ZERO) * 1000).cast(pl.Datetime("ms"))
    return dates.dt.to_string("%Y-%m-%d %H:%M:%S").fill_null(cells)


@contextmanager
def open_table(
    path: str | os.PathLike[str],
    options: ReadOptions | None = None,
    usual: Mapping[str, str] | None = None,
    training: TrainingFile | None = None,
) -> Iterator[TableFile]:
    """Open CSV, TSV, a workbook or Parquet, any of them gzipped, or a folder of Parquet files.

    Parameters
    ----------
    path : path, or "-" for standard input
    options : ReadOptions, optional
    usual : mapping, optional
        The ``values.styles`` of the training file, for values that are ambiguous in this one.
    training : TrainingFile, optional
        How the training file was read, for the options that this file needs too.
    """
    name = "Standard input" if os.fspath(path) == "-" else f"The file {os.fspath(path)!r}"
    options, usual = options or ReadOptions(), usual or {}

    def opened(source: IO[bytes] | parquet.Dataset) -> TableFile:
        def open_with(options: ReadOptions) -> TableFile:
            if isinstance(source, parquet.Dataset):
                return TableFile(source, options, usual)
            # Each attempt has its own reader, since a text reader closes the one that it is given.
            return TableFile(open(source.fileno(), "rb", closefd=False), options, usual)

        if training is None:
            return TableFile(source, options, usual)
        if not isinstance(source, parquet.Dataset):
            source.flush()
        table = open_with(training.choose(options, open_with))
        table.levels, table.times_as_dates = training.levels, training.times_as_dates
        return table

    try:
        if os.fspath(path) != "-" and Path(path).is_dir():
            yield opened(parquet.Dataset.at(Path(path)))
        else:
            with sources.open_bytes(path) as file:
                yield opened(file)
    except TableFileError as error:
        raise ValueError(Message(f"{name} ", Message.of(error))) from error
    except UnicodeDecodeError as error:
        problem = f"{name} is not all {error.encoding} text. Name its encoding with "
        raise ValueError(Message(problem, Setting("encoding"), ".")) from error
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(f"{name} cannot be read: {str(error).splitlines()[0]}") from error


def read_table(path: str | os.PathLike[str], options: ReadOptions | None = None) -> pl.DataFrame:
    """Read a whole table as the commands do, with its numbers and dates typed.

    Titles above the header, comments and rows of totals are left out. A `NearkinWarning` reports
    whatever was left out that could have been data.

    Parameters
    ----------
    path : str or path-like
        A CSV or TSV file, a workbook or a Parquet file, any of them gzipped; a folder of Parquet
        files; or ``"-"`` for standard input. The format is detected from the content.
    options : ReadOptions, optional
        Whatever cannot be worked out from the file, or should not be.

    Returns
    -------
    polars.DataFrame
        Missing values are null. Codes with a leading zero, such as ``02134``, stay text.

    Raises
    ------
    ValueError
        If the file is not a table, or if a column such as ``03/04/2025`` can be read in two ways.
        The message names the field of `ReadOptions` that settles it.

    See Also
    --------
    nearkin.files.options.ReadOptions : The options.
    open_table : Read a large file block by block.

    Examples
    --------
    >>> from nearkin import sample_path
    >>> read_table(sample_path("penguins")).row(3)
    ('Adelie', 'Torgersen', None, None, None, None, None, 2007)
    """
    with open_table(path, options) as table:
        return table.read()
