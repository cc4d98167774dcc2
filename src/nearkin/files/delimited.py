"""Cut CSV and its kin into blocks of text cells.

The standard library's reader decides what a file means. A block in which every line is a plain,
full record means the same to Polars, which reads it many times faster.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import IO

import polars as pl

from nearkin.files import sources
from nearkin.files.header_detection import (
    TOP_ROWS,
    Layout,
    Row,
    find_layout,
    is_blank,
    is_comment,
    is_note,
    usual_width,
    without_comments,
)
from nearkin.files.options import (
    MOST_CELL_CHARACTERS,
    MOST_LINE_CHARACTERS,
    ReadOptions,
    TableFileError,
)
from nearkin.files.totals import without_totals

BLOCK_CHARACTERS = 2**22
_SEPARATORS = "\t;|,"  # rarest in ordinary text first, which settles a tie
_MOST_CHECKED_COLUMNS = 1000


class Delimited:
    """A text table: its ``encoding``, ``separator``, ``layout`` and ``blocks`` of cells."""

    layout: Layout

    def __init__(self, file: IO[bytes], options: ReadOptions) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MOST_CELL_CHARACTERS))
        self._file = file
        self.encoding = options.encoding or sources.encoding(file)
        self._text = io.TextIOWrapper(file, self.encoding)
        skip = options.skip or 0
        top = _top(islice(self._rewind(), skip, None))
        if declared := top and re.fullmatch(r'"?sep=([!#-~\t])\W*', top[0]):  # Excel's hint
            top, skip = top[1:], skip + 1
        self.separator = options.separator or (declared[1] if declared else _separator(top))
        rows = _rows(islice(self._rewind(), skip, None), self.separator, skip)
        self.layout = find_layout(list(_until(rows, skip + len(top))), options)
        self._commas = options.decimal == "," if options.decimal else self.separator == ";"

    def blocks(self) -> Iterator[tuple[pl.DataFrame, float]]:
        """Yield the rows of data as frames of text, each with the share of the file read."""
        blocks = without_comments(self._records(), self.layout)
        return without_totals(blocks, self.layout, self._commas)

    def _records(self) -> Iterator[tuple[pl.DataFrame, float]]:
        lines, done = self._rewind(), self.layout.above
        for _ in islice(lines, done):
            pass
        schema = dict.fromkeys(self.layout.names, pl.String)
        while text := self._text.read(BLOCK_CHARACTERS) + next(lines, ""):
            text += "" if text.endswith("\n") else "\n"
            if self._is_regular(text):
                cells = pl.read_csv(
                    text.encode(), has_header=False, separator=self.separator, schema=schema
                )
                done += len(cells)
            else:  # the last record may run on past the block
                rows = _rows(chain(io.StringIO(text), lines), self.separator, done)
                records = list(_until(rows, done + text.count("\n")))
                cells = pl.DataFrame(self._full(records), schema, orient="row")
                done = records[-1].end
            yield cells, self._file.tell() / sources.size(self._file)

    def _rewind(self) -> Iterator[str]:
        self._text.seek(0)
        if self._text.read(1) != "\ufeff":
            self._text.seek(0)
        return map(_checked, iter(partial(self._text.readline, MOST_LINE_CHARACTERS + 1), ""))

    def _is_regular(self, text: str) -> bool:
        width = len(self.layout.names)
        if not 1 < width <= _MOST_CHECKED_COLUMNS or len(text) > 2 * BLOCK_CHARACTERS:
            return False
        mark = rf"\x{ord(self.separator):02x}"
        cell = rf'(?:[^"\n{mark}]*|"(?:[^"\n]|"")*")'
        record = rf"{cell}(?:{mark}{cell}){{{width - 1}}}\n"
        return bool(pl.Series([text]).str.contains(rf"\A(?:{record})*\z").item())

    def _full(self, rows: Iterable[Row]) -> list[list[str]]:
        """Return the cells of the rows that hold data, having checked that none is ragged."""
        width, kept = len(self.layout.names), []
        for row in rows:
            if len(row.cells) >= width and is_blank(row.cells[width:]):
                kept.append(row.cells[:width])
            elif len(row.cells) == 1 and is_note(row.cells[0]):
                kept.append(row.cells + [""] * (width - 1))
            elif not (is_blank(row.cells) or is_comment(row.cells, width, ())):
                raise TableFileError(
                    f"has {width} columns, but line {row.line} has {len(row.cells)}: "
                    f"{self.separator.join(row.cells)[:60]!r}. Mend the line (a cell that holds "
                    f"{self.separator!r} needs quotes), or pass --separator or --skip."
                )
        return kept


def _checked(line: str) -> str:
    if len(line) > MOST_LINE_CHARACTERS:
        raise TableFileError(f"has a line past the limit of {MOST_LINE_CHARACTERS:,} characters.")
    return line


def _top(lines: Iterable[str]) -> list[str]:
    """Return the lines that show the layout, however many comments come first."""
    top: list[str] = []
    characters = records = 0
    for line in lines:
        top.append(line)
        characters += len(line)
        records += bool(line.strip()) and not line.startswith("#")
        if records >= TOP_ROWS or characters > MOST_LINE_CHARACTERS:
            break
    return top


def _separator(lines: list[str]) -> str:
    """Return the mark that cuts the most lines into the same number of cells."""
    lines = [line for line in lines if not line.startswith("#")] or lines

    def evenness(mark: str) -> tuple[float, bool]:
        try:
            records = list(csv.reader(lines, delimiter=mark, skipinitialspace=True))
        except csv.Error:
            return 0, False
        width, share = usual_width([Row(0, 0, cells) for cells in records])
        return share if width > 1 else 0, width > 1 or mark == ","

    return max(_SEPARATORS, key=evenness)


def _rows(lines: Iterable[str], separator: str, done: int = 0) -> Iterator[Row]:
    """Yield the records of the lines that follow line number ``done``."""
    record: list[str] = []

    def noted() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    try:
        for cells in read(noted()):
            if len(record) > 1 or (cells and cells[-1].endswith("\n")):
                next(read(record, strict=True))  # a quote left open would swallow rows
            yield Row(done + 1, done + len(record), cells)
            done += len(record)
            record.clear()
    except csv.Error as error:
        raise TableFileError(
            f"has a quote that is never closed, or a cell past the limit of "
            f"{MOST_CELL_CHARACTERS:,} characters, on line {done + 1}."
        ) from error


def _until(rows: Iterable[Row], line: int) -> Iterator[Row]:
    for row in rows:
        yield row
        if row.end >= line:
            return
