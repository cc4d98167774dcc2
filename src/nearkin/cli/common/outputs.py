"""Tell a command's earlier output, which it may replace, from a file that is something else."""

import gzip
import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import IO

import click

from nearkin._utils.errors import quietly
from nearkin.files.options import ReadOptions

_REPORT_FOOTER = b"<footer>Made with nearkin "
_JSON_HEAD = 2**24

# Patterns for the columns, or the keys in JSON, that every such output has.
_USUAL_COLUMNS = {
    "predict": ["prediction(_.+)?"],
    "explain": ["query", "flags|same_comparables"],
    "evaluate": ["row", "actual(_.+)?", "prediction(_.+)?"],
    "similar": ["case_.+", "rank", "distance"],
    "features": [r"knn\d*_.+"],
    "ratios": ["sales", "median_ratio", "cod"],
    "show": ["column", "per", "amount", "margin"],
    "audit": ["row", "column", "source", "donors"],
}


def check_outputs(
    outputs: Iterable[str | None],
    inputs: Iterable[str | None],
    force: bool,
    model: str | None = None,
) -> None:
    """Refuse, before any work, outputs that cannot be written or would destroy something.

    Without ``force``, no output replaces an input, and each replaces only a file of its own sort:
    the ``model`` a model file, a report a report, and a table an earlier one of the same command.
    """
    given = [path for path in inputs if path]
    if given.count("-") > 1:
        raise click.UsageError("Only one input can come from standard input.")
    sources = [Path("/dev/stdin" if path == "-" else path) for path in given]
    targets = [path for path in outputs if path and path != "-"]
    if len({Path(path).resolve() for path in targets}) < len(targets):
        raise click.UsageError("Two outputs have the same name.")
    for name in targets:
        path = Path(name).resolve()
        if not path.parent.is_dir():
            raise ValueError(
                f"Cannot write {name!r}: there is no folder {str(Path(name).parent)!r}."
            )
        if force or not path.is_file():
            continue
        if any(one.exists() and any(map(one.samefile, [path, *path.parents])) for one in sources):
            raise _refusal(name, "is an input of this command")
        if path.stat().st_size and (problem := _other_sort(name, name == model)):
            raise _refusal(name, problem)


def _other_sort(name: str, is_model: bool) -> str | None:
    """Say how the file of this name differs from what the running command would write there."""
    from nearkin.files.archive import is_archive

    context, path = click.get_current_context(), Path(name)
    if is_model:
        return None if is_archive(path) else "is not a model file"
    if is_archive(path):
        return "is a model file"
    if name == context.params.get("report"):
        return None if _is_report(path) else "is not a report of nearkin's"
    kind = "audit" if name == context.params.get("audit") else str(context.command.name)
    if kind == "impute":  # its output has the input's columns, so it checks once it has read them
        return None
    if kind == "explain" and path.suffix.lower() == ".xlsx":  # it is made to be edited
        from nearkin.files.xlsx_writing import GRID_SUBJECT, is_unedited

        return None if is_unedited(path, GRID_SUBJECT) else "is not an unedited grid of nearkin's"
    return None if _is_output_of(kind, path) else "is not an earlier output of this command"


def is_typed(output: str, as_json: bool) -> bool:
    """Say whether an output's format tells numbers and dates from text."""
    from nearkin.files.writing import output_format

    return as_json or output_format(output) in ("json", "parquet")


def _refusal(name: str, problem: str) -> ValueError:
    """Return the error for a file that is in an output's way."""
    return ValueError(f"{name!r} {problem}. Choose another name, or pass --force to replace it.")


def _is_report(path: Path) -> bool:
    """Say whether a file is a page that nearkin wrote."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 1024))
        return _REPORT_FOOTER in file.read()


def _is_output_of(kind: str, path: Path) -> bool:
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
        raise _refusal(name, "holds another table")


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
