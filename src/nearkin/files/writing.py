"""Write blocks of rows as one table, in the format that the file's name asks for.

A spreadsheet runs a CSV cell that begins with ``=``, ``+``, ``-`` or ``@`` as a formula. Text
that could calculate, call or refer to something is written after an apostrophe, which ``reading``
takes off again. Plain words, signed amounts and telephone numbers can do none of that, and are
written as they are.
"""

import gzip
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from json import dumps
from pathlib import Path
from typing import IO, cast

import polars as pl

from nearkin.files.atomic import atomic_write

_FORMATS = {
    ".tsv": "tsv",
    ".tab": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".json": "json",
    ".xlsx": "xlsx",
}
_SIGNIFICANT_DIGITS = 8
_MOMENT = "%Y-%m-%d %H:%M:%S%.f"
_WORKBOOKS = (".xls", ".xlsm", ".ods")
_FORMULA = (
    r"(?s)^\s*(?:=\s*\S|[+@-].*[(\[{|!+*/^&=<>]"  # an operator, a call or a link
    r"|[+@-](?:.*[-:])?\s*\$?[A-Za-z]{1,3}\$?\d)"  # a cell's address
)
_AMOUNT = r"^\s*[+-][0-9.,]+(?:[eE][+-]?[0-9]+)?(?: ?[\p{L}°]+/\p{L}+)?\s*$"
_TELEPHONE = r"^\s*\+[0-9][0-9 ()./-]{6,}$"
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def output_format(path: str | os.PathLike[str]) -> str:
    """Return ``csv``, ``tsv``, ``xlsx``, ``parquet`` or ``json`` for a name, or refuse it."""
    suffix = Path(os.fspath(path).lower().removesuffix(".gz")).suffix
    if suffix in _WORKBOOKS:
        raise ValueError(
            f"nearkin does not write {suffix} files. Name the output "
            f"{Path(path).stem + '.xlsx'!r}, which every spreadsheet opens."
        )
    return _FORMATS.get(suffix, "csv")


def write_table(
    blocks: pl.DataFrame | Iterable[pl.DataFrame],
    path: str | os.PathLike[str],
    json: bool = False,
    number_formats: Mapping[str, str] | None = None,
) -> None:
    """Write a frame, or frames with the same columns one after another, holding one at a time.

    Parameters
    ----------
    blocks : DataFrame or iterable of DataFrame
    path : path, or "-" for standard output
        Ending in ``.tsv``, ``.xlsx``, ``.parquet`` or ``.json``, and otherwise CSV; ``.gz`` packs
        it. The file appears only once it is complete. A workbook's rows are all held at once.
    json : bool, default=False
        Write a JSON list of records, whatever the name.
    number_formats : mapping, optional
        For a workbook, the format codes of some columns.
    """
    file_format = "json" if json else output_format(path)
    frames = iter([blocks] if isinstance(blocks, pl.DataFrame) else blocks)
    if file_format != "parquet":
        frames = map(_with_plain_types, frames)
    with _opened(path) as file:
        if file_format == "parquet":
            _write_parquet(frames, file)
        elif file_format == "xlsx":
            from nearkin.files.xlsx_writing import table_workbook  # loads XlsxWriter

            file.write(table_workbook(frames, number_formats or {}))
        elif file_format == "json":
            _write_list((frame.write_ndjson() for frame in frames), file)
        else:
            _write_delimited(frames, file, "\t" if file_format == "tsv" else ",")


def with_fewer_digits(values: pl.Series) -> pl.Series:
    """Round computed floats to eight significant digits, but to no fewer than two decimals.

    >>> with_fewer_digits(pl.Series([0.1 + 0.2, 172589.41234567, 123456789.126])).to_list()
    [0.3, 172589.41, 123456789.13]
    """
    values = values.cast(pl.Float64)
    short = values.round_sig_figs(_SIGNIFICANT_DIGITS)
    return short.zip_with(values.abs() < 10 ** (_SIGNIFICANT_DIGITS - 2), values.round(2))


def write_records(blocks: Iterable[Iterable[object]], path: str | os.PathLike[str]) -> None:
    """Write lists of nested records one after another, as one JSON list."""
    with _opened(path) as file:
        _write_list(("\n".join(map(dumps, records)) for records in blocks), file)


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        piped = os.fspath(path) == "-"
        file: IO[bytes] = sys.stdout.buffer if piped else stack.enter_context(atomic_write(path))
        if os.fspath(path).lower().endswith(".gz"):
            file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)))
        yield file
        file.flush()


def _without_formulas(text: pl.Expr, terminal: bool) -> pl.Expr:
    formula = text.str.contains(_FORMULA) & ~text.str.contains(f"{_AMOUNT}|{_TELEPHONE}")
    text = pl.when(formula).then(text.str.replace("^", "'")).otherwise(text)
    return text.str.replace_all(_CONTROLS, "\ufffd") if terminal else text


def _with_plain_types(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a frame with its categoricals as text, and its bytes as hexadecimal digits."""
    return frame.with_columns(
        pl.col(pl.Categorical, pl.Enum).cast(pl.String), pl.col(pl.Binary).bin.encode("hex")
    )


def _for_delimited(column: pl.Series) -> pl.Series:
    """Return a column as text if Polars' CSV writer would refuse it or drop its time zone."""
    if column.dtype.is_nested():
        cells = [None if cell is None else dumps(cell, default=str) for cell in column.to_list()]
        return pl.Series(column.name, cells)
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    if getattr(column.dtype, "time_zone", None):
        return column.dt.to_string(f"{_MOMENT}%:z")
    return column


def _write_delimited(frames: Iterator[pl.DataFrame], file: IO[bytes], separator: str) -> None:
    safe = _without_formulas(pl.col(pl.String), file.isatty())
    for count, frame in enumerate(frames):
        if count == 0:  # as a row of cells, so that names are guarded as cells are
            header = pl.DataFrame([frame.columns], orient="row").with_columns(safe)
            file.write(header.write_csv(include_header=False, separator=separator).encode())
        frame = pl.DataFrame(map(_for_delimited, frame))
        text = frame.with_columns(safe).write_csv(
            include_header=False,
            separator=separator,
            datetime_format=_MOMENT,
            time_format="%H:%M:%S%.f",
            null_value='""' if frame.width == 1 else "",  # readers skip an empty line
        )
        file.write(text.encode())


def _write_list(blocks: Iterator[str], file: IO[bytes]) -> None:
    """Join blocks of text that have one JSON value on each line."""
    lead = "["
    for lines in filter(None, blocks):
        file.write((lead + lines.rstrip("\n").replace("\n", ",\n")).encode())
        lead = ",\n"
    file.write(b"[]\n" if lead == "[" else b"]\n")


def _write_parquet(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    # Polars cannot append to a Parquet file, but it can join files without holding them.
    with tempfile.TemporaryDirectory() as folder:
        parts: list[Path] = []
        for frame in frames:
            parts.append(Path(folder, f"{len(parts)}.parquet"))
            frame.write_parquet(parts[-1], compression="lz4")
        pl.scan_parquet(parts, glob=False).sink_parquet(file)
