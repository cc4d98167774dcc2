"""Read a table to learn from, and turn the column options into an estimator's arguments."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from nearkin._utils.errors import Message, Setting
from nearkin.app.formats import column_formats
from nearkin.app.missing import MissingWords
from nearkin.app.requests import ColumnOptions, parse_number, split_commas
from nearkin.files.options import ReadOptions
from nearkin.files.reading import TableFile, open_table
from nearkin.files.remembering import to_remember
from nearkin.files.values import Form, pick
from nearkin.table.identifiers import may_be_identifier, named_like_identifier
from nearkin.table.parsing import fold
from nearkin.table.table import Header

FILE_ROW = "file_row_id"  # named like an identifier, so that a refit needs no setting for it


class LoadedTable(NamedTuple):
    """A table as read.

    Attributes
    ----------
    frame : DataFrame
        Typed. If no column is named like an identifier, one more numbers the rows from 1.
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


def resolve(given: Iterable[str], names: Sequence[str]) -> list[str]:
    """Return the columns that options name, forgiving case; commas list several."""
    header = Header(len(names), names)
    parts = (part for text in given for part in ([text] if text in names else split_commas(text)))
    return list(dict.fromkeys(names[header.position(part)] for part in parts))


def load_table(
    path: str | TableFile,
    reading: ReadOptions,
    columns: ColumnOptions,
    reserved: Sequence[str] = (),
    to_save: bool = False,
    time: str | None = None,
) -> LoadedTable:
    """Read a whole table. The ``reserved`` columns, such as a target, escape ``columns.use``.

    The other columns that ``columns.use`` does not list are ignored, and identifiers only label the
    rows. For a model ``to_save``, all of those are dropped, names and all, but for the column
    that orders the folds in ``time``, which stays as an ignored one.
    """
    with open_table(path, reading) if isinstance(path, str) else nullcontext(path) as table:
        names = table.names
        reserved = resolve(reserved, names)
        arguments, unused = _estimator_arguments(columns, names, reserved)
        table.levels = {
            name: list(map(str, setting["levels"]))
            for name, setting in arguments["columns"].items()
            if "levels" in setting
        }
        forms: dict[str, Form] = {name: "label" for name in names if named_like_identifier(name)}
        for name, setting in arguments["columns"].items():
            kind = setting.get("kind")
            if kind in ("number", "date") and not {"decimal", "date_order"} & setting.keys():
                forms[name] = kind
            elif setting.keys() - {"weight", "scale"}:
                forms[name] = "text"
        frame = table.read(forms)
        missing = MissingWords()
        ignored = {
            name for name, how in arguments["columns"].items() if how.get("kind") == "ignore"
        }
        used = [name for name in frame.columns if name not in ignored]
        missing.add(table.all_written, frame, used)
        missing.notify()
    header, unlisted = frame.columns, None
    unused -= {name for name in unused if time and fold(name) == fold(time)}
    if to_save and unused:
        unlisted = pick(
            frame, (name for name in header if name in unused and may_be_identifier(name))
        )
        frame = pick(frame, (name for name in header if name not in unused))
        header = [f"column_{at}" if name in unused else name for at, name in enumerate(header, 1)]
        for name in unused:
            del arguments["columns"][name]
    asked = [*columns.use, *(name for name, _ in columns.kinds)]
    metadata = {
        "header": header,
        "styles": table.values.styles,
        "formats": column_formats(table, frame, (name for name in used if name in frame)),
        "reading": to_remember(replace(reading, names=tuple(header) if reading.names else ())),
        "listed": resolve(asked, list(dict.fromkeys([*names, *arguments["columns"]]))),
    }
    labels = filter(named_like_identifier, frame.columns)
    if not any(10 * frame[name].n_unique() > len(frame) for name in labels):  # as store_id is not
        frame = frame.with_columns(pl.int_range(1, pl.len() + 1).alias(FILE_ROW))
    return LoadedTable(frame, arguments, metadata, unlisted)


def resolve_targets(given: Iterable[str], source: LoadedTable) -> list[str]:
    """Return the target columns, having checked that no column option describes one."""
    targets = resolve(given, source.frame.columns)
    for name in targets:
        if name in source.arguments["columns"]:
            problem = f"{name!r} is the target, so it takes no column option but "
            raise ValueError(Message(problem, Setting("task"), "."))
    return targets


def _earlier(given: Iterable[str], names: Sequence[str]) -> list[str] | dict[str, str | None]:
    """Return the argument ``before`` for options that read COL or COL=LAG."""
    lags: dict[str, str | None] = {}
    for part in (
        part for text in given for part in ([text] if text in names else split_commas(text))
    ):
        name, sign, lag = part.rpartition("=")
        lagged = sign and part not in names
        [column] = resolve([name.strip() if lagged else part], names)
        lags[column] = lag.strip() if lagged else None
    return list(lags) if set(lags.values()) <= {None} else lags


def _estimator_arguments(
    given: ColumnOptions, names: Sequence[str], reserved: Sequence[str]
) -> tuple[dict[str, Any], set[str]]:
    """Return an estimator's ``columns`` and constraints, and the columns that ``use`` omits."""
    columns: dict[str, dict[str, Any]] = {}
    for kind, built in ("place", given.places), ("date", given.dates):
        for name, parts in built:
            columns[name] = {"kind": kind, "from": resolve([parts], names)}
    made = [name for name, more in given.more.items() if isinstance(more, dict) and "from" in more]
    known = [*names, *(name for name in {*columns, *made} if name not in names)]

    def describe(text: str, **setting: object) -> None:
        for name in resolve([text], known):
            columns.setdefault(name, {}).update(setting)

    for name, more in given.more.items():
        bare = {"kind": "ordered", "levels": more} if isinstance(more, list) else {"kind": more}
        describe(name, **(more if isinstance(more, dict) else bare))
    for name, kind in given.kinds:
        describe(name, kind=kind)
    for name, levels in given.levels:
        describe(name, kind="ordered", levels=split_commas(levels))
    for name, weight in given.weights:
        describe(name, weight=parse_number(weight, "weight"))
    constraints: dict[str, Any] = {
        rule: resolve(getattr(given, rule), known) for rule in ("match", "exclude_same")
    }
    constraints["before"] = _earlier(given.before, known)
    within = {tuple(resolve([name], known)): limit for name, limit in given.within}
    kept = {*resolve(given.use, known), *columns, *reserved}
    kept.update(*constraints.values(), *within, *(one.get("from", ()) for one in columns.values()))
    unused = [name for name in names if given.use and name not in kept]
    for name in unused:
        columns[name] = {"kind": "identifier" if named_like_identifier(name) else "ignore"}
    for name in resolve(given.ignore, known):
        columns.setdefault(name, {})["kind"] = "ignore"
    constraints["within"] = {key if key[1:] else key[0]: limit for key, limit in within.items()}
    rules = {rule: value for rule, value in constraints.items() if value}
    return {"columns": columns} | rules, set(unused)
