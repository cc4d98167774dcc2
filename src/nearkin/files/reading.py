"""Read a table as people save it, whole or in blocks. The format is told from the content."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING

import polars as pl

from nearkin.files import sources
from nearkin.files.delimited import Delimited
from nearkin.files.layout import unnamed, without_totals
from nearkin.files.options import ReadOptions, TableFileError, check_width
from nearkin.files.values import Form, ValueReader, clean

if TYPE_CHECKING:
    from nearkin.files.workbook import Workbook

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
    """

    def __init__(
        self, source: IO[bytes] | list[Path], options: ReadOptions, usual: Mapping[str, str]
    ) -> None:
        self._options, self.progress = options, 0.0
        separator: str | None
        self._source: pl.LazyFrame | Delimited | Workbook
        if isinstance(source, list) or sources.opening(source).startswith(b"PAR1"):
            self._source = pl.scan_parquet(source, glob=False)
            self.names, self.named, separator = self._source.collect_schema().names(), True, ","
        else:
            if sources.opening(source).startswith(_WORKBOOKS):
                from nearkin.files import workbook

                self._source = workbook.Workbook(source, options)
            else:
                self._source = Delimited(source, options)
            self.names, _, self.named = self._source.layout
            separator = self._source.separator
        check_width(len(self.names))
        self.values = ValueReader(options, separator, usual)

    def cells(self) -> Iterator[pl.DataFrame]:
        """Yield blocks of rows, as clean text but for Parquet's own types. Gaps are null."""
        if isinstance(self._source, pl.LazyFrame):
            yield from self._typed_blocks(self._source)
            return
        held = None  # the last row may be totals, so the last block has to be known as such
        for cells, progress in self._source.blocks():
            cells = clean(cells, self._options.gaps, drop_blank=True)
            if held is not None and len(cells) > 1:
                yield held
                held = None
            held = cells if held is None else pl.concat([held, cells])
            self.progress = progress
        if held is None or not len(held):
            raise TableFileError("has a header but no rows.")
        yield without_totals(held)

    @cached_property
    def all_cells(self) -> pl.DataFrame:
        """The blocks of `cells` as one frame."""
        return pl.concat(self.cells(), rechunk=True)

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
            yield clean(table.slice(start, size).collect(), self._options.gaps)


@contextmanager
def open_table(
    path: str | os.PathLike[str],
    options: ReadOptions | None = None,
    usual: Mapping[str, str] | None = None,
) -> Iterator[TableFile]:
    """Open CSV, TSV, a workbook or Parquet, any of them gzipped, or a folder of Parquet files.

    Parameters
    ----------
    path : path, or "-" for standard input
    options : ReadOptions, optional
    usual : mapping, optional
        The ``values.styles`` of the training file, for spellings that this file leaves open.
    """
    name = "Standard input" if os.fspath(path) == "-" else f"The file {os.fspath(path)!r}"
    options, usual = options or ReadOptions(), usual or {}
    try:
        if os.fspath(path) != "-" and Path(path).is_dir():
            if not (parts := sorted(Path(path).rglob("*.parquet"))):
                raise TableFileError("is a folder with no Parquet files in it.")
            yield TableFile(parts, options, usual)
        else:
            with sources.open_bytes(path) as file:
                yield TableFile(file, options, usual)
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
