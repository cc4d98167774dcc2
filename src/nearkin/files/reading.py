"""Read a table as people save it, whole or in blocks. The format is told from the content."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING

import polars as pl

from nearkin.files import parquet, sources
from nearkin.files.copying import as_clock, as_shown_in_sheet
from nearkin.files.delimited import Delimited
from nearkin.files.header_detection import unnamed
from nearkin.files.options import ReadOptions, TableFileError, check_width
from nearkin.files.remembering import TrainingFile
from nearkin.files.values import Form, ValueReader, clean
from nearkin.table.parsing import fold

if TYPE_CHECKING:
    from nearkin.files.excel import Workbook

BLOCK_CELLS = 2**20
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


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
    options : ReadOptions
    levels : mapping
        By column, the words for a missing value that are values there. Set it before reading.
    """

    def __init__(
        self, source: IO[bytes] | parquet.Dataset, options: ReadOptions, usual: Mapping[str, str]
    ) -> None:
        self.options, self.progress = options, 0.0
        self.levels: Mapping[str, Collection[str]] = {}
        separator: str | None
        self._source: pl.LazyFrame | Delimited | Workbook
        if isinstance(source, parquet.Dataset) or sources.opening(source).startswith(parquet.MAGIC):
            self._source = parquet.scan(source)
            self.names, self.named, separator = self._source.collect_schema().names(), True, ","
        else:
            if sources.opening(source).startswith(_WORKBOOKS):
                from nearkin.files import excel as workbook

                self._source = workbook.Workbook(source, options)
            else:
                self._source = Delimited(source, options)
            self.names, self.named = self._source.layout.names, self._source.layout.named
            separator = self._source.separator
        check_width(len(self.names))
        self.values = ValueReader(options, separator, usual)

    @property
    def has_types(self) -> bool:
        """Whether the file says what type each column has, as Parquet does."""
        return isinstance(self._source, pl.LazyFrame)

    @property
    def is_workbook(self) -> bool:
        """Whether the table is a sheet of a workbook."""
        return not isinstance(self._source, pl.LazyFrame | Delimited)

    @property
    def is_unicode(self) -> bool:
        """Whether the file's text is in a form of Unicode, so that it needs no ``encoding``."""
        source = self._source
        return not isinstance(source, Delimited) or source.encoding.lower().startswith("utf")

    @property
    def header(self) -> dict[str, str]:
        """Each column's header cell as written, where that tells the columns apart."""
        cells = () if isinstance(self._source, pl.LazyFrame) else self._source.layout.header
        counts = Counter(cells)
        written = {
            name: cell for name, cell in zip(self.names, cells, strict=False) if counts[cell] == 1
        }
        return {name: written.get(name, name) for name in self.names}

    def written(self) -> Iterator[pl.DataFrame]:
        """Yield blocks of rows as the file has them: text, but for Parquet's own types."""
        if isinstance(self._source, pl.LazyFrame):
            yield from self._typed_blocks(self._source)
            return
        empty = True
        for cells, progress in self._source.blocks():
            empty, self.progress = False, progress
            yield cells
        if empty:
            raise TableFileError("has a header but no rows.")

    def clean(self, written: pl.DataFrame) -> pl.DataFrame:
        """Return some rows with their text stripped, and null for each missing value."""
        return clean(written, self.options.gaps, self.levels)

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
        return as_shown_in_sheet(written).with_columns(clocks)

    def seconds(self, name: str) -> int | None:
        """Return the seconds in the unit of a workbook's column of times or durations."""
        if isinstance(self._source, pl.LazyFrame | Delimited):
            return None
        return {fold(own): unit for own, unit in self._source.seconds.items()}.get(fold(name))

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
        nameless = [name for place, name in enumerate(self.names) if name == unnamed(place)]
        empty = [name for name in nameless if cells[name].null_count() == len(cells)]
        return self.values.read(cells.drop(empty), forms or {})

    def _typed_blocks(self, table: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        total, size = table.select(pl.len()).collect().item(), BLOCK_CELLS // len(self.names)
        if not total:
            raise TableFileError("has no rows.")
        for start in range(0, total, size):
            self.progress = min(1.0, (start + size) / total)
            yield table.slice(start, size).collect()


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
        The ``values.styles`` of the training file, for spellings that this file leaves open.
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
        table.levels = training.levels
        return table

    try:
        if os.fspath(path) != "-" and Path(path).is_dir():
            yield opened(parquet.Dataset.at(Path(path)))
        else:
            with sources.open_bytes(path) as file:
                yield opened(file)
    except TableFileError as error:
        raise ValueError(f"{name} {error}") from error
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{name} is not all {error.encoding} text. Name its encoding with --encoding."
        ) from error
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(f"{name} cannot be read: {str(error).splitlines()[0]}") from error


def read_table(path: str | os.PathLike[str], options: ReadOptions | None = None) -> pl.DataFrame:
    """Read a whole table, as the commands do, with its numbers and dates typed.

    Examples
    --------
    >>> from nearkin import sample_path
    >>> read_table(sample_path("penguins")).row(3)
    ('Adelie', 'Torgersen', None, None, None, None, None, 2007)
    """
    with open_table(path, options) as table:
        return table.read()
