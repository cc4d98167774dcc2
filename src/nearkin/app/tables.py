"""Load a table to learn from."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from nearkin._utils.errors import Message, Setting, notify
from nearkin.app.column_options import column_arguments, resolve
from nearkin.app.formats import column_formats
from nearkin.app.missing import MissingWords
from nearkin.app.option_groups import ColumnOptions
from nearkin.files.options import ReadOptions
from nearkin.files.reading import TableFile, open_table
from nearkin.files.remembering import to_remember
from nearkin.files.values import Form, pick
from nearkin.table.formatting import DateFormat
from nearkin.table.identifiers import FILE_ROW, may_be_identifier, named_like_identifier
from nearkin.table.parsing import are_durations, comparison_key
from nearkin.table.postal_codes import named_like_postal_code

_PROBES = 200
_CONSTRAINTS = ("match", "exclude_same", "before", "within")
_KINDS_IN_SHEETS: dict[int, dict[str, Any]] = {  # by the seconds that the number 1 stands for
    3600: {"kind": "cyclic", "period": 24},
    86_400: {"kind": "duration"},
}


class LoadedTable(NamedTuple):
    """A table to learn from, with what the column options say about it.

    Attributes
    ----------
    frame : DataFrame
        Typed. If no column identifies the rows, one more, `FILE_ROW`, numbers them from 1.
    arguments : dict
        An estimator's ``columns`` argument and its constraints.
    metadata : dict
        What a model should remember of the file: its ``header``, its spellings' ``styles`` and
        ``formats``, the options for ``reading`` it, and the columns that the user ``listed``.
    unlisted : DataFrame or None
        The identifiers that ``columns.use`` keeps out of a model that is to be saved.
    """

    frame: pl.DataFrame
    arguments: dict[str, Any]
    metadata: dict[str, Any]
    unlisted: pl.DataFrame | None = None


def load_table(
    path: str | TableFile,
    reading: ReadOptions,
    columns: ColumnOptions,
    reserved: Sequence[str] = (),
    to_save: bool = False,
    time: str | None = None,
) -> LoadedTable:
    """Read a whole table, and apply the column options to it.

    Parameters
    ----------
    path : str or TableFile
    reading : ReadOptions
    columns : ColumnOptions
    reserved : sequence of str
        Columns, such as the target, that stay even if ``columns.use`` does not list them.
    to_save : bool
        Whether a model of the table will be saved. The columns that ``columns.use`` omits are
        then dropped, names and all, instead of being marked as ignored.
    time : str, optional
        The column that orders the folds. It is never dropped.
    """
    with open_table(path, reading) if isinstance(path, str) else nullcontext(path) as table:
        names = table.names
        reserved = resolve(reserved, names)
        arguments, unused = column_arguments(columns, names, reserved)
        frame = _read_typed(table, arguments["columns"], reserved)
        ignored = {
            name for name, how in arguments["columns"].items() if how.get("kind") == "ignore"
        }
        used = [name for name in frame.columns if name not in ignored]
        missing = MissingWords()
        missing.add(table.all_written, frame, used)
        missing.notify()
    header, unlisted = frame.columns, None
    unused -= {name for name in unused if time and comparison_key(name) == comparison_key(time)}
    if to_save and unused:
        unlisted = pick(
            frame, (name for name in header if name in unused and may_be_identifier(name))
        )
        frame = pick(frame, (name for name in header if name not in unused))
        header = [f"column_{at}" if name in unused else name for at, name in enumerate(header, 1)]
        for name in unused:
            del arguments["columns"][name]
    used = [name for name in used if name in frame]
    for name in used:
        if name not in reserved and frame[name].dtype.is_numeric():
            arguments["columns"] |= _settings_from_file(table, name, arguments)
    asked = [*columns.use, *(name for name, _ in columns.kinds)]
    metadata = {
        "header": header,
        **_spellings(table, frame, used),
        "reading": to_remember(replace(reading, names=tuple(header) if reading.names else ())),
        "listed": resolve(asked, list(dict.fromkeys([*names, *arguments["columns"]]))),
    }
    labels = filter(named_like_identifier, frame.columns)
    # A column such as store_id has too few values to tell the rows apart.
    if not any(10 * frame[name].n_unique() > len(frame) for name in labels):
        frame = frame.with_columns(pl.int_range(1, pl.len() + 1).alias(FILE_ROW))
    return LoadedTable(frame, arguments, metadata, unlisted)


def _read_typed(
    table: TableFile, columns: Mapping[str, Mapping[str, Any]], reserved: Sequence[str]
) -> pl.DataFrame:
    """Type all the rows as ``columns`` asks. A ``reserved`` column of durations becomes numbers."""
    table.levels = {
        name: list(map(str, setting["levels"]))
        for name, setting in columns.items()
        if "levels" in setting
    }
    timed = [name for name in reserved if _holds_durations(table.all_cells[name])]
    forms: dict[str, Form] = dict.fromkeys(timed, "number")
    frame = table.read(forms | _forms(table.names, columns))
    for name in timed:
        if unit := table.values.conventions.get(name, {}).get("unit"):
            notify(f"Column {name!r} is read as a number of {unit}.")
    return frame


def _spellings(table: TableFile, frame: pl.DataFrame, used: Sequence[str]) -> dict[str, Any]:
    """Return the metadata that says how the file spells the values of the ``used`` columns."""
    kept = set(used)
    dates = {
        name: {"date": tuple(DateFormat.of([example], order))}
        for name, (example, order) in table.date_examples.items()
        if name in kept and frame[name].dtype.is_temporal()
    }
    conventions = table.values.conventions
    return {
        "styles": table.values.styles,
        "conventions": {name: how for name, how in conventions.items() if name in kept},
        "currencies": {name: sign for name, sign in table.currencies.items() if name in frame},
        "formats": column_formats(table, frame, used) | dates,
    }


def _holds_durations(cells: pl.Series) -> bool:
    return cells.dtype == pl.String and are_durations(cells.drop_nulls().head(_PROBES).to_list())


def _settings_from_file(
    table: TableFile, name: str, arguments: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Return the entry of ``columns`` for what a column of numbers showed before it was typed.

    That is its unit, or the kind of a workbook's times and durations.
    """
    given = arguments["columns"].get(name, {})
    constrained = any(name in arguments.get(rule, ()) for rule in _CONSTRAINTS)
    if constrained or given.get("kind", "number") != "number":
        return {}
    shown = table.values.conventions.get(name, {})
    if "kind" not in given and (seconds := table.seconds(name)):
        shown = _KINDS_IN_SHEETS[seconds]
    return {name: {**shown, **given}} if shown else {}


def _forms(names: Sequence[str], columns: Mapping[str, Mapping[str, Any]]) -> dict[str, Form]:
    """Return how to read the columns whose type must not be guessed from their cells."""
    forms: dict[str, Form] = {
        name: "label"
        for name in names
        if named_like_identifier(name) or named_like_postal_code(name)
    }
    for name, setting in columns.items():
        kind = setting.get("kind")
        if kind in ("number", "date") and not {"decimal", "date_order"} & setting.keys():
            forms[name] = kind
        elif setting.keys() - {"weight", "scale"}:
            forms[name] = "text"
    return forms


def resolve_targets(given: Iterable[str], table: LoadedTable) -> list[str]:
    """Return the target columns, having checked that no column option describes one."""
    targets = resolve(given, table.frame.columns)
    for name in targets:
        if name in table.arguments["columns"]:
            problem = f"{name!r} is the target, so it takes no column option but "
            raise ValueError(Message(problem, Setting("task"), "."))
    return targets
