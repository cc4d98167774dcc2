"""Scan an xlsx sheet's XML for what the loader does not report.

That is the sheet's extent, which must be checked first because the loader allocates every cell up
to the last; which formulas were saved without a result; and the columns' number formats.
"""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from typing import IO, NamedTuple
from xml.etree import ElementTree

import polars as pl

from nearkin.files import sources
from nearkin.files.options import MOST_SHEET_CELLS, TableFileError, check_unpacked

_CHUNK = 2**22
_FILLED_CELL = r'<(?:\w+:)?c r="[A-Z]{1,3}\d{1,9}"[^>/]*>'
_FORMULA_CELL = _FILLED_CELL + r"\s*<f(?:[^>]*/>|[^>]*>[^<]*</f>)\s*(?:<v>[^<]*)?"

_STYLED_NUMBER = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})\d+" s="(\d+)"(?: t="n")?>')
_SAMPLED_BYTES = 2**17
# Formats that a workbook need not spell out. They show the reader's own currency; this is the
# sign that the standard prints.
_BUILTIN_FORMATS = dict.fromkeys(["5", "6", "7", "8", "42", "44"], "$0") | {"15": "d-mmm-yy"}


class SheetPart(NamedTuple):
    """Where a sheet's XML is in the archive, and whether its formulas' results are distrusted.

    A program that writes formulas but cannot compute them asks for them to be ``recalculated``.
    """

    path: str
    recalculated: bool


def sheet_parts(file: IO[bytes]) -> dict[str, SheetPart]:
    """Return an xlsx file's sheets by name, having checked its size. Other formats have none."""
    if not zipfile.is_zipfile(file):
        return {}
    with zipfile.ZipFile(file) as archive:
        check_unpacked(sum(info.file_size for info in archive.infolist()), sources.size(file))
        paths = {name.lower(): name for name in archive.namelist()}
        index = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
        if not all(name in paths for name in index):
            return {}
        book, links = (ElementTree.fromstring(archive.read(paths[name])) for name in index)
    recalculated = any(node.get("fullCalcOnLoad") in ("1", "true") for node in book)
    targets = {link.get("Id"): link.get("Target", "").lower() for link in links}
    parts = {}
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        path = "xl/" + targets.get(link, "").removeprefix("/").removeprefix("xl/")
        if path in paths:
            parts[sheet.get("name", "")] = SheetPart(paths[path], recalculated)
    return parts


def scan_sheet(file: IO[bytes], part: SheetPart) -> dict[int, list[int]]:
    """Refuse a sheet that is too large, and return the rows of its formulas that have no result.

    The result is keyed by column. Rows and columns count from 0.
    """
    rows = columns = 0
    formula_cells = []
    for text in _chunks(file, part.path):
        cells = _addresses(text.str.extract_all(_FILLED_CELL)[0])
        rows = max([rows, *(cells["row"].top_k(1) + 1)])
        columns = max([columns, *(cells["column"].top_k(1) + 1)])
        formulas = text.str.extract_all(_FORMULA_CELL)[0]
        # A formula that gave empty text is marked as text, and has its result.
        empty = ~formulas.str.contains(r'<v>[^<]+$|^[^>]*t="str"')
        formula_cells.append(
            _addresses(formulas).with_columns(empty=empty, zero=formulas.str.ends_with("<v>0"))
        )
    if rows * columns > MOST_SHEET_CELLS:
        raise TableFileError(
            f"has a sheet that spans {rows:,} rows and {columns:,} columns, and the limit "
            f"is {MOST_SHEET_CELLS:,} cells. Delete any stray cell far from the table."
        )
    if not formula_cells:
        return {}
    every = pl.concat(formula_cells)
    # XlsxWriter, and so pandas, stores 0 as the result of every formula.
    placeholders = part.recalculated and (every["zero"] | every["empty"]).all()
    uncomputed = every if placeholders else every.filter("empty")
    return dict(uncomputed.group_by("column").agg("row").rows())


def number_formats(file: IO[bytes], part: SheetPart) -> dict[int, str]:
    """Return, by column, the commonest format code of its first numbers."""
    with zipfile.ZipFile(file) as archive, archive.open(part.path) as sheet:
        if "xl/styles.xml" not in archive.namelist():
            return {}
        styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
        counts = Counter(_STYLED_NUMBER.findall(sheet.read(_SAMPLED_BYTES)))
    codes = _BUILTIN_FORMATS | {
        node.get("numFmtId", ""): node.get("formatCode", "")
        for node in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    by_style = dict(enumerate(node.get("numFmtId", "") for node in styles.iterfind("{*}cellXfs/*")))
    commonest = {column: int(style) for (column, style), _ in reversed(counts.most_common())}
    return {
        _column_number(column.decode()) - 1: codes.get(by_style.get(style, ""), "")
        for column, style in commonest.items()
    }


def _chunks(file: IO[bytes], path: str) -> Iterator[pl.Series]:
    """Yield the XML in pieces that end with a row, each as a series of one string."""
    with zipfile.ZipFile(file) as archive, archive.open(path) as sheet:
        rest = b""
        while chunk := sheet.read(_CHUNK):
            whole, mark, rest = (rest + chunk).rpartition(b"row>")
            if not mark:
                whole, rest = rest, b""
            yield pl.Series([whole.decode("latin_1")])


def _addresses(cells: pl.Series) -> pl.DataFrame:
    """Return the row and column of each cell, from its opening tag."""
    letters = cells.str.extract(r'"([A-Z]+)')
    numbers = {name: _column_number(name) for name in letters.unique()}
    return pl.DataFrame(
        {
            "row": cells.str.extract(r'"[A-Z]+(\d+)').cast(pl.Int64) - 1,
            "column": letters.replace_strict(numbers, return_dtype=pl.Int64).cast(pl.Int64) - 1,
        }
    )


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters)))
