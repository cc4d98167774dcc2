"""Tell a command's earlier output, which it may replace, from a file that is something else."""

import gzip
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import IO

from nearkin._utils.errors import quietly

_REPORT_FOOTER = b"<footer>Made with nearkin "
_JSON_HEAD = 2**24

# Patterns for the columns, or the keys in JSON, that every such output has.
_USUAL_COLUMNS = {
    "predict": ["prediction(_.+)?"],
    "explain": ["query", "flags"],
    "evaluate": ["row", "actual(_.+)?", "prediction(_.+)?"],
    "similar": ["case_.+", "rank", "distance"],
    "features": [r"knn\d*_.+"],
    "audit": ["row", "column", "source", "donors"],
}


def refusal(name: str, problem: str) -> ValueError:
    """Return the error for a file that is in an output's way."""
    return ValueError(f"{name!r} {problem}. Choose another name, or pass --force to replace it.")


def is_report(path: Path) -> bool:
    """Say whether a file is a page that nearkin wrote."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 1024))
        return _REPORT_FOOTER in file.read()


def is_output_of(kind: str, path: Path) -> bool:
    """Say whether a file has the columns that a command, or the ``audit``, always writes."""
    names = _columns(path)
    return all(
        any(re.fullmatch(pattern, name) for name in names) for pattern in _USUAL_COLUMNS[kind]
    )


def check_same_table(name: str, columns: Collection[str], n_rows: int) -> None:
    """Refuse to replace a file with a copy of a table, unless it has that table's shape."""
    path = Path(name)
    if name == "-" or not path.is_file() or not path.stat().st_size:
        return
    if _proper(_columns(path)) != _proper(columns) or _count_rows(path) != n_rows:
        raise refusal(name, "holds another table")


def _proper(names: Collection[str]) -> set[str]:
    """Return the names as they read back from a file, without those of unnamed columns."""
    return {" ".join(name.split()) for name in names if not re.fullmatch(r"\s*|Unnamed: \d+", name)}


def _json_head(path: Path) -> str | None:
    """Return the first record of a JSON list with one on each line, or None for another file."""
    with _opened(path) as file:
        line = file.readline(_JSON_HEAD)
    return line[1:].rstrip(b",]\r\n").decode() if line.startswith(b"[{") else None


def _opened(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _columns(path: Path) -> set[str]:
    """Return a table's column names; none if the file is not a table."""
    from nearkin.files.options import ReadOptions
    from nearkin.files.reading import open_table

    try:
        if record := _json_head(path):
            return set(json.loads(record))
        with quietly(), open_table(path, ReadOptions(header=True, skip=0)) as table:
            return set(table.names)
    except (ValueError, OSError, EOFError):
        return set()


def _count_rows(path: Path) -> int:
    from nearkin.files.reading import open_table

    if _json_head(path):
        with _opened(path) as file:
            return sum(1 for _ in file)
    with quietly(), open_table(path) as table:
        return sum(map(len, table.cells()))
