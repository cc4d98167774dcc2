"""Read a Parquet file, or a folder of them with the columns that its folder names hold.

``town=Bern/part-0.parquet`` is Hive partitioning, which pandas, Polars, Dask and Spark write.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote

import polars as pl

from nearkin.files import sources
from nearkin.files.header_detection import Block, FileLayout
from nearkin.files.options import TableFileError

MAGIC = b"PAR1"
BLOCK_CELLS = 2**20
_MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PATH_COLUMN = "__nearkin_path__"


class Dataset(NamedTuple):
    """Parquet files that make one table. It is small enough to send to a cluster's workers.

    Attributes
    ----------
    files : list of Path
        In the order of the table's rows.
    partitions : dict
        For each column that folder names hold, its value in each file.
    """

    files: list[Path]
    partitions: dict[str, list[str | None]]

    @classmethod
    def at(cls, path: Path) -> "Dataset":
        """List the parts under a folder, in natural order, or take a single file."""
        path = path.resolve()
        if not path.is_dir():
            return cls([path], {})
        inside = (file.relative_to(path) for file in path.rglob("*"))
        parts = [part for part in inside if not _is_hidden(part) and _is_parquet(path / part)]
        if not parts:
            raise TableFileError("is a folder with no Parquet files in it.")
        parts.sort(key=_natural_order)
        values = [_partition_values(part) for part in parts]
        names = dict.fromkeys(name for found in values for name in found)
        partitions = {name: [found.get(name) for found in values] for name in names}
        return cls([path / part for part in parts], partitions)

    def scan(self) -> pl.LazyFrame:
        """Return the table. Partition columns come last, unless the files hold them too."""
        table = pl.scan_parquet(
            self.files, glob=False, hive_partitioning=False, include_file_paths=_PATH_COLUMN
        )
        stored = table.collect_schema()
        # Polars' own Hive reading takes `zip=02134` for 2134, and folders above the table for keys.
        path = pl.col(_PATH_COLUMN).str.replace_all("\\", "/", literal=True)
        paths = [str(file).replace("\\", "/") for file in self.files]
        return table.with_columns(
            path.replace_strict(paths, _typed(values)).alias(name)
            for name, values in self.partitions.items()
            if name not in stored
        ).drop(_PATH_COLUMN)


class ParquetReader:
    """The `reading.Reader` of an open Parquet file or a `Dataset`. Its blocks keep their types."""

    separator = ","  # text columns are parsed as those of a comma-separated file are
    encoding = None

    def __init__(self, source: IO[bytes] | Dataset) -> None:
        self._table = (
            source.scan() if isinstance(source, Dataset) else pl.scan_parquet(source, glob=False)
        )
        self.layout = FileLayout(self._table.collect_schema().names(), above=0, named=True)

    def blocks(self) -> Iterator[Block]:
        """Yield the rows in blocks of about `BLOCK_CELLS` cells."""
        total = self._table.select(pl.len()).collect().item()
        if not total:
            raise TableFileError("has no rows.")
        size = BLOCK_CELLS // len(self.layout.names)
        for start in range(0, total, size):
            yield Block(self._table.slice(start, size).collect(), min(1.0, (start + size) / total))


def _is_hidden(part: Path) -> bool:
    """Say whether a path is a writer's bookkeeping, such as ``_temporary`` or ``.part-0.crc``."""
    return any(name[0] == "." or (name[0] == "_" and "=" not in name) for name in part.parts)


def _is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".parquet" or sources.magic_bytes(file).startswith(MAGIC)


def _natural_order(part: Path) -> tuple[list[list[str | int]], Path]:
    """Return a sort key under which ``part-2`` comes before ``part-10``."""
    pieces = [re.split(r"(\d+)", name) for name in part.parts]
    return [[int(text) if text.isdecimal() else text for text in name] for name in pieces], part


def _partition_values(part: Path) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in part.parent.parts if "=" in folder)
    return {
        unquote(name): None if value == _MISSING_PARTITION else unquote(value)
        for name, value in pairs
    }


def _typed(values: list[str | None]) -> pl.Series:
    """Return integers if that loses nothing. Other text is typed later, as a CSV file's is."""
    text = pl.Series(values, dtype=pl.String)
    integers = text.cast(pl.Int64, strict=False)
    return integers if integers.cast(pl.String).equals(text) else text
